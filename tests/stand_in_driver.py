"""A stand-in for NVIDIA's driver, which our real launcher calls through ctypes.

Unlike the GPU of `tirx sim` it has several GPUs, takes CUBINs, and does a stream's work only when
that is waited for. It fails a test that launches in the wrong context or on another GPU's memory.
"""

import ctypes
from collections import defaultdict
from ctypes import c_float, c_int, c_void_p
from importlib import import_module
from types import SimpleNamespace

from wrapt import register_post_import_hook

from host_cuda import HostModule
from tirx.backend.cuda import driver, nvrtc
from tirx.backend.cuda.driver import DeviceAttribute, FunctionAttribute
from tirx.driver import dlpack
from tirx.sim.core.allocation import host_bytes
from tirx.virtual_gpu import shared_library
from tirx.virtual_gpu.chips import chip_for
from tirx.virtual_gpu.cuda_api import CudaApi, Functions, geometry_at
from tirx.virtual_gpu.device import VirtualGpu
from tirx.virtual_gpu.memory import is_on_device

_CONTEXTS = 1000  # a context's handle is this and its GPU's index


def put(place, kind, value):
    kind.from_address(place).value = value


class StandInDriver(CudaApi):
    def __init__(self, monkeypatch):
        super().__init__(VirtualGpu(chip_for(""), runs_anything=True))
        self.capabilities, self.version = [80, 80], 13000
        self.statuses = {}  # for the functions that are to fail
        self.refusals = []  # the assembler's words, for the next images
        self.images, self.maps, self.launches, self.allowed = [], [], [], {}
        self.waits, self.contexts = 0, []
        self.queues, self._events, self._homes = defaultdict(list), {}, {}
        self._sources, compile_cuda = {}, nvrtc.compile_cuda

        def remember(source, *args, **options):
            binary = compile_cuda(source, *args, **options)
            self._sources[binary.cubin] = source.text + "\n", binary.ptx
            return binary

        pointers = vars(self.functions())
        library = Functions({name: self._checked(name, each) for name, each in pointers.items()})
        monkeypatch.setattr(nvrtc, "compile_cuda", remember)
        monkeypatch.setattr(driver, "_installed", lambda: library)

    def _checked(self, name, function):
        """What goes wrong in the stand-in itself is raised, as C would swallow it."""

        def call(*args):
            status = self.statuses.get(name) or function(*args)
            if problem := self._gpu.take_error():
                raise problem
            return status

        return call

    def array(self, values, gpu=0):
        address = self._memory.allocate(values.nbytes)
        self._homes[address] = gpu
        memory = host_bytes(self._memory.on_host(address), values.nbytes)
        on_host = memory.view(values.dtype).reshape(values.shape)
        on_host[...] = values
        return DeviceTensor(address, on_host, gpu)

    def finish(self, stream=None):
        for each in list(self.queues) if stream is None else [stream]:
            while self.queues[each]:
                self.queues[each].pop(0)()

    @property
    def leaked(self):
        self.finish()
        return self._memory.blocks.keys() - self._homes.keys()

    def cuDriverGetVersion(self, version):
        put(version, c_int, self.version)

    def cuDeviceGet(self, device, index):
        put(device, c_int, range(len(self.capabilities))[index])

    def cuDeviceGetName(self, name, size, device):
        put(name, ctypes.c_char * size, b"Stand-in")

    def cuDeviceGetAttribute(self, value, attribute, device):
        digits = divmod(self.capabilities[device], 10)
        put(value, c_int, digits[attribute - DeviceAttribute.COMPUTE_CAPABILITY_MAJOR])

    def cuDevicePrimaryCtxRetain(self, context, device):
        put(context, c_void_p, _CONTEXTS + device)

    def cuCtxGetCurrent(self, context):
        put(context, c_void_p, _CONTEXTS + self.contexts[-1] if self.contexts else 0)

    def cuCtxGetDevice(self, device):
        put(device, c_int, self.contexts[-1])

    def cuCtxPushCurrent_v2(self, context):
        self.contexts.append(context - _CONTEXTS)

    def cuCtxPopCurrent_v2(self, context):
        self.contexts.pop()

    cudaGetDevice = cuCtxGetDevice

    def cudaSetDevice(self, device):
        self.contexts[-1:] = [device]

    def cudaMemcpyAsync(self, to, source, size, kind, stream):
        self.cuMemcpyAsync(to, source, size, stream)

    def cuModuleLoadData(self, module, image):
        self.cuModuleLoadDataEx(module, image, 0, 0, 0)

    def serve_tvm(self, **replaced):
        """TVM, which has yet to be imported, gets this as its driver."""
        self._for_tvm = vars(self.functions()) | replaced
        shared_library.load(driver.LIBRARY, self._for_tvm)
        register_post_import_hook(import_module("tirx.virtual_gpu.tvm").load_runtime, "tvm.base")

    def cuMemFreeAsync(self, address, stream):
        self.queues[stream].append(lambda: self._memory.free(address))

    def cuMemcpyAsync(self, to, source, size, stream):
        assert self.contexts
        if is_on_device(to) and is_on_device(source):
            self.queues[stream].append(lambda: CudaApi.cuMemcpyAsync(self, to, source, size))
        else:  # with memory that is not pinned, the driver waits
            self.finish(stream)
            super().cuMemcpyAsync(to, source, size)

    def cuStreamSynchronize(self, stream):
        self.waits += 1
        self.finish(stream)

    def cuEventRecord(self, event, stream):
        self._events[event] = stream, len(self.launches)

    def cuEventSynchronize(self, event):
        self.cuStreamSynchronize(self._events[event][0])

    def cuStreamWaitEvent(self, stream, event, flags):
        other = self.queues[self._events[event][0]]
        before = list(other)

        def wait():
            while other and other[0] in before:
                other.pop(0)()

        self.queues[stream].append(wait)

    def cuEventElapsedTime(self, milliseconds, start, stop):
        """Each launch takes 2 ms."""
        put(milliseconds, c_float, 2 * (self._events[stop][1] - self._events[start][1]))

    def cuModuleLoadDataEx(self, module, image, count, options, values):
        found = (c for c in self._sources if _starts_with(image, c))
        source, ptx = self._sources.get(next(found, None)) or ("", ctypes.string_at(image).decode())
        self.images.append(ptx)
        if self.refusals:
            put(c_void_p.from_address(values).value, ctypes.c_char * 99, self.refusals.pop(0))
            return 218
        text = ctypes.create_string_buffer(ptx.encode())
        super().cuModuleLoadData(module, ctypes.addressof(text))
        loaded = self._modules[c_void_p.from_address(module).value]
        loaded.gpu, loaded.source = self.contexts[-1], source

    def cuFuncSetAttribute(self, function, attribute, value):
        self.allowed[FunctionAttribute(attribute).name] = value

    def cuTensorMapEncodeTiled(self, place, kind, rank, address, dims, strides, box, steps, *modes):
        sizes = [(ctypes.c_uint64, dims, rank), (ctypes.c_uint64, strides, rank - 1)]
        sizes += [(ctypes.c_uint32, box, rank), (ctypes.c_uint32, steps, rank)]
        lists = [list((each * n).from_address(at)) for each, at, n in sizes]
        assert place % 64 == 0
        self.maps.append([kind, rank, address, *lists, *modes])
        ctypes.memset(place, len(self.maps), 128)

    def cuLaunchKernelEx(self, config, function, pointers, extra):
        kernel, stream = self._kernels[function], driver.LaunchConfig.from_address(config).stream
        args, geometry, gpu = (
            kernel.read_arguments(pointers),
            geometry_at(config),
            self.contexts[-1],
        )
        assert kernel.module.gpu == gpu
        assert all(self._homes.get(int.from_bytes(arg, "little"), gpu) == gpu for arg in args)
        launch = SimpleNamespace(args=args, geometry=geometry, gpu=gpu, stream=stream or 0)
        given = driver.LaunchConfig.from_address(config)
        attributes = given.attributes[: given.attribute_count] if given.attribute_count else ()
        launch.attributes = [bytes(each) for each in attributes]
        self.launches.append(launch)
        self.queues[launch.stream].append(lambda: self.execute(kernel, args, geometry))

    def execute(self, kernel, args, geometry):
        findings, _ = kernel.launch(args, geometry, kernel.module.syntax.target)
        assert not findings


