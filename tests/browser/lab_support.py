"""Real JupyterLab, started by `tirx lab`. To use it: `from lab_support import lab as lab`."""

import json
import os
import secrets
import sys

import pytest

FOLDERS = """JUPYTER_CONFIG_DIR JUPYTER_DATA_DIR JUPYTER_RUNTIME_DIR JUPYTERLAB_SETTINGS_DIR
    JUPYTERLAB_WORKSPACES_DIR IPYTHONDIR TIRX_CONFIG_DIR"""
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false"},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
KERNEL = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"


@pytest.fixture
def lab(page, serve, tmp_path):
    """Gives a function that runs one of JupyterLab's commands."""
    env = os.environ | {name: str(tmp_path / name) for name in FOLDERS.split()}
    for name, values in SETTINGS.items():
        path = tmp_path / "JUPYTERLAB_SETTINGS_DIR/@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(values))
    token = secrets.token_hex()
    flags = f"""--no-browser --allow-root --ip=127.0.0.1 --IdentityProvider.token={token}
        --expose-app-in-browser --LabApp.news_url= --LabApp.extension_manager=readonly
        --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"""
    command = [sys.executable, "-m", "tirx", "lab", "--folder", str(tmp_path / "tour")]
    address = serve(lambda port: [*command, f"--port={port}", *flags.split()], "/api", env)
    page.set_viewport_size({"width": 1280, "height": 900})
    page.goto(f"{address}/?token={token}")
    page.get_by_role("button", name="Trust this folder").click()
    page.wait_for_function(f"{KERNEL}?.status === 'idle'")
    script = """([name, args]) => new Promise((done, fail) => {
        jupyterapp.commands.execute(name, args).then(() => done(), fail);
        setTimeout(() => fail(`${name} did not end`), 60_000);
    })"""
    return lambda name, **args: page.evaluate(script, [name, args])
