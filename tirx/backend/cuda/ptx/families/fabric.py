from functools import partial

from tirx.backend.cuda.ptx.families import Family

family = Family("The fabric between GPUs")
entry = partial(family, targets="100 ptx9.3", orders_memory=True)

_REPORT = "report=mbarrier::report::fabric"
_FETCH = f"space=shared::cta completion=mbarrier::complete_tx::bytes {_REPORT} relaxed sys"
_SEND = f"multimem? space=shared::cta completion=mbarrier::complete_tx::16B {_REPORT}"
_COUNTED = "counted?=counted::bytes"
_REMOTE = "~[endpoint@fabric], ^offset:b64"
_FETCHED = f">[dst], {_REMOTE}, size:u32, +[mbarrier]"
_SENT = f"{_REMOTE}, ^counter:b64 if counted=*, [src], size:u32, +[mbarrier]"
_COMBINE = "op=add|min|max|and|or|xor type=b32|b64|u32|u64|s32|s64|f16|bf16|f32"
_RULES = "and or xor needs b32 b64; b32 b64 needs and or xor; add bars s32 s64; f32 f64 needs add"

entry(
    "fabric_try_get",
    f"fabric.try_get.async {_FETCH} type=b128",
    _FETCHED,
    "Try to copy `size` bytes from an endpoint; the mbarrier reports a failure.",
)
entry(
    "fabric_try_put",
    f"fabric.try_put.async {_SEND} {_COUNTED} cp_mask? relaxed sys type=b128",
    f"{_SENT}, bytes:b16 if cp_mask",
    "Try to copy `size` bytes to an endpoint; the mbarrier reports a failure.",
    "cp_mask bars counted=*",
)
entry(
    "fabric_try_red",
    f"fabric.try_red.async {_SEND} {_COUNTED} relaxed sys {_COMBINE}|f64",
    _SENT,
    "Try to combine `size` bytes into an endpoint's memory.",
    _RULES,
)
entry(
    "fabric_try_pullred",
    f"fabric.try_pullred.async.multimem {_FETCH} {_COMBINE} sync",
    f"{_FETCHED}, '0xFFFFFFFF'",
    "Try to fetch `size` bytes from several GPUs and combine them, as a whole warp.",
    _RULES,
)
entry(
    "fabric_submit",
    "fabric.submit only?=op_restrict::fetching|commit_group",
    "",
    "Send off this thread's operations on the fabric.",
    targets={"": "100 ptx9.3", "commit_group": "ptx9.5"},
)
entry(
    "fabric_wait",
    "fabric.wait only=sync_restrict::reads|sync_restrict::read",
    "#pending if sync_restrict::read",
    "Wait until the operations that were sent off have read their shared memory.",
    targets={"": "100 ptx9.3", "sync_restrict::read": "ptx9.5"},
)
entry(
    "fence_proxy_fabric",
    "fence.proxy kind=generic::fabric|fabric::generic|fabric::fabric alias sem=acquire|release sys",
    "",
    "Order accesses through the fabric with ordinary ones, or with each other.",
)
