"""A program of TVM's in our IR, for the checker and the simulator. No code is generated from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from tirx import ir
from tirx.backend.cuda import ops as cuda
from tirx.backend.cuda.ptx.form import PtxOp
from tirx.diagnostics import Location, error
from tirx.engines.tvm import nodes
from tirx.engines.tvm.engine import TvmEngine
from tirx.engines.tvm.model.gaps import Gap, unknown
from tirx.engines.tvm.model.launches import HostTranslator
from tirx.engines.tvm.model.statements import Translator
from tirx.engines.tvm.nodes import Node
from tirx.ir.traversal import deep_recursion, few_collections


@dataclass
class Model:
    module: ir.IRModule
    gaps: list[Gap] = field(default_factory=list)
    odd_parameter: Gap | None = None
    has_users_cuda: bool = False

    @cached_property
    def checked(self) -> ir.IRModule:
        """Where a gap may arrive at an mbarrier, waiting for one would end the check early."""

        def without_mbarriers(node: ir.Node) -> ir.Node:
            if isinstance(node, ir.Call) and _uses_mbarrier(node):
                return unknown(ir.VOID, *node.args, may="protocol")
            return node

        def kernel(node: ir.Node) -> ir.Node:
            if isinstance(node, ir.DeviceEntry) and any(map(_may_arrive, ir.find(node, ir.Call))):
                return ir.rewrite(node, without_mbarriers, ir.Call)
            return node

        return ir.rewrite(self.module, kernel, ir.DeviceEntry)


def _uses_mbarrier(call: ir.Call) -> bool:
    is_instruction = isinstance(call.op, PtxOp) and "mbarrier" in call.op.form.opcode
    return is_instruction or call.op is cuda.MBARRIER_WAIT


def _may_arrive(call: ir.Call) -> bool:
    return call.op is ir.ops.UNKNOWN and "protocol" in getattr(call.args[0], "value", "")


def model_of(
    engine: TvmEngine,
    module: Node,
    declared: Mapping[Node, Location],
    entry: str,
    loc: Location | None,
) -> Model:
    """`loc` is that of the function `entry`."""
    model, functions = Model(ir.IRModule(())), []
    for name, theirs in nodes.functions_of(module).items():
        if nodes.attribute(theirs, "global_symbol"):
            translator = Translator(engine, declared)
            own = loc if name == entry else nodes.definition(engine.statement_class, theirs)
            with deep_recursion(), few_collections():
                functions.append(translator.function(theirs, name, own))
            model.gaps += translator.gaps
            model.has_users_cuda |= translator.has_users_cuda
            model.odd_parameter = translator.odd_parameter if name == entry else model.odd_parameter
    model.module = ir.IRModule(tuple(functions), loc=loc)
    return model


def launches_of(engine: TvmEngine, split: Node, model: Model) -> ir.IRModule:
    entry, functions = model.module.entry, nodes.functions_of(split)
    translator = HostTranslator(engine, functions, entry)
    with deep_recursion():
        host = translator.function(functions[entry.name], entry.name, entry.loc)
    for gap in translator.gaps:
        raise error("not-supported", f"the simulator cannot run {gap.what}", gap.loc)
    return ir.IRModule((host, *translator.kernels.values()))
