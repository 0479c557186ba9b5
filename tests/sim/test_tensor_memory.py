"""Tensor memory and `tcgen05`. The layouts here are written cell by cell, from the ISA's tables."""

import re
import runpy

import ml_dtypes
import numpy as np
import pytest

import tirx
from support import ROOT, failure, kernel, seeds

WIDTH, SHARED = 96, 8192  # the columns and the bytes that a test can fill
B_AT = SHARED // 2
HEAD = """
.version 8.8
.target sm_103a
.address_size 64
.visible .entry f(.param .u64 Cells, .param .u64 Bytes, .param .u64 Out)
{
.shared .align 1024 .b8 tile[8192];
.shared .align 8 .b64 done;
.shared .align 4 .b32 slot;
.reg .pred p, yes, no, first_warp, leader;
.reg .b32 t, id, at, tmem, own, zero, v<96>;
.reg .b16 both;
.reg .b64 mask, cells, bytes, out, base, a, b;
mov.u32 t, %tid.x; mov.u32 id, %ctaid.x; mad.lo.u32 id, id, 128, t; mov.u32 zero, 0;
mov.u16 both, 3; setp.eq.u32 yes, t, t; setp.ne.u32 no, t, t;
setp.lt.u32 first_warp, t, 32; setp.eq.u32 leader, t, 0;
ld.param.u64 cells, [Cells]; ld.param.u64 bytes, [Bytes]; ld.param.u64 out, [Out];
mad.wide.u32 cells, id, 384, cells; mad.wide.u32 out, id, 384, out;
@leader mbarrier.init.shared.b64 [done], 1;
"""
ALLOC = "@first_warp tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [slot], 128;"
SHARE = """
bar.sync 0; ld.shared.u32 tmem, [slot]; and.b32 own, t, 96; mad.lo.u32 own, own, 65536, tmem;
mov.u32 at, tile; bfe.u32 at, at, 4, 14; cvt.u64.u32 base, at;
"""
DEALLOC = "@first_warp tcgen05.dealloc.cta_group::1.sync.aligned.b32 tmem, 128;"
COMMIT = "@leader tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [done];"
WAIT = "W: mbarrier.try_wait.parity.shared.b64 p, [done], 0; @!p bra W;"
SYNC = "barrier.cluster.arrive; barrier.cluster.wait;"


def registers(count, first=0):
    return "{" + ", ".join(f"v{first + i}" for i in range(count)) + "}"


def each_four(line):
    return "\n".join(line.format(at=4 * i, v=registers(4, i)) for i in range(0, WIDTH, 4))


def each_32(line):
    return "\n".join(line.format(at=i, v=registers(32, i)) for i in range(0, WIDTH, 32))


FETCH = each_four("ld.global.v4.b32 {v}, [cells + {at}];")
ST = each_32("tcgen05.st.sync.aligned.32x32b.x32.b32 [own + {at}], {v};")
ST += "\ntcgen05.wait::st.sync.aligned;"
LD = each_32("tcgen05.ld.sync.aligned.32x32b.x32.b32 {v}, [own + {at}];")
LD += "\ntcgen05.wait::ld.sync.aligned;"
KEEP = each_four("st.global.v4.b32 [out + {at}], {v};")
FILL = "mad.wide.u32 bytes, id, 64, bytes; mov.u32 at, tile; mad.lo.u32 at, t, 64, at;" + "".join(
    f"ld.global.v2.b64 {{a, b}}, [bytes + {i}]; st.shared.v2.b64 [at + {i}], {{a, b}};\n"
    for i in range(0, 64, 16)
)


def launch(*lines, cells=None, shared=None, blocks=1):
    """The result, and what each thread's registers held at `KEEP`."""
    text = "\n".join((HEAD, *lines, "ret;", "}"))
    if blocks == 2:
        text = text.replace("cta_group::1", "cta_group::2")
    out = np.zeros((blocks, 128, WIDTH), np.uint32)
    result = tirx.run_ptx(text, cells, shared, out, grid=blocks, block=128, cluster=blocks)
    lines = text.splitlines()
    return [(f.code, lines[f.loc.line - 1], f.message) for f in result.findings], out


def after(work, cells, shared):
    """Tensor memory, once the first thread has done `work`."""
    commit, blocks = COMMIT, len(cells)
    if blocks == 2:
        commit = COMMIT.replace(".b64 [done]", ".multicast::cluster.b64 [done], both")
    work = f"setp.eq.u32 leader, id, 0; @!leader bra SKIP;\n{work}\nSKIP:"
    lines = ALLOC, SHARE, FETCH, ST, FILL, "fence.proxy.async;", SYNC, work, commit, WAIT, LD, KEEP
    findings, out = launch(*lines, SYNC, DEALLOC, cells=cells, shared=shared, blocks=blocks)
    assert findings == []
    return out


