"""The hooks that the parser emits, one for each syntax form, as TIRx defines them.

The parser knows nothing else about the language: a variant is a namespace with some of these
names, given to `register`.
"""

import copy
import operator
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from numbers import Integral, Real
from types import NoneType, SimpleNamespace
from typing import Any, get_args

from tirx import ir
from tirx.diagnostics import caller_location, error, nearest
from tirx.diagnostics.location import building_location, variant_hooks
from tirx.ir import INT32, Effect, Expr, operators
from tirx.ir.dtype import TENSOR_MAP
from tirx.ir.expr import Region
from tirx.ir.node import set_field
from tirx.script.ir_builder import control, frames, storage, text, views
from tirx.script.ir_builder.builder import (
    Frame,
    as_scalar,
    check_containers,
    current_builder,
    current_frame,
    emit,
    named,
    splice,
)
from tirx.script.ir_builder.choices import choose, conditionally, force, short_circuit
from tirx.script.ir_builder.containers import CONTAINER
from tirx.script.ir_builder.mutables import adopt, as_value, is_new_scalar, kept_as, stores_to
from tirx.script.ir_builder.scopes import Binding

slice_ = slice
value_ = as_value  # an operand that is kept for later
range_ = control.serial
function_ = frames.FunctionFrame
if_ = frames.IfFrame
while_ = frames.WhileFrame
# An f-string and its fields, `%` on a string, and a function such as `print`.
string_, field_, percent_, text_ = text.concatenated, text.field, text.percent, text.counterpart


_variants: dict[str, Any] = {}


def register(name: str, namespace: object) -> None:
    """Make a language variant, for `@T.function(variant=name)`. Hooks that it lacks are ours."""
    ours = {hook: value for hook, value in globals().items() if re.fullmatch(r"[a-z]\w*_", hook)}
    own = [hook for hook in dir(namespace) if re.fullmatch(r"[a-z]\w*_", hook)]
    for hook in own:
        if hook not in ours:
            raise error("bad-call", f"the parser has no hook `{hook}`", help=nearest(hook, ours))
        if code := getattr(getattr(namespace, hook), "__code__", None):
            variant_hooks[id(code)] = code
    _variants[name] = SimpleNamespace(**ours | {hook: getattr(namespace, hook) for hook in own})


def hooks_of(variant: str | None) -> Any:
    if variant is not None and variant not in _variants:
        message = f"no language variant is called `{variant}`"
        raise error("bad-call", message, help=nearest(str(variant), _variants))
    return sys.modules[__name__] if variant is None else _variants[variant]


def func_ret_type_(annotation: Any) -> None:
    if annotation is not None and annotation is not ir.VOID:
        frames.function_frame().returns = ir.as_dtype(annotation)


def constant_(name: str, value: Any) -> Any:
    """A build-time parameter."""
    return _name(name, value)


def func_name_(name: str) -> None:
    frames.function_frame().name = name


def size_(name: str, dtype: Any) -> Any:
    """Declare a scalar that the parameters' shapes mention."""
    return _name(name, storage.dynamic(name, dtype))


def _is_tensor_map(ty: object) -> bool:
    return ty is TENSOR_MAP or (isinstance(ty, ir.PointerType) and ty.element is TENSOR_MAP)


def arg_(name: str, annotation: Any) -> Any:
    """Declare the next parameter."""
    is_private = frames.function_frame().attrs.get("tirx.private")
    annotation = next((each for each in get_args(annotation) if each is not NoneType), annotation)
    annotation = storage.as_type(annotation)
    if isinstance(annotation, str) and annotation == ir.VOID:
        frames.function_frame().params.append(ir.Var(name, ir.VOID))
        return _name(name, None)
    if _is_tensor_map(annotation):
        annotation = ir.TensorType((), TENSOR_MAP)
    if isinstance(annotation, ir.TensorType):
        if annotation.scope != "global" and not is_private:
            raise error("type-mismatch", f"a parameter is in global memory, not {annotation.scope}")
        var: ir.Var = ir.Tensor(name, annotation)
    elif isinstance(annotation, ir.Var):
        var = annotation
    elif isinstance(annotation, ir.PointerType):
        var = ir.Var(name, annotation)
    elif isinstance(annotation, str) and (is_private or ir.as_dtype(annotation).lanes == 1):
        var = ir.Var(name, ir.as_dtype(annotation))
    else:
        hint = "annotate it with `T.Tensor(shape, dtype)`, or with a type such as `T.int32`"
        raise error("type-mismatch", f"the parameter `{name}` needs a TIRx type", help=hint)
    frames.function_frame().params.append(var)
    return _name(name, var)


