"""Writes out a small CUDA function where it is called.

It reads what TVM's helpers are made of: declarations, assignments, casts, inline PTX and a
`return`, with no branch or loop. Anything else is `Untranslatable`.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import TypeVar

from tirx import ir
from tirx.backend.cuda import ops as cuda
from tirx.engines.tvm.cuda_source import CudaFunction
from tirx.engines.tvm.model import descriptors, inline_ptx, pointers
from tirx.engines.tvm.model.gaps import Untranslatable
from tirx.engines.tvm.model.tensors import c_cast
from tirx.ir.operators import as_condition
from tirx.script import tirx as T
from tirx.script.ir_builder.builder import emit

Item = TypeVar("Item")

_TOKEN = re.compile(
    r'//.*|/\*(?s:.*?)\*/|("(?:\\.|[^"\\])*"|\d[\w.]*|\w+|<<=?|>>=?|[-+*/%&|^<>=!]=|&&|\|\||\S)'
)
_TYPES = {
    "void": "uint8",
    "T": "",  # a template's: that of the argument
    "bool": "bool",
    "int": "int32",
    "unsigned": "uint32",
    "unsigned int": "uint32",
    "uint": "uint32",
    "short": "int16",
    "unsigned short": "uint16",
    "ushort": "uint16",
    "signed char": "int8",
    "unsigned char": "uint8",
    "uchar": "uint8",
    "long long": "int64",
    "unsigned long long": "uint64",
    "float": "float32",
    "double": "float64",
    **{f"{name}{n}": f"{name}32x{n}" for name in ("int", "uint", "float") for n in (2, 4)},
    "__uint128_t": "uint128",
    **{f"{sign}int{bits}_t": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{f"{mark}half{n}": f"float16{x}" for mark in ("", "__") for n, x in (("", ""), (2, "x2"))},
    **{
        f"{mark}nv_bfloat16{n}": f"bfloat16{x}"
        for mark in ("", "__")
        for n, x in (("", ""), (2, "x2"))
    },
}
_TYPE_WORDS = {word for name in _TYPES for word in name.split()}
_QUALIFIERS = {"const", "constexpr", "__restrict__"}
_BITS_AS = {
    "__float_as_uint": "uint32",
    "__uint_as_float": "float32",
    "__float_as_int": "int32",
    "__int_as_float": "float32",
    "__half_as_ushort": "uint16",
    "__ushort_as_half": "float16",
    "__bfloat16_as_ushort": "uint16",
    "__ushort_as_bfloat16": "bfloat16",
    "__double_as_longlong": "int64",
    "__longlong_as_double": "float64",
}
_CONVERTS_TO = {
    "__float22half2_rn": "float16x2",
    "__half22float2": "float32x2",
    "__float22bfloat162_rn": "bfloat16x2",
    "__bfloat1622float2": "float32x2",
}
_LEVELS: list[dict[str, type[ir.Binary]]] = [
    {"|": ir.BitwiseOr},
    {"^": ir.BitwiseXor},
    {"&": ir.BitwiseAnd},
    {"==": ir.EQ, "!=": ir.NE},
    {"<": ir.LT, "<=": ir.LE, ">": ir.GT, ">=": ir.GE},
    {"<<": ir.LShift, ">>": ir.RShift},
    {"+": ir.Add, "-": ir.Sub},
    {"*": ir.Mul, "/": ir.Div, "%": ir.Mod},
]
_OPERATORS = {symbol: kind for level in _LEVELS for symbol, kind in level.items()}
_ASSIGNMENTS = {"=", *(f"{symbol}=" for symbol in _OPERATORS if symbol not in ("<", ">"))}


@dataclass(frozen=True)
class _Type:
    name: str  # of a dtype; empty for any
    is_pointer: bool = False
    is_reference: bool = False


@dataclass(frozen=True)
class _Value:
    """`held` is in memory if this can be assigned to. `seen_as` is another type for its bits."""

    held: ir.Expr
    seen_as: ir.DType | None = None

    def get(self) -> ir.Expr:
        return _bits_as(self.held, self.seen_as) if self.seen_as else self.held

    def set(self, value: ir.Expr) -> None:
        if not isinstance(self.held, ir.TensorLoad):
            raise Untranslatable("this assignment")
        stored = _bits_as(ir.convert(value, self.seen_as or self.held.dtype), self.held.dtype)
        emit(ir.TensorStore(self.held.tensor, self.held.indices, stored))


def call(function: CudaFunction, args: list[ir.Expr]) -> ir.Expr | None:
    """Emit the function's statements, and give what it returns."""
    if known := descriptors.helper(function.name):
        return known(*map(_held, args))
    reader = _Reader(function)
    params = reader.parameters()
    if len(params) != len(args):
        raise Untranslatable("these arguments")
    passed = list(zip(params, args, strict=True))
    outputs = {
        node.tensor
        for (ty, _), arg in passed
        if ty.is_reference or ty.is_pointer
        for node in ir.find(arg, ir.TensorLoad | ir.AddressOf)
    }
    for (ty, name), arg in passed:
        if ty.is_reference:
            is_other = ty.name and ir.as_dtype(ty.name) is not arg.ty
            reader.names[name] = _Value(arg, ir.as_dtype(ty.name) if is_other else None)
            continue
        # One instruction reads its operands before it writes, but several may not.
        is_shared = any(load.tensor in outputs for load in ir.find(arg, ir.TensorLoad))
        may_change = is_shared and not ty.is_pointer and reader.has_several_steps
        reader.declare(
            name, ty, _held(arg) if may_change or arg.effects & ir.Effect.VISIBLE else arg
        )
    return reader.body()


