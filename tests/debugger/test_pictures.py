"""The timeline, the pictures of layouts and accesses, and the profile's totals."""

import random

import numpy as np
import pytest

import tirx
from support import ROOT, command, failure, kernel, seeds

THREAD = 't = T.cuda.thread_idx("x")\n'
PAIR = 'A: T.Tensor((64,), "float32"), B: T.Tensor((64,), "float32")'
HOPPER = ROOT / "benchmarks/pipelines/hopper_gemm.py"


def pictures_of(program, *args, block=0):
    return tirx.explore(program, *args, device="sim").answer({"block": block})


def hopper(tmp_path, old="", new=""):
    (path := tmp_path / "gemm.py").write_text(HOPPER.read_text().replace(old, new))
    case = tirx.load(path)
    return case.kernel, *case.example(np.random.default_rng(0))[0]


@pytest.mark.parametrize("seed", seeds(6))
def test_the_banks_agree_with_arithmetic_and_with_the_profile(seed):
    rng = random.Random(seed)
    stride, shift = rng.choice([1, 2, 3, 4, 8, 12, 16, 32, 33]), rng.randrange(8)
    body = f'tile = T.alloc_shared((2048,), "float32")\ntile[t * {stride} + {shift}] = A[t]'
    program = kernel(PAIR, THREAD + body)
    _, picture = pictures_of(program)["accesses"]
    elements, banks, *_ = picture["grids"]
    for row, column, thread, *_ in elements["cells"]:
        index = int(elements["rows"][row]) + int(elements["columns"][column])
        assert index == int(thread) * stride + shift
    assert {(int(thread), bank) for _, bank, thread, *_ in banks["cells"]} == {
        (t, (t * stride + shift) % 32) for t in range(32)
    }
    assert len(banks["rows"]) == np.gcd(stride, 32)
    result = tirx.run(program, *np.zeros((2, 64), "float32"), device="sim", profile=True)
    assert sum(each.bank_conflicts for each in result.profile) == len(banks["rows"]) - 1


def test_a_swizzle_is_shown_beside_its_absence():
    layout = "T.ComposeLayout(0, 5, 5, T.TileLayout(T.S[(32, 32) : (32, 1)]))"
    body = f'tile = T.alloc_shared((32, 32), "float32", layout={layout})\ntile[t, 0] = A[t]'
    found = pictures_of(kernel(PAIR, THREAD + body))
    assert found["accesses"][1]["summary"].endswith(
        "no bank conflict. It would have a 32-way bank conflict without the swizzle."
    )
    swizzled, plain = found["layouts"][0]["grids"]
    assert all(int(text) == row ^ column for row, column, text, *_ in swizzled["cells"])
    assert all(int(text) == column for _, column, text, *_ in plain["cells"])


def test_the_timeline_has_roles_and_puts_each_cause_first(tmp_path):
    found = pictures_of(*hopper(tmp_path), block=1)
    (timeline,) = found["timelines"]
    assert timeline["title"] == "Launch 2, block (0, 1)"
    roles = [row["label"] for row in timeline["rows"] if row["kind"] == "warps"]
    assert roles == ["warps 0 to 7: multiply, store", "warp 8: load"]
    marks = sorted((m for row in timeline["rows"] for m in row["marks"]), key=lambda m: m["start"])
    copies, products = ([each for each in marks if each["kind"] == k] for k in ("copy", "mma"))
    assert [each["barrier"] for each in copies[::2]] == ["full[0]", "full[1]", "full[2]", "full[0]"]
    assert len(products) == 4
    for step, product in enumerate(products):
        assert copies[2 * step + 1]["end"] <= product["start"] < product["end"]
    assert products[0]["end"] <= copies[6]["start"]  # which refills its stage
    (fragment,) = found["layouts"]
    for row, column, text, *_ in fragment["grids"][0]["cells"]:  # as the ISA draws it
        thread = row // 16 * 32 + row % 8 * 4 + column % 8 // 2
        assert text == f"{thread}·{column // 8 * 4 + row % 16 // 8 * 2 + column % 2}"
    assert not any(each["is_bad"] for each in found["accesses"])


def test_a_wrong_phase_and_a_wrong_swizzle_are_marked(tmp_path):
    (timeline,) = pictures_of(*hopper(tmp_path, "% 2 ^ 1", "% 2"))["timelines"]
    marks = [mark for row in timeline["rows"] for mark in row["marks"] if mark["kind"] == "wait"]
    assert [(each["barrier"], each["end"]) for each in marks] == [
        ("full[0]", None),
        ("empty[0]", None),
    ]
    found = pictures_of(*hopper(tmp_path, "1 << 62", "2 << 62"))
    assert [each["name"] for each in found["accesses"] if each["is_bad"]] == [
        "read a_tiles",
        "read b_tiles",
    ]


def test_a_long_timeline_is_cut_and_a_missing_block_is_refused():
    explorer = tirx.explore(
        kernel(PAIR, "for i in range(3000):\n    T.cuda.cta_sync()"), device="sim"
    )
    (timeline,) = explorer.answer({"block": 0})["timelines"]
    assert timeline["is_cut"] and timeline["columns"] < 1300
    assert "no block 1" in failure(explorer.answer, {"block": 1}).message


@pytest.mark.parametrize("device", ["sim", "ptx"])
def test_totals_count_bytes_and_operations(device):
    body = """tile = T.alloc_shared((64,), "float32")
tile[t] = A[t] * 3 + 1
T.cuda.cta_sync()
B[t] = tile[63 - t] - tile[t ^ 1]"""
    program = kernel(PAIR, THREAD + body, block=64)
    args = np.zeros((2, 64), "float32")
    totals = tirx.run(program, *args, device=device, profile=True).totals
    assert (totals.global_read, totals.global_written) == (256, 256)
    assert (totals.shared_read, totals.shared_written) == (512, 256)
    assert (totals.float_operations, totals.intensity) == (192, 0.375)


def test_a_gemms_totals_are_its_arithmetic(tmp_path):
    program, a, b, c, maps = hopper(tmp_path)
    totals = tirx.run(program, a, b, c, maps, device="sim", profile=True).totals
    assert totals.matrix_operations == 2 * a.size * len(b)
    assert (totals.global_read, totals.global_written) == (a.nbytes + 2 * b.nbytes, c.nbytes)


def test_the_command_prints_the_totals():
    said = command("run", "examples/tile_mma.py", "--device", "sim", "--profile").stdout
    assert "Global memory:" in said and "in tensor cores" in said
