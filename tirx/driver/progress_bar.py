"""A bar for a simulation that takes a while, in a terminal or a notebook."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from tirx.diagnostics.ipython import in_notebook

_DELAY, _INTERVAL = 2.0, 0.25  # seconds

Show = Callable[[float | None], None]  # the share of a launch that is done, if that is known


@contextmanager
def progress_bar() -> Iterator[Show]:
    """Nothing appears for a short run, nor where the output is a file."""
    start = time.monotonic()
    due, draw = start + _DELAY, None

    def show(share: float | None) -> None:
        nonlocal due, draw
        if (now := time.monotonic()) >= due:
            draw = draw or stack.enter_context(_in_cell() if in_notebook() else _in_terminal())
            draw(share, f"Simulating, {now - start:.0f} s")
            due = now + _INTERVAL

    with ExitStack() as stack:
        yield show


@contextmanager
def _in_cell() -> Iterator[Callable[[float | None, str], None]]:
    from IPython.display import HTML, display

    def draw(share: float | None, words: str) -> None:
        value = "" if share is None else f' value="{share:.3f}"'
        handle.update(HTML(f"<progress{value}></progress> {words}"))

    handle = display(HTML(""), display_id=True)
    try:
        yield draw
    finally:
        handle.update(HTML(""))


@contextmanager
def _in_terminal() -> Iterator[Callable[[float | None, str], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn

    def draw(share: float | None, words: str) -> None:
        bar.tasks[task].total = None if share is None else 1
        bar.update(task, description=words, completed=share, refresh=True)

    console = Console(stderr=True)
    with Progress(
        "{task.description}",
        BarColumn(),
        TaskProgressColumn(),
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),  # what a kernel prints goes above the bar
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task("", total=None)
        yield draw
