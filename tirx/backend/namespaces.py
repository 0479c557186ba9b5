"""Adds the backends' names to `T`."""

from tirx.backend.cuda import axis, descriptors, layout, library, script, tensor_maps
from tirx.backend.cuda import thread_scope as cuda_scopes
from tirx.backend.cuda.ptx.script import Namespace as PtxNamespace
from tirx.backend.cuda.tile import script as tile
from tirx.backend.trn import thread_scope as trn_scopes
from tirx.script.ir_builder.storage import decl_tmem
from tirx.script.registry import Namespace, register_script_namespace


def _family(name: str) -> Namespace:
    """`T.cuda.wgmma.f` is `T.cuda.wgmma_f`."""
    own = (each for each in descriptors.__all__ if each.startswith(f"{name}_"))
    functions = {each.partition("_")[2]: getattr(descriptors, each) for each in own}
    return Namespace(f"T.cuda.{name}", **functions)


def register() -> None:
    cuda = Namespace(
        "T.cuda",
        **{name: getattr(script, name) for name in script.__all__},
        **library.NAMES,
        TensorMapEncodeTiledAttr=tensor_maps.TensorMapEncodeTiledAttr,
        tensormap_encode_tiled=tensor_maps.tensormap_encode_tiled,
        decl_tmem=decl_tmem,
        **{name: getattr(descriptors, name) for name in descriptors.__all__},
        tcgen05=_family("tcgen05"),
        wgmma=_family("wgmma"),
        layout=Namespace(
            "T.cuda.layout", **{name: getattr(layout, name) for name in layout.__all__}
        ),
        Axis=axis.Axis,
        ThreadScope=cuda_scopes.ThreadScope,
        tile=Namespace("T.cuda.tile", apply=tile.apply, ewise=tile.ewise),
    )
    names = {
        **script.UNDER_T,
        "TensorMap": tensor_maps.TensorMap,
        "call_packed": tensor_maps.call_packed,
        "stack_alloca": tensor_maps.stack_alloca,
        "cuda": cuda,
        "ptx": PtxNamespace(),
        "trn": Namespace("T.trn", ThreadScope=trn_scopes.ThreadScope),
        "gpu_warp_activemask": library.NAMES["__activemask"],
    }
    for name, value in names.items():
        register_script_namespace(name, value)
