"""Greedy text generation with a Llama-style model, such as HuggingFaceTB/SmolLM2-135M-Instruct.

The caller owns the cache, which has room for `pages * PAGE` tokens of one sequence. `prefill` starts the
sequence and `decode` adds a token to it. Each returns the likeliest next token, and the logits.
"""

import math

import wavetile.language as T
from wavetile import kernels

PAGE = 64


def rope(config):
    """Newer checkpoints keep the settings of the rotary embedding apart."""
    return config.get("rope_parameters") or config


def sizes(weights):
    """The query heads, the key heads, the size of a head, and the type that the model computes in."""
    config = weights.config
    assert config["model_type"] == "llama", (
        f"this is a Llama decoder, and the model is {config['model_type']}"
    )
    for feature in ("rope_scaling", "attention_bias", "mlp_bias"):
        assert not config.get(feature), f"`{feature}` is not supported"
    assert rope(config).get("rope_type", "default") == "default", "only the default `rope_type` is supported"
    heads = config["num_attention_heads"]
    depth = config.get("head_dim") or config["hidden_size"] // heads
    return heads, config.get("num_key_value_heads") or heads, depth, weights["model.norm.weight"].dtype


def cache_type(weights):
    _, groups, depth, dtype = sizes(weights)
    return T.Tensor((weights.config["num_hidden_layers"], T.dynamic("pages"), PAGE, groups, depth), dtype)


@T.jit
def count_from(first: T.int32, count: T.int32):
    numbers = T.empty((count,), T.int32)
    with T.Kernel(T.ceildiv(count, 128)) as block:
        for i in T.Parallel(128):
            numbers[block * 128 + i] = first + block * 128 + i
    return numbers


@T.jit
def angles_of(positions, pairs, base):
    """The cosines and the sines of these positions' rotary angles."""
    M = T.dynamic("M")
    positions: T.Tensor((M,), T.int32)
    cos, sin = T.empty((M, pairs), T.float32), T.empty((M, pairs), T.float32)
    with T.Kernel(M, threads=64) as i:
        for j in T.Parallel(pairs):
            angle = positions[i] * T.exp2(j * (-math.log2(base) / pairs))
            cos[i, j], sin[i, j] = T.cos(angle), T.sin(angle)
    return cos, sin


@T.jit
def stacked(first, second, third, dtype):
    A, B, C, K = T.const("A, B, C, K")
    first: T.Tensor((A, K), dtype)
    second: T.Tensor((B, K), dtype)
    third: T.Tensor((C, K), dtype)
    rows = T.empty((A + B + C, K), dtype)
    for start, part in [(0, first), (A, second), (A + B, third)]:
        with T.Kernel(T.ceildiv(part.shape[0], 8)) as block:
            for i, j in T.Parallel(8, K):
                if block * 8 + i < part.shape[0]:
                    rows[start + block * 8 + i, j] = part[block * 8 + i, j]
    return rows


def layers(weights):
    """Each layer's weights. The three matrices of attention become one, which is computed once."""

    def of_layer(n):
        def get(name):
            return weights[f"model.layers.{n}.{name}.weight"]

        matrices = [get(f"self_attn.{part}_proj") for part in ("q", "k", "v")]
        attention = [get("input_layernorm"), stacked(*matrices, matrices[0].dtype), get("self_attn.o_proj")]
        feed_forward = [get(f"mlp.{part}_proj") for part in ("gate", "up", "down")]
        return [*attention, get("post_attention_layernorm"), *feed_forward]

    return [of_layer(n) for n in range(weights.config["num_hidden_layers"])]


