"""What a name or a dotted name refers to, in its own file or in another. Nothing is run."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeGuard

from tirx.diagnostics import Location, TirxError
from tirx.diagnostics.files import read_source
from tirx.diagnostics.source import source_line
from tirx.ide.names import Outline, outline_of
from tirx.ide.notebooks import Notebook
from tirx.ide.scopes import Scopes, bound_name
from tirx.ide.syntax import Definition, name_location, path_to, statements_in
from tirx.script.dialects.projects import files_of
from tirx.script.parser.source import locate

_DEEPEST = 60  # steps from one name to the next


@dataclass(frozen=True, eq=False)
class Source:
    outline: Outline
    text: str  # with its broken lines

    @property
    def path(self) -> str:
        return self.outline.path

    @cached_property
    def scopes(self) -> Scopes:
        return Scopes(self.outline.tree)


@dataclass(frozen=True)
class Binding:
    """A `def`, a class, a parameter or the target of an assignment."""

    source: Source
    node: ast.AST
    is_instance: bool = False  # of the class that `node` is

    @property
    def loc(self) -> Location:
        if isinstance(self.node, Definition):
            return name_location(self.source.path, self.node)
        assert isinstance(self.node, ast.expr | ast.arg)
        loc = locate(self.source.path, self.node)
        if isinstance(self.node, ast.Attribute):
            return replace(loc, line=loc.end_line, column=loc.end_column - len(self.node.attr))
        if isinstance(self.node, ast.arg):
            return replace(loc, end_line=loc.line, end_column=loc.column + len(self.node.arg))
        return loc


@dataclass(frozen=True)
class Imported:
    """A module, or anything in a library whose source we do not look for: "functools.partial"."""

    name: str  # as its importer would write it, with any leading dots
    importer: str

    def child(self, name: str) -> Imported:
        return Imported(self.name + ("" if self.name.endswith(".") else ".") + name, self.importer)


Value = Binding | Imported | None  # None is for one that the syntax does not show


@dataclass
class Project:
    folder: Path  # of the file that is being edited
    texts: Mapping[str, str]  # of the open files, which may not have been saved, by their paths
    _sources: dict[str, Source] = field(default_factory=dict)
    _known: dict[ast.AST, list[Value]] = field(default_factory=dict)
    _active: set[object] = field(default_factory=set)  # what is being looked up, for cycles

    @cached_property
    def _open(self) -> dict[str, str]:
        return {os.path.realpath(path): path for path in self.texts}

    def text_of(self, path: str) -> tuple[str, str]:
        """The path that the editor knows a file by, and its text; empty if it cannot be read."""
        if known := self._open.get(os.path.realpath(path)):
            return known, self.texts[known]
        try:
            return path, Notebook.read(path).text if path.endswith(".ipynb") else read_source(path)
        except TirxError:
            return path, ""

    def source(self, path: str) -> Source:
        if (key := os.path.realpath(path)) not in self._sources:
            path, text = self.text_of(path)
            self._sources[key] = Source(outline_of(path, text), text)
        return self._sources[key]

    def file_of(self, module: Imported) -> Source | None:
        """Importing `a.b` runs the files of `a` and then its own."""

        def files(name: str) -> list[Path]:
            return list(files_of(name, Path(module.importer), self.folder))

        package = module.name.rpartition(".")[0]
        before = files(package) if package.strip(".") else []
        own = (each for each in files(module.name) if each not in before)
        return next((self.source(str(each)) for each in own), None)

    def definitions_at(self, source: Source, line: int, column: int) -> list[Location]:
        found: list[Binding | Imported] = []
        match node_at(source, line, column):
            case ast.keyword(arg=str(name)) as keyword:
                found += self.parameters(source, keyword, name)
            case ast.alias() as alias:
                found += self._followed(source, [alias])
            case ast.ImportFrom() as stmt:
                found.append(_origin(source, stmt))
            case ast.Name() | ast.Attribute() as node:
                found += self.definitions(source, node)
        files = (self.file_of(each) for each in found if isinstance(each, Imported))
        places = [each.loc for each in found if isinstance(each, Binding)]
        return places + [Location(each.path, 1, 1, 1, 1) for each in files if each]

    def parameters(self, source: Source, keyword: ast.keyword, name: str) -> Iterator[Binding]:
        """Those that a keyword argument may be for."""
        if isinstance(call := source.scopes.parents[keyword], ast.Call):
            for called in self.callees(source, call):
                if isinstance(called, Binding) and isinstance(called.node, ast.FunctionDef):
                    named = (*called.node.args.args, *called.node.args.kwonlyargs)
                    yield from (Binding(called.source, p) for p in named if p.arg == name)

    def definitions(
        self, source: Source, node: ast.Name | ast.Attribute
    ) -> list[Binding | Imported]:
        """Through imports, as far as the statement that gives it a value."""
        if isinstance(node, ast.Attribute):
            return self._members(self.values(source, node.value), node.attr)
        if bound_name(node):
            return [Binding(source, node)]
        scopes = source.scopes
        own = scopes.bindings(node.id, node)
        is_local = any(scopes.scope_of[each] is not source.outline.tree for each in own)
        if is_local or any(scopes.is_before(each, node) for each in own):
            return self._followed(source, own)
        return self._from_stars(source, node.id) or self._followed(source, own)

    def values(self, source: Source, node: ast.AST | None) -> list[Value]:
        """The functions, classes, instances and modules that an expression may give."""
        if node is None or len(self._active) > _DEEPEST:
            return [None]
        if node not in self._known:
            self._known[node] = [None]  # for a name that is defined by itself
            self._active.add(node)
            self._known[node] = list(dict.fromkeys(self._values(source, node))) or [None]
            self._active.remove(node)
        return self._known[node]

    def _values(self, source: Source, node: ast.AST) -> Iterator[Value]:
        match node:
            case ast.Attribute(attr="specialize"):
                yield from self.values(source, node.value)  # it takes the function's parameters
            case ast.Name() | ast.Attribute():
                yield from (
                    v for each in self.definitions(source, node) for v in self.held_by(each)
                )
            case ast.Call(func=ast.Name(id="getattr"), args=[owner, ast.Constant(value=str(name))]):
                members = self._members(self.values(source, owner), name)
                yield from (value for each in members for value in self.held_by(each))
            case ast.Call():
                for called in self.values(source, node.func):
                    if _is(called, "functools.partial") and node.args:
                        yield from self.values(source, node.args[0])
                    else:
                        yield from self.results(called)
            case ast.IfExp():
                yield from (*self.values(source, node.body), *self.values(source, node.orelse))

    def held_by(self, found: Binding | Imported) -> list[Value]:
        if isinstance(found, Imported) or isinstance(found.node, Definition):
            return [found]
        source, scopes = found.source, found.source.scopes
        match parent := scopes.parents[found.node]:
            case ast.Assign() | ast.AnnAssign() | ast.NamedExpr():
                return self.values(source, parent.value)
            case ast.arguments(args=[first, *_]) if first is found.node:
                if isinstance(owner := scopes.scope_of[scopes.scope_of[first]], ast.ClassDef):
                    decorators = getattr(scopes.scope_of[first], "decorator_list", ())
                    if "staticmethod" not in map(ast.unparse, decorators):
                        return [Binding(source, owner, is_instance=first.arg != "cls")]
        declared = self.values(source, getattr(found.node, "annotation", None))
        return [replace(each, is_instance=True) if _is_class(each) else None for each in declared]

    def results(self, called: Value) -> list[Value]:
        """What calling it may give."""
        if _is_class(called):
            return [replace(called, is_instance=True)]
        if not (isinstance(called, Binding) and isinstance(called.node, ast.FunctionDef)):
            return [None]
        scopes, function = called.source.scopes, called.node
        returns = (s for s in statements_in(function) if isinstance(s, ast.Return))
        own = (each.value for each in returns if scopes.scope_of[each] is function)
        return [value for each in own for value in self.values(called.source, each)] or [None]

    def callees(self, source: Source, call: ast.Call) -> list[Value]:
        """The functions that get a call's arguments."""
        found: list[Value] = []
        for called in self.values(source, call.func):
            if isinstance(called, Binding) and isinstance(called.node, ast.ClassDef):
                methods = self._members([called], "__call__" if called.is_instance else "__init__")
                found += methods or [called]
            elif passes_keywords_on(called) and call.args:
                found += self.values(source, call.args[0])
            else:
                found.append(called)
        return found

    def _followed(self, source: Source, bindings: Iterable[ast.AST]) -> list[Binding | Imported]:
        found: list[Binding | Imported] = []
        for node in bindings:
            if not isinstance(node, ast.alias):
                found.append(Binding(source, node))
            elif isinstance(stmt := source.scopes.parents[node], ast.ImportFrom):
                found += self._members([_origin(source, stmt)], node.name)
            else:
                found.append(Imported(node.name if node.asname else bound_name(node), source.path))
        return found

    def _members(self, owners: Iterable[Value], name: str) -> list[Binding | Imported]:
        found: list[Binding | Imported] = []
        for owner in owners:
            if isinstance(owner, Imported):
                found += self._global(self.file_of(owner), name) or [owner.child(name)]
            elif owner and isinstance(owner.node, ast.ClassDef):
                inherited = (self._of_class(each, name) for each in (owner, *self.bases(owner)))
                found += next(filter(None, inherited), [])
        return found

    def _global(self, source: Source | None, name: str) -> list[Binding | Imported]:
        if source is None or (source, name) in self._active or len(self._active) > _DEEPEST:
            return []
        self._active.add((source, name))
        own = self._followed(source, source.scopes.members(source.outline.tree, name))
        found = own or self._from_stars(source, name)
        self._active.remove((source, name))
        return found

    def _from_stars(self, source: Source, name: str) -> list[Binding | Imported]:
        for alias in reversed(source.scopes.star_imports(source.outline.tree)):
            stmt = source.scopes.parents[alias]
            assert isinstance(stmt, ast.ImportFrom)
            other = self.file_of(_origin(source, stmt))
            if other and _exports(other, name) and (found := self._global(other, name)):
                return found
        return []

    def bases(self, cls: Binding) -> list[Binding]:
        """All those that it inherits from, nearest first."""
        found = [Binding(cls.source, cls.node)]
        for each in found:
            for base in getattr(each.node, "bases", ()):
                values = self.values(each.source, base)
                found += [value for value in values if _is_class(value) and value not in found]
        return found[1:]

    def _of_class(self, cls: Binding, name: str) -> list[Binding | Imported]:
        """From its body, or from `self.name = ...` in a method."""
        source, written = cls.source, f"self.{name}"
        stores = (n for n in ast.walk(cls.node) if isinstance(getattr(n, "ctx", None), ast.Store))
        return self._followed(source, source.scopes.members(cls.node, name)) or [
            Binding(source, each) for each in stores if ast.unparse(each) == written
        ]


