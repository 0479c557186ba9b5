"""Expressions. A constructor refuses ill-typed operands; `operators` converts them first."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

from tirx.diagnostics import Location, TirxError, error
from tirx.ir.dtype import BOOL, INT32, VOID, DType
from tirx.ir.node import Node, node, set_field
from tirx.ir.ops import Effect, Op

SCOPES = ("global", "shared", "shared.dyn", "local", "tmem")


@dataclass(frozen=True, slots=True)
class PointerType:
    element: DType
    scope: str = "global"


Observer = Callable[["Expr", tuple["Expr", ...]], None]
# While a script runs, this is given each new expression that reads or acts, and its operands.
observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


@contextmanager
def observed_by(observe: Observer | None) -> Iterator[None]:
    token = observer.set(observe)
    try:
        yield
    finally:
        observer.reset(token)


def _operator(name: str, *, reflected: bool = False) -> Callable[[Expr, Any], Expr]:
    def apply(self: Expr, other: Any) -> Expr:
        a, b = (other, self) if reflected else (self, other)
        return _operators.binary(globals()[name], a, b)

    return apply


class Expr(Node):
    """A value. Python's operators build IR, `==` included, so compiler code compares with `is`."""

    __slots__ = ("effects",)
    __array_ufunc__ = None  # a NumPy scalar on the left defers to our reflected operator
    # The builder supplies this, so that a script never gets a value's name in place of the value.
    AS_TEXT: ClassVar[Callable[[Expr, str | None], str | None]] = lambda expr, spec: None

    # Its integer value if that is the same in every run, as with shapes. `arith` supplies this.
    CONSTANT: ClassVar[Callable[[Expr], int | None]]

    if TYPE_CHECKING:

        @property
        def ty(self) -> DType | PointerType | TensorType: ...

        @property
        def effects(self) -> int:
            """The `Effect`s of this expression and all under it."""

    def __post_init__(self) -> None:
        set_field(self, "effects", Effect.NONE)

    def _derive(self, ty: object, operands: tuple[Expr, ...], effects: int = Effect.NONE) -> None:
        for operand in operands:
            effects |= operand.effects
        set_field(self, "ty", ty)
        set_field(self, "effects", effects)
        if effects & (Effect.READ | Effect.VISIBLE) and (observe := observer.get()):
            observe(self, operands)

    def replace(self, **changes: Any) -> Self:
        if observer.get() is None:
            return Node.replace(self, **changes)
        with observed_by(None):  # a copy is not another evaluation
            return Node.replace(self, **changes)

    @property
    def dtype(self) -> DType:
        """The type of a number, or of a tensor's or pointer's elements."""
        ty = self.ty
        return ty if isinstance(ty, DType) else ty.element

    def __repr__(self) -> str:
        return Expr.AS_TEXT(self, None) or self.script()

    def __format__(self, spec: str) -> str:
        return Expr.AS_TEXT(self, spec) or format(self.script(), spec)

    def astype(self, dtype: object) -> Expr:
        return _operators.cast(self, dtype)

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("FloorDiv"), _operator("FloorDiv", reflected=True)
    __mod__, __rmod__ = _operator("FloorMod"), _operator("FloorMod", reflected=True)
    __and__, __rand__ = _operator("BitwiseAnd"), _operator("BitwiseAnd", reflected=True)
    __or__, __ror__ = _operator("BitwiseOr"), _operator("BitwiseOr", reflected=True)
    __xor__, __rxor__ = _operator("BitwiseXor"), _operator("BitwiseXor", reflected=True)
    __lshift__, __rlshift__ = _operator("LShift"), _operator("LShift", reflected=True)
    __rshift__, __rrshift__ = _operator("RShift"), _operator("RShift", reflected=True)
    __lt__, __le__ = _operator("LT"), _operator("LE")
    __gt__, __ge__ = _operator("GT"), _operator("GE")
    __eq__, __ne__ = _operator("EQ"), _operator("NE")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __truediv__(self, other: Any) -> Expr:
        return _operators.divide(self, other)

    def __rtruediv__(self, other: Any) -> Expr:
        return _operators.divide(other, self)

    def __neg__(self) -> Expr:
        return _operators.negate(self)

    def __pos__(self) -> Expr:
        return self

    def __invert__(self) -> Expr:
        return Not(self) if self.dtype.is_bool else BitwiseNot(self)

    def __abs__(self) -> Expr:
        return _operators.absolute(self)

    def __pow__(self, other: Any) -> Expr:
        raise error(
            "unsupported-syntax",
            "`**` does not apply to run-time values",
            help="write `x * x`, `1 << k` or `T.pow(x, y)`",
        )

    __rpow__ = __pow__

    def __bool__(self) -> bool:
        if (value := Expr.CONSTANT(self)) is None:
            raise self._not_known("true or false", "use `T.max`, `T.min` or `T.if_then_else`")
        return bool(value)

    def __index__(self) -> int:
        if (value := Expr.CONSTANT(self)) is None:
            raise self._not_known("a number", "convert with `T.int32(x)` or `T.float32(x)`")
        return value

    def _not_known(self, what: str, advice: str) -> TirxError:
        return error(
            "type-mismatch",
            f"Python needs {what} here, but `{self}` has no value until the kernel runs",
            help=f"{advice}; a build-time number has to come from outside the function",
        )


