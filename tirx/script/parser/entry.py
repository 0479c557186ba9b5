"""The decorators: `@T.function` and `@T.ir_module`."""

import ast
import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from types import FrameType, FunctionType, SimpleNamespace
from typing import Any, overload

from tirx import ir
from tirx.diagnostics import TirxError, error
from tirx.diagnostics.collection import Collection, FollowOn, collection
from tirx.diagnostics.diagnostic import entry_point
from tirx.diagnostics.location import whole_line
from tirx.diagnostics.python_errors import diagnose, factory_calls
from tirx.ir.function import BROKEN, is_broken
from tirx.ir.traversal import deep_recursion, few_collections
from tirx.script.ir_builder import IRBuilder, parser_protocol
from tirx.script.ir_builder.builder import recorded
from tirx.script.ir_builder.calls import FunctionRef
from tirx.script.ir_builder.scopes import LOST
from tirx.script.parser.guarded import RECOVERY, GuardedTranspiler
from tirx.script.parser.recovery import Recovery
from tirx.script.parser.source import (
    Definition,
    compile_statements,
    definition_at,
    find_definition,
)
from tirx.script.parser.syntax import HOOKS
from tirx.script.parser.transpile import ENTRY, Transpiler

_last_failed: set[tuple[str, str]] = set()  # the paths and names, among files being checked
# By a definition's file and line: its fixed parameters, and whether it was private.
_last_built: dict[tuple[str, int], tuple[tuple[str, ...], bool]] = {}


@dataclass(frozen=True)
class Options:
    private: bool = False
    variant: str | None = None

    @staticmethod
    def of(given: Mapping[str, Any]) -> "Options":
        # A function is always verified here, and nothing depends on its being persistent.
        for name in given.keys() - {"private", "variant", "check_well_formed", "persistent"}:
            raise error("bad-call", f"a function has no option `{name}`")
        return Options(bool(given.get("private")), given.get("variant"))


def require_def(function: object) -> FunctionType:
    if not isinstance(function, FunctionType) or function.__name__ == "<lambda>":
        raise error("bad-call", "this decorates a `def`")
    return function


def environment(function: FunctionType) -> dict[str, Any]:
    """The names that a definition can see.

    A closure has only what the body mentions; annotations can also mention other variables of the
    functions around it, which are still running.
    """
    around = []
    code = function.__code__
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if frame.f_globals is function.__globals__ and frame.f_code.co_name != "<module>":
            if code.co_qualname.startswith(f"{frame.f_code.co_qualname}.<locals>."):
                around.append(frame.f_locals)
        frame = frame.f_back
    names = dict(function.__globals__)
    for variables in reversed(around):
        names.update(variables)
    return names | closure_of(function)


def closure_of(function: FunctionType) -> dict[str, Any]:
    names = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            names[name] = cell.cell_contents
    return names


def _run(
    definition: Definition,
    names: dict[str, Any],
    options: Options,
    fixed: Mapping[str, Any],
    recovery: Recovery | None,
) -> ir.Function:
    hooks = parser_protocol.hooks_of(options.variant)
    kind = GuardedTranspiler if recovery else Transpiler
    if (how := (kind, tuple(fixed), options.private)) not in definition.programs:
        with deep_recursion():
            tree = kind(definition).function(tuple(fixed), options.private)
        definition.programs[how] = compile_statements([tree], definition.path)
    _last_built[definition.path, definition.node.lineno] = tuple(fixed), options.private
    exec(definition.programs[how], names := {**names, HOOKS: hooks, RECOVERY: recovery})
    with IRBuilder() as builder:
        builder.hooks, builder.recovery = hooks, recovery
        names[ENTRY](*fixed.values())
    return builder.get()


def _run_guarded(
    definition: Definition,
    names: dict[str, Any],
    options: Options,
    fixed: Mapping[str, Any],
    outer: Collection | None,
) -> tuple[ir.Function, Recovery]:
    found = Collection(lost=set(outer.lost), missed=outer.missed) if outer else Collection()
    recovery = Recovery(found)
    try:
        return _run(definition, names, options, fixed, recovery), recovery
    except Exception as problem:
        where = whole_line(definition.path, definition.node.lineno)
        recovery.has_signature = False
        found.problems += [] if found.follows_on(problem) else diagnose(problem, where)
        return ir.Function(definition.node.name, (), ir.SeqStmt(), loc=where), recovery


