"""Other libraries' tensors on the host, and executables that are pickled."""

import gc
import pickle
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import tirx
from support import EXAMPLES, failure, function, kernel
from tirx import ir
from tirx.backend.cuda import nvrtc
from tirx.driver import dlpack
from tirx.driver.arrays import copies

# DLPack's code for each, from its header.
CODES = {"bfloat16": 4, "float8_e4m3fn": 10, "float8_e5m2": 12, "float16": 2, "bool": 6}


class Foreign:
    """A tensor that is known only through DLPack, from before its version 1."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return dlpack.CPU, 0

    def __dlpack__(self):
        capsule = self.array.view(f"u{self.array.itemsize}").__dlpack__()
        dlpack.opened(capsule)[0].code = CODES[self.array.dtype.name]
        return capsule


@pytest.mark.parametrize("dtype", CODES)
def test_narrow_types_are_shared_in_place_and_copied(dtype):
    program = kernel(f'A: T.Tensor((2,), "{dtype}")', "A[0] = A[1]", block=1)
    tirx.run(program, Foreign(array := np.array([0, 1], dtype)), device="sim")
    (copy,) = copies([Foreign(array[::-1])])
    assert array.tolist() == copy.tolist() == [1, 1] and not np.shares_memory(array, copy)


def test_a_shared_array_keeps_its_tensor_alive_and_no_longer():
    owner = weakref.ref(array := np.ones(4, "float16"))
    shared = dlpack.shared(Foreign(array))[1:]
    del array
    gc.collect()
    assert owner() is not None
    del shared
    assert owner() is None


def test_a_read_only_tensor_stays_so():
    class Versioned(Foreign):
        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

    (array := np.ones(2, "float32")).flags.writeable = False
    program = function('A: T.Tensor((2,), "float32")', "A[0] = 2")
    assert "read-only" in failure(tirx.run, program, Versioned(array), device="sim").message


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_a_pickled_executable_runs_without_being_compiled_again(path, monkeypatch):
    file = tirx.load(path)
    (program,) = (value for value in vars(file).values() if isinstance(value, ir.Function))
    data = pickle.dumps(compiled := tirx.compile(program, check=False))
    monkeypatch.setattr(nvrtc, "compile_cuda", None)
    loaded = pickle.loads(data)
    assert loaded.cubin == compiled.cubin and loaded.cubin.startswith(b"\x7fELF")
    assert (loaded.target, loaded.resources) == (compiled.target, compiled.resources)
    args, expected = file.example(np.random.default_rng(1))
    loaded(*args)
    for position, want in expected.items():
        np.testing.assert_allclose(args[position], want, rtol=1e-3, atol=1e-3)


def test_a_pickle_of_version_1_opens_in_another_process_with_its_source_lines():
    script = """if True:
        import pickle, sys, numpy as np
        loaded = pickle.loads(sys.stdin.buffer.read())
        for device in ("sim", "ptx"):
            (found,) = loaded.run(np.zeros(3, "float32"), device=device).findings
            print(found.code, found.path, found.line)
    """
    stored = Path(__file__).with_name("kernels") / "executable-1.pickle"
    said = subprocess.check_output([sys.executable, "-c", script], input=stored.read_bytes())
    assert said.decode().splitlines() == ["out-of-bounds shift.py 8"] * 2


def test_a_host_program_is_pickled_and_has_no_cubin():
    compiled = tirx.compile(function('A: T.Tensor((2,), "float32")', "A[0] = 2"))
    pickle.loads(pickle.dumps(compiled))(array := np.zeros(2, "float32"))
    assert array[0] == 2 and "no CUBIN" in failure(lambda: compiled.cubin).message
    later = compiled.__getstate__() | {"version": 2}
    assert "later TIRx Studio" in failure(compiled.__setstate__, later).message
