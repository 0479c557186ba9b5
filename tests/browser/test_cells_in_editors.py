"""Typing in notebook cells, in JupyterLab and in VS Code."""

import nbformat
import pytest
from lab_support import KERNEL
from lab_support import lab as lab
from nbformat.v4 import new_code_cell, new_notebook
from playwright.sync_api import expect
from vscode_support import expect_hover, open_file

pytestmark = pytest.mark.browser

# As it is typed: the editor indents after a colon.
TYPED = """\
%%tirx --device sim
@T.function
def double(A: T.Tensor((100,), "float16"), B: T.Tensor((100,), "float16")):
T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=128))
i = T.cuda.thread_idx("x")
if i <= 100:
B[i] = A[i] * 2"""


def test_from_an_empty_notebook_to_a_correct_run(page, screenshot, lab):
    def cell(text):
        for number, line in enumerate(text.split("\n")):
            if number:
                page.keyboard.press("Enter")
            page.keyboard.type(line)

    lab("docmanager:save")
    lab("application:close")
    lab("application:toggle-left-area")
    lab("notebook:create-new", kernelName="python3")
    page.wait_for_function(f"{KERNEL}?.status === 'idle'")
    page.locator(".jp-Notebook .cm-content").first.click()
    for text in ("%load_ext tirx_jupyter", "pip --version", "%time import numpy as np"):
        cell(text)
        page.keyboard.press("Shift+Enter")
    cell(TYPED)
    squiggles = page.locator(".cm-lintRange-error")
    expect(squiggles).to_have_text(["A[i]"])
    page.keyboard.press("ArrowUp")
    page.keyboard.press("End")
    screenshot("lab-cell-squiggle")
    for key in ("ArrowLeft",) * 5 + ("Backspace",):
        page.keyboard.press(key)
    expect(squiggles).to_have_count(0)
    page.keyboard.press("Shift+Enter")
    explorers = page.locator(".tirx-explorer[data-mounted]")
    expect(explorers.first.locator("header")).to_contain_text("double")

    # A later cell has the magic's `T` and its kernel.
    cell('@T.function\ndef twice(A: T.Tensor((100,), "float16")):\ndouble(A, A)\nA[0] = T.expp(1)')
    expect(squiggles).to_have_text(["T.expp"])
    page.keyboard.press("Control+a")
    cell("tirx.explore(double, expect=lambda a, b: a * 2)")
    expect(squiggles).to_have_count(0)
    page.keyboard.press("Shift+Enter")
    lab("apputils:change-theme", theme="JupyterLab Dark")
    expect(page.locator("#jupyterlab-splash")).to_have_count(0)
    explorers.nth(1).get_by_role("tab", name="Result").click()
    expect(explorers.nth(1)).to_contain_text("matches the expected")
    screenshot("lab-cell-run")


def test_a_keystroke_in_a_cell_of_vs_code(page, screenshot, open_project):
    kernel = '@T.function\ndef fill(A: T.Tensor((N,), "int32")):\n    A[3] = 1'
    cells = ["pip install numpy", "?print\n%time N = 4", f"%%tirx\n{kernel}"]
    book = nbformat.writes(new_notebook(cells=list(map(new_code_cell, cells))))
    open_project({"book.ipynb": book, "first.py": kernel})
    open_file(page, "first.py")  # until its extensions have started, it opens a notebook as JSON
    expect(page.locator(".statusbar")).to_contain_text("TIRx")
    open_file(page, "book.ipynb")
    page.locator(".notebookOverlay .view-line", has_text="A[3]").click()
    expect(status := page.locator(".statusbar")).to_contain_text("checked")
    squiggles = page.locator(".notebookOverlay .squiggly-error")
    expect(squiggles).to_have_count(0)
    for key in ("End", *["ArrowLeft"] * 5, "0"):
        page.keyboard.press(key)
    expect(squiggles).to_have_count(1)
    expect_hover(page, squiggles, "A[30]")
    screenshot("vscode-cell")
    page.keyboard.press("Backspace")
    expect(squiggles).to_have_count(0)
    expect(status).not_to_contain_text("error")
