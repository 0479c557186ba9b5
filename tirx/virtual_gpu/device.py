"""The simulated GPU: its memory and modules, and what becomes of a launch's findings."""

import threading
from collections.abc import Sequence
from typing import Any

from tirx.backend.cuda.devices import can_run
from tirx.diagnostics import Diagnostic, TirxError, error
from tirx.diagnostics.sifting import distinct, is_ignored
from tirx.virtual_gpu.chips import Chip
from tirx.virtual_gpu.memory import DeviceMemory
from tirx.virtual_gpu.report import Entry, Reporter

NO_TIME = "a simulated GPU has no clock, so its times are NaN"


class VirtualGpu:
    """A launch has ended by the time that its call returns, so streams never have to wait."""

    library: Any  # its driver's functions, once it has been put in place

    def __init__(self, chip: Chip, runs_anything: bool = False) -> None:
        self.chip, self.runs_anything = chip, runs_anything
        self.memory, self.reporter = DeviceMemory(), Reporter()
        self.expects_probe = False  # from a CUDA build of PyTorch, whose own runtime is not used
        self._errors = threading.local()

    def runs(self, arch: str) -> bool:
        return self.runs_anything or can_run(self.chip.arch, arch)

    def launched(
        self, kernel: str, findings: Sequence[Diagnostic], halt: Diagnostic | None
    ) -> None:
        self.reporter.log(Entry("launch"))
        if halt and halt.code == "assertion-failed":  # a GPU raises this too, so tests expect it
            self._report([each for each in findings if each.code != halt.code])
            raise TirxError(*(each for each in findings if each.code == halt.code))
        self._report(findings, halt)
        if halt:
            message = f"the simulated GPU stopped `{kernel}` at its `{halt.code}` finding"
            raise error("gpu-error", message)

    def _report(self, findings: Sequence[Diagnostic], halt: Diagnostic | None = None) -> None:
        shown = (f for f in findings if not is_ignored(f) or (halt and halt.code == f.code))
        self.reporter.findings(distinct(shown))

    def hold_error(self, problem: BaseException) -> None:
        """An exception cannot pass through C, so it waits here for whoever sees the status."""
        self._errors.held = problem

    def take_error(self) -> BaseException | None:
        held: BaseException | None = vars(self._errors).pop("held", None)
        return held