def run(weights, tokens, first, through_layer):
    """`through_layer(n, x, weights, positions, turn)` is one layer; `turn` applies the rotary embedding."""
    config, (_, _, depth, dtype) = weights.config, sizes(weights)
    count, all_layers = tokens.shape[0], layers(weights)
    rows, positions = count_from(0, count), count_from(first, count)
    cos, sin = angles_of(positions, depth // 2, rope(config).get("rope_theta", 10000))

    def turn(x):
        return kernels.rotary(x, rows, cos, sin, dtype=dtype)

    table = weights["model.embed_tokens.weight"]
    x = kernels.embedding(table, tokens, dtype=dtype)
    for n, layer in zip(range(len(all_layers)), all_layers):
        # The next layer's weights arrive while this one computes.
        for weight in all_layers[n + 1] if n + 1 < len(all_layers) else []:
            T.io.prefetch(weight)
        x = through_layer(n, x, layer, positions, turn)
        for weight in layer:
            T.io.release(weight)
    logits = kernels.gemv(
        kernels.embedding(x, count_from(count - 1, 1), dtype=dtype),
        table if config.get("tie_word_embeddings") else weights["lm_head.weight"],
        norm_weight=weights["model.norm.weight"],
        epsilon=config["rms_norm_eps"],
        dtype=dtype,
        out_dtype=T.float32,
    )
    return kernels.argmax(logits, dtype=T.float32), logits


@T.program
def prefill(tokens, k_cache, v_cache, weights: T.Params):
    M = T.dynamic("M")
    tokens: T.Tensor((M,), T.int32)
    k_cache: cache_type(weights)
    v_cache: cache_type(weights)
    assert 0 < M and M <= k_cache.shape[1] * PAGE, "the prompt must fit the cache, and cannot be empty"
    (heads, groups, depth, dtype), epsilon = sizes(weights), weights.config["rms_norm_eps"]

    def linear(x, w, **options):
        return kernels.gemm(x, w, transpose_b=True, dtype=dtype, block_m=64, **options)

    def through_layer(n, x, layer, positions, turn):
        first_norm, qkv, out, second_norm, gate, up, down = layer
        normed = kernels.rms_norm(x, first_norm, epsilon=epsilon, dtype=dtype)
        q, k, v = [
            linear(normed, qkv[start * depth : (start + count) * depth]).reshape(M, count, depth)
            for start, count in [(0, heads), (heads, groups), (heads + groups, groups)]
        ]
        q, k = turn(q), turn(k)
        kernels.store_in_cache(k, v, k_cache[n], v_cache[n], positions, dtype=dtype)
        mixed, _ = kernels.attention(*[x.reshape(1, *x.shape) for x in (q, k, v)], causal=True, dtype=dtype)
        x = linear(mixed.reshape(M, heads * depth), out, residual=x)
        normed = kernels.rms_norm(x, second_norm, epsilon=epsilon, dtype=dtype)
        wide = kernels.swiglu(
            linear(normed, gate), linear(normed, up), weights.config["hidden_act"], dtype=dtype
        )
        return linear(wide, down, residual=x)

    return run(weights, tokens, 0, through_layer)


@T.program
def decode(token: T.Tensor((1,), T.int32), position: T.int32, k_cache, v_cache, weights: T.Params):
    k_cache: cache_type(weights)
    v_cache: cache_type(weights)
    assert 0 <= position and position < k_cache.shape[1] * PAGE, "the position must be in the cache"
    heads, groups, depth, dtype = sizes(weights)
    table, length = count_from(0, k_cache.shape[1]).reshape(1, -1), count_from(position + 1, 1)

    def linear(x, w, **options):
        return kernels.gemv(x, w, epsilon=weights.config["rms_norm_eps"], dtype=dtype, **options)

    def through_layer(n, x, layer, positions, turn):
        first_norm, qkv, out, second_norm, gate, up, down = layer
        qkv = linear(x, qkv, norm_weight=first_norm).reshape(-1, depth)
        qk = turn(qkv[: heads + groups].reshape(1, -1, depth))[0]
        q, k, v = [part.reshape(1, -1, depth) for part in (qk[:heads], qk[heads:], qkv[heads + groups :])]
        kernels.store_in_cache(k, v, k_cache[n], v_cache[n], positions, dtype=dtype)
        mixed = kernels.paged_attention(q, k_cache[n], v_cache[n], table, length, dtype=dtype)
        x = linear(mixed.reshape(1, -1), out, residual=x)
        wide = linear(x, up, gate=gate, norm_weight=second_norm, activation=weights.config["hidden_act"])
        return linear(wide, down, residual=x)

    return run(weights, token, position, through_layer)
