"""When the server cannot run, VS Code says why and what to do."""

import json
import os
import shlex
import signal
import sys
import venv

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook
from playwright.sync_api import expect
from vscode_support import open_file, run_command

pytestmark = pytest.mark.browser

IMPORT = "from tirx.script import tirx as T\n"
KERNEL = '@T.function\ndef fill(A: T.Tensor((4,), "int32")):\n    A[0] = 1\n'


def write_python(path, before):
    """Our own Python, after a line of shell."""
    path.parent.mkdir(parents=True, exist_ok=True)
    search_path = shlex.quote(os.environ.get("PYTHONPATH", ""))
    path.write_text(
        f'#!/bin/sh\n{before}\nPYTHONPATH={search_path} exec {shlex.quote(sys.executable)} "$@"\n'
    )
    path.chmod(0o755)


def notice(page, text):
    return page.locator(".notification-toast", has_text=text)


def test_a_workspaces_python_waits_for_trust_and_a_failing_server_is_explained(
    page, screenshot, open_project, tmp_path
):
    python, started = tmp_path / "theirs/.venv/bin/python3", tmp_path / "started"
    write_python(python, f"echo $$ > {started}")
    python.with_name("python").symlink_to(python)
    (tmp_path / "theirs/k.py").write_text(IMPORT + KERNEL)
    # As if the environment had been activated, on a machine whose own Python lacks the package.
    venv.create(tmp_path / "bare")
    path = [python.parent, tmp_path / "bare/bin", os.environ["PATH"]]
    env = {"PATH": os.pathsep.join(map(str, path)), "PYTHONPATH": ""}
    open_project(tmp_path / "theirs", settings={"tirx.pythonPath": ""}, trusted=False, env=env)
    page.get_by_role("button", name="No, I don't trust").click()
    open_file(page, "k.py")
    expect(told := notice(page, "Trust the workspace")).not_to_contain_text("pip")
    expect(status := page.locator(".statusbar")).to_contain_text("TIRx: needs trust")
    screenshot("vscode-needs-trust")
    assert not started.exists()

    told.get_by_role("button", name="Trust Workspace").click()
    page.get_by_role("button", name="Trust", exact=True).click()
    page.get_by_role("button", name="Close Modal Editor").click()
    expect(status).to_contain_text("checked")

    page.locator(".view-line", has_text="A[0]").click()
    page.keyboard.press("End")
    for crashes in (1, 2):
        os.kill(int(started.read_text()), signal.SIGKILL)
        page.keyboard.type(f"\nA[1] = oops{crashes}")
        expect(status).to_contain_text(f"{crashes} error")
        expect(notice(page, "server")).to_have_count(0)
    os.kill(int(started.read_text()), signal.SIGKILL)
    expect(told := notice(page, "keeps stopping")).to_contain_text("SIGKILL")

    write_python(python, '[ "$1" = -c ] || { echo "No module named pygls" >&2; exit 1; }')
    page.emulate_media(color_scheme="dark")
    told.get_by_role("button", name="Try Again").click()
    expect(notice(page, "did not start")).to_contain_text("No module named pygls")
    expect(status).to_contain_text("TIRx: not running")
    expect(page.locator(".squiggly-error")).to_have_count(0)
    screenshot("vscode-did-not-start")


def test_a_wrong_setting_is_named_once_a_file_becomes_a_kernel(
    page, screenshot, open_project, tmp_path
):
    def set_python(value):
        (folder / ".vscode/settings.json").write_text(json.dumps({"tirx.pythonPath": value}))

    cells = [new_code_cell(IMPORT), new_code_cell("size = 4")]
    files = {
        "new.py": "",
        "plain.py": "size = 4\n",
        "split.ipynb": nbformat.writes(new_notebook(cells=cells)),
        "magic.ipynb": nbformat.writes(new_notebook(cells=[new_code_cell(f"%%tirx\n{KERNEL}")])),
        ".vscode/settings.json": "{}",
    }
    settings = {"tirx.pythonPath": "~/no-such/python"}
    folder = open_project(files, settings=settings, env={"PYTHONPATH": ""})
    open_file(page, "new.py")
    expect(status := page.locator(".statusbar")).to_contain_text("Python")
    page.keyboard.type("size = 4\n")
    page.wait_for_timeout(1500)  # in which there is nothing to say
    expect(item := status.get_by_text("TIRx:")).to_have_count(0)
    expect(told := notice(page, "tirx.pythonPath")).to_have_count(0)
    page.keyboard.type(IMPORT)
    expect(told).to_contain_text(f'"~/no-such/python" ({os.path.expanduser("~/no-such/python")})')
    expect(told).to_contain_text("was not found")
    expect(item).to_contain_text("not running")
    screenshot("vscode-wrong-setting")

    venv.create(folder / "bare")
    set_python("${workspaceFolder}/bare")
    expect(notice(page, "bare/bin/python")).to_contain_text("lacks the package tirx-studio")
    run_command(page, "Notifications: Clear All")
    item.click()
    notice(page, "lacks the package").get_by_role("button", name="Open Setting").click()
    expect(page.locator(".settings-editor")).to_contain_text("Python Path")
    page.get_by_role("button", name="Close Modal Editor").click()

    for name, last_line in (("split.ipynb", "size = 4"), ("magic.ipynb", "A[0] = 1")):
        open_file(page, "plain.py")
        expect(item).to_have_count(0)
        open_file(page, name)
        page.locator(".notebookOverlay .view-line:visible", has_text=last_line).click()
        expect(item).to_contain_text("not running")

    open_file(page, "plain.py")
    expect(item).to_have_count(0)
    run_command(page, "File: New Untitled Text File")
    expect(page.get_by_role("tab", name="Untitled-1")).to_be_visible()
    page.keyboard.type(IMPORT)
    expect(item).to_contain_text("not running")
