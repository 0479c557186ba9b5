"""What the instruction descriptor of `tcgen05.mma` says, and its mask of zero columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from tirx.sim.core.values import Values
from tirx.sim.ptx.descriptors import BadDescriptor, SharedMatrix
from tirx.sim.ptx.elements import BITS
from tirx.sim.ptx.tensor_memory import LANES

_SMALL = {0: "e4m3", 1: "e5m2", 3: "e2m3", 4: "e3m2", 5: "e2m1"}
# By kind: the types of A and B, the types of D or of the scale factors, and a dense K.
KINDS: dict[str, tuple[dict[int, str], dict[int, str], int]] = {
    "f16": ({0: "f16", 1: "bf16"}, {0: "f16", 1: "f32"}, 16),
    "tf32": ({2: "tf32"}, {1: "f32"}, 8),
    "f8f6f4": (_SMALL, {0: "f16", 1: "f32"}, 32),
    "i8": ({0: "u8", 1: "s8"}, {2: "s32"}, 32),
    "mxf8f6f4": (_SMALL, {1: "ue8m0"}, 32),
    "mxf4": ({1: "e2m1"}, {1: "ue8m0"}, 64),
    "mxf4nvf4": ({1: "e2m1"}, {0: "ue4m3", 1: "ue8m0"}, 64),
}


class NewerDescriptor(BadDescriptor):
    """It sets a bit that sm_100 and sm_103 reserve, and that later GPUs give a meaning."""


@dataclass(frozen=True)
class Variant:
    """What the instruction's own modifiers say."""

    kind: str
    blocks: int  # 2 for a pair
    is_sparse: bool = False
    is_stationary: bool = False  # `.ws`
    has_a_in_tensor_memory: bool = False
    shifts_a: bool = False
    scale_block: int = 0  # how many stored elements of a row of A share a scale factor


