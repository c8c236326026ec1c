"""The online softmax of attention, which sees its scores a tile at a time."""

import math

import wavetile.language as T

LOG2_E = 1 / math.log(2)
# The lowest float32. It is finite, so that a row which is all masked gives zeros and not NaN.
FLOOR = -(2 - 2.0**-23) * 2.0**127
# Under this size, rounding a row's largest exponent moves all its weights by 2 ** 8 at most, which float16
# holds. From it on, two scores that differ at all have weights 2 ** 16 apart.
STEEP = 2.0**28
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
    """The sum of weighted values, each row's peak, and the sum of its weights."""
    return T.zeros((rows, width)), T.full(rows, FLOOR), T.zeros(rows)


def ratio(score, peak, scale):
    """A score's weight, where the peak's is 1. Subtracting first keeps it right at any size."""
    return T.exp2((score - peak) * (scale * LOG2_E))


def can_fuse(scale, dtype):
    """Whether a weight can take one instruction fewer: it is 16-bit anyway, and no exponent overflows."""
    return T.dtype(dtype).bits == 16 and scale * LOG2_E <= 1


def steep_factor(scale):
    return 2.0 ** math.ceil(math.log2(scale * LOG2_E))


def factor(size, scale):
    """What makes a score an exponent of two, in a row whose largest exponent has this size.

    A fused multiply-add leaves the rounding error of that largest exponent in every other. Where the error
    would be large, the factor is rounded up to a power of two, which makes the product exact.
    """
    return T.Select(T.abs(size) < STEEP, scale * LOG2_E, steep_factor(scale))


def weigh(state, scores, scale, dtype, fused=False):
    """Takes in a tile of scores, and returns their weights. What was summed before shrinks to match.

    A row's peak is its largest score, or if `fused` its largest exponent.
    """
    acc, peak, total = state
    top = scores.max(1)
    highest = T.max(peak, top * factor(top * (scale * LOG2_E), scale) if fused else top)
    shrink = T.exp2(peak - highest) if fused else ratio(peak, highest, scale)
    peak[:] = highest
    total *= shrink
    column = peak[:, None]
    scores[:] = T.exp2(scores * factor(column, scale) - column) if fused else ratio(scores, column, scale)
    T.reduce_sum(scores, total, dim=1, clear=False)
    weights = scores.astype(dtype)
    acc *= shrink[:, None]
    return weights


def inverse(total):
    """What divides by a sum of weights, and gives zero where there are none."""
    return T.Select(total == 0, 0.0, T.reciprocal(total))


def end(state, scale, fused=False):
    """The weighted means, and the logarithm of each row's sum of exponentials."""
    acc, peak, total = state
    unit = T.Select(T.abs(peak) < STEEP, 1 / LOG2_E, scale / steep_factor(scale)) if fused else scale
    acc *= inverse(total)[:, None]
    return acc, peak * unit + T.log2(total) * (1 / LOG2_E)
