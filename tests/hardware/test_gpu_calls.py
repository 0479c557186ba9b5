"""Calls of an executable on a GPU, with a stand-in for the driver. They say nothing of hardware."""

import ctypes
import math
import random
import re
import sys

import numpy as np
import pytest
from cuda.bindings import driver as bindings

import tirx
from stand_in_driver import cupy_stand_in
from support import failure, function
from tirx.backend.cuda import driver as ours
from tirx.backend.cuda.wheels import include_folders
from tirx.cli import doctor, main
from tirx.driver import executable
from tirx.stencil import PARALLEL, Field, computation, interval, stencil

LAUNCH = "T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(n, 32), block=32))"
INDEX = 'i = T.cuda.block_idx("x") * 32 + T.cuda.thread_idx("x")'
PAIR = 'A: T.Tensor((n,), "float32"), B: T.Tensor((n,), "float32")'


def axpy():
    body = f"{LAUNCH}\n{INDEX}\nif i < n:\n    B[i] = gain * A[i] + shift"
    return function(f"{PAIR}, gain: T.float32, shift: T.int8", body)


@pytest.fixture
def cupy(monkeypatch, driver):
    monkeypatch.setitem(sys.modules, "cupy", made := cupy_stand_in())
    made.array = lambda values, gpu=0: made.asarray(driver.array(np.float32(values), gpu))
    return made


def test_our_declarations_are_those_of_nvidia_s_bindings():
    for enum, theirs, prefix in (
        (ours.DeviceAttribute, bindings.CUdevice_attribute, "CU_DEVICE_ATTRIBUTE_"),
        (ours.FunctionAttribute, bindings.CUfunction_attribute, "CU_FUNC_ATTRIBUTE_"),
        (ours.LaunchAttributeId, bindings.CUlaunchAttributeID, "CU_LAUNCH_ATTRIBUTE_"),
        (ours.JitOption, bindings.CUjit_option, "CU_JIT_"),
        (ours.Status, bindings.CUresult, "CUDA_ERROR_"),
    ):
        assert {e.name: e.value for e in enum} == {
            e.name: getattr(theirs, prefix + e.name) for e in enum
        }
    config, attributes = bindings.CUlaunchConfig(), [bindings.CUlaunchAttribute() for _ in "ab"]
    config.gridDimX, config.gridDimZ, config.blockDimY, config.sharedMemBytes = 2, 3, 4, 5
    attributes[1].id = bindings.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    attributes[1].value.clusterDim.y = 7
    config.hStream, config.attrs, config.numAttrs = 6, attributes, 2
    read = ours.LaunchConfig.from_address(config.getPtr())
    assert (*read.grid, *read.block, read.shared_bytes, read.stream) == (2, 0, 3, 0, 4, 0, 5, 6)
    second = read.attributes[read.attribute_count - 1]
    assert (second.id, second.value[:3]) == (ours.CLUSTER_DIMENSION, [0, 7, 0])


def test_each_function_is_declared_as_in_cuda_s_header():
    header = (include_folders()[0] / "cuda.h").read_text()
    wide = re.compile(r"\*|CU(context|module|function|stream|event|deviceptr)\b|size_t")
    for name, parameters in ours.SIGNATURES.items():
        plain = name.removesuffix("_v2")
        if plain != name:
            assert re.search(rf"#define {plain} +{name}\b", header)
        declared = re.search(rf"CUresult CUDAAPI {plain}\((.*)\);", header)[1].split(",")
        sizes = [8 if wide.search(each) else 4 for each in declared]
        assert list(map(ctypes.sizeof, parameters)) == sizes, name


def test_a_call_goes_to_its_arrays_gpu_and_the_caller_s_stream_and_does_not_wait(driver, cupy):
    compiled, a, b = tirx.compile(axpy()), cupy.array([1, 2], gpu=1), cupy.array([0, 0], gpu=1)
    driver.contexts.append(0)
    for stream, gain in ((7, 2), (9, 3)):  # the second call takes the quick way
        cupy.streams[1], before = stream, b.values.tolist()
        result = compiled(a, b, gain, 1)
        assert (driver.launches[-1].gpu, driver.launches[-1].stream) == (1, stream)
        assert b.values.tolist() == before and not driver.waits and driver.contexts == [0]
        assert math.isnan(result.seconds) and str(result) == "Started on the GPU."
        driver.finish(stream)
        assert b.values.tolist() == [gain + 1, 2 * gain + 1]


def test_run_waits_and_times(driver, cupy):
    a, b = cupy.array([1, 2]), cupy.array([0, 0])
    cupy.streams[0] = 5
    result = tirx.run(axpy(), a, b, 2, 0)
    assert (result.device, result.seconds, b.values.tolist()) == ("cuda", 0.002, [2, 4])
    assert driver.launches[0].stream == 5


def test_a_repeated_call_checks_nothing_twice_and_misses_no_change(driver, cupy, monkeypatch):
    binds, bind = [], executable.bind
    monkeypatch.setattr(executable, "bind", lambda *args: binds.append(1) or bind(*args))
    compiled, rng = tirx.compile(axpy()), random.Random(0)
    memory = cupy.array(np.arange(128))
    for _ in range(150):
        size, gain, shift = rng.choice([8, 40]), rng.choice([0.5, -1]), rng.choice([1, -3, 200])
        first, second = (rng.choice([0, 4, 41, 48, 88]) for _ in "ab")
        a, b, wanted = memory[first:][:size], memory[second:][:size], memory.values.copy()
        if shift == 200 or 0 < abs(first - second) < size:
            assert failure(compiled, a, b, gain, shift).code == "bad-argument"
            binds.pop()
        else:
            wanted[second:][:size] = np.float32(gain) * a.values + shift
            compiled(a, b, gain, shift)
            if 41 in (first, second):  # it is not aligned, so it is copied each time
                binds.pop()
        driver.finish()
        np.testing.assert_array_equal(memory.values, wanted)
        memory.values[:] = np.arange(128)
    assert len(binds) <= 8 and not driver.leaked  # 2 sizes, 2 types of `gain`, apart or the same


