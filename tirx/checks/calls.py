"""What the checker needs to know of a call, above all how it bears on the order of threads."""

from collections.abc import Iterable

from tirx import ir
from tirx.backend.cuda import ops as cuda
from tirx.backend.cuda.ptx.form import PtxOp
from tirx.backend.cuda.tensor_maps import EncodeTiled
from tirx.ir import Effect
from tirx.ir.ops import UNKNOWN

_ORDERING = {"acquire", "release", "acq_rel"}
# The compiler must not move accesses across these, but no thread learns anything from them.
_ALONE = ("wgmma.mma", "wgmma.fence", "setmaxnreg", "griddepcontrol")
# The engines of Hopper and Blackwell that work on whole tiles.
_ON_TILES = (
    *("wgmma.mma", "tcgen05.mma", "tcgen05.ld", "tcgen05.st", "tcgen05.cp", "tcgen05.shift"),
    *("cp.async.bulk", "cp.reduce.async.bulk"),
)
_DATA_OPERANDS = ("value", "a", "metadata", "policy")  # of an instruction that orders memory


def _mnemonic(call: ir.Call) -> str:
    return call.op.form.entry.mnemonic if isinstance(call.op, PtxOp) else ""


def positions(call: ir.Call, name: str) -> list[int]:
    """Of the arguments that an instruction is given for one operand."""
    given = call.op.form.arguments if isinstance(call.op, PtxOp) else ()
    return [at for at, (_, operand) in enumerate(given) if operand.slot.name == name]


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
    return call.op in (cuda.CTA_SYNC, cuda.GRID_SYNC, cuda.SYNCTHREADS_AND, cuda.SYNCTHREADS_OR)


def is_spinning(loop: ir.While) -> bool:
    """Whether it may be waiting for another thread."""
    polls = any(call.op.effects & Effect.READ for call in ir.find(loop, ir.Call))
    return polls or not ir.contains(loop.body, ir.TensorStore | ir.Call)


def is_matrix_product(call: ir.Call) -> bool:
    return _mnemonic(call).startswith("mma")


def is_warpgroup_product(call: ir.Call) -> bool:
    return _mnemonic(call).startswith("wgmma.mma")


def works_on_tiles(call: ir.Call) -> bool:
    """A product or a copy that is asynchronous, and as costly as hundreds of accesses."""
    mnemonic = _mnemonic(call)
    return mnemonic.startswith(_ON_TILES) and not mnemonic.endswith("_group")


def is_handshake(call: ir.Call) -> bool:
    """Whether another thread, or a later wait, may count on its being there."""
    if works_on_tiles(call) or is_matrix_product(call) or _mnemonic(call) == "cp.async":
        return uses_mbarrier(call)
    return is_protocol(call) or orders_threads(call)


def encodes_map(call: ir.Call) -> bool:
    return isinstance(call.op, EncodeTiled)


def edits_map(call: ir.Call) -> bool:
    return _mnemonic(call).startswith("tensormap")


def fills_slot(call: ir.Call) -> bool:
    """Whether what it writes through its first address is not data."""
    is_answer = _mnemonic(call).startswith(("tcgen05.alloc", "clusterlaunchcontrol.try_cancel"))
    return is_answer or encodes_map(call)


def is_load(call: ir.Call) -> bool:
    """Whether its results come from memory."""
    if not isinstance(call.op, PtxOp):
        return False
    form = call.op.form
    return works_on_tiles(call) or (form.touches_memory and not form.entry.orders_memory)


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
            (op.form.entry.orders_memory and o.slot.name not in _DATA_OPERANDS)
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
    are_all = op is cuda.MBARRIER_WAIT or encodes_map(call)
    return range(len(call.args) if are_all else min(len(call.args), 1))