def inline_arg_(name: str, value: Any) -> Any:
    """A parameter of an inline function. An element can still be used as a destination."""
    if isinstance(value, Expr) and value.effects & Effect.VISIBLE:
        value = value if isinstance(value, ir.TensorLoad) else named(name, value)
    return _name(name, kept_as(name, value) if isinstance(value, CONTAINER) else value)


class InlineReturn(BaseException):
    """Leaves an inline function's builder program, with its value."""


def inline_return_(value: Any = None) -> None:
    if not current_frame().is_expanding:
        hint = "declare a mutable scalar, assign it in each branch, and return it at the end"
        message = "an inline function cannot return from inside a run-time branch or loop"
        raise error("unsupported-syntax", message, help=hint)
    raise InlineReturn(value)


def _name(name: str, value: Any) -> Any:
    current_frame().scope.bind(name, Binding(value, caller_location()))
    return value


def _bind_value(name: str, value: object) -> ir.Var:
    expr = ir.as_expr(value)
    if not isinstance(value, Expr) and expr.dtype.is_int and expr.ty is not INT32:
        hint = f"give it a type, as in `T.{expr.dtype}({value})`"
        raise error("literal-overflow", f"{value} does not fit int32", help=hint)
    return named(name, expr)


def is_mutable(name: str) -> bool:
    """Whether assigning to `name` here would be a store."""
    return bool((known := current_frame().scope.find(name)) and known.mutable)


def bind_(value: Any, name: str) -> Any:
    """`name = value`: a store if `name` is a mutable scalar, else a new binding."""
    if isinstance(value, frames.RegionFrame):  # `T.launch_thread` takes the rest of the block
        value.closes_with_parent, value = True, value.__enter__()
    scope = current_frame().scope
    if is_new_scalar(value):
        set_field(value.tensor, "name", name)
        scope.bind(name, Binding(value.tensor, value.loc, mutable=True))
        return as_scalar(value)
    if isinstance(value, ir.Stmt):
        raise error("bad-call", f"this gives no value to assign to `{name}`")
    if isinstance(value, ir.Tensor) or (isinstance(value, ir.Var) and not value.name):
        set_field(value, "name", value.name or name)
    elif isinstance(value, Expr | Real):
        if (known := scope.find(name)) and known.mutable:
            scope.bind(name, known)
            storage.assign(cell := known.value[()], value)
            return as_scalar(cell)
        if isinstance(value, Expr | Integral):  # a float stays Python's, with all of its digits
            value = _bind_value(name, value)
    else:
        value = kept_as(name, value)
    return _name(name, value)


@dataclass(frozen=True)
class Let:
    """The annotation of an immutable binding: `x: T.let`, or `x: T.let[T.int32]`."""

    dtype: ir.DType | ir.PointerType | None = None

    def __getitem__(self, dtype: object) -> "Let":
        dtype = storage.as_type(dtype)
        return Let(dtype if isinstance(dtype, ir.PointerType) else ir.as_dtype(dtype))


def annotation_(base: Any, key: Any) -> Any:
    """`base[key]` in an annotation, where `T.float32[4]` is a local array."""
    return storage.Tensor(key, base, "local") if isinstance(base, ir.DType) else base[key]


def declare_(annotation: Any, *value: Any, name: str) -> Any:
    """`name: annotation`, or `name: annotation = value`."""
    if isinstance(annotation, Let) and value:
        wanted, given = annotation.dtype, value[0]
        if isinstance(wanted, ir.PointerType):
            if _is_tensor_map(wanted) and isinstance(given, ir.Tensor):
                return bind_(given, name)
            return _name(name, named(name, storage.as_pointer(given)))
        if wanted and isinstance(given, Expr) and given.ty is not wanted:
            message = f"`{name}` is declared {wanted}, but its value is {given.dtype}"
            raise error("type-mismatch", message, help=f"convert it with `T.{wanted}(...)`")
        return _name(name, _bind_value(name, wanted(given) if wanted else given))
    if isinstance(annotation, ir.TensorType) and not value:
        return bind_(storage.alloc_tensor(ty_args=[annotation]), name)
    if isinstance(annotation, ir.DType):
        return bind_(storage.local_scalar(annotation, *value), name)
    hint = "write `x: T.int32 = 0`, `x: T.let = 0` or `x: T.int32[4]`"
    raise error("type-mismatch", f"`{name}` cannot be declared like this", help=hint)


