"""A stencil neither leaves out points silently, nor passes on a value that was never set."""

import ast
import json
import random
from itertools import product

import numpy as np
import pytest

import tirx
from support import assert_refused, check_every_stage, command, failure, run_clean, seeds
from test_stencils import build, field, parallel, text_of

WIDTH, MARGIN = 24, 10
FUNCTIONS = """
@function
def twice(x):
    return 2 * x
"""
DECLARED = "t: Field[float]\nu: Field[float]\ns: Field[IJ, float]\nv: Field[IJK, (float, (2,))]\n"


class Unset(Exception):
    pass


class Interpreter:
    """Python, at one point after another. What comes from an unset value is itself unset."""

    def __init__(self, text, a, b):
        self.height, self.has_read_unset = a.shape[2], False
        self.cells = {
            (name, i, k, None): float(array[i, 0, k])
            for name, array in (("a", a), ("b", b))
            for i, k in product(range(WIDTH), range(self.height))
        }
        for computation in ast.parse(text).body:
            order = computation.items[0].context_expr.args[0].id
            for interval in computation.body:
                bounds = map(ast.literal_eval, interval.items[0].context_expr.args)
                levels = range(self.height)[slice(*bounds)]
                for k in levels[::-1] if order == "BACKWARD" else levels:
                    self.run(interval.body, dict.fromkeys(range(WIDTH), True), k)

    def cell(self, node, i, k):
        component = None
        if isinstance(node.value, ast.Subscript):
            node, component = node.value, node.slice.value
        di, _, *dk = ast.literal_eval(node.slice)
        return node.value.id, (i + di) % WIDTH, k + dk[0] if dk else None, component

    def value(self, node, i, k):
        match node:
            case ast.Subscript():
                if self.cells.get(cell := self.cell(node, i, k)) is None:
                    self.has_read_unset = True
                    raise Unset
                return self.cells[cell]
            case ast.Constant():
                return node.value
            case ast.IfExp():
                return self.value(node.body if self.value(node.test, i, k) else node.orelse, i, k)
            case ast.BoolOp():
                combine = all if isinstance(node.op, ast.And) else any
                return combine(self.value(each, i, k) for each in node.values)
            case ast.UnaryOp():
                return not self.value(node.operand, i, k)
            case ast.Call():
                return 2 * self.value(node.args[0], i, k)
            case ast.Compare():
                return self.value(node.left, i, k) > node.comparators[0].value
        return self.value(node.left, i, k) - self.value(node.right, i, k)

    def attempt(self, node, i, k):
        try:
            return self.value(node, i, k)
        except Unset:
            return None

    def run(self, body, points, k):
        """`points` says of each whether the tests that led here were sound."""
        for stmt in body:
            node = stmt.test if isinstance(stmt, ast.If) else stmt.value
            found = {i: self.attempt(node, i, k) if sound else None for i, sound in points.items()}
            if isinstance(stmt, ast.If):
                for wanted, side in ((True, stmt.body), (False, stmt.orelse)):
                    taken = {i: x is not None for i, x in found.items() if x in (wanted, None)}
                    self.run(side, taken, k)
            else:
                self.cells |= {self.cell(stmt.targets[0], i, k): x for i, x in found.items()}


class Generator:
    """A stencil that obeys every rule but perhaps that of writing before reading."""

    def __init__(self, seed):
        self.rng, self.lines, self.written = random.Random(seed), [], []
        self.names = self.rng.sample(["t", "u", "s", "v0", "v1"], 2)
        for _ in range(self.rng.randint(1, 2)):
            self.computation(self.rng.choice(["PARALLEL", "FORWARD", "BACKWARD"]), self.names)
        self.computation("PARALLEL", ["out"])
        self.text = "\n".join(self.lines)

    def computation(self, order, targets):
        self.order, self.targets = order, [n for n in targets if n != "s" or order != "PARALLEL"]
        cuts = [
            0,
            *sorted(self.rng.sample([1, 2, -1], self.rng.randint(0, 2)), key=lambda n: n % 9),
        ]
        parts = list(zip(cuts, [*cuts[1:], None], strict=True))
        if len(parts) > 1 and self.rng.random() < 0.2:
            parts.remove(self.rng.choice(parts))
        self.lines.append(f"with computation({order}):")
        for self.start, self.end in parts[::-1] if order == "BACKWARD" else parts:
            self.lines.append(f"    with interval({self.start}, {self.end}):")
            for name in self.targets:
                self.statement(name, 2)
                self.written += [name] * (name != "out")

    def access(self, name, i=0, k=0):
        if name == "s":
            return f"s[{i}, 0]"
        return f"v[{i}, 0, {k}][{name[1]}]" if name[0] == "v" else f"{name}[{i}, 0, {k}]"

    def read(self):
        name = self.rng.choice(["a", "b", *self.written])
        is_own = name[0] in [each[0] for each in self.targets]
        steps = [0, 0, 0] + [-1] * (self.start > 0) + [1] * (self.end == -1)
        i, k = self.rng.choice([0, 0, 0, -1, 1]), self.rng.choice(steps)
        return self.access(name, i * (not is_own), k * (not is_own or self.order != "PARALLEL"))

    def test(self):
        usual = self.rng.choice(["a[0, 0, 0] > 0.5", "a[0, 0, 0] > 0.5", "b[0, 0, 0] > 0.3"])
        other = f"{self.read()} - a[1, 0, 0] > 0"
        forms = [f"not {usual}", other, f"{usual} and {other}", f"{usual} or {other}"]
        return self.rng.choice([usual] * 4 + forms)

    def statement(self, name, depth):
        pad = "    " * depth
        if depth < 4 and self.rng.random() < (0.8 if depth == 2 else 0.25):
            self.lines.append(f"{pad}if {self.test()}:")
            self.statement(name, depth + 1)
            if self.rng.random() < (0.2 if name == "out" else 0.75):
                self.lines.append(f"{pad}else:")
                self.statement(name, depth + 1)
            return
        x, y = self.read(), self.read()
        value = self.rng.choice([x, f"{x} - {y}", f"twice({x} - {y}) if {self.test()} else 1.0"])
        self.lines.append(f"{pad}{self.access(name)} = {value}")


