"""The base of all IR. A node declares its fields; traversal is derived from the annotations."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    Self,
    TypeVar,
    dataclass_transform,
    get_args,
)

from tirx.diagnostics.location import Location, building_location, tracker

N = TypeVar("N")
SomeNode = TypeVar("SomeNode", bound="Node")
Binds = Annotated[N, "binds"]  # marks the field that defines a variable, as opposed to using it

# For the few fields that are filled in once, just after construction.
set_field = object.__setattr__

_class_bits = {"Node": 1}  # by name


class _Summary:
    """Worked out as a node is made, so that a traversal is quick and can skip what it must."""

    __slots__ = ("classes", "under", "written_size")

    if TYPE_CHECKING:

        @property
        def under(self) -> tuple[Any, ...]:
            """The node's children."""

        @property
        def classes(self) -> int:
            """A bit for each class of which it, or anything under it, is an instance."""

        @property
        def written_size(self) -> int:
            """Its number of nodes, with a shared one counted at each use."""


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Node(_Summary):
    """Immutable and hashed by identity, so every stage of a compilation can be kept."""

    loc: Location | None = field(default_factory=building_location, kw_only=True)

    FIELDS: ClassVar[tuple[str, ...]] = ()  # all that the constructor takes, but `loc`
    CHILDREN: ClassVar[tuple[str, ...]] = ()  # those that hold a node, a tuple of nodes, or None
    BINDERS: ClassVar[tuple[str, ...]] = ()
    DATA: ClassVar[tuple[str, ...]] = ()  # the rest
    CLASS_BITS: ClassVar[int] = 1  # its own, and its bases'

    # A copy over other children, with the same location. Each class has its own, for speed.
    OVER: ClassVar[Callable[[Any, list[Any]], Any]]

    def __init_subclass__(cls) -> None:
        cls.CLASS_BITS |= _class_bits.setdefault(cls.__name__, 1 << len(_class_bits))

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed. It keeps its location, and new parts inherit it."""
        for name in (*self.FIELDS, "loc"):
            if name not in changes:
                changes[name] = getattr(self, name)
        made = type(self)(**changes)
        return inherit_location(made, made.loc)

    def same_as(self, other: object) -> bool:
        return self is other

    def script(
        self,
        *,
        obj_to_underline: Iterable[Node] | None = None,
        obj_to_annotate: Mapping[Any, str] | None = None,
    ) -> str:
        """This node as TVMScript, with some of its parts underlined or commented."""
        from tirx.printer import print_node

        return print_node(self).decorated(obj_to_underline or (), obj_to_annotate or {})

    def show(
        self,
        *,
        obj_to_underline: Iterable[Node] | None = None,
        obj_to_annotate: Mapping[Any, str] | None = None,
        style: str | None = None,
    ) -> None:
        """Display `script()` with highlighting, in a terminal or a notebook."""
        from tirx.printer import show

        show(self.script(obj_to_underline=obj_to_underline, obj_to_annotate=obj_to_annotate), style)

    def _repr_html_(self) -> str:
        from tirx.printer import as_html

        return as_html(self.script())

    def __repr__(self) -> str:
        return self.script()


def children(node: Node) -> list[Any]:
    """The nodes directly under `node`, in evaluation order. A definition is not a child."""
    return list(node.under)


def defined_vars(node: Node) -> list[Any]:
    if not node.BINDERS:
        return []
    defined = getattr(node, node.BINDERS[0])
    return list(defined) if type(defined) is tuple else [defined]


@cache
def class_bits(kind: Any) -> int:
    """For a class of nodes, or a union of them."""
    return sum({_class_bits[each.__name__] for each in get_args(kind) or [kind]})


def inherit_location(root: SomeNode, loc: Location | None) -> SomeNode:
    """Give `loc` to the freshly made nodes at and under `root`, which have none."""
    stack: list[Node] = [root] if loc else []
    while stack:
        node = stack.pop()
        if node.loc is None:
            _set_location(node, loc)
        for part in (*node.under, *defined_vars(node)) if node.BINDERS else node.under:
            if part.loc is None:
                stack.append(part)
        if not node.under and isinstance(ty := getattr(node, "ty", None), Node) and ty.loc is None:
            stack.append(ty)
    return root


def _add_constructor(cls: Any) -> None:
    """As a dataclass's, but it also fills in the summary, and sets slots in half the time."""
    params, lines, unset = [], [], dataclasses.MISSING
    names: dict[str, Any] = {"unset": unset, "tracker": tracker.get}
    for each in sorted(dataclasses.fields(cls), key=lambda each: each.name == "loc"):
        name, is_made = each.name, each.default_factory is not unset
        names |= {f"set_{name}": getattr(cls, name).__set__, f"new_{name}": each.default_factory}
        names[f"default_{name}"] = each.default
        if each.init:
            is_optional = is_made or each.default is not unset
            params.append("*, " * (name == "loc") + name + f"=default_{name}" * is_optional)
            value = f"new_{name}() if {name} is unset else {name}" if is_made else name
            if each.default_factory is building_location:  # outside a script, spare the call
                value = "tracker() and new_loc() if loc is unset else loc"
            lines.append(f"set_{name}(self, {value})")
        elif each.default is not unset:
            lines.append(f"set_{name}(self, default_{name})")
    if hasattr(cls, "__post_init__"):
        lines.append("self.__post_init__()")
    lines += _summary_lines(cls)
    names |= {f"set_{name}": getattr(cls, name).__set__ for name in _Summary.__slots__}
    names["__name__"] = __name__
    exec("\n ".join([f"def __init__(self, {', '.join(params)}):", *lines]), names)
    cls.__init__ = names["__init__"]
    cls.__init__.__qualname__ = cls.__name__


