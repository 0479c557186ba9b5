"""The keyword arguments that name a parameter, in all the files of a workspace. Nothing is run."""

import ast
import builtins
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from tirx.diagnostics import Location
from tirx.diagnostics.location import whole_line
from tirx.diagnostics.source import remember, split_lines
from tirx.ide.definitions import Binding, Imported, Project, Source, Value, passes_keywords_on
from tirx.ide.scopes import bound_name
from tirx.script.parser.source import locate, parameters_of

_LIBRARIES = re.compile(r"(tirx\w*|tvm\w*)\b")  # they call no function with the user's keywords
# The keywords that `tirx.run` and `controls` keep for themselves.
_OPTIONS = "device max_steps sanitize profile sizes expect passes rtol atol".split()


@dataclass
class Callers:
    keywords: list[Location] = field(default_factory=list)
    doubts: list[tuple[Location, str]] = field(default_factory=list)  # and why each is unclear
    other_keywords: dict[str, Location] = field(default_factory=dict)  # in the same calls


def callers_of(project: Project, param: Binding, paths: Iterable[str]) -> Callers:
    """`paths` are the files that may use the parameter's function."""
    function = param.source.scopes.scope_of[param.node]
    assert isinstance(param.node, ast.arg)
    if not isinstance(function, ast.FunctionDef | ast.Lambda):
        return Callers()
    if param.node not in (*function.args.args, *function.args.kwonlyargs):
        return Callers()
    return _Search(project, Binding(param.source, function), param.node).run(paths)


