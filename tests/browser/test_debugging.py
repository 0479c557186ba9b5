"""The debugger, driven in real VS Code and JupyterLab."""

import re
from contextlib import suppress

import pytest
from lab_support import KERNEL
from lab_support import lab as lab
from playwright.sync_api import TimeoutError as NotYet
from playwright.sync_api import expect
from vscode_support import click_lens, last_panel, open_file, run_command

from dap_client import REVERSE
from support import ROOT

pytestmark = pytest.mark.browser


def console(page, text):
    page.locator(".repl-input-wrapper").click()
    page.keyboard.insert_text(text)
    page.keyboard.press("Enter")
    return page.locator(".repl-tree")


def expect_stopped_at(page, line):
    expect(page.locator(".debug-call-stack .stack-frame").first).to_contain_text(f"{line}:")


def test_f5_a_condition_steps_either_way_and_another_thread(page, screenshot, open_project):
    open_project({"k.py": REVERSE}, settings={"debug.internalConsoleOptions": "openOnSessionStart"})
    open_file(page, "k.py")
    page.locator(".codelens-decoration").get_by_text("Debug").wait_for()
    page.locator(".view-line", has_text="put(tile, t,").click()
    run_command(page, "Debug: Add Conditional Breakpoint")
    page.locator(".breakpoint-widget .monaco-editor.focused").wait_for()
    page.keyboard.insert_text("b == 1 and t == 5")
    page.keyboard.press("Enter")
    page.keyboard.press("F5")
    variables, stack = page.locator(".debug-variables"), page.locator(".debug-call-stack")
    expect(variables).to_contain_text(re.compile(r"b\s*=\s*1\s*t\s*=\s*5"))
    expect(stack).to_contain_text("thread 5 · block 1, warp 0")

    page.keyboard.press("F11")
    expect_stopped_at(page, 6)
    expect(variables).to_contain_text(re.compile(r"value\s*=\s*69"))
    screenshot("vscode-debug-helper")
    page.keyboard.press("Shift+F11")
    expect_stopped_at(page, 15)
    page.keyboard.press("F10")
    expect_stopped_at(page, 16)
    expect(console(page, "tile[63 - t] + 1000")).to_contain_text("1244")
    expect(console(page, "tiel[0]")).to_contain_text("did you mean `tile`?")
    expect(console(page, "why tile[58]")).to_contain_text("by thread 58 of block 1 on line 6")
    page.get_by_role("button", name="Step Back").click()
    expect_stopped_at(page, 15)

    page.get_by_role("button", name="Choose Thread").click()
    page.locator(".quick-input-box input").fill("block 0 warp 1 lane 2")
    page.keyboard.press("Enter")
    expect(variables).to_contain_text(re.compile(r"b\s*=\s*0\s*t\s*=\s*34"))
    page.keyboard.press("F5")
    expect(page.locator(".repl-tree")).to_contain_text("The run has ended, with no findings.")
    expect(page.locator(".debug-toolbar")).to_be_hidden()


def test_the_lens_stops_at_a_deadlock_and_shows_the_machine(page, screenshot, open_project):
    text = (ROOT / "tests/apache_tvm/kernels/blackwell_persistent_gemm.py").read_text()
    wrong = text.replace("init_empty=128", "init_empty=129")
    page.set_viewport_size({"width": 1500, "height": 900})
    open_project({"gemm.py": wrong})
    open_file(page, "gemm.py")
    for _ in range(12):  # VS Code drops a click on a lens that it is refreshing
        page.locator(".codelens-decoration").get_by_text("Debug").click()
        with suppress(NotYet):
            page.locator(".debug-viewlet, .repl").first.wait_for(timeout=15_000)
            break
    expect_stopped_at(page, 26)
    page.keyboard.press("F5")
    expect(page.locator(".exception-widget")).to_contain_text("deadlock")
    expect(page.locator(".debug-call-stack")).to_contain_text("waits: phase")

    page.get_by_role("button", name="Show Machine").click()
    panel = last_panel(page)
    waiter = panel.get_by_role("row").filter(has_text="phase 0 of results.empty[0]")
    expect(waiter).to_contain_text("warp 5")
    waiter.click()
    expect(page.locator(".debug-variables")).to_contain_text(re.compile(r"warp\s*=\s*1"))
    expect(panel.locator("footer")).to_contain_text("thread 160")
    run_command(page, "View: Toggle Panel Visibility")
    panel.get_by_label("Expression").fill("a[0]")
    panel.get_by_role("button", name="Show", exact=True).click()
    expect(panel.locator(".value")).to_contain_text("with its 128-byte swizzle undone")
    screenshot("vscode-debug-machine")
    panel.locator(".grid tbody tr").nth(3).locator("td").nth(9).click()
    expect(panel.get_by_role("tree")).to_contain_text("A[3, 73]")
    page.emulate_media(color_scheme="dark")
    panel.get_by_role("tab", name="mbarriers").click()
    expect(panel.get_by_role("row", name="operands.full[0]")).to_be_visible()
    expect(panel.locator(".explorer")).to_have_css("background-color", "rgb(22, 24, 29)")
    screenshot("vscode-debug-machine-dark")


