"""TMA against a model that moves one element at a time."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from copy_kernels import DRAIN, LOAD, STORE, TILE, finding, launch, noise, vector, wait

from support import failure, seeds
from tirx import TensorMap

REDUCE = "cp.reduce.async.bulk.tensor.2d.global.shared::cta.{}.bulk_group"
FENCE = "fence.proxy.tensormap::generic"


def random_map(rng):
    rank, dtype = rng.integers(1, 6), np.dtype(f"u{rng.choice([1, 2, 4, 8])}")
    swizzle, per_piece = int(rng.choice([0, 32, 64, 128, 128])), 16 // dtype.itemsize
    atom = rng.choice(["16B", "32B", "64B"]) if swizzle == 128 else "16B"
    box = [per_piece * rng.integers(1, (swizzle or 96) // 16 + 1), *[1] * (rank - 1)]
    for axis in rng.integers(1, rank, 3) if rank > 1 else ():
        box[axis] *= rng.integers(2, 4)
    dims = [rng.integers(1, 3 * extent + 1) for extent in box]
    padded = [dims[0] + -dims[0] % per_piece + per_piece, *dims[1:]]
    array = noise(rng, *padded[:0:-1], padded[0] * dtype.itemsize).view(dtype)
    steps = [1, *rng.choice([1, 1, 2, 3], rank - 1)]
    strides = array.strides[-2::-1]
    return TensorMap(array, dims, strides, box, swizzle, swizzle_atom=atom, element_strides=steps)


def elements(tensor_map, corner, start):
    """For each element of a box, its index in the array or None, and its bytes in the tile."""
    tiling, size = tensor_map.tiling, tensor_map.array.itemsize
    atom = int(tiling.swizzle_atom[:2])
    axes = [
        range(first, first + extent, step)
        for first, extent, step in zip(corner, tiling.box, tiling.element_strides, strict=True)
    ]
    for row, outer in enumerate(itertools.product(*axes[:0:-1])):
        for column, inner in enumerate(axes[0]):
            at = start + row * (tiling.swizzle or tiling.box[0] * size) + column * size
            line, unit, byte = at // 128, at % 128 // atom, at % atom
            at = 128 * line + atom * (unit ^ line % max(tiling.swizzle // atom, 1)) + byte
            index = (*outer, inner)
            is_inside = all(0 <= i < n for i, n in zip(index, tiling.dims[::-1], strict=True))
            yield index if is_inside else None, slice(at, at + size)


def random_corner(rng, tensor_map, lowest):
    corner = [rng.integers(lowest, extent) for extent in tensor_map.tiling.dims]
    corner[0] -= corner[0] % (16 // tensor_map.array.itemsize)
    return corner


def matrix(rows=8, columns=32, dtype=np.int32, box=(8, 4), **options):
    array = np.arange(1, 1 + rows * columns).astype(dtype).reshape(rows, columns)
    return TensorMap(array, (columns, rows), array.strides[:1], box, **options)


def load(corner=(0, 0), size=128, target="%tile", modifiers="", rank=2, source="%map"):
    operands = f"[{target}], [{source}, {vector(corner)}], [%bar]"
    return f"{LOAD.format(rank)}{modifiers} {operands}; {wait(size)}"


def loaded(body, tensor_map, cluster=1, **options):
    tiles = np.zeros((cluster, TILE), np.uint8)
    assert not launch(body, tensor_map, tiles=tiles, cluster=cluster, **options)
    return tiles.view(tensor_map.array.dtype)


@pytest.mark.parametrize("seed", seeds(30))
def test_a_load_gives_each_element_or_a_zero(seed):
    tensor_map = random_map(rng := np.random.default_rng(seed))
    corner, start = random_corner(rng, tensor_map, -1), 128 * rng.integers(5)
    tile, array, size = noise(rng, TILE), tensor_map.array, 0
    want = tile.copy()
    for index, place in elements(tensor_map, corner, start):
        want[place].view(array.dtype)[0] = 0 if index is None else array[index]
        size += array.itemsize
    body = load(corner, size, f"%tile+{start}", rank=len(corner))
    assert not launch(body, tensor_map, tiles=tile)
    np.testing.assert_array_equal(tile, want)


@pytest.mark.parametrize("seed", seeds(20, first=100))
def test_a_store_changes_only_what_is_inside_the_tensor(seed):
    tensor_map = random_map(rng := np.random.default_rng(seed))
    corner, start = random_corner(rng, tensor_map, 0), 128 * rng.integers(5)
    tile, want = noise(rng, TILE), tensor_map.array.copy()
    for index, place in elements(tensor_map, corner, start):
        if index is not None:
            want[index] = tile[place].view(want.dtype)[0]
    body = f"{STORE.format(len(corner))} [%map, {vector(corner)}], [%tile+{start}]; {DRAIN}"
    assert not launch(body, tensor_map, tiles=tile)
    np.testing.assert_array_equal(tensor_map.array, want)


@pytest.mark.parametrize(
    ("op", "dtype", "combine"),
    [
        ("add", np.float32, np.add),
        ("add", ml_dtypes.bfloat16, np.add),
        ("add", np.uint64, np.add),
        ("min", np.int32, np.minimum),
        ("max", np.float16, np.maximum),
        ("inc", np.uint32, lambda old, new: np.where(old >= new, 0, old + 1)),
        ("dec", np.uint32, lambda old, new: np.where((old == 0) | (old > new), new, old - 1)),
        ("and", np.uint32, np.bitwise_and),
        ("or", np.int64, np.bitwise_or),
        ("xor", np.uint32, np.bitwise_xor),
    ],
)
def test_two_blocks_reduce_into_one_ragged_box(op, dtype, combine):
    array = np.arange(48).astype(dtype).reshape(3, 16)
    tiles = np.zeros((2, TILE), np.uint8).view(dtype)
    tiles[:, :64] = np.random.default_rng(0).integers(0, 48, 64).astype(dtype)
    want, box = array.copy(), tiles[0, :64].reshape(4, 16)[:2, :13]
    want[1:, :13] = combine(combine(want[1:, :13], box), box)
    tensor_map = TensorMap(array, (13, 3), array.strides[:1], (16, 4))
    body = f"{REDUCE.format(op)} [%map, {{0, 1}}], [%tile]; {DRAIN}"
    assert not launch(body, tensor_map, tiles=tiles)
    np.testing.assert_array_equal(array, want)


def test_only_what_a_store_keeps_has_to_be_written():
    body = f"""{{ .shared .align 128 .b8 fresh[128]; st.shared.v4.b32 [fresh], {{1, 2, 3, 4}};
    fence.proxy.async; {STORE.format(2)} [%map, {{COLUMN, 7}}], [fresh]; {DRAIN} }}"""
    assert not launch(body.replace("COLUMN", "28"), matrix())
    assert finding(body.replace("COLUMN", "24"), matrix()).startswith("uninitialized-read")


def test_four_rows_are_gathered_and_scattered():
    tensor_map = matrix(box=(8, 1))
    array, before = tensor_map.array, tensor_map.array.copy()
    body = load((8, 5, -1, 0, 5), modifiers=".tile::gather4")
    body += f"{STORE.format(2)}.tile::scatter4 [%map, {{24, 1, 2, 3, 8}}], [%tile]; {DRAIN}"
    rows = [before[5, 8:16], np.zeros(8), before[0, 8:16], before[5, 8:16]]
    np.testing.assert_array_equal(loaded(body, tensor_map)[0, :32].reshape(4, 8), rows)
    before[1:4, 24:] = rows[:3]
    np.testing.assert_array_equal(array, before)


@pytest.mark.parametrize("seed", seeds(9))
def test_im2col_gives_what_one_tap_of_a_convolution_reads(seed):
    """The filter is 3 wide on each axis. The 40 pixels may run past the last image."""
    rng, axes = np.random.default_rng(seed), seed % 3 + 1
    images = noise(rng, 3, *rng.integers(3, 7, axes), 32)
    padding, step, tap = rng.integers(2), rng.integers(1, 3), rng.integers(3, size=axes)
    padded = np.pad(images, [(0, 40), *[(padding, padding)] * axes, (0, 0)])
    seen = padded[:, *(slice(at, at - 2 or None, step) for at in tap), 16:]
    first = rng.integers(seen[0, ..., 0].size * 3)
    image, *place = np.unravel_index(first, seen.shape[:-1])
    tensor_map = TensorMap(
        images,
        images.shape[::-1],
        images.strides[-2::-1],
        (16, 40),
        element_strides=(1, *[step] * axes, 1),
        im2col=([-padding] * axes, [padding - 2] * axes),
    )
    corner = vector([16, *(at * step - padding for at in place[::-1]), image])
    body = f"{LOAD.format(axes + 2)}.im2col [%tile], [%map, {corner}], [%bar], {vector(tap[::-1])};"
    got = loaded(body + wait(640), tensor_map)[0, :640]
    np.testing.assert_array_equal(got, seen.ravel()[16 * first :][:640])


def test_im2col_stores_pixels_across_images():
    images, tile = np.zeros((2, 3, 16), np.uint8), noise(np.random.default_rng(0), TILE)
    tensor_map = TensorMap(images, (16, 3, 2), (16, 48), (16, 8), im2col=([0], [0]))
    body = f"{STORE.format(3)}.im2col_no_offs [%map, {{0, 2, 0}}], [%tile]; {DRAIN}"
    assert not launch(body, tensor_map, tiles=tile)
    assert images.ravel().tolist() == [*[0] * 32, *tile[:64]]


def test_a_load_rounds_to_tf32():
    array = 1 + np.array([1, 2, 3, 6], np.float32) / 4096
    tensor_map = TensorMap(array, (4,), (), (4,), element="tf32")
    got = loaded(load((0,), 16, rank=1), tensor_map)[0, :4]
    assert ((got - 1) * 1024).tolist() == [0, 0, 1, 2]


def test_a_multicast_reaches_the_blocks_in_its_mask():
    body = f"""setp.eq.u32 %p, %rank, 1;
    @%p {LOAD.format(2)}.multicast::cluster [%tile], [%map, {{0, 0}}], [%bar], 0b1101;
    @%p bra DONE; {wait(128)}"""
    tiles = loaded(body, tensor_map := matrix(), cluster=4)
    np.testing.assert_array_equal(tiles[[0, 2, 3], :32], [tensor_map.array[:4, :8].ravel()] * 3)
    assert not tiles[1].any()


@pytest.mark.parametrize("is_multicast", [False, True])
def test_a_pair_counts_both_its_boxes_at_the_even_block(is_multicast):
    """With a multicast, the first pair loads for both."""
    modifier, mask = (".multicast::cluster", ", %h") if is_multicast else ("", "")
    body = f""".reg .b16 %h; shl.b32 %r0, 5, %rank; cvt.u16.u32 %h, %r0;
    and.b32 %r1, %bar, 0xFEFFFFFF; and.b32 %r2, %rank, 1;
    setp.lt.u32 %p, %rank, {2 if is_multicast else 4};
    @%p {LOAD.format(2)}.cta_group::2{modifier} [%tile], [%map, {{0, %r2}}], [%r1]{mask};
    setp.eq.u32 %p, %r2, 1; @%p bra DONE; {wait(256)}"""
    tiles = loaded(body, tensor_map := matrix(), cluster=4)
    want = [tensor_map.array[rank % 2 :][:4, :8].ravel() for rank in range(4)]
    np.testing.assert_array_equal(tiles[:, :32], want)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_what_is_outside_can_be_nan(dtype):
    array = np.ones((2, 8), dtype)
    tensor_map = TensorMap(array, (5, 2), array.strides[:1], (8, 3), nan_fill=True)
    want = np.full((3, 8), np.nan)
    want[:2, :5] = 1
    got = loaded(load(size=24 * array.itemsize), tensor_map)[0, :24]
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(got.astype(np.float64), want.ravel())


@pytest.mark.parametrize(
    ("element", "packed", "pitch"), [("b4x16", 8, 8), ("b4x16_p64", 8, 16), ("b6x16_p32", 12, 16)]
)
def test_sixteen_packed_elements_are_followed_by_their_gap(element, packed, pitch):
    array = noise(np.random.default_rng(0), 2, 16 * packed)
    tensor_map = TensorMap(array, (256, 2), (16 * packed,), (128, 2), element=element)
    tile = loaded(load((128, 0), 16 * packed), tensor_map)[0, : 16 * pitch].reshape(16, pitch)
    np.testing.assert_array_equal(tile[:, :packed].reshape(2, -1), array[:, 8 * packed :])


def test_a_store_packs_six_bits_of_each_byte():
    array, tile = np.zeros(96, np.uint8), noise(np.random.default_rng(0), TILE)
    tensor_map = TensorMap(array, (128,), (), (128,), element="b6x16_p32")
    assert not launch(f"{STORE.format(1)} [%map, {{0}}], [%tile]; {DRAIN}", tensor_map, tiles=tile)
    want = sum(int(byte) % 64 << 6 * at for at, byte in enumerate(tile[:128]))
    assert int.from_bytes(array.tobytes(), "little") == want


def test_a_swizzle_can_flip_the_halves_of_each_piece_in_odd_lines():
    tensor_map = matrix(2, 16, np.int64, (16, 2), swizzle=128, swizzle_atom="32B_flip_8B")
    got = loaded(load(size=256), tensor_map)[0, :32] - 1
    assert got[:16].tolist() == [*range(16)]
    assert (got[16:] - 16).tolist() == [5, 4, 7, 6, 1, 0, 3, 2, 13, 12, 15, 14, 9, 8, 11, 10]


def _replace(field, operands, bits=32, place="[%tile+2048]", space="shared::cta"):
    return f"tensormap.replace.tile.{field}.{space}.b1024.b{bits} {place}, {operands};"


def test_each_block_builds_a_map_of_its_own_on_zeros():
    """As Triton does. Block `b` sees a tensor of `b + 1` rows."""
    data = np.arange(256, dtype=np.int32)  # room for two maps, and then the tensor
    fields = [("rank", 1), ("elemtype", 3), ("box_dim", "0, 4"), ("box_dim", "1, 2")]
    fields += [("global_dim", "0, 4"), ("global_dim", "1, %r0"), ("global_stride", "0, 64", 64)]
    edits = "".join(_replace(*each) for each in [*fields, ("global_address", "%d0", 64)])
    build = f"""add.u32 %r0, %block, 1; add.u64 %d0, %data, 256;
    mad.wide.u32 %d1, %block, 128, %data; @!%first bra BUILT; {edits}
    BUILT: bar.sync 0; mov.u32 %r1, %tid.x; setp.lt.u32 %p, %r1, 32;
    @%p tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned
    [%d1], [%tile+2048], 128;"""
    body = f"{FENCE}.acquire.gpu [%d1], 128; {load(size=32, source='%d1')}"
    tiles = np.zeros((2, TILE // 4), np.int32)
    assert not launch(body, data=data, tiles=tiles, everyone=build)
    assert tiles[:, :8].tolist() == [[64, 65, 66, 67, 0, 0, 0, 0], [64, 65, 66, 67, 80, 81, 82, 83]]


# Libraries copy only the first half of a map, and take its first word for the address.
HALF_COPY = "".join(
    f"ld.b64 %d0, [%map+{at}]; add.u64 %d0, %d0, {0 if at else 128}; st.b64 [%data+{at}], %d0;"
    for at in range(0, 64, 8)
)
RELEASE, ACQUIRE = f"{FENCE}.release.gpu;", f"{FENCE}.acquire.gpu [%data], 128;"


def _edited(field="global_dim", operands="1, 1", bits=32, fences=RELEASE + ACQUIRE):
    edit = _replace(field, operands, bits, "[%data]", "global")
    return HALF_COPY + edit + fences + load(source="%data")


def test_half_a_map_can_be_copied_and_edited():
    tiles = loaded(_edited(), tensor_map := matrix(), data=np.zeros(128, np.uint8))
    assert tiles[0, :32].tolist() == [*tensor_map.array[1, :8], *[0] * 24]


def _store(corner=(0, 0), opcode=STORE.format(2)):  # noqa: B008
    return f"{opcode} [%map, {vector(corner)}], [%tile];"


TOO_TALL = TensorMap(np.zeros((3, 8), np.int32), (8, 4), (32,), (8, 4))
IMAGES = TensorMap(np.zeros(16, np.int8), (16, 1, 1), (16, 16), (16, 4), im2col=([0], [0]))
MULTICAST = f"{LOAD.format(2)}.multicast::cluster [%tile], [%map, {{0, 0}}], [%bar], "
FAULTS = [
    (load(), bytes(128), "ptx-operand", "`map` as a tensor map, but no map has been put"),
    (load((0, 0, 0), rank=3), matrix(), "ptx-operand", "whose rank is 2, in a `.3d` copy"),
    (load([0] * 5, modifiers=".tile::gather4"), matrix(), "ptx-operand", "box has 4 rows"),
    (_store(opcode=REDUCE.format("inc")), matrix(), "ptx-operand", "`s32`, which `.inc` cannot"),
    (load(target="%tile+64"), matrix(), "misaligned", "`tile[64]`, not at a multiple of 128"),
    (load((2, 0)), matrix(), "misaligned", "at column 2, not at a multiple of 4"),
    (_store((0, -1)), matrix(), "out-of-bounds", "at the coordinate -1"),
    (load(size=256, target="%tile+3968"), matrix(box=(8, 8)), "out-of-bounds", "`tile` has 4096"),
    (load(), TOO_TALL, "out-of-bounds", "`map` has 24 elements"),
    (MULTICAST + "3;", matrix(), "out-of-bounds", "names rank 1 of a cluster of 1"),
    (load(size=256), matrix(), "deadlock", "128"),
    (load().partition("mbarrier.arrive")[0], matrix(), "data-race", "tile["),
    (_store() + "st.shared.b32 [%tile], 0;" + DRAIN, matrix(), "data-race", "tile["),
    (_edited(fences=ACQUIRE), matrix(), "data-race", f"needs `{FENCE}.release`"),
    (_edited(fences=RELEASE), matrix(), "data-race", f"(its block needs `{FENCE}.acquire`"),
    (_edited("global_stride", "0, 40", 64), matrix(), "ptx-operand", "axis 1 is 40 bytes"),
    (_edited("box_dim", "1, 257"), matrix(), "ptx-operand", "extent on axis 1 is 257"),
    (_edited("element_stride", "1, 9"), matrix(), "ptx-operand", "`element_stride` to 9"),
    (load((0, 0, 0), rank=3), IMAGES, "ptx-operand", "made for im2col, in a `.tile` copy"),
    (_edited("swizzle_mode", "7"), matrix(), "ptx-operand", "is no `swizzle_mode` 7"),
]


@pytest.mark.parametrize(("body", "tensor_map", "code", "words"), FAULTS, ids=range(len(FAULTS)))
def test_a_faulty_copy_is_found(body, tensor_map, code, words):
    found = finding(body, tensor_map, np.zeros(128, np.uint8))
    assert found.startswith(code) and words in found


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"array": [1]}, "needs an array"),
        ({"dims": 64}, "`dims` is a sequence of integers"),
        ({"dims": [2] * 6}, "it has 6 axes"),
        ({"dims": (64, 0)}, "the tensor's extent on axis 1 is 0"),
        ({"strides": (2, 128)}, "`strides` has 2 values, and needs 1"),
        ({"strides": (120,)}, "120 bytes, not a multiple of 16"),
        ({"strides": (-128,)}, "can be 0 to 2**40 - 1"),
        ({"box": (64, 257)}, "the box's extent on axis 1 is 257"),
        ({"box": (12, 8)}, "24 bytes, not a multiple of 16"),
        ({"swizzle": 64}, "128 bytes, more than the swizzle's 64"),
        ({"swizzle": 3}, "`swizzle` is 3, not one of 0, 32, 64, 128"),
        ({"swizzle_atom": "32B"}, "needs a swizzle of 128"),
        ({"element_strides": (1, 9)}, "the element stride on axis 1 is 9"),
        ({"interleave": 16}, "needs at least 3 axes"),
        ({"box": (256, 256), "element": "f32"}, "the box is 262,144 bytes"),
        ({"im2col": ([0], [0])}, "`im2col` needs 3 axes"),
        ({"dims": (64, 2, 2), "strides": (128, 256), "im2col": ([1], [-1])}, "leave no pixel"),
        ({"dims": [64] * 5, "strides": [0] * 4, "im2col": [[16] * 3] * 2}, "can be -16 to 15"),
        ({"nan_fill": True}, "`u16` has no NaN"),
        ({"element": "b4x16_p64"}, "a box of 128"),
    ],
)
def test_a_map_that_the_driver_refuses_is_an_error(changes, words):
    legal = {"array": np.zeros((8, 64), np.int16), "dims": (64, 8), "strides": (128,)}
    found = failure(TensorMap, **{**legal, "box": (64, 8), **changes})
    assert found.code == "bad-argument" and words in found.message


def test_wide_im2col_is_refused_by_name():
    body = f"{LOAD.format(3)}.im2col::w [%tile], [%map, {{0, 0, 0}}], [%bar], {{0, 0}};"
    found = failure(launch, body)
    assert found.code == "not-supported" and "im2col::w" in found.message
