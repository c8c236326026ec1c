# Gathers, scatters and atomics, with indices that fall outside their tensors.
# range index: -2 40
# case gather: | N=50
# case gather_rows:
# case scatter: dtype=float32,int32,int64,float64,float16,bfloat16,int16 | N=300
# case extremes: dtype=int32,uint32,float32,float16,int16 | N=300
# case histogram: | N=1000
# case split_sum: | N=70
import wavetile.language as T


@T.jit
def gather(table, index):
    N = T.dynamic("N")
    table: T.Tensor((37, 24), T.float16)
    index: T.Tensor((N,), T.int64)
    y = T.empty((N, 24), T.float16)
    with T.Kernel(T.ceildiv(N, 16), threads=64) as bx:
        for i, j in T.Parallel(16, 24):
            y[bx * 16 + i, j] = table[index[bx * 16 + i], j]
    return y


@T.jit
def gather_rows(table, index):
    table: T.Tensor((37, 64), T.float32)
    index: T.Tensor((2, 5), T.int32)
    y = T.empty((2, 8, 64), T.float32)
    with T.Kernel(2, threads=128) as bx:
        s = T.alloc_shared((8, 64), T.float32)
        acc = T.alloc_fragment((8, 64), T.float32)
        T.clear(acc)
        for k in T.Pipelined(5, num_stages=2):
            T.copy(table[index[bx, k], 0], s)
            for i, j in T.Parallel(8, 64):
                acc[i, j] += s[7 - i, j]
        T.copy(acc, y[bx, 0, 0])
    return y


@T.jit
def scatter(x, index, y, dtype):
    N = T.dynamic("N")
    x: T.Tensor((N,), dtype)
    index: T.Tensor((N,), T.int32)
    y: T.Tensor((37,), dtype)
    with T.Kernel(T.ceildiv(N, 100), threads=64) as bx:
        for i in T.Parallel(100):
            T.atomic_add(y[index[bx * 100 + i]], x[bx * 100 + i])


@T.jit
def extremes(x, index, high, low, dtype):
    N = T.dynamic("N")
    x: T.Tensor((N,), dtype)
    index: T.Tensor((N,), T.int32)
    high: T.Tensor((37,), dtype)
    low: T.Tensor((37,), dtype)
    with T.Kernel(T.ceildiv(N, 100), threads=64) as bx:
        for i in T.Parallel(100):
            T.atomic_max(high[index[bx * 100 + i]], x[bx * 100 + i])
            T.atomic_min(low[index[bx * 100 + i]], x[bx * 100 + i])


@T.jit
def histogram(index):
    N = T.dynamic("N")
    index: T.Tensor((N,), T.int32)
    counts = T.empty((16,), T.int32)
    with T.Kernel(1, threads=256):
        bins = T.alloc_shared((16,), T.int32)
        T.clear(bins)
        for i in T.Parallel(N):
            T.atomic_add(bins[index[i] % 16], 1)
        T.copy(bins, counts)
    return counts


@T.jit
def split_sum(x, y):
    N = T.dynamic("N")
    x: T.Tensor((N, 20), T.float32)
    y: T.Tensor((7, 20), T.float32)
    with T.Kernel(T.ceildiv(N, 8), threads=128) as bx:
        f = T.alloc_fragment((8, 24), T.float32)
        T.copy(x[bx * 8, 0], f)
        T.atomic_add(y[0, 0], f)
