"""`T.launch_thread`: a launch that is given one extent at a time."""

from typing import Any

from tirx import ir
from tirx.diagnostics import error, nearest
from tirx.script import registry
from tirx.script.ir_builder.builder import current_builder, emit, folded, splice
from tirx.script.ir_builder.frames import RegionFrame

_AXES = {
    f"{index}.{axis}": (what, at)
    for index, what in (("blockIdx", "grid"), ("threadIdx", "block"))
    for at, axis in enumerate("xyz")
}


class OpenRegion(RegionFrame):
    """A kernel whose extents are 1 until `T.launch_thread` gives them."""

    def __init__(self, launch: ir.LaunchConfig) -> None:
        super().__init__(launch)
        self.given: set[str] = set()

    def finish(self, body: ir.SeqStmt) -> None:
        if not self.given:
            message = "`launch` is a `T.cuda.LaunchConfig(grid=..., block=...)`"
            raise error(
                "bad-call", message, self.loc, help="or use `T.launch_thread` in the kernel"
            )
        super().finish(body)


class _ThreadFrame(OpenRegion):
    """Outside a kernel it starts one. Entering it gives the thread's or the block's index."""

    def __init__(self, tag: str, extent: ir.Expr) -> None:
        ones = (ir.as_expr(1),) * 3
        super().__init__(ir.LaunchConfig(ones, ones))
        self.tag, self.extent = tag, extent

    def __enter__(self) -> ir.Var:
        regions = [each for each in current_builder().frames if isinstance(each, RegionFrame)]
        self.kernel = regions[0] if regions else self
        what, axis = _AXES[self.tag]
        extents = list(getattr(self.kernel.launch, what))
        if isinstance(self.kernel, OpenRegion) and self.tag not in self.kernel.given:
            self.kernel.given.add(self.tag)
            extents[axis] = self.extent
        elif not ir.structural_equal(folded(extents[axis]), self.extent):
            message = f"`{self.tag}` already has the extent `{extents[axis]}` in this kernel"
            raise error("bad-call", message)
        launch = self.kernel.launch.replace(**{what: tuple(extents)})
        for region in (*regions, self):
            region.launch = launch
        super().__enter__()
        cuda = registry.registered["cuda"]
        index = (cuda.block_idx if what == "grid" else cuda.thread_idx)(self.tag[-1])
        ty = self.extent.dtype
        return emit(ir.Bind(ir.Var("", ty), ir.convert(index, ty))).var

    def finish(self, body: ir.SeqStmt) -> None:
        if self.kernel is self:
            super().finish(body)
        else:
            splice(body)


def launch_thread(thread_tag: str, extent: Any) -> RegionFrame:
    """Give a kernel one extent, such as that of "threadIdx.x", and get the index along it."""
    if str(thread_tag).startswith(("vthread", "cluster")):
        raise error("not-supported", f"`T.launch_thread` of `{thread_tag}` is not supported")
    if not isinstance(thread_tag, str) or thread_tag not in _AXES:
        hint = nearest(str(thread_tag), _AXES) or 'one is "threadIdx.x"'
        raise error("bad-call", f"`{thread_tag}` is not a thread axis", help=hint)
    size = folded(ir.as_expr(extent))
    if not (isinstance(size.ty, ir.DType) and size.ty.is_int and size.ty.lanes == 1):
        raise error("type-mismatch", f"an extent is an integer, not `{size}`")
    return _ThreadFrame(thread_tag, size)
