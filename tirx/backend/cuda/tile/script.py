"""`T.cuda.tile.apply` and `T.cuda.tile.ewise`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from tirx import ir
from tirx.backend.cuda.ptx.form import Form, op_for
from tirx.backend.cuda.ptx.script import Path, literal_operand, text_of
from tirx.backend.cuda.thread_scope import ThreadScope
from tirx.backend.cuda.tile import options
from tirx.diagnostics import error
from tirx.ir import VOID, Effect, Expr, ops, thread_scope
from tirx.ir.node import defined_vars
from tirx.ir.stmt import ends_in_jump
from tirx.printer.expressions import literal
from tirx.script.ir_builder import storage
from tirx.script.ir_builder.builder import capture, current_builder, emit, perform
from tirx.script.ir_builder.calls import callee
from tirx.script.ir_builder.frames import CaseFrame, RegionFrame
from tirx.script.ir_builder.views import as_tensor
from tirx.transform.dispatch_tiles import Surroundings, TileOp

_EFFECTS = Effect.PINNED | Effect.DEVICE | Effect.EXPANDS
_WARPS = ("warp", "warpgroup", "cta", "cluster")
_ANY = ("thread", *_WARPS)


class _Family(NamedTuple):
    scopes: tuple[str, ...]
    pattern: str = ""  # as "module.function", which is imported on first use
    operands: int = 2


_ONE, _BY_WARPS = ("thread",), ("warpgroup", "warp", "cta")
# By the start of an opcode.
_FAMILIES = {
    "tcgen05.ld.sync": _Family(_BY_WARPS, "tensor_memory.load_or_store"),
    "tcgen05.st.": _Family(_BY_WARPS, "tensor_memory.load_or_store"),
    "tcgen05.ld.": _Family(_BY_WARPS),
    "tcgen05.cp.": _Family(_ONE, "tensor_memory.copy"),
    "tcgen05.mma.": _Family(_ONE, "products.tensor_memory_product", 3),
    "tcgen05.": _Family(_ONE),
    "wgmma.mma_async.": _Family(("warpgroup",), "products.warpgroup_product", 3),
    "cp.async.bulk.tensor.": _Family(_ONE, "bulk_copies.boxes"),
    "cp.reduce.async.bulk.tensor.": _Family(_ONE, "bulk_copies.boxes"),
    "cp.async.bulk.": _Family(_ONE, "bulk_copies.chunks"),
    "cp.reduce.async.bulk.": _Family(_ONE, "bulk_copies.chunks"),
    "cp.async.c": _Family(_ANY, "patterns.async_copy"),
    "ld.": _Family(_ANY, "patterns.load_or_store"),
    "st.": _Family(_ANY, "patterns.load_or_store"),
    "ldmatrix.": _Family(_WARPS, "patterns.matrix_move"),
    "stmatrix.": _Family(_WARPS, "patterns.matrix_move"),
    "mma.sync.": _Family(_WARPS, "patterns.multiply", 4),
}


def _family(form: Form) -> _Family:
    found = next((each for start, each in _FAMILIES.items() if form.opcode.startswith(start)), None)
    if found is None:
        count = sum(operand.slot.kind != "text" for operand in form.operands)
        is_plain = not form.touches_memory and count and form.operands[0].is_result
        return _Family(
            _ANY, "patterns.registers" if is_plain and ".sync" not in form.opcode else "", count
        )
    is_copy = "from" in form.modifiers and "to" in form.modifiers
    if "sp" in form.opcode.split(".") or (found.pattern.startswith("bulk") and not is_copy):
        return found._replace(pattern="")
    more = 2 * ("block_scale" in form.tokens) + ("16x32bx2" in form.tokens)
    return found._replace(operands=found.operands + more)


def _pattern(form: Form) -> Callable[..., None]:
    module, _, name = _family(form).pattern.partition(".")
    pattern: Callable[..., None] = getattr(import_module(f"{__package__}.{module}"), name)
    return pattern


@dataclass(frozen=True, eq=False, repr=False)
class _CudaTileOp(TileOp):
    form: Form | None = field(kw_only=True)  # None for `ewise`
    constants: options.Constants = field(kw_only=True)

    def exists_on(self, arch: str) -> bool:
        return self.form is None or self.form.exists_on(arch)

    def is_new_since(self, arch: str) -> bool:
        return self.form is not None and op_for(self.form, False).is_new_since(arch)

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
            count = len(call.args) - len(self.keywords)
            args = [*map(_once, ("operand",) * count + self.keywords, call.args)]
            if self.form:
                given = dict(zip(self.keywords, args[count:], strict=True))
                _apply(tiles, self.form, args[:count], given | dict(self.constants))
            else:
                _ewise(tiles, *args)

        return _without_unused(capture(build, call.loc)[0])


def _without_unused(body: ir.SeqStmt) -> ir.SeqStmt:
    """The names and views that only served to find the operands would clutter the stage."""
    kept: list[ir.Stmt] = []
    used: set[ir.Node] = set()
    for stmt in reversed(body.seq):
        is_idle = isinstance(stmt, ir.DeclTensor) or (
            isinstance(stmt, ir.Bind) and not stmt.value.effects & Effect.PINNED
        )
        if not is_idle or not used.isdisjoint(defined_vars(stmt)):
            kept.append(stmt)
            used.update(ir.find(stmt, ir.Var))
            for var in defined_vars(stmt):
                used.update(ir.free_vars(var.ty) if isinstance(var, ir.Tensor) else ())
    return body.replace(seq=tuple(reversed(kept)))


def _once(name: str, arg: Expr) -> Any:
    if isinstance(arg, ir.Call) and arg.op is options.TUPLE:
        return [_once(name.removesuffix("s"), each) for each in arg.args]
    is_simple = not arg.CHILDREN or (isinstance(arg, ir.AddressOf) and not arg.effects)
    return arg if is_simple else emit(ir.Bind(ir.Var(name, arg.ty), arg)).var


def _apply(tiles: Any, form: Form, operands: list[Expr], given: dict[str, Any]) -> None:
    pred = given.pop("pred", None)
    last = [given.pop(name) for name in options.LAST_OPERANDS if name in given]

    def issue(*first: Expr) -> None:
        Path(form.opcode)(*first, *last, pred=pred)

    _pattern(form)(tiles, form, issue, *operands, **given)


def _ewise(tiles: Any, function: Expr, dst: Expr, *inputs: Expr) -> None:
    tensors = [dst, *(each for each in inputs if isinstance(each, ir.Tensor))]
    shape = tiles.agree(*((t, tiles.repeats(t, tiles.group, (), "local")) for t in tensors))
    with tiles.each(shape) as at:
        values = (tiles.element(each, *tiles.group, *at) for each in inputs)
        result = ir.Call(ops.INVOKE, (function, *values), dst.dtype)
        storage.assign(tiles.element(dst, *tiles.group, *at), result)


@cache
def _operator(
    form: Form | None,
    scope: thread_scope.ThreadScope,
    keywords: tuple[str, ...] = (),
    constants: options.Constants = (),
) -> ir.Op:
    written = [f"{name}={literal(value)}" for name, value in constants]
    if scope.local_name != "thread":
        written.append(f'scope="{scope.local_name}"')
    return _CudaTileOp(
        f"cuda.tile.{'apply' if form else 'ewise'}",
        _EFFECTS,
        keywords=keywords,
        fixed=(f"T.ptx{form.spelling}" if form else "", ", ".join(written)),
        expanded_by="dispatch_tiles",
        scope=scope,
        form=form,
        constants=constants,
    )


def _resolved(what: str, scope: object, supported: tuple[str, ...]) -> thread_scope.ThreadScope:
    tag = ThreadScope("thread" if scope is None else scope)
    if tag.local_name not in supported:
        hint = "write " + " or ".join(f'`scope="{name}"`' for name in supported)
        raise error("thread-scope", f"{what} does not run at the {tag.local_name} scope", help=hint)
    return tag


def _surroundings() -> Surroundings:
    """Those of the statement that is being built."""
    builder = current_builder()
    around = Surroundings(None, bindings={each.var: each.value for each in builder.bindings})
    for frame in builder.frames:
        tests = [*around.conditions]
        if isinstance(frame, RegionFrame):
            around, tests = replace(around, launch=frame.launch, before_launch=[]), []
        elif isinstance(frame, CaseFrame):
            tests.append(frame.choice.condition if frame.side else ir.Not(frame.choice.condition))
        for stmt in frame.body:
            around.note(stmt)
            if isinstance(stmt, ir.If) and ends_in_jump(stmt.then_case):
                tests.append(ir.Not(stmt.condition))
        around = replace(around, conditions=tuple(tests))
    return around


def _perform(op: ir.Op, args: list[Expr]) -> ir.Stmt:
    call = ir.Call(op, tuple(args), VOID)
    around = _surroundings()
    if around.launch:  # a trial, so that a wrong operand is found on its line at once
        assert isinstance(op, TileOp)
        op.dispatch(call, around)
    return perform(call)


def apply(instruction: Path, *operands: Any, scope: object = None, **given: Any) -> ir.Stmt:
    """Run a PTX instruction over tiles, whose axes are the group's, repeats, and its own."""
    from tirx.backend.cuda.ptx.lookup import forms

    if not isinstance(instruction, Path):
        raise error(
            "bad-call", '`apply` takes an instruction first, such as `T.ptx["ld.global.b32"]`'
        )
    candidates = forms(text_of(instruction))
    form = next((f for f in candidates if _family(f).operands == len(operands)), candidates[0])
    supported, pattern, count = _family(form)
    tag = _resolved(f"`{form.opcode}`", scope, supported)
    if not pattern:
        hint = "write the instruction itself, with `T.ptx`"
        raise error("not-supported", f"`{form.opcode}` is not supported on tiles", help=hint)
    if len(operands) != count:
        raise error("tile-operand", f"`{form.opcode}` takes {count} operands, not {len(operands)}")

    def operand(at: int, value: Any) -> Expr:
        if isinstance(value := as_tensor(value), Expr):
            return value
        return literal_operand(
            f"operand {at + 1} of `{form.opcode}`",
            form.operands[min(at, len(form.operands) - 1)],
            value,
        )

    args = [operand(at, value) for at, value in enumerate(operands)]
    values, constants = options.read(form, _pattern(form), given)
    return _perform(_operator(form, tag, tuple(values), constants), [*args, *values.values()])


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
    return _perform(_operator(None, tag), args)
