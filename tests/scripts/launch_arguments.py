"""Launches that need more than their tensors: scratch memory, and the origin of each part of a long grid."""

import wavetile.language as T


@T.program
def reverse(x):
    N = T.dynamic("N")
    x: T.Tensor((N,), T.int32)
    middle, y = T.empty((N,), T.int32), T.empty((N,), T.int32)
    with T.Kernel(1, N, threads=1) as (_, n):
        middle[n] = x[n] + n
    with T.Kernel(T.ceildiv(N, 64), threads=64) as b:
        s = T.alloc_shared((64, 1024), T.int32)
        t = T.get_thread_binding()
        s[t, b % 1024] = middle[b * 64 + t]
        y[N - 1 - (b * 64 + 63 - t)] = s[63 - t, b % 1024]
    return y
