"""Random files for GT4Py. Run as a script with the real one, it saves what that gives for each.

`python tests/random_stencils.py FOLDER FIRST LAST` writes `case_N.py` and `case_N.npz` there.
"""

import random
import runpy
import sys
from pathlib import Path

import numpy as np

HEAD = """\
import numpy as np

import gt4py.storage as gt_storage
from gt4py.cartesian import gtscript
from gt4py.cartesian.gtscript import *


@gtscript.function
def slope(x, scale=0.5):
    ahead = x[1, 0, 0] - x
    return scale * ahead


@gtscript.function
def ordered(x, y):
    return min(x, y), max(x, y)


def definition(
    a: Field[float],
    b: Field[float],
    single: Field[np.float32],
    n: Field[np.int32],
    back: Field[int],
    plane: Field[IJ, float],
    column: Field[K, float],
    vector: Field[IJK, (float, (3,))],
    table: gtscript.GlobalTable[(float, (3, 2))],
    out: Field[float],
    other: Field[float],
    count: Field[int],
    total: Field[IJ, float],
    *,
    weight: float,
    down: int,
):
    from __externals__ import HALF
"""
TAIL = '''

kernel = gtscript.stencil("numpy", definition, externals={{"HALF": 0.5}}, format_source=False)
CALL = {call}


def arguments():
    """`n`, `back` and `down` are from -2 to 0, so an origin of 2 along K is enough."""
    rng, shape = np.random.default_rng({seed}), {shape}
    made = {{name: rng.uniform(-2, 2, shape) for name in ("a", "b", "out", "other")}}
    made |= {{name: rng.uniform(-2, 2, shape[:2]) for name in ("plane", "total")}}
    made["single"] = rng.uniform(-2, 2, shape).astype("float32")
    made["n"] = rng.integers(-2, 1, shape, "int32")
    made["back"] = rng.integers(-2, 1, shape)
    made["count"] = rng.integers(0, 5, shape)
    made["column"], made["table"] = rng.random(shape[2]), rng.random((3, 2))
    made["vector"] = rng.random((*shape, 3))
    made = {{name: gt_storage.from_array(x, None, backend="numpy") for name, x in made.items()}}
    return made | {{"weight": rng.uniform(-1, 1), "down": -1}}
'''
MARGIN = 12
ANYWHERE = "sin cos atan tanh asinh erf erfc cbrt abs floor ceil trunc round round_away_from_zero"
POSITIVE = "sqrt log log10 gamma"
ORDERS = {  # the intervals, each with the K offset that stays among the levels
    "PARALLEL": [("0, 1", 1), ("1, -1", -1), ("-1, None", -1)],
    "FORWARD": [("0, 2", 0), ("2, None", -1)],
    "BACKWARD": [("-1, None", 0), ("0, -1", 1)],
}


