"""Finds and imports Apache TVM or the reference, and says how each is called."""

from __future__ import annotations

import os
import re
import sys
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tirx import ir
from tirx.diagnostics import Diagnostic, Location, TirxError, error
from tirx.engines.base import Compilation, Engine, Options
from tirx.engines.tvm import nodes
from tirx.engines.tvm.nodes import Node
from tirx.script.dialects import APACHE_TVM, REFERENCE
from tirx.script.dialects.imports import refuse_second_compiler

SUPPORTED = ("0.26", "0.27")
SOURCE_ONLY = "TVM_COMPILE_FORCE_FALLBACK"  # leaves the CUDA uncompiled, as with no GPU
_CUDA_COMPILER = "tvm_callback_cuda_compile"


class TvmEngine(Engine):
    """What the two have in common."""

    install: str  # the command
    languages: re.Pattern[str]  # the modules whose names an editor offers

    @property
    def package(self) -> Any:
        return import_module(self.dialect.engine)

    def activate(self, loc: Location | None = None) -> None:
        name = self.dialect.engine
        if name not in sys.modules:
            refuse_second_compiler(name, loc)
            # A folder of that name, such as a checkout, is a package with no origin.
            if not ((spec := find_spec(name)) and spec.origin):
                raise self.unusable("is not installed", loc)
        try:
            version = self.version
        except Exception as problem:
            reason = str(problem).strip().partition("\n")[0]
            raise self.unusable(f"cannot be imported ({reason})", loc) from None
        if not self.supports(version):
            raise self.unusable(f"{version} is a version that TIRx Studio does not know", loc)

    @property
    def version(self) -> str:
        return str(self.package.__version__)

    def unusable(self, why: str, loc: Location | None) -> TirxError:
        return error("no-engine", f"{self.title} {why}: run `{self.install}`", loc)

    def supports(self, version: str) -> bool:
        return True

    def program_in(self, value: object) -> Any:
        home = type(value).__module__ or ""
        if home.startswith("tirx_kernels.") and nodes.kind(value) == "Kernel":
            return self.program_in(getattr(value, "func", None))
        if not home.startswith(f"{self.dialect.engine}."):
            return None
        if nodes.kind(value) == "IRModule":
            parts = list(nodes.functions_of(value).values())
            return value if parts and all(self.program_in(p) is not None for p in parts) else None
        return value if nodes.kind(value) == "Function" and ".tirx." in home else None

    def compilation(self, program: Any, options: Options) -> Compilation:
        from tirx.engines.tvm.compilation import TvmCompilation

        self.activate()
        return TvmCompilation(self, self.program_in(program), options)

    def language(self, module: str) -> Any:
        from tirx.engines.tvm.language import namespace_for

        return namespace_for(module) if self.languages.fullmatch(module) else None

    def diagnose(self, problem: BaseException, fallback: Location | None) -> tuple[Diagnostic, ...]:
        from tirx.engines.tvm.errors import build_errors

        return build_errors(problem, fallback, self)

    def cause(self, problem: BaseException) -> BaseException:
        from tirx.engines.tvm.errors import root_cause, undefined_name

        name = undefined_name(problem)
        return NameError(name=name) if name else root_cause(problem)

    @property
    @abstractmethod
    def statement_class(self) -> Any: ...

    @property
    @abstractmethod
    def passes(self) -> Any:
        """The module with `PassContext`."""

    @abstractmethod
    def instrument(self, cls: type) -> Any: ...

    @abstractmethod
    def compile(self, module: Node, target: ir.Target, is_schedulable: bool) -> Node:
        """As its users do. Gives the runtime module."""

    @abstractmethod
    def marker(self, name: str) -> Node:
        """A statement that comes out in generated code as `name();`."""

    def parse(self, printed: str) -> Node:
        """A module, from what its printer wrote. That has its imports as comments."""
        names: dict[str, Any] = {}
        exec("\n".join(re.findall(r"(?m)^# (from tvm\S* import .*)", printed)), names)
        return import_module(f"{self.dialect.engine}.script").from_source(printed, names)

    @property
    def cuda_runtime(self) -> Path:
        """The library that runs its kernels. Importing it loads this where CUDA can be found."""
        core = sys.modules[f"{self.dialect.engine}.base"]._LOADED_LIBS["tvm_runtime"]
        return Path(core._name).resolve().with_name("libtvm_runtime_cuda.so")

    @contextmanager
    def compiling_cuda_with(self, compiler: Callable[..., bytes]) -> Iterator[None]:
        """`compiler` takes what its own does, and gives a CUBIN or PTX. It needs no toolkit."""
        ffi = sys.modules["tvm_ffi"]

        def callback(code: str, *config: str) -> object:
            image = bytearray(compiler(str(code), *config))
            kind = "cubin" if image.startswith(b"\x7fELF") else "ptx"
            return [image, kind] if config else image  # the reference's gets its settings

        import_module(f"{self.dialect.engine}.support.nvcc")  # which registers its own
        theirs = ffi.get_global_func(_CUDA_COMPILER)
        ffi.register_global_func(_CUDA_COMPILER, callback, override=True)
        try:
            yield
        finally:
            ffi.register_global_func(_CUDA_COMPILER, theirs, override=True)

    @contextmanager
    def source_only(self) -> Iterator[None]:
        """Apache TVM obeys the variable. The reference always compiles where it has a GPU."""
        was_set = SOURCE_ONLY in os.environ
        os.environ.setdefault(SOURCE_ONLY, "1")
        try:
            with self.compiling_cuda_with(lambda *_: b"// not compiled"):
                yield
        finally:
            if not was_set:
                del os.environ[SOURCE_ONLY]

    def target(self, target: ir.Target) -> Node:
        spec = {"kind": "cuda", "arch": target.arch} if target.kind == "cuda" else "llvm"
        return self.package.target.Target(spec)


