"""A blur in two stages, as tensor expressions with a schedule for a GPU."""

import tirx
from tirx import te

n = te.var("n")
signal = te.placeholder((n + 2,), name="signal")
pairs = te.compute((n + 1,), lambda i: signal[i] + signal[i + 1], name="pairs")
blurred = te.compute((n,), lambda i: (pairs[i] + pairs[i + 1]) / 4, name="blurred")

s = te.create_schedule(blurred.op)
block, thread = s[blurred].split(blurred.op.axis[0], factor=64)
s[blurred].bind(block, te.thread_axis("blockIdx.x"))
s[blurred].bind(thread, te.thread_axis("threadIdx.x"))
s[pairs].set_scope("shared")
s[pairs].compute_at(s[blurred], thread)
_, lane = s[pairs].split(pairs.op.axis[0], factor=64)
s[pairs].bind(lane, te.thread_axis("threadIdx.x"))

blur = tirx.lower(s, [signal, blurred], name="blur")


def example(rng):
    x = rng.random(202, "float32")
    return [x, x[2:] * 0], {1: (x[:-2] + 2 * x[1:-1] + x[2:]) / 4}
