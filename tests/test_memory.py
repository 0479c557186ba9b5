"""Layouts, views, narrow and vector types, and dynamic shared memory."""

import random
import re

import ml_dtypes
import numpy as np
import pytest

import tirx
from support import assert_same_values, check_every_stage, failure, function, kernel, run_clean

DEVICES = ["sim", "ptx", pytest.param("cpu", marks=pytest.mark.native)]


def on(device, params, body):
    return kernel(params, body, block=1) if device == "ptx" else function(params, body)


def random_view(rng, array):
    """A step in TIRx, and what it makes of a NumPy array."""
    rank = array.ndim
    match rng.choice(["permute", "sub", "split", "rearrange"]):
        case "permute":
            order = rng.sample(range(rank), rank)
            return f".permute({order})", array.transpose(order)
        case "sub":
            axis = rng.randrange(rank)
            start = rng.randrange(array.shape[axis])
            stop, step = rng.randint(start + 1, array.shape[axis]), rng.choice([1, 1, 2])
            drops = rank > 1 and rng.random() < 0.3
            part, text = (
                (start, start) if drops else (slice(start, stop, step), f"{start}:{stop}:{step}")
            )
            return f".sub[{':, ' * axis}{text}]", array[(slice(None),) * axis + (part,)]
        case "split" if array.shape[-1] % 2 == 0:
            shape = (*array.shape[:-1], -1, 2)
            return f".view{shape}", array.reshape(shape)
    if rank < 2:
        return "", array
    rest = " ".join("cdefgh"[: rank - 2])
    merged = array.swapaxes(0, 1).reshape(-1, *array.shape[2:])
    return f'.rearrange("a b {rest} -> (b a) {rest}")', merged


@pytest.mark.parametrize("device", DEVICES)
def test_chains_of_views_agree_with_numpy(device):
    rng, source, built = (
        random.Random(len(device) + ord(device[0])),
        np.arange(96, dtype=np.int32),
        0,
    )
    for _ in range(60 if device == "sim" else 15):
        text, want = "A.view(4, 6, 4)", source.reshape(4, 6, 4)
        for _ in range(rng.randint(1, 4)):
            step, want = random_view(rng, want)
            text += step
        at = ", ".join("ijklmnopq"[: want.ndim])
        body = f"V = {text}\nfor {at}, in T.grid{want.shape}:\n    B[{at}] = V[{at}]"
        try:
            program = on(
                device, f'A: T.Tensor((96,), "int32"), B: T.Tensor({want.shape}, "int32")', body
            )
        except tirx.TirxError as problem:
            assert "without moving data" in str(problem), text
            continue
        built += 1
        got = run_clean(program, [source, np.zeros(want.shape, np.int32)], device)[1]
        np.testing.assert_array_equal(got, want, text)
    assert built >= 12


@pytest.mark.parametrize("device", DEVICES)
def test_blocked_and_swizzled_layouts_put_elements_where_they_say(device):
    program = on(
        device,
        'A: T.Tensor((2, 48), "int32")',
        """
        blocks = T.TileLayout(T.S[(2, 3, 2, 4) : (24, 4, 12, 1)])
        blocked = A.view(6, 8, layout=blocks)
        swizzled = A.view(4, 8, layout=T.ComposeLayout(1, 2, 2, T.TileLayout(T.S[4, 8] + 64)))
        for i, j in T.grid(6, 8):
            blocked[i, j] = i * 8 + j
            if i < 4:
                swizzled[i, j] = i * 8 + j
        """,
    )
    got = run_clean(program, [np.zeros((2, 48), np.int32)], device)[0].ravel()
    assert got[:48].tolist() == np.arange(48).reshape(2, 3, 2, 4).swapaxes(1, 2).ravel().tolist()
    assert [got[(o + 64) ^ (o >> 2 & 6)] for o in range(32)] == list(range(32))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("place", ["V[k]", "V[T.Ramp(k - 1, 1, 2)]"])
