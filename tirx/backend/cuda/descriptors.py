"""The descriptors that `wgmma` and `tcgen05` take, with their bits as the PTX ISA gives them."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from tirx import ir
from tirx.backend.cuda.script import cvta_generic_to_shared
from tirx.diagnostics import error
from tirx.ir import UINT32, UINT64, Expr
from tirx.ir.operators import integer, select
from tirx.script.ir_builder import storage
from tirx.script.ir_builder.builder import folded

__all__ = [
    "TCGen05InstrDescriptorAttrs",
    "TCGen05InstrDescriptorBlockScaledAttrs",
    "get_tmem_addr",
    "runtime_instr_desc",
    "sm100_2sm_leader_smem_addr",
    "tcgen05_encode_instr_descriptor",
    "tcgen05_encode_instr_descriptor_block_scaled",
    "tcgen05_encode_matrix_descriptor",
    "wgmma_encode_matrix_descriptor",
    "wgmma_noop_barrier",
]

Family = Literal["wgmma", "tcgen05"]
Field = tuple[Expr | int, int, int]  # a value, its lowest bit and its width

# What a descriptor holds for no swizzle, for lines of 32, 64 and 128 bytes, and for 32-byte atoms.
_SWIZZLES = {"wgmma": (0, 6, 4, 2), "tcgen05": (0, 6, 4, 2, 1)}
_SMALL = {"float8_e4m3fn": 0, "float8_e5m2": 1, "float6_e2m3fn": 3, "float6_e3m2fn": 4}
_SMALL["float4_e2m1fn"] = 5
# By the kind of a `tcgen05.mma`: its K, and its numbers for the types of A and B.
KINDS: dict[str, tuple[tuple[int, ...], dict[str, int]]] = {
    "f16": ((16,), {"float16": 0, "bfloat16": 1}),
    "tf32": ((8,), {"tf32": 2}),
    "f8f6f4": ((32,), _SMALL),
    "i8": ((32,), {"uint8": 0, "int8": 1}),
    "mxf8f6f4": ((32,), _SMALL),
    "mxf4": ((64, 96), {"float4_e2m1fn": 1}),
    "mxf4nvf4": ((64, 96), {"float4_e2m1fn": 1}),
}
_ACCUMULATORS = {"float16": 0, "float32": 1, "int32": 2}
_SCALES = {"float8_e4m3fn": 0, "float8_e8m0fnu": 1}
_SCALE_IDS = 3 << 29 | 3 << 4


def packed(dtype: ir.DType, *fields: Field) -> Expr:
    """A word made of `fields`. Each value is cut to its width."""
    constant, parts = 0, []
    for value, low, width in fields:
        mask = (1 << width) - 1
        if isinstance(known := folded(ir.as_expr(value)), ir.IntImm):
            constant |= (known.value & mask) << low
        else:
            part = ir.convert(known, dtype) & mask
            parts.append(part << low if low else part)
    if constant or not parts:
        parts.append(ir.const(constant, dtype))
    word = parts[0]
    for part in parts[1:]:
        word = word | part
    return word


def matrix_descriptor(family: Family, address: Expr, ldo: Any, sdo: Any, swizzle: Any) -> Expr:
    """Of a matrix at a shared address. The two strides count 16 bytes."""
    codes = _SWIZZLES[family]
    if isinstance(mode := folded(ir.as_expr(getattr(swizzle, "value", swizzle))), ir.IntImm):
        if not 0 <= mode.value < len(codes):
            raise error("bad-call", f"`swizzle` is 0 to {len(codes) - 1}, not {mode.value}")
        code = ir.as_expr(codes[mode.value])
    else:
        code = ir.as_expr(0)
        for number, each in enumerate(codes[1:], 1):
            code = select(mode == number, ir.as_expr(each), code)
    place = (address >> 4, 0, 14), (ldo, 16, 14), (sdo, 32, 14)
    return packed(UINT64, *place, (int(family == "tcgen05"), 46, 3), (code, 61, 3))


@dataclass(frozen=True)
class _Product:
    """What both kinds of instruction descriptor say. `M` and `N` are for all of a block pair."""

    d_dtype: str
    a_dtype: str
    b_dtype: str
    _: KW_ONLY
    M: int
    N: int
    K: int
    trans_a: bool
    trans_b: bool
    n_cta_groups: int = 1
    neg_a: bool = False
    neg_b: bool = False
    is_sparse: bool = False

    @property
    def depth(self) -> int:
        """How many elements a row of A holds."""
        return integer(self.K, "`K`") // (2 if self.is_sparse else 1)

    def fields(self, kinds: list[str]) -> list[Field]:
        types = str(self.a_dtype), str(self.b_dtype)
        fitting = [KINDS[kind] for kind in kinds if set(types) <= KINDS[kind][1].keys()]
        if not fitting:
            hint = 'for float32 data, write "tf32"' * ("float32" in types)
            known = ", ".join(dict.fromkeys(name for kind in kinds for name in KINDS[kind][1]))
            message = f"this product cannot multiply {types[0]} by {types[1]}"
            raise error("bad-call", message, help=hint or f"it takes {known}")
        codes = next((codes for depths, codes in fitting if self.depth in depths), None)
        if codes is None:
            legal = (depth << self.is_sparse for depths, _ in fitting for depth in depths)
            choices = " or ".join(map(str, dict.fromkeys(legal)))
            raise error("bad-call", f"a product of {types[0]} has K = {choices}, not {self.K}")
        m, n = integer(self.M, "`M`"), integer(self.N, "`N`")
        if m not in (32, 64, 128, 256) or n not in range(8, 257, 8):
            hint = "M is 32, 64, 128 or 256, and N is a multiple of 8 up to 256"
            raise error("bad-call", f"no `tcgen05.mma` has M = {m} and N = {n}", help=hint)
        flags = self.neg_a, self.neg_b, self.trans_a, self.trans_b
        return [
            (int(self.is_sparse), 2, 1),
            (codes[types[0]], 7, 3),
            (codes[types[1]], 10, 3),
            *((int(bool(flag)), bit, 1) for bit, flag in enumerate(flags, 13)),
            (n >> 3, 17, 6),
            (m >> 4, 24, 5),
        ]


@dataclass(frozen=True, kw_only=True)
class TCGen05InstrDescriptorAttrs(_Product):
    sat_d: bool = False

    def bits(self, kind: str = "") -> Expr:
        fields = self.fields([kind] if kind else [k for k in KINDS if not k.startswith("mx")])
        accumulator = _code("an accumulator", self.d_dtype, _ACCUMULATORS)
        return packed(UINT32, *fields, (int(self.sat_d), 3, 1), (accumulator, 4, 2))


@dataclass(frozen=True)
class TCGen05InstrDescriptorBlockScaledAttrs(_Product):
    sfa_dtype: str
    sfb_dtype: str

    def bits(self, kind: str = "") -> Expr:
        fields = self.fields([kind] if kind else [k for k in KINDS if k.startswith("mx")])
        _code("the accumulator of a scaled product", self.d_dtype, {"float32": 1})
        scale = _code("a scale factor of A", self.sfa_dtype, _SCALES)
        _code("a scale factor of B", self.sfb_dtype, {str(self.sfa_dtype): scale})
        return packed(UINT32, *fields, (scale, 23, 1), (int(self.depth == 96), 31, 1))


def _code(what: str, dtype: object, codes: dict[str, int]) -> int:
    if str(dtype) not in codes:
        raise error("bad-call", f"{what} is {' or '.join(codes)}, not {dtype}")
    return codes[str(dtype)]


def scale_ids(a: Expr, b: Expr) -> Expr:
    """The bits that say at which byte of a cell the scale factors of A and of B start."""
    return packed(UINT32, (a, 29, 2), (b, 4, 2))


def _pointee(pointer: Any, bits: int) -> ir.TensorLoad:
    """An element that is named stays itself, so that it can be a register."""
    place = storage.as_pointer(pointer)
    if not place.dtype.is_int or place.dtype.bits != bits:
        raise error("type-mismatch", f"this descriptor is a uint{bits}, not a {place.dtype}")
    if isinstance(place, ir.AddressOf):
        return place.tensor[place.indices]
    assert isinstance(place.ty, ir.PointerType)
    return storage.decl_scalar(place.dtype, place, place.ty.scope)


def _encode_matrix(family: Family, desc: Any, addr: Any, *fields: Any) -> ir.Stmt:
    address = cvta_generic_to_shared(storage.as_pointer(addr))
    return storage.assign(_pointee(desc, 64), matrix_descriptor(family, address, *fields))


def wgmma_encode_matrix_descriptor(
    desc: Any, addr: Any, ldo: Any, sdo: Any, swizzle: Any
) -> ir.Stmt:
    """Store at `desc` the descriptor of the matrix at `addr`. `ldo` and `sdo` count 16 bytes."""
    return _encode_matrix("wgmma", desc, addr, ldo, sdo, swizzle)


def tcgen05_encode_matrix_descriptor(
    desc: Any, addr: Any, ldo: Any, sdo: Any, swizzle: Any
) -> ir.Stmt:
    """Store at `desc` the descriptor of the matrix at `addr`. `ldo` and `sdo` count 16 bytes."""
    return _encode_matrix("tcgen05", desc, addr, ldo, sdo, swizzle)


def _encode_instruction(kind: type[Any], desc: Any, attrs: Any, options: dict[str, Any]) -> ir.Stmt:
    known = {k: int(folded(v)) if isinstance(v, Expr) else v for k, v in options.items()}
    try:
        attrs = attrs or kind(**known)
    except TypeError as problem:
        message = f"in this descriptor: {str(problem).partition('() ')[2]}"
        raise error("bad-call", message) from None
    return storage.assign(_pointee(desc, 32), attrs.bits())


def tcgen05_encode_instr_descriptor(desc: Any, *, attrs: Any = None, **options: Any) -> ir.Stmt:
    """Store at `desc` what `tcgen05.mma` is to do. See `TCGen05InstrDescriptorAttrs`."""
    return _encode_instruction(TCGen05InstrDescriptorAttrs, desc, attrs, options)


def tcgen05_encode_instr_descriptor_block_scaled(
    desc: Any, *, attrs: Any = None, **options: Any
) -> ir.Stmt:
    """The same with scale factors. See `TCGen05InstrDescriptorBlockScaledAttrs`."""
    return _encode_instruction(TCGen05InstrDescriptorBlockScaledAttrs, desc, attrs, options)


def runtime_instr_desc(desc: Any, sf_id: Any) -> ir.Stmt:
    """Have the scale factors of both A and B start at byte `sf_id` of their cells."""
    place, byte = _pointee(desc, 32), ir.as_expr(sf_id)
    kept = UINT32(place.tensor[place.indices]) & UINT32(0xFFFFFFFF ^ _SCALE_IDS)
    return storage.assign(place, kept | scale_ids(byte, byte))


def get_tmem_addr(addr: Any, row_offset: Any, col_offset: Any) -> Expr:
    """An address in tensor memory, some lanes and columns on."""
    base = UINT32(addr)
    down, across = (UINT32(ir.INT32(each)) for each in (row_offset, col_offset))
    columns, lanes = base + across, (base >> 16) + down
    return packed(UINT32, (columns, 0, 16), (lanes, 16, 16))


def sm100_2sm_leader_smem_addr(ptr: Any) -> Expr:
    """The shared address of the same place in the first block of this block's pair."""
    return cvta_generic_to_shared(storage.as_pointer(ptr)) & UINT32(0xFEFFFFFF)


def wgmma_noop_barrier(value: Any) -> ir.Stmt:
    """It does nothing: the assembler itself keeps an accumulator in order with `wgmma`."""
    ir.as_expr(value)
    return ir.SeqStmt()
