"""The simulator: one SIMT machine, run in NumPy, for host code and for kernels."""

from tirx.sim import cuda_semantics, ptx_semantics  # noqa: F401  (they register themselves)
from tirx.sim.launcher import DEFAULT_STEPS, Launcher, simulate

__all__ = ["DEFAULT_STEPS", "Launcher", "simulate"]
