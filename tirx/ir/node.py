"""The base of all IR. A node declares its fields; traversal is derived from the annotations."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Self, TypeVar, dataclass_transform

from tirx.diagnostics.location import Location, building_location

N = TypeVar("N")
SomeNode = TypeVar("SomeNode", bound="Node")
Binds = Annotated[N, "binds"]  # marks the field that defines a variable, as opposed to using it

# For the few fields that are filled in once, just after construction.
set_field = object.__setattr__

_node_names = {"Node"}


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Node:
    """Immutable and hashed by identity, so every stage of a compilation can be kept."""

    loc: Location | None = field(default_factory=building_location, kw_only=True)

    FIELDS: ClassVar[tuple[str, ...]] = ()  # all that the constructor takes, but `loc`
    CHILDREN: ClassVar[tuple[str, ...]] = ()  # those that hold a node, a tuple of nodes, or None
    BINDERS: ClassVar[tuple[str, ...]] = ()
    DATA: ClassVar[tuple[str, ...]] = ()  # the rest

    def __init_subclass__(cls) -> None:
        _node_names.add(cls.__name__)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed. It keeps its location, and new parts inherit it."""
        fields = {name: getattr(self, name) for name in self.FIELDS}
        made = type(self)(**{"loc": self.loc, **fields, **changes})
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


def _gather(node: Node, names: tuple[str, ...]) -> list[Any]:
    found: list[Any] = []
    for name in names:
        value = getattr(node, name)
        if type(value) is tuple:
            found += value
        elif value is not None:
            found.append(value)
    return found


def children(node: Node) -> list[Any]:
    """The nodes directly under `node`, in evaluation order. A definition is not a child."""
    return _gather(node, node.CHILDREN)


def defined_vars(node: Node) -> list[Any]:
    return _gather(node, node.BINDERS)


def inherit_location(root: SomeNode, loc: Location | None) -> SomeNode:
    """Give `loc` to the freshly made nodes at and under `root`, which have none."""
    stack: list[Node] = [root] if loc else []
    while stack:
        node = stack.pop()
        if node.loc is None:
            set_field(node, "loc", loc)
        stack += [part for part in _gather(node, node.CHILDREN + node.BINDERS) if part.loc is None]
        if isinstance(ty := getattr(node, "ty", None), Node) and ty.loc is None:
            stack.append(ty)
    return root


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def node(cls: type[N]) -> type[N]:
    """Make a node class, and sort its fields into children, binders and data."""
    made: Any = dataclass(frozen=True, slots=True, eq=False, repr=False)(cls)
    types = {f.name: str(f.type) for f in dataclasses.fields(made) if f.init and f.name != "loc"}
    nodes = [name for name in types if _node_names & set(re.findall(r"\w+", types[name]))]
    made.FIELDS = tuple(types)
    made.BINDERS = tuple(name for name in nodes if types[name].startswith("Binds"))
    made.CHILDREN = tuple(name for name in nodes if name not in made.BINDERS and name != "ty")
    made.DATA = tuple(name for name in types if name not in made.BINDERS + made.CHILDREN)
    return made  # type: ignore[no-any-return]
