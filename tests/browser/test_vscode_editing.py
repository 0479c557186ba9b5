"""Quick fixes, definitions and renaming in real VS Code, by keyboard, in a project."""

from contextlib import suppress

import numpy as np
import pytest
from playwright.sync_api import TimeoutError as NotYet
from playwright.sync_api import expect
from vscode_support import open_file, run_command

import tirx
from lsp_client import position

pytestmark = pytest.mark.browser

STEPS = """\
from {package}.script import tirx as T


@T.inline
def halve(S, t, half):
    if t < half:
        S[t] += S[t + half]
"""
KERNEL = """\
from {package}.script import tirx as T

from .steps import halve


@T.{decorator}
def kernel(A: T.{tensor}((128,), "int32"), Total: T.{tensor}((1,), "int32")):
{launch}
    S = T.alloc_shared((64,), "itn32")
    x = T.local_scalar("int32")
    T.ptx.ld.global.s32(x, A.ptr_to([block * 64 + t]))
    S[t] = x
    __syncthreads()
    for level in range(6):
        halve(S, t, half=32 >> level)
    if t == 0:
        Total[0] += S[0]
"""
DIALECTS = {
    "tirx": {
        "decorator": "function",
        "tensor": "Tensor",
        "launch": "    T.device_entry(launch=T.cuda.LaunchConfig(grid=2, block=64))\n"
        '    block, t = T.cuda.block_idx("x"), T.cuda.thread_idx("x")',
    },
    "tvm": {
        "decorator": "prim_func",
        "tensor": "Buffer",
        "launch": "    T.device_entry()\n    block = T.cta_id([2])\n    t = T.thread_id([64])",
    },
}


def go_to(page, text, marker):
    place = position(text, marker, 1)
    page.keyboard.press("Control+g")
    expect(page.locator(".quick-input-widget input")).to_be_focused()
    page.keyboard.type(f"{place['line'] + 1}:{place['character'] + 1}")
    page.keyboard.press("Enter")


def open_fixes(page, title):
    """Ask again, as a person would, if the check of the last edit has not come yet."""
    for _ in range(30):
        page.keyboard.press("Control+.")
        with suppress(NotYet):
            page.locator(".action-widget", has_text=title).first.wait_for(timeout=1500)
            return
        page.keyboard.press("Escape")
    pytest.fail(f"no quick fix said {title!r}")


def rename(page, name):
    page.keyboard.press("F2")
    expect(page.locator(".rename-box input")).to_be_focused()
    page.keyboard.type(name)
    page.keyboard.press("Enter")


@pytest.mark.parametrize("package", DIALECTS)
def test_a_kernel_is_mended_by_keyboard(page, screenshot, open_project, package):
    text, steps = KERNEL.format(package=package, **DIALECTS[package]), STEPS.format(package=package)
    files = {"__init__.py": "", "steps.py": steps, "total.py": text}
    project = {f"sums_{package}/{name}": each for name, each in files.items()}
    folder = open_project(project, settings={"files.autoSave": "off"}) / f"sums_{package}"
    open_file(page, f"{folder.name}/total.py")
    shown = page.locator(".editor-instance .view-lines")
    page.locator(".squiggly-error").first.wait_for(state="attached")

    for marker, title, result, lines in (
        ("global", "ld.global_.s32", "ld.global_.s32", 1),
        ("itn32", "int32", '(64,), "int32"', 1),
        ("__sync", "cta_sync", "T.cuda.cta_sync()", 1),
        ("Total[0]", "atomic_add", "atomic_add(Total.ptr_to([0]), S[0])", 1),
        ("halve(S", "end of the loop", "T.cuda.cta_sync()", 2),
    ):
        go_to(page, text, marker)
        open_fixes(page, title)
        screenshot(f"vscode-fix-{package}-{marker[:5]}")
        page.keyboard.press("Enter")
        expect(shown.locator(".view-line", has_text=result)).to_have_count(lines)
    expect(page.locator(".squiggly-error")).to_have_count(0)

    go_to(page, text, "halve(S")
    page.keyboard.press("F12")
    expect(shown).to_contain_text("def halve(")
    go_to(page, steps, "half)")
    rename(page, "width")
    expect(shown).to_contain_text("S[t + width]")
    run_command(page, "File: Save All Files")
    expect(page.locator(".tab.dirty")).to_have_count(0)
    assert "width=32" in (folder / "total.py").read_text()
    data, total = np.arange(128, dtype=np.int32), np.zeros(1, np.int32)
    assert not tirx.run(tirx.load(folder / "total.py").kernel, data, total, device="sim").findings
    assert total[0] == data.sum()

    (folder / "sweep.py").write_text("from .steps import halve\n\nhalve(0, 0, **OPTIONS)\n")
    go_to(page, steps, "half)")
    rename(page, "span")
    expect(page.locator("body")).to_contain_text("sweep.py, line 3")
    screenshot(f"vscode-rename-refused-{package}")
    expect(shown).to_contain_text("S[t + width]")
