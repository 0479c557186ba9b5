"""Parameters that are pointers, tensor maps or tensors of vectors."""

import sys

import numpy as np
import pytest

import tirx
from stand_in_driver import StandInDriver, cupy_stand_in
from support import check_every_stage, command, failure, function, kernel, run_clean
from tirx import ir
from tirx.checks import check_module
from tirx.driver import executable

FLOATS = 'ty_args=[T.Tensor((32,), "float32")]'
POINTERS = 'source: T.handle, bias: T.handle("float32"), target: T.Ptr("float32")'
LAUNCH = "T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32))"
HOST = f"""
A = T.decl_tensor(source, {FLOATS})
later = T.ptr_byte_offset(target, 4)
number = T.reinterpret(later, ty="uint64")
has_bias = not T.isnullptr(bias)
"""
ELEMENT = f"""
    B = T.decl_tensor(later, {FLOATS})
    B[t] = A[t] * 2
    if has_bias and not T.isnullptr(bias):
        B[t] += T.decl_tensor(T.reinterpret(bias, ty=T.handle), {FLOATS})[t]
"""
ON_GPU = f"""{HOST}with {LAUNCH}:
    t = T.cuda.thread_idx("x"){ELEMENT}
    T.decl_tensor(T.reinterpret(number, ty=T.Ptr("float32")), {FLOATS})[t] += 1
"""
ON_CPU = f"{HOST}for t in range(32):{ELEMENT}    B[t] += 1"
A = np.arange(32, dtype=np.float32)


def arrays(has_bias=True):
    return [A.copy(), np.full(32, 10, np.float32) if has_bias else None, np.zeros(33, np.float32)]


def assert_right(args):
    assert args[2].tolist() == [0, *(2 * A + 1 + 10 * (args[1] is not None))]


def found_in(program):
    found = check_module(ir.IRModule((program,)), ir.Target.of("cuda -arch=sm_90"), hints=True)
    return [(each.code, each.line) for each in found]


@pytest.fixture
def driver(monkeypatch):
    """Its maps are real, so that kernels can copy through them."""
    monkeypatch.delattr(StandInDriver, "cuTensorMapEncodeTiled")
    made = StandInDriver(monkeypatch)
    made.capabilities = [90]
    return made


@pytest.fixture
def cupy(monkeypatch, driver):
    monkeypatch.setitem(sys.modules, "cupy", made := cupy_stand_in())
    made.array = lambda values: None if values is None else made.asarray(driver.array(values))
    return made


@pytest.mark.parametrize("has_bias", [True, False])
def test_pointers_are_right_at_every_stage_and_as_ptx(has_bias):
    program = function(POINTERS, ON_GPU)
    check_every_stage(program, lambda: arrays(has_bias), assert_right)
    assert_right(run_clean(program, arrays(has_bias), "ptx"))


@pytest.mark.native
def test_the_cpu_takes_pointers_and_checks_them_against_their_arrays():
    program = function(POINTERS, ON_CPU)
    for has_bias in (True, False):
        assert_right(run_clean(program, arrays(has_bias), "cpu"))
    for device in ("cpu", "sim"):
        for wrong in ([A[:31], None, np.zeros(33, np.float32)], [None, None, np.zeros(33, "f4")]):
            found = tirx.run(program, *wrong, device=device).findings
            assert [(each.code, each.line) for each in found] == [("out-of-bounds", 9)]


def test_a_gpu_gets_its_own_addresses_in_every_call(driver, cupy, monkeypatch):
    exe = tirx.compile(function(POINTERS, ON_GPU))
    exe.run(*(args := arrays()), device="cuda")
    assert_right(args)
    for _ in range(2):
        for has_bias in (True, False):
            exe(*(on_gpu := [*map(cupy.array, arrays(has_bias))]))
            driver.finish()
            assert_right([each and each.values for each in on_gpu])
        monkeypatch.setattr(executable, "bind", None)  # which a repeated call does without
    assert not driver.leaked


