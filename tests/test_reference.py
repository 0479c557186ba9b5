"""One file gives the same results on the reference compiler and on every device of ours.

The programs mix types and bare literals, so they test promotion. They stay clear of the
reference's defects, and of signed overflow, which it leaves undefined.
"""

import random
import subprocess
import sys

import numpy as np
import pytest

import tirx
from support import run_clean, seeds

ROWS, COLS, SEEDS = 5, 8, seeds(12)
TYPES = ["int8", "uint8", "int32", "int64", "float32", "float64"]

ON_THE_REFERENCE = """
import runpy, sys
import numpy as np
import tvm_tirx

for path in sys.argv[1:]:
    file = runpy.run_path(path)
    arrays = [tvm_tirx.runtime.tensor(a) for a in np.load(path + ".in.npz").values()]
    tvm_tirx.tirx.compile(file["on_host"], target="llvm")(*arrays)
    np.savez(path + ".out.npz", *(a.numpy() for a in arrays))
"""


class Writer:
    def __init__(self, seed):
        self.rng, self.lines, self.count = random.Random(seed), [], 0
        self.names = {"int": ["t"], "float": []}
        self.mutable = []
        self.block(2, 2, 8)

    def index(self):
        return f"({self.integer(1)}) % {COLS}"

    def integer(self, depth):
        pick = self.rng.choice
        if not depth:
            return pick([pick(self.names["int"]), f"{pick(TYPES[:4])}_in[t, {pick(range(COLS))}]"])
        a, b, k = self.integer(depth - 1), self.integer(depth - 1), pick([-5, -2, 2, 3, 4, 7])
        return pick(
            [
                f"(T.int32({a}) {pick('+-*&|^')} {b})",
                f"({a} {pick(['+', '*', '//', '%'])} {k})",
                f"({k} - {a})",
                f"(T.int32({a}) {pick(['//', '%'])} (T.int32({b}) * 2 + 1))",
                f"T.{pick(['truncdiv', 'truncmod', 'min', 'max'])}({a}, {k})",
                f"(T.int32({a}) >> {abs(k)})",
                f"T.abs(T.int64({a}))",
                f"T.int32({self.floating(depth - 1)})",
                f"(T.int32({a}) if {self.condition(depth - 1)} else T.int32({b}))",
            ]
        )

    def floating(self, depth):
        """Multiples of small powers of two, on which a fused multiply-add changes nothing."""
        pick = self.rng.choice
        if not depth:
            return pick([*self.names["float"], f"{pick(TYPES[4:])}_in[t, {pick(range(COLS))}]"])
        a, b = self.floating(depth - 1), self.floating(depth - 1)
        return pick(
            [
                f"({a} {pick('+-')} {pick([b, self.integer(0)])})",
                f"({a} {pick('*/')} {pick(['2', '0.5', '-4.0'])})",
                f"T.{pick(['min', 'max'])}({a}, {b})",
                f"T.{pick(['floor', 'ceil', 'trunc', 'round', 'abs'])}({a})",
                f"T.Select({self.condition(depth - 1)}, {a}, -{a})",
            ]
        )

    def condition(self, depth):
        kind, op = (
            self.rng.choice([self.integer, self.floating]),
            self.rng.choice("< <= > == !=".split()),
        )
        test = f"{kind(depth)} {op} {self.rng.choice([kind(0), 1])}"
        joined = f"({test} {self.rng.choice(['and', 'or'])} not t == 2)"
        return self.rng.choice([test, joined])

    def value(self, kind):
        return (
            f"{self.integer(2)} % 23" if kind == "int" else f"T.floor({self.floating(2)} * 4) / 4"
        )

    def block(self, indent, depth, length):
        outside = {kind: list(names) for kind, names in self.names.items()}, list(self.mutable)
        for _ in range(length):
            self.statement("    " * indent, indent, depth)
        self.names, self.mutable = outside

    def statement(self, pad, indent, depth):
        self.count += 1
        name, kind = f"v{self.count}", self.rng.choice(["int", "float"])
        action = self.rng.choice(
            ["bind", "scalar", "update", "store", "store"] + ["if", "for"] * depth
        )
        if action == "if":
            self.lines.append(f"{pad}if {self.condition(1)}:")
            self.block(indent + 1, depth - 1, 2)
            self.lines.append(f"{pad}else:")
            self.block(indent + 1, depth - 1, 1)
        elif action == "for":
            loop = self.rng.choice(["range(t)", "range(1, 6, 2)", "T.unroll(2)", "T.serial(-1, 2)"])
            self.lines.append(f"{pad}for {name} in {loop}:")
            self.lines.append(f"{pad}    if {self.condition(0)} and {name} == 1:")
            self.lines.append(f"{pad}        {self.rng.choice(['break', 'continue'])}")
            self.names["int"].append(name)
            self.block(indent + 1, depth - 1, 3)
            self.names["int"].pop()
        elif action in ("bind", "scalar"):
            annotation = f": T.{kind}32" * (action == "scalar")
            self.lines.append(f"{pad}{name}{annotation} = {self.value(kind)}")
            self.names[kind].append(name)
            self.mutable += [name] * bool(annotation)
        elif action == "update" and self.mutable:
            self.lines.append(f"{pad}{self.rng.choice(self.mutable)} += {self.value('int')} - 11")
        else:
            dtype = self.rng.choice(TYPES if kind == "int" else TYPES[2:])
            value = self.integer(2) if kind == "int" else self.floating(2)
            self.lines.append(f"{pad}{dtype}_out[t, {self.index()}] += {value}")

    @property
    def text(self):
        sides = [
            f'{ty}_{side}: T.Tensor(({ROWS}, {COLS}), "{ty}")'
            for side in ("in", "out")
            for ty in TYPES
        ]
        launch = f"with T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block={ROWS})):"
        starts = {
            "on_host": f"for t in range({ROWS}):",
            "on_device": f'{launch}\n        t = T.cuda.thread_idx("x")',
        }
        return "from tvm_tirx.script import tirx as T\n" + "".join(
            f"@T.function\ndef {name}({', '.join(sides)}):\n    {start}\n"
            + "\n".join([*self.lines, ""])
            for name, start in starts.items()
        )


