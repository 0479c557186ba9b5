"""Column sums through a ring of shared tiles, kept in order by mbarriers or by `cta_sync`."""

from tirx.script import tirx as T

WIDTH, STAGES = 128, 4


def sums_of(blocks, steps, on_mbarriers):
    """One warp of each block fills the tiles, and the other four add them up."""
    Input, Output = (
        T.Tensor((blocks, steps, WIDTH), "float32"),
        T.Tensor((blocks, WIDTH), "float32"),
    )

    @T.function
    def sums(X: Input, Y: Output):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=blocks, block=WIDTH + 32))
        t, b = T.cuda.thread_idx("x"), T.cuda.block_idx("x")
        ring = T.alloc_shared((STAGES, WIDTH), "float32")
        full, empty = T.alloc_shared((STAGES,), "uint64"), T.alloc_shared((STAGES,), "uint64")
        total: T.float32 = 0.0

        @T.inline
        def fill(step):
            for part in T.unroll(WIDTH // 32):
                ring[step % STAGES, part * 32 + t - WIDTH] = X[b, step, part * 32 + t - WIDTH]

        if on_mbarriers:
            if t < STAGES:
                T.ptx.mbarrier.init.shared.b64(full.ptr_to([t]), 32)
                T.ptx.mbarrier.init.shared.b64(empty.ptr_to([t]), WIDTH)
            T.cuda.cta_sync()
            if t >= WIDTH:
                for step in range(steps):
                    T.cuda.mbarrier_wait(empty.ptr_to([step % STAGES]), step // STAGES % 2 ^ 1)
                    fill(step)
                    T.ptx.mbarrier.arrive.shared.b64(full.ptr_to([step % STAGES]))
            else:
                for step in range(steps):
                    T.cuda.mbarrier_wait(full.ptr_to([step % STAGES]), step // STAGES % 2)
                    total += ring[step % STAGES, WIDTH - 1 - t]
                    T.ptx.mbarrier.arrive.shared.b64(empty.ptr_to([step % STAGES]))
        else:
            for step in range(steps):
                if t >= WIDTH:
                    fill(step)
                T.cuda.cta_sync()
                if t < WIDTH:
                    total += ring[step % STAGES, WIDTH - 1 - t]
                T.cuda.cta_sync()
        if t < WIDTH:
            Y[b, WIDTH - 1 - t] = total

    return sums
