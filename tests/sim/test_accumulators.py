"""What is found when a program does not wait for its `wgmma`, and what is no finding."""

import textwrap

import numpy as np
import pytest

import tirx
from support import kernel

OPCODE = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16"
SETUP = """
t = T.cuda.thread_idx("x")
S, d = T.alloc_shared((1024,), "float16", align=1024), T.alloc_local((8,), "float32")
for i in range(t, 1024, 128):
    S[i] = 1.0
T.ptx["fence.proxy.async"]()
T.cuda.cta_sync()
tile = T.uint64(T.cuda.cvta_generic_to_shared(S.ptr_to([0]))) >> 4 | T.uint64(16 << 32 | 8 << 16)
for i in T.unroll(8):
    d[i] = 0.0
T.ptx.wgmma.fence.sync.aligned()
"""
WORDS = {
    "FIRST": "MMA(d[0], d[1], d[2], d[3], tile, tile, True, 1, 1, 0, 0)",
    "SECOND": "MMA(d[4], d[5], d[6], d[7], tile, tile, True, 1, 1, 0, 0)",
    "MMA": f'T.ptx["{OPCODE}"]',
    "COMMIT": "T.ptx.wgmma.commit_group.sync.aligned()",
    "WAIT": "T.ptx.wgmma.wait_group.sync.aligned",
}


def outcome(steps, device="sim"):
    """Each finding as its code, its step, its related steps and its words; and the output."""
    lines = steps = steps.split("; ")
    for word, meaning in WORDS.items():
        lines = [line.replace(word, meaning) for line in lines]
    program = kernel('Out: T.Tensor((128,), "float32")', SETUP + "\n".join(lines), block=128)
    out, first = np.zeros(128, np.float32), 3 + SETUP.count("\n")

    def step(loc):
        return steps[loc.line - first] if loc.line >= first else ""

    findings = tirx.run(program, out, device=device).findings
    return [
        (f.code, step(f.loc), [step(each.loc) for each in f.related], f"{f.message}: {f.help}")
        for f in findings
    ], out


def assert_race(steps, at, product, says):
    ((code, step, related, words),), _ = outcome(steps)
    assert (code, step) == ("data-race", at) and product in related[0] and says in words


@pytest.mark.parametrize("device", ["sim", "ptx"])
def test_two_accumulators_in_one_array_are_told_apart(device):
    steps = "FIRST; COMMIT; SECOND; COMMIT; WAIT(1); Out[t] = d[{}] + 1.0; WAIT(0)"
    findings, out = outcome(steps.format(3), device)
    assert not findings and (out == 17).all()
    assert_race(steps.format(4), "Out[t] = d[4] + 1.0", "SECOND", "wait_group 0")


@pytest.mark.parametrize(
    ("steps", "at", "says"),
    [
        ("FIRST; WAIT(0); Out[t] = d[1]", "Out[t] = d[1]", "commit_group"),
        ("FIRST; COMMIT; d[2] = 0.0; WAIT(0)", "d[2] = 0.0", "writes `d[2]`"),
        ("SECOND; COMMIT; Out[t] = d[t % 8]", "Out[t] = d[t % 8]", "thread 4 of block 0 reads"),
        ("v = d.view(2, 4); SECOND; COMMIT; Out[t] = v[1, 2]", "Out[t] = v[1, 2]", "`d[6]`"),
        (
            "x: T.float32 = 0.0; MMA(x, d[1], d[2], d[3], tile, tile, True, 1, 1, 0, 0); "
            "Out[t] = x",
            "Out[t] = x",
            "reads `x`",
        ),
        (
            "a: T.uint32 = 0; MMA(d[0], d[1], d[2], d[3], a, a, a, a, tile, True, 1, 1, 0); "
            "COMMIT; Out[t] = T.float32(a); a = 1",
            "a = 1",
            "may still be reading it",
        ),
    ],
)
def test_a_use_before_the_wait_is_a_race(steps, at, says):
    assert_race(steps, at, "", says)


def test_a_product_that_is_not_issued_holds_nothing():
    steps = "MMA(d[0], d[1], d[2], d[3], tile, tile, True, 1, 1, 0, 0, pred=t > 200); Out[t] = d[0]"
    assert not outcome(steps)[0]


