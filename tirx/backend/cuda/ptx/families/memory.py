from tirx.backend.cuda.ptx.families import HINT, POLICY, SCOPES, SHARED, Family, within

family = entry = Family("Loads, stores and caches")

_TYPES = "type=b8|b16|b32|b64|b128|u8|u16|u32|u64|s8|s16|s32|s64|f32|f64"
_SPACES = f"global|{SHARED}|shared::cluster|local"
_EVICT = (
    "l1?=L1::evict_normal|L1::evict_unchanged|L1::evict_first|L1::evict_last|L1::no_allocate "
    "l2?=L2::evict_normal|L2::evict_first|L2::evict_last"
)
_256_BITS = "v8+type=*32 v4+type=*64"
_RULES = f"""
    relaxed acquire release needs scope=*; scope=* needs relaxed acquire release;
    mmio needs relaxed acquire release; mmio needs sys;
    mmio bars vec=* shared* l1=* l2=* hint=* prefetch=*;
    relaxed acquire release bars local const param* cop=*;
    volatile bars const param* cop=* l1=* l2=* hint=*;
    cop=* bars l1=*;
    l1=* l2=* hint=* prefetch=* {_256_BITS} bars shared* local const param*;
    l2=* needs {_256_BITS};
    v8 bars type=*64; b128 bars vec=*
"""
_TARGETS = {
    "hint=* L2::256B": "80",
    "cluster shared::cluster": "90",
    _256_BITS: "100",
    "volatile+local": "ptx9.1",
    "mmio+acquire mmio+release": "ptx9.3",
}

entry(
    "ld",
    f"ld mmio? sem?=weak|volatile|relaxed|acquire scope?={SCOPES} "
    f"space?={_SPACES}|const|param|param::entry|param::func cop?=ca|cg|cs|lu|cv nc? "
    f"{_EVICT} {HINT} prefetch?=L2::64B|L2::128B|L2::256B vec?=v2|v4|v8 {_TYPES}",
    f">{{d*vec}}, [addr], {POLICY}",
    "Load. `.nc` promises that nothing writes the memory while the kernel runs.",
    f"{_RULES}; nc needs global; nc bars sem=* lu cv; v8 needs type=*32",
    _TARGETS,
    widens=True,
)
entry(
    "st",
    f"st mmio? sem?=weak|volatile|relaxed|release scope?={SCOPES} space?={_SPACES} "
    f"cop?=wb|cg|cs|wt {_EVICT} {HINT} vec?=v2|v4|v8 {_TYPES}",
    f">[addr], {{value*vec}}, {POLICY}",
    "Store.",
    _RULES,
    _TARGETS,
    widens=True,
)
entry(
    "ld_readonly",
    f"ld space?=global {_TYPES.replace('|b128', '')} proxy=proxy::readonly",
    ">d, [addr]",
    "Load through the read-only proxy.",
    targets="90 ptx9.4",
    widens=True,
)
entry(
    "ldu",
    f"ldu space?=global vec?=v2|v4 {_TYPES}",
    ">{d*vec}, [addr]",
    "Load read-only data from an address that the whole warp shares.",
    "b128 bars vec=*; v4 bars type=*64",
    widens=True,
)
entry(
    "st_bulk",
    "st.bulk weak? space?=shared::cta",
    ">[addr], size:b64, '0'",
    "Fill `size` bytes of shared memory with zeros.",
    targets="100",
)
entry(
    "prefetch",
    "prefetch space?=global|local level=L1|L2|L2::evict_last|L2::evict_normal",
    "~[addr]",
    "Bring a line into a cache.",
    "L2::* bars local",
    {"L2::*": "80"},
)
entry(
    "prefetch_tensormap",
    "prefetch space?=const|param tensormap",
    "~[addr]",
    "Bring a tensor map into its cache.",
    targets="90",
)
entry(
    "prefetch_valid_addr",
    "prefetch space?=global level=L1::32B valid_addr",
    "~[addr]",
    "Bring 32 bytes into L1, from an address that is known to be valid.",
    targets="90 ptx9.4",
)
entry("prefetchu", "prefetchu.L1", "~[addr]", "Bring a line into the uniform cache.")
entry(
    "applypriority",
    "applypriority space?=global level=L2::evict_normal",
    "~[addr], '128'",
    "Give a line of L2 the normal priority again.",
    targets="80",
)
entry(
    "discard",
    "discard space?=global level=L2",
    ">[addr], '128'",
    "Drop a line from L2 without writing it back, which leaves its contents undefined.",
    targets="80",
)

_PRIORITIES = (
    "primary=L2::evict_last|L2::evict_normal|L2::evict_first|L2::evict_unchanged "
    "secondary?=L2::evict_first|L2::evict_unchanged type=b64"
)
entry(
    "createpolicy_fractional",
    f"createpolicy.fractional {_PRIORITIES}",
    ">policy, ?fraction:f32",
    "A cache policy that applies to a fraction of the accesses.",
    targets="80",
)
entry(
    "createpolicy_range",
    f"createpolicy.range space?=global {_PRIORITIES}",
    ">policy, ~[addr], primary_size:u32, total_size:u32",
    "A cache policy that applies to a range of addresses.",
    targets="80",
)
entry(
    "createpolicy_cvt",
    "createpolicy.cvt.L2 type=b64",
    ">policy, property",
    "The cache policy of one of CUDA's access properties.",
    targets="80",
)

_MAP = "space?=global|shared::cta b1024"
_MAP_TARGETS = "90a 100f 110f 120f"
entry(
    "tensormap_replace",
    f"tensormap.replace.tile field=global_address|rank {_MAP} type=b32|b64",
    "+[addr], value",
    "Change the address or the rank in a tensor map.",
    "global_address needs b64; rank needs b32",
    _MAP_TARGETS,
)
entry(
    "tensormap_replace_axis",
    f"tensormap.replace.tile field=box_dim|global_dim|global_stride|element_stride {_MAP} "
    "type=b32|b64",
    "+[addr], #axis, value",
    "Change an extent or a stride in a tensor map.",
    "global_stride needs b64; b64 needs global_stride",
    _MAP_TARGETS,
    imm_check=within(axis=range(5)),
)
entry(
    "tensormap_replace_mode",
    "tensormap.replace.tile "
    f"field=elemtype|interleave_layout|swizzle_mode|swizzle_atomicity|fill_mode {_MAP} type=b32",
    "+[addr], #value",
    "Change a mode in a tensor map.",
    targets={"": _MAP_TARGETS, "swizzle_atomicity": "100f 110f 120f"},
    imm_check=within(value=range(16)),
)
entry(
    "tensormap_cp_fenceproxy",
    f"tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release scope={SCOPES} "
    "sync aligned",
    ">[dst@global], [src@shared], '128'",
    "Copy a tensor map to global memory, and release it to the copy engine.",
    targets="90",
)
