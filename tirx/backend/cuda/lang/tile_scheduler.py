"""Schedulers, which lead a persistent block from one tile of the result to the next.

Each is used as `s.init(first)`, and then `while s.valid():` with `s.next_tile()` at the end.
"""

from typing import Any

from tirx import ir
from tirx.backend.cuda.lang.alloc_pool import SMEMPool
from tirx.backend.cuda.lang.clc import NO_BLOCK, query_cancel_first_ctaid_x
from tirx.backend.cuda.lang.pipeline import Pipeline
from tirx.backend.cuda.ptx.script import Path
from tirx.diagnostics import error
from tirx.ir import Expr
from tirx.script import tirx as T
from tirx.script.ir_builder.builder import folded, named
from tirx.script.ir_builder.mutables import Holder

__all__ = [
    "BaseTileScheduler",
    "ClusterLaunchControlScheduler",
    "ClusterPersistentScheduler2D",
    "FlashAttentionLPTScheduler",
    "FlashAttentionLinearScheduler",
]

_ANSWER_BYTES = 16
_TRY_CANCEL = (
    "clusterlaunchcontrol.try_cancel.async.shared::cta"
    ".mbarrier::complete_tx::bytes.multicast::cluster::all.b128"
)


def _number(value: Any) -> Any:
    """A Python number, if it is known."""
    known = folded(ir.as_expr(value))
    return known.value if isinstance(known, ir.IntImm) else named("count", known)


def _ceildiv(a: Any, b: int) -> Any:
    return a if b == 1 else (a + b - 1) // b


