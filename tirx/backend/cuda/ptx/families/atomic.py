from tirx.backend.cuda.ptx.families import HINT, POLICY, SCOPES, SHARED, Family

family = entry = Family("Atomics")

_WHERE = f"scope?={SCOPES} space?=global|{SHARED}|shared::cluster"
_INTEGERS = "b32|b64|u32|u64|s32|s64"
_HALVES = "f16|bf16|f16x2|bf16x2"
_INTEGER_RULES = """
    and or xor needs b32 b64; b32 b64 needs and or xor; inc dec needs u32; add bars s64
"""
_HINTS = "hint=* bars shared*"
_TARGETS = {"hint=*": "80", "cluster shared::cluster bf16* b128 vec=*": "90"}
_ORDERS = "relaxed|acquire|release|acq_rel"
_OLD = "and give the old value"

for _name, _orders, _result, _doc in (
    ("atom", _ORDERS, ">{d*vec}, ", f"Update memory in one step, {_OLD}."),
    ("atom_sink", _ORDERS, "'_', ", "Update memory in one step."),
    ("red", "relaxed|release", "", "Update memory in one step."),
):
    _halves = "f16|f16x2" if _name == "atom_sink" else _HALVES  # `.bf16` crashes ptxas 13.0 here
    entry(
        _name,
        f"{_name.removesuffix('_sink')} sem?={_orders} {_WHERE} "
        f"op=add|min|max|inc|dec|and|or|xor noftz? {HINT} "
        f"vec?=v2|v4|v8 type={_INTEGERS}|f32|f64|{_halves}",
        f"{_result}+[addr], {{value*vec}}, {POLICY}",
        _doc,
        f"""{_INTEGER_RULES}; {_HINTS};
        f32 f64 needs add; f16* bf16* needs noftz; noftz needs f16* bf16* f32;
        noftz+min noftz+max needs vec=*;
        vec=* needs f32 f16* bf16*; v8 bars f32 *x2; vec=* bars shared*
        """,
        _TARGETS | {"noftz+f32": "90 ptx9.4"},
        variant_of="atom" * (_name == "atom_sink"),
    )

_ATOM = f"atom sem?={_ORDERS} {_WHERE}"
entry(
    "atom_exch",
    f"{_ATOM} op=exch {HINT} type=b32|b64|b128",
    f"_>d, +[addr], value, {POLICY}",
    f"Store in one step, {_OLD}.",
    _HINTS,
    _TARGETS,
)
entry(
    "atom_cas",
    f"{_ATOM} op=cas type=b16|b32|b64|b128",
    "_>d, +[addr], expected, value",
    f"Store if memory holds `expected`, in one step, {_OLD}.",
    targets=_TARGETS,
)

_ACROSS = f"scope?={SCOPES} space?=global"
_MULTIMEM_TYPES = f"vec?=v2|v4|v8 type={_INTEGERS}|f32|f64|{_HALVES}"
_VECTORS = "vec=* needs f32 f16* bf16*; v8 bars f32 *x2; f16 bf16 needs vec=*"
_ORDERED = "relaxed acquire release needs scope=*; scope=* needs relaxed acquire release"
_OPERATIONS = "op=add|min|max|and|or|xor"
entry(
    "multimem_ld_reduce",
    f"multimem.ld_reduce sem?=weak|relaxed|acquire {_ACROSS} {_OPERATIONS} acc?=acc::f32 "
    f"{_MULTIMEM_TYPES}",
    ">{d*vec}, [addr]",
    "Load from the memory of several GPUs, and combine the values.",
    f"{_INTEGER_RULES}; {_VECTORS}; {_ORDERED}; f32 f64 needs add; acc=* needs f16* bf16*; "
    "acc=* needs add",
    "90",
)
entry(
    "multimem_st",
    f"multimem.st sem?=weak|relaxed|release {_ACROSS} {_MULTIMEM_TYPES}",
    ">[addr], {value*vec}",
    "Store to the memory of several GPUs.",
    f"{_VECTORS}; {_ORDERED}",
    "90",
)
entry(
    "multimem_red",
    f"multimem.red sem?=relaxed|release {_ACROSS} {_OPERATIONS} {_MULTIMEM_TYPES}",
    "+[addr], {value*vec}",
    "Update the memory of several GPUs.",
    f"{_INTEGER_RULES}; {_VECTORS}; {_ORDERED}; f32 f64 needs add; min+*16x2 max+*16x2 needs vec=*",
    "90",
)
