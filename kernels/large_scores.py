"""The gradients of attention for queries whose scores are large.

The backward pass finds a weight as `exp(score - lse)`, which is only as precise as `lse` is in `float32`. So
it leaves out the queries with a large one, and two more kernels take their softmax afresh. Both compute a
score with the same instructions, so that it has the same bits. With no such query, each reads a few numbers
and ends.
"""

import wavetile.language as T
from wavetile.kernels import online
from wavetile.kernels.sequences import grid, locate, mask, sequence_of
from wavetile.kernels.tiling import WAVE, fit

# The tokens of a workgroup. They are many, so that few workgroups are launched for nothing.
SPAN = 512


def is_large(lse, dtype):
    """Whether the rounding of `lse` would show in weights of this type."""
    limit = {T.float32: 2.0**6, T.float16: 2.0**12}.get(dtype, 2.0**14)
    return (T.abs(lse) >= limit) & (lse > -T.infinity(T.float32))


def is_any(count, test):
    """Whether `test(i)` holds for an `i` under `count`."""
    marks, most = T.alloc_fragment((SPAN,), T.int32), T.alloc_fragment((1,), T.int32)
    T.clear(marks)
    for iteration in T.serial(T.ceildiv(count, SPAN)):
        for i in T.Parallel(SPAN):
            marks[i] |= T.int32((iteration * SPAN + i < count) & test(iteration * SPAN + i))
    T.reduce_max(marks, most, dim=0)
    return most[0] != 0


