"""Loads GPU code, and launches its kernels."""

import ctypes
import re
import weakref
from collections.abc import Mapping, Sequence
from ctypes import c_int, c_uint32, c_uint64, c_void_p
from itertools import accumulate
from math import prod
from typing import Any

from tirx.backend.cuda import driver
from tirx.backend.cuda.driver import DriverError, FunctionAttribute, JitOption, call, check, query
from tirx.backend.cuda.launch_attributes import attributes
from tirx.ir.launch_options import PORTABLE_CLUSTER

_TENSOR_MAP_BYTES, _TENSOR_MAP_ALIGNMENT = 128, 64
_PTX_VERSION = re.compile(r"^([ \t]*\.version[ \t]+)\d+\.\d+", re.MULTILINE)
_PTX_TOO_NEW = re.compile(r"Unsupported \.version \S+; current version is '(\d+\.\d+)'")


def _array(element: Any, values: Sequence[int]) -> Any:
    return (element * max(len(values), 1))(*values)


def aligned_map(data: bytes = b"") -> Any:
    """Host memory for a tensor map, aligned as the driver and TVM require."""
    room = ctypes.create_string_buffer(_TENSOR_MAP_BYTES + _TENSOR_MAP_ALIGNMENT)
    offset = -ctypes.addressof(room) % _TENSOR_MAP_ALIGNMENT
    made = (ctypes.c_char * _TENSOR_MAP_BYTES).from_buffer(room, offset)
    made.raw = data
    return made


def encode_tensor_map(
    address: int,
    modes: Sequence[int],
    dims: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    element_strides: Sequence[int],
    corners: Sequence[Sequence[int]],
    l2_promotion: int = 0,
) -> bytes:
    """`modes` is the driver's numbers for the type, the interleave, the swizzle and the fill.

    With `corners` the map is for im2col, and `box` is its channels and pixels.
    """
    (data_type, interleave, swizzle, fill), made = modes, aligned_map()
    if corners:
        name, window = "cuTensorMapEncodeIm2col", [*(_array(c_int, c) for c in corners), *box]
    else:
        name, window = "cuTensorMapEncodeTiled", [_array(c_uint32, box)]
    tensor = data_type, len(dims), address, _array(c_uint64, dims), _array(c_uint64, strides)
    steps = _array(c_uint32, element_strides)
    call(name, made, *tensor, *window, steps, interleave, swizzle, l2_promotion, fill)
    return bytes(made)


def _load(image: bytes) -> int:
    log = ctypes.create_string_buffer(4096)
    options = _array(c_int, [JitOption.ERROR_LOG_BUFFER, JitOption.ERROR_LOG_BUFFER_SIZE_BYTES])
    values = _array(c_void_p, [ctypes.addressof(log), len(log)])
    try:
        return int(query("cuModuleLoadDataEx", c_void_p, image, len(options), options, values))
    except DriverError as problem:
        said = log.value.decode(errors="replace")
        raise DriverError(said or str(problem), problem.status) from None


def _load_ptx(ptx: str) -> int:
    """Compilers name their newest version of PTX, needed or not, so the driver's is tried too."""
    try:
        return _load(ptx.encode())
    except DriverError as problem:
        if not (newest := _PTX_TOO_NEW.search(str(problem))):
            raise
    return _load(_PTX_VERSION.sub(rf"\g<1>{newest[1]}", ptx).encode())


class LoadedModule:
    """A CUBIN, or PTX for the driver to assemble, on the current GPU."""

    def __init__(self, code: bytes | str) -> None:
        self._module = _load(code) if isinstance(code, bytes) else _load_ptx(code)
        self._shared_bytes: dict[str, int] = {}
        weakref.finalize(self, driver.library().cuModuleUnload, self._module).atexit = False

    def function(self, symbol: str, cluster_size: int, shared_bytes: int) -> int:
        """The kernel's handle, allowed what this launch needs as well as what earlier ones did."""
        found: int = query("cuModuleGetFunction", c_void_p, self._module, symbol.encode())
        # With the static memory it may be over 48 KiB, which has to be asked for.
        if shared_bytes > self._shared_bytes.get(symbol, 0):
            key = FunctionAttribute.MAX_DYNAMIC_SHARED_SIZE_BYTES
            call("cuFuncSetAttribute", found, key, shared_bytes)
            self._shared_bytes[symbol] = shared_bytes
        if cluster_size > PORTABLE_CLUSTER:
            call(
                "cuFuncSetAttribute", found, FunctionAttribute.NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1
            )
        return found


class KernelLaunch:
    """A launch that is ready to start, any number of times. `arguments` may be changed between.

    The driver does not check arguments: each must have the size of its parameter.
    """

    def __init__(
        self,
        module: LoadedModule,
        symbol: str,
        args: Sequence[bytes],
        grid: Sequence[int],
        block: Sequence[int],
        cluster: Sequence[int],
        shared_bytes: int,
        options: Mapping[str, float],
    ) -> None:
        preferred = prod(int(options.get(f"preferred_cluster.{axis}", 1)) for axis in "xyz")
        self._function = module.function(symbol, max(prod(cluster), preferred), shared_bytes)
        self._module, self.own_stream = module, int(options.get("stream", 0))
        self._config = driver.LaunchConfig(tuple(grid), tuple(block), shared_bytes)
        if given := list(attributes(cluster, options)):
            self._config.attributes = (driver.LaunchAttribute * len(given))(*given)
            self._config.attribute_count = len(given)
        padded = [arg + bytes(-len(arg) % 8) for arg in args]
        self.offsets = list(accumulate(map(len, padded), initial=0))[:-1]
        self.arguments = ctypes.create_string_buffer(b"".join(padded))
        start = ctypes.addressof(self.arguments)
        self._pointers = _array(c_void_p, [start + offset for offset in self.offsets])
        self._launch = driver.library().cuLaunchKernelEx
        self._config_address = ctypes.addressof(self._config)

    def attribute(self, key: driver.LaunchAttributeId) -> Any:
        """The bytes of an attribute's value, which may be changed between launches."""
        given = self._config.attributes[: self._config.attribute_count]
        return next(each.value for each in given if each.id == key)

    def start(self, stream: int) -> None:
        """It does not wait. The driver has copied the arguments by the time that this returns."""
        self._config.stream = self.own_stream or stream
        check(self._launch(self._config_address, self._function, self._pointers, None))
