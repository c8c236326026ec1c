# Reductions with a script's own combiner, and those that find an index.
# targets: all
# case affine: rows=1,6 columns=1,64,300 dim=1
# case affine: rows=37 columns=5 dim=0,1 clear=False threads=96
# case index: kind=argmax,argmin dim=0,1 nans=False,True
# case index: dtype=int8,float16 rows=1 columns=700 threads=96
# case welford:
# tolerance: 1e-5
import wavetile.language as T


@T.jit
def affine(a, b, rows, columns, dim, clear=True, threads=128):
    """Composes the maps `v -> a * v + b`, which do not commute."""
    kept = rows if dim == 1 else columns
    a: T.Tensor((rows, columns), T.int32)
    b: T.Tensor((rows, columns), T.int32)
    y = T.empty((2, kept), T.int32)
    with T.Kernel(1, threads=threads):
        scales, shifts = T.alloc_fragment((rows, columns), T.int32), T.alloc_shared((rows, columns), T.int32)
        scale, shift = T.alloc_fragment((kept,), T.int32), T.alloc_shared((kept,), T.int32)
        for i, j in T.Parallel(rows, columns):
            scales[i, j] = 2 * a[i, j] + 1
        T.copy(b, shifts)
        T.fill(scale, 3)
        T.fill(shift, 5)
        T.reduce(
            (scales, shifts), (scale, shift), lambda a, b, c, d: (a * c, b * c + d), dim=dim, clear=clear
        )
        T.copy(scale, y[0, :])
        T.copy(shift, y[1, :])
    return y


@T.jit
def index(x, kind="argmax", rows=12, columns=40, dim=1, nans=False, dtype="float32", threads=128):
    """The data has many ties. In `float32`, the ones and all of row 3 become NaN."""
    x: T.Tensor((rows, columns), dtype)
    y = T.empty((rows if dim == 1 else columns,), T.int64)
    with T.Kernel(1, threads=threads):
        tile = T.alloc_fragment((rows, columns), dtype)
        for i, j in T.Parallel(rows, columns):
            tile[i, j] = T.floordiv(T.int32(x[i, j] * 3), 2)
            if dtype == "float32" and (tile[i, j] == 1 or i == 3):
                tile[i, j] = T.float32("nan")
        getattr(T, "reduce_" + kind)(tile, y, dim=dim, nan_propagate=nans)
    return y


@T.macro
def merge(mean, squares, count, other_mean, other_squares, other_count):
    total, step = count + other_count, other_mean - mean
    share = other_count / total
    return mean + step * share, squares + other_squares + step * step * count * share, total


@T.jit
def welford(x: T.Tensor((3, 1000), T.float16)):
    y = T.empty((3, 1000))
    with T.Kernel(1, threads=256):
        tile, zeros, ones = (T.alloc_fragment((3, 1000)) for _ in range(3))
        mean, squares, count = (T.alloc_fragment((3,)) for _ in range(3))
        T.copy(x, tile)
        T.clear(zeros)
        T.fill(ones, 1)
        T.reduce((tile, zeros, ones), (mean, squares, count), merge)
        for i, j in T.Parallel(3, 1000):
            y[i, j] = (tile[i, j] - mean[i]) * T.rsqrt(squares[i] / count[i])
    return y
