"""Adds the backends' names to `T`."""

from tirx.backend.cuda import axis, library, script
from tirx.backend.cuda import thread_scope as cuda_scopes
from tirx.backend.cuda.ptx.script import Namespace as PtxNamespace
from tirx.backend.cuda.tile import script as tile
from tirx.backend.trn import thread_scope as trn_scopes
from tirx.script.registry import Namespace, register_script_namespace


def register() -> None:
    cuda = Namespace(
        "T.cuda",
        **{name: getattr(script, name) for name in script.__all__},
        **library.NAMES,
        Axis=axis.Axis,
        ThreadScope=cuda_scopes.ThreadScope,
        tile=Namespace("T.cuda.tile", apply=tile.apply, ewise=tile.ewise),
    )
    names = {
        **script.UNDER_T,
        "cuda": cuda,
        "ptx": PtxNamespace(),
        "trn": Namespace("T.trn", ThreadScope=trn_scopes.ThreadScope),
        "gpu_warp_activemask": library.NAMES["__activemask"],
    }
    for name, value in names.items():
        register_script_namespace(name, value)
