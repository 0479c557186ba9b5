"""Clusters: where a block is, its peers' addresses, and the ways to reach their memory."""

from functools import partial

import numpy as np

from probes.probe import (
    CLUSTER_SYNC,
    WAIT,
    Probe,
    dump_shared,
    expect,
    fill_shared,
    store_words,
)
from probes.tensor_copies import counting, tensor

SIZE, PEERS = 512, 4
_SIGNALS = "mbarrier::complete_tx::bytes"


def positions(grid, cluster):
    vectors = ("ctaid", "nctaid", "clusterid", "nclusterid", "cluster_ctaid", "cluster_nctaid")
    names = [f"{vector}.{axis}" for vector in vectors for axis in "xyz"]
    names += ["cluster_ctarank", "cluster_nctarank", "dynamic_smem_size"]
    moves = "\n".join(f"mov.u32 %r{at}, %{name};" for at, name in enumerate(names))
    body = f"""
        {moves}
        mov.pred %p, %is_explicit_cluster;
        selp.u32 %r21, 1, 0, %p;
        shr.u32 %r22, %tile, 24;
        mad.lo.u32 %t, %r2, %r4, %r1;
        mad.lo.u32 %t, %t, %r3, %r0;
        {store_words("%out", 0, 23)}
    """
    out = np.zeros((*grid[::-1], 23), np.uint32)
    return Probe(body, {"out": out}, 1, grid, cluster, shared_bytes=40)


def addresses():
    """Thread `t` of each block maps an address to block `t`."""
    body = f"""
        mapa.shared::cluster.u32 %at, %tile, %t;
        and.b32 %r0, %tile, 0xffffff;
        sub.u32 %r0, %at, %r0;
        getctarank.shared::cluster.u32 %r1, %at;
        getctarank.shared::cluster.u32 %r2, %tile;
        cvta.shared.u64 %d0, tile;
        mapa.u64 %d1, %d0, %t;
        getctarank.u64 %r3, %d1;
        sub.u64 %d2, %d1, %d0;
        cvt.u32.u64 %r4, %d2;
        isspacep.shared::cta %p, %d1;
        selp.u32 %r5, 1, 0, %p;
        isspacep.shared::cluster %p, %d1;
        selp.u32 %r6, 1, 0, %p;
        cvta.to.shared::cluster.u64 %d2, %d1;
        cvt.u32.u64 %r7, %d2;
        sub.u32 %r7, %r7, %at;
        mapa.shared::cluster.u32 %r8, %at, 1;
        shr.u32 %r8, %r8, 24;
        mov.u32 %at, %ctaid.x;
        mad.lo.u32 %t, %at, {PEERS}, %t;
        {store_words("%out", 0, 9)}
    """
    out = np.zeros((2 * PEERS, PEERS, 9), np.int32)
    return Probe(body, {"out": out}, PEERS, (2 * PEERS,), (PEERS,), shared_bytes=16)


def exchange(action, size=0, **args):
    """Each block's shared memory after `action`, and after `size` bytes have come to it.

    `%r0` is the next block's memory and `%r1` its mbarrier. `%r2` is this thread's 16 bytes there.
    """
    body = f"""
        mov.u32 %rank, %cluster_ctarank;
        mad.wide.u32 %out, %rank, {SIZE}, %out;
        {expect(SIZE, size)}
        {fill_shared("%out", SIZE, 32)}
        {CLUSTER_SYNC}
        add.u32 %r3, %rank, 1;
        rem.u32 %r3, %r3, {PEERS};
        mapa.shared::cluster.u32 %r0, %tile, %r3;
        mapa.shared::cluster.u32 %r1, %bar, %r3;
        mad.lo.u32 %r2, %t, 16, %r0;
        {action}
        {WAIT}
        {CLUSTER_SYNC}
        {dump_shared("%out", SIZE, 32)}
    """
    args["out"] = counting(PEERS * SIZE)
    return Probe(body, args, 32, (PEERS,), (PEERS,), shared_bytes=SIZE + 8)