@pytest.mark.parametrize("seed", seeds(16))
def test_a_random_stencil_gives_what_python_does_or_is_refused(seed):
    text, params = Generator(seed).text, "a: Field[float], b: Field[float], out: Field[float]"
    try:
        f = build(DECLARED + text, params, FUNCTIONS)
    except tirx.TirxError as problem:
        assert {each.code for each in problem.diagnostics} == {"uninitialized-read"}, text
        assert Interpreter(text, *field(2, WIDTH, 1, 7)).has_read_unset, text
        return
    fewest = f._program.fewest_levels
    for kind, height, bias in (("cpu", fewest, 0), ("cuda", 5, 0), ("cpu", 4, 0.5)):
        a, b = field(2, WIDTH, 1, height) + bias
        cells, want = Interpreter(text, a, b).cells, np.zeros_like(a)
        for i, k in product(range(MARGIN, WIDTH - MARGIN), range(height)):
            want[i, 0, k] = cells.get(("out", i, k, None), 0)  # None becomes NaN
        place = {"origin": (MARGIN, 0, 0), "domain": (WIDTH - 2 * MARGIN, 1, height)}
        module, args = f.prepare(kind, [a, b, out := np.zeros_like(a)], place)
        findings = tirx.run(module, *args, device="sim").findings
        if np.isnan(want).any():
            assert findings and all("nothing has written" in e.message for e in findings), text
        else:
            assert not findings, text
            np.testing.assert_allclose(out, want, err_msg=text)


def column(*lines):
    return "\n    ".join(["s: Field[IJ, float]\nwith computation(FORWARD), interval(...):", *lines])


UPPER = "with computation(PARALLEL), interval(1, None): t = a\n"
SOMETIMES = "@function\ndef g(x):\n    if x > 0: y = x\n    return «y»\n"
UNSET = [
    (parallel("if a > 11: t = a", "out = «t»"), "one side of an `if`"),
    (parallel("if a > 11: t = a", "else: out = «t»"), "one side of an `if`"),
    (parallel("if a > 1:", "    if a > 2: t = a", "    else: t = 0", "out = «t»"), "one side"),
    (parallel("if a > 11: t = a", "out = «t[1, 0, 0]»"), "one side of an `if`"),
    (parallel("if 1 > 2: t = a", "out = «t»"), "before anything writes"),
    (UPPER + parallel("out = «t»"), "one is level 0"),
    (UPPER + "with computation(PARALLEL), interval(1, None): out = «t[0, 0, -1]»", "level 0"),
    (
        "t: Field[float]\nwith computation(FORWARD), interval(1, None): t = «t[0, 0, -1]» + a",
        "one is level 0",
    ),
    ("v: Field[(float, (2,))]\n" + parallel("v[[0]] = a", "out = «v[[1]]»"), "this component"),
    (column("s = «s» + a", "out = s"), "before anything writes"),
]


@pytest.mark.parametrize(("body", "says"), UNSET)
def test_a_read_that_is_sure_to_fail_is_refused_on_its_line(body, says):
    assert_refused(text_of(body), f"uninitialized-read: {says}")


def test_a_function_has_to_set_its_result_too():
    assert_refused(text_of(parallel("out = g(a)"), before=SOMETIMES), "uninitialized-read: `y`")


@pytest.mark.parametrize(
    "body",
    [
        parallel("if a > 0.5: t = a", "else: t = 0", "out = t[0, 0, 0]"),
        parallel("if a > 0.5: t = a", "if a > 0.5: out = t"),
        parallel("if a > 0.5: t = a", "out = t if a > 0.5 else 0"),
        parallel("if a > 0.5: t = a", "if a > 0.5 and t > 0: out = a"),
        parallel("if a > 0.5: t = a") + "\n" + parallel("if not a > 0.5: t = 0", "out = t"),
        parallel("if 2 > 1: t = a * (1 if a > 0.5 else 0)", "out = t"),
    ],
)
def test_a_read_that_is_sure_to_succeed_costs_no_check(body):
    a, out = run_clean(f := build(body), [field(3, 4, 5), np.zeros((3, 4, 5))])
    np.testing.assert_array_equal(out, np.where(a > 0.5, a, 0))
    assert "_unset" not in f.module().script()


