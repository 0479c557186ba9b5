"""The packaged extension in real VS Code, on the examples."""

import re

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook
from playwright.sync_api import expect
from vscode_support import click_lens, expect_hover, hover_box, last_panel, middle_of, run_command

from support import ROOT

pytestmark = pytest.mark.browser


def examples():
    add = (ROOT / "examples/ptx_add.py").read_text()
    cells = add.replace("if i < n", "if i <= n").split("\n\n\n")[:2]
    return {
        "add.py": add.replace("C[i] = result", "C[i] = reslt"),
        "add.ipynb": nbformat.writes(new_notebook(cells=list(map(new_code_cell, cells)))),
        "softmax.py": (ROOT / "examples/softmax.py").read_text(),
        "transpose.py": (ROOT / "examples/apache_tvm/transpose.py").read_text(),
    }


def test_trust_squiggle_fix_hover_completion_and_a_notebook(page, screenshot, open_project):
    open_project(examples(), trusted=False)
    page.get_by_role("button", name="No, I don't trust").click()
    page.get_by_role("treeitem", name="add.py").click()
    expect(page.locator(".notifications-toasts")).to_contain_text("only reporting syntax")
    squiggle = page.locator(".squiggly-error")
    expect(squiggle).to_have_count(0)

    page.get_by_role("button", name="Restricted Mode").click()
    page.get_by_role("button", name="Trust", exact=True).click()
    page.get_by_role("button", name="Close Modal Editor").click()
    squiggle.wait_for(state="attached")
    run_command(page, "Notifications: Clear All")
    expect_hover(page, squiggle, "did you mean `result`?")
    screenshot("vscode-squiggle")

    page.mouse.click(*middle_of(squiggle))
    page.keyboard.press("Control+.")
    expect(page.locator(".action-widget").first).to_contain_text("result")
    page.keyboard.press("Enter")
    expect(squiggle).to_have_count(0)

    page.locator(".view-line", has_text="T.ptx.add").get_by_text(".add.rn").first.hover()
    expect(hover_box(page, "T.ptx.add.rn.f32(d, a, b)")).to_contain_text("asm")
    screenshot("vscode-hover")
    page.keyboard.press("End")
    page.keyboard.type("\nT.ptx.add.rn.")
    expect(page.locator(".suggest-widget")).to_contain_text("ftz")
    expect(page.locator(".suggest-widget")).not_to_contain_text("s32")
    screenshot("vscode-completion")

    page.keyboard.press("Escape")
    page.get_by_role("treeitem", name="add.ipynb").click()
    (in_cell := page.locator(".notebookOverlay .squiggly-error").first).wait_for(state="attached")
    expect_hover(page, in_cell, "out-of-bounds")
    screenshot("vscode-notebook")


def test_the_panels_follow_the_cursor_and_the_text(page, screenshot, expect_lit, open_project):
    page.set_viewport_size({"width": 1600, "height": 860})
    open_project(examples())
    page.get_by_role("treeitem", name="softmax.py").dblclick()
    expect(page.locator(".view-lines")).to_contain_text("lane: int32")  # an inlay hint
    expect(page.locator(".statusbar")).to_contain_text("checked")
    click_lens(page, "Lowering")
    panel = last_panel(page)
    panel.get_by_role("tab", name="flatten").click()
    expect(panel.locator(".added .changed").first).to_contain_text("* cols +")
    panel.locator(".added", has_text="total").first.click()
    expect(page.locator(".statusbar")).to_contain_text("Ln 27")
    page.keyboard.press("Control+b")
    screenshot("vscode-lowering")

    run_command(page, "TIRx: Show PTX")
    expect_lit(panel.locator(".cuda .line", has_text="total += expf("))
    page.keyboard.press("End")
    page.keyboard.type(" * 0.375")
    expect(panel.locator(".cuda")).to_contain_text("0.375f")
    page.locator(".statusbar").get_by_text("TIRx: default").click()
    page.locator(".quick-input-list").get_by_text("sm_80").click()
    expect(panel.locator("header")).to_contain_text("sm_80")

    page.emulate_media(color_scheme="dark")
    expect(panel.locator(".explorer")).to_have_css("background-color", "rgb(22, 24, 29)")
    page.keyboard.press("Control+1")
    expect(status := page.locator(".statusbar")).to_contain_text(re.compile(r"·\s+checked"))
    page.keyboard.type(" + X[row, T.int32(total)]")
    expect(status).to_contain_text("partly checked")
    status.get_by_text("partly checked").hover()
    expect(page.locator(".hover-contents")).to_contain_text("`X` is not checked for bounds")
    screenshot("vscode-partly-checked")
    page.keyboard.type(" + X[row + 1, c]")
    expect(status).to_contain_text("1 error")
    (squiggle := page.locator(".squiggly-error")).wait_for(state="attached")
    expect(panel.locator(".cuda")).to_contain_text("X[(row + 1) * cols")
    expect_hover(page, squiggle, "out-of-bounds")
    page.wait_for_timeout(1000)  # for the picture: the hover fades in
    screenshot("vscode-ptx")

    run_command(page, "TIRx: Run Kernel")
    expect(panel.locator(".run .note").first).to_contain_text("out-of-bounds")
    screenshot("vscode-run")


def test_a_file_for_apache_tvm(page, screenshot, expect_lit, open_project):
    page.set_viewport_size({"width": 1600, "height": 860})
    open_project(examples())
    page.get_by_role("treeitem", name="transpose.py").dblclick()
    expect(page.locator(".statusbar")).to_contain_text("Apache TVM 0.27")
    expect(page.locator(".view-lines")).to_contain_text("t: int32")  # an inlay hint
    page.keyboard.press("Control+b")
    copy = page.locator(".view-line", has_text="Tx.cta.copy").get_by_text("Tx.cta.copy").first
    expect_hover(page, copy, "Lowers to")
    page.wait_for_timeout(1000)  # for the picture: its code is coloured later
    screenshot("vscode-tvm-hover")

    page.keyboard.press("Escape")
    page.locator(".view-line", has_text="cta_sync").click()
    run_command(page, "TIRx: Show PTX")
    panel = last_panel(page)
    expect(panel.locator("header")).to_contain_text("Apache TVM")
    expect_lit(panel.locator(".ptx .line", has_text="bar.sync"))

    page.emulate_media(color_scheme="dark")
    page.keyboard.press("Control+1")
    page.keyboard.press("Control+/")  # the barrier becomes a comment
    (squiggle := page.locator(".squiggly-error").first).wait_for(state="attached")
    expect(panel.locator(".ptx")).not_to_contain_text("bar.sync")
    expect_hover(page, squiggle, "data-race")
    page.wait_for_timeout(1000)  # for the picture: the hover fades in
    screenshot("vscode-tvm")

    page.keyboard.press("End")
    page.keyboard.type("\nTx.cta.")
    expect(page.locator(".suggest-widget")).to_contain_text("copy_async")
