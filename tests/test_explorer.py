"""What the explorer is given to draw."""

import json
import re

import numpy as np
import pytest

import tirx
from support import EXAMPLES, ROOT, failure, function, kernel
from tirx import ir
from tirx.backend.cuda.occupancy import occupancy
from tirx.engines import compilation_of
from tirx.transform import default_pipeline, function_pass
from tirx.view.model import usage_of

PAIR = 'A: T.Tensor((64,), "int32"), B: T.Tensor((64,), "int32")'
HALVE = 'i = T.cuda.thread_idx("x")\nB[i] = A[i] // 2'


def data_of(explorer):
    return json.loads(re.search(r'application/json">(.*?)</script>', explorer.html())[1])


def text_of(data, line):
    return "".join(data["lines"][line][1::2])


def arrays():
    return np.arange(-3, 61, dtype=np.int32), np.zeros(64, np.int32)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_explorer_is_small_and_needs_no_network(path):
    programs = [v for v in vars(tirx.load(path)).values() if isinstance(v, ir.Function)]
    page = tirx.explore(programs[-1], device="sim").html()
    assert len(page.encode()) < 300_000 and not re.search(r"https?://|src=", page)


def test_each_kind_of_code_leads_back_through_inlining():
    gemm = tirx.load(ROOT / "examples/tuned/gemm.py").gemm_of(128, 128, 64)
    data = data_of(tirx.explore(gemm, device="sim"))
    for listing, word in zip(data["code"], ("cp_async_cg", "cp.async.cg", "LDGSTS"), strict=True):
        lines = zip(listing["lines"], listing["origins"], strict=True)
        *_, origin = (origin for line, origin in lines if word in text_of(data, line))
        source = [text_of(data, data["source"]["lines"][row]) for row in data["chains"][origin]]
        assert "T.ptx.cp.async_.cg" in source[0] and "fetch(" in source[-1], listing["title"]


def test_a_wrong_element_is_traced_to_its_thread_and_line():
    explorer = tirx.explore(
        kernel(PAIR, HALVE, block=63),
        *arrays(),
        device="sim",
        expect=lambda a, b: a // 2 + (a == 4),
    )
    data = data_of(explorer)
    written, missed = data["run"]["tensors"][1]["wrong"]
    assert (written["index"], written["got"], written["want"]) == ([7], "2", "3")
    assert written["origin"]["story"] == "written by thread 7 of block 0 on line 5"
    assert missed["origin"]["story"] == "nothing wrote it"
    assert data["places"][written["origin"]["row"]][1] == 5


def replacing_division(make):
    @function_pass
    def mine(function):
        """Change the divisions."""
        return ir.rewrite(function, lambda n: make(n) if isinstance(n, ir.FloorDiv) else n)

    passes = default_pipeline()
    passes.insert([each.name for each in passes].index("simplify"), mine)
    return passes


def test_bisect_names_the_first_wrong_stage():
    program = kernel(PAIR, HALVE, block=64)
    assert tirx.bisect(program, *arrays()).wrong_stage is None
    truncating = replacing_division(lambda node: ir.Div(node.a, node.b))
    assert tirx.bisect(program, *arrays(), pipeline=truncating).wrong_stage == "mine"


def test_a_failing_pass_keeps_the_stages_before_it_and_underlines_its_node():
    mistyped = replacing_division(
        lambda node: ir.Add(node.a, ir.const(1.0, "float32"), loc=node.loc)
    )
    data = data_of(tirx.explore(kernel(PAIR, HALVE, block=64), pipeline=mistyped))
    assert "`mine`" in data["problems"][0]["message"] and data["opensAt"] == "narrow_indices"
    ((line, start, end),) = data["culprits"]
    listing = [step["listing"] for step in data["steps"] if step["listing"]][-1]
    assert text_of(data, listing["lines"][line])[start:end] == "A[i] // 2"


def test_two_targets_side_by_side():
    old, new = (tirx.explore(kernel(PAIR, HALVE), target=f"cuda -arch=sm_{n}") for n in (80, 90))
    data = data_of(old.beside(new))
    assert (data["target"], data["other"]["target"]) == ("cuda sm_80", "cuda sm_90")


@pytest.mark.parametrize(
    ("threads", "registers", "shared", "blocks"),
    [(256, 32, 0, 8), (256, 64, 0, 4), (128, 255, 0, 2), (32, 16, 0, 32), (128, 32, 49152, 4)],
)
def test_occupancy_on_hopper(threads, registers, shared, blocks):
    assert occupancy("sm_90", threads, registers, shared).blocks == blocks


