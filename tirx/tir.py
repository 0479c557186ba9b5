"""The arithmetic that classic TVM keeps in `tvm.tir`, for use in tensor expressions."""

from collections.abc import Callable as _Callable
from dataclasses import dataclass as _dataclass
from typing import Any as _Any

from tirx import ir as _ir
from tirx import te as _te
from tirx.script import tir as _language
from tirx.script.dialects.real_names import is_in_module as _is_in_module
from tirx.script.dialects.real_names import names_in as _names_in
from tirx.script.registry import missing as _missing


@_dataclass(frozen=True)
class _NodeClass:
    """It converts its operands as the language does, and `isinstance` takes it too."""

    kind: type
    make: _Callable[..., _Any]

    def __call__(self, *args: _Any, **keywords: _Any) -> _Any:
        return self.make(*args, **keywords)

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, self.kind) and not isinstance(value, _ir.Tensor)


PrimExpr, PrimFunc = _ir.Expr, _ir.Function
Var = SizeVar = _NodeClass(_ir.Var, _te.var)
_HOMONYMS = ("Buffer", "Schedule", "assume", "decl_buffer", "function", "ret", "schedule")


def __getattr__(name: str) -> _Any:
    for home in (_te, _language) if _is_in_module("tir", name) and name not in _HOMONYMS else ():
        if callable(found := getattr(home, name, None)):
            kind = getattr(_ir, name, None)
            return _NodeClass(kind, found) if isinstance(kind, type) else found
    raise _missing("tir", name, _names_in("tir"))
