"""Runs one launch of PTX that any compiler made."""

import time
from collections.abc import Sequence
from functools import lru_cache
from numbers import Integral

from tirx.diagnostics import TirxError, error
from tirx.diagnostics.diagnostic import entry_point, nearest
from tirx.diagnostics.location import whole_line
from tirx.diagnostics.source import normalize
from tirx.driver.arrays import is_array, is_on_gpu
from tirx.driver.dlpack import shared
from tirx.driver.gpu import run_ptx_on_gpu
from tirx.driver.progress_bar import progress_bar
from tirx.driver.result import Result
from tirx.ir.traversal import deep_recursion
from tirx.sim import Profiler
from tirx.sim.compiled import simulate_ptx
from tirx.sim.core.geometry import Extents, Geometry
from tirx.sim.core.space import AddressSpace
from tirx.sim.ptx import launch, syntax
from tirx.sim.ptx.origins import read_ptx, with_ptx_line
from tirx.sim.ptx.parameters import Arguments

_read = lru_cache(maxsize=8)(read_ptx)


@entry_point
def run_ptx(
    text: str | bytes,
    *args: object,
    kernel: str | None = None,
    grid: int | Sequence[int],
    block: int | Sequence[int],
    cluster: int | Sequence[int] = (1, 1, 1),
    shared_bytes: int = 0,
    device: str = "sim",
    max_steps: int | None = None,
    sanitize: bool = True,
    profile: bool = False,
) -> Result:
    """Launch a kernel of the PTX `text` on arrays, which it writes in place.

    Each argument is an array, None for a null pointer, a number, a `TensorMap`, or a struct as a
    tuple of these or as bytes. `kernel` is needed if the PTX has several. `grid` counts blocks, and
    `shared_bytes` is each block's dynamic shared memory. The rest is as for `tirx.run`.
    """
    if device not in ("sim", "ptx", "cuda"):
        raise error("bad-call", f"PTX cannot run on `{device}`", help="use sim or cuda")
    if profile and device == "cuda":
        raise error("bad-call", "a profile comes from the simulator", help='use "sim"')
    sources = _read(text := _as_text(text))
    function = _choose(sources.module, kernel)
    loc = whole_line(sources.path, function.line)
    grid, block = _extents("grid", grid), _extents("block", block)
    cluster = launch.cluster_of(function, _extents("cluster", cluster))
    if not isinstance(shared_bytes, Integral) or shared_bytes < 0:
        raise error("bad-argument", f"`shared_bytes` is a number of bytes, not {shared_bytes!r}")
    arguments = Arguments(function, [_on_host(each) for each in args], sources.path)
    geometry = Geometry(grid, block, int(shared_bytes), (), cluster)

    def check_limits(static_bytes: int) -> None:
        arch, size = sources.module.target, static_bytes + geometry.dynamic_bytes
        for problem in launch.broken_limits(function, arch, grid, block, cluster, size):
            raise error("launch-limit", problem, related=[(loc, "the kernel")])

    if device == "cuda":
        check_limits(0)  # the driver counts the static memory
        return Result("cuda", [], run_ptx_on_gpu(text, function.name, arguments, geometry, loc))
    profiler = Profiler(True) if profile else None
    try:
        with deep_recursion():
            loaded = launch.PtxKernel(sources.module, function, AddressSpace(), sources.origin, loc)
        check_limits(loaded.shared_bytes)
        start = time.perf_counter()
        with progress_bar() as bar:
            observers = [profiler] if profiler else []
            findings = simulate_ptx(
                loaded, geometry, arguments, max_steps, sanitize, observers, bar
            )
    except TirxError as problem:
        raise TirxError(*map(with_ptx_line, problem.diagnostics)) from None
    seconds, lines = time.perf_counter() - start, profiler.lines() if profiler else []
    return Result("ptx", [with_ptx_line(each) for each in findings], seconds, lines)


def _as_text(text: object) -> str:
    if isinstance(text, bytes):
        text = text.decode(errors="replace")
    if not isinstance(text, str):
        hint = "give the text itself, as in `Path(name).read_text()`"
        raise error("bad-argument", f"PTX is text, not a `{type(text).__name__}`", help=hint)
    return normalize(text).rstrip("\0")  # NVRTC's ends as a C string does


def _choose(module: syntax.Module, name: str | None) -> syntax.Function:
    kernels = [f for f in module.functions.values() if f.is_kernel and f.body is not None]
    chosen = [f for f in kernels if name in (None, f.name)]
    chosen = chosen or [f for f in kernels if name == launch.source_name(f.name)]
    if len(chosen) == 1:
        return chosen[0]
    names = [each.name for each in chosen or kernels]
    listed = f"it has {', '.join(f'`{each}`' for each in names)}" if names else ""
    if chosen:
        raise error("bad-call", "the PTX has several kernels; choose with `kernel=`", help=listed)
    if name is None:
        raise error("bad-call", "the PTX has no kernel, which is written `.entry`")
    raise error(
        "bad-call", f"the PTX has no kernel `{name}`", help=nearest(str(name), names) or listed
    )


def _extents(what: str, given: object) -> Extents:
    listed = given if isinstance(given, tuple | list) else [given]
    extents = [int(each) if isinstance(each, Integral) else 0 for each in listed]
    if not 1 <= len(extents) <= 3 or min(extents) < 1:
        raise error("bad-argument", f"`{what}` is one to three positive integers, not {given!r}")
    x, y, z, *_ = *extents, 1, 1
    return x, y, z


def _on_host(value: object) -> object:
    """Another library's tensor as a NumPy array over the same memory."""
    if isinstance(value, tuple):
        return tuple(map(_on_host, value))
    if not is_array(value):
        return value
    try:
        array = shared(value)
    except BufferError as problem:
        message = f"this `{type(value).__name__}` cannot be shared through DLPack: {problem}"
        raise error("bad-argument", message) from None
    if is_on_gpu(array):
        raise error("bad-argument", "`tirx.run_ptx` takes arrays that are on the host")
    return array
