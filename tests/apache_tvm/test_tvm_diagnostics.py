"""What `tirx check` says of files for Apache TVM."""

import re
import textwrap

import pytest

from support import TRANSPOSE
from tvm_support import IMPORTS, KERNELS, PARAMS, checked, kernel, line_of, marked_ranges

pytestmark = pytest.mark.tvm

INLINE = "@T.inline\ndef put(X, i):\n    «X[i] = 1»\n"
POOL = """\
pool = T.SMEMPool()
first = pool.alloc((8,), "int32")
second = pool.alloc((8, 8), "int32")
pool.commit()
"""
SHARED = 's = T.alloc_shared((64,), "float32")\n'
FACTORY = """
def make(n):
    @T.prim_func
    def one(A: T.Buffer((n,), "int32")):
        A[0] = «first»

    @T.prim_func
    def two(A: T.Buffer((n,), "int32")):
        A[0] = «second»

    return one, two


one, two = make(4)
"""
MODULE = """
from tvm.script import ir as I


@I.ir_module
class Module:
    @T.prim_func
    def one(A: T.Buffer((4,), "int32")):
        A[0] = «first»

    @T.prim_func
    def two(A: T.Buffer((4,), "int32")):
        A[0] = «second»
"""
# Each has «marks» around its errors, and then the code and some words of each.
WRONG = {
    "misspelt": (kernel("value = A[t]\nA[t] = 2 * «valeu»"), "undefined-name: `valeu`"),
    "after_accents": (kernel("é = 1; A[é] = «ñ»"), "undefined-name: `ñ`"),
    "in_the_signature": (kernel("pass", 'A: T.Buffer((«N»,), "int32")'), "undefined-name: `N`"),
    "no_such_name": (kernel("«T.cuda.cta_snyc»()"), "undefined-name: `T.cuda.cta_snyc`"),
    "rank": (kernel("«B[t] = 1»"), "rank-mismatch: `B` has rank 2"),
    "in_an_inline": (kernel("put(B, t)", before=INLINE), "rank-mismatch: `X`|`B`"),
    "in_a_plain_helper": (
        kernel("A[t] = twice(t)", before="def twice(x):\n    return «x.nope» * 2\n"),
        "undefined-name: `x.nope`",
    ),
    "dtype": (kernel('s = T.alloc_shared((4,), «"flaot32"»)'), "type-mismatch: `flaot32`"),
    "division": (kernel("B[0, 0] = «t / 2»"), "type-mismatch: `//`"),
    "free_variable": (kernel("n = T.int32()\n«A[t] = n»"), "out-of-scope: `n`"),
    "scope_ids": (kernel("«T.warp_id([3])»"), "engine-error: not divisible"),
    "no_threads": (
        re.sub("def .*", r"«\g<0>»", kernel("A[0] = 0", threads=-1)),
        "engine-error: this: kernel has non-positive",
    ),
    "redefined": (kernel("«t: T.let = 1»"), "bad-assignment: `t`"),
    "long_signature": (kernel("pass", "A: «T.Buffer((4,), -1)»"), "type-mismatch: this is `int`"),
    "ptx_of_a_value": (kernel("«t.ptx».trap()"), "undefined-name: `t.ptx`"),
    "independent_mistakes": (
        kernel("x = «one»\nA[t] = x\nfor i in «rang»(3):\n    y = i\nA[0] = y\nA[1] = «two»"),
        "undefined-name: `one`",
        "undefined-name: `rang`",
        "undefined-name: `two`",
    ),
    "half_typed": (
        kernel("x = «(»1 +\nA[t] = x\nA[0] = «other»"),
        "syntax-error: never closed",
        "undefined-name: `other`",
    ),
    "two_kernels": (
        kernel("A[t] = «first»", name="one") + kernel("A[t] = «second»"),
        "undefined-name: `first`",
        "undefined-name: `second`",
    ),
    "in_a_factory": (FACTORY, "undefined-name: `first`", "undefined-name: `second`"),
    "in_a_module": (MODULE, "undefined-name: `first`", "undefined-name: `second`"),
    "two_tile_calls": (
        kernel(SHARED + "«Tx.cta.add(s[:], s[:], s[:8])»\n«Tx.cta.mul(s[:], s[:], s[:4])»"),
        "engine-error: `add`: .*extent 8",
        "engine-error: `mul`: .*extent 4",
    ),
    "raw_cuda": (
        kernel(
            '«T.cuda.func_call("f", t, source_code="\\n__device__ void f(int x) { oops; }\\n")»'
        ),
        "compiler-error: oops",
    ),
    "overrun_of_a_row": (kernel("if t < 9:\n    «B[0, t] = t»"), r"out-of-bounds: 8 .*`B\[0, 8\]`"),
    "overrun_in_a_tile_call": (
        kernel(SHARED + "«Tx.cta.copy(s[:], A[4:68])»"),
        r"out-of-bounds: `A\[64\]`",
    ),
    "race_in_a_pool": (
        kernel(POOL + "second[t // 8, t % 8] = t\nB[t // 8, t % 8] = «second[t % 8, t // 8]»"),
        r"data-race: `second\[\d, \d\]`",
    ),
    "unwritten": (
        kernel(SHARED + "if t < 63:\n    s[t] = A[t]\nT.cuda.cta_sync()\nA[t] = «s[63 - t]»"),
        r"uninitialized-read: `s\[63\]`",
    ),
    "misaligned_store": (
        kernel("if t < 8:\n    «A.vstore([t * 4 + 1], T.broadcast(T.float32(0), 4))»"),
        r"misaligned: `A\[1\]`",
    ),
    "misaligned_loop": (
        kernel("if t < 8:\n    for v in T.vectorized(4):\n        «A[t * 4 + v + 2] = 0»"),
        r"misaligned: `A\[2\]`",
    ),
    "deadlock": (
        kernel(
            """
            pool = T.SMEMPool()
            ready = MBarrier(pool, 1)
            pool.commit()
            ready.init(64)
            T.cuda.cta_sync()
            if t < 63:
                ready.arrive(0)
            «ready.wait(0, 0)»
            """,
            before="from tvm.backend.cuda.lang.pipeline import MBarrier\n",
        ),
        "deadlock: 63 of its 64 arrivals",
    ),
    "schedulable": (
        '@T.prim_func(s_tir=True)\ndef f(A: T.Buffer((4,), "int32")):\n'
        "    for i in range(4):\n        A[i] = «A[i + 1]»\n",
        r"out-of-bounds: `A\[4\]`",
    ),
}
WRONG_FROM_0_27 = {
    "ptx_form": (kernel("T.ptx.popc.«u32»(B[0, 0], t)"), "ptx-form: 'u32'"),
    "ptx_operands": (kernel("«T.ptx.add.f32(A[t], A[t])»"), "ptx-operand: 3 operand"),
    "wild_address": (
        kernel("«T.ptx.ld.shared.f32(A[t], T.uint32(1001))»"),
        "out-of-bounds: an address that is in no tensor",
    ),
    "in_code_generation": (kernel("«T.cuda.wgmma.noop_barrier(A[0])»"), "engine-error: compile"),
}