def test_the_result_panel_replays_for_any_element(page, screenshot, open_project):
    open_project({"k.py": REVERSE.replace("63 - t]", "63 - t] + t // 32")})
    open_file(page, "k.py")
    click_lens(page, "Run")
    panel = last_panel(page)
    canvas = panel.locator(".card.wrong canvas")
    canvas.click(position={"x": canvas.bounding_box()["width"] * 100.5 / 128, "y": 20})
    expect(panel.get_by_role("tree")).to_contain_text("B[100] = 183")
    expect(panel.get_by_role("tree")).to_contain_text("A[91] = 91")
    screenshot("vscode-origin")


def test_debugging_waits_for_trust(page, open_project, tmp_path):
    ran = tmp_path / "ran"
    open_project({"k.py": f"open({str(ran)!r}, 'w')\n{REVERSE}"}, trusted=False)
    page.get_by_role("button", name="No, I don't trust").click()
    open_file(page, "k.py")
    page.locator(".view-line", has_text="put(tile, t,").click()
    run_command(page, "TIRx: Debug Kernel")
    asking = page.locator(".monaco-dialog-box")
    expect(asking).to_contain_text("trust")
    asking.get_by_role("button", name="Cancel").click()
    expect(asking).to_have_count(0)
    expect(page.locator(".debug-toolbar")).to_be_hidden()
    assert not ran.exists()


def test_the_notebook_finds_a_wrong_phase_and_a_wrong_swizzle(page, screenshot, lab):
    lab("docmanager:save")
    lab("application:close")
    lab("application:toggle-left-area")
    lab("docmanager:open", path="notebooks/10-debugging-a-pipeline.ipynb")
    page.wait_for_function(f"{KERNEL}?.status === 'idle'")
    lab("notebook:run-all-cells")
    outputs = page.locator(".tirx-explorer[data-mounted]")
    expect(outputs).to_have_count(4)
    hung, wrong, paused, right = outputs.all()
    expect(right.locator("header")).to_contain_text("✓")

    expect(hung.get_by_role("row", name="warp 4, lane 0")).to_contain_text("phase 0 of empty[0]")
    hung.get_by_role("row", name="warp 2").click()
    expect(hung.locator(".line.current")).to_contain_text("full.wait(")
    screenshot("lab-deadlock")
    hung.get_by_role("button", name="Back", exact=True).click()
    expect(hung.locator("footer")).to_contain_text("Stopped, in thread 64 of block 0")
    hung.get_by_label("Expression").fill("FIRST_PHASE")  # a later cell has changed it
    hung.get_by_role("button", name="Show", exact=True).click()
    expect(hung.locator(".value")).to_contain_text("FIRST_PHASE: 0")

    wrong.get_by_role("tab", name="Timeline").click()
    wrong.get_by_label("Block").fill("1")
    page.keyboard.press("Enter")
    expect(wrong).to_contain_text("Launch 1, block 1")
    screenshot("lab-timeline")
    wrong.get_by_role("tab", name="Layouts").click()
    expect(wrong.locator("p.bad")).to_contain_text("wrote it with the 128-byte swizzle")
    screenshot("lab-layouts")
    wrong.get_by_role("tab", name="Result").click()
    canvas = wrong.locator(".card.wrong canvas")
    box = canvas.bounding_box()
    canvas.click(position={"x": box["width"] * 7.5 / 32, "y": box["height"] * 0.76})
    expect(wrong.get_by_role("tree")).to_contain_text(re.compile(r"C\[9\d, 7\].*of block 1"))
    wrong.get_by_role("tree").scroll_into_view_if_needed()
    screenshot("lab-origin")

    paused.get_by_role("button", name="Step", exact=True).click()
    expect(paused.locator(".line.current")).to_contain_text("for part in")
    paused.get_by_role("button", name="Breakpoint on line 59").click()
    paused.get_by_label("Condition").fill("step == 2 and t == 37")
    page.keyboard.press("Enter")
    expect(paused.get_by_label("Condition")).not_to_be_focused()
    paused.get_by_role("button", name="Continue").click()
    expect(paused.locator("footer")).to_contain_text("At a breakpoint, in thread 37")
    paused.get_by_role("tab", name="Warps").click()
    paused.evaluate("host => host.scrollIntoView({block: 'center'})")
    screenshot("lab-debugger")

    lab("apputils:change-theme", theme="JupyterLab Dark")
    expect(page.locator("#jupyterlab-splash")).to_have_count(0)
    paused.get_by_role("tab", name="mbarriers").click()
    expect(paused.get_by_role("row", name="full[0]")).to_contain_text("2")
    paused.get_by_label("Expression").fill("c +")
    paused.get_by_role("button", name="Show", exact=True).click()
    expect(paused.locator("footer .bad")).to_be_visible()
    paused.get_by_label("Expression").fill("c")
    paused.get_by_role("button", name="Show", exact=True).click()
    expect(paused.locator(".value")).to_contain_text("float32[64, 32] in the registers of 128")
    paused.locator(".grid td").nth(3).click()
    expect(paused.get_by_role("tree")).to_contain_text("on line 59")
    screenshot("lab-debugger-dark")
