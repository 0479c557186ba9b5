"""The one traversal. It keeps its own stack in a large tree, so a sum of any length is safe."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from operator import is_
from typing import Any, TypeVar, cast, overload

from tirx.ir.expr import Expr, Tensor, Var, observed_by, observer
from tirx.ir.node import Node, class_bits, defined_vars, inherit_location
from tirx.ir.stmt import Stmt

N = TypeVar("N", bound=Node)
R = TypeVar("R")
Rule = Callable[[Any], Any]

_RECURSION_LIMIT = 50_000
_SHALLOW = 64  # nodes: so few cannot nest deeply, and recursion is quicker than a stack of our own


def walk(root: Node) -> Iterator[Node]:
    """Every node under `root`, parents first and each once, with the types of defined tensors."""
    stack, seen = [root], set()
    while stack:
        node = stack.pop()
        if node not in seen:
            seen.add(node)
            yield node
            stack += node.under[::-1]
            if node.BINDERS:
                stack += [var.ty for var in reversed(defined_vars(node)) if isinstance(var, Tensor)]


def contains(root: Node, kind: Any) -> bool:
    """Whether `find` would find anything. It takes no time."""
    return bool(root.classes & class_bits(kind))


@overload
def find(root: Node, kind: type[N]) -> Iterator[N]: ...
@overload
def find(root: Node, kind: Any) -> Iterator[Any]: ...
def find(root: Node, kind: Any) -> Iterator[Any]:
    """The nodes of a class or a union, parents first and each once. It skips the rest."""
    wanted = class_bits(kind)
    stack, seen = [root] if root.classes & wanted else [], set()
    while stack:
        node = stack.pop()
        if node not in seen:
            seen.add(node)
            if node.CLASS_BITS & wanted:
                yield node
            for part in node.under[::-1]:
                if part.classes & wanted:
                    stack.append(part)


def statements(root: Node) -> Iterator[Stmt]:
    """The statements under `root`, parents first."""
    stack: list[Any] = [root]
    wanted = class_bits(Stmt)
    while stack:
        node = stack.pop()
        if node.CLASS_BITS & wanted:
            yield node
        for part in node.under[::-1]:
            if part.classes & wanted:
                stack.append(part)


def fold(root: Node, combine: Callable[[Any, list[R]], R], memo: dict[Node, R] | None = None) -> R:
    """Compute `combine(node, results for its children)` bottom-up, once for each node."""
    done = {} if memo is None else memo
    if root.written_size <= _SHALLOW:
        return done[root] if root in done else _fold_shallow(root, combine, done)
    stack: list[Any] = [root]  # a None says that the children of the node below it are done
    while stack:
        node = stack.pop()
        if node is None:
            node = stack.pop()
            done[node] = combine(node, list(map(done.__getitem__, node.under)))
        elif node in done:
            continue
        elif node.under:
            stack += node, None, *node.under[::-1]
        else:
            done[node] = combine(node, [])
    return done[root]


def _fold_shallow(node: Node, combine: Callable[[Any, list[R]], R], done: dict[Node, R]) -> R:
    parts = []
    for part in node.under:
        parts.append(done[part] if part in done else _fold_shallow(part, combine, done))
    result = done[node] = combine(node, parts)
    return result


def with_children(node: N, new: list[Any]) -> N:
    """`node` over other children, or `node` itself if they are the same."""
    return node if all(map(is_, new, node.under)) else _over(node, new)


def _over(node: N, new: list[Any]) -> N:
    if observer.get() is None:
        made: N = type(node).OVER(node, new)
    else:
        with observed_by(None):  # a copy is not another evaluation
            made = type(node).OVER(node, new)
    for part in made.under:
        if part.loc is None:
            return inherit_location(made, made.loc)
    return made


def rewrite(root: N, rule: Rule, only: Any = Node) -> N:
    """Apply `rule` to every node, children first. It returns its argument or a replacement.

    Untouched nodes are kept, and a replacement inherits the location of what it replaces. What has
    no node of the class or union `only` in it is skipped.
    """
    done: dict[Node, Any] = {}
    wanted = class_bits(only)
    if root.written_size <= _SHALLOW:
        return _rewrite_shallow(root, rule, wanted, done) if root.classes & wanted else root
    stack: list[Any] = [root]  # as in `fold`, which would cost a call for each node
    while stack:
        node = stack.pop()
        if node is None:
            node = stack.pop()
            rebuilt = with_children(node, list(map(done.get, node.under, node.under)))
        elif not node.classes & wanted or node in done:
            continue
        elif node.written_size <= _SHALLOW:
            _rewrite_shallow(node, rule, wanted, done)
            continue
        else:
            stack += node, None, *node.under[::-1]
            continue
        result = rule(rebuilt)
        done[node] = rebuilt if result is rebuilt else inherit_location(result, node.loc)
    return cast(N, done.get(root, root))


def _rewrite_shallow(node: N, rule: Rule, wanted: int, done: dict[Node, Any]) -> N:
    rebuilt = node
    if node.under:
        parts, has_changed = [], False
        for part in node.under:
            new = part
            if part.classes & wanted:
                new = done[part] if part in done else _rewrite_shallow(part, rule, wanted, done)
                if new is not part:
                    has_changed = True
            parts.append(new)
        if has_changed:
            rebuilt = _over(node, parts)
    result: N = rule(rebuilt)
    done[node] = result if result is rebuilt else inherit_location(result, node.loc)
    return result


def substitute(root: N, values: Mapping[Var, Expr], *, fresh: bool = False) -> N:
    """Replace uses of variables. With `fresh`, what `root` defines is defined anew: a copy."""
    mapping: dict[Node, Any] = dict(values.items())
    for stmt in statements(root):
        for var in defined_vars(stmt):
            ty = var.ty
            if isinstance(var, Tensor):
                ty = rewrite(var.ty, lambda n: mapping.get(n, n), Var)
            if var not in mapping and (fresh or ty is not var.ty):
                mapping[var] = var.replace(ty=ty)

    def rule(node: Node) -> Any:
        if node.BINDERS and isinstance(node, Stmt) and (var := defined_vars(node)[0]) in mapping:
            return node.replace(**{node.BINDERS[0]: mapping[var]})
        return mapping.get(node, node)

    return rewrite(root, rule, Var | Stmt)


def free_vars(root: Node) -> list[Var]:
    """The variables that `root` uses but does not define, in order of first use."""
    if not contains(root, Stmt):
        return list(find(root, Var))
    nodes = list(walk(root))
    defined = {var for node in nodes if node.BINDERS for var in defined_vars(node)}
    return [node for node in nodes if isinstance(node, Var) and node not in defined]


class deep_recursion:
    """Room for code that recurses over statements: a chain of `elif` nests without limit."""

    def __enter__(self) -> None:
        self._before = sys.getrecursionlimit()
        sys.setrecursionlimit(max(self._before, _RECURSION_LIMIT))

    def __exit__(self, *_: object) -> None:
        sys.setrecursionlimit(self._before)


@contextmanager
def few_collections() -> Iterator[None]:
    """IR has no cycles, and Python's search for them would take a third of a large build."""
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], 200_000), *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)
