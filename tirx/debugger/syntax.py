"""What the user's source says of a line: its statement, its functions, and the names they bind."""

import ast
from collections.abc import Iterator
from functools import cache

from tirx.diagnostics import Location
from tirx.diagnostics.source import source_lines
from tirx.script.parser.source import locate, parameters_of, parse_file

Scope = ast.FunctionDef | ast.Module


class Source:
    """One file or notebook cell."""

    def __init__(self, path: str) -> None:
        self.path = path
        try:
            self.tree = parse_file(path, "".join(source_lines(path))).tree
        except SyntaxError:
            self.tree = ast.Module([], [])
        self._statements: dict[int, ast.stmt] = {}
        self._functions: dict[int, tuple[ast.FunctionDef, ...]] = {}
        self._block_ends: dict[ast.stmt, int] = {}
        self.bindings = cache(_bindings)
        for node in ast.walk(self.tree):  # an inner statement comes later, and takes its lines
            if isinstance(node, ast.If | ast.For | ast.While):
                for block in filter(None, (node.body, node.orelse)):
                    self._block_ends |= dict.fromkeys(block, block[-1].end_lineno or 0)
            if isinstance(node, ast.stmt):
                first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
                for line in range(first, (node.end_lineno or first) + 1):
                    self._statements[line] = node
                    if isinstance(node, ast.FunctionDef):
                        self._functions[line] = (node, *self._functions.get(line, ()))

    def statement(self, line: int) -> ast.stmt | None:
        return self._statements.get(line)

    def first_line(self, line: int) -> int:
        """That of the statement which a line is part of."""
        return getattr(self.statement(line), "lineno", line)

    def is_between_statements(self, line: int) -> bool:
        """As a comment, a blank line or an `else:` in a block is."""
        body = getattr(self.statement(line), "body", None)
        return bool(body and line > body[0].lineno)

    def comes_before(self, stmt: ast.stmt, line: int) -> bool:
        """Whether every way to a line leads through a statement."""
        return stmt.lineno < line <= self._block_ends.get(stmt, line)

    def functions(self, line: int) -> tuple[ast.FunctionDef, ...]:
        """The innermost first."""
        return self._functions.get(line, ())

    def function(self, line: int) -> ast.FunctionDef | None:
        return next(iter(self.functions(line)), None)

    def bound_at(self, line: int) -> set[str]:
        scope = self.function(line) or self.tree
        first = self.first_line(line)
        return {
            name
            for name, statements in self.bindings(scope).items()
            if any(self.first_line(each.lineno) == first for each in statements)
        }

    def call_at(self, loc: Location, function: ast.FunctionDef) -> ast.Call | None:
        """The call of `function` in the statement there, if it is plain which that is."""
        around = self.statement(loc.line) or self.tree
        calls = [node for node in _own_nodes(around) if isinstance(node, ast.Call)]
        named = [each for each in calls if callee(each) == function.name]
        if len(named) == 1:
            return named[0]
        here = (loc.line, loc.column, loc.end_line, loc.end_column)
        for call in named or calls:
            at = locate(self.path, call)
            if (at.line, at.column, at.end_line, at.end_column) == here:
                return call
        return None


def last_name(node: ast.expr) -> str:
    """Of `f`, or of `a.b.f`."""
    return str(getattr(node, "attr", getattr(node, "id", "")))


def callee(call: ast.Call) -> str:
    """`f.specialize(...)` gives arguments to `f`."""
    match call.func:
        case ast.Attribute(value=function, attr="specialize"):
            return last_name(function)
    return last_name(call.func)


def argument(function: ast.FunctionDef, call: ast.Call, name: str) -> ast.expr | None:
    """What a call gives for a parameter, or else its default. None if that cannot be told."""
    if any(isinstance(arg, ast.Starred) for arg in call.args):
        return None
    positional = [each.arg for each in (*function.args.posonlyargs, *function.args.args)]
    args = list(call.args)
    if positional[:1] == ["self"] and isinstance(call.func, ast.Attribute):
        args.insert(0, call.func.value)
    given = dict(zip(positional, args, strict=False))
    given |= {each.arg or "**": each.value for each in call.keywords}
    if name in given or "**" in given:
        return given.get(name)
    defaults: dict[str, ast.expr | None] = dict(
        zip(positional[::-1], function.args.defaults[::-1], strict=False)
    )
    keywords = (each.arg for each in function.args.kwonlyargs)
    default = (defaults | dict(zip(keywords, function.args.kw_defaults, strict=True))).get(name)
    return default if isinstance(default, ast.Constant) else None


def assigned_value(stmt: ast.stmt, name: str) -> ast.expr | None:
    """The expression that a statement gives to `name`."""
    match stmt:
        case ast.Assign(targets=[ast.Name()]) | ast.AnnAssign(annotation=ast.Attribute(attr="let")):
            return stmt.value
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=value):
            names = [last_name(each) for each in targets]
            if name in names and all(isinstance(each, ast.Name) for each in targets):
                if isinstance(value, ast.Tuple) and len(value.elts) == len(names):
                    return value.elts[names.index(name)]
                return ast.Subscript(value, ast.Constant(names.index(name)))
    return None


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Those under a statement that are not in a statement of their own."""
    pending = [node]
    while pending:
        for child in ast.iter_child_nodes(pending.pop()):
            if not isinstance(child, ast.stmt | ast.comprehension):
                pending.append(child)
                yield child


def _bindings(scope: Scope) -> dict[str, list[ast.stmt]]:
    """For each name of a scope, the statements that bind it. A parameter's is the `def`."""
    found: dict[str, list[ast.stmt]] = {}
    if isinstance(scope, ast.FunctionDef):
        found = {param.arg: [scope] for param in parameters_of(scope)}
    pending: list[ast.AST] = list(scope.body)
    while pending:
        if isinstance(node := pending.pop(), ast.FunctionDef | ast.ClassDef):
            continue
        pending += [each for each in ast.iter_child_nodes(node) if not isinstance(each, ast.expr)]
        if isinstance(node, ast.stmt):
            for each in _own_nodes(node):
                if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store):
                    found.setdefault(each.id, []).append(node)
    return found
