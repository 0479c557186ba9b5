"""What a model has in place of the parts that we cannot simulate."""

from dataclasses import dataclass

from tirx import ir
from tirx.diagnostics import Location
from tirx.ir.ops import POINTER_CAST, UNKNOWN

ILL_TYPED = "a statement with these types"  # which our IR refuses, and CUDA C++ may too


class Untranslatable(Exception):
    """`what` completes a sentence such as "the simulator cannot run ..."."""

    def __init__(self, what: str, is_instruction: bool = False) -> None:
        super().__init__(what)
        self.what, self.is_instruction = what, is_instruction


@dataclass(frozen=True)
class Gap:
    what: str
    loc: Location | None
    orders_threads: bool = False

    @property
    def consequence(self) -> str:
        if self.orders_threads:
            return "neither its accesses nor the races and deadlocks that it bears on are checked"
        return "what depends on it is not checked"


def unknown(ty: ir.DType | ir.PointerType, *touched: ir.Expr, may: str = "compute") -> ir.Expr:
    """A value that the checker takes for data. It may write through the pointers in `touched`."""
    if isinstance(ty, ir.PointerType):
        return ir.Call(POINTER_CAST, (unknown(ir.UINT64, *touched, may=may),), ty)
    # The checker would take a variable here for one that is changed.
    kept = (e for e in touched if e.effects or not isinstance(e.ty, ir.DType))
    return ir.Call(UNKNOWN, (ir.StringImm(may), *kept), ty)


def anywhere() -> ir.Expr:
    """A pointer that may be to any shared or global memory."""
    return unknown(ir.PointerType(ir.as_dtype("uint8")))
