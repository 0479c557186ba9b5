"""Operators that a `Call` can name. Passes ask about their effects, never about their names."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    from tirx.ir.expr import Call, Expr
    from tirx.ir.stmt import LaunchConfig
    from tirx.ir.target import Target

    Bounds = Callable[[Call, LaunchConfig | None], tuple[Expr | int, Expr | int] | None]


class Effect:
    """What evaluating an expression may do, as bits. Plain ints: every node combines them."""

    NONE: Final = 0
    READ: Final = 1  # reads memory, so the value depends on when it is evaluated
    WRITE: Final = 2
    SYNC: Final = 4  # meets other threads
    TRAP: Final = 8  # can fail, so it must not run where the program would not run it
    DEVICE: Final = 16  # means something only inside a kernel
    EXPANDS: Final = 32  # stands for statements, which one of the first passes writes out

    VISIBLE: Final = WRITE | SYNC  # must happen exactly as often as written
    PINNED: Final = READ | WRITE | SYNC | TRAP  # cannot be moved


@dataclass(frozen=True, eq=False)
class Op:
    """An operator, written `T.<name>(...)`."""

    name: str
    effects: int = Effect.NONE
    elementwise: bool = False  # applies to vectors lane by lane
    spells_type: bool = False  # its result type is written as `ty=`
    outputs: tuple[int, ...] = ()  # arguments that are the address of an element to write
    read_only: tuple[int, ...] = ()  # pointer arguments that it does not write through
    keeps_pointer: bool = False  # it puts its second pointer in what its first one points at
    keywords: tuple[str, ...] = ()  # the names that its last arguments are given by
    fixed: tuple[str, str] = ("", "")  # text that it is written with, before and after those
    namespace: str = "T."
    bounds: Bounds | None = None  # the half-open range of an integer result
    expanded_by: str = ""  # the pass that writes it out, if it `EXPANDS`

    def exists_on(self, arch: str) -> bool:
        return True

    def is_new_since(self, arch: str) -> bool:
        """Whether `arch` has nothing of its kind, as sm_90 has no `tcgen05`."""
        return False

    def check_target(self, call: Call, target: Target) -> None:
        """Raise a `TirxError` if `target` cannot run `call`."""

    def __repr__(self) -> str:
        return self.namespace + self.name


def _elementwise(names: str) -> dict[str, Op]:
    return {name: Op(name, elementwise=True) for name in names.split()}


UNARY_MATH = _elementwise(
    "exp exp2 exp10 log log2 log10 log1p sqrt rsqrt sigmoid erf floor ceil trunc round "
    "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
)
BINARY_MATH = _elementwise("pow atan2 hypot copysign fmod nextafter")
FLOAT_TESTS = _elementwise("isnan isinf isfinite")
FMA = Op("fma", elementwise=True)
LDEXP = Op("ldexp", elementwise=True)
# On 16-bit floats these are computed in float32 and rounded.
FLOAT_FUNCTIONS = {*UNARY_MATH.values(), *BINARY_MATH.values(), *FLOAT_TESTS.values(), LDEXP}
ABS = Op("abs", elementwise=True)
POPCOUNT = Op("popcount", elementwise=True, bounds=lambda call, _: (0, 65))
CLZ = Op("clz", elementwise=True, bounds=lambda call, _: (0, 65))
REINTERPRET = Op("reinterpret", elementwise=True, spells_type=True)
LIKELY = Op("likely")  # its argument; only classic TVMScript keeps it
PTR_BYTE_OFFSET = Op("ptr_byte_offset")  # (pointer, bytes)
POINTER_CAST = Op("reinterpret", spells_type=True)  # to or from a pointer
IS_NULL = Op("isnullptr", read_only=(0,))
PRINT = Op("print", Effect.WRITE, namespace="")  # (template, *values), as in `templates`
# (function name, *arguments)
INVOKE = Op("call", Effect.PINNED | Effect.EXPANDS, expanded_by="inline_calls")

# (index, extent, tensor name): the index, or a fault if it is outside [0, extent).
CHECKED_INDEX = Op("checked_index", Effect.TRAP, bounds=lambda call, _: (0, call.args[1]))

# (what it may do, *what it may change): stands for code that could not be built or simulated. It
# may "sync" its block, order threads by some other "protocol", "jump", write any "memory", or do
# "anything". Only the checker sees a program that has one.
UNKNOWN = Op("unknown", Effect.PINNED)
