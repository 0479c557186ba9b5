"""Which GPU and stream a call goes to, and the arrays that have to be copied there."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from tirx.backend.cuda import devices
from tirx.backend.cuda.devices import Gpu, Stopwatch
from tirx.backend.cuda.driver import DriverError, Status
from tirx.backend.cuda.runtime import KernelLaunch, LoadedModule, encode_tensor_map
from tirx.backend.cuda.tiling import Tiling, driver_modes
from tirx.diagnostics import Location, TirxError, error
from tirx.driver.arrays import array_of
from tirx.driver.dlpack import GpuArray, gpu_index
from tirx.sim.core.geometry import Geometry
from tirx.sim.core.values import Values
from tirx.sim.ptx import parameters
from tirx.sim.ptx.tensor_maps import TensorMap


def gpu_of(args: Iterable[object]) -> int | None:
    """The index of the GPU that the tensors among `args` are on, if any is on one."""
    indices = sorted({at for arg in args if (at := gpu_index(array_of(arg))) is not None})
    if len(indices) > 1:
        where = " and ".join(f"cuda:{index}" for index in indices)
        raise error("bad-argument", f"a call runs on one GPU, and its tensors are on {where}")
    return indices[0] if indices else None


def gpu_error(name: str, problem: DriverError, loc: Location | None) -> TirxError:
    if problem.status == Status.OUT_OF_MEMORY:
        return error("gpu-error", f"the GPU ran out of memory for `{name}`", loc)
    hint = 'run it with `device="sim"` to find the line; CUDA may need a new process'
    return error("gpu-error", f"the GPU stopped `{name}`: {problem}", loc, help=hint)


@contextmanager
def on_stream(gpu: Gpu, args: Iterable[object], name: str, loc: Location | None) -> Iterator[int]:
    """The stream of the first array that is on the GPU. Those of other libraries keep in step."""
    streams = dict.fromkeys(each.stream for each in args if isinstance(each, GpuArray))
    stream, *others = streams or [0]
    try:
        with gpu:
            for other in others:
                devices.order_streams(other, stream)
            yield stream
            for other in others:
                devices.order_streams(stream, other)
    except DriverError as problem:
        raise gpu_error(name, problem, loc) from None


@contextmanager
def copied_to_gpu(buffers: Sequence[parameters.Buffer], stream: int) -> Iterator[list[int]]:
    """The address of a copy of each buffer. Those that may be written are copied back."""
    with ExitStack() as stack:
        sizes = [buffer.end - buffer.start for buffer in buffers]
        addresses = [stack.enter_context(devices.allocated(size, stream)) for size in sizes]
        for buffer, address, size in zip(buffers, addresses, sizes, strict=True):
            devices.copy(address, buffer.start, size, stream)
        yield addresses
        if buffers:
            devices.wait_for(stream)  # so that nothing is written after a fault
            for buffer, address, size in zip(buffers, addresses, sizes, strict=True):
                if buffer.is_writeable:
                    devices.copy(buffer.start, address, size, stream)
            devices.wait_for(stream)


def encode_tiling(tiling: Tiling, tensor_address: int, l2_promotion: int = 0) -> bytes:
    """A tensor map in the GPU's own format."""
    sizes = tiling.dims, tiling.strides, tiling.box, tiling.element_strides, tiling.im2col
    return encode_tensor_map(tensor_address, driver_modes(tiling), *sizes, l2_promotion)


def prepared(
    module: LoadedModule,
    symbol: str,
    args: Sequence[bytes],
    geometry: Geometry,
    options: Mapping[str, float],
) -> KernelLaunch:
    extents = geometry.grid, geometry.block, geometry.cluster
    return KernelLaunch(module, symbol, args, *extents, geometry.dynamic_bytes, options)


def run_ptx_on_gpu(
    ptx: str,
    kernel: str,
    arguments: parameters.Arguments,
    geometry: Geometry,
    loc: Location | None,
) -> float:
    """The seconds that one launch took."""

    def encode(tensor_map: TensorMap, tensor_address: int) -> Values:
        return np.frombuffer(encode_tiling(tensor_map.tiling, tensor_address), np.uint8)

    with on_stream(devices.require_gpu(), (), kernel, loc) as stream:
        try:
            loaded = LoadedModule(ptx)
        except DriverError as problem:
            raise error("ptx-assembler", f"the driver refused this PTX: {problem}", loc) from None
        with copied_to_gpu(arguments.buffers, stream) as addresses:
            launch = prepared(loaded, kernel, arguments.packed(addresses, encode), geometry, {})
            for buffer, address in zip(arguments.buffers, addresses, strict=True):
                if arguments.holds_map(buffer):  # which is only now filled in
                    devices.copy(address, buffer.start, buffer.end - buffer.start, stream)
            with (stopwatch := Stopwatch()).timing(stream):
                launch.start(stream)
    return stopwatch.seconds
