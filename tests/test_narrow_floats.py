"""Floats of 4, 6 and 8 bits: conversions, packed storage, views and arguments."""

import math
import runpy

import ml_dtypes
import numpy as np
import pytest

import tirx
from support import check_every_stage, failure, function, kernel, run_clean
from tirx import ir
from tirx.arith.arrays import numpy_type
from tirx.checks import check_module
from tirx.driver.dlpack import opened
from tirx.ir.dtype import NARROW_FLOAT_NAMES

DEVICES = ["sim", "ptx", pytest.param("cpu", marks=pytest.mark.native)]
FP4, SCALE = "float4_e2m1fn", "float8_e8m0fnu"
FOR_SCALING = [FP4, "float6_e2m3fn", "float6_e3m2fn", SCALE]
OTHERS = [name for name in NARROW_FLOAT_NAMES if name not in FOR_SCALING]
E2M1 = np.dtype(ml_dtypes.float4_e2m1fn)


def built(device, params, body):
    return function(params, body) if device == "cpu" else kernel(params, body, block=1)


def every_number(name):
    return np.arange(2 ** int(name[5]), dtype=np.uint8).view(name)


def awkward_floats(name):
    """Each number of the type, each tie between two, their neighbours, and the extremes."""
    with np.errstate(all="ignore"):
        exact = every_number(name).astype(np.float32)
    exact = np.unique(exact[np.isfinite(exact)])
    points = np.concatenate([exact, exact[:-1] / 2 + exact[1:] / 2])
    near = [np.nextafter(points, np.float32(side)) for side in (-math.inf, math.inf)]
    edges = np.array([0.0, -0.0, -3.0, 1e-42, 3e38, -3e38, math.inf, -math.inf, math.nan], "f4")
    return np.concatenate([points, *near, edges])


def rounded(values, name):
    """By ml_dtypes, with the rules that CUDA documents where the two differ."""
    most = float(ml_dtypes.finfo(name).max)
    if name == SCALE:
        sizes = np.clip(abs(values.astype(np.float64)), 2.0**-127, most)
        return np.exp2(np.ceil(np.log2(sizes))).astype(np.float32)
    if name[5] != "8":
        values = np.where(np.isnan(values), most, values)
    return np.clip(values, -most, most).astype(name).astype(np.float32)


def assert_same_floats(got, want):
    got, want = (np.asarray(each).astype(np.float32) for each in (got, want))
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(*(np.signbit(x) & ~np.isnan(x) for x in (got, want)))


def elements(*shape):
    return np.random.default_rng(0).integers(0, 16, shape, np.uint8).view(E2M1)


def pairs(array):
    codes = array.view(np.uint8)
    return codes[..., ::2] | codes[..., 1::2] << 4


def errors(program):
    found = check_module(ir.IRModule((program,)), ir.Target.of("cuda -arch=sm_90"), hints=True)
    return [(each.code, each.line) for each in found if each.code != "uncoalesced"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "names", [FOR_SCALING, pytest.param(OTHERS, marks=pytest.mark.slow)], ids=["scaling", "others"]
)
def test_conversions_both_ways_follow_cuda(names, device):
    params, body, args = [], [], []
    for at, name in enumerate(names):
        wide, narrow = awkward_floats(name), every_number(name)
        args += [wide, np.zeros(len(wide), name), narrow, np.zeros(len(narrow), np.float32)]
        params += [
            f'{tensor}{at}: T.Tensor(({len(arg)},), "{arg.dtype.name}")'
            for tensor, arg in zip("ABCD", args[-4:], strict=True)
        ]
        for to, source, count in (("B", "A", len(wide)), ("D", "C", len(narrow))):
            index = "i" if device == "cpu" else '2 * T.cuda.thread_idx("x") + i'
            body += [f"for i in range({count if device == 'cpu' else 2}):"]
            body += [f"  if {index} < {count}:", f"    {to}{at}[{index}] = {source}{at}[{index}]"]
    source = ", ".join(params), "\n".join(body)
    run_clean(function(*source) if device == "cpu" else kernel(*source, block=1024), args, device)
    for at, name in enumerate(names):
        wide, narrowed, narrow, widened = args[4 * at : 4 * at + 4]
        with np.errstate(all="ignore"):
            assert_same_floats(narrowed, rounded(wide, name))
            assert_same_floats(widened, narrow)