@pytest.mark.parametrize(
    "cases", [WRONG, pytest.param(WRONG_FROM_0_27, marks=pytest.mark.newer_tvm)], ids=["", "ptx"]
)
def test_each_error_is_on_its_own_span(tmp_path, cases):
    wanted = {}
    for name, (text, *says) in cases.items():
        text, ranges = marked_ranges(IMPORTS + text)
        (tmp_path / f"{name}.py").write_text(text, "utf-8")
        wanted[f"{name}.py"] = list(zip(ranges, says, strict=True))
    found = [each for each in checked(tmp_path, ".") if each["severity"] == "error"]
    for path, errors in wanted.items():
        own = [each for each in found if each["path"] == path]
        assert len(own) == len(errors), (path, own)
        for got, (place, says) in zip(own, errors, strict=True):
            code, _, words = says.partition(": ")
            assert (got["code"], got["line"], got["column"], got["end_column"]) == (code, *place), (
                got
            )
            assert re.search(words, got["message"]), got


def test_correct_files_are_quiet_however_they_are_saved(tmp_path):
    text = TRANSPOSE.read_text()
    (tmp_path / "windows.py").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    (tmp_path / "tabs.py").write_text(text.replace("    ", "\t"))
    (tmp_path / "script.py").write_text(text + "\nimport torch_of_another_name\nexit(1)\n")
    (tmp_path / "any_length.py").write_text(
        IMPORTS + "@T.prim_func\ndef f(a: T.handle):\n    n = T.int64()\n"
        '    A = T.match_buffer(a, (n,), "int32")\n'
        "    T.device_entry()\n    b = T.cta_id([4096])\n"
        "    t = T.thread_id([64])\n    A[b * 64 + t] = 0\n"
    )
    found = {(each["path"], each["code"]) for each in checked(tmp_path, ".")}
    # The last is right only if its caller passes enough elements.
    assert {each for each in found if each[1] != "bank-conflict"} == {
        ("any_length.py", "not-checked")
    }


