"""What a launch may ask of a GPU."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from math import prod

from tirx import ir
from tirx.analysis.guards import MAX_BLOCK, MAX_GRID
from tirx.backend.cuda.devices import DEFAULT_ARCH
from tirx.backend.cuda.occupancy import most_shared_bytes, occupancy
from tirx.backend.cuda.ops import AXES, GRID_SYNC, MAX_THREADS
from tirx.diagnostics import Location
from tirx.ir.launch_options import FIELDS, LARGEST_CLUSTER, PORTABLE_CLUSTER
from tirx.ir.sizes import storage_bytes

STATIC_SHARED = 48 * 1024
_MOST_SMS = 192  # of any GPU
_MOST_BYTES = {"shared": STATIC_SHARED, "local": 512 * 1024}  # for a block, and for a thread


def bytes_of(tensor: ir.Tensor) -> int:
    """Dynamic shared memory is counted with the launch instead."""
    is_dynamic = tensor.scope == "shared.dyn"
    return 0 if is_dynamic else int(storage_bytes(tensor.ty, ir.INT64))


def broken(
    extents: Sequence[int | None],
    cluster: Sequence[int],
    allocations: Iterable[ir.AllocTensor],
    loc: Location | None,
    target: ir.Target | None = None,
) -> Iterator[tuple[Location | None, str]]:
    """Each broken limit. `extents` is the grid, the block and the dynamic bytes, where known."""
    grid, block, dynamic = extents[:3], extents[3:6], sum(filter(None, extents[6:]))
    fits = True
    for what, given, largest in (("grid", grid, MAX_GRID), ("block", block, MAX_BLOCK)):
        for axis, extent, limit in zip(AXES, given, largest, strict=True):
            if extent is not None and not 1 <= extent <= limit:
                fits = False
                yield loc, f"the {what} is {extent} along {axis}; it can be 1 to {limit}"
    if fits and (threads := prod(filter(None, block))) > MAX_THREADS:
        yield loc, f"a block has {threads} threads; it can have {MAX_THREADS}"
    for axis, extent, size in zip(AXES, grid, cluster, strict=False):
        if (extent or 0) % size:
            yield loc, f"the grid is {extent} along {axis}, which is not whole clusters of {size}"

    most, used = dict(_MOST_BYTES), dict.fromkeys(_MOST_BYTES, 0)
    all_shared = most_shared_bytes(arch := (target and target.arch) or DEFAULT_ARCH)
    if all_shared and arch.endswith("a"):  # code that is tied to its chip may declare it all
        most["shared"] = all_shared
    for stmt in allocations:
        if (scope := stmt.tensor.scope) == "shared.dyn":
            loc = stmt.loc
        elif used[scope] <= most[scope]:
            used[scope] += bytes_of(stmt.tensor)
            if used[scope] > most[scope]:
                message = f"this brings {scope} memory to {used[scope]:,} bytes"
                yield stmt.loc, f"{message}; the limit is {most[scope]:,}"
    if dynamic and all_shared and not 0 < (total := dynamic + used["shared"]) <= all_shared:
        message = f"a block has {total:,} bytes of shared memory"
        yield loc, f"{message}; on {arch} it can have {all_shared:,}"


def first_with(operators: Collection[ir.Op], architectures: Sequence[str]) -> str:
    """The first architecture that has all of these operators, or else the first."""
    able = (arch for arch in architectures if all(op.exists_on(arch) for op in operators))
    return next(able, architectures[0])


def least_target(kernel: ir.Node) -> ir.Target:
    """Whose limits hold for a kernel that names no target."""
    operators = {call.op for call in ir.find(kernel, ir.Call)}
    return ir.Target("cuda", first_with(operators, (DEFAULT_ARCH, "sm_90a", "sm_100a")))


def grid_barrier_in(kernel: ir.Node) -> ir.Call | None:
    return next((call for call in ir.find(kernel, ir.Call) if call.op is GRID_SYNC), None)


def broken_options(
    options: Mapping[str, float | None],
    extents: Sequence[int | None],
    cluster: Sequence[int],
    barrier: ir.Call | None,
    loc: Location | None,
    target: ir.Target | None = None,
) -> Iterator[tuple[Location | None, str]]:
    """What the driver would refuse of a launch's other options. None is an unknown value."""
    known = {name: value for name, value in options.items() if value is not None}
    if problems := [FIELDS[name].problem(name, value) for name, value in known.items()]:
        yield from ((loc, problem) for problem in problems if problem)
    if barrier is not None and options.get("cooperative", False) == 0:
        yield barrier.loc, "`T.cuda.grid_sync` needs a cooperative launch"
    if not known or any(problems):
        return
    grid, block, dynamic = extents[:3], extents[3:6], sum(filter(None, extents[6:]))
    preferred = [int(known.get(f"preferred_cluster.{axis}", 0)) for axis in AXES]
    for axis, extent, size, usual in zip(AXES, grid, preferred, cluster, strict=False):
        if size % usual:
            yield loc, f"the preferred cluster is {size} along {axis}, no multiple of {usual}"
        elif size and (extent or 0) % size:
            yield loc, f"the grid is {extent} along {axis}, which is not whole clusters of {size}"
    is_portable = _choice(known, "portable_cluster_size_mode") == "require_portable"
    most = PORTABLE_CLUSTER if is_portable else LARGEST_CLUSTER
    if (blocks := max(prod(cluster), prod(preferred))) > most:
        yield loc, f"a {'portable ' * is_portable}cluster has 1 to {most} blocks, not {blocks}"
    if _choice(known, "shared_memory_mode") == "require_portable" and dynamic > STATIC_SHARED:
        yield loc, f"{dynamic:,} bytes of shared memory are not portable; {STATIC_SHARED:,} are"
    if known.get("cooperative"):
        blocks, threads = (prod(max(n or 1, 1) for n in each) for each in (grid, block))
        fitting = occupancy((target and target.arch) or DEFAULT_ARCH, threads, 0, max(dynamic, 0))
        if fitting and 0 < (most := _MOST_SMS * fitting.blocks) < blocks:
            message = f"a cooperative launch runs its {blocks:,} blocks at once"
            yield loc, f"{message}, and no GPU holds more than {most:,} of them"


def _choice(options: Mapping[str, float], name: str) -> str:
    return FIELDS[name].choices[int(options.get(name, 0))]
