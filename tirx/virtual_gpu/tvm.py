"""Apache TVM and the reference on the simulated GPU.

Their own CUDA runtime and host code run as they are, on our driver. What changes is that their
kernels are compiled to PTX, which the simulator runs, with notes that lead back to the source.
"""

import json
import math
import os
import shlex
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from tirx import ir
from tirx.backend.cuda import driver, wheels
from tirx.diagnostics import TirxError
from tirx.engines import engine_for
from tirx.engines.tvm import listings, nodes
from tirx.engines.tvm.architecture import lacking, needs_of
from tirx.engines.tvm.cuda_source import DIALECT, compile_generated
from tirx.engines.tvm.engine import SOURCE_ONLY, TvmEngine
from tirx.engines.tvm.lowering import DISPATCHER, place_at_call
from tirx.engines.tvm.nodes import Node
from tirx.script.dialects import APACHE_TVM, REFERENCE
from tirx.virtual_gpu import refusals, shared_library
from tirx.virtual_gpu.device import NO_TIME, VirtualGpu
from tirx.virtual_gpu.notes import Named, Notes

_BUILD = "target.build.cuda"
_ONE_BUILD = threading.RLock()  # all threads share the compiler that a build registers


def _engine(module: ModuleType) -> TvmEngine:
    is_reference = module.__name__.partition(".")[0] == REFERENCE.engine
    engine = engine_for(REFERENCE if is_reference else APACHE_TVM)
    assert isinstance(engine, TvmEngine)
    return engine


def load_runtime(base: ModuleType) -> None:
    """Before the package can load its CUDA runtime itself, and bind it to NVIDIA's."""
    engine = _engine(base)
    if not shared_library.is_possible() or not engine.cuda_runtime.exists():
        hint = "it needs the Linux wheel; elsewhere use a container, or `tirx.run`"
        raise refusals.refusal(f"cannot be used by this build of {engine.title}", hint)
    needed = [driver.LIBRARY, str(wheels.runtime_library()), str(engine.cuda_runtime)]
    shared_library.load("libtirx_tvm.so", {}, needed)


def adapt(gpu: VirtualGpu, package: ModuleType) -> None:
    engine, ffi = _engine(package), sys.modules["tvm_ffi"]
    generate = ffi.get_global_func(_BUILD)
    ffi.register_global_func(_BUILD, partial(_build, gpu, engine, generate), override=True)
    for kind in ("CUDAError", "InternalError", "RuntimeError", TirxError.__name__):
        usual = ffi.core.ERROR_NAME_TO_TYPE.get(kind, RuntimeError)
        ffi.core.ERROR_NAME_TO_TYPE[kind] = _with_reason(gpu, usual)
    if engine.dialect is APACHE_TVM:
        _place_tile_calls(engine)
        _without_times(gpu, package.runtime.module)
        if gpu.runs_anything:
            package.tirx.build = partial(_for_hopper_if_needed, engine, package.tirx.build)


def _for_hopper_if_needed(
    engine: TvmEngine, build: Callable[..., Node], mod: Node, target: Node = None, *a: Any, **k: Any
) -> Node:
    """The GPU says that it is a Blackwell, and TVM would lower tile calls to suit that."""
    module = mod if nodes.kind(mod) == "IRModule" else engine.package.IRModule.from_expr(mod)
    if not needs_of(engine, module).is_for_hopper:
        return build(mod, target, *a, **k)
    with engine.target(ir.Target("cuda", "sm_90a")) as hopper:
        return build(mod, hopper, *a, **k)


def _with_reason(gpu: VirtualGpu, usual: type[Exception]) -> type:
    """In place of the error that TVM makes of a status, this gives the reason for that status."""

    class Reason(Exception):
        def __new__(cls, message: str) -> Any:
            return gpu.take_error() or usual(message)

    return Reason