def test_a_number_that_the_host_computes_with_gets_a_plan_of_its_own(driver, cupy):
    entry = "with T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1)):"
    body = "W = T.alloc_tensor(ty_args=[T.Tensor((1,), 'float32')])\nfor k in range(rounds):\n"
    body += f"    {entry}\n        W[0] = A[0] + rounds\n    {entry}\n        A[0] = W[0]"
    compiled = tirx.compile(function('A: T.Tensor((1,), "float32"), rounds: T.int32', body))
    a = cupy.array([0])
    for rounds in (1, 3, 1, 3):
        compiled(a, rounds)
    assert not driver.leaked and a.values[0] == 20


def test_host_code_prints_each_time_and_reads_no_tensor_for_an_assumption(driver, cupy, capfd):
    body = f'print("called")\nT.assume(A[0] == 3)\n{LAUNCH}\n{INDEX}\nif i < n:\n    B[i] = A[i]'
    compiled, a, b = tirx.compile(function(PAIR, body)), cupy.array([3]), cupy.array([0])
    compiled(a, b), compiled(a, b), driver.finish()
    assert capfd.readouterr().out == "called\n" * 2 and b.values[0] == 3


def test_the_streams_of_two_libraries_keep_in_step(driver, cupy):
    compiled, a, b = tirx.compile(axpy()), cupy.array([1]), driver.array(np.float32([0]))
    cupy.streams[0] = 7
    driver.queues[0].append(lambda: b.values.fill(-1))
    compiled(a, b, 2, 0)
    driver.finish(0)
    assert (b.consumer_stream, b.values[0]) == (1, 2)


def test_tensors_on_two_gpus_or_on_one_that_cannot_run_the_code_are_refused(driver, cupy):
    driver.capabilities[1] = 90
    compiled, there = tirx.compile(axpy()), [cupy.array([1], gpu=1) for _ in "ab"]
    assert "cuda:0 and cuda:1" in failure(compiled, cupy.array([1]), there[0], 1, 1).message
    assert "sm_80, and the GPU is an sm_90" in failure(compiled, *there, 1, 1).message
    tirx.run(axpy(), *there, 1, 1)
    assert ".target sm_90" in driver.images[-1] and there[1].values[0] == 2


def test_gpu_tensors_can_be_simulated(driver, cupy):
    a, b = cupy.array([1, 2]), cupy.array([0, 0])
    assert tirx.run(axpy(), a, b, 2, 0, device="sim").device == "sim"
    assert b.values.tolist() == [2, 4] and not driver.launches


def test_a_stencil_runs_where_its_tensors_are(driver):
    @stencil
    def shift(a: Field[np.float32], b: Field[np.float32]):
        with computation(PARALLEL), interval(...):
            b[0, 0, 0] = a[1, 0, 0]

    values = np.arange(96, dtype=np.float32).reshape(4, 3, 8)
    a, b = driver.array(values), driver.array(np.zeros_like(values))
    assert shift(a, b, origin=(1, 1, 0), domain=(2, 2, 8)).device == "cuda"
    assert driver.launches and not driver.waits and not driver.leaked
    wanted = np.zeros_like(values)
    wanted[1:3, 1:] = values[2:, 1:]
    np.testing.assert_array_equal(b.values, wanted)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"version": 12040}, "driver is for CUDA 12.4, which is too old install version 580"),
        ({"capabilities": [70]}, "an sm_70, which is too old CUDA 13 compiles for sm_75"),
        ({"statuses": {"cuInit": 100}}, "there is no GPU to run on the driver sees none"),
        ({"statuses": {"cuInit": 999}}, "driver cannot be used: CUDA_ERROR_UNKNOWN"),
    ],
)
def test_a_gpu_that_is_of_no_use_is_explained(driver, settings, words, capsys, monkeypatch):
    vars(driver).update(settings)
    on_host = [np.ones(2, np.float32) for _ in "ab"]
    compiled = tirx.compile(axpy())
    assert compiled.target.arch == "sm_90" and compiled(*on_host, 1, 1).device == "sim"
    for found in (
        failure(tirx.run, axpy(), *on_host, 1, 1, device="cuda"),
        failure(compiled, *map(driver.array, on_host), 1, 1),
    ):
        assert found.code == "no-gpu" and words in f"{found.message} {found.help}"
    monkeypatch.setattr(doctor, "_PARTS", [each for each in doctor._PARTS if each[0] == "GPU"])
    monkeypatch.setenv("COLUMNS", "200")
    assert main(["doctor"]) == 0
    assert words in " ".join(capsys.readouterr().out.split())


def test_a_fault_and_a_lack_of_memory_are_errors_of_ours(driver):
    on_host = [np.ones(2, np.float32) for _ in "ab"]
    driver.statuses["cuEventSynchronize"] = 999
    assert "the GPU stopped" in failure(tirx.run, axpy(), *on_host, 2, 1).message
    assert on_host[1].tolist() == [1, 1] and not driver.contexts
    driver.statuses["cuMemAllocAsync"] = 2
    assert "ran out of memory" in failure(tirx.run, axpy(), *on_host, 2, 1).message
