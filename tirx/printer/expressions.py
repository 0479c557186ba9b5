"""Prints expressions and types."""

import math
from collections.abc import Iterable, Mapping
from itertools import groupby

from tirx import ir
from tirx.ir import BOOL, INT32, Expr
from tirx.ir.dtype import TENSOR_MAP
from tirx.ir.launch_options import CONSTRUCTORS, FIELDS, option_of
from tirx.ir.layout import MEMORY
from tirx.ir.ops import INVOKE, PRINT
from tirx.printer.document import ATOM, Doc, joined
from tirx.printer.names import Names, identifier

_CONDITIONAL, _NOT, _COMPARISON, _UNARY = 1, 4, 5, 12
_PRECEDENCE = {"or": 2, "and": 3, "|": 6, "^": 7, "&": 8, "<<": 9, ">>": 9, "+": 10, "-": 10}
_PRECEDENCE |= dict.fromkeys(("*", "/", "//", "%"), 11)
_PRECEDENCE |= dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), _COMPARISON)


def literal(value: object) -> str:
    """Python data, such as an attribute's value, with strings in double quotes."""
    if isinstance(value, str):
        return '"' + "".join('\\"' if c == '"' else repr(c)[1:-1] for c in value) + '"'
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, tuple):
        return "(" + ", ".join(map(literal, value)) + ("," if len(value) == 1 else "") + ")"
    return repr(value)


def call(name: str, args: Iterable[Doc | str], node: ir.Node | None = None) -> Doc:
    return Doc([f"{name}(", joined(args), ")"], node)


def symbol(expr: ir.Binary) -> str:
    """An infix operator, or the name of a function."""
    return "T.truncdiv" if isinstance(expr, ir.Div) and expr.dtype.is_int else expr.SYMBOL


