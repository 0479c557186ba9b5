"""`tirx.run_ptx`: a launch of PTX that we did not make."""

import random
import re
import struct

import numpy as np
import pytest

import tirx

HEAD = ".version 8.7\n.target sm_90a\n.address_size 64\n"
REGISTERS = ".reg .pred %p<4>; .reg .b32 %r<8>; .reg .b64 %rd<8>;"

SCALE = f"""{HEAD}
.shared .align 4 .f32 tile[32];
.visible .entry scale(
    .param .u64 .ptr .global .align 4 x,
    .param .u64 y,
    .param .f32 factor,
    .param .u32 n
)
.maxntid 64
{{
    {REGISTERS}
    ld.param.u64 %rd1, [x];
    ld.param.u64 %rd2, [y];
    ld.param.f32 %r3, [factor];
    ld.param.u32 %r4, [n];
    mov.u32 %r1, %tid.x;
    setp.ge.u32 %p1, %r1, %r4;
    @%p1 bra DONE;
    mad.wide.u32 %rd1, %r1, 4, %rd1;
    mad.wide.u32 %rd2, %r1, 4, %rd2;
    ld.global.f32 %r2, [%rd1];
    mul.f32 %r2, %r2, %r3;
    st.global.f32 [%rd2], %r2;
DONE:
    ret;
}}
"""


def scale(text=SCALE, *args, **options):
    args = args or (np.ones(8, np.float32), np.zeros(8, np.float32), 2.0, 8)
    return tirx.run_ptx(text, *args, **{"grid": 1, "block": 32, **options})


def refusal(*args, **options):
    with pytest.raises(tirx.TirxError) as caught:
        scale(*args, **options)
    return caught.value.diagnostics[0]


def line_of(text, part):
    return text[: text.index(part)].count("\n") + 1


def words(body, *args, params="", before="", **options):
    """What one thread leaves in an array of eight words, whose address is in `%rd0`."""
    out = np.zeros(8, np.int32)
    text = f"""{HEAD}{before}
        .entry k(.param .u64 out {params}) {{ {REGISTERS} ld.param.u64 %rd0, [out]; {body} }}"""
    assert not tirx.run_ptx(text, out, *args, grid=1, block=1, **options).findings
    return out.tolist()


@pytest.mark.parametrize(
    "text", [SCALE, "\ufeff" + SCALE.replace("\n", "\r\n"), SCALE.encode() + b"\0"], ids=len
)
def test_arrays_are_written_in_place(text):
    x, y = np.arange(8, dtype=np.float32), np.zeros((2, 8), np.float32)
    result = scale(text, x, y[1], 3, np.int32(7), profile=True)
    assert not result.findings
    assert y.tolist() == [[0] * 8, [0, 3, 6, 9, 12, 15, 18, 0]]
    assert {each.line: each.executions for each in result.profile}[line_of(SCALE, "mul.f32")] == 7


def test_arrays_that_overlap_are_one_memory():
    x = np.ones(9, np.float32)
    assert not scale(SCALE, x, x, 2.0, 8).findings
    assert x.tolist() == [2] * 8 + [1]
    assert [each.code for each in scale(SCALE, x[:8], x[1:], 2.0, 8).findings] == ["data-race"]
    assert not scale(SCALE, x[:8], x[1:], 2.0, 8, sanitize=False).findings


def test_a_finding_names_the_parameter_and_shows_the_instruction():
    (found,) = scale(SCALE, np.ones(9, np.float32), np.ones(8, np.float32), 2.0, 9).findings
    assert (found.code, found.line) == ("out-of-bounds", line_of(SCALE, "st.global"))
    assert "`y[8]`" in found.message and "st.global.f32 [%rd2], %r2;" in str(found)
    (found,) = scale(SCALE, None, np.ones(8, np.float32), 2.0, 8).findings
    assert (found.code, found.line) == ("out-of-bounds", line_of(SCALE, "ld.global"))


def test_a_finding_names_a_shared_variable():
    text = SCALE.replace("ld.global.f32 %r2, [%rd1]", "ld.shared.f32 %r2, [tile + 12]")
    (found,) = scale(text).findings
    assert found.code == "uninitialized-read" and "tile[3]" in found.message