def random_cells(rng, blocks=1):
    return rng.integers(0, 2**32, (blocks, 128, WIDTH), np.uint32)


def assert_finds(lines, code, on, says, **options):
    findings, _ = launch(*lines, **options)
    assert [each[0] for each in findings] == [code]
    assert on in findings[0][1]
    assert re.search(says, findings[0][2]), findings[0][2]


# For thread t and register r: the lane and the column.
SHAPES = {
    "32x32b.x8": lambda t, r: (t, r),
    "16x64b.x8": lambda t, r: (8 * (t & 1) + (t >> 2), (t >> 1 & 1) + 2 * r),
    "16x128b.x4": lambda t, r: (8 * (r & 1) + (t >> 2), (t & 3) + 4 * (r >> 1)),
    "16x256b.x2": lambda t, r: (8 * (r >> 1 & 1) + (t >> 2), 2 * (t & 3) + (r & 1) + 8 * (r >> 2)),
    "16x32bx2.x8": lambda t, r: (t & 15, r),
}


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_load_and_a_store_of_each_shape(shape, is_packed):
    cells, first_lane = random_cells(np.random.default_rng(0)), 0 if shape[0] == "3" else 16
    offset = ", 20" if "x2." in shape else ""
    pack, unpack = (".pack::16b", ".unpack::16b") if is_packed else ("", "")
    move = (  # as TVM does, every warp counts its lanes from 0
        f"tcgen05.ld.sync.aligned.{shape}{pack}.b32 {registers(8)}, "
        f"[tmem + {first_lane << 16 | 3}]{offset};\n"
        f"tcgen05.st.sync.aligned.{shape}{unpack}.b32 "
        f"[own + {first_lane << 16 | 43}]{offset}, {registers(8)};\n"
        "tcgen05.ld.sync.aligned.32x32b.x32.b32 " + registers(32, 32) + ", [own + 32];\n"
        "tcgen05.ld.sync.aligned.32x32b.x32.b32 " + registers(32, 64) + ", [own + 64];"
    )
    findings, out = launch(ALLOC, SHARE, FETCH, ST, move, KEEP, SYNC, DEALLOC, cells=cells)
    want = cells.copy()
    for thread, register in np.ndindex(128, 8):
        lane, column = SHAPES[shape](thread % 32, register)
        lane += thread // 32 * 32 + first_lane
        column = 3 + column * (2 if is_packed else 1) + (20 if offset and thread & 16 else 0)
        moved = (
            cells[0, lane, column : column + 2] & 0xFFFF if is_packed else cells[0, lane, [column]]
        )
        want[0, thread, register] = moved[0] | moved[1] << 16 if is_packed else moved[0]
        want[0, lane, column + 40 : column + 40 + len(moved)] = moved
    assert findings == []
    np.testing.assert_array_equal(out, want)


@pytest.mark.parametrize(
    ("how", "dtype", "reduce"),
    [
        ("max.f32", np.float32, lambda x: np.nanmax(x, axis=-1)),
        ("min.abs.NaN.f32", np.float32, lambda x: np.abs(x).min(axis=-1)),
        ("min.s32", np.int32, lambda x: x.min(axis=-1)),
    ],
)
def test_a_load_that_reduces(how, dtype, reduce):
    values = np.random.default_rng(0).standard_normal((1, 128, WIDTH), np.float32)
    values[0, 5, 1] = np.nan
    load = f"tcgen05.ld.red.sync.aligned.32x32b.x4.{how} {registers(4, 4)}, v8, [own];"
    _, out = launch(ALLOC, SHARE, FETCH, ST, load, KEEP, SYNC, DEALLOC, cells=values)
    np.testing.assert_array_equal(out[..., 4:8], values[..., :4].view(np.uint32))
    np.testing.assert_array_equal(out[..., 8].view(dtype), reduce(values[..., :4].view(dtype)))


