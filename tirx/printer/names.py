"""Chooses a printed name for each variable: the user's own, unless that would be ambiguous."""

import keyword
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tirx import ir
from tirx.ir import Var

_RESERVED = frozenset({"T", "Module", "range", "__debug__", *keyword.kwlist})


def identifier(name: str, default: str = "v") -> str:
    text = unicodedata.normalize("NFKC", name)
    text = "".join(c if f"_{c}".isidentifier() else "_" for c in text) or default
    return text if text.isidentifier() else f"_{text}"


class _Block:
    def __init__(self, stmts: tuple[ir.Stmt, ...]) -> None:
        self.stmts = stmts
        self.position = -1
        self.holders: dict[str, Var] = {}
        self._last_use: dict[ir.Node, int] = {}

    def is_used_later(self, var: Var) -> bool:
        if not self._last_use:
            for position, stmt in enumerate(self.stmts):
                self._last_use.update((n, position) for n in ir.walk(stmt) if isinstance(n, Var))
        return self.position < 0 or self._last_use.get(var, -1) > self.position


class Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = _RESERVED.union(taken)
        self._names: dict[Var, str] = {}
        self._blocks = [_Block(())]
        self._suffixes: dict[str, int] = {}
        self.scalars: set[Var] = set()  # mutable scalars, which are written without an index

    def __getitem__(self, var: Var) -> str:
        return self._names.get(var) or self.define(var)

    @contextmanager
    def block(self, stmts: tuple[ir.Stmt, ...]) -> Iterator[None]:
        self._blocks.append(_Block(stmts))
        yield
        self._blocks.pop()

    def move_to(self, position: int) -> None:
        self._blocks[-1].position = position

    def define(self, var: Var) -> str:
        base = name = identifier(var.name, "buffer" if isinstance(var, ir.Tensor) else "v")
        while not self._is_free(name):
            self._suffixes[base] = self._suffixes.get(base, 0) + 1
            name = f"{base}_{self._suffixes[base]}"
        self._blocks[-1].holders[name] = var
        self._names[var] = name
        return name

    def spell(self, var: Var, text: str) -> None:
        """For a variable that has no name of its own, such as `A.strides[0]`."""
        self._names[var] = text

    def _is_free(self, name: str) -> bool:
        """A name may be bound again in its own block once its value is no longer needed."""
        *outer, block = self._blocks
        if name in self._taken or any(name in other.holders for other in outer):
            return False
        holder = block.holders.get(name)
        # Assigning to a mutable scalar's name would store to it.
        return holder is None or not (holder in self.scalars or block.is_used_later(holder))
