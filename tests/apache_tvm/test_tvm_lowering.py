"""TVM's stages and code, as the explorer and the command show them."""

import subprocess
import sys

import pytest

import tirx
from support import TRANSPOSE, command, failure
from tvm_support import IMPORTS, KERNELS, kernel, line_of, loaded

pytestmark = pytest.mark.tvm
TEXT = TRANSPOSE.read_text()


def lines_from(printed, *words):
    """Those whose chain of calls is the lines of the example that have these words."""
    wanted = [line_of(TEXT, each) for each in words]
    pairs = zip(printed.lines, printed.origins, strict=True)
    return "\n".join(text for text, loc in pairs if loc and [s.line for s in loc.chain()] == wanted)


def test_the_stages_are_its_own_passes_and_the_unchanged_ones_fold():
    stages = tirx.trace(tirx.load(TRANSPOSE).kernel).stages
    names = [stage.name for stage in stages]
    assert names[:3] == ["source", "BindTarget", "TilePrimitiveDispatch"]
    assert {"FlattenBuffer", "StmtSimplify_2", "SplitHostDevice"} <= set(names)
    assert not {"sequential", "LowerTIRx", "LowerTVMBuiltin"} & set(names)
    idle = names.index("VerifyMemory")
    assert stages[idle].module is stages[idle - 1].module
    assert "copy(" in stages[1].text and "copy(" not in stages[2].text
    assert stages[2].text == stages[2].module.script().rstrip("\n")
    # This pass changes its input in place, which must not show in the stage before it.
    split = names.index("SplitHostDevice")
    assert [len(stage.module.functions) for stage in stages[split - 1 : split + 1]] == [1, 2]


@pytest.mark.parametrize(
    "path",
    [
        TRANSPOSE,
        *(pytest.param(each, marks=pytest.mark.newer_tvm) for each in sorted(KERNELS.glob("*.py"))),
    ],
    ids=lambda path: path.stem,
)
def test_the_cuda_is_what_tvm_ships_and_has_its_origins(path, monkeypatch):
    program = tirx.load(path).kernel
    ours = tirx.compile(program)
    monkeypatch.setenv("TVM_COMPILE_FORCE_FALLBACK", "1")
    tvm = sys.modules["tvm"]
    with tvm.target.Target({"kind": "cuda", "arch": ours.target.arch}) as target:
        theirs = tvm.compile(program, target=target, tir_pipeline="tirx").mod.imports[0]
    assert ours.source("cuda").strip() == theirs.inspect_source().strip()
    cuda = ours.listing("cuda")
    body = max(at for at, line in enumerate(cuda.lines) if "__global__" in line) + 1
    calls = [at for at in range(body, len(cuda.lines)) if cuda.lines[at].lstrip()[:4] == "tvm_"]
    assert calls and all(cuda.origins[at] and cuda.origins[at].path == str(path) for at in calls)


def test_every_listing_leads_back_through_inline_helpers_and_tile_calls():
    compiled = tirx.compile(tirx.load(TRANSPOSE).kernel)
    listings = [compiled.trace.stages[-1].printed, *map(compiled.listing, ("cuda", "ptx", "sass"))]
    copies = ("T.ptx.ld", "ld_", "ld.global.v4", "LDG.E.128")
    stores = ("B[", "B_ptr[", "st.global", "STG")
    for printed, copy, store in zip(listings, copies, stores, strict=True):
        assert copy in lines_from(printed, "Tx.cta.copy")
        assert store in lines_from(printed, "B[left + row", "put_turned(B, tile, y")
        assert store not in lines_from(printed, "Tx.cta.copy")
    assert all("for " in lines_from(printed, "Tx.cta.copy") for printed in listings[:2])


def test_the_explorer_has_helpers_resources_and_a_run():
    case = tirx.load(TRANSPOSE)
    found = tirx.explore(case.kernel, expect=lambda a, b: a.T)._found
    assert not found.diagnostics and found.run.passed and found.run.result.profile
    assert "Apache TVM 0.2" in found.title and [c.title for c in found.code] == [
        "CUDA",
        "PTX",
        "SASS",
    ]
    helper, calls = found.helpers[0]
    assert helper.call.startswith("ld.global") and "asm volatile" in helper.source
    assert {call.line for call in calls} == {line_of(TEXT, "Tx.cta.copy")}
    ((usage, room),) = found.resources
    assert usage.shared_bytes == 4096 and room.warps > 0


