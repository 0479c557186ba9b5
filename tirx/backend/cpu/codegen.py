"""C for the CPU.

Native code shares the user's process, so a bad index or divisor must not crash it. Each check is a
numbered site; a failed one fills in `struct tirx_fault` and jumps out. Text is left to Python,
which is given the site and its numbers.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tirx import ir
from tirx.analysis.accesses import UNKNOWN
from tirx.arith import evaluate
from tirx.backend.c_expressions import C_TYPES, call, infix, prefixed, short_name
from tirx.backend.soft_floats import SoftFloats
from tirx.diagnostics import error
from tirx.ir import FLOAT32, INT64, DType, ops
from tirx.ir.dtype import NARROW_FLOAT_NAMES
from tirx.ir.layout import storage_size
from tirx.ir.sizes import storage_bytes
from tirx.ir.traversal import deep_recursion, few_collections
from tirx.printer.document import Doc, Printed, joined

ENTRY = "tirx_entry"
_LARGEST_ON_STACK = 16 * 1024  # bytes

_INCLUDES = "\n".join(f"#include <{name}.h>" for name in ("math", "stdbool", "stdlib", "string"))
_FAULT = """\
union tirx_number { unsigned long long integer; double real; };
struct tirx_fault {
  long long site, value, limit;
  volatile long long interrupted;
  void (*say)(long long site, const union tirx_number* numbers);
};"""
_MACROS = {
    "TIRX_FAIL": """\
#define TIRX_FAIL(at, got, most) ({ \\
  if (__sync_bool_compare_and_swap(&fault->site, 0, at)) fault->value = got, fault->limit = most; \\
  goto failed; })""",
    "TIRX_INDEX": """\
#define TIRX_INDEX(index, extent, at) ({ \\
  const __auto_type tirx_index = (index); \\
  const long long tirx_extent = (extent); \\
  if (tirx_index < 0 || tirx_index >= tirx_extent) TIRX_FAIL(at, tirx_index, tirx_extent); \\
  tirx_index; })""",
    "TIRX_WITHIN": """\
#define TIRX_WITHIN(pointer, bytes, storage, count, at) ({ \\
  const __auto_type tirx_pointer = (pointer); \\
  const long long tirx_byte = (const char*)tirx_pointer - (const char*)(storage); \\
  const long long tirx_size = sizeof *(storage), tirx_count = (count); \\
  if (tirx_byte < 0 || tirx_byte + (bytes) > tirx_count * tirx_size) \\
    TIRX_FAIL(at, (tirx_byte < 0 ? tirx_byte : tirx_byte + (bytes) - 1) / tirx_size, tirx_count); \\
  tirx_pointer; })""",
    "TIRX_DIVISOR": """\
