"""Kernels that are small enough to read after every pass."""

import wavetile.language as T


@T.jit
def matmul(a, b):
    M = T.dynamic("M")
    a: T.Tensor((M, 256), T.float16)
    b: T.Tensor((16, 256), T.float16)
    c = T.empty((M, 16), T.float32)
    with T.Kernel(T.ceildiv(M, 64), threads=128) as bx:
        left = T.alloc_shared((64, 32), T.float16)
        right = T.alloc_shared((16, 32), T.float16)
        acc = T.alloc_fragment((64, 16), T.float32)
        T.clear(acc)
        for k in T.Pipelined(8, num_stages=2):
            T.copy(a[bx * 64, k * 32], left)
            T.copy(b[0, k * 32], right)
            T.gemm(left, right, acc, transpose_B=True)
        T.copy(acc, c[bx * 64, 0])
    return c


@T.jit
def centre(x):
    x: T.Tensor((2, 100), T.float32)
    with T.Kernel(2, threads=128) as bx:
        row = T.alloc_fragment((100,), T.float32)
        peak = T.alloc_fragment((1,), T.float32)
        T.copy(x[bx, 0], row)
        T.reduce_max(row, peak, dim=0)
        for j in T.Parallel(100):
            x[bx, j] = T.exp2(row[j] - peak[0])
