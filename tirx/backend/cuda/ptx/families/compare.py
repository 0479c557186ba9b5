from tirx.backend.cuda.ptx.families import RUBIN, Family

family = entry = Family("Comparison and selection")

_FLOAT_ONLY = "equ|neu|ltu|leu|gtu|geu|num|nan"
_FLOAT_TESTS = f"test=eq|ne|lt|le|gt|ge|{_FLOAT_ONLY}"
_TESTS = f"{_FLOAT_TESTS}|lo|ls|hi|hs"
_TYPES = "b16|b32|b64|u16|u32|u64|s16|s32|s64|f32|f64"
_LOGIC, _CARRIED = "logic?=and|or|xor", "c:pred if logic=*"
_RULES = f"""
    type=b16 type=b32 type=b64 needs eq ne;
    lo ls hi hs needs type=u*;
    {_FLOAT_ONLY.replace("|", " ")} needs type=f* type=bf*
"""

entry(
    "setp",
    f"setp {_TESTS} {_LOGIC} ftz? type={_TYPES}",
    f">p:pred, ?|>q:pred, a, b, {_CARRIED}",
    "Compare. `q` is the opposite; each is then combined with `c`.",
    f"{_RULES}; ftz needs f32",
)
entry(
    "setp_half",
    f"setp {_FLOAT_TESTS} {_LOGIC} ftz? type=f16|bf16|f16x2|bf16x2",
    f">p:pred, |>q:pred if *x2, a, b, {_CARRIED}",
    "Compare 16-bit floats. Of a pair, `p` is for the lower and `q` for the upper.",
    "bf16* bars ftz",
    {"bf16*": "90"},
)
entry(
    "set",
    f"set {_TESTS} {_LOGIC} ftz? dtype=u32|s32|f32 type={_TYPES}",
    f">d:dtype, a, b, {_CARRIED}",
    "Compare, giving all ones, or 1.0, for true.",
    f"{_RULES}; ftz needs type=f32",
)
entry(
    "set_half",
    f"set {_FLOAT_TESTS} {_LOGIC} ftz? dtype=f16|bf16|f16x2|bf16x2|u16|s16|u32|s32 "
    f"type={_TYPES}|f16|bf16|f16x2|bf16x2",
    f">d:dtype, a, b, {_CARRIED}",
    "As `set`, from or to 16-bit floats.",
    f"""
    type=b16 type=b32 type=b64 needs eq ne;
    {_FLOAT_ONLY.replace("|", " ")} needs type=f* type=bf*;
    dtype=f16 dtype=bf16 bars type=*x2; dtype=f16 bars type=bf16;
    dtype=f16x2 needs type=f16x2; dtype=bf16x2 needs type=bf16x2;
    dtype=u16 dtype=s16 needs type=f16 type=bf16;
    dtype=u32 dtype=s32 needs type=f16* type=bf16*;
    ftz needs type=f16* type=f32; ftz bars bf16*
    """,
    {"bf16*": "90"},
)
entry(
    "set_packed",
    "set test=eq|ne|lt|le|gt|ge|lo|ls|hi|hs type=u8x4|s8x4|u16x2|s16x2",
    ">d:b32, a:b32, b:b32",
    "Compare each of the integers in a register, giving all ones for true.",
    "lo ls hi hs needs type=u*",
    RUBIN,
)
entry("selp", f"selp type={_TYPES}", ">d, a, b, c:pred", "`a` if `c` holds, else `b`.")
entry(
    "slct",
    f"slct ftz? type={_TYPES} ctype=s32|f32",
    ">d, a, b, c:ctype",
    "`a` if `c >= 0`, else `b`.",
    "ftz needs ctype=f32",
)
entry(
    "testp",
    "testp test=finite|infinite|number|notanumber|normal|subnormal type=f32|f64",
    ">p:pred, a",
    "Whether a float is of some class.",
)
