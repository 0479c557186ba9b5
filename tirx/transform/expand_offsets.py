"""Multiplies out a kernel's offsets, so that neighbouring accesses are seen to share an address.

nvcc does not find that `(t * 32 + h) * 128 + (d + 1)` is one more than its neighbour, nor that
`(step * 32 + lane) // 16` grows by 2 in each iteration. It then keeps a register for each address.
"""

from collections.abc import Iterator
from math import gcd
from typing import Any, NamedTuple

from tirx import ir
from tirx.analysis import Access, rewrite_with_facts
from tirx.arith import Facts, Numbering, simplify
from tirx.arith.sums import Sum
from tirx.ir import INT32, INT64, Effect, Expr, IntImm, Var
from tirx.ir.node import class_bits
from tirx.transform.base import function_pass

_LARGEST, _MOST_TERMS = 100, 12  # nodes in an offset, and terms in its sum
_ACCESSES = class_bits(Access)


@function_pass
def expand_offsets(function: ir.Function) -> ir.Function:
    """Write each offset in a kernel as a sum of products, with its constant last."""
    expander = _Expander(function)
    return rewrite_with_facts(
        function, expr=expander.expression, stmt=expander.statement, only=Access | ir.Bind
    )


class _Digit(NamedTuple):
    """`whole // weight % base`. The highest digit has no base, which is written 0."""

    whole: Expr
    weight: int
    base: int


