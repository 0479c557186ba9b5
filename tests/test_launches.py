"""The options of a launch, the grid's barrier, and waiting on a flag."""

import ctypes
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings import driver as bindings

import tirx
from stand_in_driver import cupy_stand_in
from support import check_every_stage, failure, function, run_clean
from tirx import ir
from tirx.checks import check_module
from tirx.script import from_source

WORDS = 'A: T.Tensor((128,), "int32")'
INDEX = 'b, t = T.cuda.block_idx("x"), T.cuda.thread_idx("x")\n'


def launching(options, body="A[b * 32 + t] = b", params=WORDS, grid=4):
    """The launch is on line 3, and the body starts on line 5."""
    entry = f"T.device_entry(launch=T.cuda.LaunchConfig(grid={grid}, block=32, {options}))\n"
    return function(params, entry + INDEX + body)


def found_in(program):
    found = check_module(ir.IRModule((program,)), ir.Target.of("cuda -arch=sm_90"), hints=True)
    return [(each.code, each.line) for each in found]


def zeros():
    return np.zeros(128, np.int32)


EVERY = """
    cluster=2, preferred_cluster=4, stream=s, cooperative=True,
    programmatic_stream_serialization=True,
    cluster_scheduling_policy="load_balancing", priority=k - 6, mem_sync_domain="remote",
    mem_sync_domain_map=T.cuda.MemSyncDomainMap(default=2, remote=3),
    access_policy_window=T.cuda.AccessPolicyWindow(
        base_ptr=A.ptr_to([4]), num_bytes=k * 16, hit_ratio=0.5, miss_prop="streaming"
    ),
    preferred_shared_memory_carveout=75, nvlink_util_centric_scheduling=True,
    portable_cluster_size_mode="require_portable", shared_memory_mode="allow_non_portable",
    programmatic_event=T.cuda.ProgrammaticEvent(event=e, trigger_at_block_start=True),
    launch_completion_event=T.cuda.LaunchCompletionEvent(event=done),
"""
HANDLES = f"{WORDS}, k: T.int32, s: T.handle, e: T.handle, done: T.handle"


def test_every_option_is_kept_at_every_stage():
    def check(args):
        assert args[0].tolist() == [b % 2 for b in range(4) for _ in range(32)]

    program = launching(EVERY, 'A[b * 32 + t] = T.cuda.cluster_cta_id("x")', HANDLES)
    stages = check_every_stage(program, lambda: [zeros(), 3, 7, None, None], check)
    assert 'mem_sync_domain="remote"' in stages[-1].text
    check(run_clean(program, [zeros(), 3, None, None, None], "ptx"))
    source = tirx.compile(program).source()
    assert "cluster_ctaid" in source and "__cluster_dims__" not in source  # the GPU chooses
    assert found_in(program) == [] and tirx.explore(program)._found.run.passed


def as_nvidia_reads(launch):
    found = {}
    for data in launch.attributes:
        attribute = bindings.CUlaunchAttribute()
        ctypes.memmove(attribute.getPtr(), data, len(data))
        found[attribute.id.name.removeprefix("CU_LAUNCH_ATTRIBUTE_")] = attribute
    return found


