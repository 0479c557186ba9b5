from tirx import ir
from tirx.diagnostics import error
from tirx.transform.base import Pass, function_pass, remark


def binding(target: ir.Target) -> Pass:
    """The first pass of every compilation for `target`."""

    def bind_target(function: ir.Function) -> ir.Function:
        """Record the target, and check that it can run the program."""
        for node in ir.find(function, ir.DeviceEntry | ir.Launch | ir.Call):
            if isinstance(node, ir.DeviceEntry | ir.Launch) and target.kind == "cpu":
                hint = 'compile it for "cuda"; with no GPU it runs in the simulator'
                raise error("wrong-side", "the CPU cannot launch a kernel", node.loc, help=hint)
            if isinstance(node, ir.Call):
                node.op.check_target(node, target)
        if target.kind == "cuda":
            function = ir.rewrite(function, _serial, ir.For)
        return function.with_attr("target", str(target))

    return function_pass(bind_target)


def _serial(node: ir.Node) -> ir.Node:
    if isinstance(node, ir.For) and node.kind is ir.ForKind.PARALLEL:
        remark(node.loc, "`T.parallel` is for the CPU; here the loop is serial")
        return node.replace(kind=ir.ForKind.SERIAL)
    return node
