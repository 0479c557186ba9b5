"""Runs a program for a view, and describes what came out."""

from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from io import StringIO
from typing import Any

import numpy as np

from tirx import ir
from tirx.analysis import written_tensors
from tirx.backend.cuda import driver
from tirx.diagnostics import TirxError
from tirx.driver.arrays import copies
from tirx.driver.executable import Executable
from tirx.driver.result import Result
from tirx.driver.samples import Sample, element_text
from tirx.driver.timing import Timing, time_runs
from tirx.driver.writers import Writer, last_writers
from tirx.engines import Compilation
from tirx.transform.pipeline import in_core_language
from tirx.view.tensors import TensorSummary, summarize

GLANCE = 5_000_000  # looking at a kernel should take seconds at most
_EXPLAINED = 5  # wrong elements of each tensor


@dataclass(frozen=True)
class RunReport:
    result: Result
    inputs: str
    tensors: list[TensorSummary]
    timing: Timing | None = None

    @property
    def passed(self) -> bool:
        return not self.result.findings and all(tensor.matches for tensor in self.tensors)


def run_for_view(
    compilation: Compilation, executable: Executable | None, sample: Sample, device: str
) -> RunReport:
    before, timing = copies(sample.args), None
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
    # Who wrote an element is found by simulating the IR, which cannot run all that PTX can.
    is_partial = any(call.op is ir.ops.UNKNOWN for call in ir.find(simulated, ir.Call))
    return report_run(simulated, sample, result, None if is_partial else before, timing)


def report_run(
    module: ir.IRModule,
    sample: Sample,
    result: Result,
    before: list[Any] | None = None,
    timing: Timing | None = None,
) -> RunReport:
    """Describe the arrays of `sample` as a run has left them. `before` is what they were."""
    module, tensors = in_core_language(module), []
    written = written_tensors(module.entry, module)
    for position, (param, arg) in enumerate(zip(module.entry.params, sample.args, strict=True)):
        if isinstance(param, ir.Tensor):
            tensors.append(summary := summarize(param.name, arg, param in written))
            if position in sample.expected:
                mismatch = sample.mismatch(position)
                summary.verdict = mismatch or "matches the expected result"
                summary.matches = not mismatch
                summary.tolerance = str(sample.tolerance(position) or "exact")
                if mismatch and (wrong := sample.wrong(position)) is not None:
                    summary.mark(wrong, np.asarray(arg), np.asarray(sample.expected[position]))
                    summary.wrong = _explained(module, sample, position, wrong, before)
    return RunReport(result, sample.origin, tensors, timing)


def _explained(
    module: ir.IRModule, sample: Sample, position: int, wrong: Any, before: list[Any] | None
) -> list[dict[str, Any]]:
    """The first wrong elements, each with who wrote it when that is simulated."""
    indices = [tuple(map(int, at)) for at in np.argwhere(wrong)[:_EXPLAINED]]
    got, want = np.asarray(sample.args[position]), np.asarray(sample.expected[position])
    writers: list[Writer | None] = [None] * len(indices)
    if before is not None:
        again = copies(before)
        with suppress(TirxError), redirect_stdout(StringIO()):
            writers = last_writers(module, again, position, indices, GLANCE)
        for number, (at, writer) in enumerate(zip(indices, writers, strict=True)):
            is_same = element_text(again[position][at]) == element_text(got[at])
            if writer and writer.is_one_of_many and not is_same:
                writers[number] = None  # on the device that ran it, another thread won the race
    return [
        {
            "index": at,
            "got": element_text(got[at]),
            "want": element_text(want[at]),
            "writer": writer,
        }
        for at, writer in zip(indices, writers, strict=True)
    ]
