import math
import pickle

import ml_dtypes
import numpy as np
import pytest
import tvm
import tvm_ffi
from tvm.script import tirx as T

import tirx

GPU = tvm.cuda(0)


@T.prim_func
def scale(x: T.handle, y: T.handle, gain: T.float32):
    n = T.int32()
    X = T.match_buffer(x, (n,), "bfloat16")
    Y = T.match_buffer(y, (n,), "float32")
    T.device_entry()
    block = T.cta_id([T.ceildiv(n, 32)])
    t = T.thread_id([32])
    if block * 32 + t < n:
        Y[block * 32 + t] = T.cast(X[block * 32 + t], "float32") * gain


@T.prim_func
def trap(A: T.Buffer((1,), "int32")):
    T.device_entry()
    T.cta_id([1])
    T.thread_id([1])
    T.cuda.trap_when_assert_failed(A[0] == 1)


def built(function=scale, target="cuda"):
    return tvm.compile(tvm.IRModule({"main": function}), target=target, tir_pipeline="tirx")


def arrays():
    return np.arange(40).astype(ml_dtypes.bfloat16), np.zeros(40, "float32")


def tensors(device=GPU):
    return [tvm.runtime.tensor(each, device) for each in arrays()]


def test_the_device():
    assert GPU.exist and not tvm.cuda(1).exist and "H100 (simulated" in GPU.device_name
    assert (GPU.compute_version, GPU.multi_processor_count, GPU.warp_size) == ("9.0", 132, 32)
    assert GPU.total_global_memory == 80 << 30 and GPU.max_thread_dimensions == [1024, 1024, 64]
    assert tvm.target.Target("cuda").attrs["arch"].startswith("sm_90")
    with pytest.raises(tirx.TirxError, match="no `cuda:1`"):
        tvm.runtime.empty((1,), "int32", tvm.cuda(1))


def test_copies_and_memory_that_nothing_wrote():
    x, _ = tensors()
    assert x.device == GPU and x.copyto(GPU).copyto(tvm.cpu()).numpy()[39] == 39
    assert np.isnan(tvm.runtime.empty((3,), "float32", GPU).numpy()).all()


def test_a_launch_on_a_stream():
    (x, y), stream = tensors(), GPU.create_raw_stream()
    with tvm_ffi.use_raw_stream(GPU, stream):
        built()(x, y, 2.0)
    GPU.sync(stream)
    assert y.numpy()[39] == 78


def test_what_a_gpu_refuses_is_refused():
    with pytest.raises(ValueError, match="device_type"):
        built()(*tensors(tvm.cpu()), 2.0)
    with tvm.target.Target({"kind": "cuda", "arch": "sm_80"}) as target:
        for_ampere = built(target=target)
    with pytest.raises(tirx.TirxError, match="for sm_80, and the simulated GPU is an sm_90a"):
        for_ampere(*tensors(), 2.0)


def test_a_trap_is_an_exception_that_a_test_may_expect():
    with pytest.raises(RuntimeError, match=r"assertion-failed.*\n.*test_suite.py"):
        built(trap)(tvm.runtime.tensor(np.zeros(1, "int32"), GPU))


def test_a_library_is_exported_and_loaded(tmp_path):
    built().export_library(path := str(tmp_path / "scale.so"))
    tvm.runtime.load_module(path)["main"](*(both := tensors()), 3.0)
    assert both[1].numpy()[1] == 3


def test_no_time_is_given_but_the_kernel_runs(capsys):
    x, y = tensors()
    result = built().jit().time_evaluator("main", GPU, number=1000, repeat=2)(x, y, 2.0)
    assert math.isnan(result.mean) and y.numpy()[1] == 2 and "NaN" in capsys.readouterr().err


def test_our_executable_goes_through_tvm_s_runtime():
    compiled, (x, y) = tirx.compile(scale), arrays()
    assert compiled.run(x, y, 2, device="cuda").device == "cuda" and y[39] == 78
    x, y = tensors()
    for gain in (3, 4.5):  # the second call takes the quick way
        compiled(x, y, gain)
        assert y.numpy()[2] == 2 * gain
    with pytest.raises(tirx.TirxError, match="`X` must have dtype bfloat16"):
        compiled(y, tensors()[1], 1)
    pickle.loads(pickle.dumps(compiled))(x, y, 5)
    assert y.numpy()[1] == 5
