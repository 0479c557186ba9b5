"""`tirx ptx`."""

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tirx.backend.cuda.ptx import Form, lookup, reference, targets
from tirx.backend.cuda.ptx.render import render_variant
from tirx.backend.cuda.ptx.script import word_of
from tirx.cli import terminal
from tirx.diagnostics import TirxError
from tirx.view.highlight import highlight


def describe(text: str) -> int:
    """Show a form in full or, for the start of one, how it can go on."""
    text = text.removeprefix("T.").removeprefix("ptx.").strip(".")
    text = ".".join(map(word_of, text.split(".")))
    out, words = terminal.console(), lookup.split(text) if text else []
    try:
        forms = lookup.forms(text)
    except TirxError:
        if words and (lookup.is_type(words[-1]) or not lookup.extensions(words)):
            raise
        _print_choices(out, words)
        return 0
    shapes = {
        tuple((name, each.type) for name, each in form.arguments): form for form in forms[::-1]
    }
    for position, form in enumerate(form for form in forms if form in shapes.values()):
        if position:
            out.print()
        _print_form(out, form)
    return 0


def _print_form(out: Console, form: Form) -> None:
    out.print(f"T.ptx{form.spelling}({reference.signature(form)})", style="title")
    out.print(Padding(Text(form.entry.doc), (0, 0, 1, 2), expand=False))
    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    table.add_column(style="type", no_wrap=True)
    table.add_column(overflow="fold")
    for operand in (each for each in form.operands if each.names):
        count = f" x{operand.lanes}" if (operand.lanes or 1) > 1 else ""
        table.add_row(operand.slot.name + count, reference.operand_text(operand))
    table.add_row()
    table.add_row(Text("targets", "dim"), targets.describe(form.requirements))
    for slot, token in zip(form.entry.slots, form.tokens, strict=True):
        if slot.optional or len(slot.choices) > 1:
            choices = (Text(f".{word}", "title" if word == token else "") for word in slot.choices)
            table.add_row(Text(slot.name + "?" * slot.optional, "dim"), Text(" ").join(choices))
    out.print(table)
    out.print()
    for line in highlight(render_variant(form.entry, form.tokens)[2], "cuda"):
        out.print(Text.assemble("  ", terminal.code(line)), soft_wrap=True)


def _print_choices(out: Console, words: list[str]) -> None:
    plainest = {form.entry.doc: form for form in (lookup.extensions(words) if words else ())}
    for doc, form in plainest.items():
        out.print(form.opcode, style="title", soft_wrap=True)
        out.print(Padding(Text(doc), (0, 0, 1, 2), expand=False))
    start = f"After {'.'.join(words)} can come" if words else "The instructions are"
    out.print(Text.assemble((f"{start}: ", "dim"), " ".join(lookup.continuations(words))))
