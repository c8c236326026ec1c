# Inclusive scans along each dimension, both ways.
# targets: all
# case cumsum: space=shared,fragment dim=0,1 reverse=False,True
# case cumsum: rows=1,5 columns=300,3 dtype=int32
import wavetile.language as T


@T.jit
def cumsum(x, rows=12, columns=40, dim=1, reverse=False, space="fragment", dtype="float32"):
    x: T.Tensor((rows, columns), dtype)
    y = T.empty((rows, columns), dtype)
    with T.Kernel(1, threads=128):
        tile = (T.alloc_shared if space == "shared" else T.alloc_fragment)((rows, columns), dtype)
        T.copy(x, tile)
        T.cumsum(tile, dim=dim, reverse=reverse)
        T.copy(tile, y)
    return y
