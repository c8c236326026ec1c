# Pipelined kernels with narrow results and more tiles than a GPU has compute units,
# so that a workgroup takes several.
# case product: | M=1 | M=200
# case product: N=4608 K=64 block_m=64 block_n=32 threads=128 | M=130
# case product: N=72,256 block_n=48,256 dtype=bfloat16 turn_b=False | M=130
# case product: dtype=float8_e4m3fn,float8_e5m2 K=272 block_k=128,256 block_n=64 stages=1 | M=130
# case product: dtype=int8 total=int32 K=160 block_k=128 block_n=64 | M=130
# case product: by_shared=True stages=1,2 | M=130
# case product: by_shared=True pooled=True | M=130
# case product: N=320 K=64 block_m=64 block_n=32 threads=128 | M=0 | M=64 | M=1100
# case product: K=64 block_m=192 block_n=256 threads=384 | M=200
# case rewritten:
# case gathered: whole=True,False stages=1,2 | M=150 R=5 | M=70 R=0
# case gathered: block_m=128 block_k=32 threads=128,256 | M=300 R=5
# case gathered: block_k=128 step=0 | M=4400 R=9
# case scattered: stages=1,2 threads=128,256 | S=0 | S=300 | S=131
# case chained: stages=1,2 threads=128,256 | S=0 | S=64 | S=200
import wavetile.language as T


@T.jit
def product(
    x,
    w,
    N=256,
    K=192,
    dtype="float16",
    total="float32",
    block_m=128,
    block_n=128,
    block_k=64,
    turn_b=True,
    by_shared=False,
    pooled=False,
    stages=2,
    threads=256,
):
    M = T.dynamic("M")
    x: T.Tensor((M, K), dtype)
    w: T.Tensor((N, K) if turn_b else (K, N), dtype)
    y = T.empty((M, N), T.float16)
    with T.Kernel(T.ceildiv(N, block_n), T.ceildiv(M, block_m), threads=threads) as (bx, by):
        xs = T.alloc_shared((block_m, block_k), dtype)
        ws = T.alloc_shared((block_n, block_k) if turn_b else (block_k, block_n), dtype)
        acc = T.alloc_fragment((block_m, block_n), total)
        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, block_k), num_stages=stages):
            T.copy(x[by * block_m, k * block_k], xs)
            T.copy(w[bx * block_n, k * block_k] if turn_b else w[k * block_k, bx * block_n], ws)
            T.gemm(xs, ws, acc, transpose_B=turn_b)
        if by_shared:
            ys = (T.Pool().alloc if pooled else T.alloc_shared)((block_m, block_n), T.float16)
            T.copy(acc, ys)
            T.copy(ys, y[by * block_m, bx * block_n])
        else:
            T.copy(acc, y[by * block_m, bx * block_n])
    return y


@T.jit
def rewritten(x: T.Tensor((3, 64, 64), T.float16), w: T.Tensor((2, 32, 64), T.float16)):
    """Each trip stores over most of what the one before stored."""
    y = T.empty((80, 2, 32), T.float16)
    with T.Kernel(2, threads=128) as b:
        xs = T.alloc_shared((64, 64), T.float16)
        ws = T.alloc_shared((32, 64), T.float16)
        acc = T.alloc_fragment((64, 32), T.float32)
        T.copy(w[b, 0, 0], ws)
        for n in T.Pipelined(3, num_stages=2):
            T.copy(x[n, 0, 0], xs)
            T.gemm(xs, ws, acc, transpose_B=True, clear_accum=True)
            T.copy(acc, y[n * 8 : n * 8 + 64, b, :])
    return y


