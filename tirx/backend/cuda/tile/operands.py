"""How a thread reaches its own elements of a tile operation's tensors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from tirx import ir
from tirx.arith.arrays import Values, evaluate_all
from tirx.backend.cuda.ops import WARP_SIZE
from tirx.backend.cuda.tile.exec_context import ExecContext, GroupAxis
from tirx.diagnostics import TirxError, error
from tirx.ir import Expr, Tensor
from tirx.ir.layout import MEMORY, layout_of
from tirx.ir.operators import as_indices
from tirx.script.ir_builder import control, storage
from tirx.script.ir_builder.builder import emit

Issue = Callable[..., Any]  # emits one instruction, given its operands

_MOST_POINTS = 1 << 22


class Tiles:
    """Builds one operation. Indices are in `group`, which counts threads, and loop variables."""

    def __init__(self, name: str, context: ExecContext, axes: list[GroupAxis]) -> None:
        self.name, self.context, self.axes = name, context, axes
        self.group = [ir.Var(axis.name, ir.INT32) for axis in axes]
        self._extents = {var: axis.extent for var, axis in zip(self.group, axes, strict=True)}
        self._own: dict[Tensor, Tensor] = {}
        for var, axis in zip(self.group, axes, strict=True):
            emit(ir.Bind(var, axis.index))

    def wrong(self, message: str, help: str = "") -> TirxError:
        return error("tile-operand", f"in {self.name}, {message}", self.context.loc, help=help)

    def whole_warps(self) -> tuple[list[ir.Var], ir.Var]:
        """For a warp's instruction: the variables that lead its operands, and the lane."""
        if self.axes[-1].extent != WARP_SIZE:
            message = f"{self.name} needs whole warps, but {self.axes[-1].extent} lanes get here"
            raise error("thread-scope", message, self.context.loc)
        return self.group[:-1], self.group[-1]

    def name_of(self, operand: Expr) -> str:
        """For a message. A view that has no name goes by that of what it is a view of."""
        chain = self.context.views_under(operand) if isinstance(operand, Tensor) else []
        return f"`{next((each.name for each in chain if each.name), operand)}`"

    def noting(self, view: Tensor, base: Tensor) -> Tensor:
        """A view that has just been made of an operand."""
        self.context.around.views[view] = base.data
        return view

    def shape_between(
        self, tensor: Expr, leading: Sequence[ir.Var], atom: Sequence[int], scope: str = ""
    ) -> tuple[int, ...]:
        """The axes of an operand between its group's and those of one instruction."""
        if not isinstance(tensor, Tensor):
            raise self.wrong(f"`{tensor}` has to be a tensor or a region")
        if scope and not tensor.scope.startswith(scope):
            raise self.wrong(
                f"{self.name_of(tensor)} has to be in {scope} memory, not {tensor.scope}"
            )
        if not all(isinstance(extent, ir.IntImm) for extent in tensor.shape):
            raise self.wrong(f"the shape of {self.name_of(tensor)} has to be constant")
        shape, lead = tuple(map(int, tensor.shape)), tuple(self._extents[var] for var in leading)
        middle = shape[len(lead) : len(shape) - len(atom)]
        if shape != (*lead, *middle, *atom):
            wanted = ", ".join(map(str, (*lead, "...", *atom)))
            threads = "".join(f"{var.name}s, " for var in leading)
            hint = (
                f"its axes are {threads}any repeats"
                + ", and then one instruction's share" * bool(atom)
            )
            raise self.wrong(
                f"{self.name_of(tensor)} has shape {shape}, but needs ({wanted})", hint
            )
        return middle

    def repeats(
        self, tensor: Expr, leading: Sequence[ir.Var], atom: Sequence[int], scope: str = ""
    ) -> tuple[int, ...]:
        """The same, for an operand of which `element` is to give this thread's."""
        middle = self.shape_between(tensor, leading, atom, scope)
        assert isinstance(tensor, Tensor)
        if tensor.scope == "tmem":
            raise self.wrong(f"{self.name_of(tensor)} is in tensor memory, which needs `tcgen05`")
        if tensor.layout is not None and tensor.layout.is_spread and tensor not in self._own:
            ty = tensor.ty.replace(layout=layout_of(tensor.ty).in_memory())
            self._own[tensor] = emit(
                ir.DeclTensor(Tensor(f"{tensor.name}_own", ty), tensor.data)
            ).tensor
        return middle

    def agree(self, *repeats: tuple[Expr, tuple[int, ...]]) -> tuple[int, ...]:
        for tensor, shape in repeats:
            if shape != repeats[0][1]:
                first, other = map(self.name_of, (repeats[0][0], tensor))
                raise self.wrong(f"{first} repeats as {repeats[0][1]}, but {other} as {shape}")
        return repeats[0][1]

    @contextmanager
    def each(self, shape: Sequence[int], names: str = "rstuvw") -> Iterator[list[Expr]]:
        """Unrolled loops over `shape`."""
        with ExitStack() as loops:
            indices: list[Expr] = []
            for at, extent in enumerate(shape):
                indices.append(ir.as_expr(0))
                if extent != 1:
                    loop = control.unroll(extent)
                    loop.names = names[at % len(names)]
                    indices[-1] = var = loops.enter_context(loop)
                    self._extents[var] = extent
            yield indices

    def element(self, tensor: Any, *given: Any) -> Expr:
        """An element that this thread can reach. A number stands for all of a tensor's elements."""
        if not isinstance(tensor, Tensor):
            return ir.as_expr(tensor)
        held, indices = self._as_held(tensor, as_indices(given))
        return held[indices]

    def elements(self, tensor: Any, *start: Any, count: int) -> list[Expr]:
        """The first `count` along the last axis."""
        with self._along(count) as step:
            held, (*outer, _) = self._as_held(tensor, as_indices((*start, step)))
        return [held[(*outer, at)] for at in range(count)]

    def _as_held(
        self, tensor: Tensor, indices: tuple[Expr, ...]
    ) -> tuple[Tensor, tuple[Expr, ...]]:
        if tensor not in self._own:
            return tensor, indices
        positions = self._positions(tensor, indices)
        self._check_holder(tensor, indices, positions)
        slots = positions[MEMORY]
        if slots is not None and np.all(slots == slots[(0,) * len(self.group)]):
            # Every thread uses the same slot, and saying so lets it be a register.
            zeros = dict.fromkeys(self.group, ir.as_expr(0))
            indices = tuple(ir.substitute(index, zeros) for index in indices)
        return self._own[tensor], indices

    @contextmanager
    def _along(self, count: int) -> Iterator[ir.Var]:
        step = ir.Var("step", ir.INT32)
        self._extents[step] = count
        yield step
        del self._extents[step]

    def run(self, tensor: Any, *start: Any, count: int) -> Expr:
        """A pointer to `count` elements along the last axis, which must be next to each other."""
        with self._along(count) as step:
            offsets = self._positions(tensor, as_indices((*start, step)))[MEMORY]
        if offsets is not None and np.any(np.diff(offsets) != 1):
            raise self.wrong(f"the last axis of {self.name_of(tensor)} has to be contiguous")
        return storage.address_of(self.element(tensor, *start, 0))

    def _at_every_point(self, expr: Expr) -> Values:
        """An axis for each of the group's variables, and then for each loop variable in `expr`."""
        used = set(ir.free_vars(expr))
        last = next(reversed(self._extents), None)
        extents = {
            v: n for v, n in self._extents.items() if v in used or v in set(self.group) or v is last
        }
        if np.prod([*extents.values()], dtype=float) > _MOST_POINTS:
            return None
        grids = dict(
            zip(extents, np.indices([*extents.values()], np.int32, sparse=True), strict=True)
        )
        values = evaluate_all(
            expr, lambda leaf: grids.get(leaf) if isinstance(leaf, ir.Var) else None
        )
        return None if values is None else np.broadcast_to(values, [*extents.values()])

    def _positions(self, tensor: Tensor, indices: tuple[Expr, ...]) -> dict[str, Values]:
        layout = layout_of(tensor.ty).replace(shifts=(), shift_axes=())
        if not isinstance(layout.offset, ir.IntImm):
            layout = layout.replace(offset=ir.as_expr(0))
        along = layout.apply(list(indices), shape=tensor.shape)
        return {axis: self._at_every_point(position) for axis, position in along.items()}

    def _check_holder(
        self, tensor: Tensor, indices: tuple[Expr, ...], positions: dict[str, Values]
    ) -> None:
        if not self.group:
            hint = f'give a wider `scope=`, or use `{tensor}.view(count, layout="default")`'
            raise self.wrong(
                f"`{tensor}` is spread over threads, but one thread is to do it all", hint
            )
        ours: dict[str, Expr] = {var.name: var for var in self.group}
        lane, warp = ours["lane"], ours.get("warp", ir.as_expr(0))
        ours |= {"laneid": lane, "warpid": warp, "wid_in_wg": warp}
        for axis, held in positions.items():
            thread = warp * WARP_SIZE + lane if axis in ("tx", "tid_in_wg") else ours.get(axis)
            if axis == MEMORY or held is None:
                continue
            wanted = self._at_every_point(ir.as_expr(0) if thread is None else thread)
            first = (..., *[0] * (wanted.ndim - len(self.group)))
            if (wrong := np.argwhere(held.T != wanted[first].T)).size:
                point = tuple(wrong[0][::-1])
                got, need = held[point], wanted[first][point[: len(self.group)]]
                message = (
                    f"the thread at {axis} {need} needs an element of `{tensor}` that is at {got}"
                )
                raise self.wrong(message, f"its layout is {tensor.layout}")
