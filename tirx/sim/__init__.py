"""The simulator: one SIMT machine, run in NumPy, for host code, for kernels and for their PTX."""

from tirx.sim.compiled import PtxLauncher
from tirx.sim.ir import cuda, inline, tensor_maps  # noqa: F401  (they register themselves)
from tirx.sim.ir.launches import Launcher
from tirx.sim.launcher import simulate
from tirx.sim.profile import LineProfile, Profiler, Totals

__all__ = ["Launcher", "LineProfile", "Profiler", "PtxLauncher", "Totals", "simulate"]
