"""Damaged input is refused in our own words. `fuzzing.py` runs any other seeds."""

import pytest

from fuzzing import ptx_faults, script_faults
from support import seeds


@pytest.mark.parametrize("batch", seeds(2))
@pytest.mark.parametrize("fuzz", [script_faults, ptx_faults])
def test_damage_causes_no_internal_error(fuzz, batch):
    for seed in range(batch * 75, batch * 75 + 75):
        text, faults = fuzz(seed)
        assert not faults, f"seed {seed}:\n{text}"
