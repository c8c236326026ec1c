"""Kernels with tile expressions, and the loops that they stand for. Two are also Rust examples."""

import wavetile.language as T


@T.jit
def linear(x, w, bias, block_m=128, block_n=128, block_k=64):
    M = T.dynamic("M")
    N, K = T.const("N, K")
    x: T.Tensor((M, K), T.float16)
    w: T.Tensor((N, K), T.float16)
    bias: T.Tensor((N,), T.float32)
    y = T.empty((M, N), T.float16)
    with T.Kernel(T.ceildiv(N, block_n), T.ceildiv(M, block_m), threads=256) as (bx, by):
        rows, columns = slice(by * block_m, (by + 1) * block_m), slice(bx * block_n, (bx + 1) * block_n)
        acc = T.zeros((block_m, block_n), T.float32)
        for k in T.Pipelined(T.ceildiv(K, block_k), num_stages=3):
            inner = slice(k * block_k, (k + 1) * block_k)
            acc += x[rows, inner] @ w[columns, inner].T
        y[rows, columns] = acc + bias[columns]
    return y


@T.jit
def attention(q, k, v, block_m=128, block_n=64):
    H, S = T.dynamic("H, S")
    D = T.const("D")
    q: T.Tensor((H, S, D), T.float16)
    k: T.Tensor((H, S, D), T.float16)
    v: T.Tensor((H, S, D), T.float16)
    o = T.empty((H, S, D), T.float16)
    scale = D**-0.5 * 1.442695  # with log2(e), for exp2
    with T.Kernel(T.ceildiv(S, block_m), H, threads=256) as (bx, h):
        first = bx * block_m
        queries = T.to_shared(q[h, first : first + block_m])
        rows = first + T.arange(block_m)
        top = T.full(block_m, -T.infinity(T.float32))
        total, acc = T.zeros(block_m), T.zeros((block_m, D))
        for n in T.Pipelined(T.ceildiv(first + block_m, block_n), num_stages=2):
            keys = slice(n * block_n, (n + 1) * block_n)
            is_seen = n * block_n + T.arange(block_n) <= rows[:, None]
            scores = T.where(is_seen, 0, -T.infinity(T.float32)) + queries @ k[h, keys].T
            new_top = T.maximum(top, scores.max(1))
            shrink = T.exp2((top - new_top) * scale)  # how much the earlier sums shrink
            p = T.exp2((scores - new_top[:, None]) * scale)
            top, total = new_top, total * shrink + p.sum(1)
            acc = acc * shrink[:, None] + p.astype(T.float16) @ v[h, keys]
        o[h, first : first + block_m] = acc / total[:, None]
    return o


@T.jit
def attention_by_loops(q, k, v, block_m=128, block_n=64):
    H, S = T.dynamic("H, S")
    D = T.const("D")
    q: T.Tensor((H, S, D), T.float16)
    k: T.Tensor((H, S, D), T.float16)
    v: T.Tensor((H, S, D), T.float16)
    o = T.empty((H, S, D), T.float16)
    scale = D**-0.5 * 1.442695  # with log2(e), for exp2
    with T.Kernel(T.ceildiv(S, block_m), H, threads=256) as (bx, h):
        qs = T.alloc_shared((block_m, D), T.float16)
        ks = T.alloc_shared((block_n, D), T.float16)
        vs = T.alloc_shared((block_n, D), T.float16)
        scores = T.alloc_fragment((block_m, block_n), T.float32)
        p = T.alloc_fragment((block_m, block_n), T.float16)
        acc = T.alloc_fragment((block_m, D), T.float32)
        top, old, total = (T.alloc_fragment((block_m,), T.float32) for _ in range(3))
        T.copy(q[h, bx * block_m, 0], qs)
        T.fill(top, -T.infinity(T.float32))
        T.clear(total)
        T.clear(acc)
        for n in T.Pipelined(T.ceildiv((bx + 1) * block_m, block_n), num_stages=2):
            T.copy(k[h, n * block_n, 0], ks)
            for i, j in T.Parallel(block_m, block_n):  # a query sees no later key
                scores[i, j] = T.if_then_else(n * block_n + j <= bx * block_m + i, 0, -T.infinity(T.float32))
            T.gemm(qs, ks, scores, transpose_B=True)
            T.copy(top, old)
            T.reduce_max(scores, top, dim=1, clear=False)
            for i in T.Parallel(block_m):
                old[i] = T.exp2((old[i] - top[i]) * scale)  # how much the earlier sums shrink
                total[i] *= old[i]
            for i, j in T.Parallel(block_m, block_n):
                scores[i, j] = T.exp2((scores[i, j] - top[i]) * scale)
            for i, j in T.Parallel(block_m, D):
                acc[i, j] *= old[i]
            T.reduce_sum(scores, total, dim=1, clear=False)
            T.copy(scores, p)
            T.copy(v[h, n * block_n, 0], vs)
            T.gemm(p, vs, acc)
        for i, j in T.Parallel(block_m, D):
            o[h, bx * block_m + i, j] = acc[i, j] / total[i]
    return o


