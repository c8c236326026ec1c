"""What each function of the kernel library computes, in NumPy and double precision.

Each has the name and the arguments of its kernel, but for those that only choose tiles and types.
"""

import math

import numpy as np

ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5)),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
}


def batched_gemm(a, b, transpose_a=False, transpose_b=False):
    return (a.mT if transpose_a else a).astype(float) @ (b.mT if transpose_b else b)


def gemm(a, b, bias=0, residual=0, transpose_a=False, transpose_b=False, activation=None):
    return ACTIVATIONS[activation](batched_gemm(a, b, transpose_a, transpose_b) + bias) + residual


def gemv(x, w, bias=0, residual=0, gate=None, norm_weight=None, activation=None, epsilon=1e-6):
    x = x if norm_weight is None else rms_norm(x, norm_weight, epsilon=epsilon)
    y, activate = x.astype(float) @ w.T + bias, ACTIVATIONS[activation]
    return (activate(y) if gate is None else activate(x @ gate.T) * y) + residual


def stretched(scales, rows, columns, like):
    return scales.repeat(rows, 0).repeat(columns, 1)[: like.shape[0], : like.shape[1]]


def gemm_fp8(a, b, a_scale, b_scale, group=128):
    return (a * stretched(a_scale, 1, group, a)) @ (b * stretched(b_scale, group, group, b)).T


def gemm_mxfp4(a, b, a_scale, b_scale):
    a, b = (x * stretched(2.0 ** (scale - 127.0), 1, 32, x) for x, scale in ((a, a_scale), (b, b_scale)))
    return a @ b.T


def gemm_int4(a, b, scales, zeros=None, group=128):
    nibbles = np.stack([b & 15, b >> 4], -1).reshape(len(b), -1).astype(float)
    nibbles -= 8 if zeros is None else stretched(zeros, 1, group, nibbles)
    return a @ (nibbles * stretched(scales, 1, group, nibbles)).T


def top_k_routing(logits, top_k=2, normalize=True):
    experts = np.argsort(-logits, kind="stable")[:, :top_k]
    weights = np.take_along_axis(softmax(logits), experts, 1)
    return weights / (weights.sum(1, keepdims=True) if normalize else 1), experts


def sort_by_expert(experts, E):
    flat = np.maximum(experts.ravel(), -1)
    return np.argsort(flat, kind="stable"), np.searchsorted(np.sort(flat), range(E + 1))


