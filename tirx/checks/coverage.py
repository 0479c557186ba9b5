"""What has been neither proved nor run, and why. Each such place gets a `not-checked` hint."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache

from tirx import ir
from tirx.backend.cuda import ops as cuda
from tirx.checks.calls import is_fence, is_protocol, is_spinning, orders_threads
from tirx.checks.dependence import BLOCK, DATA, SCALARS, SIZES, Dependence
from tirx.checks.loops import Drift
from tirx.checks.proofs import Proofs
from tirx.checks.shortening import Loop
from tirx.checks.touches import TOUCHING, Touch
from tirx.checks.trials import Trial
from tirx.diagnostics import Diagnostic, Label, Location, not_checked
from tirx.ir.ops import UNKNOWN

RUN_IT = "`tirx run` checks it with real inputs"
STATE_IT = "an `assert` on the sizes and arguments tells the checker what it may count on"


class Risk(StrEnum):
    BOUNDS = "bounds and alignment"
    RACES = "races"
    UNWRITTEN = "unwritten elements"
    ORDER = "divergence and deadlock"
    ZERO = "zero"
    TRUTH = "truth"


@dataclass(frozen=True, eq=False)
class Obligation:
    """Something that the proofs have left to the trials."""

    risk: Risk
    node: ir.Node
    subject: str
    operands: tuple[ir.Node, ...]  # what it depends on, besides being reached
    control: int
    loops: tuple[Loop, ...]  # around it
    needs_all_blocks: bool


@dataclass(frozen=True)
class Gap:
    """An obligation that one trial did not meet. A longer run would, if `loops` is not None."""

    obligation: Obligation
    reason: str
    help: str = RUN_IT
    loops: frozenset[Loop] | None = None
    needs_all_blocks: bool = False
    related: tuple[Label, ...] = ()


class Coverage:
    def __init__(self, function: ir.Function, proofs: Proofs, flags: Dependence) -> None:
        self.proofs, self.flags = proofs, flags
        self._drift = cache(Drift)
        self.obligations: list[Obligation] = []
        self.unknown: list[Diagnostic] = []  # what no trial can make up for
        self._block(function.body, (), ())

    def _block(
        self, block: ir.SeqStmt, loops: tuple[Loop, ...], tests: tuple[ir.Node, ...]
    ) -> None:
        """`tests` are the equalities that guard it, which only some iterations or blocks meet."""
        for stmt in block.seq:
            operands = [part for part in stmt.under if not isinstance(part, ir.SeqStmt)]
            nodes = [node for part in operands for node in ir.find(part, TOUCHING | ir.Division)]
            inner = (*loops, stmt) if isinstance(stmt, ir.While) else loops
            for node in (*nodes, stmt):
                for risk, subject, used, touch in self._risks(node, tests):
                    control = self.flags.control[stmt]
                    needs_blocks = self._needs_all_blocks(risk, used, touch)
                    made = Obligation(risk, node, subject, used, control, inner, needs_blocks)
                    self.obligations.append(made)
            inner = (*loops, stmt) if isinstance(stmt, Loop) else loops
            more = tuple(ir.find(stmt.condition, ir.EQ | ir.NE)) if isinstance(stmt, ir.If) else ()
            for part in stmt.under[len(operands) :]:
                assert isinstance(part, ir.SeqStmt)
                self._block(part, inner, tests + more)

    def _risks(
        self, node: ir.Node, tests: tuple[ir.Node, ...]
    ) -> Iterator[tuple[Risk, str, tuple[ir.Node, ...], Touch | None]]:
        proofs = self.proofs
        if isinstance(node, ir.Call) and not self.flags.runs(node):
            self._unsimulated(node)
            return
        for touch in proofs.touches.of(node):
            yield from self._risks_of(touch)
        match node:
            case ir.Call() if (orders_threads(node) or is_protocol(node)) and not is_fence(node):
                steering = node.args if is_protocol(node) else ()
                known = tuple(a for a in steering if isinstance(a.ty, ir.DType))
                yield Risk.ORDER, "this", (*known, *tests), None
            case ir.While() if is_spinning(node):
                yield Risk.ORDER, "this loop", (node.condition,), None
            case ir.Binary() if node in proofs.may_fail:
                yield Risk.ZERO, "the divisor", (node.b,), None
            case ir.For() if node in proofs.may_fail:
                yield Risk.ZERO, "the step", (node.step,), None
            case ir.AssertStmt(is_assumed=True) if node in proofs.may_fail and self.flags.of(
                node.condition
            ) & (DATA | SIZES | SCALARS):
                said = "this is taken on trust: the checker believes it, and a GPU does not test it"
                self.unknown.append(not_checked(said, node.loc, "`tirx run` verifies it"))
            case ir.AssertStmt() if node in proofs.may_fail:
                yield Risk.TRUTH, "this", (node.condition,), None
            case ir.DeviceEntry() if limits := proofs.may_exceed.get(node):
                said = f"this launch may not fit with every size: {', and '.join(limits)}"
                self.unknown.append(not_checked(said, node.launch.loc or node.loc, STATE_IT))
            case ir.Launch():
                said = f"`{node.kernel}` is not checked: it has been split from its host code"
                self.unknown.append(not_checked(said, node.loc, RUN_IT))

    def _risks_of(
        self, touch: Touch
    ) -> Iterator[tuple[Risk, str, tuple[ir.Node, ...], Touch | None]]:
        proofs, name, operands = self.proofs, touch.name, touch.operands
        if touch in proofs.may_race_on_host:
            said = f"{name} is not checked for races: two parallel iterations may use one element"
            self.unknown.append(not_checked(said, touch.node.loc, "give each iteration its own"))
        if touch in proofs.may_stray:
            yield Risk.BOUNDS, name, operands, touch
        if touch in proofs.may_race:
            yield Risk.RACES, name, operands, touch
        if touch in proofs.may_be_unwritten:
            yield Risk.UNWRITTEN, name, operands, touch

    def _needs_all_blocks(self, risk: Risk, used: tuple[ir.Node, ...], touch: Touch | None) -> bool:
        if touch and touch.root.scope == "global" and risk is not Risk.BOUNDS:
            # Where each block has its own part of a tensor, one races as another does.
            return risk is Risk.UNWRITTEN or touch in self.proofs.may_race_across_blocks
        return bool(self.flags.of(*used) & BLOCK)

    def _unsimulated(self, call: ir.Call) -> None:
        if call.op is UNKNOWN or call in self.flags.omitted:  # another diagnostic has the cause
            return
        what = "CUDA C++" if call.op is cuda.FUNC_CALL else f"`{call.op}`"
        if orders_threads(call):
            left = "neither its accesses nor the races and deadlocks that it bears on are checked"
        elif is_protocol(call) or len(self.proofs.touches.of(call)) > len(call.op.outputs):
            left = "its accesses are not checked"
        else:
            return
        said = f"the checker cannot simulate {what}, so {left}"
        self.unknown.append(not_checked(said, call.loc))

    def gaps(self, trials: Sequence[Trial]) -> list[Gap]:
        """For each obligation that none of `trials` met, why the first did not."""
        found = []
        for obligation in self.obligations:
            gaps = (self.gap(obligation, trial) for trial in trials)
            if (first := next(gaps)) and all(gaps):
                found.append(first)
        return found

    def gap(self, it: Obligation, trial: Trial) -> Gap | None:
        flags, outcome = self.flags.of(*it.operands), trial.outcome
        is_alone = it.risk in (Risk.BOUNDS, Risk.ZERO, Risk.TRUTH)
        if it.node in trial.skeleton.doubts.omitted:
            what = "whether it runs" if it.control & DATA and not flags & DATA else "it"
            return Gap(it, f"{what} depends on values that only a run has")
        if halt := outcome.halted_by:
            cause = "ran out of its budget" if halt.code == "step-limit" else "could not go on"
            return Gap(it, f"the checker {cause}", related=_at(halt.loc, "it stopped here"))
        if not (is_alone or trial.is_full):
            return Gap(it, "the checker ran out of its budget")
        if is_alone and flags & (SIZES | SCALARS):
            return Gap(
                it,
                "the sizes and arguments that were tried are safe, but not all need be",
                STATE_IT,
            )
        if flags & SCALARS and it.risk is not Risk.ORDER:
            return Gap(it, "only a few values of the scalar arguments were tried")
        skipped, is_sampled = trial.skipped, outcome.fraction < 1
        around = [loop for loop in it.loops if loop in skipped]
        if not trial.reaches(it.node):
            needs_blocks = is_sampled and bool(it.control & BLOCK)
            if around or needs_blocks:
                reason = "none of the blocks and iterations that were tried comes here"
                return Gap(it, reason, RUN_IT, frozenset(around), needs_blocks)
            if it.control & (SIZES | SCALARS):
                return Gap(it, "none of the sizes and arguments that were tried comes here")
            return None
        loops = frozenset(
            loop
            for loop in around
            if self._drift(loop).drifts(*it.operands)
            or (isinstance(loop, ir.While) and not is_alone)
        )
        needs_blocks = is_sampled and it.needs_all_blocks
        if loops:
            reason = "only the two ends of a loop around it were run"
            return Gap(it, reason, RUN_IT, loops, needs_blocks, _at(around[0].loc, "this loop"))
        if needs_blocks:
            return Gap(it, "only the blocks at the edges of the grid were run", RUN_IT, loops, True)
        return None

    def hints(self, trials: Sequence[Trial]) -> Iterator[Diagnostic]:
        yield from self.unknown
        halts = [trial.outcome.halted_by for trial in trials if not trial.skeleton.plan.unknown]
        if all(halts) and halts[0] and halts[0].code == "step-limit":
            yield not_checked("the checker ran out of its budget here", halts[0].loc, RUN_IT)
        by_place: dict[tuple[Location | None, str, str], list[Gap]] = defaultdict(list)
        for gap in self.gaps(trials):
            it = gap.obligation
            by_place[it.node.loc, it.subject, gap.reason].append(gap)
        for (loc, subject, reason), gaps in by_place.items():
            listed = ", or ".join(dict.fromkeys(gap.obligation.risk for gap in gaps))
            hint = not_checked(
                f"{subject} is not checked for {listed}: {reason}", loc, gaps[0].help
            )
            yield replace(hint, related=gaps[0].related)


def _at(loc: Location | None, message: str) -> tuple[Label, ...]:
    return (Label(loc, message),) if loc else ()