class RandomStencil:
    """It reads only what has been written, and keeps to what GT4Py's NumPy backend gets right.

    That tests a `while` again before each of its statements, so each loop here counts last.
    In a sweep it cannot take a scalar as an offset, and it may not carry a temporary's halo from
    one level to the next if the temporary is changed after another has read it.
    """

    def __init__(self, seed):
        self.rng, self.seed, self.lines = random.Random(seed), seed, []
        self.finished = []  # temporaries of earlier computations, which have every level
        self.serial = 0
        for _ in range(self.rng.randint(1, 3)):
            self.computation(self.rng.choice(["PARALLEL", *ORDERS]))
        self.lines.append("with computation(PARALLEL), interval(...):")
        reads = (f"{name}[{self.sideways()}, 0]" for name in self.finished)
        self.lines.append(f"    out += HALF - {' - '.join(reads)}")

    def text(self):
        size = [self.rng.randint(4, 6) for _ in "IJK"]
        call = {"origin": (MARGIN, MARGIN, 2), "domain": tuple(size)}
        shape = size[0] + 2 * MARGIN, size[1] + 2 * MARGIN, size[2] + 4
        if self.chance(0.4):
            del call["domain"]
            shape = tuple(n - MARGIN // 2 for n in shape[:2]) + shape[2:]
        body = "".join(f"    {line}\n" for line in self.lines)
        return HEAD + body + TAIL.format(call=call, seed=self.seed, shape=shape)

    def chance(self, probability):
        return self.rng.random() < probability

    def fresh(self, stem):
        self.serial += 1
        return f"{stem}{self.serial}"

    def sideways(self):
        return ", ".join(str(self.rng.choice([0, 0, -1, 1])) for _ in "IJ")

    def computation(self, order):
        self.order, names = order, [self.fresh("t") for _ in range(self.rng.randint(1, 2))]
        self.lines.append(f"with computation({order}):")
        intervals = ORDERS[order] if self.chance(0.6) else [("...", 0)]
        for bounds, self.k in intervals:
            self.lines.append(f"    with interval({bounds}):")
            self.own, self.in_region = [], False
            for name in names:
                earlier = f" + 0.5 * {name}[0, 0, {self.k}]" * bool(self.k and order != "PARALLEL")
                self.lines.append(f"        {name} = 1.0 * {self.expression(2)}{earlier}")
                self.own.append(name)
            for _ in range(self.rng.randint(1, 3)):
                is_carried = self.k and order != "PARALLEL" and len(names) > 1
                self.statement(2, ["out", "other"] if is_carried or self.chance(0.5) else self.own)
            if order != "PARALLEL" and self.chance(0.5):
                self.lines.append(f"        total = 0.5 * total + {self.expression(1)}")
            if order != "PARALLEL" and self.chance(0.3):
                offset = self.rng.choice([-1, 1, "back"])
                self.lines.append(f"        other[0, 0, {offset}] = {self.expression(1)}")
        self.finished += names

    def statement(self, depth, targets):
        """A block writes either temporaries or arguments, since all of it has one extent."""
        pad, kind = "    " * depth, self.rng.random() if depth < 5 else 1
        if kind < 0.2:
            self.lines.append(f"{pad}if {self.test()}:")
            self.body(depth + 1, targets)
            if self.chance(0.5):
                self.lines.append(f"{pad}else:")
                self.body(depth + 1, targets)
        elif kind < 0.35 and not self.in_region:
            counter = self.fresh("rounds")
            self.lines += [
                f"{pad}{counter} = n",
                f"{pad}while {counter} < {self.rng.randint(0, 1)}:",
            ]
            self.body(depth + 1, targets)
            self.lines.append(f"{pad}    {counter} = {counter} + 1")
        elif kind < 0.55 and depth == 2:
            regions = (
                f"region[{self.span('I')}, {self.span('J')}]" for _ in range(self.rng.randint(1, 2))
            )
            self.lines.append(f"{pad}with horizontal({', '.join(regions)}):")
            self.in_region = True
            self.body(depth + 1, targets)
            self.in_region = False
        elif kind < 0.65 and "out" in targets:
            self.lines.append(f"{pad}count = {self.integer()} + int(2.9 * sin({self.read()}))")
        elif kind < 0.7 and len(targets) == 2:
            self.lines.append(f"{pad}{', '.join(targets)} = ordered({targets[0]}, {self.read()})")
        else:
            operator = self.rng.choice(["=", "+=", "-="])
            self.lines.append(f"{pad}{self.rng.choice(targets)} {operator} {self.expression(2)}")

    def body(self, depth, targets):
        for _ in range(self.rng.randint(1, 2)):
            self.statement(depth, targets)

    def span(self, axis):
        low, high = (
            f"{axis}[0] + {self.rng.randint(0, 1)}",
            f"{axis}[-1] - {self.rng.randint(0, 1)}",
        )
        spans = [":", ":", low, high, f":{low}", f"{high}:", f"{low}:{high}", f"{axis}[0] - 1"]
        return self.rng.choice(spans)

    def test(self):
        first = f"{self.read()} {self.rng.choice(['<', '>='])} 0.3"
        rest = ["", "", " and n != 0", " or not b > 0.1", " and weight > 0"]
        return "weight < 0" if self.chance(0.1) else first + self.rng.choice(rest)

    def integer(self):
        return self.rng.choice(["n", "n ** 2", "(n - 5) % 3", "abs(n) * down", "max(n, -1)", "2"])

    def read(self):
        choose = self.rng.choice
        reads = [
            f"{choose('ab')}[{self.sideways()}, {choose([0, 0, -1, 1])}]",
            f"{choose('ab')}[{choose('IJ')} {choose('+-')} 1]",
            choose(["single", "plane", f"plane[{self.sideways()}]", "column[1]", "weight", "HALF"]),
            choose(["vector[0, 0, 0][2]", "vector[1, 0, 0][1]", "table.A[2, 1]"]),
            *self.own,
        ]
        if not self.in_region:
            offsets = ["n", "n - down - 1", *["down"] * (self.order == "PARALLEL")]
            reads.append(f"{choose('ab')}[0, 0, {choose(offsets)}]")
        for name in self.finished[-2:]:
            reads.append(f"{name}[{'0, 0' if self.in_region else self.sideways()}, {self.k}]")
            if self.k < 0 and not self.in_region:
                reads.append(f"{name}[0, 0, max(n, -1)]")
        return choose(reads)

    def expression(self, depth):
        if not depth:
            return self.read()
        x, y = (self.expression(self.rng.randint(0, depth - 1)) for _ in "xy")
        choose = self.rng.choice
        forms = [
            f"({x} {choose('+-*')} {y})",
            f"({x} {choose('+-*')} {y})",
            f"({x} / (1.5 + abs({y})))",
            f"({x} if {self.test()} else {y})",
            f"{choose(['min', 'max'])}({x}, {y})",
            f"{choose(ANYWHERE.split())}(1.7 * {x} + 0.01 * b)",
            f"{choose(POSITIVE.split())}(1.25 + sin(1.0 * {x}))",
            f"(1.0 * {x} % 1.3 + (1.5 + cos(1.0 * {y})) ** 1.5)",
            f"({x} + {self.integer()} / 3)",
            f"({x} + slope({choose('ab')}))",
        ]
        return choose(forms)


def save_results(folder, seeds):
    from gt4py.cartesian.gtc.passes.oir_pipeline import DefaultPipeline

    # GT4Py's optimiser changes the values of about one of these files in forty.
    DefaultPipeline.steps = []
    for seed in seeds:
        (path := folder / f"case_{seed}.py").write_text(RandomStencil(seed).text())
        names = runpy.run_path(str(path), run_name=path.stem)
        names["kernel"](**(arguments := names["arguments"]()), **names["CALL"])
        np.savez(path.with_suffix(".npz"), **arguments)


if __name__ == "__main__":
    save_results(Path(sys.argv[1]), range(int(sys.argv[2]), int(sys.argv[3]) + 1))
