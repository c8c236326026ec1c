"""Tiles of sequences, which may be packed one after another, and which of their tokens see each other.

`offsets` say where each packed sequence starts, and where the last ends. Experts' rows are packed likewise.
"""

import wavetile.language as T
from wavetile.kernels import online
from wavetile.kernels.tiling import UNITS, fit, known, put

# Of a number that is not known when compiling.
MOST_SEGMENTS = 65536
# The workgroups that check offsets and fill what they leave out, and the indices that each takes at a time.
SWEEPERS, SWEPT = UNITS, 1024


def find_segment(offsets, count, tile, size):
    """Which of `count` segments a tile belongs to, and the tile's number in it.

    Segment `s` owns the tiles from `offsets[s] // size + s` on, which leaves each enough. So a grid of
    `total // size + count` serves whatever the lengths, and a binary search finds the owner.
    """
    found = 0
    for bit in reversed(list(range(len(f"{known(count, MOST_SEGMENTS) - 1:b}")))):
        probe = T.min(found + (1 << bit), count - 1)
        found = T.Select(offsets[probe] // size + probe <= tile, probe, found)
    return found, tile - offsets[found] // size - found


def sweep(block, count, body):
    """Calls `body(index)` for this workgroup's share of the indices under `count`."""
    for iteration in T.serial(T.ceildiv(count - block * SWEPT, SWEEPERS * SWEPT)):
        for i in T.Parallel(SWEPT):
            index = (iteration * SWEEPERS + block) * SWEPT + i
            if index < count:
                body(index)


def check_offsets(block, offsets, total):
    def check(s):
        start, end = offsets[s], offsets[s + 1]
        assert (start >= 0) & (start <= end) & (end <= total), (
            f"`offsets` must rise within the {total} rows, but part {s} is from {start} to {end}"
        )

    sweep(block, offsets.shape[0] - 1, check)


def covered(offsets, total):
    """Where the first part starts and the last ends, within the `total` rows whatever the offsets are."""
    start = T.min(T.max(offsets[0], 0), total)
    return start, T.min(T.max(offsets[offsets.shape[0] - 1], start), total)


def fill_outside(block, offsets, total, width, write):
    """Calls `write(row, column)` for this workgroup's share of the rows that lie in no part."""
    start, end = covered(offsets, total)
    columns = fit(width, 2048, 1)
    rows, count = 2048 // columns, total - (end - start)
    for iteration in T.serial(T.ceildiv(count - block * rows, SWEEPERS * rows)):
        for left in T.serial(0, width, columns):
            for i, j in T.Parallel(rows, columns):
                index = (iteration * SWEEPERS + block) * rows + i
                if (index < count) & (left + j < width):
                    write(T.Select(index < start, index, index - start + end), left + j)


def zero_outside(block, offsets, tensor):
    """Clears the tokens that no sequence has."""
    _, tokens, heads, size = tensor.shape
    fill_outside(block, offsets, tokens, heads * size, lambda i, j: put(tensor, 0, 0, i, j // size, j % size))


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
    # Wrong offsets are an error, and must not also make a loop all but endless.
    start = 0 if offsets is None else T.max(offsets[sequence], 0)
    length = (
        tensor.shape[1]
        if offsets is None
        else T.min(T.max(offsets[sequence + 1], 0), tensor.shape[1]) - start
    )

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
