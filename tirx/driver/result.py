"""What a run gives back."""

import html
import math
from dataclasses import dataclass, field

from tirx.backend.cuda import driver
from tirx.diagnostics import Diagnostic, TirxError
from tirx.sim import LineProfile, Totals

DEVICES = {"sim": "the simulator", "ptx": "the simulator", "cpu": "the CPU", "cuda": "the GPU"}


@dataclass(frozen=True)
class Result:
    """`seconds` is the kernels' time by GPU events on "cuda", and wall-clock time elsewhere.

    It is NaN for a call that was not waited for, and on the simulated GPU of `tirx sim`.
    """

    device: str
    findings: list[Diagnostic]
    seconds: float
    profile: list[LineProfile] = field(default_factory=list)
    totals: Totals | None = None  # with the profile

    def __str__(self) -> str:
        count = len(self.findings)
        found = f"with {count or 'no'} finding{'s' * (count != 1)}"
        if math.isnan(self.seconds):
            return (
                f"Ran on a simulated GPU, {found}." if driver.simulated else "Started on the GPU."
            )
        spent = f"{self.seconds * 1e3:,.{3 if self.seconds < 0.001 else 1}f} ms"
        simulated = {"sim": "Simulated", "ptx": "Simulated as PTX"}
        action = simulated.get(self.device, f"Ran on {DEVICES[self.device]}")
        return f"{action} in {spent}, {found}."

    def _repr_html_(self) -> str:
        mark, colour = ("✗", "#e5484d") if self.findings else ("✓", "#2da44e")
        head = f'<p><span style="color:{colour}">{mark}</span> {html.escape(str(self))}</p>'
        return head + "".join(each._repr_html_() for each in self.findings)


def raising(result: Result) -> Result:
    if result.findings:
        raise TirxError(*result.findings)
    return result
