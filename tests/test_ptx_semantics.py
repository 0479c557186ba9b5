"""What instructions compute, against exact arithmetic and the ISA's formulas."""

import math
import operator
import random
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import tirx
from ptx_forms import is_exact, is_in_registers, is_new, sample
from support import assert_same_values, kernel, run_clean
from tirx import ir
from tirx.arith.arrays import numpy_type
from tirx.backend.cuda.devices import default_arch
from tirx.backend.cuda.ptx import resolve
from tirx.backend.cuda.ptx.form import op_for
from tirx.backend.cuda.ptx.registers import accepted_dtypes
from tirx.backend.cuda.ptx.table import FAMILIES, TABLE
from tirx.sim.ptx.site import SEMANTICS

FORMATS = {"f16": (11, 15), "bf16": (8, 127), "f32": (24, 127), "f64": (53, 1023)}
NUMPY = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}


def execute(form, *sources, device="sim", arch="sm_90"):
    """Run one instruction in a thread for each element, and give an array for each result."""
    form = resolve(form) if isinstance(form, str) else form
    sources, arrays, params, args, results = list(sources), [], [], [], []
    count = max(np.size(each) for each in sources)
    for name, operand in form.arguments:
        if operand.slot.kind == "imm":
            args.append(str(sources.pop(0)))
            continue
        dtype = accepted_dtypes(operand)[0]
        if operand.is_result:
            results.append(array := np.zeros(count, numpy_type(dtype)))
        else:
            given = np.broadcast_to(sources.pop(0), count)
            is_bits = given.itemsize == dtype.bytes
            array = given.copy().view(numpy_type(dtype)) if is_bits else given.astype(dtype)
        arrays.append(array)
        params.append(f'{name.upper()}_: T.Tensor((n,), "{dtype}")')
        args.append(f"{name.upper()}_[t]")
    call = f't = T.cuda.thread_idx("x")\nT.ptx["{form.opcode}"]({", ".join(args)})'
    program = kernel(", ".join(params), call, block=count)
    if device == "sim":
        run_clean(program, arrays)
    else:
        assert not tirx.compile(program, f"cuda -arch={arch}").run(*arrays, device=device).findings
    return results if len(results) > 1 else results[0]


def rounded(exact, name, mode):
    """The float of a format that a rounding mode picks for a fraction."""
    digits, top = FORMATS[name]
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, 1 - top) - digits + 1)
    value = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}[mode](
        exact / unit
    ) * unit
    largest = (2 - Fraction(2) ** (1 - digits)) * 2**top
    if abs(value) > largest:
        overflows = mode in ("rn", "rp" if value > 0 else "rm")
        return (math.inf if overflows else float(largest)) * (1 if value > 0 else -1)
    return float(value)


