# The kernels that `run.py` times. None names a vendor's instruction, but for the choice of fp8's fast sums.
import wavetile.language as T

# log₂ of the normal distribution's tail. With this polynomial, a finite number's GELU is off by under 1e-6.
GELU_TAIL = [-0.00048748945, 0.0071934243, -0.052129313, -0.45962253, -1.1509812, -1.0000052]


@T.jit
def gemm(x, w, dtype="bfloat16", block_m=128, block_n=256, block_k=64, stages=3, threads=256, dispatch=None):
    M, N, K = T.const("M, N, K")
    x: T.Tensor((M, K), dtype)
    w: T.Tensor((N, K), dtype)
    y = T.empty((M, N), T.bfloat16)
    with T.Kernel(T.ceildiv(N, block_n), T.ceildiv(M, block_m), threads=threads) as (bx, by):
        xs = T.alloc_shared((block_m, block_k), dtype)
        ws = T.alloc_shared((block_n, block_k), dtype)
        acc = T.alloc_fragment((block_m, block_n), T.float32)
        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, block_k), num_stages=stages):
            T.copy(x[by * block_m, k * block_k], xs)
            T.copy(w[bx * block_n, k * block_k], ws)
            T.gemm(xs, ws, acc, transpose_B=True, dispatch=dispatch)
        T.copy(acc, y[by * block_m, bx * block_n])
    return y


@T.jit
def split_gemm(
    x,
    w,
    dtype="bfloat16",
    parts=4,
    block_m=128,
    block_n=128,
    block_k=64,
    stages=4,
    threads=256,
    dispatch=None,
):
    """For too few tiles to fill the GPU: workgroups take parts of K, and a second kernel adds up."""
    M, N, K = T.const("M, N, K")
    x: T.Tensor((M, K), dtype)
    w: T.Tensor((N, K), dtype)
    y = T.empty((M, N), T.bfloat16)
    partial = T.alloc_global((parts, M, N), T.float32)
    iterations = T.ceildiv(K, parts * block_k)
    with T.Kernel(T.ceildiv(N, block_n), T.ceildiv(M, block_m), parts, threads=threads) as (bx, by, part):
        xs = T.alloc_shared((block_m, block_k), dtype)
        ws = T.alloc_shared((block_n, block_k), dtype)
        acc = T.alloc_fragment((block_m, block_n), T.float32)
        T.clear(acc)
        for k in T.Pipelined(iterations, num_stages=stages):
            T.copy(x[by * block_m, (part * iterations + k) * block_k], xs)
            T.copy(w[bx * block_n, (part * iterations + k) * block_k], ws)
            T.gemm(xs, ws, acc, transpose_B=True, dispatch=dispatch)
        T.copy(acc, partial[part, by * block_m, bx * block_n])
    with T.Kernel(T.ceildiv(N, 1024), M, threads=256) as (bx, row):
        total = T.alloc_fragment((1024,), T.float32)
        T.clear(total)
        for part in T.unroll(parts):
            for j in T.Parallel(1024):
                total[j] += partial[part, row, bx * 1024 + j]
        T.copy(total, y[row, bx * 1024])
    return y


@T.jit
def gemm_gelu(x, w, bias, form="erf", block_m=128, block_n=256, block_k=64, stages=3, threads=256):
    M, N, K = T.const("M, N, K")
    x: T.Tensor((M, K), T.bfloat16)
    w: T.Tensor((N, K), T.bfloat16)
    bias: T.Tensor((N,), T.bfloat16)
    y = T.empty((M, N), T.bfloat16)
    with T.Kernel(T.ceildiv(N, block_n), T.ceildiv(M, block_m), threads=threads) as (bx, by):
        xs = T.alloc_shared((block_m, block_k), T.bfloat16)
        ws = T.alloc_shared((block_n, block_k), T.bfloat16)
        shift = T.alloc_fragment((block_n,), T.bfloat16)
        acc = T.alloc_fragment((block_m, block_n), T.float32)
        T.copy(bias[bx * block_n], shift)
        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, block_k), num_stages=stages):
            T.copy(x[by * block_m, k * block_k], xs)
            T.copy(w[bx * block_n, k * block_k], ws)
            T.gemm(xs, ws, acc, transpose_B=True)
        for i, j in T.Parallel(block_m, block_n):
            z = acc[i, j] + shift[j]
            if form == "tanh":
                acc[i, j] = z * T.sigmoid(z * (1.5957691 + 0.07135482 * (z * z)))
            elif form == "fit":
                exponent = GELU_TAIL[0]
                for coefficient in GELU_TAIL[1:]:
                    exponent = exponent * T.abs(z) + coefficient
                acc[i, j] = T.max(z, 0) - T.abs(z) * T.exp2(exponent)
            else:
                acc[i, j] = z * (0.5 + 0.5 * T.erf(z * 0.70710678))
        T.copy(acc, y[by * block_m, bx * block_n])
    return y


