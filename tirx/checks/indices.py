"""The integers that an element tells: its indices, and what they were made from."""

from collections.abc import Hashable

from tirx import ir
from tirx.analysis import Access
from tirx.arith import Facts
from tirx.arith.polynomial import Poly
from tirx.checks.touches import Touch, ends_of
from tirx.ir import Effect, Expr, Var

# By how it is read off the element: the least value that an access has for it, and how many.
Spans = dict[Hashable, tuple[Poly, int]]


class Indices:
    def __init__(self, function: ir.Function) -> None:
        self._values = {stmt.var: stmt.value for stmt in ir.find(function, ir.Bind)}
        self._strided = [
            (loop, Var("turn", loop.var.ty))
            for loop in ir.find(function, ir.For)
            if not isinstance(loop.begin, ir.IntImm)
            and not (loop.begin.effects | loop.step.effects) & Effect.PINNED
        ]

    def resolved(self, expr: Expr) -> Expr:
        while isinstance(expr, Var) and expr in self._values:
            expr = self._values[expr]
        return expr

    def spans(self, touch: Touch, facts: Facts) -> Spans:
        spans = _along_axes(touch, facts)
        if len(spans) > 1 and isinstance(place := touch.place, Access) and touch.is_one_element:
            spans |= {} if place.tensor.dtype.is_packed else self._fused(place.indices, facts)
        for way, (index, length) in list(spans.items()) if self._strided else ():
            if (counted := self._in_turns(index, facts)) != index:
                spans["in turns", way] = counted, length
        return spans

    def _fused(self, indices: tuple[Expr, ...], facts: Facts) -> Spans:
        """`A[i // 12, i // 4 % 3, i % 4]` tells `i`."""
        whole, weight, moduli = None, 1, list[int]()
        for index in reversed(indices):
            digit, modulus, divisor = self.resolved(index), 0, 1
            if isinstance(digit, ir.FloorMod) and isinstance(digit.b, ir.IntImm):
                modulus = digit.b.value
                digit = self.resolved(digit.a)
            while isinstance(digit, ir.FloorDiv) and isinstance(digit.b, ir.IntImm):
                if divisor == weight:
                    break
                divisor *= digit.b.value
                digit = self.resolved(digit.a)
            if digit.effects & Effect.READ or digit.dtype.lanes > 1 or divisor != weight:
                return {}
            if whole is not None and whole != facts.value(digit):
                return {}
            whole, weight = facts.value(digit), weight * modulus
            if modulus <= 0:
                return {tuple(moduli): (whole, 1)} if moduli and not modulus else {}
            moduli.append(modulus)
        return {}

    def _in_turns(self, index: Poly, facts: Facts) -> Poly:
        """With `start + turn * step` for the variable of a loop over `range(start, stop, step)`."""
        for loop, turn in self._strided:
            variable = facts.value(loop.var)
            atom = next((each for each in variable.terms if each), ())
            if atom and atom in index.terms and index.terms[atom] % variable.terms[atom] == 0:
                counted = facts.value(loop.begin) + facts.value(turn) * facts.value(loop.step)
                index = index.plus(counted - variable, index.terms[atom] // variable.terms[atom])
        return index


def _along_axes(touch: Touch, facts: Facts) -> Spans:
    """Nothing, if the axes may overlap."""
    place = touch.place
    if not isinstance(place, Access) or not isinstance(touch.size, ir.IntImm) or not place.indices:
        return {}
    layout = place.tensor.layout
    if isinstance(layout, ir.StridedLayout):
        has_twins = any(isinstance(each, ir.IntImm) and not each.value for each in layout.strides)
        if has_twins or layout.broadcasts or not touch.is_one_element:
            return {}
    if is_packed := place.tensor.dtype.is_packed:  # threads race for a byte, not for an element
        has_odd_rows = len(place.indices) > 1 and facts.divisor(place.tensor.shape[-1]) % 2
        if layout is not None or has_odd_rows or not touch.is_one_element:
            return {}
    spans: Spans = {}
    for axis, index in enumerate(place.indices):
        if index.dtype.lanes == 1 and not is_packed:
            spans[axis] = facts.value(index), 1
            continue
        ends = ends_of(index) or []
        if is_packed and axis == len(place.indices) - 1:
            ends = [end // 2 for end in ends]
        length = (facts.value(ends[-1]) - facts.value(ends[0])).constant if ends else None
        if length is None or length < 0:
            return {}
        spans[axis] = facts.value(ends[0]), length + 1
    if not touch.is_one_element:
        (last, _), length = spans[axis], -(-touch.size.value // place.tensor.dtype.bytes)
        if axis and not facts.non_negative(facts.value(place.tensor.shape[-1]) - last - length):
            return {}  # it may run on into the next row
        spans[axis] = last, length
    return spans
