"""Edits that remove a diagnostic."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from tirx.diagnostics import Diagnostic, Fix
from tirx.diagnostics.source import split_lines
from tirx.ide.fixes import atomics, barriers, instructions, spelling, statements
from tirx.ide.fixes.site import Edit, Site

_Fixer = Callable[[Site], Iterator[Fix]]
_FIXERS: dict[str, tuple[_Fixer, ...]] = {
    "undefined-name": (spelling.nearest_name, spelling.own_spelling),
    "type-mismatch": (spelling.nearest_string,),
    "ptx-form": (instructions.legal_form,),
    "out-of-bounds": (statements.guard,),
    "data-race": (barriers.added_barrier, atomics.atomic),
    "divergent-barrier": (barriers.moved_barrier,),
    "bad-assignment": (statements.mutable_scalar,),
    "out-of-scope": (statements.mutable_scalar,),
    "unsupported-syntax": (statements.return_zero,),
}
# A build knows only which call failed. These find the word in it that is at fault.
_CULPRITS = {"type-mismatch": spelling.misspelt_string, "ptx-form": instructions.bad_word}


def with_fixes(found: Diagnostic) -> Diagnostic:
    """With its fixes, and on the one word that is at fault, if there is one."""
    if found.fixes or found.loc is None or found.code not in _FIXERS:
        return found
    if (site := Site.at(found, found.loc)) is None:
        return found
    found = replace(found, fixes=tuple(fix for each in _FIXERS[found.code] for fix in each(site)))
    if found.code in _CULPRITS and (word := _CULPRITS[found.code](site)):
        return replace(found, loc=replace(word, inlined_from=site.called_from))
    return found


def apply(text: str, edits: Iterable[Edit]) -> str:
    lines = split_lines(text)
    for loc, new in sorted(edits, key=lambda edit: (edit[0].line, edit[0].column), reverse=True):
        whole = (
            "".join(lines[loc.line - 1 : loc.line])[: loc.column - 1]
            + new
            + "".join(lines[loc.end_line - 1 : loc.end_line])[loc.end_column - 1 :]
        )
        lines[loc.line - 1 : loc.end_line] = [whole]
    return "".join(lines)
