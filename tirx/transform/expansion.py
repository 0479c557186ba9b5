"""Replaces calls by statements, for the passes that do so. The order of evaluation is kept."""

from collections.abc import Callable, Sequence
from typing import Any

from tirx import ir
from tirx.ir import Effect, Expr, SeqStmt, Stmt
from tirx.ir.node import inherit_location
from tirx.ir.traversal import with_children

# The statements that a call stands for, and its value. Each argument may be used many times.
Expansion = Callable[[ir.Call], tuple[SeqStmt, Expr | None]]


def has_expandable(root: ir.Node) -> bool:
    return any(call.effects & Effect.EXPANDS for call in ir.find(root, ir.Call))


def _has(node: ir.Node, effect: int) -> bool:
    if isinstance(node, ir.LaunchConfig):
        return any(extent.effects & effect for extent in node.under)
    return isinstance(node, Expr) and bool(node.effects & effect)


def expand_calls(
    function: ir.Function, chosen: Callable[[ir.Op], bool], expansion: Expansion
) -> ir.Function:
    calls = ir.find(function, ir.Call)
    if not any(call.op.effects & Effect.EXPANDS and chosen(call.op) for call in calls):
        return function
    return checked(with_children(function, [_Expander(chosen, expansion).block(function.body)]))


def checked(function: ir.Function) -> ir.Function:
    """What a call stood for may be wrong where it now stands."""
    ir.verify(function)
    if target := function.target:
        for call in ir.find(function.body, ir.Call):
            call.op.check_target(call, target)
    return function


def scalar(name: str, dtype: ir.DType) -> ir.Tensor:
    return ir.Tensor(name, ir.TensorType((), dtype, "local"))


class Hoister:
    """Takes the calls that have `EFFECT` out of expressions. A subclass says what each becomes."""

    EFFECT: int

    def call(self, call: ir.Call, out: list[Stmt]) -> Any:
        """Its value, once the statements that this adds to `out` have run."""
        raise NotImplementedError

    def block(self, block: SeqStmt) -> SeqStmt:
        return with_children(block, [self.statement(stmt) for stmt in block.seq])

    def statement(self, stmt: Stmt) -> Stmt:
        before: list[Stmt] = []
        parts = ir.children(stmt)
        blocks = [self.block(part) for part in parts if isinstance(part, SeqStmt)]
        operands = parts[: len(parts) - len(blocks)]
        if isinstance(stmt, ir.TensorStore):  # as in Python, the value comes before the place
            value, *place = self.operands([stmt.value, *operands[:-1]], before)
            operands = [*place, value]
        else:
            operands = self.operands(operands, before)

        new: Stmt
        if isinstance(stmt, ir.Evaluate) and (
            operands[0] is None or (before and not operands[0].effects)
        ):
            new = SeqStmt()
        elif isinstance(stmt, ir.While) and before:
            leave = ir.If(ir.Not(operands[0]), SeqStmt((ir.Break(),)), SeqStmt())
            return inherit_location(
                ir.While(ir.as_expr(True), SeqStmt((*before, leave, *blocks))), stmt.loc
            )
        else:
            new = with_children(stmt, operands + blocks)
        return inherit_location(SeqStmt((*before, new)), stmt.loc) if before else new

    def operands(self, operands: Sequence[Any], out: list[Stmt]) -> list[Any]:
        done: list[Any] = []
        for operand in operands:
            own: list[Stmt] = []
            value = self.value(operand, own)
            if own:  # they may change what the earlier operands read
                done = [self.held(earlier, out) for earlier in done]
            out += own
            done.append(value)
        return done

    def held(self, value: Any, out: list[Stmt], name: str = "held") -> Any:
        if not isinstance(value, Expr) or not value.effects & Effect.PINNED:
            return value
        if isinstance(value, ir.AddressOf):  # an instruction's destination has to stay one
            return value.replace(indices=tuple(self.held(i, out) for i in value.indices))
        return self.named(value, out, name)

    def named(self, value: Expr, out: list[Stmt], name: str) -> ir.Var:
        out.append(bind := inherit_location(ir.Bind(ir.Var(name, value.ty), value), value.loc))
        return bind.var

    def value(self, node: Any, out: list[Stmt]) -> Any:
        if not _has(node, self.EFFECT):
            return node
        if isinstance(node, ir.Select | ir.And | ir.Or) and ir.children(node)[0].ty is ir.BOOL:
            return self.choice(node, out)
        node = with_children(node, self.operands(ir.children(node), out))
        return self.call(node, out) if isinstance(node, ir.Call) else node

    def choice(self, node: ir.Select | ir.And | ir.Or, out: list[Stmt]) -> Expr:
        """Only the chosen side's statements run."""
        first, *sides = ir.children(node)
        test, runs = self.value(first, out), [list[Stmt]() for _ in sides]
        sides = [self.value(side, run) for side, run in zip(sides, runs, strict=True)]
        if not any(runs):
            return with_children(node, [test, *sides])
        result = scalar("chosen", node.ty)
        cases = [
            SeqStmt((*run, ir.TensorStore(result, (), side)))
            for side, run in zip(sides, runs, strict=True)
        ]
        if not isinstance(node, ir.Select):
            decided = ir.TensorStore(result, (), ir.as_expr(isinstance(node, ir.Or)))
            cases.insert(isinstance(node, ir.And), SeqStmt((decided,)))
        out += [ir.AllocTensor(result), ir.If(test, *cases)]
        return inherit_location(result[()], node.loc)


class _Expander(Hoister):
    EFFECT = Effect.EXPANDS

    def __init__(self, chosen: Callable[[ir.Op], bool], expansion: Expansion) -> None:
        self.chosen, self.expansion = chosen, expansion

    def call(self, call: ir.Call, out: list[Stmt]) -> Any:
        if not self.chosen(call.op):
            return call
        args = tuple(
            self.named(arg, out, "operand") if _is_computed(arg) else arg for arg in call.args
        )
        body, result = self.expansion(call.replace(args=args))
        out.append(self.block(inherit_location(body, call.loc)))
        return None if result is None else self.value(inherit_location(result, call.loc), out)


def _is_computed(arg: Expr) -> bool:
    return bool(arg.CHILDREN) and not isinstance(arg, ir.TensorData)
