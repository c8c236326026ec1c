# Loops whose accesses want different layouts of one tile.
# case shared: rows=32 columns=64,33 dtype=float16,float32 | M=70 N=90
# case fragments: rows=32,24 columns=64,24
# case reversed_rows:
import wavetile.language as T


@T.jit
def shared(x, rows, columns, dtype):
    M, N = T.dynamic("M, N")
    x: T.Tensor((M, N), dtype)
    y = T.empty((N, M), dtype)
    with T.Kernel(T.ceildiv(N, columns), T.ceildiv(M, rows), threads=128) as (bx, by):
        s = T.alloc_shared((rows, columns), dtype)
        T.copy(x[by * rows, bx * columns], s)
        for j, i in T.Parallel(columns, rows):
            y[bx * columns + j, by * rows + i] = s[i, j]
    return y


@T.jit
def fragments(x, z, rows, columns):
    x: T.Tensor((rows, columns), T.float32)
    z: T.Tensor((columns, rows), T.float32)
    y = T.empty((columns, rows), T.float32)
    with T.Kernel(1, threads=128):
        f = T.alloc_fragment((rows, columns), T.float32)
        g = T.alloc_fragment((columns, rows), T.float32)
        T.copy(x, f)
        T.copy(z, g)
        for i, j in T.Parallel(rows, columns):
            g[j, i] += f[i, j] * 16
        T.copy(g, y)
    return y


@T.jit
def reversed_rows(x):
    x: T.Tensor((16, 48), T.int32)
    y = T.empty((16, 48), T.int32)
    with T.Kernel(1, threads=128):
        f = T.alloc_fragment((16, 48), T.int32)
        g = T.alloc_fragment((16, 48), T.int32)
        T.copy(x, f)
        for i, j in T.Parallel(16, 48):
            g[i, j] = f[i, j] * 16 + f[15 - i, (j + 5) % 48]
        T.copy(g, y)
    return y
