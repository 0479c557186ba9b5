"""The Hopper and Blackwell GEMMs of `examples/tuned`: right, fully checked and well assembled."""

import numpy as np
import pytest

import tirx
from support import ROOT, check_every_stage, command, run_clean

CHIPS = {"hopper": "sm_90a", "blackwell": "sm_100a"}
on_each_chip = pytest.mark.parametrize("chip", CHIPS)


def path_of(chip):
    return ROOT / f"examples/tuned/{chip}_gemm.py"


def assert_right(case, args, want):
    np.testing.assert_allclose(args[2], want[2], case.RTOL, case.ATOL)


@on_each_chip
@pytest.mark.parametrize(("sizes", "blocks"), [((130, 264, 72), 3), ((1, 8, 8), 2)])
def test_sizes_need_not_be_whole_tiles(chip, sizes, blocks):
    case = tirx.load(path_of(chip))
    args, want = case.example(np.random.default_rng(0), *sizes)
    assert_right(case, run_clean(case.gemm_of(*sizes, blocks), args), want)


@on_each_chip
def test_everything_is_checked(chip):
    done = command("check", "--hints", path_of(chip))
    assert done.returncode == 0 and "Everything was checked." in done.stdout, done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chip", "old", "new", "code"),
    [
        ("hopper", "ring.empty.wait(at.stage, at.phase)", "pass", "data-race"),
        ("hopper", "init_empty=CONSUMER_WARPS", "init_empty=9", "deadlock"),
        (
            "hopper",
            "ring.empty.arrive(last, pred=step > 0 and",
            "ring.empty.arrive(at.stage, pred=step < steps - 1 and",
            "data-race",
        ),
        ("hopper", "wait_group.sync.aligned(0)", "wait_group.sync.aligned(1)", "data-race"),
        ("hopper", "wait_group.read(1)", "wait_group.read(2)", "data-race"),
        ("hopper", "(ROWS + COLUMNS) * DEPTH * 2", "(ROWS + COLUMNS) * DEPTH * 4", "deadlock"),
        ("blackwell", "results.empty.wait(into.stage, into.phase)", "pass", "data-race"),
        ("blackwell", "operands.full.wait(at.stage, at.phase)", "pass", "data-race"),
        ("blackwell", "wait_group.read(1)", "wait_group.read(2)", "data-race"),
        ("blackwell", "tmem.dealloc()", "pass", "tmem-leak"),
    ],
)
def test_the_checker_finds_a_broken_protocol(tmp_path, chip, old, new, code):
    text = path_of(chip).read_text()
    assert old in text
    (broken := tmp_path / "gemm.py").write_text(text.replace(old, new))
    with pytest.raises(tirx.TirxError) as caught:
        tirx.compile(tirx.load(broken).kernel)
    assert code in {each.code for each in caught.value.diagnostics}


@pytest.mark.slow
@on_each_chip
def test_at_full_size_it_neither_spills_nor_waits_for_each_product(chip):
    executable = tirx.compile(tirx.load(path_of(chip)).gemm_of(4096, 4096, 4096, 132))
    assert executable.target.arch == CHIPS[chip]
    log = executable._compile(may_alias=False).log
    assert "0 bytes stack frame, 0 bytes spill stores" in log
    assert "Performance Loss" not in log  # as it says of a `wgmma` that it has serialized


@pytest.mark.slow
@on_each_chip
def test_every_stage_runs(chip):
    case, sizes = tirx.load(path_of(chip)), (128, 256, 128)
    args, want = case.example(np.random.default_rng(0), *sizes)
    check_every_stage(
        case.gemm_of(*sizes, 1),
        lambda: [each.copy() for each in args],
        lambda got: assert_right(case, got, want),
    )


def test_the_debugger_shows_tensor_memory_and_the_pipeline_by_name():
    case, sizes = tirx.load(path_of("blackwell")), (128, 256, 128)
    (a, b, c), want = case.example(np.random.default_rng(0), *sizes)
    run = tirx.debug(case.gemm_of(*sizes, 1), a, b, c)
    run.break_at("operands.empty.arrive", "at.stage == 1").resume().clear()
    np.testing.assert_array_equal(run["b_tiles[at.stage]"], b[:, 64:])
    assert run["operands.full[1]"].phase == 1
    run.break_at("wait__ld", "first == 64").resume()
    np.testing.assert_allclose(run["sums[:, 0]"], want[2], 1e-3, 1e-3)
    np.testing.assert_array_equal(run["cells"], run["sums[:, 0, 64:128]"])


def test_the_debugger_shows_an_accumulator_as_a_matrix():
    case, sizes = tirx.load(path_of("hopper")), (128, 256, 128)
    args, want = case.example(np.random.default_rng(0), *sizes)
    run = tirx.debug(case.gemm_of(*sizes, 1), *args)
    run.break_at("is_leader =", "warp == 4").resume()
    np.testing.assert_allclose(run["sums"], want[2][64:], 1e-3, 1e-3)
