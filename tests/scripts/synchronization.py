import wavetile.language as T


@T.jit
def every_step(a, b):
    """`c = a @ a + b`, and `flags` ends as 5 and 5. It has each construct of version 3 of the IR."""
    a: T.Tensor((64, 64), T.float16)
    b: T.Tensor((64, 64), T.float16)
    c, flags = T.empty((64, 64), T.float16), T.empty((2,), T.int32)
    with T.Kernel(1, threads=384):
        left = T.alloc_shared((64, 64), T.float16)
        added = T.alloc_shared((64, 64), T.float16)
        result = T.alloc_shared((64, 64), T.float16)
        acc = T.alloc_fragment((64, 64), T.float32)
        full = T.alloc_barrier([128, 128])
        T.pdl_sync()
        with T.ws(0):
            T.inc_max_nreg(200)
            T.barrier_wait(full[1], 0)
            T.copy(added, acc)
            T.barrier_wait(full[0], 0)
            T.wgmma_gemm(left, left, acc)
            T.warpgroup_commit_batch()
            T.wait_wgmma(0)
            T.copy(acc, result)
            T.fence_proxy_async()
            T.named_barrier_arrive(1, 256)
        with T.ws(1):
            T.dec_max_nreg(40)
            T.tma_copy(a, left, barrier=full[0])
            T.mbarrier_arrive_expect_tx(full[0], 0)
            T.async_copy(b, added)
            T.cp_async_barrier_noinc(full[1])
            T.ptx_wait_group(0)
        with T.ws(2):
            T.sync_threads(1, 256)
            T.tma_copy(result, c)
            T.tma_store_arrive()
            T.tma_store_wait(0, read=False)
        T.pdl_trigger()
    with T.Kernel(1, threads=64):
        if T.shuffle_elect(0):
            T.atomic_store(flags[0], 4)
            T.atomic_or(flags[0], T.int32(T.float8_e8m0fnu(T.float32(flags[0]) / 5)))
            flags[1] = T.atomic_load(flags[0])
    return c, flags


@T.jit
def too_few_arrive():
    y = T.empty((128,), T.int32)
    with T.Kernel(1, threads=256):
        ready = T.alloc_barrier(256)
        with T.ws(0):
            T.barrier_wait(ready, 0)
            T.clear(y)
        with T.ws(1):
            T.barrier_arrive(ready)
    return y


@T.jit
def frees_too_early():
    y = T.empty((2, 128), T.int32)
    with T.Kernel(1, threads=256):
        tile = T.alloc_shared((128,), T.int32)
        full, empty = T.alloc_barrier(128), T.alloc_barrier(128)
        for k in T.serial(2):
            with T.ws(0):
                T.barrier_wait(empty, k + 1)
                T.fill(tile, k)
                T.barrier_arrive(full)
            with T.ws(1):
                T.barrier_wait(full, k)
                T.barrier_arrive(empty)
                T.copy(tile, y[k, :])
    return y
