"""Transpiles expressions. Only what Python cannot overload changes: arithmetic stays as written."""

import ast
import copy
from collections.abc import Callable, Sequence
from typing import Any

from tirx.diagnostics import TirxError, error
from tirx.script.parser.source import locate
from tirx.script.parser.syntax import Positioned, assigned_names, at, hook, hook_name, thunk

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
_LANGUAGE = ("T", "Tx", "range")
_DISPLAYS = ast.List | ast.Tuple | ast.Dict | ast.ListComp | ast.DictComp | ast.GeneratorExp
_POSITIONS = frozenset(ast.expr._attributes)
_ON_TEXT = ("print", "str", "repr", "format", "join")


def _may_be_a_format(left: ast.expr, right: ast.expr) -> bool:
    """Whether `left % right` is worth a hook. If another is one, it refuses run-time values."""
    is_string = isinstance(left, ast.JoinedStr) or isinstance(getattr(left, "value", None), str)
    return is_string or isinstance(right, ast.Tuple | ast.Dict)


def _is_users(call: ast.Call) -> bool:
    """Whether it may keep its arguments, or assign to a mutable scalar."""
    root = call.func
    while isinstance(root, (ast.Attribute, ast.Subscript)):
        root = root.value
    return not (isinstance(root, ast.Name) and root.id in _LANGUAGE)


def kept(source: ast.AST, value: Any) -> Any:
    """`value`, the transpiled `source`, where its use may come after a store."""
    match source:
        case ast.keyword(arg=str()):
            value.value = kept(source.value, value.value)
        case ast.Name(ctx=ast.Load()) if value is source:
            return hook(source, "value_", value)
        case ast.Attribute() | ast.Subscript():
            return hook(source, "value_", value)
        case ast.Call() if _is_users(source):
            return hook(source, "value_", value)
    return value


class ExprTranspiler:
    def __init__(self, path: str, may_have_ended: Callable[[str], bool]) -> None:
        self.path = path
        self.may_have_ended = may_have_ended
        self.hidden: set[str] = set()  # by the lambdas and comprehensions that we are inside
        self.users_calls = self.reads = 0  # how many have been visited

    def unsupported(self, node: Positioned, what: str, help: str = "") -> TirxError:
        message = f"{what} cannot be used in a TIRx function"
        return error("unsupported-syntax", message, locate(self.path, node), help=help)

    def visit(self, node: Any, is_consumed: bool = False) -> Any:
        """`is_consumed` says that the language takes it at once, as it does a shape."""
        if isinstance(node, ast.Name):
            is_read = isinstance(node.ctx, ast.Load) and node.id not in self.hidden
            if not (is_read and self.may_have_ended(node.id)):
                return node
            self.reads += 1
            return hook(node, "read_", node.id)
        if isinstance(node, ast.Constant):
            return node
        if isinstance(node, ast.Attribute):
            owner = self.visit(node.value)
            return (
                node if owner is node.value else at(node, ast.Attribute(owner, node.attr, node.ctx))
            )
        match node:
            case ast.BinOp(left=left, op=op, right=right) if not isinstance(op, ast.Mod):
                a, b = self.in_order([left, right])
                return node if a is left and b is right else at(node, ast.BinOp(a, op, b))
            case ast.Compare(left=left, ops=[op], comparators=[right]):
                return hook(node, _COMPARISONS[type(op)], *self.in_order([left, right]))
            case ast.Compare(left=left, comparators=[right, *rest]):
                later = (thunk(kept(each, self.visit(each)), each) for each in rest)
                first, second = self.in_order([left, right], keeps=True)
                args = [first]
                for op, operand in zip(node.ops, [second, *later], strict=True):
                    args += [hook_name(node, _COMPARISONS[type(op)]), operand]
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
                reads, params = self.reads, self.parameters(node.args)
                made = self.hiding(
                    node, {a.arg for a in ast.walk(params) if isinstance(a, ast.arg)}
                )
                made.args = params
                return hook(node, "lambda_", made) if self.reads > reads else made
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                outermost = self.visit(node.generators[0].iter)  # evaluated outside the new names
                made = self.hiding(node, assigned_names(each.target for each in node.generators))
                made.generators[0].iter = outermost
                return made
            case ast.Call():
                keeps = _is_users(node)
                made = self.parts(node, keeps)
                self.users_calls += keeps
                if getattr(node.func, "id", getattr(node.func, "attr", "")) in _ON_TEXT:
                    made.func = hook(node.func, "text_", made.func)
                return made
            case ast.JoinedStr():
                return hook(node, "string_", *map(self.visit, node.values))
            case ast.FormattedValue(conversion=conversion, format_spec=spec):
                letter = chr(conversion) if conversion > 0 else None
                value = self.visit(node.value)
                return hook(node, "field_", value, letter, self.visit(spec) if spec else "")
            case ast.BinOp(op=ast.Mod(), left=left, right=right) if _may_be_a_format(left, right):
                return hook(node, "percent_", *self.in_order([left, right], keeps=True))
        return self.parts(node, keeps=isinstance(node, _DISPLAYS) and not is_consumed)

    def lazy(self, node: ast.expr) -> ast.Lambda:
        return thunk(self.visit(node), node)

    def parameters(self, params: ast.arguments) -> ast.arguments:
        """With their default values, which are evaluated where the function is defined."""
        made = copy.copy(params)
        made.defaults = self.in_order(params.defaults, keeps=True)
        made.kw_defaults = [each and kept(each, self.visit(each)) for each in params.kw_defaults]
        return made

    def in_order(self, operands: Sequence[ast.AST], keeps: bool = False) -> list[Any]:
        """Operands that are evaluated in turn, and used at once unless their owner `keeps` them."""
        visited = [(each, self.visit(each, not keeps), self.users_calls) for each in operands]
        return [
            kept(source, value) if keeps or calls < self.users_calls else value
            for source, value, calls in visited
        ]

    def hiding(self, node: ast.expr, names: set[str]) -> Any:
        before, self.hidden = self.hidden, self.hidden | names
        made = self.parts(node, keeps=isinstance(node, _DISPLAYS))
        self.hidden = before
        return made

    def parts(self, node: ast.AST, keeps: bool) -> Any:
        """A copy of `node` with its parts transpiled; the original tree is shared."""
        made = type(node).__new__(type(node))
        vars(made).update(vars(node))
        slots: list[tuple[Any, str | int]] = []
        for name, value in vars(node).items():
            if isinstance(value, list):
                setattr(made, name, items := list(value))
                slots += [(items, at) for at, item in enumerate(value) if isinstance(item, ast.AST)]
            elif name in _POSITIONS:
                continue
            elif name == "func" or (name == "value" and isinstance(node, ast.Subscript)):
                setattr(made, name, self.visit(value))
            elif isinstance(value, ast.AST) and value._fields:
                slots.append((vars(made), name))
        new = self.in_order([owner[key] for owner, key in slots], keeps)
        for (owner, key), value in zip(slots, new, strict=True):
            owner[key] = value
        return made
