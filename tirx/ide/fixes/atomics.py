"""The fix for an update of one element by many threads."""

import ast
from collections.abc import Iterator

from tirx.diagnostics import Fix
from tirx.diagnostics.facts import LostUpdate
from tirx.ide.fixes.site import Site
from tirx.script.parser.source import locate

# CUDA adds no signed 64-bit integer atomically, and Apache TVM calls it as it is.
_ADDED = ("int32", "uint32", "float16", "bfloat16", "float32", "float64")
_INTEGERS = {"int32": "s32", "uint32": "u32", "int64": "s64", "uint64": "u64"}
_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.BitXor: "xor",
}


def atomic(site: Site) -> Iterator[Fix]:
    stmt, facts = site.statements[-1], site.found.facts
    if not isinstance(facts, LostUpdate) or (update := _update(stmt)) is None:
        return
    element, operator, operand = update
    tensor, indices = site.text(element.value), element.slice
    if any(ast.unparse(each) == ast.unparse(element.value) for each in ast.walk(operand)):
        return  # it would still read the tensor while other threads write it
    axes = indices.elts if isinstance(indices, ast.Tuple) else [indices]
    if any(isinstance(each, ast.Slice) or "ramp" in ast.unparse(each).lower() for each in axes):
        return
    value = site.text(operand) if hasattr(operand, "lineno") else ast.unparse(operand)
    if operator == "sub" and not facts.dtype.startswith("u"):
        operator, value = "add", ast.unparse(_negated(operand))
    if called := _function(operator, facts):
        pointer = f"{tensor}.ptr_to([{', '.join(map(site.text, axes))}])"
        edit = locate(site.path, stmt), f"{site.language}.{called}({pointer}, {value})"
        title = f"Use the atomic `{site.language}.{called}`"
        yield Fix(title, (edit,), writes_ptx=called.startswith("ptx."))


def _function(operator: str, facts: LostUpdate) -> str | None:
    if operator == "add" and facts.dtype in _ADDED:
        return "cuda.atomic_add"
    if (
        facts.dtype not in _INTEGERS
        or operator == "sub"
        or (operator, facts.dtype) == ("add", "int64")
    ):
        return None
    space = "global_" if facts.scope == "global" else "shared"
    kind = _INTEGERS[facts.dtype]
    if operator in ("and_", "or_", "xor"):
        kind = f"b{kind[1:]}"
    return f"ptx.red.{space}.{operator}.{kind}"


def _negated(value: ast.expr) -> ast.expr:
    return ast.UnaryOp(ast.USub(), value)


def _update(stmt: ast.stmt) -> tuple[ast.Subscript, str, ast.expr] | None:
    """The element, the operator and its other operand, in `A[i] += x` or `A[i] = A[i] + x`."""
    match stmt:
        case ast.AugAssign(target=ast.Subscript() as element) if type(stmt.op) in _OPERATORS:
            return element, _OPERATORS[type(stmt.op)], stmt.value
        case ast.Assign(targets=[ast.Subscript() as element]):
            found = _applied_to(ast.unparse(element), stmt.value)
            return (element, *found) if found else None
    return None


def _applied_to(element: str, value: ast.expr) -> tuple[str, ast.expr] | None:
    match value:
        case ast.BinOp(left=left, right=right) if type(value.op) in _OPERATORS:
            operator = _OPERATORS[type(value.op)]
        case ast.Call(func=ast.Attribute(attr="max" | "min" as operator), args=[left, right]):
            pass
        case _:
            return None
    if ast.unparse(left) == element:
        return operator, right
    if ast.unparse(right) == element and operator != "sub":
        return operator, left
    if isinstance(value, ast.BinOp) and operator in ("add", "sub"):  # as in `A[i] + x - y`
        match _applied_to(element, left):
            case ("add", first):
                return "add", ast.BinOp(first, value.op, right)
            case ("sub", first):
                return "add", ast.BinOp(_negated(first), value.op, right)
    return None
