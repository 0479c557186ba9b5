"""A tensor is on the simulated GPU if its storage is marked, so all its views are there with it.

The bytes stay where PyTorch's CPU operators can reach them. What leaves PyTorch, as a pointer or
through DLPack, is their address on the simulated GPU.
"""

import os
from collections.abc import Callable
from typing import Any

import torch
from wrapt import register_post_import_hook

from tirx.driver import dlpack
from tirx.virtual_gpu.memory import Block, DeviceMemory

_MARK = "_on_simulated_gpu"
_host_address = torch._C.StorageBase.data_ptr


class _Window:
    """Where a storage is on the GPU. It gets its address when that is first asked for."""

    def __init__(self, memory: DeviceMemory, borrowed: int = 0) -> None:
        self._memory, self._borrowed, self._own = memory, borrowed, 0

    def address(self, storage: Any) -> int:
        if self._borrowed or not storage.nbytes():
            return self._borrowed
        block = Block(_host_address(storage), storage.nbytes())
        if self._memory.blocks.get(self._own) != block:  # it is new, or has been resized
            self._memory.free(self._own)
            self._own = self._memory.map(block)
        return self._own

    def __del__(self) -> None:
        self._memory.free(self._own)


def storage_of(tensor: torch.Tensor) -> Any:
    """None for one that has none, such as a sparse tensor."""
    with torch._C.DisableTorchFunction():
        try:
            return tensor.untyped_storage()
        except RuntimeError:
            return None


def is_on_gpu(tensor: torch.Tensor) -> bool:
    return hasattr(storage_of(tensor), _MARK)


class Storages:
    def __init__(self, memory: DeviceMemory) -> None:
        self._memory = memory

    def mark(self, storage: Any) -> Any:
        if storage is not None and not hasattr(storage, _MARK):
            setattr(storage, _MARK, _Window(self._memory))
        return storage

    def install(self) -> None:
        core: Any = torch._C
        for name in ("_to_dlpack", "_to_dlpack_versioned"):
            if hasattr(core, name):
                setattr(core, name, _exporting(getattr(core, name)))
        torch.to_dlpack = torch.utils.dlpack.to_dlpack = core._to_dlpack
        core._from_dlpack = self._importing(core._from_dlpack)
        # These take a tensor in C++, where it would be on the CPU.
        os.environ["TVM_FFI_DISABLE_TORCH_C_DLPACK"] = "1"
        register_post_import_hook(_without_extension, "tvm_ffi._optional_torch_c_dlpack")
        if "__dlpack_c_exchange_api__" in vars(torch.Tensor):
            del torch.Tensor.__dlpack_c_exchange_api__
        torch.UntypedStorage.data_ptr = storage_address
        torch.UntypedStorage.cpu = lambda each: each.clone() if hasattr(each, _MARK) else each
        torch.serialization.register_package(
            5,  # before the CPU's
            lambda storage: "cuda:0" if hasattr(storage, _MARK) else None,
            lambda storage, place: self.mark(storage) if place.startswith("cuda") else None,
        )

    def _importing(self, theirs: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
        def from_dlpack(capsule: object) -> torch.Tensor:
            described, _ = dlpack.opened(capsule)
            if described.device_type != dlpack.CUDA:
                return theirs(capsule)
            address = (described.data or 0) + described.byte_offset
            described.data, described.byte_offset = self._memory.on_host(address), 0
            described.device_type = dlpack.CPU
            tensor = theirs(capsule)
            # A producer may hand out one description each time, so it is left as it came.
            described.data, described.device_type = address, dlpack.CUDA
            setattr(storage_of(tensor), _MARK, _Window(self._memory, address))
            return tensor

        return from_dlpack


def _without_extension(module: Any) -> None:
    module.load_torch_c_dlpack_extension = lambda: None  # Relax calls it whatever the variable says


def storage_address(storage: Any) -> int:
    window = getattr(storage, _MARK, None)
    return int(window.address(storage) if window else _host_address(storage))


def device_address(tensor: torch.Tensor, on_host: int) -> int:
    storage = storage_of(tensor)
    return on_host and on_host - int(_host_address(storage)) + storage_address(storage)


def _exporting(theirs: Callable[..., object]) -> Callable[..., object]:
    def to_dlpack(tensor: torch.Tensor, **keywords: Any) -> object:
        wanted = keywords.get("dl_device")
        if not is_on_gpu(tensor):
            return theirs(tensor, **keywords)
        with torch._C.DisableTorchFunction():
            if wanted and wanted[0] == dlpack.CPU:
                return theirs(tensor.clone())
            described, _ = dlpack.opened(capsule := theirs(tensor))
        described.data = device_address(tensor, described.data or 0)
        described.device_type = dlpack.CUDA
        return capsule

    return to_dlpack
