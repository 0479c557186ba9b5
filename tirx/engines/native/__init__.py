"""Our own compiler, as an engine. What needs NumPy is imported on first use."""

import re
from functools import cached_property
from importlib import import_module
from typing import Any

from tirx.diagnostics import Location
from tirx.engines.base import Compilation, Engine, Options
from tirx.script.dialects import NATIVE

_LANGUAGE = re.compile(r"(?:tirx|tvm_tirx(?:\.tirx)?|tvm)\.(script\.tirx?|te)")


class NativeEngine(Engine):
    dialect, title = NATIVE, "TIRx Studio"

    def activate(self, loc: Location | None = None) -> None:
        """It is always ready."""

    @cached_property
    def version(self) -> str:
        return str(import_module("importlib.metadata").version("tirx-studio"))

    def program_in(self, value: object) -> Any:
        from tirx.driver.lowering import Program

        return value if isinstance(value, Program) else None

    def compilation(self, program: Any, options: Options) -> Compilation:
        from tirx.engines.native.compilation import NativeCompilation

        return NativeCompilation(self, program, options)

    def language(self, module: str) -> Any:
        found = _LANGUAGE.fullmatch(module)
        return found and import_module(f"tirx.{found[1]}")
