"""`wgmma` and `tcgen05.mma` over tiles. D is (M, N), A is (M, K) and B is (N, K).

Each is a matrix, or has its repeats written out: (down, across, rows, columns).
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tirx import ir
from tirx.backend.cuda import descriptors
from tirx.backend.cuda import layout as layouts
from tirx.backend.cuda.ptx.families.matrix import shape_of
from tirx.backend.cuda.ptx.form import Form
from tirx.backend.cuda.tile.in_registers import Registers
from tirx.backend.cuda.tile.in_shared import SharedMatrix
from tirx.backend.cuda.tile.in_tensor_memory import Cells
from tirx.backend.cuda.tile.matrices import Operand, in_tiles, is_matrix
from tirx.backend.cuda.tile.operands import Issue, Tiles
from tirx.diagnostics import error
from tirx.ir import UINT32, UINT64, Expr, Tensor
from tirx.script.ir_builder import views

_WGMMA_TYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "tf32": "float32"}
_WGMMA_TYPES |= {"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2", "s8": "int8", "u8": "uint8"}
_WGMMA_TYPES["s32"] = "int32"
_SCALES_IN_A_ROW = {"scale_vec::1X": 1, "scale_vec::2X": 2, "scale_vec::4X": 4}


def _is_transposed(name: str, major: object) -> bool:
    if major not in ("k", "mn"):
        raise error("bad-call", f'`{name}_major` is "k" or "mn", not {major!r}')
    return major == "mn"


@contextmanager
def _each_step(
    tiles: Tiles, d: Operand, of_a: Sequence[Operand], of_b: Sequence[Operand], accum: Expr | None
) -> Iterator[tuple[list[Expr], list[Expr], list[Expr], Expr]]:
    """Loops over the instructions. It gives the indices of D, A and B, and whether to add to D."""
    shapes = d.repeats, of_a[0].repeats, of_b[0].repeats
    *batch, m, n = d.repeats if len(d.repeats) > 1 else (0, 0)
    depth = of_a[0].repeats[-1:]
    if shapes[1:] != ((*batch, m, *depth), (*batch, n, *depth)):
        message = "the repeats have to be (M, N), (M, K) and (N, K), not {}, {} and {}"
        raise tiles.wrong(message.format(*shapes))
    for side in (of_a, of_b):
        tiles.agree(*((each.tensor, each.repeats) for each in side))
    with tiles.each((*d.repeats, *depth), "b" * len(batch) + "mnk") as (*outer, i, j, k):
        adds: Any = k > 0 if isinstance(k, ir.Var) else None
        if isinstance(accum, ir.IntImm):
            adds = accum if accum.value else adds
        elif accum is not None:
            adds = accum if adds is None else ir.Or(accum, adds)
        adds = ir.as_expr(False) if adds is None else adds
        yield [*outer, i, j], [*outer, i, k], [*outer, j, k], adds


def _held_by_warpgroup(tiles: Tiles, role: str, tensor: Expr, columns: int) -> Registers:
    dtype, shape = tensor.dtype, tiles.shape_between(tensor, (), (), "local")
    advice = f'T.cuda.layout.wgmma_register_layout("{role}", {shape}, "{dtype}")'
    advice *= is_matrix(tensor)
    tiled = in_tiles(tiles, tensor, 64, columns)
    assert isinstance(tiled, Tensor)
    words = columns * dtype.bits // 32
    fragment = layouts.quad_fragment(words, 2 if role == "D" and dtype.bits == 32 else 1)
    if dtype.bits < 32 or role == "A":
        if not tiled.layout:
            raise tiles.wrong(
                f"{tiles.name_of(tensor)} has to be spread over threads",
                advice and f"a layout that works is `{advice}`",
            )
        tiled = tiles.noting(views.view(tiled, "uint32"), tiled)
    return Registers(tiles, tiled, fragment.across_warps(), advice=advice)


def warpgroup_product(
    tiles: Tiles,
    form: Form,
    issue: Issue,
    d: Expr,
    a: Expr,
    b: Expr,
    *,
    accum: Expr | None = None,
    a_major: str = "k",
    b_major: str = "k",
    neg_a: bool = False,
    neg_b: bool = False,
) -> None:
    """`wgmma.mma_async`. D is in registers, B in shared memory, and A in either."""
    if [axis.extent for axis in tiles.axes] != [4, 32]:
        message = f"{tiles.name} needs all 128 threads of a warpgroup"
        raise error("thread-scope", message, tiles.context.loc)
    (m, n, k), modifiers = shape_of(form.modifiers), form.modifiers
    for role, tensor in zip("dab", (d, a, b), strict=True):
        tiles.shape_between(tensor, (), ())
        if tensor.dtype != (wanted := _WGMMA_TYPES.get(modifiers[f"{role}type"])):
            message = f"{tiles.name_of(tensor)} holds {tensor.dtype}"
            raise tiles.wrong(f"{message}, and the instruction takes {wanted or 'single bits'}")
    assert isinstance(a, Tensor)
    flips = [_is_transposed("a", a_major), _is_transposed("b", b_major)]
    is_float, is_half = modifiers["dtype"] != "s32", a.dtype.bits == 16
    if (any(flips) and not is_half) or (flips[0] and a.scope == "local"):
        raise tiles.wrong('only a 16-bit matrix in shared memory can be "mn"-major')
    if (neg_a or neg_b) and not is_float:
        raise tiles.wrong("only floats can be negated")
    sums = _held_by_warpgroup(tiles, "D", d, n)
    left: Registers | SharedMatrix
    if a.scope == "local":
        left, flips = _held_by_warpgroup(tiles, "A", a, k), flips[1:]
    else:
        left = SharedMatrix(tiles, in_tiles(tiles, a, m, k), (m, k), "wgmma", flips[0], "a")
    right = SharedMatrix(tiles, in_tiles(tiles, b, n, k), (n, k), "wgmma", flips[-1], "b")
    signs = [-1 if negates else 1 for negates in (neg_a, neg_b)] if is_float else []
    constants = [*signs, *(map(int, flips) if is_half else ())]
    with _each_step(tiles, sums, [left], [right], accum) as (at_d, at_a, at_b, adds):
        of_a = left.at(*at_a) if isinstance(left, Registers) else [left.at(*at_a)]
        issue(*sums.at(*at_d), *of_a, right.at(*at_b), adds, *constants)


def tensor_memory_product(
    tiles: Tiles,
    form: Form,
    issue: Issue,
    d: Expr,
    a: Expr,
    b: Expr,
    *scales: Expr,
    instruction_shape: tuple[int, ...] = (),
    accum: Expr | None = None,
    a_major: str = "k",
    b_major: str = "k",
    a_format: str = "",
    b_format: str = "",
    neg_a: bool = False,
    neg_b: bool = False,
    sat_d: bool = False,
    disable_output_lane: Sequence[Expr] = (),
    zero_column_mask: Expr | None = None,
) -> None:
    """`tcgen05.mma`. D and any scale factors are in tensor memory, and A may be."""
    modifiers, is_stationary = form.modifiers, form.entry.mnemonic.endswith(".ws")
    kind, blocks = modifiers["kind"].removeprefix("kind::"), int(modifiers["cta_group"][-1])
    if kind not in descriptors.KINDS or modifiers.get("lookup"):
        raise error("not-supported", f"{tiles.name} is not supported on tiles")
    for tensor in (d, a, b, *scales):
        tiles.shape_between(tensor, (), ())
    assert isinstance(d, Tensor) and isinstance(a, Tensor)
    formats = [
        given or ("tf32" if kind == "tf32" and each.dtype == "float32" else str(each.dtype))
        for given, each in ((a_format, a), (b_format, b))
    ]
    m, n, k = _instruction_shape(tiles, instruction_shape, kind, blocks, d)
    flips = _is_transposed("a", a_major), _is_transposed("b", b_major)
    for each, name in zip((a, b), formats, strict=True):
        if each.dtype.bits * k not in (256, 384):
            hint = "in `kind::f8f6f4`, a 4- or 6-bit float takes the room of a byte"
            message = f"{tiles.name_of(each)} holds {each.dtype}, which is not the size of {name}"
            raise tiles.wrong(f"{message} with K = {k}", hint * kind.endswith("f8f6f4"))
    options: dict[str, Any] = {"M": m, "N": n, "K": k, "neg_a": neg_a, "neg_b": neg_b}
    options |= {"trans_a": flips[0], "trans_b": flips[1]}
    types = d.dtype, *formats, *(each.dtype for each in scales)
    if scales:
        bits = descriptors.TCGen05InstrDescriptorBlockScaledAttrs(*types, **options).bits(kind)
    else:
        bits = descriptors.TCGen05InstrDescriptorAttrs(*types, **options, sat_d=sat_d).bits(kind)

    def in_lanes(role: str, tensor: Tensor, columns: int, banks: tuple[int, ...] = ()) -> Cells:
        how: dict[str, Any] = {"M": m, "cta_group": blocks, "ws": is_stationary}
        atom = (*banks, m // blocks, columns)
        wanted = layouts.tmem_mma_operand_layout(role, atom, tensor.dtype, **how)
        said = f"M={m}, cta_group={blocks}" + ", ws=True" * is_stationary
        advice = (
            f'T.cuda.layout.tmem_mma_operand_layout("{role}", {atom}, "{tensor.dtype}", {said})'
        )
        return Cells(tiles, in_tiles(tiles, tensor, *atom[-2:]), atom, wanted, advice)

    sums = in_lanes("D", d, n)
    right = in_tiles(tiles, b, n // blocks, k)
    of_b: list[Any] = [SharedMatrix(tiles, right, (n // blocks, k), "tcgen05", flips[1], "b")]
    if a.scope == "tmem":
        has_banks = len(a.shape) == len(of_b[0].shape) + 1
        of_a: list[Any] = [in_lanes("A", a, k, (int(a.shape[-3]),) if has_banks else ())]
    else:
        left = in_tiles(tiles, a, m // blocks, k)
        of_a = [SharedMatrix(tiles, left, (m // blocks, k), "tcgen05", flips[0], "a")]
    if scales:
        count = _SCALES_IN_A_ROW.get(modifiers["scales"]) or k // int(
            modifiers["scales"][-2:] or 32
        )
        of_a.append(_scale_factors(tiles, scales[0], m // blocks, count))
        of_b.append(_scale_factors(tiles, scales[1], n, count))
    if (sat_d and scales) or (disable_output_lane and (scales or is_stationary)):
        raise tiles.wrong("`disable_output_lane` and `sat_d` go only with a plain product")
    if zero_column_mask is not None and not is_stationary:
        raise tiles.wrong("`zero_column_mask` goes only with `.ws`")
    last = [] if zero_column_mask is None else [UINT64(zero_column_mask)]
    with _each_step(tiles, sums, of_a, of_b, accum) as (at_d, at_a, at_b, adds):
        further = [UINT32(mask) for mask in disable_output_lane]
        if scales:
            bits = bits | descriptors.scale_ids(of_a[1].byte_at(*at_a), of_b[1].byte_at(*at_b))
            further = [of_a[1].at(*at_a), of_b[1].at(*at_b)]
        issue(sums.at(*at_d), of_a[0].at(*at_a), of_b[0].at(*at_b), bits, *further, adds, *last)


def _instruction_shape(
    tiles: Tiles, given: tuple[int, ...], kind: str, blocks: int, d: Tensor
) -> tuple[int, ...]:
    """Left out, it is that of the whole of D, if one instruction can have that."""
    if not given:
        rows, columns = map(int, d.shape[-2:]) if len(d.shape) > 1 else (0, 0)
        return min(rows, 128) * blocks, min(columns, 256), descriptors.KINDS[kind][0][0]
    if len(given) != 3:
        raise tiles.wrong(f"`instruction_shape` is (M, N, K), not {given}")
    return given


def _scale_factors(tiles: Tiles, tensor: Expr, rows: int, count: int) -> Cells:
    whole = tiles.shape_between(tensor, (), (), "tmem") if is_matrix(tensor) else (rows, count)
    if rows % 32:
        raise tiles.wrong(f"scale factors come in 32 rows at a time, not in {rows}")
    wanted = layouts.tmem_scale_layout((rows, count))
    advice = f"T.cuda.layout.tmem_scale_layout({whole})"
    tiled = in_tiles(tiles, tensor, rows, count)
    return Cells(tiles, tiled, (rows, count), wanted, advice, align=8 * (count & -count))
