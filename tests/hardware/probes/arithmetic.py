"""A warp's matrix instructions, and the instructions that only approximate."""

from functools import partial

import numpy as np

from probes.probe import (
    DTYPES,
    Probe,
    choices,
    dump_shared,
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

_BITS = {"f16": 16, "bf16": 16, "tf32": 32, "s4": 4, "u4": 4, "b1": 1}
_DENSE = """
    16,8,8:f32.f16.f16 16,8,16:f32.f16.f16 16,8,16:f16.f16.f16 16,8,8:f32.bf16.bf16
    16,8,16:f32.bf16.bf16 16,8,4:f32.tf32.tf32 16,8,8:f32.tf32.tf32 16,8,32:f32.e4m3.e5m2
    16,8,16:f32.e5m2.e4m3 16,8,32:f16.e4m3.e4m3 8,8,16:s32.s8.u8 16,8,16:s32.u8.s8
    16,8,32:s32.s8.s8 8,8,32:s32.s4.u4 16,8,32:s32.u4.s4 16,8,64:s32.s4.s4 8,8,128:s32.b1.b1
    16,8,256:s32.b1.b1
"""
# With the number of selectors that each has.
_SPARSE = {
    "16,8,16:f32.f16.f16": 4,
    "16,8,32:f32.bf16.bf16": 2,
    "16,8,8:f32.tf32.tf32": 4,
    "16,8,16:f32.tf32.tf32": 2,
    "16,8,32:s32.s8.u8": 2,
    "16,8,64:s32.u8.s8": 1,
    "16,8,64:f32.e4m3.e5m2": 1,
    "16,8,64:s32.s4.u4": 2,
    "16,8,128:s32.u4.s4": 1,
}


def _rounded(seed, size, kind):
    return reals(seed, size // DTYPES[kind].itemsize, kind)


def multiply(form, selector=None, values=small, tolerance=None):
    shape, types = form.split(":")
    (m, n, k), (d_type, a_type, b_type) = map(int, shape.split(",")), types.split(".")
    bits = _BITS.get(a_type, 8)
    a_words, b_words = m * k * bits // 1024, n * k * bits // 1024
    d_words = m * n * DTYPES[d_type].itemsize // 128
    name, more = "mma", ""
    if selector is not None:
        name, more, a_words = "mma.sp::ordered_metadata", f", %r12, {selector}", a_words // 2
    name += f".sync.aligned.m{m}n{n}k{k}.row.col.{types}.{d_type}"
    if a_type == "b1":
        name += ".and.popc"
    sums = registers(8, d_words)
    body = f"""
        {load_words("%a", 0, a_words)}
        {load_words("%b", 4, b_words)}
        {load_words("%out", 8, d_words)}
        {load_words("%metadata", 12, 1)}
        {name} {sums}, {registers(0, a_words)}, {registers(4, b_words)}, {sums}{more};
        {store_words("%out", 8, d_words)}
    """
    args = {
        "a": values("a", 128 * a_words, a_type),
        "b": values("b", 128 * b_words, b_type),
        "metadata": sparsity("metadata", 32, a_type),
        "out": choices("c", m * n, range(-3, 4), DTYPES[d_type]),
    }
    return Probe(body, args, block=32, tolerance=tolerance)


def move_matrices(opcode, count):
    """Each lane names a row of its own, in no order."""
    rows = np.argsort(noise("rows", 32, np.uint32)).astype(np.uint32) * 16
    words, row = registers(0, count), "[%r4]"
    if opcode.startswith("ld"):
        move = f"{opcode} {words}, {row};\n{store_words('%out', 0, count)}"
    else:
        move = f"{opcode} {row}, {words};\nbar.sync 0;\n{dump_shared('%out', 512, 32)}"
    body = f"""
        {load_words("%out", 0, 4)}
        {load_words("%rows", 4, 1)}
        add.u32 %r4, %r4, %tile;
        {fill_shared("%out", 512, 32)}
        {move}
    """
    out = np.arange(256, dtype=np.uint16)
    return Probe(body, {"rows": rows, "out": out}, block=32, shared_bytes=512)


def approximate(opcode, spread, tolerance):
    """On the edges of its type, and within `spread` of zero."""
    kind = opcode.rpartition(".")[2]
    special, size = edges(kind), DTYPES[kind].itemsize
    if opcode.startswith(("sin", "cos")):  # far from zero they promise nothing
        special = np.delete(special, [5, 12])
    x, y = ({2: "%h", 4: "%r", 8: "%d"}[size] + digit for digit in "01")
    out = np.concatenate([special, reals("x", 64, kind, spread)])
    others = reals("y", len(out), kind, spread)
    if opcode.startswith("div"):
        out = np.concatenate([np.repeat(special, len(special)), out])
        others = np.concatenate([np.tile(special, len(special)), others])
    body = f"""
        mad.wide.u32 %others, %t, {size}, %others;
        mad.wide.u32 %out, %t, {size}, %out;
        ld.global.b{8 * size} {x}, [%out];
        ld.global.b{8 * size} {y}, [%others];
        {opcode} {x}, {x}{f", {y}" if opcode.startswith("div") else ""};
        st.global.b{8 * size} [%out], {x};
    """
    return Probe(body, {"others": others, "out": out}, block=len(out), tolerance=tolerance)


def probes():
    for form in _DENSE.split():
        yield f"mma/{form}", partial(multiply, form)
        if "f" in form:
            error = 4e-3 if ":f16" in form or ".e" in form else 2e-6
            yield f"mma/{form}/rounding", partial(multiply, form, None, _rounded, (error, error))
    for form, selectors in _SPARSE.items():
        for selector in range(selectors):
            yield f"mma/{form}/sparse{selector}", partial(multiply, form, selector)
    for name in ("ldmatrix", "stmatrix"):
        for count, turned in ((1, ""), (2, ".trans"), (4, ""), (4, ".trans")):
            opcode = f"{name}.sync.aligned.m8n8.x{count}{turned}.shared.b16"
            yield f"{name}.x{count}{turned}", partial(move_matrices, opcode, count)
    close, near_zero = (5e-7, 0), (5e-7, 1e-6)
    forms = [("tanh.approx.f32", 4, (1e-3, 0)), ("rsqrt.approx.f64", 99, (1e-15, 0))]
    forms += [(f"{name}.approx.ftz.f64", 99, (2e-6, 0)) for name in ("rcp", "rsqrt")]
    forms += [(f"{name}.approx.f16", 4, (2e-3, 0)) for name in ("ex2", "tanh")]
    forms += [(opcode, 4, (1e-2, 0)) for opcode in ("ex2.approx.ftz.bf16", "tanh.approx.bf16")]
    for flush in ("", ".ftz"):
        forms += [(f"{name}.approx{flush}.f32", 3, near_zero) for name in ("sin", "cos", "lg2")]
        forms += [(f"{name}.approx{flush}.f32", 99, close) for name in ("rcp", "sqrt", "rsqrt")]
        forms += [(f"div.{mode}{flush}.f32", 99, close) for mode in ("approx", "full")]
        forms += [(f"ex2.approx{flush}.f32", 140, (5e-7, 3e-45))]
    for opcode, spread, tolerance in forms:
        yield opcode, partial(approximate, opcode, spread, tolerance)
