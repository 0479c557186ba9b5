"""The simulator: one SIMT machine, run in NumPy, for host code, for kernels and for their PTX."""

from tirx.sim import cuda_semantics  # noqa: F401  (it registers itself)
from tirx.sim.launcher import DEFAULT_STEPS, Launcher, simulate
from tirx.sim.profile import LineProfile, Profiler
from tirx.sim.ptx import PtxLauncher

__all__ = ["DEFAULT_STEPS", "Launcher", "LineProfile", "Profiler", "PtxLauncher", "simulate"]
