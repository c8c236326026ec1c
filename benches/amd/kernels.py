# The kernels of benches/peers/triton_kernels.py, as plain upper-level scripts.
import wavetile.language as T


@T.jit
def vector_add(x, y, n, BLOCK, threads):
    x: T.Tensor((n,), T.float32)
    y: T.Tensor((n,), T.float32)
    out = T.empty((n,), T.float32)
    with T.Kernel(T.ceildiv(n, BLOCK), threads=threads) as bx:
        for i in T.Parallel(BLOCK):
            out[bx * BLOCK + i] = x[bx * BLOCK + i] + y[bx * BLOCK + i]
    return out


@T.jit
def softmax(x, rows, cols, threads):
    x: T.Tensor((rows, cols), T.float32)
    out = T.empty((rows, cols), T.float32)
    with T.Kernel(rows, threads=threads) as r:
        row = T.alloc_fragment((1, cols), T.float32)
        peak = T.alloc_fragment((1,), T.float32)
        total = T.alloc_fragment((1,), T.float32)
        T.copy(x[r, 0], row)
        T.reduce_max(row, peak, dim=1)
        for i, j in T.Parallel(1, cols):
            row[i, j] = T.exp(row[i, j] - peak[i])
        T.reduce_sum(row, total, dim=1)
        for i, j in T.Parallel(1, cols):
            out[r, j] = row[i, j] * (1.0 / total[i])
    return out


@T.jit
def rms_norm(x, weight, eps: T.float32, rows, cols, threads):
    x: T.Tensor((rows, cols), T.float16)
    weight: T.Tensor((cols,), T.float16)
    out = T.empty((rows, cols), T.float16)
    with T.Kernel(rows, threads=threads) as r:
        row = T.alloc_fragment((1, cols), T.float32)
        squares = T.alloc_fragment((1, cols), T.float32)
        total = T.alloc_fragment((1,), T.float32)
        T.copy(x[r, 0], row)
        for i, j in T.Parallel(1, cols):
            squares[i, j] = row[i, j] * row[i, j]
        T.reduce_sum(squares, total, dim=1)
        for i, j in T.Parallel(1, cols):
            out[r, j] = row[i, j] * T.rsqrt(total[i] / cols + eps) * weight[j]
    return out


@T.jit
def gemm(a, b, M, N, K, BM, BN, BK, TRANSPOSE_B, threads, stages=2):
    a: T.Tensor((M, K), T.float16)
    b: T.Tensor((N, K) if TRANSPOSE_B else (K, N), T.float16)
    c = T.empty((M, N), T.float16)
    with T.Kernel(T.ceildiv(N, BN), T.ceildiv(M, BM), threads=threads) as (bx, by):
        left = T.alloc_shared((BM, BK), T.float16)
        right = T.alloc_shared((BN, BK) if TRANSPOSE_B else (BK, BN), T.float16)
        acc = T.alloc_fragment((BM, BN), T.float32)
        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, BK), num_stages=stages):
            T.copy(a[by * BM, k * BK], left)
            T.copy(b[bx * BN, k * BK] if TRANSPOSE_B else b[k * BK, bx * BN], right)
            T.gemm(left, right, acc, transpose_B=TRANSPOSE_B)
        T.copy(acc, c[by * BM, bx * BN])
    return c


@T.jit
def attention(q, k, v, scale: T.float32, heads, seq, BM, BN, D, threads):
    q: T.Tensor((heads, seq, D), T.float16)
    k: T.Tensor((heads, seq, D), T.float16)
    v: T.Tensor((heads, seq, D), T.float16)
    out = T.empty((heads, seq, D), T.float16)
    with T.Kernel(T.ceildiv(seq, BM), heads, threads=threads) as (bx, head):
        queries = T.alloc_shared((BM, D), T.float16)
        keys = T.alloc_shared((BN, D), T.float16)
        values = T.alloc_shared((BN, D), T.float16)
        scores = T.alloc_fragment((BM, BN), T.float32)
        weights = T.alloc_fragment((BM, BN), T.float16)
        acc = T.alloc_fragment((BM, D), T.float32)
        peak = T.alloc_fragment((BM,), T.float32)
        decay = T.alloc_fragment((BM,), T.float32)
        total = T.alloc_fragment((BM,), T.float32)
        factor = scale * 1.44269504
        T.copy(q[head, bx * BM, 0], queries)
        T.clear(acc)
        T.clear(total)
        T.fill(peak, -T.infinity(T.float32))
        for n in T.Pipelined(T.ceildiv((bx + 1) * BM, BN), num_stages=2):
            T.copy(k[head, n * BN, 0], keys)
            T.copy(v[head, n * BN, 0], values)
            for i, j in T.Parallel(BM, BN):
                scores[i, j] = T.if_then_else(bx * BM + i >= n * BN + j, 0, -T.infinity(T.float32))
            T.gemm(queries, keys, scores, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
            T.copy(peak, decay)
            T.reduce_max(scores, peak, dim=1, clear=False)
            for i in T.Parallel(BM):
                decay[i] = T.exp2((decay[i] - peak[i]) * factor)
                total[i] *= decay[i]
            for i, j in T.Parallel(BM, BN):
                scores[i, j] = T.exp2(scores[i, j] * factor - peak[i] * factor)
            T.reduce_sum(scores, total, dim=1, clear=False)
            T.copy(scores, weights)
            for i, j in T.Parallel(BM, D):
                acc[i, j] *= decay[i]
            T.gemm(weights, values, acc, policy=T.GemmWarpPolicy.FullRow)
        for i, j in T.Parallel(BM, D):
            out[head, bx * BM + i, j] = acc[i, j] * (1.0 / total[i])
    return out
