from tirx.backend.cuda.ptx.families import BLACKWELL, RUBIN, Family
from tirx.backend.cuda.ptx.rules import Modifiers

family = entry = Family("Moves and conversions")

_TYPES = "u8|u16|u32|u64|s8|s16|s32|s64|f16|bf16|f32|f64"
_ROUNDINGS = ("rn", "rz", "rm", "rp")
_TO_INTEGER = tuple(f"{mode}i" for mode in _ROUNDINGS)
_SPACES = "space=global|shared|shared::cta|shared::cluster|local|const|param|param::entry"
_ONE, _TWO = ">d:dtype, a:atype", ">d:dtype, a:atype, b:atype"
_STOCHASTIC = "100a 103a 107a"


def _bits(name: str) -> int:
    return int(name.lstrip("usbf"))


def _check(m: Modifiers) -> str | None:
    to, source, rounding = m["dtype"], m["atype"], m["rnd"]
    to_float, from_float = "f" in to, "f" in source
    if from_float and not to_float:
        allowed: tuple[str, ...] = _TO_INTEGER
    elif to_float and (not from_float or _bits(to) < _bits(source)):
        allowed = _ROUNDINGS
    elif to_float and to == source:
        allowed = ("", *_TO_INTEGER)
    else:
        allowed = ("", *_ROUNDINGS) if "bf16" in (to, source) else ("",)
    if rounding not in allowed:
        modes = " ".join(f"`.{mode}`" for mode in allowed if mode)
        wanted = f"{'needs' if allowed[0] else 'can round by'} one of {modes}"
        return f"{source} to {to} {wanted if modes else 'is exact, so it takes no rounding'}"
    if m["sat"] and not (to_float or from_float):
        if _bits(to) >= _bits(source) + (to[0] != source[0]) and (to[0], source[0]) != ("u", "s"):
            return f"`.sat` does nothing here: {to} holds every {source}"
    return None


def _parts(m: Modifiers) -> dict[str, str]:
    return {"half": f"b{_bits(m['type']) // 2}", "quarter": f"b{_bits(m['type']) // 4}"}


entry("mov", "mov type=b16|b32|b64|b128|u16|u32|u64|s16|s32|s64|f32|f64|pred", ">d, a", "Copy.")
for _count, _part, _types in ((2, "half", "b16|b32|b64|b128"), (4, "quarter", "b32|b64|b128")):
    entry(
        f"mov_pack{_count}",
        f"mov type={_types}",
        f">d, {{a:{_part}*{_count}}}",
        f"Join {_count} parts, the lowest first.",
        derive=_parts,
    )
    entry(
        f"mov_unpack{_count}",
        f"mov type={_types}",
        f">{{d:{_part}*{_count}}}, a",
        f"Split into {_count} parts, the lowest first.",
        derive=_parts,
    )
entry(
    "cvta",
    f"cvta {_SPACES} type=u64",
    ">d, &a",
    "The generic address of an address in a state space.",
    targets={"shared::cluster": "90"},
)
entry(
    "cvta_to",
    f"cvta.to {_SPACES} type=u64",
    ">d, &a@generic",
    "The address in a state space of a generic address.",
    targets={"shared::cluster": "90"},
)
entry(
    "isspacep",
    f"isspacep {_SPACES}",
    ">p:pred, ~&a:u64@generic",
    "Whether a generic address lies in a state space.",
    targets={"shared::cluster": "90"},
)

entry(
    "cvt",
    f"cvt rnd?={'|'.join(_ROUNDINGS + _TO_INTEGER)} ftz? sat? dtype={_TYPES} atype={_TYPES}",
    _ONE,
    "Convert a number. A float that becomes an integer is clamped to its range.",
    "ftz needs f32; sat bars bf16; bf16 bars u8 s8",
    {
        "bf16": "80",
        "dtype=bf16+atype=bf16 bf16+f16 bf16+f64 bf16+u* bf16+s* atype=bf16+ftz": "90",
        "bf16+rm bf16+rp": "90",
    },
    widens=True,
    check=_check,
)
entry(
    "cvt_half",
    "cvt rnd=rn|rz relu? satfinite? dtype=f16|bf16 atype=f32",
    _ONE,
    "Round to 16 bits; `.relu` clamps at zero and `.satfinite` at the largest finite value.",
    targets={"relu satfinite bf16": "80"},
)
entry(
    "cvt_pair",
    "cvt rnd=rn|rz|rs relu? satfinite? dtype=f16x2|bf16x2 atype=f32",
    f"{_TWO}, random:b32 if rs",
    "Round two floats into one register, `a` into the upper half.",
    targets={"": "80", "rs": _STOCHASTIC},
)
entry(
    "cvt_tf32",
    "cvt rnd=rna|rn|rz relu? satfinite? dtype=tf32 atype=f32",
    _ONE,
    "Round to the 11 significant bits that tensor cores use.",
    "rna bars relu",
    {"": "80", "rn rz": "90", "rn+satfinite rz+satfinite": "100"},
)