def grouped_gemm(a, b, offsets, order=None, top_k=1):
    c = np.zeros((len(a) * top_k, b.shape[1]))
    for weights, rows in zip(b, np.split(np.arange(len(c)) if order is None else order, offsets[1:-1])):
        c[rows] = a[rows // top_k] @ weights.T
    return c


def combine_experts(x, weights):
    return np.einsum("tk,tkn->tn", weights, x.reshape(*weights.shape, -1))


def log_sum_exp(x):
    return np.logaddexp.reduce(x, -1, initial=-np.inf)


def softmax(x):
    x = x - np.nan_to_num(x.max(-1, keepdims=True, initial=-np.inf))
    return np.exp(x - np.nan_to_num(log_sum_exp(x))[..., None])


def scores_of(q, k, q_offsets, k_offsets, causal, window, scale):
    """The masked scores as (batch, head, query, key)."""
    seen = np.zeros((q.shape[1], k.shape[1]), bool)
    spans = [
        [slice(0, x.shape[1])] if offsets is None else list(map(slice, offsets, offsets[1:]))
        for x, offsets in ((q, q_offsets), (k, k_offsets))
    ]
    for queries, keys in zip(*spans):
        rows, columns = seen[queries, keys].shape
        back = np.arange(-rows, 0)[:, None] - np.arange(-columns, 0)
        seen[queries, keys] = ((back >= 0) | (not causal)) & (back < (window or np.inf))
    return np.where(
        seen, scale * np.einsum("bihd,bjhd->bhij", q, for_each_head(k, q), optimize=True), -np.inf
    )


def for_each_head(x, q):
    return np.nan_to_num(x).repeat(
        q.shape[2] // x.shape[2], 2
    )  # Only tokens that no sequence has are ever NaN.


def attention(q, k, v, q_offsets=None, k_offsets=None, causal=False, window=None, scale=None):
    scores = scores_of(q, k, q_offsets, k_offsets, causal, window, scale or q.shape[3] ** -0.5)
    return np.einsum("bhij,bjhd->bihd", softmax(scores), for_each_head(v, q), optimize=True), log_sum_exp(
        scores
    )


def attention_backward(
    q, k, v, o, lse, do, q_offsets=None, k_offsets=None, causal=False, window=None, scale=None
):
    scale = scale or q.shape[3] ** -0.5
    p = softmax(scores_of(q, k, q_offsets, k_offsets, causal, window, scale))
    dp = np.einsum("bihd,bjhd->bhij", do, for_each_head(v, q), optimize=True)
    ds = scale * p * (dp - (p * dp).sum(3, keepdims=True))
    dq = np.einsum("bhij,bjhd->bihd", ds, for_each_head(k, q), optimize=True)
    dk, dv = (np.einsum("bhij,bihd->bjhd", *pair, optimize=True) for pair in ((ds, q), (p, do)))
    return dq, *(x.reshape(*k.shape[:3], -1, x.shape[3]).sum(3) for x in (dk, dv))


def paged_attention(q, k_cache, v_cache, table, lengths, scale=None):
    def tokens(cache, pages, length):
        return np.array(
            [cache[pages[t // cache.shape[1]], t % cache.shape[1]] for t in range(length)]
        ).reshape(1, length, *cache.shape[2:])

    rows = [
        attention(query[None, None], tokens(k_cache, pages, n), tokens(v_cache, pages, n), scale=scale)[0][
            0, 0
        ]
        for query, pages, n in zip(q, table, lengths)
    ]
    return np.array(rows)


def mla_decode(q, cache, table, lengths, scale, latent=512):
    return paged_attention(q, cache[:, :, None], cache[:, :, None, :latent], table, lengths, scale)


def store_in_cache(k, v, k_cache, v_cache, slots):
    caches = k_cache.copy(), v_cache.copy()
    for cache, new in zip(caches, (k, v)):
        cache.reshape(-1, *new.shape[1:])[slots[slots >= 0]] = new[slots >= 0]
    return caches


def windows(shape, filter_shape, stride, padding, dilation, flip):
    """Zeros for the padded images, where the images are in that, and what each tap reads there."""
    stride, dilation = (np.broadcast_to(x, 2) for x in (stride, dilation))
    before, after = np.broadcast_to(np.transpose(padding), (2, 2))
    padded = before + shape[1:3] + after
    room = padded - dilation * (np.array(filter_shape) - 1)
    taps = list(np.ndindex(*filter_shape))
    reads = [(slice(None), *map(slice, tap * dilation, tap * dilation + room, stride)) for tap in taps]
    return (
        np.zeros((shape[0], *padded, shape[3])),
        (slice(None), *map(slice, before, padded - after)),
        dict(zip(taps, reads[::-1] if flip else reads)),
    )


def ungrouped(w, groups):
    """The same filters over all channels, with zeros for those of other groups."""
    own = np.eye(groups).repeat(len(w) // groups, 0).repeat(w.shape[3], 1)
    return np.tile(w, groups) * own[:, None, None]


def conv2d(x, w, bias=0, stride=1, padding=0, dilation=1, activation=None, groups=1, flip=False):
    padded, inside, taps = windows(x.shape, w.shape[1:3], stride, padding, dilation, flip)
    padded[inside], w = x, ungrouped(w, groups)
    return ACTIVATIONS[activation](sum(padded[at] @ w[:, r, s].T for (r, s), at in taps.items()) + bias)


def conv2d_data_gradient(dy, w, H, W, stride=1, padding=0, dilation=1, groups=1, flip=False):
    w = ungrouped(w, groups)
    padded, inside, taps = windows((len(dy), H, W, w.shape[3]), w.shape[1:3], stride, padding, dilation, flip)
    for (r, s), at in taps.items():
        padded[at] += dy @ w[:, r, s]
    return padded[inside]


def conv2d_weight_gradient(x, dy, R, S, stride=1, padding=0, dilation=1, groups=1, flip=False):
    padded, inside, taps = windows(x.shape, (R, S), stride, padding, dilation, flip)
    padded[inside] = x

    def split(images):
        return images.reshape(*images.shape[:3], groups, -1)

    parts = [np.einsum("bpqgk,bpqgc->gkc", split(dy), split(padded[at])) for at in taps.values()]
    return np.stack(parts, 2).reshape(dy.shape[3], R, S, -1)


def cross_entropy(logits, labels, gradient=False):
    chosen = np.arange(logits.shape[1]) == labels[:, None]
    counted = chosen.any(1)
    loss = (log_sum_exp(logits) - np.where(chosen, logits, 0).sum(1)) * counted
    return (loss, (softmax(logits) - chosen) * counted[:, None]) if gradient else loss


def rms_norm(x, weight, residual=None, epsilon=1e-6):
    x = x if residual is None else x + residual
    y = x / np.sqrt((x**2).mean(1, keepdims=True) + epsilon) * weight
    return y if residual is None else (y, x)


def layer_norm(x, weight, bias, residual=None, epsilon=1e-5):
    x = x if residual is None else x + residual
    y = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + epsilon) * weight + bias
    return y if residual is None else (y, x)


def argmax(x):
    return np.where(np.isnan(x), -np.inf, x).argmax(1)


def swiglu(x, up=None, activation="silu"):
    gate, up = np.split(x, 2, 1) if up is None else (x, up)
    return ACTIVATIONS[activation](gate) * up


def embedding(table, ids):
    return np.array([table[i] if 0 <= i < len(table) else 0 * table[0] for i in ids])


def batch_norm(x, mean, variance, weight, bias, activation=None, epsilon=1e-5):
    return ACTIVATIONS[activation]((x - mean) / np.sqrt(variance + epsilon) * weight + bias)


def rotary(x, positions, cos, sin, interleaved=False):
    R, y = cos.shape[1], x.copy()
    real, imaginary = (slice(0, 2 * R, 2), slice(1, 2 * R, 2)) if interleaved else (slice(R), slice(R, 2 * R))
    turned = (x[..., real] + 1j * x[..., imaginary]) * (cos + 1j * sin)[positions, None]
    y[..., real], y[..., imaginary] = turned.real, turned.imag
    return y
