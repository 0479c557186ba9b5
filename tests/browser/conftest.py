"""Real Chromium, kept to this machine. Set TIRX_SCREENSHOTS to a folder to keep pictures."""

import os
import shutil
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlparse

import pytest
from playwright.sync_api import expect, sync_playwright
from vscode_support import extensions, open_project  # noqa: F401 (fixtures)

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync"""


@pytest.fixture(scope="session")
def browser():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert path, "the browser tests need Chromium on the path, or named in CHROMIUM"
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS.split())


@pytest.fixture
def page(browser, request):
    def keep_local(route):
        is_local = urlparse(route.request.url).hostname in (None, "127.0.0.1")
        route.continue_() if is_local else route.abort()

    context = browser.new_context(viewport={"width": 1280, "height": 800})
    context.set_default_timeout(60_000)
    context.route("**", keep_local)
    yield (opened := context.new_page())
    if folder := os.environ.get("TIRX_SCREENSHOTS"):
        opened.screenshot(path=Path(folder, f"end-of-{request.node.name}.png"))
    context.close()


@pytest.fixture
def expect_lit():
    """A line that is lit has an edge in the accent colour."""
    return lambda line: expect(line).not_to_have_css("--lit-line", "")


@pytest.fixture
def screenshot(page):
    def take(name):
        if folder := os.environ.get("TIRX_SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{name}.png"), animations="disabled")

    return take


@pytest.fixture
def serve(tmp_path):
    """Start a server, whose command is made from a free port, and give its address."""

    def stop(process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        process.wait(30)

    def start(make_command, ready_path, env):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        log = cleanup.enter_context((tmp_path / "server.log").open("w"))
        process = subprocess.Popen(
            make_command(port), env=env, stdout=log, stderr=log, start_new_session=True
        )
        cleanup.callback(stop, process)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for _ in range(600):
            with suppress(OSError), direct.open(f"http://127.0.0.1:{port}{ready_path}", timeout=5):
                return f"http://127.0.0.1:{port}"
            assert process.poll() is None, (tmp_path / "server.log").read_text()
            time.sleep(0.1)
        pytest.fail("the server did not start")

    with ExitStack() as cleanup:
        yield start
