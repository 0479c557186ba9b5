"""Integer arithmetic, logic and bits. A result is cut to its destination's type on the way out."""

from collections.abc import Callable

import numpy as np

from tirx.arith import arrays
from tirx.arith.arrays import leading_zeros, unsigned
from tirx.backend.cuda.ptx.rules import Modifiers
from tirx.sim.core.machine import Group
from tirx.sim.core.program import Program, check_divisor
from tirx.sim.core.values import Values
from tirx.sim.ptx.floating import Operation, combined
from tirx.sim.ptx.site import Meaning, Site, held_as, instruction, lanewise, packed, unpacked

_ONE, _LOW = np.uint64(1), np.uint64(0xFFFFFFFF)


def _long(values: Values) -> Values:
    return values.astype(np.int64)


def _width(values: Values) -> int:
    return 8 * int(values.itemsize)


def _saturated(m: Modifiers, exact: Values) -> Values:
    return np.clip(exact, -(2**31), 2**31 - 1) if m.get("sat") else exact


def _elementwise(function: Callable[..., Values]) -> Operation:
    def meaning(m: Modifiers, *sources: Values) -> Values:
        element, is_packed, _ = m["type"].partition("x")
        values = [unpacked(each, held_as(element)) for each in sources] if is_packed else sources
        if m.get("sat"):
            limits = np.iinfo(dtype := held_as(element))
            result = np.clip(function(*map(_long, values)), limits.min, limits.max).astype(dtype)
        else:
            result = function(*values)
        result = np.maximum(result, 0) if m.get("relu") else result
        return packed(result) if is_packed else result

    return meaning


def _carryless(m: Modifiers, a: Values, b: Values, c: Values) -> Values:
    places = np.arange(64, dtype=np.uint64)
    terms = a[:, None] << places if m["mode"] == "lo" else a[:, None] >> 64 - places
    return np.asarray(np.bitwise_xor.reduce(terms * (b[:, None] >> places & _ONE), axis=1) ^ c)


def _product(m: Modifiers, a: Values, b: Values) -> Values:
    if m["mode"] == "lo":
        return a * b
    if a.itemsize < 8:
        whole = a.astype(f"{a.dtype.kind}{2 * a.itemsize}") * b
        return np.asarray(whole if m["mode"] == "wide" else (whole >> _width(a)).astype(a.dtype))
    x, y = unsigned(a), unsigned(b)
    middle = (x >> 32) * (y & _LOW) + ((x & _LOW) * (y & _LOW) >> 32)
    high = (x >> 32) * (y >> 32) + (middle >> 32) + ((x & _LOW) * (y >> 32) + (middle & _LOW) >> 32)
    return np.asarray((high - (a < 0) * y - (b < 0) * x).astype(a.dtype))


def _product24(m: Modifiers, a: Values, b: Values) -> Values:
    whole = _long(a << 8 >> 8) * (b << 8 >> 8)
    return np.asarray((whole >> 16 if m["mode"] == "hi" else whole).astype(a.dtype))


def _plus(product: Operation) -> Operation:
    def meaning(m: Modifiers, a: Values, b: Values, c: Values) -> Values:
        return _saturated(m, _long(product(m, a, b)) + c) if m["sat"] else product(m, a, b) + c

    return meaning


def _dot(m: Modifiers, a: Values, b: Values, c: Values) -> Values:
    half = m.get("mode")
    xs = unpacked(a, held_as(m["atype"][0] + ("16" if half else "8")))
    ys = unpacked(b, held_as(m["btype"][0] + "8"))
    ys = ys if not half else ys[:, :2] if half == "lo" else ys[:, 2:]
    return np.asarray((_long(xs) * ys).sum(axis=1) + c)


def _mask(count: Values) -> Values:
    """`count` ones. NumPy shifts by the width or more give zero, as PTX's do."""
    return (_ONE << count.astype(np.uint64)) - _ONE


def _shift(values: Values, count: Values, left: bool) -> Values:
    limited = np.minimum(count, _width(values)).astype(values.dtype)
    return np.asarray(values << limited if left else values >> limited)


def _funnel(m: Modifiers, a: Values, b: Values, c: Values) -> Values:
    count = (np.minimum(c, 32) if m["mode"] == "clamp" else c & 31).astype(np.uint64)
    both = b.astype(np.uint64) << 32 | a
    return np.asarray(both << count >> 32 if m["direction"] == "l" else both >> count)


