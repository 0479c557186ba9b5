"""Mistakes that have a quick fix in both dialects, and how to try one out."""

import re
import textwrap
from dataclasses import dataclass

import numpy as np

import tirx
from tirx.engines import engine_for
from tirx.ide.check import build_file, check_programs
from tirx.ide.fixes import apply
from tirx.ide.settings import Settings
from tirx.script.dialects import dialect_of

OURS = """\
from tirx.script import tirx as T
{before}
@T.function
def kernel(A: T.Tensor((128,), "int32"), B: T.Tensor((128,), "int32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid={blocks}, block=64))
    t = T.cuda.thread_idx("x")
    S = T.alloc_shared((128,), "int32")
"""
APACHE_TVM = """\
from tvm.script import tirx as T
{before}
@T.prim_func
def kernel(A: T.Buffer((128,), "int32"), B: T.Buffer((128,), "int32")):
    T.device_entry()
    T.cta_id([{blocks}])
    t = T.thread_id([64])
    S = T.alloc_shared((128,), "int32")
"""
DATA = np.random.default_rng(0).permutation(128).astype(np.int32)
A = DATA[:64]


@dataclass
class Case:
    """`body` has «marks» around what is underlined. Once fixed, `B` starts with `want`."""

    body: str
    title: str = ""
    want: object = None
    before: str = ""
    blocks: int = 1

    def marked(self, head):
        body = textwrap.indent(self.body, "    ")
        return head.format(before=self.before, blocks=self.blocks) + body

    def text(self, head):
        return re.sub("[«»]", "", self.marked(head))


def reversing(barrier):
    return Case(f"S[t] = A[t]\n{barrier}\nB[t] = S[63 - t]", "T.cuda.cta_sync()", A[::-1])


def casting(dtype, title="float32"):
    return Case(f'B[t] = T.cast(T.cast(A[t], {dtype}) * 2.0, "int32")', title, 2 * A)


def tree(loop, before="", start="T.cuda.cta_sync()\n", title="end of the loop"):
    body = f"S[t] = A[t]\n{start}{loop}\nif t == 0:\n    B[0] = S[0]"
    return Case(body, title, [A.sum()], before)


