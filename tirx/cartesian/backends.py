"""GT4Py's backends. All that matters of one is whether it is for a GPU."""

from dataclasses import dataclass

from tirx.cartesian.utils import Registry
from tirx.diagnostics import error, nearest

__all__ = ["REGISTRY", "from_name"]

_FOR_A_CPU = "numpy debug gt:cpu_ifirst gt:cpu_kfirst dace:cpu dace:cpu_kfirst dace:cpu_KJI"
_FOR_A_GPU = "gt:gpu dace:gpu dace:gpu_IJK cuda"  # the last is from older versions


@dataclass(frozen=True)
class Backend:
    name: str
    kind: str  # of our target

    @property
    def storage_info(self) -> dict[str, str]:
        return {"device": "gpu" if self.kind == "cuda" else "cpu"}


REGISTRY = Registry(
    (name, Backend(name, kind))
    for kind, names in (("cpu", _FOR_A_CPU), ("cuda", _FOR_A_GPU))
    for name in names.split()
)


def from_name(name: object) -> Backend:
    if not isinstance(name, str) or name not in REGISTRY:
        hint = nearest(str(name), REGISTRY) or f"the backends are {', '.join(REGISTRY)}"
        raise error("bad-target", f"`{name}` is not one of GT4Py's backends", help=hint)
    found: Backend = REGISTRY[name]
    return found