#define TIRX_DIVISOR(divisor, at) ({ \\
  const __auto_type tirx_divisor = (divisor); \\
  if (tirx_divisor == 0) TIRX_FAIL(at, 0, 0); \\
  tirx_divisor; })""",
}
_RELEASE = "static inline void tirx_release(void* pointer) {\n  free(*(void**)pointer);\n}"


@dataclass(frozen=True)
class CProgram:
    printed: Printed
    params: list[ir.Var]  # `ENTRY` takes a pointer to each tensor's storage and to each scalar
    sites: list[ir.Node]  # what site 1, 2, ... checks
    may_not_end: bool


def generate(function: ir.Function) -> CProgram:
    emitter = _Emitter()
    params = [var for var in (*function.params, *function.dynamic_vars) if var.ty is not ir.VOID]
    with deep_recursion(), few_collections():
        emitter.function(function, params)
    may_not_end = ir.contains(function, ir.While)
    return CProgram(emitter.finish(_INCLUDES, _FAULT), params, emitter.sites, may_not_end)


def _overhanging_views(function: ir.Function) -> set[ir.Tensor]:
    """The views that are not plainly inside the storage under them."""
    found: set[ir.Tensor] = set()
    for stmt in ir.statements(function):
        match stmt:
            case ir.DeclTensor(tensor=view, data=ir.TensorData(tensor=base)) if base not in found:
                ours, theirs = (storage_bytes(t.ty, INT64) for t in (view, base))
                room = evaluate(theirs - ours, {})
                if not ir.structural_equal(ours, theirs) and (room is None or room < 0):
                    found.add(view)
            case ir.DeclTensor(tensor=view):
                found.add(view)
    return found


class _Emitter(SoftFloats):
    SOFT = ("bfloat16", *NARROW_FLOAT_NAMES)
    TYPES = C_TYPES | {"float16": "_Float16", "bfloat16": "unsigned short"}
    TYPES |= dict.fromkeys(NARROW_FLOAT_NAMES, "unsigned char")

    def __init__(self) -> None:
        super().__init__()
        self.sites: list[ir.Node] = []
        self.in_parallel = False

    def function(self, function: ir.Function, params: list[ir.Var]) -> None:
        name = self.names.fresh(f"run_{function.name}")
        self.begin_function(function, f"static void {name}", params, "struct tirx_fault* fault")
        self.unchecked = _overhanging_views(function)
        with self.failing_to_here(function):
            self.body(function.body)
        self.line(None, "}")
        self.line(None)
        self.line(None, f"void {ENTRY}(struct tirx_fault* fault, void** args) {{")
        args = [
            f"args[{at}]"
            if isinstance(var, ir.Tensor)
            else f"*({self.ctype(var.dtype)}*)args[{at}]"
            for at, var in enumerate(params)
        ]
        self.line(None, "  ", call(name, ["fault", *args]), ";")
        self.line(None, "}")

    @contextmanager
    def failing_to_here(self, owner: ir.Node) -> Iterator[None]:
        """A failed check in the lines written inside jumps to their end."""
        first, sites = len(self.out.lines), len(self.sites)
        yield
        if len(self.sites) > sites:
            pad = " " * (self.indent + 2)
            inner = [f"  {line}" for line in self.out.lines[first:]]
            # The braces keep the jump from passing over a declaration that has a clean-up.
            self.out.lines[first:] = [f"{pad}__label__ failed;", f"{pad}{{", *inner, f"{pad}}}"]
            self.out.origins[first:] = [owner.loc, owner.loc, *self.out.origins[first:], owner.loc]
            self.line(owner.loc, "  failed:;")

    def check(self, macro: str, node: ir.Node) -> str:
        """A new site's number."""
        self.helpers |= {name: _MACROS[name] for name in ("TIRX_FAIL", macro)}
        self.sites.append(node)
        return str(len(self.sites))

    @contextmanager
    def loop_body(self, loop: ir.For, header: Doc) -> Iterator[None]:
        if loop.kind is not ir.ForKind.PARALLEL or self.in_parallel or not self.stepping[loop].sign:
            with super().loop_body(loop, header):
                yield
            return
        self.line(loop.loc, "#pragma omp parallel for")
        sites, self.in_parallel = len(self.sites), True
        with super().loop_body(loop, header), self.failing_to_here(loop):
            yield
        self.in_parallel = False
        if len(self.sites) > sites:
            self.line(loop.loc, "if (fault->site) goto failed;")

    def element(self, access: ir.TensorLoad | ir.AddressOf, indices: list[Doc]) -> Doc:
        plain = super().element(access, indices)
        if isinstance(access, ir.AddressOf) or access.tensor not in self.unchecked:
            return plain
        return prefixed("*", self.within(access, prefixed("&", plain)))

    def nibble(self, load: ir.TensorLoad, indices: list[Doc]) -> list[Doc]:
        if load.tensor not in self.unchecked or not indices:
            return super().nibble(load, indices)
        return [prefixed("&", self.element(load, indices)), infix(indices[0], "&", Doc(["1"]))]

    def vector_start(self, access: ir.Expr) -> Doc:
        start = super().vector_start(access)
        assert isinstance(access, ir.TensorLoad)
        return self.within(access, start) if access.tensor in self.unchecked else start

    def within(self, access: ir.TensorLoad, pointer: Doc) -> Doc:
        """An index is checked against its view, and a view may reach beyond its storage."""
        if (root := self.roots[access.tensor]) is UNKNOWN:
            message = "on the CPU, a pointer that is made from an integer is not supported"
            raise error("not-supported", message, access.loc)
        size = storage_bytes if root.dtype.is_packed else storage_size
        storage = self.expr(root.data), self.expr(size(root.ty, INT64))
        return call(
            "TIRX_WITHIN",
            [pointer, str(access.ty.bytes), *storage, self.check("TIRX_WITHIN", access)],
        )

    def while_condition(self, loop: ir.While) -> Doc:
        stop = f"(fault->interrupted ? (TIRX_FAIL({self.check('TIRX_FAIL', loop)}, 0, 0), 0) : 1)"
        return infix(Doc([stop]), "&&", self.expr(loop.condition))

    def allocate(self, stmt: ir.AllocTensor) -> None:
        tensor = stmt.tensor
        shape = self.array_shape(tensor)
        ty, sizes = self.ctype(tensor.dtype), [self.expr(size) for size in shape]
        name = self.names.define(tensor)
        match shape:
            case ():
                self.line(stmt.loc, f"{ty} {name};")
            case (ir.IntImm(value=size),) if size * tensor.dtype.bytes <= _LARGEST_ON_STACK:
                self.line(stmt.loc, f"{ty} {name}[{max(size, 1)}];")
            case _:
                self.helpers["tirx_release"] = _RELEASE
                memory = call("calloc", [self.extent_or_one(sizes[0]), f"sizeof({ty})"])
                self.line(
                    stmt.loc, f"__attribute__((cleanup(tirx_release))) {ty}* {name} = ", memory, ";"
                )
                self.line(
                    stmt.loc, f"if (!{name}) TIRX_FAIL({self.check('TIRX_FAIL', stmt)}, 0, 0);"
                )

    def extent_or_one(self, size: Doc) -> Doc:
        return call(self.helper("extent", INT64, {"n": INT64}, "n ? n : 1"), [size])

    def assertion(self, stmt: ir.AssertStmt) -> None:
        site = self.check("TIRX_FAIL", stmt)
        failure = Doc([f"TIRX_FAIL({site}, 0, 0)"])
        if stmt.values:
            said = self.say(site, stmt.values, [*map(self.expr, stmt.values)])
            failure = Doc([said, ", ", failure])
        self.line(stmt.loc, "if (!(", self.expr(stmt.condition), ")) ", failure, ";")

    def say(self, site: str, values: Sequence[ir.Expr], docs: list[Doc]) -> Doc:
        numbers = [
            Doc(["{.real = ", self.cast(value.dtype, ir.FLOAT64, doc), "}"])
            if value.dtype.is_float
            else Doc(["{.integer = ", doc, "}"])
            for value, doc in zip(values, docs, strict=True)
        ]
        array = Doc(["(union tirx_number[]){", joined(numbers), "}"]) if numbers else "0"
        return call("fault->say", [site, array])

    def vector_copy(self, dtype: DType, to: Doc, source: Doc) -> Doc:
        return call("memmove", [to, source, str(dtype.bytes)])

    def _combine(self, expr: ir.Expr, parts: list[Doc]) -> Doc:
        if not (isinstance(expr, ir.Binary | ir.Neg) and expr.a.dtype == "bfloat16"):
            return super()._combine(expr, parts)
        if isinstance(expr, ir.Neg):
            return self.as_type(expr.ty, infix(parts[0], "^", Doc(["0x8000"])))
        wide = type(expr)(*(ir.Cast(FLOAT32, side) for side in (expr.a, expr.b)))
        result = super()._combine(wide, [self.cast(expr.a.dtype, FLOAT32, part) for part in parts])
        return self.cast(wide.ty, expr.ty, result)

    def narrowed(self, dtype: DType, result: Doc) -> Doc:
        return (
            self.as_type(dtype, result) if dtype == "float16" else super().narrowed(dtype, result)
        )

    def binary(self, expr: ir.Binary, a: Doc, b: Doc) -> Doc:
        if not expr.may_trap:
            return super().binary(expr, a, b)
        ty, b = expr.ty, call("TIRX_DIVISOR", [b, self.check("TIRX_DIVISOR", expr)])
        if ty.is_unsigned or isinstance(expr, ir.FloorDiv | ir.FloorMod):
            return super().binary(expr, a, b)
        name, body = ("div", "-a : a / b") if isinstance(expr, ir.Div) else ("mod", "0 : a % b")
        return call(self.helper(name, ty, {"a": ty, "b": ty}, f"b == -1 ? {body}"), [a, b])

    def floored(self, name: str) -> str:
        # The lowest integer over -1 overflows, and x86 traps on that.
        return f"b == -1 ? {'-a' if name == 'floordiv' else '0'} : {super().floored(name)}"

    def call(self, expr: ir.Call, args: list[Doc]) -> Doc:
        if expr.op is ops.CHECKED_INDEX:
            return call("TIRX_INDEX", [*args[:2], self.check("TIRX_INDEX", expr)])
        if expr.op is ops.PRINT:
            self.sites.append(expr)
            return self.say(str(len(self.sites)), expr.args[1:], args[1:])
        return super().call(expr, args)

    def math_function(self, name: str, dtype: DType) -> str:
        missing = {"rsqrt": "1 / sqrt(x)", "exp10": "pow(10, x)"}
        if name in missing:
            return self.helper(name, dtype, {"x": dtype}, missing[name])
        return super().math_function(name, dtype)

    def not_finite(self, is_nan: bool, dtype: DType) -> Doc:
        value = Doc(["NAN" if is_nan else "INFINITY"])
        return value if dtype.bits == 32 else self.as_type(dtype, value)

    def extremum(self, name: str, dtype: DType) -> str:
        wins = "a < b" if name == "min" else "a > b"
        if dtype.is_float:
            wins += f" || b != b || (a == b && {'' if name == 'min' else '!'}signbit((double)a))"
        return self.helper(name, dtype, {"a": dtype, "b": dtype}, f"{wins} ? a : b")

    def saturated(self, source: DType, target: DType, value: Doc) -> Doc:
        low, high, of_nan = (
            self.expr(ir.IntImm(target, target.saturate(x, source.bits))).parts[0]
            for x in (-math.inf, math.inf, math.nan)
        )
        inside = f"x >= {target.highest + 1}.0 ? {high} : ({self.ctype(target)})x"
        body = f"x != x ? {of_nan} : x <= {target.lowest}.0 ? {low} : {inside}"
        return call(self.helper(f"to_{short_name(target)}", target, {"x": source}, body), [value])

    def bit_counter(self, op: ir.Op, bits: int) -> str:
        builtin = f"__builtin_{op.name}{'ll' if bits == 64 else ''}"
        if op is ops.POPCOUNT:
            return builtin
        return self.helper(
            "clz", ir.INT32, {"x": ir.as_dtype(f"uint{bits}")}, f"x ? {builtin}(x) : {bits}"
        )

    def reinterpret(self, source: DType, target: DType, value: Doc) -> Doc:
        if 4 in (source.bits, target.bits):
            return self.as_type(target, infix(value, "&", Doc(["15"])))
        both = f"union {{ {self.ctype(source)} from; {self.ctype(target)} to; }}"
        name = self.helper(
            f"bits_as_{short_name(target)}", target, {"x": source}, f"(({both}){{x}}).to"
        )
        return call(name, [value])
