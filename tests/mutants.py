"""Correct kernels, broken at random: something is dropped, shifted, loosened or doubled."""

import ast
import copy
import random
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import tirx
from tirx.driver.lowering import as_module
from tirx.driver.samples import at_random
from tirx.engines.loading import programs
from tirx.ide.check import build_file, check_programs
from tirx.ide.settings import Settings
from tirx.ide.syntax import is_script

TESTS = Path(__file__).parent
KERNELS = sorted([*(TESTS.parent / "examples").glob("*.py"), *(TESTS / "kernels").glob("*.py")])


def check(path, text, **settings):
    """Every diagnostic, found in this process."""
    file = build_file(str(path), text, Settings(**settings), lambda line: None)
    return check_programs(file, lambda line: None)


def errors(path, text, **settings):
    return [each for each in check(path, text, **settings) if each.severity in ("error", "warning")]


def _sites(tree):
    for node in (
        n for script in filter(is_script, ast.walk(tree)) for s in script.body for n in ast.walk(s)
    ):
        if isinstance(node, ast.Expr) and re.search(r"sync\(|wait|arrive", ast.unparse(node)):
            yield node, "barrier"
        elif isinstance(node, ast.If) and "constexpr" not in ast.unparse(node.test):
            yield node, "guard"
        elif isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name):
            if ":" not in ast.unparse(node):
                yield node, "index"
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(".ptr_to"):
            if isinstance(node.args[0], ast.List):
                yield node.args[0], "pointer"
        elif isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Lt):
            yield node, "comparison"
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod | ast.Add):
            yield node, "term"
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.FloorDiv):
            yield node, "factor"
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Subscript):
            yield node, "store"


def mutants(path, seed, count):
    original, rng = ast.parse(path.read_text()), random.Random(f"{path.name} {seed}")
    kinds = [kind for _, kind in _sites(original)]
    weights = [1 / kinds.count(kind) for kind in kinds]
    for at in dict.fromkeys(rng.choices(range(len(kinds)), weights, k=count) if kinds else ()):
        node, kind = list(_sites(tree := copy.deepcopy(original)))[at]
        if kind == "barrier":
            node.value = ast.Constant(None)
        elif kind == "guard":
            node.test = ast.Constant(True)
        elif kind == "pointer":
            axis = rng.randrange(len(node.elts))
            node.elts[axis] = ast.BinOp(
                node.elts[axis], ast.Add(), ast.Constant(rng.choice([1, 8]))
            )
        elif kind == "comparison":
            node.ops[0] = ast.LtE()
        elif kind == "term":
            is_left = isinstance(node.op, ast.Mod) or rng.random() < 0.5
            node.left, node.op, node.right = (
                node.left if is_left else node.right,
                ast.Add(),
                ast.Constant(0),
            )
        elif kind == "factor":
            node.right = ast.BinOp(node.right, ast.Mult(), ast.Constant(2))
        elif kind == "store":
            node.targets, node.value = [ast.Name("_", ast.Store())], ast.Constant(None)
        else:
            indices = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
            axis = rng.randrange(len(indices))
            indices[axis] = ast.BinOp(
                indices[axis], rng.choice([ast.Add, ast.Sub])(), ast.Constant(1)
            )
            node.slice = ast.Tuple(indices) if len(indices) > 1 else indices[0]
        yield ast.unparse(tree) + "\n"


def _lines(found):
    return {found.line, *(label.loc.line for label in found.related if found.code == "data-race")}


@dataclass
class Comparison:
    unconfirmed: list  # the checker's errors that no run confirms
    findings: list  # the simulator's
    foreseen: list  # those of them that the checker reported
    is_called_clean: bool  # it reported nothing, and said that it left nothing out


def compare(path, text):
    path.write_text(text)
    said = check(path, text)
    predicted = [each for each in said if each.severity == "error"]
    is_called_clean = not predicted and not any(each.leaves_unchecked for each in said)
    try:
        file = tirx.load(path)
    except tirx.TirxError:
        return Comparison([], [], [], is_called_clean)
    module = as_module(list(programs(file).values())[-1])

    def run(args):
        return tirx.run(module, *args, device="sim", max_steps=30_000_000).findings

    def is_among(found, others):
        return any(o.code == found.code and _lines(o) & _lines(found) for o in others)

    def witness(found):
        sizes = {name: int(n) for name, n in re.findall(r"`(\w+)` = (\d+)", found.message)}
        return run(at_random(module.entry, sizes).args)

    findings = [f for f in run(file.example(np.random.default_rng(0))[0]) if f.code != "step-limit"]
    unconfirmed = [
        p for p in predicted if not is_among(p, findings) and not is_among(p, witness(p))
    ]
    foreseen = [each for each in findings if is_among(each, predicted)]
    return Comparison(unconfirmed, findings, foreseen, is_called_clean)