@pytest.mark.parametrize("name", NARROW_FLOAT_NAMES)
def test_a_constant_is_rounded_as_a_conversion_is_and_prints_exactly(name):
    values, dtype = awkward_floats(name), ir.as_dtype(name)
    with np.errstate(all="ignore"):
        assert_same_floats([dtype.round(float(each)) for each in values], rounded(values, name))
    assert dtype(dtype.largest_float).script() == f"T.{name}({dtype.largest_float!r})"
    assert numpy_type(dtype).name == name


PACKED = f'A: T.Tensor((4, 16), "{FP4}"), B: T.Tensor((4, 16), "{FP4}")'
THROUGH_EVERY_MEMORY = f"""
t = T.cuda.thread_idx("x")
tile = T.alloc_shared((4, 16), "{FP4}")
own = T.alloc_local((2,), "{FP4}")
for j in range(2):
    tile[t // 8, t % 8 * 2 + j] = A[t // 8, t % 8 * 2 + j]
T.cuda.cta_sync()
for j in range(2):
    own[j] = -tile[3 - t // 8, 15 - t % 8 * 2 - j]
last: T.{FP4} = own[1]
B[t // 8, t % 8 * 2] = own[0]
B[t // 8, t % 8 * 2 + 1] = last
"""


def assert_mirrored(args):
    assert_same_floats(args[1], -args[0].astype(np.float32)[::-1, ::-1])


def test_packed_elements_go_through_every_memory_at_every_stage():
    program = kernel(PACKED, THROUGH_EVERY_MEMORY)

    def arrays():
        return [elements(4, 16), np.zeros((4, 16), E2M1)]

    check_every_stage(program, arrays, assert_mirrored)
    assert_mirrored(run_clean(program, arrays(), "ptx"))
    assert tirx.compile(program).resources[0].shared_bytes == 32
    assert errors(program) == []


def test_packed_arrays_on_a_gpu_are_used_in_place_and_numpys_are_packed_for_it(driver):
    exe, a = tirx.compile(kernel(PACKED, THROUGH_EVERY_MEMORY)), elements(4, 16)
    exe.run(a, b := np.zeros_like(a), device="cuda")
    assert_mirrored([a, b])
    exe.run(driver.array(pairs(a)), on_gpu := driver.array(np.zeros((4, 8), np.uint8)))
    np.testing.assert_array_equal(on_gpu.values, pairs(b))


@pytest.mark.parametrize("device", DEVICES)
def test_views_vectors_and_bits_agree_on_which_half_comes_first(device):
    params = f'A: T.Tensor((2, 16), "{FP4}"), P: T.Tensor((2,), "{FP4}x8")'
    params += ', U: T.Tensor((2, 8), "uint8"), W: T.Tensor((2,), "uint32"), F: T.Tensor((8,))'
    body = f"""
    raw, back = A.view("uint8"), U.view("{FP4}")
    for i in range(8):
        U[0, i] = raw[0, i]
    back[1, T.Ramp(0, 1, 8)] = A[1, T.Ramp(0, 1, 8)]
    back[1, T.Ramp(9, 1, 4)] = A[1, T.Ramp(9, 1, 4)]
    W[0] = T.reinterpret(A[0, T.Ramp(8, 1, 8)], ty="uint32")
    W[1] = T.reinterpret(A[0, 3], ty="uint8")
    P[1] = T.reinterpret(W[0], ty="{FP4}x8")
    F[T.Ramp(0, 1, 8)] = P[1]
    """
    a, p = elements(2, 16), np.zeros((2, 8), E2M1)
    u, w, f = np.zeros((2, 8), np.uint8), np.zeros(2, np.uint32), np.zeros(8, np.float32)
    run_clean(built(device, params, body), [a, p, u, w, f], device)
    copied = a.copy()
    copied[1, [8, 13, 14, 15]] = 0
    np.testing.assert_array_equal(u, pairs(copied))
    assert w.tolist() == [pairs(a).view(np.uint32)[0, 1], a.view(np.uint8)[0, 3]]
    assert_same_floats(p[1], a[0, 8:])
    assert_same_floats(f, a[0, 8:])


