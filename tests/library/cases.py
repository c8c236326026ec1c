"""Small calls of each function of the kernel library, with awkward sizes.

A case yields a function's name and its arguments. An array of floats has the type that `dtype` names,
unless it is a `Typed`. The first case of each function is the one that `--quick` runs.
"""

from dataclasses import dataclass

import numpy as np
import references

BF16, F32 = {"dtype": "bfloat16"}, {"dtype": "float32"}


@dataclass
class Typed:
    values: np.ndarray
    dtype: str


def single(values):
    return Typed(values, "float32")


def integers(*values):
    return np.array(values, np.int32)


def products(rng, _):
    def normal(*shape):
        return rng.standard_normal(shape)

    fused = {"bias": normal(136), "residual": normal(77, 136), "activation": "gelu"}
    yield "gemm", {"a": normal(77, 200), "b": normal(136, 200), "transpose_b": True, **fused}
    yield "gemm", {"a": normal(77, 200), "b": normal(200, 136), "split_k": 3, **fused, **BF16}
    yield "gemm", {"a": normal(35, 67), "b": normal(35, 19), "transpose_a": True, "activation": "relu", **F32}
    yield "gemm", {"a": normal(5, 1100), "b": normal(64, 1100), "transpose_b": True, "M": 5}
    yield "gemm", {"a": normal(300, 64), "b": normal(64, 2048), "activation": "gelu_tanh"}
    a, b = rng.integers(-128, 128, (2, 70, 144), np.int8)
    yield "gemm", {"a": a, "b": b, "transpose_b": True, "dtype": "int8"}
    scaled = {
        "bias": Typed(normal(70), "float32"),
        "out_dtype": "float32",
        "activation": "silu",
        "dtype": "int8",
    }
    yield "gemm", {"a": a % 2, "b": b % 3 - 1, "transpose_b": True, **scaled}
    yield "batched_gemm", {"a": normal(3, 50, 72), "b": normal(3, 72, 40)}
    yield (
        "batched_gemm",
        {"a": normal(2, 72, 50), "b": normal(2, 33, 72), "transpose_a": True, "transpose_b": True},
    )
    gated = {"gate": normal(37, 576) / 24, "norm_weight": normal(576), "activation": "silu"}
    yield "gemv", {"x": normal(1, 576), "w": normal(37, 576), "residual": normal(1, 37), **gated}
    yield (
        "gemv",
        {"x": normal(3, 2048), "w": normal(20, 2048), "bias": normal(20), "activation": "relu", **BF16},
    )
    yield "gemv", {"x": normal(2, 77), "w": normal(5, 77), **F32}
    yield "gemv", {"x": a[:2], "w": b, "activation": "relu", "dtype": "int8"}
    yield "conv2d", {"x": a.reshape(1, 14, 15, 48), "w": b.reshape(35, 3, 2, 48), "dtype": "int8"}


def quantized(rng, target):
    fp8 = "float8_e4m3fnuz" if target == "gfx942" else "float8_e4m3fn"
    a, b = (Typed(rng.standard_normal((rows, 320)), fp8) for rows in (70, 136))
    a_scale, b_scale = (single(rng.uniform(0.5, 2, (rows, 3))) for rows in (70, 2))
    yield "gemm_fp8", {"a": a, "b": b, "a_scale": a_scale, "b_scale": b_scale}
    for dtype in ("float4_e2m1fn", "float8_e4m3fn"):
        a, b = (
            Typed(rng.uniform(-6, 6, (70, 352)), dtype),
            Typed(rng.uniform(-6, 6, (136, 352)), "float4_e2m1fn"),
        )
        a_scale, b_scale = (rng.integers(124, 131, (rows, 11), np.uint8) for rows in (70, 136))
        for widen in (False, True):
            yield "gemm_mxfp4", dict(a=a, b=b, a_scale=a_scale, b_scale=b_scale, dtype=dtype, widen=widen)
    for rows, more in [
        (70, {"widen": False}),
        (70, {"zeros": rng.integers(0, 16, (72, 6)) + 0.0}),
        (3, {"M": 3, "split_k": 2, "zeros": rng.integers(0, 16, (72, 6)) + 0.0, **BF16}),
    ]:
        a, b = rng.standard_normal((rows, 352)), rng.integers(0, 256, (72, 176), np.uint8)
        yield "gemm_int4", {"a": a, "b": b, "scales": rng.uniform(0.5, 2, (72, 6)), "group": 64, **more}