def read_(name: str) -> Any:
    """A read of `name` where Python's own variable may hold a binding that has ended."""
    if binding := current_frame().scope.read(name):
        return binding.value[()] if binding.mutable else binding.value
    caller = sys._getframe(1)
    for names in (caller.f_globals, caller.f_builtins):
        if name in names:
            return names[name]
    raise error("undefined-name", f"`{name}` is read before it is assigned")


def lambda_(function: Callable[..., Any]) -> Callable[..., Any]:
    """A lambda reads the names around it, wherever it is called."""
    home = current_frame().scope

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        frame = current_frame()
        outside, frame.scope = frame.scope, home
        try:
            return function(*args, **keywords)
        finally:
            frame.scope = outside

    return call


def unpack_(value: Any, names: tuple[str | None, ...]) -> tuple[Any, ...]:
    """The right side of `a, b = value`. A target that is not a plain name is None in `names`."""
    if isinstance(value, Expr):
        raise error("type-mismatch", f"`{value}` is one value, not {len(names)}")
    items = tuple(map(value_, value))
    if len(items) != len(names):
        raise error("type-mismatch", f"{len(items)} values cannot go into {len(names)} targets")
    return items


def setitem_(value: Any, target: Any, key: Any) -> None:
    """`target[key] = value`: a store if that is an element, or holds a mutable scalar."""
    if isinstance(target, ir.Tensor):
        place = target[key]
        storage.assign(views.as_vector(place) if isinstance(place, Region) else place, value)
        return
    held = None
    if isinstance(target, list | dict):
        held = target.get(key) if isinstance(target, dict) else target[key]
    if stores_to(held, value):
        storage.assign(held, value)
        return
    target[key] = value_(value)
    if is_new_scalar(value):
        adopt("item", target)
    check_containers()


def setattr_(value: Any, target: Any, name: str) -> None:
    """`target.name = value`: a store if that holds a mutable scalar."""
    held = getattr(target, name, None)
    if stores_to(held, value):
        storage.assign(held, value)
        return
    if is_new_scalar(value) or isinstance(value, ir.Tensor):
        tensor: Any = getattr(value, "tensor", value)
        set_field(tensor, "name", tensor.name or name)
    elif held is not None and current_frame().depth:
        message = f"this sets `{name}` once, while the function is built, not each time it runs"
        hint = f"make it a mutable scalar first: `self.{name} = T.local_scalar(...)`"
        raise error("bad-assignment", message, help=hint)
    elif isinstance(value, Expr) and value.effects & Effect.PINNED:
        value = named(name, value)
    elif isinstance(value, CONTAINER):
        value = kept_as(name, value)
    setattr(target, name, value)


def emit_(value: Any) -> None:
    """An expression statement."""
    if isinstance(value, frames.RegionFrame):
        value.__enter__()
        value.closes_with_parent = True
    elif isinstance(value, Expr) and not isinstance(value, ir.Tensor):
        control.evaluate(value)
    elif isinstance(value, Frame) or callable(value):
        hint = "a call needs its parentheses, and a loop its `for`"
        raise error("bad-call", "this statement does nothing", help=hint)
    elif value is None:  # as of `items.append(x)`
        check_containers()


