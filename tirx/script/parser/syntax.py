"""Helpers for writing Python syntax trees.

Each new node takes the position of the source it stands for. That is how IR gets its locations,
and how an exception in the builder program points at the user's own text.
"""

import ast
from collections.abc import Iterable
from typing import Any, TypeVar

A = TypeVar("A", bound=ast.AST)
Positioned = ast.stmt | ast.expr | ast.arg

HOOKS = "_T"
_LOAD = ast.Load()


def at(source: Positioned, node: A) -> A:
    made: Any = node  # `ast.copy_location` takes three times as long
    made.lineno, made.col_offset = source.lineno, source.col_offset
    made.end_lineno, made.end_col_offset = source.end_lineno, source.end_col_offset
    return node


def spanning(start: Positioned, end: Positioned) -> ast.Pass:
    """A position from `start` to `end`, such as the header of a compound statement."""
    span = at(start, ast.Pass())
    span.end_lineno, span.end_col_offset = end.end_lineno, end.end_col_offset
    return span


def load(source: Positioned, name: str) -> ast.Name:
    return at(source, ast.Name(name, _LOAD))


def assign(source: Positioned, name: str, value: ast.expr) -> ast.Assign:
    return at(source, ast.Assign([at(source, ast.Name(name, ast.Store()))], value))


def hook_name(source: Positioned, name: str) -> ast.Attribute:
    # Python starts a method call's range at its attribute's last line, so give it no extent.
    hooks = load(source, HOOKS)
    hooks.end_lineno, hooks.end_col_offset = source.lineno, source.col_offset
    return at(hooks, ast.Attribute(hooks, name, hooks.ctx))


def hook(source: Positioned, hook: str, /, *args: Any, **keywords: Any) -> ast.Call:
    """A call of the hook `hook`. Arguments that are not syntax become constants."""

    given = [_as_syntax(source, arg) for arg in args]
    named = [at(source, ast.keyword(key, _as_syntax(source, v))) for key, v in keywords.items()]
    return at(source, ast.Call(hook_name(source, hook), given, named))


def _as_syntax(source: Positioned, value: Any) -> ast.expr:
    return value if isinstance(value, ast.expr) else at(source, ast.Constant(value))


def statement(value: ast.expr) -> ast.Expr:
    return at(value, ast.Expr(value))


def with_(frame: ast.expr, body: list[ast.stmt], target: ast.expr | None = None) -> ast.With:
    return at(frame, ast.With([ast.withitem(frame, target)], body))


def _no_parameters() -> ast.arguments:
    return ast.arguments([], [], None, [], [], None, [])


def thunk(value: ast.expr, source: Positioned) -> ast.Lambda:
    return at(source, ast.Lambda(_no_parameters(), value))


def function(
    source: Positioned, name: str, body: list[ast.stmt], params: Iterable[str] = ()
) -> ast.FunctionDef:
    # Parsed, as its fields differ between Python versions.
    (made,) = ast.parse(f"def f({', '.join(params)}): pass").body
    assert isinstance(made, ast.FunctionDef)
    made.name, made.body = name, body
    return at(source, made)


def assigned_names(stmts: Iterable[ast.AST]) -> set[str]:
    """The names that statements bind in their own function."""
    names, stack = set(), list(stmts)
    while stack:
        node = stack.pop()
        if isinstance(node, ast.Name):
            if isinstance(node.ctx, ast.Store):
                names.add(node.id)
        elif isinstance(node, ast.Assign):
            stack += node.targets
        elif isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            names.add(node.name)
        elif isinstance(node, (ast.Tuple, ast.List)) or not isinstance(node, (ast.expr, ast.Expr)):
            stack += ast.iter_child_nodes(node)
    return names
