# Expressions that LLVM 22 gets wrong for AMD's GPUs when it is left to itself. docs/errata.md has each fault.
# data: bits
# targets: all
# case logic: dtype=uint32,uint16
# case signs:
# case widen: shift=0,8 source=int16
# case widen: shift=0 source=int8
# case widen: shift=16,24 source=int32
# case quotients:
# case ones:
# case floats:
# case shuffles: | n=5
import wavetile.language as T

N = 256


@T.macro
def store(y, i, results):
    for n, result in enumerate(results):
        y[n, i] = result


@T.jit
def logic(x, dtype):
    """Trees of `&`, `|` and `^` that use a value twice."""
    x: T.Tensor((3, N), dtype)
    y = T.empty((6, N), dtype)
    with T.Kernel(1, threads=N):
        for i in T.Parallel(N):
            a, b, c = x[0, i], x[1, i], x[2, i]
            t, u, v = a ^ b, a | c, b & c
            results = [T.max(t << 8, t) & ~t, (u & b) ^ u, (v ^ a) & v, (t | c) ^ t, (v | a) & ~v]
            store(y, i, [*results, (4097 - (a & 1)) | (a & 1 ^ 1)])
    return y


@T.jit
def signs(x):
    """Bytes that hold copies of a sign, and other narrow and wide integers."""
    x: T.Tensor((8, N), T.int32)
    y = T.empty((8, N), T.int32)
    with T.Kernel(1, threads=N):
        for i in T.Parallel(N):
            a, b, c, d, e, f, g, h = [x[n, i] for n in range(8)]
            byte = T.cast(T.cast(b * b, T.int8), T.int32)
            product = T.cast(e & 0xFFFFFE, T.int64) * T.cast(i, T.int64)
            wide = ((product << 32) | 0xFFFF) + product
            results = [
                a ^ T.cast(T.cast(T.cast(a, T.int16) >> 8, T.uint16), T.int32),
                (byte >> 16 & 0xFF) | (c & 0xFF00) | (byte & 0xFF0000) | (c & -0x1000000),
                (d >> 8 & 0xFF00) | (d & -0x1000000) | (d >> 24 & 0xFF) | (d >> 16 & 0xFF0000),
                T.cast((wide >> 32) ^ wide, T.int32),
                (f >> 24 & 0xFFFF) | (g >> 24 << 16),
                h - T.cast(x[0, 0] != x[1, 0], T.int32),
                T.cast(T.cast(T.cast(g >> 8, T.int8), T.uint16), T.int32) + h,
                (i & (h << 6)) + 1,
            ]
            store(y, i, results)
    return y


@T.jit
def widen(x, source, shift):
    """Neighbours that are packed into one word with their signs."""
    x: T.Tensor((8 * N,), source)
    y = T.empty((8 * N,), T.int16)
    z = T.empty((8 * N,), T.uint32)
    with T.Kernel(1, threads=N):
        for i in T.Parallel(8 * N):
            y[i] = T.cast(x[i] >> shift, T.int16)
            z[i] = T.cast(T.cast(x[i] >> shift, T.uint16), T.uint32) + 3
    return y, z


@T.jit
def quotients(x):
    """Operands that are known to fit in 24 bits, where a quotient is nearly whole."""
    x: T.Tensor((4, N), T.uint32)
    y = T.empty((7, N), T.uint32)
    with T.Kernel(1, threads=N):
        for i in T.Parallel(N):
            a, b, c, d = [x[n, i] * 2654435761 + T.cast(i, T.uint32) * 40503 for n in range(4)]
            large, small = a & 0xFFFFFF, (b & 0xFF) | 1
            signed, by = T.cast(c, T.int32) >> 8, T.cast(d & 0xFF | 1, T.int32)
            short = T.cast(T.cast(d, T.int16), T.uint32)
            results = [
                large % (large | 1),
                large // small,
                large % small,
                signed // by,
                short // (c & 0xFFFF | 1),
            ]
            results += [
                T.cast(large, T.uint64) % T.cast(large | 1, T.uint64),
                T.cast(b & 0xFFFFFF, T.int32) // by,
            ]
            store(y, i, [T.cast(result, T.uint32) for result in results])
    return y


@T.jit
def ones(x):
    """An OR of 64 bits, in one half of which every bit is known to be set."""
    x: T.Tensor((3, N), T.int64)
    y = T.empty((4, N), T.int64)
    with T.Kernel(1, threads=N):
        for i in T.Parallel(N):
            a, b, c = x[0, i], x[1, i], x[2, i]
            low, high = [
                T.if_then_else(a < c, T.cast(first, T.int64), T.cast(second, T.int64))
                for first, second in [(0x1FFFFFFFF, 0x3FFFFFFFF), (-5, -1000)]
            ]
            store(y, i, [low | b, high | c, high << 32 >> 8 | a, ~(b << 32) | c])
    return y


@T.jit
def floats(x, h):
    """NaNs beside a comparison, and the signs of zeros."""
    x: T.Tensor((3, N), T.float32)
    h: T.Tensor((2, N), T.float16)
    y = T.empty((4, N), T.float32)
    with T.Kernel(1, threads=N):
        for i in T.Parallel(N):
            a, b, c = x[0, i], x[1, i], x[2, i]
            zero = T.if_then_else(i % 2 == 0, 0.0, c)
            product = T.cast(h[0, i], T.float32) * T.cast(h[1, i], T.float32)
            results = [
                T.if_then_else((a < 448.0) | (a > 448.0), b, 448.0),
                T.if_then_else((b < 448.0) | (b > 448.0), 448.0, a),
                1.0 / T.if_then_else(zero == 0, (0.0 - zero) * T.cast(i + 1, T.float32), 1.0),
                1.0 / T.if_then_else(product == 0, product, 1.0),
            ]
            store(y, i, results)
    return y


@T.jit
def shuffles(x, n: T.int32):
    """Shuffles that become DPP, whose results meet another value or a constant."""
    x: T.Tensor((3, N), T.int32)
    y = T.empty((6, N), T.int32)
    with T.Kernel(1, threads=N):
        t = T.get_thread_binding()
        a, b, c = x[0, t], x[1, t], x[2, t]
        results = [T.shfl_xor(a, 1) + b, T.shfl_xor(b, 1) + a, T.shfl_xor(n, 2) + c, T.shfl_xor(7, 2) ^ c]
        store(y, t, [*results, T.shfl_xor(c, 1) >> 4 & 63, T.max(T.shfl_xor(a, 2), 9)])
    return y
