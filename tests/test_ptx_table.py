"""The instruction table, with ptxas as the judge."""

import json
import random
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest

import tirx
from ptx_forms import ARCHITECTURES, ISA, is_new, near_misses, refusals, sample
from support import EXHAUSTIVE, ROOT, command, failure, kernel, run_clean
from tirx import ir
from tirx.backend.cuda import ptx
from tirx.backend.cuda.ptx import Form, lookup
from tirx.backend.cuda.ptx.table import FAMILIES, TABLE, tokens_for
from tirx.script import from_source
from tirx.sim.ptx import coverage

every_family = pytest.mark.parametrize(
    "family", FAMILIES, ids=lambda family: family.title.split()[0]
)
BUFFERS = 'A: T.Tensor((n,), "float32"), U: T.Tensor((n,), "uint32")'


def is_known(opcode):
    return bool(lookup.known_forms(opcode))


def reasons(refused):
    return {form.opcode: reason for form, reason in refused.items()}


@every_family
@pytest.mark.slow
def test_forms_assemble_and_resolve_to_themselves(family):
    for entry in family.entries:
        if EXHAUSTIVE:
            forms = (Form(entry, tokens) for tokens in entry.legal_tokens())
        else:
            forms = iter(sample(entry, extra=2))
        while some := list(islice(forms, 200)):
            assert all(form in lookup.forms(form.opcode) for form in some)
            assert not reasons(refusals([form for form in some if not is_new(form)]))


@every_family
def test_what_we_refuse_ptxas_refuses(family):
    rng, misses = random.Random(0), []
    for entry in (each for each in family.entries if each.rules and not each.variant_of):
        near = {miss.opcode: miss for form in sample(entry) for miss in near_misses(form)}
        near = [near[opcode] for opcode in rng.sample(sorted(near), min(len(near), 30))]
        misses += [miss for miss in near if not is_new(miss) and not is_known(miss.opcode)]
    refused = refusals(misses)
    assert [miss.opcode for miss in misses if miss not in refused] == []


@every_family
def test_ptxas_agrees_on_which_targets_have_a_form(family):
    entries = (each for each in family.entries if not each.variant_of)
    forms = [form for entry in entries for form in sample(entry, 1)[-2:] if not is_new(form)]
    for arch in random.Random(family.title).sample(ARCHITECTURES, 2):
        refused = refusals(forms, arch)
        assert [f.opcode for f in forms if f.exists_on(arch) == (f in refused)] == [], arch


@pytest.mark.parametrize(
    ("text", "reason", "closest"),
    [
        ("div.f32", "it needs `.rn`, `.rz`", "div.rn.f32"),
        ("cvt.s32.f32", "f32 to s32 needs one of `.rni`", "cvt.rni.s32.f32"),
        ("atom.global.add.b32", "`.b32` needs `.and`, `.or` or `.xor`", "atom.global.add.u32"),
        ("ld.gloabl.f32", "`.gloabl` cannot follow `ld`", "ld.global.f32"),
        ("ld.shared.nc.b32", "`.nc` needs `.global`", "ld.shared.b32"),
        ("add.ftz.f64", "`.f64` cannot have `.ftz`", "add.f64"),
        ("cp.async.ca.global.shared", "cannot follow", "cp.async.ca.shared.global"),
    ],
)
def test_a_bad_form_says_why_and_names_the_nearest(text, reason, closest):
    got = failure(ptx.resolve, text)
    assert got.code == "ptx-form" and reason in got.message and f"`{closest}`" in got.help


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("tcgen05.mma.cta_group::1.kind::ternary", "not-supported"),
        ("tensormap.query.alloc_class_large.global.b1024", "not-supported"),
        ("ld.global.L3::resident.f32", "not-supported"),
        ("cvt.rn.f16x2.e1m2x2", "ptx-form"),
        ("tcgen05.mma.cta_group::1.kind::f61", "ptx-form"),
        ("tcgen05.alloc.cta_group::3.sync.aligned.b32", "ptx-form"),
        ("ld.global.L1::evict_frist.f32", "ptx-form"),
        ("ld.shard::cta.f32", "ptx-form"),
        ("ld.global.exclusive.f32", "ptx-form"),
    ],
)
def test_a_modifier_that_may_be_new_is_not_called_wrong_but_a_slip_is(text, code):
    assert failure(ptx.resolve, text).code == code


EXCLUSIVE = "T.ptx.tcgen05.alloc.exclusive.cta_group__1.sync.aligned.b32(U.ptr_to([0]), 96)"
NEWER = [
    (EXCLUSIVE, "", "13.4 (PTX 9.4)"),
    ("T.ptx.atom.add.noftz.f32(A[0], A.ptr_to([1]), 1.0)", "", "13.4 (PTX 9.4)"),
    ("T.ptx.clmad.lo.u64(T.local_scalar('uint64'), 1, 2, 3, pred=n > 1)", "", "13.3 (PTX 9.3)"),
    ("T.ptx.set.lt.u8x4(U[0], U[1], U[2])", " -arch=sm_107a", "13.4 (PTX 9.4)"),
]