def _lop3(
    m: Modifiers, a: Values, b: Values, c: Values, table: Values, q: Values | None = None
) -> Values | tuple[Values, Values]:
    result = np.zeros(1, np.uint32)
    for row in range(8):
        term = (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        result = result | term * (table >> row & 1).astype(np.uint32)
    return result if q is None else (result, combined(m, result != 0, q))


# For each value of the selector's low two bits, the nibbles that the plain mode would take.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _permute(m: Modifiers, a: Values, b: Values, c: Values) -> Values:
    selector = np.array(_PERMUTATIONS[m["mode"]])[c & 3] if m["mode"] else _long(c)
    nibbles = selector[:, None] >> np.arange(0, 16, 4)
    both = _long(b.astype(np.uint64) << 32 | a)[:, None]
    chosen = (both >> (nibbles & 7) * 8).astype(np.int8)
    return packed(np.where(nibbles & 8, chosen >> 7, chosen))


def _reverse(m: Modifiers, a: Values) -> Values:
    bits = np.unpackbits(unpacked(a, np.dtype(np.uint8)), axis=1, bitorder="little")
    return packed(np.packbits(bits[:, ::-1], axis=1, bitorder="little"))


def _find(m: Modifiers, a: Values) -> Values:
    zeros = leading_zeros(np.where(a < 0, ~a, a))
    return np.where(zeros == _width(a), -1, zeros if m["shiftamt"] else _width(a) - 1 - zeros)


def _find_nth(m: Modifiers, mask: Values, base: Values, offset: Values) -> Values:
    positions, base, offset = np.arange(32), _long(base)[:, None], _long(offset)[:, None]
    side = np.where(offset > 0, positions >= base, positions <= base) & (
        (offset != 0) | (positions == base)
    )
    bits = (_long(mask)[:, None] >> positions & 1) * side
    upward, downward = bits.cumsum(axis=1), bits[:, ::-1].cumsum(axis=1)[:, ::-1]
    hit = (bits == 1) & (np.where(offset > 0, upward, downward) == np.maximum(abs(offset), 1))
    return np.where(hit.any(axis=1), hit.argmax(axis=1), -1)


def _extract(m: Modifiers, a: Values, start: Values, length: Values) -> Values:
    start, length, width = _long(start & 0xFF), _long(length & 0xFF), _width(a)
    bits, inside = unsigned(a).astype(np.uint64), _mask(np.clip(width - start, 0, length))
    field = bits >> start.astype(np.uint64) & inside
    top = np.clip(start + length - 1, 0, width - 1).astype(np.uint64)
    is_negative = (a.dtype.kind == "i") & (length > 0) & (bits >> top & _ONE == 1)
    return np.asarray(np.where(is_negative, field | ~inside, field))


def _insert(m: Modifiers, a: Values, b: Values, start: Values, length: Values) -> Values:
    start = (start & 0xFF).astype(np.uint64)
    field = _mask(length & 0xFF) << start
    return b & ~field | a.astype(np.uint64) << start & field


def _extend(m: Modifiers, a: Values, b: Values) -> Values:
    count = np.minimum(b, 32) if m["mode"] == "clamp" else b & 31
    return _extract(m, a, np.zeros_like(b), count)


def _bit_mask(m: Modifiers, a: Values, b: Values) -> Values:
    start, length = (np.minimum(x, 32) if m["mode"] == "clamp" else x & 31 for x in (a, b))
    return _mask(length) << start.astype(np.uint64)


_MEANINGS: dict[str, Meaning] = {
    "add_int add_bytes add_saturating": _elementwise(np.add),
    "sub_int sub_bytes": _elementwise(np.subtract),
    "min_int min_bytes": _elementwise(np.minimum),
    "max_int max_bytes": _elementwise(np.maximum),
    "mul_int": _product,
    "mad_int": _plus(_product),
    "mul24": _product24,
    "mad24": _plus(_product24),
    "sad": lambda m, a, b, c: np.maximum(a, b) - np.minimum(a, b) + c,
    "abs_int": lambda m, a: np.abs(a),
    "neg_int neg_bytes": _elementwise(np.negative),
    "clmad": _carryless,
    "dp4a": _dot,
    "dp2a": _dot,
    "and": lambda m, a, b: a & b,
    "or": lambda m, a, b: a | b,
    "xor": lambda m, a, b: a ^ b,
    "not": lambda m, a: ~a,
    "cnot": lambda m, a: a == 0,
    "lop3": _lop3,
    "lop3_bool": _lop3,
    "shl": lambda m, a, b: _shift(a, b, left=True),
    "shr": lambda m, a, b: _shift(a, b, left=False),
    "shf": _funnel,
    "prmt": _permute,
    "popc": lambda m, a: np.bitwise_count(a),
    "clz": lambda m, a: leading_zeros(a),
    "brev": _reverse,
    "bfind": _find,
    "fns": _find_nth,
    "bfe": _extract,
    "bfi": _insert,
    "szext": _extend,
    "bmsk": _bit_mask,
}
for _names, _meaning in _MEANINGS.items():
    lanewise(*_names.split())(_meaning)


@instruction("div_int", "rem")
def _divide(program: Program, site: Site) -> None:
    function = np.fmod if site.form.entry.name == "rem" else arrays.divide
    a, b = site.source("a"), site.source("b")

    def run(group: Group) -> None:
        dividend, divisor = a(group), b(group)
        check_divisor(group, dividend, divisor, site.loc)
        site.write(group, "d", function(dividend, divisor))

    program.emit(run, site.loc, cost=6)


@instruction("add_cc", "addc", "sub_cc", "subc", "mad_cc", "madc")
def _with_carry(program: Program, site: Site) -> None:
    mnemonic, flag = site.form.entry.mnemonic, program.register("carry")
    reads, sets = mnemonic in ("addc", "subc", "madc"), "cc" in site.form.opcode.split(".")
    sources = [site.source(name) for name in site.sources]

    def run(group: Group) -> None:
        a, b, *c = (group.spread(source(group)) for source in sources)
        x, y = map(unsigned, (_product(site.modifiers, a, b), c[0]) if c else (a, b))
        carry = group.read(flag) if reads and flag in group.machine.registers else np.False_
        if mnemonic.startswith("sub"):
            result, out = x - y - carry, (x < y) | (x - y < carry)
        else:
            result, out = x + y + carry, (x + y < x) | (x + y + carry < x + y)
        site.write(group, "d", result)
        if sets:
            group.write(flag, out)

    program.emit(run, site.loc, cost=10)
