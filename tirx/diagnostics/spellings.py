"""Names that a newcomer brings from CUDA or from another dialect, and what each is called here."""

import re
from collections.abc import Iterable
from dataclasses import replace

from tirx.diagnostics.diagnostic import Diagnostic, closest, misspelt, suggesting
from tirx.diagnostics.facts import Respelling
from tirx.diagnostics.location import Location, caller_location
from tirx.diagnostics.source import source_line


def _key(word: str) -> str:
    """In a class, Python puts the class's name before `__syncthreads`."""
    return re.sub(r"^_[A-Z]\w*?__|_", "", word).lower()


def _table(spellings: dict[str, str]) -> dict[str, str]:
    return {_key(word): meant for meant, words in spellings.items() for word in words.split()}


_MATH = "exp exp2 log log2 sqrt rsqrt sin cos tanh pow floor ceil erf"
_INDICES = ("thread_idx", "block_idx", "block_dim", "grid_dim")
# What follows `T.`, and the words that are written for it. Case and underscores do not count.
_IN_BOTH = {
    "cuda.cta_sync()": "cta_sync syncthreads syncthread synchthreads sync barrier block_sync "
    "sync_block debug_barrier threadgroup_barrier workgroup_barrier",
    "cuda.warp_sync()": "warp_sync syncwarp",
    "cuda.thread_fence()": "threadfence",
    "cuda.atomic_add": "atomic_add",
    "cuda.atomic_cas": "atomic_cas",
    "max": "fmaxf",
    "min": "fminf",
    "abs": "fabsf",
    **{name: f"{name}f" for name in _MATH.split()},
}
_IN_OURS = _table(
    _IN_BOTH
    | {"function": "prim_func", "Tensor": "Buffer", "alloc_tensor": "alloc_buffer"}
    | {f"cuda.{name}": name for name in _INDICES}
    | {f'cuda.{name}("{axis}")': f"{name}.{axis}" for name in _INDICES for axis in "xyz"}
    | {"cuda.thread_idx(...)": "thread_id", "cuda.block_idx(...)": "cta_id program_id"}
)
_IN_APACHE_TVM = _table(
    _IN_BOTH
    | {"prim_func": "function", "Buffer": "Tensor", "alloc_buffer": "alloc_tensor"}
    | {"thread_id([...])": "thread_idx thread_idx.x thread_idx.y thread_idx.z"}
    | {"cta_id([...])": "block_idx block_idx.x block_idx.y block_idx.z program_id"}
)
_TYPES = _table(
    {
        "float16": "half fp16 f16",
        "bfloat16": "bf16 nv_bfloat16",
        "float32": "float single fp32 f32",
        "float64": "double fp64 f64",
        "int8": "i8 s8",
        "int16": "short i16 s16",
        "int32": "int i32 s32",
        "int64": "long i64 s64",
        "uint8": "u8",
        "uint16": "u16",
        "uint32": "uint unsigned u32",
        "uint64": "u64",
    }
)
# Without `T.`: a call, by itself or as Numba and Triton have it, or an axis of CUDA's.
_BARE = re.compile(r"(?:(?:cuda|tl)\.)?(\w+(?=\()|\w+\.[xyz]\b)")


def undefined(
    message: str,
    word: str,
    choices: Iterable[str],
    loc: Location | None = None,
    *,
    prefix: str = "",
    is_apache_tvm: bool = False,
) -> Diagnostic:
    """For a name that a kernel lacks: one of `prefix`, such as "T.cuda.", or a bare one."""
    choices = list(choices)
    found = misspelt(message, word, choices, loc, prefix=prefix)
    if prefix and not prefix.startswith(("T.", "Tx.")):
        return found
    key = _key(word if prefix else _bare_name(found.loc))
    if any(_key(each) == key for each in choices):
        return found
    if prefix == "T." and key in _TYPES:
        return suggesting(found, word, _TYPES[key], prefix)
    if meant := (_IN_APACHE_TVM if is_apache_tvm else _IN_OURS).get(key):
        facts = None if "..." in meant else Respelling(meant)  # its arguments are not the same
        return replace(found, help=f"here it is written `T.{meant}`", facts=facts)
    return found


def _bare_name(loc: Location | None) -> str:
    found = loc and _BARE.match(source_line(loc.path, loc.line), loc.column - 1)
    return found[1] if found else ""


def unknown_type(text: str, types: Iterable[str], loc: Location | None = None) -> Diagnostic:
    """For a `text` that is none of the scalar `types`, nor a vector of one."""
    last = text.rpartition(".")[2].lower()  # as in "torch.float32"
    scalar = re.sub(r"(?<=\d)x\d+$", "", last)
    lanes = last.removeprefix(scalar)
    found = Diagnostic("type-mismatch", f"`{text}` is not a type", loc or caller_location())
    meant = _TYPES.get(_key(scalar)) or closest(scalar, types)
    return suggesting(found, text, meant + lanes) if meant and meant + lanes != text else found
