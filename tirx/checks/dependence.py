"""What each value, and the reaching of each statement, depends on."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import Any

from tirx import ir
from tirx.analysis.accesses import pointer_base
from tirx.backend.cuda import ops as cuda
from tirx.backend.cuda.ptx.form import PtxOp
from tirx.checks.calls import (
    abilities,
    edits_map,
    fills_slot,
    is_load,
    is_protocol,
    positions,
    uses_mbarrier,
)
from tirx.checks.slots import Slots
from tirx.checks.touches import Touch, Touches
from tirx.diagnostics import TirxError
from tirx.ir import Effect, Expr, Stmt, Tensor, Var
from tirx.ir.ops import UNKNOWN
from tirx.sim.ir.expressions import ExprLoader, Variables

# Bits. A value without the first can be worked out, once the arguments and sizes are chosen.
DATA = 1  # the contents of tensors, or anything else that we cannot tell
SCALARS = 2  # integer arguments, for which we can try values
THREAD = 4  # which thread of its block this is
BLOCK = 8
SIZES = 16  # the dynamic extents and strides of tensors

_PER_THREAD = (cuda.THREAD_IDX, cuda.LINEAR_THREAD_ID, cuda.LANE_ID, cuda.WARP_ID)
_EXTENTS = {
    cuda.BLOCK_IDX: "grid",
    cuda.GRID_DIM: "grid",
    cuda.THREAD_IDX: "block",
    cuda.BLOCK_DIM: "block",
}
_GIVES_DATA = (cuda.ATOMIC_ADD, cuda.ATOMIC_CAS, cuda.FUNC_CALL, ir.ops.IS_NULL, UNKNOWN)
_POSITIONS = {  # the special registers that say where a thread is
    THREAD: re.compile(r"tid\..|laneid|warpid|lanemask_.."),
    BLOCK: re.compile(r"n?(ctaid|clusterid|cluster_n?ctaid)\..|ntid\..|cluster_n?ctarank"),
}
_simulated: dict[ir.Op, bool] = {cuda.FUNC_CALL: False, UNKNOWN: False}


def is_simulated(call: ir.Call) -> bool:
    if isinstance(call.op, PtxOp) and call.op not in _simulated:
        try:
            ExprLoader({}, Variables(set(), set(), set(), False)).value(call)
            _simulated[call.op] = True
        except TirxError:
            return False  # which may be because of an operand, so it is not remembered
    return _simulated.get(call.op, True)


def protocols(function: ir.Function) -> set[ir.Call]:
    return set(filter(is_protocol, ir.find(function, ir.Call)))


def without_partner(function: ir.Function, flags: "Dependence") -> set[ir.Call]:
    """The uses of mbarriers, in kernels where what we cannot run may arrive at one.

    If they were run, a wait would end the check early.
    """
    found: set[ir.Call] = set()
    for kernel in ir.find(function, ir.DeviceEntry):
        uses = list(filter(uses_mbarrier, ir.find(kernel, ir.Call)))
        if not all(map(is_simulated, uses)) or any(flags.of_map(each) & DATA for each in uses):
            found.update(filter(is_simulated, uses))
    return found


class Dependence:
    """A tensor's flags are for its address and shape. Its elements have those of `contents`."""

    def __init__(
        self,
        function: ir.Function,
        touches: Touches,
        omitted: set[ir.Call],
        unknown: Iterable[Tensor],
    ) -> None:
        """The calls in `omitted` will not be run, and the tensors in `unknown` hold data."""
        self.roots, self.omitted = touches.roots, omitted
        self.touches, self._slots = touches, Slots(touches)
        self._filled: dict[ir.Call, int] = defaultdict(int)  # what each call puts in a slot
        self.control: dict[Stmt, int] = {}
        self._vars: dict[Var, int] = defaultdict(int)
        self._contents: dict[Tensor, int] = defaultdict(int, dict.fromkeys(unknown, DATA))
        self._left_early: dict[Stmt, int] = defaultdict(int)  # each loop, under what conditions
        self._memo: dict[ir.Node, int] = {}
        self._launch: ir.LaunchConfig | None = None
        for tensor in (param for param in function.params if isinstance(param, Tensor)):
            sizes = ir.free_vars(tensor.ty)
            self._vars.update(dict.fromkeys([*sizes, tensor], SIZES * bool(sizes)))
        for param in (param for param in function.params if param not in self._vars):
            is_integer = isinstance(param.ty, ir.DType) and param.ty.is_int and param.ty.lanes == 1
            self._vars[param] = SCALARS if is_integer else DATA
        self._changed = True
        while self._changed:
            self._changed, self._memo = False, {}
            self._block(function.body, 0)

    def of(self, *nodes: ir.Node) -> int:
        flags, memo = 0, self._memo
        for node in nodes:
            flags |= memo[node] if node in memo else ir.fold(node, self._combine, memo)
        return flags

    def runs(self, call: ir.Call) -> bool:
        return call not in self.omitted and is_simulated(call)

    def contents(self, tensor: Tensor) -> int:
        root = self.roots[tensor]
        return self._contents[root] if root.scope == "local" else DATA

    def of_map(self, call: ir.Call) -> int:
        """What the tensor map that a call uses holds."""
        maps = [call.args[at] for at in positions(call, "map")]
        touches = (each for each in self.touches.of(call) if any(each.place is m for m in maps))
        return self._loaded(next(touches)) if maps else DATA * edits_map(call)

    def _loaded(self, touch: Touch) -> int:
        if touch.root.scope == "local":
            return self._contents[touch.root]
        fillers = self._slots.fillers(touch)
        return reduce(or_, (self._filled[call] for call in fillers)) if fillers else DATA

    def _combine(self, node: ir.Node, parts: list[int]) -> int:
        if isinstance(node, Var):
            return self._vars[node]
        flags = reduce(or_, parts, 0)
        if not isinstance(node, (ir.TensorLoad, ir.Call)):
            return flags
        match node:
            case ir.TensorLoad():
                touches = self.touches.of(node)
                return flags | (self._loaded(touches[0]) if touches else self.contents(node.tensor))
            case ir.Call(op=cuda.SPECIAL_REGISTER, args=(_, ir.StringImm(value=name))):
                for own, names in _POSITIONS.items():
                    if self._launch and names.fullmatch(name):
                        return own | self.of(self._launch) & ~THREAD
                return DATA
            case ir.Call(op=op):
                is_misplaced = op.effects & Effect.DEVICE and not self._launch
                if op in _GIVES_DATA or is_misplaced or not self.runs(node):
                    return flags | DATA
                if op is ir.ops.POINTER_CAST and not _is_known_address(node, flags):
                    return flags | DATA
                if self._launch and op in _EXTENTS:
                    extents = getattr(self._launch, _EXTENTS[op])
                    flags |= self.of(extents[cuda.axis_of(node)]) & ~THREAD
                flags |= BLOCK * (op is cuda.BLOCK_IDX)
                return flags | THREAD * bool(op in _PER_THREAD or op.effects & Effect.SYNC)
        return flags

    def _raise(self, table: dict[Any, int], key: object, flags: int) -> None:
        if flags & ~table[key]:
            table[key] |= flags
            # A variable is defined before it is used, so only an earlier use can be out of date.
            self._changed |= table is not self._vars or key in self._memo

    def _store(self, root: Tensor, flags: int) -> None:
        if root.scope == "local":  # any other holds data, whatever is stored
            self._raise(self._contents, root, flags)

    def _block(self, block: ir.SeqStmt, control: int) -> dict[type, int]:
        """Gives the conditions under which each kind of jump leaves the block."""
        jumps: dict[type, int] = defaultdict(int)
        for stmt in block.seq:
            self.control[stmt] = control | self.control.get(stmt, 0)
            for kind, flags in self._statement(stmt, control).items():
                jumps[kind] |= flags
                control |= flags
        return jumps

    def _statement(self, stmt: Stmt, control: int) -> dict[type, int]:
        operands = [part for part in stmt.under if isinstance(part, Expr)]
        for part in operands:
            for call in ir.find(part, ir.Call) if part.effects & Effect.VISIBLE else ():
                if call.op.effects & Effect.VISIBLE:
                    self._call(call, control | DATA * (call is not operands[0]))
        match stmt:
            case ir.Bind():
                self._raise(self._vars, stmt.var, self.of(stmt.value))
            case ir.AllocTensor(tensor=tensor) | ir.DeclTensor(tensor=tensor):
                self._raise(self._vars, tensor, self.of(tensor.ty, *operands))
            case ir.TensorStore():
                self._store(self.roots[stmt.tensor], control | self.of(*operands))
            case ir.Evaluate(value=ir.Call() as call) if "jump" in abilities(call):
                return {ir.Return: control}
            case ir.Jump():
                return {type(stmt): control}
            case ir.If():
                inner = control | self._deciding(stmt.condition)
                first = self._block(stmt.then_case, inner)
                second = self._block(stmt.else_case, inner)
                return {kind: first[kind] | second[kind] for kind in (*first, *second)}
            case ir.For() | ir.While():
                if isinstance(stmt, ir.For):
                    reach = self.of(stmt.end) & (SIZES | SCALARS | BLOCK)
                    self._raise(self._vars, stmt.var, self.of(stmt.begin, stmt.step) | reach)
                self.control[stmt] |= self._left_early[stmt] & DATA
                jumps = self._block(
                    stmt.body, control | self._deciding(*operands) | self._left_early[stmt]
                )
                self._raise(self._left_early, stmt, jumps[ir.Break] | jumps[ir.Return])
                return {ir.Return: jumps[ir.Return]}
            case ir.DeviceEntry():
                inner = control & ~THREAD | self.of(stmt.launch) & DATA
                self._launch = stmt.launch
                self._block(stmt.body, inner)
                self._launch = None
        return {}

    def _deciding(self, *operands: ir.Node) -> int:
        flags = self.of(*operands)
        return DATA if flags & DATA else flags

    def _call(self, call: ir.Call, control: int) -> None:
        """What it writes through its pointers."""
        if fills_slot(call):  # an answer that comes by an mbarrier differs from block to block
            self._raise(self._filled, call, control | self.of(call) | BLOCK * uses_mbarrier(call))
        loaded = 0
        for touch in self.touches.of(call) if is_load(call) else ():
            if touch.reads:
                loaded |= DATA if touch.root.scope == "local" else self._loaded(touch)
        for at, arg in enumerate(call.args):
            if call.op is UNKNOWN and isinstance(arg, Var) and isinstance(arg.ty, ir.DType):
                self._raise(self._vars, arg, DATA)
            elif not isinstance(arg.ty, ir.DType) and at not in call.op.read_only:
                own = loaded if at in call.op.outputs else DATA
                flags = control | self.of(call) | THREAD | own
                self._store(self.roots[pointer_base(arg)], flags)
        if "anything" in abilities(call) or "memory" in abilities(call):
            for root in self.roots.values():
                self._store(root, DATA * bool(root.shape or "anything" in abilities(call)))


def _is_known_address(cast: ir.Call, flags: int) -> bool:
    """There is no telling where a caller's tensor is, or what a number that it gives points at."""
    if isinstance(source := cast.args[0].ty, ir.PointerType):
        return source.scope.startswith("shared") or isinstance(cast.ty, ir.PointerType)
    return not flags & (SCALARS | SIZES)
