# Inclusive scans along each dimension, both ways.
# targets: all
# case cumsum: space=shared,fragment dim=0,1 reverse=False,True
# case cumsum: rows=1,5 columns=300,3 dtype=int32
# case cumsum: rows=1 columns=1500 threads=96,256 reverse=False,True
# case cumsum: rows=130 columns=7 dim=0 dtype=float16,int64 threads=32,192
# case extreme: kind=cummax,cummin reverse=False,True
# case accumulator: dim=0,1 reverse=False,True
import wavetile.language as T


@T.jit
def cumsum(x, rows=12, columns=40, dim=1, reverse=False, space="fragment", dtype="float32", threads=128):
    x: T.Tensor((rows, columns), dtype)
    y = T.empty((rows, columns), dtype)
    with T.Kernel(1, threads=threads):
        tile = (T.alloc_shared if space == "shared" else T.alloc_fragment)((rows, columns), dtype)
        T.copy(x, tile)
        T.cumsum(tile, dim=dim, reverse=reverse)
        T.copy(tile, y)
    return y


@T.jit
def extreme(x: T.Tensor((3, 700)), kind, reverse):
    """NaNs are ignored, and stay only where there is nothing else yet."""
    y = T.empty((3, 700))
    with T.Kernel(1, threads=256):
        tile = T.alloc_fragment((3, 700))
        for i, j in T.Parallel(3, 700):
            slope = (j if reverse == (kind == "cummin") else -j) // 8
            tile[i, j] = T.if_then_else(
                x[i, j] > 5 or j < 3 or j > 400 + 150 * i, T.float32("nan"), x[i, j] + slope
            )
        getattr(T, kind)(tile, y, dim=1, reverse=reverse)
    return y


@T.jit
def accumulator(a: T.Tensor((80, 16), T.float16), dim, reverse):
    y = T.empty((80, 80))
    with T.Kernel(1, threads=256):
        s, acc = T.alloc_shared((80, 16), T.float16), T.alloc_fragment((80, 80))
        T.copy(a, s)
        T.gemm(s, s, acc, transpose_B=True, clear_accum=True)
        T.cumsum(acc, dim=dim, reverse=reverse)
        T.copy(acc, y)
    return y
