"""The kernels of the conformance suite."""

import wavetile.language as T


@T.jit
def affine(x, a: T.int32, b: T.int32):
    N = T.dynamic("N")
    x: T.Tensor((N,), T.int32)
    y = T.empty((N,), T.int32)
    with T.Kernel(T.ceildiv(N, 256), threads=64) as bx:
        for i in T.Parallel(256):
            y[bx * 256 + i] = x[bx * 256 + i] * a + b
    return y


@T.program
def thrice(x, b: T.int32):
    x: T.Tensor((T.dynamic("N"),), T.int32)
    for _ in range(3):
        x = affine(x, b, b)
    return x


@T.jit
def mirror(x):
    N = T.dynamic("N")
    x: T.Tensor((N,), T.int32)
    y = T.empty((N,), T.int32)
    with T.Kernel(T.ceildiv(N, 256), threads=64) as bx:
        for i in T.Parallel(256):
            y[bx * 256 + i] = x[N - 1 - (bx * 256 + i)] * 3 + 1
    return y


@T.program
def mirrors(x):
    x: T.Tensor((T.dynamic("N"),), T.int32)
    for _ in range(20):
        x = mirror(x)
    return x


@T.jit
def accumulate(x, w):
    N, W = T.dynamic("N"), T.const("W")
    x: T.Tensor((N,), T.int32)
    w: T.Tensor((W,), T.int32)
    with T.Kernel(T.ceildiv(N, 256), threads=64) as bx:
        for i in T.Parallel(256):
            x[bx * 256 + i] = x[bx * 256 + i] * 3 + w[W - 1 - (bx * 256 + i)]


@T.program
def stack(x, weights: T.Params):
    x: T.Tensor((T.dynamic("N"),), T.int32)
    for n in range(8):
        accumulate(x, weights[f"w{n}"])


@T.program
def snapshots(x, weights: T.Params):
    x: T.Tensor((T.dynamic("N"),), T.int32)
    T.io.store(x, "before")
    accumulate(x, weights["w0"])
    T.io.store(x.astype(T.int8), "narrow")
    T.io.store(x, weights["w1"])
    T.io.store(weights["w2"].reshape(2, -1).T, "turned")


@T.jit
def rows(x):
    N = T.dynamic("N")
    x: T.Tensor((N,), T.int32)
    with T.Kernel(2, N, threads=64) as (bx, by):
        if bx == 1:
            x[by] = by


@T.jit
def slow(x, trips: T.int32):
    x: T.Tensor((1,), T.int32)
    with T.Kernel(1, threads=64):
        state = T.alloc_var(T.int32)
        for _ in T.serial(trips):
            state = (state >> 3) ^ (state * 5 + 1)
        x[0] = state
