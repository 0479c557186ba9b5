"""Expressions in the part of C that CUDA shares. A backend overrides what differs."""

import math
from collections.abc import Iterable

from tirx import ir
from tirx.backend.c_names import CNames
from tirx.diagnostics import TirxError, error
from tirx.ir import INT32, DType, Expr, ops
from tirx.printer.document import ATOM, Doc, joined

C_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "uint64": "unsigned long long",
    "float32": "float",
    "float64": "double",
}

CONDITIONAL, COMPARISON, PREFIX = 1, 7, 12
_PRECEDENCE = {"||": 2, "&&": 3, "|": 4, "^": 5, "&": 6, "<<": 9, ">>": 9, "+": 10, "-": 10}
_PRECEDENCE |= dict.fromkeys(("*", "/", "%"), 11)
_PRECEDENCE |= dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), COMPARISON)
_SYMBOLS: dict[type, str] = {
    ir.And: "&&",
    ir.Or: "||",
    ir.Mod: "%",
    ir.FloorMod: "%",
    ir.FloorDiv: "/",
}
_SUFFIXES = {"uint32": "u", "int64": "ll", "uint64": "ull"}

_FLOORED = {
    "floordiv": "a / b - (b > 0 ? a % b < 0 : a % b > 0)",
    "floormod": "a % b + ((b > 0 ? a % b < 0 : a % b > 0) ? b : 0)",
}
# After a sum that is rounded to odd, rounding again to a narrower type is harmless.
_SUM_TO_ODD = """\
{inline} {wide} tirx_sum_to_odd_{wide}({wide} a, {wide} b) {{
  union {{ {wide} value; {bits} bits; }} sum = {{a + b}};
  if (sum.bits & 0xfff) return sum.value;  // too long to be halfway between two narrow floats
  const {wide} part = sum.value - a, lost = (a - (sum.value - part)) + (b - part);
  const int inexact = (lost < 0) | (lost > 0);
  sum.bits = (sum.bits - (inexact & ((lost < 0) ^ (sum.value < 0)))) | inexact;
  return sum.value;
}}"""


def call(name: str, args: Iterable[Doc | str]) -> Doc:
    return Doc([name, "(", joined(args), ")"])


def prefixed(prefix: str, operand: Doc) -> Doc:
    return Doc([prefix, operand.at_least(PREFIX)], precedence=PREFIX)


def infix(a: Doc, symbol: str, b: Doc) -> Doc:
    """With parentheses where C needs them, and where its readers do."""
    level = _PRECEDENCE[symbol]
    if symbol in ("|", "^", "&", "<<", ">>"):
        left, right = a if a.precedence == level else a.at_least(PREFIX), b.at_least(PREFIX)
    elif symbol == "||" or level == COMPARISON:
        least = COMPARISON if symbol == "||" else _PRECEDENCE["+"]
        left = a if a.precedence == level < COMPARISON else a.at_least(least)
        right = b.at_least(least)
    elif symbol == "&&":
        left, right = a if a.precedence == level else a.at_least(COMPARISON), b.at_least(COMPARISON)
    else:
        left, right = a.at_least(level), b.at_least(level + 1)
    return Doc([left, f" {symbol} ", right], precedence=level)


def short_name(dtype: DType) -> str:
    if dtype.is_narrow_float:
        return dtype.partition("_")[2]
    return f"{'bf' if dtype == 'bfloat16' else dtype[0]}{dtype.bits}"


def needs_pass(node: ir.Node, name: str) -> TirxError:
    message = f"code cannot be generated for this until the `{name}` pass has run"
    return error("not-lowered", message, node.loc, help="add it to the pipeline")


