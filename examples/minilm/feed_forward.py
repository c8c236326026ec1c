"""The feed-forward block of a BERT layer: linear, GELU, linear, residual, layer norm."""

import wavetile.language as T


@T.jit
def linear(
    x, w, bias, out_dtype, gelu: bool = False, block_m: int = 64, block_n: int = 128, block_k: int = 64
):
    M = T.dynamic("M")
    N, K = T.const("N, K")
    x: T.Tensor((M, K), T.float16)
    w: T.Tensor((N, K), T.float16)
    bias: T.Tensor((N,), T.float32)
    y = T.empty((M, N), out_dtype)
    with T.Kernel(T.ceildiv(N, block_n), T.ceildiv(M, block_m), threads=256) as (bx, by):
        xs = T.alloc_shared((block_m, block_k), T.float16)
        ws = T.alloc_shared((block_n, block_k), T.float16)
        acc = T.alloc_fragment((block_m, block_n), T.float32)
        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, block_k), num_stages=3):
            T.copy(x[by * block_m, k * block_k], xs)
            T.copy(w[bx * block_n, k * block_k], ws)
            T.gemm(xs, ws, acc, transpose_B=True)
        for i, j in T.Parallel(block_m, block_n):
            value = acc[i, j] + bias[bx * block_n + j]
            acc[i, j] = 0.5 * value * (1 + T.erf(value * 0.5**0.5)) if gelu else value
        T.copy(acc, y[by * block_m, bx * block_n])
    return y


@T.jit
def add_norm(x, residual, scale, shift, epsilon, rows: int = 4):
    M, N = T.dynamic("M"), T.const("N")
    x: T.Tensor((M, N), T.float32)
    residual: T.Tensor((M, N), T.float16)
    scale: T.Tensor((N,), T.float32)
    shift: T.Tensor((N,), T.float32)
    y = T.empty((M, N), T.float32)
    with T.Kernel(T.ceildiv(M, rows), threads=128) as bx:
        tile = T.alloc_fragment((rows, N), T.float32)
        squares = T.alloc_fragment((rows, N), T.float32)
        total = T.alloc_fragment((rows,), T.float32)
        for i, j in T.Parallel(rows, N):
            tile[i, j] = x[bx * rows + i, j] + residual[bx * rows + i, j]
        T.reduce_sum(tile, total, dim=1)
        for i, j in T.Parallel(rows, N):
            tile[i, j] -= total[i] / N
            squares[i, j] = tile[i, j] * tile[i, j]
        T.reduce_sum(squares, total, dim=1)
        for i, j in T.Parallel(rows, N):
            tile[i, j] = tile[i, j] * T.rsqrt(total[i] / N + epsilon) * scale[j] + shift[j]
        T.copy(tile, y[bx * rows, 0])
    return y


@T.program
def feed_forward(x, weights: T.Params, layer: int = 0):
    x: T.Tensor((T.dynamic("M"), weights.config["hidden_size"]), T.float16)

    def weight(name):
        return weights[f"encoder.layer.{layer}.{name}"]

    # The checkpoint is float32. A cast of a weight is itself a weight, so it is computed once.
    up = T.io.prefetch(weight("intermediate.dense.weight").astype(T.float16))
    down = T.io.prefetch(weight("output.dense.weight").astype(T.float16))
    hidden = linear(x, up, weight("intermediate.dense.bias"), T.float16, gelu=True)
    T.io.release(up)
    projected = linear(hidden, down, weight("output.dense.bias"), T.float32)
    T.io.release(down)
    scale, shift = weight("output.LayerNorm.weight"), weight("output.LayerNorm.bias")
    return add_norm(projected, x, scale, shift, weights.config["layer_norm_eps"])
