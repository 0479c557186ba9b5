from collections.abc import Mapping
from functools import partial

from tirx.backend.cuda.ptx.families import (
    BLOCKS,
    HINT,
    MULTICAST,
    POLICY,
    RUBIN,
    SCOPES,
    SHARED,
    Family,
    within,
)
from tirx.backend.cuda.ptx.rules import Modifiers

family = Family("Asynchronous copies")
entry = partial(family, orders_memory=True)

_GROUPS = within(pending=range(1 << 16))
SIGNAL = "completion=mbarrier::complete_tx::bytes"
_CHECKS = [*(f"per_16bytes::{n}" for n in (8, 80, 8000, 80000000)), "per_element::ff"]
REPORT = "report?=mbarrier::report::disabled|" + "|".join(
    f"mbarrier::report::validity::{each}" for each in _CHECKS
)


def _sizes(m: Modifiers, values: Mapping[str, int]) -> str | None:
    size = values.get("size", 16)
    sizes = (16,) if m["cop"] == "cg" else (4, 8, 16)
    return within(size=sizes, read=range(size + 1))(m, values)


def _whole_chunks(m: Modifiers, values: Mapping[str, int]) -> str | None:
    size = values.get("size", 0)
    return f"`size` is a multiple of 16, not {size}" if size % 16 else None


for _name, _extra, _doc in (
    ("", "", ""),
    ("_partly", "read:u32,", " Only `read` bytes are read; the rest are zeros."),
    ("_unless", "skip:pred,", " If `skip` holds, they are zeros."),
):
    entry(
        f"cp_async{_name}",
        f"cp.async cop=ca|cg to={SHARED} from=global {HINT} prefetch?=L2::64B|L2::128B|L2::256B",
        f">[dst@to], [src@from], #size, {_extra} {POLICY}",
        f"Start to copy `size` bytes into shared memory.{_doc}",
        targets="80",
        imm_check=_sizes,
    )
entry(
    "cp_async_commit_group",
    "cp.async.commit_group",
    "",
    "Make a group of the copies that this thread has started since its last.",
    targets="80",
)
entry(
    "cp_async_wait_group",
    "cp.async.wait_group",
    "#pending",
    "Wait for all of this thread's groups but the latest `pending`.",
    targets="80",
    imm_check=_GROUPS,
)
entry("cp_async_wait_all", "cp.async.wait_all", "", "Wait for this thread's copies.", targets="80")
entry(
    "cp_async_mbarrier_arrive",
    f"cp.async.mbarrier.arrive noinc? space?={SHARED} type=b64",
    "+[addr]",
    "Make an mbarrier wait for this thread's copies so far; with `.noinc` they are an arrival.",
    targets="80",
)

bulk = partial(entry, imm_check=_whole_chunks)
_ORDER, _ORDERED = (
    f"sem?=weak|relaxed scope?={SCOPES}",
    "relaxed needs scope=*; scope=* needs relaxed",
)
_WHOLE = f"{_ORDERED}; relaxed needs b128; weak bars b128"
_STRONG = {"sem=* scope=* b128": "ptx9.3"}
_BULK = ">[dst@to], [src@from], size:u32"
bulk(
    "cp_async_bulk_load",
    f"cp.async.bulk {_ORDER} to=shared::cta|shared::cluster from=global {SIGNAL} {REPORT} "
    f"{MULTICAST} {HINT} ignore_oob? type?=b128",
    f"{_BULK}, before:u32 if ignore_oob, after:u32 if ignore_oob, +[mbarrier@to], "
    f"{BLOCKS}, {POLICY}",
    "Start to copy `size` bytes into shared memory, and count them at an mbarrier.",
    f"{_WHOLE}; multicast=* needs shared::cluster; ignore_oob needs shared::cta; "
    "ignore_oob bars *::validity::*",
    {
        "": "90",
        "ignore_oob": "ptx9.2",
        "*::16b": "ptx9.4",
        "report=* *::32b": RUBIN,
        "relaxed+shared::cluster": "90a 100f 110f",
    }
    | _STRONG,
)
bulk(
    "cp_async_bulk_across",
    "cp.async.bulk sem?=weak|relaxed scope?=cta|cluster to=shared::cluster from=shared::cta "
    f"{SIGNAL} type?=b128",
    f"{_BULK}, +[mbarrier@to]",
    "Start to copy `size` bytes to another block, and count them at its mbarrier.",
    _WHOLE,
    {"": "90"} | _STRONG,
)
REDUCTIONS = "op=add|min|max|inc|dec|and|or|xor"
_BITWISE = "and or xor needs b32 b64; b32 b64 needs and or xor; inc dec needs u32"
_OUT = "to=global from=shared::cta completion=bulk_group"
for _prefix, _hint, _where, _since in (
    ("", HINT, "global memory", "90"),
    ("multimem.", "", "the memory of several GPUs", "90 ptx9.1"),
):
    bulk(
        f"{_prefix.replace('.', '_')}cp_async_bulk_store",
        f"{_prefix}cp.async.bulk {_ORDER} {_OUT} {_hint} cp_mask? type?=b128",
        f"{_BULK}, {POLICY if _hint else ''}, bytes:b16 if cp_mask",
        f"Start to copy `size` bytes of shared memory to {_where}.",
        _WHOLE,
        {"": _since, "cp_mask": "100"} | _STRONG,
    )
    bulk(
        f"{_prefix.replace('.', '_')}cp_reduce_async_bulk_store",
        f"{_prefix}cp.reduce.async.bulk sem?=relaxed scope?={SCOPES} {_OUT} {_hint} {REDUCTIONS} "
        "noftz? type=b32|b64|u32|u64|s32|s64|f16|bf16|f32|f64",
        f"+[dst@to], [src@from], size:u32, {POLICY if _hint else ''}",
        f"Start to combine `size` bytes of shared memory into {_where}, atomically by element.",
        f"{_BITWISE}; {_ORDERED}; add bars s64; f32 f64 needs add; add+f16 add+bf16 needs noftz; "
        "noftz needs add; noftz needs f16 bf16 f32",
        {"": _since, "relaxed scope=*": "ptx9.3", "noftz+f32": "ptx9.4"},
    )
