"""TMA over tiles: boxes of a tensor through its map, and plain runs of bytes."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tirx import ir
from tirx.arith import simplify
from tirx.backend.cuda import tensor_maps
from tirx.backend.cuda.layout import PIECE_BITS
from tirx.backend.cuda.ptx.form import Form
from tirx.backend.cuda.ptx.script import Path
from tirx.backend.cuda.script import cvta_generic_to_shared
from tirx.backend.cuda.tensor_maps import TensorMapEncodeTiledAttr
from tirx.backend.cuda.tile.in_shared import SharedTile, line_bits, swizzle_mode
from tirx.backend.cuda.tile.matrices import reshaped
from tirx.backend.cuda.tile.operands import Issue, Tiles
from tirx.diagnostics import error
from tirx.ir import INT32, INT64, UINT32, Effect, Expr, Tensor
from tirx.ir.dtype import TENSOR_MAP
from tirx.ir.layout import MEMORY, add, layout_of, mul
from tirx.ir.node import inherit_location
from tirx.script.ir_builder import storage, views
from tirx.script.ir_builder.builder import emit

_BOX_ALIGNMENT, _LARGEST_BOX = 128, 256  # bytes, and elements on an axis
_PACKED_FLOAT4 = 13  # the driver's number for 4-bit floats that stay two to a byte


def _barrier(form: Form, mbar: Expr | None) -> list[Expr]:
    if ("mbarrier" in form.opcode) != (mbar is not None):
        message = "`mbar=` goes with a copy that completes at an mbarrier, which needs it"
        raise error("bad-call", message)
    return [] if mbar is None else [mbar]


def chunks(
    tiles: Tiles,
    form: Form,
    issue: Issue,
    dst: Expr,
    src: Expr,
    *,
    chunk_bytes: Expr,
    mbar: Expr | None = None,
    remote_cta_id: Expr | None = None,
) -> None:
    """`cp.async.bulk`. Between blocks, `dst` and `mbar` are those of block `remote_cta_id`."""
    spaces = [form.modifiers[end].partition("::")[0] for end in ("to", "from")]
    if (spaces == ["shared", "shared"]) != (remote_cta_id is not None):
        raise error("bad-call", "`remote_cta_id=` goes with a copy between blocks, which needs it")
    if (size := int(chunk_bytes)) <= 0 or size % 16:
        raise tiles.wrong(f"`chunk_bytes` is a multiple of 16, not {size}")
    for tensor in (dst, src):
        tiles.shape_between(tensor, (), ())
    counts = {tensor: 8 * size // tensor.dtype.bits for tensor in (dst, src)}
    ends = zip((dst, src), spaces, strict=True)
    repeats = tiles.agree(*((t, tiles.repeats(t, (), (counts[t],), space)) for t, space in ends))

    def remote(pointer: Expr) -> Expr:
        if remote_cta_id is None:
            return pointer
        mapped = emit(ir.AllocTensor(Tensor("remote", ir.TensorType((), UINT32, "local")))).tensor
        own = pointer if pointer.ty is UINT32 else cvta_generic_to_shared(pointer)
        Path("mapa.shared::cluster.u32")(mapped[()], own, UINT32(remote_cta_id))
        return mapped[()]

    barrier = [*map(remote, _barrier(form, mbar))]
    with tiles.each(repeats) as at:
        to, source = (tiles.run(tensor, *at, count=counts[tensor]) for tensor in (dst, src))
        issue(remote(to), source, size, *barrier)


def boxes(
    tiles: Tiles,
    form: Form,
    issue: Issue,
    dst: Expr,
    src: Expr,
    *,
    coords: Sequence[Expr],
    box: tuple[int, ...] = (),
    coord_steps: tuple[tuple[int, ...], ...] = (),
    format: str = "",
    element_strides: tuple[int, ...] = (),
    swizzle: int | None = None,
    interleave: int = 0,
    l2_promotion: int = 0,
    oob_fill: int = 0,
    gather4: Sequence[Expr] = (),
    mbar: Expr | None = None,
) -> None:
    """`cp.async.bulk.tensor`. All sizes and coordinates are in the tensor's order of axes."""
    modifiers, is_load = form.modifiers, form.modifiers["to"] != "global"
    rank, is_four_rows = int(modifiers["dim"][0]), modifiers["mode"].endswith("4")
    if "im2col" in modifiers["mode"] or modifiers["base"]:
        raise error("not-supported", f"{tiles.name} is not supported on tiles")
    if len(gather4) != 4 * is_four_rows:
        raise error("bad-call", "`gather4=` is four rows, and goes with `gather4` and `scatter4`")
    tile, whole = (dst, src) if is_load else (src, dst)
    tiles.shape_between(tile, (), (), "shared")
    assert isinstance(tile, Tensor)
    if not box and (interleave or element_strides or coord_steps or is_four_rows):
        raise error("bad-call", "this copy needs `box=`")
    if not box:
        tile, box, coord_steps = _in_boxes(tiles, tile, rank)
    steps = element_strides or (1,) * rank
    for name, given in (("coords", coords), ("box", box), ("element_strides", steps)):
        if np.shape(np.array([0 if isinstance(n, Expr) else n for n in given], object)) != (rank,):
            raise tiles.wrong(f"`{name}` needs {rank} numbers, one for each axis")
    if not all(1 <= n <= _LARGEST_BOX for n in box) or not all(1 <= n <= 8 for n in steps):
        raise tiles.wrong(f"a box's extents are 1 to {_LARGEST_BOX}, and its steps 1 to 8")
    image = [-(-extent // step) for extent, step in zip(box, steps, strict=True)]
    if interleave:  # one slice of channels at a time, which is the last axis in memory
        image = [image[0], 1, *image[2:], (PIECE_BITS << interleave - 1) // tile.dtype.bits]
    shared = SharedTile(tiles, tile, (4, box[1]) if is_four_rows else image)
    has_gaps = _require_box(shared, swizzle, bool(interleave))
    if len(coord_steps) != len(shared.repeats) or any(np.shape(s) != (rank,) for s in coord_steps):
        message = f"{shared.name} repeats as {shared.repeats}"
        raise tiles.wrong(f"{message}, and `coord_steps` needs {rank} steps for each of those axes")

    if isinstance(whole, Tensor) and whole.dtype is not TENSOR_MAP:
        if whole.dtype.bits != tile.dtype.bits and not (whole.dtype.bits < 8 == tile.dtype.bits):
            raise tiles.wrong(f"{whole.dtype} cannot be copied as {tile.dtype}")
        is_packed = tile.dtype.bits == 4 and not has_gaps
        modes = interleave, shared.mode, l2_promotion, oob_fill, _PACKED_FLOAT4 if is_packed else -1
        options = TensorMapEncodeTiledAttr(format or whole.dtype, rank, *modes)
        whole = _tensor_map(tiles, whole, options, box, steps)
    place = storage.as_pointer(whole) if isinstance(whole, Tensor) else whole
    barrier = _barrier(form, mbar)
    with tiles.each(shared.repeats) as at:
        corner: list[Expr] = [INT32(each) for each in coords]
        for index, moves in zip(at, coord_steps, strict=True):
            corner = [add(c, mul(index, ir.as_expr(n))) for c, n in zip(corner, moves, strict=True)]
        where = [corner[-1], *map(INT32, gather4)] if gather4 else corner[::-1]
        if is_load:
            issue(shared.pointer(at), place, *where, *barrier)
        else:
            issue(place, *where, shared.pointer(at))


def _in_boxes(
    tiles: Tiles, tile: Tensor, rank: int
) -> tuple[Tensor, tuple[int, ...], tuple[tuple[int, ...], ...]]:
    """The tile as boxes that are no wider than its layout's lines, with the steps between them."""
    shape = tiles.shape_between(tile, (), ())
    if any(n != 1 for n in shape[:-rank]) or not shape:
        raise tiles.wrong(f"{tiles.name_of(tile)} has shape {shape}, which needs `box=`")
    shape = ((1,) * rank + shape)[-rank:]
    most = [_LARGEST_BOX] * rank
    if (mode := swizzle_mode(tile)) or (rank > 1 and _is_in_strips(tile)):
        most[-1] = line_bits(mode or 0) // tile.dtype.bits
    box = tuple(
        max(k for k in range(1, m + 1) if n % k == 0) for n, m in zip(shape, most, strict=True)
    )
    split = [axis for axis in range(rank) if box[axis] < shape[axis]]
    tile = reshaped(tiles, tile, *shape) if len(tile.shape) != rank else tile
    if split:
        inner = [f"b{axis}" for axis in range(rank)]
        before = " ".join(f"(n{at} b{at})" if at in split else f"b{at}" for at in range(rank))
        after = " ".join([*(f"n{axis}" for axis in split), *inner])
        sizes = {inner[axis]: box[axis] for axis in split}
        tile = tiles.noting(views.rearrange(tile, f"{before} -> {after}", **sizes), tile)
    steps = (tuple(box[axis] * (at == axis) for at in range(rank)) for axis in split)
    return tile, box, tuple(steps)


def _is_in_strips(tile: Tensor) -> bool:
    """Whether its rows are cut after 16 bytes, as `mma_shared_layout` has it with no swizzle."""
    *outer, last = layout_of(tile.ty).iters
    is_piece = int(last.extent) * tile.dtype.bits == PIECE_BITS
    return is_piece and int(last.extent) < int(tile.shape[-1]) and bool(outer)


def _require_box(shared: SharedTile, swizzle: int | None, is_interleaved: bool) -> bool:
    """A box is dense, but each swizzled row starts a line. It gives whether pieces have gaps."""
    if swizzle is not None and swizzle != shared.mode:
        advice = shared.advice(swizzle) if 0 < swizzle < 4 else ""
        raise shared.misplaced(f"have swizzle {swizzle}, not {shared.mode}", advice)
    found = shared.within(MEMORY).reshape(-1, prod(shared.atom[:-1]), shared.atom[-1]) * shared.bits
    has_gaps = shared.bits < 8 and found.shape[-1] > 16 and found[0, 0, 16] == PIECE_BITS
    column = np.arange(shared.atom[-1])
    along = (
        column // 16 * PIECE_BITS + column % 16 * shared.bits if has_gaps else column * shared.bits
    )
    pitch = shared.atom[-1] * (8 if has_gaps else shared.bits)
    if shared.mode and not is_interleaved:
        if pitch > line_bits(shared.mode):
            message = f"a row of the box is {pitch // 8} bytes, and a line of {shared.name} is"
            hint = "leave out `box=`, and the tile is copied in boxes that fit"
            raise shared.tiles.wrong(f"{message} {line_bits(shared.mode) // 8}", hint)
        pitch = line_bits(shared.mode)
    if np.any(found != np.arange(found.shape[1])[:, None] * pitch + along):
        advice = shared.advice(shared.mode) if shared.mode else "default"
        raise shared.misplaced(f"have the rows of a box {pitch // 8} bytes apart", advice)
    shared.require_aligned(_BOX_ALIGNMENT)
    return bool(has_gaps)


def _tensor_map(
    tiles: Tiles,
    tensor: Tensor,
    options: TensorMapEncodeTiledAttr,
    box: Sequence[int],
    steps: Sequence[int],
) -> Tensor:
    """One that the host makes before the launch. Copies that need the same one share it."""
    around, name, bits = tiles.context.around, tiles.name_of(tensor), tensor.dtype.bits
    if tensor.scope != "global":
        raise tiles.wrong(f"{name} has to be in global memory, not {tensor.scope}")
    if around.before_launch is None:
        raise error("not-lowered", "`dispatch_tiles` has to run before `split_host_device`")
    if len(tensor.shape) != (axes := options.rank + bool(options.interleave)):
        raise tiles.wrong(f"{name} has {len(tensor.shape)} axes, and the instruction {axes}")
    strides = _strides(tiles, tensor)
    if not ir.structural_equal(simplify(strides[-1]), ir.as_expr(1)):
        raise tiles.wrong(f"the last axis of {name} has to be contiguous")

    def in_bytes(elements: Expr) -> Expr:
        return simplify(ir.convert(elements, INT64) * bits // 8)

    root = tiles.context.views_under(tensor)
    known = next((each for each in root if each not in around.in_kernel), None)
    start = known.data if known is not None else around.views[root[-1]]
    if not ir.structural_equal(offset := layout_of(tensor.ty).offset, ir.as_expr(0)):
        start = storage.ptr_byte_offset(start, in_bytes(offset))
    rank = options.rank
    sizes = [*tensor.shape[:rank][::-1], *map(in_bytes, strides[: rank - 1][::-1])]
    sizes += map(ir.as_expr, (*box[::-1], *steps[::-1]))
    start, *sizes = (_on_host(tiles, name, each) for each in (start, *sizes))

    made = Tensor(f"{root[-1].name}_map", ir.TensorType((), TENSOR_MAP))
    call = tensor_maps.encoding(options, made.data, start, sizes)
    for stmt in around.before_launch:
        match stmt:
            case ir.Evaluate(value=ir.Call(args=(ir.AddressOf() as place, *rest)) as earlier):
                if earlier.op is call.op and all(map(ir.structural_equal, rest, call.args[1:])):
                    return place.tensor
    added: list[ir.Stmt] = [ir.AllocTensor(made), ir.Evaluate(call)]
    around.before_launch.extend(inherit_location(each, tiles.context.loc) for each in added)
    return made


def _strides(tiles: Tiles, tensor: Tensor) -> list[Expr]:
    layout, found = layout_of(tensor.ty), []
    groups = views.digits_by_axis(tensor.ty)
    if layout.swizzle or any(len(group) > 1 for group in groups):
        raise tiles.wrong(f"{tiles.name_of(tensor)} has to have one stride for each axis")
    stride: Expr = ir.as_expr(1)
    for extent, group in reversed(list(zip(tensor.shape, groups, strict=True))):
        found.append(group[0].stride if group else stride)
        stride = mul(found[-1], extent)
    return found[::-1]


def _on_host(tiles: Tiles, name: str, expr: Expr) -> Expr:
    inside = tiles.context.around.in_kernel
    known = tiles.context.written_out(expr, inside)
    if known.effects & (Effect.DEVICE | Effect.READ) or inside.intersection(ir.free_vars(known)):
        hint = "give the whole tensor, and say where the box is with `coords=`"
        raise tiles.wrong(f"the host makes the tensor map, so it has to know where {name} is", hint)
    return known
