"""Launches: their extents and options, and the regions that they run."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tirx import ir
from tirx.analysis.accesses import pointer_base
from tirx.diagnostics import error, nearest
from tirx.ir.expr import number_type
from tirx.ir.function import POINTERS
from tirx.ir.launch_options import CONSTRUCTORS, FIELDS, LARGEST_CLUSTER, option_of
from tirx.ir.operators import as_indices
from tirx.script.ir_builder.builder import emit, folded, is_building
from tirx.script.ir_builder.calls import FunctionRef
from tirx.script.ir_builder.frames import RegionFrame, function_frame
from tirx.script.ir_builder.launch_threads import OpenRegion
from tirx.script.ir_builder.storage import as_pointer

_EXTENTS = "grid", "block", "cluster", "dynamic_smem_bytes"


@dataclass(frozen=True, kw_only=True, eq=False)
class AccessPolicyWindow:
    """Bytes of global memory, of which a share `hit_ratio` is cached in L2 as `hit_prop` says."""

    base_ptr: Any
    num_bytes: Any
    hit_ratio: Any = 1.0
    hit_prop: Any = "persisting"
    miss_prop: Any = "normal"


@dataclass(frozen=True, kw_only=True, eq=False)
class MemSyncDomainMap:
    """The GPU's domain for each of the two that `mem_sync_domain` can name."""

    default: Any = 0
    remote: Any = 1


@dataclass(frozen=True, kw_only=True, eq=False)
class ProgrammaticEvent:
    """An event that is recorded once every block has run `griddepcontrol.launch_dependents`."""

    event: Any
    flags: Any = 0
    trigger_at_block_start: Any = False


@dataclass(frozen=True, kw_only=True, eq=False)
class LaunchCompletionEvent:
    """An event that is recorded once every block has started."""

    event: Any
    flags: Any = 0


def _launch_extents(what: str, given: Any) -> tuple[ir.Expr, ...]:
    extents = as_indices(given)
    types = [number_type(extent, None) for extent in extents]
    if not 1 <= len(extents) <= 3 or not all(ty.is_int and ty.lanes == 1 for ty in types):
        raise error("type-mismatch", f"`{what}` is one to three integers")
    return (*extents, *(ir.as_expr(1) for _ in range(3 - len(extents))))


def LaunchConfig(
    *,
    grid: Any = None,
    block: Any = None,
    cluster: Any = None,
    preferred_cluster: Any = None,
    dynamic_smem_bytes: Any = None,
    stream: Any = None,
    cooperative: Any = None,
    programmatic_stream_serialization: Any = None,
    cluster_scheduling_policy: Any = None,
    priority: Any = None,
    mem_sync_domain: Any = None,
    mem_sync_domain_map: Any = None,
    access_policy_window: Any = None,
    preferred_shared_memory_carveout: Any = None,
    nvlink_util_centric_scheduling: Any = None,
    portable_cluster_size_mode: Any = None,
    shared_memory_mode: Any = None,
    programmatic_event: Any = None,
    launch_completion_event: Any = None,
    **others: Any,
) -> ir.LaunchConfig:
    """`grid` and `cluster` count blocks and `block` threads; each is one to three extents.

    The other options are the CUDA driver's launch attributes.
    """
    given = dict(locals())
    options = {name: given[name] for name in map(option_of, FIELDS)}
    for name in others:
        hint = nearest(name, (*_EXTENTS, *options)) or "it takes `grid` and `block`"
        raise error("bad-call", f"`LaunchConfig` has no option `{name}`", help=hint)
    if grid is None or block is None:
        raise error("bad-call", "`LaunchConfig` needs both `grid` and `block`")
    if preferred_cluster is not None and cluster is None:
        raise error("bad-call", "`preferred_cluster` needs a `cluster` to fall back on")
    extra = None if dynamic_smem_bytes is None else _launch_extents("a size", dynamic_smem_bytes)[0]
    fields = {
        field: _field(field, part)
        for name, value in options.items()
        if value is not None
        for field, part in _parts(name, value)
    }
    return ir.LaunchConfig(
        _launch_extents("grid", grid),
        _launch_extents("block", block),
        () if cluster is None else _cluster(cluster),
        extra,
        fields=tuple(fields),
        values=tuple(fields.values()),
    )


def _cluster(given: Any) -> tuple[int, ...]:
    extents = [folded(extent) for extent in _launch_extents("cluster", given)]
    if not all(isinstance(extent, ir.IntImm) for extent in extents):
        raise error("not-supported", "a cluster whose size only a run has is not supported")
    shape = tuple(map(int, extents))
    if not (min(shape) >= 1 and math.prod(shape) <= LARGEST_CLUSTER):
        raise error("launch-limit", f"a cluster has 1 to {LARGEST_CLUSTER} blocks, not {shape}")
    return shape


def _parts(option: str, value: Any) -> Iterator[tuple[str, Any]]:
    fields = [field for field in FIELDS if option_of(field) == option]
    if option == "preferred_cluster":
        return zip(fields, _launch_extents(option, value), strict=True)
    if option not in CONSTRUCTORS:
        return iter([(option, value)])
    if type(value).__name__ != CONSTRUCTORS[option]:
        raise error("type-mismatch", f"`{option}` is a `T.cuda.{CONSTRUCTORS[option]}(...)`")
    return ((field, getattr(value, field.partition(".")[2])) for field in fields)