def _multicast(opcode, source):
    """Blocks 0 and 1 each send 256 bytes to two blocks, and only block 0 to itself."""
    opcode += f".shared::cluster.global.{_SIGNALS}.multicast::cluster"
    return f"""
        setp.eq.u32 %p, %rank, 0;
        selp.b16 %h0, 3, 12, %p;
        mul.lo.u32 %r4, %rank, 8;
        mad.wide.u32 %d0, %rank, 256, %bytes;
        mad.lo.u32 %r5, %rank, 128, %tile;
        setp.lt.and.u32 %p, %rank, 2, %first;
        @%p {opcode} [%r5], {source}, [%bar], %h0;
    """


def _sources():
    return {"bytes": counting(512, 0x8000), "map": tensor(swizzle=32)}


def _with_sources(action, size):
    return exchange(action, size, **_sources())


def probes():
    for grid, cluster in (
        ((4, 1, 1), (2, 1, 1)),
        ((4, 6, 2), (2, 3, 1)),
        ((2, 4, 4), (2, 2, 2)),
        ((3, 2, 1), (1, 1, 1)),
    ):
        yield f"positions in {'x'.join(map(str, cluster))}", partial(positions, grid, cluster)
    yield "addresses", addresses
    own = "mad.lo.u32 %at, %t, 16, %tile;"
    for name, action in {
        "store": "st.shared::cluster.v2.b32 [%r2], {%t, %rank};",
        "load": f"ld.shared::cluster.b32 %r4, [%r2]; {own} st.shared.b32 [%at+4], %r4;",
        "atomic": f"atom.cluster.shared::cluster.add.u32 %r4, [%r2], %t; {own}"
        "st.shared.b32 [%at+4], %r4;",
        "reduction": "red.cluster.shared::cluster.add.u32 [%r0], %t;",
        "generic store": "cvta.shared.u64 %d0, tile; mapa.u64 %d0, %d0, %r3;"
        "mad.wide.u32 %d0, %t, 4, %d0; st.b32 [%d0], %rank;",
        "leader by its bit": "and.b32 %at, %tile, 0xfeffffff; mad.lo.u32 %at, %rank, 4, %at;"
        "@%first st.shared::cluster.b32 [%at], %rank;",
    }.items():
        yield name, partial(exchange, action)
    opcode = f"st.async.weak.shared::cluster.{_SIGNALS}"
    for name, value, size in (("b32", "%t", 4), ("v4.b32", "{%t, %rank, %t, %r3}", 16)):
        action = f"{opcode}.{name} [%r2], {value}, [%r1];"
        yield f"st.async.{name}", partial(exchange, action, 32 * size)
    opcode = f"red.async.relaxed.cluster.shared::cluster.{_SIGNALS}"
    for name in ("add.u32", "min.s32", "max.u32", "inc.u32", "dec.u32", "xor.b32"):
        action = f"mul.lo.u32 %r4, %t, 0x1234567; {opcode}.{name} [%r2], %r4, [%r1];"
        yield f"red.async.{name}", partial(exchange, action, 128)
    ends, operands = f"shared::cluster.shared::cta.{_SIGNALS}", "[%r0+256], [%tile+16], 208, [%r1];"
    yield "bulk copy", partial(exchange, f"@%first cp.async.bulk.{ends} {operands}", 208)
    for name in ("add.u32", "add.u64", "min.s32", "inc.u32", "or.b32"):
        action = f"@%first cp.reduce.async.bulk.{ends}.{name} {operands}"
        yield f"bulk {name}", partial(exchange, action, 208)
    loads = {
        "bytes": ("cp.async.bulk", "[%d0], 256"),
        "a box": ("cp.async.bulk.tensor.2d", "[%map, {%r4, %rank}]"),
    }
    for name, (opcode, source) in loads.items():
        yield f"multicast {name}", partial(_with_sources, _multicast(opcode, source), 256)
        action = f"""
            mul.lo.u32 %r4, %rank, 8;
            mad.wide.u32 %d0, %rank, 64, %bytes;
            @%first {opcode}.shared::cluster.global.{_SIGNALS} [%r0], {source}, [%r1];
        """
        yield f"{name} for a peer", partial(_with_sources, action, 256)
