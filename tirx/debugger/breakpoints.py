"""A breakpoint on a line: its condition, and the message of a log point."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from string import Formatter

import numpy as np

from tirx.debugger.expressions import evaluate, holds, parse
from tirx.debugger.frames import Frame
from tirx.debugger.inspection import text_of
from tirx.debugger.symbols import Line
from tirx.diagnostics import TirxError, error
from tirx.sim.core.values import Values

_MOST_LOGGED = 1024  # threads, each time that some get there together


@dataclass(eq=False)
class Breakpoint:
    line: Line
    texts: tuple[str, str]  # of the next two, as they were written
    condition: ast.expr | None = None
    message: list[str | ast.expr] | None = None  # a log point prints this, and does not stop
    problem: str = ""  # the first that its expressions have met

    @staticmethod
    def at(line: Line, condition: str = "", message: str = "") -> "Breakpoint":
        test = parse(condition) if str(condition).strip() else None
        return Breakpoint(
            line, (condition, message), test, list(_parts(message)) if message else None
        )

    def chosen(self, frame: Frame) -> Values:
        """The threads that it is for. Those for which its condition fails are left out."""
        if self.condition is None:
            return frame.threads
        try:
            return np.asarray(frame.threads[holds(self.condition, frame)])
        except TirxError as problem:
            self.problem = self.problem or problem.diagnostics[0].sentence
            if problem.diagnostics[0].code != "out-of-bounds" or len(frame.threads) == 1:
                return frame.threads[:0]
        halves = np.array_split(np.arange(len(frame.threads)), 2)
        return np.concatenate([self.chosen(frame.only(each)) for each in halves])

    def logged(self, frame: Frame) -> Iterator[str]:
        for at in range(min(len(frame.threads), _MOST_LOGGED)):
            own = frame.only(np.array([at]))
            try:
                yield "".join(
                    part if isinstance(part, str) else text_of(evaluate(part, own))
                    for part in self.message or ()
                )
            except TirxError as problem:
                self.problem = self.problem or problem.diagnostics[0].sentence
        if (others := len(frame.threads) - _MOST_LOGGED) > 0:
            yield f"... and {others:,} more threads; a condition chooses among them"


def _parts(message: str) -> Iterator[str | ast.expr]:
    try:
        fields = list(Formatter().parse(message))
    except ValueError as problem:
        raise error("syntax-error", f"in this log message: {problem}") from None
    for text, field, spec, conversion in fields:
        yield text
        if spec or conversion:
            raise error("syntax-error", "a log message takes `{expression}`, with no format")
        if field is not None:
            yield parse(field)
