"""Rewrites a definition into a builder program: plain Python that calls the protocol's hooks."""

import ast
import copy
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count

from tirx.diagnostics.location import whole_line
from tirx.ir import VOID
from tirx.script.parser import syntax
from tirx.script.parser.expressions import ExprTranspiler, kept
from tirx.script.parser.source import Definition
from tirx.script.parser.syntax import Positioned, assign, at, hook, load, statement, with_

ENTRY = "_build"
# CPython allows 20 nested blocks in a function, and each level of ours takes up to two.
_LEVELS_PER_FUNCTION = 7


def is_constexpr(param: ast.arg) -> bool:
    return param.annotation is not None and ast.unparse(param.annotation).endswith("constexpr")


def _spelling(node: ast.expr) -> str:
    return node.id if isinstance(node, ast.Name) else ast.unparse(node)


@dataclass(eq=False)
class _Block:
    loop_assigns: set[str] = field(default_factory=set)  # empty unless this is a loop's body


class Transpiler:
    def __init__(self, definition: Definition, returns: str = "return_") -> None:
        self.definition, self.returns = definition, returns  # the hook for a `return`
        self.exprs = ExprTranspiler(definition.path, self.may_have_ended)
        self.expr: Callable[[ast.expr], ast.expr] = self.exprs.visit
        self.own_names = syntax.assigned_names(definition.node.body)
        self.blocks = [_Block()]
        self.last_assigned_in: dict[str, _Block] = {}
        self.serial = count()
        self.scalars: set[str] = set()  # each read of one is a load, with a location of its own

    def may_have_ended(self, name: str) -> bool:
        """Whether Python's variable may differ from the script's binding at this point."""
        if name not in self.own_names:
            return False
        if name in self.scalars:
            return True
        for block in reversed(self.blocks):
            if block is self.last_assigned_in.get(name):
                return False
            if name in block.loop_assigns:
                return True
        return True

    def set_name(self, source: Positioned, name: str, value: ast.expr) -> ast.stmt:
        self.last_assigned_in[name] = self.blocks[-1]
        return assign(source, name, value)

    def function(self, fixed: Collection[str], private: bool) -> ast.FunctionDef:
        """A function named `ENTRY` that builds the definition under the current builder.

        It takes the value of each `fixed` parameter.
        """
        node = self.definition.node
        head = at(node, ast.Pass())
        line = whole_line(self.definition.path, node.lineno)
        head.end_lineno = node.lineno
        head.end_col_offset = max(line.end_column - 1, node.col_offset)
        body: list[ast.stmt] = [statement(hook(head, "func_name_", node.name))]
        for name, dtype in self.definition.sizes:
            body.append(self.set_name(head, name, hook(head, "size_", name, dtype)))
        for name in fixed:
            body.append(self.set_name(head, name, hook(head, "constant_", name, load(head, name))))
        body += self.parameters(node.args, fixed)
        if node.returns:
            body.append(statement(hook(node.returns, "func_ret_type_", self.expr(node.returns))))
        body += self.statements(node.body)
        frame = hook(head, "function_", **({"private": True} if private else {}))
        del self.exprs, self.expr  # a cycle, which would keep the tree until a collection
        return syntax.function(head, ENTRY, [with_(frame, body)], fixed)

    def inline(self) -> ast.FunctionDef:
        """A function named `ENTRY` that takes the arguments, and expands the definition."""
        node, args = self.definition.node, self.definition.node.args
        params = [*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg]
        names = [param.arg for param in params if param]
        body = [
            self.set_name(p, p.arg, hook(p, "inline_arg_", p.arg, load(p, p.arg)))
            for p in params
            if p
        ]
        return syntax.function(node, ENTRY, body + self.statements(node.body), names)

    def parameters(self, args: ast.arguments, fixed: Collection[str]) -> Iterator[ast.stmt]:
        params = [*args.posonlyargs, *args.args, *args.kwonlyargs]
        defaults = [*args.defaults, *args.kw_defaults]
        optional = zip(params[len(params) - len(defaults) :], defaults, strict=True)
        for extra in (args.vararg, args.kwarg, *(d for p, d in optional if p.arg not in fixed)):
            if extra is not None and not (isinstance(extra, ast.Constant) and extra.value is None):
                raise self.exprs.unsupported(extra, "a default value, `*args` or `**kwargs`")
        # A parameter that is fixed but is no constant is absent: it keeps its place, as None.
        absent = [p for p in params if p.arg in fixed and not is_constexpr(p)]
        params = [param for param in params if param.arg not in fixed or param in absent]
        # A scalar that a shape mentions must exist before that shape, even if it comes later.
        if sizes := [p for p in params if not isinstance(p.annotation, ast.Call)]:
            parts = (part for p in params if p.annotation for part in ast.walk(p.annotation))
            mentioned = {part.id for part in parts if isinstance(part, ast.Name)}
            sizes = [p for p in sizes if p.arg in mentioned]
        for param in sizes:
            ty = param.annotation and self.expr(param.annotation)
            yield self.parameter(
                param, self.set_name(param, param.arg, hook(param, "size_", param.arg, ty))
            )
        for param in params:
            ty = load(param, param.arg) if param in sizes else param.annotation
            ty = at(param, ast.Constant(str(VOID))) if param in absent else ty
            declared = hook(param, "arg_", param.arg, ty and self.expr(ty))
            yield self.parameter(param, self.set_name(param, param.arg, declared))

    def parameter(self, param: ast.arg, stmt: ast.stmt) -> ast.stmt:
        """This and `header` are where a subclass puts its guards."""
        return stmt

    def header(self, kind: str, source: ast.expr, value: ast.expr, *more: object) -> ast.expr:
        return value

    def statements(self, stmts: list[ast.stmt]) -> list[ast.stmt]:
        return [new for stmt in stmts for new in self.statement(stmt)]

    @contextmanager
    def block(self, loop: ast.stmt | None = None) -> Iterator[None]:
        self.blocks.append(_Block(syntax.assigned_names([loop] if loop else [])))
        yield
        self.blocks.pop()

    def body(self, stmts: list[ast.stmt]) -> list[ast.stmt]:
        """The statements of the innermost block, moved into a function if it is nested deep."""
        if len(self.blocks) % _LEVELS_PER_FUNCTION:
            return self.statements(stmts)
        for name in syntax.assigned_names(stmts):  # they are new variables in there
            self.last_assigned_in.pop(name, None)
        with self.block():
            inner = self.statements(stmts)
        whole, name = syntax.spanning(stmts[0], stmts[-1]), f"_block{next(self.serial)}"
        call = at(whole, ast.Call(load(whole, name), [], []))
        return [syntax.function(whole, name, inner), statement(call)]

    def nested(self, stmts: list[ast.stmt]) -> list[ast.stmt]:
        with self.block():
            return self.body(stmts) if stmts else []

    def statement(self, node: ast.stmt) -> list[ast.stmt]:
        match node:
            case ast.Assign(targets=[target]):
                value, calls = self.expr(node.value), self.exprs.users_calls
                stores = self.store(node, target, value)
                if self.exprs.users_calls > calls:  # as in `A[bump()] = state.count`
                    stores = self.store(node, target, kept(node.value, value))
                if getattr(getattr(node.value, "func", None), "attr", "").endswith("_scalar"):
                    self.scalars |= syntax.assigned_names([target])
                return stores
            case ast.Assign():
                held, name = self.temporary(node, kept(node.value, self.expr(node.value)))
                return [
                    held,
                    *(s for t in node.targets for s in self.store(node, t, load(node, name))),
                ]
            case ast.AugAssign():
                return self.update(node)
            case ast.AnnAssign(target=ast.Name(id=name)):
                given = [self.expr(node.value)] if node.value else []
                declare = hook(
                    node, "declare_", self.annotation(node.annotation), *given, name=name
                )
                self.scalars.add(name)
                return [self.set_name(node, name, declare)]
            case ast.Expr():
                return [statement(hook(node, "emit_", self.expr(node.value)))]
            case ast.If():
                return [self.branch(node)]
            case ast.For(orelse=[first, *_]) | ast.While(orelse=[first, *_]):
                raise self.exprs.unsupported(first, "a loop's `else`")
            case ast.For():
                return [self.loop(node)]
            case ast.While():
                with self.block(node):
                    test = syntax.thunk(
                        self.header("test", node.test, self.expr(node.test)), node.test
                    )
                    frame = hook(syntax.spanning(node, node.test), "while_", test)
                    return [with_(frame, self.body(node.body))]
            case ast.With():
                return [self.region(node)]
            case ast.Break() | ast.Continue():
                return [statement(hook(node, f"{type(node).__name__.lower()}_"))]
            case ast.Return():
                result = node.value and kept(node.value, self.expr(node.value))
                return [statement(hook(node, self.returns, result))]
            case ast.Assert():
                is_plain = node.msg is None or isinstance(node.msg, ast.Constant)
                message = [node.msg if is_plain else self.exprs.lazy(node.msg)] if node.msg else []
                return [statement(hook(node, "assert_", self.expr(node.test), *message))]
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                if isinstance(node, ast.FunctionDef):
                    node = copy.copy(node)
                    node.args = self.exprs.parameters(node.args)
                return [
                    node,
                    self.set_name(node, name, hook(node, "bind_", load(node, name), name=name)),
                ]
            case ast.Nonlocal():  # an inline function can store to the scalars around it anyway
                return [at(node, ast.Pass())]
            case ast.Pass() | ast.Import() | ast.ImportFrom():
                return [node]
        raise self.exprs.unsupported(node, "this kind of statement")

    def annotation(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Subscript):
            return hook(node, "annotation_", self.expr(node.value), self.key(node.slice))
        return self.expr(node)

    def key(self, node: ast.expr) -> ast.expr:
        """A subscript as a plain value: `a:b` is valid syntax only inside brackets."""
        if isinstance(node, ast.Tuple):
            if not any(isinstance(part, ast.Slice) for part in node.elts):
                return at(node, ast.Tuple(self.exprs.in_order(node.elts), ast.Load()))
            return at(node, ast.Tuple([self.key(part) for part in node.elts], ast.Load()))
        if isinstance(node, ast.Slice):
            ends = (node.lower, node.upper, node.step)
            return hook(node, "slice_", *[end and self.expr(end) for end in ends])
        return self.expr(node)

    def temporary(self, source: Positioned, value: ast.expr) -> tuple[ast.stmt, str]:
        name = f"_value{next(self.serial)}"
        return assign(source, name, value), name

    def store(self, stmt: Positioned, target: ast.expr, value: ast.expr) -> list[ast.stmt]:
        match target:
            case ast.Name(id=name):
                return [self.set_name(stmt, name, hook(stmt, "bind_", value, name=name))]
            case ast.Subscript():
                place = {"target": self.expr(target.value), "key": self.key(target.slice)}
                return [statement(hook(stmt, "setitem_", value=value, **place))]
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                names = tuple(part.id if isinstance(part, ast.Name) else None for part in parts)
                held, name = self.temporary(stmt, hook(stmt, "unpack_", value, names))
                out = [held]
                for position, part in enumerate(parts):
                    index = at(stmt, ast.Constant(position))
                    item = at(stmt, ast.Subscript(load(stmt, name), index, ast.Load()))
                    out += self.store(stmt, part, item)
                return out
            case ast.Attribute():
                owner = self.expr(target.value)
                return [
                    statement(hook(stmt, "setattr_", value=value, target=owner, name=target.attr))
                ]
        raise self.exprs.unsupported(target, "this kind of assignment")

    def update(self, node: ast.AugAssign) -> list[ast.stmt]:
        """The target's parts are evaluated once, for both the load and the store."""
        target, before = copy.copy(node.target), []

        def once(source: ast.expr, value: ast.expr) -> ast.expr:
            held, name = self.temporary(source, value)
            before.append(held)
            return load(source, name)

        if isinstance(target, ast.Subscript | ast.Attribute):
            if not isinstance(target.value, ast.Name):
                target.value = once(target.value, self.expr(target.value))
            if isinstance(target, ast.Subscript):
                target.slice = once(target, kept(target.slice, self.key(target.slice)))
        old = at(target, type(target)(**{**dict(ast.iter_fields(target)), "ctx": ast.Load()}))
        value = self.expr(at(node, ast.BinOp(old, node.op, node.value)))
        return [*before, *self.store(node, target, value)]

    def branch(self, node: ast.If) -> ast.stmt:
        head, test = syntax.spanning(node, node.test), self.expr(node.test)
        then_case, else_case = self.nested(node.body), self.nested(node.orelse)
        match node.test:
            case ast.Call(func=ast.Attribute(attr="constexpr") | ast.Name(id="constexpr")):
                return self.choice(node, test, then_case, else_case)
        cases: list[ast.stmt] = [with_(hook(head, "then_"), then_case)]
        if else_case:
            cases.append(with_(hook(head, "else_"), else_case))
        return with_(hook(head, "if_", self.header("test", node.test, test)), cases)

    def choice(self, node: ast.If, test: ast.expr, *cases: list[ast.stmt]) -> ast.stmt:
        return at(syntax.spanning(node, node.test), ast.If(test, cases[0], cases[1]))

    def loop(self, node: ast.For) -> ast.stmt:
        iterable = self.expr(node.iter)
        match iterable:
            case ast.Call(func=ast.Name(id="range")):
                iterable.func = syntax.hook_name(iterable, "range_")
        targets = getattr(node.target, "elts", [node.target])
        plain = [each.value if isinstance(each, ast.Starred) else each for each in targets]
        if not all(isinstance(target, ast.Name) for target in plain):
            raise self.exprs.unsupported(node.target, "a loop target that is not a name")
        names, spelt = tuple(map(_spelling, plain)), tuple(map(_spelling, targets))
        written = names[0] if isinstance(node.target, ast.Name) else spelt
        frame: ast.expr = hook(syntax.spanning(node, node.iter), "for_", iterable, names=written)
        frame = self.header("loop", node.iter, frame, written)
        with self.block(node):
            self.last_assigned_in.update(dict.fromkeys(names, self.blocks[-1]))
            return with_(frame, self.body(node.body), node.target)

    def region(self, node: ast.With) -> ast.stmt:
        first, *rest = node.items
        frame = self.header("region", first.context_expr, self.expr(first.context_expr))
        body = node.body
        if rest:
            body = [at(node, ast.With(rest, body))]
        with self.block():
            if (target := first.optional_vars) is None:
                return with_(frame, self.body(body))
            name = f"_value{next(self.serial)}"
            named = self.store(target, target, load(target, name))
            return with_(frame, named + self.body(body), at(target, ast.Name(name, ast.Store())))
