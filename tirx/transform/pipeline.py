"""The order of the passes."""

from tirx.ir import IRModule, Target
from tirx.transform.base import Pass
from tirx.transform.check_bounds import check_bounds
from tirx.transform.classic import classic_passes
from tirx.transform.common_subexpressions import common_subexpressions
from tirx.transform.dead_code import dead_code
from tirx.transform.dispatch_tiles import dispatch_tiles
from tirx.transform.expand_offsets import expand_offsets
from tirx.transform.expand_operators import expand_operators
from tirx.transform.flatten import flatten, lower_layouts
from tirx.transform.fuse_multiply_add import fuse_multiply_add
from tirx.transform.inline_calls import inline_calls
from tirx.transform.lower_assumptions import lower_assumptions
from tirx.transform.lower_division import lower_division
from tirx.transform.lower_intrinsics import lower_intrinsics
from tirx.transform.lower_vectors import lower_vectors
from tirx.transform.narrow_indices import narrow_indices
from tirx.transform.order_effects import order_effects
from tirx.transform.pass_pointers import pass_pointers
from tirx.transform.simplify import simplify
from tirx.transform.split_elements import split_elements
from tirx.transform.split_host_device import split_host_device
from tirx.transform.unroll import unroll
from tirx.transform.vectorize import vectorize
from tirx.transform.widen_indices import widen_indices

_TO_CORE = (
    inline_calls,
    dispatch_tiles,
    expand_operators,
    pass_pointers,
    split_elements,
    order_effects,
    fuse_multiply_add,
)
_TO_OFFSETS = (widen_indices, lower_layouts, flatten, narrow_indices, simplify)


def in_core_language(module: IRModule) -> IRModule:
    """After the first few passes, so that the simulator and the checker have less to know."""
    for each in (*classic_passes(module), *_TO_CORE):
        module = each(module)
    return module


def with_vectors(module: IRModule) -> IRModule:
    """A kernel in the core language, with the wide accesses that its vectorized loops become."""
    for each in (lower_assumptions, *_TO_OFFSETS, vectorize, simplify, lower_vectors):
        module = each(module)
    return module


def default_pipeline(target: object = "cuda") -> list[Pass]:
    """The passes that run after the target is bound, as a new list that the caller may edit."""
    on_cpu = Target.of(target).kind == "cpu"
    return [
        *_TO_CORE,
        lower_assumptions,
        *([check_bounds] if on_cpu else []),
        *_TO_OFFSETS,
        vectorize,
        unroll,
        simplify,
        lower_vectors,
        *([] if on_cpu else [expand_offsets]),
        lower_division,
        common_subexpressions,
        dead_code,
        *([] if on_cpu else [split_host_device]),
        lower_intrinsics,
    ]
