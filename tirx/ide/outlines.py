"""The outline of a file, a part at a time, so that in a long one an edit costs only its part."""

import ast
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, TypeVar

from tirx.ide.names import Outline, outline_of
from tirx.ide.parts import Parts

Found = TypeVar("Found")


def outline_near(path: str, parts: Parts, line: int) -> Outline:
    """Of the part at `line`, and the imports."""
    imports = (at for at, each in enumerate(parts) if each.imports and not each.has_script)
    return outline_of(path, parts.only({parts.index_at(line), *imports}))


def by_part(parts: Parts, find: Callable[[Outline], Found]) -> Iterator[tuple[int, Found]]:
    """What `find` gives for each part taken alone, with the number of lines before that part."""
    imports = "".join(
        f"\n{each.text}"
        for each in parts
        if all(isinstance(stmt, ast.Import | ast.ImportFrom) for stmt in each.tree.body)
        and not each.is_broken
    )
    for start, part in zip(parts.starts, parts, strict=False):
        yield start - 1, _found(part.text + imports, find)


@lru_cache(maxsize=4096)
def _found(text: str, find: Callable[[Outline], Any]) -> Any:
    return find(outline_of("<part>", text))
