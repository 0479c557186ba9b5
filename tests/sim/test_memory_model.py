"""What orders two accesses, by the PTX memory model: flags, scopes, proxies and clusters."""

import textwrap

import numpy as np
import pytest

from twins import INIT, assert_found_and_mended, case, run

ARRIVE, WAIT = "T.ptx.barrier.cluster.arrive()", "T.ptx.barrier.cluster.wait()"
SYNC = f"{ARRIVE}; {WAIT}"
PEER = """\
        peer: T.uint32
        x: T.int32
        T.ptx.mapa.shared__cluster.u32(peer, T.cuda.cvta_generic_to_shared({}), T.uint32(b % 2 ^ 1))
"""
IN_PAIRS = {"grid": 4, "cluster": 2}


def handoff(name, writer, reader, **launch):
    """Block 0 writes `A[9]`, and block 1 reads it. `A[0]` starts at 0, and `A[1]` at 1."""
    body = f"""
        seen: T.int32 = 0
        if b == 0 and t == 0:
            A[9] = 5
            {writer}
        elif b == 1 and t == 0:
            while seen == 0:
                {reader[0]}
            {reader[1]}
            A[10] = A[9]  # !
        """
    return case(name, "data-race", body, grid=2, **launch)


def farewell(name, *ending):
    """Each block reads its peer's memory, and then does only `ending`."""
    read = "T.ptx.ld.shared__cluster.s32(x, peer)  # !"
    lines = "S[t] = t", SYNC, read, "A[64 * b + t] = x", *ending
    body = textwrap.dedent(PEER.format("S.ptr_to([t])")) + "\n".join(lines)
    return case(name, "data-race", body, **IN_PAIRS)


FENCE, RAISE = "T.cuda.thread_fence()", "T.cuda.atomic_add(A.data, 1)"
POLL = "T.ptx.ld.relaxed.gpu.global_.s32(seen, A.data)"

