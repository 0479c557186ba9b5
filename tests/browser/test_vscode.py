"""The packaged extension in real VS Code, as code-server."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from support import ROOT

pytestmark = pytest.mark.browser

SETTINGS = {
    "telemetry.telemetryLevel": "off",
    "update.mode": "none",
    "workbench.startupEditor": "none",
    "extensions.autoUpdate": False,
    "extensions.autoCheckUpdates": False,
    "chat.disableAIFeatures": True,
    "window.autoDetectColorScheme": True,
}


@pytest.fixture
def open_kernel(page, serve, tmp_path):
    def start(python, *extra):
        prefix = ROOT / ".tools/code-server/bin"
        env = os.environ | {
            "EXTENSIONS_GALLERY": "{}",
            "PATH": f"{prefix}{os.pathsep}{os.environ['PATH']}",
        }
        program = shutil.which("code-server", path=env["PATH"])
        assert program, "this test needs code-server, which .ci/run installs"
        for scope in ("User", "Machine"):
            (tmp_path / "data" / scope).mkdir(parents=True)
            settings = json.dumps(SETTINGS | {"tirx.pythonPath": python})
            (tmp_path / "data" / scope / "settings.json").write_text(settings)
        (folder := tmp_path / "kernels").mkdir()
        text = (ROOT / "examples/ptx_add.py").read_text()
        (folder / "add.py").write_text(text.replace("C[i] = result", "C[i] = reslt"))
        places = {"config": "config.yaml", "user-data-dir": "data", "extensions-dir": "extensions"}
        common = [program, *(f"--{flag}={tmp_path / name}" for flag, name in places.items())]
        common += ["--disable-telemetry", "--disable-update-check"]
        package = ROOT / "vscode-extension/tirx-studio.vsix"
        subprocess.run([*common, "--install-extension", package], env=env, check=True)
        flags = ["--auth=none", "--disable-proxy", *extra]
        address = serve(
            lambda port: [*common, *flags, f"--bind-addr=127.0.0.1:{port}"], "/healthz", env
        )
        page.goto(f"{address}/?folder={folder}")

    return start


def test_trust_then_a_squiggle_then_its_fix(page, screenshot, open_kernel):
    open_kernel(sys.executable)
    page.get_by_role("button", name="No, I don't trust").click()
    page.get_by_role("treeitem", name="add.py").click()
    expect(page.locator(".notifications-toasts")).to_contain_text("syntax errors only")
    squiggle = page.locator(".squiggly-error")
    expect(squiggle).to_have_count(0)

    page.get_by_role("button", name="Restricted Mode").click()
    page.get_by_role("button", name="Trust", exact=True).click()
    page.get_by_role("button", name="Close Modal Editor").click()
    squiggle.wait_for(state="attached")
    box = squiggle.bounding_box()
    middle = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(*middle)
    expect(
        page.locator(".monaco-hover:not(.hidden)", has_text="did you mean `result`?")
    ).to_be_visible()
    screenshot("vscode-light")
    page.emulate_media(color_scheme="dark")
    expect(page.locator(".monaco-workbench.vs-dark")).to_be_visible()
    screenshot("vscode-dark")

    page.mouse.dblclick(*middle)
    page.keyboard.type("result")
    expect(squiggle).to_have_count(0)


def test_a_missing_package_is_explained(page, open_kernel):
    open_kernel("no-such-python", "--disable-workspace-trust")
    page.get_by_role("treeitem", name="add.py").click()
    expect(page.locator(".notifications-toasts")).to_contain_text("found no Python")
