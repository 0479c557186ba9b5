"""What went wrong and where, as data."""

import functools
import html
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import ParamSpec, TypeVar

from tirx.diagnostics.facts import Facts, Suggestion
from tirx.diagnostics.location import Location, caller_location
from tirx.diagnostics.render import Segment, code_frame

P = ParamSpec("P")
R = TypeVar("R")

# For each role of a segment: how it looks in HTML, on light and dark alike, and in a terminal.
_STYLES = {"error": "color:#e5484d", "warning": "color:#c2710c", "title": "font-weight:600"}
_STYLES |= dict.fromkeys(("info", "hint", "help", "gutter"), "color:#4c7df0")
_ANSI = {"error": 31, "warning": 33, "title": 1, "": 0}
_UNCHECKED = {"not-checked", "not-analysed", "not-built", "not-finished", "internal-error"}


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    INFO = "info"
    HINT = "hint"


@dataclass(frozen=True, slots=True)
class Label:
    """Another place that helps to explain a diagnostic."""

    loc: Location
    message: str


@dataclass(frozen=True, slots=True)
class Fix:
    """Text to put in place of some ranges of one file. An empty range inserts."""

    title: str
    edits: tuple[tuple[Location, str], ...]
    writes_ptx: bool = False  # as `T.ptx.ld.global_`, which not every engine has


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """One problem in a program, found by building, compiling or running it."""

    code: str
    message: str
    loc: Location | None = None
    severity: Severity = Severity.ERROR
    help: str = ""
    related: tuple[Label, ...] = ()
    fixes: tuple[Fix, ...] = ()
    facts: Facts | None = None

    @property
    def path(self) -> str | None:
        return self.loc.path if self.loc else None

    @property
    def line(self) -> int | None:
        return self.loc.line if self.loc else None

    @property
    def sentence(self) -> str:
        """The message and its help, for where there is one line."""
        return "; ".join(filter(None, (self.message, self.help)))

    @property
    def leaves_unchecked(self) -> bool:
        """Whether it says that some of the program has not been looked at."""
        return self.code in _UNCHECKED

    def labels(self) -> list[Label]:
        """The calls that led here, then the related places."""
        calls = list(self.loc.chain())[1:] if self.loc else []
        return [*(Label(call, "called from here") for call in calls), *self.related]

    def segments(self) -> list[Segment]:
        """The message and its code frames, in pieces that a terminal can colour."""
        out = [
            (f"{self.severity}[{self.code}]", str(self.severity)),
            (f": {self.message}\n", "title"),
        ]
        if self.loc:
            out += code_frame(self.loc, "^", self.severity)
        for label in self.labels():
            out += code_frame(label.loc, "-", "gutter", label.message)
        if self.help:
            out += [("help", "help"), (f": {self.help}\n", "")]
        return out

    def __str__(self) -> str:
        return "".join(text for text, _ in self.segments()).rstrip()

    def _repr_html_(self) -> str:
        parts = (
            f'<span style="{_STYLES.get(role, "")}">{html.escape(text)}</span>'
            for text, role in self.segments()
        )
        return f"<pre>{''.join(parts)}</pre>"


class TirxError(RuntimeError):
    """A problem with a program or with its arguments. `diagnostics` has the details."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of a traceback."""
        segments = (
            segment for each in self.diagnostics for segment in (*each.segments(), ("\n", ""))
        )
        return ["".join(f"\033[{_ANSI.get(role, 34)}m{text}\033[0m" for text, role in segments)]


def error(
    code: str,
    message: str,
    loc: Location | None = None,
    *,
    help: str = "",
    related: Iterable[tuple[Location | None, str]] = (),
    facts: Facts | None = None,
) -> TirxError:
    """An error at `loc`, or else at the user code that is running."""
    labels = tuple(Label(place, text) for place, text in related if place)
    loc = loc or caller_location()
    return TirxError(Diagnostic(code, message, loc, help=help, related=labels, facts=facts))


def not_checked(message: str, loc: Location | None, help: str = "") -> Diagnostic:
    """The hint for something that the checker has left out."""
    return Diagnostic("not-checked", message, loc, Severity.HINT, help)


def closest(word: str, choices: Iterable[str]) -> str:
    import difflib

    return "".join(difflib.get_close_matches(word, list(choices), n=1))


def _did_you_mean(name: str) -> str:
    return f"did you mean `{name}`?"


def nearest(word: str, choices: Iterable[str], prefix: str = "") -> str:
    """A "did you mean" for `help`, or nothing when no choice is close."""
    return _did_you_mean(prefix + meant) if (meant := closest(word, choices)) else ""


def misspelt(
    message: str,
    word: str,
    choices: Iterable[str],
    loc: Location | None = None,
    *,
    prefix: str = "",
    code: str = "undefined-name",
) -> Diagnostic:
    """For a `word` that is none of `choices`. It suggests the closest, which a quick fix writes."""
    found = Diagnostic(code, message, loc or caller_location())
    meant = closest(word, choices)
    return suggesting(found, word, meant, prefix) if meant else found


def suggesting(found: Diagnostic, word: str, meant: str, prefix: str = "") -> Diagnostic:
    return replace(found, help=_did_you_mean(prefix + meant), facts=Suggestion(word, meant))


def entry_point(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a public function: a `TirxError` leaves it without our frames in its traceback."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except TirxError as problem:
            raise problem.with_traceback(None) from None

    return call
