"""Puts what TVM raises on the user's own span, in plain words."""

import builtins
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from traceback import walk_tb
from typing import Any

from tirx.diagnostics import Diagnostic, Location, TirxError
from tirx.diagnostics.facts import WrongArchitecture
from tirx.diagnostics.location import instruction_location, is_user_frame, link
from tirx.diagnostics.python_errors import LONGEST_CHAIN, classify, diagnose
from tirx.diagnostics.source import source_line
from tirx.diagnostics.spellings import undefined, unknown_type
from tirx.engines.tvm import nodes
from tirx.engines.tvm.engine import TvmEngine
from tirx.engines.tvm.nodes import Node
from tirx.ir.dtype import SCALAR_NAMES
from tirx.script.dialects import APACHE_TVM

_UNDEFINED = re.compile(r"Undefined variable: (\w+)")
_UNKNOWN_TYPE = re.compile(r"unknown dtype `(.*)`")
# Its parser takes any width.
_NO_CUDA_TYPE = re.compile(r"Cannot convert type (?:T\.)?((?:b?float|u?int)\d\d+) to CUDA")
_PREAMBLE = re.compile(
    r"^(\w+Error: |(Check failed: .*? is false|Check failed: .*?\))\s*: +(?=\S))+"
)
_FREE = re.compile(r"variables [\[(](\w+)|undefined variable (\w+)|variable (\w+)", re.IGNORECASE)
_ACCESS_PATH = re.compile(r"<root>((?:\.\w+|\[[^]]*\])+)")
# What TVM says, and the code and the words that we have for it.
_REWORDINGS = {
    r"Buffer\w* (\w+) is (\d+)-dimensional, cannot be indexed with the (\d+)-": (
        "rank-mismatch",
        r"`\1` has rank \2, but the number of indices here is \3",
    ),
    r"BufferStore\(.*Expected `ir.Expr` but got `[\w.]*Region`": (
        "rank-mismatch",
        "a region cannot be stored as one element: give an index for every axis",
    ),
    r"Mismatched type on argument .*Expected `(?:\w+\.)*(.*)` but got `(?:\w+\.)*(.*)`": (
        "type-mismatch",
        r"a value of the wrong kind is given here: TVM needs `\1`, and this is `\2`",
    ),
    r"Variable (\w+) already defined in current scope": (
        "bad-assignment",
        r"`\1` already has a value here, and cannot be given another",
    ),
    r"Cannot use and / or / not operator to Expr": (
        "type-mismatch",
        "Python needs true or false here, but this has no value until the kernel runs",
    ),
    r"multiple types of integer divisions": (
        "type-mismatch",
        "`/` does not apply to integers: write `//`, or convert them to floats",
    ),
    r"Visitor of AST node is not implemented: (\w+)": (
        "unsupported-syntax",
        r"TVMScript has nothing like Python's `\1`",
    ),
    r"Expect the for loop to be one of the following: (.*)": (
        "unsupported-syntax",
        r"a loop is over one of \1",
    ),
    r"^(missing a required argument|too many positional|got an unexpected keyword)(.*)": (
        "bad-call",
        r"in this call: \1\2",
    ),
    r"(?:undefined variable |variables [\[(])(\w+)": (
        "out-of-scope",
        r"`\1` has no value here: no parameter or earlier statement gives it one",
    ),
}
_ABOUT_OPERANDS = re.compile(r"operand|destination|argument")
_ROW = re.compile(r"^\| (\S+) \(prio=[^|]*\| (.*?) *\|?$", re.MULTILINE)
_WRAPPERS = ("DiagnosticError", "ParserError")
_LONGEST = 300


