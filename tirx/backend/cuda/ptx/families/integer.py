"""Integer arithmetic."""

from tirx.backend.cuda.ptx.entry import InstructionEntry, Modifiers, OperandSlot
from tirx.backend.cuda.ptx.families import first_broken, maybe, one_of, result_of

_SIGNED = "s16 s32 s64"
_SCALAR = f"u16 u32 u64 {_SIGNED}"
_PACKED = f"{_SCALAR} u16x2 s16x2"


def _product_type(m: Modifiers) -> str:
    return f"{m['type'][0]}{int(m['type'][1:]) * 2}" if m["mode"] == "wide" else m["type"]


_PRODUCT = (OperandSlot("d", "w", _product_type), OperandSlot("a"), OperandSlot("b"))


def _check(m: Modifiers) -> str | None:
    return first_broken(
        (m.get("mode") == "wide" and m["type"].endswith("64"), "`.wide` takes 16 or 32 bits"),
        (m.get("sat") and m["type"] != "s32", "`.sat` takes `.s32`"),
        (m.get("sat") and m.get("mode", "hi") != "hi", "`.sat` goes with `.hi`"),
        (m.get("relu") and m["type"] not in ("s32", "s16x2"), "`.relu` takes `.s32` or `.s16x2`"),
    )


def _since(m: Modifiers) -> int:
    return 90 if m.get("relu") or m["type"].endswith("x2") else 0


_MODE, _HALF = one_of("mode", "hi lo wide"), one_of("mode", "hi lo")
_SAT, _RELU = maybe("sat"), maybe("relu")
_ROWS = [
    ("add", "Add.", result_of("a b"), (_SAT,), _PACKED),
    ("sub", "Subtract `b` from `a`.", result_of("a b"), (_SAT,), _SCALAR),
    (
        "mul",
        "The upper half, the lower half or the whole of a product.",
        _PRODUCT,
        (_MODE,),
        _SCALAR,
    ),
    (
        "mad",
        "Add `c` to the upper half, the lower half or the whole of a product.",
        (*_PRODUCT, OperandSlot("c", "r", _product_type)),
        (_MODE, _SAT),
        _SCALAR,
    ),
    (
        "mul24",
        "32 bits from either end of a 24-bit product.",
        result_of("a b"),
        (_HALF,),
        "u32 s32",
    ),
    (
        "mad24",
        "Add `c` to 32 bits of a 24-bit product.",
        result_of("a b c"),
        (_HALF, _SAT),
        "u32 s32",
    ),
    ("sad", "Add `c` to the distance between `a` and `b`.", result_of("a b c"), (), _SCALAR),
    ("div", "Divide, rounding towards zero.", result_of("a b"), (), _SCALAR),
    ("rem", "The remainder of a division.", result_of("a b"), (), _SCALAR),
    ("abs", "The absolute value.", result_of("a"), (), _SIGNED),
    ("neg", "Change the sign.", result_of("a"), (), _SIGNED),
    (
        "min",
        "The smaller operand; `.relu` then clamps at zero.",
        result_of("a b"),
        (_RELU,),
        _PACKED,
    ),
    (
        "max",
        "The larger operand; `.relu` then clamps at zero.",
        result_of("a b"),
        (_RELU,),
        _PACKED,
    ),
]

ENTRIES = [
    InstructionEntry(
        name=f"{mnemonic}_int",
        mnemonic=mnemonic,
        doc=doc,
        operands=operands,
        slots=(*slots, one_of("type", types)),
        check=_check,
        since=_since,
    )
    for mnemonic, doc, operands, slots, types in _ROWS
]
