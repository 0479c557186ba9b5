"""Transpiles a definition with a guard on each statement, so that one mistake hides no other."""

import ast
import re
from collections.abc import Collection

from tirx.diagnostics import TirxError
from tirx.script.parser import syntax
from tirx.script.parser.syntax import Positioned, at, hook, statement, with_
from tirx.script.parser.transpile import Transpiler

RECOVERY = "_R"
_WAITS = re.compile(
    r"sync|bar|wait|arrive|fence|shuffle|warp_|cta_|ptx|tile|func_call|launch|entry"
)


def _recovery(source: Positioned, method: str, *args: object) -> ast.Call:
    call = hook(source, method, *args)
    assert isinstance(call.func, ast.Attribute) and isinstance(call.func.value, ast.Name)
    call.func.value.id = RECOVERY
    return call


def _names(node: ast.AST) -> tuple[str, ...]:
    return tuple(sorted({part.id for part in ast.walk(node) if isinstance(part, ast.Name)}))


def _abilities(node: ast.AST) -> str:
    """What a statement might have done, had it been right, as words of `ops.UNKNOWN`."""
    words = set()
    for part in ast.walk(node):
        if isinstance(part, ast.Return | ast.Break | ast.Continue):
            words.add("jump")
        elif isinstance(part, ast.Call):
            called = ast.unparse(part.func)
            if re.search(r"device_|[Ll]aunch", called):
                words.add("launch")
            elif not re.match(r"(Tx?|tirx)\.|(range|abs|min|max|sum|len|int|float)$", called):
                words.add("anything")
            elif _WAITS.search(called) and not re.search(r"_(id|idx|dim)$", called):
                words.add("sync")
    if isinstance(node, ast.Expr) and not words and "printf" not in ast.unparse(node):
        words.add("sync")  # a statement that gives no value is there for its effect
    return " ".join(sorted(words))


class GuardedTranspiler(Transpiler):
    def function(self, fixed: Collection[str], private: bool) -> ast.FunctionDef:
        self.own_names.update(fixed)
        return super().function(fixed, private)

    def may_have_ended(self, name: str) -> bool:
        return name in self.own_names  # any assignment may have failed

    def guard(
        self, source: Positioned, body: list[ast.stmt], assigns: set[str], may: str
    ) -> ast.stmt:
        names = tuple(sorted(assigns))
        return with_(_recovery(source, "guard", names, _names(source), may), body)

    def parameter(self, param: ast.arg, stmt: ast.stmt) -> ast.stmt:
        self.own_names.add(param.arg)
        return self.guard(param, [stmt], {param.arg}, "signature")

    def header(self, kind: str, source: ast.AST, value: ast.expr, *more: object) -> ast.expr:
        thunk = syntax.thunk(value, value)
        return _recovery(value, kind, thunk, _names(source), _abilities(source), *more)

    def choice(self, node: ast.If, test: ast.expr, *cases: list[ast.stmt]) -> ast.stmt:
        names = tuple(sorted(syntax.assigned_names([node])))
        chosen = self.header("constant", node, test, names)
        sides = (
            ast.match_case(at(node, ast.MatchSingleton(side)), None, body)
            for side, body in zip((True, False), cases, strict=True)
            if body
        )
        return at(node, ast.Match(chosen, list(sides)))

    def statement(self, node: ast.stmt) -> list[ast.stmt]:
        is_compound = isinstance(node, ast.If | ast.For | ast.While | ast.With)
        depth = len(self.blocks)
        try:
            body = super().statement(node)
        except TirxError as problem:
            del self.blocks[depth:]
            found = problem.diagnostics[0]
            assert found.loc
            place = found.loc.line, found.loc.column, found.loc.end_line, found.loc.end_column
            body = [
                statement(
                    _recovery(node, "refuse", found.message, found.help, found.loc.path, place)
                )
            ]
            is_compound = False
        if is_compound or isinstance(node, ast.Pass):
            return body
        may = _abilities(node) if not isinstance(node, ast.FunctionDef | ast.ClassDef) else ""
        if isinstance(node, ast.Return) and self.returns != "return_":
            may = "result"
        elif isinstance(node, ast.AnnAssign):
            may += " declare"
        return [at(node, self.guard(node, body, syntax.assigned_names([node]), may))]