@pytest.mark.parametrize(("call", "arch", "needs"), NEWER)
def test_a_newer_form_compiles_or_names_the_version_that_it_needs(call, arch, needs):
    program = kernel(BUFFERS, call)
    ir.assert_structural_equal(from_source(program.script()), program)
    args = np.zeros(4, np.float32), np.zeros(4, np.uint32)
    if call.startswith(("T.ptx.clmad", "T.ptx.set")):
        run_clean(program, args)
    else:
        assert failure(tirx.run, program, *args, device="sim").code == "not-supported"
    if (9, int(needs[3])) <= ISA:
        assert tirx.compile(program, f"cuda{arch}").resources
        return
    got = failure(lambda: tirx.compile(program, f"cuda{arch}").source("ptx"))
    assert (got.code, got.line) == ("no-nvrtc", 4)
    assert f"needs NVRTC {needs} or later, and 13.{ISA[1]} is installed" in got.message


def test_the_checker_finds_nothing_wrong_with_a_newer_form(tmp_path):
    text = kernel(BUFFERS, EXCLUSIVE).script()
    (tmp_path / "k.py").write_text(f"from tirx.script import tirx as T\n{text}\n")
    done = command("check", "--format", "json", tmp_path / "k.py")
    assert {each["severity"] for each in json.loads(done.stdout)} <= {"hint"}


THEIR_FORMS = """
import json, math, random, sys
from tvm_tirx.backend.cuda.ptx import table

rng, exhaustive, forms = random.Random(0), sys.argv[1] == "True", []
for entry in table.TABLE.values():
    # Listing the forms of a large entry is slow, so only an exhaustive run does.
    if exhaustive or math.prod(len(slot.choices) + slot.optional for slot in entry.slots) < 2000:
        for tokens in table.variants(entry) if exhaustive else [rng.choice(table.variants(entry))]:
            layout = table.operand_layout(entry, table.mods(entry, tokens))
            text = ".".join(filter(None, (entry.ptx_name, *tokens)))
            forms.append((text, sum(lanes for *_, lanes in layout)))
json.dump(forms, sys.stdout)
"""


def test_every_form_of_the_reference_is_ours():
    forms = json.loads(
        subprocess.check_output([sys.executable, "-c", THEIR_FORMS, str(EXHAUSTIVE)])
    )
    assert len(forms) > 100
    for text, operands in forms:
        assert operands in [len(form.arguments) for form in lookup.known_forms(text)], text


def test_only_modifiers_that_can_lead_to_a_legal_form_are_offered():
    assert lookup.continuations(["shfl"]) == ["sync"]
    assert lookup.continuations(["atom", "inc", "relaxed", "gpu", "shared"]) == ["u32"]
    assert "can come .up .down .bfly .idx" in failure(ptx.resolve, "shfl.sync.xor.b32").help


def test_any_words_give_a_form_or_a_clear_error():
    rng = random.Random(0)
    for entry in rng.sample(list(TABLE.values()), 40):
        words = sample(entry, 0)[-1].opcode.split(".")
        words.insert(rng.randint(1, len(words)), rng.choice(["", "f32", "sync", "é", words[-1]]))
        if not is_known(text := ".".join(words)):
            assert is_known(failure(ptx.resolve, text).help.split("`")[1])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("add.f32(A[0], A[1])", "is given 2 operands, but takes 3 (d, a, b)"),
        ("add.f32(A[0], U[0], 1)", "`a` of `add.f32` is float32, not uint32"),
        ("add.u32(U[0], U[0], 1.5)", "cannot be 1.5"),
        ("add.f32(A[0] + 1, 1, 1)", "must be a mutable scalar or a tensor element"),
        ("ld.shared.f32(A[0], A.ptr_to([0]))", "in shared memory, but this points to global"),
        ("ld.global_.f32(A[0], A[1])", "is an address, not float32"),
        ("selp.u32(U[0], 1, 2, U[1])", "T.ptx.pred(x)"),
        ("lop3.b32(U[0], 1, 2, 3, 256)", "`lut` is from 0 to 255, not 256"),
        ("lop3.b32(U[0], 1, 2, 3, U[1])", "known when the kernel is compiled"),
        ("cp.async_.wait_group(n)", "known when the kernel is compiled"),
        ("bar.sync(1, 48)", "in steps of 32"),
    ],
)
def test_a_bad_operand_is_named_on_its_line(call, words):
    got = failure(lambda: tirx.compile(kernel(BUFFERS, f"T.ptx.{call}")))
    assert (got.code, got.line) == ("ptx-operand", 4) and words in f"{got.message} {got.help}"