class ExprPrinter:
    def __init__(self) -> None:
        self.names = Names()
        self.siblings = ""  # what goes before the name of another function

    def expr(self, expr: Expr) -> Doc:
        return ir.fold(expr, self._combine)

    def tuple_of(self, items: tuple[Expr, ...]) -> Doc:
        return _tuple([self.expr(item) for item in items])

    def element(self, tensor: ir.Tensor, indices: list[Doc], node: ir.Node | None) -> Doc:
        name = Doc([self.names[tensor]], tensor)
        if tensor in self.names.scalars:
            return Doc([name], node)
        return Doc([name, "[", joined(indices) if indices else "()", "]"], node)

    def beside(self, operand: Expr, doc: Doc, other: Expr) -> Doc:
        """An integer constant can go bare if the other operand gives it its type."""
        if not isinstance(operand, ir.IntImm) or isinstance(other, ir.IntImm):
            return doc
        return _number(operand) if operand.ty.bits >= 32 and INT32.holds(operand.value) else doc

    def text(self, template: str, values: tuple[Expr, ...]) -> Doc:
        if not values:
            return Doc([literal(template.format())])
        return call(f"{literal(template)}.format", [_as_ir(v, self.expr(v)) for v in values])

    def tensor_arguments(self, ty: ir.TensorType, scope: str = "global") -> list[Doc | str]:
        """What `T.Tensor` or an allocation takes; `scope` is the one that goes without saying."""
        args: list[Doc | str] = [self.tuple_of(ty.shape), f"T.{ty.element}"]
        if ty.scope != scope:
            args.append(f"scope={literal(ty.scope)}")
        if ty.align:
            args.append(f"align={ty.align}")
        if ty.layout is not None:
            args.append(Doc(["layout=", self.layout(ty.layout)]))
        return args

    def type(self, ty: ir.DType | ir.PointerType | ir.TensorType) -> Doc:
        if not isinstance(ty, ir.DType) and ty.element is TENSOR_MAP:
            return Doc(["T.Ptr(T.TensorMap())"])
        if isinstance(ty, ir.TensorType):
            return call("T.Tensor", self.tensor_arguments(ty), ty)
        if isinstance(ty, ir.DType):
            return Doc([f"T.{ty}"])
        return call("T.Ptr", [f"T.{ty.element}", *[literal(ty.scope)] * (ty.scope != "global")])

    def layout(self, layout: ir.Layout) -> Doc:
        assert isinstance(layout, ir.StridedLayout)

        def along(amount: Expr, axis: str) -> Doc:
            if axis == MEMORY:
                return self.expr(amount)
            return Doc(
                [self.expr(amount).at_least(ATOM), f" @ T.Axis.{axis}"], None, _PRECEDENCE["*"]
            )

        strides = _tuple([along(each.stride, each.axis) for each in layout.iters])
        terms = [Doc(["T.S[", self.tuple_of(layout.extents), " : ", strides, "]"])]
        terms += [Doc([f"T.R[{n} : {step} @ T.Axis.{axis}]"]) for n, step, axis in layout.replicas]
        terms += [along(*each) for each in zip(layout.shifts, layout.shift_axes, strict=True)]
        if not ir.structural_equal(layout.offset, ir.as_expr(0)):
            terms.append(self.expr(layout.offset).at_least(_PRECEDENCE["*"]))
        tile = call("T.TileLayout", [joined(terms, " + ")], layout)
        if not (swizzle := layout.swizzle):
            return tile
        numbers = map(str, (swizzle.kept, swizzle.bits, swizzle.distance))
        return call("T.ComposeLayout", [*numbers, tile, *["False"] * (not swizzle.inner)])

    def launch(self, launch: ir.LaunchConfig) -> Doc:
        def extents(values: tuple[Expr, ...]) -> Doc:
            while len(values) > 1 and ir.structural_equal(values[-1], ir.as_expr(1)):
                values = values[:-1]
            return self.tuple_of(values) if len(values) > 1 else self.expr(values[0])

        args = [Doc(["grid=", extents(launch.grid)]), Doc(["block=", extents(launch.block)])]
        args += [Doc([f"cluster={launch.cluster}"])] * bool(launch.cluster)
        if launch.dynamic_bytes is not None:
            args.append(Doc(["dynamic_smem_bytes=", self.expr(launch.dynamic_bytes)]))
        for option, fields in groupby(launch.options.items(), lambda item: option_of(item[0])):
            args.append(Doc([f"{option}=", self._launch_option(option, dict(fields))]))
        limits = ", ".join(f"{name}={value}" for name, value in launch.limits)
        attributes = f", kernel_attrs=T.cuda.KernelAttributes({limits})" * bool(limits)
        return Doc(["launch=", call("T.cuda.LaunchConfig", args, launch), attributes])

    def _launch_option(self, option: str, fields: dict[str, Expr]) -> Doc:
        parts = {
            name.partition(".")[2]: Doc([literal(FIELDS[name].choices[value.value])], value)
            if FIELDS[name].choices and isinstance(value, ir.IntImm)
            else self.expr(value)
            for name, value in fields.items()
        }
        if option in CONSTRUCTORS:
            keywords = (Doc([f"{name}=", part]) for name, part in parts.items())
            return call(f"T.cuda.{CONSTRUCTORS[option]}", keywords)
        return parts[""] if "" in parts else _tuple([*parts.values()])

    def _combine(self, expr: Expr, parts: list[Doc]) -> Doc:
        match expr:
            case ir.Var():
                return Doc([self.names[expr]], expr)
            case ir.IntImm():
                return _number(expr) if expr.ty in (INT32, BOOL) else _typed(expr)
            case ir.FloatImm(ty=ty, value=value):
                text = ty.shortest(value) if math.isfinite(value) else f'"{value}"'
                return Doc([f"T.{ty}({text})"], expr)
            case ir.StringImm():
                return Doc([literal(expr.value)], expr)
            case ir.FunctionName():
                return Doc([self.siblings + identifier(expr.name)], expr)
            case ir.Binary():
                return self._binary(expr, *parts)
            case ir.Not():
                return Doc(["not ", _as_ir(expr.a, parts[0]).at_least(_NOT)], expr, _NOT)
            case ir.Unary():
                return Doc([expr.SYMBOL, _as_ir(expr.a, parts[0]).at_least(ATOM)], expr, _UNARY)
            case ir.Cast(ty=ty, value=value):
                # `T.int32(x)` would fold a constant, and drop a cast that changes nothing.
                if isinstance(value, ir.IntImm | ir.FloatImm) or value.ty is ty:
                    return call("T.Cast", [literal(ty), *parts], expr)
                return call(f"T.{ty}", parts, expr)
            case ir.Select():
                test = _as_ir(expr.condition, parts[0]).at_least(_CONDITIONAL + 1)
                first = parts[1].at_least(_CONDITIONAL + 1)
                return Doc([first, " if ", test, " else ", parts[2]], expr, _CONDITIONAL)
            case ir.Ramp() | ir.Broadcast():
                return call(f"T.{type(expr).__name__}", [*parts, str(expr.lanes)], expr)
            case ir.TensorLoad():
                return self.element(expr.tensor, parts[1:], expr)
            case ir.AddressOf() if expr.dtype is TENSOR_MAP:
                return call("T.address_of", parts, expr)
            case ir.AddressOf():
                return call("T.address_of", [self.element(expr.tensor, parts[1:], None)], expr)
            case ir.TensorData():
                return Doc([parts[0], ".data"], expr)
        assert isinstance(expr, ir.Call)
        if expr.op is PRINT:
            template, values = str(getattr(expr.args[0], "value", "")), expr.args[1:]
            end = [] if template.endswith("\n") else ['end=""']
            return call("print", [self.text(template.removesuffix("\n"), values), *end], expr)
        for at in expr.op.outputs:
            place = expr.args[at]
            assert isinstance(place, ir.AddressOf)
            parts[at] = self.element(place.tensor, [self.expr(i) for i in place.indices], place)
        for at, name in enumerate(expr.op.keywords, len(parts) - len(expr.op.keywords)):
            parts[at] = Doc([f"{name}=", parts[at]])
        if expr.op is INVOKE:
            return Doc([parts[0], call("", parts[1:])], expr)
        if expr.op.spells_type and expr.ty is not ir.VOID:
            parts.append(Doc(["ty=", self.type(expr.ty)]))
        before, after = ([text] * bool(text) for text in expr.op.fixed)
        return call(repr(expr.op), [*before, *parts, *after], expr)

    def _binary(self, expr: ir.Binary, a: Doc, b: Doc) -> Doc:
        a, b = self.beside(expr.a, a, expr.b), self.beside(expr.b, b, expr.a)
        # Python would work out an operator on bare constants itself.
        if isinstance(expr.b, ir.IntImm) or isinstance(expr, ir.And | ir.Or):
            a = _as_ir(expr.a, a)
        if (level := _PRECEDENCE.get(operator := symbol(expr))) is None:
            return call(operator, [a, b], expr)
        # Few readers know how bit operators rank, so their operands get parentheses anyway.
        right = _UNARY if isinstance(expr, ir.Bitwise) else level + 1
        left = level if a.precedence == level != _COMPARISON else right
        return Doc([a.at_least(left), f" {operator} ", b.at_least(right)], expr, level)


def _tuple(items: list[Doc]) -> Doc:
    return Doc(["(", joined(items), ",)" if len(items) == 1 else ")"])


def _number(constant: ir.IntImm) -> Doc:
    text = str(bool(constant.value) if constant.ty is BOOL else constant.value)
    if constant.ty.is_unsigned and constant.value >= 2**16:  # most likely a mask
        text = f"0x{constant.value:X}"
    return Doc([text], constant, _UNARY if constant.value < 0 else ATOM)


def _typed(constant: ir.IntImm) -> Doc:
    return Doc([f"T.{constant.ty}({_number(constant).parts[0]})"], constant)


def _as_ir(expr: Expr, doc: Doc) -> Doc:
    return _typed(expr) if isinstance(expr, ir.IntImm) else doc
