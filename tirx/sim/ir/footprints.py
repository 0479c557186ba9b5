"""Which memory a `T.ptx` call touches through each of its addresses."""

from collections.abc import Iterator
from dataclasses import dataclass

from tirx import ir
from tirx.backend.cuda.ops import LANE_ID
from tirx.backend.cuda.ptx.form import Form, Operand, PtxOp
from tirx.backend.cuda.ptx.registers import type_bits
from tirx.ir.operators import as_condition
from tirx.sim.ptx.tensor_maps import MAP_BYTES

_ROW = 16  # bytes: a row of a matrix, and the unit of a bulk copy
_MAP_ALIGNMENT = 64


@dataclass(frozen=True)
class Footprint:
    """`size` bytes from `pointer`, in the threads where all of `conditions` hold."""

    pointer: ir.Expr
    writes: bool
    size: ir.Expr | None  # None if we cannot tell
    align: int
    conditions: tuple[ir.Expr, ...]

    @property
    def verb(self) -> str:
        return "writes" if self.writes else "reads"


def footprints(call: ir.Call) -> Iterator[Footprint]:
    assert isinstance(call.op, PtxOp)
    form = call.op.form
    passed = [(operand, arg) for (_, operand), arg in zip(form.arguments, call.args, strict=False)]
    args = {operand.slot.name: arg for operand, arg in passed}
    for operand, pointer in passed:
        if operand.slot.kind == "addr" and operand.slot.rw and operand.space != "tmem":
            size, align, conditions = _extent(form, operand, args)
            guard = [call.args[-1]] if call.op.is_guarded else []
            yield Footprint(pointer, "w" in operand.slot.rw, size, align, (*guard, *conditions))


def _extent(
    form: Form, operand: Operand, args: dict[str, ir.Expr]
) -> tuple[ir.Expr | None, int, list[ir.Expr]]:
    name, mnemonic = operand.slot.name, form.entry.mnemonic
    if name == "mbarrier" or "mbarrier" in mnemonic:
        return ir.as_expr(8), 8, []
    if name == "map" or mnemonic.startswith(("tensormap", "fence.proxy.tensormap")):
        return ir.as_expr(MAP_BYTES), _MAP_ALIGNMENT, []
    if mnemonic == "tcgen05.alloc":
        return ir.as_expr(4), 4, []
    if mnemonic.startswith("clusterlaunchcontrol"):
        return ir.as_expr(_ROW), _ROW, []
    if form.entry.name in ("ldmatrix", "stmatrix"):
        rows = 8 * int(form.modifiers["count"][1:])
        return ir.as_expr(_ROW), _ROW, [ir.Call(LANE_ID, (), ir.INT32) < rows]
    if mnemonic == "cp.async":
        size = args["size"]
        if name == "src" and "read" in args:
            return args["read"], int(size), [as_condition(args["read"] != 0)]
        if name == "src" and "skip" in args:
            return size, int(size), [ir.Not(as_condition(args["skip"]))]
        return size, int(size), []
    if name == "src" and form.modifiers.get("ignore_oob"):
        return None, 1, []
    if mnemonic in ("cp.async.bulk", "cp.reduce.async.bulk"):
        return args["size"], _ROW, []
    if mnemonic in ("ld", "ldu", "st", "atom", "red", "st.async") or mnemonic.startswith(
        "red.async"
    ):
        lanes = max(each.lanes or 1 for each in form.operands)
        width = type_bits(form.modifiers["type"]) // 8 * lanes
        return ir.as_expr(width), width, []
    return None, 1, []
