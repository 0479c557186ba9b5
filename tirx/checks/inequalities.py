"""The steps that indices over dynamic sizes need beyond the prover's, which are linear."""

from tirx import ir
from tirx.arith import Facts
from tirx.arith.polynomial import Poly
from tirx.checks.indices import Indices


def is_non_negative(value: Poly, facts: Facts, depth: int = 3) -> bool:
    """`n * (m - i) - j - 1` is at least `n - j - 1`, since `m - i` is at least 1."""
    if facts.non_negative(value):
        return True
    for atom in {atom for each in value.terms if len(each) > 1 for atom in each} if depth else ():
        size, factor, rest = Poly({(atom,): 1}), Poly({}), Poly({})
        for monomial, times in value.terms.items():
            if atom in monomial:
                at = monomial.index(atom)
                factor += Poly({monomial[:at] + monomial[at + 1 :]: times})
            else:
                rest += Poly({monomial: times})
        if facts.non_negative(size):
            least = next((n for n in (1, 0) if is_non_negative(factor - n, facts, depth - 1)), None)
            if least is not None:
                least = max(least, facts.bounds(factor)[0])
                if is_non_negative(size * least + rest, facts, depth - 1):
                    return True
    return False


def is_below(index: ir.Expr, limit: Poly, facts: Facts, indices: Indices) -> bool:
    """`i // n` is below `m` if `i` is below `m * n`."""
    if is_non_negative(limit - facts.value(index) - 1, facts):
        return True
    index = indices.resolved(index)
    if not isinstance(index, ir.FloorDiv) or index.effects & ir.Effect.READ:
        return False
    divisor = facts.value(index.b)
    return facts.non_negative(divisor - 1) and is_below(index.a, limit * divisor, facts, indices)