def test_shared_memory_and_occupancy_count_a_pool(tmp_path):
    body = 'pool = T.SMEMPool()\ns = pool.alloc((25_600,), "float32")\npool.commit()\n'
    program = loaded(
        tmp_path, kernel(body + "s[t] = 1\nT.cuda.cta_sync()\nA[t] = s[63 - t]")
    ).kernel
    ((usage, room),) = tirx.explore(program)._found.resources
    assert (usage.shared_bytes, room.blocks) == (102_400, 2)


def test_a_failed_pass_leaves_the_stages_before_it(tmp_path):
    body = 's = T.alloc_shared((64,), "float32")\nTx.cta.add(s[:], s[:], s[:8])'
    program = loaded(tmp_path, kernel(body)).kernel
    found = tirx.explore(program)._found
    assert [each.code for each in found.problems] == ["engine-error"]
    assert found.opens_at == "BindTarget"
    assert failure(tirx.compile, program).code == "engine-error"


def test_compile_raises_the_checkers_errors_and_load_the_parsers(tmp_path):
    program = loaded(tmp_path, kernel("A[t + 1] = 0")).kernel
    assert failure(tirx.compile, program).code == "out-of-bounds"
    assert ".entry" in tirx.compile(program, check=False).source("ptx")
    assert failure(tirx.trace, program, pipeline=[]).code == "bad-call"
    assert failure(tirx.bisect, program).code == "not-supported"
    found = failure(loaded, tmp_path, kernel("A[t] = oops"))
    assert (found.code, found.line) == ("undefined-name", 9)


@pytest.mark.newer_tvm
def test_each_kernel_gets_the_least_architecture_that_it_needs(tmp_path):
    def arch(body, target=None):
        return tirx.trace(loaded(tmp_path, kernel(body, threads=128)).kernel, target).target.arch

    assert arch("T.cuda.cta_sync()") == "sm_90"
    assert arch("T.ptx.wgmma.fence.sync.aligned()") == "sm_90a"
    assert arch("T.ptx.tcgen05.fence__after_thread_sync()") == "sm_100a"
    assert arch("T.ptx.max.f32(A[0], A[1], A[2], A[3])") == "sm_100a"
    named = loaded(tmp_path, kernel("A[t] = 0")).kernel.with_attr("tirx.cuda_arch", "sm_103a")
    assert tirx.trace(named).target.arch == "sm_103a"
    theirs = sys.modules["tvm"].target.Target({"kind": "cuda", "arch": "sm_86"})
    assert arch("T.cuda.cta_sync()", theirs) == "sm_86"


@pytest.mark.newer_tvm
def test_nvrtc_takes_an_exact_block_size_and_128_bit_operands(tmp_path):
    body = """
    with T.attr({"tirx.required_block_size": 1, "tirx.launch_bounds_min_blocks_per_sm": 1}):
        wide = T.alloc_local((1,), "uint128")
        halves = T.alloc_local((2,), "uint64")
        T.ptx.mov.b128(wide[0], T.uint64(1), T.uint64(t))
        T.ptx.mov.b128(halves[0], halves[1], wide[0])
        A[t] = T.Cast("float32", halves[1])
    """
    compiled = tirx.compile(loaded(tmp_path, kernel(body)).kernel)
    assert all(w in compiled.source("cuda") for w in ("__launch_bounds__(64, 1)", "__uint128_t"))
    assert ".reqntid 64" in compiled.source("ptx") and "cuda3std" not in compiled.source("ptx")


def test_the_commands_take_its_files(tmp_path):
    done = command("explore", TRANSPOSE)
    assert done.returncode == 0
    assert all(w in done.stdout for w in ("FlattenBuffer", "PTX beside source", "matches the exp"))
    assert command("run", TRANSPOSE, "--device", "ptx").returncode == 0
    (tmp_path / "stage.py").write_text(command("emit", TRANSPOSE, "--to", "source").stdout)
    assert (
        ".target sm_80"
        in command("emit", "stage.py", "--to", "ptx", "--arch", "sm_80", cwd=tmp_path).stdout
    )
    assert "Apache TVM 0.2" in " ".join(command("doctor").stdout.split())


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_the_second_of_tvm_and_the_reference_is_refused(tmp_path, order):
    (tmp_path / "a.py").write_text(IMPORTS)
    (tmp_path / "b.py").write_text("from tvm_tirx.script import tirx as T\nT.nvshmem\n")
    script = f"import tirx\nfor name in {order!r}:\n    tirx.load(name + '.py')"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 1 and "cannot be imported in a process that has" in done.stderr
