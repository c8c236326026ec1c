"""Attention and its gradients, without the matrix of scores ever being in memory.

Tensors are (batch, tokens, heads, head size). Sequences of different lengths are packed into a batch of one,
and `q_offsets` and `k_offsets` say where each starts.
"""

import wavetile.language as T
from wavetile.kernels import online
from wavetile.kernels.online import LOG2_E, ROWS, checked_scale
from wavetile.kernels.pointwise import for_each
from wavetile.kernels.tiling import (
    MOST_SEGMENTS,
    RDNA,
    SHARED_BYTES,
    WARPGROUPS,
    WAVE,
    find_segment,
    fit,
    put,
    space,
)

SPACE = space(block_m=[64, 128, 256], block_n=[32, 64, 128], threads=[4 * WAVE, 8 * WAVE])


def grid(tensor, offsets, size):
    """The tiles of a tensor's tokens, its heads and its batch."""
    batch, tokens, heads, _ = tensor.shape
    return (
        (T.ceildiv(tokens, size) if offsets is None else tokens // size + offsets.shape[0] - 1),
        heads,
        batch,
    )


def locate(offsets, block, size):
    """The packed sequence that a workgroup works on, and its first token there."""
    if offsets is None:
        return None, block * size
    sequence, tile = find_segment(offsets, offsets.shape[0] - 1, block, size)
    return sequence, T.max(tile, 0) * size


def sequence_of(tensor, offsets, sequence, batch):
    """A sequence's length, and functions that load and store its tokens.

    A tile is tokens by head size, or has one number for each token, as `lse` does. Past the sequence's end, a
    `ragged` load gives zeros, and another gives the next sequence's tokens.
    """
    start = 0 if offsets is None else offsets[sequence]
    length = tensor.shape[1] if offsets is None else offsets[sequence + 1] - start

    def region(source, first, head, tile):
        tokens = slice(start + first, start + first + tile.shape[0])
        return source[batch, head, tokens] if len(tile.shape) == 1 else source[batch, tokens, head, :]

    def each(tile, first, head, body):
        if len(tile.shape) == 1:
            for i in T.Parallel(tile.shape[0]):
                body((i,), (batch, head, start + first + i), first + i < length)
        else:
            for i, j in T.Parallel(*tile.shape):
                body((i, j), (batch, start + first + i, head, j), first + i < length)

    def load(source, first, head, tile, ragged=False):
        def body(in_tile, at, inside):
            tile[in_tile] = T.if_then_else(inside, source[at], 0)

        if ragged:
            each(tile, first, head, body)
        else:
            T.copy(region(source, first, head, tile), tile)
        return tile

    def store(tile, target, first, head):
        def body(in_tile, at, inside):
            if inside:
                put(target, tile[in_tile], *at)

        if offsets is None and isinstance(target, T.Tensor):
            T.copy(tile, region(target, first, head, tile))
        else:
            each(tile, first, head, body)

    return length, load, store


def walk(span, is_needed, length, offsets, n, repeats, stages, step):
    """Takes `repeats` steps for each `n` tokens of a span. Only packed sequences have ragged tiles."""
    start, end = span
    # The grid of packed sequences has some workgroups to spare.
    end, whole = (end, None) if offsets is None else (T.Select(is_needed, end, 0), length // n * repeats)
    online.walk(start // n * repeats, T.ceildiv(end, n) * repeats, whole, stages, step)


def mask(q_length, k_length, causal, window, lead=None):
    """Whether a query sees a key, and the ranges that a tile of each needs of the other.

    Query `i` lines up with key `i + lead`, and by default the last with the last.
    """
    assert window is None or (causal and window > 0), "a `window` is positive, and needs `causal`"
    # The largest integer often stands for no window, and would overflow.
    window = window and min(window, 1 << 30)
    is_covered, lead = lead is None, k_length - q_length if lead is None else lead

    def sees(query, key):
        # For a query of the sequence, the usual causal mask covers the end of the keys.
        last = query + lead if is_covered else T.min(query + lead, k_length - 1)
        seen = key <= last if causal else key < k_length
        return seen if window is None else seen & (key > query + lead - window)

    def keys(first, count):
        start = 0 if window is None else T.max(0, first + lead - window + 1)
        return start, T.min(k_length, first + count + lead) if causal else k_length

    def queries(first, count):
        end = q_length if window is None else T.min(q_length, first + count - 1 - lead + window)
        return T.max(0, first - lead) if causal else 0, end

    return sees, keys, queries


def check(q, k, q_offsets, k_offsets):
    assert q.shape[2] % k.shape[2] == 0, (
        f"{q.shape[2]} query heads cannot share {k.shape[2]} key heads evenly"
    )
    assert (q_offsets is None) == (k_offsets is None), "`q_offsets` and `k_offsets` go together"
    if q_offsets is not None:
        assert q_offsets.shape[0] <= MOST_SEGMENTS + 1, "there can be at most 65,536 packed sequences"


def attend(
    q, k, v, o, lse, scale, q_offsets=None, k_offsets=None, causal=False, window=None, lead=None, score=None,
    block_m=None, block_n=None, threads=None, stages=2,
):  # fmt: skip
    """Launches attention. `o` and `lse` are tensors or epilogues.

    `score(product, batch, head, query, key)` replaces each product of a query and a key, before `scale`.
    """
    (_, S, H, D), (_, L, _, V), dtype = q.shape, v.shape, q.dtype
    row_bytes = max(D, V) * T.dtype(dtype).bytes
    m = fit(S, 64 if row_bytes > 256 or (RDNA and row_bytes > 128) else 128, 64)
    # With small heads the softmax takes longer than the products, and a third warpgroup hides more of it.
    m = block_m or (192 if WARPGROUPS and row_bytes <= 128 and q_offsets is None and not threads else m)
    most = min(128, 32768 // row_bytes) if WARPGROUPS else min(64, (8192 if RDNA else 16384) // row_bytes)
    n = block_n or fit(L, max(16, most // 16 * 16))
    keep = T.alloc_shared if WARPGROUPS or (RDNA and row_bytes > 256) else T.alloc_fragment
    threads = threads or WAVE * (m // 16 if WAVE == 32 else 4)
    tiles, heads, batches = grid(q, q_offsets, m)
    with T.Kernel(tiles, heads, batches, threads=threads) as (bx, head, batch):
        # The longest rows of a causal mask go first.
        sequence, first = locate(q_offsets, tiles - 1 - bx if causal else bx, m)
        q_length, load_q, store = sequence_of(q, q_offsets, sequence, batch)
        k_length, load_k, _ = sequence_of(k, k_offsets, sequence, batch)
        sees, keys, _ = mask(q_length, k_length, causal, window, lead)
        q_tile, state = load_q(q, first, head, keep((m, D), dtype)), online.begin(m, V)

        def step(tile, ragged):
            scores, key = T.alloc_fragment((m, n), T.float32), tile * n
            k_tile = load_k(k, key, head // (H // k.shape[2]), T.alloc_shared((n, D), dtype))
            T.gemm(q_tile, k_tile, scores, transpose_B=True, policy=ROWS, clear_accum=True)
            for i, j in T.Parallel(m, n):
                value = score(scores[i, j], batch, head, first + i, key + j) if score else scores[i, j]
                scores[i, j] = T.Select(sees(first + i, key + j), value, -T.infinity(T.float32))
            weights = online.weigh(state, scores, scale, dtype)
            v_tile = load_k(v, key, head // (H // v.shape[2]), T.alloc_shared((n, V), dtype), ragged)
            T.gemm(weights, v_tile, state[0], policy=ROWS)

        walk(keys(first, m), first < q_length, k_length, k_offsets, n, 1, stages, step)
        means, logarithms = online.end(state)
        store(means, o, first, head)
        if lse is not None:
            store(logarithms, lse, first, head)


@T.autotune(configs=SPACE)
@T.jit
def attention(
    q, k, v, q_offsets=None, k_offsets=None, causal=False, window=None, scale=None, dtype=T.float16,
    block_m=None, block_n=None, threads=None, stages=2,
):  # fmt: skip
    """`softmax(scale * q @ k.T) @ v`, and the logarithm of each softmax's sum, as (batch, heads, tokens).

    A query sees at most `window` keys. One that sees none gives zeros.
    """
    (S, L), (H, G, D, V) = T.dynamic("S, L"), T.const("H, G, D, V")
    B = T.dynamic("B") if q_offsets is None else 1
    q: T.Tensor((B, S, H, D), dtype)
    k: T.Tensor((B, L, G, D), dtype)
    v: T.Tensor((B, L, G, V), dtype)
    if q_offsets is not None:
        q_offsets: T.Tensor((T.dynamic("sequences") + 1,), T.int32)
    if k_offsets is not None:
        k_offsets: T.Tensor((T.dynamic("sequences") + 1,), T.int32)
    check(q, k, q_offsets, k_offsets)
    o, lse = T.empty((B, S, H, V), dtype), T.empty((B, H, S), T.float32)
    attend(
        q, k, v, o, lse, checked_scale(scale, D), q_offsets, k_offsets, causal, window,
        block_m=block_m, block_n=block_n, threads=threads, stages=stages,
    )  # fmt: skip
    return o, lse


@T.autotune(configs=space(block_m=[64, 128], block_n=[16, 32, 64], threads=[4 * WAVE, 8 * WAVE]))
@T.jit
def attention_backward(
    q, k, v, o, lse, do, q_offsets=None, k_offsets=None, causal=False, window=None, scale=None,
    dtype=T.float16, deterministic=False, block_m=None, block_n=None, threads=None, stages=None,
):  # fmt: skip
    """The gradients of `q`, `k` and `v`, from the results of `attention` and the gradient `do` of its output.

    One kernel sums over queries. Where atomic additions are fast, it also adds its keys' share to `dq`.
    Otherwise, or if `deterministic`, another kernel sums over keys.
    """
    (S, L), (H, G, D, V) = T.dynamic("S, L"), T.const("H, G, D, V")
    B = T.dynamic("B") if q_offsets is None else 1
    q: T.Tensor((B, S, H, D), dtype)
    k: T.Tensor((B, L, G, D), dtype)
    v: T.Tensor((B, L, G, V), dtype)
    o: T.Tensor((B, S, H, V), dtype)
    lse: T.Tensor((B, H, S), T.float32)
    do: T.Tensor((B, S, H, V), dtype)
    if q_offsets is not None:
        q_offsets: T.Tensor((T.dynamic("sequences") + 1,), T.int32)
    if k_offsets is not None:
        k_offsets: T.Tensor((T.dynamic("sequences") + 1,), T.int32)
    check(q, k, q_offsets, k_offsets)
    dq, dk, dv = T.empty(q.shape, dtype), T.empty(k.shape, dtype), T.empty(v.shape, dtype)
    # The sum of `o * do` over each row, and `lse` in base 2. Their rows start at multiples of 16 bytes.
    delta, shifts = [T.empty((B, H, T.ceildiv(S, 4) * 4), T.float32) for _ in range(2)]
    scale, row_bytes = checked_scale(scale, D), max(D, V) * T.dtype(dtype).bytes
    # A workgroup keeps `m` tokens of one side, and walks the other side `n` at a time.
    m = block_m or (128 if row_bytes <= (256 if WARPGROUPS else 0 if RDNA else 128) else 64)
    adds = WARPGROUPS and not deterministic and q_offsets is None and row_bytes <= 256 and D % 64 == 0
    # Each of two warpgroups takes 64 rows or 64 columns of what is added.
    n = (
        block_n
        or (128 if adds and row_bytes <= 128 else None)
        or 16 * max(1, min(4, (1024 if WARPGROUPS else 256 if RDNA else 512) // row_bytes))
    )
    threads = threads or WAVE * (m // 16 if WAVE == 32 else 4)
    keep = T.alloc_shared if SHARED_BYTES >= 2 * (m + 2 * n) * row_bytes and WAVE == 32 else T.alloc_fragment
    stages = stages or (3 if WARPGROUPS and row_bytes <= 256 and not adds else 2)
    dq_sums = T.empty(q.shape, T.float32) if adds else None

    tiles, heads, batches = grid(q, q_offsets, m)
    with T.Kernel(tiles, heads, batches, threads=threads) as (bx, head, batch):
        sequence, first = locate(q_offsets, tiles - 1 - bx if causal else bx, m)
        q_length, load_q, store = sequence_of(q, q_offsets, sequence, batch)
        k_length, load_k, _ = sequence_of(k, k_offsets, sequence, batch)
        sees, keys, _ = mask(q_length, k_length, causal, window)
        do_tile = load_q(do, first, head, (T.alloc_fragment if adds else keep)((m, V), dtype))
        products = load_q(o, first, head, T.alloc_fragment((m, V), T.float32))
        acc, mean = T.alloc_fragment((m, D), T.float32), T.alloc_fragment((m,), T.float32)
        for i, j in T.Parallel(m, V):
            products[i, j] *= do_tile[i, j]
        T.reduce_sum(products, mean, dim=1)
        store(mean, delta, first, head)
        shift = load_q(lse, first, head, T.alloc_fragment((m,), T.float32))
        for i in T.Parallel(m):
            shift[i] *= LOG2_E
        store(shift, shifts, first, head)
        T.clear(acc)

        def over_keys(tile, ragged):
            scores, slopes = T.alloc_fragment((m, n), T.float32), T.alloc_fragment((m, n), T.float32)
            ds, key, group = T.alloc_fragment((m, n), dtype), tile * n, head // (H // G)
            k_tile = load_k(k, key, group, T.alloc_shared((n, D), dtype), ragged)
            v_tile = load_k(v, key, group, T.alloc_shared((n, V), dtype), ragged)
            T.gemm(q_tile, k_tile, scores, transpose_B=True, policy=ROWS, clear_accum=True)
            T.gemm(do_tile, v_tile, slopes, transpose_B=True, policy=ROWS, clear_accum=True)
            for i, j in T.Parallel(m, n):
                weight = T.exp2(scores[i, j] * (scale * LOG2_E) - shift[i])
                ds[i, j] = T.Select(sees(first + i, key + j), weight, 0.0) * (slopes[i, j] - mean[i])
            T.gemm(ds, k_tile, acc, policy=ROWS)

        if not adds:
            q_tile = load_q(q, first, head, keep((m, D), dtype))
            walk(keys(first, m), first < q_length, k_length, k_offsets, n, 1, stages, over_keys)
            for i, j in T.Parallel(m, D):
                acc[i, j] *= scale
        store(acc, dq_sums if adds else dq, first, head)

    # Here the scores are transposed, so that they are again the left operand of each product.
    with T.Kernel(*grid(k, k_offsets, m), threads=threads) as (bx, group, batch):
        sequence, first = locate(k_offsets, bx, m)
        q_length, load_q, _ = sequence_of(q, q_offsets, sequence, batch)
        k_length, load_k, store = sequence_of(k, k_offsets, sequence, batch)
        sees, _, queries = mask(q_length, k_length, causal, window)
        k_tile = load_k(k, first, group, keep((m, D), dtype))
        v_tile = load_k(v, first, group, keep((m, V), dtype))
        dk_acc, dv_acc = T.alloc_fragment((m, D), T.float32), T.alloc_fragment((m, V), T.float32)
        T.clear(dk_acc)
        T.clear(dv_acc)
        sharing = H // G

        def over_queries(step, ragged):
            scores, slopes = T.alloc_fragment((m, n), T.float32), T.alloc_fragment((m, n), T.float32)
            weights, ds = T.alloc_fragment((m, n), dtype), T.alloc_fragment((m, n), dtype)
            # Queries past the end load as zeros, and so add nothing.
            query, head = step // sharing * n, group * sharing + step % sharing
            q_tile = load_q(q, query, head, T.alloc_shared((n, D), dtype), ragged)
            do_tile = load_q(do, query, head, T.alloc_shared((n, V), dtype), ragged)
            shift = load_q(shifts, query, head, T.alloc_shared((n,), T.float32), ragged)
            mean = load_q(delta, query, head, T.alloc_shared((n,), T.float32), ragged)
            T.gemm(k_tile, q_tile, scores, transpose_B=True, policy=ROWS, clear_accum=True)
            T.gemm(v_tile, do_tile, slopes, transpose_B=True, policy=ROWS, clear_accum=True)
            # This loop needs only the first product, so it can run while the second is made.
            for i, j in T.Parallel(m, n):
                weight = T.exp2(scores[i, j] * (scale * LOG2_E) - shift[j])
                scores[i, j] = T.Select(sees(query + j, first + i), weight, 0.0) if causal or adds else weight
            for i, j in T.Parallel(m, n):
                weights[i, j], ds[i, j] = scores[i, j], scores[i, j] * (slopes[i, j] - mean[j])
            if adds:
                shown, share = T.alloc_shared((m, n), dtype), T.alloc_fragment((n, D), T.float32)
                T.copy(ds, shown)
                T.gemm(shown, k_tile, share, transpose_A=True, clear_accum=True)
            T.gemm(weights, do_tile, dv_acc, policy=ROWS)
            T.gemm(ds, q_tile, dk_acc, policy=ROWS)
            if adds:
                T.atomic_add(dq_sums[batch, query : query + n, head, :], share)

        walk(queries(first, m), first < k_length, q_length, q_offsets, n, sharing, stages, over_queries)
        for i, j in T.Parallel(m, D):
            dk_acc[i, j] *= scale
        store(dk_acc, dk, first, group)
        store(dv_acc, dv, first, group)
    if adds:
        sums, rounded = dq_sums.reshape(B * S, H * D), dq.reshape(B * S, H * D)
        for_each(B * S, H * D, 256, 8, lambda i, j: put(rounded, sums[i, j] * scale, i, j))
    return dq, dk, dv
