"""Kernels as text, built by our compiler and by the reference."""

import runpy
import textwrap
from itertools import count

import ml_dtypes  # noqa: F401  (which gives NumPy its names for narrow floats)
import numpy as np
import pytest

import tirx
from support import assert_same_values, run_clean
from tirx import ir
from tirx.script import from_source

IMPORTS = """\
from tvm_tirx.backend.cuda.axis import TCol, TLane, laneid, tid_in_wg, wid_in_wg
from tvm_tirx.backend.cuda.lang import MBarrier, Pipeline, PipelineState, SMEMPool, TCGen05Bar
from tvm_tirx.backend.cuda.lang import TMABar
from tvm_tirx.backend.cuda.layout import mma_shared_layout, tmem_mma_operand_layout
from tvm_tirx.script import tirx as T
from tvm_tirx.tirx.layout import ComposeLayout, R, S, TileLayout

apply = T.cuda.tile.apply


"""
_serial = count()

# Each case is simulated. The slow run adds the checker, the printer, our PTX and the reference.
thoroughly = pytest.mark.parametrize(
    "is_thorough", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["sim", "thorough"]
)


def kernel_text(params, *parts, launch="grid=1, block=128"):
    head = f"T.device_entry(launch=T.cuda.LaunchConfig({launch}))\n"
    head += 'tid, warp = T.cuda.thread_idx("x"), T.cuda.warp_id()'
    body = "\n".join(textwrap.dedent(each).strip("\n") for each in (head, *parts) if each)
    return f"{IMPORTS}@T.function\ndef kernel({params}):\n{textwrap.indent(body, '    ')}\n"


def with_tensor_memory(*parts, blocks=1):
    """`base` is 512 columns, and `done` an mbarrier for one commit."""
    group, meet = (
        f"cta_group::{blocks}",
        "T.cuda.cluster_sync()" if blocks > 1 else "T.cuda.cta_sync()",
    )
    start = f"""
        slot, done = T.alloc_shared((1,), "uint32"), T.alloc_shared((1,), "uint64")
        if warp == 0:
            T.ptx["tcgen05.alloc.{group}.sync.aligned.shared::cta.b32"](slot.ptr_to([0]), 512)
        if tid == 0:
            T.ptx.mbarrier.init.shared.b64(done.ptr_to([0]), 1)
        {meet}
        base = slot[0]
    """
    end = f"""
        {meet}
        if warp == 0:
            T.ptx["tcgen05.relinquish_alloc_permit.{group}.sync.aligned"]()
            T.ptx["tcgen05.dealloc.{group}.sync.aligned.b32"](base, 512)
    """
    return start, *parts, end


def dump(columns, into="Out[tid, j]", first=0):
    """Copies cells out one at a time, so that the result does not rest on any tile operation."""
    return f"""
        T.ptx.tcgen05.fence__after_thread_sync()
        cell = T.alloc_local((1,), "uint32")
        for j in range({columns}):
            address = base + T.uint32(warp * 32 * 65536 + {first} + j)
            T.ptx["tcgen05.ld.sync.aligned.32x32b.x1.b32"](cell[0], address)
            T.ptx.tcgen05.wait__ld.sync.aligned()
            {into} = cell[0]
    """


def fill(columns, value, first=0):
    return f"""
        for j in range({columns}):
            address = base + T.uint32(warp * 32 * 65536 + {first} + j)
            T.ptx["tcgen05.st.sync.aligned.32x32b.x1.b32"](address, T.uint32({value}))
        T.ptx.tcgen05.wait__st.sync.aligned()
        T.cuda.cta_sync()
    """


def saved(folder, text):
    (path := folder / f"kernel_{next(_serial)}.py").write_text(text)
    return path


def ours(folder, text):
    made = tirx.load(saved(folder, text)).kernel
    assert isinstance(made, ir.Function), "the reference built it, since we refused"
    return made


def theirs(folder, text):
    return runpy.run_path(str(saved(folder, text)))["kernel"]


def results(folder, text, args, is_thorough, has_reference=True):
    """The arguments after a run, which every way of running it has to agree on."""

    def fresh():
        return [each.copy() if isinstance(each, np.ndarray) else each for each in args]

    program = ours(folder, text)
    got = run_clean(program, fresh())
    if is_thorough:
        compiled = tirx.compile(program)  # the checker has no error for it
        trace = compiled.trace
        for name in ("source", "dispatch_tiles"):
            stage = trace[name]
            ir.assert_structural_equal(from_source(stage.text), stage.module)
        again = fresh()
        assert not compiled.run(*again, device="ptx").findings
        assert_same_values(again, got)
        if has_reference:
            other = tirx.compile(theirs(folder, text))  # nor for what the reference makes of it
            again = fresh()
            assert not other.run(*again, device="sim").findings
            assert_same_values(again, got)
    return got


def small_numbers(seed, shape, dtype):
    """They, their products and their sums are exact in every type."""
    low = 0 if dtype == "uint8" else -2
    return np.random.default_rng(seed).integers(low, 3, shape).astype(np.float32).astype(dtype)
