from collections.abc import Mapping
from functools import partial

from tirx.backend.cuda.ptx.families import HINT, POLICY, SHARED, Family, within
from tirx.backend.cuda.ptx.rules import Modifiers

family = Family("Asynchronous copies")
entry = partial(family, orders_memory=True)

_GROUPS = within(pending=range(1 << 16))
_SIGNAL = "completion=mbarrier::complete_tx::bytes"
_MULTICAST, _BLOCKS = "multicast?=multicast::cluster", "blocks:b16 if multicast=*"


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
_BULK = ">[dst@to], [src@from], size:u32"
bulk(
    "cp_async_bulk_load",
    f"cp.async.bulk to=shared::cta|shared::cluster from=global {_SIGNAL} {_MULTICAST} {HINT}",
    f"{_BULK}, +[mbarrier@to], {_BLOCKS}, {POLICY}",
    "Start to copy `size` bytes into shared memory, and count them at an mbarrier.",
    "multicast=* needs shared::cluster",
    "90",
)
bulk(
    "cp_async_bulk_across",
    f"cp.async.bulk to=shared::cluster from=shared::cta {_SIGNAL}",
    f"{_BULK}, +[mbarrier@to]",
    "Start to copy `size` bytes to another block, and count them at its mbarrier.",
    targets="90",
)
bulk(
    "cp_async_bulk_store",
    f"cp.async.bulk to=global from=shared::cta completion=bulk_group {HINT} cp_mask?",
    f"{_BULK}, {POLICY}, bytes:b16 if cp_mask",
    "Start to copy `size` bytes out of shared memory.",
    targets={"": "90", "cp_mask": "100"},
)
_REDUCTIONS = "op=add|min|max|inc|dec|and|or|xor"
_BITWISE = "and or xor needs b32 b64; b32 b64 needs and or xor; inc dec needs u32"
bulk(
    "cp_reduce_async_bulk_store",
    f"cp.reduce.async.bulk to=global from=shared::cta completion=bulk_group {HINT} {_REDUCTIONS} "
    "noftz? type=b32|b64|u32|u64|s32|s64|f16|bf16|f32|f64",
    f"+[dst@to], [src@from], size:u32, {POLICY}",
    "Start to combine `size` bytes of shared memory into global memory, atomically by element.",
    f"{_BITWISE}; add bars s64; f32 f64 needs add; add+f16 add+bf16 needs noftz; "
    "noftz needs add; noftz needs f16 bf16",
    "90",
)
bulk(
    "cp_reduce_async_bulk_across",
    f"cp.reduce.async.bulk to=shared::cluster from=shared::cta {_SIGNAL} {_REDUCTIONS} "
    "type=b32|u32|s32|u64",
    "+[dst@to], [src@from], size:u32, +[mbarrier@to]",
    "Start to combine `size` bytes into another block's shared memory.",
    f"{_BITWISE}; u64 needs add",
    "90",
)
bulk(
    "cp_async_bulk_prefetch",
    f"cp.async.bulk.prefetch.L2 space=global {HINT}",
    f"~[src], size:u32, {POLICY}",
    "Start to bring `size` bytes into L2.",
    targets="90",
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
    "cp.async.bulk.wait_group read?",
    "#pending",
    "Wait for all bulk groups but the latest `pending`; with `.read`, only for their sources.",
    targets="90",
    imm_check=_GROUPS,
)


def _coordinates(m: Modifiers) -> dict[str, int]:
    rank, mode = int(m["dim"][0]), m["mode"]
    offsets = max(rank - 2, 1) if mode == "im2col" else 2 if mode.startswith("im2col::") else 0
    return {"rank": 5 if mode.endswith("4") else rank, "offsets": offsets}


tensor = partial(entry, derive=_coordinates)
_DIM, _MAP = "dim=1d|2d|3d|4d|5d", "[map@generic], ^{coordinates:s32*rank}"
_LOADS = "mode?=tile|tile::gather4|im2col|im2col::w|im2col::w::128"
_MODES = "*4 needs 2d; im2col* bars 1d 2d"
_NEWER = {"": "90", "*4 im2col::* cta_group=*": "100f 110f"}
tensor(
    "cp_async_bulk_tensor_load",
    f"cp.async.bulk.tensor {_DIM} to=shared::cta|shared::cluster from=global {_LOADS} {_SIGNAL} "
    f"{_MULTICAST} cta_group?=cta_group::1|cta_group::2 {HINT}",
    f">[dst@to], {_MAP}, +[mbarrier@to], {{offsets:b16*offsets}}, {_BLOCKS}, {POLICY}",
    "Start to copy a box of a tensor into shared memory, and count it at an mbarrier.",
    f"{_MODES}; multicast=* needs shared::cluster",
    {
        "": "90",
        "*4 im2col::w": "100",
        "cta_group=* im2col::w::128 shared::cluster+*4 shared::cluster+im2col::w": "100f 110f",
    },
)
tensor(
    "cp_async_bulk_tensor_store",
    f"cp.async.bulk.tensor {_DIM} to=global from=shared::cta "
    f"mode?=tile|tile::scatter4|im2col_no_offs completion=bulk_group {HINT}",
    f"{_MAP}, [src@from], {POLICY}",
    "Start to copy shared memory to a box of a tensor.",
    _MODES,
    _NEWER,
)
tensor(
    "cp_reduce_async_bulk_tensor",
    f"cp.reduce.async.bulk.tensor {_DIM} to=global from=shared::cta {_REDUCTIONS} "
    f"mode?=tile|im2col_no_offs completion=bulk_group {HINT}",
    f"{_MAP}, [src@from], {POLICY}",
    "Start to combine shared memory into a box of a tensor.",
    _MODES,
    "90",
)
tensor(
    "cp_async_bulk_prefetch_tensor",
    f"cp.async.bulk.prefetch.tensor {_DIM} level=L2 from=global {_LOADS} {HINT}",
    f"{_MAP}, {{offsets:b16*offsets}}, {POLICY}",
    "Start to bring a box of a tensor into L2.",
    _MODES,
    _NEWER,
)

entry(
    "st_async",
    f"st.async sem?=weak space?=shared::cluster {_SIGNAL} vec?=v2|v4 "
    "type=b32|b64|u32|u64|s32|s64|f32|f64",
    ">[addr], {value*vec}, +[mbarrier]",
    "Start a store to a block of the cluster, and count it at that block's mbarrier.",
    "v4 bars *64",
    "90",
)
entry(
    "red_async",
    f"red.async.relaxed.cluster space?=shared::cluster {_SIGNAL} {_REDUCTIONS} "
    "type=b32|u32|s32|u64",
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
