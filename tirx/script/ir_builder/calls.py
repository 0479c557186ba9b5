"""Calls of other functions, and operators that are defined by the statements they stand for."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import wraps
from itertools import count
from typing import Any

from tirx import ir
from tirx.diagnostics import error
from tirx.diagnostics.collection import FollowOn
from tirx.ir import VOID, Effect, Expr
from tirx.ir.function import BROKEN, renaming_callees
from tirx.ir.node import defined_vars, set_field
from tirx.ir.ops import INVOKE, POINTER_CAST
from tirx.script import registry
from tirx.script.ir_builder.builder import capture, folded, is_building, is_classic, perform
from tirx.script.ir_builder.frames import function_frame
from tirx.script.ir_builder.storage import decl_tensor


@dataclass(frozen=True)
class FunctionRef:
    """What `Module.name` evaluates to inside that module. `build` gives the function."""

    name: str
    build: Callable[[], ir.Function]

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return invoke(self, *args, **keywords)


def callee(target: object) -> tuple[ir.FunctionName, ir.Function]:
    """A function and the name that it goes by. One from outside the module is brought along."""
    function = target.build() if isinstance(target, FunctionRef) else target
    if isinstance(function, ir.Function) and BROKEN in function.attrs:
        raise FollowOn
    if isinstance(target, FunctionRef):
        return ir.FunctionName(target.name), target.build()
    if not isinstance(target, ir.Function):
        raise error("bad-call", f"a `@T.function` is needed here, not a `{type(target).__name__}`")
    if not is_building():
        message = f"`{target.name}` is a TIRx function, so Python cannot run it"
        raise error("bad-call", message, help=f"use `tirx.run({target.name}, ...)`")
    frame, names = function_frame(), dict[str, str]()
    for function in (*target.helpers, target):
        if function not in frame.helpers:
            taken = {frame.name, *(each.name for each in frame.helpers.values())}
            choices = (function.name + f"_{n}" * bool(n) for n in count())
            name = next(each for each in choices if each not in taken)
            frame.helpers[function] = renaming_callees(function, names).replace(
                name=name, helpers=()
            )
        names[function.name] = frame.helpers[function].name
    return ir.FunctionName(frame.helpers[target].name), target


def argument(function: ir.Function, param: ir.Var, value: Any) -> Expr:
    if isinstance(param.ty, ir.DType):
        return ir.convert(value, param.ty)
    given = value if isinstance(value, Expr) else ir.as_expr(value)
    if isinstance(param.ty, ir.PointerType):
        given = given.data if isinstance(given, ir.Tensor) else given
        if isinstance(given.ty, ir.PointerType) and param.dtype == "uint8" != given.dtype:
            # A bare `T.handle` takes any pointer.
            given = ir.Call(POINTER_CAST, (given,), replace(given.ty, element=param.dtype))
        fits = given.ty == param.ty
    else:
        if is_classic() and isinstance(given.ty, ir.PointerType) and not ir.free_vars(param.ty):
            given = decl_tensor(given, ty_args=[param.ty])  # there, a buffer is passed as `A.data`
        fits = isinstance(given, ir.Tensor) and _fits(given.ty, param.ty)
    if not fits:
        got, want = (_written(each.ty) for each in (given, param))
        message = f"`{param}` of `{function.name}` is {want}, not {got}"
        raise error("type-mismatch", message, related=[(param.loc, "declared here")])
    return given


def _written(ty: object) -> str:
    if isinstance(ty, ir.PointerType):
        return f"a pointer to {ty.element} in {ty.scope} memory"
    return f"`{ty}`"


def _fits(given: ir.TensorType, wanted: ir.TensorType) -> bool:
    same = (given.element, given.scope, len(given.shape)) == (
        wanted.element,
        wanted.scope,
        len(wanted.shape),
    )
    fixed = ((a, b) for a, b in zip(given.shape, wanted.shape, strict=False))
    sizes = all(
        a.value == b.value
        for a, b in fixed
        if isinstance(a, ir.IntImm) and isinstance(b, ir.IntImm)
    )
    return same and sizes and ir.structural_equal(given.layout, wanted.layout, map_free_vars=True)


def invoke(target: object, /, *args: Any, **keywords: Any) -> Expr | ir.Stmt:
    name, function = callee(target)
    names = [param.name for param in function.params]
    if len(args) > len(names) or sorted(keywords) != sorted(names[len(args) :]):
        message = f"`{function.name}` takes ({', '.join(names)})"
        raise error("bad-call", message, related=[(function.loc, "defined here")])
    values = (*args, *(keywords[each] for each in names[len(args) :]))
    operands = (argument(function, *pair) for pair in zip(function.params, values, strict=True))
    call = ir.Call(INVOKE, (name, *operands), function.returns)
    return perform(call) if function.returns is VOID else call


ir.Function.CALL = invoke


@dataclass(frozen=True, eq=False, repr=False)
class DefinedOp(ir.Op):
    definition: Callable[..., Any] = field(kw_only=True)

    def expand(self, args: tuple[Expr, ...]) -> tuple[ir.SeqStmt, Expr | None]:
        """The statements that a call stands for, and its value."""
        values = [arg.value if isinstance(arg, ir.StringImm) else arg for arg in args]
        body, result = capture(lambda: self.definition(*values), is_script=True)
        for stmt in ir.statements(body):
            for var in defined_vars(stmt):
                set_field(var, "name", var.name or self.name.rpartition(".")[2])
        return body, None if result is None or isinstance(result, ir.Stmt) else ir.as_expr(result)


def defined_op(name: str, namespace: str = "T.", effects: int = 0) -> Callable[[Any], Any]:
    def define(definition: Callable[..., Any]) -> Callable[..., Any]:
        everything = effects | Effect.PINNED | Effect.EXPANDS
        op = DefinedOp(
            name,
            everything,
            namespace=namespace,
            expanded_by="expand_operators",
            definition=definition,
        )
        signature = inspect.signature(definition)

        @wraps(definition)
        def construct(*args: Any, **keywords: Any) -> Expr | ir.Stmt:
            try:
                given = signature.bind(*args, **keywords)
            except TypeError as problem:
                raise error("bad-call", f"in this call of `{op}`: {problem}") from None
            given.apply_defaults()
            operands = tuple(
                ir.StringImm(a) if isinstance(a, str) else folded(ir.as_expr(a)) for a in given.args
            )
            # Trying it finds the result's type, and a wrong operand while its line is at hand.
            if (result := op.expand(operands)[1]) is None:
                return perform(ir.Call(op, operands, VOID))
            if isinstance(result.ty, ir.TensorType):
                raise error(
                    "type-mismatch", f"`{op}` must give a number or a pointer, not a tensor"
                )
            return ir.Call(op, operands, result.ty)

        return construct

    return define


def operator(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Define an operator called `namespace.name` by builder code, as `T.function.builder` takes.

    A call stays one node, printed under that name, until the `expand_operators` pass.
    """
    namespace, _, local = str(name).partition(".")
    if not (namespace.isidentifier() and local.isidentifier()) or namespace in ("T", "Module"):
        raise error("bad-call", 'an operator is named as "my_ext.cmul" is')

    def define(definition: Callable[..., Any]) -> Callable[..., Any]:
        construct: Callable[..., Any] = defined_op(local, f"{namespace}.")(definition)
        setattr(registry.extensions[namespace], local, construct)
        return construct

    return define
