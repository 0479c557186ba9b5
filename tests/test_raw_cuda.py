"""Raw CUDA in a kernel, which the simulator runs as the PTX that NVRTC makes of it."""

import numpy as np
import pytest

import tirx
from support import failure, kernel, run_clean


def raw(source, ty="float64"):
    call = f't = T.cuda.thread_idx("x")\nA[t] = T.cuda.func_call("t", A[t], {source!r}, ty="{ty}")'
    return kernel(f'A: T.Tensor((n,), "{ty}")', call, block="n")


@pytest.mark.parametrize("ty", ["float32", "float64"])
@pytest.mark.parametrize("name", "sin tan exp log1p tanh arctan cbrt".split())
def test_cudas_own_mathematics_runs_as_ptx(name, ty):
    c = "float" if ty == "float32" else "double"
    program = raw(f"__device__ {c} t({c} x) {{ return {name.replace('arc', 'a')}(x); }}", ty)
    values = np.array([0.0, 0.3, 2.5, 40.0, 1e22 if name in ("sin", "tan") else 7], ty)
    want = getattr(np, name)(values.astype(float))
    assert tirx.run(program, values, device="sim").device == "ptx"
    np.testing.assert_allclose(values, want, rtol=8 * np.finfo(ty).eps)


def test_raw_cuda_with_calls_tables_a_switch_and_printf(capsys):
    source = """
    __constant__ int32_t table[3] = {10, -20, 30};
    struct Pair { int a; short b; };
    __device__ __noinline__ Pair split(int x) { return {x / 3, (short)(x % 3)}; }
    __device__ int t(int x) {
      int local[8];
      for (int i = 0; i < 8; i++) local[i] = i * x;
      Pair p = split(x);
      if (x == 4) printf("%s %03d %.1f\\n", "at", x, 1.5);
      switch (x) { case 0: return 7; case 1: return x << 9; case 2: break; default: x = 0; }
      return x + table[p.b] + local[p.a];
    }
    """
    (got,) = run_clean(raw(source, "int32"), [np.arange(7, dtype=np.int32)])
    assert got.tolist() == [7, 512, 32, 13, -16, 35, 22]
    assert capsys.readouterr().out == "at 004 1.5\n"


def test_a_mistake_in_raw_cuda_is_reported_on_the_call():
    got = failure(tirx.run, raw("__device__ double t(double x) { return y; }"), np.zeros(1))
    assert got.line == 5 and '"y" is undefined' in got.message and "return y;" in got.help
