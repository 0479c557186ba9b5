"""The packaged extension in real VS Code, as code-server, and what a person does there."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from playwright.sync_api import TimeoutError as NotYet

from support import ROOT

SETTINGS = {
    "telemetry.telemetryLevel": "off",
    "update.mode": "none",
    "workbench.startupEditor": "none",
    "extensions.autoUpdate": False,
    "extensions.autoCheckUpdates": False,
    "remote.autoForwardPorts": False,
    "chat.disableAIFeatures": True,
    "editor.minimap.enabled": False,
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "window.autoDetectColorScheme": True,
    "tirx.pythonPath": sys.executable,
}
PANELS = {"Lowering": "Lowering", "PTX": "PTX", "Run": "Result"}  # by the lens that opens each


def _environment(changes=None):
    env = os.environ | (changes or {})
    path = f"{ROOT / '.tools/code-server/bin'}{os.pathsep}{env['PATH']}"
    return env | {"EXTENSIONS_GALLERY": "{}", "PATH": path}


def _code_server(home, extensions):
    program = shutil.which("code-server", path=_environment()["PATH"])
    assert program, "this test needs code-server, which .ci/run installs"
    return [
        program,
        f"--config={home / 'config.yaml'}",
        f"--user-data-dir={home / 'data'}",
        f"--extensions-dir={extensions}",
        "--disable-telemetry",
        "--disable-update-check",
    ]


@pytest.fixture(scope="session")
def extensions(tmp_path_factory):
    """A folder with our extension installed."""
    home = tmp_path_factory.mktemp("code-server")
    package = ROOT / "vscode-extension/tirx-studio.vsix"
    command = [*_code_server(home, home / "extensions"), "--install-extension", package]
    subprocess.run(command, env=_environment(), check=True)
    return home / "extensions"


@pytest.fixture
def open_project(page, serve, extensions, tmp_path):
    """Open a folder, or a new one made from `{relative path: text}`, and give its path.

    `settings` are the user's, and `env` is added to the editor's. Unless the folder is `trusted`,
    VS Code asks about it.
    """

    def start(project, *, settings=None, trusted=True, flags=(), env=None):
        folder = project if isinstance(project, Path) else _write(tmp_path / "project", project)
        for scope in ("User", "Machine"):
            text = json.dumps(SETTINGS | (settings or {}))
            _write(tmp_path / "data" / scope, {"settings.json": text})
        command = [*_code_server(tmp_path, extensions), "--auth=none", "--disable-proxy", *flags]
        if trusted:
            command.append("--disable-workspace-trust")
        address = serve(
            lambda port: [*command, f"--bind-addr=127.0.0.1:{port}"],
            "/healthz",
            _environment(env),
        )
        page.goto(f"{address}/?folder={folder}")
        return folder

    return start


def _write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return folder


def open_file(page, path):
    """Through the file tree, whose folders on the way must still be closed."""
    *folders, name = path.split("/")
    for folder in folders:
        page.get_by_role("treeitem", name=folder).click()
    page.get_by_role("treeitem", name=name).dblclick()


def middle_of(element):
    box = element.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def run_command(page, title):
    page.keyboard.press("F1")
    page.keyboard.type(title)
    page.locator(".quick-input-list .monaco-list-row", has_text=title).first.click()


def click_lens(page, title, nth=0):
    """Click again if no panel comes: VS Code drops a click on a lens that it is refreshing."""
    lens = page.locator(".codelens-decoration").get_by_text(title).nth(nth)
    tab = page.locator(".tab.active", has_text=re.compile(f"^{PANELS[title]}"))
    for _ in range(12):
        lens.click()
        with suppress(NotYet):
            tab.wait_for(timeout=3000)
            return
    pytest.fail(f"the lens {title!r} opened no panel")


def last_panel(page):
    return page.frame_locator("iframe.webview.ready").last.frame_locator("#active-frame")


def hover_box(page, text):
    return page.locator(".monaco-hover:not(.hidden)", has_text=text)


def expect_hover(page, element, text):
    """Point again, as a person would, if the editor was still settling and showed nothing."""
    for _ in range(12):
        page.mouse.move(0, 0)
        page.mouse.move(*middle_of(element))
        with suppress(NotYet):
            hover_box(page, text).wait_for(timeout=5000)
            return
    pytest.fail(f"no hover said {text!r}")