HALVE = (
    "for level in range(6):\n    half = 32 >> level\n    if t < half:\n        S[t] += S[t + half]"
)
HELPER = "@T.inline\ndef halve(S, t, half):\n    if t < half:\n        S[t] += S[t + half]\n"
WHOLE_HELPER = f"@T.inline\ndef reduce(S, t):\n{textwrap.indent(HALVE, '    ')}\n"
FIXED = {
    "keyword": Case("T.ptx.ld.«global».s32(B[t], A.ptr_to([t]))", "ld.global_.s32", A),
    "keyword-first": Case("T.ptx.«and».b32(B[t], A[t], 3)", "and_.b32", A & 3),
    "keywords": Case(
        "T.ptx.cp.«async».ca.shared.global(S.ptr_to([t]), A.ptr_to([t]), 4)\n"
        "T.ptx.cp.async_.wait_all()\nB[t] = S[t]",
        "cp.async_.ca.shared.global_",
        A,
    ),
    "colons": Case("T.ptx.ld.global_.«L1::no_allocate».s32(B[t], A.ptr_to([t]))", "L1__no", A),
    "cuda": reversing("«__syncthreads»()"),
    "numba": reversing("«cuda».syncthreads()"),
    "under-T": reversing("«T.syncthreads»()"),
    "under-cuda": reversing("«T.cuda.syncthreads»()"),
    "underscores": reversing("«T.cuda.__syncthreads»()"),
    "no-namespace": reversing("«T.cta_sync»()"),
    "atomicAdd": Case("«atomicAdd»(B.ptr_to([0]), A[t])", "atomic_add", [A.sum()]),
    "type": casting('«"flaot32"»'),
    "type-alias": casting("«'fp32'»"),
    "type-attribute": casting("«T.flaot32»"),
    "type-of-c": Case("x: «T.int» = A[t]\nB[t] = x", "int32", A),
    "type-constant": Case("B[t] = «T.cast(A[t], KIND)»", "int32", A, 'KIND = "itn32"'),
    "modifier": Case("T.ptx.ld.«globl».s32(B[t], A.ptr_to([t]))", "ld.global.s32", A),
    "modifier-string": Case('T.ptx["mul.«low».s32"](B[t], A[t], 2)', "mul.lo.s32", 2 * A),
    "opcode": Case("T.ptx.«mull».lo.s32(B[t], A[t], 2)", "mul", 2 * A),
    "tree": tree(HALVE),
    "tree-while": tree(
        "half: T.int32 = 32\nwhile half > 0:\n    if t < half:\n"
        "        S[t] = S[t] + S[t + half]\n    half = half // 2"
    ),
    "tree-up-sweep": tree(
        "for level in range(6):\n    step = 1 << level\n    if t * 2 * step < 64:\n"
        "        S[t * 2 * step] += S[t * 2 * step + step]"
    ),
    "tree-inner-loop": tree(
        "for level in range(6):\n    if t < 8:\n        for i in range(t, 32 >> level, 8):\n"
        "            S[i] += S[i + (32 >> level)]"
    ),
    "tree-step-in-helper": tree("for level in range(6):\n    halve(S, t, 32 >> level)", HELPER),
    "tree-in-helper": tree("reduce(S, t)", WHOLE_HELPER),
    "tree-with-no-barrier": tree(HALVE, start="", title="and one at the end"),
    "tree-barrier-in-branch": tree(f"{HALVE}\n        T.cuda.cta_sync()", title="Move"),
    "tiles": Case(
        "for r in range(2):\n    S[t] = A[r * 64 + t]\n    B[t] += S[63 - t]",
        "and one at the end",
        (A + DATA[64:])[::-1],
    ),
    "sum": Case("B[0] += A[t]", "atomic_add", [A.sum()]),
    "sum-written-out": Case("B[0] = B[0] - A[t] + 1", "atomic_add", [64 - A.sum()]),
    "difference": Case("B[t // 32] -= A[t] + 1", "atomic_add", -(A + 1).reshape(2, 32).sum(1)),
    "sum-of-blocks": Case("if t == 0:\n    B[0] += 5", "atomic_add", [15], blocks=3),
    "sum-in-turns": Case("for r in range(2):\n    B[(t + r) % 64] += 1", "atomic_add", [2] * 64),
    "maximum": Case("B[0] = T.max(A[t], B[0])", "red.global_.max.s32", [A.max()]),
}
# Races that no edit of ours is sure to mend, and a word of the advice for each.
UNFIXED = {
    "product": (Case("B[0] *= A[t]"), "atomic"),
    "through-a-name": (Case("old = B[0]\nB[0] = old + A[t]"), "atomic"),
    "scan": (Case("B[t] += B[t + 1]"), "cta_sync"),
    "in-a-branch": (Case("if t < 48:\n    S[t] = A[t]\n    B[t] = S[47 - t]"), "cta_sync"),
    "uneven-loop": (
        Case("for r in range(t // 32 + 1):\n    S[t] = A[t]\n    B[t] = S[t ^ 1]"),
        "cta_sync",
    ),
    "early-break": (
        Case("for r in range(2):\n    if t > 47:\n        break\n    B[t + r] = A[t] + t"),
        "cta_sync",
    ),
    "helper-in-a-branch": (
        Case("S[t] = A[t]\nT.cuda.cta_sync()\nif t < 32:\n    reduce(S, t)", before=WHOLE_HELPER),
        "cta_sync",
    ),
}


def errors(path, text):
    path.write_text(text, "utf-8")
    engine = engine_for(dialect_of(str(path), text))
    engine.activate()
    file = build_file(str(path), text, Settings(), lambda line: None, engine=engine)
    return [each for each in check_programs(file, lambda line: None) if each.severity == "error"]


def assert_computes(path, want):
    out = np.zeros(128, np.int32)
    assert not tirx.run(tirx.load(path).kernel, DATA.copy(), out, device="sim").findings
    np.testing.assert_array_equal(out[: len(want)], want)


def assert_fixed(case, head, folder):
    text, marked = case.text(head), case.marked(head)
    found, *_ = errors(folder / "wrong.py", text)
    if "«" in marked:
        *above, before = marked[: marked.index("«")].split("\n")
        end = len(before) + marked.index("»") - marked.index("«")
        loc = found.loc
        assert (loc.line, loc.column, loc.end_column) == (len(above) + 1, len(before) + 1, end)
    (fix,) = found.fixes
    assert case.title in fix.title
    assert ("atomic" in found.help) == ("atomic" in fix.title)
    assert errors(folder / "right.py", fixed := apply(text, fix.edits)) == [], fixed
    assert_computes(folder / "right.py", case.want)


def assert_only_advised(case, advice, head, folder):
    found, *_ = errors(folder / "wrong.py", case.text(head))
    assert (found.code, found.fixes) == ("data-race", ())
    assert [word for word in ("atomic", "cta_sync") if word in found.help] == [advice]
