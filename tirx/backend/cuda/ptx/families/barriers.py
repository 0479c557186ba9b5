from functools import partial

from tirx.backend.cuda.ptx.families import SCOPES, SHARED, Family, within

family = Family("Barriers, fences and mbarriers")
entry = partial(family, orders_memory=True)

_NUMBERS = within(barrier=range(16), count=range(32, 1025, 32))

for _name, _aligned in (("bar", ""), ("barrier", "aligned?")):
    entry(
        f"{_name}_sync",
        f"{_name} cta? sync {_aligned}",
        "barrier:u32, ?count:u32",
        "Wait at one of 16 barriers for `count` threads, or for the whole block.",
        imm_check=_NUMBERS,
    )
    entry(
        f"{_name}_arrive",
        f"{_name} cta? arrive {_aligned}",
        "barrier:u32, count:u32",
        "Be counted at a barrier, without waiting.",
        imm_check=_NUMBERS,
    )
    entry(
        f"{_name}_red",
        f"{_name} cta? red op=popc|and|or {_aligned} type=u32|pred",
        ">d, barrier:u32, ?count:u32, c:pred",
        "Wait at a barrier, and count or combine `c` over the threads that meet there.",
        "popc needs u32; u32 needs popc",
        imm_check=_NUMBERS,
    )
entry("bar_warp_sync", "bar.warp.sync", "mask:b32", "Wait for the lanes of `mask`.")

entry(
    "fence",
    f"fence sem?=acq_rel|sc|acquire|release scope={SCOPES}",
    "",
    "Order this thread's memory accesses, as the threads of a scope see them.",
    targets={"cluster": "90"},
)
entry("membar", "membar level=cta|gl|sys", "", "The older spelling of `fence.sc`.")
entry(
    "fence_mbarrier_init",
    "fence.mbarrier_init.release.cluster",
    "",
    "Release this thread's `mbarrier.init`s to its cluster.",
    targets="90",
)
entry(
    "fence_restricted",
    "fence sem=acquire|release only=sync_restrict::shared::cluster|sync_restrict::shared::cta "
    "scope=cluster",
    "",
    "A fence for shared memory alone.",
    "acquire needs sync_restrict::shared::cluster; release needs sync_restrict::shared::cta",
    "90",
)
entry(
    "fence_proxy",
    "fence.proxy kind=alias|async space?=global|shared::cta|shared::cluster",
    "",
    "Order ordinary accesses with those through an alias, or by the asynchronous units.",
    "space=* needs async",
    {"async": "90"},
)
entry("membar_proxy", "membar.proxy.alias", "", "The older spelling of `fence.proxy.alias`.")
entry(
    "fence_tensormap",
    f"fence.proxy.tensormap::generic sem=release|acquire scope={SCOPES}",
    "[addr] if acquire, '128' if acquire",
    "Order changes to a tensor map with its use.",
    targets="90",
)

_HERE, _ANY_BLOCK = f"space?={SHARED} type=b64", f"space?={SHARED}|shared::cluster type=b64"
_ORDERED = "sem=* needs scope=*; scope=* needs sem=*"
_TARGETS = {"": "80", "cluster relaxed shared::cluster expect_tx try_wait": "90"}
_COUNT = within(count=range(1, 1 << 20))

entry(
    "mbarrier_init",
    f"mbarrier.init {_HERE}",
    ">[addr], count:u32",
    "Make an mbarrier whose phases each wait for `count` arrivals.",
    targets="80",
    imm_check=_COUNT,
)
entry(
    "mbarrier_inval", f"mbarrier.inval {_HERE}", ">[addr]", "End an mbarrier's use.", targets="80"
)
for _name, _doc in (
    ("expect_tx", "Make the phase wait for `bytes` more of asynchronous copies."),
    ("complete_tx", "Count `bytes` of asynchronous copies as done."),
):
    entry(
        f"mbarrier_{_name}",
        f"mbarrier.{_name} sem?=relaxed scope?=cta|cluster {_ANY_BLOCK}",
        "+[addr], bytes:u32",
        _doc,
        _ORDERED,
        "90",
    )
for _name, _doc in (("arrive", "Arrive"), ("arrive_drop", "Arrive, and leave all later phases")):
    _START = "sem?=release|relaxed scope?=cta|cluster"
    # Another block's mbarrier gives no state.
    for _suffix, _state, _space in (("", "'_'", _ANY_BLOCK), ("_state", ">state", _HERE)):
        entry(
            f"mbarrier_{_name}{_suffix}",
            f"mbarrier.{_name} {_START} {_space}",
            f"{_state}, +[addr]",
            f"{_doc}.",
            _ORDERED,
            _TARGETS,
        )
        entry(
            f"mbarrier_{_name}_count{_suffix}",
            f"mbarrier.{_name} {_START} {_space}",
            f"{_state}, +[addr], count:u32",
            f"{_doc}, as `count` threads.",
            _ORDERED,
            "90",
            imm_check=_COUNT,
        )
        entry(
            f"mbarrier_{_name}_expect_tx{_suffix}",
            f"mbarrier.{_name}.expect_tx {_START} {_space}",
            f"{_state}, +[addr], bytes:u32",
            f"{_doc}, having made the phase wait for `bytes` more of asynchronous copies.",
            _ORDERED,
            "90",
        )
    entry(
        f"mbarrier_{_name}_no_complete",
        f"mbarrier.{_name}.noComplete sem?=release scope?=cta {_HERE}",
        "_>state, +[addr], count:u32",
        f"{_doc}, as `count` threads that must not be the last.",
        _ORDERED,
        "80",
        imm_check=_COUNT,
    )
for _name, _limit, _doc, _since in (
    ("test_wait", "", "", "80"),
    ("try_wait", ", ?nanoseconds:u32", ", after waiting a while for it", "90"),
):
    for _parity, _phase in (("", "state"), (".parity", "parity:u32")):
        entry(
            f"mbarrier_{_name}{_parity.replace('.', '_')}",
            f"mbarrier.{_name}{_parity} sem?=acquire|relaxed scope?=cta|cluster {_HERE}",
            f">done:pred, [addr], {_phase}{_limit}",
            f"Whether the phase of that {_phase.partition(':')[0]} is complete{_doc}.",
            _ORDERED,
            _TARGETS | {"": _since},
            imm_check=within(parity=(0, 1)),
        )
entry(
    "mbarrier_pending_count",
    "mbarrier.pending_count type=b64",
    ">count:u32, state",
    "How many arrivals were outstanding before the one that gave `state`.",
    targets="80",
)
