"""`wgmma`: every type, and which bytes a descriptor stands for."""

from functools import partial
from itertools import product

import numpy as np

from probes.probe import (
    DTYPES,
    Probe,
    choices,
    edges,
    fill_shared,
    load_words,
    noise,
    reals,
    registers,
    small,
    sparsity,
    store_words,
)

SIZE = 16384  # of shared memory, all of it filled, so that any descriptor has an answer
DEPTHS = {"f16": 16, "bf16": 16, "tf32": 8, "e4m3": 32, "e5m2": 32, "s8": 32, "u8": 32, "b1": 256}
TYPES = [
    *("f32.f16.f16", "f16.f16.f16", "f32.bf16.bf16", "f32.tf32.tf32", "s32.b1.b1"),
    *map(".".join, product(("f32", "f16"), ("e4m3", "e5m2"), ("e4m3", "e5m2"))),
    *map(".".join, product(("s32",), ("s8", "u8"), ("s8", "u8"))),
]


def descriptor(start=0, leading=128, stride=256, swizzle=0, base=0):
    mode = (0, 128, 64, 32).index(swizzle)
    return start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | base << 49 | mode << 62


PLAIN_A, PLAIN_B = descriptor(), descriptor(SIZE // 2, 128, 512)


def multiply(
    types="f32.f16.f16",
    n=8,
    a=PLAIN_A,
    b=PLAIN_B,
    *,
    selector=None,
    accumulate=1,
    signs=(1, 1),
    transposed=(0, 0),
    satfinite=False,
    tolerance=None,
    **given,
):
    """`a` is None for registers. A `selector` makes it sparse. `given` replaces inputs."""
    d_type, a_type, b_type = types.split(".")
    words, depth = n // (4 if d_type == "f16" else 2), DEPTHS[a_type]
    halves = [small(kind + side, SIZE // 2, kind) for kind, side in ((a_type, "a"), (b_type, "b"))]
    args = {
        "image": np.concatenate([half.view(np.uint8) for half in halves]),
        "fragments": small("fragments", 128 * 16, a_type),
        "metadata": sparsity("metadata", 128, a_type),
        "out": choices("d", 64 * n, range(-9, 10), DTYPES[d_type]),
    } | given
    operands = [registers(8, words), registers(0, 4) if a is None else "%d0", "%d1"]
    name = "wgmma.mma_async"
    if selector is not None:
        name, depth = f"{name}.sp", 2 * depth
        operands += ["%r4", selector]
    operands.append("%p")
    if d_type != "s32":
        operands += signs
    if DEPTHS[a_type] == 16:
        operands += transposed[1:] if a is None else transposed
    name += f".sync.aligned.m64n{n}k{depth}{'.satfinite' if satfinite else ''}.{types}"
    if a_type == "b1":
        name += ".and.popc"
    body = f"""
        {fill_shared("%image", SIZE)}
        {load_words("%fragments", 0, 4)}
        {load_words("%metadata", 4, 1)}
        {load_words("%out", 8, words)}
        shr.u32 %at, %tile, 4;
        cvt.u64.u32 %d2, %at;
        add.u64 %d0, %d2, {a or 0:#x};
        add.u64 %d1, %d2, {b:#x};
        setp.ne.u32 %p, {accumulate}, 0;
        wgmma.fence.sync.aligned;
        {name} {", ".join(map(str, operands))};
        wgmma.commit_group.sync.aligned;
        wgmma.wait_group.sync.aligned 0;
        {store_words("%out", 8, words)}
    """
    return Probe(body, args, shared_bytes=SIZE, tolerance=tolerance)


def addresses_of_b(n, transposed, selector=None, **fields):
    """A is the identity, so each result is the number of the 16 bytes that B's element is in."""
    thread, word, half = np.indices((128, 4, 2))
    row, k = thread % 32 // 4 + word % 2 * 8, thread % 4 * 2 + word // 2 * 8 + half
    return multiply(
        n=n,
        a=None,
        b=descriptor(**fields),
        selector=selector,
        accumulate=0,
        transposed=(0, transposed),
        image=(np.arange(SIZE // 2) // 8).astype(np.float16),
        fragments=(row == k).astype(np.float16),
        metadata=np.full(128, 0xCCCCCCCC, np.uint32),
    )


def with_values(types, values, **options):
    """`values(seed, count, kind)` gives the elements of A, in registers, and of B."""
    kind = types.split(".")[1]
    size = DTYPES[kind].itemsize
    image, fragments = values("b", SIZE // size, kind), values("a", 2048 // size, kind)
    return multiply(types, a=None, image=image, fragments=fragments, **options)


def _rare_edges(seed, count, kind):
    """Mostly zeros and ones, so that few results are NaN."""
    with np.errstate(invalid="ignore"):
        values = np.concatenate([edges(kind), np.arange(240) % 4 == 0]).astype(DTYPES[kind])
    return choices(seed, count, values, DTYPES[kind])


def _subnormals(seed, count, kind):
    values = edges(kind)[[0, 1, 8]] if seed == "a" else [0, 1]
    return choices(seed, count, values, DTYPES[kind])


def _low_bits(seed, count, kind):
    """float32 values in A that tf32 cannot hold; their sums are exact however they are cut."""
    if seed == "b":
        return choices(seed, count, (0, 1), np.float32)
    return (0x3F800000 + noise(seed, count, np.uint32) % (1 << 16)).view(np.float32)


def _near_the_limits(satfinite):
    out = choices("d", 512, (2**31 - 9, -(2**31) + 9, 0), np.int32)
    return multiply("s32.s8.s8", satfinite=satfinite, out=out)


def _types():
    for types, (where, a) in product(TYPES, (("shared", PLAIN_A), ("registers", None))):
        yield f"{types}/{where}", partial(multiply, types, a=a)
        depth = DEPTHS[types.split(".")[1]]
        for selector in range(2 if depth <= 16 else 1 if depth == 32 else 0):
            yield (
                f"{types}/{where}/sparse{selector}",
                partial(multiply, types, a=a, selector=selector),
            )
    for signs in ((-1, 1), (1, -1), (-1, -1)):
        yield f"signs{signs[0]:+}{signs[1]:+}", partial(multiply, signs=signs)
    yield "negated registers", partial(multiply, "f32.e4m3.e4m3", a=None, signs=(-1, 1))
    nans = partial(np.full, 512, np.nan, np.float32)
    yield "no accumulation", lambda: multiply(accumulate=0, out=nans())
    yield "widest", partial(multiply, "f16.f16.f16", 256, b=descriptor(SIZE // 2))
    yield "wraps", partial(_near_the_limits, False)
    yield "saturates", partial(_near_the_limits, True)
    yield "tf32 is cut", partial(with_values, "f32.tf32.tf32", _low_bits, accumulate=0)
    for types in (*TYPES[:4], "f32.e4m3.e4m3", "f32.e5m2.e5m2", "f16.e4m3.e4m3"):
        error = 4e-3 if types.startswith("f16") or ".e" in types else 4e-6
        for name, values, options in (
            ("rounding", reals, {"tolerance": (error, error)}),
            ("edges", _rare_edges, {"tolerance": (error, error)}),
            ("subnormals", _subnormals, {"accumulate": 0}),
        ):
            yield f"{types}/{name}", partial(with_values, types, values, **options)


def _layouts(swizzle):
    """Descriptors' fields: as libraries write them, and then as they seldom do."""
    atom = 8 * (swizzle or 16)
    usual = {"swizzle": swizzle, "leading": 4 * atom if swizzle else 1152, "stride": atom}
    yield "usual", usual
    yield "close", usual | {"leading": atom, "stride": 1024}
    yield "no leading offset", usual | {"leading": 0}
    yield "no stride", usual | {"stride": 0}
    yield "odd offsets", usual | {"leading": 400, "stride": 720}
    for start in (16, 32, 96, 112, 128, 384):
        yield f"start{start}", usual | {"start": start}
    for start, base in ((128, 1), (384, 3), (0, 5)):
        yield f"start{start} base{base}", usual | {"start": start, "base": base}


def probes():
    yield from _types()
    for swizzle, (transposed, major) in product((0, 32, 64, 128), enumerate(("k", "mn"))):
        n = max(swizzle // 2, 8) + 8 if transposed else 16
        for name, fields in _layouts(swizzle):
            where = f"swizzle{swizzle} {major}-major/{name}"
            yield f"b/{where}", partial(addresses_of_b, n, transposed, **fields)
            if name in ("usual", "odd offsets", "start32", "start384 base3"):
                a, flips = descriptor(**fields), (transposed, 0)
                yield f"a/{where}", partial(multiply, a=a, transposed=flips)
                yield f"sparse b/{where}", partial(addresses_of_b, n, transposed, 0, **fields)
            if name == "usual":
                yield f"sparse a/{where}", partial(multiply, a=a, transposed=flips, selector=0)
    for bit in (14, 15, 30, 31, 46, 47, 48, 52, 61):
        yield f"reserved bit {bit}", partial(multiply, b=PLAIN_B | 1 << bit)
    for swizzle, types in product((32, 64, 128), ("f32.tf32.tf32", "s32.s8.u8", "s32.b1.b1")):
        a, b = (descriptor(start, 0, 8 * swizzle, swizzle) for start in (0, SIZE // 2))
        yield f"{types}/swizzle{swizzle}", partial(multiply, types, a=a, b=b)
