"""Which architectures have an instruction.

A requirement is "80" for sm_80 and later, alternatives such as "90a" or "100f 110f", or "ptx9.1"
for an assembler that knows that version of the ISA.
"""

from collections.abc import Iterable

ARCHITECTURES = tuple(
    f"sm_{name}" for name in "75 80 86 89 90 90a 100 100f 100a 103a 110a 120 120f 120a".split()
)


def _parts(arch: str) -> tuple[int, str]:
    digits = arch.removeprefix("sm_").rstrip("af")
    return int(digits), arch.removeprefix("sm_").removeprefix(digits)


def _meets(arch: str, wanted: str) -> bool:
    if wanted.startswith("ptx"):
        return True
    (number, suffix), (first, kind) = _parts(arch), _parts(wanted)
    if kind == "f":  # a family is one major version, from some minor one on
        return bool(suffix) and number // 10 == first // 10 and number >= first
    return (number, suffix) == (first, "a") if kind else number >= first


def satisfies(arch: str, requirements: Iterable[str]) -> bool:
    return all(any(_meets(arch, each) for each in choice.split()) for choice in requirements)


def isa_version(requirements: Iterable[str]) -> tuple[int, ...]:
    """The oldest ISA that has the instruction, if that is newer than CUDA 13.0's."""
    versions = (each[3:].split(".") for each in requirements if each.startswith("ptx"))
    return max((tuple(map(int, version)) for version in versions), default=(9, 0))


def describe(requirements: Iterable[str]) -> str:
    requirements = list(requirements)
    first = max((int(each) for each in requirements if each.isdigit()), default=75)
    text = f"sm_{first} and later"
    if specific := [each for each in requirements if each[-1] in "af"]:
        names = dict.fromkeys(f"sm_{name}" for choice in specific for name in choice.split())
        text = ", ".join(name for name in names if satisfies(name, requirements))
    major, minor = isa_version(requirements)
    return text + f", with CUDA {major + 4}.{minor}" * ((major, minor) > (9, 0))