bulk(
    "cp_reduce_async_bulk_across",
    "cp.reduce.async.bulk sem?=relaxed scope?=cta|cluster to=shared::cluster from=shared::cta "
    f"{SIGNAL} {REDUCTIONS} type=b32|u32|s32|u64",
    "+[dst@to], [src@from], size:u32, +[mbarrier@to]",
    "Start to combine `size` bytes into another block's shared memory.",
    f"{_BITWISE}; {_ORDERED}; u64 needs add",
    {"": "90", "relaxed scope=*": "ptx9.3"},
)
bulk(
    "cp_async_bulk_prefetch",
    f"cp.async.bulk.prefetch.L2 space=global {HINT} priority?=L2::evict_last",
    f"~[src], size:u32, {POLICY}",
    "Start to bring `size` bytes into L2.",
    "hint=* bars priority=*",
    {"": "90", "priority=*": RUBIN},
)
bulk(
    "applypriority_async_bulk",
    "applypriority.async.bulk space?=global completion=bulk_group priority=L2::evict_normal",
    "~[addr], size:u32",
    "Start to give `size` bytes in L2 the normal priority again.",
    targets=RUBIN,
)
entry(
    "cp_async_bulk_commit_group",
    "cp.async.bulk.commit_group",
    "",
    "Make a group of the bulk stores that this thread has started since its last.",
    targets="90",
)
entry(
    "cp_async_bulk_wait_group",
    "cp.async.bulk.wait_group read? only?=sync_restrict::proxy::async",
    "#pending",
    "Wait for all bulk groups but the latest `pending`; with `.read`, only for their sources.",
    "read bars only=*",
    {"": "90", "only=*": "ptx9.5"},
    imm_check=_GROUPS,
)

entry(
    "st_async",
    f"st.async sem?=weak space?=shared::cluster {SIGNAL} vec?=v2|v4 "
    "type=b32|b64|b128|u32|u64|s32|s64|f32|f64",
    ">[addr], {value*vec}, +[mbarrier]",
    "Start a store to a block of the cluster, and count it at that block's mbarrier.",
    "v4 bars *64; b128 bars vec=*",
    {"": "90", "b128": "ptx9.2"},
)
entry(
    "red_async",
    f"red.async.relaxed.cluster space?=shared::cluster {SIGNAL} {REDUCTIONS} type=b32|u32|s32|u64",
    "+[addr], value, +[mbarrier]",
    "Start an update in a block of the cluster, and count it at that block's mbarrier.",
    f"{_BITWISE}; u64 needs add",
    "90",
)
_RELEASED = "mmio? sem=release scope=gpu|sys space?=global"
entry(
    "st_async_release",
    f"st.async {_RELEASED} type=b8|b16|b32|b64|u8|u16|u32|u64|s8|s16|s32|s64|f32|f64",
    ">[addr], value",
    "Start a releasing store to global memory.",
    targets="100",
)
entry(
    "red_async_release",
    f"red.async {_RELEASED} op=add type=u32|s32|u64|s64",
    "+[addr], value",
    "Start a releasing addition to global memory.",
    targets="100",
)
entry(
    "multimem_st_async",
    "multimem.st.async sem=release scope=gpu|sys space?=global "
    "type=b8|b16|b32|b64|u8|u16|u32|u64|s8|s16|s32|s64|f32|f64",
    ">[addr], value",
    "Start a releasing store to the memory of several GPUs.",
    targets="100 ptx9.3",
)
entry(
    "multimem_red_async",
    "multimem.red.async sem=release scope=gpu|sys space?=global op=add type=u32|s32|u64",
    "+[addr], value",
    "Start a releasing addition to the memory of several GPUs.",
    targets="100 ptx9.3",
)
