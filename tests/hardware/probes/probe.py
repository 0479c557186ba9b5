"""What a probe is, its seeded inputs, and the PTX that many of them share."""

import hashlib
from dataclasses import dataclass

import ml_dtypes
import numpy as np

import tirx

DTYPES = {
    **{f"u{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"s{bits}": np.dtype(f"int{bits}") for bits in (8, 32, 64)},
    **{f"b{bits}": np.dtype(f"uint{bits}") for bits in (32, 64)},
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **dict.fromkeys(("tf32", "tf32.ftz", "f32.ftz"), np.dtype("float32")),
    **dict.fromkeys(("b1", "s4", "u4"), np.dtype("uint8")),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
}

_KERNEL = """\
.version 8.7
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 tile[];
.visible .entry probe({params})
{{
.reg .pred %p, %first;
.reg .b16 %h<4>;
.reg .b32 %t, %rank, %tile, %bar, %at, %r<160>;
.reg .b64 %far, %d<16>, {pointers};
mov.u32 %t, %tid.x;
setp.eq.u32 %first, %t, 0;
mov.u32 %tile, tile;
{body}
ret;
}}
"""


@dataclass
class Probe:
    """Each argument is in the register of its name, and the one named `out` is recorded.

    `%t` is the thread, `%first` says whether it is thread 0, and `%tile` is shared memory.
    Results are compared bit for bit, unless there is a `tolerance`: (relative, absolute).
    """

    body: str
    args: dict[str, np.ndarray | tirx.TensorMap]
    block: int = 128
    grid: tuple[int, ...] = (1,)
    cluster: tuple[int, ...] = (1,)
    shared_bytes: int = 0
    maps_by_pointer: bool = False
    tolerance: tuple[float, float] | None = None
    any_nan: bool = False  # is as good as another

    @property
    def ptx(self):
        params, loads = [], []
        for name, value in self.args.items():
            if isinstance(value, tirx.TensorMap) and not self.maps_by_pointer:
                params.append(f".param .align 64 .b8 {name}[128]")
                loads += [f"mov.u64 %{name}, {name};", f"cvta.param.u64 %{name}, %{name};"]
            else:
                params.append(f".param .u64 {name}")
                loads.append(f"ld.param.u64 %{name}, [{name}];")
        lines = [*loads, *filter(None, map(str.strip, self.body.splitlines()))]
        pointers = ", ".join(f"%{name}" for name in self.args)
        return _KERNEL.format(params=", ".join(params), pointers=pointers, body="\n".join(lines))

    @property
    def digest(self):
        """Of all that decides the result, so that a stale recording shows."""
        launch = self.ptx, self.block, self.grid, self.cluster, self.shared_bytes
        digest = hashlib.sha256(repr(launch).encode())
        for value in self.args.values():
            if isinstance(value, tirx.TensorMap):
                tiling, value = value.tiling, value.array
                digest.update(repr((tiling.dims, tiling.strides, tiling.box)).encode())
            digest.update(value.tobytes())
        return digest.hexdigest()[:8]

    @property
    def out(self):
        out = self.args["out"]
        return out.array if isinstance(out, tirx.TensorMap) else out

    def run(self, device):
        return tirx.run_ptx(
            self.ptx,
            *self.args.values(),
            grid=self.grid,
            block=self.block,
            cluster=self.cluster,
            shared_bytes=self.shared_bytes,
            device=device,
        )


def noise(seed, count, dtype=np.uint8):
    """Random bits. NumPy's generators may change between its releases, and a hash does not."""
    data = hashlib.shake_128(seed.encode()).digest(count * np.dtype(dtype).itemsize)
    return np.frombuffer(bytearray(data), dtype)


def choices(seed, count, values, dtype):
    return np.array(values, dtype)[noise(seed, count, np.uint16) % len(values)]


def small(seed, size, kind):
    """`size` bytes of values that multiply and add without rounding."""
    dtype = DTYPES[kind]
    if dtype.kind in "iu":
        return noise(seed, size).view(dtype)
    return choices(seed, size // dtype.itemsize, range(-3, 4), dtype)


def reals(seed, count, kind, spread=1.0):
    """Values within `spread` of zero, with every bit of the type in use."""
    return (noise(seed, count, np.int32) / 2**31 * spread).astype(DTYPES[kind])


def edges(kind):
    """The values at which hardware and IEEE arithmetic are most likely to part."""
    dtype = DTYPES[kind]
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        return np.array([0, 1, 2, 7, info.max // 2 + 1, info.max - 1, info.max, info.min], dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, 1, 1 + info.eps, info.max, np.inf]
    sizes = np.array([float(each) for each in sizes])
    return np.array([*sizes, *-sizes, np.nan, 1.5 * sizes[2]]).astype(dtype)


def sparsity(seed, count, kind):
    """Words of metadata, each saying which half of a sparse matrix's elements are there."""
    legal = (4, 14) if kind == "tf32" else (4, 8, 9, 12, 13, 14)
    low, high = choices(seed, 8 * count, legal, np.uint8).reshape(2, -1)
    return (low | high << 4).view(np.uint32)


def registers(first, count, prefix="%r"):
    return "{" + ", ".join(f"{prefix}{first + at}" for at in range(count)) + "}"


def load_words(pointer, first, count):
    """Each thread's row of `count` words, into registers."""
    loads = (f"ld.global.b32 %r{first + at}, [%far+{4 * at}];" for at in range(count))
    return "\n".join([f"mad.wide.u32 %far, %t, {4 * count}, {pointer};", *loads])


def store_words(pointer, first, count):
    stores = (f"st.global.b32 [%far+{4 * at}], %r{first + at};" for at in range(count))
    return "\n".join([f"mad.wide.u32 %far, %t, {4 * count}, {pointer};", *stores])


def _each_piece(pointer, size, threads, move):
    assert size % (16 * threads) == 0
    start = f"mad.wide.u32 %far, %t, 16, {pointer};\nmad.lo.u32 %at, %t, 16, %tile;"
    return "\n".join([start, *(move.replace("#", str(at)) for at in range(0, size, 16 * threads))])


def fill_shared(pointer, size, threads=128):
    """Shared memory from global memory, ready for TMA and the tensor cores."""
    move = "ld.global.v2.b64 {%d14, %d15}, [%far+#];\nst.shared.v2.b64 [%at+#], {%d14, %d15};"
    return _each_piece(pointer, size, threads, move) + "\nfence.proxy.async;\nbar.sync 0;"


def dump_shared(pointer, size, threads=128):
    move = "ld.shared.v2.b64 {%d14, %d15}, [%at+#];\nst.global.v2.b64 [%far+#], {%d14, %d15};"
    return _each_piece(pointer, size, threads, move)


def expect(offset, size):
    """An mbarrier at `%bar`, whose first phase ends once `size` bytes have come."""
    return f"""
        add.u32 %bar, %tile, {offset};
        @%first mbarrier.init.shared.b64 [%bar], 1;
        @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], {size};
        fence.mbarrier_init.release.cluster;
    """


# It gives up, and traps, so that a wrong guess about the hardware cannot hang a GPU.
WAIT = """
    mov.u32 %at, 0;
    waiting:
    add.u32 %at, %at, 1;
    setp.gt.u32 %p, %at, 20000;
    @%p trap;
    mbarrier.try_wait.parity.acquire.cluster.shared.b64 %p, [%bar], 0, 1000;
    @!%p bra waiting;
"""
WAIT_FOR_STORES = "cp.async.bulk.commit_group;\ncp.async.bulk.wait_group 0;"
CLUSTER_SYNC = "barrier.cluster.arrive.aligned;\nbarrier.cluster.wait.aligned;"
