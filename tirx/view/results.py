"""Runs a program for a view, and describes what came out."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tirx import ir
from tirx.analysis import written_tensors
from tirx.backend.cuda import driver
from tirx.debugger.inspection import number_text
from tirx.debugger.pictures import Pictures
from tirx.diagnostics import TirxError
from tirx.driver.arrays import copies
from tirx.driver.executable import Executable
from tirx.driver.replay import Replay
from tirx.driver.result import Result
from tirx.driver.samples import Sample, element_text
from tirx.driver.timing import Timing, time_runs
from tirx.engines import Compilation
from tirx.transform.pipeline import in_core_language
from tirx.view.inquiry import GLANCE, Inquiry
from tirx.view.origins import open_some
from tirx.view.tensors import TensorSummary, summarize

_EXPLAINED = 5  # wrong elements of each tensor
_OPENED, _REPLAYS = 120, 6  # values of each one's origin, and replays for them all


@dataclass(frozen=True)
class RunReport:
    result: Result
    inputs: str
    tensors: list[TensorSummary]
    timing: Timing | None = None
    inquiry: Inquiry | None = None
    pictures: Pictures | None = None

    @property
    def passed(self) -> bool:
        return not self.result.findings and all(tensor.matches for tensor in self.tensors)


def run_for_view(
    compilation: Compilation, executable: Executable | None, sample: Sample, device: str
) -> RunReport:
    before, timing, replay = copies(sample.args), None, None
    with suppress(TirxError):  # a real device can run more than the simulator can
        replay = (executable or compilation).replay(sample.args)
    if executable is None:  # a program that does not compile can still be simulated
        result = compilation.run(*sample.args, device="sim", max_steps=GLANCE, profile=True)
    else:
        device = executable.device_for(device)
        if device == "cuda" and driver.simulated:  # it has no times, but can give a profile
            device = executable.device_for("sim")
        result = executable.run(
            *sample.args, device=device, max_steps=GLANCE, profile=device in ("sim", "ptx")
        )
        if device in ("cpu", "cuda") and not result.findings:
            timing = time_runs(executable, copies(before), device)
    simulated = executable.simulated if executable else compilation.model
    report = report_run(simulated, sample, result, replay, timing)
    if report.inquiry and result.device in ("sim", "ptx"):
        return replace(report, pictures=report.inquiry.pictures(0))
    return report


def report_run(
    module: ir.IRModule,
    sample: Sample,
    result: Result,
    replay: Replay | None = None,
    timing: Timing | None = None,
) -> RunReport:
    """Describe the arrays of `sample` as a run has left them."""
    module, tensors = in_core_language(module), []
    written = written_tensors(module.entry, module)
    inquiry = Inquiry(replay, bool(result.findings)) if replay else None
    for position, (param, arg) in enumerate(zip(module.entry.params, sample.args, strict=True)):
        if isinstance(param, ir.Tensor) and arg is not None:
            tensors.append(summary := summarize(param.name, arg, param in written))
            if position in sample.expected:
                mismatch = sample.mismatch(position)
                summary.verdict = mismatch or "matches the expected result"
                summary.matches = not mismatch
                summary.tolerance = str(sample.tolerance(position) or "exact")
                if mismatch and (wrong := sample.wrong(position)) is not None:
                    summary.mark(wrong, np.asarray(arg), np.asarray(sample.expected[position]))
                    summary.wrong = _explained(param.name, sample, position, wrong, inquiry)
    return RunReport(result, sample.origin, tensors, timing, inquiry)


def _explained(
    name: str, sample: Sample, position: int, wrong: Any, inquiry: Inquiry | None
) -> list[dict[str, Any]]:
    """The first wrong elements, each with its origin when that is simulated."""
    got, want = np.asarray(sample.args[position]), np.asarray(sample.expected[position])
    found = []
    for at in (tuple(map(int, each)) for each in np.argwhere(wrong)[:_EXPLAINED]):
        origin = inquiry and inquiry.origin_if_known(name, at)
        if origin and origin.is_one_of_many and origin.values != [number_text(got[at])]:
            origin = None  # on the device that ran it, another thread won the race
        if inquiry and origin:
            open_some(origin, _OPENED, _REPLAYS - inquiry.origins.replays)
        texts = {"got": element_text(got[at]), "want": element_text(want[at])}
        found.append({"index": at, **texts, "origin": origin})
    return found