def number_type(operand: Expr, loc: Location | None) -> DType:
    """The type of `operand`, which must be a number."""
    ty = operand.ty
    if isinstance(ty, DType) and ty is not VOID and ty.bits <= 64:
        return ty
    if isinstance(operand, Tensor):
        hint = f"index it, as in `{operand}[i]`"
        raise error("type-mismatch", f"`{operand}` is a tensor, not a number", loc, help=hint)
    raise error("type-mismatch", f"`{operand}` is not a number", loc)


def expect(ok: bool, message: str, at: Node) -> None:
    if not ok:
        raise error("type-mismatch", message, at.loc)


@node
class Var(Expr):
    """A value that is defined once. The name is for people; identity tells variables apart."""

    name: str
    ty: DType | PointerType | TensorType

    def __post_init__(self) -> None:
        set_field(self, "effects", Effect.NONE)
        if not isinstance(self.name, str):
            raise error("bad-call", f"a name is a string, not `{self.name!r}`", self.loc)


@node
class IntImm(Expr):
    """An integer or boolean constant."""

    ty: DType
    value: int

    def __post_init__(self) -> None:
        set_field(self, "effects", Effect.NONE)
        if not self.ty.holds(self.value):
            limits = f"{self.ty.lowest} to {self.ty.highest}"
            shown = self.value if self.value.bit_length() < 200 else "this number"
            raise error("literal-overflow", f"{shown} does not fit {self.ty} ({limits})", self.loc)

    def __index__(self) -> int:
        return self.value


@node
class FloatImm(Expr):
    """A floating constant, rounded to its type."""

    ty: DType
    value: float

    def __post_init__(self) -> None:
        set_field(self, "effects", Effect.NONE)
        set_field(self, "value", self.ty.round(self.value))


@node
class StringImm(Expr):
    """Text given to an operator, such as the axis in `thread_idx("x")`."""

    value: str
    ty: DType = field(init=False, default=VOID)


@node
class FunctionName(Expr):
    """Another function of the module, as the first argument of a call."""

    name: str
    ty: DType = field(init=False, default=VOID)


@node
class Binary(Expr):
    """An operator on two operands of one type. Integer results wrap."""

    a: Expr
    b: Expr
    ty: DType = field(init=False)

    SYMBOL: ClassVar[str]
    TAKES: ClassVar[str] = "numbers"

    def __post_init__(self) -> None:
        if self.a.ty is INT32 is self.b.ty and isinstance(self, (Add, Sub, Mul)):  # most are
            self._derive(INT32, (self.a, self.b))
            return
        ty = number_type(self.a, self.loc)
        if ty is not self.b.ty:
            expect(False, f"`{self.SYMBOL}` is given {ty} and {self.b.dtype}", self)
        if not _ACCEPTS[self.TAKES](ty):
            expect(False, f"`{self.SYMBOL}` takes {self.TAKES}, not {ty}", self)
        result = BOOL.with_lanes(ty.lanes) if isinstance(self, Compare) else ty
        self._derive(result, (self.a, self.b), Effect.TRAP if self.may_trap else Effect.NONE)

    @property
    def may_trap(self) -> bool:
        """Whether this is an integer division whose divisor could be 0 or -1."""
        if not isinstance(self, Division) or self.b.dtype.is_float:
            return False
        return not isinstance(self.b, IntImm) or self.b.value in (0, -1)