def build_errors(
    problem: BaseException, fallback: Location | None, engine: TvmEngine
) -> tuple[Diagnostic, ...]:
    """For what was raised by a parser, a builder, or the user's Python around them."""
    if isinstance(problem, TirxError | SyntaxError):
        return diagnose(problem, fallback)
    cause = root_cause(problem)
    frames = [frame for frame, _ in walk_tb(problem.__traceback__)]
    is_theirs = any(not nodes.is_users(frame.f_code.co_filename) for frame in frames[-1:])
    loc = link(_steps(problem)[:LONGEST_CHAIN]) or fallback
    if isinstance(problem, NameError) and not is_theirs:
        (found,) = diagnose(problem, fallback)
        return (replace(found, loc=loc),)
    if name := undefined_name(problem):
        tables = (getattr(frame.f_locals.get("self"), "value_table", {}) for frame in frames)
        known = [each for table in tables for each in table if not each.startswith("__")]
        known += dir(builtins)
        message, is_apache_tvm = f"`{name}` is not defined", engine.dialect == APACHE_TVM
        return (undefined(message, name, known, loc, is_apache_tvm=is_apache_tvm),)
    found = _describe(cause, _text_at(loc), engine)
    if "not well-formed" in str(problem) and loc:  # which it says of the whole function
        loc = _header(_culprit(cause, engine, _checked_function(problem)) or loc)
    return (replace(found, loc=loc),)


def root_cause(problem: BaseException) -> BaseException:
    while type(problem).__name__ in _WRAPPERS and problem.__context__:
        problem = problem.__context__
    return problem


def undefined_name(problem: BaseException) -> str | None:
    cause = root_cause(problem)
    if isinstance(cause, NameError):
        return cause.name
    return found[1] if (found := _UNDEFINED.search(str(cause))) else None


def _steps(problem: BaseException) -> list[Location]:
    """Where the user's Python was, and each script that it was in, innermost first.

    A message has only the statement, but the parser's frames hold the node that failed.
    """
    steps: list[Location | None] = []
    source, is_new, step = None, True, problem.__traceback__
    while step:
        frame, names = step.tb_frame, step.tb_frame.f_locals
        owner = names.get("self") if not is_user_frame(frame) else None
        if is_user_frame(frame) and nodes.is_users(path := frame.f_code.co_filename):
            if source_line(path, step.tb_lineno or 0):
                steps.append(instruction_location(frame.f_code, step.tb_lasti))
                is_new = True
        elif frame.f_code.co_name == "parse" and nodes.kind(names.get("source")) == "Source":
            source, is_new, steps = names["source"], True, []  # its callers are not its text
            names = {"node": source.as_ast().body[0]}
        elif (
            frame.f_code.co_name == "__call__"
            and nodes.kind(getattr(owner, "source", 0)) == "Source"
        ):
            source, is_new = owner.source, True  # type: ignore[union-attr]  # an inline function
        elif source is None and nodes.kind(owner) == "Parser":
            source = owner.diag.source  # type: ignore[union-attr]
        if source is not None and not is_user_frame(frame) and _is_written(names.get("node")):
            if place := _place(source, names["node"]):
                outer = None if is_new else steps[-1]
                if outer is None or outer.contains(place):  # else the parser made the node up
                    steps[len(steps) - (not is_new) :] = [place]
                    is_new = False
        step = step.tb_next
    return [each for each in reversed(steps) if each]


def _is_written(node: Any) -> bool:
    return bool(getattr(node, "lineno", None) and getattr(node, "end_col_offset", None))


def _place(source: Any, node: Any) -> Location | None:
    lines, columns = source.start_line - 1, source.start_column + 1
    return nodes.user_location(
        source.source_name or "",
        node.lineno + lines,
        node.col_offset + columns,
        node.end_lineno + lines,
        node.end_col_offset + columns,
    )


def _header(loc: Location) -> Location:
    if loc.end_line == loc.line:
        return loc
    return replace(loc, end_line=loc.line, end_column=len(source_line(loc.path, loc.line)) + 1)


def _text_at(loc: Location | None) -> str:
    if loc is None:
        return ""
    line = source_line(loc.path, loc.line)
    return line[loc.column - 1 : loc.end_column - 1 if loc.end_line == loc.line else None]


def _checked_function(problem: BaseException) -> Node:
    made = (frame.f_locals.get("ret") for frame, _ in walk_tb(problem.__traceback__))
    return next((each for each in made if each is not None), None)


