"""Which parts of a file each of its kernels depends on. It agrees with `slicing`, or says more."""

import ast
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from tirx.ide.parts import Parts
from tirx.ide.slicing import Slice, one_name_each


@dataclass(frozen=True)
class _Role:
    builds: bool
    sets: set[str]
    affects_all: bool
    calls: list[int]  # the lines that call a factory, counted from the part's first


class Dependencies:
    """`needs` has, for each part, those that decide what is found in it: itself, and others.

    A part that builds kernels needs all that may change what it reads. Any other is only read, so
    it needs only its imports.
    """

    def __init__(self, path: str, parts: Parts, before: "Dependencies | None" = None) -> None:
        self.parts = parts
        self.used = frozenset[str]().union(*(each.reads for each in parts))
        unused = {name for each in parts for name in each.imports} - self.used
        # An edit inside a kernel leaves the roles as they were, and they are slow to work out.
        self._shape: object = [each.shape for each in parts], unused
        self._roles: list[_Role] = (
            before._roles if before and before._shape == self._shape else self._find_roles(path)
        )
        self.builders = [at for at, role in enumerate(self._roles) if role.builds]
        self._setters: dict[str, list[int]] = defaultdict(list)
        for at, role in enumerate(self._roles):
            for name in role.sets:
                self._setters[name].append(at)
        always = self._closure((at for at, r in enumerate(self._roles) if r.affects_all), set())
        self.needs = [
            sorted(self._closure([at], always) if role.builds else {at, *self._imports_for(at)})
            for at, role in enumerate(self._roles)
        ]

    def _find_roles(self, path: str) -> list[_Role]:
        tree = ast.Module([stmt for each in self.parts for stmt in each.skeleton], [])
        sliced, roles = Slice(tree, path, used=self.used), []
        for part in self.parts:
            body = [each for stmt in part.skeleton for each in one_name_each(stmt)]
            sets = set[str]().union(*map(sliced.sets, body))
            affects_all = any(map(sliced.may_affect_all, body))
            builds = any(map(sliced.builds, body))
            calls = sliced.calls_in(body) if builds and not part.has_script else ()
            roles.append(_Role(builds, sets, affects_all, [c.lineno - part.origin for c in calls]))
        return roles

    def _closure(self, first: Iterable[int], known: set[int]) -> set[int]:
        pending = list(first)
        found = known.union(pending)
        while pending:
            for name in self.parts[pending.pop()].reads & self._setters.keys():
                new = [at for at in self._setters[name] if at not in found]
                found.update(new)
                pending += new
        return found

    def _imports_for(self, at: int) -> Iterable[int]:
        names = self.parts[at].reads & self._setters.keys()
        return (i for name in names for i in self._setters[name] if name in self.parts[i].imports)

    def with_needs(self, chosen: Iterable[int]) -> set[int]:
        return {each for at in chosen for each in self.needs[at]}

    def factory_calls(self) -> list[int]:
        """The lines on which the top level calls a factory, or specializes a function."""
        starts = zip(self.parts.starts, self._roles, strict=False)
        return [start + offset for start, role in starts for offset in role.calls]

    def nearest_kernel(self, line: int) -> int:
        """`line` if it is in a kernel or builds one; else in the last before it, or the first."""
        at = self.parts.index_at(line)
        having = [i for i in self.builders if not self._roles[i].affects_all] or self.builders
        if at in self.builders or self.parts[at].has_script or not having:
            return line
        return self.parts.starts[max((each for each in having if each < at), default=having[0])]

    def showing(self, first: int, last: int, most_callers: int | None = None) -> set[int]:
        """The parts to build for what some lines hold: their own, and those that call them."""
        chosen = set()
        for at in range(self.parts.index_at(first), self.parts.index_at(last) + 1):
            if at in self.builders or self.parts[at].has_script:
                callers = [each for each in self.builders if each != at and at in self.needs[each]]
                chosen |= {at, *callers[:most_callers]}
        return self.with_needs(chosen)