def experts(rng, _):
    ties = rng.integers(-9, 9, (37, 60)) / 4
    yield "top_k_routing", {"logits": ties, "top_k": 4, "normalize": False, **F32}
    yield "top_k_routing", {"logits": np.where(ties[:, :8] > 2, -np.inf, ties[:, :8]), **BF16}
    chosen = rng.choice(integers(0, 1, 1, 1, 3, 4), (150, 2))
    yield "sort_by_expert", {"experts": chosen, "E": 6, "chunk": 256}
    yield "sort_by_expert", {"experts": rng.integers(-2, 3, (1100, 2), np.int32), "E": 3}
    order, offsets = (x.astype(np.int32) for x in references.sort_by_expert(chosen, 6))
    a, b = rng.standard_normal((300, 72)), rng.standard_normal((6, 40, 72))
    yield "grouped_gemm", {"a": a[:150], "b": b, "offsets": offsets, "order": order, "top_k": 2}
    yield "grouped_gemm", {"a": a, "b": b, "offsets": offsets, **BF16}
    yield "combine_experts", {"x": a, "weights": single(rng.random((100, 3)))}


def attention(rng, _):
    def tensors(batch, queries, keys, heads, groups, depth, width):
        shapes = {"q": (queries, heads, depth), "k": (keys, groups, depth), "v": (keys, groups, width)}
        # Every type holds these exactly, so the forward results that the gradients are given match them.
        return {name: rng.integers(-32, 33, (batch, *shape)) / 16 for name, shape in shapes.items()}

    packed = tensors(1, 215, 240, 2, 1, 32, 32)
    packed |= {"q_offsets": integers(0, 140, 140, 141, 215), "k_offsets": integers(0, 100, 130, 135, 240)}
    calls = [
        tensors(1, 150, 170, 2, 1, 64, 64) | {"causal": True},
        tensors(2, 70, 130, 1, 1, 128, 128) | {"scale": 0.05, **BF16},
        tensors(1, 300, 260, 1, 1, 96, 64) | {"causal": True, "window": 70},
        tensors(1, 20, 9, 1, 1, 32, 32) | {"causal": True, "window": 2**31 - 1},
        packed | {"causal": True},
        packed,
    ]
    for call in calls:
        yield "attention", call
        o, lse = references.attention(**{name: value for name, value in call.items() if name != "dtype"})
        backward = call | {"o": o, "lse": single(lse), "do": rng.standard_normal(o.shape)}
        yield "attention_backward", backward
        if call["q"].shape[3] % 64 == 0:
            yield "attention_backward", backward | {"deterministic": True}
    after = [(0, 0), (0, 9), (0, 0), (0, 0)]
    yield "attention", packed | {name: np.pad(packed[name], after, constant_values=np.nan) for name in "kv"}
    low = {
        "q": np.ones((1, 1, 1, 32)) * 8,
        "k": np.zeros((1, 2, 1, 32)),
        "v": np.zeros((1, 2, 1, 32)),
        "scale": 1,
    }
    low["k"][0, :, 0, 0], low["k"][0, 1, 0, 1], low["v"][0, :, 0] = -8752, -0.125, [[10], [20]]
    yield "attention", low
    # Scores of every size, which are exact in float32 and often tie.
    steep = tensors(1, 70, 90, 2, 1, 64, 64) | {"causal": True}
    steep["q"] = np.sign(steep["q"]) * 2.0 ** rng.choice([-14, 0, 14], (1, 70, 2, 1))
    steep["k"] = np.sign(steep["k"]) * 3 * 2.0**12
    o, lse = references.attention(**steep)
    yield "attention", steep
    yield "attention_backward", steep | {"o": o, "lse": single(lse), "do": rng.standard_normal(o.shape) / 8}