@pytest.mark.slow
def test_a_swizzled_tile_of_a_pool_is_the_same_seen_as_bytes():
    params = f'A: T.Tensor((8, 256), "{FP4}"), U: T.Tensor((8, 128), "uint8")'
    body = f"""
    t = T.cuda.thread_idx("x")
    from tirx.backend.cuda.lang import SMEMPool
    pool = SMEMPool()
    swizzled = T.ComposeLayout(5, 3, 3, T.TileLayout(T.S[(8, 256) : (256, 1)]))
    tile = pool.alloc((8, 256), "{FP4}", align=1024, layout=swizzled)
    pool.commit()
    for i, j in T.grid(8, 2):
        tile[i, 2 * t + j] = A[i, 2 * t + j]
    T.cuda.cta_sync()
    for i in range(8):
        U[i, 127 - t] = tile.view("uint8")[i, 127 - t]
    """
    program, a = kernel(params, body, block=128), elements(8, 256)
    for device in ("sim", "ptx"):
        _, u = run_clean(program, [a, np.zeros((8, 128), np.uint8)], device)
        np.testing.assert_array_equal(u, pairs(a))
    assert tirx.compile(program).resources[0].dynamic_bytes == 1024


def test_a_view_of_tensor_memory_scales_its_columns():
    body = f"""
    held = T.cuda.decl_tmem(0, ty_args=[T.Tensor((128, 64), "{FP4}", scope="tmem")])
    words = held.view("uint32")
    again = words.view("{FP4}")
    """
    held, words, again = (each.tensor.ty for each in ir.find(kernel("", body), ir.DeclTensor))
    assert [*map(int, words.shape)] == [128, 8]
    ir.assert_structural_equal(again, held)


def test_a_tensor_map_brings_packed_rows_in():
    params = f'A: T.Tensor((8, 64), "{FP4}"), B: T.Tensor((8, 64), "float32")'
    body = f"""
    rows = T.stack_alloca("tensormap", 1)
    sizes = 64, 8, 32, 64, 8, 1, 1
    T.cuda.tensormap_encode_tiled(
        rows, A.data, *sizes, descriptor_dtype="{FP4}", rank=2, force_cu_dtype=13
    )
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))
    tile, landed = T.alloc_shared((8, 64), "{FP4}", align=128), T.alloc_shared((1,), "uint64")
    T.ptx.mbarrier.init.shared.b64(landed, 1)
    T.ptx.fence.proxy.async_()
    T.ptx.mbarrier.arrive.expect_tx.shared.b64(landed, 256)
    T.ptx["cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes"](
        tile, T.address_of(rows), 0, 0, landed
    )
    T.cuda.mbarrier_wait(landed.data, 0)
    for i in range(8):
        B[i, T.Ramp(0, 1, 64)] = tile[i, T.Ramp(0, 1, 64)]
    """
    args = [elements(8, 64), np.zeros((8, 64), np.float32)]
    assert_same_floats(*run_clean(function(params, body), args))


def test_the_debugger_shows_each_half_of_a_byte():
    a = elements(4, 16)
    stopped = tirx.debug(kernel(PACKED, THROUGH_EVERY_MEMORY), a, np.zeros_like(a))
    stopped.break_at("last:").resume()
    assert [stopped[f"tile[2, {at}]"] for at in range(16)] == a[2].astype(np.float32).tolist()
    assert_same_floats(stopped["A[1]"], a[1])


@pytest.mark.parametrize("value", ["A[0, t]", "0"])
def test_two_threads_that_share_a_byte_race(value):
    program = kernel(PACKED, f't = T.cuda.thread_idx("x")\nB[1, t] = {value}', block=16)
    assert errors(program) == [("data-race", 5)]
    for device in ("sim", "ptx"):
        found = tirx.run(program, elements(4, 16), np.zeros((4, 16), E2M1), device=device).findings
        assert [(each.code, each.line) for each in found] == [("data-race", 5)]
        assert "`B[1, 0]`" in found[0].message


