"""A stand-in for the driver that runs nothing, and keeps what it is asked to do."""

import ctypes
from types import SimpleNamespace

from cuda.bindings import driver as real_driver

from tirx.backend.cuda import runtime


class WatchedDriver:
    """`sizes` is the bytes of each parameter. A map that it makes is 128 bytes of its number."""

    def __init__(self, monkeypatch, sizes):
        self.sizes, self.images, self.maps, self.allowed = sizes, [], [], {}
        self.refusals = []  # the assembler's words, for the next images
        self.status = real_driver.CUresult.CUDA_SUCCESS  # of a launch
        monkeypatch.setattr(runtime, "_driver", lambda: self)

    def __getattr__(self, name):
        return getattr(real_driver, name)

    def cuModuleLoadDataEx(self, image, count, options, values):
        self.images.append(image)
        if self.refusals:
            words = self.refusals.pop(0).encode()
            values[0][: len(words)] = words
            return real_driver.CUresult.CUDA_ERROR_INVALID_PTX, None
        return 0, None

    def cuModuleUnload(self, module):
        return (0,)

    def cuModuleGetFunction(self, module, name):
        return 0, name

    def cuFuncSetAttribute(self, function, key, value):
        self.allowed[key.name.removeprefix("CU_FUNC_ATTRIBUTE_")] = value
        return (0,)

    def cuTensorMapEncodeTiled(self, *args):
        self.maps.append([[*map(int, arg)] if isinstance(arg, list) else int(arg) for arg in args])
        data = ctypes.create_string_buffer(bytes([len(self.maps)]) * 128)
        return 0, SimpleNamespace(getPtr=lambda: ctypes.addressof(data))

    def cuLaunchKernelEx(self, config, function, pointers, extra):
        clusters = [each.value.clusterDim for each in config.attrs]
        self.clusters = [(each.x, each.y, each.z) for each in clusters]
        places = (ctypes.c_void_p * len(self.sizes)).from_address(pointers)
        self.args = list(map(ctypes.string_at, places, self.sizes))
        return (self.status,)
