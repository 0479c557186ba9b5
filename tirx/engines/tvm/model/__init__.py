"""A program of TVM's in our IR, for the checker and the simulator. No code is generated from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tirx import ir
from tirx.diagnostics import Location, error
from tirx.driver.replay import Placement
from tirx.engines.tvm import nodes
from tirx.engines.tvm.engine import TvmEngine
from tirx.engines.tvm.model.adjustments import only_loaded
from tirx.engines.tvm.model.gaps import ILL_TYPED, Gap
from tirx.engines.tvm.model.launches import HostTranslator
from tirx.engines.tvm.model.statements import Translator
from tirx.engines.tvm.nodes import Node
from tirx.ir.function import FUSES, LOADED_MAPS
from tirx.ir.traversal import deep_recursion, few_collections


@dataclass
class Model:
    module: ir.IRModule
    gaps: list[Gap] = field(default_factory=list)
    held_as_bytes: set[str] = field(default_factory=set)  # parameters whose floats we lack
    has_users_cuda: bool = False
    placements: dict[ir.Tensor, Placement] = field(default_factory=dict)

    @property
    def needs_nvrtc(self) -> bool:
        """Whether it has what TVM passes on unchecked, and only a C++ compiler can judge."""
        return self.has_users_cuda or any(gap.what == ILL_TYPED for gap in self.gaps)


def model_of(
    engine: TvmEngine,
    module: Node,
    declared: Mapping[Node, Location],
    entry: str,
    loc: Location | None,
    target: ir.Target,
) -> Model:
    """`loc` is that of the function `entry`."""
    model, functions = Model(ir.IRModule(())), []
    for name, theirs in nodes.functions_of(module).items():
        if nodes.attribute(theirs, "global_symbol"):
            translator = Translator(engine, declared)
            own = loc if name == entry else nodes.definition(engine.statement_class, theirs)
            with deep_recursion(), few_collections():
                function = translator.function(theirs, name, own)
            loaded = only_loaded(function)
            positions = tuple(at for at, param in enumerate(function.params) if param in loaded)
            attrs = {"target": target, FUSES: False, LOADED_MAPS: positions}
            functions.append(function.replace(attrs=attrs))
            model.gaps += translator.gaps
            model.placements |= translator.placements
            model.has_users_cuda |= translator.has_users_cuda
            if name == entry:
                model.held_as_bytes = translator.held_as_bytes
    model.module = ir.IRModule(tuple(functions), loc=loc)
    return model


def launches_of(engine: TvmEngine, split: Node, model: Model) -> ir.IRModule:
    entry, functions = model.module.entry, nodes.functions_of(split)
    translator = HostTranslator(engine, functions, entry)
    with deep_recursion():
        host = translator.function(functions[entry.name], entry.name, entry.loc).replace(
            attrs=entry.attrs
        )
    for gap in translator.gaps:
        raise error("not-supported", f"host code with {gap.what} cannot be run yet", gap.loc)
    return ir.IRModule((host, *translator.kernels.values()))
