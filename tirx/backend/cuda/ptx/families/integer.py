from tirx.backend.cuda.ptx.families import Family
from tirx.backend.cuda.ptx.rules import Modifiers

family = entry = Family("Integer arithmetic")

_SIGNED = "type=s16|s32|s64"
_SCALAR = "type=u16|u32|u64|s16|s32|s64"
_PACKED = f"{_SCALAR}|u16x2|s16x2"
_WORDS = "type=u32|s32|u64|s64"
_WIDE = "wide bars type=*64"


def _product(m: Modifiers) -> dict[str, str]:
    wide = f"{m['type'][0]}{int(m['type'][1:]) * 2}"
    return {"product": wide if m["mode"] == "wide" else m["type"]}


entry("add_int", f"add sat? {_PACKED}", ">d, a, b", "Add.", "sat needs s32", {"*x2": "90"})
entry("sub_int", f"sub sat? {_SCALAR}", ">d, a, b", "Subtract `b` from `a`.", "sat needs s32")
entry(
    "mul_int",
    f"mul mode=lo|hi|wide {_SCALAR}",
    ">d:product, a, b",
    "The lower half, the upper half or the whole of a product.",
    _WIDE,
    derive=_product,
)
entry(
    "mad_int",
    f"mad mode=lo|hi|wide sat? {_SCALAR}",
    ">d:product, a, b, c:product",
    "Add `c` to the lower half, the upper half or the whole of a product.",
    f"{_WIDE}; sat needs hi; sat needs s32",
    derive=_product,
)
entry(
    "mul24", "mul24 mode=lo|hi type=u32|s32", ">d, a, b", "32 bits of a product of 24-bit numbers."
)
entry(
    "mad24",
    "mad24 mode=lo|hi sat? type=u32|s32",
    ">d, a, b, c",
    "Add `c` to 32 bits of a product of 24-bit numbers.",
    "sat needs hi; sat needs s32",
)
entry("sad", f"sad {_SCALAR}", ">d, a, b, c", "Add `c` to the distance between `a` and `b`.")
entry("div_int", f"div {_SCALAR}", ">d, a, b", "Divide, rounding towards zero.")
entry("rem", f"rem {_SCALAR}", ">d, a, b", "The remainder of a division.")
entry("abs_int", f"abs {_SIGNED}", ">d, a", "The absolute value.")
entry("neg_int", f"neg {_SIGNED}", ">d, a", "Change the sign.")
for _name, _which in (("min", "smaller"), ("max", "larger")):
    entry(
        f"{_name}_int",
        f"{_name} relu? {_PACKED}",
        ">d, a, b",
        f"The {_which} operand; `.relu` then clamps at zero.",
        "relu needs s32 s16x2",
        {"relu *x2": "90"},
    )
entry(
    "dp4a",
    "dp4a atype=u32|s32 btype=u32|s32",
    ">d:b32, a:atype, b:btype, c:b32",
    "Add to `c` the dot product of the bytes of `a` and `b`.",
)
entry(
    "dp2a",
    "dp2a mode=lo|hi atype=u32|s32 btype=u32|s32",
    ">d:b32, a:atype, b:btype, c:b32",
    "Add to `c` the dot product of the halves of `a` and two bytes of `b`.",
)

_BYTES, _ON_BYTES = "type=u8x4|s8x4", "107f 120f ptx9.2"
for _name, _modifiers, _operands, _doc, _rules in (
    ("add", f"sat? {_BYTES}", ">d, a, b", "Add", ""),
    ("sub", f"sat? {_BYTES}", ">d, a, b", "Subtract", ""),
    ("neg", "type=s8x4", ">d, a", "Change the sign", ""),
    ("min", f"relu? {_BYTES}", ">d, a, b", "The smaller", "relu needs s8x4"),
    ("max", f"relu? {_BYTES}", ">d, a, b", "The larger", "relu needs s8x4"),
):
    entry(
        f"{_name}_bytes",
        f"{_name} {_modifiers}",
        _operands,
        f"{_doc}, byte by byte.",
        _rules,
        _ON_BYTES,
    )
entry(
    "add_saturating",
    "add sat type=u32|u16x2|s16x2",
    ">d, a, b",
    "Add, and clamp to the type's range.",
    targets=_ON_BYTES,
)
entry(
    "clmad",
    "clmad mode=lo|hi type=u64",
    ">d, a, b, c",
    "Half of the carry-less product of `a` and `b`, added to `c` without carries.",
    targets="80 ptx9.3",
)

entry("add_cc", f"add.cc {_WORDS}", ">d, a, b", "Add, and set the carry.")
entry("addc", f"addc cc? {_WORDS}", ">d, a, b", "Add with the carry; `.cc` sets it again.")
entry("sub_cc", f"sub.cc {_WORDS}", ">d, a, b", "Subtract, and set the borrow.")
entry("subc", f"subc cc? {_WORDS}", ">d, a, b", "Subtract with the borrow; `.cc` sets it again.")
entry("mad_cc", f"mad mode=lo|hi cc {_WORDS}", ">d, a, b, c", "As `mad`, and set the carry.")
entry("madc", f"madc mode=lo|hi cc? {_WORDS}", ">d, a, b, c", "As `mad`, adding the carry too.")