def _describe(cause: BaseException, written: str, engine: TvmEngine) -> Diagnostic:
    message, more = plain_words(cause)
    if called := re.match(r"\w+\.ptx[.[][^(]*", written):
        if isinstance(cause, AttributeError | KeyError) or not _ABOUT_OPERANDS.search(message):
            what, _, choices = message.partition("; ")
            message = f"`{called[0]}` is not an instruction: {what}"
            return Diagnostic("ptx-form", message, help=_cut(choices or more))
        message = message.replace("_InstrChain.__call__()", f"`{called[0]}`")
        return Diagnostic("ptx-operand", message, help=more)
    if known := _reworded(cause):
        return known
    if isinstance(cause, AttributeError) and re.fullmatch(r"[\w.]+", written):
        owner, _, name = written.rpartition(".")
        names = (each for each in dir(cause.obj) if not each.startswith("_"))
        return undefined(
            f"`{written}` does not exist",
            name,
            names,
            prefix=f"{owner}.",
            is_apache_tvm=engine.dialect == APACHE_TVM,
        )
    code, text = classify(cause)
    if code not in ("python-error", "undefined-name"):
        return Diagnostic(code, text if code == "bad-call" else message, help=more)
    is_theirs = type(cause).__module__.startswith("tvm") or any(
        not is_user_frame(frame) or not nodes.is_users(frame.f_code.co_filename)
        for frame, _ in list(walk_tb(cause.__traceback__))[-1:]
    )
    if is_theirs or not source_line(*_raised_at(cause)):
        return Diagnostic("engine-error", f"{engine.title} refuses this: {message}", help=more)
    return Diagnostic(code, text)


def _raised_at(cause: BaseException) -> tuple[str, int]:
    places = [(frame.f_code.co_filename, line) for frame, line in walk_tb(cause.__traceback__)]
    path, line = places[-1] if places else ("", 0)
    return (path, line) if path.endswith(".py") or not re.search(r"\.\w+$", path) else ("", 0)


def plain_words(problem: BaseException) -> tuple[str, str]:
    """The first sentence of a message, and the rest."""
    first, *rest = _lines_of(problem)
    return _cut(first), "\n".join(map(_cut, rest[:5]))


def _lines_of(problem: BaseException) -> list[str]:
    """A message, without the C++ check that failed and the paths into the IR."""
    is_key = isinstance(problem, KeyError) and problem.args
    text = str(problem.args[0] if is_key else problem).removeprefix("error: ")
    if "not well-formed" in text and "Traceback: " in text:
        text = text.partition("Traceback: ")[2]
    text = re.split(r"\n --> |\n+Location \(|\n+Access path", text)[0]
    text = re.sub(rf" at {_ACCESS_PATH.pattern}", "", text)
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    lines = [line for line in lines if not line.startswith("Error in pass")]
    first = _PREAMBLE.sub("", lines[0]) if lines else type(problem).__name__
    if first.endswith(":") and len(lines) > 1:
        first, lines = f"{first} {lines[1]}", lines[1:]
    return [first, *lines[1:]]


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST else text[:_LONGEST] + "…"


def dispatch_error(problem: BaseException, call: Node, title: str) -> Diagnostic:
    """TVM gives a table, with a row for each implementation that it tried."""
    reasons = {
        variant: re.sub(r"^(declined|exception) — (\w+Error: )?|rejected: (\w+ — )?", "", reason)
        for variant, reason in _ROW.findall(str(problem))
    }
    for variant, reason in reasons.items():
        if "not well-formed" in reason and problem.__cause__:
            reasons[variant] = f"its own code is at fault: {plain_words(problem.__cause__)[0]}"
    name, loc = nodes.op_name(call).rpartition(".")[2], nodes.location(call)
    if not reasons:
        reason = str(problem).strip().rpartition("\n")[2]
        message = f"{title} cannot lower this `{name}`: {reason}"
        return Diagnostic("engine-error", message, loc, facts=_blames_architecture(reason))
    # One that got past its conditions came closest.
    tried = {v for v, reason in _ROW.findall(str(problem)) if not reason.startswith("rejected")}
    closest = max(reasons, key=lambda variant: (variant in tried, "scope" not in reasons[variant]))
    message = f"{title} cannot lower this `{name}`: {_cut(reasons[closest])}"
    hint = "\n".join(f"`{variant}`: {_cut(reason)}" for variant, reason in reasons.items())
    help = f"it tried\n{hint}" if len(reasons) > 1 else ""
    facts = _blames_architecture(*reasons.values())
    return Diagnostic("engine-error", message, loc, help=help, facts=facts)


