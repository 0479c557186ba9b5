"""The driver's `cuTensorMapEncodeTiled`, as an operator of host code."""

from collections.abc import Sequence

import numpy as np

from tirx import ir
from tirx.diagnostics import error
from tirx.sim.core import memory
from tirx.sim.core.access import WRITE, Access
from tirx.sim.core.machine import Group
from tirx.sim.core.program import NOTHING, Value
from tirx.sim.core.values import Values
from tirx.sim.ir.expressions import ExprLoader, semantics
from tirx.sim.ptx.tensor_maps import ELEMENTS, MAP_BYTES, Tiling

# (map, tensor, element, interleave, swizzle, fill, *dims, *strides, *box, *element strides).
# The first two are pointers, and the next four are the driver's numbers.
ENCODE_TILED = ir.Op("cuda.tensor_map_encode_tiled", ir.Effect.WRITE)
# The same, for a map that nothing is stored through. Its tensor may stay constant.
ENCODE_FOR_LOADS = ir.Op("cuda.tensor_map_encode_for_loads", ir.Effect.WRITE, read_only=(1,))

# The driver counts the types as PTX does, but for these three.
DRIVER_ELEMENTS = [*list(ELEMENTS)[:8], "f64", "bf16", "f32.ftz", *list(ELEMENTS)[11:]]
_SWIZZLES = [(span, "16B") for span in (0, 32, 64, 128)]
_SWIZZLES += [(128, atom) for atom in ("32B", "32B_flip_8B", "64B")]
_CHOICES = {"data type": len(DRIVER_ELEMENTS), "interleave": 3, "swizzle": 7, "fill": 2}


def tiling_from_driver(modes: Sequence[int], sizes: tuple[int, ...], address: int) -> Tiling:
    """From the driver's numbers. A `ValueError` says why the driver would refuse them."""
    for (what, count), mode in zip(_CHOICES.items(), modes, strict=True):
        if not 0 <= mode < count:
            raise ValueError(f"there is no {what} {mode}")
    element, interleave, swizzle, fill = modes
    rank = (len(sizes) + 1) // 4
    dims, strides = sizes[:rank], sizes[rank : 2 * rank - 1]
    box, steps = sizes[2 * rank - 1 : 3 * rank - 1], sizes[3 * rank - 1 :]
    name = DRIVER_ELEMENTS[element]
    made = Tiling(name, dims, strides, box, steps, 16 * interleave, *_SWIZZLES[swizzle], bool(fill))
    if problem := made.problem(address):
        raise ValueError(problem)
    return made


def numbers_of(tiling: Tiling) -> list[int]:
    """The arguments, after the two pointers, that encode `tiling`."""
    if tiling.im2col:
        message = "an im2col tensor map works only with `tirx.run_ptx`"
        raise error("not-supported", message)
    sizes = *tiling.dims, *tiling.strides, *tiling.box, *tiling.element_strides
    return [*driver_modes(tiling), *sizes]


def driver_modes(tiling: Tiling) -> list[int]:
    """The driver's numbers for its type, its interleave, its swizzle and its fill."""
    element = DRIVER_ELEMENTS.index(tiling.element)
    swizzle = _SWIZZLES.index((tiling.swizzle, tiling.swizzle_atom))
    return [element, tiling.interleave // 16, swizzle, int(tiling.nan_fill)]


@semantics(ENCODE_TILED, ENCODE_FOR_LOADS)
def _encode(loader: ExprLoader, call: ir.Call) -> Value:
    place, *args = map(loader.value, call.args)
    access = Access("writes", np.dtype(np.int64), call.loc, kind=WRITE)

    def encode(group: Group) -> Values:
        run = group.machine.run
        address, *numbers = (int(arg(group).item()) for arg in args)
        try:
            tiling = tiling_from_driver(numbers[:4], tuple(numbers[4:]), address)
        except ValueError as problem:
            run.halt("bad-call", call.loc, f"illegal tensor map: {problem}")
        words = tiling.encode(address).view(np.int64)
        for offset, word in zip(range(0, MAP_BYTES, 8), words, strict=True):
            memory.store(group, place(group) + offset, word, access)
        return NOTHING(group)

    return encode
