"""The one traversal. It keeps its own stack, so a sum of any length is safe."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from tirx.ir.expr import Expr, Tensor, Var
from tirx.ir.node import Node, children, defined_vars, inherit_location
from tirx.ir.stmt import Stmt

N = TypeVar("N", bound=Node)
R = TypeVar("R")
Rule = Callable[[Any], Any]

_RECURSION_LIMIT = 50_000


def walk(root: Node) -> Iterator[Node]:
    """Every node under `root`, parents first and each once, with the types of defined tensors."""
    stack, seen = [root], set()
    while stack:
        node = stack.pop()
        if id(node) not in seen:
            seen.add(id(node))
            yield node
            stack += reversed(children(node))
            if node.BINDERS:
                stack += [var.ty for var in reversed(defined_vars(node)) if isinstance(var, Tensor)]


def statements(root: Node) -> Iterator[Stmt]:
    """The statements under `root`, parents first. Faster than `walk`: it skips expressions."""
    stack = [root]
    while stack:
        node = stack.pop()
        if isinstance(node, Stmt):
            yield node
        stack += [child for child in reversed(children(node)) if not isinstance(child, Expr)]


def fold(root: Node, combine: Callable[[Any, list[R]], R], memo: dict[Node, R] | None = None) -> R:
    """Compute `combine(node, results for its children)` bottom-up, once for each node."""
    done = {} if memo is None else memo
    stack: list[tuple[Node, list[Node] | None]] = [(root, None)]
    while stack:
        node, under = stack.pop()
        if under is not None:
            done[node] = combine(node, [done[child] for child in under])
        elif node not in done:
            under = children(node)
            stack.append((node, under))
            stack += [(child, None) for child in reversed(under)]
    return done[root]


def with_children(node: N, new: list[Any]) -> N:
    """`node` over other children, or `node` itself if they are the same."""
    changes, at = {}, 0
    for name in node.CHILDREN:
        old = getattr(node, name)
        if type(old) is tuple:
            part = new[at : at + len(old)]
            if any(a is not b for a, b in zip(old, part, strict=True)):
                changes[name] = tuple(part)
            at += len(old)
        elif old is not None:
            if new[at] is not old:
                changes[name] = new[at]
            at += 1
    return node.replace(**changes) if changes else node


def rewrite(root: N, rule: Rule) -> N:
    """Apply `rule` to every node, children first. It returns its argument or a replacement.

    Untouched nodes are kept, and a replacement inherits the location of what it replaces.
    """

    def combine(node: Node, new: list[Node]) -> Node:
        rebuilt = with_children(node, new) if new else node
        result: Node = rule(rebuilt)
        return rebuilt if result is rebuilt else inherit_location(result, node.loc)

    return cast(N, fold(root, combine))


def substitute(root: N, values: Mapping[Var, Expr], *, fresh: bool = False) -> N:
    """Replace uses of variables. With `fresh`, what `root` defines is defined anew: a copy."""
    mapping: dict[Node, Any] = dict(values.items())
    for stmt in statements(root):
        for var in defined_vars(stmt):
            ty = rewrite(var.ty, lambda n: mapping.get(n, n)) if isinstance(var, Tensor) else var.ty
            if var not in mapping and (fresh or ty is not var.ty):
                mapping[var] = var.replace(ty=ty)

    def rule(node: Node) -> Any:
        if isinstance(node, Stmt) and node.BINDERS and (var := defined_vars(node)[0]) in mapping:
            return node.replace(**{node.BINDERS[0]: mapping[var]})
        return mapping.get(node, node)

    return rewrite(root, rule)


def free_vars(root: Node) -> list[Var]:
    """The variables that `root` uses but does not define, in order of first use."""
    nodes = list(walk(root))
    defined = {var for node in nodes if node.BINDERS for var in defined_vars(node)}
    return [node for node in nodes if isinstance(node, Var) and node not in defined]


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Room for code that recurses over statements: a chain of `elif` nests without limit."""
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(max(before, _RECURSION_LIMIT))
    try:
        yield
    finally:
        sys.setrecursionlimit(before)
