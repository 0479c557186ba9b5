"""A transpose through shared memory, written for Apache TVM 0.26 or 0.27."""

import numpy as np
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

ROWS, COLS, TILE, THREADS = 64, 96, 32, 128


@T.inline
def put_turned(B, tile, top, left, at):
    row: T.let = at // TILE
    col: T.let = at % TILE
    B[left + row, top + col] = tile[col, row]


@T.prim_func
def kernel(A: T.Buffer((ROWS, COLS), "float32"), B: T.Buffer((COLS, ROWS), "float32")):
    T.device_entry()
    x, y = T.cta_id([COLS // TILE, ROWS // TILE])
    t = T.thread_id([THREADS])
    tile = T.alloc_shared((TILE, TILE), "float32")
    Tx.cta.copy(tile[:, :], A[y * TILE : (y + 1) * TILE, x * TILE : (x + 1) * TILE])
    T.cuda.cta_sync()
    for turn in range(TILE * TILE // THREADS):
        put_turned(B, tile, y * TILE, x * TILE, turn * THREADS + t)


def example(rng):
    a = rng.standard_normal((ROWS, COLS), np.float32)
    return [a, np.zeros((COLS, ROWS), np.float32)], {1: a.T}
