"""Which architectures have an instruction.

A requirement is "80" for sm_80 and later, or alternatives such as "90a" or "100f 110f". It can
also have "ptx9.1", for an assembler that knows that version of the ISA.
"""

from collections.abc import Iterable

ARCHITECTURES = tuple(
    f"sm_{name}" for name in "75 80 86 89 90 90a 100 100f 100a 103a 107a 110a 120 120f 120a".split()
)
OLDEST_ISA = (9, 0)  # that of the oldest NVRTC that we work with


def _parts(arch: str) -> tuple[int, str]:
    digits = arch.removeprefix("sm_").rstrip("af")
    return int(digits), arch.removeprefix("sm_").removeprefix(digits)


def _meets(arch: str, wanted: str) -> bool:
    (number, suffix), (first, kind) = _parts(arch), _parts(wanted)
    if kind == "f":  # a family is one major version, from some minor one on
        return bool(suffix) and number // 10 == first // 10 and number >= first
    return (number, suffix) == (first, "a") if kind else number >= first


def _alternatives(requirements: Iterable[str]) -> list[list[str]]:
    choices = ([w for w in each.split() if not w.startswith("ptx")] for each in requirements)
    return list(filter(None, choices))


def satisfies(arch: str, requirements: Iterable[str]) -> bool:
    return all(any(_meets(arch, each) for each in choice) for choice in _alternatives(requirements))


def isa_version(requirements: Iterable[str]) -> tuple[int, ...]:
    """The oldest ISA that has the instruction, or else `OLDEST_ISA`."""
    words = (word for each in requirements for word in each.split() if word.startswith("ptx"))
    return max((tuple(map(int, word[3:].split("."))) for word in words), default=OLDEST_ISA)


def cuda_version(isa: tuple[int, ...]) -> str:
    """The release of CUDA that brought a version of the ISA."""
    return f"{isa[0] + 4}.{isa[1]}"


def describe(requirements: Iterable[str]) -> str:
    requirements = list(requirements)
    words = [word for choice in _alternatives(requirements) for word in choice]
    text = f"sm_{max((int(word) for word in words if word.isdigit()), default=75)} and later"
    if specific := dict.fromkeys(f"sm_{word}" for word in words if not word.isdigit()):
        text = ", ".join(name for name in specific if satisfies(name, requirements))
    if (isa := isa_version(requirements)) > OLDEST_ISA:
        text += f", with CUDA {cuda_version(isa)}"
    return text