def test_rows_of_odd_length_share_a_byte():
    body = 'for j in range(3):\n  A[T.cuda.thread_idx("x"), j] = 1'
    assert errors(kernel(f'A: T.Tensor((32, 3), "{FP4}")', body)) == [("data-race", 5)]
    assert errors(kernel(f'A: T.Tensor((32, 4), "{FP4}")', body)) == []


def test_bounds_count_elements_and_a_view_cannot_reach_past_the_bytes():
    (found,) = tirx.run(
        kernel(PACKED, "B[0, 0] = A[0, 16]", block=1), *[elements(4, 16)] * 2
    ).findings
    assert "`A[0, 16]`, and `A` has shape (4, 16)" in found.message
    body = 'raw = T.decl_tensor(A.data, ty_args=[T.Tensor((64,), "uint8")])\nraw[{}] = 0'
    assert errors(kernel(PACKED, body.format(31), block=1)) == []
    assert errors(kernel(PACKED, body.format(32), block=1)) == [("out-of-bounds", 5)]


def test_a_packed_argument_is_elements_or_bytes():
    program = function(f'A: T.Tensor((n,), "{FP4}")', "A[n - 1] = A[0]")
    odd, raw = elements(5), np.array([0x21, 0x43], np.uint8)
    want = odd[[0, 1, 2, 3, 0]]
    assert_same_floats(run_clean(program, [odd])[0], want)
    assert run_clean(program, [raw])[0].tolist() == [0x21, 0x13]
    found = failure(tirx.run, kernel(PACKED, "pass"), *[np.zeros((4, 16), np.uint8)] * 2)
    assert "not (4, 32)" in found.message and "two elements" in found.help
    assert "as uint8" in failure(tirx.run, program, np.zeros(4, np.float32)).help


@pytest.mark.parametrize(
    ("name", "count", "element"), [(FP4, 4, (17, 4, 2)), (SCALE, 2, (14, 8, 1))]
)
def test_a_tensor_comes_through_dlpack_with_the_type_that_pytorch_gives_it(name, count, element):
    raw = np.array([0x21, 0x43], np.uint8)

    class Exported:
        def __dlpack__(self):
            tensor, _ = opened(capsule := raw.__dlpack__())
            tensor.code, tensor.bits, tensor.lanes = element
            return capsule

    run_clean(function(f'A: T.Tensor(({count},), "{name}")', "A[1] = 4"), [Exported()])
    assert raw.tolist() == ([0x61, 0x43] if name == FP4 else [0x21, 127 + 2])


BOTH_ENGINES = """\
from {}.script import tirx as T

@T.function
def f(
    A: T.Tensor((64,), "float4_e2m1fn"), S: T.Tensor((64,), "float8_e8m0fnu"),
    X: T.Tensor((64,), "float32"), Y: T.Tensor((64,), "float6_e3m2fn"),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=64))
    t = T.cuda.thread_idx("x")
    S[t] = T.Cast("float8_e8m0fnu", X[t])
    X[t] = T.Cast("float32", A[t]) * T.Cast("float32", S[t])
    Y[t] = T.Cast("float6_e3m2fn", X[t])
"""


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_90", "sm_100a"])
def test_the_reference_gives_the_same_values(tmp_path, arch):
    results = []
    for package, device in (("tirx", "sim"), ("tirx", "ptx"), ("tvm_tirx", "ptx")):
        (path := tmp_path / f"{package}_kernel.py").write_text(BOTH_ENGINES.format(package))
        x = np.random.default_rng(0).standard_normal(64, np.float32) * 4
        args = [elements(64), np.zeros(64, SCALE), x, np.zeros(64, "float6_e3m2fn")]
        exe = tirx.compile(runpy.run_path(str(path))["f"], f"cuda -arch={arch}")
        assert not exe.run(*args, device=device).findings
        results.append([each.tobytes() for each in args])
    assert results[0] == results[1] == results[2]
