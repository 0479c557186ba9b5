"""The notebooks in real JupyterLab, started by `tirx lab`."""

import subprocess
import sys

import nbformat
import pytest
from lab_support import KERNEL
from lab_support import lab as lab
from playwright.sync_api import expect

pytestmark = pytest.mark.browser


def test_squiggles_stepping_and_linking_in_both_themes(page, screenshot, expect_lit, lab):
    expect(page.locator(".cm-lintRange-error", has_text="X[i]").last).to_be_attached()
    lab("notebook:run-all-cells")
    explorer = page.locator(".tirx-explorer")
    explorer.get_by_role("tab", name="flatten").click()
    page.keyboard.press("ArrowDown")
    expect(explorer.locator(".caption h3")).to_have_text("unroll")
    explorer.locator(".line").first.click()  # the notebook does not take the focus
    page.keyboard.press("ArrowUp")
    expect(explorer.locator(".caption h3")).to_have_text("flatten")
    page.keyboard.press("ArrowDown")
    expect(explorer.get_by_role("tab", name="unroll")).to_be_focused()
    expect(explorer.locator(".explorer")).to_have_css("background-color", "rgb(255, 255, 255)")
    screenshot("lab-light")

    lab("apputils:change-theme", theme="JupyterLab Dark")
    expect(explorer.locator(".explorer")).to_have_css("background-color", "rgb(22, 24, 29)")
    expect(page.locator("#jupyterlab-splash")).to_have_count(0)
    explorer.get_by_role("tab", name="Code", exact=True).click()
    explorer.locator(".source .line", has_text="T.ptx.add").hover()
    expect_lit(explorer.locator(".ptx .line", has_text="add.rn.f32 %f").first)
    screenshot("lab-dark")


def test_the_notebook_for_apache_tvm(page, screenshot, expect_lit, lab):
    lab("docmanager:save")
    lab("application:close")
    lab("application:toggle-left-area")
    lab("docmanager:open", path="notebooks/09-apache-tvm.ipynb")
    page.wait_for_function(f"{KERNEL}?.status === 'idle'")
    expect(page.locator(".cm-lintRange-error", has_text="tile[t % 32, row]").first).to_be_attached()
    lab("notebook:run-all-cells")
    expect(page.locator(".jp-OutputArea", has_text="`factr` is not defined")).to_be_attached()
    explorer = page.locator(".tirx-explorer")
    expect(explorer.locator("header")).to_contain_text("Apache TVM 0.27")
    explorer.get_by_role("tab", name="TilePrimitiveDispatch").click()
    expect(explorer.locator(".removed", has_text=".copy(")).to_be_visible()
    expect(explorer.get_by_role("tab", name="VerifyMemory")).to_be_hidden()  # it changes nothing
    screenshot("lab-tvm-lowering")

    explorer.get_by_role("tab", name="Helpers").click()
    expect(explorer).to_contain_text("tvm_builtin_ptx_ld")
    screenshot("lab-tvm-helpers")
    lab("apputils:change-theme", theme="JupyterLab Dark")
    expect(page.locator("#jupyterlab-splash")).to_have_count(0)
    explorer.get_by_role("tab", name="Code", exact=True).click()
    explorer.locator(".source .line", has_text="Tx.cta.copy").hover()
    expect_lit(explorer.locator(".ptx .line", has_text="ld.global.v4").first)
    screenshot("lab-tvm")


def test_a_control_recompiles_and_the_saved_notebook_keeps_it(page, screenshot, lab, tmp_path):
    name = "notebooks/02-lowering.ipynb"
    lab("docmanager:save")
    lab("application:close")
    lab("application:toggle-left-area")
    lab("docmanager:open", path=name)
    page.wait_for_function(f"{KERNEL}?.status === 'idle'")
    lab("notebook:run-all-cells")
    explorers = page.locator(".tirx-explorer[data-mounted]")
    expect(explorers).to_have_count(2)
    explorers.first.get_by_role("tab", name="Code", exact=True).click()
    expect(explorers.first.locator(".ptx")).to_contain_text("nc.v4.f32")
    page.get_by_label("width", exact=True).select_option("2")
    expect(explorers.first.locator(".ptx")).to_contain_text("nc.v2.f32")  # the tab is kept
    page.get_by_label("architecture").select_option("sm_80")
    expect(explorers.first.locator("header")).to_contain_text("sm_80")
    page.get_by_label("architecture").evaluate("menu => menu.scrollIntoView({block: 'start'})")
    explorers.first.locator(".source .line", has_text="* factor").hover()
    expect(saved_note := page.get_by_text("Run the cell again")).to_be_hidden()
    screenshot("lab-controls")

    lab("docmanager:save")
    page.evaluate(f"{KERNEL}.restart()")
    expect(saved_note).to_be_visible()
    lab("kernelmenu:shutdown")
    lab("application:close")
    lab("docmanager:open", path=name, kernelPreference={"shouldStart": False, "canStart": False})
    expect(explorers.first.locator("header")).to_contain_text("sm_80")
    expect(saved_note).to_be_visible()
    expect(saved_note).to_contain_text("width = 2, cols = 512, architecture = sm_80")
    expect(dead_widgets := page.get_by_text("Loading widget")).to_be_attached()
    expect(dead_widgets).to_be_hidden()
    saved_note.scroll_into_view_if_needed()
    screenshot("lab-controls-reopened")
    explorers.last.get_by_role("tab", name="Lowering").click()
    expect(explorers.last.locator(".caption h3")).to_have_text("source")

    # Changed by someone else, it is untrusted, and JupyterLab runs none of its scripts.
    saved = nbformat.read(path := tmp_path / "tour" / name, as_version=4)
    saved.cells[0].source += "."
    nbformat.write(saved, path.with_name("theirs.ipynb"))
    lab("application:close")
    lab("docmanager:open", path="notebooks/theirs.ipynb")
    expect(page.locator(".tirx-explorer").first).to_contain_text("scale, for cuda -arch=sm_80")
    expect(explorers).to_have_count(0)

    subprocess.run([sys.executable, "-m", "nbconvert", "--to", "html", path], check=True)
    page.goto(path.with_suffix(".html").as_uri())
    explorers.first.get_by_role("tab", name="flatten").click()
    expect(explorers.first.locator(".caption h3")).to_have_text("flatten")


HALF_CELL = """\
from tirx.script import tirx as T
from tirx_jupyter import controls

@T.function
def square(A: T.Tensor((64,), "float16"), B: T.Tensor((64,), "float16")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=64))
    t = T.cuda.thread_idx("x")
    B[t] = A[t] * A[t]

controls(square, expect=lambda a, b: a.astype(float) ** 2, atol=0)"""


def test_controls_set_the_tolerance(page, screenshot, lab, tmp_path):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(HALF_CELL)])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, tmp_path / "tour/half.ipynb")
    lab("docmanager:open", path="half.ipynb")
    page.wait_for_function(f"{KERNEL}?.status === 'idle'")
    lab("notebook:run-all-cells")
    page.get_by_role("button", name="✓ simulator").click()
    expect(page.get_by_text("(rtol 0.004, atol 0)")).to_be_visible()
    for typed, words in ("1e-6", "✗ differs in"), ("tight", "rtol has to be a number"):
        page.get_by_label("rtol").fill(typed)
        page.keyboard.press("Enter")
        expect(page.locator(".explorer")).to_contain_text(words)
        screenshot(f"lab-tolerance-{typed}")
