"""Targets, as programs written for the reference make them."""

import re
from collections.abc import Mapping
from types import SimpleNamespace

from tirx import ir
from tirx.diagnostics import error
from tirx.ir.target import TAGS

__all__ = ["Target", "create", "cuda", "tag"]

# TVM's other kinds, and its names for machines.
_OTHER_HARDWARE = re.compile(
    r"ext_dev|hexagon|metal|nvptx|opencl|rocm|stackvm|vulkan|webgpu|(apple|aws|qcom|raspberry-pi)/.*"
)


def Target(target: object, host: object = None) -> ir.Target:
    """Anything that `target=` takes. Host code needs no target of its own here."""
    kind = str(target.get("kind") if isinstance(target, Mapping) else target).partition(" ")[0]
    if target not in list(TAGS) and _OTHER_HARDWARE.fullmatch(kind):
        raise error("not-supported", f"the target `{kind}` is not supported")
    return ir.Target.of(target)


create = Target


def cuda(model: str = "unknown", arch: str | None = None, options: object = None) -> ir.Target:
    return ir.Target.of({"kind": "cuda", "arch": arch or ""})


def _register_tag(name: str, options: Mapping[str, object], override: bool = False) -> ir.Target:
    TAGS[name] = dict(options)
    return ir.Target.of(name)


tag = SimpleNamespace(register_tag=_register_tag)