@T.jit
def swiglu(x, gate, up, block_m=128, block_n=128, block_k=64, stages=3, threads=256):
    M, N, K = T.const("M, N, K")
    x: T.Tensor((M, K), T.bfloat16)
    gate: T.Tensor((N, K), T.bfloat16)
    up: T.Tensor((N, K), T.bfloat16)
    y = T.empty((M, N), T.bfloat16)
    with T.Kernel(T.ceildiv(N, block_n), T.ceildiv(M, block_m), threads=threads) as (bx, by):
        xs = T.alloc_shared((block_m, block_k), T.bfloat16)
        gates = T.alloc_shared((block_n, block_k), T.bfloat16)
        ups = T.alloc_shared((block_n, block_k), T.bfloat16)
        gated = T.alloc_fragment((block_m, block_n), T.float32)
        acc = T.alloc_fragment((block_m, block_n), T.float32)
        T.clear(gated)
        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, block_k), num_stages=stages):
            T.copy(x[by * block_m, k * block_k], xs)
            T.copy(gate[bx * block_n, k * block_k], gates)
            T.copy(up[bx * block_n, k * block_k], ups)
            T.gemm(xs, gates, gated, transpose_B=True)
            T.gemm(xs, ups, acc, transpose_B=True)
        for i, j in T.Parallel(block_m, block_n):
            acc[i, j] *= gated[i, j] * T.sigmoid(gated[i, j])
        T.copy(acc, y[by * block_m, bx * block_n])
    return y


@T.jit
def attention(q, k, v, causal=False, block_m=128, block_n=128, stages=2, threads=256):
    H, S, D = T.const("H, S, D")
    q: T.Tensor((H, S, D), T.bfloat16)
    k: T.Tensor((H, S, D), T.bfloat16)
    v: T.Tensor((H, S, D), T.bfloat16)
    o = T.empty((H, S, D), T.bfloat16)
    scale = D**-0.5 * 1.44269504
    with T.Kernel(T.ceildiv(S, block_m), H, threads=threads) as (bx, head):
        qs = T.alloc_shared((block_m, D), T.bfloat16)
        ks = T.alloc_shared((block_n, D), T.bfloat16)
        vs = T.alloc_shared((block_n, D), T.bfloat16)
        scores = T.alloc_fragment((block_m, block_n), T.float32)
        weights = T.alloc_fragment((block_m, block_n), T.bfloat16)
        acc = T.alloc_fragment((block_m, D), T.float32)
        peak = T.alloc_fragment((block_m,), T.float32)
        shrink = T.alloc_fragment((block_m,), T.float32)
        total = T.alloc_fragment((block_m,), T.float32)
        T.copy(q[head, bx * block_m, 0], qs)
        T.clear(acc)
        T.clear(total)
        T.fill(peak, -T.infinity(T.float32))
        end = T.min(S, (bx + 1) * block_m) if causal else S
        for n in T.Pipelined(T.ceildiv(end, block_n), num_stages=stages):
            T.copy(k[head, n * block_n, 0], ks)
            T.gemm(qs, ks, scores, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(block_m, block_n):
                seen = n * block_n + j <= (bx * block_m + i if causal else S - 1)
                scores[i, j] = T.if_then_else(seen, scores[i, j], -T.infinity(T.float32))
            T.copy(peak, shrink)
            T.reduce_max(scores, peak, dim=1, clear=False)
            for i in T.Parallel(block_m):
                shrink[i] = T.exp2((shrink[i] - peak[i]) * scale)
                total[i] *= shrink[i]
            for i, j in T.Parallel(block_m, block_n):
                scores[i, j] = T.exp2(scores[i, j] * scale + peak[i] * -scale)
            T.reduce_sum(scores, total, dim=1, clear=False)
            T.copy(scores, weights)
            for i, j in T.Parallel(block_m, D):
                acc[i, j] *= shrink[i]
            T.copy(v[head, n * block_n, 0], vs)
            T.gemm(weights, vs, acc)
        for i, j in T.Parallel(block_m, D):
            acc[i, j] *= T.reciprocal(total[i])
        T.copy(acc, o[head, bx * block_m, 0])
    return o


@T.jit
def softmax(x, rows=1, threads=256):
    M, N = T.const("M, N")
    x: T.Tensor((M, N), T.bfloat16)
    y = T.empty((M, N), T.bfloat16)
    with T.Kernel(T.ceildiv(M, rows), threads=threads) as bx:
        tile = T.alloc_fragment((rows, N), T.float32)
        peak = T.alloc_fragment((rows,), T.float32)
        total = T.alloc_fragment((rows,), T.float32)
        T.copy(x[bx * rows, 0], tile)
        T.reduce_max(tile, peak, dim=1)
        for i, j in T.Parallel(rows, N):
            tile[i, j] = T.exp(tile[i, j] - peak[i])
        T.reduce_sum(tile, total, dim=1)
        for i, j in T.Parallel(rows, N):
            y[bx * rows + i, j] = tile[i, j] * T.reciprocal(total[i])
    return y


@T.jit
def norm(x, scale, shift, centre=False, rows=1, threads=256):
    """RMSNorm, or with `centre` layer norm."""
    M, N = T.const("M, N")
    x: T.Tensor((M, N), T.bfloat16)
    scale: T.Tensor((N,), T.bfloat16)
    shift: T.Tensor((N,), T.bfloat16)
    y = T.empty((M, N), T.bfloat16)
    with T.Kernel(T.ceildiv(M, rows), threads=threads) as bx:
        tile = T.alloc_fragment((rows, N), T.float32)
        squares = T.alloc_fragment((rows, N), T.float32)
        total = T.alloc_fragment((rows,), T.float32)
        T.copy(x[bx * rows, 0], tile)
        if centre:
            T.reduce_sum(tile, total, dim=1)
            for i, j in T.Parallel(rows, N):
                tile[i, j] -= total[i] * (1 / N)
        for i, j in T.Parallel(rows, N):
            squares[i, j] = tile[i, j] * tile[i, j]
        T.reduce_sum(squares, total, dim=1)
        for i, j in T.Parallel(rows, N):
            scaled = tile[i, j] * T.rsqrt(total[i] * (1 / N) + 1e-5) * scale[j]
            y[bx * rows + i, j] = scaled + shift[j] if centre else scaled
    return y