_ACCEPTS: dict[str, Callable[[DType], bool]] = {
    "anything": lambda ty: not ty.is_narrow_float,
    "numbers": lambda ty: not (ty.is_bool or ty.is_narrow_float),
    "integers": lambda ty: ty.is_int,
    "integers or booleans": lambda ty: not ty.is_float,
    "booleans": lambda ty: ty.is_bool,
}


class Add(Binary):
    __slots__ = ()
    SYMBOL = "+"


class Sub(Binary):
    __slots__ = ()
    SYMBOL = "-"


class Mul(Binary):
    __slots__ = ()
    SYMBOL = "*"


class Division(Binary):
    __slots__ = ()
    TAKES = "integers"


class Div(Division):
    """Division of floats; on integers, C's quotient, which rounds towards zero."""

    __slots__ = ()
    SYMBOL, TAKES = "/", "numbers"


class Mod(Division):
    """C's remainder, with the sign of the dividend."""

    __slots__ = ()
    SYMBOL = "T.truncmod"


class FloorDiv(Division):
    __slots__ = ()
    SYMBOL = "//"


class FloorMod(Division):
    __slots__ = ()
    SYMBOL = "%"


class Min(Binary):
    """The smaller operand. As on a GPU, a NaN operand is ignored and -0.0 is below 0.0."""

    __slots__ = ()
    SYMBOL = "T.min"


class Max(Binary):
    __slots__ = ()
    SYMBOL = "T.max"


class Bitwise(Binary):
    __slots__ = ()
    TAKES = "integers or booleans"


class BitwiseAnd(Bitwise):
    __slots__ = ()
    SYMBOL = "&"


class BitwiseOr(Bitwise):
    __slots__ = ()
    SYMBOL = "|"


class BitwiseXor(Bitwise):
    __slots__ = ()
    SYMBOL = "^"


class LShift(Bitwise):
    __slots__ = ()
    SYMBOL, TAKES = "<<", "integers"


class RShift(Bitwise):
    """Arithmetic on signed types, logical on unsigned ones."""

    __slots__ = ()
    SYMBOL, TAKES = ">>", "integers"


class And(Binary):
    """`b` is evaluated only if `a` holds."""

    __slots__ = ()
    SYMBOL, TAKES = "and", "booleans"


class Or(Binary):
    """`b` is evaluated only if `a` does not hold."""

    __slots__ = ()
    SYMBOL, TAKES = "or", "booleans"


class Compare(Binary):
    __slots__ = ()
    TAKES = "anything"


class EQ(Compare):
    __slots__ = ()
    SYMBOL = "=="


class NE(Compare):
    __slots__ = ()
    SYMBOL = "!="


class LT(Compare):
    __slots__ = ()
    SYMBOL = "<"


class LE(Compare):
    __slots__ = ()
    SYMBOL = "<="


class GT(Compare):
    __slots__ = ()
    SYMBOL = ">"


class GE(Compare):
    __slots__ = ()
    SYMBOL = ">="


@node
class Unary(Expr):
    a: Expr
    ty: DType = field(init=False)

    SYMBOL: ClassVar[str]
    TAKES: ClassVar[str]

    def __post_init__(self) -> None:
        ty = number_type(self.a, self.loc)
        expect(_ACCEPTS[self.TAKES](ty), f"`{self.SYMBOL}` takes {self.TAKES}, not {ty}", self)
        self._derive(ty, (self.a,))


class Neg(Unary):
    __slots__ = ()
    SYMBOL, TAKES = "-", "numbers"


class BitwiseNot(Unary):
    __slots__ = ()
    SYMBOL, TAKES = "~", "integers"


class Not(Unary):
    __slots__ = ()
    SYMBOL, TAKES = "not", "booleans"


@node
class Cast(Expr):
    """A conversion. Integers wrap; a float is cut towards zero and saturates, as on a GPU."""

    ty: DType
    value: Expr

    def __post_init__(self) -> None:
        source = number_type(self.value, self.loc)
        possible = source.lanes == self.ty.lanes and self.ty.bits <= 64
        expect(possible, f"{source} cannot be converted to {self.ty}", self)
        self._derive(self.ty, (self.value,))


