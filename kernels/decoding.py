"""Attention of one new token in each sequence to a cache that is kept in pages.

`table[b, p]` is the page that holds the `p`th run of sequence `b`'s tokens, of which there are `lengths[b]`.
Whatever lies beyond that length has no effect, in the table as in the cache.
"""

import math

import wavetile.language as T
from wavetile.kernels import online
from wavetile.kernels.online import FLOOR, checked_scale
from wavetile.kernels.tiling import (
    RDNA,
    SHARED_BYTES,
    UNITS,
    WARPGROUPS,
    WAVE,
    check_single,
    fit,
    known,
    space,
)

# The workgroups that check one sequence's pages.
CHECKERS = 4


def load_pages(cache, at, columns, where):
    """A tile of a sequence's tokens, with `columns` elements of each from the cache's indices `at` on."""
    table, batch, first, rows, length = where
    tile, page = T.alloc_shared((rows, columns), cache.dtype), cache.shape[1]
    *head, column = at
    run = math.gcd(rows, page)

    def gather(start, count):
        for i, j in T.Parallel(count, columns):
            token = first + start + i
            index = (table[batch, token // page], token % page, *head, column + j)
            value = cache[index] if length is None else T.if_then_else(token < length, cache[index], 0)
            tile[start + i, j] = value

    if length is not None and rows * columns > 16384:
        # A whole tile's loads would need more registers than the sums leave.
        for part in T.serial(4):
            gather(part * (rows // 4), rows // 4)
    elif run < 8 or length is not None:
        gather(0, rows)
    else:
        for start in list(range(0, rows, run)):
            number, place = table[batch, (first + start) // page], (first + start) % page
            index = (number, slice(place, place + run), *head, slice(column, column + columns))
            T.copy(cache[index], tile[start : start + run, :])
    return tile


def count_splits(workgroups, wanted, tiles):
    """Sequences of up to `tiles` tiles are cut up, until there are the `wanted` workgroups for each unit."""
    return T.max(1, T.min(T.min(wanted * UNITS // T.max(1, workgroups), tiles // 4), 128))


def room_of(table, page):
    """The tokens that a row of the table can name, as far as `int32` counts them safely."""
    return T.min(table.shape[1], (1 << 30) // page) * page


def attend(table, lengths, page, batch, split, shape, scale, stages, multiply):
    """The online softmax of one split of a sequence. `multiply(where, scores)` returns the tile of values."""
    (part, splits), (m, n, width) = split, shape
    # A wrong length is an error, and must not also make the loop all but endless.
    length = T.min(T.max(lengths[batch], 0), room_of(table, page))
    state, tiles = online.begin(m, width), T.ceildiv(length, n)
    each = T.ceildiv(tiles, splits)

    def step(tile, ragged):
        scores = T.alloc_fragment((m, n), T.float32)
        values = multiply((table, batch, tile * n, n, length if ragged else None), scores)
        if ragged:
            scores[:] = T.where(tile * n + T.arange(n) < length, scores, -T.infinity(T.float32))
        T.gemm(online.weigh(state, scores, scale, values.dtype), values, state[0])

    online.walk(part * each, T.min(tiles, (part + 1) * each), length // n, stages, step)
    return state


def check_pages(table, lengths, cache, batch, part, threads):
    """Checks a sequence's length, and one checker's share of its pages."""
    pages, page = cache.shape[:2]
    length, room = lengths[batch], room_of(table, page)
    assert (length >= 0) & (length <= room), (
        f"sequence {batch} has a length of {length}, and its row of `table` holds {room} tokens"
    )
    count = T.min((length - 1) // page + 1, table.shape[1])
    for iteration in T.serial(T.ceildiv(count - part * threads, CHECKERS * threads)):
        for i in T.Parallel(threads):
            run = (iteration * CHECKERS + part) * threads + i
            number = table[batch, run]
            assert (run >= count) | (number >= 0) & (number < pages), (
                f"`table[{batch}, {run}]` is {number}, and the cache has {pages} pages"
            )


def outputs(shape, dtype, splits):
    """The result, and where each split puts its weighted sums, its peaks and the sums of its weights."""
    batch, heads, width = shape
    check_single(dtype)
    o = T.empty(shape, dtype)
    if known(splits, 2) == 1:
        return o, None, None, None
    peaks, totals = [T.empty((batch, heads, splits), T.float32) for _ in range(2)]
    return o, T.empty((batch, heads, splits, width), T.float32), peaks, totals


def store(state, out, batch, head_of, part):
    """`head_of(i)` is the head of row `i`, and outside the tensor for padding."""
    (o, parts, peaks, totals), (acc, peak, total) = out, state
    for i, j in T.Parallel(*acc.shape):
        if parts is None:
            o[batch, head_of(i), j] = acc[i, j] * online.inverse(total[i])
        else:
            parts[batch, head_of(i), part, j] = acc[i, j]
    if parts is not None:
        for i in T.Parallel(peak.shape[0]):
            peaks[batch, head_of(i), part], totals[batch, head_of(i), part] = peak[i], total[i]


def merge(out, scale, batch, head):
    o, parts, peaks, totals = out
    splits, width = parts.shape[2:]
    rows = 16 if width <= 128 else 8
    iterations = T.ceildiv(splits, rows)

    def peak_of(part):
        return T.Select(part < splits, peaks[batch, head, part], -T.infinity(T.float32))

    tops = T.full(rows, FLOOR)
    for iteration in T.serial(iterations):
        for i in T.Parallel(rows):
            tops[i] = T.max(tops[i], peak_of(iteration * rows + i))
    peak, weights, terms = tops.max(keepdims=True), T.zeros(rows), T.zeros((rows, width))
    for iteration in T.serial(iterations):
        for i in T.Parallel(rows):
            part = iteration * rows + i
            weights[i] += online.ratio(peak_of(part), peak[0], scale) * totals[batch, head, part]
        for i, j in T.Parallel(rows, width):
            part = iteration * rows + i
            terms[i, j] += online.ratio(peak_of(part), peak[0], scale) * parts[batch, head, part, j]
    total = weights.sum(keepdims=True)
    o[batch, head, :] = terms.sum(0) * online.inverse(total)


def finish(out, scale, table, lengths, cache):
    """Launches what merges the splits. Workgroups beside those check the indices."""
    batches, heads, width = out[0].shape
    is_split, threads = out[1] is not None, fit(2 * width, 256, 64)
    with T.Kernel(CHECKERS + heads * is_split, batches, threads=threads) as (bx, batch):
        if bx < CHECKERS:
            check_pages(table, lengths, cache, batch, bx, threads)
        elif is_split:
            merge(out, scale, batch, bx - CHECKERS)
    return out[0]


@T.autotune(configs=space(block_n=[16, 32, 64], splits=[1, 4, 16, 64], threads=[WAVE, 4 * WAVE]))
@T.jit
def paged_attention(
    q, k_cache, v_cache, table, lengths, scale=None, dtype=T.float16,
    block_n=None, splits=None, threads=None, stages=2,
):  # fmt: skip
    """`softmax(scale * q @ k.T) @ v`. The query heads that share a key head read it once."""
    (B, pages, width), (H, G, D, V, page) = T.dynamic("B, pages, width"), T.const("H, G, D, V, page")
    q: T.Tensor((B, H, D), dtype)
    k_cache: T.Tensor((pages, page, G, D), dtype)
    v_cache: T.Tensor((pages, page, G, V), dtype)
    table: T.Tensor((B, width), T.int32)
    lengths: T.Tensor((B,), T.int32)
    assert H % G == 0, f"{H} query heads cannot share {G} key heads evenly"
    scale, sharing = checked_scale(scale, D), H // G
    # A lone wave needs no barrier, if its registers can hold the result.
    threads = threads or WAVE * (1 if max(D, V) * T.dtype(dtype).bytes <= 8 * WAVE else 4)
    is_wide = (D + V) * T.dtype(dtype).bytes * 32 > SHARED_BYTES // 2
    m, n = 16, block_n or (WAVE // 2 if threads == WAVE else 16 if is_wide else 32)
    each = T.ceildiv(sharing, m)
    splits = splits or count_splits(B * G * each, 8 * WAVE // threads, width * page // n)
    out = outputs((B, H, V), dtype, splits)
    with T.Kernel(splits, G * each, B, threads=threads) as (part, by, batch):
        group, first = by // each, by % each * m

        def head_of(i):
            return T.Select(first + i < sharing, group * sharing + first + i, H)

        q_tile = T.alloc_shared((m, D), dtype)
        for i, j in T.Parallel(m, D):
            q_tile[i, j] = q[batch, head_of(i), j]

        def multiply(where, scores):
            keys, values = (
                load_pages(k_cache, (group, 0), D, where),
                load_pages(v_cache, (group, 0), V, where),
            )
            T.gemm(q_tile, keys, scores, transpose_B=True, clear_accum=True)
            return values

        state = attend(table, lengths, page, batch, (part, splits), (m, n, V), scale, stages, multiply)
        store(state, out, batch, head_of, part)
    return finish(out, scale, table, lengths, k_cache)


@T.autotune(configs=space(block_h=[16, 32, 64], block_n=[16, 32, 64], splits=[1, 2, 4, 8, 16]))
@T.jit
def mla_decode(
    q, cache, table, lengths, scale, latent=512, dtype=T.float16,
    block_h=None, block_n=None, splits=None, threads=None, stages=2,
):  # fmt: skip
    """Multi-head latent attention: a token's whole row is its key, and the first `latent` are its value."""
    (B, pages, width), (H, D, page) = T.dynamic("B, pages, width"), T.const("H, D, page")
    q: T.Tensor((B, H, D), dtype)
    cache: T.Tensor((pages, page, D), dtype)
    table: T.Tensor((B, width), T.int32)
    lengths: T.Tensor((B,), T.int32)
    assert 0 < latent < D, f"`latent` must be less than the {D} elements of a row, and is {latent}"
    scale, roomy = checked_scale(scale, D), SHARED_BYTES >= 128 * 1024
    m = block_h or fit(H, 64 if WARPGROUPS else 32 if roomy else 16)
    n = block_n or (16 if RDNA else 64 if WARPGROUPS and m != 32 else 32)
    splits = splits or count_splits(B * T.ceildiv(H, m), 1, width * page // n)
    out = outputs((B, H, latent), dtype, splits)
    threads = threads or WAVE * (8 if m * latent >= 512 * WAVE else 4)
    with T.Kernel(T.ceildiv(H, m), splits, B, threads=threads) as (bx, part, batch):
        q_tile, q_rest = T.alloc_shared((m, latent), dtype), T.alloc_shared((m, D - latent), dtype)
        T.copy(q[batch, bx * m, 0], q_tile)
        T.copy(q[batch, bx * m, latent], q_rest)

        def multiply(where, scores):
            values, rest = (
                load_pages(cache, (0,), latent, where),
                load_pages(cache, (latent,), D - latent, where),
            )
            T.gemm(q_tile, values, scores, transpose_B=True, clear_accum=True)
            T.gemm(q_rest, rest, scores, transpose_B=True)
            return values

        state = attend(table, lengths, page, batch, (part, splits), (m, n, latent), scale, stages, multiply)
        store(state, out, batch, lambda i: bx * m + i, part)
    return finish(out, scale, table, lengths, cache)


@T.autotune(configs=space(threads=[64, 128, 256]))
@T.jit
def store_in_cache(k, v, k_cache, v_cache, slots, dtype=T.float16, threads=128):
    """Puts token `t` in place `slots[t] % page` of page `slots[t] // page`. A negative slot drops it."""
    (M, pages), (G, D, V, page) = T.dynamic("M, pages"), T.const("G, D, V, page")
    k: T.Tensor((M, G, D), dtype)
    v: T.Tensor((M, G, V), dtype)
    k_cache: T.Tensor((pages, page, G, D), dtype)
    v_cache: T.Tensor((pages, page, G, V), dtype)
    slots: T.Tensor((M,), T.int32)
    with T.Kernel(M, threads=threads) as token:
        slot = slots[token]
        for source, cache in [(k, k_cache), (v, v_cache)]:
            for i, j in T.Parallel(G, source.shape[2]):
                cache[slot // page, slot % page, i, j] = source[token, i, j]
        assert slot // page < pages, (
            f"token {token} has slot {slot}, and the cache has {pages} pages of {page}"
        )
