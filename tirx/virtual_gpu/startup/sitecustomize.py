"""Python runs this as it starts, since `tirx sim` puts this folder on `PYTHONPATH`.

So the processes that a program starts, such as pytest's workers, have the simulated GPU too.
"""

import os
import sys
from importlib import import_module
from importlib.util import find_spec

sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]

if find_spec("tirx") and find_spec("wrapt"):  # it may be another Python, which lacks us
    from tirx.virtual_gpu.switch import start_process

    start_process()

_this = sys.modules.pop("sitecustomize")
if find_spec("sitecustomize"):  # the one that this hides
    import_module("sitecustomize")
else:
    sys.modules["sitecustomize"] = _this
