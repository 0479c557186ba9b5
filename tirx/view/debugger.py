"""`tirx.debug`."""

import traceback
from collections.abc import Mapping
from math import prod
from typing import Any, Self

import numpy as np

from tirx.debugger.breakpoints import Breakpoint
from tirx.debugger.expressions import evaluate, parse
from tirx.debugger.frames import Frame, Surroundings
from tirx.debugger.inspection import variables
from tirx.debugger.session import Move, Session
from tirx.debugger.storage import Region, Scalar
from tirx.debugger.symbols import Line
from tirx.debugger.watches import Watch
from tirx.diagnostics import Diagnostic, TirxError, error
from tirx.diagnostics.diagnostic import entry_point
from tirx.diagnostics.location import instruction_location, is_user_frame
from tirx.diagnostics.source import display_path, source_line
from tirx.driver.samples import at_random
from tirx.engines import Compilation, compilation_of
from tirx.view import channel, page
from tirx.view.debugger_page import Inspector, findings_at, status_of
from tirx.view.origins import Explanation

_MOST_ELEMENTS, _MOST_PRINTED = 1 << 24, 20_000
_MOVES: dict[str, Move] = {
    "resume": Session.resume,
    "step": lambda session: session.step("over"),
    "step_in": lambda session: session.step("in"),
    "step_out": lambda session: session.step("out"),
    "step_back": Session.step_back,
    "reverse": Session.reverse,
    "restart": Session.to_first_line,
    "other_side": Session.other_side,
}


class Debugger:
    """A run that is stopped, and that displays itself in a notebook. Each move returns it."""

    def __init__(
        self, compilation: Compilation, args: list[Any], around: Surroundings, max_steps: int | None
    ) -> None:
        self._printed: list[str] = []
        self._session = Session(compilation.replay(args), self._printed.append, around, max_steps)
        self._inspector = Inspector(compilation, self._session)
        self._session.to_first_line()

    def _move(self, move: Move) -> Self:
        print(self._carry_out(move), end="")
        return self

    def _carry_out(self, move: Move | None) -> str:
        """Gives what has been printed."""
        with channel.lock:
            if move:
                move(self._session)
                self._inspector.forget()
            printed = "".join(self._printed)
            self._printed.clear()
        return printed

    @entry_point
    def resume(self) -> Self:
        """Run to a breakpoint, a watched write, a finding, or the end."""
        return self._move(_MOVES["resume"])

    @entry_point
    def step(self) -> Self:
        """To the chosen thread's next line, over any helper."""
        return self._move(_MOVES["step"])

    @entry_point
    def step_in(self) -> Self:
        return self._move(_MOVES["step_in"])

    @entry_point
    def step_out(self) -> Self:
        return self._move(_MOVES["step_out"])

    @entry_point
    def step_back(self) -> Self:
        return self._move(_MOVES["step_back"])

    @entry_point
    def reverse(self) -> Self:
        """Back to the last breakpoint, watched write or finding."""
        return self._move(_MOVES["reverse"])

    @entry_point
    def restart(self) -> Self:
        return self._move(_MOVES["restart"])

    @entry_point
    def other_side(self) -> Self:
        """From a race, back to its other access."""
        return self._move(_MOVES["other_side"])

    @entry_point
    def choose(
        self,
        block: int | tuple[int, ...] | None = None,
        warp: int | None = None,
        thread: int | tuple[int, ...] | None = None,
    ) -> Self:
        """What is not given stays as it is. With a `warp`, `thread` is a lane."""
        return self._move(lambda it: it.choose(it.scene.thread_at(block, warp, thread)))

    @entry_point
    def break_at(self, line: int | str, condition: str = "", *, log: str = "") -> Self:
        """`line` is a number, or some of its text. With `log`, it prints that and does not stop."""
        place = self._line(line)
        self._session.breakpoints[place] = Breakpoint.at(place, condition, log)
        return self

    @entry_point
    def watch(self, expression: str) -> Self:
        """Stop when a variable, an element or a slice is written."""
        self._session.watches.append(Watch.on(self._inspector.value(expression)))
        return self

    def clear(self) -> Self:
        """Remove all breakpoints and watches."""
        self._session.breakpoints.clear()
        self._session.watches.clear()
        return self

    def _line(self, wanted: int | str) -> Line:
        places = self._inspector.sources.places
        if isinstance(wanted, str):
            found = [place for place in places if wanted in source_line(*place)]
            if len(found) > 1:
                numbers = ", ".join(str(line) for _, line in found)
                raise error("bad-call", f"`{wanted}` is on several lines: {numbers}")
        else:
            found = [place for place in places if place[1] == wanted]
        if not found:
            raise error("bad-call", f"the kernel and its helpers have no line {wanted!r}")
        return self._session.symbols.line_for(*found[0])

    @entry_point
    def __getitem__(self, expression: str) -> Any:
        """Its value in the chosen thread: a number, or an array with any swizzle undone."""
        return _plain(self._inspector.value(expression))

    @entry_point
    def across(self, expression: str) -> list[Any]:
        """Its value in each lane of the chosen warp; None in one that is elsewhere."""
        node, scene = parse(expression), self._session.scene
        evaluate(node, scene.frame())

        def own(frame: Frame | None) -> Any:
            try:
                return frame and _plain(evaluate(node, frame))
            except TirxError:
                return None

        return [own(each) for each in scene.lanes(scene.frame())]

    @entry_point
    def show(self, expression: str) -> Self:
        """Draw it as a matrix, or across the warp, from now on."""
        self._inspector.show(expression)
        return self

    @entry_point
    def why(self, expression: str) -> Explanation:
        """Where the value of a variable or an element came from."""
        return Explanation(self._inspector.origin(expression))

    @property
    def line(self) -> int | None:
        """The chosen thread's. None once it has ended."""
        frames = [] if self._session.is_over else self._session.scene.frames()
        return frames[0].loc.line if frames else None

    @property
    def finding(self) -> Diagnostic | None:
        """The one that it is stopped at."""
        return self._session.pause.finding

    def answer(self, question: Mapping[str, Any]) -> channel.Json:
        """For its own page."""
        printed = self._carry_out(_MOVES.get(str(question.get("do"))))
        return self._inspector.answer(question) | {"printed": printed[-_MOST_PRINTED:]}

    def _repr_html_(self) -> str:
        with channel.lock:
            data = self._inspector.data() | {"channel": channel.listen(self)}
        return page.fragment(data, repr(self))

    def __repr__(self) -> str:
        scene = self._session.scene
        lines = [status_of(self._session)]
        for frame in [] if self._session.is_over else scene.frames():
            text = source_line(frame.loc.path, frame.loc.line).strip()
            lines.append(f"  {display_path(frame.loc.path)}:{frame.loc.line}  {text}")
        lines += map(str, findings_at(self._session))
        for frame in scene.frames()[:1]:
            numbers = (each for each in variables(frame) if isinstance(each.value, Scalar))
            lines.append(", ".join(f"{each.name} = {each.text}" for each in numbers))
        return "\n".join(filter(None, lines))


