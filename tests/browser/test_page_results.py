"""The saved page says what is so: results, verdicts, links and keys."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

import tirx
from support import ROOT, kernel

pytestmark = pytest.mark.browser

THREAD = 't = T.cuda.thread_idx("x")\n'
PAIR = 'A: T.Tensor((64,), "int32"), B: T.Tensor((64,), "int32")'


@pytest.fixture
def show(page, tmp_path):
    """Open an explorer, at a tab. No script of its may fail."""
    problems = []
    page.on("pageerror", lambda error: problems.append(error))

    def open_at(explorer, tab="", scheme="light"):
        explorer.save(tmp_path / "p.html")
        page.emulate_media(color_scheme=scheme)
        page.goto((tmp_path / "p.html").as_uri())
        if tab:
            page.get_by_role("tab", name=tab, exact=True).click()

    yield open_at
    assert not problems


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_runs_finding_wraps_and_leads_to_its_line(page, show, screenshot, expect_lit, scheme):
    body = THREAD + "B[A[t]] = t + 1234500  # where they collide depends on the data"
    args = np.zeros(64, "int32"), np.zeros(64, "int32")
    explorer = tirx.explore(
        kernel(PAIR, body, block=64), *args, device="sim", expect=lambda a, b: b
    )
    page.set_viewport_size({"width": 560, "height": 760})
    show(explorer, "Result", scheme)
    note = page.locator(".run .note")
    expect(note).to_contain_text("error[data-race]")
    assert note.evaluate("note => note.scrollWidth <= note.clientWidth")
    expect(page.locator("li")).to_contain_text("1234563, not 0last written by thread 63 of block 0")
    expect(page.locator(".card").last).to_contain_text("max 1234563")
    screenshot(f"page-race-{scheme}")

    note.locator("p").first.click()
    line = page.locator(".source .line", has_text="B[A[t]]")
    expect_lit(line)
    expect(line.locator(".remark")).to_have_text("data-race")
    screenshot(f"page-race-code-{scheme}")


def test_a_red_cell_reads_out_its_wrong_element(page, show, screenshot):
    def spoiled(a, b):
        a[77, 131], b[3001] = 7654321, -5
        return {"A": a, "B": b}

    program = kernel('A: T.Tensor((128, 256), "int32"), B: T.Tensor((4096,), "int32")', "pass")
    args = np.ones((128, 256), "int32"), np.arange(4096, dtype="int32")
    show(tirx.explore(program, *args, device="sim", expect=spoiled), "Result")
    for canvas, (x, y), words in zip(
        page.locator("canvas").all(),
        [(130 / 256, 78 / 128), (3004 / 4096, 0.5)],
        ["A[77, 131] = 1, not 7654321", "B[3001] = 3001, not -5"],
        strict=True,
    ):
        box = canvas.bounding_box()
        canvas.hover(position={"x": x * box["width"], "y": y * box["height"]})
        expect(canvas.locator("+ code")).to_have_text(words)
    screenshot("page-red-cells")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_both_kernels_count_after_beside(page, show, screenshot, scheme):
    def explored(value):
        program = kernel(PAIR, f"{THREAD}B[t] = {value}", block=64)
        return tirx.explore(program, device="sim", expect=lambda a, b: a)

    right = explored("A[t]")
    show(right.beside(right), scheme=scheme)
    expect(page.get_by_text("The two are identical, at every stage")).to_be_visible()
    expect(page.get_by_role("button", name="✓ both: simulator")).to_be_visible()
    screenshot(f"page-identical-{scheme}")

    show(right.beside(explored("A[t] + 1")), scheme=scheme)
    expect(page.get_by_text("identical")).to_have_count(0)
    page.get_by_role("button", name="✗ second: simulator").click()
    expect(page.get_by_text("✗ differs in 64 of 64 elements")).to_be_visible()
    screenshot(f"page-second-{scheme}")
    page.get_by_role("tab", name="first").click()
    expect(page.get_by_text("✓ matches the expected result")).to_be_visible()


def test_each_call_lights_its_helper(page, show, screenshot, expect_lit):
    body = THREAD + "A[t] = (A[t] - 9) // 3\nB[t] = (B[t] - 9) // 5\nB[t] += 1"
    show(tirx.explore(kernel(PAIR, body, block=64), device="sim"), "Code")
    helper = page.locator(".cuda .line", has_text="return a / b")
    calls = page.locator(".source .line", has_text="//")
    for call in calls.all():
        page.locator(".source .line", has_text="+= 1").hover()
        expect(helper).to_have_css("--lit-line", "")
        call.hover()
        expect_lit(helper)
    helper.hover()
    expect_lit(calls.first)
    expect_lit(calls.last)
    screenshot("page-helper")


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (480, "dark")])
def test_the_profiles_titles_are_over_their_columns(page, show, screenshot, width, scheme):
    body = THREAD + "for v in T.vectorized(4):\n    B[t * 4 + v] = A[t * 4 + v]"
    page.set_viewport_size({"width": width, "height": 400})
    show(tirx.explore(kernel(PAIR, body, block=16), device="sim"), "Profile", scheme)
    counts = page.locator(".line", has_text="B[t * 4").locator(".count")
    expect(counts).to_have_text(["16", "", "8", ""])
    screenshot(f"page-profile-{scheme}")
    aligned = """() => {
      const root = document.querySelector(".tirx-explorer").shadowRoot;
      const edges = (line) => [...line.querySelectorAll(".count")].map((cell) => {
        const range = document.createRange();
        range.selectNodeContents(cell);
        return cell.textContent && Math.round(range.getBoundingClientRect().right);
      });
      const [titles, ...rows] = [...root.querySelectorAll(".line")].map(edges);
      return rows.every((row) => row.every((edge, at) => !edge || edge === titles[at]));
    }"""
    assert page.evaluate(aligned)
    page.locator(".scroll").evaluate("pane => pane.scrollLeft = 60")
    page.wait_for_function(aligned)


def test_keys_step_from_anywhere_and_the_list_follows(page, show, screenshot):
    page.set_viewport_size({"width": 1000, "height": 300})
    show(tirx.explore(tirx.load(ROOT / "examples/softmax.py").softmax, device="sim"))
    name, chosen = page.locator(".caption h3"), page.locator(".rail [aria-selected=true]")
    controls = [
        page.get_by_role("tab", name="Lowering"),
        page.get_by_role("tab", name="Split", exact=True),
        page.get_by_role("button", name="changed nothing"),
        page.locator(".line").first,
    ]
    for control in [None, *controls]:  # the first time, with no click at all
        if control:
            control.click()
        before = name.inner_text()
        page.keyboard.press("ArrowDown")
        expect(name).not_to_have_text(before)
    for key, last in ("ArrowDown", "lower_intrinsics"), ("ArrowUp", "builder"):
        for _ in range(30):
            page.keyboard.press(key)
        expect(chosen).to_have_text(re.compile(last))
        expect(chosen).to_be_focused()
        expect(chosen).to_be_in_viewport(ratio=0.9)

    page.keyboard.type("/lower")
    page.keyboard.press("ArrowDown")
    page.keyboard.type("_d")
    expect(page.get_by_role("searchbox")).to_have_value("lower_d")
    screenshot("page-keys")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_saved_page_keeps_origins_and_pictures(page, show, screenshot, expect_lit, scheme):
    case = tirx.load(ROOT / "benchmarks/pipelines/hopper_gemm.py")
    args, expected = case.example(np.random.default_rng(0))
    expected[2][130, 7] += 1
    explorer = tirx.explore(
        case.kernel, *args, target=case.TARGET, device="sim", expect=lambda *_: {"C": expected[2]}
    )
    show(explorer, "Result", scheme)
    page.locator("li", has_text="C[130, 7]").click()
    expect(page.get_by_role("tree")).to_contain_text("A[130, 240:256]")
    page.get_by_role("tree").scroll_into_view_if_needed()
    screenshot(f"page-origin-{scheme}")
    page.locator(".card.wrong canvas").click(position={"x": 5, "y": 5})
    expect(page.locator(".card.wrong .answer")).to_contain_text("JupyterLab")

    page.get_by_role("tab", name="Timeline").click()
    expect(page.get_by_text("This shows order, not time.")).to_be_visible()
    expect(page.locator(".lane.warps .label")).to_contain_text(["multiply, store", "warp 8: load"])
    (wait := page.locator(".track .event.wait").first).hover()
    expect(page.locator("footer")).to_contain_text("waits for phase 0 of full[0]")
    screenshot(f"page-timeline-{scheme}")
    wait.click()
    expect_lit(page.locator(".source .line", has_text="mbarrier_wait(full"))

    page.get_by_role("tab", name="Profile").click()
    expect(page.locator("main")).to_contain_text("in tensor cores 16.78M")
    screenshot(f"page-totals-{scheme}")

    body = THREAD + 'tile = T.alloc_shared((32, 32), "int32")\ntile[t, 0] = A[t]\nB[t] = tile[t, 0]'
    show(tirx.explore(kernel(PAIR, body), device="sim"), "Layouts", scheme)
    expect(page.locator("p.bad")).to_contain_text("a 32-way bank conflict. It would have a 4-way")
    screenshot(f"page-banks-{scheme}")
