"""`torch.cuda` for the simulated GPU: its properties, streams, events and generators."""

import math
import threading
from contextlib import nullcontext
from itertools import count
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

import torch

from tirx.backend.cuda.driver import DeviceAttribute
from tirx.virtual_gpu import refusals
from tirx.virtual_gpu.device import NO_TIME, VirtualGpu
from tirx.virtual_gpu.pytorch.operators import CUDA, means_gpu

_PROPERTIES = {
    "major": DeviceAttribute.COMPUTE_CAPABILITY_MAJOR,
    "minor": DeviceAttribute.COMPUTE_CAPABILITY_MINOR,
    "multi_processor_count": DeviceAttribute.MULTIPROCESSOR_COUNT,
    "max_threads_per_block": DeviceAttribute.MAX_THREADS_PER_BLOCK,
    "max_threads_per_multi_processor": DeviceAttribute.MAX_THREADS_PER_MULTIPROCESSOR,
    "regs_per_multiprocessor": DeviceAttribute.MAX_REGISTERS_PER_MULTIPROCESSOR,
    "shared_memory_per_block": DeviceAttribute.MAX_SHARED_MEMORY_PER_BLOCK,
    "shared_memory_per_block_optin": DeviceAttribute.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
    "shared_memory_per_multiprocessor": DeviceAttribute.MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
    "warp_size": DeviceAttribute.WARP_SIZE,
    "L2_cache_size": DeviceAttribute.L2_CACHE_SIZE,
    "clock_rate": DeviceAttribute.CLOCK_RATE,
}
_IDLE = """
    init _lazy_init empty_cache ipc_collect _sleep reset_peak_memory_stats
    reset_max_memory_allocated reset_accumulated_memory_stats set_sync_debug_mode
    set_per_process_memory_fraction
""".split()

_handles, _entered = count(1 << 20), threading.local()


def _nothing(*args: Any, **keywords: Any) -> None:
    """All work has been done by the time that it is waited for."""


def _check_device(device: object = None) -> None:
    if device is not None and not means_gpu(device):
        raise ValueError(f"`{device}` is not a CUDA device")


class Stream:
    device, device_index = CUDA, 0
    synchronize = wait_stream = wait_event = _nothing

    def __init__(self, device: object = None, priority: int = 0, **_: Any) -> None:
        _check_device(device)
        self.cuda_stream, self.priority = next(_handles), priority

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.cuda_stream == self.cuda_stream

    def __hash__(self) -> int:
        return self.cuda_stream

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.cuda_stream

    def __enter__(self) -> "Stream":
        vars(_entered).setdefault("outer", []).append(current_stream())
        set_stream(self)
        return self

    def __exit__(self, *_: object) -> None:
        set_stream(_entered.outer.pop())

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return False

    def record_event(self, event: Any = None) -> Any:
        return event or torch.cuda.Event()


class ExternalStream(Stream):
    def __init__(self, stream_ptr: int, device: object = None, **_: Any) -> None:
        super().__init__(device)
        self.cuda_stream = stream_ptr


_DEFAULT_STREAM = ExternalStream(0)


def current_stream(device: object = None) -> Stream:
    return getattr(_entered, "stream", _DEFAULT_STREAM)


def set_stream(stream: Stream) -> None:
    _entered.stream = stream


def _event_class(gpu: VirtualGpu) -> Any:
    class Event:
        device = CUDA
        __init__ = record = wait = synchronize = _nothing

        def query(self) -> bool:
            return True

        def elapsed_time(self, end: object) -> float:
            gpu.reporter.note(NO_TIME)
            return math.nan

    return Event


_CpuGenerator: Any = torch.Generator


class _GeneratorType(type(_CpuGenerator)):  # type: ignore[misc]
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, _CpuGenerator)


class Generator(_CpuGenerator, metaclass=_GeneratorType):
    """One for the GPU draws the CPU's numbers."""

    def __new__(cls, device: Any = "cpu") -> Any:
        return super().__new__(cls, "cpu") if means_gpu(device) else _CpuGenerator(device)

    device = property(lambda self: CUDA)


