"""What can be said of a file without running any of it: syntax, names under `T`, and PTX forms."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from tirx.backend.cuda.ptx.form import Form
from tirx.backend.cuda.ptx.script import Path, text_of
from tirx.diagnostics import Diagnostic, Severity, TirxError
from tirx.diagnostics.sifting import distinct, is_ignored
from tirx.diagnostics.source import remember
from tirx.engines import Engine
from tirx.ide.fixes import with_fixes
from tirx.ide.repair import repaired
from tirx.ide.settings import Settings
from tirx.ide.syntax import (
    Languages,
    imported_names,
    is_language,
    is_script,
    language_names,
    local_names,
)
from tirx.script.dialects import NATIVE, Dialect
from tirx.script.dialects.gt4py_modules import unsupported
from tirx.script.parser.source import locate, parse_file
from tirx.script.registry import Namespace

_IMPORT = re.compile(
    r"^[ \t]*(from|import)[ \t]+(tirx|tvm_tirx|tvm|tirx_kernels|gt4py)\b", re.MULTILINE
)
_LANGUAGE = re.compile(r"^from (tirx|tvm_tirx|tvm)\.script import .*\btirx?\b", re.MULTILINE)
_FOR_THE_REFERENCE = re.compile(r"^[ \t]*(from|import)[ \t]+tvm_tirx\b", re.MULTILINE)
_DEFINITION = re.compile(
    r"@\s*[\w.]*\b(function|ir_module|jit|inline|macro|prim_func|(lazy_)?stencil)\b|\bkernel\(\s*warps"
    r"|\btxl\.kernel\b|\bIRBuilder\b|\bte\.(compute|create_schedule)\b"
    r"|\b(lazy_)?stencil\(|\bwith computation\(|\bgt4py(\.| import )next\b"
)
# `T` may come from a helper.
_UNMISTAKABLE = re.compile(r"^[ \t]*@(Tx?\.(function|jit|prim_func)|txl\.kernel)\b", re.MULTILINE)


def has_tvmscript(text: str) -> bool:
    """Other Python files are left alone, and above all are not run."""
    return bool((_IMPORT.search(text) and _DEFINITION.search(text)) or _UNMISTAKABLE.search(text))


def imports_language(text: str) -> bool:
    """As a file does before its first kernel is typed, and as one of helper functions does."""
    return bool(_LANGUAGE.search(text))


def static_diagnostics(
    path: str, text: str, dialect: Dialect = NATIVE, engine: Engine | None = None
) -> list[Diagnostic]:
    """The names of a dialect that is not ours are checked only if its `engine` is at hand."""
    whole, found = repaired(path, text)
    if whole is None or not (dialect.is_native or engine):
        return found
    remember(path, whole)  # a fix needs text that parses
    found += map(with_fixes, unknown_names(path, parse_file(path, whole).tree, engine))
    remember(path, text)
    return found


def finished(found: Iterable[Diagnostic], text: str, settings: Settings) -> list[Diagnostic]:
    """Each once, with its fixes, unless it is to be ignored."""
    ignored = {*settings.ignore, *["reference-differs"] * (not _FOR_THE_REFERENCE.search(text))}
    kept = (each for each in distinct(map(graded, found)) if each.code not in ignored)
    return [with_fixes(each) for each in kept if not is_ignored(each)]


def with_usable_fixes(found: Diagnostic, engine: Engine) -> Diagnostic:
    if engine.has_ptx_table:
        return found
    return replace(found, fixes=tuple(each for each in found.fixes if not each.writes_ptx))


def graded(found: Diagnostic) -> Diagnostic:
    """Real TIRx that we lack is not the user's mistake, and nor is an engine that is missing."""
    if found.code == "no-engine":
        message = f"this file is not checked, because {found.message}"
    elif found.code == "not-supported":
        message = f"{found.message}, so what depends on it is not checked"
    else:
        return found
    return replace(found, code="not-analysed", severity=Severity.INFO, message=message)


def resolve(node: ast.AST, names: Languages) -> object:
    """What `T.a.b` or `T.ptx["a"]` is, or None. A name that does not exist is an error there."""
    if isinstance(node, ast.Name):
        return names.get(node.id)
    if not isinstance(node, ast.Attribute | ast.Subscript):
        return None
    owner = resolve(node.value, names)
    if isinstance(node, ast.Subscript):
        key = getattr(node.slice, "value", None)
        return owner[key] if isinstance(owner, Path) and isinstance(key, str) else None
    if is_language(owner) or isinstance(owner, Namespace | Path):
        return (
            None
            if node.attr.startswith("_") and not hasattr(owner, node.attr)
            else getattr(owner, node.attr)
        )
    return None


def unknown_names(
    path: str, tree: ast.Module, engine: Engine | None = None
) -> Iterator[Diagnostic]:
    stack: list[tuple[ast.AST, Languages]] = [(tree, language_names(tree, engine))]
    while stack:
        node, names = stack.pop()
        if isinstance(node, ast.FunctionDef) and not is_script(node):  # `T` may be a length there
            imported = language_names(node, engine)
            hidden = local_names(node) - imported.keys()
            names = {name: value for name, value in names.items() if name not in hidden}
        if isinstance(node, ast.Import | ast.ImportFrom) and _imports_gt4py_next(node):
            yield graded(replace(unsupported("next").diagnostics[0], loc=locate(path, node)))
        if not _may_ask_what_exists(node):
            stack += ((child, names) for child in ast.iter_child_nodes(node))
        try:
            owner = node.value if isinstance(node, ast.Attribute | ast.Subscript) else None
            if owner and quietly_resolve(owner, names) is not None:
                resolve(node, names)
            elif isinstance(node, ast.Call) and type(quietly_resolve(node.func, names)) is Path:
                instruction_forms(node, names)
        except TirxError as problem:
            assert isinstance(node, ast.expr)
            yield graded(replace(problem.diagnostics[0], loc=locate(path, node)))


def _imports_gt4py_next(node: ast.Import | ast.ImportFrom) -> bool:
    """Nothing in a file for it is run, so only its text can say that it is not checked."""
    return any(f"{full}.".startswith("gt4py.next.") for full in imported_names(node).values())


def _may_ask_what_exists(node: ast.AST) -> bool:
    if isinstance(node, ast.If | ast.IfExp):
        names = (getattr(n, "id", getattr(n, "attr", "")) for n in ast.walk(node.test))
        return any(name in ("hasattr", "__version__") for name in names)
    return isinstance(node, ast.Try)


def quietly_resolve(node: ast.AST, names: Languages) -> object:
    try:
        return resolve(node, names)
    except TirxError:
        return None


def instruction_forms(call: ast.Call, names: Languages) -> list[Form]:
    """Those that a call of `T.ptx` may be of; none for any other call."""
    called = quietly_resolve(call.func, names)
    if not isinstance(called, Path) or not text_of(called):
        return []
    from tirx.backend.cuda.ptx.lookup import forms  # the table is built on first use

    texts = (getattr(arg, "value", None) for arg in call.args if isinstance(arg, ast.Constant))
    modifiers = [text for text in texts if isinstance(text, str) and text]
    return forms(".".join([text_of(called), *modifiers]))