class ApacheTvm(TvmEngine):
    dialect, title = APACHE_TVM, "Apache TVM"
    install = 'pip install "apache-tvm>=0.26,<0.28"'
    languages = re.compile(
        r"tvm\.(script\.tirx|tirx\.script)(\.tile|\.builder)?|tvm\.script\.ir"
        r"|tirx_kernels\.tirx_lite"
    )

    def supports(self, version: str) -> bool:
        return ".".join(version.split(".")[:2]) in SUPPORTED

    @property
    def has_ptx_table(self) -> bool:
        return not self.version.startswith("0.26")

    def recovering(self) -> AbstractContextManager[None]:
        from tirx.engines.tvm.recovery import recovering

        return recovering(self)

    @property
    def statement_class(self) -> Any:
        return self.package.tirx.Stmt

    @property
    def passes(self) -> Any:
        return self.package.transform

    def instrument(self, cls: type) -> Any:
        return self.package.ir.instrument.pass_instrument(cls)

    def compile(self, module: Node, target: ir.Target, is_schedulable: bool) -> Node:
        pipeline = "default" if is_schedulable else "tirx"
        with self.target(target) as theirs:
            return self.package.compile(module, target=theirs, tir_pipeline=pipeline).mod

    def marker(self, name: str) -> Node:
        tirx = self.package.tirx
        return tirx.Evaluate(tirx.call_extern("int32", name))


class Reference(TvmEngine):
    dialect, title = REFERENCE, "apache-tvm-tirx"
    install = "pip install --pre apache-tvm-tirx"
    languages = re.compile(r"tvm_tirx(\.tirx)?\.script\.tirx")

    @property
    def statement_class(self) -> Any:
        return self.package.ir.Stmt

    @property
    def passes(self) -> Any:
        return import_module("tvm_tirx.ir.transform")

    def instrument(self, cls: type) -> Any:
        return self.passes.pass_instrument(cls)

    def compile(self, module: Node, target: ir.Target, is_schedulable: bool) -> Node:
        return self.package.tirx.compile(module, target=self.target(target)).mod

    def marker(self, name: str) -> Node:
        script = import_module("tvm_tirx.script").tirx
        return self.package.ir.Evaluate(script.call_extern(name, ty="int32"))
