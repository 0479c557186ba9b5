from tirx.backend.cuda.ptx.families import Family

family = entry = Family("Warp collectives")

_MASK = "mask:b32"

entry(
    "shfl_sync",
    "shfl.sync mode=up|down|bfly|idx type=b32",
    f">d, ?|>p:pred, a, b:u32, c:u32, {_MASK}",
    "`a` from the lane that `b` picks, within the bounds in `c`; `p` says if it was in range.",
)
entry(
    "vote_sync",
    "vote.sync mode=all|any|uni|ballot type=pred|b32",
    f">d, a:pred, {_MASK}",
    "Whether `a` holds in all lanes, in any, or in all or none; or a bit for each lane.",
    "ballot needs b32; b32 needs ballot",
)
entry(
    "match_any",
    "match.any.sync type=b32|b64",
    f">d:b32, a, {_MASK}",
    "The lanes that have the same `a` as this one.",
)
entry(
    "match_all",
    "match.all.sync type=b32|b64",
    f">d:b32, ?|>p:pred, a, {_MASK}",
    "The lanes of `mask` if all have the same `a`, else zero.",
)
entry(
    "redux_sync",
    "redux.sync op=add|min|max|and|or|xor abs? nan?=NaN type=u32|s32|b32|f32",
    f">d, a, {_MASK}",
    "Combine `a` over the lanes of `mask`.",
    "and or xor needs b32; b32 needs and or xor; f32 needs min max; abs NaN needs f32",
    {"": "80", "f32": "100f"},
)
entry(
    "elect_sync",
    "elect.sync",
    f"_>d:b32, |>p:pred, {_MASK}",
    "Choose one lane of `mask`: `d` is its number, and `p` holds in it alone.",
    targets="90",
)
entry("activemask", "activemask type=b32", ">d", "The lanes that are running this together.")