def _plain(value: Any) -> Any:
    if isinstance(value, Region) and prod(value.shape) > _MOST_ELEMENTS:
        raise error("too-large", f"`{value.name}` is too large to read at once; take a slice")
    if isinstance(value, Region) and not value.shape:
        return value.mbarrier or value.read()[0].item(0)
    if isinstance(value, Region):
        if len(value.shape) == 1 and value.shape[0] and value[(0,)].mbarrier:
            return [_plain(value[(at,)]) for at in range(value.shape[0])]
        return value.unswizzled().read()[0]
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    values = value.values if isinstance(value, Scalar) else value
    if isinstance(values, np.ndarray) and values.ndim > 1:  # a vector
        return values[:, 0]
    return values.item(0) if isinstance(values, np.ndarray | np.generic) else values


def _surroundings(program: object) -> Surroundings:
    """The caller's names are copied, since it may go on to change a constant of the kernel's."""
    for frame in filter(is_user_frame, (each for each, _ in traceback.walk_stack(None))):
        use = instruction_location(frame.f_code, frame.f_lasti)
        return Surroundings.of(program, use.path, dict(frame.f_globals), use)
    return Surroundings()


@entry_point
def debug(
    program: Any,
    *args: Any,
    target: object = None,
    sizes: Mapping[str, float] | None = None,
    max_steps: int | None = None,
) -> Debugger:
    """Simulate `program`, stopped at its first line.

    It runs on copies of `args`, or else on random inputs, whose dynamic sizes `sizes` can set.
    """
    compilation = compilation_of(program, target=target, prefers="cuda")
    given = list(args or at_random(compilation.model.entry, sizes or {}).args)
    return Debugger(compilation, given, _surroundings(program), max_steps)