@node
class Select(Expr):
    """`true_value if condition else false_value`. Only the chosen side is evaluated."""

    condition: Expr
    true_value: Expr
    false_value: Expr
    ty: DType = field(init=False)

    def __post_init__(self) -> None:
        test, ty = number_type(self.condition, self.loc), number_type(self.true_value, self.loc)
        if not test.is_bool:
            hint = f"compare it, as in `{self.condition} != 0`"
            raise error("type-mismatch", f"the condition is {test}, not bool", self.loc, help=hint)
        expect(test.lanes in (1, ty.lanes), f"a {test} condition cannot choose a {ty}", self)
        expect(ty is self.false_value.ty, "the two sides differ in type", self)
        self._derive(ty, (self.condition, self.true_value, self.false_value))


@node
class Ramp(Expr):
    """The vector `base, base + stride, ...`."""

    base: Expr
    stride: Expr
    lanes: int
    ty: DType = field(init=False)

    def __post_init__(self) -> None:
        ty = number_type(self.base, self.loc)
        ok = ty.is_int and ty.lanes == 1 and ty is self.stride.ty
        expect(ok, "a ramp's base and stride are integers of one type", self)
        self._derive(ty.with_lanes(self.lanes), (self.base, self.stride))


@node
class Broadcast(Expr):
    """A vector with `value` in every lane."""

    value: Expr
    lanes: int
    ty: DType = field(init=False)

    def __post_init__(self) -> None:
        ty = number_type(self.value, self.loc)
        expect(ty.lanes == 1, f"a {ty} is a vector already", self)
        self._derive(ty.with_lanes(self.lanes), (self.value,))


@node
class Call(Expr):
    op: Op
    args: tuple[Expr, ...]
    ty: DType | PointerType  # a pointer is into the same storage as the first argument

    def __post_init__(self) -> None:
        self._derive(self.ty, self.args, self.op.effects)

    @property
    def attrs(self) -> Any:
        """What was fixed when the call was made, such as a tile operation's `scope`."""
        return self.op


class Layout(Node):
    """Where each element of a tensor is stored."""

    __slots__ = ()

    @property
    def is_spread(self) -> bool:
        """Whether different threads hold different elements."""
        return False


@node
class TensorType(Node):
    """With no layout, a tensor is dense and row-major. `align` is in bytes; 0 promises nothing."""

    shape: tuple[Expr, ...]
    element: DType
    scope: str = "global"
    align: int = 0
    layout: Layout | None = None

    def __or__(self, other: None) -> TensorType:
        """`T.Tensor(...) | None`, for an optional parameter."""
        return self if other is None else NotImplemented

    __ror__ = __or__