def test_what_a_level_leaves_for_the_next_is_computed_over_the_halo_too():
    f = build("""
        s: Field[IJ, float]
        with computation(FORWARD):
            with interval(0, 1):
                s = a
                above = 0.0
            with interval(1, None):
                above = s
                s = a
        with computation(PARALLEL), interval(1, None):
            out = above[1, 0, 0]
    """)
    a, out = run_clean(f, [field(4, 2, 5), np.zeros((3, 2, 5))])
    np.testing.assert_array_equal(out[..., 1:], a[1:, :, :-1])


RESTARTED = column("if a > 1: s = a", "else: s += a", "out = s")


@pytest.mark.parametrize("device", ["sim", "ptx", pytest.param("cpu", marks=pytest.mark.native)])
def test_what_depends_on_the_data_is_settled_by_the_run(device):
    f, a = build(RESTARTED), field(3, 2, 4)
    a[..., 0] += 1
    np.testing.assert_allclose(run_clean(f, [a, np.zeros_like(a)], device)[1], a.cumsum(2))
    a[2, 1, 0] = 0
    try:
        (found,) = tirx.run(f, a, np.zeros_like(a), device=device).findings
    except tirx.TirxError as problem:
        (found,) = problem.diagnostics
    assert (found.code, found.line) == ("assertion-failed", 8)


def test_every_stage_of_a_tracked_stencil_is_a_program():
    check_every_stage(
        build(RESTARTED).module("cuda"),
        lambda: [np.full((2, 2, 3), 2.0), np.zeros((2, 2, 3))],
        lambda args: np.testing.assert_array_equal(args[1], args[0]),
    )


def test_the_checker_says_what_it_leaves_to_the_run(tmp_path):
    (tmp_path / "k.py").write_text(text_of(RESTARTED))
    (found,) = json.loads(command("check", "--format", "json", tmp_path / "k.py").stdout)
    assert (found["code"], found["severity"], found["line"]) == ("not-checked", "hint", 8)


LEVELS = "a: Field[float], level: Field[K, int], out: Field[float]"
FROM_ABOVE = parallel("if level < 3: out = a[0, 0, 1]", "else: out = a")
FROM_BELOW = "with computation(FORWARD), interval(...):\n    if level: out = out[0, 0, -1] + a"
SUMMED = "with computation(FORWARD), interval(...):\n    out += a[0, 0, 1] if level < 3 else a"


@pytest.mark.parametrize(
    ("body", "keywords", "says"),
    [
        (FROM_ABOVE, {}, "3 of the 4 points of `out` along K, because `a` needs a halo of 1"),
        (FROM_ABOVE, {"origin": (0, 0, 0)}, "3 of the 4 points of `out` along K"),
        (FROM_ABOVE, {"domain": (4, 4, 4)}, "4 points along K, but needs 5"),
        (FROM_BELOW, {}, "3 of the 4 points of `out` along K"),
        (parallel("out = a[-1, 0, 0] + level"), {}, "3 of the 4 points of `out` along I"),
        (SUMMED, {}, "3 of the 4 points of `a` along K"),
    ],
)
def test_an_inferred_domain_leaves_out_nothing(body, keywords, says):
    is_flat = body == SUMMED
    f = build(body, LEVELS.replace("out: Field[", "out: Field[IJ, ") if is_flat else LEVELS)
    args = [field(4, 4, 4), np.arange(4), out := np.zeros((4, 4) if is_flat else (4, 4, 4))]
    got = failure(f, *args, **keywords)
    assert got.code == "bad-argument" and says in got.message
    assert failure(tirx.run, f.module(), *args).code == "bad-argument" and not out.any()


def test_an_origin_alone_leaves_out_the_halo():
    f = build(parallel("out = a[1, 0, 0] if a > 0.5 else a[-1, 0, 0]"))
    a = field(6, 2, 2)
    tirx.run(f, a, out := np.zeros_like(a), origin=(1, 0, 0), device="sim")
    np.testing.assert_array_equal(out[1:-1], np.where(a[1:-1] > 0.5, a[2:], a[:-2]))
    assert "4 of the 7 points" in failure(f, a, np.zeros((7, 2, 2)), origin=(1, 0, 0)).message


@pytest.mark.parametrize("seed", seeds(4))
def test_arrays_of_any_shape_are_written_whole_or_refused(seed):
    rng = random.Random(seed)
    offsets = [rng.choice([0, 0, -1, 1]) for _ in "ijk"]
    f = build(parallel(f"out = a{offsets} if a > 0.5 else a"))
    for spare in product((0, 1), repeat=3):
        a, out = field(*(2 + n for n in spare)), np.full((2, 2, 2), np.nan)
        if all(n >= abs(offset) for n, offset in zip(spare, offsets, strict=True)):
            assert not np.isnan(run_clean(f, [a, out])[1]).any()
        else:
            assert failure(f, a, out).code == "bad-argument"
