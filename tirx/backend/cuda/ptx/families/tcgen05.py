from collections.abc import Mapping
from functools import partial

from tirx.backend.cuda.ptx.families import BLOCKS, MULTICAST, RUBIN, Family, within
from tirx.backend.cuda.ptx.rules import Modifiers

family = Family("Tensor memory and its matrices")
_ALL = "100f 110f"
entry = partial(family, targets=_ALL, orders_memory=True)

_GROUP = "cta_group=cta_group::1|cta_group::2"
_EXCLUSIVE = {"": _ALL, "exclusive": "ptx9.4"}
_COUNT = "count=x1|x2|x4|x8|x16|x32|x64|x128"
_SHAPE = f"shape=32x32b|16x64b|16x128b|16x256b|16x32bx2 {_COUNT}"
_FITS = "16x128b bars x128; 16x256b bars x64 x128"
_SPLIT = "#offset if 16x32bx2"


def _columns(m: Modifiers, values: Mapping[str, int]) -> str | None:
    columns = values.get("columns", 32)
    if m["exclusive"]:
        return f"`columns` is a multiple of 32, not {columns}" if columns % 32 else None
    return within(columns=(32, 64, 128, 256, 512))(m, values)


def _moved(m: Modifiers) -> dict[str, int]:
    count = int(m["count"][1:])
    registers = count * {"16x128b": 2, "16x256b": 4}.get(m["shape"], 1)
    return {"registers": registers, "kept": count // 2, "positions": -(-count // 32)}


entry(
    "tcgen05_alloc",
    f"tcgen05.alloc exclusive? {_GROUP} sync aligned space?=shared::cta type=b32",
    ">[dst], columns:u32",
    "Allocate columns of tensor memory, and store their address.",
    targets=_EXCLUSIVE,
    imm_check=_columns,
)
entry(
    "tcgen05_dealloc",
    f"tcgen05.dealloc exclusive? {_GROUP} sync aligned type=b32",
    "address, columns:u32",
    "Free columns of tensor memory.",
    targets=_EXCLUSIVE,
    imm_check=_columns,
)
entry(
    "tcgen05_relinquish_alloc_permit",
    f"tcgen05.relinquish_alloc_permit {_GROUP} sync aligned",
    "",
    "Promise that this block will allocate no more tensor memory.",
)
entry(
    "tcgen05_ld",
    f"tcgen05.ld.sync.aligned {_SHAPE} pack?=pack::16b type=b32",
    f">{{d*registers}}, [addr@tmem], {_SPLIT}",
    "Start to load tensor memory into a warp's registers.",
    _FITS,
    derive=_moved,
)
entry(
    "tcgen05_ld_red",
    f"tcgen05.ld.red.sync.aligned shape=32x32b|16x32bx2 {_COUNT.replace('x1|', '', 1)} op=min|max "
    "abs? nan?=NaN type=f32|u32|s32",
    f">{{d:b32*registers}}, >extreme, [addr@tmem], {_SPLIT}",
    "As `tcgen05.ld`, also giving the smallest or largest of each lane's values.",
    "abs NaN needs f32",
    targets="103f 110f",
    derive=_moved,
)
for _red in ("", ".red"):
    entry(
        f"tcgen05_ld{_red.replace('.', '_')}_spcompress",
        f"tcgen05.ld{_red}.spcompress.sync.aligned shape=32x32b {_COUNT.replace('x1|x2|', '', 1)} "
        f"op=min|max sparsity=sp::2:4 abs? {'nan?=NaN' * bool(_red)} type=f32 itype=b2",
        f">{{metadata:b32*positions}}, >{{d:b32*kept}}, {'>extreme,' * bool(_red)} [addr@tmem]",
        f"As `tcgen05.ld{_red}`, keeping two of each four values and where they were.",
        targets="107a ptx9.4",
        derive=_moved,
    )
entry(
    "tcgen05_st",
    f"tcgen05.st.sync.aligned {_SHAPE} unpack?=unpack::16b type=b32",
    f">[addr@tmem], {_SPLIT}, {{value*registers}}",
    "Start to store a warp's registers to tensor memory.",
    _FITS,
    derive=_moved,
)
entry(
    "tcgen05_wait",
    "tcgen05 what=wait::ld|wait::st sync aligned",
    "",
    "Wait for this thread's loads from tensor memory, or for its stores.",
)
entry(
    "tcgen05_cp",
    f"tcgen05.cp {_GROUP} shape=128x256b|4x256b|128x128b|64x128b|32x128b "
    "multicast?=warpx2::02_13|warpx2::01_23|warpx4 format?=b8x16 packing?=b6x16_p32|b4x16_p64",
    ">[addr@tmem], desc:b64",
    "Start to copy a matrix from shared memory to tensor memory.",
    "64x128b needs warpx2*; warpx2* needs 64x128b; 32x128b needs warpx4; warpx4 needs 32x128b;"
    "b8x16 needs packing=*; packing=* needs b8x16",
)
entry(
    "tcgen05_shift",
    f"tcgen05.shift {_GROUP} down",
    "+[addr@tmem]",
    "Start to move the rows of a matrix in tensor memory down by one.",
    targets="100a 103a 107a 110a",
)
entry(
    "tcgen05_fence",
    "tcgen05 when=fence::before_thread_sync|fence::after_thread_sync",
    "",
    "Order tensor-memory operations with the barrier that follows, or with the one before.",
)
entry(
    "tcgen05_commit",
    f"tcgen05.commit {_GROUP} completion=mbarrier::arrive::one "
    f"only?=sync_restrict::shared::read::mma::a space?=shared::cluster {MULTICAST} type=b64",
    f"+[mbarrier], {BLOCKS}",
    "Arrive at an mbarrier when this thread's tensor-memory operations so far are done.",
    targets={"": _ALL, "*::16b": "ptx9.4", "only=* *::32b": RUBIN},
)


def _lanes(m: Modifiers) -> dict[str, int]:
    return {"masks": 4 * int(m["cta_group"][-1])}


_KINDS = "kind=kind::f16|kind::tf32|kind::f8f6f4|kind::i8|kind::ti16"
_USES = ("fill", "use", "lastuse", "discard")
_KEEP_A = "collector?=" + "|".join(f"collector::a::{use}" for use in _USES)
_KEEP_B = "collector?=" + "|".join(f"collector::b{n}::{use}" for n in range(4) for use in _USES)
_KEEP_BOTH = f"{_KEEP_A} collector_b?=" + "|".join(f"collector::b::{use}" for use in _USES)
_LOOKUP = "lookup?=decompress::lut::b"
_TARGETS = {"": _ALL, "kind::i8": "100a 110a", "kind::ti16 collector_b=* lookup=*": RUBIN}

for _from, _a, _where in (("ss", "a_desc:u64", "shared"), ("ts", "[a@tmem]", "tensor")):
    _start = f"+[d@tmem], {_a}, b_desc:u64, [metadata@tmem] if sp lookup=*, desc:u32"
    _doc = f"Start `d = a @ b + d` in tensor memory, with `a` in {_where} memory"
    entry(
        f"tcgen05_mma_{_from}",
        f"tcgen05.mma sp? {_GROUP} {_KINDS} {_LOOKUP} {'ashift?' * (_from == 'ts')} {_KEEP_BOTH}",
        f"{_start}, ?{{disabled:b32*masks}}, accumulate:pred, ?#scale if kind::f16 kind::tf32",
        f"{_doc}.",
        "ashift bars collector=*::fill collector=*::use; lookup=* needs kind::f8f6f4; "
        "lookup=* bars sp ashift; kind::i8 bars collector_b=*",
        targets=_TARGETS,
        derive=_lanes,
        imm_check=within(scale=range(16)),
    )
    entry(
        f"tcgen05_mma_scaled_{_from}",
        f"tcgen05.mma sp? {_GROUP} kind=kind::mxf8f6f4|kind::mxf4|kind::mxf4nvf4 block_scale "
        f"{_LOOKUP} scales?=scale_vec::1X|scale_vec::2X|scale_vec::4X|block16|block32 {_KEEP_BOTH}",
        f"{_start}, [a_scale@tmem], [b_scale@tmem], accumulate:pred",
        f"{_doc} and a scale factor for each block.",
        "kind::mxf8f6f4 bars *2X *4X block16; kind::mxf4 bars *1X *4X block16;"
        "kind::mxf4nvf4 needs *2X *4X block16 block32; lookup=* needs kind::mxf8f6f4; "
        "lookup=* bars sp scale_vec*",
        targets=_TARGETS | {"scale_vec* sp+kind::mxf4*": "100a 103a 107a 110a"},
    )
    entry(
        f"tcgen05_mma_ws_{_from}",
        f"tcgen05.mma.ws sp? cta_group=cta_group::1 {_KINDS} {_KEEP_B}",
        f"{_start}, accumulate:pred, ?zero_columns:u64",
        f"{_doc} and `b` held for reuse.",
        targets=_TARGETS,
    )