def test_a_tile_is_in_use_until_the_wait():
    assert_race("FIRST; COMMIT; T.cuda.cta_sync(); S[t] = 2.0", "S[t] = 2.0", "FIRST", "`S[")
    assert not outcome("FIRST; COMMIT; WAIT(0); T.cuda.cta_sync(); S[t] = 2.0")[0]


def test_a_tile_that_threads_wrote_needs_a_proxy_fence():
    assert_race("S[t] = 2.0; T.cuda.cta_sync(); FIRST; COMMIT; WAIT(0)", "FIRST", "S[t]", "proxy")


def test_a_warp_may_write_its_own_rows_of_a_with_no_block_barrier():
    steps = (
        "S[t // 32 * 256 + 128 + t % 32] = 2.0; T.ptx['fence.proxy.async'](); T.cuda.warp_sync(); "
        "FIRST; COMMIT; WAIT(0); Out[t] = d[2]"
    )
    findings, out = outcome(steps)
    assert not findings and out.max() == 24


def test_a_tile_that_nothing_wrote():
    steps = (
        'U = T.alloc_shared((1024,), "float16", align=1024); '
        "other = T.uint64(T.cuda.cvta_generic_to_shared(U.ptr_to([0]))) >> 4; "
        "MMA(d[0], d[1], d[2], d[3], tile, other, True, 1, 1, 0, 0); COMMIT; WAIT(0); Out[t] = d[0]"
    )
    ((code, _, _, words),), _ = outcome(steps)
    assert code == "uninitialized-read" and "`U[0]`" in words


@pytest.mark.parametrize(
    ("a", "code"),
    [("tile + T.uint64(t // 32 % 2) * 0x10000", "ptx-operand"), ("tile + 8", "out-of-bounds")],
)
def test_a_bad_descriptor(a, code):
    findings, _ = outcome(f"MMA(d[0], d[1], d[2], d[3], {a}, tile, True, 1, 1, 0, 0)")
    assert [each[0] for each in findings] == [code]


def lines_found(body):
    """The lines of PTX that have a finding, after a product into `%d0` to `%d3`."""
    text = textwrap.dedent(f"""
        .version 8.0
        .target sm_90a
        .address_size 64
        .visible .entry f() {{
        .reg .b32 %d<4>, %x<4>; .reg .b16 %h<2>; .reg .b64 %tile;
        .shared .align 1024 .b8 S[512];
        mov.u32 %x0, %tid.x; shl.b32 %x0, %x0, 2; mov.u32 %x1, S; add.u32 %x0, %x0, %x1;
        st.shared.b32 [%x0], 0; fence.proxy.async; bar.sync 0;
        shr.u32 %x1, %x1, 4; cvt.u64.u32 %tile, %x1;
        wgmma.fence.sync.aligned;
        {OPCODE} {{%d0, %d1, %d2, %d3}}, %tile, %tile, 0, 1, 1, 0, 0;
        wgmma.commit_group.sync.aligned;
    """)
    text += body.replace("; ", ";\n").replace("WAIT", "wgmma.wait_group.sync.aligned 0") + ";\n}"
    findings = tirx.run_ptx(text, grid=1, block=128).findings
    assert all(each.code == "data-race" for each in findings)
    return [text.split("\n")[each.loc.line - 1] for each in findings]


@pytest.mark.parametrize(
    ("body", "lines"),
    [
        ("mov.b32 %x2, %d1; mov.b32 %d1, 0; WAIT; neg.f32 %x3, %x2", []),
        ("mov.b32 %x2, %d1; mov.b32 %x2, 0; neg.f32 %x3, %x2", []),
        ("mov.b32 %x2, %d1; neg.f32 %x3, %x2; neg.f32 %x3, %d0", ["neg.f32 %x3, %x2;"]),
        (
            "mov.b32 {%h0, %h1}, %d2; mov.b32 %x2, {%h1, %h0}; neg.f32 %x3, %x2",
            ["neg.f32 %x3, %x2;"],
        ),
        ("mov.b32 %d3, 0; WAIT", ["mov.b32 %d3, 0;"]),
    ],
)
def test_a_compilers_moves_pass_the_accumulator_on(body, lines):
    assert lines_found(body) == lines
