"""A launch's options, as the attributes that `cuLaunchKernelEx` takes."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from math import prod

from tirx.backend.cuda.driver import LaunchAttribute
from tirx.backend.cuda.driver import LaunchAttributeId as Id
from tirx.ir.launch_options import FIELDS, option_of

# Each option's attribute, and its member of `CUlaunchAttributeValue` as `struct` writes it.
_ATTRIBUTES = {
    "cluster": (Id.CLUSTER_DIMENSION, "III"),
    "preferred_cluster": (Id.PREFERRED_CLUSTER_DIMENSION, "III"),
    "cooperative": (Id.COOPERATIVE, "i"),
    "programmatic_stream_serialization": (Id.PROGRAMMATIC_STREAM_SERIALIZATION, "i"),
    "cluster_scheduling_policy": (Id.CLUSTER_SCHEDULING_POLICY_PREFERENCE, "i"),
    "priority": (Id.PRIORITY, "i"),
    "mem_sync_domain": (Id.MEM_SYNC_DOMAIN, "i"),
    "mem_sync_domain_map": (Id.MEM_SYNC_DOMAIN_MAP, "BB"),
    "access_policy_window": (Id.ACCESS_POLICY_WINDOW, "QQfii"),
    "preferred_shared_memory_carveout": (Id.PREFERRED_SHARED_MEMORY_CARVEOUT, "I"),
    "nvlink_util_centric_scheduling": (Id.NVLINK_UTIL_CENTRIC_SCHEDULING, "I"),
    "portable_cluster_size_mode": (Id.PORTABLE_CLUSTER_SIZE_MODE, "i"),
    "shared_memory_mode": (Id.SHARED_MEMORY_MODE, "i"),
    "programmatic_event": (Id.PROGRAMMATIC_EVENT, "Qii"),
    "launch_completion_event": (Id.LAUNCH_COMPLETION_EVENT, "Qi"),
}
# With a first value of 0 these ask for nothing, and an older driver may not know them.
_IDLE_AT_ZERO = {
    *(Id.PROGRAMMATIC_EVENT, Id.LAUNCH_COMPLETION_EVENT, Id.ACCESS_POLICY_WINDOW),
    *(Id.NVLINK_UTIL_CENTRIC_SCHEDULING, Id.PORTABLE_CLUSTER_SIZE_MODE, Id.SHARED_MEMORY_MODE),
}


def attributes(cluster: Sequence[int], options: Mapping[str, float]) -> Iterator[LaunchAttribute]:
    """`options` has a number for each field. The stream is no attribute."""
    values: dict[str, list[float]] = {}
    if prod(cluster) > 1 or "preferred_cluster.x" in options:
        values["cluster"] = list(cluster)
    for field in (each for each in FIELDS if each in options and each != "stream"):
        values.setdefault(option_of(field), []).append(options[field])
    for option, parts in values.items():
        key, layout = _ATTRIBUTES[option]
        if parts[0] or key not in _IDLE_AT_ZERO:
            made = LaunchAttribute(key)
            struct.pack_into(layout, made.value, 0, *parts)
            yield made
