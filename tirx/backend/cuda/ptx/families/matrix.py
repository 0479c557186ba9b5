import re

from tirx.backend.cuda.ptx.families import BLACKWELL, Family, within
from tirx.backend.cuda.ptx.rules import Modifiers

family = entry = Family("Warp-level matrices")

_MATRICES, _SHARED = "count=x1|x2|x4", "space?=shared|shared::cta"
_SMALL = "e4m3|e5m2|e3m2|e2m3|e2m1"


def shape_of(m: Modifiers) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", m["shape"])))


def element_bits(m: Modifiers, slot: str) -> int:
    """How much of a register one element takes."""
    name = m[slot]
    if name.startswith("e"):
        return 4 if m.get("kind", "").startswith("kind::mxf4") else 8
    return int(name.lstrip("tbfsu"))


def _registers(m: Modifiers) -> dict[str, object]:
    rows, columns, depth = shape_of(m)
    # The oldest shape does four products at once, each in eight lanes.
    lanes = 8 if m["shape"] == "m8n8k4" and m["atype"] == "f16" else 32
    sizes = {"a": rows * depth // (2 if m.get("sparse") else 1), "b": depth * columns}
    found: dict[str, object] = {}
    for name in "dabc":
        bits = element_bits(m, f"{name}type")
        found[name] = max(sizes.get(name, rows * columns) * bits // lanes // max(bits, 32), 1)
        found[f"{name}_in"] = m[f"{name}type"] if m[f"{name}type"] in ("f32", "f64") else "b32"
    return found


def _loaded(m: Modifiers) -> dict[str, int]:
    return {"registers": int(m["count"][1:]) * (2 if m["shape"] == "m16n16" else 1)}


entry(
    "ldmatrix",
    f"ldmatrix.sync.aligned shape=m8n8 {_MATRICES} trans? {_SHARED} type=b16",
    ">{d:b32*count}, [addr]",
    "Load 8x8 matrices into a warp's registers. Each lane gives the address of one row.",
)
entry(
    "ldmatrix_bytes",
    f"ldmatrix.sync.aligned shape=m16n16|m8n16 {_MATRICES} trans? {_SHARED} type=b8|b8x16 "
    "packing?=b6x16_p32|b4x16_p64",
    ">{d:b32*registers}, [addr]",
    "Load matrices of bytes, or unpack narrower elements into bytes.",
    "m16n16 needs trans; m16n16 bars x4; m8n16 bars trans b8; b8x16 needs packing=*; "
    "b8 bars packing=*",
    BLACKWELL,
    derive=_loaded,
)
entry(
    "ldmatrix_nibbles",
    f"ldmatrix.sync.aligned shape=m8n16 {_MATRICES} {_SHARED} type=s8 packing=s4",
    ">{d:b32*count}, [addr]",
    "Load matrices of 4-bit integers, and extend each to a byte.",
    targets=f"90a {BLACKWELL} ptx9.4",
)
entry(
    "stmatrix",
    f"stmatrix.sync.aligned shape=m8n8 {_MATRICES} trans? {_SHARED} type=b16",
    ">[addr], {value:b32*count}",
    "Store 8x8 matrices from a warp's registers. Each lane gives the address of one row.",
    targets="90",
)
entry(
    "stmatrix_bytes",
    f"stmatrix.sync.aligned shape=m16n8 {_MATRICES} trans {_SHARED} type=b8",
    ">[addr], {value:b32*count}",
    "Store matrices of bytes, transposed.",
    targets=BLACKWELL,
)
entry(
    "movmatrix",
    "movmatrix.sync.aligned.m8n8.trans type=b16",
    ">d:b32, a:b32",
    "Transpose an 8x8 matrix across a warp.",
)

_OPERANDS = ">{d:d_in*d}, {a:a_in*a}, {b:b_in*b}, {c:c_in*c}"
_PRODUCT = "`a @ b + c` across a warp, on"
_SAME = "dtype=f16 needs ctype=f16; dtype=f32 needs ctype=f32"
_SAME_INPUTS = "atype=f16 needs btype=f16; atype=bf16 needs btype=bf16; atype=tf32 needs btype=tf32"
_NIBBLES = "atype=*4 needs btype=*4; atype=*8 needs btype=*8"
_SPARSE = "sparse=sp|sp::ordered_metadata sync aligned"


def _mma(name: str, syntax: str, what: str, rules: str, targets: dict[str, str]) -> None:
    if "sparse=" in syntax:
        entry(
            name,
            f"mma {syntax}",
            f"{_OPERANDS}, metadata:b32, #selector",
            f"{_PRODUCT} {what}, where `metadata` places the half of `a` that is not zero.",
            rules,
            {"": "80"} | targets,
            derive=_registers,
            imm_check=within(selector=range(4)),
        )
    else:
        doc = f"{_PRODUCT} {what}."
        entry(name, f"mma.sync.aligned {syntax}", _OPERANDS, doc, rules, targets, derive=_registers)


_WIDE = "dtype=f32|f16 atype=f16|bf16|tf32 btype=f16|bf16|tf32 ctype=f32|f16"
_WIDE_RULES = f"{_SAME}; {_SAME_INPUTS}; bf16 tf32 bars f16"
_BYTES = "dtype=s32 atype=s8|u8|s4|u4 btype=s8|u8|s4|u4 ctype=s32"
_NARROW = f"kind?=kind::f8f6f4 dtype=f32|f16 atype={_SMALL} btype={_SMALL} ctype=f32|f16"
_NARROW_RULES = f"{_SAME}; e3m2 e2m* needs kind=*"
_NARROW_TARGETS = {"": "89", "kind=*": "120f"}

_mma(
    "mma",
    f"shape=m16n8k16|m16n8k8|m16n8k4 row col {_WIDE}",
    "16-bit floats or tf32",
    f"{_WIDE_RULES}; m16n8k4 needs tf32; m16n8k16 bars tf32",
    {"m16n8k16 bf16 tf32": "80"},
)
_mma(
    "mma_quads",
    "shape=m8n8k4 alayout=row|col blayout=row|col dtype=f32|f16 atype=f16 btype=f16 ctype=f32|f16",
    "four sets of float16 matrices",
    "ctype=f32 needs dtype=f32",
    {},
)
_mma(
    "mma_double",
    "shape=m8n8k4|m16n8k4|m16n8k8|m16n8k16 row col rnd?=rn|rz|rm|rp "
    "dtype=f64 atype=f64 btype=f64 ctype=f64",
    "float64",
    "",
    {"": "80", "m16*": "90"},
)
_mma(
    "mma_small",
    f"shape=m16n8k32|m16n8k16 row col {_NARROW}",
    "floats of 8 bits or fewer",
    f"{_NARROW_RULES}; e3m2 e2m* needs m16n8k32",
    _NARROW_TARGETS,
)
_mma(
    "mma_int",
    f"shape=m8n8k16|m16n8k16|m16n8k32|m8n8k32|m16n8k64 row col satfinite? {_BYTES}",
    "8-bit or 4-bit integers",
    f"{_NIBBLES}; *k16 needs atype=*8; m8n8k32 m16n8k64 needs atype=*4",
    {"m16*": "80"},
)
_mma(
    "mma_bits",
    "shape=m8n8k128|m16n8k128|m16n8k256 row col dtype=s32 atype=b1 btype=b1 ctype=s32 "
    "op=xor|and popc",
    "single bits",
    "",
    {"m16* and": "80"},
)
_mma(
    "mma_sparse",
    f"{_SPARSE} shape=m16n8k16|m16n8k32|m16n8k8 row col {_WIDE}",
    "16-bit floats or tf32",
    f"{_WIDE_RULES}; m16n8k8 needs tf32; m16n8k32 bars tf32",
    {},
)
_mma(
    "mma_sparse_small",
    f"{_SPARSE} shape=m16n8k64 row col {_NARROW}",
    "floats of 8 bits or fewer",
    f"{_NARROW_RULES}; kind=* needs sp::*; f16 needs sp::*",
    _NARROW_TARGETS | {"f16": "120f"},
)
_mma(
    "mma_sparse_int",
    f"{_SPARSE} shape=m16n8k32|m16n8k64|m16n8k128 row col satfinite? {_BYTES}",
    "8-bit or 4-bit integers",
    f"{_NIBBLES}; m16n8k32 needs atype=*8; m16n8k128 needs atype=*4",
    {},
)
entry(
    "mma_scaled",
    "mma.sync.aligned shape=m16n8k32|m16n8k64 row col "
    "kind=kind::mxf8f6f4|kind::mxf4|kind::mxf4nvf4 block_scale "
    "scales?=scale_vec::1X|scale_vec::2X|scale_vec::4X "
    f"dtype=f32 atype={_SMALL} btype={_SMALL} ctype=f32 stype=ue8m0|ue4m3",
    f"{_OPERANDS}, a_scale:b32, {{a_from:b16*2}}, b_scale:b32, {{b_from:b16*2}}",
    f"{_PRODUCT} small floats with a scale factor for each block.",
    """
    kind::mxf8f6f4 needs m16n8k32; kind::mxf8f6f4 bars *2X *4X;
    kind::mxf4* needs m16n8k64; kind::mxf4* needs atype=e2m1; kind::mxf4* needs btype=e2m1;
    kind::mxf4 bars *1X *4X; kind::mxf4nvf4 needs *2X *4X; ue4m3 needs *4X
    """,
    {"": "120f", "*4X+ue8m0": "ptx9.1"},
    derive=_registers,
)


def _compressed(m: Modifiers) -> dict[str, int]:
    element, index, count = (int(m[slot][1:]) for slot in ("type", "itype", "count"))
    return {"dense": 2 * count, "kept": count, "positions": -(-count * index // element)}


def _decompressed(m: Modifiers) -> dict[str, int]:
    element, index, count = (int(m[slot][1:]) for slot in ("type", "itype", "count"))
    kept, of = map(int, re.findall(r"\d+", m["sparsity"]))
    bits = {"dense": of * element, "kept": kept * element, "positions": kept * index}
    return {name: -(-count * size // 32) for name, size in bits.items()}


def _fits(m: Modifiers) -> str | None:
    registers = _decompressed(m)
    if registers["dense"] > 128 or sum(registers.values()) > 253:
        return "it would take too many registers"
    return None


_WIDTHS, _REPEATS = "type=b8|b16 itype=b2|b4", "count=x1|x2|x4|x8|x16|x32|x64"
_SPARSITIES = "|".join(
    f"sp::{kept}:{of}" for kept in (1, 2, 4) for of in (2, 4, 8, 16) if kept < of
)
entry(
    "spcompress",
    f"spcompress {_WIDTHS} sparsity=sp::2:4 {_REPEATS}",
    ">{metadata:b32*positions}, >{d:b32*kept}, {a:b32*dense}, desc:b32",
    "Keep two of each four elements, and say where they were.",
    targets="107a ptx9.4",
    derive=_compressed,
)
entry(
    "spdecompress",
    f"spdecompress {_WIDTHS} sparsity={_SPARSITIES} {_REPEATS}",
    ">{d:b32*dense}, {metadata:b32*positions}, {a:b32*kept}",
    "Put the elements of a sparse vector back where they were, among zeros.",
    "b2 needs *:2 *:4; b16 bars sp::4:*; b8+sp::1:2 bars x1",
    "107a ptx9.4",
    derive=_decompressed,
    check=_fits,
)
