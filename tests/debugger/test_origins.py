"""Where a value came from. The oracle is that a NaN in an input spreads to what it goes into."""

import re

import numpy as np
import pytest

import tirx
from support import ROOT, failure, kernel
from tirx.debugger.origins import recording

THREAD = 't = T.cuda.thread_idx("x")\n'
PAIR = 'A: T.Tensor((64,), "int32"), B: T.Tensor((64,), "int32")'


def explained(body, *index, **launch):
    args = np.arange(64, dtype="int32") * 10, np.zeros(64, "int32")
    return tirx.explore(kernel(PAIR, THREAD + body, **launch), *args, device="sim").why("B", *index)


def inputs_of(explanation, arrays):
    """A mask over each of `arrays`. Each value on the way that is one of theirs must be right."""
    masks = {name: np.zeros(each.shape, bool) for name, each in arrays.items()}
    pending, seen = [explanation], set()
    while pending:
        each = pending.pop()
        if (key := (each.name, each._origin._elements[0].writer)) in seen:
            continue
        seen.add(key)
        pending += each.inputs
        name, _, index = each.name.partition("[")
        if name in masks and not each.who:
            place = eval(f"np.s_[{index}")
            masks[name][place] = True
            assert np.array_equal(
                np.array(each.values, arrays[name].dtype), arrays[name][place].ravel()
            )
    return masks


def test_a_value_is_followed_through_shared_memory_and_other_threads():
    body = """tile = T.alloc_shared((64,), "int32")
tile[t] = A[t] + 1
T.cuda.cta_sync()
other = tile[63 - t]
B[t] = other * A[0] + other"""
    assert repr(explained(body, 3, block=64)).split("\n") == [
        "B[3] = 601: written by thread 3 of block 0 on line 9",
        "  other = 601: written by thread 3 of block 0 on line 8",
        "    tile[60] = 601: written by thread 60 of block 0 on line 6",
        "      A[60] = 600: an input",
        "  A[0] = 0: an input",
    ]


def test_what_nothing_wrote_says_so():
    assert repr(explained("B[t] = A[t]", 40)) == "B[40] = 0: nothing wrote it"
    body = 'tile = T.alloc_shared((64,), "int32")\ntile[t] = 1\nB[t] = tile[t + 32]'
    assert "tile[35] = unwritten: nothing wrote it" in repr(explained(body, 3))


def test_only_the_chosen_side_and_the_source_lane_are_followed():
    text = repr(explained("B[t] = A[t] if t > 9 else A[t + 32]", 3))
    assert "A[35]" in text and "A[3] " not in text
    text = repr(explained("x = A[t]\nB[t] = T.cuda.__shfl_xor_sync(0xFFFFFFFF, x, 5, 32)", 3))
    assert re.findall(r"A\[\d+\]|thread \d+", text) == ["thread 3", "thread 6", "A[6]"]


def test_an_atomic_has_all_its_threads_values():
    found = explained("T.cuda.atomic_add(B.ptr_to([t % 8]), A[t])", 3)
    assert found.values == ["600"]
    assert [each.name for each in found.inputs] == ["A[3]", "A[11]", "A[19]", "A[27]", "B[3]"]


def test_an_atomic_has_the_values_of_other_blocks_too():
    body = 'T.cuda.atomic_add(B.ptr_to([0]), A[T.cuda.block_idx("x") * 2 + t])'
    found = explained(body, 0, grid=3, block=2)
    assert [each.name for each in found.inputs] == ["A[4:6]", "B[0]"]
    assert found.inputs[-1].who == "thread 1 of block 1"
    assert np.flatnonzero(inputs_of(found, {"A": np.arange(64) * 10})["A"]).tolist() == [*range(6)]


