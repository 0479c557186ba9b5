"""Folds the constants in tensors' types, as the parser does when it reads a stage back."""

from tirx import ir
from tirx.arith.constants import folded_type, known_values, may_fold


def with_known_sizes(function: ir.Function) -> ir.Function:
    declared = ir.find(function, ir.AllocTensor | ir.DeclTensor)
    if not (tensors := [each.tensor for each in declared if may_fold(each.tensor.ty)]):
        return function
    known = known_values(ir.find(function, ir.Bind))
    types = ((tensor, folded_type(tensor.ty, known)) for tensor in tensors)
    folded: dict[ir.Var, ir.Expr] = {t: t.replace(ty=ty) for t, ty in types if ty is not t.ty}
    return function.with_body(ir.substitute(function.body, folded)) if folded else function
