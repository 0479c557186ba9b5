"""A statement of compiled PTX as IR, for an observer that follows values through registers."""

from functools import cache

from tirx import ir
from tirx.backend.cuda.ptx.form import Form, Operand, op_for
from tirx.sim.ptx import syntax
from tirx.sim.ptx.operands import OperandLoader, Scope


@cache
def _register(number: int, dtype: ir.DType) -> ir.Tensor:
    """It is the same scalar each time that a kernel is loaded."""
    return ir.Tensor(f"%{number}", ir.TensorType((), dtype, "local"))


def register_number(var: ir.Var) -> int:
    """Negative, unless it is from a statement that was described here."""
    return int(var.name[1:]) if var.name.startswith("%") and var.name[1:].isdigit() else -1


def described(loader: OperandLoader, form: Form, texts: list[str], scope: Scope) -> ir.Stmt:
    """Of an operand that is no register, it keeps only whether that is zero."""

    def argument(operand: Operand, text: str) -> ir.Expr:
        variable = loader.variable(name := text.lstrip("! "), scope)
        if operand.is_address or variable is None or variable.space != "reg":
            return ir.as_expr(int(syntax.number(text) != 0))
        number, held = loader.held(name, variable, variable.type)
        is_wide = held.kind == "V"
        register = _register(number, ir.as_dtype("uint64x2" if is_wide else held.name))
        if operand.is_result:
            return ir.AddressOf(register, ())
        return ir.TensorLoad(register, ()) if name == text else ir.Not(ir.TensorLoad(register, ()))

    args = [
        argument(operand, item)
        for operand, text in zip(form.operands, texts, strict=True)
        for item in loader.items(text, scope)[: len(operand.names)]
    ]
    return ir.Evaluate(ir.Call(op_for(form, False), tuple(args), ir.VOID))
