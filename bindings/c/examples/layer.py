"""The program that layer.c runs."""

import wavetile.language as T


@T.jit
def scale_columns(x, w, shift: T.float32):
    M, N = T.dynamic("M"), T.const("N")
    x: T.Tensor((M, N), T.float32)
    w: T.Tensor((N,), T.float32)
    y = T.empty((M, N), T.float32)
    with T.Kernel(M, threads=64) as row:
        for j in T.Parallel(N):
            y[row, j] = x[row, j] * w[j] + shift
    return y


@T.program
def layer(x, weights: T.Params, shift: T.float32):
    x: T.Tensor((T.dynamic("M"), 3), T.float32)
    return scale_columns(x, weights["w"], shift)
