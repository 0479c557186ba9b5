"""Random programs, against plain vector clocks with a row for each thread."""

import os
import random
from itertools import count

import numpy as np
import pytest

import tirx
from support import kernel

WARPS, STEPS = 3, 7
SIZE = 32 * WARPS
SEEDS = 1000 if os.environ.get("TIRX_EXHAUSTIVE") else 60


class Program:
    """Steps that some warps take, written in an order in which they can happen.

    A block's threads are followed in the oracle by as many agents, for their asynchronous copies.
    """

    def __init__(self, rng):
        self.rng, self.numbers, self.has_race = rng, count(1), False
        self.clocks, self.time = np.zeros((SIZE, 2 * SIZE), int), 0
        self.accesses, self.copied_at = {}, np.zeros(SIZE, int)
        self.memory = rng.choice(["S[{}]", "A[b, {}]"])
        self.lines = [
            't, b = T.cuda.thread_idx("x"), T.cuda.block_idx("x")',
            'S, M = T.alloc_shared((64,), "int32"), T.alloc_shared((64,), "uint64")',
            "x: T.int32 = 0",
            "if t < 64:\n    S[t] = -1",
            "T.cuda.cta_sync()",
        ]

    def emit(self, threads, *lines):
        self.lines.append(f"if t >= {threads[0]} and t <= {threads[-1]}:")
        self.lines += [f"    {line}" for line in lines]

    def some(self):
        """A warp, or one of its lanes."""
        first = 32 * self.rng.randrange(WARPS)
        return list(range(first, first + 32))[self.rng.choice([slice(32), slice(32), slice(1)])]

    def order(self, before, after):
        self.clocks[before, before] = self.time
        self.clocks[after] = np.maximum(self.clocks[after], self.clocks[before].max(axis=0))

    def access(self):
        threads, start, flip = self.some(), self.rng.choice([0, 32]), self.rng.choice([0, 0, 1])
        kind = self.rng.choice(["read", "read", "write", "copy" if "S" in self.memory else "write"])
        index, self.time = f"{start} + (t % 32 ^ {flip})", self.time + 1
        element, copy = self.memory.format(index), "T.ptx.cp.async_.ca.shared.global_"
        line = {
            "read": f"x += {element}",
            "write": f"{element} = {1000 + self.time}",
            "copy": f"{copy}(S.ptr_to([{index}]), A.ptr_to([b, 0]), 4)",
        }
        self.emit(threads, line[kind])
        for thread in threads:
            earlier = self.accesses.setdefault(start + (thread % 32 ^ flip), [])
            for agent, time, other in earlier:
                is_known = agent == thread or time <= self.clocks[thread, agent]
                self.has_race |= not is_known and (kind, other) != ("read", "read")
            earlier.append((thread + SIZE * (kind == "copy"), self.time, kind))
        if kind == "copy":
            self.copied_at[threads] = self.time
            if self.rng.random() < 0.8:
                self.wait(threads)
        return threads

    def wait(self, threads):
        self.emit(threads, "T.ptx.cp.async_.wait_all()")
        self.clocks[threads, np.add(threads, SIZE)] = self.copied_at[threads]

    def synchronize(self, threads):
        """Most often from those that have just made an access."""
        number, rng = next(self.numbers), self.rng
        warp = list(range(threads[0], threads[0] + 32))
        others = list(range(first := (warp[0] + 32 * rng.randrange(1, WARPS)) % SIZE, first + 32))
        match rng.choice(["block", "warp", "shuffle", "named", "arrive", "mbarrier", "flag"]):
            case "block":
                self.lines.append("T.cuda.cta_sync()")
                self.order(range(SIZE), range(SIZE))
            case "warp":
                self.emit(warp, "T.cuda.warp_sync()")
                self.order(warp, warp)
            case "shuffle":
                self.emit(warp, "x = T.gpu_warp_shuffle_xor(0xFFFFFFFF, x, 1, 32, 32)")
            case "named" | "arrive" as kind:
                verb, number = "sync" if kind == "named" else "arrive", number % 15 + 1
                self.emit(warp, f"T.ptx.bar.{verb}({number}, 64)")
                self.emit(others, f"T.ptx.bar.sync({number}, 64)")
                self.order(warp + others, others + warp if kind == "named" else others)
            case "mbarrier":
                place, arriving = f"M.ptr_to([{number}])", rng.choice([warp, warp[:1]])
                make = f"if t == 0:\n    T.ptx.mbarrier.init.shared.b64({place}, {len(arriving)})"
                self.lines.insert(3, make)
                self.emit(arriving, f"T.ptx.mbarrier.arrive.shared.b64({place})")
                self.emit(others, f"T.cuda.mbarrier_wait({place}, 0)")
                self.order(arriving, others)
            case "flag":
                place, sem = f"F.ptr_to([b, {number}])", rng.choice(["release", "relaxed"])
                self.emit(warp[:1], f"T.ptx.st.{sem}.cta.global_.s32({place}, 1)")
                load = f"T.ptx.ld.acquire.cta.global_.s32(x, {place})"
                self.emit(others, "x = 0", "while x == 0:", f"    {load}")
                if sem == "release":
                    self.order(warp[:1], others)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_race_is_found_if_and_only_if_there_is_one(seed):
    rng = random.Random(seed)
    while True:  # as it takes only one race, most have some; so stop at the first, or well before
        program, wants_race = Program(rng), seed % 2
        for _ in range(STEPS if wants_race else 4):
            threads = program.access()
            if program.has_race:
                break
            for _ in range(rng.randrange(1, 4) if next(program.numbers) < 11 else 0):
                program.synchronize(threads)
        if program.has_race == wants_race and next(program.numbers) < 16:
            break
    params = 'A: T.Tensor((2, 64), "int32"), F: T.Tensor((2, 64), "int32")'
    text, shape = "\n".join(program.lines), rng.choice([SIZE, f"{SIZE}, cluster=2"])
    arrays = np.zeros((2, 2, 64), np.int32)
    found = tirx.run(kernel(params, text, 2, shape), *arrays, device="sim").findings
    assert {each.code for each in found} == ({"data-race"} if program.has_race else set()), text