class CExpressions:
    TYPES = C_TYPES
    INLINE = "static inline"

    def __init__(self) -> None:
        self.names = CNames()
        self.helpers: dict[str, str] = {}  # definitions that the code needs, by name
        self.scalars: set[ir.Var] = set()  # tensors that are plain C variables

    def ctype(self, dtype: DType) -> str:
        if dtype not in self.TYPES:
            raise error("not-supported", f"{dtype} is not supported on this target")
        return self.TYPES[dtype]

    def helper(
        self, name: str, result: DType, params: dict[str, DType], body: str, first: str = ""
    ) -> str:
        """Define a one-expression function, named for its first parameter's type."""
        name = f"tirx_{name}_{short_name(next(iter(params.values())))}"
        declared = ", ".join(f"{self.ctype(ty)} {param}" for param, ty in params.items())
        head = f"{self.INLINE} {self.ctype(result)} {name}({declared})"
        self.helpers[name] = f"{head} {{\n  {first}{' ' * bool(first)}return {body};\n}}"
        return name

    def expr(self, expr: Expr) -> Doc:
        return ir.fold(expr, self._combine)

    def element(self, access: ir.TensorLoad | ir.AddressOf, indices: list[Doc]) -> Doc:
        tensor = access.tensor
        if len(indices) > 1 or tensor.ty.layout is not None:
            raise needs_pass(access, "flatten" if tensor.ty.layout is None else "lower_layouts")
        name = self.names.of[tensor]
        if tensor.dtype.is_packed and indices:  # the byte that it is in
            indices = [infix(indices[0], ">>", Doc(["1"]))]
        return Doc([name] if tensor in self.scalars else [name, "[", *(indices or "0"), "]"])

    def load(self, load: ir.TensorLoad, indices: list[Doc]) -> Doc:
        return self.element(load, indices)

    def as_type(self, dtype: DType, value: Doc) -> Doc:
        return prefixed(f"({self.ctype(dtype)})", value)

    def _combine(self, expr: Expr, parts: list[Doc]) -> Doc:
        if expr.dtype.lanes > 1:
            raise needs_pass(
                expr, "split_elements" if isinstance(expr, ir.Tensor) else "lower_vectors"
            )
        match expr:
            case ir.Var():
                return Doc([self.names.of[expr]])
            case ir.IntImm():
                return _integer(expr)
            case ir.FloatImm():
                return self.floating(expr.value, expr.ty)
            case ir.StringImm() | ir.FunctionName():
                return Doc([])  # whichever operator takes it reads it from the node
            case ir.Binary():
                return self.narrowed(expr.ty, self.binary(expr, *parts))
            case ir.Unary():
                symbol = "!" if isinstance(expr, ir.Not) else expr.SYMBOL
                return self.narrowed(expr.ty, prefixed(symbol, parts[0].at_least(ATOM)))
            case ir.Cast():
                return self.cast(expr.value.dtype, expr.ty, parts[0])
            case ir.Select():
                test, first = (part.at_least(CONDITIONAL + 1) for part in parts[:2])
                return Doc([test, " ? ", first, " : ", parts[2]], precedence=CONDITIONAL)
            case ir.TensorLoad():
                return self.load(expr, parts[1:])
            case ir.AddressOf():
                return prefixed("&", self.element(expr, parts[1:]))
            case ir.TensorData():
                return parts[0]
        assert isinstance(expr, ir.Call)
        return self.call(expr, parts)

    def narrowed(self, dtype: DType, result: Doc) -> Doc:
        """C computes narrow integers as `int`; the IR wraps them at each step."""
        return self.as_type(dtype, result) if dtype.is_int and dtype.bits < 32 else result

    def floating(self, value: float, dtype: DType) -> Doc:
        if dtype.bits < 32:
            return self.as_type(dtype, self.floating(value, ir.FLOAT32))
        size = abs(value)
        if math.isfinite(value):
            magnitude = Doc([dtype.shortest(size) + ("f" if dtype.bits == 32 else "")])
        else:
            magnitude = self.not_finite(math.isnan(value), dtype)
        return prefixed("-", magnitude) if str(value).startswith("-") else magnitude

    def binary(self, expr: ir.Binary, a: Doc, b: Doc) -> Doc:
        ty = expr.a.dtype
        if isinstance(expr, ir.FloorDiv | ir.FloorMod) and not ty.is_unsigned:
            name = type(expr).__name__.lower()
            return call(self.helper(name, ty, {"a": ty, "b": ty}, self.floored(name)), [a, b])
        if isinstance(expr, ir.Min | ir.Max):
            return call(self.extremum(type(expr).__name__.lower(), ty), [a, b])
        return infix(a, _SYMBOLS.get(type(expr), expr.SYMBOL), b)

    def floored(self, name: str) -> str:
        return _FLOORED[name]

    def cast(self, source: DType, target: DType, value: Doc) -> Doc:
        if source.is_float and source.bits < 32:
            value, source = self.as_type(ir.FLOAT32, value), ir.FLOAT32
        if source is target:
            return value
        if target.is_bool:
            return infix(value, "!=", Doc(["0"]))
        if source.is_float and target.is_int:
            return self.saturated(source, target, value)
        if target.is_float and target.bits < 32 and source.bits < 32:
            value = self.as_type(INT32, value)
        return self.as_type(target, value)

    def call(self, expr: ir.Call, args: list[Doc]) -> Doc:
        op, ty = expr.op, (expr.args[0] if expr.args else expr).dtype
        if op.effects & ir.Effect.EXPANDS:
            raise needs_pass(expr, op.expanded_by)
        if op is ops.POINTER_CAST:
            star = "*" * isinstance(expr.ty, ir.PointerType)
            return prefixed(f"({self.ctype(expr.dtype)}{star})", args[0])
        if op is ops.IS_NULL:
            return infix(args[0], "==", Doc(["0"]))
        if op is ops.PTR_BYTE_OFFSET:
            moved = infix(prefixed("(char*)", args[0]), "+", args[1])
            return prefixed(f"({self.ctype(expr.dtype)}*)", moved)
        if op in ops.FLOAT_FUNCTIONS and ty.bits >= 32 and op.name != "sigmoid":
            if op.name in ops.FLOAT_TESTS:
                return infix(call(op.name, args), "!=", Doc(["0"]))
            return call(self.math_function("rint" if op.name == "round" else op.name, ty), args)
        if op is ops.FMA:
            return call(self.math_function("fma", ty) if ty.bits >= 32 else self.half_fma(ty), args)
        if op is ops.ABS and ty.is_float:
            wide = ty if ty.bits >= 32 else ir.FLOAT32
            size = call(self.math_function("fabs", wide), [self.cast(ty, wide, args[0])])
            return self.cast(wide, ty, size)
        if op is ops.ABS:
            return call(self.helper("abs", ty, {"x": ty}, "x < 0 ? -x : x"), args)
        if op in (ops.POPCOUNT, ops.CLZ):
            bits = self.cast(ty, ir.as_dtype(f"uint{ty.bits}"), args[0])
            count = call(self.bit_counter(op, max(ty.bits, 32)), [bits])
            if op is ops.CLZ and ty.bits < 32:
                count = infix(count, "-", Doc([str(32 - ty.bits)]))
            return self.cast(INT32, expr.dtype, count)
        if op is ops.REINTERPRET:
            if ty.is_float == expr.dtype.is_float and (ty.is_int or ty is expr.dtype):
                return self.cast(ty, expr.dtype, args[0])
            return self.reinterpret(ty, expr.dtype, args[0])
        raise needs_pass(expr, "lower_intrinsics")

    def math_function(self, name: str, dtype: DType) -> str:
        return name + ("f" if dtype.bits == 32 else "")

    def half_fma(self, dtype: DType) -> str:
        """The function for `a * b + c` of 16-bit floats, rounded once."""
        wide = ir.FLOAT32 if dtype == "float16" else ir.FLOAT64  # in which the product is exact
        ty, bits = self.ctype(wide), self.ctype(ir.as_dtype(f"uint{wide.bits}"))
        name = f"tirx_sum_to_odd_{ty}"
        self.helpers[name] = _SUM_TO_ODD.format(inline=self.INLINE, wide=ty, bits=bits)
        a, b, c = (self.cast(dtype, wide, Doc([each])) for each in "abc")
        result = self.cast(wide, dtype, call(name, [infix(a, "*", b), c]))
        return self.helper("fma", dtype, dict.fromkeys("abc", dtype), result.text)

    def not_finite(self, is_nan: bool, dtype: DType) -> Doc:
        raise NotImplementedError

    def extremum(self, name: str, dtype: DType) -> str:
        """The function for "min" or "max"."""
        raise NotImplementedError

    def saturated(self, source: DType, target: DType, value: Doc) -> Doc:
        """A float32 or a float64 as an integer."""
        raise NotImplementedError

    def bit_counter(self, op: ir.Op, bits: int) -> str:
        raise NotImplementedError

    def reinterpret(self, source: DType, target: DType, value: Doc) -> Doc:
        raise NotImplementedError


def _integer(constant: ir.IntImm) -> Doc:
    value, ty = constant.value, constant.ty
    if ty.is_bool:
        return Doc(["true" if value else "false"])
    suffix = _SUFFIXES.get(ty, "")
    if value == ty.lowest < -(2**15):  # C has no negative literals, and its negation does not fit
        return Doc([f"(-{ty.highest}{suffix} - 1)"])
    if ty.is_unsigned and value >= 2**16:
        return Doc([f"{value:#x}{suffix}"])
    return Doc([f"{value}{suffix}"], precedence=PREFIX if value < 0 else ATOM)