def for_(iterable: Any, names: str | tuple[str, ...]) -> frames.ForFrame:
    if not isinstance(iterable, frames.ForFrame):
        raise error(
            "unsupported-syntax",
            f"a `for` runs in the kernel, so it cannot go over a `{type(iterable).__name__}`",
            help="loop over `range(...)` or `T.unroll(...)`; a comprehension runs at build time",
        )
    if not isinstance(names, str):  # `*rest` stands for as many as the others leave
        more = range(len(iterable.ranges) - len(names) + 1)
        spread = ([f"{n[1:]}_{at}" for at in more] if n[0] == "*" else [n] for n in names)
        names = tuple(name for some in spread for name in some)
    if (count := 1 if isinstance(names, str) else len(names)) != len(iterable.ranges):
        raise error(
            "bad-call", f"there are {count} loop variables for {len(iterable.ranges)} loops"
        )
    loop = copy.copy(iterable)  # a range that has a name can be looped over twice
    loop.names, loop.body, loop.loc = names, [], building_location()
    return loop


def then_() -> frames.CaseFrame:
    return frames.CaseFrame(True)


def else_() -> frames.CaseFrame:
    return frames.CaseFrame(False)


def break_() -> None:
    emit(ir.Break())


def continue_() -> None:
    emit(ir.Continue())


def return_(value: Any = None) -> None:
    function = frames.function_frame()
    if value is None:
        hint = "write `return 0`; in a kernel that ends the thread"
        raise error("unsupported-syntax", "`return` needs a value", help=hint)
    is_zero = ir.structural_equal(ir.as_expr(value), ir.as_expr(0))
    if any(isinstance(frame, frames.RegionFrame) for frame in current_builder().frames):
        if not is_zero:
            raise error(
                "type-mismatch", "a kernel returns only 0", help="store the result to a tensor"
            )
    elif function.returns is not ir.VOID:
        emit(ir.Return(ir.convert(value, function.returns)))
        return
    elif not is_zero:
        hint = f"declare it: `-> T.{ir.as_expr(value).dtype}`"
        raise error(
            "not-supported", "returning a value of no declared type is not supported", help=hint
        )
    emit(ir.Return())


def assert_(condition: Any, message: Any = "") -> None:
    """A message that is not a constant comes as a lambda: only a failure evaluates it."""
    test = operators.as_condition(condition)
    statements, said = conditionally(lambda: text.field(force(message), None, ""))
    template, values = (said, ()) if isinstance(said, str) else (said.template, said.values)
    if not statements.seq:
        emit(ir.AssertStmt(test, template, values=values))
        return
    with frames.IfFrame(ir.Not(test)), frames.CaseFrame(True):
        splice(statements)
        emit(ir.AssertStmt(ir.as_expr(False), template, values=values))


def _comparison(kind: type[ir.Compare], plain: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def compare(a: Any, b: Any) -> Any:
        builds = isinstance(a, Expr) or isinstance(b, Expr)
        return operators.binary(kind, a, b) if builds else plain(a, b)

    return compare


lt_, le_ = _comparison(ir.LT, operator.lt), _comparison(ir.LE, operator.le)
gt_, ge_ = _comparison(ir.GT, operator.gt), _comparison(ir.GE, operator.ge)
eq_, ne_ = _comparison(ir.EQ, operator.eq), _comparison(ir.NE, operator.ne)
is_, is_not_ = operator.is_, operator.is_not


def in_(item: Any, collection: Any) -> bool:
    if isinstance(item, Expr) or isinstance(collection, Expr):
        hint = "write the comparisons out, joined by `or`"
        raise error("unsupported-syntax", "`in` does not apply to run-time values", help=hint)
    return item in collection


def not_in_(item: Any, collection: Any) -> bool:
    return not in_(item, collection)


def chain_(left: Any, compare: Callable[[Any, Any], Any], right: Any, *rest: Any) -> Any:
    """`a < b <= c`, given as `a, lt_, b, le_, lambda: c`."""
    if not rest:
        return compare(left, right)
    return and_(compare(left, right), lambda: chain_(right, rest[0], rest[1](), *rest[2:]))


def and_(first: Any, *rest: Any) -> Any:
    """`a and b`. Later operands may be lambdas, which a build-time `a` can leave uncalled."""
    return short_circuit(ir.And, first, rest)


def or_(first: Any, *rest: Any) -> Any:
    return short_circuit(ir.Or, first, rest)


def not_(value: Any) -> Any:
    return ir.Not(operators.as_condition(value)) if isinstance(value, Expr) else not value


def if_then_else_(condition: Any, true_value: Any, false_value: Any) -> Any:
    """`a if condition else b`, with the two sides as lambdas."""
    return choose(condition, true_value, false_value)
