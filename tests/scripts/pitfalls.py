"""Small kernels of the kinds that tile compilers get wrong, for tests/wavetile/pitfalls.rs."""

import wavetile.language as T


@T.jit
def huge_output(y, static: bool):
    rows, columns = (35000, 65536) if static else T.dynamic("rows, columns")
    y: T.Tensor((rows, columns), T.int8)
    # Only the last 2,304 rows, and the last 128 columns and the first, so that emulation is quick.
    with T.Kernel(2, 72, threads=128) as (bx, by):
        for a, b in T.Parallel(32, 128):
            i, j = (by + 1022) * 32 + a, bx * (columns - 128) + b
            y[i, j] = (i + 3 * j) % 101


@T.jit
def wide_strides(x):
    x: T.Tensor((10 * 2**25,), T.int8)
    y = T.empty((10,), T.int8)
    with T.Kernel(1, threads=128):
        for r in T.Parallel(80):
            if r >= 70:
                y[r - 70] = x[(r - 70) * 2**25]
    return y


@T.jit
def few_writers():
    y = T.empty((256,), T.int32)
    with T.Kernel(1, threads=256):
        s = T.alloc_shared((16,), T.int32)
        for i in T.Parallel(256):
            if i < 16:
                s[i] = i * i
        for i in T.Parallel(256):
            y[i] = s[15 - i % 16]
    return y


@T.jit
def reused_memory(x):
    x: T.Tensor((256,), T.int32)
    y = T.empty((256,), T.int32)
    with T.Kernel(1, threads=256):
        s = T.alloc_shared((256,), T.int32)
        u = T.alloc_shared((256,), T.int32)
        f = T.alloc_fragment((256,), T.int32)
        T.copy(x, s)
        for i in T.Parallel(256):
            f[i] = s[255 - i]
        T.fill(u, 7)
        for i in T.Parallel(256):
            y[i] = f[i] + u[255 - i]
    return y


@T.macro
def add_row(source, k, s, acc, sign):
    T.copy(source[k, :], s)
    for i in T.Parallel(64):
        acc[i] += sign * s[i]


@T.jit
def short_pipeline(a, n: T.int32, stages, trips=None):
    a: T.Tensor((6, 64), T.int32)
    y = T.empty((64,), T.int32)
    with T.Kernel(1, threads=128):
        s = T.alloc_shared((64,), T.int32)
        acc = T.alloc_fragment((64,), T.int32)
        T.fill(acc, 5)
        for k in T.Pipelined(n if trips is None else trips, num_stages=stages):
            add_row(a, k, s, acc, 1)
        T.copy(acc, y)
    return y


@T.jit
def guarded_pipeline(a, keep, stages):
    a: T.Tensor((6, 64), T.int32)
    keep: T.Tensor((6,), T.int32)
    y = T.empty((64,), T.int32)
    with T.Kernel(1, threads=128):
        s = T.alloc_shared((64,), T.int32)
        acc = T.alloc_fragment((64,), T.int32)
        T.clear(acc)
        for k in T.Pipelined(6, num_stages=stages):
            if keep[k] != 0:
                add_row(a, k, s, acc, 1)
        T.copy(acc, y)
    return y


@T.jit
def twice_filled_pipeline(a, b, stages):
    a: T.Tensor((6, 64), T.int32)
    b: T.Tensor((6, 64), T.int32)
    y = T.empty((64,), T.int32)
    z = T.empty((64,), T.int32)
    with T.Kernel(1, threads=128):
        s = T.alloc_shared((64,), T.int32)
        acc = T.alloc_fragment((64,), T.int32)
        T.clear(acc)
        for k in T.Pipelined(6, num_stages=stages):
            add_row(a, k, s, acc, 1)
            add_row(b, k, s, acc, -1)
        T.copy(acc, y)
        T.copy(s, z)
    return y, z


@T.jit
def dependent_pipeline(g, stages):
    g: T.Tensor((6, 64), T.int32)
    with T.Kernel(1, threads=128):
        s = T.alloc_shared((64,), T.int32)
        for k in T.Pipelined(5, num_stages=stages):
            T.copy(g[k, :], s)
            for i in T.Parallel(64):
                T.atomic_add(g[k + 1, i], s[i] + 1)


