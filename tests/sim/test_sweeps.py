"""A loop that reads along a tile gets the values and the findings that each read would alone."""

import numpy as np
import pytest

from twins import assert_found_and_mended, case, run

SWEEP = """\
tile = T.alloc_shared((64, 8), "int32")
for j in range({filled}):
    tile[t, j] = 1000 * b + 8 * t + j
T.cuda.cta_sync()
total: T.int32 = 0
row: T.int32 = 63 - t
for j in range({read}):
    total += tile[row, j] * j  # !
    {each}
{after}
A[64 * b + t] = total
"""


def sweep(filled=8, read=8, each="pass", after="pass"):
    return SWEEP.format(filled=filled, read=read, each=each, after=after)


@pytest.mark.parametrize("cluster", [None, 2])
@pytest.mark.parametrize("moves", ["False", "j == 4", "j == 4 and t < 9"])
def test_the_row_may_change_on_the_way(moves, cluster):
    result, array = run(sweep(each=f"if {moves}: row = t"), grid=4, cluster=cluster)
    b, t, j = np.ogrid[:4, :64, :8]
    has_moved = (j > 4) & (t < {"False": 0, "j == 4": 64}.get(moves, 9))
    want = ((1000 * b + 8 * np.where(has_moved, t, 63 - t) + j) * j).sum(axis=2)
    assert not result.findings and array[:256].tolist() == want.ravel().tolist()


@pytest.mark.parametrize(
    ("code", "body", "device", "launch"),
    [
        *case("too far", "out-of-bounds", sweep(read="{{9|8}}"), ["sim"], grid=2),
        *case("unwritten", "uninitialized-read", sweep(filled="{{7|8}}"), ["sim"], grid=2),
        *case(
            "refilled", "data-race", sweep(read=7, after="tile[t, {{6|7}}] = 0"), ["sim"], grid=2
        ),
    ],
)
def test_a_fault_in_the_last_read_is_found(code, body, device, launch):
    assert_found_and_mended(code, body, device, launch)