def references(function: CudaFunction) -> set[int] | None:
    """The positions of the parameters that are references; None if that cannot be told."""
    name = re.escape(function.name.partition("<")[0])
    found = re.search(rf"\b{name}\s*\(([^()<>]*)\)", function.text)
    if found is None or "#define" in function.text:
        return None
    params = enumerate(found[1].split(","))
    return {at for at, each in params if "&" in each and "const" not in each}


@cache
def _tokens(function: CudaFunction) -> list[str]:
    return [token for token in _TOKEN.findall(function.text) if token]


class _Reader:
    def __init__(self, function: CudaFunction) -> None:
        self.tokens = tokens = _tokens(function)
        if tokens.count(function.name) != 1 or "#" in tokens:
            raise Untranslatable("this function")
        self.at = tokens.index(function.name) + 1
        self.names: dict[str, _Value] = {}
        self.assigned = {a for a, b in pairwise(tokens) if b in _ASSIGNMENTS}
        self.has_several_steps = tokens.count(";") > 1

    def peek(self, ahead: int = 0) -> str:
        return "".join(self.tokens[self.at + ahead : self.at + ahead + 1])

    def take(self, wanted: str = "") -> str:
        if not (token := self.peek()) or (wanted and token != wanted):
            raise Untranslatable(f"`{token}`")
        self.at += 1
        return token

    def accept(self, *choices: str) -> bool:
        self.at += (found := self.peek() in choices)
        return found

    def listed(self, item: Callable[[], Item], *ends: str) -> list[Item]:
        items = [] if self.peek() in ends else [item()]
        while items and self.accept(","):
            items.append(item())
        return items

    def starts_type(self, ahead: int = 0) -> bool:
        word = self.peek(ahead)
        return word not in self.names and (word in _TYPE_WORDS or word in _QUALIFIERS)

    def type(self) -> _Type:
        words = []
        while self.starts_type():
            words.append(self.take())
        name = " ".join(word for word in words if word not in _QUALIFIERS)
        if name not in _TYPES:
            raise Untranslatable(f"the type `{name or self.peek()}`")
        is_pointer = self.accept("*")
        self.accept(*_QUALIFIERS)
        return _Type(_TYPES[name], is_pointer, self.accept("&"))

    def parameters(self) -> list[tuple[_Type, str]]:
        self.take("(")
        params = self.listed(lambda: (self.type(), self.take()), ")")
        self.take(")")
        return params

    def declare(self, name: str, ty: _Type, value: ir.Expr | None) -> None:
        """One that never changes is just its value, so a pointer keeps its tensor."""
        later = self.tokens[self.at :]
        is_assigned = name in self.assigned and any(
            (a, b in _ASSIGNMENTS, before == ")" or before == "*") == (name, True, False)
            for before, a, b in zip(["", *later], later, later[1:], strict=False)
        )
        is_output = any(
            mode.startswith(('"=', '"+')) and each == name
            for mode, each in zip(later, later[2:], strict=False)
        )
        if ty.name and not ty.is_pointer and (lanes := ir.as_dtype(ty.name).lanes) > 1:
            array = T.alloc_local((lanes,), ir.as_dtype(ty.name).element)  # for its members
            self.names[name] = _Value(array[ir.Ramp(ir.as_expr(0), ir.as_expr(1), lanes)])
            if value is not None:
                self.names[name].set(value)
        elif value is not None and (ty.is_pointer or not (is_assigned or is_output)):
            self.names[name] = _Value(_converted(value, ty))
        elif ty.is_pointer or not ty.name:
            raise Untranslatable("this variable")
        else:
            dtype = ir.as_dtype(ty.name)
            self.names[name] = variable = _Value(T.local_scalar(dtype))
            if value is not None or dtype.bits <= 64:  # a predicated instruction may not set it
                variable.set(ir.const(0, dtype) if value is None else value)

    def body(self) -> ir.Expr | None:
        self.take("{")
        while not self.accept("}"):
            if self.accept("return"):
                return None if self.peek() == ";" else self.expression().get()
            self.statement()
            self.take(";")
        return None

    def statement(self) -> None:
        if self.accept("asm", "__asm__"):
            self.assembly()
        elif self.starts_type():
            ty = self.type()

            def declarator() -> None:
                name = self.take()
                self.declare(name, ty, _held(self.expression().get()) if self.accept("=") else None)

            self.listed(declarator)
        else:
            target = self.expression()
            if self.peek() in _ASSIGNMENTS:
                symbol, value = self.take()[:-1], self.expression().get()
                target.set(_applied(_OPERATORS[symbol], target.get(), value) if symbol else value)
            elif target.held.effects & ir.Effect.VISIBLE:
                emit(ir.Evaluate(target.held))

    def assembly(self) -> None:
        def operand() -> ir.Expr:
            self.take()  # its constraint
            self.take("(")
            value = self.expression().held  # a register has only bits
            self.take(")")
            return value

        self.accept("volatile", "__volatile__")
        self.take("(")
        text, operands = "", []
        while self.peek().startswith('"'):
            text += self.take()[1:-1]
        for _ in range(2):
            if self.accept(":"):
                operands += self.listed(operand, ":", ")")
        while not self.accept(")"):  # what it clobbers
            self.take()
        inline_ptx.emit_assembly(re.sub(r"\\[nt]", " ", text), operands)

    def expression(self) -> _Value:
        test = self.binary(0)
        if not self.accept("?"):
            return test
        first, _, second = self.expression().get(), self.take(":"), self.expression().get()
        return _Value(ir.Select(as_condition(test.get()), *_promoted(first, second)))

    def binary(self, level: int) -> _Value:
        if level == len(_LEVELS):
            return self.unary()
        left = self.binary(level + 1)
        while kind := _LEVELS[level].get(self.peek()):
            self.take()
            left = _Value(_applied(kind, left.get(), self.binary(level + 1).get()))
        return left

    def unary(self) -> _Value:
        if self.accept("*"):
            return _dereferenced(self.unary().get())
        if self.peek() in ("-", "~"):
            symbol, (number, _) = self.take(), _promoted(self.unary().get(), ir.as_expr(0))
            return _Value(-number if symbol == "-" else ~number)
        if self.peek() == "(" and self.starts_type(1):
            _, ty, _ = self.take(), self.type(), self.take(")")
            return _Value(_converted(self.unary().get(), ty))
        value = self.primary()
        while self.accept("["):
            value = _dereferenced(_applied(ir.Add, value.get(), self.expression().get()))
            self.take("]")
        return _member(value.held, self.take()) if self.accept(".") else value

    def parenthesized(self) -> _Value:
        _, value, _ = self.take("("), self.expression(), self.take(")")
        return value

    def arguments(self) -> list[ir.Expr]:
        self.take("(")
        values = self.listed(lambda: self.expression().get())
        self.take(")")
        return values

    def primary(self) -> _Value:
        if self.peek() == "(":
            return self.parenthesized()
        token = self.take()
        if token in self.names:
            return self.names[token]
        if token[0].isdigit():
            return _Value(_literal(token))
        if token in ("reinterpret_cast", "static_cast"):
            _, ty, _ = self.take("<"), self.type(), self.take(">")
            return _Value(_converted(self.parenthesized().get(), ty))
        if token in _BITS_AS:
            return _Value(_bits_as(self.parenthesized().get(), ir.as_dtype(_BITS_AS[token])))
        if token in _CONVERTS_TO:
            return _Value(ir.convert(self.parenthesized().get(), _CONVERTS_TO[token]))
        if (known := descriptors.helper(token)) and (
            result := known(*self.arguments())
        ) is not None:
            return _Value(result)
        if token.startswith("make_") and token[5:] in _TYPES:
            lanes = self.arguments()
            array = T.alloc_local((len(lanes),), ir.as_dtype(_TYPES[token[5:]]).element)
            for at, lane in enumerate(lanes):
                _Value(array[at]).set(lane)
            return _Value(array[ir.Ramp(ir.as_expr(0), ir.as_expr(1), len(lanes))])
        if token == "__ldg":
            return _Value(_dereferenced(self.parenthesized().get()).get())
        if token == "__cvta_generic_to_shared":
            return _Value(ir.Call(cuda.TO_SHARED, (self.parenthesized().get(),), ir.UINT32))
        raise Untranslatable(f"`{token}`")


