"""Runs a program of TVM's on a GPU, through TVM's own runtime and host code."""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from tirx import ir
from tirx.backend.cuda import wheels
from tirx.backend.cuda.devices import Gpu, Stopwatch
from tirx.backend.cuda.runtime import aligned_map
from tirx.diagnostics import TirxError, error
from tirx.driver.arguments import bind, require_count, shared_as
from tirx.driver.arrays import address, is_array, is_on_gpu
from tirx.driver.dlpack import GpuArray, exported, gpu_index, is_torch, shared
from tirx.driver.gpu import copied_to_gpu, encode_tiling, on_stream
from tirx.engines.tvm import nodes
from tirx.engines.tvm.arguments import adapted
from tirx.engines.tvm.engine import TvmEngine
from tirx.engines.tvm.lowering import Lowering
from tirx.engines.tvm.model import Model
from tirx.engines.tvm.nodes import Node
from tirx.sim.ptx.parameters import merged
from tirx.sim.ptx.tensor_maps import TensorMap


def _load_cuda_runtime(engine: TvmEngine) -> None:
    """TVM's import passes over it where `libcudart` is only in a wheel."""
    if not sys.modules["tvm_ffi"].get_global_func("device_api.cuda", allow_missing=True):
        try:
            ctypes.CDLL(str(wheels.runtime_library()))
            ctypes.CDLL(str(engine.cuda_runtime))
        except OSError as problem:
            message = f"this build of {engine.title} cannot run kernels: {problem}"
            raise error("no-engine", message) from None


class RuntimeProgram:
    """`cubin` gives the code, for arrays that may be the same or for ones that may not."""

    def __init__(self, lowering: Lowering, model: Model, cubin: Callable[[bool], bytes]) -> None:
        self._lowering, self._model, self._cubin = lowering, model, cubin
        self._entry = model.module.entry
        self._theirs = nodes.functions_of(lowering.stages[0].module)[self._entry.name]
        self._has_pointers = any(isinstance(p.ty, ir.PointerType) for p in self._entry.params)
        self._functions: dict[bool, Node] = {}
        self._gpus: dict[tuple[int | None, ...], Gpu] = {}  # by where each tensor is

    def _function(self, may_alias: bool) -> Node:
        if may_alias not in self._functions:
            engine = self._lowering.engine
            _load_cuda_runtime(engine)
            with engine.compiling_cuda_with(lambda *_: self._cubin(may_alias)):
                built = self._lowering.rebuilt()
            self._functions[may_alias] = built[str(nodes.attribute(self._theirs, "global_symbol"))]
        return self._functions[may_alias]

    def repeat(self, args: Sequence[Any]) -> bool:
        """Start a call on its tensors as they are: TVM checks them, and finds their stream."""
        tensors = _known_to_tvm(args)
        gpu = self._gpus.get(tuple(map(gpu_index, tensors)))
        if gpu is None or _overlap(tensors):
            return False
        try:
            with gpu:
                self._call(self._function(may_alias=False), args)
        except TirxError as problem:
            if problem.diagnostics[0].code == "bad-argument":  # which `run` has better words for
                return False
            raise
        return True

    def run(self, gpu: Gpu, args: Sequence[Any], waits: bool) -> float:
        """The kernels' seconds, if they are waited for."""
        entry, ffi = self._entry, sys.modules["tvm_ffi"]
        given = self._checked(args)
        arrays = [shared(each.array) if isinstance(each, TensorMap) else each for each in given]
        buffers = merged([("", each) for each in arrays if isinstance(each, np.ndarray)])
        addresses = [address(each) for each in arrays if is_array(each)]
        function = self._function(may_alias=len(set(addresses)) < len(addresses))
        waits, stopwatch = waits or bool(buffers), Stopwatch()
        with (
            on_stream(gpu, arrays, entry.name, entry.loc) as stream,
            copied_to_gpu(buffers, stream) as copies,
            ffi.use_raw_stream(ffi.device("cuda", gpu.index), stream),
        ):
            moved = {
                id(array): GpuArray(
                    copy + address(array) - buffer.start,
                    *(array.shape, array.strides, array.dtype, gpu.index),
                )
                for buffer, copy in zip(buffers, copies, strict=True)
                for _, array in buffer.arrays
            }
            passed = [
                _passed(param, each, moved.get(id(array), array))
                for param, each, array in zip(self._theirs.params, given, arrays, strict=True)
            ]
            with stopwatch.timing(stream) if waits else nullcontext():
                self._call(function, passed)
        if (tensors := _known_to_tvm(args)) and not buffers and not self._has_pointers:
            self._gpus[tuple(map(gpu_index, tensors))] = gpu
        return stopwatch.seconds if waits else math.nan

    def _checked(self, args: Sequence[Any]) -> list[Any]:
        """With each tensor as an array. A function that takes a pointer is left to TVM's checks."""
        require_count(self._entry, args)
        params, given = self._entry.params, adapted(self._model, args)
        if not self._has_pointers:
            bind(self._model.module, given)
        return [
            shared_as(param, arg) if is_array(arg) else arg
            for param, arg in zip(params, given, strict=True)
        ]

    def _call(self, function: Node, passed: Sequence[Any]) -> None:
        try:
            function(*passed)
        except TirxError:
            raise
        except Exception as problem:
            code = "bad-argument" if isinstance(problem, TypeError | ValueError) else "gpu-error"
            said = str(problem).partition("// func_name")[0].strip()  # the rest is all its CUDA
            message = f"{self._lowering.engine.title} could not run `{self._entry.name}`: {said}"
            raise error(code, message) from None


def _known_to_tvm(args: Sequence[Any]) -> list[Any]:
    """The tensors, if all are PyTorch's or all its own, and the rest are plain numbers."""
    tensors = [arg for arg in args if not isinstance(arg, int | float)]
    own = sys.modules["tvm_ffi"].Tensor
    is_known = all(map(is_torch, tensors)) or all(isinstance(each, own) for each in tensors)
    return tensors if is_known else []


def _overlap(tensors: list[Any]) -> bool:
    """TVM does not look for that."""
    spans = sorted((each.data_ptr(), each.numel() * each.dtype.itemsize) for each in tensors)
    return any(start + size > following for (start, size), (following, _) in pairwise(spans))


def _passed(param: Node, given: Any, array: Any) -> Any:
    """An argument as TVM's function takes it. `array` is its array, on the GPU by now."""
    ffi = sys.modules["tvm_ffi"]
    if isinstance(given, TensorMap):
        return ctypes.cast(aligned_map(encode_tiling(given.tiling, array.address)), ctypes.c_void_p)
    if not is_on_gpu(array):
        return given.item() if isinstance(given, np.generic) else given
    if not nodes.is_tensor(param):
        return ctypes.c_void_p(array.address)
    declared = ffi.dtype(nodes.dtype_name(param.ty))
    if declared.bits < 8 and array.dtype == np.uint8 and array.ndim:  # several to a byte
        each = 8 // declared.bits
        shape = (*array.shape[:-1], array.shape[-1] * each)
        array = replace(array, shape=shape, strides=(*(n * each for n in array.strides[:-1]), 1))
    is_bytes = array.dtype == np.uint8 and declared.bits <= 8
    dtype = declared if is_bytes else ffi.dtype(array.dtype.name)
    return ffi.from_dlpack(exported(array, (dtype.type_code, dtype.bits, dtype.lanes)))