class _Expander:
    def __init__(self, function: ir.Function) -> None:
        self.number = Numbering()
        self.loops = {loop.var: loop for loop in ir.find(function, ir.For)}
        self.synonyms = dict(_synonyms(function, self.number))
        self.values: dict[Expr, Expr] = {}  # of the names that depend on no memory
        self.sums: dict[Expr, Sum] = {}  # of the names that are written out in an offset
        self.natural: set[Expr] = set()  # the names for which `is_natural` holds

    def expression(self, root: Expr, facts: Facts) -> Expr:
        if not root.classes & _ACCESSES:
            return root
        return ir.rewrite(root, lambda node: self.access(node, facts), Access)

    def statement(self, stmt: ir.Stmt, facts: Facts) -> Any:
        if isinstance(stmt, ir.Bind) and _is_arithmetic(stmt.value):
            self.bind(stmt.var, self.synonyms.get(stmt.var, stmt.value), facts)
        return self.access(stmt, facts)

    def bind(self, var: Var, value: Expr, facts: Facts) -> None:
        """A name stays in offsets unless it hides a constant, a loop's variable or a factor."""
        if self.is_natural(value, facts):
            self.natural.add(var)
        if not facts.launch or value.effects & Effect.PINNED or isinstance(value, ir.Call):
            return
        self.values[var], total = value, self.sum_of(value, facts)
        is_plain = not value.under or (isinstance(value, ir.Mul) and isinstance(value.b, IntImm))
        has_steps = any(term in self.loops for _, term in total.terms.values())
        if total.constant or has_steps or (is_plain and len(total.terms) <= 1):
            if len(total.terms) <= _MOST_TERMS:
                self.sums[var] = total

    def access(self, node: Any, facts: Facts) -> Any:
        if not (isinstance(node, Access) and facts.launch and len(node.indices) == 1):
            return node
        (index,) = node.indices
        offset = index.base if isinstance(index, ir.Ramp) else index
        if node.tensor.scope == "local" or not _is_arithmetic(offset):
            return node
        if self.is_written_out(offset):
            return node
        total = self.sum_of(offset, facts)
        if len(total.terms) > 1:
            self.join_digits(total, facts)
        elif total.terms:
            ((factor, term),) = total.terms.values()
            # nvcc takes `i * 4` to be too cheap to keep, and makes its address anew in each branch.
            if factor > 1 and isinstance(value := self.values.get(term), ir.Add):
                total = Sum(total.ty, constant=total.constant)
                self.collect(value, factor, total, facts)
        if self.number(new := total.build()) == self.number(offset):
            return node
        if not self.is_safe(total, facts):
            return node
        return node.replace(indices=(new if offset is index else index.replace(base=new),))

    def is_written_out(self, offset: Expr) -> bool:
        """Whether it is like `i` or `i + 1`, as most are."""
        if isinstance(offset, ir.Add) and isinstance(offset.b, IntImm):
            offset = offset.a
        return not offset.under and offset not in self.sums

    def sum_of(self, expr: Expr, facts: Facts) -> Sum:
        total = Sum(expr.dtype)
        self.collect(expr, 1, total, facts)
        return total

    def collect(self, expr: Expr, times: int, total: Sum, facts: Facts) -> None:
        """Add `expr * times` to `total`."""
        if isinstance(expr, IntImm):
            total.constant += expr.value * times
        elif isinstance(expr, (ir.Add, ir.Sub)):
            self.collect(expr.a, times, total, facts)
            self.collect(expr.b, times if isinstance(expr, ir.Add) else -times, total, facts)
        elif isinstance(expr, ir.Mul) and isinstance(expr.b, IntImm):
            self.collect(expr.a, times * expr.b.value, total, facts)
        elif isinstance(expr, ir.Mul) and isinstance(expr.a, IntImm):
            self.collect(expr.b, times * expr.a.value, total, facts)
        elif known := self.sums.get(expr) or self.divided(expr, facts) or self.widened(expr, facts):
            total.add(known, times)
        else:
            key = self.number(expr)
            total.terms[key] = total.terms.get(key, (0,))[0] + times, expr

    def divided(self, expr: Expr, facts: Facts) -> Sum | None:
        """`(by * whole + rest) // by` is `whole + rest // by`. A remainder is that of `rest`."""
        if not isinstance(expr, (ir.FloorDiv, ir.FloorMod)) or expr.effects & Effect.TRAP:
            return None
        if not ((by := _divisor(expr)) and (expr.a.under or expr.a in self.sums)):
            return None
        dividend = self.sum_of(expr.a, facts)
        whole, rest = dividend.split(by)
        whole.constant, rest.constant = divmod(dividend.constant, by)
        common = gcd(by, *(factor for factor, _ in rest.terms.values()))
        cancels = common > 1 and isinstance(expr, ir.FloorDiv)
        if not (whole.terms or whole.constant or cancels):
            return None
        if not (_never_wraps(dividend, facts) and _never_wraps(rest, facts)):
            return None
        if cancels:  # `(i * 16 + 2) // 64` is `i // 4`
            constant, by = rest.constant // common, by // common
            rest = rest.split(common)[0]
            rest.constant = constant
        total = whole if isinstance(expr, ir.FloorDiv) else Sum(whole.ty)
        smaller = type(expr)(rest.build(), IntImm(rest.ty, by))
        self.collect(simplify(smaller, facts), 1, total, facts)
        return total

    def widened(self, expr: Expr, facts: Facts) -> Sum | None:
        """`T.int64(i + 1)` is `T.int64(i) + 1`, unless the sum wraps."""
        if not (isinstance(expr, ir.Cast) and expr.ty is INT64 and expr.value.ty is INT32):
            return None
        narrow = self.sum_of(expr.value, facts)
        if expr.effects & Effect.TRAP or not _never_wraps(narrow, facts):
            return None
        total = Sum(INT64, constant=narrow.constant)
        for factor, term in narrow.terms.values():
            wide = ir.Cast(INT64, term)
            total.terms[self.number(wide)] = factor, wide
        return total

    def digit(self, term: Expr) -> _Digit | None:
        whole, weight, base = self.values.get(term, term), 1, 0
        if isinstance(whole, ir.FloorMod) and (base := _divisor(whole)):
            whole = whole.a
        while isinstance(value := self.values.get(whole, whole), ir.FloorDiv) and _divisor(value):
            whole, weight = value.a, weight * _divisor(value)
        return _Digit(whole, weight, base) if weight > 1 or base else None

    def join_digits(self, total: Sum, facts: Facts) -> None:
        """`i // 784 * 784 + i // 28 % 28 * 28 + i % 28` is `i`: a flat index, split into axes."""
        found = [(key, d) for key, (_, term) in total.terms.items() if (d := self.digit(term))]
        found.sort(key=lambda each: each[1].weight)
        for at, (key, (whole, weight, span)) in enumerate(found):
            factor, chain = total.terms.get(key, (0,))[0], [key]
            for other, digit in found[at + 1 :] if factor else ():
                is_next = digit.weight == weight * span
                is_next &= total.terms.get(other, (0,))[0] == factor * span
                if is_next and self.number(digit.whole) == self.number(whole):
                    chain.append(other)
                    span *= digit.base
            if len(chain) > 1 and total.ty.holds(weight) and total.ty.holds(span):
                for each in chain:
                    del total.terms[each]
                joined = whole // weight if weight > 1 else whole
                self.collect(joined % span if span else joined, factor, total, facts)

    def is_safe(self, total: Sum, facts: Facts) -> bool:
        """Whether no step overflows, unless one did before. In C that would be undefined."""
        terms = total.terms.values()
        if len(terms) > _MOST_TERMS or not all(total.signed(factor) for factor, _ in terms):
            return False  # a term that is dropped might have faulted
        if _never_wraps(total, facts):
            return True
        # If nothing is taken away, no step is larger than the result.
        is_rising = all(factor > 0 and self.is_natural(term, facts) for factor, term in terms)
        return is_rising and total.constant >= 0

    def is_natural(self, expr: Expr, facts: Facts) -> bool:
        """Whether only an overflow could make it negative."""
        if expr in self.natural or facts.bounds(expr, 0)[0] >= 0:
            return True
        if isinstance(expr, Var) and (loop := self.loops.get(expr)):
            return self.is_natural(loop.begin, facts) and self.is_natural(loop.step, facts)
        if isinstance(expr, (ir.Add, ir.Mul, ir.FloorDiv, ir.Min)):
            return self.is_natural(expr.a, facts) and self.is_natural(expr.b, facts)
        return isinstance(expr, ir.FloorMod) and self.is_natural(expr.b, facts)


def _synonyms(function: ir.Function, number: Numbering) -> Iterator[tuple[Var, Var]]:
    """Each name for a thread's position that repeats an earlier one, as tile operations' do."""
    for kernel in ir.find(function, ir.DeviceEntry):
        first: dict[int, Var] = {}
        for stmt in kernel.body.seq:
            if isinstance(stmt, ir.Bind) and isinstance(stmt.value, ir.Call):
                if not stmt.value.effects & Effect.PINNED:
                    if (earlier := first.setdefault(number(stmt.value), stmt.var)) is not stmt.var:
                        yield stmt.var, earlier


def _is_arithmetic(expr: Expr) -> bool:
    is_signed = expr.ty is INT32 or expr.ty is INT64
    return is_signed and expr.written_size <= _LARGEST and not expr.effects & Effect.VISIBLE


def _divisor(division: ir.Division) -> int:
    """0 unless it is a positive constant."""
    return max(division.b.value, 0) if isinstance(division.b, IntImm) else 0


def _never_wraps(total: Sum, facts: Facts) -> bool:
    """In whatever order it is added up."""
    reach = abs(total.constant)
    for factor, term in total.terms.values():
        low, high = facts.bounds(term, 0)
        reach += abs(factor) * max(-low, high)
    return total.ty.holds(reach)
