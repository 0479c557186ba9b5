"""A package that is not installed, in VS Code: its helpers, its factory's calls and their runs."""

import pytest
from playwright.sync_api import expect
from vscode_support import click_lens, expect_hover, last_panel, open_file

pytestmark = pytest.mark.browser

PROJECT = {
    "pyproject.toml": '[project]\nname = "ops"\nversion = "1"\n',
    "src/ops/__init__.py": "from .gather import large\n",
    "src/ops/sizes.py": "import absent\n\nDEVICE = absent.device()\nWIDE = 64",
    "src/ops/gather.py": """\
import numpy as np
from tirx.script import tirx as T

from .sizes import WIDE


def make(n):
    @T.function
    def gather(At: T.Tensor((n,), "int32"), A: T.Tensor((64,), "int32")):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=n))
        t = T.cuda.thread_idx("x")
        At[t] = A[At[t]] + A[t]

    return gather


small = make(8)
large = make(WIDE)


def example(rng):
    return [np.arange(1, 65, dtype="int32"), np.ones(64, "int32")]
""",
}


def test_a_package_with_a_factory_that_is_called_twice(page, screenshot, open_project):
    page.set_viewport_size({"width": 1600, "height": 860})
    open_project(PROJECT)
    page.get_by_role("treeitem", name="src").first.click()
    open_file(page, "gather.py")
    expect(status := page.locator(".statusbar")).to_contain_text("partly checked")
    expect(errors := page.locator(".squiggly-error")).to_have_count(0)

    click_lens(page, "PTX", nth=2)
    expect(last_panel(page).locator(".cuda")).to_contain_text("__launch_bounds__(64)")
    click_lens(page, "Run", nth=2)
    expect(last_panel(page).locator(".run")).to_contain_text("the file's example")
    expect(errors).to_have_count(1)

    page.locator(".view-line", has_text="import numpy").click()
    page.keyboard.press("End")
    page.keyboard.press("Enter")
    expect(errors).to_have_count(0)
    expect_hover(page, page.locator(".squiggly-warning"), "(stale)")
    page.wait_for_timeout(1000)  # for the picture: the hover fades in
    screenshot("vscode-stale-squiggle")

    page.emulate_media(color_scheme="dark")
    page.keyboard.press("Escape")
    open_file(page, "sizes.py")
    page.locator(".view-line", has_text="WIDE = 64").click()
    page.keyboard.press("End")
    page.keyboard.type(" + 32")
    page.keyboard.press("Control+s")
    page.get_by_role("tab", name="gather.py").click()
    expect(status).to_contain_text("1 error")
    screenshot("vscode-project")
