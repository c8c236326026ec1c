"""`y = x · wᵀ + bias`: a pipelined GEMM for any number of rows."""

import wavetile.language as T


@T.jit
def linear(x, w, bias, block_m: int = 128, block_n: int = 128, block_k: int = 64):
    M = T.dynamic("M")  # any value at run time, with no recompile
    N, K = T.const("N, K")  # read from the arguments, compiled in
    x: T.Tensor((M, K), T.float16)
    w: T.Tensor((N, K), T.float16)
    bias: T.Tensor((N,), T.float32)
    y = T.empty((M, N), T.float16)
    with T.Kernel(T.ceildiv(N, block_n), T.ceildiv(M, block_m), threads=256) as (bx, by):
        xs = T.alloc_shared((block_m, block_k), T.float16)
        ws = T.alloc_shared((block_n, block_k), T.float16)
        acc = T.alloc_fragment((block_m, block_n), T.float32)
        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, block_k), num_stages=3):
            T.copy(x[by * block_m, k * block_k], xs)
            T.copy(w[bx * block_n, k * block_k], ws)
            T.gemm(xs, ws, acc, transpose_B=True)
        for i, j in T.Parallel(block_m, block_n):
            acc[i, j] += bias[bx * block_n + j]
        T.copy(acc, y[by * block_m, bx * block_n])
    return y
