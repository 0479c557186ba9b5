"""The axes along which a layout spreads a tensor over threads, as in `1 @ laneid`."""

from tirx.ir.layout import COLUMN, LANE
from tirx.script.ir_builder.layouts import Axis, register_axis

__all__ = [
    "Axis",
    "TCol",
    "TLane",
    "cbx",
    "cby",
    "cbz",
    "laneid",
    "tid_in_wg",
    "tx",
    "warpid",
    "wgid",
    "wid_in_wg",
]

laneid, warpid, tx = map(register_axis, ("laneid", "warpid", "tx"))
wgid, wid_in_wg, tid_in_wg = map(register_axis, ("wgid", "wid_in_wg", "tid_in_wg"))

cbx, cby, cbz = map(register_axis, ("cbx", "cby", "cbz"))  # blocks in a cluster
TLane, TCol = map(register_axis, (LANE, COLUMN))  # in tensor memory

# A layout may name these, but no tile operation here runs along them.
bx, by, bz = map(register_axis, ("bx", "by", "bz"))
