"""The instruction table, with ptxas as the judge."""

import subprocess
import sys

import pytest

import tirx
from support import failure, kernel
from tirx import ir
from tirx.backend.cuda import nvrtc
from tirx.backend.cuda.ptx import Form, resolve
from tirx.backend.cuda.ptx.registers import accepted_dtypes
from tirx.backend.cuda.ptx.render import CUDA_TYPES, render_variant
from tirx.backend.cuda.ptx.table import TABLE, tokens_for
from tirx.printer import Printed


def assemble(entry, all_tokens, arch):
    lines = []
    for at, tokens in enumerate(all_tokens):
        _, helper, source = render_variant(entry, tokens)
        types = [CUDA_TYPES[accepted_dtypes(ty)[0]] for ty in Form(entry, tokens).operand_types]
        params = ", ".join(f"{ty}* p{n}" for n, ty in enumerate(types))
        args = ", ".join(f"*p{n}" for n in range(len(types)))
        lines += [source, f"__global__ void k{at}({params}) {{ {helper}({args}); }}"]
    return nvrtc.compile_cuda(Printed(lines, [None] * len(lines), []), ir.Target("cuda", arch))


@pytest.mark.parametrize("name", TABLE)
def test_every_form_assembles_and_resolves_to_itself(name):
    entry = TABLE[name]
    legal = list(entry.legal_tokens())
    assert len(assemble(entry, legal, entry.cert_arch).resources) == len(legal)
    for tokens in legal:
        form = Form(entry, tokens)
        assert resolve(form.opcode, len(entry.operands)) == form


def test_modifiers_in_any_order_and_both_spellings_make_one_program():
    def built(call):
        return kernel('A: T.Tensor((n,), "float32")', call)

    attribute = built("T.ptx.add.rn.ftz.f32(A[0], A[1], 2)")
    assert attribute.script().endswith("T.ptx.add.rn.ftz.f32(A[0], A[1], T.float32(2.0))")
    for call in (
        'T.ptx["add.f32.ftz.rn"](A[0], A[1], 2)',
        'T.ptx.add(A[0], A[1], 2, "rn", "ftz", "", "f32")',
    ):
        ir.assert_structural_equal(built(call), attribute)


def test_a_form_that_the_target_lacks_is_refused_on_its_line():
    program = kernel('A: T.Tensor((n,), "float32")', "T.ptx.max.f32(A[0], A[1], A[2], A[3])")
    got = failure(tirx.compile, program, "cuda -arch=sm_90")
    assert (got.code, got.line) == ("ptx-arch", 4)
    assert "max.f32" in tirx.compile(program, "cuda -arch=sm_100").source("ptx")


def test_tokens_for_checks_its_modifiers():
    assert tokens_for(TABLE["add"], type="f32", rnd="rn") == ("rn", "", "", "f32")
    assert (
        "`.f64` cannot have `.ftz`"
        in failure(tokens_for, TABLE["add"], type="f64", ftz="ftz").message
    )


def test_gen_helpers_writes_a_header(tmp_path):
    line = [
        sys.executable,
        "-m",
        "tirx.backend.cuda.ptx.gen_helpers",
        "add",
        "-o",
        tmp_path / "add.cuh",
    ]
    subprocess.run(line, check=True)
    assert 'asm volatile("add.rn.f32 %0, %1, %2;"' in (tmp_path / "add.cuh").read_text()
