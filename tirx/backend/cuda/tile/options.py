"""The keywords of `T.cuda.tile.apply`. A pattern's own keywords say which it takes."""

import inspect
from collections.abc import Callable
from typing import Any

from tirx import ir
from tirx.backend.cuda.ptx.form import Form
from tirx.diagnostics import error, nearest
from tirx.ir import VOID, Expr
from tirx.ir.expr import number_type
from tirx.ir.operators import as_condition, as_indices
from tirx.script.ir_builder.builder import constant_integer, folded

Constants = tuple[tuple[str, Any], ...]

TUPLE = ir.Op("", namespace="")  # several values under one keyword; it prints as `(a, b)`
# These go to each instruction as they are, after what the pattern gives it.
LAST_OPERANDS = ("cta_mask", "src_size", "ignore_src", "cache_policy")


def _integer(value: Any) -> Expr:
    if not number_type(expr := ir.as_expr(value), None).is_int:
        raise error("type-mismatch", f"`{expr}` is {expr.dtype}, where an integer is needed")
    return expr


def _integers(values: Any) -> Expr:
    return ir.Call(TUPLE, tuple(map(_integer, as_indices(values))), VOID)


def _address(value: Any) -> Expr:
    return value.data if isinstance(value, ir.Tensor) else ir.as_expr(value)


def _constant(value: Any) -> int:
    return constant_integer(value, "this")


def _constants(values: Any) -> tuple[int, ...]:
    return tuple(map(_constant, as_indices(values)))


def _steps(values: Any) -> tuple[tuple[int, ...], ...]:
    return tuple(map(_constants, values if isinstance(values, tuple | list) else [values]))


_AT_RUN_TIME: dict[str, Callable[[Any], Expr]] = {
    "chunk_bytes": lambda size: folded(ir.as_expr(size)),
    "coords": _integers,
    "gather4": _integers,
    "mbar": _address,
    "remote_cta_id": _integer,
    "accum": as_condition,
    "disable_output_lane": _integers,
    "zero_column_mask": _integer,
    "cta_mask": _integer,
    "src_size": ir.UINT32,
    "ignore_src": as_condition,
    "cache_policy": ir.UINT64,
    "pred": as_condition,
}
_CONSTANT: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("instruction_shape", "box", "element_strides"), _constants),
    "coord_steps": _steps,
    **dict.fromkeys(("format", "a_format", "b_format", "a_major", "b_major"), str),
    **dict.fromkeys(("neg_a", "neg_b", "sat_d"), lambda flag: bool(_constant(flag))),
    **dict.fromkeys(("swizzle", "interleave", "l2_promotion", "oob_fill"), _constant),
    "imm_half_splitoff": _constant,
}


def read(
    form: Form, pattern: Callable[..., None], given: dict[str, Any]
) -> tuple[dict[str, Expr], Constants]:
    """The options that are values, and those that are fixed when the call is built."""
    given = {name: value for name, value in given.items() if value is not None}
    given.pop("preserve_dst", None)  # a false `pred` always leaves the destination as it was
    parameters = inspect.signature(pattern).parameters.values()
    needed = {
        each.name: each.default is each.empty
        for each in parameters
        if each.kind is each.KEYWORD_ONLY
    }
    needed["pred"] = False
    if form.opcode.startswith("cp.async.c"):
        needed |= {"src_size": False, "ignore_src": False}
    if "L2::cache_hint" in form.tokens:
        needed["cache_policy"] = True
    if mask := next((each for each in form.operands if each.slot.name == "blocks"), None):
        needed["cta_mask"] = True
    for name in sorted(given.keys() - needed.keys()):
        hint = nearest(name, needed) or f"it has {', '.join(sorted(needed))}"
        raise error("bad-call", f"`{form.opcode}` on tiles has no option `{name}`", help=hint)
    for name in (name for name, is_needed in needed.items() if is_needed and name not in given):
        raise error("bad-call", f"`{form.opcode}` on tiles needs `{name}=`")
    values = {name: convert(given[name]) for name, convert in _AT_RUN_TIME.items() if name in given}
    if mask:
        values["cta_mask"] = ir.convert(values["cta_mask"], ir.as_dtype(f"uint{mask.type[1:]}"))
    return values, tuple((name, to(given[name])) for name, to in _CONSTANT.items() if name in given)
