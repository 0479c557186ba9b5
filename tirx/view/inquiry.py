"""What the explorer can still find out about a run, by making it again."""

from contextlib import suppress
from functools import cached_property

from tirx.debugger.origins import Origin, Origins
from tirx.debugger.pictures import Pictures, pictures_of
from tirx.debugger.symbols import Symbols
from tirx.diagnostics import TirxError, error
from tirx.driver.replay import Replay

GLANCE = 5_000_000  # steps: looking at a kernel should take seconds at most


class Inquiry:
    def __init__(self, replay: Replay, has_findings: bool) -> None:
        self._replay, self._has_findings = replay, has_findings
        self._roots: dict[tuple[str, tuple[int, ...]], Origin] = {}

    @cached_property
    def _symbols(self) -> Symbols:
        return Symbols(self._replay)

    @cached_property
    def origins(self) -> Origins:
        return Origins(self._symbols, GLANCE)

    def origin(self, name: str, index: tuple[int, ...]) -> Origin:
        if (name, index) not in self._roots:
            self._roots[name, index] = self.origins.of_result(name, index)
        return self._roots[name, index]

    def origin_if_known(self, name: str, index: tuple[int, ...]) -> Origin | None:
        with suppress(TirxError):
            return self.origin(name, index)
        return None

    def pictures(self, block: int) -> Pictures:
        found = pictures_of(self._symbols, max(block, 0), GLANCE, self._has_findings)
        if block and not 0 <= block < found.blocks:
            raise error("bad-call", f"there is no block {block}: the grid has {found.blocks}")
        return found