def test_an_address_that_goes_as_a_number_is_not_promised_to_be_apart():
    assert "__restrict__" not in tirx.compile(function(POINTERS, ON_GPU)).source()
    assert (
        "__restrict__" in tirx.compile(kernel("source: T.handle, target: T.handle", SHIFT)).source()
    )


SHIFT = f"""
t = T.cuda.thread_idx("x")
T.decl_tensor(target, {FLOATS})[t] = T.decl_tensor(source, {FLOATS})[t]
"""


def test_pointers_into_one_array_are_one_memory(driver):
    program, whole = kernel("source: T.handle, target: T.handle", SHIFT), np.arange(64, dtype="f4")
    for device in ("sim", "ptx"):
        (found,) = tirx.run(program, whole, whole[1:], device=device).findings
        assert (found.code, found.line) == ("data-race", 5)
    assert "data-race" in repr(tirx.debug(program, whole, whole[1:]).resume().resume())
    whole = np.arange(65, dtype=np.float32)
    tirx.run(program, whole, whole[33:], device="cuda")
    assert whole.tolist() == [*range(33), *range(32)]


def test_a_pointer_takes_an_array_that_it_may_use_as_it_does():
    program, frozen = function(POINTERS, ON_GPU), np.zeros(33, np.float32)
    frozen.flags.writeable = False
    run_clean(program, [frozen, frozen, np.zeros(33, np.float32)])
    for args, says in (
        ([A, None, frozen], "`target` is read-only"),
        ([7, None, A], "`source` is a pointer, so it cannot be a `int`"),
        ([A[::-1], None, A], "no negative stride"),
        ([tirx.TensorMap(A, [32], [], [32]), None, A], "cannot be a tensor map"),
    ):
        assert says in failure(tirx.run, program, *args).message


def test_the_checker_finds_faults_in_views_and_says_what_it_took_on_trust():
    params = "source: T.handle, target: T.handle"
    assert found_in(kernel(params, SHIFT)) == [("not-checked", 2)]
    assert ("out-of-bounds", 5) in found_in(kernel(params, SHIFT.replace("[t] =", "[t + 1] =")))
    assert ("data-race", 5) in found_in(kernel(params, SHIFT.replace("[t] =", "[0] =")))
    guarded = f"if T.isnullptr(source):\n    T.decl_tensor(target, {FLOATS})[32] = 0"
    assert {line for _, line in found_in(kernel(params, guarded))} == {2, 5}
    assert {code for code, _ in found_in(function(POINTERS, ON_GPU))} == {"not-checked"}


MAPS = 'source: T.handle("tensormap"), target: T.TensorMap'
COPY = """
row = T.cuda.block_idx("x") * 8
tile = T.alloc_shared((8, 32), "float32", align=1024)
landed = T.alloc_shared((1,), "uint64")
T.ptx.mbarrier.init.shared.b64(landed, 1)
T.ptx.fence.proxy.async_()
T.ptx.mbarrier.arrive.expect_tx.shared.b64(landed, 1024)
T.ptx["cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes"](
    tile, T.address_of(source), 0, row, landed
)
T.cuda.mbarrier_wait(landed.data, 0)
T.ptx["cp.async.bulk.tensor.2d.global.shared::cta.bulk_group"](T.address_of(target), 0, row, tile)
T.ptx.cp.async_.bulk.commit_group()
T.ptx.cp.async_.bulk.wait_group(0)
"""
ROWS = np.arange(16 * 32, dtype=np.float32).reshape(16, 32)
ROWS.flags.writeable = False


def mapped(array):
    return tirx.TensorMap(array, (32, 16), (128,), (32, 8), swizzle=128)


def maps():
    return [mapped(ROWS), mapped(np.zeros_like(ROWS))]


def assert_copied(args):
    np.testing.assert_array_equal(args[1].array, ROWS)


