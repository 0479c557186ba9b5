"""What the checker needs to know of a call, above all how it bears on the order of threads."""

from collections.abc import Iterable

from tirx import ir
from tirx.backend.cuda import ops as cuda
from tirx.backend.cuda.ptx.form import PtxOp
from tirx.ir import Effect
from tirx.ir.ops import UNKNOWN

_ORDERING = {"acquire", "release", "acq_rel"}
# The compiler must not move accesses across these, but no thread learns anything from them.
_ALONE = ("wgmma", "setmaxnreg", "griddepcontrol", "tcgen05.ld", "tcgen05.st", "tcgen05.wait")


def abilities(call: ir.Call) -> str:
    """Those of a statement that could not be built."""
    return getattr(call.args[0], "value", "") if call.op is UNKNOWN else ""


def orders_threads(call: ir.Call) -> bool:
    if isinstance(call.op, PtxOp):
        form = call.op.form
        if form.entry.mnemonic.startswith(_ALONE) or form.entry.mnemonic == "cp.async":
            return False
        is_ordered = bool(_ORDERING & {*form.tokens})
        return form.entry.orders_memory or ".sync" in form.opcode or is_ordered
    if may := abilities(call):
        return any(word in may for word in ("sync", "protocol", "anything"))
    return bool(call.op.effects & Effect.SYNC)


def is_protocol(call: ir.Call) -> bool:
    """Whether it has state that lasts: an mbarrier, a named barrier or a copy in flight."""
    if isinstance(call.op, PtxOp):
        return call.op.form.entry.orders_memory
    return call.op is cuda.MBARRIER_WAIT or "protocol" in abilities(call)


def is_fence(call: ir.Call) -> bool:
    """It orders accesses, and waits for no other thread."""
    if isinstance(call.op, PtxOp):
        head = call.op.form.entry.mnemonic.partition(".")[0]
        return head in ("fence", "membar", "ld", "st", "atom", "red")
    return call.op is cuda.THREAD_FENCE


def uses_mbarrier(call: ir.Call) -> bool:
    if isinstance(call.op, PtxOp):
        return "mbarrier" in call.op.form.opcode
    return call.op is cuda.MBARRIER_WAIT or "protocol" in abilities(call)


def waits_for_block(call: ir.Call) -> bool:
    if isinstance(call.op, PtxOp):
        return call.op.form.entry.mnemonic.startswith("bar")
    return call.op in (cuda.CTA_SYNC, cuda.SYNCTHREADS_AND, cuda.SYNCTHREADS_OR)


def is_spinning(loop: ir.While) -> bool:
    """Whether it may be waiting for another thread."""
    polls = any(call.op.effects & Effect.READ for call in ir.find(loop, ir.Call))
    return polls or not ir.contains(loop.body, ir.TensorStore | ir.Call)


def is_matrix_product(call: ir.Call) -> bool:
    return isinstance(call.op, PtxOp) and call.op.form.entry.mnemonic.startswith("mma")


def matters(call: ir.Call) -> bool:
    """Whether it does more than compute in registers, or print."""
    if isinstance(call.op, PtxOp):
        form = call.op.form
        is_pure = bool(call.op.outputs) and not (form.touches_memory or ".sync" in form.opcode)
        return not (is_pure or is_matrix_product(call))
    return call.op not in (cuda.PRINTF, ir.ops.PRINT, cuda.SPECIAL_REGISTER)


def steering(call: ir.Call) -> Iterable[int]:
    """The arguments that decide what a call touches and whom it waits for."""
    if isinstance(op := call.op, PtxOp):
        operands = [operand for _, operand in op.form.arguments]
        steers = (
            op.form.entry.orders_memory
            or o.slot.kind != "reg"
            or o.is_result
            or o.slot.name == "mask"
            for o in operands
        )
        return [at for at, does in enumerate([*steers, *[True] * op.is_guarded]) if does]
    if op in cuda.SHUFFLES.values():
        return 0, 2, 3, 4
    if op in (cuda.SYNCTHREADS_AND, cuda.SYNCTHREADS_OR):
        return ()
    return range(len(call.args)) if op is cuda.MBARRIER_WAIT else range(min(len(call.args), 1))