@few_collections()
def build(
    definition: Definition,
    names: dict[str, Any],
    options: Options,
    fixed: Mapping[str, Any] | None = None,
) -> ir.Function:
    """Run a definition's builder program with `names` in scope, and its `fixed` parameters.

    Guards are slow, so they are used only in a second try. While a file is being checked, its
    errors are collected and the result is whatever could be built.
    """
    if outer := collection.get():
        outer.environments.setdefault(
            (definition.path, definition.node.lineno), {**names, **(fixed or {})}
        )
    where = whole_line(definition.path, definition.node.lineno)
    key = (definition.path, definition.node.name)
    tried = None
    if outer and key in _last_failed:  # while one types, most builds fail: spare them the first try
        tried = _run_guarded(definition, names, options, fixed or {}, outer)
    if tried and tried[1].found.problems:
        first: Exception = FollowOn()
    else:
        _last_failed.discard(key)
        try:
            if any(value is LOST for value in (fixed or {}).values()):
                raise FollowOn
            return _run(definition, names, options, fixed or {}, None)
        except Exception as problem:
            first = problem
    function, recovery = tried or _run_guarded(definition, names, options, fixed or {}, outer)
    found = recovery.found
    if not found.problems and not found.follows_on(first):
        found.problems += diagnose(first, where)
    callers = factory_calls() if outer else ()
    problems = {
        (p.code, p.loc): replace(p, related=p.related + callers) for p in reversed(found.problems)
    }
    ordered = sorted(
        problems.values(),
        key=lambda p: [(at.line, at.column) for at in p.loc.chain()][::-1] if p.loc else [],
    )
    if outer is None:
        raise TirxError(*ordered) from None
    outer.problems += ordered
    _last_failed.add(key)
    return function.with_attr(BROKEN, True)


@dataclass
class _Member:
    """A function of a module. It is built with the module, when its siblings are known."""

    definition: Definition
    names: dict[str, Any]
    options: Options


class _FunctionDecorator:
    """Build a TIRx function from the source of a Python one.

    A `private` one is only called by others. `variant` names a registered language variant.
    """

    @overload
    def __call__(self, function: Callable[..., Any], /) -> ir.Function: ...
    @overload
    def __call__(self, /, **options: Any) -> Callable[[Callable[..., Any]], ir.Function]: ...
    @entry_point
    def __call__(self, function: Any = None, /, **options: Any) -> Any:
        chosen = Options.of(options)
        if function is None:
            return partial(self, **options)
        definition = find_definition(require_def(function).__code__, function.__globals__)
        names = environment(function)
        decorators = definition.owner.decorator_list if definition.owner else []
        if any(ast.unparse(decorator).endswith("ir_module") for decorator in decorators):
            return _Member(definition, names, chosen)
        return recorded(build(definition, names, chosen))

    @entry_point
    def builder(self, function: Any = None, /, **options: Any) -> Any:
        """Build a function by running it: its body is builder code."""
        private = Options.of(options).private
        if function is None:
            return partial(self.builder, **options)
        code, names = require_def(function).__code__, environment(function)
        signature = inspect.signature(function)
        where = whole_line(code.co_filename, code.co_firstlineno)

        def resolved(annotation: Any) -> Any:
            is_postponed = type(annotation) is str
            return eval(annotation, names) if is_postponed else annotation

        try:
            with IRBuilder() as builder, parser_protocol.function_(private) as frame:
                frame.name, frame.loc = function.__name__, where
                for name, param in signature.parameters.items():
                    names[name] = parser_protocol.arg_(name, resolved(param.annotation))
                if signature.return_annotation is not signature.empty:
                    parser_protocol.func_ret_type_(resolved(signature.return_annotation))
                if (result := function(**{n: names[n] for n in signature.parameters})) is not None:
                    parser_protocol.return_(result)
        except Exception as problem:
            raise TirxError(*diagnose(problem, where)) from None
        return builder.get()


function = _FunctionDecorator()


@entry_point
def ir_module(cls: Any = None, *, check_well_formed: bool = True) -> Any:
    """Build a module from a class whose members are `@T.function`s."""
    if cls is None:  # it is always verified, whatever the option says
        return ir_module
    members = {k: v for k, v in vars(cls).items() if isinstance(v, _Member | ir.Function)}
    built: dict[str, ir.Function | None] = {}

    def member(name: str) -> ir.Function:
        """A callee is built on demand, as its caller needs its signature."""
        if name not in built:
            built[name], given = None, members[name]
            if isinstance(given, _Member):
                given = build(given.definition, given.names | itself, given.options)
            built[name] = given.replace(name=name)
        if (done := built[name]) is None:
            raise error("not-supported", "recursive functions are not supported", help="use a loop")
        return done

    references = {name: FunctionRef(name, partial(member, name)) for name in members}
    itself = {cls.__name__: SimpleNamespace(**references)}
    module = ir.IRModule(tuple(map(member, members)))
    if not is_broken(module):
        ir.verify(module)
    return recorded(module)


@entry_point
def builder_program(function: ir.Function) -> str:
    """The Python that a function's definition is transpiled to. Running that is what built it."""
    loc = getattr(function, "loc", None)
    how = loc and _last_built.get((loc.path, loc.line))
    if not (loc and how and (found := definition_at(loc.path, loc.line))):
        raise error("no-source", "this function was not parsed from a definition", loc)
    with deep_recursion():
        tree = Transpiler(found[1]).function(*how)
        return ast.unparse(ast.fix_missing_locations(tree))