class _Search:
    def __init__(self, project: Project, function: Binding, param: ast.arg) -> None:
        self.project, self.function, self.name = project, function, param.arg
        self.found, self.param = Callers(), param
        assert isinstance(function.node, ast.FunctionDef | ast.Lambda)
        positional = [*function.node.args.posonlyargs, *function.node.args.args]
        self.position = positional.index(param) if param in positional else None
        self.names = {bound_name(function.node)} - {""}  # that lead to the function
        self.sources = [function.source]
        # Once it is stored where we cannot follow it, any unknown callee may be it.
        self.has_escaped, self.attributes = False, set[str]()
        if isinstance(owner := function.source.scopes.scope_of[function.node], ast.ClassDef):
            self.has_escaped = "__call__" in self.names
            self.names.add(owner.name)

    def run(self, paths: Iterable[str]) -> Callers:
        texts = dict(map(self.project.text_of, paths))
        known = 0
        while known < len(self.names) + len(self.sources):
            known = len(self.names) + len(self.sources)
            words = re.compile(rf"\b({'|'.join(self.names) or '$^'})\b")
            for path in [path for path, text in texts.items() if words.search(text)]:
                del texts[path]
                self._add(self.project.source(path))
            for source in self.sources:
                self._follow_names(source)
        for source in self.sources:
            self._read_calls(source)
            self._find_overrides(source)
        return self.found

    def _add(self, source: Source) -> None:
        if source not in self.sources:
            self.sources.append(source)

    def _leads_to_it(self, values: Iterable[Value]) -> bool:
        """Whether one is the function, or a factory that gives it."""
        return any(self.function in (each, *self.project.results(each)) for each in values)

    def _follow_names(self, source: Source) -> None:
        for node in source.scopes.parents:
            if isinstance(node, ast.alias) and node.asname and node.name in self.names:
                self.names.add(node.asname)
            elif isinstance(node, ast.Lambda) and node is self.function.node:
                self._follow_use(source, node)
            elif isinstance(getattr(node, "ctx", None), ast.Load) and _word(node) in self.names:
                if self._leads_to_it(self.project.values(source, node)):
                    self._follow_use(source, node)

    def _follow_use(self, source: Source, node: ast.AST) -> None:
        parent = source.scopes.parents[node]
        match parent:
            case ast.Call(func=func) if func is node:
                if self.function in self.project.values(source, parent):  # a factory's result
                    self._follow_use(source, parent)
            case ast.Attribute(attr="specialize") | ast.IfExp():
                self._follow_use(source, parent)
            case ast.Attribute() | ast.Expr() | ast.Compare():
                pass
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                self.names.add(name)
            case ast.Return():
                self.names.add(bound_name(source.scopes.scope_of[parent]))
            case ast.Call() | ast.keyword():
                call = parent if isinstance(parent, ast.Call) else source.scopes.parents[parent]
                self._follow_argument(source, call, getattr(parent, "arg", None))
            case _:
                self.has_escaped = True
                self.attributes |= {_word(each) for each in getattr(parent, "targets", ())}

    def _follow_argument(self, source: Source, call: ast.AST, keyword: str | None) -> None:
        if self.function in self.project.values(source, call):  # as with `partial`
            self._follow_use(source, call)
            return
        for called in self.project.values(source, getattr(call, "func", None)):
            if isinstance(called, Imported) and _LIBRARIES.match(called.name):
                continue
            self.has_escaped = True
            if keyword:
                self.attributes.add(keyword)
            if isinstance(called, Binding):
                self._add(called.source)

    def _read_calls(self, source: Source) -> None:
        remember(source.path, source.text)
        lines = split_lines(source.text)
        broken = source.outline.stubbed if source.outline.text else range(1, len(lines) + 1)
        for line in sorted(broken):
            if re.search(rf"\b{self.name}\s*=(?!=)", lines[line - 1]):
                self.found.doubts.append((whole_line(source.path, line), "has a syntax error"))
        for node in source.scopes.parents:
            if isinstance(node, ast.Call):
                self._read_call(source, node)

    def _find_overrides(self, source: Source) -> None:
        """A call of a method may reach that of a base or of a subclass, with the same keywords."""
        own = self.function.source.scopes.scope_of[self.function.node]
        if not isinstance(own, ast.ClassDef):
            return
        ours = Binding(self.function.source, own)
        for cls in (each for each in source.scopes.parents if isinstance(each, ast.ClassDef)):
            theirs = Binding(source, cls)
            if ours in self.project.bases(theirs) or theirs in self.project.bases(ours):
                for method in source.scopes.members(cls, bound_name(self.function.node)):
                    params = parameters_of(method) if isinstance(method, ast.FunctionDef) else []
                    reason = "has the same parameter, in a base or a subclass"
                    same = (locate(source.path, each) for each in params if each.arg == self.name)
                    self.found.doubts += ((loc, reason) for loc in same)

    def _read_call(self, source: Source, call: ast.Call) -> None:
        named = next((each for each in call.keywords if each.arg == self.name), None)
        spread = next((each for each in call.keywords if each.arg is None), None)
        key = next(self._string_keys(source, call), None)
        if not (call.keywords or key):
            return

        def doubt(node: ast.expr | ast.keyword, reason: str) -> None:
            self.found.doubts.append((locate(source.path, node), reason))

        callees = self.project.callees(source, call)
        is_indirect = any(map(passes_keywords_on, self.project.values(source, call.func)))
        if self.function in callees:
            others = (each for each in call.keywords if each is not named)
            self.found.other_keywords |= {k.arg: locate(source.path, k) for k in others if k.arg}
            if named and is_indirect and self.name in _OPTIONS:
                doubt(named, "has a keyword that may not be for this function")
            elif named and len(callees) > 1:
                doubt(named, "may call another function instead")
            elif named:
                self.found.keywords.append(keyword_location(source, named))
            elif spread and self._may_be_spread(call, is_indirect):
                doubt(spread, "may pass it with `**`")
        elif unclear := named or spread:
            if self._is_passed(source, call) and not self._is_known(callees):
                doubt(unclear, "gives the function and this keyword to another")
            elif any(self._may_be_it(each, call.func) for each in callees):
                doubt(unclear, "may call this function")
        if key and (self.function in callees or self._is_passed(source, call)):
            doubt(key, "names it in a string")

    def _may_be_spread(self, call: ast.Call, is_indirect: bool) -> bool:
        """Whether a call's `**` can have it."""
        if _word(call.func) == "specialize":
            annotation = ast.unparse(self.param.annotation or ast.Constant(None))
            return bool(re.search("constexpr|Optional|None", annotation))
        if is_indirect or self.position is None:
            return True
        plain = [each for each in call.args if not isinstance(each, ast.Starred)]
        return len(plain) <= self.position

    def _is_passed(self, source: Source, call: ast.Call) -> bool:
        given = [*call.args, *(each.value for each in call.keywords)]
        return any(self.function in self.project.values(source, each) for each in given)

    def _is_known(self, callees: list[Value]) -> bool:
        """Whether each keeps its keywords to itself."""
        return all(
            _LIBRARIES.match(each.name)
            if isinstance(each, Imported)
            else each and isinstance(each.node, ast.FunctionDef) and not each.node.args.kwarg
            for each in callees
        )

    def _may_be_it(self, called: Value, written: ast.expr) -> bool:
        """Whether a callee that we could not follow may be the function."""
        if isinstance(called, Imported):  # from a module that is found only when the file is run
            file = Path(self.function.source.path)
            module = file.parent.name if file.stem == "__init__" else file.stem
            *modules, name = called.name.split(".")
            return name in self.names and module in modules
        if called:
            return False
        if isinstance(written, ast.Attribute) and written.attr == "specialize":
            return self.has_escaped or self._may_be_it(None, written.value)
        if isinstance(written, ast.Attribute):  # of an object, or of what `tirx.load` gives
            return written.attr in self.names | self.attributes
        return self.has_escaped and _word(written) not in dir(builtins)

    def _string_keys(self, source: Source, call: ast.Call) -> Iterator[ast.expr]:
        """In a dictionary among its arguments, or in one that an argument names."""
        for given in (*call.args, *(each.value for each in call.keywords)):
            parts: list[ast.AST] = [given]
            if isinstance(given, ast.Name):
                parts = [source.scopes.parents[b] for b in source.scopes.bindings(given.id, given)]
                parts = [each.value for each in parts if isinstance(each, ast.Assign)]
            for each in parts:
                table = each.body if isinstance(each, ast.Lambda) else each
                if isinstance(table, ast.Dict):
                    yield from (
                        k for k in table.keys if k and getattr(k, "value", None) == self.name
                    )


def _word(node: ast.AST) -> str:
    return getattr(node, "id", None) or getattr(node, "attr", "")


def keyword_location(source: Source, keyword: ast.keyword) -> Location:
    loc = locate(source.path, keyword)
    return replace(loc, end_line=loc.line, end_column=loc.column + len(keyword.arg or ""))
