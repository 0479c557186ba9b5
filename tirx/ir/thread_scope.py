"""Thread scopes: the levels of a backend's hierarchy of threads."""

from __future__ import annotations

from collections.abc import Mapping
from functools import total_ordering
from typing import Any

from tirx.diagnostics import error, nearest

_registered: dict[str, ThreadScope] = {}


@total_ordering
class ThreadScope:
    """`ThreadScope("cuda.warp")` gives the one tag of that name. A wider scope is the lesser."""

    __slots__ = ("backend", "local_name", "rank")
    backend: str
    local_name: str
    rank: int

    def __new__(cls, name: object) -> ThreadScope:
        if isinstance(name, ThreadScope):
            return name
        if isinstance(name, str) and name in _registered:
            return _registered[name]
        hint = nearest(str(name), _registered) or 'one is "cuda.warp"'
        raise error("thread-scope", f"`{name}` is not a thread scope", help=hint)

    @property
    def name(self) -> str:
        return f"{self.backend}.{self.local_name}"

    def __lt__(self, other: object) -> bool:
        if not isinstance(other, ThreadScope):
            return NotImplemented
        if self.backend != other.backend:
            message = f"a {self.backend} scope and a {other.backend} scope have no order"
            raise error("thread-scope", f"{message}: `{self.name}` against `{other.name}`")
        return self.rank < other.rank

    def __reduce__(self) -> tuple[Any, ...]:
        return ThreadScope, (self.name,)

    def __repr__(self) -> str:
        return f'T.ThreadScope("{self.name}")'


def register_hierarchy(backend: str, ranks: Mapping[str, int]) -> None:
    """Make a backend's scopes. Their order is that of their ranks."""
    for local_name, rank in ranks.items():
        scope = _registered.setdefault(f"{backend}.{local_name}", object.__new__(ThreadScope))
        scope.backend, scope.local_name, scope.rank = backend, local_name, rank


def scope_of(backend: str, given: object) -> ThreadScope:
    """A scope of one backend, from its name, its qualified name or its tag."""
    own = [scope.local_name for scope in _registered.values() if scope.backend == backend]
    if isinstance(given, str) and given in own:
        return _registered[f"{backend}.{given}"]
    if not isinstance(given, ThreadScope) and str(given) not in _registered:
        hint = 'a block is "cta"' if str(given) == "block" else nearest(str(given), own)
        message = f"`{given}` is not a {backend} thread scope"
        raise error("thread-scope", message, help=hint or f"they are {', '.join(own)}")
    if (scope := ThreadScope(given)).backend != backend:
        raise error(
            "thread-scope", f"`{scope.name}` is a {scope.backend} scope, not a {backend} one"
        )
    return scope