class Device(nullcontext[None]):
    def __init__(self, device: object) -> None:
        super().__init__()
        self.idx = 0
        if device != -1:  # which means to change nothing
            _check_device(device)


def _refuse_graph(*args: Any, **keywords: Any) -> NoReturn:
    raise refusals.graphs()


def _replace(module: ModuleType, replacements: dict[str, Any]) -> None:
    """PyTorch keeps tables of its functions, which need each to be an object of its own."""

    def own(name: str, replacement: Any) -> Any:
        def function(*args: Any, **keywords: Any) -> Any:
            return replacement(*args, **keywords)

        function.__name__, function.__qualname__, function.__module__ = name, name, module.__name__
        return replacement if isinstance(replacement, type) else function

    vars(module).update({name: own(name, each) for name, each in replacements.items()})


def install(gpu: VirtualGpu) -> None:
    chip, attributes = gpu.chip, gpu.chip.attributes
    properties = SimpleNamespace(
        name=chip.name,
        total_memory=chip.memory_bytes,
        is_integrated=0,
        is_multi_gpu_board=0,
        **{name: attributes[key] for name, key in _PROPERTIES.items()},
    )

    def of_device(value: object) -> Any:
        def answer(device: object = None) -> object:
            _check_device(device)
            return value() if callable(value) else value

        return answer

    used = of_device(lambda: gpu.memory.used_bytes)
    replacements: dict[str, Any] = {
        **dict.fromkeys(_IDLE, _nothing),
        **dict.fromkeys(("is_available", "is_initialized"), lambda: True),
        **dict.fromkeys(("synchronize", "set_device"), _check_device),
        **dict.fromkeys(("memory_allocated", "max_memory_allocated"), used),
        **dict.fromkeys(("memory_reserved", "max_memory_reserved"), used),
        **dict.fromkeys(("manual_seed", "manual_seed_all"), torch.default_generator.manual_seed),
        **dict.fromkeys(("graph", "make_graphed_callables"), _refuse_graph),
        "CUDAGraph": type("CUDAGraph", (), {"__init__": _refuse_graph}),
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "device": Device,
        "device_of": lambda tensor: nullcontext(),
        "get_device_properties": of_device(properties),
        "get_device_name": of_device(chip.name),
        "get_device_capability": of_device((properties.major, properties.minor)),
        "get_arch_list": lambda: [f"sm_{chip.capability}"],
        "is_bf16_supported": lambda including_emulation=True: True,
        "mem_get_info": of_device(lambda: (chip.memory_bytes - used(), chip.memory_bytes)),
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "set_rng_state": lambda state, device=None: torch.set_rng_state(state),
        "get_rng_state_all": lambda: [torch.get_rng_state()],
        "set_rng_state_all": lambda states: torch.set_rng_state(*states),
        "initial_seed": torch.initial_seed,
        "Stream": Stream,
        "ExternalStream": ExternalStream,
        "Event": _event_class(gpu),
        "stream": lambda stream: stream or nullcontext(),
        "current_stream": current_stream,
        "default_stream": of_device(_DEFAULT_STREAM),
        "set_stream": set_stream,
        "is_current_stream_capturing": lambda: False,
    }
    _replace(torch.cuda, replacements)
    _replace(torch.cuda.nvtx, dict.fromkeys(("range_push", "range_pop", "mark"), _nothing))
    _replace(torch._C, {"_cuda_getCurrentRawStream": lambda index: current_stream().cuda_stream})
    alike = ("is_available", "device_count", "synchronize", "current_stream", "set_stream")
    accelerator = {
        **{name: replacements[name] for name in (*alike, "empty_cache")},
        "current_accelerator": lambda check_available=False: torch.device("cuda"),
        "current_device_index": lambda: 0,
        "set_device_index": _check_device,
    }
    _replace(torch.accelerator, accelerator)
    module_of = torch.get_device_module
    _replace(torch, {"get_device_module": lambda device=None: module_of(device or "cuda")})
    _replace(torch, {"Generator": Generator})
    vars(torch.version)["cuda"] = torch.version.cuda or "13.0"
