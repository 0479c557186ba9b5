import os
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from host_cuda import HostModule
from tirx.backend.cpu.compiler import find_compiler
from tirx.backend.cuda import nvrtc, runtime
from tirx.backend.cuda.runtime import find_cupy


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not find_cupy():
        pytest.skip("there is no GPU")
    # In CI a missing compiler fails these tests instead.
    has_compilers = find_compiler() and shutil.which("c++")
    if item.get_closest_marker("native") and not has_compilers and not os.environ.get("CI"):
        pytest.skip("there is no C and C++ compiler")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TIRX_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


class _HostArray:
    """Stands in for a CuPy array."""

    def __init__(self, array):
        self.get = array.copy
        self.array, self.nbytes = array, array.nbytes
        self.data = SimpleNamespace(ptr=array.ctypes.data)

    def set(self, array):
        self.array[...] = array

    def view(self, dtype):
        return _HostArray(self.array.view(dtype))


@pytest.fixture
def emulated_gpu(monkeypatch, tmp_path_factory):
    """A stand-in for CuPy and the driver, which runs the generated C++ on the host."""
    from cuda.bindings import driver as real_driver

    sources, real_compile = {}, nvrtc.compile_cuda

    def compile_cuda(source, *args, **options):
        binary = real_compile(source, *args, **options)
        sources[binary.cubin] = source.text + "\n"
        return binary

    def load(cubin, *options):
        return 0, HostModule(sources[cubin], tmp_path_factory.mktemp("cuda"))

    def launch(config, function, pointers, extra):
        grid = config.gridDimX, config.gridDimY, config.gridDimZ
        function(grid, (config.blockDimX, config.blockDimY, config.blockDimZ), pointers)
        return (0,)

    driver = SimpleNamespace(
        CUjit_option=real_driver.CUjit_option,
        CUlaunchConfig=real_driver.CUlaunchConfig,
        cuModuleLoadDataEx=load,
        cuModuleUnload=lambda module: (0,),
        cuModuleGetFunction=lambda module, name: (0, module.get_function(name.decode())),
        cuLaunchKernelEx=launch,
    )
    device = SimpleNamespace(id=0, compute_capability="80", synchronize=lambda: None)
    cuda = SimpleNamespace(
        is_available=lambda: True,
        Device=lambda: device,
        Event=lambda: SimpleNamespace(record=lambda: None, synchronize=lambda: None),
        get_current_stream=lambda: SimpleNamespace(ptr=0),
        get_elapsed_time=lambda start, stop: 2.0,
    )
    cupy = SimpleNamespace(
        cuda=cuda,
        array=lambda array: _HostArray(array.copy()),
        empty=lambda size, dtype: _HostArray(np.empty(size, dtype)),
    )
    monkeypatch.setattr(nvrtc, "compile_cuda", compile_cuda)
    monkeypatch.setattr(runtime, "_driver", lambda: driver)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    return device