def test_a_helper_module_chooses_the_engine(tmp_path):
    (package := tmp_path / "library").mkdir()
    (package / "__init__.py").write_text("")
    (package / "language.py").write_text(
        IMPORTS + "\n\n@T.inline\ndef put(X, i):\n    X[i] = 1.0\n"
    )
    text = "from .language import T, put\n" + kernel("put(A, t + 1)")
    (package / "kernels.py").write_text(text)
    (found,) = checked(tmp_path, "library/kernels.py")
    assert (found["code"], found["path"], found["line"]) == (
        "out-of-bounds",
        "library/language.py",
        7,
    )


def test_a_private_function_is_not_called_clean(tmp_path):
    text = IMPORTS + kernel("A[t + 1] = 0").replace("prim_func", "prim_func(private=True)")
    (tmp_path / "k.py").write_text(text)
    (found,) = checked(tmp_path, "k.py")
    assert (found["code"], found["line"]) == ("not-checked", line_of(text, "def kernel"))


BUILDER = """\
with IRBuilder() as builder, T.prim_func():
    T.func_attr({"global_symbol": "fill"})
    out = T.arg("out", T.buffer((32,), "int32"))
    T.device_entry()
    T.cta_id([1])
    t = T.thread_id([threads])
    T.buffer_store(out, t, [t])
"""


def test_what_a_builder_made_is_checked_on_the_statement_that_made_it(tmp_path):
    factory = f"def make(threads):\n{textwrap.indent(BUILDER, '    ')}    return builder.get()\n"
    text = (
        "from tvm.script.ir_builder import IRBuilder\n"
        "from tvm.tirx.script.builder import ir as T\n"
        f"threads = 33\n{BUILDER}{factory}right = make(32)\nwrong = make(64)\n"
        "with IRBuilder() as empty:\n    pass\n"
    )
    (tmp_path / "k.py").write_text(text)
    found = [(each["code"], each["line"]) for each in checked(tmp_path, "k.py")]
    assert found == [("out-of-bounds", line_of(text, at)) for at in ("with IR", "wrong =")]


TRACER = """
from tvm.script.ir_builder import IRBuilder
from tvm.tirx.script.builder import ir as T


class Kernel:
    def __init__(self, func):
        self.func = func


def kernel(warps):
    def trace(body):
        with IRBuilder() as builder, T.prim_func():
            T.func_name(body.__name__)
            out = T.arg("out", T.buffer((32,), "int32"))
            T.device_entry()
            T.cta_id([1])
            body(out, T.thread_id([32 * warps]))
        return Kernel(builder.get())

    return trace


store = T.buffer_store
"""
TRACED = """\
import tirx_kernels.tirx_lite as txl


@txl.kernel(warps=1)
def misspelt(out, t):
    txl.store(outt, t, [t])


@txl.kernel(warps=2)
def overrun(out, t):
    txl.store(out, t, [t])
"""


@pytest.mark.newer_tvm
def test_traced_kernels_are_found_and_checked(tmp_path):
    """With a stand-in for the tracing layer of `tirx_kernels`."""
    (package := tmp_path / "tirx_kernels/tirx_lite").mkdir(parents=True)
    (package.parent / "__init__.py").write_text("")
    (package / "__init__.py").write_text(TRACER)
    (tmp_path / "k.py").write_text(TRACED)
    misspelt, overrun = checked(tmp_path, "k.py")
    assert (misspelt["code"], misspelt["line"]) == ("undefined-name", line_of(TRACED, "outt"))
    assert overrun["code"] == "out-of-bounds" and "`out[32]`" in overrun["message"]