@contextmanager
def _keeping_errors(gpu: VirtualGpu) -> Iterator[None]:
    """For Python that TVM calls. Only the text of an error gets through its C++."""
    try:
        yield
    except TirxError as problem:
        gpu.hold_error(problem)
        raise


def _place_tile_calls(engine: TvmEngine) -> None:
    dispatcher: Any = import_module(DISPATCHER)
    theirs = dispatcher.run_dispatch

    def dispatch(call: Node, context: Node) -> Node:
        place_at_call(engine, made := theirs(call, context), call, context)
        return made

    dispatcher.run_dispatch = dispatch


def _without_times(gpu: VirtualGpu, runtime: Any) -> None:
    theirs = runtime.Module.time_evaluator

    def time_evaluator(
        self: Node, func_name: str, dev: Node, number: int = 10, repeat: int = 1, *a: Any, **k: Any
    ) -> Any:
        if dev.type != "cuda":
            return theirs(self, func_name, dev, number, repeat, *a, **k)

        def evaluate(*args: Any) -> Any:
            self[func_name](*args)
            gpu.reporter.note(NO_TIME)
            return runtime.BenchmarkResult((math.nan,) * repeat)

        return evaluate

    runtime.Module.time_evaluator = time_evaluator


def _build(
    gpu: VirtualGpu, engine: TvmEngine, generate: Callable[..., Node], module: Node, target: Node
) -> Node:
    @_keeping_errors(gpu)
    def compile_to_ptx(code: str, config: str = "") -> bytes:
        if "<nvshmem" in code:
            raise refusals.cannot_run("NVSHMEM")
        with engine.source_only():
            source = listings.generated(engine, code, module, target)
        arch, flags = _settings(engine, config)
        if gpu.runs_anything:
            lines = source.lines
            able = (each for each in (arch, "sm_90a", "sm_100a") if not any(lacking(lines, each)))
            arch = next(able, arch)
        dialect = replace(DIALECT, flags=(*DIALECT.flags, "--device-int128", *flags))
        ptx = compile_generated(source, ir.Target("cuda", arch), dialect).ptx
        return _notes(engine, module, source.origins).attached_to(ptx).encode()

    with _ONE_BUILD, _keeping_errors(gpu):
        if SOURCE_ONLY in os.environ:
            return generate(module, target)
        with engine.compiling_cuda_with(compile_to_ptx):
            return generate(module, target)


def _settings(engine: TvmEngine, config: str) -> tuple[str, list[str]]:
    """The architecture, and the options for NVRTC, that its own compiler would use."""
    if config:
        settings = json.loads(config)["cuda"]
        return settings["arch"], list(settings["nvrtc"])
    version = import_module("tvm.support.nvcc").get_target_compute_version()
    extra = shlex.split(os.environ.get("TVM_CUDA_NVRTC_EXTRA_OPTS", ""))
    return f"sm_{version.replace('.', '')}", ["--use_fast_math", *extra]


def _notes(engine: TvmEngine, module: Node, origins: list[Any]) -> Notes:
    notes = Notes(origins)
    for name, function in nodes.functions_of(module).items():
        symbol = str(nodes.attribute(function, "global_symbol") or name)
        notes.params[symbol] = list(map(_named, function.params))
        declared = map(nodes.declared_tensor, nodes.find(function, engine.statement_class))
        shared = [_named(each) for each in declared if each is not None]
        notes.shared[symbol] = {key: t for t in shared[::-1] for key in (t[0], f"{t[0]}_ptr")}
    return notes


def _named(var: Node) -> Named:
    itemsize = 1
    with suppress(AttributeError, ValueError):  # a tensor map has no elements
        element = var.ty.element_type if nodes.kind(var.ty) == "PointerType" else var.ty
        itemsize = sys.modules["tvm_ffi"].dtype(nodes.dtype_name(element)).itemsize
    return nodes.name_of(var).removesuffix("_ptr"), max(itemsize, 1)