def _field(name: str, value: Any) -> ir.Expr:
    field = FIELDS[name]
    if field.dtype is None:
        return _pointer(name, value)
    if isinstance(value, str) and field.choices:
        if value not in field.choices:
            hint = f"it is one of {', '.join(map(repr, field.choices))}"
            raise error("bad-call", f"`{name}` cannot be {value!r}", help=hint)
        value = field.choices.index(value)
    given = ir.as_expr(value)
    ty = number_type(given, None)
    if field.dtype.is_bool and isinstance(given, ir.IntImm) and given.value in (0, 1):
        return ir.const(given.value, ir.BOOL)
    is_alike = ty.is_int if field.dtype.is_int else ty.is_bool == field.dtype.is_bool
    if not is_alike or ty.lanes > 1:
        raise error("type-mismatch", f"`{name}` is {field.dtype}, not {ty}")
    if isinstance(given, ir.IntImm | ir.FloatImm):
        if problem := field.problem(name, given.value):
            raise error("launch-limit", problem)
        return ir.const(given.value, field.dtype)
    return ir.convert(given, field.dtype)


def _pointer(name: str, value: Any) -> ir.Expr:
    is_pointer = isinstance(value, ir.Expr) and getattr(value.ty, "scope", "") == "global"
    if not FIELDS[name].is_handle:
        if not is_pointer:
            raise error("type-mismatch", f"`{name}` is a pointer to global memory, as `A.data` is")
    elif not is_pointer or _is_memory(pointer_base(as_pointer(value))):
        hint = "give the function a parameter that is a `T.handle`"
        raise error("type-mismatch", f"`{name}` is a handle that each call passes", help=hint)
    return as_pointer(value)


def _is_memory(base: ir.Var) -> bool:
    """After `pass_pointers`, a handle too is a tensor."""
    if not isinstance(base, ir.Tensor) or not is_building():
        return False
    frame = function_frame()
    return not any(base is frame.params[at] for at in frame.attrs.get(POINTERS, ()))


def KernelAttributes(
    *,
    min_blocks_per_sm: int | None = None,
    max_blocks_per_cluster: int | None = None,
    max_registers_per_thread: int | None = None,
    required_block_size: bool = False,  # a constant block is always given to the compiler
) -> dict[str, int]:
    """Limits for the CUDA compiler to work within."""
    given = {
        "min_blocks_per_sm": min_blocks_per_sm,
        "max_blocks_per_cluster": max_blocks_per_cluster,
        "max_registers_per_thread": max_registers_per_thread,
    }
    return {name: int(value) for name, value in given.items() if value is not None}


def _checked(launch: object, kernel_attrs: Mapping[str, int] | None) -> ir.LaunchConfig:
    if not isinstance(launch, ir.LaunchConfig):
        raise error("bad-call", "`launch` is a `T.cuda.LaunchConfig(grid=..., block=...)`")
    if not kernel_attrs:
        return launch
    return launch.replace(limits=tuple(KernelAttributes(**dict[str, Any](kernel_attrs)).items()))


def device_entry(
    *extents: Any,
    launch: ir.LaunchConfig | None = None,
    kernel_attrs: Mapping[str, int] | None = None,
    backend_config: Any = None,  # the reference's compiler flags; ours come from the target
    attrs: Mapping[str, Any] | None = None,
) -> RegionFrame:
    """Begin a kernel: a `with` block, or as a statement the rest of the enclosing block.

    With no `launch`, the calls of `T.launch_thread` in it give its extents.
    """
    if launch is None and not extents:
        return OpenRegion(_checked(LaunchConfig(grid=1, block=1), kernel_attrs))
    if launch is None and len(extents) >= 6:
        launch, extents = _as_printed(extents, (attrs or {}).get("cuda.launch_fields")), ()
        kernel_attrs = kernel_attrs or (attrs or {}).get("cuda.kernel_attrs")
    return RegionFrame(_checked(None if extents else launch, kernel_attrs))


def _as_printed(values: tuple[Any, ...], fields: Any) -> ir.LaunchConfig:
    """The reference prints a launch as its values in a row, and a list of their names."""
    fields = fields or [f"{what}.{axis}" for what in ("grid", "block") for axis in "xyz"]
    if len(fields) != len(values):
        raise error("bad-call", f"this launch names {len(fields)} values, and has {len(values)}")
    parts: dict[str, dict[str, Any]] = {}
    for field, value in zip(map(str, fields), values, strict=True):
        parts.setdefault(option_of(field), {})[field.partition(".")[2]] = value

    def whole(option: str, given: dict[str, Any]) -> Any:
        if option in CONSTRUCTORS:
            return globals()[CONSTRUCTORS[option]](**given)
        return given[""] if "" in given else tuple(given.values())

    return LaunchConfig(**{option: whole(option, given) for option, given in parts.items()})


def launch(
    kernel: FunctionRef,
    *args: Any,
    launch: ir.LaunchConfig,
    kernel_attrs: Mapping[str, int] | None = None,
) -> ir.Launch:
    """Launch another function of this module. The host/device split writes these."""
    if not isinstance(kernel, FunctionRef):
        raise error("bad-call", "`T.launch` takes a kernel of this module, such as `Module.name`")
    return emit(ir.Launch(kernel.name, _checked(launch, kernel_attrs), as_indices(args)))