def _summary_lines(cls: Any) -> list[str]:
    types = {each.name: str(each.type) for each in dataclasses.fields(cls)}
    parts = [
        f"*self.{name}"
        if types[name].startswith("tuple")
        else f"*(() if self.{name} is None else (self.{name},))"
        if "None" in types[name]
        else f"self.{name}"
        for name in cls.CHILDREN
    ]
    under = f"({''.join(f'{part},' for part in parts)})"
    if any(part.startswith("*") for part in parts):
        return [
            f"set_under(self, under := {under})",
            "classes, size = self.CLASS_BITS, 1",
            "for part in under: classes |= part.classes; size += part.written_size",
            "set_classes(self, classes); set_written_size(self, size)",
        ]
    return [
        f"set_under(self, {under})",
        f"set_classes(self, self.CLASS_BITS{''.join(f' | {part}.classes' for part in parts)})",
        f"set_written_size(self, 1{''.join(f' + {part}.written_size' for part in parts)})",
    ]


def _add_rebuilder(cls: Any) -> None:
    types = {each.name: str(each.type) for each in dataclasses.fields(cls)}
    lines = ["at = 0"]
    for name in cls.CHILDREN:
        if types[name].startswith("tuple"):
            lines.append(f"{name} = tuple(new[at : (at := at + len(self.{name}))])")
        elif "None" in types[name]:
            lines.append(f"{name} = None if self.{name} is None else new[(at := at + 1) - 1]")
        else:
            lines.append(f"{name} = new[at]; at += 1")
    args = "".join(f"{name}, " if name in cls.CHILDREN else f"self.{name}, " for name in cls.FIELDS)
    lines.append(f"return type(self)({args}loc=self.loc)")
    exec("\n ".join(["def over(self, new):", *lines]), names := {"__name__": __name__})
    cls.OVER = names["over"]


_add_constructor(Node)
_set_location = vars(Node)["loc"].__set__


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def node(cls: type[N]) -> type[N]:
    """Make a node class, and sort its fields into children, binders and data."""
    made: Any = dataclass(frozen=True, slots=True, eq=False, repr=False, init=False)(cls)
    types = {f.name: str(f.type) for f in dataclasses.fields(made) if f.init and f.name != "loc"}
    nodes = [name for name in types if _class_bits.keys() & re.findall(r"\w+", types[name])]
    made.FIELDS = tuple(types)
    made.BINDERS = tuple(name for name in nodes if types[name].startswith("Binds"))
    made.CHILDREN = tuple(name for name in nodes if name not in made.BINDERS and name != "ty")
    made.DATA = tuple(name for name in types if name not in made.BINDERS + made.CHILDREN)
    _add_constructor(made)
    if made.CHILDREN:
        _add_rebuilder(made)
    return made  # type: ignore[no-any-return]
