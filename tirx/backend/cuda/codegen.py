"""CUDA C++ for a module's kernels."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache

from tirx import ir
from tirx.analysis.accesses import pointer_base
from tirx.backend.c_expressions import call, prefixed, short_name
from tirx.backend.c_names import identifier, string_literal
from tirx.backend.c_statements import Stepping
from tirx.backend.cuda import ops
from tirx.backend.cuda.printing import printf
from tirx.backend.cuda.ptx.form import PtxOp, op_for
from tirx.backend.cuda.ptx.render import CUDA_TYPES, render_variant
from tirx.backend.cuda.ptx.script import constants
from tirx.backend.cuda.ptx.targets import satisfies
from tirx.backend.soft_floats import SoftFloats
from tirx.diagnostics import error
from tirx.ir import INT32, UINT64, DType
from tirx.ir.dtype import NARROW_FLOAT_NAMES, TENSOR_MAP
from tirx.ir.ops import POPCOUNT, PRINT
from tirx.ir.templates import escaped
from tirx.ir.traversal import deep_recursion, few_collections
from tirx.printer.document import Doc, Printed

_HEADERS = {"float16": "cuda_fp16.h", "bfloat16": "cuda_bf16.h"}
_HEADERS |= {name: f"cuda_fp{name[5]}.h" for name in NARROW_FLOAT_NAMES if name in CUDA_TYPES}
_MENTIONS = {"half": "cuda_fp16.h", "bfloat16": "cuda_bf16.h"}
_MENTIONS |= {word: f"cuda_{word}.h" for word in ("fp8", "fp6", "fp4")}
_REGISTERS = {
    ops.THREAD_IDX: "threadIdx",
    ops.BLOCK_IDX: "blockIdx",
    ops.BLOCK_DIM: "blockDim",
    ops.GRID_DIM: "gridDim",
}
_FUNCTIONS = {
    ops.CTA_SYNC: "__syncthreads",
    ops.WARP_SYNC: "__syncwarp",
    ops.THREAD_FENCE: "__threadfence",
    ops.BALLOT_SYNC: "__ballot_sync",
    ops.ANY_SYNC: "__any_sync",
    ops.SYNCTHREADS_AND: "__syncthreads_and",
    ops.SYNCTHREADS_OR: "__syncthreads_or",
}
_SHUFFLES = {
    op: f"__shfl{op.name.removeprefix('gpu_warp_shuffle')}_sync" for op in ops.SHUFFLES.values()
}
_ATOMICS = {ops.ATOMIC_ADD: "atomicAdd", ops.ATOMIC_CAS: "atomicCAS"}
# Each float type's name in the bit-cast intrinsics, and its integer's name and type.
_BIT_CASTS = {
    "float16": ("half", "ushort", "uint16"),
    "bfloat16": ("bfloat16", "ushort", "uint16"),
    "float32": ("float", "uint", "uint32"),
    "float64": ("double", "longlong", "int64"),
}
# NVRTC has no standard headers, and users' functions are written with these names.
_FIXED_WIDTH_TYPES = """\
#ifdef __CUDACC_RTC__
typedef signed char int8_t; typedef unsigned char uint8_t;
typedef short int16_t; typedef unsigned short uint16_t;
typedef int int32_t; typedef unsigned uint32_t;
typedef long long int64_t; typedef unsigned long long uint64_t;
typedef unsigned long long uintptr_t;
#else
#include <cstdint>
#endif"""
_MBARRIER_WAIT = """\
__device__ __forceinline__ void tirx_mbarrier_wait(unsigned mbarrier, int parity) {
  unsigned done;
  do {
    asm volatile("{ .reg .pred p; mbarrier.%s.parity.shared.b64 p, [%%1], %%2;"
                 "  selp.b32 %%0, 1, 0, p; }"
                 : "=r"(done) : "r"(mbarrier), "r"(parity) : "memory");
  } while (!done);
}"""
# The simulator knows the register's name: the other half of the byte need not have been written.
_STORE_NIBBLE = f"""\
__device__ __forceinline__ void tirx_merge_nibble(void* bytes, long long at, unsigned bits) {{
  asm volatile("{{ .reg .b32 {ops.MERGED_BYTE}, both; ld.u8 {ops.MERGED_BYTE}, [%0];"
               "  bfi.b32 both, %1, {ops.MERGED_BYTE}, %2, 4; st.u8 [%0], both; }}"
               : : "l"((char*)bytes + (at >> 1)), "r"(bits), "r"(4 * (int)(at & 1)) : "memory");
}}"""
_TENSOR_MAP = "struct __align__(64) tirx_tensor_map { unsigned long long opaque[16]; };"
_COPY_TYPES = {1: "unsigned char", 2: "unsigned short", 4: "unsigned", 8: "uint2", 16: "uint4"}


