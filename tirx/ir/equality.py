"""Structural equality: the same program, whatever its locations and its variables' names."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tirx.diagnostics import error
from tirx.ir.dtype import float_key
from tirx.ir.expr import Binary, TensorLoad, Var
from tirx.ir.node import Node, defined_vars
from tirx.ir.ops import Effect
from tirx.ir.stmt import TensorStore


@dataclass(frozen=True)
class _Pair:
    """Two things in the same position, with the way back to the roots."""

    left: Any
    right: Any
    step: str = ""
    parent: _Pair | None = None

    def upward(self) -> Iterator[_Pair]:
        pair: _Pair | None = self
        while pair:
            yield pair
            pair = pair.parent


def _first_difference(left: object, right: object, map_free_vars: bool) -> _Pair | None:
    forward: dict[Var, Var] = {}
    backward: dict[Var, Var] = {}
    stack, seen = [_Pair(left, right)], set()
    while stack:
        pair = stack.pop()
        a, b = pair.left, pair.right
        if isinstance(a, Node | tuple) and type(a) is not type(b):
            return pair
        if isinstance(a, tuple):
            if len(a) != len(b):  # reported only if the common part agrees
                stack.append(_Pair(len(a), len(b), " (length)", pair))
            parts = enumerate(zip(a, b, strict=False))
            stack += reversed([_Pair(x, y, f"[{i}]", pair) for i, (x, y) in parts])
        elif isinstance(a, Var):
            if a in forward or b in backward or not map_free_vars:
                if forward.get(a, a) is not b or backward.get(b, a) is not a:
                    return pair
            else:
                forward[a], backward[b] = b, a
            if (id(a), id(b)) not in seen:
                seen.add((id(a), id(b)))
                stack.append(_Pair(a.ty, b.ty, ".ty", pair))
        elif isinstance(a, Node):
            if (id(a), id(b)) not in seen:
                seen.add((id(a), id(b)))
                for x, y in zip(_definitions(a), _definitions(b), strict=False):
                    forward[x], backward[y] = y, x
                names = reversed(a.FIELDS)
                stack += [_Pair(getattr(a, n), getattr(b, n), f".{n}", pair) for n in names]
        elif isinstance(b, Node) or _plain(a) != _plain(b):
            return pair
    return None


def _definitions(node: Node) -> list[Var]:
    return defined_vars(node) + getattr(node, "dynamic_vars", []) if node.BINDERS else []


def _plain(value: object) -> object:
    return float_key(value) if isinstance(value, float) else value


def structural_equal(left: object, right: object, map_free_vars: bool = False) -> bool:
    return _first_difference(left, right, map_free_vars) is None


def is_update(store: TensorStore) -> bool:
    """Whether `store` has the shape of `A[i] += x`, with some binary operator."""
    match store.value:
        case Binary(a=TensorLoad() as old) if old.tensor is store.tensor:
            # An operation may change the indices between the load and the store.
            may_move = store.value.effects & Effect.VISIBLE and any(
                index.effects & Effect.PINNED for index in old.indices
            )
            return not may_move and structural_equal(old.indices, store.indices)
    return False


def assert_structural_equal(left: object, right: object, map_free_vars: bool = False) -> None:
    """Raise a `TirxError` that gives the path to the first difference and shows both sides."""
    found = _first_difference(left, right, map_free_vars)
    if found is None:
        return
    pairs = list(found.upward())
    path = "".join(pair.step for pair in reversed(pairs)).lstrip(".") or "the top"
    nodes = (p for p in pairs if isinstance(p.left, Node) and isinstance(p.right, Node))
    # A variable's location is its definition; the use is what differs.
    near = next((p for p in nodes if not isinstance(p.left, Var)), None)
    raise error(
        "not-equal",
        f"the programs differ at {path}: `{_brief(found.left)}` against `{_brief(found.right)}`",
        near.left.loc if near else None,
        related=[(near.right.loc if near else None, "the other program")],
    )


def _brief(value: object) -> str:
    first, _, rest = str(value).strip().partition("\n")
    return first[:100] + (" ..." if rest or len(first) > 100 else "")