def test_the_driver_gets_each_option_as_nvidia_s_bindings_read_it(driver, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy := cupy_stand_in())
    driver.capabilities = [90]
    exe = tirx.compile(launching(EVERY, params=HANDLES))
    stream, event = SimpleNamespace(cuda_stream=7), ctypes.c_void_p(0x1000)
    for handles in ((stream, event, 0x2000), (7, 0x1000, 0x2000), (7, 0x1000, 0x2000)):
        exe(a := cupy.asarray(driver.array(zeros())), 3, *handles)
        attributes = as_nvidia_reads(launch := driver.launches[-1])
        got = {name: each.value for name, each in attributes.items()}
        window = got["ACCESS_POLICY_WINDOW"].accessPolicyWindow
        assert (launch.stream, window.base_ptr, window.num_bytes) == (7, a.address + 16, 48)
    assert (window.hitRatio, window.hitProp, window.missProp) == (0.5, 2, 1)
    assert got["CLUSTER_DIMENSION"].clusterDim.x == 2
    preferred = got["PREFERRED_CLUSTER_DIMENSION"].preferredClusterDim
    assert (preferred.x, preferred.y, preferred.z) == (4, 1, 1)
    domains = got["MEM_SYNC_DOMAIN_MAP"].memSyncDomainMap
    assert (domains.default_, domains.remote) == (2, 3)
    started = got["PROGRAMMATIC_EVENT"].programmaticEvent
    assert (int(started.event), started.flags, started.triggerAtBlockStart) == (0x1000, 0, 1)
    assert int(got["LAUNCH_COMPLETION_EVENT"].launchCompletionEvent.event) == 0x2000
    for name, member, value in (
        ("COOPERATIVE", "cooperative", 1),
        ("PROGRAMMATIC_STREAM_SERIALIZATION", "programmaticStreamSerializationAllowed", 1),
        ("CLUSTER_SCHEDULING_POLICY_PREFERENCE", "clusterSchedulingPolicyPreference", 2),
        ("PRIORITY", "priority", -3),
        ("MEM_SYNC_DOMAIN", "memSyncDomain", 1),
        ("PREFERRED_SHARED_MEMORY_CARVEOUT", "sharedMemCarveout", 75),
        ("NVLINK_UTIL_CENTRIC_SCHEDULING", "nvlinkUtilCentricScheduling", 1),
        ("PORTABLE_CLUSTER_SIZE_MODE", "portableClusterSizeMode", 1),
        ("SHARED_MEMORY_MODE", "sharedMemoryMode", 2),
    ):
        assert getattr(got[name], member) == value, name
    assert "`record()`" in failure(exe, a, 3, None, SimpleNamespace(cuda_event=0), None).help
    exe(a, 3, None, None, None)
    assert driver.launches[-1].stream == 0
    assert not any("EVENT" in name for name in as_nvidia_reads(driver.launches[-1]))


def test_copies_of_host_arrays_keep_in_step_with_a_launch_on_another_stream(driver):
    program = launching("stream=s", "A[b * 32 + t] += 1", f"{WORDS}, s: T.handle")
    tirx.run(program, a := np.arange(128, dtype=np.int32), 9, device="cuda")
    assert driver.launches[-1].stream == 9 and a.tolist() == [*range(1, 129)]
    assert "is a stream or an event" in failure(tirx.run, program, a, a).message


def test_a_cluster_of_sixteen_is_asked_for(driver):
    driver.capabilities = [90]
    body = 'T.cuda.cluster_sync()\nA[b] = T.cuda.cluster_cta_id("x")'
    for device in ("sim", "cuda"):
        (a,) = run_clean(launching("cluster=16", body, grid=32), [zeros()], device)
        assert a[:32].tolist() == [*range(16)] * 2
    assert [*driver.allowed.values()] == [1]


WINDOW = "access_policy_window=T.cuda.AccessPolicyWindow"


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ("cluster=32", "1 to 16 blocks"),
        ("preferred_cluster=2", "needs a `cluster`"),
        ("cluster=2, preferred_cluster=3", "no multiple of 2"),
        ("cluster=2, preferred_cluster=32", "it can be 1 to 16"),
        ("cluster=1, preferred_cluster=3", "not whole clusters of 3"),
        ('cluster=16, portable_cluster_size_mode="require_portable"', "1 to 8 blocks"),
        ('dynamic_smem_bytes=65536, shared_memory_mode="require_portable"', "not portable"),
        ("cooperative=2", "is bool, not int32"),
        ("cooperativ=True", "cooperative"),
        ("priority=0.5", "is int32, not float32"),
        ('mem_sync_domain="far"', "'default', 'remote'"),
        ("mem_sync_domain_map=(0, 1)", "`T.cuda.MemSyncDomainMap(...)`"),
        ("preferred_shared_memory_carveout=101", "0 to 100"),
        ("stream=3", "is a handle"),
        ("stream=A.data", "is a handle"),
        (f"{WINDOW}(base_ptr=0, num_bytes=4)", "is a pointer"),
        (f"{WINDOW}(base_ptr=A, num_bytes=4, hit_ratio=2)", "0 to 1"),
        (f'{WINDOW}(base_ptr=A, num_bytes=4, miss_prop="persisting")', "cannot be 'persisting'"),
    ],
)
def test_a_wrong_option_is_refused_on_its_line(options, says):
    found = failure(lambda: tirx.compile(launching(options, "pass", grid=16)))
    assert found.line == 3 and says in f"{found.message} {found.help}"


def test_an_option_that_only_a_run_has_is_checked_then():
    program = launching("preferred_shared_memory_carveout=k", params=f"{WORDS}, k: T.int32")
    run_clean(program, [zeros(), 100])
    (found,) = tirx.run(program, zeros(), 101).findings
    assert (found.code, found.line) == ("launch-limit", 3)


