"""While a file is being checked, problems are gathered here instead of being raised."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from tirx.diagnostics.diagnostic import Diagnostic, Label, Severity
from tirx.diagnostics.location import Location, caller_location


class FollowOn(Exception):
    """This depends on something that has failed, and that has been reported."""


@dataclass(frozen=True)
class Built:
    """A function or a module, with the calls of the factories that it came out of."""

    program: Any
    callers: tuple[Label, ...]


@dataclass
class Collection:
    problems: list[Diagnostic] = field(default_factory=list)
    built: list[Built] = field(default_factory=list)
    environments: dict[tuple[str, int], dict[str, Any]] = field(
        default_factory=dict
    )  # of each `def`
    lost: set[str] = field(default_factory=set)  # names that a failed statement would have bound
    missed: set[str] = field(default_factory=set)  # those of them that something has read

    def follows_on(self, problem: BaseException) -> bool:
        if isinstance(problem, NameError):
            # Python does not fill in the name of an unbound local.
            name = problem.name or str(problem).partition("'")[2].partition("'")[0]
            self.missed |= (missed := {name} & self.lost or {"*"} & self.lost)
            return bool(missed)
        return isinstance(problem, FollowOn)


collection: ContextVar[Collection | None] = ContextVar("collection", default=None)


@contextmanager
def collecting() -> Iterator[Collection]:
    token = collection.set(found := Collection())
    try:
        yield found
    finally:
        collection.reset(token)


def differs(there: str, help: str, loc: Location | None = None) -> Diagnostic:
    """A warning for a file that the reference will compile."""
    message = f"on the reference compiler, {there}"
    return Diagnostic(
        "reference-differs", message, loc or caller_location(), Severity.WARNING, help
    )


def note_difference(there: str, help: str) -> None:
    if found := collection.get():
        found.problems.append(differs(there, help))
