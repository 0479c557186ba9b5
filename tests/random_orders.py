"""Seeded programs that mix reads with effects. Each is also plain Python, and so its own oracle."""

import random
import re
import textwrap
from types import SimpleNamespace

import numpy as np

SIZE = 4

# `add(A, i, v)` gives the old value: an atomic in a kernel, and a private function on the host.
_ADD = {
    True: "def add(A, i, v):\n    return T.cuda.atomic_add(A.ptr_to([i]), v)",
    False: """
@T.function(private=True)
def add(A: T.Tensor((4,), "int32"), i: T.int32, v: T.int32) -> T.int32:
    old = A[i]
    A[i] = old + v
    return old""",
}
_HELPERS = """
@T.inline
def put(A, i, v):
    A[i] = v
    return A[i ^ 1]

@T.inline
def twice(a, b):
    return b * 3 - a + b

@T.inline
def late(A, v, by=1):
    for _ in range(2):
        A[0] += by
        A[1] += v
    return v

@T.inline
def maybe(A, test, v):
    if test > 4:
        A[2] = v
    return test

@T.inline
def call(function, x):
    return function(x + 1) - function(x)

def second(a, b):
    return b

def keep(A, v):
    old = A[3]
    add(A, 3, v)
    return old + v

@T.meta_class
class State:
    def __init__(self):
        self.count = T.local_scalar("int32", 1)
        self.pair = [T.local_scalar("int32", 4), T.local_scalar("int32", 6)]

    @T.inline
    def step(self, by):
        self.count += by
        self.pair[0] += self.pair[1]
        return self.count
"""
_EXPRESSIONS = [
    *("({} + {})", "({} - {})", "add(A, {i}, {})", "put(A, {i}, {})", "A[{i}]", "twice({}, {})"),
    *("twice(b={}, a={})", "twice(*[{}, {}])", 'twice(**{{"b": {}, "a": {}}})', "late(A, {})"),
    *("late(A, {}, by={})", "maybe(A, {}, {})", "second({}, {})", "keep(A, {})", "bump({})"),
    *("state.step({})", "({} if {c} else {})", "({}, {})[0]", "[{}, {}][1]", "T.max({}, {})"),
    *("(lambda p, q: q - p + q)({}, {})", "(lambda p, q: p if q > 3 else 2)({}, {})"),
    *("sum([{} for _ in range(2)])", "sum([A[j] for j in range(2)] + [{}])"),
    *("call(lambda v: v + x + {}, {})", "(lambda p=x: {} + p)()"),
]
_CONTAINERS = [
    *("[{}, {}]", "({}, {})", "{{0: {}, 1: {}}}", "[A[j + 1] for j in range(2)]", "list(cells)"),
    *("(*cells,)", "cells", "state.pair", "state.pair[::-1]"),
]
_CONDITIONS = ["{} < {}", "({c} and {c})", "({c} or {c})", "(not {c})", "{} < {} <= {}"]
_STATEMENTS = [
    *("A[{i}] = {}", "A[{i}] += {}", "x = {}", "x += {}", "x, y = y, {}", "x = A[{i}] = {}"),
    *("A[{i}], y, A[{i}] = {}, {}, {}", "state.count = {}", "state.count -= {}", "{}"),
    *("cells[0] += {}", "cells[1], cells[0] = cells[0], {}", "second({}, state).count += {}"),
]


class Program:
    def __init__(self, seed, on_device):
        self.rng, self.count = random.Random(seed), 0
        self.leaves = ["x", "y", "A[0]", "A[1]", "A[2]", "A[3]", "state.count", "cells[0]"]
        body = textwrap.indent(self.block(2, 6), "    ")
        entry = "T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))" * on_device
        self.text = f"""{_ADD[on_device]}\n{_HELPERS}
@T.function
def program(A: T.Tensor(({SIZE},), "int32"), Out: T.Tensor((5,), "int32")):
    {entry}
    x: T.int32 = 2
    y = T.local_scalar("int32", 3)
    state = State()
    cells = [T.local_scalar("int32", j) for j in range(2)]

    @T.inline
    def bump(by):
        nonlocal x
        x += by
        return x

{body}
    Out[0], Out[1], Out[2], Out[3], Out[4] = x, y, state.count, cells[0], cells[1]
"""

    def inputs(self):
        return [np.array([5, 1, 7, 2], np.int32), np.zeros(5, np.int32)]

    def expected(self):
        def add(A, i, v):
            A[i] += v
            return A[i] - v

        def same(function=None, **_):
            return function or same

        def nothing(*_, **__):
            return None

        language = SimpleNamespace(
            **dict.fromkeys(("function", "inline", "meta_class"), same),
            **dict.fromkeys(("Tensor", "device_entry"), nothing),
            cuda=SimpleNamespace(LaunchConfig=nothing),
            local_scalar=lambda _, value: value,
            int32=int,
            max=max,
        )
        exec(self.text, names := {"T": language})
        names["add"] = add
        names["program"](*(args := [each.tolist() for each in self.inputs()]))
        return args

    def fill(self, template, depth):
        def part(hole):
            if hole[1] == "c":
                choices = _CONDITIONS if depth > 0 else _CONDITIONS[:1]
                return self.fill(self.rng.choice(choices), depth - 1)
            return self.number(depth) + " % 4" * (hole[1] == "i")

        text = re.sub(r"\{([ci]?)\}", part, template)
        return text.replace("{{", "{").replace("}}", "}")

    def number(self, depth):
        if depth <= 0 or self.rng.random() < 0.25:
            return self.rng.choice(self.leaves)
        return f"({self.fill(self.rng.choice(_EXPRESSIONS), depth - 1)} % 11)"

    def block(self, depth, length):
        outside = len(self.leaves)
        lines = [self.statement(depth) for _ in range(length)]
        del self.leaves[outside:]
        return "\n".join(lines)

    def statement(self, depth):
        self.count += 1
        name, choice = f"v{self.count}", self.rng.random()
        if choice < 0.25:
            kept = self.rng.choice(_CONTAINERS)
            line = self.fill(f"{name} = {kept}", self.rng.choice([0, 1, 2]))
            self.leaves += [f"{name}[{key}]" for key in (0, 1)] * 2
            return line
        if choice < 0.75 or not depth:
            return self.fill(self.rng.choice(_STATEMENTS), 2)
        head = self.rng.choice(
            [
                "if {c}:",
                f"for {name} in range({{}} % 3):",
                f"{name}: T.int32 = 0\nwhile {name} < 2 and {{c}}:\n    {name} += 1",
            ]
        )
        return f"{self.fill(head, 1)}\n{textwrap.indent(self.block(depth - 1, 3), '    ')}"