def test_tensor_maps_are_passed_at_every_stage_and_as_ptx():
    program = kernel(MAPS, COPY, grid=2, block=1)
    check_every_stage(program, maps, assert_copied)
    assert_copied(run_clean(program, maps(), "ptx"))
    assert {code for code, _ in found_in(program)} == {"not-checked"}
    assert "pass a `tirx.TensorMap`" in failure(tirx.run, program, ROWS, maps()[1]).help
    assert "`target` is read-only" in failure(tirx.run, program, *maps()[::-1]).message


def test_a_map_over_a_gpus_array_is_encoded_for_each_address(driver, cupy, monkeypatch):
    exe = tirx.compile(kernel(MAPS, COPY, grid=2, block=1))
    exe.run(*(args := maps()), device="cuda")
    assert_copied(args)
    exe.run(*(args := [mapped(cupy.array(x)) for x in (ROWS, ROWS * 0)]), device="sim")
    np.testing.assert_array_equal(args[1].array.values, ROWS)
    for _ in range(2):
        exe(mapped(cupy.array(ROWS)), mapped(target := cupy.array(ROWS * 0)))
        driver.finish()
        np.testing.assert_array_equal(target.values, ROWS)
        monkeypatch.setattr(executable, "bind", None)


@pytest.mark.slow
def test_a_map_is_made_of_a_pointer_on_the_host(driver):
    encode = """
    {0} = T.stack_alloca("tensormap", 1)
    sizes = 32, 16, 128, 32, 8, 1, 1
    T.cuda.tensormap_encode_tiled({0}, {1}, *sizes, descriptor_dtype="float32", rank=2)
    """.replace("\n    ", "\n")
    launch = "T.device_entry(launch=T.cuda.LaunchConfig(grid=2, block=1))"
    body = encode.format("source", "a") + encode.format("target", "b") + launch + COPY
    for device in ("sim", "cuda"):
        args = run_clean(function("a: T.handle, b: T.handle", body), [ROWS, ROWS * 0], device)
        np.testing.assert_array_equal(*args)


@pytest.mark.slow
def test_the_explorer_and_the_debugger_run_on_copies_of_a_maps_array():
    program, args = kernel(MAPS, COPY, grid=2, block=1), maps()
    report = tirx.explore(program, *args, device="sim")._found.run
    assert report.passed and report.tensors[1].high == "511"
    assert tirx.debug(program, *args).break_at("commit_group").resume()["tile[0, 3]"] == 3
    assert not args[1].array.any()


@pytest.mark.slow
def test_an_example_gives_the_command_its_maps(tmp_path):
    text = "import numpy as np, tirx\nfrom tirx.script import tirx as T\n"
    text += kernel(MAPS, COPY, grid=2, block=1).script() + "\n"
    (tmp_path / "k.py").write_text(text)
    assert "`source` is a tensor map" in command("run", "k.py", cwd=tmp_path).stderr
    text += "def example(rng):\n    a = rng.random((16, 32), np.float32)\n"
    text += "    maps = [tirx.TensorMap(x, (32, 16), (128,), (32, 8)) for x in (a, a * 0)]\n"
    for expected, status in (("a", 0), ("a + 1", 1)):
        (tmp_path / "k.py").write_text(f"{text}    return maps, {{1: {expected}}}\n")
        assert command("run", "k.py", cwd=tmp_path).returncode == status


def test_a_tensor_of_vectors_takes_an_array_with_an_axis_for_the_lanes():
    params = 'A: T.Tensor((n,), "float32x4"), B: T.Tensor((n,), "float32x4")'
    program = kernel(params, 't = T.cuda.thread_idx("x")\nif t < n:\n    B[t] = A[t] * 2')

    def vectors():
        return [A.reshape(8, 4), np.zeros((8, 4), np.float32)]

    def check(args):
        np.testing.assert_array_equal(args[1], 2 * args[0])

    check_every_stage(program, vectors, check)
    check(run_clean(program, vectors(), "ptx"))
    assert "ld.global.nc.v4" in tirx.compile(program).source("ptx")
    assert tirx.explore(program)._found.run.passed