def decoding(rng, _):
    def paged(page, lengths, *shapes):
        """A table, and caches in which all that no sequence has is NaN."""
        width = -(-max(lengths) // page)
        table = rng.permutation(len(lengths) * width).reshape(-1, width).astype(np.int32)
        used = np.zeros((table.size, page), bool)
        used[table.ravel()] = (np.arange(width * page) < np.array(lengths)[:, None]).reshape(-1, page)
        caches = [rng.standard_normal((*used.shape, *shape)) for shape in shapes]
        for cache in caches:
            cache[~used] = np.nan
        return {"table": table, "lengths": integers(*lengths)}, *caches

    for page, heads, depth, more in [
        (16, 6, 64, {"splits": 3}),
        (128, 2, 128, {"splits": 1, **BF16}),
        (5, 40, 32, {}),
    ]:
        pages, k, v = paged(page, [200, 0, 5], (2, depth), (2, depth))
        q = rng.standard_normal((3, heads, depth))
        yield "paged_attention", {"q": q, "k_cache": k, "v_cache": v, **pages, **more}
    pages, cache = paged(64, [70, 9], (576,))
    yield (
        "mla_decode",
        {"q": rng.standard_normal((2, 16, 576)), "cache": cache, **pages, "scale": 0.04, "splits": 2},
    )
    yield (
        "mla_decode",
        {"q": rng.standard_normal((2, 70, 576)), "cache": cache, **pages, "scale": 0.04, "splits": 1},
    )
    (k, v), caches = rng.standard_normal((2, 4, 3, 24)), rng.standard_normal((2, 3, 5, 3, 24))
    yield (
        "store_in_cache",
        {"k": k, "v": v, "k_cache": caches[0], "v_cache": caches[1], "slots": integers(7, -1, 0, 14)},
    )


def convolutions(rng, _):
    for channels, filters, taps, settings in [
        (32, 40, (3, 3), {"padding": 1}),
        (3, 24, (7, 5), {"stride": 2, "padding": (3, 2)}),
        (64, 64, (2, 3), {"stride": (3, 2), "dilation": (1, 2), **BF16}),
        (48, 40, (3, 2), {"groups": 2, "stride": 2, "padding": ((0, 2), (1, 0)), "flip": True}),
        (35, 70, (3, 3), {"groups": 35, "stride": (2, 4), "dilation": 2, "padding": 2, **F32}),
        (8, 8, (1, 2), {"stride": (16, 20), "dilation": (1, 21), "padding": ((1, 0), (1, 8))}),
    ]:
        x = rng.standard_normal((2, 11, 13, channels))
        w = rng.standard_normal((filters, *taps, channels // settings.get("groups", 1)))
        plain = {name: value for name, value in settings.items() if name != "dtype"}
        dy = rng.standard_normal(references.conv2d(x, w, **plain).shape)
        fused = {"bias": rng.standard_normal(filters), "activation": "relu"} if channels == 32 else {}
        yield "conv2d", {"x": x, "w": w, **fused, **settings}
        yield "conv2d_data_gradient", {"dy": dy, "w": w, "H": 11, "W": 13, **settings}
        splits = {"split_k": 1} if channels == 3 else {}
        yield "conv2d_weight_gradient", {"x": x, "dy": dy, "R": taps[0], "S": taps[1], **splits, **settings}


def rows(rng, _):
    for count, length, more in [(9, 384, {}), (3, 4096, BF16), (2, 40001, F32), (70, 5, {})]:
        x, residual = 3 * rng.standard_normal((2, count, length)) + 5
        weight, bias = rng.standard_normal((2, length))
        masked = np.where(rng.random(x.shape) < 0.2, -np.inf, x)
        masked[1] = -np.inf
        added = {"residual": residual} if length != 4096 else {}
        labels = rng.integers(0, length, count, np.int32)
        labels[1] = -100
        yield "softmax", {"x": masked, **more}
        yield "rms_norm", {"x": x, "weight": weight, **added, **more}
        yield "layer_norm", {"x": x, "weight": weight, "bias": bias, **added, **more}
        yield "cross_entropy", {"logits": x, "labels": labels, "gradient": length != 4096, **more}
        yield "argmax", {"x": np.where(x > 11, np.nan, masked.round() - 20), **more}


def pointwise(rng, _):
    x, odd = rng.standard_normal((21, 384)), rng.standard_normal((33, 77))
    yield "swiglu", {"x": x}
    yield "swiglu", {"x": odd, "up": odd[::-1], "activation": "gelu", **BF16}
    yield "embedding", {"table": x, "ids": integers(20, 0, 3, 3, -100, -1, 7)}
    yield "embedding", {"table": odd, "ids": np.array([32, -(2**32) + 1, 5]), "id_dtype": "int64", **F32}
    for images in (x, odd):
        names = ("mean", "variance", "weight", "bias")
        statistics = dict(zip(names, map(single, rng.uniform(0.5, 2, (4, images.shape[1])))))
        yield "batch_norm", {"x": images, **statistics, "activation": "relu"}
    for pairs, more in [(32, {}), (12, {"interleaved": True, **BF16})]:
        angles, positions = rng.uniform(0, 7, (50, pairs)), rng.integers(0, 50, 21, np.int32)
        tables = {"cos": single(np.cos(angles)), "sin": single(np.sin(angles))}
        yield "rotary", {"x": x.reshape(21, 6, 64), "positions": positions, **tables, **more}


FAMILIES = [products, quantized, experts, attention, decoding, convolutions, rows, pointwise]
