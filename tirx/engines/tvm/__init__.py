"""Apache TVM and the reference as engines. The two share an ancestor, and so this code.

Neither is imported until a file needs it. Each lowers and generates code with its own pipeline,
which is watched and not changed. For the checker and the simulator, `model` carries one of its
stages over into our IR.
"""

from tirx.engines.tvm.engine import ApacheTvm, Reference

__all__ = ["ApacheTvm", "Reference"]
