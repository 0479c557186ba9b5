"""Arithmetic on 16-bit floats, singly or two to a register."""

from tirx.backend.cuda.ptx.entry import InstructionEntry, Modifiers, ModifierSlot
from tirx.backend.cuda.ptx.families import first_broken, maybe, one_of, result_of

_FTZ, _SAT = maybe("ftz"), maybe("sat")
_ROUNDED = (maybe("rnd", "rn"), _FTZ, _SAT)
_APPROX = one_of("rnd", "approx")
_EXTREME = (_FTZ, maybe("nan", "NaN"), maybe("xorsign"), maybe("abs"))


def _entry(
    mnemonic: str, doc: str, sources: str, slots: tuple[ModifierSlot, ...], f16: int, bf16: int
) -> InstructionEntry:
    """`f16` and `bf16` are the first architectures that have the instruction for those types."""

    def check(m: Modifiers) -> str | None:
        brain = m["type"].startswith("bf16")
        if mnemonic == "ex2":
            return first_broken(
                (brain != bool(m["ftz"]), "`.bf16` needs `.ftz`, and `.f16` cannot have it")
            )
        return first_broken(
            (brain and (m.get("ftz") or m.get("sat")), "`.bf16` cannot have `.ftz` or `.sat`"),
            (m.get("sat") and m.get("relu"), "`.sat` and `.relu` exclude each other"),
            (bool(m.get("xorsign")) != bool(m.get("abs")), "`.xorsign` and `.abs` go together"),
        )

    def since(m: Modifiers) -> int:
        by_type = bf16 if m["type"].startswith("bf16") else f16
        return max(by_type, 86 if m.get("xorsign") else 80 if m.get("relu") else 0)

    return InstructionEntry(
        name=f"{mnemonic}_half",
        mnemonic=mnemonic,
        doc=doc,
        operands=result_of(sources),
        slots=(*slots, one_of("type", "f16 f16x2 bf16 bf16x2")),
        check=check,
        since=since,
    )


ENTRIES = [
    _entry("add", "Add.", "a b", _ROUNDED, 53, 90),
    _entry("sub", "Subtract `b` from `a`.", "a b", _ROUNDED, 53, 90),
    _entry("mul", "Multiply.", "a b", _ROUNDED, 53, 90),
    _entry(
        "fma",
        "`a * b + c`, rounded once.",
        "a b c",
        (one_of("rnd", "rn"), _FTZ, _SAT, maybe("relu")),
        53,
        80,
    ),
    _entry("abs", "The absolute value.", "a", (_FTZ,), 53, 80),
    _entry("neg", "Change the sign.", "a", (_FTZ,), 53, 80),
    _entry(
        "min",
        "The smaller operand. A NaN is ignored, unless `.NaN` is given.",
        "a b",
        _EXTREME,
        80,
        80,
    ),
    _entry(
        "max",
        "The larger operand. A NaN is ignored, unless `.NaN` is given.",
        "a b",
        _EXTREME,
        80,
        80,
    ),
    _entry("tanh", "Approximately the hyperbolic tangent.", "a", (_APPROX,), 75, 90),
    _entry("ex2", "Approximately 2 to the power `a`.", "a", (_APPROX, _FTZ), 75, 90),
]
