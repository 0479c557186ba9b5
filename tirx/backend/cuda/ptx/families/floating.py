"""Single and double precision arithmetic."""

from collections.abc import Callable

from tirx.backend.cuda.ptx.entry import InstructionEntry, Modifiers, ModifierSlot
from tirx.backend.cuda.ptx.families import first_broken, maybe, one_of, result_of

_MODES = "rn rz rm rp"
_FTZ, _SAT = maybe("ftz"), maybe("sat")
_APPROX = one_of("rnd", "approx")


def _check(m: Modifiers) -> str | None:
    single_only = [m[name] for name in ("ftz", "sat", "nan", "xorsign", "abs") if m.get(name)]
    single_only += [m["rnd"]] if m.get("rnd") in ("approx", "full") else []
    return first_broken(
        (m["type"] == "f64" and single_only, f"`.f64` cannot have `.{''.join(single_only[:1])}`"),
        (m["type"] == "f32x2" and m.get("sat"), "`.f32x2` cannot have `.sat`"),
        (
            "xorsign" in m and bool(m["xorsign"]) != bool(m["abs"]),
            "`.xorsign` and `.abs` go together",
        ),
    )


def _check_reciprocal(m: Modifiers) -> str | None:
    is_estimate = m["type"] == "f64" and m["rnd"] == "approx"
    return first_broken((is_estimate and not m["ftz"], "`.approx.f64` needs `.ftz`"))


def _entry(
    mnemonic: str,
    doc: str,
    sources: str,
    slots: tuple[ModifierSlot, ...],
    types: str = "f32 f64",
    check: Callable[[Modifiers], str | None] = _check,
) -> InstructionEntry:
    three_way = mnemonic in ("min", "max") and sources == "a b c"
    return InstructionEntry(
        name=mnemonic + "3" * three_way,
        mnemonic=mnemonic,
        doc=doc,
        operands=result_of(sources),
        slots=(*slots, one_of("type", types)),
        check=check,
        since=lambda m: (
            100
            if three_way or m["type"] == "f32x2"
            else 86
            if m.get("xorsign")
            else 80
            if m.get("nan")
            else 0
        ),
        cert_arch="sm_100" if three_way or "f32x2" in types else "sm_90",
    )


_ROUNDED = (maybe("rnd", _MODES), _FTZ, _SAT)
_FUSED = (one_of("rnd", _MODES), _FTZ, _SAT)
_EXACT_OR_NOT = (one_of("rnd", f"{_MODES} approx"), _FTZ)
_NAN = maybe("nan", "NaN")
_OF_TWO, _OF_THREE = (_FTZ, _NAN, maybe("xorsign"), maybe("abs")), (_FTZ, _NAN, maybe("abs"))

ENTRIES = [
    _entry("add", "Add.", "a b", _ROUNDED, "f32 f64 f32x2"),
    _entry("sub", "Subtract `b` from `a`.", "a b", _ROUNDED, "f32 f64 f32x2"),
    _entry("mul", "Multiply.", "a b", _ROUNDED, "f32 f64 f32x2"),
    _entry("fma", "`a * b + c`, rounded once.", "a b c", _FUSED, "f32 f64 f32x2"),
    _entry("mad", "`a * b + c`, rounded once, as `fma`.", "a b c", _FUSED),
    _entry("div", "Divide `a` by `b`.", "a b", (one_of("rnd", f"{_MODES} approx full"), _FTZ)),
    _entry("rcp", "`1 / a`.", "a", _EXACT_OR_NOT, check=_check_reciprocal),
    _entry("sqrt", "The square root.", "a", _EXACT_OR_NOT),
    _entry("rsqrt", "Approximately `1 / sqrt(a)`.", "a", (_APPROX, _FTZ), check=lambda m: None),
    _entry("abs", "The absolute value.", "a", (_FTZ,)),
    _entry("neg", "Change the sign.", "a", (_FTZ,)),
    _entry("copysign", "The size of `b` with the sign of `a`.", "a b", ()),
    _entry("min", "The smaller operand. A NaN is ignored, unless `.NaN` is given.", "a b", _OF_TWO),
    _entry("max", "The larger operand. A NaN is ignored, unless `.NaN` is given.", "a b", _OF_TWO),
    _entry("min", "The smallest of three operands.", "a b c", _OF_THREE, "f32"),
    _entry("max", "The largest of three operands.", "a b c", _OF_THREE, "f32"),
    _entry("sin", "Approximately the sine of `a` radians.", "a", (_APPROX, _FTZ), "f32"),
    _entry("cos", "Approximately the cosine of `a` radians.", "a", (_APPROX, _FTZ), "f32"),
    _entry("lg2", "Approximately the logarithm to base 2.", "a", (_APPROX, _FTZ), "f32"),
    _entry("ex2", "Approximately 2 to the power `a`.", "a", (_APPROX, _FTZ), "f32"),
    _entry("tanh", "Approximately the hyperbolic tangent.", "a", (_APPROX,), "f32"),
]
