"""Kernels whose tiles need more shared memory than a GPU has."""

# case chained: D=512 block=64 | S=150
# case chained: D=512 block=192 | S=200
# case chained: D=544 block=32 | S=70
# case held: D=256 block=32 | S=130
# case held: D=384 block=192 | S=200
# case gathered: | S=100
# case staged: | M=200
# case scaled: K=1024
# case reused: | M=70
# case histogram: dtype=int32,float32 | N=3
# case shuffled: | R=3 C=2 | R=31 C=5
# case overwritten: | N=2
# case computed: dtype=float16,int8 | N=2
# case in_scopes:
# case pooled:
# case beside_spilled: | N=70
# case derived:
# case mirrored:
# case crowded: depth=512,128 | K=600
# case taking_turns: | K=150
# range of_a: 126 128
# range of_b: 126 128
# range index: -3 120
import wavetile.language as T


@T.jit
def chained(q, kv, D, block):
    """One tile is the B of two GEMMs, along its rows and along its columns."""
    S = T.dynamic("S")
    q: T.Tensor((60, D), T.float16)
    kv: T.Tensor((S, D), T.float16)
    o = T.empty((60, D), T.float32)
    with T.Kernel(1, threads=256):
        qs, kvs = T.alloc_shared((64, D), T.float16), T.alloc_shared((block, D), T.float16)
        s, p = T.alloc_fragment((64, block), T.float32), T.alloc_fragment((64, block), T.float16)
        acc = T.alloc_fragment((64, D), T.float32)
        T.copy(q[0:64, :256], qs[:, :256])
        T.copy(q[0:64, 256:], qs[:, 256:])
        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(S, block), num_stages=2):
            T.copy(kv[k * block, 0], kvs)
            T.gemm(qs, kvs, s, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(64, block):
                p[i, j] = T.cast(s[i, j], T.int32) % 5
            T.gemm(p, kvs, acc)
        T.copy(acc, o[0, 0])
    return o


@T.jit
def held(q, k, D, block):
    S = T.dynamic("S")
    q: T.Tensor((128, D), T.float16)
    k: T.Tensor((S, D), T.float16)
    o = T.empty((128, S), T.float32)
    with T.Kernel(1, threads=256):
        qs, ks = T.alloc_shared((128, D), T.float16), T.alloc_shared((block, D), T.float16)
        s = T.alloc_fragment((128, block), T.float32)
        T.copy(q, qs)
        for n in T.Pipelined(T.ceildiv(S, block), num_stages=2):
            T.copy(k[n * block, 0], ks)
            T.gemm(qs, ks, s, transpose_B=True, clear_accum=True)
            T.copy(s, o[0, n * block])
    return o


@T.jit
def gathered(a, table, index):
    S = T.dynamic("S")
    a: T.Tensor((1000, 16), T.float16)
    table: T.Tensor((S, 1000), T.float16)
    index: T.Tensor((128,), T.int32)
    o, sums = T.empty((16, 128), T.float32), T.empty((128,), T.float32)
    with T.Kernel(2, threads=256) as b:
        rows, xs = T.alloc_fragment((64,), T.int32), T.alloc_shared((1000, 16), T.float16)
        picked = T.alloc_shared((64, 1000), T.float16)
        acc, total = T.alloc_fragment((16, 64), T.float32), T.alloc_fragment((64,), T.float32)
        T.copy(index[b * 64], rows)
        T.copy(a, xs)
        for i, j in T.Parallel(64, 1000):
            if rows[i] >= 0:
                picked[i, j] = table[rows[i], j]
            else:
                picked[i, j] = 1
        T.gemm(xs, picked, acc, transpose_A=True, transpose_B=True, clear_accum=True)
        T.copy(acc, o[0, b * 64])
        T.reduce_sum(picked[:, 8:72], total, dim=1)
        T.copy(total, sums[b * 64])
    return o, sums


@T.jit
def staged(a, b):
    M = T.dynamic("M")
    a: T.Tensor((M, 32), T.float16)
    b: T.Tensor((32, 250), T.float16)
    c = T.empty((M, 250), T.float32)
    with T.Kernel(T.ceildiv(M, 128), threads=256) as m:
        xs, ws = T.alloc_shared((128, 32), T.float16), T.alloc_shared((32, 256), T.float16)
        acc, out = T.alloc_fragment((128, 256), T.float32), T.alloc_shared((128, 256), T.float32)
        T.copy(a[m * 128, 0], xs)
        T.copy(b[0, 0], ws)
        T.gemm(xs, ws, acc, clear_accum=True)
        T.copy(acc, out)
        T.copy(out, c[m * 128, 0])
    return c


@T.jit
def reused(x):
    """The fragment changes before the tile that it filled is read, and the tile is read out of order."""
    M = T.dynamic("M")
    x: T.Tensor((M, 300), T.float32)
    y = T.empty((M, 300), T.float32)
    with T.Kernel(T.ceildiv(M, 64), threads=256) as m:
        f, s = T.alloc_fragment((64, 300), T.float32), T.alloc_shared((64, 300), T.float32)
        T.copy(x[m * 64, 0], f)
        T.copy(f, s)
        for i, j in T.Parallel(64, 300):
            f[i, j] *= 3
        for i, j in T.Parallel(64, 300):
            y[m * 64 + i, j] = f[i, j] + s[63 - i, 299 - j]
    return y


@T.jit
def histogram(x, dtype):
    N = T.dynamic("N")
    x: T.Tensor((N, 500), T.int32)
    y = T.empty((N, 61000), dtype)
    with T.Kernel(N, threads=128) as n:
        bins = T.alloc_shared((61000,), dtype)
        T.clear(bins)
        for i in T.Parallel(500):
            T.atomic_add(bins[(x[n, i] * 4001 + i % 3) % 61000], 1)
        T.copy(bins, y[n, :])
    return y


@T.jit
def shuffled(x):
    """Threads meet in a branch, through a few elements of a large tile."""
    R, C = T.dynamic("R, C")
    x: T.Tensor((2, R, C, 128), T.int32)
    y = T.empty((2, R, C, 100), T.int32)
    with T.Kernel(C, R, 2, threads=128) as (c, r, b):
        s = T.alloc_shared((128, 500), T.int32)
        t = T.get_thread_binding()
        if t < 100:
            s[t, c] = x[b, r, c, t] + r
            y[b, r, c, t] = s[99 - t, c] * 10 + b
    return y


@T.jit
def overwritten(x):
    """The tensor changes after it is copied, so it cannot be read again."""
    N = T.dynamic("N")
    x: T.Tensor((N, 250, 256), T.int32)
    with T.Kernel(N, threads=256) as n:
        s = T.alloc_shared((250, 256), T.int32)
        T.copy(x[n, :, :], s)
        for i, j in T.Parallel(250, 256):
            x[n, i, j] = s[249 - i, j] + 1


@T.jit
def computed(a, b, dtype):
    """The operands of a GEMM are changed in place, so they are spilled."""
    N = T.dynamic("N")
    a: T.Tensor((N, 32, 1024), dtype)
    b: T.Tensor((1024, 120), dtype)
    sums = T.float32 if dtype == "float16" else T.int32
    c = T.empty((N, 32, 120), sums)
    with T.Kernel(N, threads=256) as n:
        xs, ws = T.alloc_shared((32, 1024), dtype), T.alloc_shared((1024, 120), dtype)
        acc = T.alloc_fragment((32, 120), sums)
        T.copy(a[n, :, :], xs)
        T.copy(b, ws)
        for i in T.Parallel(32):
            xs[i, i * 3] = 2
        for j in T.Parallel(120):
            ws[j * 5, j] += 1
        T.gemm(xs, ws, acc, clear_accum=True)
        T.copy(acc, c[n, :, :])
    return c


@T.jit
def scaled(a, b, of_a, of_b, K):
    a: T.Tensor((32, K), T.float8_e4m3fn)
    b: T.Tensor((256, K), T.float8_e4m3fn)
    of_a: T.Tensor((32, K // 32), T.uint8)
    of_b: T.Tensor((256, K // 32), T.uint8)
    c = T.empty((32, 256), T.float32)
    with T.Kernel(1, threads=256):
        tiles = [T.alloc_shared(x.shape, x.dtype) for x in (a, b, of_a, of_b)]
        acc = T.alloc_fragment((32, 256), T.float32)
        for x, tile in zip((a, b, of_a, of_b), tiles):
            T.copy(x, tile)
        T.clear(acc)
        T.gemm(tiles[0], tiles[1], acc, transpose_B=True, scale_A=tiles[2], scale_B=tiles[3])
        T.copy(acc, c)
    return c


@T.jit
def in_scopes(x):
    x: T.Tensor((8, 32), T.int32)
    y = T.empty((8, 32), T.int32)
    with T.Kernel(1, threads=256), T.scope(32) as group:
        s = T.alloc_shared((32, 240), T.int32)
        for i in T.Parallel(32):
            s[i, 7] = x[group, i]
        for i in T.Parallel(32):
            y[group, i] = s[31 - i, 7]
    return y


@T.jit
def pooled(x):
    x: T.Tensor((64,), T.int32)
    y = T.empty((64,), T.int32)
    with T.Kernel(1, threads=64):
        pool = T.Pool()
        first, second = pool.alloc((64, 500), T.int32), pool.alloc((64, 500), T.int32)
        T.copy(x, first[:, 3])
        for i in T.Parallel(64):
            second[i, i] = first[63 - i, 3]
        for i in T.Parallel(64):
            y[i] = second[(i + 5) % 64, (i + 5) % 64] * 8 + first[i, 3]
    return y


@T.jit
def crowded(a, b, count, depth):
    """The accumulator fills the registers of so few threads."""
    K = T.dynamic("K")
    a: T.Tensor((128, K), T.float16)
    b: T.Tensor((K, 200), T.float16)
    count: T.Tensor((1,), T.int32)
    c = T.empty((128, 200), T.float32)
    with T.Kernel(1, threads=128):
        xs, ws = T.alloc_shared((128, depth), T.float16), T.alloc_shared((depth, 256), T.float16)
        acc = T.alloc_fragment((128, 256), T.float32)
        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, depth), num_stages=3):
            T.copy(a[0, k * depth], xs)
            T.copy(b[k * depth, 0], ws)
            T.gemm(xs, ws, acc)
        T.copy(acc, c[0, 0])
        T.atomic_add(count[0], 1)
    return c


@T.jit
def taking_turns(a, b):
    """Each iteration is done with one pair of tiles before it fills the other."""
    K = T.dynamic("K")
    a: T.Tensor((2, 64, K), T.float16)
    b: T.Tensor((2, 192, K), T.float16)
    c = T.empty((64, 192), T.float32)
    with T.Kernel(1, threads=256):
        acc = T.alloc_fragment((64, 192), T.float32)
        pairs = [[T.alloc_shared((rows, 128), T.float16) for rows in (64, 192)] for _ in (0, 1)]
        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, 128), num_stages=2):
            for n, (xs, ws) in enumerate(pairs):
                T.copy(a[n, 0, k * 128], xs)
                T.copy(b[n, 0, k * 128], ws)
                T.gemm(xs, ws, acc, transpose_B=True)
        T.copy(acc, c)
    return c


@T.jit
def beside_spilled(x):
    """Two tiles that stay take turns in the same memory, as a workgroup goes through the grid."""
    N = T.dynamic("N")
    x: T.Tensor((N, 128), T.int32)
    y = T.empty((N, 128), T.int32)
    with T.Kernel(N, threads=128) as n:
        first, large, last = [T.alloc_shared((128, columns), T.int32) for columns in (100, 500, 100)]
        t = T.get_thread_binding()
        first[t, 3] = x[n, t]
        large[t, n] = first[127 - t, 3] + n
        last[t, 3] = large[(t + 70) % 128, n] * 2
        y[n, t] = last[t ^ 65, 3]
    return y


@T.jit
def derived(g, k, w):
    """One loop computes two tiles from others."""
    g: T.Tensor((64, 250), T.float32)
    k: T.Tensor((64, 250), T.float16)
    w: T.Tensor((32, 250), T.float16)
    c, y = T.empty((32, 64), T.float32), T.empty((64, 250), T.float32)
    with T.Kernel(1, threads=256):
        gs, squares = T.alloc_shared((64, 256), T.float32), T.alloc_shared((64, 256), T.float32)
        ks, weighted = T.alloc_shared((64, 256), T.float16), T.alloc_shared((64, 256), T.float16)
        ws, acc = T.alloc_shared((32, 256), T.float16), T.alloc_fragment((32, 64), T.float32)
        T.copy(g[0, 0], gs)
        T.copy(k[0, 0], ks)
        for i, j in T.Parallel(64, 256):
            squares[i, j] = gs[i, j] * gs[i, j] + 1
            weighted[i, j] = ks[i, j] * squares[i, j]
        T.copy(w[0, 0], ws)
        T.gemm(ws, weighted, acc, transpose_B=True, clear_accum=True)
        T.copy(acc, c)
        T.copy(squares, y[0, 0])
    return c, y


@T.jit
def mirrored(x, index):
    """The script has no shared tile, but a scope reaches the workgroup's fragment through one."""
    x: T.Tensor((120, 500), T.float32)
    index: T.Tensor((512,), T.int32)
    y = T.empty((512,), T.float32)
    with T.Kernel(1, threads=512):
        f = T.alloc_fragment((120, 500), T.float32)
        T.copy(x, f)
        with T.scope(64) as group:
            for i in T.Parallel(64):
                y[group * 64 + i] = f[index[group * 64 + i] % 120, i * 7 + group]
    return y
