# Row statistics that go back into their rows.
# tolerance: 1e-5
# targets: all
# case softmax: N=100,512 | M=13
# case layer_norm: N=384,77 | M=9
import wavetile.language as T


@T.jit
def softmax(x, rows=4, block=128):
    M, N = T.dynamic("M"), T.const("N")
    x: T.Tensor((M, N), T.float32)
    y = T.empty((M, N), T.float32)
    with T.Kernel(T.ceildiv(M, rows), threads=128) as bx:
        tile = T.alloc_fragment((rows, block), T.float32)
        peak = T.alloc_fragment((rows,), T.float32)
        before = T.alloc_fragment((rows,), T.float32)
        total = T.alloc_fragment((rows,), T.float32)
        T.fill(peak, -T.infinity(T.float32))
        T.clear(total)
        for k in T.Pipelined(T.ceildiv(N, block), num_stages=2):
            T.copy(x[bx * rows, k * block], tile)
            for i, j in T.Parallel(rows, block):
                tile[i, j] = T.if_then_else(k * block + j < N, tile[i, j], -T.infinity(T.float32))
            T.copy(peak, before)
            T.reduce_max(tile, peak, dim=1, clear=False)
            for i, j in T.Parallel(rows, block):
                tile[i, j] = T.exp(tile[i, j] - peak[i])
            for i in T.Parallel(rows):
                total[i] *= T.exp(before[i] - peak[i])
            T.reduce_sum(tile, total, dim=1, clear=False)
        for k in T.serial(T.ceildiv(N, block)):
            for i, j in T.Parallel(rows, block):
                y[bx * rows + i, k * block + j] = T.exp(x[bx * rows + i, k * block + j] - peak[i]) / total[i]
    return y


@T.jit
def layer_norm(x, scale, rows=4):
    M, N = T.dynamic("M"), T.const("N")
    x: T.Tensor((M, N), T.float16)
    scale: T.Tensor((N,), T.float32)
    y = T.empty((M, N), T.float32)
    with T.Kernel(T.ceildiv(M, rows), threads=256) as bx:
        tile = T.alloc_fragment((rows, N), T.float32)
        squares = T.alloc_fragment((rows, N), T.float32)
        total = T.alloc_fragment((rows,), T.float32)
        T.copy(x[bx * rows, 0], tile)
        T.reduce_sum(tile, total, dim=1)
        for i, j in T.Parallel(rows, N):
            tile[i, j] -= total[i] / N
            squares[i, j] = tile[i, j] * tile[i, j]
        T.reduce_sum(squares, total, dim=1)
        for i, j in T.Parallel(rows, N):
            tile[i, j] *= T.rsqrt(total[i] / N + 1e-5) * scale[j]
        T.copy(tile, y[bx * rows, 0])
    return y
