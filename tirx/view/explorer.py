"""`tirx.explore` and `tirx.bisect`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tirx import ir
from tirx.diagnostics import Diagnostic, Severity, TirxError, error
from tirx.diagnostics.diagnostic import entry_point
from tirx.driver.arrays import array_of, copies, is_array
from tirx.driver.executable import run
from tirx.driver.replay import Replay
from tirx.driver.samples import Sample, at_random, expecting
from tirx.engines import Compilation, compilation_of
from tirx.transform import Pass
from tirx.transform.pipeline import in_core_language
from tirx.view import channel, page
from tirx.view.inquiry import GLANCE
from tirx.view.model import Exploration, examine
from tirx.view.origins import Explanation
from tirx.view.results import report_run, run_for_view


class Explorer:
    """A compilation to look through. It displays itself in a notebook.

    After `tirx.bisect`, `wrong_stage` names the first stage that goes wrong, if one does.
    """

    def __init__(self, found: Exploration, other: Exploration | None = None) -> None:
        self._found, self._other = found, other
        self.wrong_stage: str | None = None

    def beside(self, other: "Explorer") -> "Explorer":
        """This and another kernel, target or pipeline, side by side."""
        if not isinstance(other, Explorer):
            raise error("bad-call", "`beside` takes what `tirx.explore` gives")
        both = Explorer(self._found, other._found)
        both.wrong_stage = self.wrong_stage or other.wrong_stage
        return both

    @entry_point
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML page that needs no network and no Python."""
        try:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_text(page.document(self._found.name, self.html()), "utf-8", "replace")
        except OSError as problem:
            raise error("no-file", f"cannot write `{path}`: {problem.strerror}") from None

    def html(self, key: str = "") -> str:
        """For a web page. It opens where the last explorer there with this `key` was left."""
        data = page.page_data(self._found, self._other)
        data |= {"key": key, "channel": channel.listen(self)}
        return page.fragment(data, repr(self), self._found.code)

    @entry_point
    def why(self, tensor: str, *index: int) -> Explanation:
        """Where an element of the result came from, as in `why("C", 3, 5)`."""
        run = self._found.run
        if run is None or run.inquiry is None:
            raise error("bad-call", "the program has not been run, or cannot be simulated")
        return Explanation(run.inquiry.origin(tensor, index))

    def answer(self, question: Mapping[str, Any]) -> channel.Json:
        """For its own page."""
        return page.answer(
            self._other if question.get("side") and self._other else self._found, question
        )

    def _repr_html_(self) -> str:
        return self.html()

    def __repr__(self) -> str:
        return "\n\n".join(_summary(each) for each in (self._found, self._other) if each)


def _summary(found: Exploration) -> str:
    lines = [found.title]
    for step in (step for step in found.steps if step.added or step.removed):
        change = f"+{step.added} -{step.removed}"
        lines.append(f"  {step.stage.name:<22} {change:<9} {step.stage.summary}")
    lines += map(str, found.diagnostics)
    if found.unchecked:
        lines.append(found.coverage)
    if found.run:
        lines += [str(found.run.result), *map(str, found.run.result.findings)]
        lines += [f"{each.name} {each.verdict}" for each in found.run.tensors if each.verdict]
    return "\n".join(lines)


def add_run(
    found: Exploration, compilation: Compilation, sample: Callable[[], Sample], device: str
) -> None:
    try:
        compilation.require_runnable(device)
        found.run = run_for_view(compilation, found.executable, sample(), device)
    except TirxError as problem:
        for each in (each for each in problem.diagnostics if each not in found.problems):
            if each.code == "not-supported":  # which is no fault of the program's
                each = replace(each, severity=Severity.INFO)
            found.problems.append(each)


def _sample(module: ir.IRModule, args: Sequence[Any], sizes: Mapping[str, float] | None) -> Sample:
    return Sample(copies(args), "as given") if args else at_random(module.entry, sizes or {})


@entry_point
def explore(
    program: Any,
    *args: Any,
    target: object = None,
    pipeline: Iterable[Pass] | None = None,
    device: str = "auto",
    sizes: Mapping[str, float] | None = None,
    expect: Callable[..., Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> Explorer:
    """Lower, compile and run `program`, and show every step.

    It runs on copies of `args`, or else on random inputs, whose dynamic sizes `sizes` can set.
    `expect` is given the arguments, and returns what the written tensors should then hold.
    Unless `rtol` and `atol` are given, the dtypes decide how close they must be.
    """
    prefers = "cuda" if device in ("cuda", "ptx", "sim") else None
    compilation = compilation_of(program, target=target, prefers=prefers, pipeline=pipeline)
    found = examine(compilation)

    def sample() -> Sample:
        made = replace(_sample(compilation.model, args, sizes), rtol=rtol, atol=atol)
        return expecting(made, compilation.model, expect) if expect else made

    add_run(found, compilation, sample, device)
    return Explorer(found)


@entry_point
def bisect(
    program: Any,
    *args: Any,
    target: object = None,
    pipeline: Iterable[Pass] | None = None,
    sizes: Mapping[str, float] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> Explorer:
    """Simulate each stage, and open the explorer at the first that differs from the source.

    A pass that raises is the wrong stage too. If only generating code fails, that is "codegen".
    """
    compilation = compilation_of(program, target=target, pipeline=pipeline)
    if not compilation.engine.dialect.is_native:
        message = f"the stages of {compilation.engine.title} cannot each be simulated"
        raise error("not-supported", message, help="`tirx.explore` shows them")
    module, found = compilation.model, examine(compilation)
    if not found.failed_stage and (misuse := [p for p in found.problems if p.code == "bad-call"]):
        raise TirxError(*misuse)
    given = _sample(module, args, sizes)
    right = copies(given.args)
    source = run(module, *right, device="sim", max_steps=GLANCE)
    if stopped := [each for each in source.findings if each.code == "step-limit"]:
        raise TirxError(*stopped)
    known = {(each.code, each.line) for each in source.findings}
    expected = {at: each for at, each in enumerate(map(array_of, right)) if is_array(each)}
    for stage in (
        step.stage
        for at, step in enumerate(found.steps)
        if not at or step.listing is not found.steps[at - 1].listing
    ):
        sample = Sample(
            copies(given.args), f"{given.origin}, after `{stage.name}`", expected, rtol, atol
        )
        try:
            result = run(stage.module, *sample.args, device="sim", max_steps=GLANCE)
        except TirxError as problem:  # as when a pass has changed the parameters
            return _blamed(found, stage.name, problem.diagnostics[0].message)
        new = [each for each in result.findings if (each.code, each.line) not in known]
        wrong = [(at, text) for at in expected if (text := sample.mismatch(at))]
        if new or wrong:
            what = new[0].message if new else f"`{module.entry.params[wrong[0][0]]}` {wrong[0][1]}"
            found.run = report_run(
                stage.module, sample, result, Replay(in_core_language(stage.module), given.args)
            )
            return _blamed(found, stage.name, what)
    explorer = Explorer(found)
    if any(each.severity is Severity.ERROR for each in found.problems):
        explorer.wrong_stage = found.failed_stage or "codegen"
    else:
        found.run = report_run(stage.module, sample, result)
    return explorer


def _blamed(found: Exploration, stage: str, reason: str) -> Explorer:
    message = f"`{stage}` is the first stage that goes wrong: {reason}"
    found.problems.insert(0, Diagnostic("wrong-stage", message))
    explorer = Explorer(found)
    explorer.wrong_stage = found.opens_at = stage
    return explorer
