"""The reference as a second engine, with the real package."""

import json
import runpy

import numpy as np
import pytest

import tirx
from lsp_client import editor
from support import ROOT, command
from tirx.driver.samples import from_example
from tirx.engines import program_in
from tirx.view.page import page_data

KERNEL = """\
from tvm_tirx.script import tirx as T


@T.function
def halve(A: T.Tensor((32,), "float16")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32))
    i = T.cuda.thread_idx("x")
    A[i] = A[i] * T.float16(0.5)
"""
# We take this, and the reference does not.
MASKED = KERNEL + "    x = T.uint32(i) & 0xFFFFFFFF\n"
SETTING = "[tool.tirx]\nreference = true\n"


def theirs(tmp_path, text=KERNEL):
    (path := tmp_path / "k.py").write_text(text)
    return runpy.run_path(str(path))["halve"]


def test_its_function_is_explored_through_its_own_passes(tmp_path):
    found = tirx.explore(theirs(tmp_path), target="cuda -arch=sm_80")._found
    assert not found.problems
    names = [step.stage.name for step in found.steps]
    assert names[0] == "source" and {"FlattenTensor", "SplitHostDevice"} <= set(names)
    assert "sequential" not in names and "LowerTVMBuiltin" not in names
    cuda, ptx, _ = ("\n".join("".join(t for _, t in line) for line in c.lines) for c in found.code)
    assert "halve_kernel(half* __restrict__ A_ptr)" in cuda and ".target sm_80" in ptx
    assert found.resources[0][0].registers > 0

    first = found.steps[0]
    (store,) = (at for at, line in enumerate(first.stage.printed.lines) if "A[i] =" in line)
    assert found.source.places[first.listing.origins[store][0]][1] == 8
    assert "@0" not in first.stage.text and "apache-tvm-tirx" in page_data(found)["target"]
    for listing in found.code:
        assert 8 in {found.source.places[rows[0]][1] for rows in listing.origins if rows}
    assert found.run.passed and found.run.result.device == "sim"


def test_its_refusal_is_shown_after_the_passes_that_ran(tmp_path):
    found = tirx.explore(theirs(tmp_path), target="cpu")._found
    assert [each.code for each in found.problems] == ["engine-error"] and found.steps


@pytest.mark.parametrize("name", ["ptx_add", "softmax", "tile_mma", "tiled_matmul"])
@pytest.mark.parametrize("device", ["sim", "ptx"])
def test_what_it_builds_of_the_examples_gives_numpys_answer(tmp_path, name, device):
    path = ROOT / f"examples/{name}.py"
    (copy := tmp_path / "k.py").write_text(path.read_text().replace("from tirx", "from tvm_tirx"))
    case = runpy.run_path(str(copy))
    (program,) = filter(program_in, case.values())
    sample = from_example(case["example"], case)
    result = tirx.run(program, *sample.args, device=device)
    assert (result.device, result.findings) == (device, [])
    assert sample.expected and not any(map(sample.mismatch, sample.expected))


def test_a_file_that_uses_what_we_lack_goes_to_it(tmp_path):
    text = KERNEL.replace("A[i] * T.float16(0.5)", 'T.Let(-A[i], where={T.Var("x", "int32"): i})')
    (tmp_path / "k.py").write_text(text)
    program = tirx.load(tmp_path / "k.py").halve
    tirx.run(program, values := np.full(32, -2, np.float16), device="sim")
    assert type(program).__module__.startswith("tvm_tirx") and (values == 2).all()

    (tmp_path / "k.py").write_text(text + "    A[i + 1] = 0\n")
    found = json.loads(command("check", "k.py", "--format", "json", cwd=tmp_path).stdout)
    assert [(each["code"], each["line"]) for each in found] == [
        ("out-of-bounds", 9),
        ("data-race", 9),
    ]


def test_the_command_explores_on_it(tmp_path):
    (tmp_path / "k.py").write_text(KERNEL)
    done = command("explore", "k.py", "--reference", cwd=tmp_path)
    assert done.returncode == 0 and "SplitHostDevice" in done.stdout
    assert "PTX beside source" in done.stdout


@pytest.mark.parametrize(
    ("settings", "text", "wanted"),
    [
        ("", MASKED, []),
        (SETTING, KERNEL, []),
        (SETTING, MASKED, [("reference-error", 9)]),
        (SETTING, KERNEL + "    A[i] = oops\n", [("undefined-name", 9)]),
        (SETTING, MASKED.replace("tvm_tirx", "tirx"), []),
    ],
)
def test_a_setting_adds_its_errors_to_ours(tmp_path, settings, text, wanted):
    (tmp_path / "pyproject.toml").write_text(settings)
    (tmp_path / "k.py").write_text(text)
    found = json.loads(command("check", "k.py", "--format", "json", cwd=tmp_path).stdout)
    assert [(each["code"], each["line"]) for each in found if each["severity"] == "error"] == wanted


def test_the_server_adds_them_too(tmp_path):
    (tmp_path / "pyproject.toml").write_text(SETTING)

    def has_theirs(found):
        return any(each["code"] == "reference-error" for each in found)

    with editor(tmp_path, "--trust") as server:
        found = server.edit(MASKED, until=has_theirs)
    assert [each["range"]["start"]["line"] for each in found if has_theirs([each])] == [8]