def lay_out(shared, start, data):
    """Put rows of bytes in core matrices of 8 by 16, and give the descriptor's strides."""
    rows, width = data.shape
    cores = np.pad(data, ((0, -rows % 8), (0, 0))).reshape(-1, 8, width // 16, 16).swapaxes(1, 2)
    shared[start : start + cores.size] = cores.ravel()
    return 128, 8 * width


def describe(register, start, leading, stride):
    return f"add.u64 {register}, base, {start >> 4 | leading << 12 | stride << 28 | 1 << 46};\n"


def packed(codes, bits, is_padded=False):
    """Rows of codes as rows of bytes."""
    digits = (codes[..., None] >> np.arange(bits) & 1).reshape(len(codes), -1).astype(np.uint8)
    data = np.packbits(digits, axis=1, bitorder="little")
    if not is_padded or bits == 8:
        return data
    gaps = (0, 0), (0, 0), (0, 16 - 2 * bits)
    padded = np.pad(data.reshape(len(data), -1, 2 * bits), gaps, constant_values=255)
    return padded.reshape(len(data), -1)


@pytest.mark.parametrize(
    ("form", "lanes_of_row", "bits", "blocks"),
    [
        ("128x256b", lambda r: [r], 8, 2),
        ("128x128b.b8x16.b6x16_p32", lambda r: [r], 6, 1),
        ("128x256b.b8x16.b4x16_p64", lambda r: [r], 4, 1),
        ("64x128b.warpx2::02_13", lambda r: [r, r + 64], 8, 1),
        ("64x128b.warpx2::01_23", lambda r: [r + r // 32 * 32, r + r // 32 * 32 + 32], 8, 1),
        ("32x128b.warpx4", lambda r: [r, r + 32, r + 64, r + 96], 8, 1),
        ("4x256b", lambda r: [32 * r + 31], 8, 2),
    ],
)
def test_a_copy_from_shared_memory(form, lanes_of_row, bits, blocks):
    rng, (rows, row_bits) = np.random.default_rng(0), map(int, re.findall(r"\d+", form)[:2])
    cells, shared = random_cells(rng, blocks), np.zeros((blocks, SHARED), np.uint8)
    want = cells.copy()
    for block in range(blocks):
        codes = rng.integers(0, 2**bits, (rows, row_bits // 8), np.uint8)
        strides = lay_out(shared[block], 0, packed(codes, bits, is_padded=True))
        for row, words in enumerate((codes << 2 if bits == 4 else codes).view(np.uint32)):
            want[block, lanes_of_row(row), 8 : 8 + len(words)] = words
    address = 31 << 16 | 8 if rows == 4 else 8
    work = describe("a", 0, *strides) + f"tcgen05.cp.cta_group::1.{form} [tmem + {address}], a;"
    np.testing.assert_array_equal(after(work, cells, shared), want)


def shifted(cells, columns):
    moved = cells.copy()
    for lane in range(127):
        if lane % 32 != 31:
            moved[:, lane, columns] = cells[:, lane + 1, columns]
    return moved


def test_a_shift_stays_in_each_quarter():
    cells = random_cells(np.random.default_rng(0))
    out = after("tcgen05.shift.cta_group::1.down [tmem + 4];", cells, np.zeros(SHARED, np.uint8))
    np.testing.assert_array_equal(out, shifted(cells, slice(4, 12)))


# The type in NumPy, its bits, and its code in the instruction descriptor.
TYPES = {
    "f16": (np.float16, 16, 0),
    "bf16": (ml_dtypes.bfloat16, 16, 1),
    "tf32": (np.float32, 32, 2),
    "e4m3": (ml_dtypes.float8_e4m3fn, 8, 0),
    "e5m2": (ml_dtypes.float8_e5m2, 8, 1),
    "e2m3": (ml_dtypes.float6_e2m3fn, 6, 3),
    "e3m2": (ml_dtypes.float6_e3m2fn, 6, 4),
    "e2m1": (ml_dtypes.float4_e2m1fn, 4, 5),
    "u8": (np.uint8, 8, 0),
    "s8": (np.int8, 8, 1),
}
D_TYPES = {"f16": (np.float16, 0), "f32": (np.float32, 1), "s32": (np.int32, 2)}
A_AT, METADATA_AT, A_SCALES_AT, B_SCALES_AT = 64, 78, 80, 88


class Multiplication:
    """One `tcgen05.mma` on small whole numbers, so that its result is exact."""

    def __init__(self, rng, kind, a, b, m, n, blocks=1, d="f32", **options):
        self.rng, self.kind, self.m, self.n, self.blocks, self.d = rng, kind, m, n, blocks, d
        self.options, self.rows = options, m // blocks
        self.is_sparse, self.is_ws = options.get("sp", False), options.get("ws", False)
        self.is_padded = kind.endswith("f8f6f4")
        self.depth = options.get("k") or 256 // (8 if self.is_padded else TYPES[a][1])
        self.k = self.depth * (2 if self.is_sparse else 1)
        self.cells, self.shared = random_cells(rng, blocks), np.zeros((blocks, SHARED), np.uint8)
        a_code, b_code = (1, 1) if kind.startswith("mxf4") else (TYPES[a][2], TYPES[b][2])
        self.bits = a_code << 7 | b_code << 10 | n >> 3 << 17 | m >> 4 << 24 | self.is_sparse << 2
        self.bits |= options.get("bits", 0)
        self.setup, self.operands = "", [f"[tmem + {options.get('lane', 0) << 16}]"]
        self.a, self.b = self.place_a(a), self.place_b(b)
        if self.is_sparse:
            self.place_metadata(TYPES[a][1])
        if kind.startswith("mx"):
            self.place_scales()
        else:
            self.bits |= D_TYPES[d][1] << 4

    def cell(self, row, column):
        """The block, the lane and the column of an element of D."""
        block, row = divmod(row, self.rows)
        if self.rows == 128:
            return block, row, column
        if self.is_ws or (self.blocks == 2 and not self.is_sparse):
            fold, column = divmod(column, self.n * self.rows // 128)
            return block, row + fold * self.rows, column
        return block, row // 16 * 32 + row % 16 + self.options.get("lane", 0), column

    def homes(self, row):
        """Each block and lane that needs what belongs to a row."""
        return {self.cell(row, column)[:2] for column in range(0, self.n, 8)}

    def matrix(self, element, rows, depth):
        dtype, bits, _ = TYPES[element]
        values = self.rng.integers(0 if element == "u8" else -3, 4, (rows, depth))
        return values.astype(float), values.astype(dtype).view(f"u{max(bits // 8, 1)}"), bits

    def in_shared(self, register, start, codes, bits, is_transposed):
        for block, part in enumerate(np.split(codes, self.blocks)):
            data = packed(part.T if is_transposed else part, bits, self.is_padded)
            strides = lay_out(self.shared[block], start, data)
        self.setup += describe(register, start, *(strides[::-1] if is_transposed else strides))
        self.operands.append(register)

    def place_a(self, element):
        values, codes, bits = self.matrix(element, self.m, self.depth)
        if not self.options.get("ts"):
            self.in_shared("a", 0, codes, bits, self.bits >> 15 & 1)
            return values
        data = codes << 2 if self.is_padded and bits == 4 else codes
        words = packed(data, 8 if self.is_padded else bits).view(np.uint32)
        for row in range(self.m):
            for home in self.homes(row):
                self.cells[home][A_AT : A_AT + words.shape[1]] = words[row]
        self.operands.append(f"[tmem + {self.options.get('lane', 0) << 16 | A_AT}]")
        return values

    def place_b(self, element):
        shift = self.options.get("zeros", 0) >> 56
        values, codes, bits = self.matrix(element, self.n + shift, self.k)
        self.in_shared("b", B_AT if self.depth < 96 else 6144, codes, bits, self.bits >> 16 & 1)
        return values[shift:]

    def place_metadata(self, bits):
        unit, dense = 2 if self.kind.startswith("mxf4") else 1, np.zeros((self.m, self.k))
        column, nibbles = METADATA_AT + (self.bits & 3), np.zeros((self.blocks, 128, 16), np.uint8)
        for row, chunk in np.ndindex(self.m, 8 if bits > 8 else 16):
            if bits == 32:
                at = self.rng.integers(2)
                dense[row, 2 * chunk + at], code = self.a[row, chunk], (0b0100, 0b1110)[at]
            else:
                places = np.sort(self.rng.permutation(4)[:2])
                kept = self.a[row].reshape(-1, 2, unit)[chunk]
                dense[row].reshape(-1, 4, unit)[chunk, places] = kept
                code = places[0] | places[1] << 2
            for block, lane in self.homes(row):
                if bits > 8:
                    nibbles[block, lane & ~8 | chunk // 4 * 8, (lane & 8) // 2 + chunk % 4] = code
                else:
                    nibbles[block, lane, chunk] = code
        words = (nibbles[..., ::2] | nibbles[..., 1::2] << 4).view(np.uint32)
        self.cells[..., column : column + (1 if bits > 8 else 2)] = words[
            ..., : 1 if bits > 8 else 2
        ]
        self.a = dense
        self.operands.append(f"[tmem + {self.options.get('lane', 0) << 16 | METADATA_AT}]")

    def place_scales(self):
        count = self.depth // (16 if re.search("4X|16", self.options["scales"]) else 32)
        dtype = ml_dtypes.float8_e8m0fnu if self.bits >> 23 & 1 else ml_dtypes.float8_e4m3fn
        a, b = (2.0 ** self.rng.integers(-1, 3, (size, count)) for size in (self.m, self.n))
        a_codes, b_codes = a.astype(dtype).view(np.uint8), b.astype(dtype).view(np.uint8)
        data = self.cells.view(np.uint8).reshape(self.blocks, 128, WIDTH, 4)
        for j in range(count):
            word, byte = divmod((self.bits >> 29 & 3) + j, 4)
            for row in range(self.m):
                column = A_SCALES_AT + row % self.rows // 32 + 4 * word
                data[row // self.rows, row % 32 :: 32, column, byte] = a_codes[row, j]
            word, byte = divmod((self.bits >> 4 & 3) + j, 4)
            for row, n in np.ndindex(self.m // 32, self.n):
                block, lane, column = self.cell(32 * row, n)
                data[block, lane + column % 32, B_SCALES_AT + column // 32 + 4 * word, byte] = (
                    b_codes[n, j]
                )
        self.a, self.b = (
            self.a * a.repeat(self.k // count, 1),
            self.b * b.repeat(self.k // count, 1),
        )

    def instruction(self):
        options, operands, form = self.options, [*self.operands, str(self.bits)], self.kind
        if "scales" in options:
            form += f".block_scale.{options['scales']}"
            operands += [f"[tmem + {A_SCALES_AT}]", f"[tmem + {B_SCALES_AT}]"]
        if "disabled" in options:
            self.setup += "".join(f"mov.u32 v{i}, {x};" for i, x in enumerate(options["disabled"]))
            operands.append(registers(len(options["disabled"])))
        operands.append("yes" if options.get("adds", True) else "no")
        if "halvings" in options:
            operands.append(str(options["halvings"]))
        if "zeros" in options:
            self.setup += f"mov.u64 mask, {options['zeros']};\n"
            operands.append("mask")
        head = ".".join(word for word in ("ws", "sp") if options.get(word))
        tail = ".ashift" if options.get("ashift") else ""
        opcode = f"tcgen05.mma.{head}.cta_group::1.kind::{form}{tail}".replace("..", ".")
        return f"{self.setup}{opcode} {', '.join(operands)};"

    def check(self):
        options, dtype = self.options, D_TYPES[self.d][0]
        old = self.rng.integers(-8, 8, (self.m, self.n)) + options.get("near", 0)
        b = self.b * np.resize(options.get("used", 1), self.n)[:, None]
        sign = -1 if (self.bits >> 13 ^ self.bits >> 14) & 1 else 1
        new = sign * self.a @ b.T
        if options.get("adds", True):
            new += old / 2 ** options.get("halvings", 0)
        if self.d == "s32":
            new = new.clip(-(2**31), 2**31 - 1) if self.bits & 8 else new.astype(np.int64)
        old, new = ((x + 0).astype(dtype).view(f"u{dtype().itemsize}") for x in (old, new))
        at = tuple(np.array([self.cell(*each) for each in np.ndindex(self.m, self.n)]).T)
        self.cells[at] = old.ravel()
        want, masks = self.cells.copy(), np.array(options.get("disabled", [0] * 8))
        is_disabled = masks[4 * at[0] + at[1] // 32] >> at[1] % 32 & 1
        want[at] = np.where(is_disabled, old.ravel(), new.ravel())
        if options.get("ashift"):
            want = shifted(want, slice(A_AT, A_AT + 8))
        np.testing.assert_array_equal(after(self.instruction(), self.cells, self.shared), want)


NEGATE_A, NEGATE_B, TRANSPOSE_A, TRANSPOSE_B, UE8M0, K_96 = (
    1 << i for i in (13, 14, 15, 16, 23, 31)
)
# The ISA's fourth example: runs of 3 zeroed and 4 used columns, and a shift of 2.
ZEROS = 0x01020100 | 0b0011 << 32 | 1 << 39 | 2 << 40 | 3 << 48 | 2 << 56
USED = [
    int(bit == "0")
    for run in ("1110000", "1100001", "0011100", "0001110")
    for bit in (3 * run)[:16]
]


def ids(a, b):
    return a << 29 | b << 4


MULTIPLICATIONS = {
    "f16": ("f16", "f16", "f16", 128, 24, {"bits": NEGATE_A, "halvings": 2}),
    "transposed": ("f16", "bf16", "bf16", 128, 32, {"bits": TRANSPOSE_A | TRANSPOSE_B}),
    "into_f16": ("f16", "f16", "f16", 128, 8, {"d": "f16", "bits": NEGATE_A | NEGATE_B}),
    "upper_half_lanes": ("tf32", "tf32", "tf32", 64, 16, {"lane": 16, "ts": True, "adds": False}),
    "disabled_lanes": ("f16", "f16", "f16", 64, 8, {"disabled": [0xFFFF, 5, 0, 1 << 15]}),
    "pair": ("f16", "f16", "f16", 256, 32, {"blocks": 2, "disabled": [0, 1, 0, 0, 0, 0, 6, 0]}),
    "folded_pair": ("f8f6f4", "e4m3", "e5m2", 128, 32, {"blocks": 2}),
    "padded": ("f8f6f4", "e2m3", "e2m1", 128, 16, {}),
    "padded_a_in_lanes": ("f8f6f4", "e2m1", "e3m2", 128, 16, {"ts": True, "ashift": True}),
    "wrapping": ("i8", "s8", "u8", 128, 8, {"d": "s32", "near": 2**31 - 9}),
    "saturating": ("i8", "u8", "s8", 64, 8, {"d": "s32", "near": 2**31 - 9, "bits": 8}),
    "ws_32": (
        "f16",
        "f16",
        "f16",
        32,
        64,
        {"ws": True, "zeros": ZEROS, "used": USED, "bits": 1 << 30},
    ),
    "ws_64": ("f16", "bf16", "bf16", 64, 64, {"ws": True, "ts": True}),
    "sparse_f16": ("f16", "f16", "f16", 128, 8, {"sp": True, "bits": 1}),
    "sparse_tf32_pair": ("tf32", "tf32", "tf32", 128, 16, {"sp": True, "blocks": 2}),
    "sparse_ws": ("i8", "s8", "s8", 64, 64, {"sp": True, "ws": True, "d": "s32"}),
    "mxf8": ("mxf8f6f4", "e4m3", "e2m1", 128, 40, {"scales": "block32", "bits": UE8M0 | ids(1, 3)}),
    "mxf4": (
        "mxf4",
        "e2m1",
        "e2m1",
        128,
        8,
        {"scales": "scale_vec::2X", "bits": UE8M0 | ids(2, 0), "ts": True},
    ),
    "nvf4_pair": ("mxf4nvf4", "e2m1", "e2m1", 256, 64, {"scales": "scale_vec::4X", "blocks": 2}),
    "nvf4_folded_pair": ("mxf4nvf4", "e2m1", "e2m1", 128, 128, {"scales": "block16", "blocks": 2}),
    "nvf4_96": (
        "mxf4nvf4",
        "e2m1",
        "e2m1",
        256,
        16,
        {"scales": "block16", "blocks": 2, "k": 96, "bits": K_96 | ids(2, 0)},
    ),
    "sparse_mxf4": (
        "mxf4",
        "e2m1",
        "e2m1",
        128,
        8,
        {"scales": "block32", "sp": True, "bits": UE8M0 | ids(0, 2)},
    ),
}


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("name", MULTIPLICATIONS)
def test_a_multiplication(name, seed):
    *shape, options = MULTIPLICATIONS[name]
    Multiplication(np.random.default_rng(seed), *shape, **options).check()


F16 = 1 << 4 | 1 << 17 | 8 << 24  # float32 from float16, 128 by 8
READY = ALLOC, SHARE, FILL, "fence.proxy.async; bar.sync 0;", describe("a", 0, 128, 256)
ZERO_BYTES = np.zeros(SHARED, np.uint8)
LOAD = "tcgen05.ld.sync.aligned.32x32b.x1.b32 {v0}, [own + 5];"
STORE = "tcgen05.st.sync.aligned.32x32b.x1.b32 [own + 5], {zero};"
STORED = STORE + "tcgen05.wait::st.sync.aligned;"
USE = "st.global.b32 [out], v0;"
# The first 64 rows of a matrix are filled.
HALF_READY = ALLOC, SHARE, "setp.ge.u32 p, t, 32; @p bra FULL;", FILL, "FULL:", *READY[3:]
COPY = "@leader tcgen05.cp.cta_group::1.128x256b [tmem + 8], a;"
END = "bar.sync 0;", DEALLOC


def mma(bits=F16, adds="no", d="tmem", a="a", form="cta_group::1.kind::f16"):
    return f"@leader tcgen05.mma.{form} [{d}], {a}, a, {bits}, {adds};"


@pytest.mark.parametrize(
    ("bits", "says"),
    [
        (F16 - (5 << 24), "has M = 48, and this instruction takes 64 or 128"),
        (F16 | 32 << 17, "has N = 264, and this instruction takes a multiple of 8, up to 256"),
        (F16 | 2 << 7, r"gives A the type 2, and `kind::f16` takes 0 \(f16\) or 1 \(bf16\)"),
        (F16 - (1 << 4) | 1 << 7 | 1 << 10, "bf16 inputs need f32"),
        (F16 | 4, "says that A is sparse, and the instruction lacks `.sp`"),
    ],
)
def test_a_bad_instruction_descriptor_is_explained(bits, says):
    assert_finds((*READY, mma(bits), *END), "ptx-operand", "mma", says, shared=ZERO_BYTES)


def test_a_descriptor_for_a_later_gpu_is_refused():
    refusal = failure(launch, *READY, mma(F16 | 1 << 29), *END, shared=ZERO_BYTES)
    assert refusal.code == "not-supported"
    assert "bit 29" in refusal.message


FAULTS = {
    "never freed": (
        (ALLOC, SHARE),
        "tmem-leak", "tcgen05.alloc", "block 0 ends without freeing columns 0 to 127",
    ),
    "half freed": (
        (ALLOC, SHARE, DEALLOC.replace("128", "64")),
        "tmem-leak", "tcgen05.alloc", "columns 64 to 127",
    ),
    "freed twice": (
        (ALLOC, SHARE, DEALLOC, DEALLOC + "// again"),
        "out-of-bounds", "again", "frees columns 0 to 127 .* holds no columns",
    ),
    "bad count": (
        ("mov.u32 at, 48;", ALLOC.replace("128", "at")),
        "ptx-operand", "tcgen05.alloc", "48 .* power of two",
    ),
    "never served": (
        (ALLOC, ALLOC.replace("128", "512"), SHARE),
        "deadlock", "512", "needs 512 free columns .* holds columns 0 to 127",
    ),
    "permit given up": (
        ("tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;", ALLOC, SHARE, *END),
        "bad-call", "tcgen05.alloc", "given up",
    ),
    "no pair": (
        (ALLOC.replace("::1", "::2"),),
        "launch-limit", "tcgen05.alloc", "needs pairs of blocks",
    ),
    "past the allocation": (
        (ALLOC, SHARE, STORED.replace("+ 5", "+ 130"), *END),
        "out-of-bounds", "tcgen05.st", "writes lane 0, column 130 .* holds columns 0 to 127",
    ),
    "after it is freed": (
        (ALLOC, SHARE, *END, "bar.sync 0;", LOAD),
        "out-of-bounds", "tcgen05.ld", "column 5 .* holds no columns",
    ),
    "another warp's lanes": (
        (ALLOC, SHARE, STORED.replace("own + 5", f"tmem + {32 << 16}"), *END),
        "out-of-bounds", "tcgen05.st", "thread 0 .* from lane 32, column 0, .* lanes 0 to 31",
    ),
    "lanes disagree": (
        (ALLOC, SHARE, "add.u32 own, own, t;", STORED, *END),
        "ptx-operand", "tcgen05.st", "thread 1 .* the first lane of its warp",
    ),
    "never written": (
        (ALLOC, SHARE, LOAD, USE, *END),
        "uninitialized-read", "tcgen05.ld", "lane 0, column 5",
    ),
    "written before it was freed": (
        (ALLOC, SHARE, STORED, *END, ALLOC, "bar.sync 0;", LOAD, USE, *END),
        "uninitialized-read", "tcgen05.ld", "lane 0, column 5",
    ),
    "freed while in use": (
        (ALLOC, SHARE, STORED, DEALLOC),
        "data-race", "tcgen05.dealloc", "column 5",
    ),
    "adds to nothing": (
        (*READY, mma(adds="yes"), COMMIT, WAIT, LOAD, USE, *END),
        "uninitialized-read", "tcgen05.mma", "lane 0, column 0",
    ),
    "an unwritten row is multiplied and used": (
        (*HALF_READY, mma(), COMMIT, WAIT, LOAD, USE, *END),
        "uninitialized-read", "tcgen05.mma", r"tile\[2048\]",
    ),
    "an unwritten row is copied, multiplied, moved and used": (
        (*HALF_READY, COPY, mma(a="[tmem + 8]"), COMMIT, WAIT, LOAD, STORED.replace("zero", "v0"),
         LOAD, USE, *END),
        "uninitialized-read", "tcgen05.cp", r"tile\[2048\]",
    ),
    "unwritten integers are multiplied": (
        (ALLOC, SHARE, READY[-1], mma(F16 + 16, form="cta_group::1.kind::i8"), COMMIT, WAIT, LOAD,
         USE, *END),
        "uninitialized-read", "tcgen05.mma", r"tile\[0\]",
    ),
    "D in other lanes": (
        (*READY, mma(d=f"tmem + {32 << 16}"), COMMIT, WAIT, *END),
        "out-of-bounds", "tcgen05.mma", "D start at lane 32, column 0 .* must start at lane 0",
    ),
    "read before the wait": (
        (*READY, mma(), COMMIT, "bar.sync 0;", LOAD, WAIT, *END),
        "data-race", "tcgen05.ld", "lane 0, column 5",
    ),
    "another thread commits": (
        (*READY, mma(), "bar.sync 0; setp.eq.u32 leader, t, 64;", COMMIT, WAIT, *END),
        "data-race", "tcgen05.dealloc", "has not been waited for",
    ),
    "store not waited for": (
        (*READY, STORE, "bar.sync 0;", mma(), COMMIT, WAIT, STORED[len(STORE) :], *END),
        "data-race", "tcgen05.mma", "column 5",
    ),
    "tile changed in use": (
        (*READY, mma(), COMMIT, "@leader st.shared.u32 [tile], 0;", WAIT, *END),
        "data-race", "st.shared", "tile",
    ),
    "collector not filled": (
        (*READY, mma(form="cta_group::1.kind::f16.collector::a::use"), COMMIT, WAIT, *END),
        "ptx-operand", "tcgen05.mma", "collector buffer `a`",
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_on_its_line(name):
    assert_finds(*FAULTS[name], shared=ZERO_BYTES)


def test_a_pair_waits_for_both_blocks_to_allocate():
    lines = "setp.lt.u32 first_warp, id, 32;", ALLOC, SYNC
    assert_finds(lines, "deadlock", "alloc", "no warp of block 1 allocates 128 columns", blocks=2)


CORRECT = {
    "every warp frees the same columns": (ALLOC, SHARE, DEALLOC.removeprefix("@first_warp")),
    "a warp reads its own store": (ALLOC, SHARE, STORE, LOAD, *END),
    "a relaxed barrier comes before the free": (
        *(*READY, mma(), COMMIT, WAIT, LOAD, STORED),
        *(SYNC.replace("arrive", "arrive.relaxed"), DEALLOC),
    ),
    "unwritten rows are dropped": (
        *(*HALF_READY, COPY, mma(a="[tmem + 8]"), COMMIT, WAIT, LOAD, STORED.replace("zero", "v0")),
        *(LOAD, "setp.lt.u32 p, t, 64; @p " + USE, *END),
    ),
    "unwritten columns are dropped": (
        *(ALLOC, SHARE, STORED, "tcgen05.ld.sync.aligned.32x32b.x2.b32 {v0, v1}, [own + 5];"),
        *(USE, *END),
    ),
    "a collector is filled and used": (
        *READY,
        mma(form="cta_group::1.kind::f16.collector::a::fill"),
        mma(form="cta_group::1.kind::f16.collector::a::lastuse", adds="yes"),
        *(COMMIT, WAIT, *END),
    ),
    "one warp copies and another multiplies": (
        *READY,
        COPY,
        "bar.sync 0; setp.eq.u32 leader, t, 64;",
        *(mma(a="[tmem + 8]"), COMMIT, WAIT, LOAD, *END),
    ),
    "an allocation waits for another warp to free": (
        *(ALLOC.replace("128", "512"), SHARE, "bar.sync 0; @!first_warp bra FREE;"),
        *(ALLOC, "ld.shared.u32 tmem, [slot];", STORED, DEALLOC, "ret;"),
        *("FREE: setp.ge.u32 first_warp, t, 96;", DEALLOC.replace("128", "512")),
    ),
}


@pytest.mark.parametrize("name", CORRECT)
def test_correct_use_has_no_finding(name):
    assert launch(*CORRECT[name], shared=ZERO_BYTES)[0] == []


def test_tensor_memory_in_our_own_dialect():
    body = """
        t = T.cuda.thread_idx("x")
        slot = T.alloc_shared((1,), "uint32")
        got = T.alloc_local((2,), "float32")
        if t < 32:
            T.ptx["tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32"](slot.ptr_to([0]), 32)
        T.cuda.cta_sync()
        T.ptx["tcgen05.st.sync.aligned.32x32b.x2.b32"](slot[0], A[t, 0], A[t, 1])
        T.ptx["tcgen05.wait::st.sync.aligned"]()
        T.ptx["tcgen05.ld.sync.aligned.16x32bx2.x1.b32"](got[0], slot[0], 1)
        T.ptx["tcgen05.wait::ld.sync.aligned"]()
        B[t] = got[0]
        T.cuda.cta_sync()
        if t < 32:
            T.ptx["tcgen05.dealloc.cta_group::1.sync.aligned.b32"](slot[0], 32)
    """
    program = kernel(
        'A: T.Tensor((64, 2), "float32"), B: T.Tensor((64,), "float32")', body, block=64
    )
    a, b = np.arange(128, dtype=np.float32).reshape(64, 2), np.zeros(64, np.float32)
    assert tirx.run(program, a, b, device="sim").findings == []
    np.testing.assert_array_equal(b, [a[t // 32 * 32 + t % 16, t // 16 % 2] for t in range(64)])


def test_the_benchmarks_gemm():
    gemm = runpy.run_path(str(ROOT / "benchmarks/pipelines/blackwell_gemm.py"))
    a, b, c = gemm["inputs"](384)
    assert gemm["run"](a, b, c).findings == []
    np.testing.assert_allclose(c, a.astype(np.float32) @ b.astype(np.float32).T, atol=1e-3)