CASES = [
    *handoff("no acquire", f"{FENCE}; {RAISE}", (POLL, "{{pass|" + FENCE + "}}")),
    *handoff("fence too late", "{{" + f"{RAISE}; {FENCE}|{FENCE}; {RAISE}" + "}}", (POLL, FENCE)),
    *handoff("narrow fence", "T.ptx.fence.acq_rel.{{cta|gpu}}(); " + RAISE, (POLL, FENCE)),
    *handoff("narrow acquire", f"{FENCE}; {RAISE}", (POLL, "T.ptx.fence.acq_rel.{{cta|sys}}()")),
    *handoff(
        "a narrow fence after a wide one",
        "{{pass|" + FENCE + "}}; T.ptx.membar.cta(); " + RAISE,
        (POLL, FENCE),
    ),
    *handoff(
        "the scope of a cluster",
        "T.ptx.fence.acq_rel.{{cta|cluster}}(); " + RAISE,
        (POLL, "T.ptx.fence.acq_rel.cluster()"),
        cluster=2,
    ),
    *handoff(
        "another flag",
        "T.ptx.st.{{relaxed|release}}.gpu.global_.s32(A.data, 1); "
        "T.ptx.st.release.gpu.global_.s32(A.ptr_to([1]), 2)",
        (POLL, FENCE),
    ),
    *case(
        "a relay of flags",
        "data-race",
        """
        seen: T.int32 = 0
        if t == 0:
            if b == 0:
                A[9] = 5
            while seen != b:
                T.ptx.ld.acquire.gpu.global_.s32(seen, A.data)
            if b == 5:
                A[10] = A[9]  # !
            T.ptx.st.{{relaxed|release}}.gpu.global_.s32(A.data, b + 1)
        """,
        grid=6,
    ),
    *case(
        "a flag that has been seen may be reset",
        "data-race",
        """
        if t == 0:
            if T.cuda.atomic_add(A.data, 1) == {{1|2}}:
                A[0] = 0  # !
        """,
        grid=3,
    ),
    *case(
        "atomics of too narrow a scope",
        "data-race",
        "T.ptx.red.relaxed.{{cta|gpu}}.global_.add.s32(A.data, 1)  # !",
        grid=2,
    ),
    *case(
        "an atomic that was not the last",
        "data-race",
        """
        T.ptx.red.relaxed.gpu.global_.add.s32(A.data, 1)
        if t >= {{32|0}}:
            T.ptx.bar.sync(1, {{64|96}})
            A[t + 1] = A[0]  # !
        """,
        block=96,
    ),
    *case(
        "a reader in the middle",
        "data-race",
        """
        if t == 0:
            T.ptx.mbarrier.init.shared.b64(M.data, {{63|64}})
        T.cuda.cta_sync()
        A[512 + t] = A[0]
        if t != {{40|-1}}:
            T.ptx.mbarrier.arrive.shared.b64(M.data)
        T.cuda.mbarrier_wait(M.data, 0)
        if t == 0:
            A[0] = 7  # !
        """,
    ),
    *case(
        "a vote orders nothing",
        "data-race",
        "S[t] = t\n{{A[t] = T.cuda.any_sync(0xFFFFFFFF, t)|T.cuda.warp_sync()}}\n"
        "A[t] = S[t ^ 1]  # !",
    ),
    *case(
        "two halves of a warp",
        "data-race",
        "S[t] = t\nT.ptx.bar.warp.sync(T.uint32(0xFFFF) << T.uint32(t & 16))\n"
        "A[t] = S[t ^ {{16|8}}]  # !",
    ),
    *case(
        "a proxy fence before the write",
        "data-race",
        """
        {{T.ptx.fence.proxy.async_()|S[t] = t}}
        {{S[t] = t|T.cuda.cta_sync()}}
        {{T.cuda.cta_sync()|T.ptx.fence.proxy.async_()}}
        if t == 0:
            T.ptx.cp.async_.bulk.global_.shared__cta.bulk_group(A.data, S.data, 256)  # !
        """,
    ),
    *case(
        "a proxy fence for another space",
        "data-race",
        """
        S[t] = t
        T.ptx.fence.proxy.async_.{{global_|shared__cta}}()
        T.cuda.cta_sync()
        if t == 0:
            T.ptx.cp.async_.bulk.global_.shared__cta.bulk_group(A.data, S.data, 256)  # !
        """,
    ),
    *case(
        "an mbarrier used too soon",
        "data-race",
        """
        if t == 0:
            T.ptx.mbarrier.init.shared.b64(M.data, 64)
        {{pass|T.cuda.cta_sync()}}
        T.ptx.mbarrier.arrive.shared.b64(M.data)  # !
        """,
    ),
    *case(
        "a wait that is tried only once",
        "data-race",
        """
        INIT 32
        done: T.uint32 = 0
        if t < 32:
            {{if|while}} done == 0:
                T.ptx.mbarrier.try_wait.parity.shared.b64(done, M.data, 0)
            A[t] = S[t + 32]  # !
        else:
            S[t] = t
            T.ptx.mbarrier.arrive.shared.b64(M.data)
        """,
    ),
    *case(
        "too few arrivals asked for",
        "data-race",
        """
        if t == 0:
            T.ptx.mbarrier.init.shared.b64(M.data, {{48|64}})
        T.cuda.cta_sync()
        S[t] = t
        T.ptx.mbarrier.arrive.shared.b64(M.data)
        T.cuda.mbarrier_wait(M.data, 0)
        A[t] = S[63 - t]  # !
        """,
    ),
    *case(
        "a peer that has not started",
        "data-race",
        PEER.format("S.ptr_to([t])")
        + f"""\
        {{{{pass|{SYNC}}}}}
        T.ptx.st.shared__cluster.s32(peer, t)  # !
        {SYNC}
        A[64 * b + t] = S[t]
        """,
        **IN_PAIRS,
    ),
    *farewell(
        "a peer that has ended", "{{pass|T.ptx.barrier.cluster.arrive.relaxed(); " + WAIT + "}}"
    ),
    *farewell("a peer that arrives and does not wait", ARRIVE, "if b % 2 < {{1|2}}: " + WAIT),
    *case(
        "a relaxed arrival",
        "data-race",
        PEER.format("S.ptr_to([t])")
        + f"""\
        S[t] = t
        {{{{pass|T.ptx.fence.acq_rel.cluster()}}}}
        T.ptx.barrier.cluster.arrive.relaxed(); {WAIT}
        T.ptx.ld.shared__cluster.s32(x, peer)  # !
        A[64 * b + t] = x
        {SYNC}
        """,
        **IN_PAIRS,
    ),
    *case(
        "a peer's mbarrier",
        "data-race",
        PEER.format("M.data")
        + f"""\
        if t == 0:
            T.ptx.mbarrier.init.shared.b64(M.data, 64)
        {SYNC}
        A[64 * b + t] = b
        T.ptx.mbarrier.arrive.release.cluster.shared__cluster.b64(peer)
        {{{{pass|T.cuda.mbarrier_wait(M.data, 0)}}}}
        A[512 + 64 * b + t] = A[64 * (b ^ 1) + t]  # !
        {SYNC}
        """,
        **IN_PAIRS,
    ),
    *case(
        "a rank that the cluster lacks",
        "out-of-bounds",
        PEER.format("S.ptr_to([t])").replace("b % 2 ^ 1", "{{2|1}}")
        + f"""\
        S[t] = t
        {SYNC}
        T.ptx.ld.shared__cluster.s32(x, peer)  # !
        A[64 * b + t] = x
        {SYNC}
        """,
        **IN_PAIRS,
    ),
    *case(
        "two arrivals and no wait",
        "bad-barrier",
        f"{ARRIVE}\n{{{{pass|{WAIT}}}}}\n{ARRIVE}  # !\n{WAIT}",
        **IN_PAIRS,
    ),
    *case(
        "masks that disagree",
        "divergent-barrier",
        "mask = T.uint32({{0xFFFF|0xFFFFFFFF}}) if t < 16 else T.uint32(0xFFFFFFFF)\n"
        "A[t] = T.int32(T.cuda.ballot_sync(mask, t))  # !",
        block=32,
    ),
    *case(
        "a lane outside the mask",
        "uninitialized-read",
        """
        if t < 16:
            total: T.int32 = A[t]
            for i in T.unroll(4):
                total += T.gpu_warp_shuffle_down(0xFFFF, total, 8 >> i, 32, 32)  # !
            if t < {{2|1}}:
                A[t] = total
        """,
    ),
    *case(
        "unwritten memory, if it matters",
        "uninitialized-read",
        """
        if t < 40:
            S[t] = t
        T.cuda.cta_sync()
        S[64 + t] = S[t] * 3  # !
        T.cuda.cta_sync()
        if t < A[{{41|40}}]:
            A[64 + t] = S[64 + t]
        """,
    ),
    *case(
        "unwritten memory that steers",
        "uninitialized-read",
        "if t < {{63|64}}:\n    S[t] = t\nT.cuda.cta_sync()\nfor i in range(S[63 - t]):  # !\n"
        "    A[t] += 1",
    ),
]