def test_line_directives_lead_to_the_users_source(tmp_path):
    (source := tmp_path / "kernel.py").write_text("def kernel():\n    store(y, x)\n")
    places = ".loc 1 2 4\n.loc 2 70 8, function_name $L__info_string0, inlined_at 1 2 4\n"
    places += "// begin inline asm\n.loc 1 3 4\n// end inline asm\n"
    text = SCALE.replace("st.global", places + "st.global") + (
        f'.file 1 "{source}"\n.file 2 "/lib//site-packages/language.py"\n'
        ".section .debug_str { $L__info_string0: .b8 107, 0 }"
    )
    (found,) = scale(text, np.ones(9, np.float32), np.ones(8, np.float32), 2.0, 9).findings
    assert (found.path, found.line) == (str(source), 2)
    assert [label.loc.line for label in found.related] == [line_of(text, "st.global")]
    assert "store(y, x)" in str(found) and "st.global.f32" in str(found)


X = np.ones(8, np.float32)


@pytest.mark.parametrize(
    ("args", "problem"),
    [
        ((X, X, 2.0), "takes 4 arguments, not 3"),
        ((4096, X, 2.0, 8), "`x`, is a pointer"),
        (([1.0], X, 2.0, 8), "`x`, cannot be this `list`"),
        ((X, X, np.int32(2), 8), "`factor`, is `.f32`"),
        ((X, X, np.float64(2), 8), "has 4 bytes, and this `float64` has 8"),
        ((X, X, 2.0, 8.0), "`n`, is `.u32`"),
        ((X, X, 2.0, 2**32), "cannot hold 4294967296"),
        ((X, X, 2.0, X), "has 4 bytes, and an array's address has 8"),
        ((X, np.frombuffer(bytes(32), np.float32), 2.0, 8), "`y` is read-only"),
    ],
)
def test_arguments_are_held_to_the_parameters(args, problem):
    found = refusal(SCALE, *args)
    assert found.code == "bad-argument" and problem in found.message


@pytest.mark.parametrize(
    ("directive", "options", "problem"),
    [
        (".maxntid 64", {"block": (32, 3)}, "`.maxntid` allows 64"),
        (".reqntid 16, 2", {}, "`.reqntid` is (16, 2, 1)"),
        (".reqnctapercluster 2", {"grid": 3}, "not whole clusters of 2"),
        (".reqnctapercluster 2", {"grid": 4, "cluster": 4}, "`.reqnctapercluster` is (2, 1, 1)"),
        ("", {"grid": 32, "cluster": 32}, "it can have 16"),
        ("", {"block": (64, 32)}, "2048 threads"),
        ("", {"shared_bytes": 240_000}, "240,000 bytes of shared memory"),
        ("", {"shared_bytes": -1}, "`shared_bytes` is a number of bytes"),
        ("", {"grid": (1, 0)}, "one to three positive integers"),
        ("", {"kernel": "scales"}, "no kernel `scales`"),
        ("{} .entry other()", {}, "several kernels"),
    ],
)
def test_a_launch_is_held_to_its_limits(directive, options, problem):
    assert problem in refusal(SCALE.replace(".maxntid 64", directive), **options).message


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("%r2, %r2, %r3", "%r2, %r2, %r8", "no register or variable is named `%r8`"),
        ("mul.f32 %r2", "mul.f32 %f2", "no register or variable is named `%f2`"),
        ("mul.f32 %r2", "mul.f32 7", "a result goes to a register"),
        ("ld.param.u64 %rd1", "ld.param.u64 %r1", "`%r1` is declared `.b32`"),
        ("@%p1", "@%r1", "`%r1` is declared `.b32`"),
        ("bra DONE", "bra END", "no label `END`"),
        ("%r2, %r2, %r3;", "%r2, %r2, %r3", "is not an operand"),
        ("%r2, %r2, %r3", "%r2, %r2", "`mul.f32` with these operands"),
        ("mul.f32", "mull.f32", "cannot run `mull.f32`"),
        ("mul.f32 %r2, %r2, %r3", "call f, (%r2)", "no function `f`"),
        (".f32 tile", ".f33 tile", "not a declaration"),
        ("ret;\n}", "ret; }}", "closes nothing"),
        ("ret;\n}", "ret;", "before the `}` that closes `scale`"),
        ("ret;\n}", "re", "in the middle of a statement"),
        ("ret;\n}", "/* ret; }", "in the middle of a comment"),
        (".version 8.7", "kernel.ptx", "this is not PTX"),
        (".address_size 64", ".address_size 32", "64 bits"),
    ],
)
def test_malformed_ptx_is_an_error_on_its_line(old, new, problem):
    found = refusal(SCALE.replace(old, new))
    assert problem in found.message
    assert found.line == line_of(SCALE, old)


