"""Seeded random programs, each written twice: in TIRx, and in plain Python as its oracle."""

import math
import random
from typing import NamedTuple

import numpy as np

INTS = ["int32", "int32", "int32", "int64", "uint32", "uint8", "int16"]
FLOATS = ["float32", "float32", "float64", "float16"]
TYPES = sorted({*INTS, *FLOATS})
SPECIAL = [0.0, -0.0, 1.0, -1.5, 0.1, math.inf, -math.inf, math.nan, 1e-7, 60000.0]
ROWS, COLS = 6, 8


def wrap(dtype, value):
    info = np.iinfo(dtype)
    return (int(value) - info.min) % 2**info.bits + info.min


def convert(dtype, value):
    if dtype in FLOATS:
        return np.asarray(value).astype(dtype)[()]
    if isinstance(value, np.floating):
        info = np.iinfo(dtype)
        of_nan = 1 << info.bits - 1 if 64 in (info.bits, 8 * value.itemsize) else 0
        value = of_nan if np.isnan(value) else int(max(min(float(value), info.max), info.min))
    return wrap(dtype, value)


def extreme(pick, a, b):
    numbers = [x for x in (a, b) if x == x] or [a]
    return pick(numbers, key=lambda x: (x, math.copysign(1, x)))


def truncdiv(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


ORACLE = {"wrap": wrap, "convert": convert, "extreme": extreme, "truncdiv": truncdiv, "np": np}


class Code(NamedTuple):
    tirx: str
    python: str


def edge_values(dtype):
    info = np.iinfo(dtype)
    near = [0, 1, 2, 3, 4, 7, 8, 16, 100, -1, -2, -7, -8, info.min, info.min + 1, info.max]
    return [value for value in [*near, info.max - 1] if info.min <= value <= info.max]


class Expressions:
    def __init__(self, seed, names=()):
        self.rng = random.Random(seed)
        self.names = list(names)  # (name, dtype, is mutable)
        self.has_memory = False

    def constant(self, dtype, value=None):
        if dtype in FLOATS:
            value = self.rng.choice(SPECIAL)
            text = repr(value) if math.isfinite(value) else f'"{value}"'
            return Code(f"T.{dtype}({text})", f"np.{dtype}({text})")
        value = self.rng.choice(edge_values(dtype)) if value is None else value
        return Code(f"T.{dtype}({value})", f"({value})")

    def index(self, depth, extent):
        value = self.number(self.rng.choice(["int32", "int64"]), depth)
        return Code(f"{value.tirx} % {extent}", f"{value.python} % {extent}")

    def load(self, dtype, depth):
        row, col = self.index(depth, "n"), self.index(depth, COLS)
        place = f"in_{dtype}[{row.python}, {col.python}]"
        return Code(
            f"in_{dtype}[{row.tirx}, {col.tirx}]", place if dtype in FLOATS else f"int({place})"
        )

    def number(self, dtype, depth):
        choice = self.rng.random()
        if depth <= 0 or choice < 0.1:
            names = [name for name, of, _ in self.names if of == dtype]
            if names and self.rng.random() < 0.75:
                return Code(name := self.rng.choice(names), name)
            return self.constant(dtype)
        if choice < 0.22 and self.has_memory:
            return self.load(dtype, depth - 1)
        if choice < 0.32:
            value = self.number(self.rng.choice(INTS + FLOATS * self.has_memory), depth - 1)
            # A constant converted on the spot has to fit, so the cast is spelt as a node.
            return Code(f'T.Cast("{dtype}", {value.tirx})', f'convert("{dtype}", {value.python})')
        a, b = self.number(dtype, depth - 1), self.number(dtype, depth - 1)
        if choice < 0.38:
            test = self.condition(depth - 1)
            return Code(*(f"({x} if {c} else {y})" for x, c, y in zip(a, test, b, strict=True)))
        if choice < 0.46:
            pick = self.rng.choice(["min", "max"])
            return Code(f"T.{pick}({a.tirx}, {b.tirx})", f"extreme({pick}, {a.python}, {b.python})")
        return self.float_op(a, b) if dtype in FLOATS else self.integer_op(dtype, a, b)

    def float_op(self, a, b):
        op = self.rng.choice(["+", "-", "*", "/", "-{}", "abs({})", "floor", "sqrt"])
        if op.isalpha():
            return Code(f"T.{op}({a.tirx})", f"np.{op}({a.python})")
        if "{}" in op:
            return Code(*(f"({op.format(x)})" for x in a))
        return Code(*(f"({x} {op} {y})" for x, y in zip(a, b, strict=True)))

    def integer_op(self, dtype, a, b):
        op = self.rng.choice("+ + + - - * * // // % % & | ^ << >> neg ~ truncdiv truncmod".split())
        if op in ("<<", ">>"):
            b = self.constant(dtype, self.rng.choice([0, 1, 2, 5, np.iinfo(dtype).bits - 1]))
        elif op in ("//", "%", "truncdiv", "truncmod"):
            if self.rng.random() < 0.7:
                b = self.constant(dtype, self.rng.choice([v for v in edge_values(dtype) if v]))
            else:
                b = Code(f"({b.tirx} | 1)", f"({b.python} | 1)")
        elif op == "*" and self.rng.random() < 0.7:
            b = self.constant(dtype, self.rng.choice([2, 3, 4, 8, 16]))
        if op == "truncdiv":
            code = f"T.truncdiv({a.tirx}, {b.tirx})", f"truncdiv({a.python}, {b.python})"
        elif op == "truncmod":
            rest = f"(lambda a, b: a - truncdiv(a, b) * b)({a.python}, {b.python})"
            code = f"T.truncmod({a.tirx}, {b.tirx})", rest
        elif op in ("neg", "~"):
            code = [f"({op.replace('neg', '-')}{x})" for x in a]
        else:
            code = [f"({x} {op} {y})" for x, y in zip(a, b, strict=True)]
        return Code(code[0], f'wrap("{dtype}", {code[1]})')

    def condition(self, depth):
        choice = self.rng.random()
        if depth > 0 and choice < 0.3:
            op, a, b = self.rng.choice(["and", "or"]), *(self.condition(depth - 1) for _ in "ab")
            return Code(*(f"({x} {op} {y})" for x, y in zip(a, b, strict=True)))
        if depth > 0 and choice < 0.4:
            return Code(*(f"(not {x})" for x in self.condition(depth - 1)))
        dtype = self.rng.choice(INTS + FLOATS * self.has_memory)
        op = self.rng.choice(["<", "<=", ">", ">=", "==", "!="])
        a, b = self.number(dtype, depth), self.number(dtype, depth - 1)
        return Code(*(f"({x} {op} {y})" for x, y in zip(a, b, strict=True)))


class Program(Expressions):
    """Row `t` of each output belongs to thread or iteration `t`, so there are no races."""

    def __init__(self, seed, on_device):
        super().__init__(seed, [("t", "int32", False), ("s", "int32", False)])
        self.has_memory, self.count = True, 0
        self.lines = []
        self.block(2, 3, in_loop=False, length=9)
        tensors = [
            f'{side}_{ty}: T.Tensor((n, {COLS}), "{ty}")' for side in ("in", "out") for ty in TYPES
        ]
        start = "    for t in T.parallel(n):\n"
        if on_device:
            start = (
                "    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(n, 4), block=4))\n"
                '    t = T.cuda.block_idx("x") * 4 + T.cuda.thread_idx("x")\n'
                "    if t < n:\n"
            )
        self.tirx = (
            f"@T.function\ndef program[n]({', '.join(tensors)}, s: T.int32):\n"
            '    T.func_attr({"tirx.noalias": True})\n'
            + start
            + "".join(line.tirx for line in self.lines)
        )
        params = ", ".join(tensor.split(":")[0] for tensor in tensors)
        self.python = f"def program({params}, s, n={ROWS}):\n    for t in range(n):\n" + "".join(
            line.python for line in self.lines
        )

    def inputs(self):
        rng = np.random.default_rng(len(self.tirx))
        pools = [SPECIAL if ty in FLOATS else edge_values(ty) for ty in TYPES]
        given = [
            rng.choice(np.array(pool, ty), (ROWS, COLS))
            for pool, ty in zip(pools, TYPES, strict=True)
        ]
        return [*given, *map(np.zeros_like, given), int(rng.choice(edge_values("int32")))]

    def expected(self):
        names, args = dict(ORACLE), self.inputs()
        exec(self.python, names)
        with np.errstate(all="ignore"):
            names["program"](*args)
        return args

    def line(self, indent, tirx, python=None):
        self.lines.append(Code(*("    " * indent + text + "\n" for text in (tirx, python or tirx))))

    def fresh(self, dtype, mutable=False):
        self.count += 1
        self.names.append((f"v{self.count}", dtype, mutable))
        return self.names[-1][0]

    def block(self, indent, depth, in_loop, length=None):
        outside = len(self.names)
        for _ in range(length or self.rng.randint(1, 3)):
            self.statement(indent, depth, in_loop)
        self.store(indent)
        del self.names[outside:]

    def store(self, indent):
        dtype = self.rng.choice([of for _, of, _ in self.names[-3:]] + INTS[:1] + FLOATS[:1])
        col, value = self.index(1, COLS), self.number(dtype, 2)
        self.line(indent, *(f"out_{dtype}[t, {c}] = {v}" for c, v in zip(col, value, strict=True)))

    def statement(self, indent, depth, in_loop):
        kinds = ["bind", "bind", "scalar", "update", "store", "swap", "array", "vector"]
        kind = self.rng.choice(
            kinds + ["if", "for", "for", "while"] * bool(depth) + ["jump"] * in_loop
        )
        dtype = self.rng.choice(INTS + FLOATS)
        value = self.number(dtype, 3)
        mutable = [name for name, of, is_mutable in self.names if is_mutable and of == dtype]
        if kind in ("bind", "scalar"):
            name = self.fresh(dtype, kind == "scalar")
            annotation = f": T.{dtype}" * (kind == "scalar")
            self.line(indent, f"{name}{annotation} = {value.tirx}", f"{name} = {value.python}")
        elif kind == "update" and mutable:
            name = self.rng.choice(mutable)
            total = f'convert("{dtype}", {name} + {value.python})'
            self.line(indent, f"{name} += {value.tirx}", f"{name} = {total}")
        elif kind == "swap" and len(mutable) > 1:
            a, b = self.rng.sample(mutable, 2)
            self.line(indent, f"{a}, {b} = {b}, {a}")
        elif kind == "array":
            self.array(indent, dtype)
        elif kind == "vector":
            self.vector(indent, dtype)
        elif kind in ("if", "jump"):
            self.line(indent, *(f"if {test}:" for test in self.condition(2)))
            if kind == "jump":
                self.line(indent + 1, self.rng.choice(["break", "continue"]))
                return
            self.block(indent + 1, depth - 1, in_loop)
            if self.rng.random() < 0.5:
                self.line(indent, "else:")
                self.block(indent + 1, depth - 1, in_loop)
        elif kind == "for":
            self.loop(indent, depth)
        elif kind == "while":
            name = self.fresh("int32")  # not offered as mutable, so the loop ends
            self.line(indent, f"{name}: T.int32 = 0", f"{name} = 0")
            self.line(indent, f"while {name} < t % 3 + 1:")
            self.line(indent + 1, f"{name} += 1")
            self.block(indent + 1, depth - 1, in_loop=True)
        else:
            self.store(indent)

    def loop(self, indent, depth):
        step = self.rng.choice([1, 1, 2, -1, -3])
        edge = 2**31 - 4
        bounds = [(0, 3), (-2, 2), (3, -1), (edge, edge + 3), (-edge, -edge - 4), ("t", "t + 2")]
        bounds += [("t % 3", "n % 4"), ("T.int64(0)", 3), (0, "int(out_uint8[t, 0]) % 3")]
        start, stop = self.rng.choice(bounds)
        step = self.rng.choice([step, step, step, "t % 2 * 2 - 1"])
        text = f"({start}, {stop}, {step}):"
        name = self.fresh("int64" if "int64" in text else "int32")
        loop = self.rng.choice(["range", "T.unroll"])
        self.line(
            indent,
            f"for {name} in {loop}{text.replace('int(', '(')}",
            f"for {name} in range{text.replace('T.int64', 'int')}",
        )
        self.block(indent + 1, depth - 1, in_loop=True)
        self.names.pop()

    def array(self, indent, dtype):
        self.count += 1
        array, layout = (
            f"a{self.count}",
            self.rng.choice(["None", "T.TileLayout(T.S[(2, 2):(1, 3)] + 1)"]),
        )
        self.line(
            indent,
            f'{array} = T.alloc_local((2, 2), "{dtype}", layout={layout})',
            f"{array} = {{}}",
        )
        for place in ("0, 0", "0, 1", "1, 0", "1, 1"):
            self.line(indent, *(f"{array}[{place}] = {value}" for value in self.number(dtype, 1)))
        row, col = self.index(1, 2), self.index(1, 2)
        name = self.fresh(dtype)
        self.line(indent, *(f"{name} = {array}[{r}, {c}]" for r, c in zip(row, col, strict=True)))

    def vector(self, indent, dtype):
        lanes, to, source = self.rng.choice([2, 3, 4]), *(self.rng.choice([0, 1, 4]) for _ in "ab")
        lane = self.fresh("int32")
        self.line(indent, f"for {lane} in T.vectorized({lanes}):", f"for {lane} in range({lanes}):")
        old = f"{self.rng.choice(['in', 'in', 'out'])}_{dtype}[t, {source} + {lane}]"
        name = self.fresh(dtype)
        self.line(indent + 1, f"{name} = {old}", f'{name} = convert("{dtype}", {old})')
        value = self.number(dtype, 2)
        self.line(indent + 1, *(f"out_{dtype}[t, {lane} + {to}] = {each}" for each in value))
        del self.names[-2:]
