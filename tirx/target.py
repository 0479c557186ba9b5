"""Targets, as programs written for the reference make them."""

from collections.abc import Mapping
from types import SimpleNamespace

from tirx import ir
from tirx.ir.target import TAGS

__all__ = ["Target", "tag"]


def Target(target: object, host: object = None) -> ir.Target:
    """Anything that `target=` takes. Host code needs no target of its own here."""
    return ir.Target.of(target)


def _register_tag(name: str, options: Mapping[str, object], override: bool = False) -> ir.Target:
    TAGS[name] = dict(options)
    return ir.Target.of(name)


tag = SimpleNamespace(register_tag=_register_tag)
