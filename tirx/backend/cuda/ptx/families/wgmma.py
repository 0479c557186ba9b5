from functools import partial

from tirx.backend.cuda.ptx.families import Family, within
from tirx.backend.cuda.ptx.families.matrix import shape_of
from tirx.backend.cuda.ptx.rules import Modifiers

family = Family("Warpgroup matrices")
entry = partial(family, targets="90a", orders_memory=True)

_ANY_WIDTH = range(8, 257, 8)
_INTEGER_WIDTHS = (8, 16, 24, *range(32, 257, 16))
_SIGNS = ", #a_sign, #b_sign"
_CONSTANTS = within(a_sign=(1, -1), b_sign=(1, -1), a_transposed=(0, 1), b_transposed=(0, 1))


def _accumulator(m: Modifiers) -> dict[str, object]:
    registers = shape_of(m)[1] // (4 if m["dtype"] == "f16" else 2)
    return {"registers": registers, "held": "f32" if m["dtype"] == "f32" else "b32"}


for _name, _depth, _types in (
    ("f16", 16, "dtype=f32|f16 atype=f16 btype=f16"),
    ("bf16", 16, "dtype=f32 atype=bf16 btype=bf16"),
    ("tf32", 8, "dtype=f32 atype=tf32 btype=tf32"),
    ("fp8", 32, "dtype=f32|f16 atype=e4m3|e5m2 btype=e4m3|e5m2"),
    ("int", 32, "satfinite? dtype=s32 atype=s8|u8 btype=s8|u8"),
    ("b1", 256, "dtype=s32 atype=b1 btype=b1 op=and popc"),
):
    _is_float = _name not in ("int", "b1")
    for _sparse in ("", ".sp") if _name != "b1" else ("",):
        _widths = _ANY_WIDTH if _is_float else _INTEGER_WIDTHS
        _shapes = "|".join(f"m64n{n}k{_depth * (2 if _sparse else 1)}" for n in _widths)
        for _from, _a, _where in (
            ("ss", "a_desc:u64", "shared memory"),
            ("rs", "{a:b32*4}", "registers"),
        ):
            _flips = ", #a_transposed" * (_from == "ss") + ", #b_transposed"
            entry(
                f"wgmma{_sparse.replace('.', '_')}_{_name}_{_from}",
                f"wgmma.mma_async{_sparse}.sync.aligned shape={_shapes} {_types}",
                f"+{{d:held*registers}}, {_a}, b_desc:u64, "
                + "metadata:b32, #selector, " * bool(_sparse)
                + f"accumulate:pred{_SIGNS * _is_float}{_flips * (_depth == 16)}",
                f"Start `d = a @ b + d` across four warps, with `a` in {_where}"
                + (" and half zeros." if _sparse else "."),
                derive=_accumulator,
                imm_check=_CONSTANTS,
            )
entry(
    "wgmma_fence",
    "wgmma.fence.sync.aligned",
    "",
    "Order the warpgroup's register accesses before its next `wgmma.mma_async`.",
)
entry(
    "wgmma_commit_group",
    "wgmma.commit_group.sync.aligned",
    "",
    "Make a group of the products that have been started since the last.",
)
entry(
    "wgmma_wait_group",
    "wgmma.wait_group.sync.aligned",
    "#pending",
    "Wait for all groups of products but the latest `pending`.",
    imm_check=within(pending=range(8)),
)