@pytest.mark.native
def test_a_sweep_times_real_devices_only():
    host = function('A: T.Tensor((n,), "float32")', "for i in range(n):\n    A[i] += 1")
    sweep = tirx.sweep(host, n=[100, 10_000])
    assert [timing.bytes for timing in sweep.timings] == [400, 40_000]
    assert sweep._repr_html_().count("<circle") == 2
    assert failure(tirx.sweep, host, n=[]).code == "bad-call"


def test_a_sweep_takes_its_times_from_events(emulated_gpu):
    sweep = tirx.sweep(kernel('A: T.Tensor((n,), "float32")', "A[0] = 1", block=1), n=[8])
    assert sweep.timings[0].seconds == 0.002 and "the GPU" in sweep.title


def test_bisect_names_a_pass_that_raises_and_code_that_cannot_be_generated():
    program = kernel(PAIR, HALVE, block=64)
    raising = replacing_division(lambda node: 1 / 0)
    assert tirx.bisect(program, *arrays(), pipeline=raising).wrong_stage == "mine"
    assert tirx.bisect(program, *arrays(), pipeline=[]).wrong_stage == "codegen"
    assert failure(tirx.bisect, program, *arrays(), pipeline=[print]).code == "bad-call"


LINKED = """
from tirx.script import tirx as T

def twice(x):
    doubled = x * 2.0
    return doubled

@T.function(private=True)
def cube(x: T.float32) -> T.float32:
    return x * x * x

@T.function
def kernel(A: T.Tensor((32,), "float32"), B: T.Tensor((32,), "int32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32))
    t = T.cuda.thread_idx("x")
    T.ptx.add.rn.f32(A[t], A[t], 1.0)
    T.ptx.add.rn.f32(A[t], A[t], 2.0)
    A[t] = twice(A[t])
    A[t] = cube(A[t])
    A[t] = T.sqrt(A[t])
    B[t] = (B[t] - 9) // 3
    B[t] = B[t] // 5
"""


def test_helpers_and_returns_lead_to_and_from_their_lines(tmp_path):
    (tmp_path / "k.py").write_text(LINKED)
    data = data_of(tirx.explore(tirx.load(tmp_path / "k.py").kernel, device="sim"))
    source = [text_of(data, line) for line in data["source"]["lines"]]
    cuda, ptx, sass = data["code"]

    def lit(listing, words):
        (row,) = (row for row, text in enumerate(source) if words in text)
        lines = zip(listing["lines"], listing["origins"], strict=True)
        return "\n".join(text_of(data, line) for line, at in lines if row in data["chains"][at])

    assert "asm volatile" in lit(cuda, "A[t], 1.0") and "asm volatile" in lit(cuda, "A[t], 2.0")
    assert "a / b" in lit(cuda, "// 3") and "a / b" in lit(cuda, "// 5")
    assert "a / b" not in lit(cuda, "T.sqrt") and "asm" not in lit(cuda, "T.sqrt")
    assert "mul" in lit(ptx, "return x * x") and "sqrt" not in lit(ptx, "return x * x")
    assert "2.0f" in lit(cuda, "return doubled")
    assert "RET." in lit(sass, "T.sqrt") and "RET." not in lit(sass, "device_entry")
    assert "__global__" in text_of(data, cuda["lines"][cuda["start"]])


def test_resources_count_dynamic_shared_and_local_memory():
    body = """
    t = T.cuda.thread_idx("x")
    pool = T.alloc_shared(({},), "int32", scope="shared.dyn")
    own = T.alloc_local((100,), "int32")
    for i in range(100):
        own[i] = A[i]
    pool[t] = own[A[t]]
    T.cuda.cta_sync()
    A[t] = pool[31 - t]
    """
    fixed, sized = (kernel('A: T.Tensor((n,), "int32")', body.format(n)) for n in (25_600, "n"))
    (usage,) = tirx.compile(fixed, check=False).resources
    assert (usage.shared_bytes, usage.dynamic_bytes, usage.local_bytes) == (102_400, 102_400, 400)
    assert usage_of(compilation_of(fixed))[0][1].blocks == 2
    ((usage, room),) = usage_of(compilation_of(sized))
    assert "and a dynamic part" in str(usage) and room is None


def test_turing_hands_out_shared_memory_in_256_bytes():
    assert occupancy("sm_75", 32, 16, 4992).blocks == 12  # 13 of these would fit