@T.jit
def softmax(x, by_loops=False):
    M, N = T.dynamic("M"), T.const("N")
    x: T.Tensor((M, N), T.float16)
    y = T.empty((M, N), T.float16)
    with T.Kernel(M, threads=256) as row:
        if by_loops:
            tile, one = T.alloc_fragment((N,), T.float32), T.alloc_fragment((1,), T.float32)
            T.copy(x[row, 0], tile)
            T.reduce_max(tile, one, dim=0)
            for j in T.Parallel(N):
                tile[j] = T.exp(tile[j] - one[0])
            T.reduce_sum(tile, one, dim=0)
            for j in T.Parallel(N):
                y[row, j] = tile[j] / one[0]
        else:
            tile = x[row, :].astype(T.float32)
            powers = T.exp(tile - tile.max())
            y[row, :] = powers / powers.sum()
    return y


@T.jit
def any_softmax(x, by_loops=False):
    M, N = T.dynamic("M, N")
    x: T.Tensor((M, N), T.float16)
    y = T.empty((M, N), T.float16)
    with T.Kernel(M, threads=256) as row:
        if by_loops:
            top, total = T.alloc_reducer((1,), T.float32, op="max"), T.alloc_reducer((1,), T.float32)
            T.fill(top, -T.infinity(T.float32))
            T.clear(total)
            for j in T.Parallel(N):
                top[0] = T.max(top[0], x[row, j])
            for j in T.Parallel(N):
                total[0] += T.exp(x[row, j] - top[0])
            for j in T.Parallel(N):
                y[row, j] = T.exp(x[row, j] - top[0]) / total[0]
        else:
            powers = T.exp(x[row, :].astype(T.float32) - x[row, :].max())
            y[row, :] = powers / powers.sum()
    return y


@T.jit
def rotate(x, cos, sin, by_loops=False):
    M = T.dynamic("M")
    x: T.Tensor((M, 128), T.float16)
    cos: T.Tensor((M, 64), T.float16)
    sin: T.Tensor((M, 64), T.float16)
    y = T.empty((M, 128), T.float16)
    with T.Kernel(T.ceildiv(M, 32), threads=256) as block:
        if by_loops:
            for i, j in T.Parallel(32, 64):
                row = block * 32 + i
                a, b, c, s = x[row, 2 * j], x[row, 2 * j + 1], cos[row, j], sin[row, j]
                y[row, 2 * j], y[row, 2 * j + 1] = a * c - b * s, b * c + a * s
        else:
            rows = slice(block * 32, block * 32 + 32)
            a, b, c, s = x[rows, ::2], x[rows, 1::2], cos[rows], sin[rows]
            y[rows, ::2] = a * c - b * s
            y[rows, 1::2] = b * c + a * s
    return y
