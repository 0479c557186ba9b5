"""Turns the user's names and text into C identifiers and strings that mean nothing else."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from tirx.ir import Var

_WORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
    char32_t class compl concept const const_cast consteval constexpr constinit continue co_await
    co_return co_yield decltype default delete do double dynamic_cast else enum explicit export
    extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
    nullptr operator or or_eq private protected public register reinterpret_cast requires restrict
    return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof union unsigned using virtual void
    volatile wchar_t while xor xor_eq
    threadIdx blockIdx blockDim gridDim warpSize half nv_bfloat16 uint2 uint4 atomicAdd atomicCAS
    min max abs llabs printf calloc free memmove memcpy ilogb fault defined main assert errno
    stdin stdout stderr
    linux unix NULL EOF BUFSIZ NAN INFINITY NZERO MAXFLOAT math_errhandling L_tmpnam
    L_ctermid L_cuserid P_tmpdir WNOHANG WUNTRACED WSTOPPED WEXITED WCONTINUED WNOWAIT NFDBITS
"""
_MATH = (
    "exp exp2 exp10 log log2 log10 log1p sqrt rsqrt erf floor ceil trunc rint a?(sin|cos|tan)h? "
    "pow atan2 hypot copysign fmod nextafter fma ldexp fabs fmin fmax isnan isinf isfinite signbit"
)
# Macros of the C library and of CUDA, and our own helpers.
_FAMILIES = (
    r"(M|FP|FD|FLT|DBL|LDBL|HUGE|MATH|CUDA|CUDART|CU|NV|CLOCKS?|TIMER?|SEEK|EXIT|ADJ|MOD|STA|BC"
    r"|PTHREAD|XATTR|RENAME|TIRX|tirx|tvm_builtin)_.*|[A-Z0-9_]+_(MAX|MIN|BIT|WIDTH|ENDIAN)"
    r"|BYTE_ORDER|PIPE_BUF|MAX_(CANON|INPUT)|SNANF?\w{0,4}|cuda[A-Z].*"
)
_RESERVED = re.compile("|".join([*_WORDS.split(), f"({'|'.join(_MATH.split())})f?", _FAMILIES]))


@lru_cache(maxsize=4096)
def identifier(name: str) -> str:
    """An ASCII identifier that is not a keyword, a macro or a function that we call."""
    text = re.sub(r"[^A-Za-z0-9_]", lambda found: f"u{ord(found[0]):04x}", name.replace(".", "_"))
    if not text[:1].isalpha() or _RESERVED.fullmatch(text):
        text = f"v_{text}" if text else "v"
    return re.sub("__+", "_", text)


def string_literal(text: str) -> str:
    plain = set(range(32, 127)) - set(b'"\\?')
    spelt = {byte: chr(byte) for byte in plain} | {ord("\n"): "\\n"}
    data = text.encode(errors="replace")
    return '"' + "".join(spelt.get(byte, f"\\{byte:03o}") for byte in data) + '"'


class CNames:
    """No variable hides another, so a name always means the same thing where it is visible."""

    def __init__(self) -> None:
        self.of: dict[Var, str] = {}
        self._visible: dict[str, int] = {}  # each with the last suffix tried after it

    @contextmanager
    def block(self) -> Iterator[None]:
        outside = len(self._visible)
        yield
        while len(self._visible) > outside:
            self._visible.popitem()

    def fresh(self, wanted: str) -> str:
        name = base = identifier(wanted)
        while name in self._visible:
            self._visible[base] += 1
            name = f"{base.rstrip('_')}_{self._visible[base]}"
        self._visible[name] = 0
        return name

    def define(self, var: Var) -> str:
        self.of[var] = self.fresh(var.name)
        return self.of[var]
