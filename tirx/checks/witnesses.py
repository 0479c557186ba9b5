"""Finds faults by simulating a program's skeleton, so that each has a witness.

Sizes and scalars are given values. A program may count on what it is called with, so a fault is
believed only if it is there with other values too: small ones, and ones that make its own tensor
large. Where the program asserts a range, any value in that range counts.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from math import prod

from tirx import ir
from tirx.analysis.accesses import UNKNOWN
from tirx.arith import evaluate
from tirx.checks.arguments import ENLARGED, Arguments, Residue, Sizes, preconditions
from tirx.checks.calls import encodes_map, uses_mbarrier
from tirx.checks.coverage import RUN_IT, STATE_IT, Coverage, Gap
from tirx.checks.dependence import DATA, SCALARS, SIZES, Dependence, protocols, without_partner
from tirx.checks.proofs import Proofs
from tirx.checks.shortening import Loop
from tirx.checks.skeleton import Detail, Plan, Skeleton
from tirx.checks.touches import Touches
from tirx.checks.trials import REFUSALS, Key, Trial
from tirx.diagnostics import Diagnostic, Location, not_checked
from tirx.diagnostics.facts import Race
from tirx.diagnostics.sifting import is_ignored
from tirx.ir import Tensor
from tirx.sim import Profiler

# Steps for each trial: about a second. Those that touch no memory are quicker.
_BUDGETS = {Detail.FULL: 250_000, Detail.BOUNDS: 1_000_000}
_COSTLY = 25_000  # after a trial of more steps, the other sizes are tried for bounds alone
_MOST_RUNS = 6  # whole budgets for one function; the trials after that get very little
_IF_LEFT_OUT = {
    "uninitialized-read": "unwritten elements: what would write them is left out",
    "data-race": "races: what would prevent one is left out",
    "divergent-barrier": "divergence: some of what it waits for is left out",
    "deadlock": "deadlock: some of what it waits for is left out",
    "bad-barrier": "misuse: some of what uses this barrier is left out",
    "tmem-leak": "a leak: what would free it is left out",
    "out-of-bounds": "bounds: what would allocate its columns is left out",
    "ptx-operand": "its operands: only a run has its metadata",
}
_HARMLESS_IF = {
    "data-race": "both store the same value",
    "uninitialized-read": "the value is not used",
}


class Witnesses:
    def __init__(
        self, function: ir.Function, unknown: set[Tensor], profiler: Profiler | None = None
    ) -> None:
        """What the local tensors in `unknown` hold is taken for data."""
        self.function, self.profiler, self._unknown = function, profiler, unknown
        self.flags = Dependence(function, Touches(function), set(), unknown)
        if omitted := without_partner(function, self.flags):
            self.flags = Dependence(function, self.flags.touches, omitted, unknown)
        self._conditions = preconditions(function)
        self.proofs = Proofs(function, self.flags, self._conditions)
        self._skeletons: dict[Plan, Skeleton] = {}
        self.plan = Plan(profiles=profiler is not None)
        self.trials: list[Trial] = []  # those whose findings have been judged
        self.errors: dict[Key, Diagnostic] = {}
        self.suspicions: dict[Key, Diagnostic] = {}  # hints, for findings that are not believed
        self._followed: set[Location | None] = set()
        self._degenerate: Trial | None = None  # it has no second block or iteration to show
        self._runs: dict[tuple[Plan, tuple[int, ...], bool], Trial] = {}

    @cached_property
    def arguments(self) -> Arguments:
        kept = self.skeleton(self.plan).function.body, *self._conditions
        steering = {var for each in kept for var in ir.free_vars(each)}
        return Arguments(self.function, self._conditions, steering)

    @cached_property
    def _consulted(self) -> set[ir.Var]:
        return set(ir.free_vars(self.function.body))

    @cached_property
    def _demands(self) -> set[Location | None]:
        return set(self._for_the_caller())

    def _for_the_caller(self) -> Iterator[Location | None]:
        """The assertions, and the rules of tensor maps, that sizes and arguments have to meet."""
        for stmt in ir.find(self.function, ir.AssertStmt | ir.Evaluate):
            demand = stmt.condition if isinstance(stmt, ir.AssertStmt) else stmt.value
            if isinstance(stmt, ir.AssertStmt) or (
                isinstance(demand, ir.Call) and encodes_map(demand)
            ):
                if (self.flags.of(demand) | self.flags.control[stmt]) & (SIZES | SCALARS):
                    yield stmt.loc

    def skeleton(self, plan: Plan) -> Skeleton:
        if plan not in self._skeletons:
            self._skeletons[plan] = self._skeleton(plan)
        return self._skeletons[plan]

    def _skeleton(self, plan: Plan) -> Skeleton:
        flags = self.flags
        omitted = flags.omitted if plan.detail is Detail.FULL else protocols(self.function)
        if plan.unknown or omitted != flags.omitted:
            flags = Dependence(self.function, flags.touches, omitted, self._unknown | plan.unknown)
        return Skeleton(self.function, self.proofs, flags, plan)

    def _trial(self, plan: Plan, sizes: Sizes, all_blocks: bool = False) -> Trial:
        key = plan, tuple(sizes[var] for var in self.arguments.all), all_blocks
        if key not in self._runs:
            profiler = None if self._runs else self.profiler
            spent = sum(
                run.outcome.steps / _BUDGETS[run.skeleton.detail] for run in self._runs.values()
            )
            steps = _BUDGETS[plan.detail] if spent < _MOST_RUNS else _BUDGETS[plan.detail] // 50
            self._runs[key] = Trial.of(self.skeleton(plan), sizes, steps, all_blocks, profiler)
        return self._runs[key]

    def search(self, round_sizes: bool = False) -> None:
        """With `round_sizes`, only for faults that multiples of a tile would not avoid."""
        plan = self.plan
        if not plan.profiles and self.skeleton(plan).is_idle:
            return  # all is proved, and nobody asks what a run would cover
        for sizes, residue in self._choices(round_sizes):
            self._judge(trial := self._trial(plan, sizes), residue)
            if trial.outcome.halted_by and not trial.is_refused:
                self._look_further(trial, residue)
            if trial.outcome.steps > _COSTLY:
                plan = Plan(Detail.BOUNDS)
        if not round_sizes and self.arguments.all and (least := self.arguments.least()):
            self._degenerate = self._trial(self.plan, least)
            self._judge(self._degenerate, Residue.ODD)

    def _look_further(self, halted: Trial, residue: Residue) -> None:
        """Past the place where a trial stopped: with no waiting, and with no counting there."""
        halt = halted.outcome.halted_by
        assert halt
        plans = [Plan(Detail.BOUNDS)]
        if halt.code == "step-limit":
            loops = (each for each in ir.find(self.function, Loop) if each.loc == halt.loc)
            loops = (loop for loop in loops if not any(map(uses_mbarrier, ir.find(loop, ir.Call))))
            stores = (store for loop in loops for store in ir.find(loop, ir.TensorStore))
            counters = {
                each.tensor for each in stores if not self.flags.contents(each.tensor) & DATA
            }
            if counters:
                plans.append(Plan(unknown=frozenset(counters)))
        for plan in plans:
            self._judge(self._trial(plan, halted.sizes), residue)

    def _choices(self, round_sizes: bool) -> Iterator[tuple[Sizes, Residue]]:
        arguments, eights = self.arguments, Residue.EIGHTS
        choices = [(arguments.usual(Residue.ROUND), Residue.ROUND)]
        if not round_sizes:
            usual = arguments.usual(eights)
            choices[:0] = (usual, eights), (arguments.usual(Residue.ODD), Residue.ODD)
            choices.append((arguments.small(eights), eights))
            if usual and arguments.stated:
                large = {var: value * ENLARGED for var, value in usual.items()}
                equal = dict.fromkeys(usual, max(usual.values()))
                choices += [(arguments.admissible(each), eights) for each in (equal, large)]
        seen = set()
        for sizes, residue in choices:
            if sizes is not None and (key := tuple(sizes.values())) not in seen:
                seen.add(key)
                yield sizes, residue

    def _judge(self, trial: Trial, residue: Residue) -> None:
        if any(trial is each for each in self.trials):
            return
        self.trials.append(trial)
        given = ", ".join(f"`{var}` = {value}" for var, value in trial.sizes.items())
        for key, found in trial.findings.items():
            if key in self.errors or (found.code in REFUSALS and found.loc in self._demands):
                continue
            if self._depends_on_values(found, trial):
                if (confirmed := self._with_data(found, trial)) is None:
                    continue
                found = confirmed
            found = replace(found, message=found.message + f" (with {given})" * bool(given))
            if self._is_believed(found, trial, residue):
                self.errors[key] = found
            else:
                self._suspect(found)
        self._follow_undefined(trial)
        for found in trial.doubted:
            said = "this is not checked for " + _IF_LEFT_OUT[found.code]
            self.suspicions.setdefault(
                (found.code, found.loc), not_checked(said, found.loc, RUN_IT)
            )

    def _follow_undefined(self, trial: Trial) -> None:
        """What a shuffle or a product reads that is undefined does harm only if it is used."""
        places = trial.outcome.undefined - self._followed
        if not places:
            return
        self._followed |= places
        outcome = trial.with_data
        for found in outcome.findings if outcome else ():
            if found.code == "uninitialized-read" and found.loc in places:
                if trial.sizes:
                    self._suspect(found)
                else:
                    self.errors[found.code, found.loc] = found
        for loc in places if outcome is None or outcome.halted_by else ():
            said = "some of what this reads is undefined, and it is right only if that is not used"
            self.suspicions["uninitialized-read", loc] = not_checked(said, loc, RUN_IT)

    def _suspect(self, found: Diagnostic) -> None:
        said = f"this is right only for some sizes and arguments: {found.message}"
        self.suspicions.setdefault((found.code, found.loc), not_checked(said, found.loc, STATE_IT))

    def _is_believed(self, found: Diagnostic, trial: Trial, residue: Residue) -> bool:
        if residue is Residue.ODD and ("misaligned", found.loc) in trial.findings:
            return False  # rows of vectors need a suitable length, which goes without saying
        for sizes in filter(None, self._rivals(found, trial, residue)):
            rival = self._trial(trial.skeleton.plan, sizes)
            is_there = (found.code, found.loc) in rival.findings
            is_tried = rival.outcome.halted_by or found.loc not in trial.outcome.reached
            if not is_there and not rival.is_refused:
                if is_tried or found.loc in rival.outcome.reached:
                    return False
        return True

    def _rivals(self, found: Diagnostic, trial: Trial, residue: Residue) -> Iterator[Sizes | None]:
        """The other values with which a fault must be there too."""
        arguments, base = self.arguments, trial.sizes
        is_order = found.code in ("data-race", "divergent-barrier")
        free = [var for var in base if var not in arguments.in_blocks]
        roots = trial.skeleton.doubts.roots_at.get(found.loc, set())
        yield (usual := arguments.usual(residue, base))
        if not is_order or arguments.scalars:
            yield arguments.small(residue, base)
        own = {var for root in roots for var in ir.free_vars(root.ty)}
        grown = [var for var in free if var in own] if found.code == "out-of-bounds" else free
        large = {var: max(base[var], (usual or base)[var]) * ENLARGED for var in grown}
        for root in roots if found.code == "out-of-bounds" else ():
            # A size that the program never looks at is for its caller to make large enough.
            ignored = set(ir.free_vars(root.ty)).intersection(grown) - self._consulted
            large |= {v: max(large[v], 1 << 30 // len(root.shape)) for v in ignored}
        yield arguments.changed(base, large)
        if own and arguments.scalars and found.code == "out-of-bounds":  # which may be multiplied
            yield arguments.changed(base, large | dict.fromkeys(arguments.scalars, 2))
        yield arguments.changed(base, dict.fromkeys(arguments.in_blocks & base.keys(), 256))
        for var in arguments.scalars:  # as a pitch has to be larger than a width
            yield arguments.changed(base, {var: max(base.values()) * ENLARGED})
        if arguments.scalars and not is_order:
            # A scalar is often an offset, or else the length or the pitch of some tensor.
            shapes = ([evaluate(extent, base) or 0 for extent in root.shape] for root in roots)
            lengths = {n for shape in shapes for n in (*shape, prod(shape))}
            for value in sorted(lengths | {0, 1, 2}):
                yield arguments.changed(base, dict.fromkeys(arguments.scalars, value))
                for var in arguments.scalars:
                    alone = dict.fromkeys(arguments.scalars, 0) | {var: value}
                    yield arguments.changed(base, alone)

    def _depends_on_values(self, found: Diagnostic, trial: Trial) -> bool:
        """Two stores of one value do no harm, nor does unwritten shared memory that is dropped."""
        doubts = trial.skeleton.doubts
        if found.code == "uninitialized-read":
            roots = doubts.roots_at.get(found.loc, ())
            is_shared = any(root is UNKNOWN or root.scope.startswith("shared") for root in roots)
            return is_shared and found.loc not in doubts.indirect
        places = {found.loc, *(label.loc for label in found.related[:1])}
        is_plain = isinstance(found.facts, Race) and not found.facts.is_with_copy
        return is_plain and places <= doubts.stores - doubts.indirect

    def _with_data(self, suspect: Diagnostic, trial: Trial) -> Diagnostic | None:
        """Only the whole program can show the values."""
        if outcome := trial.with_data:
            for found in outcome.findings:
                if (found.code, found.loc) == (suspect.code, suspect.loc):
                    return found
            if not outcome.halted_by:
                return None
        said = f"this is right only if {_HARMLESS_IF[suspect.code]}: {suspect.message}"
        self.suspicions[suspect.code, suspect.loc] = not_checked(said, suspect.loc, RUN_IT)
        return None

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(self.function, self.proofs, self.flags)

    @property
    def _accepted(self) -> list[Trial]:
        trials = [trial for trial in self.trials if not trial.is_refused]
        return [trial for trial in trials if trial is not self._degenerate] or trials

    def close_gaps(self) -> None:
        """Run the blocks and iterations that were left out, where that fits the budget."""
        if not self._accepted:
            return
        small = self.arguments.small(Residue.EIGHTS)
        for detail in Detail.FULL, Detail.BOUNDS:
            gaps = self.coverage.gaps(self._accepted)
            if all(gap.loops is None for gap in gaps):
                return
            plan = self.plan if detail is Detail.FULL else Plan(detail)
            short = self._trial(plan, small or self._accepted[0].sizes)
            self._judge(short, Residue.EIGHTS)
            left = filter(None, (self.coverage.gap(gap.obligation, short) for gap in gaps))
            chosen = [gap for gap in left if _steps_to_close(gap, short) < 2 * _BUDGETS[detail]]
            if chosen:
                loops = frozenset(loop for gap in chosen for loop in gap.loops or ())
                all_blocks = any(gap.needs_all_blocks for gap in chosen)
                longer = self._trial(Plan(detail, loops), short.sizes, all_blocks)
                self._judge(longer, Residue.EIGHTS)

    def hints(self) -> Iterator[Diagnostic]:
        """On each line that is not known to be right, and has no error."""
        halts = (trial.outcome.halted_by for trial in self.trials)
        causes = (self.errors.get((halt.code, halt.loc)) for halt in halts if halt)
        if any(cause and not is_ignored(cause) for cause in causes):
            found = []  # the error says enough
        elif self._accepted:
            found = [*self.suspicions.values(), *self.coverage.hints(self._accepted)]
        else:
            said = "this is not checked: no sizes and arguments were found that meet its assertions"
            found = [not_checked(said, self.function.loc, RUN_IT)]
        wrong = {(each.path, each.line) for each in self.errors.values()}
        return (each for each in found if (each.path, each.line) not in wrong)


def _steps_to_close(gap: Gap, trial: Trial) -> float:
    """An estimate. Blocks run together, so more of them cost less than their share."""
    if gap.loops is None or not trial.outcome.fraction:
        return float("inf")
    blocks = max(0.7 / trial.outcome.fraction, 1) if gap.needs_all_blocks else 1
    return trial.outcome.steps * blocks * prod(trial.skipped[loop] for loop in gap.loops)
