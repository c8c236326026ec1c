# Flash attention: two GEMMs and an online softmax in one pipelined loop.
# tolerance: 3e-3
# targets: all
# case attention: causal=False,True | S=150
# case attention: block_m=128 D=32 threads=256 stages=1 | S=130
import wavetile.language as T


@T.jit
def attention(q, k, v, D=64, block_m=64, block_n=64, causal=True, stages=2, threads=128):
    S = T.dynamic("S")
    q: T.Tensor((S, 2, D), T.float16)
    k: T.Tensor((S, 2, D), T.float16)
    v: T.Tensor((S, 2, D), T.float16)
    o = T.empty((S, 2, D), T.float16)
    scale = D**-0.5 * 1.44269504
    with T.Kernel(T.ceildiv(S, block_m), 2, threads=threads) as (bx, head):
        qs = T.alloc_shared((block_m, D), T.float16)
        ks = T.alloc_shared((block_n, D), T.float16)
        vs = T.alloc_shared((block_n, D), T.float16)
        scores = T.alloc_fragment((block_m, block_n), T.float32)
        weights = T.alloc_fragment((block_m, block_n), T.float16)
        acc = T.alloc_fragment((block_m, D), T.float32)
        peak = T.alloc_fragment((block_m,), T.float32)
        shrink = T.alloc_fragment((block_m,), T.float32)
        total = T.alloc_fragment((block_m,), T.float32)
        T.copy(q[bx * block_m : (bx + 1) * block_m, head, :], qs)
        T.clear(acc)
        T.clear(total)
        T.fill(peak, -T.infinity(T.float32))
        end = T.min(S, (bx + 1) * block_m) if causal else S
        for n in T.Pipelined(T.ceildiv(end, block_n), num_stages=stages):
            T.copy(k[n * block_n : (n + 1) * block_n, head, :], ks)
            for i, j in T.Parallel(block_m, block_n):
                last = T.min(S - 1, bx * block_m + i) if causal else S - 1
                scores[i, j] = T.if_then_else(n * block_n + j <= last, 0, -T.infinity(T.float32))
            T.gemm(qs, ks, scores, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
            T.copy(peak, shrink)
            T.reduce_max(scores, peak, dim=1, clear=False)
            for i in T.Parallel(block_m):
                shrink[i] = T.exp2((shrink[i] - peak[i]) * scale)
                total[i] *= shrink[i]
            for i, j in T.Parallel(block_m, block_n):
                scores[i, j] = T.exp2((scores[i, j] - peak[i]) * scale)
            T.reduce_sum(scores, total, dim=1, clear=False)
            T.copy(scores, weights)
            for i, j in T.Parallel(block_m, D):
                acc[i, j] *= shrink[i]
            T.copy(v[n * block_n : (n + 1) * block_n, head, :], vs)
            T.gemm(weights, vs, acc, policy=T.GemmWarpPolicy.FullRow)
        for i, j in T.Parallel(block_m, D):
            acc[i, j] /= total[i]
        T.copy(acc, o[bx * block_m : (bx + 1) * block_m, head, :])
    return o
