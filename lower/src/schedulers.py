"""`wavetile.schedulers`: ways to deal tiles out to workgroups, for any target."""

import wavetile.language as T


def turns(tiles, workers, worker):
    """How many tiles a persistent worker takes: `worker`, `worker + workers`, and so on."""
    return T.ceildiv(tiles - worker, workers)


def banded(tile, rows, columns, band=8):
    """The row and column of a tile, in an order that goes down bands of rows, to share the L2 cache."""
    top, within = tile // (band * columns) * band, tile % (band * columns)
    height = T.min(rows - top, band)
    return top + within % height, within // height


def banded_parts(tile, rows, columns, parts, band=8):
    """As `banded`, with the part of a split sum as well. One tile's parts are neighbours."""
    return *banded(tile // parts, rows, columns, band), tile % parts


def remote_first(tile, rows, columns, rank, ranks, band=8):
    """As `banded`, where each of `ranks` owns as many rows: from the next rank's round to its own."""
    own = rows // ranks
    row, column = banded(tile % (own * columns), own, columns, band)
    return (tile // (own * columns) + rank + 1) % ranks * own + row, column


def longest_first(tile, blocks, heads):
    """The block and head of a tile of causal attention, in an order that starts with the most work."""
    return blocks - 1 - tile // heads, tile % heads


def stream_k(tiles, trips, workers, worker):
    """Shares out all tiles' trips evenly. Gives how many tiles a worker has a part of, and its share."""
    size, extra = tiles * trips // workers, tiles * trips % workers
    first = worker * size + T.min(worker, extra)
    end = first + size + T.if_then_else(worker < extra, 1, 0)
    count = T.if_then_else(end > first, T.ceildiv(end, trips) - first // trips, 0)
    return count, (first, end, trips)


def part(share, number):
    """One part of a worker's `stream_k` share: the tile, its first trip, and how many trips.

    Parts of one tile go to different workers, which must add them up, as with `T.atomic_add`.
    """
    first, end, trips = share
    tile = first // trips + number
    start = T.max(first - tile * trips, 0)
    return tile, start, T.min(end - tile * trips, trips) - start
