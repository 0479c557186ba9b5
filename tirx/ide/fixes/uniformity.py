"""Whether all the threads of a block reach a statement. Where the syntax cannot tell, they do not.

A statement needs the conditions around it to be uniform, a condition needs its variables to be,
and a variable needs each statement that assigns it. We follow these until one fails.
"""

import ast
from collections.abc import Iterator

from tirx.ide.scopes import Scopes, scopes_of
from tirx.ide.syntax import defines_program, is_script, root_name, statements_in
from tirx.script.parser.source import parameters_of

Loop = ast.For | ast.While
_Needs = Iterator[ast.AST | None]  # None is for what may differ from thread to thread

# Functions whose value is the same for each thread, if their arguments are.
_UNIFORM = """
    range serial unroll grid ceildiv floordiv floormod truncdiv truncmod min max abs len int pow
    log2 bit_length shift_left shift_right cast Cast astype Select select if_then_else int32 int64
    uint32 uint64 meta_var constexpr match_buffer block_idx block_dim grid_dim cta_id device_entry
    LaunchConfig
""".split()


def is_reached_by_all(stmt: ast.stmt, tree: ast.Module) -> bool:
    scopes = scopes_of(tree)
    stack: list[ast.AST | None] = [stmt]
    seen = set()
    while stack:
        if (node := stack.pop()) is None:
            return False
        if node not in seen:
            seen.add(node)
            stack += _control(node, scopes) if isinstance(node, ast.stmt) else _value(node, scopes)
    return True


def _control(stmt: ast.stmt, scopes: Scopes) -> _Needs:
    """A barrier does not wait for the threads that have returned from a kernel."""
    match parent := scopes.parents[stmt]:
        case ast.If():
            yield from (parent, parent.test)
        case ast.For() | ast.While():
            yield from (parent, parent.iter if isinstance(parent, ast.For) else parent.test)
            for jump in statements_in(parent):
                if isinstance(jump, ast.Break | ast.Continue):
                    loops = (each for each in scopes.around(jump) if isinstance(each, Loop))
                    if next(loops) is parent:
                        yield jump
        case ast.With():
            yield from (parent, *(item.context_expr for item in parent.items))
        case ast.FunctionDef() if not _is_kernel(parent):
            yield from (call and scopes.statement_of(call) for call in _calls(parent, scopes))
            yield from (each for each in statements_in(parent) if isinstance(each, ast.Return))
        case ast.FunctionDef():
            pass
        case _:
            yield None


def _is_kernel(function: ast.FunctionDef) -> bool:
    is_private = any("private" in ast.unparse(each) for each in function.decorator_list)
    return defines_program(function) and not is_private


def _calls(helper: ast.FunctionDef, scopes: Scopes) -> list[ast.Call | None]:
    """Each of its uses in this file; None for one that is not a call by its bare name."""
    uses = (n for n in scopes.parents if getattr(n, "id", getattr(n, "attr", "")) == helper.name)
    calls = ((use, scopes.parents[use]) for use in uses)
    return [
        call
        if isinstance(call, ast.Call) and call.func is use and isinstance(use, ast.Name)
        else None
        for use, call in calls
    ] or [None]


def _value(node: ast.AST, scopes: Scopes) -> _Needs:
    match node:
        case ast.Name(ctx=ast.Load()):
            for binding in scopes.all_bindings(node.id, node):
                if any(map(is_script, scopes.around(scopes.scope_of[binding]))):
                    yield binding  # the rest are known when the kernel is built
        case ast.Name():
            yield from _assigned(node, scopes)
        case ast.arg():
            yield from _arguments(node, scopes)
        case ast.Attribute(attr="shape"):
            pass
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            yield from ast.iter_child_nodes(node) if name in _UNIFORM else [None]
        case ast.Call() | ast.Lambda():
            yield None
        case _:
            yield from ast.iter_child_nodes(node)


def _assigned(target: ast.Name, scopes: Scopes) -> _Needs:
    stmt = scopes.statement_of(target)
    yield stmt
    yield stmt.iter if isinstance(stmt, ast.For) else getattr(stmt, "value", None) or stmt
    if isinstance(stmt, ast.AnnAssign):  # an instruction may write a mutable scalar
        for call in (n for n in ast.walk(scopes.scope_of[target]) if isinstance(n, ast.Call)):
            is_given = any(root_name(arg) == target.id for arg in call.args[:1])
            if is_given and any(word in ast.unparse(call.func) for word in ("ptx", "address_of")):
                yield None


def _arguments(param: ast.arg, scopes: Scopes) -> _Needs:
    function = scopes.scope_of[param]
    if not isinstance(function, ast.FunctionDef):
        yield None
    elif not _is_kernel(function):
        at = parameters_of(function).index(param)
        for call in _calls(function, scopes):
            if call is None or any(isinstance(each, ast.Starred) for each in call.args):
                yield None
            else:
                yield from (
                    call.args[at:] if param is function.args.vararg else call.args[at : at + 1]
                )
                yield from (each.value for each in call.keywords if each.arg in (param.arg, None))
