# Loops that each target schedules in its own way: fetches, ping-pong, weaving, and splits at masks.
# targets: all
# case product: threads=256,512 turn=False,True | M=130 K=448 | M=9 K=200 | M=9 K=0
# case product: stages=3 threads=256,512 | M=9 K=456 | M=9 K=64
# case product: dtype=float8_e4m3fn,int8 turn=False depth=128 | M=64 K=896
# case fixed: trips=1,6 threads=256
# case fixed: trips=7 threads=512
# case twice:
# case window: reach=0,70,500 | S=330 first=0 | S=200 first=-45
# case wrapping: | first=2147483600 | first=-2147483600 | first=5
import wavetile.language as T


@T.jit
def product(a, b, threads=256, turn=True, stages=2, dtype="float16", depth=64):
    M, K = T.dynamic("M, K")
    total = "int32" if dtype == "int8" else "float32"
    a: T.Tensor((M, K), dtype)
    b: T.Tensor((128, K) if turn else (K, 128), dtype)
    c = T.empty((M, 128), "float16" if dtype == "float16" else total)
    T.assume(K % 8 == 0)
    with T.Kernel(T.ceildiv(M, 128), threads=threads) as by:
        left = T.alloc_shared((128, depth), dtype)
        right = T.alloc_shared((128, depth) if turn else (depth, 128), dtype)
        acc = T.alloc_fragment((128, 128), total)
        T.fill(acc, 1)
        for k in T.Pipelined(T.ceildiv(K, depth), num_stages=stages):
            T.copy(a[by * 128, k * depth], left)
            T.copy(b[0, k * depth] if turn else b[k * depth, 0], right)
            T.gemm(left, right, acc, transpose_B=turn)
        T.copy(acc, c[by * 128, 0])
    return c


@T.jit
def fixed(a, b, trips, threads):
    """A grid that is dealt out to dies, with some tiles left over."""
    a: T.Tensor((3, 64 * trips), T.bfloat16)
    b: T.Tensor((256, 64 * trips), T.bfloat16)
    c = T.empty((3, 3, 2, 256), T.float32)
    with T.Kernel(3, 3, 2, threads=threads) as (x, y, z):
        left = T.alloc_shared((128, 64), T.bfloat16)
        right = T.alloc_shared((128, 64), T.bfloat16)
        acc = T.alloc_fragment((128, 128), T.float32)
        T.fill(acc, x + 3 * y)
        for k in T.Pipelined(trips, num_stages=2):
            T.copy(a[0, k * 64], left)
            T.copy(b[z * 128, k * 64], right)
            T.gemm(left, right, acc, transpose_B=True)
        for i, j in T.Parallel(128, 128):
            if i < 2:
                c[x, y, z, i * 128 + j] = acc[i, j]
    return c


@T.jit
def twice(a, b, blocks):
    """Two accumulators, a tile chosen by a table, and a loop that is entered again."""
    a: T.Tensor((256, 448), T.float16)
    b: T.Tensor((256, 448), T.float16)
    blocks: T.Tensor((7,), T.int32)
    c = T.empty((256, 128), T.float32)
    with T.Kernel(1, threads=512):
        left, gate, up = [T.alloc_shared((128, 64), T.float16) for _ in range(3)]
        first, second = [T.alloc_fragment((128, 128), T.float32) for _ in range(2)]
        for m in T.serial(2):
            T.clear(first)
            T.clear(second)
            for k in T.Pipelined(7, num_stages=2):
                at = blocks[k] * 64
                T.copy(a[m * 128, at], left)
                T.copy(b[0, k * 64], gate)
                T.copy(b[128, k * 64], up)
                T.gemm(left, gate, first, transpose_B=True)
                T.gemm(left, up, second, transpose_B=True)
            for i, j in T.Parallel(128, 128):
                c[m * 128 + i, j] = first[i, j] - 2 * second[i, j]
    return c


@T.jit
def window(x, first: T.int32, reach):
    """Masks that fail at the start of a loop, at its end, or throughout."""
    S = T.dynamic("S")
    x: T.Tensor((S,), T.float32)
    y = T.empty((S,), T.float32)
    with T.Kernel(T.ceildiv(S, 32), threads=128) as b:
        row = T.alloc_shared((16,), T.float32)
        terms = T.alloc_fragment((32, 16), T.float32)
        total = T.alloc_fragment((32,), T.float32)
        T.clear(total)
        for k in T.Pipelined(T.ceildiv(S, 16), num_stages=2):
            T.copy(x[first + k * 16], row)
            for i, j in T.Parallel(32, 16):
                outside = k * 16 + j > T.min(b * 32 + i, S - 9) or k * 16 + j < b * 32 + i - reach
                terms[i, j] = T.if_then_else(outside, 0, row[j] + 1)
            T.reduce_sum(terms, total, dim=1, clear=False)
        T.copy(total, y[b * 32])
    return y


@T.jit
def wrapping(x: T.Tensor((12, 32), T.int32), first: T.int32):
    """A mask whose arithmetic wraps for some arguments."""
    y = T.empty((32,), T.int32)
    with T.Kernel(1, threads=32):
        total = T.alloc_fragment((32,), T.int32)
        T.clear(total)
        for k in T.Pipelined(12, num_stages=2):
            for i in T.Parallel(32):
                total[i] += T.if_then_else(first + k * 16 + i < first + 100 - i, x[k, i] + 9, 0)
        T.copy(total, y)
    return y
