# Iterations that meet in an element: each thread keeps a partial result, and they are combined once.
# targets: all
# case rows: kind=sum,max space=reducer,fragment,tensor dim=0,1
# case rows: rows=1,70 columns=3,200 threads=96 dtype=int32 kind=min
# case rows: dtype=float16,int64,float64 dim=0 threads=32
# case parts: index=quotient,remainder by=4,3 size=256,100
# case parts: index=backwards,even,diagonal size=90
# case any_length: space=reducer,tensor | n=1 | n=5000
# case watched:
# case untouched: kind=sum,max
# case of_a_product:
# case in_waves:
import wavetile.language as T

ATOMICS = {"sum": T.atomic_add, "max": T.atomic_max, "min": T.atomic_min}


@T.jit
def rows(x, y, rows=12, columns=40, dim=1, kind="sum", space="reducer", dtype="float32", threads=128):
    kept = rows if dim == 1 else columns
    x: T.Tensor((3, rows, columns), dtype)
    y: T.Tensor((2, kept), dtype)
    with T.Kernel(2, threads=threads) as b:
        if space != "tensor":
            r = (T.alloc_reducer if space == "reducer" else T.alloc_fragment)((kept,), dtype)
            T.copy(y[b, :], r)
        for step in T.serial(3):
            for i, j in T.Parallel(rows, columns):
                # All are negative, so padding that counted as zero would show.
                at, value = i if dim == 1 else j, x[step, i, j] - 8
                if space == "tensor":
                    ATOMICS[kind](y[b, at], value)
                elif kind == "sum":
                    r[at] += value
                else:
                    r[at] = getattr(T, kind)(r[at], value)
        if space != "tensor":
            T.copy(r, y[b, :])


@T.jit
def parts(x, index, size, by=1):
    x: T.Tensor((5, size))
    y = T.empty((2 * size,))
    with T.Kernel(1, threads=128):
        r = T.alloc_reducer((2 * size,), T.float32)
        T.clear(r)
        for i, j in T.Parallel(5, size):
            places = dict(quotient=j // by, remainder=j % by, backwards=size - j, even=2 * j, diagonal=i + j)
            r[places[index]] += x[i, j]
        T.finalize_reducer(r)
        T.copy(r, y)
    return y


@T.jit
def any_length(x, y, space):
    n = T.dynamic("n")
    x: T.Tensor((2, n))
    y: T.Tensor((2,))
    with T.Kernel(1, threads=128):
        r = T.alloc_reducer((2,), T.float32) if space == "reducer" else y
        T.clear(r)
        for i, j in T.Parallel(2, n):
            r[i] += x[i, j]
        if space == "reducer":
            T.copy(r, y)


@T.jit
def watched(x: T.Tensor((6, 150), T.int32), seen: T.Tensor((6, 3), T.int32)):
    """Each of these must see the contributions before it: a read, another way to combine, and a `break`."""
    with T.Kernel(1, threads=128):
        a, b, c = (T.alloc_reducer((6,), T.int32) for _ in range(3))
        for r in (a, b, c):
            T.clear(r)
        for step in T.serial(6):
            for j in T.Parallel(150):
                a[0] += x[step, j]
            seen[step, 0] = a[0]
            for j in T.Parallel(150):
                b[0] += x[step, j]
            for j in T.Parallel(150):
                b[0] = T.max(b[0], 9 * x[step, j])
        for step in T.serial(6):
            for j in T.Parallel(150):
                c[step] += x[step, j]
                c[5] += 1
            if step == 3:
                break
        T.copy(b, seen[:, 1])
        T.copy(c, seen[:, 2])


@T.jit
def untouched(x: T.Tensor((40, 50)), kind):
    """Rows that nothing reaches lie outside the tile, or are unwritten, and NaNs stay as they are."""
    y = T.empty((20,))
    with T.Kernel(1, threads=128):
        r = T.alloc_reducer((30,), T.float32)
        for i in T.Parallel(20):
            r[i] = T.if_then_else(i % 3 == 0, T.float32("nan"), i)
        for i, j in T.Parallel(40, 50):
            if i < 20 and i % 2 == 0 and x[i, j] > 5:
                ATOMICS[kind](r[i], x[i, j])
        T.copy(r[0:20], y)
    return y


@T.jit
def of_a_product(a: T.Tensor((48, 96), T.float16)):
    """The loops have a matrix instruction's layout, and the second has replicas."""
    y = T.empty((49,))
    with T.Kernel(1, threads=256):
        s, acc = T.alloc_shared((48, 32), T.float16), T.alloc_fragment((48, 48))
        peak, r = T.alloc_fragment((48,)), T.alloc_reducer((49,), T.float32)
        T.clear(r)
        for k in T.Pipelined(3, num_stages=2):
            T.copy(a[0, k * 32], s)
            T.gemm(s, s, acc, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(48, 48):
                r[j] += acc[i, j] + i
            T.reduce_max(acc, peak)
            for i in T.Parallel(48):
                peak[i] += 1
                r[48] += peak[i]
        T.copy(r, y)
    return y


@T.jit
def in_waves(x: T.Tensor((4, 3, 70))):
    """Every group adds to the workgroup's tile at once."""
    y = T.empty((3,))
    with T.Kernel(1, threads=128):
        r = T.alloc_reducer((3,), T.float32)
        T.clear(r)
        with T.scope(32) as w:
            for i, j in T.Parallel(3, 70):
                T.atomic_add(r[i], x[w, i, j])
        T.copy(r, y)
    return y
