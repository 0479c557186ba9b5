"""Picks the top-level statements that a file's kernels depend on, so that nothing else is run."""

import ast
import copy
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from tirx.engines.examples import is_example
from tirx.ide.changes import Changes
from tirx.ide.syntax import (
    BODIES,
    Definition,
    builds_stencil,
    defines_program,
    free_names,
    imported_names,
    is_bare_stencil,
    is_primitive,
    is_script,
    is_tracer,
    language_names,
    lowers_schedule,
    mentioned_names,
    root_name,
    statements_in,
    stencil_decorator,
    stored_names,
    traces_function,
)

_COMPREHENSION = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def _is_main_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"


class Slice:
    """`statements` gives those for the kernels, and for their inputs if one of them `runs`."""

    def __init__(
        self, tree: ast.Module, path: str, runs: bool = False, used: Iterable[str] = ()
    ) -> None:
        """`used` are names that the file reads, where `tree` is not the whole of it."""
        self.body = [each for stmt in tree.body for each in one_name_each(stmt)]
        self.changes = Changes(tree, Path(path))
        self.modules = self.changes.modules
        self.imported = {
            name for s in self.body if isinstance(s, ast.ImportFrom) for name in stored_names(s)
        }
        languages = language_names(tree).items()
        self.schedules = {name for name, module in languages if module.__name__ == "tirx.te"}
        imports = imported_names(tree)
        has_stencils = any(full.startswith(("gt4py", "tirx.stencil")) for full in imports.values())
        self.stencil_imports = imports if has_stencils else {}
        self.used = frozenset(used) or mentioned_names(tree)
        self.definitions = {s.name: s for s in self.body if isinstance(s, Definition)}
        self.factories = {
            name
            for name, s in self.definitions.items()
            if any(map(defines_program, statements_in(s)))
            or any(map(traces_function, statements_in(s)))
            or (self.schedules and any(map(self.is_scheduling, ast.walk(s))))
            or self.has_stencil_call(s)
        }
        if has_stencils:  # calling one runs it, and builds nothing
            self.factories -= {n for n, s in self.definitions.items() if stencil_decorator(s, tree)}
        while (
            more := {name for name, s in self.definitions.items() if self.returns_program(s)}
            - self.factories
        ):
            self.factories |= more
        self.needed = self._names_for_running() if runs else set()

    def _names_for_running(self) -> set[str]:
        """Its examples, and what the file calls its kernels, by which an example is chosen."""
        programs = {name for name, s in self.definitions.items() if defines_program(s)}
        for stmt in self.body:
            if isinstance(stmt, ast.Assign):
                is_made = next(self.factory_calls(stmt), None) is stmt.value
                if is_made or getattr(stmt.value, "id", "") in programs:
                    programs |= stored_names(stmt)
        defined = (name for stmt in self.body for name in stored_names(stmt))
        return {"kernel", "RTOL", "ATOL", *programs, *filter(is_example, defined)}

    def is_scheduling(self, node: ast.AST) -> bool:
        """A schedule is changed through many names, so each call that may be a step is run."""
        if not (self.schedules and isinstance(node, ast.Call)):
            return False
        root = root_name(node.func)
        is_step = is_primitive(node) and root not in self.modules | self.imported
        return is_step or root in self.schedules or lowers_schedule(node)

    def is_stencil_call(self, node: ast.AST) -> bool:
        return bool(self.stencil_imports) and builds_stencil(node, self.stencil_imports)

    def has_stencil_call(self, definition: ast.AST) -> bool:
        return bool(self.stencil_imports) and any(map(self.is_stencil_call, ast.walk(definition)))

    def returns_program(self, definition: ast.AST) -> bool:
        returns = (node for node in statements_in(definition) if isinstance(node, ast.Return))
        return any(next(self.factory_calls(each), None) for each in returns)

    def factory_calls(self, node: ast.AST) -> Iterator[ast.expr]:
        """The outermost ones, each with any comprehension that it is in."""
        if isinstance(node, ast.Call):
            is_jit = isinstance(node.func, ast.Attribute) and node.func.attr == "specialize"
            if (
                is_jit
                or is_tracer(node.func)
                or self.is_scheduling(node)
                or self.is_stencil_call(node)
                or (isinstance(node.func, ast.Name) and node.func.id in self.factories)
            ):
                yield node
                return
            if isinstance(node.func, ast.Attribute) and root_name(node.func) in self.factories:
                if isinstance(self.definitions[root_name(node.func)], ast.ClassDef):
                    yield node
                    return
        if not isinstance(node, ast.Lambda | Definition):
            for inner in (
                call for child in ast.iter_child_nodes(node) for call in self.factory_calls(child)
            ):
                if isinstance(node, _COMPREHENSION):
                    yield node
                    return
                yield inner

    def statements(self) -> list[ast.stmt]:
        if not any(map(self.builds, self.body)):
            return []
        roots = [
            at
            for at, stmt in enumerate(self.body)
            if self.kept(stmt) and not isinstance(stmt, ast.Import | ast.ImportFrom)
        ]
        body = self.body[: roots[-1] + 1] if roots else []
        if any(not defines_program(s) and self.builds(s) for s in self.definitions.values()):
            # A factory that nothing calls is tried last, with the names that are defined after it.
            defined = {name for stmt in body for name in stored_names(stmt)}
            body += [s for s in self.body[len(body) :] if stored_names(s) - defined]
        reads_of = cache(free_names)
        while True:
            kept = [each for stmt in body for each in self.kept(stmt)]
            reads = {name for stmt in kept for name in reads_of(stmt)}
            if reads <= self.needed:
                return kept
            self.needed |= reads

    def kept(self, stmt: ast.stmt) -> list[ast.stmt]:
        """`stmt`, or the parts of it that are needed."""
        if isinstance(stmt, ast.Import | ast.ImportFrom):
            names = stored_names(stmt)  # one that nothing uses is there for what it registers
            return [stmt] * bool(names & self.needed or not names & self.used)
        if isinstance(stmt, Definition) or defines_program(stmt):
            registers = any(
                root_name(d) in self.needed - self.modules or "operator" in ast.unparse(d)
                for d in getattr(stmt, "decorator_list", ())
            )
            is_root = defines_program(stmt) or getattr(stmt, "name", "") in self.factories
            return [stmt] * bool(is_root or registers or stored_names(stmt) & self.needed)
        if _is_main_guard(stmt):
            return [each for inner in getattr(stmt, "orelse", ()) for each in self.kept(inner)]
        if any(hasattr(stmt, name) for name in BODIES):
            return self.compound(stmt)
        if self.changes.of(stmt) & self.needed or _configures(stmt):
            return [stmt]
        if isinstance(stmt, ast.Assign) and self.is_scheduling(stmt.value):
            return [stmt]  # for hover, even if nothing reads the axes that it names
        return [ast.copy_location(ast.Expr(call), call) for call in self.factory_calls(stmt)]

    def builds(self, stmt: ast.stmt) -> bool:
        """Whether it has a kernel in it, or is run to make one."""
        if isinstance(stmt, Definition) and not (self.schedules or self.has_stencil_call(stmt)):
            return any(defines_program(s) or traces_function(s) for s in statements_in(stmt))
        if isinstance(stmt, Definition):
            return stmt.name in self.factories or defines_program(stmt)
        kept = (each for part in self.kept(stmt) for each in statements_in(part))
        return any(
            self.builds(each)
            if isinstance(each, Definition)
            else defines_program(each) or any(self.factory_calls(each))
            for each in kept
        )

    def only_binds(self, stmt: ast.stmt) -> bool:
        """Whether it is run for nothing but the names that it binds."""
        if isinstance(stmt, ast.Assign | ast.AnnAssign):
            is_plain = self.changes.of(stmt) == stored_names(stmt) and not _configures(stmt)
            return is_plain and next(self.factory_calls(stmt), None) is None
        is_binding = isinstance(stmt, ast.Import | ast.ImportFrom | Definition)
        return is_binding and not self.builds(stmt)

    def calls_in(self, body: list[ast.stmt]) -> Iterator[ast.expr]:
        """The calls of factories that are run, without the steps of a schedule."""
        kept = (
            each for stmt in body for each in self.kept(stmt) if not isinstance(each, Definition)
        )
        calls = (call for each in kept for call in self.factory_calls(each))
        return (call for call in calls if not self.is_scheduling(call))

    def sets(self, stmt: ast.stmt) -> set[str]:
        """The names for whose sake it may be run."""
        if _is_main_guard(stmt):
            return set[str]().union(*map(self.sets, getattr(stmt, "orelse", ())))
        if not isinstance(stmt, Definition):
            return self.changes.of(stmt)
        if defines_program(stmt) or (is_script(stmt) and not is_bare_stencil(stmt)):
            return {stmt.name}
        registries = set(map(root_name, stmt.decorator_list)) - self.modules
        return {stmt.name, *(each for each in registries if not self.changes.is_standard(each))}

    def may_affect_all(self, stmt: ast.AST) -> bool:
        """Whether it is run for something other than the names that it sets."""
        if self.schedules and isinstance(stmt, ast.stmt) and self.builds(stmt):
            return True
        if isinstance(stmt, Definition):
            return any("operator" in ast.unparse(each) for each in stmt.decorator_list)
        if isinstance(stmt, ast.Import | ast.ImportFrom):
            return any(not stored_names(each) & self.used for each in one_name_each(stmt))
        if isinstance(stmt, ast.Expr | ast.Assign):
            return _configures(stmt)
        bodies = ("orelse",) if _is_main_guard(stmt) else BODIES
        return any(self.may_affect_all(s) for name in bodies for s in getattr(stmt, name, ()))

    def compound(self, stmt: ast.stmt) -> list[ast.stmt]:
        is_needed = False

        def pruned(node: ast.AST) -> ast.AST:
            nonlocal is_needed
            node = copy.copy(node)
            for name in (name for name in BODIES if getattr(node, name, None)):
                inner = getattr(node, name)
                if not isinstance(inner[0], ast.stmt):
                    setattr(node, name, list(map(pruned, inner)))
                    continue
                kept = [
                    (s, [s] if isinstance(s, ast.Break | ast.Continue) else self.kept(s))
                    for s in inner
                ]
                is_needed |= any(
                    parts for s, parts in kept if not isinstance(s, ast.Break | ast.Continue)
                )
                setattr(
                    node,
                    name,
                    [p for _, parts in kept for p in parts]
                    or [ast.copy_location(ast.Pass(), inner[0])],
                )
            return node

        made = pruned(stmt)
        assert isinstance(made, ast.stmt)
        if isinstance(stmt, ast.While):  # any of it may be what ends it
            return [stmt] * is_needed
        jumps = any(isinstance(node, ast.Break | ast.Continue) for node in ast.walk(stmt))
        targets = {name for item in getattr(stmt, "items", ()) for name in stored_names(item)}
        if not (is_needed or targets & self.needed):
            return []
        return [stmt if jumps else made]


def one_name_each(stmt: ast.stmt) -> list[ast.stmt]:
    """So that an import that fails costs only its own name."""
    if isinstance(stmt, ast.Import) and len(stmt.names) > 1:
        return [ast.copy_location(ast.Import([alias]), alias) for alias in stmt.names]
    if isinstance(stmt, ast.ImportFrom) and len(stmt.names) > 1:
        parts = (ast.ImportFrom(stmt.module, [alias], stmt.level) for alias in stmt.names)
        return [ast.copy_location(part, stmt) for part in parts]
    return [stmt]


def _configures(stmt: ast.stmt) -> bool:
    """Whether it sets up what imports or the language will find."""
    text = ast.unparse(stmt)
    callee = text.partition("(")[0].rpartition(".")[2]
    is_registration = isinstance(stmt, ast.Expr) and callee.startswith("register")
    return is_registration or text.startswith(("sys.path", "os.environ"))
