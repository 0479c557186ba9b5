"""What a name means in each block of a script.

A binding ends with its block, where Python's would go on. Wherever that difference could be seen,
the program is refused: it would silently lose a value.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tirx import ir
from tirx.diagnostics import Location, caller_location, error
from tirx.diagnostics.collection import FollowOn
from tirx.diagnostics.facts import NeedsMutable

LOST = object()  # the value of a name whose assignment failed


@dataclass(frozen=True, eq=False)
class Binding:
    value: Any  # for a mutable scalar, its tensor
    loc: Location | None
    mutable: bool = False


class Scope:
    def __init__(self, parent: Scope | None) -> None:
        self.parent = parent
        self.bound: dict[str, Binding] = {}
        self.ended: dict[str, Binding] = {}  # what finished inner blocks bound

    def outward(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def bind(self, name: str, binding: Binding) -> None:
        self.bound[name] = binding
        self.ended.pop(name, None)

    def find(self, name: str) -> Binding | None:
        return next((scope.bound[name] for scope in self.outward() if name in scope.bound), None)

    def read(self, name: str) -> Binding | None:
        loops: list[LoopScope] = []
        for scope in self.outward():
            if name in scope.ended and not isinstance(scope, ChoiceScope):
                problem = _lost(name, scope.ended[name], scope.find(name), caller_location())
                scope.ended[name] = Binding(LOST, None)  # once is enough
                raise problem
            if name in scope.bound:
                if scope.bound[name].value is LOST:
                    raise FollowOn
                for loop in loops:
                    if name not in loop.reads:
                        loop.reads[name] = caller_location()
                return scope.bound[name]
            if isinstance(scope, LoopScope):
                loops.append(scope)
        return None

    def leaving(self) -> dict[str, Binding]:
        """The bindings that end with this block. A store to an outer scalar is not one."""
        outer = self.parent
        ending = self.bound | self.ended
        return {n: b for n, b in ending.items() if not (b.mutable and outer and outer.find(n) is b)}

    def close(self, last: ir.Stmt | None) -> None:
        if self.parent is None or isinstance(last, ir.Return):
            return
        loop = next((scope for scope in self.outward() if isinstance(scope, LoopScope)), None)
        if loop and isinstance(last, ir.Jump):
            (loop.at_break if isinstance(last, ir.Break) else loop.at_continue).update(
                self.leaving()
            )
        else:
            self.parent.ended.update(self.leaving())


class InlineScope(Scope):
    """The names of an inline function. Around them are those of `home`, where it was defined."""


class ChoiceScope(Scope):
    """Around the two sides of an `if`: one side does not see what the other bound."""


class LoopScope(Scope):
    def __init__(self, parent: Scope | None) -> None:
        super().__init__(parent)
        self.reads: dict[str, Location | None] = {}  # of names bound outside the loop
        self.at_break: dict[str, Binding] = {}
        self.at_continue: dict[str, Binding] = {}

    def close(self, last: ir.Stmt | None) -> None:
        assert self.parent
        if not isinstance(last, ir.Return):
            (self.at_break if isinstance(last, ir.Break) else self.at_continue).update(
                self.leaving()
            )
        self.parent.ended.update(self.at_break | self.at_continue)

    def lost_values(self) -> Iterator[tuple[Exception, Binding | None]]:
        """Once it is closed: what the next iteration would read the outer value of again."""
        for name, binding in self.at_continue.items():
            if self.parent and name in self.reads:
                outer = self.parent.find(name)
                yield _lost(name, binding, outer, self.reads[name]), outer


def _lost(name: str, inner: Binding, outer: Binding | None, read: Location | None) -> Exception:
    if inner.value is LOST or (outer and outer.value is LOST):
        return FollowOn()
    hint, facts = "", None
    ty = ir.FLOAT32 if isinstance(inner.value, float) else getattr(inner.value, "ty", None)
    if isinstance(ty, ir.DType):
        hint = f"declare it first as a mutable scalar: `{name}: T.{ty} = ...`"
        facts = NeedsMutable(name, str(ty))
    if outer is None:
        message = f"`{name}` was bound in a block that has ended"
        related = [(inner.loc, "bound here")]
        return error("out-of-scope", message, read, help=hint, related=related, facts=facts)
    return error(
        "bad-assignment",
        f"this value is lost: it makes a new `{name}` that ends with its block",
        inner.loc,
        help=hint,
        facts=facts,
        related=[
            (read, f"this reads the outer `{name}` again"),
            (outer.loc, "which is bound here"),
        ],
    )
