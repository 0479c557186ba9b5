"""Mutable scalars in lists and objects. What first holds one owns it; all else gets its value."""

from typing import Any, TypeGuard

from tirx import ir
from tirx.ir.node import set_field
from tirx.script.ir_builder.builder import current_builder, current_frame
from tirx.script.ir_builder.containers import CONTAINER, contents


def is_new_scalar(value: object) -> TypeGuard[ir.TensorLoad]:
    return isinstance(value, ir.TensorLoad) and not value.indices and not value.tensor.name


class Holder:
    """An object of ours whose tensors and scalars are named after it, as `ring.full` is."""

    _is_named = False

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if isinstance(tensor := getattr(value, "tensor", value), ir.Tensor):
            set_field(tensor, "name", tensor.name or name)
        elif isinstance(value, Holder):
            value.name_members(name)

    def name_members(self, prefix: str) -> None:
        for name, value in reversed(vars(self).items()):  # the first of two names is kept
            if isinstance(value, Holder):
                value.name_members(f"{prefix}.{name}")
            elif isinstance(value, ir.Tensor):  # its storage, which it stands for
                set_field(value, "name", prefix)
            elif isinstance(value, ir.TensorLoad) and not name.startswith("_"):
                set_field(value.tensor, "name", f"{prefix}.{name}")


def _is_scalar(value: object) -> bool:
    return isinstance(value, ir.Expr) and value in current_builder().scalars


def stores_to(held: object, value: object) -> TypeGuard[ir.TensorLoad]:
    """Whether assigning `value` to an item or an attribute that has `held` in it is a store."""
    return _is_scalar(held) and not (is_new_scalar(value) or isinstance(value, ir.Tensor))


def as_value(value: Any) -> Any:
    """What a mutable scalar or a destination has now. Anything else is itself."""
    if isinstance(value, ir.TensorLoad) and value in current_builder().timeline.places:
        return value if is_new_scalar(value) else value.tensor[value.indices]
    return value


def adopt(name: str, holder: Any) -> None:
    """Name the new mutable scalars in a container, or in an object's attributes."""
    root = holder if isinstance(holder, CONTAINER) else [*getattr(holder, "__dict__", {}).values()]
    inside = [root, *contents(root)]
    for item in inside:
        if is_new_scalar(item):
            set_field(item.tensor, "name", name)
    if any(map(_is_scalar, inside)):
        current_builder().owners |= {id(e): e for e in inside if isinstance(e, CONTAINER)}


def kept_as(name: str, value: Any) -> Any:
    """A Python value that gets a name. A copy such as `list(scalars)` has only their values."""
    builder = current_builder()
    if type(value) in (list, tuple, dict) and id(value) not in builder.owners:
        items = dict(value.items() if isinstance(value, dict) else enumerate(value))
        if read := {key: as_value(item) for key, item in items.items() if _is_scalar(item)}:
            if isinstance(value, tuple):
                value = tuple((items | read).values())
            else:
                for key, item in read.items():
                    value[key] = item
    if isinstance(value, Holder) and not value._is_named:
        value._is_named = True
        value.name_members(name)
    adopt(name, value)
    if isinstance(value, CONTAINER):
        builder.containers.watch(name, value, current_frame().depth)
    return value
