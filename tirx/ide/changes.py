"""Which names a statement may bind, or whose objects it may change, judged from the syntax.

A call is followed into the file's own functions, and into those of the user's other modules.
"""

import ast
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from tirx.diagnostics import TirxError
from tirx.diagnostics.files import read_source
from tirx.ide.syntax import Definition, free_names, root_name, statements_in, stored_names
from tirx.script.dialects.projects import files_of, is_installed

_CHANGES_ITS_ARGUMENT = {"setattr", "delattr", "shuffle", "heappush", "heappop", "insort", "copyto"}
_CHANGES_ITS_OBJECT = """
    append extend insert pop popitem remove clear update setdefault add discard sort reverse fill
""".split()


class Changes:
    def __init__(self, tree: ast.Module, path: Path, main: "Changes | None" = None) -> None:
        """`main` is the file that is being checked, if this is one of its helpers."""
        self.tree, self.path, self._main = tree, path, main or self
        self.helpers: dict[Path, Changes] = {}
        self._definitions = {s.name: s for s in tree.body if isinstance(s, Definition)}
        self._helper = cache(self._find_helper)
        self._found: dict[ast.AST, set[str]] = {}
        self.modules: set[str] = set()  # the names that a plain `import` binds
        self._imported: dict[str, str] = {}  # each name that an import binds, in full
        for stmt in statements_in(tree):
            if isinstance(stmt, ast.Import):
                self.modules |= stored_names(stmt)
                for alias in stmt.names:
                    top = alias.name.partition(".")[0]
                    self._imported[alias.asname or top] = alias.name if alias.asname else top
            elif isinstance(stmt, ast.ImportFrom):
                prefix = "." * stmt.level + (f"{stmt.module}." if stmt.module else "")
                self._imported |= {a.asname or a.name: prefix + a.name for a in stmt.names}

    def of(self, node: ast.AST) -> set[str]:
        if node in self._found:
            return self._found[node]
        self._found[node] = found = set() if isinstance(node, Definition) else stored_names(node)
        for part in ast.walk(node):
            if isinstance(part, ast.Global):
                found.update(part.names)
            elif isinstance(part, ast.Attribute | ast.Subscript):
                found.update(() if isinstance(part.ctx, ast.Load) else [root_name(part)])
            elif isinstance(part, ast.Call):
                is_statement = isinstance(node, ast.Expr) and node.value is part
                found |= self._by_call(part, is_statement)
        aliases = list(_aliases(node)) if isinstance(node, Definition) else []
        while more := {source for name, source in aliases if name in found} - found:
            found |= more
        return found

    def is_standard(self, name: str) -> bool:
        """Whether a name is imported from the standard library."""
        return self._imported.get(name, "").partition(".")[0] in sys.stdlib_module_names

    def _by_call(self, call: ast.Call, is_statement: bool) -> set[str]:
        written = ast.unparse(call.func)
        name, root = written.rpartition(".")[2], root_name(call.func)
        if name in _CHANGES_ITS_ARGUMENT:
            return set(map(root_name, [*call.args, *(k.value for k in call.keywords)][:1]))
        if root in self._imported:
            helper, name = self._origin(self._imported[root] + written[len(root) :])
            if helper:
                if (effect := helper._effect_of(name)) is not None:
                    callee, params, globals_ = effect
                    shared = self._names_from(helper, globals_)
                    return shared | _passed_as(params, callee, call)
                if name in _CHANGES_ITS_OBJECT or helper._is_mutator(name):
                    return {root}
            if root in self.modules:
                return {root} if name == "seed" else set()
        if isinstance(call.func, ast.Attribute):
            is_mutator = name in _CHANGES_ITS_OBJECT or self._main._is_mutator(name)
            return {root} if is_statement or is_mutator or self._is_mutator(name) else set()
        if (effect := self._effect_of(name)) is None:
            return set()
        callee, params, globals_ = effect
        return globals_ | _passed_as(params, callee, call)

    def _effect_of(self, name: str) -> tuple[ast.AST, set[str], set[str]] | None:
        """A function of this module, with the parameters and the globals that it may change."""
        if (callee := self._definitions.get(name)) is None:
            return None
        inside = self.of(callee)
        declared = {
            n for each in ast.walk(callee) if isinstance(each, ast.Global) for n in each.names
        }
        return callee, inside, inside & (free_names(callee) | declared)

    @cached_property
    def _methods(self) -> list[ast.FunctionDef]:
        classes = (each for each in self._definitions.values() if isinstance(each, ast.ClassDef))
        return [m for each in classes for m in each.body if isinstance(m, ast.FunctionDef)]

    def _is_mutator(self, name: str) -> bool:
        """Whether some class of this module has a method of that name that changes its object."""
        methods = (each for each in self._methods if each.name == name and each.args.args)
        return any(each.args.args[0].arg in self.of(each) for each in methods)

    def _origin(self, full: str, hops: int = 4) -> "tuple[Changes | None, str]":
        """The helper that defines a dotted name, which others may pass on, and its name there."""
        helper, name = self._helper(full), full.rpartition(".")[2]
        if helper and hops and name in helper._imported and name not in helper._definitions:
            return helper._origin(helper._imported[name], hops - 1)
        return helper, name

    def _find_helper(self, name: str) -> "Changes | None":
        """The user's own module that a dotted name is, or is in."""
        *_, file = None, *files_of(name, self.path, self._main.path.parent)
        if file is None or is_installed(file):
            return None
        if file not in (known := self._main.helpers):
            with suppress(TirxError, SyntaxError, RecursionError):  # importing it will say so
                known[file] = Changes(ast.parse(read_source(str(file))), file, self._main)
        return known.get(file)

    def _names_from(self, helper: "Changes", changed: set[str]) -> set[str]:
        """The names here through which a change to a helper's globals may show."""
        packages = {name: full.lstrip(".") for name, full in self._imported.items() if changed}
        return {
            name
            for name, full in packages.items()
            if self._helper(self._imported[name]) is helper or full in helper.path.parts
        }


def _passed_as(params: set[str], callee: ast.AST, call: ast.Call) -> set[str]:
    """The names in `call` that are given for some parameters."""
    names = [each.arg for each in ast.walk(callee) if isinstance(each, ast.arg)]
    names = names[isinstance(callee, ast.ClassDef) :]  # its `self`
    given = [*zip(names, call.args, strict=False), *((k.arg, k.value) for k in call.keywords)]
    return {root_name(arg) for param, arg in given if param in params}


def _aliases(function: ast.AST) -> Iterator[tuple[str, str]]:
    """Each name that is bound to an object, or to a part of it, with that object's name."""
    for node in ast.walk(function):
        if isinstance(node, ast.Assign | ast.For):
            value = node.value if isinstance(node, ast.Assign) else node.iter
            is_part = not isinstance(value, ast.Call) or ast.unparse(value.func).endswith(
                (".get", ".setdefault", ".values", ".items")
            )
            if is_part and (source := root_name(value)):
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                names = (each for target in targets for each in ast.walk(target))
                for name in (each for each in names if isinstance(each, ast.Name)):
                    if isinstance(name.ctx, ast.Store):
                        yield name.id, source