@dataclass(frozen=True)
class Product:
    """One `d = a @ b + d`. A block has `rows` of A and of D, and its share of B."""

    variant: Variant
    m: int
    n: int
    depth: int  # the stored elements in a row of A: K, or half of it if A is sparse
    a: str
    b: str
    d: str
    transposes: tuple[bool, bool]
    is_negated: bool
    saturates: bool
    selector: int  # the column of sparsity metadata
    scale: str  # the type of the scale factors, if there are any
    scale_ids: tuple[int, int]  # the byte of the first one, for A and for B

    @property
    def k(self) -> int:
        return 2 * self.depth if self.variant.is_sparse else self.depth

    @property
    def rows(self) -> int:
        return self.m // self.variant.blocks

    @property
    def is_half(self) -> bool:
        """The rows take 16 of each 32 lanes (the ISA's layouts C and F)."""
        variant = self.variant
        fills_lanes = variant.is_stationary or (variant.blocks == 2 and not variant.is_sparse)
        return self.rows < LANES and not fills_lanes

    @property
    def folds(self) -> int:
        """D is cut into this many ranges of columns, each in lanes of its own (B, E and G)."""
        return 1 if self.is_half else LANES // self.rows

    @property
    def columns(self) -> int:
        return self.n // self.folds

    @property
    def is_padded(self) -> bool:
        """Elements of 4 and 6 bits take the room of 8."""
        return self.variant.kind.endswith("f8f6f4")

    @cached_property
    def shared_a(self) -> SharedMatrix:
        return self._shared(self.a, self.rows, self.depth, self.transposes[0])

    @cached_property
    def shared_b(self) -> SharedMatrix:
        return self._shared(self.b, self.n // self.variant.blocks, self.k, self.transposes[1])

    def _shared(self, element: str, rows: int, depth: int, is_transposed: bool) -> SharedMatrix:
        is_padded = self.is_padded and BITS[element] < 8
        return SharedMatrix("tcgen05", element, rows, depth, is_transposed, is_padded)


def _field(bits: int, first: int, size: int = 1) -> int:
    return bits >> first & (1 << size) - 1


def _type(code: int, types: Mapping[int, str], whose: str, kind: str) -> str:
    if code not in types:
        known = " or ".join(f"{each} ({name})" for each, name in types.items())
        raise BadDescriptor(f"gives {whose} the type {code}, and `kind::{kind}` takes {known}")
    return types[code]


@lru_cache(maxsize=1024)
def decode(variant: Variant, bits: int) -> Product:
    kind, is_scaled = variant.kind, bool(variant.scale_block)
    inputs, others, depth = KINDS[kind]
    product = Product(
        variant,
        m=_field(bits, 27, 2) << 7 if is_scaled else _field(bits, 24, 5) << 4,
        n=_field(bits, 17, 6) << 3,
        depth=96 if depth == 64 and _field(bits, 31) else depth,
        a=_type(_field(bits, 7, 3), inputs, "A", kind),
        b=_type(_field(bits, 10, 2 if depth == 64 else 3), inputs, "B", kind),
        d="f32" if is_scaled else _type(_field(bits, 4, 2), others, "D", kind),
        transposes=(bool(_field(bits, 15)), bool(_field(bits, 16))),
        is_negated=_field(bits, 13) != _field(bits, 14),
        saturates=kind == "i8" and bool(_field(bits, 3)),
        selector=0 if is_scaled else _field(bits, 0, 2),
        scale=_type(_field(bits, 23), others, "the scale factors", kind) if is_scaled else "",
        scale_ids=(_field(bits, 29, 2), _field(bits, 4, 2)) if is_scaled else (0, 0),
    )
    _check_reserved(variant, bits)
    _check_shape(product)
    _check_flags(product, bits)
    return product


def _check_reserved(variant: Variant, bits: int) -> None:
    if not variant.scale_block:
        reserved: tuple[int, ...] = (6, 23, 29)
    else:
        reserved = (3, 6, 24, 25, 26, 31 if variant.kind == "mxf8f6f4" else 12)
    for bit in reserved:
        if _field(bits, bit):
            raise NewerDescriptor(f"sets bit {bit}, which is reserved before sm_107")


def _check_shape(product: Product) -> None:
    variant = product.variant
    ms: Sequence[int] = (64 * variant.blocks, 128 * variant.blocks)
    transposes_bytes = product.transposes[1] and BITS[product.b] <= 8
    is_wide_integer = variant.kind == "i8" and (variant.blocks == 2 or product.n > 32)
    step = variant.blocks * (16 if transposes_bytes or is_wide_integer else 8)
    ns: Sequence[int] = range(step, 257, step)
    if variant.is_stationary:
        ms, ns = (32, 64, 128), (64, 128) if variant.is_sparse else (64, 128, 256)
    elif variant.scale_block and (variant.blocks == 1 or variant.is_sparse):
        ms = (128 * variant.blocks,)
    if product.depth == 96 and variant.is_sparse:
        raise BadDescriptor("has K = 96, which needs a dense A")
    if variant.shifts_a:
        ms = [m for m in ms if m >= 128]
    for name, size, allowed in (("M", product.m, ms), ("N", product.n, ns)):
        if size not in allowed:
            sizes = " or ".join(map(str, allowed))
            if isinstance(allowed, range):
                sizes = f"a multiple of {step}, up to 256"
            raise BadDescriptor(f"has {name} = {size}, and this instruction takes {sizes}")


def _check_flags(product: Product, bits: int) -> None:
    variant, kind = product.variant, product.variant.kind
    if _field(bits, 2) != variant.is_sparse:
        said, has = ("dense", "has") if variant.is_sparse else ("sparse", "lacks")
        raise BadDescriptor(f"says that A is {said}, and the instruction {has} `.sp`")
    if product.d == "f16" and "bf16" in (product.a, product.b):
        raise BadDescriptor("gives D the type f16, and bf16 inputs need f32")
    if kind == "i8" and _field(bits, 13, 2):
        raise BadDescriptor("negates a matrix, which `kind::i8` cannot do")
    if kind.startswith("mxf4") and any(product.transposes):
        raise BadDescriptor(f"transposes a matrix, which `kind::{kind}` cannot do")
    if variant.has_a_in_tensor_memory and product.transposes[0]:
        raise BadDescriptor("transposes A, which needs A in shared memory")
    if variant.is_sparse and product.selector and BITS[product.a] <= 8:
        raise BadDescriptor(f"has sparsity selector {product.selector}, and `kind::{kind}` needs 0")
    if variant.scale_block:
        if product.scale == "ue4m3" and variant.scale_block != 16:
            raise BadDescriptor("has ue4m3 scale factors, which need one for each 16 elements")
        count = product.depth // variant.scale_block
        allowed = range(0, 4, count & -count)
        for name, first in zip("AB", product.scale_ids, strict=True):
            if first not in allowed:
                raise BadDescriptor(
                    f"has scale-factor id {first} for {name}, and with {count} factors "
                    f"in a row it is {' or '.join(map(str, allowed))}"
                )


def zero_columns(product: Product, bits: int) -> tuple[Values, int]:
    """Which columns of B count as zero, and how many columns further on B starts."""
    shift, most = _field(bits, 56, 6), 16 if product.m == 32 else 32
    if shift > most:
        raise BadDescriptor(f"shifts B by {shift} columns, and M = {product.m} allows {most}")
    if not _field(bits, 39):
        return np.zeros(product.n, bool), shift
    # Runs of zeroed and of used columns take turns, anew in each fold.
    zeroed, used = _field(bits, 40, 8) + 1, _field(bits, 48, 8) + 1
    starts = [
        _field(bits, 8 * fold, 8) + (0 if _field(bits, 32 + fold) else zeroed)
        for fold in range(product.folds)
    ]
    places = np.add.outer(starts, np.arange(product.columns)) % (zeroed + used)
    return (places < zeroed).ravel(), shift
