"""Races, unwritten memory, broken barriers and overflows: each fault, and its correct twin."""

import random
import re
import signal
import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest

from support import EXAMPLES, command
from twins import BOTH, INIT, assert_found_and_mended, case, run

CASES = [
    *case("barrier", "data-race", "S[t] = t\n{{pass|T.cuda.cta_sync()}}\nA[t] = S[63 - t]  # !"),
    *case(
        "reuse",
        "data-race",
        """
        for i in range(n // 512):
            S[t] = t + i  # !
            T.cuda.cta_sync()
            A[t] += S[63 - t]
            {{pass|T.cuda.cta_sync()}}
        """,
        ["sim"],
    ),
    *case("warp", "data-race", "S[t] = t\nT.cuda.warp_sync()\nA[t] = S[t ^ {{32|1}}]  # !"),
    *case(
        "half a warp",
        "data-race",
        """
        S[t] = t
        if t < 16:
            T.ptx.bar.warp.sync(0xFFFF)
            A[t] = S[t ^ {{16|8}}]  # !
        """,
    ),
    *case("blocks", "data-race", "A[t + {{0|64 * b}}] = b  # !", grid=2),
    *case(
        "far blocks",
        "data-race",
        "if t == 0:\n    A[b % {{200|300}}] = b  # !",
        grid=250,
        block=256,
    ),
    *case("same value", "data-race", "A[0] = {{t|7}}  # !"),
    *case("counter", "data-race", "{{A[0] += 1|T.cuda.atomic_add(A.data, 1)}}  # !"),
    *case(
        "atomic then read",
        "data-race",
        "T.cuda.atomic_add(A.data, 1)\n{{pass|T.cuda.cta_sync()}}\nA[t + 1] = A[0]  # !",
    ),
    *case(
        "bytes of one word",
        "data-race",
        """
        S[t] = 0
        T.cuda.cta_sync()
        T.ptx.st.shared.u8(T.ptx.addr(S.data, t // {{2|1}}), t)  # !
        """,
    ),
    *case(
        "last block",
        "data-race",
        """
        A[64 + 64 * b + t] = t
        {{pass|T.cuda.thread_fence()}}
        T.cuda.cta_sync()
        if t == 0:
            S[0] = T.cuda.atomic_add(A.data, 1)
        T.cuda.cta_sync()
        if S[0] == 2:
            T.cuda.thread_fence()
            A[512 + t] = A[64 + t]  # !
        """,
        grid=3,
    ),
    *case(
        "release and acquire",
        "data-race",
        """
        if b == 1 and t == 0:
            A[9] = 5
            T.ptx.st.{{relaxed|release}}.gpu.global_.s32(A.data, 1)
        elif b == 0 and t == 0:
            seen: T.int32 = 0
            while seen == 0:
                T.ptx.ld.acquire.gpu.global_.s32(seen, A.data)
            A[10] = A[9]  # !
        """,
        grid=2,
    ),
    *case(
        "named barriers",
        "data-race",
        """
        S[t] = t
        T.ptx.bar.sync(T.uint32(1 + t // 64), 64)
        A[t] = S[t ^ {{64|32}}]  # !
        """,
        block=128,
    ),
    *case(
        "a relay of barriers",
        "data-race",
        """
        if t < 32:
            {{T.ptx.bar.arrive(1, 64)|S[t] = t}}
            {{S[t] = t|T.ptx.bar.arrive(1, 64)}}
        elif t < 64:
            T.ptx.bar.sync(1, 64)
            T.ptx.bar.arrive(2, 64)
        else:
            T.ptx.bar.sync(2, 64)
            A[t] = S[t - 64]  # !
        """,
        block=96,
    ),
    *case(
        "one lane arrives for its warp",
        "data-race",
        """
        INIT 1
        if t < 32:
            S[t] = t
            {{pass|T.cuda.warp_sync()}}
            if t == 0:
                T.ptx.mbarrier.arrive.shared.b64(M.data)
        else:
            T.cuda.mbarrier_wait(M.data, 0)
            A[t] = S[t - 32]  # !
        """,
    ),
    *case(
        "copy groups",
        "data-race",
        """
        for i in T.unroll(2):
            T.ptx.cp.async_.ca.shared.global_(S.ptr_to([64 * i + t]), A.ptr_to([t]), 4)
            T.ptx.cp.async_.commit_group()
        T.ptx.cp.async_.wait_group({{1|0}})
        A[512 + t] = S[t]
        A[256 + t] = S[64 + t]  # !
        """,
    ),
    *case(
        "another thread's copy",
        "data-race",
        """
        T.ptx.cp.async_.cg.shared.global_(S.ptr_to([4 * t]), A.ptr_to([4 * t]), 16)
        {{T.cuda.cta_sync()|T.ptx.cp.async_.wait_all()}}
        {{T.ptx.cp.async_.wait_all()|T.cuda.cta_sync()}}
        A[512 + t] = S[t]  # !
        """,
    ),
    *case(
        "copies arrive",
        "data-race",
        """
        INIT 64
        T.ptx.cp.async_.ca.shared.global_(S.ptr_to([t]), A.ptr_to([t]), 4)
        T.ptx.{{mbarrier.arrive|cp.async_.mbarrier.arrive.noinc}}.shared.b64(M.data)
        T.cuda.mbarrier_wait(M.data, 0)
        A[512 + t] = S[63 - t]  # !
        """,
    ),
    *case(
        "bulk source",
        "data-race",
        """
        S[t] = t
        T.ptx.fence.proxy.async_()
        T.cuda.cta_sync()
        if t == 0:
            T.ptx.cp.async_.bulk.global_.shared__cta.bulk_group(A.data, S.data, 256)
            T.ptx.cp.async_.bulk.commit_group()
            T.ptx.cp.async_.bulk.wait_group.read({{1|0}})
        T.cuda.cta_sync()
        S[t] = 0  # !
        T.cuda.cta_sync()
        A[512 + t] = S[63 - t]
        """,
    ),
    *case(
        "shared", "uninitialized-read", "S[t] = t\nT.cuda.cta_sync()\nA[t] = S[{{64|63}} - t]  # !"
    ),
    *case(
        "scalar",
        "uninitialized-read",
        "x: T.int32\nif t < {{63|64}}:\n    x = t\nA[t] = x  # !",
        ["sim"],
    ),
    *case(
        "array in a loop",
        "uninitialized-read",
        """
        for i in range(2):
            r: T.int32[2]
            if i < {{1|2}}:
                r[1] = t
            A[t] = r[1]  # !
        """,
        ["sim"],
    ),
    *case(
        "broadcast",
        "uninitialized-read",
        """
        x: T.int32
        if t % 32 == 0:
            x = t
        A[t] = {{x + |}}T.gpu_warp_shuffle(0xFFFFFFFF, x, 0, 32, 32)  # !
        """,
        ["sim"],
    ),
    *case(
        "a branch around it, and not a return",
        "divergent-barrier",
        "if t >= 40:\n    {{pass|return 0}}\nelse:\n    T.cuda.cta_sync()  # !",
        ["sim"],  # in PTX both are an exit, which the hardware does not wait for
    ),
    *case(
        "two barriers",
        "divergent-barrier",
        "if t < 32:\n    {{T.cuda.cta_sync()|T.ptx.bar.sync(0)}}  # !\n"
        "else:\n    T.cuda.cta_sync()",
        ["sim"],
    ),
    *case(
        "absent lane",
        "divergent-barrier",
        "if t < 16:\n"
        "    A[t] = T.gpu_warp_shuffle_{{down(0xFFFFFFFF|xor(0xFFFF}}, t, 1, 32, 32)  # !",
    ),
    *case(
        "count",
        "deadlock",
        """
        INIT 64
        if t < {{63|64}}:
            T.ptx.mbarrier.arrive.shared.b64(M.data)
        T.cuda.mbarrier_wait(M.data, 0)  # !
        T.cuda.cta_sync()
        """,
    ),
    *case(
        "bytes",
        "deadlock",
        """
        INIT 1
        if t == 0:
            T.ptx.mbarrier.arrive.expect_tx.shared.b64(M.data, {{512|256}})
            T.ptx["cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes"](
                S.data, A.data, 256, M.data
            )
        T.cuda.mbarrier_wait(M.data, 0)  # !
        A[512 + t] = S[t]
        """,
    ),
    *case("barrier count", "deadlock", "T.ptx.bar.sync(1, {{96|64}})  # !"),
    *case(
        "lock",
        "deadlock",
        "while T.cuda.atomic_cas(A.data, 0, 1) != 0:  # !\n    pass\n"
        "T.cuda.atomic_cas(A.data, 1, {{1|0}})",
        block=4,
    ),
    *case(
        "product",
        "index-overflow",
        "i = {{t|T.int64(t)}} * 100000000  # !\nA[t] = A[512 + i % 100]",
        ["sim"],
    ),
    *case(
        "cursor",
        "index-overflow",
        "i: T.int32 = t\nfor k in range({{3|2}}):\n    A[t] = A[512 + i % 9]\n    i += 2**30  # !",
        ["sim"],
    ),
    *case("hash", "index-overflow", "A[t] = A[512 + (t * 1103515245) % {{100|128}}]  # !", ["sim"]),
    *case(
        "vector", "misaligned", "T.ptx.st.global_.v2.s32(A.ptr_to([{{1|0}} + 2 * t]), t, t)  # !"
    ),
    *case(
        "overrun",
        "out-of-bounds",
        "S[t * 4 + A[{{4|3}}]] = 1  # !\nT.cuda.cta_sync()\nA[9] = S[7 + A[0]]",
    ),
    *case(
        "inner axis",
        "out-of-bounds",
        "p = A.view(2, 512).ptr_to([0, t + {{512|0}}])\nT.ptx.st.global_.s32(p, t)  # !",
        ["sim"],
    ),
    *case("quotient", "division-by-zero", "A[512 + t] = 100 // (A[t] + {{0|1}})  # !"),
]