def test_a_kernel_that_nothing_builds_gets_a_note_and_its_names_checked(tmp_path):
    factory = FACTORY.replace("«first»", "T.expp(1.0)").replace("«second»", "0")
    (tmp_path / "k.py").write_text(IMPORTS + factory.replace("one, two = make(4)", ""))
    assert [each["code"] for each in checked(tmp_path, "k.py")] == [
        "not-built",
        "undefined-name",
        "not-built",
    ]


@pytest.mark.newer_tvm
def test_a_pipeline_on_blackwell_is_checked_whole(tmp_path):
    text = (KERNELS / "blackwell_persistent_gemm.py").read_text()
    changes = {
        "right": ("", "", None),
        "unloaded": ("operands.full.wait(take.stage, take.phase)", "pass", "data-race"),
        "unfinished": ("results.full.wait(drain.stage, drain.phase)", "pass", "data-race"),
        "phase": ("(BANKS, 1)", "(BANKS, 0)", "deadlock"),
        "leak": ("tmem.dealloc()", "pass", "tmem-leak"),
    }
    for name, (old, new, _) in changes.items():
        (tmp_path / f"{name}.py").write_text(text.replace(old, new))
    found = [each for each in checked(tmp_path, ".") if each["code"] != "uncoalesced"]
    for name, (_, _, code) in changes.items():
        codes = [each["code"] for each in found if each["path"].endswith(f"{name}.py")]
        assert code in codes if code else not codes, name


@pytest.mark.newer_tvm
def test_what_cannot_be_simulated_is_said_and_the_rest_is_checked(tmp_path):
    text = IMPORTS + kernel(
        "T.ptx.tcgen05.fence__after_thread_sync()\nT.nvshmem.quiet()\nA[t + 1] = 0"
    )
    (tmp_path / "k.py").write_text(text)
    assert [each["code"] for each in checked(tmp_path, "k.py")] == ["not-checked", "out-of-bounds"]
    errors = [e for e in checked(tmp_path, "k.py", "--arch", "sm_80") if e["severity"] == "error"]
    assert (errors[0]["code"], errors[0]["line"]) == ("ptx-arch", line_of(text, "tcgen05"))


@pytest.mark.newer_tvm
def test_a_grid_barrier_needs_the_tag_of_a_cooperative_launch(tmp_path):
    text = IMPORTS + kernel("A[t] = 1\nT.cuda.grid_sync()\nB[t // 8, t % 8] = A[63 - t]")
    tags = '["blockIdx.x", "threadIdx.x", "tirx.use_cooperative_launch"]'
    attribute = f'T.func_attr({{"tirx.kernel_launch_params": {tags}}}); T.device_entry()'
    (tmp_path / "plain.py").write_text(text)
    (tmp_path / "tagged.py").write_text(text.replace("T.device_entry()", attribute))
    (found,) = checked(tmp_path, ".")
    assert found["code"] == "launch-limit" and found["path"].endswith("plain.py")


@pytest.mark.newer_tvm
def test_a_box_that_the_data_places_is_checked_in_shared_memory(tmp_path):
    body = """
        tile = T.alloc_buffer((2, 32), "float32", scope="shared", align=128)
        landed = T.alloc_shared((1,), "uint64")
        bar = T.meta_var(landed.ptr_to([0]))
        if t == 0:
            T.ptx.mbarrier.init.shared.b64(bar, T.uint32(1))
            T.ptx.mbarrier.arrive.expect_tx.shared.b64(bar, T.uint32(256))
            top: T.let = B[0, 0]
            Tx.copy_async(tile[:, :], Rows[top : top + 2, :], dispatch="tma_auto", mbar=bar)
        T.cuda.cta_sync()
        T.cuda.mbarrier_wait(bar, {})
        A[t] = tile[t // 32, t % 32]
    """
    params = f'{PARAMS}, Rows: T.Buffer((64, 32), "float32")'
    for phase in (0, 1):
        (tmp_path / f"k{phase}.py").write_text(IMPORTS + kernel(body.format(phase), params))
    found = [(each["path"], each["code"]) for each in checked(tmp_path, ".")]
    assert found == [("k0.py", "not-checked"), ("k1.py", "not-checked"), ("k1.py", "data-race")]