def _in_groups(index: Expr, rows: Any, columns: Any, group: Any) -> tuple[Expr, Expr]:
    """The row and column of a tile, going down each column of `group` rows in turn."""
    span = group * columns
    top, within = named("top", index // span * group), named("within", index % span)
    if isinstance(rows, int) and isinstance(group, int) and rows % group == 0:
        height: Any = group
    else:  # the last group is lower, and past the end there is none
        height = named("height", T.max(T.min(rows - top, group), 1))
    return top + within % height, within // height


class BaseTileScheduler(Holder):
    """It counts `linear_idx`. A subclass says what `m_idx` and `n_idx` follow from that."""

    def __init__(self, prefix: str) -> None:
        self.m_idx, self.n_idx, self.linear_idx = (T.local_scalar("int32") for _ in range(3))

    def update_current_m_n_idx(self, linear_idx: Any) -> None:
        """Set the tile's coordinates."""

    def _go_to(self, index: Any) -> None:
        T.assign(self.linear_idx, index)
        self.update_current_m_n_idx(named("index", self.linear_idx))

    def init(self, linear_init: Any) -> None:
        self._go_to(linear_init)

    def next_tile(self, step: Any) -> None:
        self._go_to(self.linear_idx + step)

    def valid(self, total_tiles: Any) -> Any:
        return self.linear_idx < total_tiles


class _Strided(BaseTileScheduler):
    """It knows how many tiles there are, and how many blocks or clusters share them."""

    def __init__(self, prefix: str, total: Any, stride: Any) -> None:
        super().__init__(prefix)
        self._total, self._stride = total, stride

    def next_tile(self) -> None:  # type: ignore[override]
        super().next_tile(self._stride)

    def valid(self) -> Any:  # type: ignore[override]
        """Whether there is a tile to do."""
        return super().valid(self._total)


class ClusterPersistentScheduler2D(_Strided):
    """The tile is at (`m_idx`, `n_idx`). Tiles that run at one time are near each other, for L2.

    They go down the columns of `l2_group_size` rows or, if `serpentine`, up and down columns of
    squares of that side. `cluster_m` by `cluster_n` neighbours are taken one after another.
    """

    def __init__(
        self,
        prefix: str,
        num_m_tiles: Any,
        num_n_tiles: Any,
        num_clusters: Any,
        l2_group_size: Any = 8,
        cluster_m: Any = 1,
        cluster_n: Any = 1,
        serpentine: bool = False,
    ) -> None:
        self._cluster, self._group = (int(cluster_m), int(cluster_n)), _number(l2_group_size)
        self._rows = _ceildiv(_number(num_m_tiles), self._cluster[0])
        self._columns = _ceildiv(_number(num_n_tiles), self._cluster[1])
        if min(*self._cluster, int(self._group)) < 1:
            raise error("bad-call", "a scheduler's groups and clusters have at least one tile")
        self._is_serpentine = serpentine
        total = self._rows * self._columns * self._cluster[0] * self._cluster[1]
        super().__init__(prefix, total, _number(num_clusters))
        self.work_idx, self.tile_count = self.linear_idx, T.local_scalar("int32")

    def update_current_m_n_idx(self, work_idx: Any) -> None:
        (tall, wide), work = self._cluster, ir.as_expr(work_idx)
        index = work if tall * wide == 1 else named("cluster", work // (tall * wide))
        if self._is_serpentine:
            row, column = self._in_squares(index)
        else:
            row, column = _in_groups(index, self._rows, self._columns, self._group)
        T.assign(self.m_idx, row if tall == 1 else row * tall + work % tall)
        T.assign(self.n_idx, column if wide == 1 else column * wide + work // tall % wide)

    def _in_squares(self, index: Expr) -> tuple[Expr, Expr]:
        """The whole squares come first, then the strip to their right, then that under them."""
        side = self._group
        down, across = self._rows // side, self._columns // side
        right, under = self._columns % side, self._rows % side
        square, within = named("square", index // side**2), named("within", index % side**2)
        column, step = square // T.max(down, 1), square % T.max(down, 1)
        row = T.select(column % 2 == 0, step, down - 1 - step)
        in_right = named("in_right", index - down * across * side**2)
        in_under = named("in_under", in_right - self._rows * right)
        right, under = T.max(right, 1), T.max(under, 1)
        rows = row * side + within // side, in_right // right, down * side + in_under % under
        columns = column * side + within % side, across * side + in_right % right, in_under // under
        chosen = [
            T.select(in_right < 0, first, T.select(in_under < 0, second, third))
            for first, second, third in (rows, columns)
        ]
        return chosen[0], chosen[1]

    def init(self, cluster_id: Any) -> None:
        T.assign(self.tile_count, 0)
        super().init(cluster_id)

    def next_tile(self) -> None:  # type: ignore[override]
        self.next_tile_stride(self._stride)

    def next_tile_stride(self, stride: Any) -> None:
        T.assign(self.tile_count, self.tile_count + 1)
        self._go_to(self.work_idx + stride)


class ClusterLaunchControlScheduler(Holder):
    """The grid has a cluster for each tile, and one that runs takes over those that still wait.

    One warp of each block calls `run_scheduler`, and every other role makes a `worker`.
    `finish_arrivals` counts all of those, in the whole cluster of `cta_group` blocks.
    """

    def __init__(
        self,
        pool: SMEMPool,
        num_m_tiles: Any,
        num_n_tiles: Any,
        l2_group_size: Any,
        cta_group: Any,
        finish_arrivals: Any,
    ) -> None:
        self._tiles, self._blocks = (num_m_tiles, num_n_tiles, 1, l2_group_size), cta_group
        self.sched_arr = Pipeline(pool, 1, full="tma", empty="mbar")
        self.sched_fin = Pipeline(pool, 1, full="mbar", empty="mbar", init_empty=finish_arrivals)
        self.clc_handle = pool.alloc((4,), "uint32", align=_ANSWER_BYTES)

    def worker(self, prefix: str) -> "_Worker":
        return _Worker(prefix, self)

    def run_scheduler(self, cbx: Any) -> None:
        """`cbx` is the block's rank. The first block asks, once all have read the last answer."""
        answered, read = self.sched_arr.full, self.sched_fin.empty
        with T.if_(T.cuda.elect_sync()), T.then_():
            own = _Reader(self)
            own.name_members("scheduler")
            own.reset()
            with T.while_(own.valid()):
                with T.if_(cbx == 0), T.then_():
                    read.wait(0, own.phase ^ 1)
                    Path()[_TRY_CANCEL](self.clc_handle.ptr_to([0]), answered.ptr_to([0]))
                answered.arrive(0, _ANSWER_BYTES)
                own.consume()
                own.mark_done_if_drained()


class _Reader(Holder):
    """One role's view of the answers. Each is the first block of a cluster, or says it is over."""

    def __init__(self, scheduler: ClusterLaunchControlScheduler) -> None:
        self._shared = (scheduler,)  # in a tuple, so that its members keep their own names
        self.phase, self.is_done = T.local_scalar("int32"), T.local_scalar("int32")
        self.first_block = T.local_scalar("uint32")
        T.assign(self.phase, 0)

    def reset(self) -> None:
        """`init`, for a role that does not need to know which tile it is at."""
        T.assign(self.is_done, 0)

    def valid(self) -> Any:
        return self.is_done == 0

    def _read(self) -> None:
        (scheduler,) = self._shared
        scheduler.sched_arr.full.wait(0, self.phase)
        T.assign(self.phase, self.phase ^ 1)
        query_cancel_first_ctaid_x(self.first_block, scheduler.clc_handle.ptr_to([0]))

    def _release(self, pred: Any = None) -> None:
        self._shared[0].sched_fin.empty.arrive(0, remote=0, pred=pred)

    def consume(self) -> None:
        """Take the next answer, in a role of one thread."""
        self._read()
        self._release()

    def consume_wg(self, wg_id: Any, warp_id: Any, lane_id: Any) -> None:
        """The same in a whole warpgroup, which meets at barrier `wg_id + 1`."""
        self._read()
        T.cuda.warpgroup_sync(wg_id + 1)
        self._release(T.logical_and(warp_id == 0, lane_id == 0))

    def mark_done_if_drained(self) -> None:
        with T.if_(self.first_block == T.uint32(NO_BLOCK)), T.then_():
            T.assign(self.is_done, 1)


class _Worker(_Reader, ClusterPersistentScheduler2D):  # type: ignore[misc]
    def __init__(self, prefix: str, scheduler: ClusterLaunchControlScheduler) -> None:
        ClusterPersistentScheduler2D.__init__(self, prefix, *scheduler._tiles)
        _Reader.__init__(self, scheduler)

    def init(self, cluster_id: Any) -> None:
        super().init(cluster_id)
        self.reset()

    def advance_coords(self) -> None:
        """Go to the tile of the last answer, if it had one."""
        with T.if_(self.first_block != T.uint32(NO_BLOCK)), T.then_():
            self._go_to(T.int32(self.first_block) // self._shared[0]._blocks)


class _OverHeads(_Strided):
    def __init__(self, prefix: str, batches: Any, heads: Any, blocks: Any, stride: Any) -> None:
        self._heads, self._blocks = _number(heads), _number(blocks)
        self._all_heads = _number(batches) * self._heads
        total = self._all_heads * self._blocks
        super().__init__(prefix, total, total if stride is None else _number(stride))
        self.batch_idx, self.head_idx = T.local_scalar("int32"), T.local_scalar("int32")
        self.m_block_idx = T.local_scalar("int32")

    def _set(self, head: Expr, block: Expr) -> None:
        T.assign(self.batch_idx, head // self._heads)
        T.assign(self.head_idx, head % self._heads)
        T.assign(self.m_block_idx, block)


class FlashAttentionLinearScheduler(_OverHeads):
    """The tile is at (`batch_idx`, `head_idx`, `m_block_idx`), with the last counting fastest."""

    def __init__(
        self, prefix: str, num_batches: Any, num_heads: Any, num_m_blocks: Any, num_ctas: Any
    ) -> None:
        super().__init__(prefix, num_batches, num_heads, num_m_blocks, num_ctas)

    def update_current_m_n_idx(self, linear_idx: Any) -> None:
        index = ir.as_expr(linear_idx)
        self._set(index // self._blocks, index % self._blocks)


class FlashAttentionLPTScheduler(_OverHeads):
    """For causal attention: the longest blocks come first, of `l2_swizzle` heads at a time.

    With no `num_ctas`, each block has one tile.
    """

    def __init__(
        self,
        prefix: str,
        num_batches: Any,
        num_heads: Any,
        num_m_blocks: Any,
        l2_swizzle: Any,
        num_ctas: Any = None,
    ) -> None:
        super().__init__(prefix, num_batches, num_heads, num_m_blocks, num_ctas)
        self._group = _number(l2_swizzle)

    def update_current_m_n_idx(self, linear_idx: Any) -> None:
        head, block = _in_groups(ir.as_expr(linear_idx), self._all_heads, self._blocks, self._group)
        self._set(head, self._blocks - 1 - block)
