import pickle

import numpy as np
import pytest
import tvm_tirx
from tvm_tirx.script import tirx as T

import tirx


@T.function
def double(A: T.Tensor((64,), "float32"), B: T.Tensor((64,), "float32"), reach: T.int32):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=2, block=32))
    i = T.cuda.block_idx("x") * 32 + T.cuda.thread_idx("x")
    B[i] = A[i * reach] * T.float32(2)


def tensors():
    device = tvm_tirx.cuda(0)
    assert device.exist and device.compute_version == "10.0"
    return [tvm_tirx.runtime.tensor(np.arange(64, dtype="float32"), device) for _ in "ab"]


def pickled(function, target):
    return pickle.loads(pickle.dumps(tirx.compile(function, target)))


@pytest.mark.parametrize("compiler", [tvm_tirx.tirx.compile, tirx.compile, pickled])
def test_it_compiles_and_launches(compiler):
    a, b = tensors()
    compiler(double, target="cuda")(a, b, 1)
    np.testing.assert_array_equal(b.numpy(), 2 * a.numpy())


@pytest.mark.xfail(strict=True)
def test_an_overrun_is_a_finding():
    tvm_tirx.tirx.compile(double, target="cuda")(*tensors(), 2)