def floats(name, seed, count=192):
    """Finite and not zero: a third from all over the range, a third near 1, a third subnormal."""
    rng, dtype = np.random.default_rng(seed), np.dtype(NUMPY[name])
    bits = np.frombuffer(rng.bytes(count * dtype.itemsize), f"u{dtype.itemsize}")
    kinds = [bits.view(dtype), rng.standard_normal(count).astype(dtype), (bits % 100).view(dtype)]
    chosen = np.concatenate([each[: count // 3] for each in kinds])
    with np.errstate(invalid="ignore"):
        usable = np.isfinite(chosen) & (chosen != 0)
    return np.where(usable, chosen, dtype.type(3))


EXACT = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "rcp": lambda a: 1 / a,
    "fma": lambda a, b, c: a * b + c,
}


@pytest.mark.parametrize(
    "opcode",
    [f"{op}.{m}.{ty}" for op in EXACT for m in ("rn", "rz", "rm", "rp") for ty in ("f32", "f64")]
    + [f"{op}.rn.{ty}" for op in ("add", "mul", "fma") for ty in ("f16", "bf16")],
)
def test_arithmetic_is_correctly_rounded(opcode):
    op, mode, name = opcode.split(".")
    everything = [floats(name, seed) for seed in range(len(resolve(opcode).arguments) - 1)]
    if op == "fma":  # cancellation is where a second rounding shows
        everything[2][64:96] = -everything[0][64:96] * everything[1][64:96]
    for sources in (everything, [each[64:128] for each in everything]):
        rows = zip(*sources, strict=True)
        want = [rounded(EXACT[op](*(Fraction(float(x)) for x in row)), name, mode) for row in rows]
        assert execute(opcode, *sources).view(NUMPY[name]).astype(float).tolist() == want


@pytest.mark.parametrize("mode", ["rn", "rz", "rm", "rp"])
@pytest.mark.parametrize(
    "types",
    ["f32.f64", "f16.f32", "bf16.f32", "f16.f64", "f32.s32", "f32.u64", "f64.s64", "f16.s32"],
)
def test_conversions_are_correctly_rounded(mode, types):
    to, source = types.split(".")
    if source in FORMATS:
        values = floats(source, 0)
    else:
        dtype = np.dtype(source.replace("s", "int").replace("u", "uint"))
        bits = np.frombuffer(random.Random(0).randbytes(192 * dtype.itemsize), dtype)
        values = bits >> (np.arange(192) % 30).astype(dtype) | 1
    want = [rounded(Fraction(value), to, mode) for value in values.tolist()]
    assert execute(f"cvt.{mode}.{types}", values).view(NUMPY[to]).astype(float).tolist() == want


def bit(value, at):
    return value >> at & 1


def from_bits(bits):
    return sum(each << at for at, each in enumerate(bits))


def bfe(width, signed, a, b, c):
    start, length = b & 255, c & 255
    sign = bit(a, min(start + length - 1, width - 1)) if signed and length else 0
    return from_bits(
        bit(a, start + i) if i < length and start + i < width else sign for i in range(width)
    )


def bfi(width, signed, a, b, c, d):
    start, length = c & 255, d & 255
    return from_bits(
        bit(a, i - start) if 0 <= i - start < length else bit(b, i) for i in range(width)
    )


def prmt(width, signed, a, b, c):
    def byte(nibble):
        chosen = (b << 32 | a) >> 8 * (nibble & 7) & 255
        return 255 * bit(chosen, 7) if nibble & 8 else chosen

    return sum(byte(c >> 4 * i & 15) << 8 * i for i in range(4))


def parts(value, size, signed):
    return [
        (value >> i & 2**size - 1) - (signed * bit(value, i + size - 1) << size)
        for i in range(0, 32, size)
    ]


def clamp(value):
    return max(min(value, 2**31 - 1), -(2**31))


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def low24(value, signed):
    return value % 2**24 - (signed * bit(value, 23) << 24)


NUMBERS = "u16 s16 u32 s32 u64 s64"
INTEGER = {
    "mul.hi": (NUMBERS, lambda w, s, a, b: a * b >> w),
    "mul.wide": ("u16 s16 u32 s32", lambda w, s, a, b: a * b),
    "mad.hi": (NUMBERS, lambda w, s, a, b, c: (a * b >> w) + c),
    "mad.hi.sat": ("s32", lambda w, s, a, b, c: clamp((a * b >> w) + c)),
    "sub.sat": ("s32", lambda w, s, a, b: clamp(a - b)),
    "mul24.hi": ("u32 s32", lambda w, s, a, b: low24(a, s) * low24(b, s) >> 16),
    "sad": (NUMBERS, lambda w, s, a, b, c: abs(a - b) + c),
    "div": (NUMBERS, lambda w, s, a, b: quotient(a, b)),
    "rem": (NUMBERS, lambda w, s, a, b: a - quotient(a, b) * b),
    "shr": (NUMBERS, lambda w, s, a, b: a >> min(b, w)),
    "shl": ("b16 b32 b64", lambda w, s, a, b: a << min(b, w)),
    "shf.l.clamp": ("b32", lambda w, s, a, b, c: (b << 32 | a) << min(c, 32) >> 32),
    "shf.r.wrap": ("b32", lambda w, s, a, b, c: (b << 32 | a) >> c % 32),
    "brev": ("b32 b64", lambda w, s, a: from_bits(bit(a, w - 1 - i) for i in range(w))),
    "clz": ("b32 b64", lambda w, s, a: w - a.bit_length()),
    "bfind": ("u32 s32 u64 s64", lambda w, s, a: (~a if a < 0 else a).bit_length() - 1),
    "bfe": ("u32 s32 u64 s64", bfe),
    "bfi": ("b32 b64", bfi),
    "prmt": ("b32", prmt),
    "dp4a.s32": (
        "u32 s32",
        lambda w, s, a, b, c: c + sum(map(operator.mul, parts(a, 8, 1), parts(b, 8, s))),
    ),
    "dp2a.hi.u32": (
        "u32 s32",
        lambda w, s, a, b, c: c + sum(map(operator.mul, parts(a, 16, 0), parts(b, 8, s)[2:])),
    ),
    "cvt.sat.s16": ("u16 u32 s64", lambda w, s, a: max(min(a, 32767), -32768)),
    "cvt.sat.u32": ("s16 u64 s64", lambda w, s, a: max(min(a, 2**32 - 1), 0)),
    "cvt.u64": ("s16 s32 u32", lambda w, s, a: a),
}


@pytest.mark.parametrize(
    "opcode", [f"{op}.{ty}" for op in INTEGER for ty in INTEGER[op][0].split()]
)
def test_integer_instructions(opcode):
    op, _, name = opcode.rpartition(".")
    rng, sources = random.Random(opcode), []
    for _, operand in resolve(opcode).arguments[1:]:
        dtype = accepted_dtypes(operand)[0]
        kinds = (rng.getrandbits(dtype.bits), rng.randint(1, 70), -1, dtype.lowest, dtype.highest)
        draws = [
            rng.choice((rng.getrandbits(dtype.bits), rng.randint(0, 70), rng.choice(kinds)))
            for _ in range(128)
        ]
        sources.append(
            np.array([dtype.wrap(each) or int(op in ("div", "rem")) for each in draws], dtype)
        )
    got = execute(opcode, *sources)
    rows = zip(*(each.tolist() for each in sources), strict=True)
    wrap = ir.as_dtype(got.dtype).wrap
    assert got.tolist() == [
        wrap(INTEGER[op][1](int(name[1:]), name[0] == "s", *row)) for row in rows
    ]


def single(value):
    return np.array([value], np.float32)


NAN, TINY = math.nan, 1e-40


@pytest.mark.parametrize(
    ("opcode", "sources", "bits"),
    [
        ("add.ftz.f32", (TINY, TINY), 0),
        ("mul.ftz.f32", (-1e-20, 1e-20), 0x80000000),
        ("add.rm.f32", (1, -1), 0x80000000),
        ("add.sat.f32", (NAN, 1), 0),
        ("add.f32", (math.inf, -math.inf), 0x7FFFFFFF),
        ("min.f32", (0.0, -0.0), 0x80000000),
        ("max.f32", (NAN, 1), 0x3F800000),
        ("max.NaN.f32", (NAN, 1), 0x7FFFFFFF),
        ("max.xorsign.abs.f32", (-2, 1), 0xC0000000),
        ("sqrt.rp.f32", (2,), 0x3FB504F4),
        ("setp.neu.f32", (NAN, NAN), 1),
        ("setp.ne.f32", (NAN, 1), 0),
        ("set.lt.u32.f32", (1, 2), 0xFFFFFFFF),
        ("set.lt.f32.f32", (1, 2), 0x3F800000),
        ("cvt.rni.s32.f32", (2.5,), 2),
        ("cvt.rzi.s32.f32", (NAN,), 0),
        ("cvt.rzi.s64.f32", (NAN,), 1 << 63),
        ("cvt.rpi.u8.f32", (300,), 255),
        ("cvt.rmi.ftz.s32.f32", (-TINY,), 0),
        ("cvt.rn.satfinite.f16.f32", (1e9,), 0x7BFF),
        ("cvt.rn.relu.bf16x2.f32", (1, -1), 0x3F800000),
        ("cvt.rna.tf32.f32", (1 + 2**-11,), 0x3F802000),
        ("cvt.rn.tf32.f32", (1 + 2**-11,), 0x3F800000),
        ("cvt.rn.satfinite.e4m3x2.f32", (1e9, -1), 0x7EB8),
        ("cvt.rn.satfinite.e5m2x2.f32", (NAN, math.inf), 0x7F7B),
        ("cvt.rn.satfinite.e2m1x2.f32", (-100, 0.75), 0xF2),
    ],
)
def test_special_values(opcode, sources, bits):
    got = execute(opcode, *map(single, sources))
    assert got.view(f"u{got.itemsize}").tolist() == [bits]


def test_a_carry_runs_through_a_long_sum():
    body = "T.ptx.add.cc.u32(A[4], A[0], A[2])\nT.ptx.addc.u32(A[5], A[1], A[3])\n"
    body += "T.ptx.sub.cc.u32(A[6], A[2], A[0])\nT.ptx.subc.u32(A[7], A[3], A[1])"
    program, a, b = kernel('A: T.Tensor((n,), "uint32")', body, block=1), 0x1FFFFFFFF, 0x500000002
    for device in ("sim", "ptx"):
        (got,) = run_clean(program, [np.array([a, b, 0, 0], np.uint64).view(np.uint32)], device)
        assert got.view(np.uint64)[2:].tolist() == [a + b, b - a]


def test_warp_collectives_over_some_lanes():
    values, lanes = np.arange(32, dtype=np.uint32) % 5, np.arange(32)
    mask = np.where(lanes < 20, 2**20 - 1, 2**32 - 2**20).astype(np.uint32)
    for device in ("sim", "ptx"):
        alike = execute("match.any.sync.b32", values, mask, device=device)
        assert alike[[0, 31]].tolist() == [0b1000010000100001, 1 << 21 | 1 << 26 | 1 << 31]
        assert execute("redux.sync.add.u32", values, mask, device=device)[[0, 31]].tolist() == [
            40,
            21,
        ]
        assert execute("vote.sync.uni.pred", lanes < 25, mask, device=device)[[0, 31]].tolist() == [
            1,
            0,
        ]
        leader, chosen = execute("elect.sync", mask, device=device)
        assert np.flatnonzero(chosen).tolist() == [0, 20] and leader[31] == 20


def forms_with_inputs(family):
    """Some forms of each entry that works on registers alone, each with random bits."""
    rng = np.random.default_rng(0)
    for entry in family.entries:
        if (entry.variant_of or entry.name) not in SEMANTICS or entry.name in ("div_int", "rem"):
            continue
        for form in sample(entry, 1)[-2:]:
            special = "rs" in form.tokens or form.modifiers.get("scaled")
            if special or is_new(form) or not is_in_registers(form):
                continue
            given = [each for _, each in form.arguments if not each.is_result]
            types = [accepted_dtypes(each)[0] for each in given]
            sources = [
                0xE8
                if operand.slot.kind == "imm"
                else rng.integers(0, 2, 64).astype(bool)
                if dtype.is_bool
                else np.frombuffer(rng.bytes(64 * dtype.bytes), numpy_type(dtype))
                for operand, dtype in zip(given, types, strict=True)
            ]
            yield form, sources


IN_REGISTERS = pytest.mark.parametrize("family", FAMILIES[:6], ids=lambda f: f.title.split()[0])


@IN_REGISTERS
def test_inline_and_compiled_forms_agree_to_the_bit(family):
    for form, sources in forms_with_inputs(family):
        inline = execute(form, *sources)
        compiled = execute(form, *sources, device="ptx", arch="sm_100a")
        assert np.array(inline).tobytes() == np.array(compiled).tobytes(), form.opcode


@pytest.mark.gpu
@IN_REGISTERS
def test_the_simulator_agrees_with_the_hardware_to_the_bit(family):
    """Where the ISA is exact. One NaN is as good as another."""
    different, compared = [], 0
    for form, sources in forms_with_inputs(family):
        if not is_exact(form) or not op_for(form, False).exists_on(default_arch()):
            continue
        compared += 1
        ours = execute(form, *sources)
        real = execute(form, *sources, device="cuda", arch=default_arch())
        try:
            assert_same_values(np.atleast_2d(real), np.atleast_2d(ours))
        except AssertionError:
            different.append(form.opcode)
    assert compared and not different


def test_every_entry_through_sm_90_has_semantics_but_for_the_stated_ones():
    refused = "tensor cluster across wgmma multimem mapa getctarank st_async red_async".split()
    lacking = [
        name
        for name, entry in TABLE.items()
        if (entry.variant_of or name) not in SEMANTICS and not any(word in name for word in refused)
        if sample(entry, 0)[0].exists_on("sm_90a")
        if "ptx" not in entry.targets.get("", "")  # nor does it run those from after ISA 9.0
    ]
    assert lacking == []


def pack(elements, name):
    """Each lane's elements as its registers."""
    if name in ("s4", "u4", "b1"):
        size = int(name[1])
        fields = (elements & 2**size - 1).reshape(32, -1, 32 // size)
        return (fields << np.arange(0, 32, size)).sum(axis=2).astype(np.uint32).T
    small = {"s8": np.int8, "u8": np.uint8, "s32": np.int32, "tf32": np.float32}
    typed = np.ascontiguousarray(
        elements.astype((NUMPY | small | {"e4m3": ml_dtypes.float8_e4m3fn})[name])
    )
    return (typed if typed.itemsize >= 4 else typed.view(np.uint32)).T


G, T4 = np.arange(32)[:, None] // 4, np.arange(32)[:, None] % 4
# The row and column of element i of `a`, and the row of element i of `b`, as the ISA gives them.
FRAGMENTS = {
    "m16n8k16.f32.f16.f16.f32": (
        lambda i: (G + 8 * (i // 2 % 2), 2 * T4 + i % 2 + 8 * (i // 4)),
        lambda i: 2 * T4 + i % 2 + 8 * (i // 2),
    ),
    "m16n8k8.f16.f16.f16.f16": (lambda i: (G + 8 * (i // 2), 2 * T4 + i % 2), lambda i: 2 * T4 + i),
    "m16n8k8.f32.bf16.bf16.f32": (
        lambda i: (G + 8 * (i // 2), 2 * T4 + i % 2),
        lambda i: 2 * T4 + i,
    ),
    "m16n8k8.f32.tf32.tf32.f32": (
        lambda i: (G + 8 * (i % 2), T4 + 4 * (i // 2)),
        lambda i: T4 + 4 * i,
    ),
    "m8n8k4.f64.f64.f64.f64": (lambda i: (G + i, T4 + i), lambda i: T4 + i),
    "m8n8k16.s32.s8.s8.s32": (lambda i: (G + 0 * i, 4 * T4 + i), lambda i: 4 * T4 + i),
    "m16n8k32.f32.e4m3.e4m3.f32": (
        lambda i: (G + 8 * (i // 4 % 2), 4 * T4 + i % 4 + 16 * (i // 8)),
        lambda i: 4 * T4 + i % 4 + 16 * (i // 4),
    ),
    "m16n8k32.s32.s4.s4.s32": (lambda i: (G + 8 * (i // 8), 8 * T4 + i % 8), lambda i: 8 * T4 + i),
    "m8n8k128.s32.b1.b1.s32.and.popc": (lambda i: (G + 0 * i, 32 * T4 + i), lambda i: 32 * T4 + i),
}


def accumulator(matrix, name):
    i = np.arange(len(matrix) // 4)
    return pack(matrix[G + 8 * (i // 2), 2 * T4 + i % 2], name)


@pytest.mark.parametrize("device", ["sim", "ptx", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", FRAGMENTS)
def test_matrix_products_follow_the_fragment_layouts(name, device):
    shape, total, element = name.split(".")[:3]
    rows, depth = map(int, shape[1:].split("n8k"))
    rng, (of_a, of_b) = np.random.default_rng(0), FRAGMENTS[name]
    span = (0, 2) if element == "b1" else (-4, 5)
    a, b, c = (rng.integers(*span, size) for size in ((rows, depth), (depth, 8), (rows, 8)))
    fragments = a[of_a(np.arange(rows * depth // 32))], b[of_b(np.arange(depth // 4)), G]
    sources = [*pack(fragments[0], element), *pack(fragments[1], element), *accumulator(c, total)]
    got = execute(f"mma.sync.aligned.row.col.{name}", *sources, device=device)
    assert np.array(got).tobytes() == accumulator(a @ b + c, total).tobytes()


def test_a_sparse_product_places_each_pair_by_its_metadata():
    rng, i = np.random.default_rng(0), np.arange(4)
    kept, b = rng.integers(-4, 5, (16, 8)), rng.integers(-4, 5, (16, 8))
    places = np.sort(rng.random((16, 4, 4)).argsort()[..., :2]).reshape(16, 8)
    a = np.zeros((16, 16), int)
    np.put_along_axis(a, places + np.arange(8) // 2 * 4, kept, axis=1)
    words = (places << 2 * np.arange(8)).sum(axis=1)
    metadata = np.where(T4 == 2, words[G] | words[G + 8] << 16, 0).astype(np.uint32)[:, 0]
    fragments = kept[G + 8 * (i // 2), 2 * T4 + i % 2], b[2 * T4 + i % 2 + 8 * (i // 2), G]
    sources = [*pack(fragments[0], "f16"), *pack(fragments[1], "f16"), *accumulator(0 * b, "f32")]
    got = execute("mma.sp.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", *sources, metadata, 2)
    assert np.array(got).tobytes() == accumulator(a @ b, "f32").tobytes()


@pytest.mark.parametrize("device", ["sim", "ptx", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_matrices_load_store_and_move(device):
    body = """
    t = T.cuda.thread_idx("x")
    S, r = T.alloc_shared((16, 8), "uint16"), T.alloc_local((2,), "uint32")
    for i in range(t, 128, 32):
        S[i // 8, i % 8] = i
    T.cuda.warp_sync()
    T.ptx.ldmatrix.sync.aligned.m8n8.x2.shared.b16(r[0], r[1], S.ptr_to([t, 0]))
    A[t] = r[1]
    T.ptx.movmatrix.sync.aligned.m8n8.trans.b16(A[32 + t], r[0])
    T.ptx.stmatrix.sync.aligned.m8n8.x2.trans.shared.b16(S.ptr_to([t, 0]), r[0], r[1])
    A[64 + t] = S[8 + t // 8, t % 8]
    """
    program = kernel('A: T.Tensor((n,), "uint32")', body)
    (got,), tile = (
        run_clean(program, [np.zeros(96, np.uint32)], device),
        np.arange(64).reshape(8, 8),
    )
    assert got[:64].view(np.uint16).tolist() == [*(64 + tile).ravel(), *tile.T.ravel()]
    assert got[64:].tolist() == (64 + tile.T).ravel()[:32].tolist()


@pytest.mark.parametrize("device", ["sim", "ptx", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_wide_and_narrow_accesses(device):
    body = """
    wide, x = T.local_scalar("uint128"), T.local_scalar("int32")
    T.ptx.ld.global_.b128(wide, A.data)
    T.ptx.mov.b128(A[7], A[6], A[5], A[4], wide)
    T.ptx.ld.global_.s8(x, A.data)
    T.ptx.st.global_.u16(A.ptr_to([8]), x)
    T.ptx.atom.global_.dec.u32(A.ptr_to([9]), 5)
    T.ptx.red.global_.add.noftz.f16x2(A.ptr_to([10]), 0x3C004000)
    """
    program = kernel('A: T.Tensor((n,), "int32")', body, block=1)
    (got,) = run_clean(program, [np.array([255, 1, 2, 3] + [0] * 7, np.int32)], device)
    assert got[4:].tolist() == [3, 2, 1, 255, 0xFFFF, 5, 0x3C004000]