def test_damaged_ptx_gives_a_result_or_an_error_of_ours():
    tokens, rng, refused = re.findall(r"[\w%]+|\s+|.", SCALE), random.Random(0), 0
    for _ in range(150):
        damaged = list(tokens)
        damaged[rng.randrange(len(tokens))] = rng.choice(["", *tokens])
        try:
            scale("".join(damaged), max_steps=1000)
        except tirx.TirxError as problem:
            refused += 1
            assert problem.diagnostics[0].loc
    assert 75 < refused < 150


def test_a_struct_is_a_tuple_or_bytes():
    body = """
        mov.b32 %r0, s; cvt.u64.u32 %rd1, %r0;
        ld.param.s8 %r1, [%rd1]; st.u32 [%rd0], %r1;
        cvta.param.u64 %rd1, %rd1; ld.u32 %r1, [%rd1 + 16]; st.u32 [%rd0 + 4], %r1;
        ld.param.u64 %rd2, [s + 8]; setp.ne.u64 %p0, %rd2, 0; @%p0 st.u32 [%rd2], 9;"""
    params, pointed_at = ", .param .align 8 .b8 s[24]", np.zeros(1, np.int32)
    assert words(body, (np.int8(-3), pointed_at, np.int32(5)), params=params)[:2] == [-3, 5]
    assert pointed_at[0] == 9
    assert words(body, struct.pack("bqi4x", -4, 0, 6), params=params)[:2] == [-4, 6]


def test_vector_registers_scoped_labels_and_constant_expressions():
    loop = "{ AGAIN: add.s32 v.y, v.y, 2 * (1 << 2); setp.lt.s32 %p0, v.g, LIMIT; @%p0 bra AGAIN; }"
    body = f"""
        .reg .v2 .b32 v; .reg .b128 q;
        mov.b32 v.x, -7; mov.b32 v.y, 0; {loop.replace("LIMIT", "20")} {loop.replace("LIMIT", "33")}
        st.global.v2.b32 [%rd0], v;
        mov.b64 %rd1, v; mov.b128 q, {{%rd1, %rd1}};
        add.s64 %rd2, %rd0, 32; st.b128 [%rd2 + -16], q;"""
    assert words(body) == [-7, 40, 0, 0, -7, 40, -7, 40]


def test_functions_take_registers_and_variables_hold_addresses():
    before = """
        .global .s32 table[] = {10, 20, 30};
        .global .u64 second = generic(table) + 4;
        .func (.reg .s32 sum) plus(.reg .s32 a, .reg .s32 b)
        { add.s32 a, a, b; mov.s32 sum, a; ret; }"""
    body = """
        ld.global.u64 %rd1, [second]; ld.s32 %r1, [%rd1]; ld.global.s32 %r2, [table + 8];
        call (%r3), plus, (%r1, %r2); st.v2.s32 [%rd0], {%r3, %r1};"""
    assert words(body, before=before)[:2] == [50, 20]


def test_every_dynamic_shared_array_is_the_same_memory():
    before = ".extern .shared .b8 first[]; .extern .shared .b32 second[]; .shared .b32 fixed[4];"
    body = """
        st.shared.u32 [first + 4], 11; st.shared.u32 [fixed], 1; ld.shared.u32 %r0, [second + 4];
        mov.u32 %r1, %dynamic_smem_size; mov.u32 %r2, %total_smem_size;
        st.v4.u32 [%rd0], {%r0, %r1, %r2, 0};"""
    assert words(body, before=before, shared_bytes=64)[:3] == [11, 64, 80]
