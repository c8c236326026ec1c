"""Graphs with random sizes, strides, types and settings. WAVETILE_SEEDS=A..B chooses them."""

import os
import random

import pytest
from graphs import BF16, FLOAT, HALF, Graph
from host import TARGETS

SIZES = [1, 1, 2, 3, 5, 8, 16, 17, 32, 40, 64, 70]


def layout(rng, rank):
    orders = [None, None, (0, *range(2, rank), 1) if rank > 2 else None, rng.sample(range(rank), rank)]
    return {"order": rng.choice(orders), "gap": rng.choice([0, 0, 0, 1, 8])}


def matmul(rng, g, normal):
    batches = [rng.choice([(1, 1), (3, 3), (1, 2), (4, 1), (2, 4)]) for _ in range(rng.randrange(3))]
    rows, depth, columns = rng.choices([*SIZES, 130, 1000], k=3)
    return g.matmul(
        normal(*[n for n, _ in batches], rows, depth), normal(*[n for _, n in batches], depth, columns)
    )


def convolution(rng, g, normal):
    axes, groups = rng.choice([1, 2, 2, 2]), rng.choice([1, 1, 2, 3, 33])
    channels, filters = rng.choices(SIZES if groups < 4 else SIZES[:4], k=2)
    taps, stride, dilation = (
        rng.choices(choices, k=axes) for choices in ([1, 2, 3, 5], [1, 1, 2, 3, 6], [1, 1, 2, 4])
    )
    padding, after = rng.choices(range(4), k=axes), rng.choices(range(4), k=axes)
    least = [max(1, d * (t - 1) + 1 - p - a) for t, d, p, a in zip(taps, dilation, padding, after)]
    x = (rng.randint(1, 3), groups * channels, *(n + rng.choice([0, 1, 4, 11]) for n in least))
    w, kind = (groups * filters, channels, *taps), rng.choice(["Forward", "DataGradient", "WeightGradient"])
    x, w = x if kind == "DataGradient" else normal(*x), w if kind == "WeightGradient" else normal(*w)
    return g.convolution(kind, x, w, normal, padding, after, stride, dilation, rng.choice([1, 2]))


def norm(rng, g, normal):
    dims = [*rng.choices(SIZES[:8], k=rng.randrange(1, 4)), rng.choice([*SIZES, 1000])]
    count = rng.randrange(1, len(dims))
    x, scale, bias, epsilon = normal(*dims), normal(*dims[-count:]), normal(*dims[-count:]), g.constant(0.1)
    y, *more = rng.choice([g.layer_norm, g.rms_norm])(
        x, count, scale=scale, bias=bias, epsilon=epsilon, statistics=True
    )
    g.output(more[-1], FLOAT, **layout(rng, len(dims)))
    return y


def attention(rng, g, normal):
    batch, queries, keys = rng.randint(1, 2), rng.choice([*SIZES, 130]), rng.choice([*SIZES, 130])
    depth, width = rng.choices([*SIZES, 80, 96, 128, *([] if g.dtype == FLOAT else [200, 256])], k=2)
    q, k = normal(batch, 2, queries, depth), normal(batch, rng.randint(1, 2), keys, depth)
    mask = normal(rng.choice([1, 2]), rng.choice([1, queries]), keys) if rng.random() < 0.4 else None
    v, bounds = (
        normal(batch, rng.randint(1, 2), keys, width),
        {"right": rng.choice([-1, 0, 7]), "at_end": rng.randrange(2)},
    )
    return g.attention(q, k, v, depth**-0.5, mask, **bounds)[0]


def elements(rng, g, normal):
    return g.pointwise("NEG", normal(*rng.choices(SIZES[:9], k=rng.randint(1, 5))))


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("WAVETILE_SEEDS", "0..6").split(".."))))
def test_a_random_graph(host, seed):
    rng = random.Random(seed)
    g = Graph(rng.choice([FLOAT, HALF, BF16]), seed)

    def normal(*dims):
        return g.normal(*dims, **layout(rng, len(dims)))

    y = rng.choice([matmul, convolution, convolution, convolution, norm, attention, elements])(rng, g, normal)
    rank = y.values.ndim
    for _ in range(rng.randrange(4)):
        if rng.random() < 0.2:
            g.output(y, FLOAT, **layout(rng, rank))
        dims = [rng.choice([1, extent]) for extent in y.values.shape[rng.randrange(rank) :]]
        y = g.pointwise(rng.choice(["ADD", "SUB", "MUL", "MAX_OP"]), *rng.sample([y, normal(*dims)], 2))
    g.output(y, **layout(rng, rank))
    host.check(g, target=rng.choice(TARGETS))
