# Reductions along each dimension, from and to each space.
# targets: all
# case matrix: kind=sum,max,min,absmax dim=0,1
# case matrix: rows=3,1,130 columns=200,7 dim=0,1 kind=max dtype=int32 threads=96
# case matrix: source=shared,fragment result=shared,fragment clear=False dtype=float16
# case matrix: dtype=int8,int64,float64,bfloat16 kind=min,sum columns=24 threads=32
# case cube: dim=0,1,2
# case accumulator: dim=0,1
# case with_no_axes:
import wavetile.language as T


@T.jit
def matrix(
    x,
    rows=16,
    columns=64,
    dim=1,
    kind="sum",
    dtype="float32",
    source="fragment",
    result="fragment",
    clear=True,
    threads=128,
):
    kept = rows if dim == 1 else columns
    x: T.Tensor((2, rows, columns), dtype)
    y = T.empty((2, kept), dtype)
    allocate = {"shared": T.alloc_shared, "fragment": T.alloc_fragment}
    with T.Kernel(2, threads=threads) as bx:
        tile = allocate[source]((rows, columns), dtype)
        line = allocate[result]((kept,), dtype)
        T.copy(x[bx, 0, 0], tile)
        T.fill(line, 5)
        if kind == "max":
            # All are negative, so padding that counted as zero would show.
            for i, j in T.Parallel(rows, columns):
                tile[i, j] -= 8
        getattr(T, "reduce_" + kind)(tile, line, dim=dim, clear=clear)
        T.copy(line, y[bx, 0])
    return y


@T.jit
def cube(x, dim):
    shape = (6, 10, 16)
    kept = [1 if n == dim else shape[n] for n in range(3)]
    x: T.Tensor(shape, T.float16)
    y = T.empty(kept, T.float32)
    with T.Kernel(1, threads=128):
        tile = T.alloc_fragment(shape, T.float16)
        sums = T.alloc_fragment(kept, T.float32)
        T.copy(x, tile)
        T.reduce_sum(tile, sums, dim=dim)
        T.copy(sums, y)
    return y


@T.jit
def accumulator(a, dim):
    a: T.Tensor((64, 16), T.float16)
    y = T.empty((64, 64), T.float32)
    with T.Kernel(1, threads=256):
        s = T.alloc_shared((64, 16), T.float16)
        acc = T.alloc_fragment((64, 64), T.float32)
        sums = T.alloc_fragment((64,), T.float32)
        T.copy(a, s)
        T.gemm(s, s, acc, transpose_B=True, clear_accum=True)
        for i, j in T.Parallel(64, 64):
            acc[i, j] += i
        T.reduce_sum(acc, sums, dim=dim)
        for i, j in T.Parallel(64, 64):
            acc[i, j] -= sums[i] + 2 * sums[j]
        T.copy(acc, y)
    return y


@T.jit
def with_no_axes(x: T.Tensor((70,), T.int32), by: T.Tensor((), T.int32), total: T.Tensor((), T.int32)):
    last = T.empty((), T.int32)
    with T.Kernel(1, threads=64):
        for i in T.Parallel(70):
            T.atomic_add(total[()], x[i] * by[()])
        last[()] = x[69] + by[...]
    return last
