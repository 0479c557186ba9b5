"""Pointer parameters. Only a call knows how large their arrays are, or whether they overlap."""

from collections.abc import Iterator

from tirx import ir
from tirx.analysis.handles import handles_of
from tirx.checks.coverage import RUN_IT
from tirx.diagnostics import Diagnostic, not_checked
from tirx.ir.dtype import TENSOR_MAP

_AMPLE = 1 << 38  # elements


def with_ample_arrays(function: ir.Function) -> ir.Function:
    """No access is then past the end of an array, and views are checked by their own shapes."""
    ample: dict[ir.Var, ir.Expr] = {
        pointer: pointer.replace(ty=pointer.ty.replace(shape=(ir.INT64(_AMPLE),)))
        for pointer in function.pointers
        if isinstance(pointer, ir.Tensor) and pointer.shape
    }
    if not ample:
        return function
    params = tuple(ample.get(param, param) for param in function.params)
    return function.replace(params=params, body=ir.substitute(function.body, ample))


def unknown_arrays(function: ir.Function) -> Iterator[Diagnostic]:
    pointers = [each for each in function.pointers if each.dtype is not TENSOR_MAP]
    used = set(ir.free_vars(function.body)) - handles_of(function) if pointers else ()
    if pointers := [each for each in pointers if each in used]:
        names = ", ".join(f"`{each}`" for each in pointers)
        said = f"a pointer's array is taken to be large enough, and to overlap no other: {names}"
        yield not_checked(said, pointers[0].loc, RUN_IT)