@T.jit
def gemm_tail(b):
    b: T.Tensor((40, 32), T.float16)
    c = T.empty((32, 32), T.float32)
    with T.Kernel(1, threads=128):
        left = T.alloc_shared((32, 40), T.float16)
        right = T.alloc_shared((40, 32), T.float16)
        acc = T.alloc_fragment((32, 32), T.float32)
        T.fill(left, 1)
        T.copy(b, right)
        T.gemm(left, right, acc, clear_accum=True)
        T.copy(acc, c)
    return c


@T.jit
def odd_rows(x):
    x: T.Tensor((3, 200), T.float32)
    y = T.empty((3,), T.float32)
    with T.Kernel(1, threads=128):
        f = T.alloc_fragment((3, 200), T.float32)
        sums = T.alloc_fragment((3,), T.float32)
        T.copy(x, f)
        T.reduce_sum(f, sums, dim=1)
        T.copy(sums, y)
    return y


@T.jit
def ragged_gemv(w, x):
    w: T.Tensor((37, 70), T.float32)
    x: T.Tensor((70,), T.float32)
    y = T.empty((37,), T.float32)
    with T.Kernel(3, threads=128) as bx:
        f = T.alloc_fragment((16, 32), T.float32)
        sums = T.alloc_fragment((16,), T.float32)
        T.clear(sums)
        for k in T.serial(3):
            for i, j in T.Parallel(16, 32):
                f[i, j] = w[bx * 16 + i, k * 32 + j] * x[k * 32 + j]
            T.reduce_sum(f, sums, dim=1, clear=False)
        T.copy(sums, y[bx * 16])
    return y


@T.jit
def masked_softmax(scores, values):
    scores: T.Tensor((2, 4), T.float32)
    values: T.Tensor((4,), T.float32)
    y = T.empty((2,), T.float32)
    with T.Kernel(1, threads=128):
        f = T.alloc_fragment((2, 4), T.float32)
        line = T.alloc_fragment((2,), T.float32)
        total = T.alloc_fragment((2,), T.float32)
        T.copy(scores, f)
        T.reduce_max(f, line, dim=1)
        for i, j in T.Parallel(2, 4):
            f[i, j] = T.exp(f[i, j] - T.if_then_else(line[i] == -T.infinity(T.float32), 0, line[i]))
        T.reduce_sum(f, total, dim=1)
        for i, j in T.Parallel(2, 4):
            f[i, j] *= values[j]
        T.reduce_sum(f, line, dim=1)
        for i in T.Parallel(2):
            y[i] = T.if_then_else(total[i] > 0, line[i] / total[i], 0)
    return y


@T.jit
def masked_cache(v, length: T.int32):
    v: T.Tensor((16, 16), T.float16)
    y = T.empty((16, 16), T.float32)
    with T.Kernel(1, threads=128):
        p = T.alloc_fragment((16, 16), T.float16)
        s = T.alloc_shared((16, 16), T.float16)
        acc = T.alloc_fragment((16, 16), T.float32)
        for i, j in T.Parallel(16, 16):
            p[i, j] = T.if_then_else(j < length, 1, 0)
            s[i, j] = T.if_then_else(i < length, v[i, j], 0)
        T.gemm(p, s, acc, clear_accum=True)
        for i, j in T.Parallel(16, 16):
            y[i, j] = acc[i, j] / length
    return y


@T.jit
def max_with_nan(x, dtype, clear):
    x: T.Tensor((3, 64), dtype)
    y = T.empty((3,), dtype)
    with T.Kernel(3, threads=128) as bx:
        f = T.alloc_fragment((64,), dtype)
        peak = T.alloc_fragment((1,), dtype)
        T.copy(x[bx, :], f)
        T.fill(peak, 0.5)
        T.reduce_max(f, peak, dim=0, clear=clear)
        T.copy(peak, y[bx])
    return y


@T.jit
def convert(x, source, result):
    x: T.Tensor((5,), source)
    y = T.empty((5,), result)
    with T.Kernel(1, threads=128):
        for i in T.Parallel(5):
            y[i] = x[i]
    return y


@T.jit
def sum_and_scan(x):
    x: T.Tensor((128,), T.int32)
    total = T.empty((1,), T.int32)
    scan = T.empty((128,), T.int32)
    with T.Kernel(1, threads=128):
        f = T.alloc_fragment((128,), T.int32)
        one = T.alloc_fragment((1,), T.int32)
        T.copy(x, f)
        T.reduce_sum(f, one, dim=0)
        T.cumsum(f)
        T.copy(one, total)
        T.copy(f, scan)
    return total, scan


