import wavetile.language as T


@T.jit
def promotion(h: T.float16, b: T.bfloat16, u: T.uint8, w: T.uint32, i: T.int32):
    expected = [
        (h * 0.5, T.float32),
        (h + 1, T.float16),
        (h / 100000, T.float32),
        (h + b, T.float32),
        (b + i, T.float32),
        (b + u, T.bfloat16),
        (u + 1, T.int32),
        (u & 15, T.uint8),
        (u >> 2, T.uint8),
        (w + i, T.int64),
        (w * 0x85EBCA6B, T.uint32),
        (i + 2**40, T.int64),
        (i < 1, T.bool),
        (T.exp(h), T.float16),
    ]
    y = T.empty((len(expected),), T.float64)
    with T.Kernel(1):
        for n, (value, dtype) in enumerate(expected):
            assert value.dtype == dtype
            y[n] = value
    return y


# Loads leave a choice, masked unless they are harmless; an atomic keeps its branch.
@T.jit
def choices(x: T.Tensor((64,)), y: T.Tensor((64,))):
    with T.Kernel(1):
        s = T.alloc_shared((64,), T.float32)
        f = T.alloc_fragment((64,), T.float32)
        T.copy(x, s)
        T.copy(x, f)
        for i in T.Parallel(64):
            f[i] = T.if_then_else(i > 2, x[i - 1] + s[i - 1] + f[i] + y[i], 0)
        for i in T.Parallel(64):
            f[i] = T.atomic_add(y[i], 1, return_prev=True) if f[i] > 0 else -1


@T.jit
def wide(y: T.Tensor((3 * 2**30,), T.int8)):
    with T.Kernel(3 * 2**20) as bx:
        for i in T.Parallel(1024):
            y[bx * 1024 + i] = 1


@T.jit
def nested(y: T.Tensor((4, 8)), rows: T.Tensor((4,), T.int32)):
    with T.Kernel(1, threads=(16, 2)):
        for i in T.Parallel(4):
            row = rows[i]
            for j in T.Parallel(8):
                y[row, j] = j
        y[-1, T.get_thread_binding(0)] = T.get_thread_binding(1)


# An argument's name may hold something else until its annotation.
@T.jit
def reused_name(K, size=8):
    K = 2 * size
    shape = (K,)
    K: T.Tensor(shape, T.float32)
    with T.Kernel(1):
        T.clear(K)
