"""Turns the mode on where PyTorch would run the user's code without it."""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._device import DeviceContext, _device_constructors

from tirx.virtual_gpu.pytorch.operators import IS_ON_GPU, GpuMode, tensors_in
from tirx.virtual_gpu.pytorch.storages import storage_of

Function = Callable[..., Any]


def install(mode: GpuMode) -> None:
    torch._C._push_on_torch_function_stack(mode)
    thread: Any = threading.Thread
    thread._bootstrap_inner = _in_mode(mode, thread._bootstrap_inner)
    _default_devices(mode)
    _backward_functions(mode)
    _custom_operators(mode)


def _in_mode(mode: GpuMode, function: Function) -> Function:
    def call(*args: Any, **keywords: Any) -> Any:
        with mode:
            return function(*args, **keywords)

    return call


def _default_devices(mode: GpuMode) -> None:
    """`with torch.device(...)` is a mode too, and puts itself under ours."""
    theirs = DeviceContext.__torch_function__

    def fill_in(default: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _device_constructors() and (kwargs or {}).get("device") is None:
            return mode.call(func, args, {**(kwargs or {}), "device": default.device})
        return theirs(default, func, types, args, kwargs)

    DeviceContext.__torch_function__ = fill_in


def _backward_functions(mode: GpuMode) -> None:
    def with_gradients_placed(apply: Function) -> Function:
        def backward(node: object, *gradients: Any) -> Any:
            for gradient in tensors_in(gradients) if IS_ON_GPU.get() else ():
                mode.storages.mark(storage_of(gradient))
            return apply(node, *gradients)

        return backward

    node = torch.autograd.function.BackwardCFunction
    for name in vars(node).keys() & {"apply", "apply_boxed"}:
        setattr(node, name, with_gradients_placed(_in_mode(mode, getattr(node, name))))


def _custom_operators(mode: GpuMode) -> None:
    """The dispatcher sees only CPU tensors, so what it calls for those chooses the kernel."""
    register = torch.library.Library.impl

    def impl(library: Any, name: Any, fn: Function, dispatch_key: str = "", **options: Any) -> Any:
        key = dispatch_key or library.dispatch_key
        if library.ns in ("aten", "prims") or fn is torch.library.fallthrough_kernel:
            return register(library, name, fn, dispatch_key, **options)
        if key not in ("CPU", "CUDA"):
            is_backend = key == "CompositeExplicitAutograd"
            return register(library, name, _in_mode(mode, fn) if is_backend else fn, key, **options)
        kernels = vars(library).setdefault("_kernels_by_device", {}).setdefault(name, {})
        is_first, kernels[key] = not kernels, _in_mode(mode, fn)

        def choose(*args: Any, **keywords: Any) -> Any:
            if (device := "CUDA" if IS_ON_GPU.get() else "CPU") not in kernels:
                raise NotImplementedError(f"`{library.ns}::{name}` has no kernel for {device}")
            return kernels[device](*args, **keywords)

        return register(library, name, choose, "CPU", **options) if is_first else None

    torch.library.Library.impl = impl