def inputs(seed):
    rng = np.random.default_rng(seed)
    given = [(rng.integers(-80 * (ty != "uint8"), 80, (ROWS, COLS)) / 4).astype(ty) for ty in TYPES]
    return [*given, *map(np.zeros_like, given)]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The programs, after the reference has run them in a process of its own."""
    folder = tmp_path_factory.mktemp("reference")
    paths = [folder / f"program{seed}.py" for seed in SEEDS]
    for seed, path in zip(SEEDS, paths, strict=True):
        path.write_text(Writer(seed).text)
        np.savez(f"{path}.in.npz", *inputs(seed))
    done = subprocess.run(
        [sys.executable, "-c", ON_THE_REFERENCE, *paths], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return paths


@pytest.mark.parametrize(
    "device",
    [
        "sim",
        "ptx",
        pytest.param("cpu", marks=pytest.mark.native),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ],
)
def test_random_programs_agree_with_the_reference(files, device):
    written = 0
    for seed, path in zip(SEEDS, files, strict=True):
        file, want = tirx.load(path), list(np.load(f"{path}.out.npz").values())
        program = file.on_device if device in ("ptx", "cuda") else file.on_host
        for got, expected in zip(run_clean(program, inputs(seed), device), want, strict=True):
            np.testing.assert_array_equal(got, expected, path.read_text())
        written += sum(map(np.count_nonzero, want[len(TYPES) :]))
    assert written > 10 * len(SEEDS)


def test_a_script_that_compiles_and_runs_as_the_reference_does(tmp_path):
    (path := tmp_path / "script.py").write_text(
        """
import numpy as np
import tvm_tirx
from tvm_tirx.backend.cuda import BackendConfig
from tvm_tirx.script import tirx as Tx

@Tx.function
def mark(A: Tx.Tensor((64,), "int32")):
    with Tx.device_entry(
        launch=Tx.cuda.LaunchConfig(grid=(1,), block=(64,)),
        backend_config={"cuda": {"nvrtc": ["--ftz=false"]}},
    ):
        if (Tx.cuda.warp_id() == 1) & Tx.cuda.elect_sync():
            Tx.cuda.atomic_add(A.ptr_to([0]), 5)

config = {"cuda": BackendConfig(compiler="nvrtc")}
options = {"kind": "cuda", "arch": "sm_90a", "backend_config": config}
tvm_tirx.target.tag.register_tag("local/hopper", options)
target = tvm_tirx.target.Target("local/hopper")
exe = tvm_tirx.tirx.compile(tvm_tirx.IRModule({"main": mark}), target=target, pipeline="tirx")
a = tvm_tirx.runtime.tensor(np.ones(64, "int32"), device=tvm_tirx.cuda(0))
exe(a)
exe.mod(a)
result, source = a.numpy(), exe.mod.imports[0].inspect_source("cuda")
"""
    )
    file = tirx.load(path)
    assert (file.result[0], file.exe.target.arch) == (11, "sm_90a")
    assert "main_kernel" in file.source