def _starts_with(image, cubin):
    """A piece at a time, so as not to read far past the end of a shorter image."""
    pieces = range(0, len(cubin), 16)
    return all(ctypes.string_at(image + at, len(p := cubin[at : at + 16])) == p for at in pieces)


class HostDriver(StandInDriver):
    def __init__(self, monkeypatch, folders):
        super().__init__(monkeypatch)
        self._folders = folders

    def execute(self, kernel, args, geometry):
        module = kernel.module
        if not hasattr(module, "on_host"):
            module.on_host = HostModule(module.source, self._folders.mktemp("cuda"))
        buffers = [ctypes.create_string_buffer(self._for_host(arg)) for arg in args]
        pointers = (c_void_p * len(args))(*map(ctypes.addressof, buffers))
        launch = module.on_host.get_function(kernel.name)
        launch(geometry.grid, geometry.block, ctypes.addressof(pointers))

    def _for_host(self, arg):
        address = int.from_bytes(arg, "little")
        if len(arg) == 8 and (address & ~0xFFFFFFFF) in self._memory.blocks:
            return self._memory.on_host(address).to_bytes(8, "little")
        return arg


class DeviceTensor:
    """A tensor of a library that we know only through DLPack. `values` is its memory, as it is."""

    def __init__(self, address, values, gpu):
        self.address, self.values, self.gpu = address, values, gpu

    def __getitem__(self, index):
        part = self.values[index]
        return type(self)(self.address + part.ctypes.data - self.values.ctypes.data, part, self.gpu)

    def __dlpack_device__(self):
        return dlpack.CUDA, self.gpu

    def __dlpack__(self, stream=None):
        self.consumer_stream, values = stream, self.values
        array = dlpack.GpuArray(self.address, values.shape, values.strides, values.dtype, self.gpu)
        code = "iuf".index(values.dtype.kind)
        return dlpack.exported(array, (code, 8 * values.itemsize, 1))


def cupy_stand_in():
    """What we use of CuPy, as its `core.pyx`, `memory.pxd` and `stream.pyx` have it."""

    class ndarray(DeviceTensor):
        __module__ = "cupy"
        dtype, shape, strides = (
            property(lambda self, name=name: getattr(self.values, name))
            for name in ("dtype", "shape", "strides")
        )
        data = property(lambda self: SimpleNamespace(ptr=self.address, device_id=self.gpu))

    streams = defaultdict(int)
    cuda = SimpleNamespace(get_current_stream=lambda gpu: SimpleNamespace(ptr=streams[gpu]))

    def asarray(tensor):
        return ndarray(tensor.address, tensor.values, tensor.gpu)

    return SimpleNamespace(ndarray=ndarray, cuda=cuda, streams=streams, asarray=asarray)
