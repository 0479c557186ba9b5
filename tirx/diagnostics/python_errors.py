"""Turns an exception from the user's Python into a diagnostic on the user's line."""

import builtins
import re
import sys
import sysconfig
from collections.abc import Callable
from functools import cache
from types import FrameType, ModuleType, TracebackType

from tirx.diagnostics.diagnostic import Diagnostic, Label, TirxError
from tirx.diagnostics.location import (
    Location,
    instruction_location,
    is_user_frame,
    link,
    whole_line,
)
from tirx.diagnostics.source import source_line
from tirx.diagnostics.spellings import undefined

_BAD_CALL = re.compile(r"(\w+)(?:\.__init__)?\(\) ((?:missing|takes|got) .*)")
_COMPILED = (".h", ".cc", ".pyx", ".pxi")  # an extension can put its own frames in a traceback
LONGEST_CHAIN = 6  # a runaway recursion has a thousand callers


class SourceTooLarge(SyntaxError):
    """Text that is too long, or nests too deeply, to be parsed."""


class MissingName(TirxError, AttributeError):
    """Also an `AttributeError`, so that `hasattr` and editors' introspection work."""


# Each is given an object and an attribute that it lacks, and says whether TVM's would have it.
real_attributes: list[Callable[[object, str], bool]] = []


def diagnose(exception: BaseException, fallback: Location | None) -> tuple[Diagnostic, ...]:
    """Describe `exception`; it is placed at `fallback` if no user code is in its traceback."""
    if isinstance(exception, TirxError):
        return exception.diagnostics
    if isinstance(exception, SyntaxError) and exception.filename:
        code = "too-large" if isinstance(exception, SourceTooLarge) else "syntax-error"
        return (Diagnostic(code, exception.msg, _syntax_location(exception)),)
    steps = _user_steps(exception.__traceback__)
    places = [instruction_location(s.tb_frame.f_code, s.tb_lasti) for s in steps[:LONGEST_CHAIN]]
    loc = link(places) or fallback
    if isinstance(exception, NameError) and exception.name and steps:
        frame = steps[0].tb_frame
        known = [*frame.f_locals, *_enclosing_names(steps), *frame.f_globals, *dir(builtins)]
        return (undefined(f"`{exception.name}` is not defined", exception.name, known, loc),)
    return (Diagnostic(*classify(exception), loc),)


def _enclosing_names(steps: list[TracebackType]) -> list[str]:
    """A lambda does not have the variables around it that it failed to mention."""
    frame, names = steps[0].tb_frame, list[str]()
    for outer in (step.tb_frame for step in steps[1:]) if frame.f_code.co_name[0] == "<" else ():
        names += outer.f_locals
    return names


def classify(exception: BaseException) -> tuple[str, str]:
    text = str(exception)
    match exception:
        case TypeError() if call := _BAD_CALL.search(text):
            return "bad-call", f"`{call[1]}` {call[2]}"
        case TypeError():
            return "type-mismatch", text
        case AttributeError(obj=owner, name=str(name)) if any(
            is_real(owner, name) for is_real in real_attributes
        ):
            title = owner.__name__ if isinstance(owner, ModuleType | type) else type(owner).__name__
            return "not-supported", f"`{title}.{name}` is not supported"
        case AttributeError() | NameError():
            return "undefined-name", text
        case ZeroDivisionError():
            return "division-by-zero", text
        case MemoryError():
            return "too-large", "there is not enough memory for this"
        case ImportError():
            return "import-error", text
        case SystemExit():
            return "python-error", "the file exits here, so the rest of it does not run"
    return "python-error", f"{type(exception).__name__}: {text}".removesuffix(": ")


def _syntax_location(problem: SyntaxError) -> Location:
    path, line = problem.filename or "", problem.lineno or 1
    if not problem.offset or problem.offset < 1:
        return whole_line(path, line)
    end = max((problem.end_lineno or line, problem.end_offset or 0), (line, problem.offset + 1))
    return Location(path, line, problem.offset, *end)


def _user_steps(step: TracebackType | None) -> list[TracebackType]:
    """The traceback's entries, innermost first, without ours and those of installed libraries."""
    steps = []
    while step:
        path = step.tb_frame.f_code.co_filename
        is_library = path.startswith(_library_prefixes()) or path.endswith(_COMPILED)
        if is_user_frame(step.tb_frame) and not is_library:
            steps.append(step)
        step = step.tb_next
    return steps[::-1]


@cache
def _library_prefixes() -> tuple[str, ...]:
    return ("<frozen ", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))


def factory_calls() -> tuple[Label, ...]:
    """The calls in users' files that led to the definition that is being built."""
    steps: list[Location] = []
    frame: FrameType | None = sys._getframe(1)
    while frame and len(steps) < LONGEST_CHAIN:
        if is_user_frame(frame) and not frame.f_code.co_filename.startswith(_library_prefixes()):
            steps.append(instruction_location(frame.f_code, frame.f_lasti))
            if frame.f_code.co_name == "<module>":
                break
        frame = frame.f_back
    return tuple(Label(step, "built by this call") for step in steps if not _is_decorator(step))


def _is_decorator(loc: Location) -> bool:
    return source_line(loc.path, loc.line).lstrip().startswith(("@", "def ", "class ", "with "))
