"""The instruction families, and the shorthand that they are written in."""

from tirx.backend.cuda.ptx.entry import ModifierSlot, OperandSlot


def one_of(name: str, choices: str) -> ModifierSlot:
    return ModifierSlot(name, tuple(choices.split()))


def maybe(name: str, choices: str = "") -> ModifierSlot:
    """An optional modifier. With no `choices` it is a flag, spelt as it is named."""
    return ModifierSlot(name, tuple((choices or name).split()), optional=True)


def result_of(sources: str) -> tuple[OperandSlot, ...]:
    """The destination `d` and the named sources, all of the instruction's type."""
    return (OperandSlot("d", rw="w"), *map(OperandSlot, sources.split()))


def first_broken(*rules: tuple[object, str]) -> str | None:
    """The message of the first rule whose condition holds."""
    return next((message for broken, message in rules if broken), None)
