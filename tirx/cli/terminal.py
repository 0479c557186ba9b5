"""Rich output. Users' text is always `Text`, never markup."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text
from rich.theme import Theme

from tirx.diagnostics import Diagnostic
from tirx.diagnostics.render import printable
from tirx.diagnostics.source import source_line
from tirx.view.diff import diff

if TYPE_CHECKING:
    from tirx.sim import LineProfile, Totals
    from tirx.view.highlight import Line
    from tirx.view.model import Exploration, Listing, Step
    from tirx.view.results import RunReport

_CONTEXT = 1  # unchanged lines shown around a change

# The terminal's own colours, so that light and dark themes both work.
_THEME = {
    "error": "bold red",
    "warning": "bold yellow",
    "info": "bold blue",
    "hint": "bold cyan",
    "title": "bold",
    "gutter": "blue",
    "help": "bold cyan",
    "good": "green",
    "keyword": "magenta",
    "type": "cyan",
    "function": "blue",
    "string": "green",
    "number": "yellow",
    "comment": "dim",
}


def console(*, stderr: bool = False) -> Console:
    return Console(theme=Theme(_THEME), stderr=stderr, markup=False, emoji=False, highlight=False)


def print_diagnostics(out: Console, diagnostics: Iterable[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        out.print(Text.assemble(*diagnostic.segments()), soft_wrap=True)


def code(line: Line) -> Text:
    return Text.assemble(*((printable(text), kind) for kind, text in line))


def _heading(out: Console, title: str, note: str = "") -> None:
    out.print()
    out.rule(
        Text.assemble((title, "title"), (f"  {note}" * bool(note), "")), align="left", style="dim"
    )


def print_exploration(out: Console, found: Exploration) -> None:
    out.print(Text.assemble((found.name, "title"), found.title.removeprefix(found.name)))
    idle = []
    for before, step in zip(found.steps, found.steps[1:], strict=False):
        if before.listing.lines == step.listing.lines and not step.stage.remarks:
            idle.append(step.stage.name)
        else:
            _print_step(out, before, step)
    if idle:
        out.print(f"\nNo change from {', '.join(idle)}.", style="dim")
    if found.code and any(found.code[-1].origins):
        _print_beside_source(out, found, found.code[-1])
    elif found.code:
        _heading(out, found.code[-1].title)
        out.print(Text("\n").join(map(code, found.code[-1].lines)), soft_wrap=True)
    if found.run:
        _heading(out, "Result")
        print_run(out, found.run)
    print_diagnostics(out, found.diagnostics)
    if found.unchecked:
        out.print(found.coverage, style="warning")


def _print_step(out: Console, before: Step, step: Step) -> None:
    _heading(out, step.stage.name, step.stage.summary)
    print_diagnostics(out, step.stage.remarks)
    last, rows = None, diff(before.stage.printed.lines, step.stage.printed.lines)
    for at, row in enumerate(rows):
        if all(near.sign == " " for near in rows[max(at - _CONTEXT, 0) : at + _CONTEXT + 1]):
            continue
        if last is not None and at > last + 1:
            out.print("  ...", style="dim")
        last = at
        source = (before if row.sign == "-" else step).stage.printed.lines[row.line]
        text = Text(source, {"+": "green", "-": "red", " ": "dim"}[row.sign])
        for start, end in row.marks:
            text.stylize("bold underline", start, end)
        out.print(Text.assemble((f"{row.sign} ", text.style), text), soft_wrap=True)


def _print_beside_source(out: Console, found: Exploration, listing: Listing) -> None:
    _heading(out, f"{listing.title} beside source")
    for usage, _ in found.resources:
        out.print(f"{usage.kernel}: {usage}", style="dim")
    made: dict[int | None, list[Text]] = defaultdict(list)
    for line, origin in list(zip(listing.lines, listing.origins, strict=True))[listing.start :]:
        text = code(line)
        made[origin[0] if origin else None].append(text[len(text) - len(text.plain.lstrip()) :])
    table = Table(
        box=box.HORIZONTALS, show_header=False, show_edge=False, show_lines=True, border_style="dim"
    )
    table.add_column(style="dim", justify="right")
    table.add_column(ratio=1, overflow="fold")
    table.add_column(ratio=1, overflow="fold")
    table.expand = True
    most = 8
    for row, (line, (_, number)) in enumerate(
        zip(found.source.lines, found.source.places, strict=True)
    ):
        if lines := made.get(row):
            more = [Text(f"... {len(lines) - most + 1} more", "dim")] * (len(lines) > most)
            table.add_row(
                str(number), code(line), Text("\n").join(lines[: most - len(more)] + more)
            )
    out.print(table)


def _print_profile(out: Console, profile: list[LineProfile]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, border_style="dim")
    for title in ("line", "threads", "warp\nsplits", "sectors/\nrequest", "bank\nconflicts"):
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column(no_wrap=True, max_width=max(out.width - 52, 10))
    for each in profile:
        sectors = f"{each.sectors_per_request:.1f}" * bool(each.global_requests)
        table.add_row(
            Text(str(each.line), "dim"),
            f"{each.executions:,}",
            f"{each.divergent_branches:,}" * bool(each.divergent_branches),
            Text(sectors, "warning" if each.sectors_per_request > 16 else ""),
            Text(f"{each.bank_conflicts:,}", "warning" * bool(each.bank_conflicts))
            if each.shared_requests
            else "",
            printable(source_line(each.path, each.line).strip()),
        )
    out.print(table)
    out.print()


def _print_totals(out: Console, totals: Totals) -> None:
    for level in ("global", "shared", "tensor_memory"):
        read, written = (vars(totals)[f"{level}_{way}"] for way in ("read", "written"))
        if read or written:
            name = level.removesuffix("_memory").capitalize()
            out.print(f"{name} memory: {read:,} bytes read, {written:,} written")
    matrix = f" and {totals.matrix_operations:,} in tensor cores" * bool(totals.matrix_operations)
    each = f"{totals.intensity:,.3g} for each byte of global memory"
    out.print(f"Operations: {totals.float_operations:,} on floats{matrix}; {each}\n")


def print_run(out: Console, report: RunReport) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, border_style="dim")
    for title in ("tensor", "type", "min", "mean", "max", ""):
        is_figure = title.startswith("m")
        table.add_column(title, justify="right" if is_figure else "left", overflow="fold")
    for tensor in report.tensors:
        figures = tensor.low, tensor.mean, tensor.high
        note = tensor.verdict or ("output" if tensor.written else "input")
        note += "" if tensor.matches else f" ({tensor.tolerance})"
        note += f"; {tensor.not_finite:,} not finite" * bool(tensor.not_finite)
        style = "dim" if not tensor.verdict else "good" if tensor.matches else "error"
        table.add_row(
            tensor.name, f"{tensor.dtype}{list(tensor.shape)}", *figures, Text(note, style)
        )
    print_diagnostics(out, report.result.findings)
    if report.result.profile:
        _print_profile(out, report.result.profile)
    if report.result.totals:
        _print_totals(out, report.result.totals)
    out.print(table)
    out.print(f"\nInputs: {report.inputs}.", style="dim")
    out.print(str(report.result), style="good" if report.passed else "error")