def test_predicates_offsets_and_odd_spellings_print_parse_back_and_run():
    program = kernel(
        BUFFERS,
        """
        t = T.cuda.thread_idx("x")
        x: T.uint32 = 7
        T.ptx["ld.global.L2::64B.u32"](x, T.ptx.addr(U.ptr_to([t]), 4), pred=t < 3)
        T.ptx.shfl.sync.bfly.b32(x, x, 1, 31, 0xFFFFFFFF)
        T.ptx.cvt.rn.f32.u32(A[t], x, pred=t < n)
        """,
    )
    assert "T.ptx.shfl.sync.bfly.b32(" in program.script() and ", pred=t < 3)" in program.script()
    ir.assert_structural_equal(from_source(program.script()), program)
    assert "@guard ld.global.L2::64B.u32" in tirx.compile(program).source("ptx")
    for device in ("sim", "ptx"):
        args = [np.zeros(4, np.float32), np.arange(4, dtype=np.uint32)]
        assert run_clean(program, args, device)[0].tolist() == [2, 1, 7, 3]


def test_a_result_can_be_dropped_and_a_guard_keeps_the_old_one():
    program = kernel(
        BUFFERS,
        """
        T.ptx.mov.b64(T.ptx.SINK, U[0], T.uint64(7 << 32))
        T.ptx.add.u32(U[1], 2, 3, pred=n > 4, preserve_dst=True)
        """,
        block=1,
    )
    ir.assert_structural_equal(from_source(program.script()), program)
    for device in ("sim", "ptx"):
        args = [np.zeros(2, np.float32), np.ones(2, np.uint32)]
        assert run_clean(program, args, device)[1].tolist() == [7, 1]


@pytest.mark.parametrize(
    ("call", "arch"),
    [
        ("wgmma.fence.sync.aligned()", "sm_90a"),
        ("barrier.cluster.arrive()", "sm_90"),
        ('["tcgen05.ld.sync.aligned.32x32b.x2.b32"](U[0], U[1], U[2])', "sm_100a"),
        ('["cp.async.bulk.prefetch.tensor.2d.L2.global"](A.data, 1, 2)', "sm_90"),
    ],
)
def test_a_form_compiles_for_the_least_architecture_that_has_it(call, arch):
    program = kernel(BUFFERS, f"T.ptx{'.' * call[0].isalpha()}{call}")
    ir.assert_structural_equal(from_source(program.script()), program)
    compiled = tirx.compile(program, "cuda")
    assert compiled.target.arch == arch and compiled.resources


def test_what_the_simulator_lacks_compiles_and_is_refused_by_name():
    program = kernel(BUFFERS, 'T.ptx["multimem.st.global.u32"](U.ptr_to([0]), 1)')
    compiled = tirx.compile(program, "cuda")
    assert compiled.resources
    for device in ("sim", "ptx"):
        got = failure(compiled.run, np.zeros(4, np.float32), np.zeros(4, np.uint32), device=device)
        assert (got.code, got.line) == ("not-supported", 4)
        assert "multimem.st" in got.message


def test_a_users_entry_works_and_the_assemblers_complaint_lands_on_its_line(monkeypatch):
    monkeypatch.setitem(TABLE, "video_difference", None)
    ptx.register(
        ptx.InstructionEntry(
            name="video_difference",
            mnemonic="vabsdiff",
            operands=(ptx.OperandSlot("d", rw="w"), ptx.OperandSlot("a"), ptx.OperandSlot("b")),
            slots=tuple(ptx.ModifierSlot(name, ("u32", "f32")) for name in ("type", "a", "b")),
        )
    )
    good = kernel(BUFFERS, "T.ptx.vabsdiff.u32.u32.u32(U[0], U[1], 2)")
    assert "vabsdiff.u32.u32.u32" in tirx.compile(good).source("ptx")
    bad = kernel(BUFFERS, "U[0] = 1\nT.ptx.vabsdiff.f32.f32.f32(A[0], A[1], 2)")
    with pytest.raises(tirx.TirxError) as caught:
        tirx.compile(bad).source("ptx")
    assert {(each.code, each.line) for each in caught.value.diagnostics} == {("ptx-assembler", 5)}


def test_the_command_describes_a_form_or_the_start_of_one():
    shown = command("ptx", "T.ptx.ld.global_.v2.f32").stdout
    assert "(d0, d1, addr)" in shown and "sm_75 and later" in shown and "asm volatile" in shown
    assert "all any uni ballot" in command("ptx", "vote_sync").stdout
    refused = command("ptx", "div.f32")
    assert (
        refused.returncode == 1 and "div.rn.f32" in refused.stderr and "-->" not in refused.stderr
    )


def test_the_reference_page_is_current():
    assert (ROOT / "docs/ptx-reference.md").read_text() == coverage.page()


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
    assert "`.ftz`" in failure(tokens_for, TABLE["add"], type="f64", ftz="ftz").message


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
