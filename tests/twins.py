"""Small kernels with a fault, each written together with its mend."""

import re
import textwrap

import numpy as np
import pytest

import tirx
from support import kernel

START = """\
t, b = T.cuda.thread_idx("x"), T.cuda.block_idx("x")
S, M = T.alloc_shared((256,), "int32"), T.alloc_shared((2,), "uint64")
"""
INIT = """\
if t == 0:
    T.ptx.mbarrier.init.shared.b64(M.ptr_to([0]), {})
T.cuda.cta_sync()
"""
BOTH = ("sim", "ptx")


def run(body, device="sim", grid=1, block=64, cluster=None, **options):
    shape = f"{block}, cluster={cluster}" if cluster else block
    program = kernel('A: T.Tensor((n,), "int32")', START + body, grid, shape)
    array = np.arange(1024, dtype=np.int32)
    return tirx.run(program, array, device=device, **options), array


def case(name, code, body, devices=BOTH, **launch):
    """`{{wrong|right}}` is the fault and its mend, and `# !` marks the line of the finding."""
    body = textwrap.dedent(body).strip("\n")
    body = re.sub(r"^INIT (\d+)\n", lambda found: INIT.format(found[1]), body, flags=re.M)
    return [pytest.param(code, body, device, launch, id=f"{name}-{device}") for device in devices]


def twin(body, which):
    return re.sub(r"\{\{(.*?)\|(.*?)\}\}", rf"\{which}", body)


def assert_found_and_mended(code, body, device, launch):
    marked = next(number for number, line in enumerate(body.split("\n"), 6) if "# !" in line)
    first = run(twin(body, 1), device, **launch)[0].findings[0]
    lines = [first.line, *(label.loc.line for label in first.related if code == "data-race")]
    assert first.code == code and marked in lines, str(first)
    assert [str(each) for each in run(twin(body, 2), device, **launch)[0].findings] == []
