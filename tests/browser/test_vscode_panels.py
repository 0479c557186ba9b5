"""A kernel's way from an empty file to its result, and what the panels show after that."""

import re

import pytest
from playwright.sync_api import expect
from vscode_support import click_lens, last_panel, open_file, run_command

pytestmark = pytest.mark.browser

WRITTEN = """\
import numpy as np
from tirx.script import tirx as T

@T.function
def double(A: T.Tensor((100,), "float32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=128))
    i = T.cuda.thread_idx("x")
    if i < 100:
        A[i] = A[i] * 2.0

def example(rng):
    a = rng.random(100, np.float32)
    return [a], {0: a * 2}"""

FACTORY = """\
from sizes import N
from tirx.script import tirx as T

def make(factor):
    @T.function
    def scale(A: T.Tensor((N,), "float32")):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=N))
        i = T.cuda.thread_idx("x")
        A[i] = A[i] * factor

    return scale

first = make(0.25)
second = make(0.75)

@T.function
def scatter(B: T.Tensor((N,), "float32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=N))
    B[T.int32(B[T.cuda.thread_idx("x")]) + 1000] = 0.5
"""


def line(page, text):
    return page.locator(".view-line", has_text=text)


def test_from_an_empty_file_to_a_correct_run(page, screenshot, open_project):
    def complete(typed, offered):
        page.keyboard.type(typed)
        expect(page.locator(".suggest-widget.visible .focused")).to_contain_text(offered)
        page.keyboard.press("Enter")

    # As Python's own extension has it, or Enter would make `np` into `numpy`.
    folder = open_project({"k.py": ""}, settings={"editor.wordBasedSuggestions": "off"})
    open_file(page, "k.py")
    expect(status := page.locator(".statusbar")).to_contain_text("Python")
    page.keyboard.type("import numpy as np\nfrom tirx.script import tirx as T\n\n@T.function")
    expect(status).to_contain_text("1 error")
    page.keyboard.press("Escape")
    page.keyboard.press("Backspace")
    complete("n", "function")  # which is whole already, so Enter starts a line
    complete("def double(A: T.Tens", "Tensor")
    page.keyboard.type("(")
    expect(page.locator(".parameter-hints-widget")).to_contain_text("shape, dtype")
    page.keyboard.type('(100,), "float32")):\n')
    complete("T.device_e", "device_entry")
    complete("(launch=T.cuda.LaunchC", "LaunchConfig")
    complete("(grid=1, block=128))\ni = T.cuda.thread_i", "thread_idx")
    page.keyboard.type('("x")\nA[i] = A[i] * 2.0')
    expect(page.locator(".squiggly-error").first).to_be_attached()
    expect(status).to_contain_text("1 error")  # there are more threads than elements

    page.keyboard.press("Home")
    page.keyboard.type("if i < 100:\n")
    expect(status).to_contain_text(re.compile(r"·\s+checked"))
    page.keyboard.press("End")
    page.keyboard.type("\n\n")
    page.keyboard.press("Backspace")
    page.keyboard.press("Backspace")
    page.keyboard.type("def example(rng):\na = rng.random(100, np.float32)\nreturn [a], {0: a * 2}")
    page.keyboard.press("Control+s")
    click_lens(page, "Run")
    expect(last_panel(page).locator(".run")).to_contain_text("matches the expected")
    screenshot("vscode-first-kernel")
    assert (folder / "k.py").read_text() == WRITTEN


def test_a_panel_keeps_its_kernel_and_a_result_goes_stale(page, screenshot, open_project):
    page.set_viewport_size({"width": 1600, "height": 860})
    open_project({"k.py": FACTORY, "sizes.py": "N = 32\n"})
    open_file(page, "k.py")
    expect(status := page.locator(".statusbar")).to_contain_text("checked")
    line(page, "second = ").click()
    run_command(page, "TIRx: Show PTX")
    expect(cuda := last_panel(page).locator(".cuda")).to_contain_text("0.75f")

    page.keyboard.press("Control+Home")
    page.keyboard.type("\n")
    line(page, "* factor").click()
    page.keyboard.press("End")
    page.keyboard.type("\nA[i] += 1.5")
    expect(cuda).to_contain_text("1.5f")
    expect(cuda).to_contain_text("0.75f")
    line(page, "return scale").click()
    page.wait_for_timeout(1500)  # in which it might have turned
    expect(cuda).to_contain_text("0.75f")
    line(page, "first = ").click()
    expect(cuda).to_contain_text("0.25f")
    line(page, "+ 1000").click()
    expect(cuda).to_contain_text("1000")

    run_command(page, "TIRx: Run Kernel")
    expect(finding := (panel := last_panel(page)).locator(".run .note").first).to_be_visible()
    expect(banner := panel.locator(".banner")).to_be_hidden()

    def run_again(reason):
        expect(banner).to_contain_text(f"Stale: {reason}")
        expect(page.get_by_role("tab", name="Result: scatter (stale)")).to_be_visible()
        screenshot(f"vscode-stale-{reason.split()[-1]}")
        banner.get_by_role("button", name="Run again").click()
        expect(banner).to_be_hidden()
        expect(page.get_by_role("tab", name="(stale)")).to_have_count(0)

    page.keyboard.press("Control+Home")
    page.keyboard.type("\n" * 6)
    expect(banner).to_be_visible()
    finding.click()
    expect(status).to_contain_text("Ln 27,")
    run_again("the code was edited")

    page.emulate_media(color_scheme="dark")
    status.get_by_text("TIRx: default").click()
    page.locator(".quick-input-list").get_by_text("sm_80").click()
    run_again("the target was changed")
    expect(panel.locator("header")).to_contain_text("sm_80")

    page.keyboard.press("Control+1")
    open_file(page, "sizes.py")
    line(page, "N = 32").click()
    page.keyboard.press("End")
    page.keyboard.type(" * 2")
    page.keyboard.press("Control+s")
    expect(banner).to_contain_text("Stale: sizes.py was saved")