def add_gradients(given, gradients, offsets, causal, window, scale):
    """Launches what adds those queries' shares to `dq`, `dk` and `dv`."""
    (q, k, v, lse, do), (dq, dk, dv), (q_offsets, k_offsets) = given, gradients, offsets
    (B, S, H, D), (_, _, G, V), dtype = q.shape, v.shape, q.dtype
    n, sharing = fit(8192 // fit(max(D, V) * T.dtype(dtype).bytes, 8192), 32, 8), H // G
    spans = grid(q, q_offsets, SPAN)[0]
    flags = T.empty((B, H, spans), T.int32)
    # For each query: its largest score, one over the sum of its weights, and the weighted mean of its slopes.
    statistics = [T.empty((B, H, S), T.float32) for _ in range(3)]

    def products(sides, tiles, query, key, head):
        """Fills the tiles of `q`, `k`, `do` and `v`. Gives the masked scores, and the slopes `do @ v.T`."""
        (load_q, load_k, sees, q_length, k_length), (q_tile, k_tile, do_tile, v_tile) = sides, tiles
        scores, slopes = T.alloc_fragment((n, n), T.float32), T.alloc_fragment((n, n), T.float32)
        for left, right, a, b, c in [(q, k, q_tile, k_tile, scores), (do, v, do_tile, v_tile, slopes)]:
            load_q(left, query, head, a, True)
            load_k(right, key, head // sharing, b, True)
            T.gemm(a, b, c, transpose_B=True, clear_accum=True)
        for i, j in T.Parallel(n, n):
            is_seen = sees(query + i, key + j) & (query + i < q_length) & (key + j < k_length)
            scores[i, j] = T.Select(is_seen, scores[i, j], -T.infinity(T.float32))
        return scores, slopes

    def shares(scores, slopes, peak, inverse, mean):
        """The weights, and the gradients of the scores."""
        weights, ds = T.alloc_shared((n, n), dtype), T.alloc_shared((n, n), dtype)
        for i, j in T.Parallel(n, n):
            weight = online.ratio(scores[i, j], peak[i], scale) * inverse[i]
            weights[i, j], ds[i, j] = weight, weight * (slopes[i, j] - mean[i])
        return weights, ds

    def add(acc, factor, load, store, gradient, first, head):
        before = load(gradient, first, head, T.alloc_fragment(acc.shape, T.float32), True)
        acc[:] = acc * factor + before
        store(acc, gradient, first, head)

    with T.Kernel(spans, H, B, threads=4 * WAVE) as (bx, head, batch):
        sequence, first = locate(q_offsets, bx, SPAN)
        q_length, load_q, store = sequence_of(q, q_offsets, sequence, batch)
        k_length, load_k, _ = sequence_of(k, k_offsets, sequence, batch)
        sees, keys, _ = mask(q_length, k_length, causal, window)
        sides = load_q, load_k, sees, q_length, k_length
        tiles = [T.alloc_shared((n, size), dtype) for size in (D, D, V, V)]
        span = load_q(lse, first, head, T.alloc_fragment((SPAN,), T.float32), True)
        is_needed = is_any(SPAN, lambda i: is_large(span[i], dtype))
        for _ in T.Parallel(1):
            flags[batch, head, bx] = T.int32(is_needed)
        for tile in T.serial(T.Select(is_needed, T.ceildiv(T.min(q_length - first, SPAN), n), 0)):
            query = first + tile * n
            start, end = keys(query, n)
            peak, total, mean = T.full(n, online.FLOOR), T.zeros(n), T.zeros(n)
            for step in T.serial(start // n, T.ceildiv(end, n)):
                scores, slopes = products(sides, tiles, query, step * n, head)
                before = peak.copy()
                T.reduce_max(scores, peak, dim=1, clear=False)
                shrink, weights = (
                    online.ratio(before, peak, scale),
                    online.ratio(scores, peak[:, None], scale),
                )
                total[:] = total * shrink + weights.sum(1)
                mean[:] = mean * shrink + (slopes * weights).sum(1)
            own = load_q(lse, query, head, T.alloc_fragment((n,), T.float32), True)
            mean[:] = T.where(is_large(own, dtype), mean / total, 0.0)
            total[:] = T.where(is_large(own, dtype), 1 / total, 0.0)
            for statistic, tensor in zip([peak, total, mean], statistics):
                store(statistic, tensor, query, head)
            acc = T.alloc_fragment((n, D), T.float32)
            T.clear(acc)
            for step in T.serial(start // n, T.ceildiv(end, n)):
                scores, slopes = products(sides, tiles, query, step * n, head)
                T.gemm(shares(scores, slopes, peak, total, mean)[1], tiles[1], acc)
            add(acc, scale, load_q, store, dq, query, head)

    with T.Kernel(*grid(k, k_offsets, SPAN), threads=4 * WAVE) as (bx, group, batch):
        sequence, first = locate(k_offsets, bx, SPAN)
        q_length, load_q, _ = sequence_of(q, q_offsets, sequence, batch)
        k_length, load_k, store = sequence_of(k, k_offsets, sequence, batch)
        sees, _, queries = mask(q_length, k_length, causal, window)
        sides = load_q, load_k, sees, q_length, k_length
        tiles = [T.alloc_shared((n, size), dtype) for size in (D, D, V, V)]
        first_span, count = (
            0 if q_offsets is None else q_offsets[sequence] // SPAN + sequence,
            T.ceildiv(q_length, SPAN),
        )

        def is_flagged(span, member):
            return flags[batch, group * sharing + member, first_span + span] != 0

        is_needed = is_any(count * sharing, lambda i: is_flagged(i // sharing, i % sharing))
        for tile in T.serial(T.Select(is_needed, T.ceildiv(T.min(k_length - first, SPAN), n), 0)):
            key = first + tile * n
            start, end = queries(key, n)
            dk_acc, dv_acc = T.alloc_fragment((n, D), T.float32), T.alloc_fragment((n, V), T.float32)
            T.clear(dk_acc)
            T.clear(dv_acc)
            for step in T.serial(start // n * sharing, T.ceildiv(end, n) * sharing):
                query, head = step // sharing * n, group * sharing + step % sharing
                if is_flagged(query // SPAN, step % sharing):
                    scores, slopes = products(sides, tiles, query, key, head)
                    kept = [
                        load_q(x, query, head, T.alloc_fragment((n,), T.float32), True) for x in statistics
                    ]
                    weights, ds = shares(scores, slopes, *kept)
                    T.gemm(weights, tiles[2], dv_acc, transpose_A=True)
                    T.gemm(ds, tiles[0], dk_acc, transpose_A=True)
            add(dk_acc, scale, load_k, store, dk, key, group)
            add(dv_acc, 1, load_k, store, dv, key, group)
