from functools import partial

from tirx.backend.cuda.ptx.families import RUBIN, SCOPES, SHARED, Family, within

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

entry(
    "fence_alias",
    "fence.alias.sync_restrict::read.release.sys",
    "",
    "Order this thread's reads before later accesses through an alias.",
    targets="90 ptx9.5",
)

_HERE = f"space?={SHARED} type=b64"
_ANY_BLOCK = f"space?={SHARED}|shared::cluster multicast?=multicast::cluster::32b type=b64"
_BLOCKS, _MULTICAST = "blocks:b32 if multicast=*", {"multicast=*": RUBIN}
_ORDERED = "sem=* needs scope=*; scope=* needs sem=*; multicast=* bars shared shared::cta"
_LAYOUTS = "layout::v0|layout::v1"
_TARGETS = {"": "80", "cluster relaxed shared::cluster expect_tx try_wait": "90"}
_COUNT = within(count=range(1, 1 << 20))

entry(
    "mbarrier_init",
    f"mbarrier.init layout?={_LAYOUTS} {_HERE}",
    ">[addr], count:u32",
    "Make an mbarrier whose phases each wait for `count` arrivals.",
    targets={"": "80", "layout=*": "90 ptx9.3"},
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
        f"+[addr], bytes:u32, {_BLOCKS}",
        _doc,
        _ORDERED,
        {"": "90"} | _MULTICAST,
    )
for _name, _doc in (("arrive", "Arrive"), ("arrive_drop", "Arrive, and leave all later phases")):
    _START = "sem?=release|relaxed scope?=cta|cluster"
    # Another block's mbarrier gives no state.
    for _suffix, _state, _space in (("", "'_'", _ANY_BLOCK), ("_state", ">state", _HERE)):
        _blocks, _newer = ("", {}) if _suffix else (_BLOCKS, _MULTICAST)
        entry(
            f"mbarrier_{_name}{_suffix}",
            f"mbarrier.{_name} {_START} {_space}",
            f"{_state}, +[addr], {_blocks}",
            f"{_doc}.",
            _ORDERED,
            _TARGETS | _newer,
        )
        entry(
            f"mbarrier_{_name}_count{_suffix}",
            f"mbarrier.{_name} {_START} {_space}",
            f"{_state}, +[addr], count:u32, {_blocks}",
            f"{_doc}, as `count` threads.",
            _ORDERED,
            {"": "90"} | _newer,
            imm_check=_COUNT,
        )
        entry(
            f"mbarrier_{_name}_expect_tx{_suffix}",
            f"mbarrier.{_name}.expect_tx {_START} {_space}",
            f"{_state}, +[addr], bytes:u32, {_blocks}",
            f"{_doc}, having made the phase wait for `bytes` more of asynchronous copies.",
            _ORDERED,
            {"": "90"} | _newer,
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
        _entry = f"mbarrier_{_name}{_parity.replace('.', '_')}"
        _types = "phase_type::primary" + "|phase_type::conditional" * bool(_parity)
        _rest = f"sem?=acquire|relaxed scope?=cta|cluster {_HERE}"
        entry(
            _entry,
            f"mbarrier.{_name}{_parity} phase?={_types} {_rest}",
            f">done:pred, [addr], {_phase}{_limit}",
            f"Whether the phase of that {_phase.partition(':')[0]} is complete{_doc}.",
            _ORDERED,
            _TARGETS | {"": _since, "phase=*": "90 ptx9.3"},
            imm_check=within(parity=(0, 1)),
        )
        entry(
            f"{_entry}_report",
            f"mbarrier.{_name}{_parity} phase=phase_type::primary {_rest}",
            f">done:pred, |>reported:pred, ?>report:b8, [addr], {_phase}{_limit}",
            "The same, also giving what an asynchronous operation has reported.",
            _ORDERED,
            "90 ptx9.3",
            imm_check=within(parity=(0, 1)),
        )
entry(
    "mbarrier_pending_count",
    "mbarrier.pending_count layout?=layout::v0 type=b64",
    ">count:u32, state",
    "How many arrivals were outstanding before the one that gave `state`.",
    targets={"": "80", "layout=*": "90 ptx9.3"},
)
entry(
    "mbarrier_check_layout",
    f"mbarrier.check_layout layout={_LAYOUTS} space?=shared::cta type=b64",
    ">p:pred, [addr]",
    "Whether an mbarrier was made with this layout.",
    targets="90 ptx9.3",
)