def test_raw_cuda_is_followed_through_its_registers():
    source = "__device__ int mix(int a, int b) { return __popc(a) + __shfl_xor_sync(~0u, b, 1); }"
    body = f"""tile = T.alloc_shared((32,), "int32")
tile[t] = A[t] * by
T.cuda.cta_sync()
B[t] = T.cuda.func_call("mix", tile[31 - t], A[32 + t], {source!r}, ty="int32")"""
    program = kernel(f"{PAIR}, by: T.int32", THREAD + body)
    args = np.arange(64, dtype="int32"), np.zeros(64, "int32"), 3
    assert sorted(repr(tirx.explore(program, *args, device="sim").why("B", 2)).split("\n")) == [
        "    A[29] = 29: an input",
        "    by = 3: an input",
        "  A[35] = 35: an input",
        "  tile[29] = 87: written by thread 29 of block 0 on line 6",
        "B[2] = 40: written by thread 2 of block 0 on line 8",
    ]
    run = tirx.debug(program, *args).break_at("cta_sync", "t == 5").resume()
    assert (run["tile[t]"], run.why("tile[t]").inputs[0].name) == (15, "A[5]")


def test_a_value_is_followed_into_an_earlier_launch_and_another_block():
    launch = "with T.device_entry(launch=T.cuda.LaunchConfig(grid=64, block=1)):\n"
    program = tirx.script.from_source(f"""
@T.function
def f({PAIR}, C: T.Tensor((64,), "int32")):
    {launch}        B[T.cuda.block_idx("x")] = A[T.cuda.block_idx("x")]
    {launch}        C[T.cuda.block_idx("x")] = B[63 - T.cuda.block_idx("x")]
""")
    (middle,) = tirx.explore(program, device="sim").why("C", 3).inputs
    assert (middle.name, middle.who, middle.line) == ("B[60]", "thread 0 of block 60", 5)
    assert [each.name for each in middle.inputs] == ["A[60]"]


def test_what_a_recording_forgets_is_found_by_another_replay(monkeypatch):
    body = "x: T.int32 = A[40]\nfor i in range(30):\n    x += A[i]\nB[t] = x"
    monkeypatch.setattr(recording, "MOST_BYTES", 20_000)
    mask = inputs_of(explained(body, 3), {"A": np.arange(64) * 10})["A"]
    assert np.flatnonzero(mask).tolist() == [*range(30), 40]


def test_a_wrong_question_is_refused():
    explorer = tirx.explore(kernel(PAIR, THREAD + "B[t] = A[t]"), device="sim")
    assert "has no element [64]" in failure(explorer.why, "B", 64).message
    assert "has no element [1, 1]" in failure(explorer.why, "B", 1, 1).message
    assert "not one of" in failure(explorer.why, "Z", 0).message


@pytest.mark.parametrize(
    "path",
    [
        "examples/tiled_matmul.py",
        "examples/tile_mma.py",
        "examples/softmax.py",
        "examples/tuned/gemm.py",
        "examples/tuned/transpose.py",
        "examples/tuned/rmsnorm.py",
        "benchmarks/pipelines/hopper_gemm.py",
    ],
)
@pytest.mark.slow
def test_the_inputs_are_those_through_which_a_nan_gets_there(path):
    case, rng = tirx.load(ROOT / path), np.random.default_rng(1)
    (program,) = set(tirx.engines.loading.programs(case).values())
    args, expected = case.example(rng)
    names, (at, want) = [each.name for each in program.params], next(iter(expected.items()))
    index = tuple(map(int, rng.integers(want.shape)))
    floats = {
        name: arg
        for position, (name, arg) in enumerate(zip(names, args, strict=True))
        if position not in expected and np.ndim(arg) and arg.dtype.kind in "fV"
    }
    masks = inputs_of(tirx.explore(program, *args, device="sim").why(names[at], *index), floats)

    def is_nan_with(poison):
        spoiled = [np.copy(each) if np.ndim(each) else each for each in args]
        for name, place in poison.items():
            spoiled[names.index(name)][place] = np.nan
        tirx.run(program, *spoiled, device="sim")
        return np.isnan(spoiled[at][index])

    assert not is_nan_with({name: ~mask for name, mask in masks.items()})
    for name, mask in masks.items():
        for place in rng.choice(np.argwhere(mask), 2):
            assert is_nan_with({name: tuple(place)})
