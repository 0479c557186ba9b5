import re

from tirx.backend.cuda.ptx.families import BLOCKS, HINT, MULTICAST, POLICY, RUBIN, Family
from tirx.backend.cuda.ptx.families.copies import REDUCTIONS, REPORT, SIGNAL
from tirx.backend.cuda.ptx.rules import Modifiers

family = Family("Tensor copies")

_DIM = "dim=1d|2d|3d|4d|5d"
_LOADS = "mode?=tile|tile::gather4|im2col|im2col::w|im2col::w::128"
_OFFSETS = "{offsets:b16*offsets}"
_SIZES = "override::global_dim|override::global_dim_stride"
_RULES = """
    mode=*4 needs 2d; im2col* bars 1d 2d; sizes=* needs base=*; sizes=* bars im2col* mode=*4;
    override::global_dim needs 1d; override::global_dim_stride bars 1d
"""
_NEWEST = {"*::16b": "ptx9.4", "base=* report=* priority=* *::32b im2col_no_offs::w": RUBIN}
_NEWER = {"": "90", "mode=*4 im2col::*": "100f 110f"}


def _coordinates(m: Modifiers) -> dict[str, int]:
    rank, mode = int(m["dim"][0]), m["mode"]
    offsets = max(rank - 2, 1) if mode == "im2col" else 2 if mode.startswith("im2col::") else 0
    return {"rank": 5 if mode.endswith("4") else rank, "offsets": offsets, "steps": rank - 1}


def _entry(
    name: str, syntax: str, operands: str, doc: str, targets: dict[str, str], rules: str = ""
) -> None:
    """`MAP` stands for the tensor map, what overrides its fields, and the coordinates."""
    # Sizes can be given as bytes too. Overriding them leaves fewer choices, as the rules say.
    tiled = re.sub(r"(?<=mode\?=tile)\S+", "", syntax)
    tiled = tiled.replace(MULTICAST, "multicast?=multicast::cluster::32b")
    for suffix, modifiers, optional, size in (
        ("", syntax, "?", "b16"),
        ("_bytes", tiled, "", "b8"),
    ):
        box = (
            f"[map@generic], ^&base:u64@global if base=*, ^{{sizes:{size}*rank}} if sizes=*, "
            "^{strides:b32*steps} if *_stride, ^upper_strides:b16 if *_stride, "
            "^{coordinates:s32*rank}"
        )
        family(
            name + suffix,
            f"{modifiers} base{optional}=override::global_address sizes{optional}={_SIZES}",
            operands.replace("MAP", box),
            doc,
            f"{_RULES}; {rules}",
            targets | _NEWEST,
            derive=_coordinates,
            orders_memory=True,
            variant_of=name * bool(suffix),
        )


_entry(
    "cp_async_bulk_tensor_load",
    f"cp.async.bulk.tensor {_DIM} to=shared::cta|shared::cluster from=global {_LOADS} {SIGNAL} "
    f"{REPORT} {MULTICAST} cta_group?=cta_group::1|cta_group::2 {HINT}",
    f">[dst@to], MAP, +[mbarrier@to], {_OFFSETS}, {BLOCKS}, {POLICY}",
    "Start to copy a box of a tensor into shared memory, and count it at an mbarrier.",
    {
        "": "90",
        "mode=*4 im2col::w": "100",
        "cta_group=* im2col::w::128 shared::cluster+mode=*4 shared::cluster+im2col::w": "100f 110f",
    },
    "multicast=* needs shared::cluster; sizes=*+multicast=* needs *::32b",
)
_entry(
    "cp_async_bulk_tensor_store",
    f"cp.async.bulk.tensor {_DIM} to=global from=shared::cta "
    f"mode?=tile|tile::scatter4|im2col_no_offs|im2col_no_offs::w completion=bulk_group {HINT}",
    f"MAP, [src@from], {POLICY}",
    "Start to copy shared memory to a box of a tensor.",
    _NEWER,
)
_entry(
    "cp_reduce_async_bulk_tensor",
    f"cp.reduce.async.bulk.tensor {_DIM} to=global from=shared::cta {REDUCTIONS} "
    f"mode?=tile|im2col_no_offs|im2col_no_offs::w completion=bulk_group {HINT}",
    f"MAP, [src@from], {POLICY}",
    "Start to combine shared memory into a box of a tensor.",
    {"": "90"},
)
_entry(
    "cp_async_bulk_prefetch_tensor",
    f"cp.async.bulk.prefetch.tensor {_DIM} level=L2 from=global {_LOADS} {HINT} "
    "priority?=L2::evict_last",
    f"MAP, {_OFFSETS}, {POLICY}",
    "Start to bring a box of a tensor into L2.",
    _NEWER,
    "hint=* bars priority=*",
)
_entry(
    "applypriority_async_bulk_tensor",
    f"applypriority.async.bulk.tensor {_DIM} from?=global completion=bulk_group {_LOADS} "
    "priority=L2::evict_normal",
    f"MAP, {_OFFSETS}",
    "Start to give a box of a tensor in L2 the normal priority again.",
    {"": RUBIN},
)