_SMALL = "e4m3x2|e5m2x2|e2m1x2|e2m3x2|e3m2x2"
_SMALL_TARGETS = {"": "89", "e2m* e3m*": BLACKWELL}
_SCALED, _SCALE = "scaled?=scaled::n2::ue8m0", "scale:b16 if scaled=*"
entry(
    "cvt_small",
    f"cvt rnd=rn satfinite relu? dtype={_SMALL} atype=f32",
    _TWO,
    "Round two floats to 8, 6 or 4 bits each, `a` into the upper half.",
    targets=_SMALL_TARGETS,
)
entry(
    "cvt_small_from_pair",
    f"cvt rnd=rn satfinite relu? dtype={_SMALL} atype=f16x2|bf16x2",
    _ONE,
    "Round a pair of 16-bit floats to 8, 6 or 4 bits each.",
    targets={"": "89", "e2m* e3m* bf16x2": BLACKWELL, "bf16x2 e2m* e3m*": "ptx9.1"},
)
entry(
    "cvt_small_to_pair",
    f"cvt rnd=rn relu? satfinite? {_SCALED} dtype=f16x2|bf16x2 atype={_SMALL}",
    f"{_ONE}, {_SCALE}",
    "Widen a pair of 8, 6 or 4-bit floats.",
    "f16x2 bars satfinite scaled=*",
    {"": "89", "e2m* e3m* bf16x2": BLACKWELL, "bf16x2": "ptx9.2"},
)
entry(
    "cvt_small_quad",
    f"cvt rnd=rs relu? satfinite dtype={_SMALL.replace('x2', 'x4')} atype=f32",
    ">d:dtype, {a:atype*4}, random:b32",
    "Round four floats stochastically to 8, 6 or 4 bits each.",
    targets=_STOCHASTIC,
)
entry(
    "cvt_scale",
    "cvt rnd=rz|rp satfinite? dtype=ue8m0x2 atype=f32|bf16x2",
    f"{_ONE}, b:atype if f32",
    "Round two floats to powers of two, for use as scale factors.",
    targets=BLACKWELL,
)
entry(
    "cvt_from_scale",
    "cvt rnd=rn dtype=bf16x2 atype=ue8m0x2",
    _ONE,
    "Widen two scale factors.",
    targets=BLACKWELL,
)
_BY_ONE = "scaled?=scaled::n1::ue8m0"
_FROM_ANY = f"{_ONE}, b:atype if f32, scale:b8 if scaled=*"
entry(
    "cvt_pzo",
    "cvt rnd=rn|rz relu? satfinite? pzo dtype=f16|bf16|f16x2|bf16x2|tf32 atype=f32",
    f"{_ONE}, b:atype if *x2",
    "Round to a narrower float, and make a negative zero positive.",
    targets=RUBIN,
)
entry(
    "cvt_small_scaled",
    f"cvt rnd=rn|rz satfinite relu? pzo? {_BY_ONE} dtype={_SMALL} atype=f32|f16x2|bf16x2",
    _FROM_ANY,
    "Round two floats to 8, 6 or 4 bits each: towards zero, scaled, or with no negative zero.",
    "rn needs pzo scaled=*",
    RUBIN,
)
entry(
    "cvt_wide_scale",
    f"cvt rnd=rn|rz|rp satfinite? {_BY_ONE} dtype=ue5m3x2 atype=f32|f16x2|bf16x2",
    _FROM_ANY,
    "Round two floats to unsigned 8-bit floats, for use as scale factors.",
    "rp bars scaled=*",
    RUBIN,
)
entry(
    "cvt_from_wide_scale",
    f"cvt rnd=rn satfinite? {_SCALED} dtype=f16x2|bf16x2 atype=ue5m3x2",
    f"{_ONE}, {_SCALE}",
    "Widen two unsigned 8-bit floats.",
    "f16x2 bars satfinite scaled=*",
    RUBIN,
)
_FIXED_TARGETS = "100a 103a 107a 110a 120a 121a ptx9.1"
entry(
    "cvt_fixed",
    f"cvt rnd=rn satfinite relu? {_SCALED} dtype=s2f6x2 atype=f32|bf16x2",
    f"{_ONE}, b:atype if f32, {_SCALE}",
    "Round two floats to 8-bit fixed point.",
    targets=_FIXED_TARGETS,
)
entry(
    "cvt_from_fixed",
    f"cvt rnd=rn satfinite? relu? {_SCALED} dtype=bf16x2 atype=s2f6x2",
    f"{_ONE}, {_SCALE}",
    "Widen two 8-bit fixed-point numbers.",
    targets=_FIXED_TARGETS,
)
entry(
    "cvt_pack",
    "cvt.pack.sat dtype=u16|s16 atype=s32",
    ">d:b32, a:atype, b:atype",
    "Clamp two integers and pack them, `a` into the upper half.",
)
entry(
    "cvt_pack_into",
    "cvt.pack.sat dtype=u2|s2|u4|s4|u8|s8 atype=s32 ctype=b32",
    ">d:b32, a:atype, b:atype, c:b32",
    "Clamp two integers and shift them into the low end of `c`, `b` lowest.",
)
