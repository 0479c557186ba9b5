"""Prints statements, functions and modules."""

from collections.abc import Iterator, Sequence

from tirx import ir
from tirx.ir import Node, SeqStmt, Stmt
from tirx.ir.dtype import TENSOR_MAP
from tirx.ir.equality import is_update
from tirx.printer.document import Doc, Printed, joined
from tirx.printer.expressions import ExprPrinter, call, literal, symbol
from tirx.printer.names import Names, identifier

_WIDTH = 100
_UPDATES = frozenset(("+", "-", "*", "/", "//", "%", "&", "|", "^", "<<", ">>"))


def _outside_names(function: ir.Function) -> Iterator[str]:
    """Those of helpers and of extensions, which a variable must not hide."""
    yield from (helper.name for helper in function.helpers)
    for stmt in ir.statements(function):
        for part in ir.children(stmt):
            if isinstance(part, ir.Expr) and part.effects & ir.Effect.EXPANDS:
                calls = ir.find(part, ir.Call)
                yield from (repr(each.op).partition(".")[0] for each in calls)


class Printer(ExprPrinter):
    def __init__(self) -> None:
        super().__init__()
        self.out = Printed([], [], [])
        self.indent = 0

    def line(self, node: Node | None, *parts: Doc | str) -> None:
        self.out.add_line(self.indent, Doc(parts, node), node.loc if node is not None else None)

    def any(self, node: Node) -> None:
        if not isinstance(node, ir.Function | ir.IRModule):
            # Out of its function, a scalar can only be recognised by its shape.
            tensors = (part for part in ir.free_vars(node) if isinstance(part, ir.Tensor))
            self.names.scalars.update(t for t in tensors if not t.shape and t.scope != "global")
        match node:
            case ir.IRModule():
                self.module(node)
            case ir.Function():
                for helper in node.helpers:
                    self.function(helper)
                    self.line(None)
                    self.line(None)
                self.function(node)
            case Stmt():
                with self.names.block(block := SeqStmt((node,)).seq):
                    self.statements(block)
            case ir.Expr():
                self.line(None, self.expr(node))
            case ir.TensorType():
                self.line(None, self.type(node))
            case ir.Layout():
                self.line(None, self.layout(node))
            case ir.LaunchConfig():
                self.line(None, self.launch(node).parts[1])

    def module(self, module: ir.IRModule, namespace: str = "T") -> None:
        self.line(None, f"@{namespace}.ir_module")
        self.line(None, "class Module:")
        self.siblings = "Module."
        self.indent += 4
        for position, function in enumerate(module.functions):
            if position:
                self.line(None)
            self.function(function)
        if not module.functions:
            self.line(None, "pass")
        self.indent -= 4

    def function(self, function: ir.Function) -> None:
        self.names = Names(_outside_names(function))
        with self.names.block(function.body.seq):
            self.head(function)
            self.statements(function.body.seq)
            self.indent -= 4

    def head(self, function: ir.Function) -> None:
        """All that comes before the statements, whose indentation it leaves in force."""
        sizes = function.dynamic_vars
        for var in (*function.params, *sizes):
            self.names.define(var)
        head: list[Doc | str] = [f"def {identifier(function.name)}"]
        if sizes:
            declared = (self.declared(v) if v.ty is not ir.INT32 else self.expr(v) for v in sizes)
            head += ["[", joined(declared), "]"]
        self.line(None, "@T.function" + "(private=True)" * function.is_private)
        self.definition(function, head, [self.declared(param) for param in function.params])
        self.indent += 4
        if attrs := {k: v for k, v in function.attrs.items() if k != "tirx.private"}:
            self.line(None, f"T.func_attr({literal(attrs)})")

    def definition(self, function: ir.Function, head: list[Doc | str], params: list[Doc]) -> None:
        end = "):" if function.returns is ir.VOID else f") -> T.{function.returns}:"
        whole = Doc([*head, "(", joined(params), end])
        trial = Printed([], [], [])
        trial.add_line(self.indent, whole, None)
        if len(trial.text) <= _WIDTH:
            self.line(function, whole)
            return
        self.line(function, *head, "(")
        for var, param in zip(function.params, params, strict=True):
            self.out.add_line(self.indent + 4, Doc([param, ","]), var.loc)
        self.line(None, end)

    def declared(self, var: ir.Var) -> Doc:
        return Doc([self.expr(var), ": ", self.type(var.ty)])

    def defined(self, var: ir.Var) -> Doc:
        return Doc([self.names.define(var)], var)

    def body(self, block: SeqStmt) -> None:
        self.indent += 4
        with self.names.block(block.seq):
            self.statements(block.seq)
        self.indent -= 4

    def statements(self, stmts: tuple[Stmt, ...]) -> None:
        if not stmts:
            self.line(None, "pass")
        position = 0
        while position < len(stmts):
            self.names.move_to(position)
            stmt, following = stmts[position], stmts[position + 1 : position + 2]
            position += 1
            if isinstance(stmt, ir.AllocTensor) and self.is_scalar(stmt):
                position += self.scalar(stmt, *following)
            elif isinstance(stmt, ir.DeviceEntry) and not following and stmt.body.seq:
                self.line(stmt, call("T.device_entry", [self.launch(stmt.launch)]))
                with self.names.block(stmt.body.seq):
                    self.statements(stmt.body.seq)
            else:
                self.statement(stmt)

    def is_scalar(self, alloc: ir.AllocTensor) -> bool:
        """Whether this allocates what the language calls a mutable scalar."""
        ty = alloc.tensor.ty
        return not (ty.shape or ty.align) and ty.scope in ("local", "shared") and ty.layout is None

    def scalar(self, alloc: ir.AllocTensor, following: Stmt | None = None) -> bool:
        """Declare a mutable scalar; true if `following` became its initial value."""
        tensor = alloc.tensor
        name = self.defined(tensor)
        self.names.scalars.add(tensor)
        if tensor.scope == "shared":
            self.line(alloc, name, f" = T.shared_scalar(T.{tensor.dtype})")
            return False
        if isinstance(following, ir.TensorStore) and following.tensor is tensor:
            uses = set(ir.free_vars(following.value))
            if not any(self.names[var] == self.names[tensor] for var in uses):
                value = self.beside(following.value, self.expr(following.value), tensor)
                self.line(alloc, Doc([name, f": T.{tensor.dtype} = ", value], following))
                return True
        self.line(alloc, name, f": T.{tensor.dtype}")
        return False

    def statement(self, stmt: Stmt) -> None:
        match stmt:
            case ir.Bind():
                value = self.expr(stmt.value)
                self.line(stmt, self.defined(stmt.var), " = ", value)
            case ir.AllocTensor(tensor=tensor):
                if tensor.dtype is TENSOR_MAP:
                    value = Doc([f'T.stack_alloca("{TENSOR_MAP}", 1)'])
                elif tensor.scope not in ("local", "shared"):
                    value = Doc(["T.alloc_tensor(ty_args=[", self.type(tensor.ty), "])"])
                else:
                    arguments = self.tensor_arguments(tensor.ty, tensor.scope)
                    value = call(f"T.alloc_{tensor.scope}", arguments)
                self.line(stmt, self.defined(tensor), " = ", value)
            case ir.DeclTensor(tensor=tensor):
                view = Doc(["ty_args=[", self.type(tensor.ty), "]"])
                match stmt.data:
                    case ir.Call(args=(address,)) if tensor.scope == "tmem":
                        value = call("T.cuda.decl_tmem", [self.expr(address), view])
                    case _:
                        value = call("T.decl_tensor", [self.expr(stmt.data), view])
                self.line(stmt, self.defined(tensor), " = ", value)
            case ir.TensorStore():
                self.store(stmt)
            case ir.Evaluate(value=value_):
                doc = self.expr(value_)
                self.line(stmt, doc if isinstance(value_, ir.Call) else call("T.evaluate", [doc]))
            case ir.If():
                self.branch(stmt)
            case ir.For():
                self.loop(stmt)
            case ir.While():
                self.line(stmt, "while ", self.expr(stmt.condition), ":")
                self.body(stmt.body)
            case ir.Return(value=ir.Expr() as result):
                self.line(stmt, "return ", self.expr(result))
            case ir.Jump():
                self.line(
                    stmt, "return 0" if isinstance(stmt, ir.Return) else type(stmt).__name__.lower()
                )
            case ir.AssertStmt(is_assumed=True):
                self.line(stmt, call("T.assume", [self.expr(stmt.condition)]))
            case ir.AssertStmt(values=(_, *_)):
                doc = self.text(stmt.message, stmt.values)
                self.line(stmt, "assert ", self.expr(stmt.condition), ", ", doc)
            case ir.AssertStmt():
                message = f", {literal(stmt.message)}" if stmt.message else ""
                self.line(stmt, "assert ", self.expr(stmt.condition), message)
            case ir.DeviceEntry():
                self.line(stmt, "with ", call("T.device_entry", [self.launch(stmt.launch)]), ":")
                self.body(stmt.body)
            case ir.Launch():
                args = [*map(self.expr, stmt.args), self.launch(stmt.launch)]
                self.line(stmt, call("T.launch", [f"Module.{identifier(stmt.kernel)}", *args]))
            case _:
                raise NotImplementedError(f"the printer does not know {type(stmt).__name__}")

    def store(self, store: ir.TensorStore) -> None:
        place = self.element(store.tensor, [self.expr(index) for index in store.indices], None)
        match store.value:
            case ir.Binary(a=old, b=b) as value if symbol(value) in _UPDATES and is_update(store):
                operand = self.beside(b, self.expr(b), old)
                self.line(store, Doc([self.expr(old), f" {symbol(value)}= ", operand], value))
            case value:
                self.line(store, place, " = ", self.beside(value, self.expr(value), store.tensor))

    def branch(self, stmt: ir.If) -> None:
        keyword = "if "
        while True:
            self.line(stmt, keyword, self.expr(stmt.condition), ":")
            self.body(stmt.then_case)
            match stmt.else_case.seq:
                case ():
                    return
                case (ir.If() as nested,):
                    stmt, keyword = nested, "elif "
                case _:
                    self.line(None, "else:")
                    self.body(stmt.else_case)
                    return

    def loop(self, loop: ir.For) -> None:
        args: list[Doc | str] = [self.expr(loop.end)]
        serial, stepped = loop.kind is ir.ForKind.SERIAL, not is_number(loop.step, 1)
        if stepped or not is_number(loop.begin, 0):
            args.insert(0, self.expr(loop.begin))
        if stepped:
            args.append(Doc(["" if serial else "step=", self.expr(loop.step)]))
        self.nest([loop], call("range" if serial else f"T.{loop.kind.value}", args), loop.body)

    def nest(self, loops: Sequence[ir.For], header: Doc, body: SeqStmt) -> None:
        with self.names.block(body.seq):
            targets = joined([self.defined(loop.var) for loop in loops])
            self.line(loops[0], "for ", targets, " in ", header, ":")
            self.indent += 4
            self.statements(body.seq)
            self.indent -= 4


def is_number(expr: ir.Expr, value: int) -> bool:
    return isinstance(expr, ir.IntImm) and expr.value == value
