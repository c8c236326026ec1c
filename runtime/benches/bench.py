"""The kernels of the runtime's benchmarks."""

import wavetile.language as T


@T.jit
def add(x, w, threads=256):
    L = T.dynamic("L")
    x: T.Tensor((L,), T.float32)
    w: T.Tensor((L,), T.float32)
    y = T.empty((L,), T.float32)
    with T.Kernel(T.ceildiv(L, 1024), threads=threads) as bx:
        for i in T.Parallel(1024):
            y[bx * 1024 + i] = x[bx * 1024 + i] + w[bx * 1024 + i]
    return y


@T.jit
def scale(x, by: T.float32):
    L = T.dynamic("L")
    x: T.Tensor((L,), T.float32)
    y = T.empty((L,), T.float32)
    with T.Kernel(T.ceildiv(L, 1024), threads=256) as bx:
        for i in T.Parallel(1024):
            y[bx * 1024 + i] = x[bx * 1024 + i] * by
    return y


@T.program
def chain(x, w, by: T.float32):
    L = T.dynamic("L")
    x: T.Tensor((L,), T.float32)
    w: T.Tensor((L,), T.float32)
    for _ in range(10):
        x = scale(x, by)
        # Not `add`, which would then start early when it is timed alone too.
        for _ in range(9):
            x = add(x, w, threads=128)
    return x


@T.jit
def linear(x, w, bias):
    M = T.dynamic("M")
    N, K = T.const("N, K")
    x: T.Tensor((M, K), T.float16)
    w: T.Tensor((N, K), T.float16)
    bias: T.Tensor((N,), T.float16)
    y = T.empty((M, N), T.float16)
    with T.Kernel(T.ceildiv(N, 128), T.ceildiv(M, 128), threads=256) as (bx, by):
        xs = T.alloc_shared((128, 64), T.float16)
        ws = T.alloc_shared((128, 64), T.float16)
        acc = T.alloc_fragment((128, 128), T.float32)
        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, 64), num_stages=3):
            T.copy(x[by * 128, k * 64], xs)
            T.copy(w[bx * 128, k * 64], ws)
            T.gemm(xs, ws, acc, transpose_B=True)
        for i, j in T.Parallel(128, 128):
            acc[i, j] = T.max(T.min(acc[i, j] + bias[bx * 128 + j], 1.0), -1.0)
        T.copy(acc, y[by * 128, bx * 128])
    return y


@T.program
def stack(x, weights: T.Params):
    x: T.Tensor((T.dynamic("M"), 4096), T.float16)
    for n in range(25):
        for part in ["mix", "up", "down"]:
            x = linear(x, weights[f"{n}.{part}.weight"], weights[f"{n}.{part}.bias"])
    return x
