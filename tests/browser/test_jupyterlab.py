"""The tour in real JupyterLab."""

import json
import os
import secrets
import shutil
import sys

import pytest
from playwright.sync_api import expect

from support import ROOT

pytestmark = pytest.mark.browser

FOLDERS = """JUPYTER_CONFIG_DIR JUPYTER_DATA_DIR JUPYTER_RUNTIME_DIR JUPYTERLAB_SETTINGS_DIR
    JUPYTERLAB_WORKSPACES_DIR IPYTHONDIR"""
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false"},
    "notebook-extension/tracker": {"windowingMode": "none"},
}


def test_the_tour_shows_a_working_explorer_in_both_themes(page, screenshot, serve, tmp_path):
    env = os.environ | {name: str(tmp_path / name) for name in FOLDERS.split()}
    for name, values in SETTINGS.items():
        path = tmp_path / "JUPYTERLAB_SETTINGS_DIR/@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(values))
    shutil.copytree(ROOT / "notebooks", tmp_path / "notebooks")
    token = secrets.token_hex()
    flags = f"""--no-browser --allow-root --ip=127.0.0.1 --IdentityProvider.token={token}
        --expose-app-in-browser --LabApp.news_url= --LabApp.extension_manager=readonly
        --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"""
    lab = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={tmp_path / 'notebooks'}"]
    address = serve(lambda port: [*lab, f"--port={port}", *flags.split()], "/api", env)

    page.goto(f"{address}/lab/tree/01-tour.ipynb?token={token}")
    kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
    page.wait_for_function(f"{kernel}?.status === 'idle'")
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
    explorer = page.locator(".tirx-explorer")
    explorer.get_by_role("tab", name="vectorize").click()
    page.keyboard.press("ArrowDown")
    expect(explorer.locator(".caption h3")).to_have_text("unroll")
    expect(explorer.locator(".explorer")).to_have_css("background-color", "rgb(255, 255, 255)")
    screenshot("lab-light")

    page.evaluate(
        "jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'})"
    )
    expect(explorer.locator(".explorer")).to_have_css("background-color", "rgb(22, 24, 29)")
    explorer.get_by_role("tab", name="CUDA & PTX").click()
    explorer.locator(".line", has_text="T.ptx.add").hover()
    expect(explorer.locator(".lit", has_text="add.rn.f32 %f")).to_be_visible()
    screenshot("lab-dark")
