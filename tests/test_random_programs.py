"""Random programs compute what plain Python does, at every stage and on every device."""

import pytest

import tirx
from random_programs import Program
from support import assert_same_values, check_every_stage, run_clean, seeds
from tirx.script import from_source

WRAPS = "index-overflow"  # these programs go to the limits of int32 on purpose


def stages_agree(made):
    want = made.expected()
    return check_every_stage(
        from_source(made.tirx), made.inputs, lambda got: assert_same_values(got, want), WRAPS
    )


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("seed", seeds(10))
def test_every_stage_prints_parses_back_and_computes_the_same(seed, on_device):
    made = Program(2 * seed + on_device, on_device)
    stages = stages_agree(made)
    again = tirx.trace(stages[seed % len(stages)].module).stages[-1].module
    assert_same_values(run_clean(again, made.inputs(), allowed=WRAPS), made.expected())


@pytest.mark.native
@pytest.mark.parametrize("seed", range(100, 125))
def test_native_code_computes_the_same(seed):
    made = Program(seed, on_device=False)
    assert_same_values(run_clean(from_source(made.tirx), made.inputs(), "cpu"), made.expected())


@pytest.mark.parametrize("seed", seeds(15, first=300))
def test_the_compiled_ptx_computes_the_same(seed):
    made = Program(seed, on_device=True)
    assert_same_values(run_clean(from_source(made.tirx), made.inputs(), "ptx"), made.expected())


@pytest.mark.native
@pytest.mark.parametrize("seed", range(200, 215))
def test_generated_cuda_assembles_and_computes_the_same_on_the_host(seed, emulated_gpu):
    made = Program(seed, on_device=True)
    assert_same_values(run_clean(from_source(made.tirx), made.inputs(), "cuda"), made.expected())
