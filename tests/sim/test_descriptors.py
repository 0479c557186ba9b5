"""The layouts that only `tcgen05`'s descriptors have, and a base offset."""

import numpy as np
import pytest

from tirx.sim.ptx.descriptors import PIECE, BadDescriptor, SharedMatrix, pattern


def descriptor(start=0, leading=0, stride=0, mode=2, base=0, absolute=0, version=1):
    fields = start >> 4 | leading >> 4 << 16 | stride >> 4 << 32
    return fields | version << 46 | base << 49 | absolute << 52 | mode << 61


@pytest.mark.parametrize("base", range(8))
def test_a_base_offset_moves_the_pattern_with_the_tile(base):
    matrix = SharedMatrix("wgmma", "f16", 16, 16)
    moved = pattern(matrix, descriptor(128 * base, stride=1024, base=base))
    np.testing.assert_array_equal(moved - 128 * base, pattern(matrix, descriptor(stride=1024)))


def test_atoms_of_32_bytes_repeat_every_four_lines():
    matrix = SharedMatrix("tcgen05", "tf32", 64, 8, is_transposed=True)
    got = pattern(matrix, descriptor(leading=1024, stride=512, mode=1)).reshape(8, 16)
    assert got[1, :10].tolist() == [160, 176, 128, 144, 224, 240, 192, 208, 1184, 1200]
    np.testing.assert_array_equal(got[4:], got[:4] + 512)


def test_a_row_goes_on_at_an_absolute_address():
    matrix = SharedMatrix("tcgen05", "e2m1", 8, 96)
    got = pattern(matrix, descriptor(96, leading=4096, stride=1024, absolute=1)).reshape(8, 3)
    assert got[:2].tolist() == [[96, 112, 4096], [128 + 112, 128 + 96, 4096 + 128 + 16]]


@pytest.mark.parametrize(("is_padded", "last"), [(True, 0.5), (False, -6)])
def test_four_bit_elements_are_packed_or_padded(is_padded, last):
    pieces = np.frombuffer((b"\x12" * 8 + b"\xff" * 8) * 16, PIECE)[None]
    matrix = SharedMatrix("tcgen05", "e2m1", 8, 32 if is_padded else 64, is_padded=is_padded)
    row = matrix.values(pieces)[0, 7]
    assert (row[0], row[1], row[-1]) == (1, 0.5, last)


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"version": 0}, "bits 46 to 48"),
        ({"mode": 3}, "swizzle mode 3"),
        ({"mode": 1}, "MN-major"),
        ({"mode": 4, "absolute": 1}, "absolute"),
    ],
)
def test_a_malformed_descriptor_says_what_is_wrong(fields, says):
    with pytest.raises(BadDescriptor, match=says):
        pattern(SharedMatrix("tcgen05", "f16", 8, 16), descriptor(**fields))
