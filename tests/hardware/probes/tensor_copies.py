"""TMA: where a box lands, what lies outside a tensor, reductions, and edits of a map."""

from functools import partial
from itertools import accumulate, product
from math import prod
from operator import mul

import numpy as np

import tirx
from probes.probe import (
    DTYPES,
    WAIT,
    WAIT_FOR_STORES,
    Probe,
    dump_shared,
    edges,
    expect,
    fill_shared,
    noise,
)

SIZE = 4096  # of shared memory


def counting(size, first=1):
    """Bytes in which no two of 16 bits are alike."""
    return np.arange(first, first + size // 2, dtype=np.uint16).view(np.uint8)


def tensor(dims=(72, 20), box=(16, 8), element="u16", strides=None, values=None, **modes):
    """A map whose rows have room after them, where nothing may be read or written."""
    row = dims[0] * (modes.get("interleave") or DTYPES[element].itemsize) // 32 * 32 + 32
    *packed, size = accumulate(dims[1:], mul, initial=row)
    array = counting(size) if values is None else np.resize(values.view(np.uint8), size)
    return tirx.TensorMap(array, dims, strides or packed, box, element=element, **modes)


def box_bytes(tensor_map):
    tiling = tensor_map.tiling
    return prod(tiling.counts) * (tiling.interleave or DTYPES[tiling.element].itemsize)


def _vector(values):
    return f"{{{', '.join(map(str, values))}}}"


def _box(name, corner):
    return f"[{name}, {_vector(corner)}]"


def load(corner=(8, 2), offset=0, size=None, edit="", by_pointer=False, tap=(), **fields):
    """`size` is the bytes to expect, if not the box's. `edit` runs before the copy."""
    source = tensor(**fields)
    opcode = f"cp.async.bulk.tensor.{len(corner)}d.shared::cluster.global"
    opcode += f"{'.im2col' if tap else ''}.mbarrier::complete_tx::bytes"
    offsets = f", {_vector(tap)}" if tap else ""
    body = f"""
        {expect(SIZE, size or box_bytes(source))}
        {edit}
        {fill_shared("%out", SIZE)}
        @%first {opcode} [%tile+{offset}], {_box("%map", corner)}, [%bar]{offsets};
        {WAIT}
        {dump_shared("%out", SIZE)}
    """
    args = {"map": source, "out": np.full(SIZE, 0xEE, np.uint8)}
    return Probe(body, args, shared_bytes=SIZE + 8, maps_by_pointer=by_pointer)


def store(corner=(8, 2), offset=0, operation="", image=None, **fields):
    target = tensor(**{"values": np.full(2, 0xEE, np.uint8)} | fields)
    opcode = f"async.bulk.tensor.{len(corner)}d.global.shared::cta"
    opcode = f"cp.reduce.{opcode}.{operation}" if operation else f"cp.{opcode}"
    if target.tiling.im2col:
        opcode += ".im2col_no_offs"
    body = f"""
        {fill_shared("%image", SIZE)}
        @%first {opcode}.bulk_group {_box("%out", corner)}, [%tile+{offset}];
        {WAIT_FOR_STORES}
    """
    image = counting(SIZE) if image is None else np.resize(image.view(np.uint8), SIZE)
    return Probe(body, {"image": image, "out": target}, shared_bytes=SIZE)


def pairs(kind):
    """Each edge of a type beside each other."""
    values = edges(kind)
    return np.repeat(values, len(values)), np.tile(values, len(values))


def reduce_box(operation, element):
    old, new = pairs(element)
    shape = (len(old),)
    return store((0,), 0, operation, new, dims=shape, box=shape, element=element, values=old)


def reduce_bytes(operation, kind):
    old, new = pairs(kind)
    kind = f"noftz.{kind}" if operation == "add" and kind in ("f16", "bf16") else kind
    opcode = f"cp.reduce.async.bulk.global.shared::cta.bulk_group.{operation}.{kind}"
    body = f"""
        {fill_shared("%image", SIZE)}
        @%first {opcode} [%out], [%tile], {old.nbytes};
        {WAIT_FOR_STORES}
    """
    return Probe(
        body, {"image": np.resize(new.view(np.uint8), SIZE), "out": old}, shared_bytes=SIZE
    )


def _replacing(space, address, changes):
    return "\n".join(
        f"@%first tensormap.replace.tile.{field}.{space}.b1024"
        f".b{64 if field in ('global_address', 'global_stride') else 32} [{address}], {operands};"
        for field, operands in changes
    )


_ACQUIRE = "fence.proxy.tensormap::generic.acquire.gpu [%map], 128;"


def load_after(*changes, before="", **options):
    """With a map that is edited where it lies, in global memory."""
    edit = f"""
        {before}
        {_replacing("global", "%map", changes)}
        @%first fence.proxy.tensormap::generic.release.gpu;
        @%first {_ACQUIRE}
    """
    return load(edit=edit, by_pointer=True, **options)


def load_with_a_new_map():
    """As Triton does it: fields are set on zeros in shared memory, which a warp then copies."""
    changes = [
        *[("global_address", "%d0"), ("rank", 1), ("elemtype", 1), ("swizzle_mode", 1)],
        *[("global_dim", "0, 20"), ("global_dim", "1, 7"), ("global_stride", "0, 48")],
        *[("box_dim", "0, 16"), ("box_dim", "1, 8"), ("interleave_layout", 0), ("fill_mode", 0)],
        *[("element_stride", "0, 1"), ("element_stride", "1, 1")],
    ]
    publish = "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu"
    edit = f"""
        ld.global.u64 %d0, [%map];
        mad.lo.u32 %at, %t, 4, %tile;
        st.shared.b32 [%at], 0;
        bar.sync 0;
        {_replacing("shared::cta", "%tile", changes)}
        bar.sync 0;
        setp.lt.u32 %p, %t, 32;
        @%p {publish}.sync.aligned [%map], [%tile], 128;
        @%p {_ACQUIRE}
        bar.sync 0;
    """
    return load(edit=edit, by_pointer=True)


def _both_ways():
    for swizzle in (32, 64, 128):
        for row in (16, 32, 48, 64, 128):
            if row <= swizzle:
                yield f"swizzle{swizzle}/row{row}", {"swizzle": swizzle, "box": (row // 2, 11)}
        fields = {"swizzle": swizzle, "box": (swizzle // 2, 9)}
        yield f"swizzle{swizzle}/at 384", fields | {"offset": 384}
        yield f"swizzle{swizzle}/over the edge", fields | {"corner": (64, 15)}
    yield "swizzle128/one axis", {"dims": (99,), "box": (64,), "corner": (8,), "swizzle": 128}
    fields = {"dims": (24, 5, 6), "box": (16, 3, 4), "corner": (0, 1, 1), "swizzle": 128}
    yield "swizzle128/narrow with three axes", fields
    for rank in range(1, 6):
        dims, box, corner = (
            (24, 3, 4, 2, 3)[:rank],
            (16, 2, 3, 2, 2)[:rank],
            (16, 1, 2, 0, 2)[:rank],
        )
        yield f"rank{rank}", {"dims": dims, "box": box, "corner": corner}
    for element in ("u8", "u32", "u64"):
        yield element, {"element": element, "corner": (64, 17)}
    yield "row48", {"box": (24, 5)}
    yield "at 64", {"offset": 64}
    yield "ragged edge", {"dims": (13, 5), "corner": (0, 0)}
    yield "ragged edge of bytes", {"dims": (13, 5), "corner": (0, 0), "element": "u8"}
    yield "box over the tensor", {"dims": (8, 3), "corner": (0, 0)}
    yield "wholly outside", {"corner": (80, 30)}
    for corner in ((-8, 0), (0, -3), (3, 0), (4, 0)):
        yield f"corner{corner[0]:+}{corner[1]:+}", {"corner": corner}
    yield "steps of 3 rows", {"element_strides": (1, 3)}
    yield "steps of 3 rows over the edge", {"element_strides": (1, 3), "corner": (0, 16)}
    yield "steps of 2 columns", {"element_strides": (2, 1)}
    for interleave, swizzle in ((16, 0), (16, 32), (16, 128), (32, 32)):
        fields = {"dims": (12, 5, 3), "box": (8, 2, 2), "corner": (6, 1, 1), "swizzle": swizzle}
        yield f"interleave{interleave} swizzle{swizzle}", fields | {"interleave": interleave}
    ties = 0x3F800000 + np.arange(64, dtype=np.uint32) * 0x800
    odd = np.array([0x7F800001, 0xFFC12345, 0x1000, 0x1FFF, 0x3000, 0x807FFFFF], np.uint32)
    words = np.concatenate([edges("f32").view(np.uint32), ties, odd, noise("f", 42, np.uint32)])
    for element in ("f32", "f32.ftz", "tf32", "tf32.ftz"):
        fields = {"dims": (128,), "box": (128,), "corner": (0,), "element": element}
        yield f"values of {element}", fields | {"values": words}


def _im2col():
    row = {"dims": (24, 5, 4), "box": (16, 14), "im2col": ((-1,), (-1,)), "corner": (16, 1, 1)}
    yield "load/one axis", partial(load, tap=(2,), **row)
    yield "store/one axis", partial(store, **row | {"im2col": ((0,), (0,))})
    image = {"dims": (16, 5, 4, 3), "box": (16, 40), "im2col": ((-1, -2), (-1, 0))}
    yield "load/two axes", partial(load, (0, 1, -2, 1), tap=(1, 2), swizzle=32, **image)
    steps = {"element_strides": (1, 2, 3, 1)}
    yield "load/with steps", partial(load, (0, 1, -2, 0), tap=(0, 1), **image | steps)
    volume = {"dims": (8, 3, 4, 2, 2), "box": (8, 48), "im2col": ((-1, 0, -1), (0, -1, -1))}
    yield "load/three axes", partial(load, (0, -1, 1, 0, 0), tap=(0, 1, 1), **volume)


def _edits():
    yield "nothing", load_after
    moved = "@%first ld.global.u64 %d0, [%map];\n@%first add.u64 %d0, %d0, 32;"
    yield "address", partial(load_after, ("global_address", "%d0"), before=moved)
    yield "extents", partial(load_after, ("global_dim", "0, 19"), ("global_dim", "1, 6"))
    yield "no rows", partial(load_after, ("global_dim", "1, 0"))
    yield "stride", partial(load_after, ("global_stride", "0, 48"))
    yield "box", partial(load_after, ("box_dim", "0, 24"), ("box_dim", "1, 3"), size=144)
    yield "step", partial(load_after, ("element_stride", "1, 2"), size=128)
    yield "rank", partial(load_after, ("rank", 0), corner=(8,), size=32)
    for mode in (1, 2, 3):
        yield f"swizzle{mode}", partial(load_after, ("swizzle_mode", mode), box=(8 << mode, 8))
    for number, size in enumerate((1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2, 4, 4)):
        changes = ("elemtype", number), ("fill_mode", int(number >= 6))
        options = {"dims": (16, 4), "box": (16, 2), "corner": (0, 3), "element": "u64"}
        yield f"type{number}", partial(load_after, *changes, size=32 * size, **options)
    yield "from zeros", load_with_a_new_map


def probes():
    for name, fields in _both_ways():
        yield f"load/{name}", partial(load, **fields)
        if "values" in fields:
            fields = fields | {"image": fields["values"], "values": None}
        yield f"store/{name}", partial(store, **fields)
    yield "load/no stride", partial(load, strides=(0,))
    yield "load/rows that overlap", partial(load, strides=(16,))
    for element in ("f16", "bf16", "f32", "f32.ftz", "tf32", "f64"):
        fields = {"dims": (13, 3), "corner": (0, 0), "element": element, "nan_fill": True}
        yield f"load/NaNs of {element}", partial(load, **fields)
    legal = {
        "add": "u32 s32 u64 f16 bf16 f32 f64",
        **dict.fromkeys(("min", "max"), "u32 s32 u64 s64 f16 bf16"),
        **dict.fromkeys(("inc", "dec"), "u32"),
    }
    for operation, kinds in legal.items():
        for kind in kinds.split():
            yield f"reduce/{operation}.{kind}", partial(reduce_box, operation, kind)
            yield f"reduce bytes/{operation}.{kind}", partial(reduce_bytes, operation, kind)
    for operation, bits in product(("and", "or", "xor"), (32, 64)):
        yield f"reduce/{operation}.u{bits}", partial(reduce_box, operation, f"u{bits}")
        yield f"reduce bytes/{operation}.b{bits}", partial(reduce_bytes, operation, f"b{bits}")
    for (
        form
    ) in "add.f32.ftz add.tf32 add.s64 add.u8 add.u16 min.f32 inc.s32 and.s32 or.f32".split():
        yield f"reduce/{form}", partial(reduce_box, *form.split(".", 1))
    yield "reduce/over the edge", partial(store, (64, 17), 0, "add", element="u32")
    yield "reduce/corner+0-3", partial(store, (0, -3), 0, "add", element="u32")
    for name, make in _im2col():
        yield f"im2col/{name}", make
    for name, make in _edits():
        yield f"replace/{name}", make
