"""`tirx.sweep`: time and bandwidth over a range of sizes."""

import html
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tirx.backend.cuda import driver
from tirx.diagnostics import error
from tirx.diagnostics.diagnostic import entry_point
from tirx.diagnostics.ipython import in_notebook
from tirx.driver.result import DEVICES
from tirx.driver.samples import at_random
from tirx.driver.timing import Timing, time_runs
from tirx.engines import compilation_of
from tirx.engines.calls import compile

T = TypeVar("T")

_WIDTH, _HEIGHT, _LEFT, _TOP = 560, 180, 56, 34


@dataclass(frozen=True, repr=False)
class Sweep:
    """A timing for each size. It draws itself in a notebook."""

    title: str
    sizes: list[str]
    timings: list[Timing]

    def _rows(self) -> list[str]:
        pairs = zip(self.sizes, self.timings, strict=True)
        return [
            f"{size}: {t.seconds * 1e3:.4g} ms, {t.gigabytes_per_second:.4g} GB/s"
            for size, t in pairs
        ]

    def __repr__(self) -> str:
        return "\n  ".join([self.title, *self._rows()])

    def _repr_html_(self) -> str:
        rates = [timing.gigabytes_per_second for timing in self.timings]
        unit = 10 ** math.floor(math.log10(max(*rates, 1e-9)))
        top, step = max(math.ceil(max(rates) / unit), 1) * unit, _WIDTH / len(rates)
        points = [
            (_LEFT + step * (at + 0.5), _TOP + _HEIGHT * (1 - rate / top))
            for at, rate in enumerate(rates)
        ]
        parts = [_text(_LEFT, 16, "start", f"{self.title}, in GB/s")]
        for share in (0, 0.5, 1):
            y = _TOP + _HEIGHT * (1 - share)
            parts.append(f'<path d="M{_LEFT} {y}h{_WIDTH}" stroke="currentColor" opacity=".2"/>')
            parts.append(_text(_LEFT - 8, y + 4, "end", f"{top * share:g}"))
        line = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        parts.append(f'<polyline points="{line}" fill="none" stroke="#4c7df0" stroke-width="2"/>')
        for at, ((x, y), row) in enumerate(zip(points, self._rows(), strict=True)):
            tip = f"<title>{html.escape(row)}</title>"
            parts.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4" fill="#4c7df0">{tip}</circle>')
            if at % -(-len(points) // 6) == 0:
                parts.append(_text(x, _TOP + _HEIGHT + 18, "middle", self.sizes[at]))
        width, height = _LEFT + _WIDTH, _TOP + _HEIGHT + 26
        style = f"max-width:{width}px;font:12px system-ui,sans-serif;fill:currentColor"
        return (
            f'<svg viewBox="0 0 {width} {height}" style="{style}">{"".join(parts)}</svg>'
            f"<details><summary>Figures</summary><pre>{html.escape(repr(self))}</pre></details>"
        )


def _text(x: float, y: float, anchor: str, words: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{html.escape(words)}</text>'


def _with_progress(items: Sequence[T]) -> Iterator[T]:
    if not in_notebook():
        from rich.console import Console
        from rich.progress import track

        console = Console(stderr=True)
        yield from track(
            items, "Timing", console=console, transient=True, disable=not console.is_terminal
        )
        return
    from IPython.display import display

    bar = display({"text/plain": ""}, raw=True, display_id=True)
    try:
        for done, item in enumerate(items):
            bar.update(
                {"text/html": f'<progress value="{done}" max="{len(items)}"></progress>'}, raw=True
            )
            yield item
    finally:
        bar.update({"text/plain": ""}, raw=True)


@entry_point
def sweep(program: object, *, target: object = None, **sizes: Iterable[int] | int) -> Sweep:
    """Time `program` on the GPU, or a host program on the CPU, as in `sweep(f, n=[1024, 4096])`.

    Several lists are stepped through together, and a plain number stays fixed.
    """
    entry, executable = compilation_of(program, target=target).model.entry, compile(program, target)
    lists = {name: list(given) for name, given in sizes.items() if isinstance(given, Iterable)}
    if len(lengths := set(map(len, lists.values()))) != 1 or 0 in lengths:
        raise error(
            "bad-call", "a sweep takes lists of sizes of one length, as in `n=[1024, 4096]`"
        )
    device = executable.device_for("auto")
    if device != "cpu" and (device != "cuda" or driver.simulated):
        hint = "a simulated time says nothing of a GPU; `tirx.explore` shows a profile instead"
        raise error("no-gpu", "there is no real device to time this on", help=hint)
    fixed = {name: given for name, given in sizes.items() if not isinstance(given, Iterable)}
    rows = [
        dict(zip(lists, map(int, row), strict=True)) for row in zip(*lists.values(), strict=True)
    ]
    timings = [
        time_runs(executable, at_random(entry, fixed | row).args, device)
        for row in _with_progress(rows)
    ]
    labels = [", ".join(f"{name}={value:,}" for name, value in row.items()) for row in rows]
    return Sweep(f"{entry.name} on {DEVICES[device]}", labels, timings)
