"""The options of a launch besides its extents. One that has parts has a field for each of them."""

from typing import NamedTuple

from tirx.ir.dtype import BOOL, FLOAT32, INT32, INT64, DType

PORTABLE_CLUSTER, LARGEST_CLUSTER = 8, 16  # blocks


class Field(NamedTuple):
    dtype: DType | None  # None for a pointer
    choices: tuple[str, ...] = ()  # the names of the numbers from 0
    bounds: tuple[float, float] | None = None
    is_handle: bool = False  # a pointer to one of the driver's objects, and not to memory

    def problem(self, name: str, value: float) -> str | None:
        low, high = self.bounds or (0, len(self.choices) - 1)
        if not (self.bounds or self.choices) or low <= value <= high:
            return None
        allowed = f"{low}" if low == high else f"{low} to {high}"
        return f"`{name}` is {value:g}; it can be {allowed}"


_HANDLE, _FLAG = Field(None, is_handle=True), Field(BOOL)
_NO_FLAGS = Field(INT32, bounds=(0, 0))
_DOMAIN = Field(INT32, bounds=(0, 255))
_PORTABILITY = "default", "require_portable", "allow_non_portable"
_PERSISTENCE = "normal", "streaming", "persisting"

# The numbers are the CUDA driver's, and the parts are in the order of its structs.
FIELDS = {
    **{f"preferred_cluster.{axis}": Field(INT32, bounds=(1, LARGEST_CLUSTER)) for axis in "xyz"},
    "stream": _HANDLE,
    "cooperative": _FLAG,
    "programmatic_stream_serialization": _FLAG,
    "cluster_scheduling_policy": Field(INT32, ("default", "spread", "load_balancing")),
    "priority": Field(INT32),
    "mem_sync_domain": Field(INT32, ("default", "remote")),
    "mem_sync_domain_map.default": _DOMAIN,
    "mem_sync_domain_map.remote": _DOMAIN,
    "access_policy_window.base_ptr": Field(None),
    "access_policy_window.num_bytes": Field(INT64, bounds=(0, INT64.highest)),
    "access_policy_window.hit_ratio": Field(FLOAT32, bounds=(0, 1)),
    "access_policy_window.hit_prop": Field(INT32, _PERSISTENCE),
    "access_policy_window.miss_prop": Field(INT32, _PERSISTENCE[:2]),
    "preferred_shared_memory_carveout": Field(INT32, bounds=(0, 100)),
    "nvlink_util_centric_scheduling": _FLAG,
    "portable_cluster_size_mode": Field(INT32, _PORTABILITY),
    "shared_memory_mode": Field(INT32, (*_PORTABILITY, "allow_oversized", "prefer_oversized")),
    "programmatic_event.event": _HANDLE,
    "programmatic_event.flags": _NO_FLAGS,
    "programmatic_event.trigger_at_block_start": _FLAG,
    "launch_completion_event.event": _HANDLE,
    "launch_completion_event.flags": _NO_FLAGS,
}
# What makes each option with named parts, under `T.cuda`.
CONSTRUCTORS = {
    "mem_sync_domain_map": "MemSyncDomainMap",
    "access_policy_window": "AccessPolicyWindow",
    "programmatic_event": "ProgrammaticEvent",
    "launch_completion_event": "LaunchCompletionEvent",
}


def option_of(field: str) -> str:
    return field.partition(".")[0]
