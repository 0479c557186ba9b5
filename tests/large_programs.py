"""Programs that are long or deep in one way each, with what they compute."""

HEAD = """\
from tirx.script import tirx as T


@T.function
def kernel(A: T.Tensor((32,), "int32"), B: T.Tensor((32,), "int32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32))
    t = T.cuda.thread_idx("x")
"""


def kernel_of(*lines):
    return HEAD + "".join(f"    {line}\n" for line in lines)


def long_sum(terms=2000):
    text = kernel_of("B[t] = " + " + ".join(f"A[(t + {k}) % 32]" for k in range(terms)))
    return text, lambda a, t: sum(a[(t + k) % 32] for k in range(terms))


def chained_bindings(length=10_000):
    steps = (f"x{k + 1} = x{k} + {k % 3}" for k in range(length))
    text = kernel_of("x0 = A[t]", *steps, f"B[t] = x{length}")
    return text, lambda a, t: a[t] + sum(k % 3 for k in range(length))


def elif_chain(length=200):
    arms = (f"{'el' * (k > 0)}if A[t] == {k}:\n        B[t] = {k * k}" for k in range(length))
    text = kernel_of(*arms, "else:\n        B[t] = -1")
    return text, lambda a, t: a[t] ** 2 if 0 <= a[t] < length else -1


def doubling_uses(length=30):
    """Written out, the last `x` would have 2 ** length terms."""

    def expected(a, t):
        x = t
        for _ in range(length):
            x = (x * 5 + x // 3) % 1021
        return a[x % 32]

    return kernel_of(
        "x = t", *["x = (x * 5 + x // 3) % 1021"] * length, "B[t] = A[x % 32]"
    ), expected


SHAPES = [long_sum, chained_bindings, elif_chain, doubling_uses]
