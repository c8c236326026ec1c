"""Functions for the tests of the command line."""

import wavetile.language as T


@T.jit
def same(x):
    A, B, C = x.shape
    y = T.empty((A, B, C), x.dtype)
    with T.Kernel(A, B, threads=64) as (a, b):
        for c in T.Parallel(C):
            y[a, b, c] = x[a, b, c]
    return y


@T.jit
def scale(x, factor: T.float32, total):
    M, N = T.dynamic("M"), T.const("N")
    x: T.Tensor((M, N), T.float32)
    total: T.Tensor((N,), T.float32)
    y = T.empty((M, N), T.float32)
    with T.Kernel(M, threads=64) as row:
        for j in T.Parallel(N):
            y[row, j] = x[row, j] * factor
            T.atomic_add(total[j], x[row, j])
    return y


@T.jit
def add(a, b):
    N = T.const("N")
    a: T.Tensor((N,), T.float32)
    b: T.Tensor((N,), T.float16)
    y = T.empty((N,), T.float32)
    with T.Kernel(1, threads=64):
        for j in T.Parallel(N):
            y[j] = a[j] + b[j]
    return y


@T.program
def biased(x, weights: T.Params):
    x: T.Tensor((4,), T.float32)
    return add(x, T.io.prefetch(weights["bias"].astype(T.float16)))


@T.jit
def cancel():
    """The interpreter sums in float64 and gets 62. In float32 some of the ones are lost."""
    y = T.empty((1,), T.float32)
    with T.Kernel(1, threads=64):
        terms = T.alloc_fragment((64,), T.float32)
        total = T.alloc_fragment((1,), T.float32)
        for i in T.Parallel(64):
            terms[i] = T.if_then_else(i == 0, 1e12, T.if_then_else(i == 63, -1e12, 1.0))
        T.reduce_sum(terms, total, dim=0)
        T.copy(total, y)
    return y
