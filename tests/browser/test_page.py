"""The saved page."""

import numpy as np
import pytest
from playwright.sync_api import expect

import tirx
from support import command, kernel

pytestmark = pytest.mark.browser


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_stepping_through_passes_code_and_result(page, screenshot, expect_lit, tmp_path, scheme):
    assert (
        command(
            "explore", "examples/softmax.py", "--device", "sim", "-o", tmp_path / "p.html"
        ).returncode
        == 0
    )
    problems, requests = [], []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: requests.append(request.url))
    page.emulate_media(color_scheme=scheme)
    page.goto((tmp_path / "p.html").as_uri())

    page.get_by_role("button", name="changed nothing").click()
    page.get_by_role("tab", name="lower_layouts").click()
    page.keyboard.press("ArrowDown")
    expect(page.locator(".caption h3")).to_have_text("flatten")
    expect(page.locator(".added .changed").first).to_contain_text("* cols +")
    screenshot(f"page-lowering-{scheme}")
    page.get_by_role("tab", name="lower_intrinsics").click()
    before = page.locator(".line").count()
    page.locator(".fold").first.click()
    assert page.locator(".line").count() > before

    page.keyboard.press("/")
    page.keyboard.type("decl_tensor")
    expect(page.locator(".line .found", has_text="decl_tensor").first).to_be_visible()
    expect(page.get_by_role("tab", name="source")).to_have_count(0)

    page.get_by_role("tab", name="Code", exact=True).click()
    source, cuda, ptx = page.locator(".pane").all()
    source.locator(".line", has_text="total += T.exp").hover()
    expect_lit(cuda.locator(".line", has_text="total += expf("))
    expect_lit(exponential := ptx.locator(".line", has_text="ex2.approx").first)
    expect(exponential).to_be_in_viewport()
    expect(cuda.locator(".line", has_text="fmaxf").first).to_have_css("--lit-line", "")
    screenshot(f"page-code-{scheme}")

    exponential.hover()
    expect(page.locator("footer")).to_contain_text("ex2.approx")

    page.get_by_role("tab", name="Result").click()
    expect(page.get_by_text("✓ matches the expected result")).to_be_visible()
    page.locator("canvas").last.hover(position={"x": 1, "y": 1})
    expect(page.get_by_text("Y[0, 0] = 0.0")).to_be_visible()
    screenshot(f"page-result-{scheme}")
    assert not problems and len(requests) == 1


def test_users_text_stays_text_and_problems_are_shown(page, screenshot, tmp_path):
    markup = "</script><img src=x onerror='document.title=1'><!--"
    program = kernel(
        'A: T.Tensor((n,), "float32")',
        f"T.ptx.max.f32(A[0], A[1], A[2], A[3])\n"
        f'A[T.cuda.thread_idx("x")] = 1  # {markup}\nassert n > 9, "{markup}"',
    )
    given = np.full(8, np.nan, np.float32)
    tirx.explore(program, given, target="cuda -arch=sm_90").save(tmp_path / "p.html")
    assert np.isnan(given).all()
    page.set_viewport_size({"width": 640, "height": 700})
    page.goto((tmp_path / "p.html").as_uri())
    expect(page.locator(".note").first).to_contain_text("error[ptx-arch]")
    page.get_by_role("tab", name="Result").click()
    expect(page.locator(".run .note").last).to_contain_text(markup)
    screenshot("page-narrow")
    assert page.locator("img").count() == 0


def test_a_long_stage_draws_only_what_is_in_view(page, tmp_path):
    """That is what keeps stepping quick; `benchmarks/explorer.py` times it."""
    body = "for i in T.unroll(1000):\n    A[i, 0] = i\n    A[i, 1] = i"
    program = kernel('A: T.Tensor((1000, 2), "int32")', body, block=1)
    tirx.explore(program, device="sim").save(tmp_path / "p.html")
    page.goto((tmp_path / "p.html").as_uri())
    page.get_by_role("tab", name="unroll").click()
    expect(page.get_by_role("tab", name="unroll")).to_contain_text("+2000")
    page.keyboard.press("ArrowDown")
    expect(page.locator(".caption h3")).to_have_text("simplify_2")
    assert page.locator(".line").count() < 200
    page.locator(".scroll").evaluate("pane => pane.scrollTop = pane.scrollHeight")
    expect(page.locator(".line", has_text="A[1999] = 999")).to_be_visible()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_header_tells_checked_from_partly_checked(page, screenshot, tmp_path, scheme):
    page.emulate_media(color_scheme=scheme)
    params = 'A: T.Tensor((32,), "int32"), B: T.Tensor((32,), "int32")'
    for index, verdict in ("A[t] % 32", "✓ checked"), ("A[t]", "◐ partly checked"):
        program = kernel(params, f't = T.cuda.thread_idx("x")\nB[t] = A[{index}]')
        args = np.arange(32, dtype="int32"), np.zeros(32, "int32")
        tirx.explore(program, *args, device="sim").save(tmp_path / "p.html")
        page.goto((tmp_path / "p.html").as_uri())
        page.get_by_role("button", name=verdict).click()
    expect(page.locator(".line", has_text="B[t] = A[A[t]]").first).to_contain_text("not-checked")
    screenshot(f"page-partly-checked-{scheme}")