@node
class Tensor(Var):
    """A variable that names memory. One of rank 0 is what a mutable scalar is stored in."""

    ty: TensorType

    # A view is declared by a statement, so the builder supplies these.
    VIEWS: ClassVar[dict[str, Callable[..., Tensor]]] = {}

    @property
    def shape(self) -> tuple[Expr, ...]:
        return self.ty.shape

    @property
    def scope(self) -> str:
        return self.ty.scope

    @property
    def data(self) -> Expr:
        """A pointer to the start of the storage."""
        return TensorData(self) if self.shape else AddressOf(self, ())

    @property
    def layout(self) -> Layout | None:
        return self.ty.layout

    @property
    def strides(self) -> tuple[Expr, ...]:
        """In elements."""
        from tirx.ir.layout import layout_of

        return layout_of(self.ty).strides

    def view(self, *shape: Any, layout: Any = None) -> Tensor:
        """The same storage in another shape, or as another dtype."""
        return self.VIEWS["view"](self, *shape, layout=layout)

    def permute(self, *axes: Any) -> Tensor:
        return self.VIEWS["permute"](self, *axes)

    def rearrange(self, pattern: str, /, **sizes: int) -> Tensor:
        """Split, reorder and merge axes, as in `A.rearrange("(w t) v -> t (w v)", w=4)`."""
        return self.VIEWS["rearrange"](self, pattern, **sizes)

    @property
    def sub(self) -> _Parts:
        """`A.sub[i, 2:6]` is a view of a part. An index drops its axis."""
        return _Parts(self)

    def ptr_to(self, indices: Any) -> Expr:
        return AddressOf(self, _operators.as_indices(indices))

    def __getitem__(self, key: Any) -> TensorLoad:
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, slice) for part in parts):
            return self.VIEWS["slice"](self, parts)  # type: ignore[return-value]  # in scripts only
        return TensorLoad(self, _operators.as_indices(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        raise error(
            "unsupported-syntax",
            "a plain Python function cannot store to a tensor with `=`",
            help=f"write `T.assign({self}[...], value)`",
        )

    def __enter__(self) -> Tensor:
        """Classic TVMScript has `with T.decl_buffer(...) as A:`."""
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def __iter__(self) -> Iterator[Expr]:
        raise error("unsupported-syntax", f"`{self}` cannot be iterated; loop over its indices")


@dataclass(frozen=True, eq=False)
class _Parts:
    tensor: Tensor

    def __getitem__(self, key: Any) -> Tensor:
        return Tensor.VIEWS["sub"](self.tensor, key if isinstance(key, tuple) else (key,))


@dataclass(frozen=True, eq=False)
class Region:
    """`A[i, 0:4]`: an operand for a tile operation. It keeps every axis, and is not a value."""

    tensor: Tensor
    key: tuple[Any, ...]


def access_type(tensor: Tensor, indices: tuple[Expr, ...], loc: Location | None) -> DType:
    """Check `tensor[indices]` and give its type. Only the last index may be a vector."""
    rank, lanes = len(tensor.shape), 1
    if len(indices) != rank:
        axes = "1 axis" if rank == 1 else f"{rank} axes"
        given = "1 index" if len(indices) == 1 else f"{len(indices)} indices"
        message = f"`{tensor}` has {axes} but is given {given}"
        raise error("rank-mismatch", message, loc, related=[(tensor.loc, "declared here")])
    for index in indices:
        ty = number_type(index, loc)
        if not ty.is_int:
            hint = f"convert it with `T.int32({index})`"
            raise error("type-mismatch", f"an index is an integer, not {ty}", loc, help=hint)
        if lanes > 1:
            raise error("type-mismatch", "only the last index may be a vector", loc)
        lanes = ty.lanes
    if tensor.scope == "tmem":
        hint = "move it to or from registers with `tcgen05.ld` or `tcgen05.st`"
        message = f"`{tensor}` is in tensor memory, so it cannot be indexed"
        raise error("type-mismatch", message, loc, help=hint)
    if (layout := tensor.ty.layout) is not None and layout.is_spread:
        hint = f'this thread\'s own are in `{tensor}.view(count, layout="default")`'
        message = f"the elements of `{tensor}` are spread over threads, so it cannot be indexed"
        raise error("type-mismatch", message, loc, help=hint)
    if lanes > 1 and tensor.dtype.lanes > 1:
        raise error("type-mismatch", "a tensor of vectors cannot take a vector as an index", loc)
    return tensor.dtype.with_lanes(lanes * tensor.dtype.lanes)


@node
class TensorLoad(Expr):
    tensor: Tensor
    indices: tuple[Expr, ...]
    ty: DType = field(init=False)

    def __post_init__(self) -> None:
        self._derive(access_type(self.tensor, self.indices, self.loc), self.indices, Effect.READ)


@node
class AddressOf(Expr):
    """A pointer to one element."""

    tensor: Tensor
    indices: tuple[Expr, ...]
    ty: PointerType = field(init=False)

    def __post_init__(self) -> None:
        element = access_type(self.tensor, self.indices, self.loc)
        is_one = element is self.tensor.dtype
        expect(is_one, "a pointer points at one element, not at a vector of them", self)
        self._derive(PointerType(element.element, self.tensor.scope), self.indices)


@node
class TensorData(Expr):
    """A pointer to the start of a tensor's storage, whatever its layout."""

    tensor: Tensor
    ty: PointerType = field(init=False)

    def __post_init__(self) -> None:
        self._derive(PointerType(self.tensor.dtype.element, self.tensor.scope), ())


from tirx.ir import operators as _operators  # noqa: E402  (it needs the classes above)
