"""`tirx sim`: a simulated GPU for programs that were written for a real one.

It is a CUDA driver whose launches go to the simulator. TVM's own runtime is loaded on top of it,
and PyTorch, which has no runtime for CUDA in its CPU build, is taught to put tensors there.
Importing this package changes nothing; `enable` does.
"""

from tirx.virtual_gpu.switch import enable

__all__ = ["enable"]
