"""Cluster launch control, by which a running cluster takes over one that has not started."""

from typing import Any

from tirx.backend.cuda.ptx.script import Path
from tirx.script import tirx as T

__all__ = ["query_cancel_first_ctaid_x"]

NO_BLOCK = 0xFFFFFFFF
_ptx = Path()


def query_cancel_first_ctaid_x(
    first_ctaid_x: Any, handle: Any, *, use_ld_acquire: bool = True
) -> None:
    """Read the answer of `try_cancel` at `handle`: a first block, or 0xFFFFFFFF for none."""
    answer, is_canceled = T.local_scalar("uint128"), T.local_scalar("uint32")
    _ptx["ld.acquire.cta.shared.b128" if use_ld_acquire else "ld.shared.b128"](answer, handle)
    query = _ptx["clusterlaunchcontrol.query_cancel"]
    query["is_canceled.pred.b128"](is_canceled, answer)
    T.assign(first_ctaid_x, T.uint32(NO_BLOCK))
    query["get_first_ctaid::x.b32.b128"](first_ctaid_x, answer, pred=is_canceled != 0)
    _ptx["fence.proxy.async.shared::cta"]()  # before the next answer overwrites it