def test_a_view_cannot_reach_beyond_its_storage(device, place):
    body = f'V = T.decl_tensor(A.ptr_to([2]), ty_args=[T.Tensor((9999,), "int32")])\n{place} = 1'
    program = on(device, 'A: T.Tensor((n,), "int32"), k: T.int32', body)
    run_clean(program, [np.zeros(4, np.int32), 1], device)
    for k in (2, 9000):
        findings = tirx.run(program, np.zeros(4, np.int32), k, device=device).findings
        assert {(f.code, f.line) for f in findings} == {("out-of-bounds", 4 + (device == "ptx"))}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_narrow_floats_convert_as_ml_dtypes_does(name, device):
    dtype = np.dtype(getattr(ml_dtypes, name))
    codes = np.arange(2 ** (8 * dtype.itemsize), dtype=f"u{dtype.itemsize}")
    every = codes[:: 127 if dtype.itemsize == 2 else 1].copy().view(dtype)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        scaled = wide * np.float32(1.0625) + np.float32(1e-3) * (np.arange(len(wide)) % 2).astype(
            "f"
        )
        most = np.inf if name == "bfloat16" else float(ml_dtypes.finfo(dtype).max)
        narrowed = np.clip(scaled, -most, most).astype(dtype)
        square = wide * wide if dtype.itemsize == 1 else (every * every).astype(np.float32)
    params = (
        f'X: T.Tensor((n,), "{name}"), F: T.Tensor((n,), "float32"), S: T.Tensor((n,), "float32")'
    )
    program = on(
        device,
        f'{params}, U: T.Tensor((n,), "{codes.dtype}")',
        f"""
        for i in range(n):
            x = X[i]
            X[i], F[i], S[i] = F[i], x, x * x
            U[i] = T.reinterpret(T.{name}(1.5), ty="{codes.dtype}")
        """,
    )
    args = [every, scaled, np.zeros_like(wide), np.zeros(len(wide), codes.dtype)]
    x, f, s, u = run_clean(program, args, device)
    assert_same_values([x.astype("f"), f, s], [narrowed.astype("f"), wide, square])
    assert u.view(dtype)[0] == 1.5


@pytest.mark.parametrize("device", DEVICES)
def test_vectors_are_stored_taken_apart_and_repacked(device):
    program = on(
        device,
        'A: T.Tensor((16,), "int32")',
        """
        v = T.alloc_local((2,), "int32x4")
        quads = A.view("int32x4")
        v[0] = quads[0] + 1
        v[1] = T.Shuffle([v[0]], [3, 2, 1, 0])
        quads[1] = v[1]
        A[8:10] = T.vector_high(v[0]) * T.vector_low(v[0])
        bytes_ = T.reinterpret(A[4] + 0x1000200, ty="int8x4")
        A[10] = T.gpu_dp4a(bytes_, bytes_, 100)
        """,
    )

    def check(got):
        assert got[0][:11].tolist() == [0, 1, 2, 3, 4, 3, 2, 1, 3, 8, 121]

    check(run_clean(program, [np.arange(16, dtype=np.int32)], device))
    if device == "sim":
        check_every_stage(program, lambda: [np.arange(16, dtype=np.int32)], check)


SWIZZLE = "T.ComposeLayout(3, 3, 3, T.TileLayout(T.S[32, 64]))"


@pytest.mark.parametrize(
    "staging",
    [
        'T.alloc_shared((32, 64), "float16")',
        f'T.alloc_shared((32, 64), "float16", layout={SWIZZLE})',
        'T.alloc_shared((2048,), "float16").view(8, 32, 8).rearrange("c r w -> r (c w)")',
        'SMEMPool().alloc_tcgen05_mma_AB((32, 64), "float16")',
    ],
)
def test_vectorizing_gives_16_byte_accesses(staging):
    program = kernel(
        'A: T.Tensor((32, 64), "float16"), B: T.Tensor((32, 64), "float16")',
        f"""
        from tirx.backend.cuda.lang import SMEMPool
        t = T.cuda.thread_idx("x")
        S = {staging}
        for c in range(8):
            for v in T.vectorized(8):
                S[t, c * 8 + v] = A[t, c * 8 + v]
        T.cuda.cta_sync()
        for c in range(8):
            for v in T.vectorized(8):
                B[t, c * 8 + v] = S[31 - t, c * 8 + v] + T.float16(1)
        """,
    )
    accesses = set(
        re.findall(r"\b(?:ld|st)\.(?:global|shared)\S*", tirx.compile(program).source("ptx"))
    )
    assert len(accesses) == 4 and all(re.search(r"v4\..32|v2\..64", each) for each in accesses), (
        accesses
    )
    a = np.arange(2048, dtype=np.float16).reshape(32, 64)
    for device in ("sim", "ptx"):
        np.testing.assert_array_equal(run_clean(program, [a, a * 0], device)[1], a[::-1] + 1)


