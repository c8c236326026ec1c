"""Attention and its gradients, without the matrix of scores ever being in memory.

Tensors are (batch, tokens, heads, head size). Sequences of different lengths are packed into a batch of one,
and `q_offsets` and `k_offsets` say where each starts.
"""

import wavetile.language as T
from wavetile.kernels import large_scores, online
from wavetile.kernels.online import LOG2_E, ROWS, checked_scale
from wavetile.kernels.pointwise import for_each
from wavetile.kernels.sequences import (
    MOST_SEGMENTS,
    SWEEPERS,
    check_offsets,
    fill_outside,
    grid,
    locate,
    mask,
    sequence_of,
    walk,
    zero_outside,
)
from wavetile.kernels.tiling import RDNA, SHARED_BYTES, WARPGROUPS, WAVE, check_single, fit, put, space

SPACE = space(block_m=[64, 128, 256], block_n=[32, 64, 128], threads=[4 * WAVE, 8 * WAVE])


def check(q, k, q_offsets, k_offsets):
    check_single(q.dtype)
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
    fused = online.can_fuse(scale, dtype)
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
            weights = online.weigh(state, scores, scale, dtype, fused)
            v_tile = load_k(v, key, head // (H // v.shape[2]), T.alloc_shared((n, V), dtype), ragged)
            T.gemm(weights, v_tile, state[0], policy=ROWS)

        walk(keys(first, m), first < q_length, k_length, k_offsets, n, 1, stages, step)
        means, logarithms = online.end(state, scale, fused)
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
    if q_offsets is not None:
        with T.Kernel(SWEEPERS, threads=256) as block:
            check_offsets(block, q_offsets, S)
            check_offsets(block, k_offsets, L)
            zero_outside(block, q_offsets, o)
            fill_outside(block, q_offsets, S, H, lambda i, h: put(lse, -T.infinity(T.float32), 0, h, i))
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
    is_roomy = dtype != T.float32 and row_bytes <= (256 if WARPGROUPS else 0 if RDNA else 128)
    m = block_m or (128 if is_roomy else 64)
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
    if q_offsets is not None:
        with T.Kernel(SWEEPERS, threads=256) as block:
            check_offsets(block, q_offsets, S)
            check_offsets(block, k_offsets, L)
            for offsets, gradient in [(q_offsets, dq), (k_offsets, dk), (k_offsets, dv)]:
                zero_outside(block, offsets, gradient)

    tiles, heads, batches = grid(q, q_offsets, m)
    with T.Kernel(tiles, heads, batches, threads=threads) as (bx, head, batch):
        sequence, first = locate(q_offsets, tiles - 1 - bx if causal else bx, m)
        q_length, load_q, store = sequence_of(q, q_offsets, sequence, batch)
        k_length, load_k, _ = sequence_of(k, k_offsets, sequence, batch)
        sees, keys, _ = mask(q_length, k_length, causal, window)
        do_tile = load_q(do, first, head, (T.alloc_fragment if adds else keep)((m, V), dtype))
        products = load_q(o, first, head, T.alloc_fragment((m, V), T.float32))
        mean = (products * do_tile).sum(1)
        store(mean, delta, first, head)
        shift = load_q(lse, first, head, T.alloc_fragment((m,), T.float32))
        # An infinite shift gives a query no weights, which leaves it to `large_scores`.
        shift[:] = T.where(large_scores.is_large(shift, dtype), T.infinity(T.float32), shift * LOG2_E)
        store(shift, shifts, first, head)
        acc = T.zeros((m, D))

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
            acc *= scale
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
        dk_acc *= scale
        store(dk_acc, dk, first, group)
        store(dv_acc, dv, first, group)
    if adds:
        sums, rounded = dq_sums.reshape(B * S, H * D), dq.reshape(B * S, H * D)
        for_each(B * S, H * D, 256, 8, lambda i, j: put(rounded, sums[i, j] * scale, i, j))
    large_scores.add_gradients(
        (q, k, v, lse, do), (dq, dk, dv), (q_offsets, k_offsets), causal, window, scale
    )
    return dq, dk, dv
