"""Lists and dicts exist only while a function is built, so the kernel cannot change one."""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import is_
from typing import Any

from tirx.diagnostics import TirxError, error

CONTAINER = list, tuple, dict, set


def contents(container: Any) -> Iterator[Any]:
    """All that is in it at any depth, each thing after the container that it is in."""
    seen = {id(container)}
    for each in (pending := [container]):
        for item in (*each, *each.values()) if isinstance(each, dict) else each:
            yield item
            if isinstance(item, CONTAINER) and id(item) not in seen:
                seen.add(id(item))
                pending.append(item)


@dataclass
class _Watched:
    name: str
    container: object
    depth: int  # of the run-time branches and loops around its assignment
    contents: list[Any]


class Containers:
    """Those that a script has given names."""

    def __init__(self) -> None:
        self._watched: dict[int, _Watched] = {}

    def watch(self, name: str, container: object, depth: int) -> None:
        if id(container) not in self._watched:
            self._watched[id(container)] = _Watched(name, container, depth, [*contents(container)])

    def changes(self, depth: int) -> Iterator[TirxError]:
        """The errors in what has changed since the last call, which ran at `depth`."""
        for key, each in list(self._watched.items()):
            if each.depth > depth:
                del self._watched[key]
                continue
            before, each.contents = each.contents, [*contents(each.container)]
            is_same = len(before) == len(each.contents) and all(map(is_, before, each.contents))
            if each.depth < depth and not is_same:
                yield error(
                    "bad-assignment",
                    f"this changes `{each.name}` once, while the function is built, "
                    "not each time it runs",
                    help=f"make it an array: `{each.name} = T.alloc_local(...)`",
                )