@pytest.mark.parametrize("device", ["sim", "ptx"])
def test_dynamic_shared_memory_is_sized_by_the_launch(device):
    program = kernel(
        'A: T.Tensor((n,), "float32"), past: T.int32',
        """
        S = T.alloc_shared((n,), "float32", scope="shared.dyn")
        for i in range(T.cuda.thread_idx("x"), n, 1024):
            S[i] = A[i]
        T.cuda.cta_sync()
        for i in range(T.cuda.thread_idx("x"), n, 1024):
            A[i] = S[n - 1 - i + past]
        """,
        block=1024,
    )
    a = np.arange(20_000, dtype=np.float32)
    np.testing.assert_array_equal(run_clean(program, [a.copy(), 0], device)[0], a[::-1])
    assert [f.code for f in tirx.run(program, a, 1, device=device).findings] == ["out-of-bounds"]
    (finding,) = tirx.run(program, np.zeros(60_000, np.float32), 0, device=device).findings
    assert (finding.code, finding.line) == ("launch-limit", 4)


def test_a_pool_aligns_its_tensors_and_can_reuse_storage():
    program = kernel(
        'A: T.Tensor((3,), "int64")',
        """
        from tirx.backend.cuda.lang import SMEMPool
        pool = SMEMPool()
        flags = pool.alloc((3,), "uint8")
        wide = pool.alloc((2,), "int64", align=128)
        pool.move_base_to(128)
        same = pool.alloc((4,), "int32")
        pool.commit()
        same[0], same[1] = 7, 1
        A[0] = wide[0]
        A[1] = T.cuda.cvta_generic_to_shared(wide.data) - T.cuda.cvta_generic_to_shared(flags.data)
        """,
        block=1,
    )

    def check(got):
        assert got[0].tolist() == [2**32 + 7, 128, 0]

    stages = check_every_stage(program, lambda: [np.zeros(3, np.int64)], check)
    assert "dynamic_smem_bytes=144" in stages[-1].text
    check(run_clean(program, [np.zeros(3, np.int64)], "ptx"))


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("V = A.view(5, 5)", "bad-call"),
        ("V = A.sub[2:9]", "out-of-bounds"),
        ("V = A.permute(0, 0)", "bad-call"),
        ('V = A.permute(1, 0).view("int64")', "bad-call"),
        ('V = A.rearrange("(a b) c -> a b c")', "bad-call"),
        ("A[0, 0] = A[0:2, 0]", "type-mismatch"),
        (
            "A[0, 0] = T.alloc_local((32,), layout=T.TileLayout(T.S[32 : 1 @ T.Axis.laneid]))[0]",
            "type-mismatch",
        ),
    ],
)
def test_a_view_that_cannot_be_is_refused_on_its_line(line, code):
    problem = failure(kernel, 'A: T.Tensor((4, 6), "int32")', line)
    assert (problem.code, problem.line) == (code, 4)


def test_a_view_that_moves_with_an_unrolled_loop_reads_back_at_every_stage():
    body = """t = T.cuda.thread_idx("x")
for i in T.unroll(2):
    j = i * 2
    even, odd = A.sub[j], A.sub[i * 2 + 1]
    even[t] = odd[t]"""
    rows = np.arange(128, dtype="float32").reshape(4, 32)
    check_every_stage(
        kernel('A: T.Tensor((4, 32), "float32")', body),
        lambda: [rows.copy()],
        lambda got: np.testing.assert_array_equal(got[0], rows[[1, 1, 3, 3]]),
    )
