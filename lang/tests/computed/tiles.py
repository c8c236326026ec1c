import wavetile.language as T


@T.jit
def _count(*shape, dtype=T.int32):
    x = T.empty(shape, dtype)
    flat = x.reshape(-1)
    with T.Kernel(1):
        for i in T.Parallel(flat.shape[0]):
            flat[i] = i
    return x


@T.program
def copies():
    # y: 6 7 0 0   10 11 0 0   1 5 9 -1   0 1 -1 -1   4 4 5 6
    x = _count(3, 4)
    y = T.empty((5, 4), T.int32)
    with T.Kernel(1) as bx:
        s = T.alloc_shared((2, 4), T.int32)
        T.fill(y, -1)
        T.copy(x[1, 2], s)
        T.copy(s, y[0, 0])
        T.copy(x[:, 1], y[2, 0:3])
        T.copy(x[0, 0 : x[0, 2] + bx], y[3, 0])
        T.copy(x[1, :], y[4, :])
        T.copy(y[4, 0:3], y[4, 1:4])
    return y


@T.program
def own_arrays():
    # y: 3 2 1 0   7 6 5 4
    x = _count(8)
    y = T.empty((8,), T.int32)
    with T.Kernel(1, threads=2):
        t = T.get_thread_binding()
        own = T.alloc_local((4,), T.int32)
        T.copy(x[4 * t], own)
        for i in T.unroll(4):
            y[4 * t + i] = own[3 - i]
    return y


@T.program
def views():
    # window: 5 9   6 10   7 11
    # last: 8 9 10 11
    x = _count(3, 4)
    window = x[1:, -3:99].T.astype(T.float16)
    last = x[-1].astype(T.int64)
    return window, last


@T.program
def reshaped():
    # sums: 1 5 9 13
    # words: 65536 196610
    # nibbles: 2 0 0 0
    x = _count(2, 4)
    sums = T.empty((2, 2), T.int32)
    words = T.empty((2,), T.uint32)
    nibbles = T.empty((4,), T.int32)
    with T.Kernel(1):
        f = T.alloc_fragment((2, 4), T.int32)
        s = T.alloc_shared((2, 4), T.uint16)
        T.copy(x, f)
        T.copy(x, s)
        T.reduce_sum(T.reshape(f, (2, 2, 2)), sums)
        T.copy(T.view(s, dtype=T.uint32)[0, :], words)
        T.copy(T.view(s, (8, 4), T.uint4)[2, :], nibbles)
    return sums, words, nibbles


@T.program
def moved():
    # y: 0 3 1 4 2 5
    x = _count(2, 3)
    y = T.empty((2, 3), T.int32)
    with T.Kernel(1):
        T.annotate_layout({y: T.Layout(y.shape, lambda i, j: [j, i])})
        T.copy(x[0:4, 0:4], y[0, 0])
    return y


@T.program
def windows():
    # y: 0 0 0 0   0 0 1 2   0 3 0 6   4 5 7 8   0 0 0 0
    image = _count(1, 3, 3, 1)
    y = T.empty((5, 4), T.int32)
    with T.Kernel(1):
        s = T.alloc_shared((5, 4), T.int32)
        T.im2col(image, s, 0, 0, 2, 2, 1, 1)
        T.copy(s, y)
    return y


@T.program
def reductions():
    # y: 6 22   3 7   6 6 5 3   nan 7   4 nan
    x = _count(2, 4, dtype=T.float32)
    y = T.empty((12,), T.float32)
    with T.Kernel(1):
        total = T.alloc_reducer((2,), T.float32)
        most = T.alloc_reducer((2,), T.float32, op="max")
        T.clear(total)
        T.clear(most)
        for i, j in T.Parallel(2, 4):
            total[i] += x[i, j]
            most[i] = T.max(most[i], x[i, j])
        T.finalize_reducer(total)
        T.copy(total, y[0])
        T.copy(most, y[2])
        T.cumsum(x[0, :], y[4:8], dim=1, reverse=True)
        x[0, 1] = float("nan")
        T.reduce_max(x, y[8:10], nan_propagate=True)
        T.reduce_max(x[:, 0:2], y[10:12], dim=0, nan_propagate=True)
    return y
