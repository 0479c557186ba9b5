"""What a guarded builder program calls: it records a failure, and lets the build go on.

A failed statement leaves `ops.UNKNOWN` in its place, which checks take to have done whatever the
statement might have. The names that it would have bound are lost, and their uses fail silently.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from tirx import ir
from tirx.diagnostics import Location, TirxError, caller_location, error
from tirx.diagnostics.collection import Collection, FollowOn
from tirx.diagnostics.location import link
from tirx.diagnostics.python_errors import diagnose
from tirx.ir.ops import UNKNOWN
from tirx.script.ir_builder import frames
from tirx.script.ir_builder.builder import (
    current_builder,
    current_frame,
    emit,
    forget,
    is_classic,
    unknown,
)
from tirx.script.ir_builder.scopes import LOST

_MOST_FAILURES = 1000


class Recovery:
    def __init__(self, found: Collection) -> None:
        self.found, self.failures = found, 0
        self.has_signature, self.lost_a_region = True, False

    def record(self, problem: Exception) -> None:
        self.failures += 1
        here = caller_location()
        found = [] if self.found.follows_on(problem) else diagnose(problem, here)
        if self.failures > _MOST_FAILURES or any(each.code == "too-large" for each in found):
            raise problem  # a runaway recursion would fail without end
        for each in found:
            if each.loc and here and not isinstance(problem, TirxError):
                # A traceback goes up only as far as the guard that caught it.
                each = replace(each, loc=link([*each.loc.chain(), *list(here.chain())[1:]]))
            self.found.problems.append(each)

    @contextmanager
    def guard(
        self, assigns: tuple[str, ...], mentions: tuple[str, ...], may: str
    ) -> Iterator[None]:
        try:
            yield
        except Exception as problem:
            self.record(problem)
            self._stand_in(mentions, may)
            scope = current_frame().scope
            for name in assigns:
                if "declare" in may or not ((known := scope.find(name)) and known.mutable):
                    forget(name)
                    self.found.lost.add(name)
            if may == "result":
                raise FollowOn from None

    def _stand_in(self, mentions: tuple[str, ...], may: str) -> None:
        self.has_signature &= may != "signature"
        in_kernel = any(isinstance(each, frames.RegionFrame) for each in current_builder().frames)
        if "launch" in may and not (in_kernel or is_classic()):
            _unknown_region().__enter__().closes_with_parent = True
            return
        touched: list[ir.Expr] = []
        for binding in filter(None, map(current_frame().scope.find, mentions)):
            if isinstance(binding.value, ir.Expr):
                used = ir.free_vars(binding.value)
                touched += [var for var in used if not isinstance(var.ty, ir.DType)]
            elif binding.value is LOST or not isinstance(binding.value, int | float | str):
                may += " memory"  # it may be a view of any tensor, or hold one
        emit(ir.Evaluate(ir.Call(UNKNOWN, (ir.StringImm(may), *touched), ir.VOID)))

    def refuse(self, message: str, help: str, path: str, place: tuple[int, int, int, int]) -> None:
        here = caller_location()
        loc = Location(path, *place, here and here.inlined_from)
        raise error("unsupported-syntax", message, loc, help=help)

    def test(self, condition: Callable[[], Any], mentions: tuple[str, ...], may: str) -> ir.Expr:
        with self.guard((), mentions, may):
            return ir.operators.as_condition(condition())
        return unknown(ir.BOOL)

    def constant(
        self, choice: Callable[[], Any], mentions: tuple[str, ...], may: str, names: tuple[str, ...]
    ) -> bool | None:
        """The condition of a build-time `if`; None if it failed, and neither side is built."""
        with self.guard(names, mentions, f"anything {may}"):
            return bool(choice())
        return None

    def loop(
        self, frame: Callable[[], Any], mentions: tuple[str, ...], may: str, names: Any
    ) -> Any:
        with self.guard((), mentions, may):
            return frame()
        return _unknown_loop(names)

    def region(self, frame: Callable[[], Any], mentions: tuple[str, ...], may: str) -> Any:
        with self.guard((), mentions, may.replace("launch", "")):
            if isinstance(made := frame(), AbstractContextManager):
                return made
            raise error("bad-call", f"a `{type(made).__name__}` cannot be used in a `with`")
        self.lost_a_region = True
        launches = "launch" in may and not is_classic()
        return _unknown_region() if launches else nullcontext(LOST)


def _unknown_region() -> frames.RegionFrame:
    extents = (unknown(ir.INT32),) * 3
    return frames.RegionFrame(ir.LaunchConfig(extents, extents))


@contextmanager
def _unknown_loop(names: str | tuple[str, ...]) -> Iterator[Any]:
    with frames.WhileFrame(unknown(ir.BOOL)):
        for name in (names,) if isinstance(names, str) else names:
            forget(name.lstrip("*"))
        yield names
