"""Transpiles expressions. Only what Python cannot overload changes: arithmetic stays as written."""

import ast
from collections.abc import Callable
from typing import Any

from tirx.diagnostics import TirxError, error
from tirx.script.parser.source import locate
from tirx.script.parser.syntax import Positioned, assigned_names, hook, hook_name, thunk

_COMPARISONS = {
    ast.Lt: "lt_",
    ast.LtE: "le_",
    ast.Gt: "gt_",
    ast.GtE: "ge_",
    ast.Eq: "eq_",
    ast.NotEq: "ne_",
    ast.Is: "is_",
    ast.IsNot: "is_not_",
    ast.In: "in_",
    ast.NotIn: "not_in_",
}


class ExprTranspiler:
    def __init__(self, path: str, may_have_ended: Callable[[str], bool]) -> None:
        self.path = path
        self.may_have_ended = may_have_ended
        self.hidden: set[str] = set()  # by the lambdas and comprehensions that we are inside

    def unsupported(self, node: Positioned, what: str, help: str = "") -> TirxError:
        message = f"{what} cannot be used in a TIRx function"
        return error("unsupported-syntax", message, locate(self.path, node), help=help)

    def visit(self, node: Any) -> Any:
        match node:
            case ast.Name(id=name, ctx=ast.Load()) if name not in self.hidden:
                return hook(node, "read_", name) if self.may_have_ended(name) else node
            case ast.Name() | ast.Constant():
                return node
            case ast.Compare(left=left, ops=[op], comparators=[right]):
                return hook(node, _COMPARISONS[type(op)], self.visit(left), self.visit(right))
            case ast.Compare():
                args = [self.visit(node.left)]
                for op, right in zip(node.ops, node.comparators, strict=True):
                    args += [hook_name(node, _COMPARISONS[type(op)]), self.visit(right)]
                return hook(node, "chain_", *args)
            case ast.BoolOp(values=[first, *rest]):
                name = "and_" if isinstance(node.op, ast.And) else "or_"
                return hook(node, name, self.visit(first), *[self.lazy(part) for part in rest])
            case ast.UnaryOp(op=ast.Not()):
                return hook(node, "not_", self.visit(node.operand))
            case ast.IfExp():
                sides = self.lazy(node.body), self.lazy(node.orelse)
                return hook(node, "if_then_else_", self.visit(node.test), *sides)
            case ast.NamedExpr():
                raise self.unsupported(node, "`:=`", "assign the name on a line of its own")
            case ast.Yield() | ast.YieldFrom() | ast.Await():
                raise self.unsupported(node, "`yield` or `await`")
            case ast.Lambda():
                return self.hiding(
                    node, {a.arg for a in ast.walk(node.args) if isinstance(a, ast.arg)}
                )
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                outermost = self.visit(node.generators[0].iter)  # evaluated outside the new names
                made = self.hiding(node, assigned_names(each.target for each in node.generators))
                made.generators[0].iter = outermost
                return made
        return self.parts(node)

    def lazy(self, node: ast.expr) -> ast.Lambda:
        return thunk(self.visit(node), node)

    def hiding(self, node: ast.expr, names: set[str]) -> Any:
        before, self.hidden = self.hidden, self.hidden | names
        made = self.parts(node)
        self.hidden = before
        return made

    def parts(self, node: ast.AST) -> Any:
        """A copy of `node` with its parts transpiled; the original tree is shared."""
        made = type(node).__new__(type(node))
        vars(made).update(vars(node))
        for name, value in vars(node).items():
            if isinstance(value, list):
                setattr(made, name, [self.visit(v) if isinstance(v, ast.AST) else v for v in value])
            elif isinstance(value, ast.AST) and value._fields:
                setattr(made, name, self.visit(value))
        return made
