"""Rings of mbarriers, by which warps hand the stages of a pipeline to each other."""

import copy
from typing import Any, Self

from tirx import ir
from tirx.backend.cuda import script as cuda
from tirx.backend.cuda.lang.alloc_pool import SMEMPool
from tirx.backend.cuda.ptx.script import Path
from tirx.diagnostics import error
from tirx.ir import UINT32, Expr
from tirx.ir.node import set_field
from tirx.ir.operators import as_condition
from tirx.script import tirx as T
from tirx.script.ir_builder.builder import constant_integer, folded
from tirx.script.ir_builder.mutables import Holder

__all__ = ["MBarrier", "Pipeline", "PipelineState", "TCGen05Bar", "TMABar"]

_ptx = Path()


def _depth(value: Any) -> int:
    if (depth := constant_integer(value, "a number of stages")) < 1:
        raise error("bad-call", f"a ring has at least one stage, not {depth}")
    return depth


class PipelineState(Holder):
    """Where one role is in a ring: its `stage`, and the `phase` to wait for there.

    A consumer starts at phase 0. A producer starts at 1, so that its first waits pass at once.
    """

    def __init__(self, depth: Any, phase: Any = None) -> None:
        self.depth = _depth(depth)
        self.stage, self.phase = T.local_scalar("int32"), T.local_scalar("int32")
        if phase is not None:
            self.init(phase)

    def init(self, phase: Any) -> None:
        T.assign(self.stage, 0)
        T.assign(self.phase, phase)

    def advance(self) -> None:
        """Go on to the next stage. Each time round the ring, the phase flips."""
        if self.depth == 1:
            T.assign(self.phase, self.phase ^ 1)
            return
        T.assign(self.stage, self.stage + 1)
        with T.if_(self.stage == self.depth), T.then_():
            T.assign(self.stage, 0)
            T.assign(self.phase, self.phase ^ 1)


class MBarrier(Holder):
    """An mbarrier for each of `depth` stages. The thread where `leader` holds sets them up."""

    def __init__(
        self, pool: SMEMPool, depth: Any, phase_offset: Any = 0, leader: Any = None
    ) -> None:
        self.depth, self.phase_offset, self._leader = _depth(depth), phase_offset, leader
        self.buf: ir.Tensor = pool.alloc((self.depth,), "uint64", align=8)
        self._rank: Any = None  # of the block that a remote view stands for

    def init(self, count: Any) -> None:
        """Each phase then takes `count` arrivals. Put a barrier before the first use."""
        self._require_local("set up")
        leader = cuda.linear_thread_id() == 0 if self._leader is None else self._leader
        with T.if_(leader), T.then_(), T.unroll(self.depth) as stage:
            _ptx["mbarrier.init.shared.b64"](self.ptr_to([stage]), UINT32(count))

    def wait(self, stage: Any, phase: Any) -> None:
        """Until the phase of this parity has ended."""
        self._require_local("wait at")
        is_plain = isinstance(self.phase_offset, int) and not self.phase_offset
        cuda.mbarrier_wait(self.ptr_to([stage]), phase if is_plain else phase ^ self.phase_offset)

    def arrive(self, stage: Any, remote: Any = None, pred: Any = None, count: Any = None) -> None:
        """`remote` is the rank in the cluster of the block whose barrier is meant."""
        self._arrive("arrive", stage, remote, pred, count)

    def ptr_to(self, idx: Any) -> Expr:
        """For a remote view, this is an address in the cluster's shared memory."""
        return self._address(idx, self._rank)

    def remote_view(self, rank: Any) -> Self:
        """The same barriers in another block of the cluster, which can only be arrived at."""
        view = copy.copy(self)
        view._rank, view._is_named = rank, True
        return view

    def _address(self, idx: Any, rank: Any) -> Expr:
        if rank is None:
            return self.buf.ptr_to(idx)
        mapped: ir.TensorLoad = T.local_scalar(UINT32)
        set_field(mapped.tensor, "name", "remote")
        own = cuda.cvta_generic_to_shared(self.buf.ptr_to(idx))
        _ptx["mapa.shared::cluster.u32"](mapped, own, UINT32(rank))
        return mapped

    def _arrive(self, how: str, stage: Any, remote: Any, pred: Any, count: Any) -> None:
        rank = self._rank if remote is None else remote
        space = "shared" if rank is None else "shared::cluster"
        counts = [] if count is None else [UINT32(count)]
        _ptx[f"mbarrier.{how}.{space}.b64"](self._address([stage], rank), *counts, pred=pred)

    def _require_local(self, action: str) -> None:
        if self._rank is not None:
            raise error("bad-call", f"a block can {action} only its own barriers")


class TMABar(MBarrier):
    """Barriers that also count the bytes which TMA delivers."""

    def arrive(  # type: ignore[override]
        self, stage: Any, tx_count: Any = None, remote: Any = None, pred: Any = None
    ) -> None:
        """Arrive, and have the phase wait for `tx_count` more bytes."""
        if tx_count is None:
            super().arrive(stage, remote, pred)
        else:
            self._arrive("arrive.expect_tx", stage, remote, pred, tx_count)


class TCGen05Bar(MBarrier):
    """Barriers at which a thread's `tcgen05` work arrives, when that is done."""

    def arrive(  # type: ignore[override]
        self, stage: Any, cta_group: Any = 1, cta_mask: Any = None, pred: Any = None
    ) -> None:
        """One thread calls this. `cta_mask` has a bit for each block whose barrier is meant."""
        name = f"tcgen05.commit.cta_group::{int(folded(ir.as_expr(cta_group)))}"
        commit = _ptx[f"{name}.mbarrier::arrive::one.shared::cluster"]
        mask = folded(ir.as_expr(0 if cta_mask is None else cta_mask))
        guard = None if pred is None else as_condition(pred)
        if isinstance(mask, ir.IntImm) and mask.value in (0, 1):
            commit["b64"](self.ptr_to([stage]), pred=guard)
        else:
            commit["multicast::cluster.b64"](self.ptr_to([stage]), T.uint16(mask), pred=guard)


_BARRIERS = {"mbar": MBarrier, "tma": TMABar, "tcgen05": TCGen05Bar}


class Pipeline(Holder):
    """The barriers `full` and `empty` of a ring, set up. Each is "mbar", "tma" or "tcgen05"."""

    def __init__(
        self,
        pool: SMEMPool,
        stages: Any,
        *,
        full: str,
        empty: str,
        init_full: Any = 1,
        init_empty: Any = 1,
        empty_phase_offset: Any = 0,
        leader: Any = None,
    ) -> None:
        for kind in (full, empty):
            if kind not in _BARRIERS:
                raise error("bad-call", f'a barrier is "mbar", "tma" or "tcgen05", not {kind!r}')
        self.stages = _depth(stages)
        self.full: Any = _BARRIERS[full](pool, stages, leader=leader)
        self.full.init(init_full)
        self.empty: Any = _BARRIERS[empty](pool, stages, empty_phase_offset, leader)
        self.empty.init(init_empty)