def _literal(text: str) -> ir.Expr:
    found = re.fullmatch(r"(0[xX][0-9a-fA-F]+|[1-9]\d*|0)([uU]?)([lL]{0,2})", text)
    if found is None:
        raise Untranslatable(f"`{text}`")
    value, is_hex = int(found[1], 0), "x" in text.lower()
    types = (ir.INT64, ir.UINT64) if found[3] else (ir.INT32, ir.UINT32, ir.INT64, ir.UINT64)
    allowed = (t for t in types if (t.is_unsigned if found[2] else is_hex or not t.is_unsigned))
    return ir.const(value, next((t for t in allowed if t.holds(value)), ir.UINT64))


def _held(value: ir.Expr) -> ir.Expr:
    """As it is now. An address stays one, so that it is still known whose it is."""
    if isinstance(value, ir.Call) and value.op is cuda.TO_SHARED:
        return value.replace(args=(_held(value.args[0]),))
    if isinstance(value, ir.AddressOf):
        return value.replace(indices=tuple(map(_held, value.indices)))
    return emit(ir.Bind(ir.Var("held", value.ty), value)).var if value.effects else value


def _bits_as(value: ir.Expr, dtype: ir.DType) -> ir.Expr:
    return value if value.ty is dtype else ir.as_expr(T.reinterpret(value, ty=dtype))


