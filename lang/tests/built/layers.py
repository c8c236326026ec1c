import wavetile.language as T


@T.jit
def _linear(x, w, bias, tile: int = 32):
    M = T.dynamic("M")
    N, K = T.const("N, K")
    x: T.Tensor((M, K), T.float16)
    w: T.Tensor((N, K), T.float16)
    bias: T.Tensor((N,), T.float32)
    y = T.empty((M, N), T.float16)
    with T.Kernel(T.ceildiv(N, tile), T.ceildiv(M, tile)) as (bx, by):
        xs = T.alloc_shared((tile, tile), T.float16)
        ws = T.alloc_shared((tile, tile), T.float16)
        acc = T.alloc_fragment((tile, tile), T.float32)
        for k in T.Pipelined(T.ceildiv(K, tile), num_stages=2):
            T.copy(x[by * tile, k * tile], xs)
            T.copy(w[bx * tile : (bx + 1) * tile, k * tile : (k + 1) * tile], ws)
            T.gemm(xs, ws, acc, transpose_B=True, clear_accum=k == 0)
        for i, j in T.Parallel(tile, tile):
            acc[i, j] += bias[bx * tile + j]
        T.copy(acc, y[by * tile, bx * tile])
    return y


@T.jit(out_idx=[-1])
def _adder(tile):
    n = T.dynamic("n")

    @T.prim_func
    def add(a: T.Tensor((n,)), b: T.Tensor((n,)), c: T.Tensor((n,))):
        with T.Kernel(T.ceildiv(n, tile)) as bx:
            for i in T.Parallel(tile):
                c[bx * tile + i] = a[bx * tile + i] + b[bx * tile + i]

    return add


# One kernel serves every layer, and the casts and the sum of two biases are weights.
@T.program
def stack(x, weights: T.Params):
    x: T.Tensor((T.dynamic("rows"), weights.config["hidden_size"]), T.float16)
    for n in range(2):
        w = T.io.prefetch(weights[f"layer.{n}.weight"])
        bias = _adder(64)(weights[f"layer.{n}.bias"], weights["layer.2.bias"])
        x = _linear(x, w.astype(T.float16), bias)
        T.io.release(w)
    return x
