"""`T.cuda.tile.apply` and `T.cuda.tile.ewise`."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

from tirx import ir
from tirx.backend.cuda.ptx.form import Form, op_for
from tirx.backend.cuda.ptx.script import Path, literal_operand, text_of
from tirx.backend.cuda.thread_scope import ThreadScope
from tirx.diagnostics import error
from tirx.ir import VOID, Effect, Expr, ops, thread_scope
from tirx.ir.operators import as_condition
from tirx.ir.stmt import ends_in_jump
from tirx.script.ir_builder import storage
from tirx.script.ir_builder.builder import capture, current_builder, emit, folded, perform
from tirx.script.ir_builder.calls import callee
from tirx.script.ir_builder.frames import CaseFrame, RegionFrame
from tirx.script.ir_builder.views import as_tensor
from tirx.transform.dispatch_tiles import Surroundings, TileOp

_EFFECTS = Effect.PINNED | Effect.DEVICE | Effect.EXPANDS
_WARPS = ("warp", "warpgroup", "cta", "cluster")
_ANY = ("thread", *_WARPS)

# By the start of an opcode: its scopes, its pattern, and how many tensors it takes.
_FAMILIES: dict[str, tuple[tuple[str, ...], str, int]] = {
    "tcgen05.ld.": (("warpgroup",), "", 0),
    "tcgen05.st.": (("warpgroup",), "", 0),
    "tcgen05.": (("thread",), "", 0),
    "cp.async.bulk.": (("thread",), "", 0),
    "cp.reduce.async.bulk.": (("thread",), "", 0),
    "cp.async.c": (_ANY, "async_copy", 2),
    "ld.": (_ANY, "load_or_store", 2),
    "st.": (_ANY, "load_or_store", 2),
    "ldmatrix.": (_WARPS, "matrix_move", 2),
    "stmatrix.": (_WARPS, "matrix_move", 2),
    "mma.sync.": (_WARPS, "multiply", 4),
}


def supported_scopes(form: Form) -> tuple[thread_scope.ThreadScope, ...]:
    return tuple(map(ThreadScope, _family(form)[0]))


def _family(form: Form) -> tuple[tuple[str, ...], str, int]:
    for start, family in _FAMILIES.items():
        if form.opcode.startswith(start):
            return family
    count = sum(operand.slot.kind != "text" for operand in form.operands)
    is_plain = not form.touches_memory and count and form.operands[0].is_result
    return _ANY, "registers" if is_plain and ".sync" not in form.opcode else "", count


@dataclass(frozen=True, eq=False, repr=False)
class _CudaTileOp(TileOp):
    form: Form | None = field(kw_only=True)  # None for `ewise`

    def exists_on(self, arch: str) -> bool:
        return self.form is None or self.form.exists_on(arch)

    def check_target(self, call: ir.Call, target: ir.Target) -> None:
        if self.form:
            op_for(self.form, False).check_target(call, target)

    def dispatch(self, call: ir.Call, around: Surroundings) -> ir.SeqStmt:
        from tirx.backend.cuda.tile.exec_context import ExecContext  # these need NumPy
        from tirx.backend.cuda.tile.operands import Tiles

        context = ExecContext(around, call.loc)
        if not context.active.any():
            return ir.SeqStmt()

        def build() -> None:
            name = f"`{self.form.opcode if self.form else self}`"
            tiles = Tiles(name, context, context.group(self.scope))
            args = [_once(arg) for arg in call.args]
            _apply(tiles, self.form, args, self.keywords) if self.form else _ewise(tiles, *args)

        return capture(build, call.loc)[0]


def _once(arg: Expr) -> Expr:
    if not arg.CHILDREN:
        return arg
    return emit(ir.Bind(ir.Var("operand", arg.ty), arg)).var


def _apply(tiles: Any, form: Form, args: list[Expr], keywords: tuple[str, ...]) -> None:
    from tirx.backend.cuda.tile import patterns

    operands = args[: len(args) - len(keywords)]
    options = dict(zip(keywords, args[len(operands) :], strict=True))
    pred = options.pop("pred", None)
    if "chunk_bytes" in options:
        operands.append(options.pop("chunk_bytes"))

    def issue(*given: Expr) -> None:
        Path(form.opcode)(*given, *options.values(), pred=pred)

    getattr(patterns, _family(form)[1])(tiles, form, issue, *operands)


def _ewise(tiles: Any, function: Expr, dst: Expr, *inputs: Expr) -> None:
    tensors = [dst, *(each for each in inputs if isinstance(each, ir.Tensor))]
    shape = tiles.agree(*((t, tiles.repeats(t, tiles.group, (), "local")) for t in tensors))
    with tiles.each(shape) as at:
        values = (tiles.element(each, *tiles.group, *at) for each in inputs)
        result = ir.Call(ops.INVOKE, (function, *values), dst.dtype)
        storage.assign(tiles.element(dst, *tiles.group, *at), result)


@cache
def _operator(
    form: Form | None, scope: thread_scope.ThreadScope, keywords: tuple[str, ...]
) -> ir.Op:
    instruction = f"T.ptx{form.spelling}" if form else ""
    written = f'scope="{scope.local_name}"' * (scope.local_name != "thread")
    return _CudaTileOp(
        f"cuda.tile.{'apply' if form else 'ewise'}",
        _EFFECTS,
        keywords=keywords,
        fixed=(instruction, written),
        expanded_by="dispatch_tiles",
        scope=scope,
        form=form,
    )


def _resolved(what: str, scope: object, supported: tuple[str, ...]) -> thread_scope.ThreadScope:
    tag = ThreadScope("thread" if scope is None else scope)
    if tag.local_name not in supported:
        hint = "write " + " or ".join(f'`scope="{name}"`' for name in supported)
        raise error("thread-scope", f"{what} does not run at the {tag.local_name} scope", help=hint)
    return tag


def _surroundings() -> Surroundings:
    """Those of the statement that is being built."""
    builder, launch, conditions = current_builder(), None, list[Expr]()
    for frame in builder.frames:
        if isinstance(frame, RegionFrame):
            launch, conditions = frame.launch, []
        elif isinstance(frame, CaseFrame):
            conditions.append(
                frame.choice.condition if frame.side else ir.Not(frame.choice.condition)
            )
        guards = (s for s in frame.body if isinstance(s, ir.If) and ends_in_jump(s.then_case))
        conditions += [ir.Not(guard.condition) for guard in guards]
    return Surroundings(launch, tuple(conditions), {b.var: b.value for b in builder.bindings})


def _perform(op: ir.Op, args: list[Expr]) -> ir.Stmt:
    call = ir.Call(op, tuple(args), VOID)
    around = _surroundings()
    if around.launch:  # a trial, so that a wrong operand is found on its line at once
        assert isinstance(op, TileOp)
        op.dispatch(call, around)
    return perform(call)


def apply(
    instruction: Path,
    *operands: Any,
    scope: object = None,
    pred: Any = None,
    preserve_dst: bool = True,  # a false `pred` always leaves the destination as it was
    chunk_bytes: Any = None,
    src_size: Any = None,
    ignore_src: Any = None,
    cache_policy: Any = None,
    **others: Any,
) -> ir.Stmt:
    """Run a PTX instruction over tiles, whose axes are the group's, repeats, and its own."""
    from tirx.backend.cuda.ptx.lookup import forms

    if not isinstance(instruction, Path):
        raise error(
            "bad-call", '`apply` takes an instruction first, such as `T.ptx["ld.global.b32"]`'
        )
    candidates = forms(text_of(instruction))
    form = next((f for f in candidates if _family(f)[2] == len(operands)), candidates[0])
    supported, pattern, count = _family(form)
    tag = _resolved(f"`{form.opcode}`", scope, supported)
    if not pattern:
        hint = "write the instruction itself, with `T.ptx`"
        raise error("not-supported", f"`{form.opcode}` is not supported on tiles", help=hint)
    if others:
        raise error("bad-call", f"`{form.opcode}` on tiles has no option `{min(others)}`")
    if len(operands) != count:
        raise error("tile-operand", f"`{form.opcode}` takes {count} operands, not {len(operands)}")
    if (chunk_bytes is None) == (pattern == "async_copy"):
        raise error("bad-call", "`chunk_bytes=` goes with `cp.async`, which needs it")

    def operand(at: int, value: Any) -> Expr:
        if isinstance(value := as_tensor(value), Expr):
            return value
        return literal_operand(
            f"operand {at + 1} of `{form.opcode}`",
            form.operands[min(at, len(form.operands) - 1)],
            value,
        )

    conversions: dict[str, tuple[Any, Any]] = {
        "chunk_bytes": (chunk_bytes, lambda size: folded(ir.as_expr(size))),
        "src_size": (src_size, ir.UINT32),
        "ignore_src": (ignore_src, as_condition),
        "cache_policy": (cache_policy, ir.UINT64),
        "pred": (pred, as_condition),
    }
    options = {
        name: read(value) for name, (value, read) in conversions.items() if value is not None
    }
    args = [operand(at, value) for at, value in enumerate(operands)]
    return _perform(_operator(form, tag, tuple(options)), [*args, *options.values()])


def ewise(function: Any, dst: Any, *inputs: Any, scope: object = None) -> ir.Stmt:
    """Set each element of `dst` to `function` of the inputs' elements. A number stands for all."""
    tag, (name, definition) = _resolved("`ewise`", scope, _ANY), callee(function)
    types = [definition.returns, *(param.ty for param in definition.params)]
    if len(types) != 1 + len(inputs) or not all(
        isinstance(t, ir.DType) and t is not VOID for t in types
    ):
        message = f"`{definition.name}` has to take {len(inputs)} numbers, and return one"
        raise error("tile-operand", message, related=[(definition.loc, "defined here")])
    args: list[Expr] = [name]
    for given, dtype in zip(map(as_tensor, (dst, *inputs)), types, strict=True):
        if isinstance(given, ir.Tensor) and given.dtype is not dtype:
            message = f"`{given}` holds {given.dtype}, but `{definition.name}` has {dtype} there"
            raise error("tile-operand", message, related=[(definition.loc, "defined here")])
        args.append(given if isinstance(given, ir.Tensor) else ir.convert(given, dtype))
    return _perform(_operator(None, tag, ()), args)
