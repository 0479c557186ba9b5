"""The product of each row of complex numbers, with the extension in `my_ext`."""

import my_ext
import numpy as np

from tirx.script import tirx as T

ROWS, FACTORS = 32, 5
RTOL = 1e-4


@T.function(variant="pythonic")
def row_product(Z: T.Tensor((ROWS, FACTORS, 2), "float32"), Out: T.Tensor((ROWS, 2), "float32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=ROWS))
    row: T.let = T.cuda.thread_idx("x")
    product = Z[row, 0, T.Ramp(0, 1, 2)]
    for k in range(1, FACTORS):
        product = my_ext.cmul(product, Z[row, k, T.Ramp(0, 1, 2)])
    Out[row, 0:2] = product


def example(rng):
    z = rng.standard_normal((ROWS, FACTORS, 2)).astype(np.float32)
    want = z.view(np.complex64).prod(axis=1).view(np.float32)
    return [z, np.zeros((ROWS, 2), np.float32)], {1: want}
