"""PTX around a few lines that copy, with a tile of shared memory that can be filled and seen."""

import numpy as np

import tirx

TILE = 4096
LOAD = "cp.async.bulk.tensor.{}d.shared::cluster.global.mbarrier::complete_tx::bytes"
STORE = "cp.async.bulk.tensor.{}d.global.shared::cta.bulk_group"
DRAIN = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
CLUSTER_SYNC = "barrier.cluster.arrive; barrier.cluster.wait;"

_FRAME = """.version 9.2
.target sm_100a
.address_size 64
.entry k(.param .u64 tiles, .param .u64 data, .param .align 64 .b8 map[128]) {{
.shared .align 1024 .b8 tile[{size}];
.shared .align 8 .b64 bar;
.reg .pred %p, %first;
.reg .b32 %r<8>, %tile, %bar, %rank, %block, %at;
.reg .b64 %d<8>, %map, %data, %mine;
.reg .b128 %q;
mov.u32 %tile, tile; mov.u32 %bar, bar; mov.u32 %rank, %cluster_ctarank; mov.u32 %block, %ctaid.x;
mov.b64 %map, map; cvta.param.u64 %map, %map; ld.param.u64 %data, [data];
mov.u32 %at, %tid.x; setp.eq.u32 %first, %at, 0; mad.lo.u32 %r0, %block, 256, %at;
ld.param.u64 %mine, [tiles]; mad.wide.u32 %mine, %r0, 16, %mine; mad.lo.u32 %at, %at, 16, %tile;
ld.global.v4.b32 {{%r0, %r1, %r2, %r3}}, [%mine]; st.shared.v4.b32 [%at], {{%r0, %r1, %r2, %r3}};
@%first mbarrier.init.shared.b64 [%bar], 1;
fence.proxy.async; {sync}
{everyone}
@!%first bra DONE;
{body}
DONE: {sync}
ld.shared.v4.b32 {{%r0, %r1, %r2, %r3}}, [%at]; st.global.v4.b32 [%mine], {{%r0, %r1, %r2, %r3}};
}}
"""


def wait(size, parity=0):
    """Expect `size` bytes, and wait for them."""
    return f"""mbarrier.arrive.expect_tx.shared.b64 _, [%bar], {size};
    {{ AGAIN: mbarrier.try_wait.parity.shared.b64 %p, [%bar], {parity}; @!%p bra AGAIN; }}"""


def vector(values):
    return "{" + ", ".join(map(str, values)) + "}"


def noise(rng, *shape):
    return rng.integers(1, 256, shape, np.uint8)


def launch(body, tensor_map=bytes(128), data=None, tiles=None, cluster=1, everyone=""):
    """Each block's first thread runs `body`. `tiles` has a row for each block, in and out."""
    tiles = np.zeros((cluster, TILE), np.uint8) if tiles is None else tiles
    text = _FRAME.format(size=TILE, sync=CLUSTER_SYNC, body=body, everyone=everyone)
    geometry = {"grid": tiles.nbytes // TILE, "block": 256, "cluster": cluster}
    return tirx.run_ptx(text, tiles, data, tensor_map, **geometry).findings


def finding(*args, **options):
    """The one finding of a launch, as its code and all its words."""
    (found,) = launch(*args, **options)
    return f"{found.code}: {found.message} ({found.help})"