@T.jit
def full_shared_memory(x):
    x: T.Tensor((128, 128), T.float16)
    y = T.empty((128, 128), T.float32)
    with T.Kernel(1, threads=256):
        a = T.alloc_shared((128, 128), T.float16)
        b = T.alloc_shared((128, 128), T.float16)
        f = T.alloc_fragment((128 * 4,), T.float32)
        total = T.alloc_fragment((1,), T.float32)
        T.copy(x, a)
        T.copy(x, b)
        T.fill(f, 1)
        T.reduce_sum(f, total, dim=0)
        for i, j in T.Parallel(128, 128):
            y[i, j] = a[j, i] + b[127 - i, j] + total[0]
    return y


@T.jit
def floors(a, divisor: T.int32, constant):
    a: T.Tensor((4,), T.int32)
    y = T.empty((6, 3, 4), T.int32)

    @T.macro
    def divide(row, n, value):
        for offset, d in [(0, constant), (3, divisor)]:
            y[row + offset, 0, n] = value // d
            y[row + offset, 1, n] = value % d
            y[row + offset, 2, n] = T.ceildiv(value, d)

    with T.Kernel(1, threads=128):
        for n, value in enumerate([-9, -8, -1, 9]):
            divide(0, n, T.int32(value))
        for n in T.Parallel(4):
            divide(1, n, a[n])
        for i in T.Parallel(19):
            for n, position in enumerate([0, 1, 8, 18]):
                if i == position:
                    divide(2, n, i - 9)
    return y


@T.jit
def wrapping_index(x):
    x: T.Tensor((12,), T.int32)
    y = T.empty((1024,), T.int32)
    with T.Kernel(1, threads=128):
        for i in T.Parallel(1024):
            y[i] = x[(i + 6) % 12]
    return y


@T.jit
def shift_right(x, dtype, count):
    x: T.Tensor((2,), dtype)
    y = T.empty((2,), dtype)
    with T.Kernel(1, threads=128):
        for i in T.Parallel(2):
            y[i] = x[i] >> count
    return y


@T.jit
def through_shared(x, rows, columns, dtype, pitch=None):
    x: T.StridedTensor((rows, columns), (pitch or columns, 1), dtype)
    y = T.empty((rows, columns), dtype)
    with T.Kernel(1, threads=128):
        s = T.alloc_shared((rows, columns), dtype)
        T.copy(x, s)
        T.copy(s, y)
    return y


@T.jit
def plus_one(x):
    n = T.dynamic("n")
    x: T.Tensor((n, 64), T.int32)
    y = T.empty((n, 64), T.int32)
    with T.Kernel(T.ceildiv(n, 16), threads=128) as bx:
        for i, j in T.Parallel(16, 64):
            y[bx * 16 + i, j] = x[bx * 16 + i, j] + 1
    return y


@T.jit
def replicated_sums(x, y):
    x: T.Tensor((4, 24), T.int32)
    y: T.Tensor((4,), T.int32)
    with T.Kernel(3, threads=256):
        f = T.alloc_fragment((4, 24), T.int32)
        sums = T.alloc_fragment((4,), T.int32)
        T.copy(x, f)
        T.reduce_sum(f, sums, dim=1)
        for r in T.Parallel(4):
            T.atomic_add(y[r], sums[r])


@T.jit
def scan_of_slice():
    y = T.empty((8, 40), T.int32)
    with T.Kernel(1, threads=128):
        s = T.alloc_shared((8, 40), T.int32)
        T.fill(s, 1)
        T.cumsum(s[4:8, 0:20], dim=1)
        T.copy(s, y)
    return y


@T.jit
def claim_slot(counter, y):
    counter: T.Tensor((1,), T.int32)
    y: T.Tensor((4, 128), T.int32)
    with T.Kernel(1, threads=128):
        slot = T.alloc_fragment((1,), T.int32)
        for i in T.Parallel(1):
            slot[i] = T.atomic_add(counter[0], 1, return_prev=True)
        for j in T.Parallel(128):
            y[slot[0], j] = 9