def lowering_error(
    problem: BaseException, engine: TvmEngine, module: Node, fallback: Location | None
) -> Diagnostic:
    """`module` is what the pass, or the code generator, that failed was given."""
    message, more = plain_words(problem)
    loc = _failing_call(problem, engine, module) or _culprit(problem, engine, module) or fallback
    if known := _reworded(problem):
        return replace(known, loc=loc)
    facts = _blames_architecture(message, more)
    message = f"{engine.title} cannot compile this: {message}"
    return Diagnostic("engine-error", message, loc, help=more, facts=facts)


def _blames_architecture(*reasons: str) -> WrongArchitecture | None:
    return WrongArchitecture() if any(re.search(r"sm_?\d\d", each) for each in reasons) else None


def _reworded(problem: BaseException) -> Diagnostic | None:
    message = _lines_of(problem)[0]
    found = _UNKNOWN_TYPE.search(message) or _NO_CUDA_TYPE.search(message)
    if found and found[1] not in SCALAR_NAMES:
        return unknown_type(found[1], SCALAR_NAMES)
    for pattern, (code, words) in _REWORDINGS.items():
        if found := re.search(pattern, message):
            return Diagnostic(code, found.expand(words))
    return None


def _statements(engine: TvmEngine, root: Node) -> Iterator[Node]:
    """The simple ones, and then those with a body."""
    found = nodes.find(root, engine.statement_class)
    compound = [s for s in found if nodes.kind(s) in ("For", "While", "If")]
    yield from (
        s for s in found if not hasattr(s, "body") and nodes.kind(s) not in ("If", "SeqStmt")
    )
    yield from reversed(compound)


def _culprit(problem: BaseException, engine: TvmEngine, root: Node) -> Location | None:
    """The statement that a message with no line is about, if it gives enough to tell."""
    if root is None:
        return None
    text = str(problem)
    if (path := _ACCESS_PATH.search(text)) and (loc := _follow(path[1], root)):
        return loc
    statements: Iterable[Node] = ()
    if "scope binding" in text or "scope_id" in text:  # the ids disagree, as of the last one
        statements = [s for s in _statements(engine, root) if nodes.kind(s) == "ScopeIdDefStmt"][
            -1:
        ]
    elif named := _FREE.search(text):
        name = named[named.lastindex or 0]
        statements = (stmt for stmt in _statements(engine, root) if _reads(engine, stmt, name))
    return next(filter(None, map(nodes.origin, statements)), None)


def _follow(path: str, node: Node) -> Location | None:
    """The innermost statement along a path such as `.functions[...].body.seq[2].value`."""
    loc = None
    with suppress(AttributeError, LookupError, TypeError, StopIteration):
        for name, key in re.findall(r"\.(\w+)|\[([^]]*)\]", path):
            if name == "functions":
                node = nodes.functions_of(node) if hasattr(node, name) else {"": node}
            elif isinstance(node, dict):
                node = next(each for own, each in node.items() if not own or f'"{own}"' in key)
            else:
                node = getattr(node, name) if name else node[int(key)]
            is_statement = hasattr(node, "span") and not hasattr(node, "ty")
            loc = (is_statement and nodes.origin(node)) or loc
    return loc


def _reads(engine: TvmEngine, stmt: Node, name: str) -> bool:
    variable = engine.package.ir.Var
    declared = nodes.declared_tensor(stmt)
    used = (var for var in nodes.find(stmt, variable) if not var.same_as(declared))
    return name in map(nodes.name_of, used)


def _failing_call(problem: BaseException, engine: TvmEngine, module: Node) -> Location | None:
    """The statement with an intrinsic for which generating code fails in the same way."""
    for stmt in _statements(engine, module):
        for call in filter(nodes.op_name, nodes.find(stmt, engine.package.ir.Call)):
            try:
                if generate := nodes.cuda_generator(call):
                    generate(call.args)
            except Exception as again:
                with suppress(Exception):
                    if plain_words(again) == plain_words(problem):
                        return nodes.origin(stmt)
    return None
