"""The compilers that build users' files: ours, Apache TVM and the reference."""

from typing import Any

from tirx.engines.base import Compilation, Engine, Options
from tirx.engines.native import NativeEngine
from tirx.engines.tvm import ApacheTvm, Reference
from tirx.script.dialects import NATIVE, Dialect

__all__ = ["Compilation", "Engine", "Options", "compilation_of", "engine_for", "program_in"]

_ENGINES = {each.dialect.engine: each for each in (NativeEngine(), ApacheTvm(), Reference())}


def engine_for(dialect: Dialect) -> Engine:
    return _ENGINES[dialect.engine]


def engine_of(value: object) -> Engine:
    """The one that built a program. Ours takes any other value, and says what is wrong with it."""
    owners = (each for each in _ENGINES.values() if each.program_in(value) is not None)
    return next(owners, engine_for(NATIVE))


def program_in(value: object) -> Any:
    """The function or module that `value` is or wraps; None if it is no program."""
    return engine_of(value).program_in(value)


def compilation_of(program: object, **options: Any) -> Compilation:
    return engine_of(program).compilation(program, Options(**options))