ROTATE = """
for turn in range(3):
    taken = A[(b + 1) % 4 * 32 + t]
    T.cuda.grid_sync()
    A[b * 32 + t] = taken + 1
    T.cuda.grid_sync()
""".strip()


def counting():
    return [np.arange(128, dtype=np.int32)]


def assert_rotated(args):
    np.testing.assert_array_equal(args[0], np.roll(np.arange(128), -96) + 3)


def test_the_grids_barrier_orders_blocks():
    program = launching("cooperative=True", ROTATE)
    check_every_stage(program, counting, assert_rotated)
    assert found_in(program) == []
    stopped = tirx.debug(program, *counting()).break_at("taken + 1", "b == 3").resume()
    assert stopped["taken"] == 0


@pytest.mark.slow
def test_the_grids_barrier_is_that_of_cooperative_groups(driver):
    for device in ("ptx", "cuda"):
        assert_rotated(run_clean(launching("cooperative=True", ROTATE), counting(), device))
    assert [*as_nvidia_reads(driver.launches[-1])] == ["COOPERATIVE"]


@pytest.mark.parametrize(
    ("options", "body", "grid", "want"),
    [
        ("cooperative=True", ROTATE.replace("grid_sync", "cta_sync", 1), 4, ("data-race", 8)),
        ("cooperative=True", "if b != 2:\n    T.cuda.grid_sync()", 4, ("deadlock", 6)),
        (
            "cooperative=True",
            "if t < 8:\n    T.cuda.grid_sync()\nA[0] = 0",
            4,
            ("divergent-barrier", 6),
        ),
        ("", "T.cuda.grid_sync()", 4, ("launch-limit", 5)),
        ("cooperative=True", "T.cuda.grid_sync()", 100000, ("launch-limit", 3)),
    ],
)
def test_a_misuse_of_the_grids_barrier_is_found(options, body, grid, want):
    program = launching(options, body, grid=grid)
    assert [(each.code, each.line) for each in tirx.run(program, *counting()).findings] == [want]
    assert want in found_in(program)


CHAIN = """
seen: T.int32 = 0
if t == 0:
    if b < 3:
        T.cuda.wait_until(seen, A.ptr_to([64 + b + 1]), {}, backoff_ns=20)
    A[b] = A[b + 1] + seen + 1
    T.ptx.st.release.gpu.global_.s32(A.ptr_to([64 + b]), 10)
""".strip()


def assert_chained(args):
    assert args[0][:4].tolist() == [34, 23, 12, 1]


@pytest.mark.parametrize("predicate", ["lambda value: value > 0", "seen != 0"])
def test_waiting_on_a_flag_acquires_what_it_publishes(predicate):
    program = launching("", CHAIN.format(predicate))
    check_every_stage(program, lambda: [zeros()], assert_chained)
    assert_chained(run_clean(program, [zeros()], "ptx"))
    assert {code for code, _ in found_in(program)} <= {"not-checked"}


def test_a_flag_that_never_comes_or_releases_nothing_is_found():
    for body, code in (
        (CHAIN.format("seen == 11"), "deadlock"),
        (CHAIN.format("seen != 0").replace("release", "relaxed"), "data-race"),
    ):
        assert [each.code for each in tirx.run(launching("", body), zeros()).findings] == [code]
    shared = 'S, x = T.alloc_shared((1,), "int32"), T.local_scalar("int32")\n'
    assert "mbarrier" in failure(launching, "", shared + "T.cuda.wait_until(x, S, x > 0)").help


@pytest.mark.slow
def test_the_reference_builds_the_same_and_we_read_the_launch_that_it_prints(tmp_path):
    ours = launching(EVERY.replace("cluster=2, preferred_cluster=4,", ""), ROTATE, HANDLES)
    head = "from tvm_tirx.script import tirx as T\n"
    (path := tmp_path / "k.py").write_text(head + ours.script())
    theirs = runpy.run_path(str(path))["f"]
    (launch,) = ir.find(from_source(theirs.script()), ir.LaunchConfig)
    ir.assert_structural_equal(launch, next(ir.find(ours, ir.LaunchConfig)), map_free_vars=True)
    path.write_text(head + launching("cooperative=True", ROTATE).script())
    assert_rotated(run_clean(runpy.run_path(str(path))["f"], counting(), "ptx"))