def kernel_symbol(name: str) -> str:
    return identifier(name)


def generate(module: ir.IRModule) -> Printed:
    emitter = _Emitter()
    with deep_recursion(), few_collections():
        for function in module.functions:
            emitter.function(function)
    if not emitter.out.lines:
        emitter.line(None, "// There is no device code: nothing calls T.device_entry.")
    return emitter.finish("\n".join(f"#include <{name}>" for name in sorted(emitter.headers)))


class _Emitter(SoftFloats):
    SOFT = tuple(name for name in NARROW_FLOAT_NAMES if name not in CUDA_TYPES)
    TYPES = CUDA_TYPES | dict.fromkeys(SOFT, "unsigned char")
    INLINE = "__device__ __forceinline__"
    RESTRICT = "__restrict__"

    def __init__(self) -> None:
        super().__init__()
        self.headers: set[str] = set()

    def ctype(self, dtype: DType) -> str:
        if dtype in _HEADERS:
            self.headers.add(_HEADERS[dtype])
        if dtype is TENSOR_MAP:
            self.helpers["tirx_tensor_map"] = _TENSOR_MAP
            return "tirx_tensor_map"
        return super().ctype(dtype)

    def parameter_type(self, var: ir.Var, restrict: str) -> str:
        if var.dtype is not TENSOR_MAP:
            return super().parameter_type(var, restrict)
        self.scalars.add(var)
        return f"const __grid_constant__ {self.ctype(TENSOR_MAP)}"

    def pointer_type(self, var: ir.Var) -> str:
        if var.dtype is TENSOR_MAP:  # it is constant, even if its tensor is not
            return f"const {self.ctype(TENSOR_MAP)}*"
        return super().pointer_type(var)

    def function(self, function: ir.Function) -> None:
        if not function.is_kernel:
            for region in ir.find(function, ir.DeviceEntry):
                self.statement(region)
            return
        self.arch = (function.target and function.target.arch) or "sm_90"
        if self.out.lines:
            self.line(None)
        self.symbol = kernel_symbol(function.name)
        self.line(
            function.loc, " ".join(['extern "C" __global__ void', *self.attributes(function)])
        )
        with self.names.block():
            for node in ir.find(function, ir.Call):  # a variable must not hide their function
                if node.op is ops.FUNC_CALL:
                    self.names.fresh(str(getattr(node.args[0], "value", "")))
            self.begin_function(function, self.symbol, list(function.params))
            self.alignments = self.needed_alignments(function)
            self.body(function.body)
        self.line(function.loc, "}")

    def attributes(self, kernel: ir.Function) -> Iterator[str]:
        attrs = kernel.attrs
        if cluster := attrs.get("tirx.cluster"):
            if not satisfies(self.arch, ["90"]):
                raise error(
                    "launch-limit", f"{self.arch} has no clusters", kernel.loc, help="sm_90 has"
                )
            yield f"__cluster_dims__{tuple(cluster)}"
        if registers := attrs.get("tirx.max_registers_per_thread"):
            yield f"__maxnreg__({registers})"  # which cannot go with launch bounds
        elif 0 < (threads := math.prod(attrs.get("tirx.block", (0,)))) <= ops.MAX_THREADS:
            most = attrs.get("tirx.max_blocks_per_cluster")
            bounds = threads, attrs.get("tirx.min_blocks_per_sm", most and 1), most
            yield f"__launch_bounds__({', '.join(str(bound) for bound in bounds if bound)})"

    def needed_alignments(self, function: ir.Function) -> dict[ir.Tensor, int]:
        """Storage must suit its widest access, be that a vector or a view's element."""
        needed: dict[ir.Tensor, int] = {}
        for stmt in ir.statements(function):
            match stmt:
                case ir.TensorStore(value=ir.TensorLoad() as load):
                    tensors, size = [stmt.tensor, load.tensor], load.ty.bytes
                case ir.AllocTensor(tensor=tensor) | ir.DeclTensor(tensor=tensor):
                    tensors, size = [tensor], max(tensor.ty.align, tensor.dtype.bytes)
                case _:
                    continue
            for root in (self.roots[tensor] for tensor in tensors):
                needed[root] = max(needed.get(root, 0), size)
        for call_ in ir.find(function, ir.Call):
            if call_.op not in _ATOMICS:  # any other may use a pointer for an access of any width
                args = (arg for at, arg in enumerate(call_.args) if at not in call_.op.outputs)
                for pointer in (arg for arg in args if isinstance(arg.ty, ir.PointerType)):
                    root = self.roots[pointer_base(pointer)]
                    needed[root] = max(needed.get(root, 0), max(_COPY_TYPES))
        return needed

    def allocate(self, stmt: ir.AllocTensor) -> None:
        tensor, align = stmt.tensor, self.alignments[stmt.tensor]
        if tensor.scope == "shared.dyn":
            # All `extern` arrays of one name must agree, so each kernel's has its own.
            arena, ty = f"tirx_shared_{self.symbol}", self.ctype(tensor.dtype)
            self.line(
                stmt.loc, f"extern __shared__ __align__({max(align, 16)}) unsigned char {arena}[];"
            )
            self.scalars.discard(tensor)
            self.line(stmt.loc, f"{ty}* const {self.names.define(tensor)} = ({ty}*){arena};")
            return
        words = ["__shared__"] * (tensor.scope == "shared")
        words += [f"__align__({align})"] * (align > tensor.dtype.bytes)
        size = "".join(f"[{max(int(extent), 1)}]" for extent in self.array_shape(tensor))
        if tensor.dtype.is_packed and tensor.shape and tensor.scope == "local":
            size += " = {}"  # a store reads its byte first
        words += [self.ctype(tensor.dtype), f"{self.names.define(tensor)}{size};"]
        self.line(stmt.loc, " ".join(words))

    def nibble_store(self, tensor: ir.Tensor) -> str:
        if tensor.scope == "local":  # assembly would keep it out of registers
            return super().nibble_store(tensor)
        self.helpers["tirx_merge_nibble"] = _STORE_NIBBLE
        return "tirx_merge_nibble"

    def assertion(self, stmt: ir.AssertStmt) -> None:
        if stmt.is_assumed:
            return
        message = stmt.message if stmt.values else escaped(stmt.message or stmt.condition.script())
        self.line(stmt.loc, "if (", prefixed("!", self.expr(stmt.condition)), ") {")
        said = printf(self, f"assertion failed: {message}\n", stmt.values, stmt.loc)
        self.line(stmt.loc, "  ", said, ";")
        self.line(stmt.loc, "  __trap();")
        self.line(stmt.loc, "}")

    def vector_copy(self, dtype: DType, to: Doc, source: Doc) -> Doc:
        if (wide := _COPY_TYPES.get(dtype.bytes)) is None:
            raise error("not-lowered", f"a {dtype} needs the `lower_vectors` pass to split it")
        wide = f"float{dtype.lanes}" if dtype.name == "float32" else wide
        cast = "*reinterpret_cast<{}*>"
        return Doc(
            [call(cast.format(wide), [to]), " = ", call(cast.format(f"const {wide}"), [source])]
        )

    def pragma(self, loop: ir.For) -> str:
        """Left alone, NVRTC and ptxas each unroll a grid-stride loop four times."""
        is_strided = isinstance(loop.step, ir.IntImm) and loop.step.value >= ops.WARP_SIZE
        if loop.kind is ir.ForKind.UNROLLED:
            return "#pragma unroll"
        return "#pragma unroll 4" if is_strided and not isinstance(loop.end, ir.IntImm) else ""

    def needs_wide_counter(self, stepping: Stepping) -> bool:
        # Any dynamic bound may overflow, and a 64-bit counter in every such loop costs registers.
        return stepping.must_overflow

    def statement(self, stmt: ir.Stmt) -> None:
        match stmt:
            case ir.Bind(var=var, value=ir.Call(op=op) as read) if op in _REGISTERS:
                self.line(stmt.loc, f"const int {self.names.define(var)} = {_register(read)};")
            case ir.Evaluate(value=ir.Call(op=PtxOp(is_guarded=True) as op) as call_) if (
                _reaches_memory(call_)
            ):
                plain = call_.replace(op=op_for(op.form, False), args=call_.args[:-1])
                then_case = ir.SeqStmt((stmt.replace(value=plain),))
                self.branch(ir.If(call_.args[-1], then_case, ir.SeqStmt(), loc=stmt.loc))
            case ir.While():
                self.line(stmt.loc, "#pragma unroll 1")  # copies of its body would cost registers
                super().statement(stmt)
            case _:
                super().statement(stmt)

    def call(self, expr: ir.Call, args: list[Doc]) -> Doc:
        op, ty = expr.op, expr.dtype
        if op in _REGISTERS:
            return self.as_type(INT32, Doc([_register(expr)]))
        if op in _FUNCTIONS:
            return call(_FUNCTIONS[op], args)
        if op is ops.GRID_SYNC:
            self.headers.add("cooperative_groups.h")
            return call("cooperative_groups::this_grid().sync", [])
        if op in _SHUFFLES:
            whole_warp = ir.structural_equal(expr.args[3], ir.as_expr(ops.WARP_SIZE))
            moved = INT32 if ty.bits < 32 and not ty.is_float else ty
            args[1] = self.cast(ty, moved, args[1])
            return self.cast(moved, ty, call(_SHUFFLES[op], args[: 3 if whole_warp else 4]))
        if op in _ATOMICS:
            return self.atomic(_ATOMICS[op], ty, args)
        if isinstance(op, PtxOp):
            return self.instruction(op, expr, args)
        if op is ops.FUNC_CALL:
            return self.users_function(expr, args)
        if op is ops.SPECIAL_REGISTER:
            name, letter = getattr(expr.args[1], "value", ""), "r" if ty.bits == 32 else "l"
            read = f'asm volatile("mov.u{ty.bits} %0, %%{name};" : "={letter}"(x));'
            return call(self.helper(name.replace(".", "_"), ty, {"x": ty}, "x", read), ["0"])
        if op is ops.PRINTF:
            texts = (
                string_literal(a.value) if isinstance(a, ir.StringImm) else "" for a in expr.args
            )
            return call("printf", [text or doc for text, doc in zip(texts, args, strict=True)])
        if op is PRINT:
            return printf(self, getattr(expr.args[0], "value", ""), expr.args[1:], expr.loc)
        if op is ops.TO_SHARED:
            return self.shared_address(expr.args[0], args[0])
        if op is ops.MBARRIER_WAIT:
            waits = "try_wait" if satisfies(self.arch, ["90"]) else "test_wait"
            self.helpers["tirx_mbarrier_wait"] = _MBARRIER_WAIT % waits
            return call("tirx_mbarrier_wait", [self.shared_address(expr.args[0], args[0]), args[1]])
        return super().call(expr, args)

    def shared_address(self, place: ir.Expr, doc: Doc) -> Doc:
        if not isinstance(place.ty, ir.PointerType):
            return doc
        return self.as_type(ir.UINT32, call("__cvta_generic_to_shared", [doc]))

    def define(self, source: str, user: ir.Call) -> None:
        self.helpers[source] = source
        self.helper_origins.setdefault(source, user.loc)

    def instruction(self, op: PtxOp, expr: ir.Call, args: list[Doc]) -> Doc:
        form, fixed, passed = op.form, [], []
        known = constants(form, list(expr.args))
        form.check_constants(known, expr.loc)
        types: list[DType | None] = []
        for (name, operand), arg, doc in zip(form.arguments, expr.args, args, strict=False):
            is_pointer = operand.is_address and isinstance(arg.ty, ir.PointerType)
            types.append(INT32 if operand.slot.kind == "imm" else None if is_pointer else arg.dtype)
            self.ctype(arg.dtype)  # for its header
            if operand.slot.kind != "imm":
                passed.append(Doc(doc.parts[1:]) if operand.is_result else doc)  # without the `&`
            elif name in known:
                fixed.append(str(known[name]))
            else:
                message = f"`{name}` of `{form.opcode}` must be known when the kernel is compiled"
                raise error("ptx-operand", message, expr.loc, help="`T.unroll` a loop that sets it")
        helper, source = _rendered(op, tuple(types))
        self.define(source, expr)
        template = f"<{', '.join(fixed)}>" * bool(fixed)
        return call(helper + template, passed + args[len(types) :])

    def users_function(self, expr: ir.Call, args: list[Doc]) -> Doc:
        name, *_, source = (getattr(arg, "value", "") for arg in expr.args)
        if re.search(r"int(\d+|ptr)_t", source):
            self.helpers["fixed-width types"] = _FIXED_WIDTH_TYPES
        self.headers.update(header for word, header in _MENTIONS.items() if word in source)
        if source:
            self.define(source.strip("\n"), expr)
        else:  # it is CUDA's own, and one of the headers may have it
            for each in (expr, *expr.args):
                self.headers.update([_HEADERS[each.dtype]] if each.dtype in _HEADERS else ())
        return call(name, args[1:-1])

    def atomic(self, name: str, ty: DType, args: list[Doc]) -> Doc:
        if ty is not ir.INT64:
            return call(name, args)
        pointer = prefixed(f"({self.ctype(UINT64)}*)", args[0])  # CUDA has only the unsigned one
        return self.as_type(ty, call(name, [pointer, *(self.as_type(UINT64, a) for a in args[1:])]))

    def not_finite(self, is_nan: bool, dtype: DType) -> Doc:
        value = Doc([f"__int_as_float({'0x7fffffff' if is_nan else '0x7f800000'})"])
        return value if dtype.bits == 32 else self.as_type(dtype, value)

    def extremum(self, name: str, dtype: DType) -> str:
        if not dtype.is_float:
            return name
        return f"__h{name}" if dtype.bits == 16 else self.math_function(f"f{name}", dtype)

    def half_fma(self, dtype: DType) -> str:
        is_native = dtype == "float16" or satisfies(self.arch, ["80"])
        return "__hfma" if is_native else super().half_fma(dtype)

    def saturated(self, source: DType, target: DType, value: Doc) -> Doc:
        """A cast out of range is undefined in C++, even though the instruction saturates."""
        integer = {"uint32": "uint", "int64": "ll", "uint64": "ull"}.get(target, "int")
        name = f"__{self.ctype(source)}2{integer}_rz"
        if target.bits < 32:
            body = f"min(max({name}(x), {target.lowest}), {target.highest})"
            if target.is_unsigned and (of_nan := target.saturate(math.nan, source.bits)):
                body = f"x != x ? {of_nan} : {body}"
            name = self.helper(f"to_{short_name(target)}", target, {"x": source}, body)
        return call(name, [value])

    def bit_counter(self, op: ir.Op, bits: int) -> str:
        return ("__popc" if op is POPCOUNT else "__clz") + ("ll" if bits == 64 else "")

    def reinterpret(self, source: DType, target: DType, value: Doc) -> Doc:
        if source.bits <= 8:
            own = f"{self.ctype(target)} y; memcpy(&y, &x, 1);"
            if source.is_packed:
                own += " *(unsigned char*)&y &= 15;"
            return call(
                self.helper(f"bits_as_{short_name(target)}", target, {"x": source}, "y", own),
                [value],
            )
        if source.is_float:
            name, integer, ty = _BIT_CASTS[source]
            value, source = call(f"__{name}_as_{integer}", [value]), ir.as_dtype(ty)
        if not target.is_float:
            return self.cast(source, target, value)
        self.ctype(target)  # for its header
        name, integer, ty = _BIT_CASTS[target]
        return call(f"__{integer}_as_{name}", [self.cast(source, ir.as_dtype(ty), value)])


@lru_cache(maxsize=1024)
def _rendered(op: PtxOp, types: tuple[DType | None, ...]) -> tuple[str, str]:
    """The name and the text of an instruction's helper, which an unrolled loop asks for often."""
    return render_variant(op.form.entry, op.form.tokens, list(types), guarded=op.is_guarded)[1:]


def _reaches_memory(guarded: ir.Call) -> bool:
    """Whether working out its operands is unsafe in a thread where the predicate is false."""
    places = [guarded.args[at] for at in guarded.op.outputs]
    places += [n for arg in guarded.args[:-1] for n in ir.find(arg, ir.TensorLoad)]
    tensors = (each.tensor for each in places if isinstance(each, ir.TensorLoad | ir.AddressOf))
    acts = any(arg.effects & (ir.Effect.VISIBLE | ir.Effect.TRAP) for arg in guarded.args[:-1])
    return acts or any(tensor.scope != "local" for tensor in tensors)


def _register(read: ir.Call) -> str:
    return f"{_REGISTERS[read.op]}.{ops.AXES[ops.axis_of(read)]}"
