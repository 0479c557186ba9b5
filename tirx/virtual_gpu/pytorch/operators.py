"""Runs each of PyTorch's operators on the CPU, and puts its result where a GPU would have."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from functools import cache, reduce
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tirx.driver import dlpack
from tirx.virtual_gpu import refusals
from tirx.virtual_gpu.memory import LARGEST_POISONED
from tirx.virtual_gpu.pytorch.storages import Storages, device_address, is_on_gpu, storage_of

CUDA = torch.device("cuda", 0)
IS_ON_GPU = ContextVar("is_on_gpu", default=False)  # the call that is being handled

_UNWRITTEN = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
_MMA_DEPTH = 16
_PRODUCTS = ("matmul", "mm", "bmm")
# With the pointwise operators, those that are sure to refuse tensors on two devices.
_ON_ONE_DEVICE = (*_PRODUCTS, "addmm", "linear", "einsum", "cat", "stack", "equal", "allclose")

_tensor: Any = Tensor  # its properties reach a mode as their `__get__`
_ANSWERS: dict[Any, object] = {
    _tensor.device.__get__: CUDA,
    _tensor.is_cuda.__get__: True,
    _tensor.is_cpu.__get__: False,
    Tensor.get_device: 0,
    Tensor.__dlpack_device__: (torch.utils.dlpack.DLDeviceType(dlpack.CUDA), 0),
    Tensor.record_stream: None,
}


def means_gpu(device: object) -> bool:
    """For anything that PyTorch takes as a device."""
    if isinstance(device, str | torch.device):
        named = torch.device(device)
        device = (named.index or 0) if named.type == "cuda" else None
    if type(device) is int:
        refusals.require_only_gpu(device)
    return type(device) is int


def tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list) and value and not isinstance(value[0], int | float):
        for each in value:
            yield from tensors_in(each)


@cache
def _needs_one_device(name: str) -> bool:
    operator = getattr(torch.ops.aten, name, None)
    overloads = [getattr(operator, each) for each in getattr(operator, "overloads", tuple)()]
    is_pointwise = any(torch.Tag.pointwise in each.tags for each in overloads)
    return name in _ON_ONE_DEVICE or (is_pointwise and name != "copy")


class GpuMode(TorchFunctionMode):
    """While it handles a call, PyTorch turns it off. So all that is inside sees CPU tensors."""

    def __init__(self, storages: Storages) -> None:
        super().__init__()
        self.storages = storages
        self._own: dict[Any, Callable[..., Any]] = {
            Tensor.to: self._to,
            Tensor.cuda: self._cuda,
            Tensor.cpu: lambda tensor, **options: self._to(tensor, "cpu", **options),
            Tensor.type_as: self._to,
            Tensor.pin_memory: lambda tensor, *_: tensor.clone(),
            torch.device: _device,
            torch._C._nn._parse_to: _parse_to,
        }

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in self._own:
            return self._own[func](*args, **kwargs)
        if args and isinstance(args[0], Tensor) and is_on_gpu(args[0]):
            if func in _ANSWERS:
                return _ANSWERS[func]
            if func in _ON_GPU:
                return _ON_GPU[func](*args, **kwargs)
        return self.call(func, args, kwargs)

    def call(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        inputs = [t for each in (*args, *kwargs.values()) for t in tensors_in(each)]
        name, sides = getattr(func, "__name__", ""), list(map(is_on_gpu, inputs))
        on_gpu, is_placed = any(sides), kwargs.get("device") is not None
        if on_gpu and not all(sides) and _needs_one_device(name.strip("_")):
            if any(tensor.ndim and not side for tensor, side in zip(inputs, sides, strict=True)):
                raise RuntimeError(f"`{name}` needs its tensors on one device, not cuda:0 and cpu")
        if is_placed and (on_gpu := means_gpu(kwargs["device"])):
            kwargs = {**kwargs, "device": "cpu"}
        if kwargs.get("pin_memory"):
            kwargs = {**kwargs, "pin_memory": False}
        outer = IS_ON_GPU.set(on_gpu)
        try:
            is_product = on_gpu and name.strip("_") in _PRODUCTS and set(kwargs) <= {"out_dtype"}
            result = (
                _product(func, *args, *kwargs.values()) if is_product else func(*args, **kwargs)
            )
        finally:
            IS_ON_GPU.reset(outer)
        if is_placed and name in ("as_tensor", "asarray") and is_on_gpu(result) != on_gpu:
            result = result.clone()  # it may share memory with what it was given
        if on_gpu:
            given = [storage_of(each) for each in inputs]
            for tensor in tensors_in(result):
                if not any((storage := storage_of(tensor)) is each for each in [None, *given]):
                    self.storages.mark(storage)
            if name in _UNWRITTEN and storage_of(result).nbytes() <= LARGEST_POISONED:
                storage_of(result).fill_(1 if result.dtype == torch.bool else 0xFF)
        return result

    def _cuda(self, tensor: Tensor, device: object = None, *args: Any, **options: Any) -> Tensor:
        return self._to(tensor, CUDA if device is None else device, None, *args, **options)

    def _to(self, tensor: Tensor, *args: Any, **options: Any) -> Tensor:
        place = options.get("device", options.get("other", args[0] if args else None))
        if place is None or isinstance(place, torch.dtype):
            on_gpu = is_on_gpu(tensor)
        elif isinstance(place, Tensor):
            on_gpu = is_on_gpu(place)
        elif on_gpu := means_gpu(place):
            args, options = _on_cpu(args, options)
        moved: Tensor = tensor.to(*args, **options)
        if on_gpu != is_on_gpu(tensor) and storage_of(moved) is storage_of(tensor):
            moved = moved.clone()
        if on_gpu:
            self.storages.mark(storage_of(moved))
        return moved


def _product(func: Callable[..., Tensor], a: Tensor, b: Tensor, *rest: Any) -> Tensor:
    """cuBLAS uses the tensor cores, so 16-bit floats are summed as the simulated ones sum them.

    Tests count on that: some allow less than the last place between their kernel and cuBLAS.
    """
    is_narrow = a.dtype in (torch.float16, torch.bfloat16) and a.dtype == getattr(b, "dtype", None)
    if not is_narrow or not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        return func(a, b, *rest)
    steps = a.float().split(_MMA_DEPTH, -1), b.float().split(_MMA_DEPTH, -min(b.ndim, 2))
    total: Tensor = reduce(torch.add, map(func, *steps))
    return total.to(rest[0] if rest else a.dtype)


def _on_cpu(args: tuple[Any, ...], options: dict[str, Any]) -> tuple[tuple[Any, ...], Any]:
    if "device" in options:
        return args, {**options, "device": "cpu"}
    return ("cpu", *args[1:]), options


def _device(*args: Any, **options: Any) -> torch.device:
    is_index = len(args) == 1 and type(args[0]) is int
    return torch.device("cuda", *args) if is_index else torch.device(*args, **options)


def _parse_to(*args: Any, **options: Any) -> Any:
    """For `Module.to`."""
    if args and type(args[0]) is int:
        args = (_device(args[0]), *args[1:])
    device, *rest = torch._C._nn._parse_to(*args, **options)
    return CUDA if args and isinstance(args[0], Tensor) and is_on_gpu(args[0]) else device, *rest


def _numpy(tensor: Tensor, *args: Any, force: bool = False, **options: Any) -> Any:
    if not force:
        raise TypeError("a tensor on cuda:0 cannot become a NumPy array; call `.cpu()` first")
    return tensor.detach().clone().numpy(force=True)


# What these do for a tensor on the GPU.
_ON_GPU: dict[Any, Callable[..., Any]] = {
    Tensor.data_ptr: lambda tensor: device_address(tensor, tensor.data_ptr()),
    Tensor.numpy: _numpy,
    Tensor.__array__: _numpy,
    Tensor.__dlpack__: lambda tensor, stream=None, **options: tensor.__dlpack__(**options),
    Tensor.__repr__: lambda tensor, **options: (
        f"{Tensor.__repr__(tensor, **options)[:-1]}, device='{CUDA}')"
    ),
}
