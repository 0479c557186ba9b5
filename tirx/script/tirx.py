"""The TIRx language: `from tirx.script import tirx as T`."""

# ruff: noqa: F401  (every name here is part of the language)

from typing import Any as _Any

from tirx import ir as _ir
from tirx.ir.dtype import TYPE_NAME as _TYPE_NAME
from tirx.ir.operators import absolute as abs
from tirx.ir.operators import select
from tirx.ir.thread_scope import ThreadScope
from tirx.script import registry as _registry
from tirx.script.ir_builder import IRBuilder
from tirx.script.ir_builder import arithmetic as _math
from tirx.script.ir_builder import parser_protocol as _protocol
from tirx.script.ir_builder.arithmetic import (
    Broadcast,
    Cast,
    Ramp,
    bitwise_not,
    cast,
    ceildiv,
    checked_index,
    clz,
    fma,
    gpu_thread_filter,
    infinity,
    ldexp,
    likely,
    logical_and,
    logical_not,
    logical_or,
    max_value,
    min_value,
    popcount,
    reinterpret,
    truncdiv,
    undef,
)
from tirx.script.ir_builder.control import (
    assume,
    assume_aligned,
    assume_always,
    constexpr,
    evaluate,
    func_attr,
    gpu_thread_return,
    grid,
    meta_class,
    meta_var,
    parallel,
    serial,
    static_assert,
    unroll,
    vectorized,
)
from tirx.script.ir_builder.launch_threads import launch_thread
from tirx.script.ir_builder.launches import device_entry, launch
from tirx.script.ir_builder.layouts import Axis, ComposeLayout, R, S, TileLayout
from tirx.script.ir_builder.layouts import Digit as Iter
from tirx.script.ir_builder.masks import get_active_lane_mask, masked_load, masked_store
from tirx.script.ir_builder.parser_protocol import (
    and_,
    arg_,
    assert_,
    bind_,
    break_,
    continue_,
    else_,
    emit_,
    eq_,
    for_,
    func_name_,
    func_ret_type_,
    function_,
    ge_,
    gt_,
    if_,
    if_then_else_,
    le_,
    lt_,
    ne_,
    not_,
    or_,
    range_,
    return_,
    setattr_,
    setitem_,
    then_,
    unpack_,
    while_,
)
from tirx.script.ir_builder.storage import (
    NoneType,
    Optional,
    Ptr,
    Tensor,
    address_of,
    alloc_local,
    alloc_scalar,
    alloc_shared,
    alloc_tensor,
    assign,
    decl_scalar,
    decl_tensor,
    dynamic,
    handle,
    isnullptr,
    local_scalar,
    ptr_byte_offset,
    shared_scalar,
    tensor_indices,
    tensor_store,
)
from tirx.script.ir_builder.vectors import (
    Shuffle,
    gpu_dp4a,
    repack,
    vector_combine,
    vector_high,
    vector_lane,
    vector_low,
)
from tirx.script.parser.entry import function, ir_module
from tirx.script.parser.inline import inline, macro
from tirx.script.parser.jit import jit
from tirx.script.registry import register_script_namespace

let = _protocol.Let()
parser_protocol = _protocol
void, Layout = _ir.VOID, _ir.Layout
ptr, PrimType, dtype = Ptr, _ir.as_dtype, _ir.as_dtype
ramp, broadcast, emit, func_ret = Ramp, Broadcast, emit_, func_ret_type_
handle_add_byte_offset, tensor_data_ptr = ptr_byte_offset, address_of
smem = alloc_shared
gpu_thread_invariant = ignore_loop_partition = likely
IntImm = FloatImm = _math.immediate

bool = boolean = _ir.BOOL
int8 = i8 = _ir.as_dtype("int8")
int16 = i16 = _ir.as_dtype("int16")
int32 = i32 = _ir.as_dtype("int32")
int64 = i64 = _ir.as_dtype("int64")
uint8 = u8 = _ir.as_dtype("uint8")
uint16 = u16 = _ir.as_dtype("uint16")
uint32 = u32 = _ir.as_dtype("uint32")
uint64 = u64 = _ir.as_dtype("uint64")
float16 = f16 = _ir.as_dtype("float16")
bfloat16 = bf16 = _ir.as_dtype("bfloat16")
float32 = f32 = _ir.as_dtype("float32")
float64 = f64 = _ir.as_dtype("float64")

if_then_else = Select = select
fabs = abs
min = _math.operator("min", _ir.Min)
max = _math.operator("max", _ir.Max)
floordiv = _math.operator("floordiv", _ir.FloorDiv)
floormod = _math.operator("floormod", _ir.FloorMod)
truncmod = _math.operator("truncmod", _ir.Mod)
shift_left = _math.operator("shift_left", _ir.LShift)
shift_right = _math.operator("shift_right", _ir.RShift)
bitwise_and = _math.operator("bitwise_and", _ir.BitwiseAnd)
bitwise_or = _math.operator("bitwise_or", _ir.BitwiseOr)
bitwise_xor = _math.operator("bitwise_xor", _ir.BitwiseXor)
Add, Sub, Mul = (_math.operator(kind.__name__, kind) for kind in (_ir.Add, _ir.Sub, _ir.Mul))
Div, Mod, FloorDiv, FloorMod = _math.operator("Div", _ir.Div), truncmod, floordiv, floormod
Min, Max, LShift, RShift = min, max, shift_left, shift_right
BitwiseAnd, BitwiseOr, BitwiseXor, BitwiseNot = bitwise_and, bitwise_or, bitwise_xor, bitwise_not
EQ, NE, LT, LE, GT, GE = eq_, ne_, lt_, le_, gt_, ge_
And, Or, Not = logical_and, logical_or, logical_not

exp = _math.unary("exp")
exp2 = _math.unary("exp2")
exp10 = _math.unary("exp10")
log = _math.unary("log")
log2 = _math.unary("log2")
log10 = _math.unary("log10")
log1p = _math.unary("log1p")
sqrt = _math.unary("sqrt")
rsqrt = _math.unary("rsqrt")
sigmoid = _math.unary("sigmoid")
erf = _math.unary("erf")
sin = _math.unary("sin")
cos = _math.unary("cos")
tan = _math.unary("tan")
asin = _math.unary("asin")
acos = _math.unary("acos")
atan = _math.unary("atan")
sinh = _math.unary("sinh")
cosh = _math.unary("cosh")
tanh = _math.unary("tanh")
asinh = _math.unary("asinh")
acosh = _math.unary("acosh")
atanh = _math.unary("atanh")
isnan = _math.unary("isnan")
isinf = _math.unary("isinf")
isfinite = _math.unary("isfinite")
floor = _math.rounding("floor")
ceil = _math.rounding("ceil")
trunc = _math.rounding("trunc")
round = nearbyint = _math.rounding("round")
pow = _math.binary("pow")
atan2 = _math.binary("atan2")
hypot = _math.binary("hypot")
copysign = _math.binary("copysign")
fmod = _math.binary("fmod")
nextafter = _math.binary("nextafter")


def __getattr__(name: str) -> _Any:
    if name in _registry.registered:
        return _registry.registered[name]
    if _TYPE_NAME.fullmatch(name):  # a vector type, such as `float32x4`
        return _ir.as_dtype(name)
    raise _registry.missing("T", name, __dir__())


def __dir__() -> list[str]:
    return [*globals(), *_registry.registered]