def _converted(value: ir.Expr, ty: _Type) -> ir.Expr:
    if not ty.name:
        return value
    if ty.is_pointer:
        return pointers.moved(value, element=ir.as_dtype(ty.name))
    number = _bits_as(value, ir.UINT64) if pointers.is_pointer(value) else value
    return c_cast(number, ir.as_dtype(ty.name))


def _member(vector: ir.Expr, name: str) -> _Value:
    if not isinstance(vector, ir.TensorLoad) or name not in list("xyzw"[: vector.dtype.lanes]):
        raise Untranslatable(f"`.{name}`")
    return _Value(vector.tensor["xyzw".index(name)])


def _dereferenced(pointer: ir.Expr) -> _Value:
    if not pointers.is_pointer(pointer):
        raise Untranslatable("this pointer")
    place = pointers.pointee(pointer)
    return _Value(place, None if place.ty is pointer.dtype else pointer.dtype)


def _promoted(a: ir.Expr, b: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """By C's usual arithmetic conversions."""

    def rank(dtype: ir.DType) -> tuple[bool, int, bool]:
        return dtype.is_float, dtype.bits, dtype.is_unsigned

    common = max(a.dtype, b.dtype, ir.INT32, key=rank)
    return ir.convert(a, common), ir.convert(b, common)


def _applied(kind: type[ir.Binary], a: ir.Expr, b: ir.Expr) -> ir.Expr:
    if pointers.is_pointer(a) and kind is ir.Add:
        return pointers.advanced(a, b, a.dtype)
    if kind in (ir.LShift, ir.RShift):
        a, _ = _promoted(a, ir.as_expr(0))
        return kind(a, ir.convert(b, a.dtype))
    return kind(*_promoted(a, b))