@pytest.mark.parametrize(("code", "body", "device", "launch"), CASES)
def test_the_fault_is_found_on_its_line_and_its_mend_is_clean(code, body, device, launch):
    assert_found_and_mended(code, body, device, launch)


def test_a_race_gives_both_accesses_and_is_not_also_an_uninitialized_read():
    (found,) = run("A[t] = S[t + 1]\nS[t] = 1")[0].findings
    assert found.message.startswith(
        "thread 1 of block 0 writes `S[1]`, which thread 0 of block 0 reads"
    )
    assert (found.line, found.related[0].loc.line) == (7, 6)
    assert run("A[t] = S[t + 1]\nS[t] = 1", sanitize=False)[0].findings == []


def test_a_deadlock_says_who_waits_where():
    waits = "if t < 32:\n    T.cuda.mbarrier_wait(M.data, 0)\nT.cuda.cta_sync()"
    (found,) = run(INIT.format(8) + waits)[0].findings
    assert found.message == (
        "warp 0 of block 0 waits here for ever: phase 0 of `M[0]` has had 0 of its 8 arrivals"
    )
    ((line, message),) = [(label.loc.line, label.message) for label in found.related]
    assert line == found.line + 1 and "warp 1 of block 0 waits here" in message


def test_copies_land_with_their_data_their_zeros_and_their_sums():
    body = """\
T.ptx.cp.async_.cg.shared.global_(S.ptr_to([4 * t]), A.ptr_to([4 * t]), 16, T.uint32(t % 3 * 6))
T.ptx.cp.async_.wait_all()
T.ptx.fence.proxy.async_()
T.cuda.cta_sync()
if t == 0:
    T.ptx.cp.reduce.async_.bulk.global_.shared__cta.bulk_group.add.s32(
        A.ptr_to([512]), S.data, 1024
    )
"""
    kept = np.arange(256) * (np.arange(256) % 4 < np.array([0, 2, 3])[np.arange(256) // 4 % 3])
    for device in BOTH:
        result, array = run(body, device)
        assert not result.findings and (array[512:768] == np.arange(512, 768) + kept).all()


@pytest.mark.parametrize("seed", range(60))
def test_races_agree_with_a_plain_happens_before(seed):
    """Each thread makes a few accesses, between barriers of several kinds."""
    rng, lines, accesses = random.Random(seed), ["S[t] = 0", "T.cuda.cta_sync()"], []
    clocks = np.eye(128, dtype=int)
    barriers = {128: "T.cuda.cta_sync()", 32: "T.cuda.warp_sync()"}
    barriers[64] = "T.ptx.bar.sync(T.uint32(1 + t // 64), 64)"
    for step in range(3):
        flip, writes = rng.choice([0, 0, 1, 32, 64]), step != rng.randrange(3)
        lines.append(f"S[t ^ {flip}] = {step + 1}" if writes else f"A[t] += S[t ^ {flip}]")
        accesses += [(t ^ flip, t, writes, clocks[t].copy()) for t in range(128)]
        if size := rng.choice([0, 32, 64, 64, 128]):
            lines.append(barriers[size])
            joined = clocks.reshape(-1, size, 128).max(axis=1)
            clocks = np.repeat(joined, size, axis=0) + np.eye(128, dtype=int)
    pairs = (
        pair
        for cell in range(128)
        for pair in combinations([a for a in accesses if a[0] == cell], 2)
    )
    races = any((a[2] or b[2]) and a[1] != b[1] and b[3][a[1]] < a[3][a[1]] for a, b in pairs)
    found = run("\n".join(lines), block=128)[0].findings
    assert {each.code for each in found} == ({"data-race"} if races else set()), lines


@pytest.mark.parametrize("device", BOTH)
def test_the_profile_counts_sectors_conflicts_and_splits(device):
    body = """\
S[t * 4] = A[t * 8]
T.cuda.cta_sync()
if t % 32 < n // 128:
    T.ptx.st.global_.s32(A.ptr_to([512 + t]), S[0])
"""
    lines = {each.line: each for each in run(body, device, profile=True)[0].profile}
    strided, branch, guarded = lines[6], lines[8], lines[9]
    assert (strided.executions, strided.warp_executions) == (64, 2)
    assert (strided.sectors_per_request, strided.bank_conflicts) == (32, 2 * 3)
    assert branch.divergent_branches == 2
    assert (guarded.sectors_per_request, guarded.bank_conflicts, guarded.shared_requests) == (
        1,
        0,
        2,
    )


def test_the_command_prints_a_profile():
    path = next(each for each in EXAMPLES if each.stem == "tiled_matmul")
    assert re.search(r"6,144 +4\.6 +0 +a_tile", command("run", path, "--profile").stdout)


def test_ctrl_c_stops_a_simulation():
    script = (
        "from support import *\n"
        "program = kernel('A: T.Tensor((1,), T.int32)', 'while A[0] >= 0:\\n  A[0] += 1', 1, 1)\n"
        "run = tirx.run\n"
        "try:\n"
        "    print(flush=True)\n"
        "    run(program, np.zeros(1, np.int32), device='sim', max_steps=10**15)\n"
        "except KeyboardInterrupt:\n"
        "    sys.exit(42)\n"
    )
    folder = EXAMPLES[0].parents[1] / "tests"
    restore = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    line = [sys.executable, "-c", restore + script]
    with subprocess.Popen(line, stdout=subprocess.PIPE, cwd=folder) as process:
        process.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.3)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 42