@T.jit
def chained(q, k, v, stages=2, threads=128):
    """Attention's loop with exact arithmetic, and with more trips for later tiles."""
    S = T.dynamic("S")
    q: T.Tensor((40, S, 32), T.float16)
    k: T.Tensor((40, S, 32), T.float16)
    v: T.Tensor((40, S, 32), T.float16)
    o = T.empty((40, S, 32), T.bfloat16)
    rows = threads // 2
    with T.Kernel(T.ceildiv(S, rows), 40, threads=threads) as (bx, head):
        qs = T.alloc_shared((rows, 32), T.float16)
        ks = T.alloc_shared((32, 32), T.float16)
        vs = T.alloc_shared((32, 32), T.float16)
        scores = T.alloc_fragment((rows, 32), T.float32)
        weights = T.alloc_fragment((rows, 32), T.float16)
        acc = T.alloc_fragment((rows, 32), T.float32)
        peak = T.alloc_fragment((rows,), T.float32)
        T.copy(q[head, bx * rows, 0], qs)
        T.fill(acc, 1)
        for n in T.Pipelined(2 * bx + head % 3, num_stages=stages):
            T.copy(k[head, n * 32, 0], ks)
            T.gemm(qs, ks, scores, transpose_B=True, clear_accum=True)
            T.reduce_max(scores, peak, dim=1)
            for i, j in T.Parallel(rows, 32):
                acc[i, j] = n - acc[i, j]
            for i, j in T.Parallel(rows, 32):
                scores[i, j] = T.max(scores[i, j] - peak[i], -500)
            T.copy(scores, weights)
            T.copy(v[head, n * 32, 0], vs)
            T.gemm(weights, vs, acc)
        T.copy(acc, o[head, bx * rows, 0])
    return o


@T.jit
def gathered(x, rows, w, ends, block_m=64, block_k=64, threads=128, stages=2, whole=True, step=16):
    """Rows that a table chooses, or that lie outside. Tiles from `ends[0]` on are skipped."""
    M, R = T.dynamic("M, R")
    x: T.Tensor((R, 200), T.float16)
    rows: T.Tensor((M,), T.int32)
    w: T.Tensor((64, 200), T.float16)
    ends: T.Tensor((1,), T.int32)
    y = T.empty((M, w.shape[0]), T.float32)
    with T.Kernel(T.ceildiv(w.shape[0], 16), T.ceildiv(M, block_m), threads=threads) as (bx, by):
        xs, ws = T.alloc_shared((block_m, block_k), T.float16), T.alloc_shared((16, block_k), T.float16)
        acc = T.alloc_fragment((block_m, 16), T.float32)
        if by != ends[0] % 3:
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(200, block_k), num_stages=stages):
                for i, j in T.Parallel(block_m, block_k):
                    xs[i, j] = x[rows[by * block_m + i] + i % 3, k * block_k + j]
                if whole:
                    T.copy(w[bx * step, k * block_k], ws)
                else:
                    for i, j in T.Parallel(16, block_k):
                        ws[i, j] = w[bx * 16 + 15 - i, k * block_k + j]
                T.gemm(xs, ws, acc, transpose_B=True)
            if by % 2 == 0:
                T.copy(acc, y[by * block_m, bx * 16])
            else:
                for i, j in T.Parallel(block_m, 16):
                    y[by * block_m + i, bx * 16 + j] = -acc[i, j]
    return y


@T.jit
def scattered(a, b, shift, sums, stages=2, threads=128):
    """Attention's backward loop with exact arithmetic: several GEMMs in flight, and atomic additions."""
    S = T.dynamic("S")
    a: T.Tensor((3, 64, 64), T.float16)
    b: T.Tensor((S, 64), T.float16)
    shift: T.Tensor((S,), T.float32)
    sums: T.Tensor((S, 64), T.float32)
    y = T.empty((3, 64, 64), T.float32)
    with T.Kernel(3, threads=threads) as block:
        own, other = T.alloc_shared((64, 64), T.float16), T.alloc_shared((128, 64), T.float16)
        shown, shifts = T.alloc_shared((64, 128), T.float16), T.alloc_shared((128,), T.float32)
        scores, weights = T.alloc_fragment((64, 128), T.float32), T.alloc_fragment((64, 128), T.float16)
        acc, share = T.alloc_fragment((64, 64), T.float32), T.alloc_fragment((128, 64), T.float32)
        T.copy(a[block, 0, 0], own)
        T.clear(acc)
        for n in T.Pipelined(T.ceildiv(S, 128), num_stages=stages):
            T.copy(b[n * 128, 0], other)
            T.copy(shift[n * 128], shifts)
            T.gemm(own, other, scores, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(64, 128):
                weights[i, j] = T.min(T.max(scores[i, j] - shifts[j], -9), 9)
            T.copy(weights, shown)
            T.gemm(shown, own, share, transpose_A=True, clear_accum=True)
            T.gemm(weights, other, acc)
            T.atomic_add(sums[n * 128 : n * 128 + 128, :], share)
        T.copy(acc, y[block, 0, 0])
    return y
