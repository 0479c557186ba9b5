"""A real name of classic TVM works or is not supported. Only a typo is the user's mistake."""

import numpy as np
import pytest

from support import failure, run_clean
from tirx.ide.check import build_file
from tirx.ide.settings import Settings
from tirx.script import from_source

HEAD = """
import tvm
from tvm import te
from tvm.script import tir as T
@T.prim_func
def f(A: T.Buffer((4,), "int32")):
    A[0] = 7
X = te.placeholder((4,))
Y = te.compute((4,), lambda i: X[i] + 1)
s = te.create_schedule(Y.op)
"""

LACKING = [
    "tvm.tir.Schedule(f)",
    "tvm.tir.transform.Simplify()",
    "tvm.tir.decl_buffer((4,), name='b')",
    "tvm.arith.Analyzer()",
    "tvm.ir.Op.get('tir.exp')",
    "tvm.auto_scheduler.SearchTask()",
    "tvm.testing.requires_llvm(f)",
    "tvm.target.Target('opencl')",
    "tvm.script.ir.module_attrs({})",
    "from tvm import topi; topi.nn.relu(X)",
    "import tvm.contrib.utils as utils; utils.tempdir()",
    "from tvm.relax.frontend import nn; nn.Module",
    "from tvm.topi import *",
    "te.placeholder((4,), 'int4')",
    "te.AXIS_SEPARATOR",
    "f.buffer_map",
    "f.body.block",
    "f.params[0].access_ptr('r')",
    "s.create_group([Y], [X])",
    "s[Y].attach_stage",
    "tvm.build(s, [X, Y]).export_library('a.so')",
]
TYPOS = [
    "tvm.biuld(f)",
    "tvm.tir.Schedul(f)",
    "tvm.nd.aray([1])",
    "tvm.ir.IRModul()",
    "from tvm import topy",
    "import tvm.contrb.utils",
    "from tvm.script import tri",
    "te.comptue",
    "f.bufer_map",
    "s.cache_raed",
    "Y.shpae",
]


@pytest.mark.parametrize("line", LACKING + TYPOS)
def test_a_name_that_we_lack_is_told_from_a_typo(line):
    got = failure(from_source, HEAD + line)
    assert (got.code, got.line) == ("undefined-name" if line in TYPOS else "not-supported", 11)


def test_the_usual_imports_and_helpers_work():
    module = from_source(
        HEAD
        + """
import tvm.contrib.cc
from tvm import relax, topi
from tvm.driver.build_module import lower
from tvm.ir.module import IRModule
from tvm.runtime.ndarray import array
assert isinstance(X, te.tensor.Tensor) and isinstance(X.shape[0], tvm.tir.IntImm)
assert isinstance(tvm.tir.Var("n", "int32"), tvm.tir.expr.Var) and not isinstance(X, tvm.tir.Var)
with tvm.target.Target("llvm -mtriple=x86_64-linux-gnu"), tvm.transform.PassContext(opt_level=3):
    assert "main" in lower(s, [X, Y])
whole = IRModule.from_expr(f.with_attr({"global_symbol": "f"}))
(name,) = whole.get_global_vars()
assert name.name_hint == "main" and len(whole[name].body) == len(whole[name].ty.arg_types) == 1
"""
    )
    assert run_clean(module, [np.zeros(4, "int32")])[0][0] == 7


def test_an_import_that_we_lack_leaves_the_others_checked(tmp_path):
    text = (
        "from tvm import te, topi\n"
        "X = te.placeholder((4,))\n"
        "Y = te.compute((4,), lambda i: topi.abs(X)[i])\n"
        "Z = te.compute((4,), lambda i: X[i, i])\n"
    )
    found = build_file(str(tmp_path / "k.py"), text, Settings(), lambda line: None).problems
    assert [(each.code, each.line) for each in found] == [("not-analysed", 1), ("rank-mismatch", 4)]
