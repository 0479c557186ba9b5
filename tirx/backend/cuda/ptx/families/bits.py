from tirx.backend.cuda.ptx.families import Family, within

family = entry = Family("Logic and bits")

_BITS, _WORDS, _NUMBERS = "type=b16|b32|b64", "type=b32|b64", "type=u32|u64|s32|s64"
_TABLE = within(lut=range(256))

entry("and", f"and {_BITS}|pred", ">d, a, b", "The bits that are set in both.")
entry("or", f"or {_BITS}|pred", ">d, a, b", "The bits that are set in either.")
entry("xor", f"xor {_BITS}|pred", ">d, a, b", "The bits that differ.")
entry("not", f"not {_BITS}|pred", ">d, a", "Invert every bit.")
entry("cnot", f"cnot {_BITS}", ">d, a", "1 if `a` is zero, else 0.")
entry(
    "lop3",
    "lop3 type=b32",
    ">d, a, b, c, #lut",
    "Any logic function of three words; `lut` is its value on 0xF0, 0xCC and 0xAA.",
    imm_check=_TABLE,
)
entry(
    "lop3_bool",
    "lop3 logic=and|or type=b32",
    "_>d, |>p:pred, a, b, c, #lut, q:pred",
    "As `lop3`; `p` combines `d != 0` with `q`.",
    imm_check=_TABLE,
)
entry("shl", f"shl {_BITS}", ">d, a, b:u32", "Shift left. A count past the width gives zero.")
entry(
    "shr",
    f"shr {_BITS}|u16|u32|u64|s16|s32|s64",
    ">d, a, b:u32",
    "Shift right, copying the sign of a signed type.",
)
entry(
    "shf",
    "shf direction=l|r mode=clamp|wrap type=b32",
    ">d, a, b, c:u32",
    "Shift the 64 bits `b:a` by `c`, and keep the end that they move towards.",
)
entry(
    "prmt",
    "prmt type=b32 mode?=f4e|b4e|rc8|ecl|ecr|rc16",
    ">d, a, b, c",
    "Pick four of the eight bytes of `b:a`, as `c` says.",
)
entry("popc", f"popc {_WORDS}", ">d:u32, a", "Count the bits that are set.")
entry("clz", f"clz {_WORDS}", ">d:u32, a", "Count the zeros above the highest set bit.")
entry("brev", f"brev {_WORDS}", ">d, a", "Reverse the order of the bits.")
entry(
    "bfind",
    f"bfind shiftamt? {_NUMBERS}",
    ">d:u32, a",
    "The position of the highest bit that is not a sign bit, or all ones.",
)
entry(
    "fns",
    "fns type=b32",
    ">d, mask, base, offset:s32",
    "The position of the `offset`-th set bit of `mask`, counting from `base`.",
)
entry("bfe", f"bfe {_NUMBERS}", ">d, a, b:u32, c:u32", "The `c` bits of `a` from position `b`.")
entry(
    "bfi",
    f"bfi {_WORDS}",
    ">f, a, b, c:u32, d:u32",
    "`b`, with its `d` bits from position `c` taken from the low end of `a`.",
)
entry(
    "szext",
    "szext mode=clamp|wrap type=u32|s32",
    ">d, a, b:u32",
    "Extend the low `b` bits of `a` to a word.",
)
entry("bmsk", "bmsk mode=clamp|wrap type=b32", ">d, a, b", "A mask of `b` bits from position `a`.")
