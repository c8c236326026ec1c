"""Mixtures of experts: routing, and one product for each expert's tokens."""

import math

import wavetile.language as T
from wavetile.kernels.matmul import TILES, along, multiply, result_type
from wavetile.kernels.online import FLOOR, inverse
from wavetile.kernels.sequences import SWEEPERS, check_offsets, covered, fill_outside, find_segment, sweep
from wavetile.kernels.tiling import (
    UNITS,
    WARPGROUPS,
    WAVE,
    check_single,
    fit,
    known,
    product_depth,
    product_tile,
    put,
    space,
    wide_type,
)


@T.autotune(configs=space(rows=[4, 8, 16, 32], threads=[64, 128, 256]))
@T.jit
def top_k_routing(logits, top_k=2, normalize=True, dtype=T.float32, rows=None, threads=256):
    """The `top_k` largest softmax probabilities of each row, largest first, and their experts.

    With `normalize`, those that are chosen sum to 1. Of equal logits the first wins.
    """
    M, E = T.dynamic("M"), T.const("E")
    logits: T.Tensor((M, E), dtype)
    assert 1 <= top_k <= E, f"`top_k` must be from 1 to the {E} experts, and is {top_k}"
    check_single(dtype)
    weights, experts = T.empty((M, top_k), T.float32), T.empty((M, top_k), T.int32)
    # A row has a wave, or more where that would leave each thread over 32 logits.
    rows = rows or max(1, threads // max(fit(E // 4, WAVE, 1), fit(E // 32, threads, 1)))
    with T.Kernel(T.ceildiv(M, rows), threads=threads) as block:
        peaks = [T.alloc_fragment((rows,), T.float32) for _ in range(top_k)]
        own, total = slice(block * rows, (block + 1) * rows), T.alloc_fragment((rows,), T.float32)
        # NaN marks the experts that have been chosen. One among the logits wins, and makes the weights NaN.
        left = T.where(T.isnan(logits[own]), T.infinity(T.float32), T.float32(logits[own]))

        def choose(rank, peak):
            T.reduce_max(left, peak, dim=1)
            if rank == 0 and not normalize:
                T.reduce_sum(T.exp(left - T.max(peak[:, None], FLOOR)), total, dim=1)
            chosen = T.where(left == peak[:, None], T.arange(E), E).min(1)
            left[:] = T.where(T.arange(E) == chosen[:, None], math.nan, left)
            experts[own, rank] = chosen

        # Each choice is a pass over all the logits, so many would make long code.
        if top_k * rows * E <= 256 * threads:
            for rank, peak in zip(range(top_k), peaks):
                choose(rank, peak)
        else:
            latest = T.alloc_fragment((rows,), T.float32)
            for rank in T.serial(top_k):
                choose(rank, latest)
                for i in T.Parallel(rows):
                    for place, peak in enumerate(peaks):
                        if rank == place:
                            peak[i] = latest[i]
        for i in T.Parallel(rows):
            shares = [T.exp(peak[i] - T.max(peaks[0][i], FLOOR)) for peak in peaks]
            factor = inverse(sum(shares) if normalize else total[i])
            for rank, share in zip(range(top_k), shares):
                weights[block * rows + i, rank] = share * factor
    return weights, experts


@T.autotune(configs=space(chunk=[512, 1024, 4096], threads=[256, 512]))
@T.jit
def sort_by_expert(experts, E, chunk=1024, threads=256):
    """The places in the flattened `experts`, stably sorted, and where each of `E` experts starts.

    A negative expert is padding, whose places come first.
    """
    M, top_k = T.dynamic("M"), T.const("top_k")
    experts: T.Tensor((M, top_k), T.int32)
    flat = experts.reshape(M * top_k)
    order, offsets = T.empty((M * top_k,), T.int32), T.empty((E + 1,), T.int32)
    # The places are cut into parts. `below[e, part]` counts those of a part whose expert is under `e`.
    parts = fit(8 * UNITS // E, 32, 2)
    iterations, below = T.ceildiv(M * top_k, chunk * parts), T.empty((E + 1, parts), T.int32)

    def each_chunk(part, counts, test, then):
        for iteration in T.serial(iterations):
            first = (part * iterations + iteration) * chunk
            for i in T.Parallel(chunk):
                counts[i] = T.int32((first + i < M * top_k) & test(flat[first + i]))
            then(first)

    with T.Kernel(E + 1, parts, threads=threads) as (expert, part):
        counts, total = T.alloc_fragment((chunk,), T.int32), T.alloc_fragment((1,), T.int32)
        T.clear(total)
        each_chunk(
            part, counts, lambda e: e < expert, lambda _: T.reduce_sum(counts, total, dim=0, clear=False)
        )
        T.copy(total, below[expert, part])
    with T.Kernel(E + 1, parts, threads=threads) as (expert, part):
        counts, ranks = T.alloc_fragment((chunk,), T.int32), T.alloc_fragment((chunk,), T.int32)
        earlier, start = T.alloc_fragment((parts,), T.int32), T.alloc_fragment((1,), T.int32)
        # The last workgroups find where the last expert ends, and then place the padding.
        is_last = expert == E
        for i in T.Parallel(parts):
            earlier[i] = below[expert + T.int32((i < part) & ~is_last), i]
        T.reduce_sum(earlier, start, dim=0)
        if part == 0:
            T.copy(start, offsets[expert])
        if is_last:
            wrong = M * top_k - start[0]
            assert wrong == 0, f"there are {E} experts, and {wrong} of those in `experts` are past them"
            for i in T.Parallel(parts):
                earlier[i] = T.Select(i < part, below[0, i], 0)
            T.reduce_sum(earlier, start, dim=0)

        def place(first):
            T.cumsum(counts, ranks, dim=0)
            for i in T.Parallel(chunk):
                if counts[i] != 0:
                    order[start[0] + ranks[i] - 1] = first + i
            T.reduce_sum(counts, start, dim=0, clear=False)

        each_chunk(part, counts, lambda e: T.max(e, -1) == T.Select(is_last, -1, expert), place)
    return order, offsets


def prepare_groups(c, offsets, order):
    """Launches what checks the indices and clears the padding. Going first, it can clear no result."""
    total, N = c.shape
    with T.Kernel(SWEEPERS, threads=256) as block:
        start, end = covered(offsets, total)

        def check(index):
            row = order[start + index]
            assert (row >= 0) & (row < total), (
                f"`order[{start + index}]` is {row}, and there are {total} rows"
            )

        check_offsets(block, offsets, total)
        if order is not None:
            sweep(block, end - start, check)
        fill_outside(block, offsets, total, N, lambda p, j: put(c, 0, p if order is None else order[p], j))


@T.autotune(configs=space(**TILES))
@T.jit
def grouped_gemm(
    a, b, offsets, order=None, top_k=1, dtype=T.float16, out_dtype=None,
    block_m=None, block_n=None, block_k=None, threads=None, stages=None,
):  # fmt: skip
    """`c[p] = a[p] @ b[g].T` for each `p` from `offsets[g]` up to `offsets[g + 1]`.

    With `order`, it is `c[order[p]] = a[order[p] // top_k] @ b[g].T`, so tokens need not be moved. The rows
    of any other `p` are padding, and get zeros.
    """
    M, (G, N, K) = T.dynamic("M"), T.const("G, N, K")
    a: T.Tensor((M, K), dtype)
    b: T.Tensor((G, N, K), dtype)
    offsets: T.Tensor((G + 1,), T.int32)
    if order is not None:
        order: T.Tensor((M * top_k,), T.int32)
    assert order is not None or top_k == 1, "`top_k` needs an `order`"
    c = T.empty((M * top_k, N), out_dtype or result_type(dtype))
    m, n, threads = product_tile(T.ceildiv(known(M, 4096) * top_k, G), N, G, block_m, block_n, threads)
    depth = block_k or product_depth(K, dtype)
    prepare_groups(c, offsets, order)
    with T.Kernel(T.ceildiv(N, n), M * top_k // m + G, threads=threads) as (bx, by):
        group, tile = find_segment(offsets, G, by, m)
        first, end = T.max(offsets[group] + tile * m, 0), offsets[group + 1]

        def gather(k, a_tile):
            for i, j in T.Parallel(m, depth):
                a_tile[i, j] = a[order[first + i] // top_k if WARPGROUPS else sources[i], k * depth + j]

        if tile >= 0 and first < end:
            # Hopper's producer looks the rows up for itself.
            if order is not None and not WARPGROUPS:
                sources = T.alloc_fragment((m,), T.int32)
                for i in T.Parallel(m):
                    sources[i] = order[first + i] // top_k
            load_a = along(a, (), first, 0, depth, False) if order is None else gather
            load_b = along(b, (group,), bx * n, 0, depth, False)
            acc = multiply(load_a, load_b, T.ceildiv(K, depth), (m, n, depth), dtype, stages)
            if order is None and first + m <= end:
                T.copy(acc, c[first, bx * n])
            else:
                for i, j in T.Parallel(m, n):
                    if first + i < end:
                        c[first + i if order is None else order[first + i], bx * n + j] = acc[i, j]
    return c


@T.autotune(configs=space(threads=[64, 128, 256]))
@T.jit
def combine_experts(x, weights, dtype=T.float16, threads=256):
    """The weighted sum of each token's `top_k` rows. A row of weight zero adds nothing, whatever it holds."""
    M, (top_k, N) = T.dynamic("M"), T.const("top_k, N")
    weights: T.Tensor((M, top_k), T.float32)
    x: T.Tensor((M * top_k, N), dtype)
    y = T.empty((M, N), dtype)
    columns = fit(N, 8 * threads, 8)
    rows = 8 * threads // columns

    def term(row, rank, column):
        weight, value = weights[row, rank], T.cast(x[row * top_k + rank, column], wide_type(dtype))
        return weight * T.Select(weight == 0, 0.0, value)

    with T.Kernel(T.ceildiv(M, rows), T.ceildiv(N, columns), threads=threads) as (bx, by):
        for i, j in T.Parallel(rows, columns):
            row, column = bx * rows + i, by * columns + j
            y[row, column] = sum([term(row, rank, column) for rank in range(top_k)])
    return y
