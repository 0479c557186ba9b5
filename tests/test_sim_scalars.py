"""The simulator's short cuts for shared values agree with its general path."""

from itertools import product

import numpy as np
import pytest

import tirx
from tirx.arith.arrays import OPERATORS
from tirx.arith.constants import INTEGER_OPERATORS
from tirx.script import tirx as T
from tirx.sim.core.values import row_major


@pytest.mark.parametrize("dtype", [f"{sign}int{n}" for sign in ("", "u") for n in (8, 16, 32, 64)])
def test_operators_on_scalars_give_what_arrays_do(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    edges = {low, low + 1, -7, -1, 0, 1, 2, 7, high // 2 + 1, high - 1, high}
    values = np.array([each for each in edges if each >= low], dtype)
    with np.errstate(all="ignore"):
        for (node, quick), a, b in product(INTEGER_OPERATORS.items(), values, values):
            got, (want,) = quick(a, b), OPERATORS[node](np.array([a]), np.array([b]))
            assert (got, got.dtype) == (want, want.dtype), (node, a, b)


def test_only_elements_within_the_shape_have_an_address():
    addresses = {index: 100 + 4 * at for at, index in enumerate(np.ndindex(2, 3, 4))}
    base, shape = np.int64(100), list(np.array([2, 3, 4]))
    for index in product(range(-1, 5), repeat=3):
        for each in (np.array(index, np.int32), np.array(index, np.int32)[:, None]):
            assert row_major(base, list(each), shape, 4) == addresses.get(index)
    assert row_major(base, [np.array([-100], np.int8)], [np.int64(300)], 4) is None


@pytest.mark.parametrize(
    ("i", "j", "codes"),
    [
        (2**31 - 2, 1, []),
        (2**31 - 1, 1, ["index-overflow"]),
        (-(2**31) + 1, -1, []),
        (-(2**31), -1, ["index-overflow"]),
    ],
)
def test_a_shared_index_overflows_exactly_at_the_ends_of_int32(i, j, codes):
    @T.function
    def mark(A: T.Tensor((3,), "int32"), i: T.int32, j: T.int32):
        A[(i + j) % 3] = 1

    result = tirx.run(mark, np.zeros(3, np.int32), i, j, device="sim")
    assert [each.code for each in result.findings] == codes


@pytest.mark.parametrize(
    ("at", "codes"), [(0, []), (1, ["uninitialized-read"]), (2, []), (3, ["out-of-bounds"])]
)
def test_the_host_is_still_checked_beside_elements_that_it_has_written(at, codes):
    @T.function
    def pick(A: T.Tensor((1,), "int32"), at: T.int32):
        scratch = T.alloc_tensor(ty_args=[T.Tensor((3,), T.int32)])
        longer = T.decl_tensor(scratch.data, ty_args=[T.Tensor((4,), T.int32)])
        scratch[0] = 10
        scratch[2] = 5
        scratch[2] += 7
        A[0] = longer[at]

    out = np.zeros(1, np.int32)
    assert [each.code for each in tirx.run(pick, out, at, device="sim").findings] == codes
    assert codes or out[0] == 10 + at
