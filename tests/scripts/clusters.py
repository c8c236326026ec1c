"""Workgroups that work together on NVIDIA's GPUs."""

import wavetile.language as T
from wavetile import cuda


@T.jit
def passed_on(x: T.Tensor((4, 128), T.int32), counter: T.Tensor((1,), T.int32)):
    """Row `b` of `y[way]` is row `b ^ 1` of `x`, which gets there in four ways."""
    y, middle = T.empty((4, 4, 128), T.int32), T.empty((4, 128), T.int32)
    with T.Kernel(4, threads=128) as b:
        T.cuda.cluster_size(2)
        own, copied, stored = [T.alloc_shared((128,), T.int32, layout="[128@addr]") for _ in range(3)]
        landed, thread, other = cuda.barriers(2, 1), T.get_thread_binding(), b % 2 ^ 1
        if thread == 0:
            for index in T.unroll(2):
                T.ptx.mbarrier.arrive.expect_tx(landed[index], 512)
            T.ptx.cp.async_.bulk.load(own[0], x[b, 0], 512, landed[0])
        T.cuda.mbarrier_wait(landed[0], 0)
        T.cuda.cluster_sync()
        y[0, b, thread] = T.ptx.ld.shared.cluster.b32(own[thread], other)
        T.ptx.st.shared.cluster.b32(stored[thread], other, own[thread])
        if thread == 0:
            T.ptx.cp.async_.bulk.cluster(copied[0], own[0], 512, landed[1], other)
        T.cuda.mbarrier_wait(landed[1], 0)
        T.cuda.cluster_sync()
        y[1, b, thread] = stored[thread]
        if thread == 0:
            T.ptx.cp.async_.bulk.store(y[2, b, 0], copied[0], 512)
            T.ptx.cp.async_.bulk.commit_group()
            T.ptx.cp.async_.bulk.wait_group(0)
        middle[3 - b, thread] = own[thread]
        cuda.grid_sync(counter, 0, 4)
        y[3, b, thread] = middle[3 - (b ^ 1), thread]
    return y


@T.jit
def stealing(x: T.Tensor((1000, 128), T.int32)):
    with T.Kernel(1000, threads=128) as b:
        state, row, use = cuda.thief(), T.alloc_var(T.int32, b), T.alloc_var(T.int32, 0)
        while row >= 0:
            x[row, T.get_thread_binding()] += 1
            row = cuda.steal(state, use)
            use += 1
