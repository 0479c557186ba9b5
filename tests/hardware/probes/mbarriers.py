"""An mbarrier's phases, as one thread sees them after each step of a seeded sequence."""

from functools import partial

import numpy as np

from probes.probe import Probe, noise

STEPS = 24


def _legal_steps(seed):
    """Each step, and the counts are followed only so far as to keep the next one legal."""
    expected = pending = 9
    owed = 0  # bytes
    for kind, number in noise(f"mbarrier{seed}", 2 * STEPS).reshape(-1, 2).tolist():
        kind, size = kind % 7, number % 3 * 16 + 16
        count = min(number % 4 + 1, pending)
        if owed < 0 or (pending and kind == 1):  # bytes may come before they are expected
            size = -owed if owed < 0 else size
            step, count, owed = f"expect_tx.shared.b64 [%tile], {size}", 0, owed + size
        elif not pending or kind == 0:
            size = owed or size
            step, count, owed = f"complete_tx.shared.b64 [%tile], {size}", 0, owed - size
        elif kind == 2:
            step, count, owed = f"arrive.expect_tx.shared.b64 %d0, [%tile], {size}", 1, owed + size
        elif kind == 3 and count < pending:
            step = f"arrive.noComplete.shared.b64 %d0, [%tile], {count}"
            step += ";\nmbarrier.pending_count.b64 %r2, %d0"
        elif kind == 4 and expected > 3:
            step, count, expected = "arrive_drop.shared.b64 %d0, [%tile]", 1, expected - 1
        else:
            step = f"arrive.shared.b64 %d0, [%tile], {count}"
        pending -= count
        if not pending and not owed:
            pending = expected
        yield f"mbarrier.{step};"


def sequence(seed):
    lines = ["mbarrier.init.shared.b64 [%tile], 9;", "mov.u32 %r2, 0;"]
    for at, step in enumerate(_legal_steps(seed)):
        lines += [step, "mbarrier.test_wait.parity.shared.b64 %p, [%tile], 0;"]
        lines += ["selp.u32 %r0, 1, 0, %p;"]
        by_token = "mbarrier.test_wait.shared.b64 %p, [%tile], %d0;"
        by_parity = "mbarrier.test_wait.parity.shared.b64 %p, [%tile], 1;"
        lines += [by_token if "%d0" in step else by_parity, "selp.u32 %r1, 1, 0, %p;"]
        lines += [f"st.global.v4.b32 [%out+{16 * at}], {{%r0, %r1, %r2, %t}};"]
    out = np.zeros((STEPS, 4), np.uint32)
    return Probe("\n".join(lines), {"out": out}, block=1, shared_bytes=8)


def probes():
    for seed in range(6):
        yield f"sequence{seed}", partial(sequence, seed)