@pytest.mark.parametrize(("code", "body", "device", "launch"), CASES)
def test_the_fault_is_found_on_its_line_and_its_mend_is_clean(code, body, device, launch):
    assert_found_and_mended(code, body, device, launch)


def test_a_volatile_read_needs_no_acquire():
    """It cannot come from a stale cache, and CUDA's own sample of a last block relies on that."""
    body = """\
seen: T.int32 = 0
A[64 + 64 * b + t] = t
T.cuda.thread_fence()
T.cuda.cta_sync()
if t == 0:
    S[0] = T.cuda.atomic_add(A.data, 1)
T.cuda.cta_sync()
if S[0] == 2:
    T.ptx.ld.volatile.global_.s32(seen, A.ptr_to([64 + t]))
    A[512 + t] = seen
"""
    assert run(body, grid=3)[0].findings == []


def test_flags_order_blocks_of_different_batches():
    body = """\
if t == 0:
    A[1 + b] = b
    {}
    if T.cuda.atomic_add(A.data, 1) == 299:
        T.cuda.thread_fence()
        for i in range(300):
            A[512] += A[1 + i]
"""
    result, array = run(body.format("T.cuda.thread_fence()"), grid=300, block=1024)
    assert not result.findings and array[512] == 512 + sum(range(300))
    assert run(body.format("pass"), grid=300, block=1024)[0].findings[0].code == "data-race"


def test_a_deadlock_says_who_should_have_arrived():
    body = """\
for i in range(2):
    if t >= 32 * i:
        T.ptx.mbarrier.arrive.shared.b64(M.data)
    T.cuda.mbarrier_wait(M.data, i)
"""
    (found,) = run(INIT.format(96) + body, block=96)[0].findings
    assert found.message == (
        "warps 0 to 2 of block 0 wait here for ever: phase 1 of `M[0]` has had 64 of its 96 "
        "arrivals; it lacks warp 0, which came in the phase before"
    )
    assert [(each.loc.line, each.message) for each in found.related] == [
        (found.line - 1, "this signals `M[0]`")
    ]


def test_a_wait_that_counts_its_tries_is_still_a_deadlock():
    body = """\
done: T.uint32 = 0
while done == 0:
    T.ptx.mbarrier.try_wait.parity.shared.b64(done, M.data, 0)
    tries += 1
"""
    (found,) = run(INIT.format(1) + "tries: T.int32 = 0\n" + body)[0].findings
    assert found.code == "deadlock" and "0 of its 1 arrival" in found.message


@pytest.mark.parametrize("device", ["sim", "ptx"])
def test_blocks_know_their_place_in_a_cluster(device):
    body = """\
if t == 0:
    at = 4 * (b + 4 * T.cuda.block_idx("y"))
    A[at], A[at + 1] = T.cuda.mov_sreg(32, "cluster_ctarank"), T.cuda.mov_sreg(32, "clusterid.x")
    A[at + 2], A[at + 3] = T.cuda.mov_sreg(32, "clusterid.y"), T.cuda.mov_sreg(32, "nclusterid.y")
"""
    result, array = run(body, device, grid=(4, 6), cluster=(2, 2))
    places = [[x % 2 + y % 2 * 2, x // 2, y // 2, 3] for y in range(6) for x in range(4)]
    assert not result.findings and array[:96].reshape(-1, 4).tolist() == places


def test_a_grid_that_a_gpu_holds_at_once_can_meet_at_a_counter():
    body = """\
A[1 + b] = b
T.cuda.cta_sync()
if t == 0:
    T.cuda.thread_fence()
    T.cuda.atomic_add(A.data, 1)
    while T.cuda.atomic_add(A.data, 0) < {0}:
        pass
    T.cuda.thread_fence()
T.cuda.cta_sync()
A[512 + b] = A[{0} - b]
"""
    result, array = run(body.format(132), grid=132, block=256)
    assert not result.findings and (array[512:][:132] == np.arange(132)[::-1]).all()
    assert run(body.format(400), grid=400, block=1024)[0].findings[-1].code == "deadlock"
