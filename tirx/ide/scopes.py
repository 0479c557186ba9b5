"""Python's scopes in one file: which bindings each use of a name can see."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from tirx.ide.syntax import Definition, is_script
from tirx.script.parser.source import parameters_of

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def bound_name(node: ast.AST) -> str:
    """The name that `node` binds, if it is a binding. `import *` binds "*"."""
    match node:
        case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
            return name
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
    return node.name if isinstance(node, Definition) else ""


def evaluated_outside(node: ast.AST) -> list[ast.expr]:
    """The parts of a definition that see the scope around it. A script's annotations do not."""
    parts: list[ast.expr | None] = [*getattr(node, "decorator_list", ())]
    if isinstance(node, ast.ClassDef):
        parts += node.bases
    elif isinstance(node, _Comprehension):
        parts.append(node.generators[0].iter)
    elif isinstance(node, Function):
        parts += [*node.args.defaults, *node.args.kw_defaults]
        if not is_script(node):
            parts += [each.annotation for each in parameters_of(node)]
    return [each for each in parts if each]


class Scopes:
    """A scope is the node of a module, a class, a function or a comprehension."""

    def __init__(self, tree: ast.Module) -> None:
        self.parents: dict[ast.AST, ast.AST] = {}
        self.scope_of: dict[ast.AST, ast.AST] = {}  # where each node is evaluated
        self._bound: dict[tuple[ast.AST, str], list[ast.AST]] = defaultdict(list)
        declared: dict[tuple[ast.AST, str], ast.AST] = {}  # by `global` and `nonlocal`
        stack: list[tuple[ast.AST, ast.AST]] = [(tree, tree)]
        while stack:
            node, scope = stack.pop()
            scope = self.scope_of.setdefault(node, scope)
            if name := bound_name(node):
                self._bound[declared.get((scope, name), scope), name].append(node)
            elif isinstance(node, ast.Global | ast.Nonlocal):
                outer = tree if isinstance(node, ast.Global) else self.scope_of[scope]
                declared |= {(scope, name): outer for name in node.names}
            if isinstance(node, Function | ast.ClassDef | _Comprehension):
                self.scope_of |= dict.fromkeys(evaluated_outside(node), scope)
                scope = node
            for child in reversed(list(ast.iter_child_nodes(node))):
                self.parents[child] = node
                stack.append((child, scope))

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        """It and the nodes that it is in, innermost first."""
        yield node
        while node in self.parents:
            yield (node := self.parents[node])

    def statement_of(self, node: ast.AST) -> ast.stmt:
        return next(each for each in self.around(node) if isinstance(each, ast.stmt))

    def all_bindings(self, name: str, use: ast.AST) -> list[ast.AST]:
        """Those in the scope that a name at `use` belongs to, in the order of the text."""
        scope = first = self.scope_of[use]
        while True:
            found = self._bound.get((scope, name), [])
            if isinstance(scope, ast.ClassDef):  # its methods do not see it
                found = [each for each in found if scope is first and self.is_before(each, use)]
            if found or isinstance(scope, ast.Module):
                return found
            scope = self.scope_of[scope]

    def bindings(self, name: str, use: ast.AST) -> list[ast.AST]:
        """Those whose value a name can have at `use`."""
        every = self.all_bindings(name, use)
        earlier = [each for each in every if self.is_before(each, use)]
        if not earlier:
            return self._lasting(every)
        home = self.scope_of[every[0]]
        for node in self.around(use):
            if node is home:
                break
            if isinstance(node, ast.For | ast.While) or (
                isinstance(node, Function) and not is_script(node)  # which is built at once
            ):
                return self._lasting(earlier) + [each for each in every if each not in earlier]
        return self._lasting(earlier)

    def members(self, scope: ast.AST, name: str) -> list[ast.AST]:
        """The bindings whose value a name can have once a module or a class has been run."""
        return self._lasting(self._bound.get((scope, name), []))

    def star_imports(self, tree: ast.Module) -> list[ast.AST]:
        return self._bound.get((tree, "*"), [])

    def _lasting(self, bindings: list[ast.AST]) -> list[ast.AST]:
        """Without those that a later one is sure to replace."""
        for at in reversed(range(len(bindings))):
            stmt = self.statement_of(bindings[at])
            if self.parents[stmt] is self.scope_of[bindings[at]]:
                return bindings[at:]
        return bindings

    def is_before(self, binding: ast.AST, use: ast.AST) -> bool:
        stmt, other = self.statement_of(binding), self.statement_of(use)
        if stmt is other:
            return isinstance(binding, ast.arg) or isinstance(self.scope_of[binding], ast.expr)
        return (stmt.lineno, stmt.col_offset) < (other.lineno, other.col_offset)


@lru_cache(maxsize=2)
def scopes_of(tree: ast.Module) -> Scopes:
    return Scopes(tree)
