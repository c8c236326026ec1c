"""The online softmax of attention, which sees its scores a tile at a time."""

import math

import wavetile.language as T

LOG2_E = 1 / math.log(2)
# Below any score, and finite, so that a row which is all masked gives zeros and not NaN.
FLOOR = -1e30
ROWS = T.GemmWarpPolicy.FullRow


def checked_scale(scale, depth):
    assert scale is None or scale > 0, f"`scale` must be positive, and is {scale}"
    return scale or depth**-0.5


def walk(first, end, whole, stages, step):
    """Calls `step(tile, ragged)` for the tiles from `first` up to `end`.

    Those from `whole` on are ragged: they reach memory that may hold anything, so their loads need masks.
    """
    for tile in T.Pipelined(first, end if whole is None else T.min(end, whole), num_stages=stages):
        step(tile, False)
    if whole is not None:
        for tile in T.serial(T.max(first, whole), end):
            step(tile, True)


def begin(rows, width):
    """The sum of weighted values, each row's largest score as a power of two, and the sum of its weights."""
    acc = T.alloc_fragment((rows, width), T.float32)
    peak, total = T.alloc_fragment((rows,), T.float32), T.alloc_fragment((rows,), T.float32)
    T.clear(acc)
    T.fill(peak, FLOOR)
    T.clear(total)
    return acc, peak, total


def weigh(state, scores, scale, dtype):
    """Takes in a tile of scores, and returns their weights. What was summed before shrinks to match."""
    acc, peak, total = state
    rows, columns = scores.shape
    shrink, weights = T.alloc_fragment((rows,), T.float32), T.alloc_fragment((rows, columns), dtype)
    T.reduce_max(scores, shrink, dim=1)
    for i in T.Parallel(rows):
        highest = T.max(peak[i], shrink[i] * (scale * LOG2_E))
        shrink[i] = T.exp2(peak[i] - highest)
        peak[i] = highest
        total[i] *= shrink[i]
    for i, j in T.Parallel(rows, columns):
        scores[i, j] = T.exp2(scores[i, j] * (scale * LOG2_E) - peak[i])
    T.reduce_sum(scores, total, dim=1, clear=False)
    T.copy(scores, weights)
    for i, j in T.Parallel(*acc.shape):
        acc[i, j] *= shrink[i]
    return weights


def end(state):
    """The weighted means, and the logarithm of each row's sum of exponentials."""
    acc, peak, total = state
    for i in T.Parallel(peak.shape[0]):
        peak[i] = (peak[i] + T.log2(total[i])) * (1 / LOG2_E)
        total[i] = T.Select(total[i] == 0, 0.0, T.reciprocal(total[i]))
    for i, j in T.Parallel(*acc.shape):
        acc[i, j] *= total[i]
    return acc, peak