def passes_keywords_on(called: Value) -> bool:
    """Whether it takes a function first, and gives it the keywords that it does not know."""
    return _is(called, "functools.partial", "tirx.run", "tirx_jupyter.controls")


def _is(value: Value, *names: str) -> bool:
    return isinstance(value, Imported) and value.name in names


def _is_class(value: Value) -> TypeGuard[Binding]:
    is_binding = isinstance(value, Binding) and not value.is_instance
    return is_binding and isinstance(getattr(value, "node", None), ast.ClassDef)


def _origin(source: Source, stmt: ast.ImportFrom) -> Imported:
    return Imported("." * stmt.level + (stmt.module or ""), source.path)


def _exports(source: Source, name: str) -> bool:
    """Whether `import *` takes it."""
    bindings = source.scopes.members(source.outline.tree, "__all__")
    match [source.scopes.parents[each] for each in bindings]:
        case [ast.Assign(value=ast.List(elts=listed) | ast.Tuple(elts=listed))]:
            return any(not isinstance(e, ast.Constant) or e.value == name for e in listed)
    return not name.startswith("_")


def node_at(source: Source, line: int, column: int) -> ast.AST | None:
    """The innermost one under a cursor, which may also be just after a word."""
    path = source.path
    text = source_line(path, line)
    if not re.match(r"\w", text[column - 1 :]) and column > 1:
        column -= 1
    here = Location(path, line, column, line, column + 1)
    around = path_to(source.outline.tree, path, here)
    if not around or line in source.outline.stubbed:
        return None
    # These have places, but are neither expressions nor statements.
    parts = (n for n in ast.iter_child_nodes(around[-1]) if isinstance(n, ast.keyword | ast.alias))
    return next((each for each in parts if locate(path, each).contains(here)), around[-1])
