"""Sentence embeddings from a BERT encoder, such as sentence-transformers/all-MiniLM-L6-v2."""

import wavetile.language as T
from wavetile.kernels import attention, embedding, gemm, layer_norm

HALF = T.float16


@T.jit
def add_to_rows(rows, row):
    M, N = T.const("M, N")
    rows: T.Tensor((M, N), T.float32)
    row: T.Tensor((N,), T.float32)
    sums = T.empty((M, N), HALF)
    with T.Kernel(M) as i:
        for j in T.Parallel(N):
            sums[i, j] = rows[i, j] + row[j]
    return sums


@T.jit
def mean_direction(x, offsets):
    """The mean of each sentence's rows, as a vector of length 1."""
    (M, sentences), N = T.dynamic("M, sentences"), T.const("N")
    x: T.Tensor((M, N), HALF)
    offsets: T.Tensor((sentences + 1,), T.int32)
    vectors = T.empty((sentences, N), T.float32)
    with T.Kernel(sentences) as sentence:
        total, squares = T.alloc_fragment((N,), T.float32), T.alloc_fragment((N,), T.float32)
        square = T.alloc_fragment((1,), T.float32)
        T.clear(total)
        for row in T.serial(offsets[sentence], offsets[sentence + 1]):
            for j in T.Parallel(N):
                total[j] += x[row, j]
        for j in T.Parallel(N):
            squares[j] = total[j] * total[j]
        T.reduce_sum(squares, square, dim=0)
        for j in T.Parallel(N):
            vectors[sentence, j] = total[j] * T.rsqrt(T.max(square[0], 1e-24))
    return vectors


@T.program
def embed(tokens, positions, offsets, weights: T.Params):
    """A vector for each sentence. Their tokens follow each other, and `offsets` says where each starts."""
    M, sentences = T.dynamic("M, sentences")
    tokens: T.Tensor((M,), T.int32)
    positions: T.Tensor((M,), T.int32)
    offsets: T.Tensor((sentences + 1,), T.int32)
    config = weights.config
    assert config["model_type"] == "bert", f"this is a BERT encoder, and the model is {config['model_type']}"
    hidden, heads = config["hidden_size"], config["num_attention_heads"]

    def layer(name):
        # The cast of a weight is itself a weight, so it is computed once.
        return [weights[f"{name}.{part}"].astype(HALF) for part in ("weight", "bias")]

    def linear(name, x, **options):
        return gemm(x, *layer(name), transpose_b=True, block_m=64, **options)

    def norm(name, x):
        return layer_norm(x, *layer(f"{name}.LayerNorm"), epsilon=config["layer_norm_eps"])

    def table(name):
        return weights[f"embeddings.{name}_embeddings.weight"]

    words = embedding(table("word"), tokens, dtype=table("word").dtype).astype(HALF)
    places = add_to_rows(table("position").astype(T.float32), table("token_type").astype(T.float32)[0])
    places = embedding(places, positions)
    x, _ = layer_norm(words, *layer("embeddings.LayerNorm"), places, epsilon=config["layer_norm_eps"])
    for n in range(config["num_hidden_layers"]):
        name = f"encoder.layer.{n}"
        q, k, v = [
            linear(f"{name}.attention.self.{part}", x).reshape(1, M, heads, hidden // heads)
            for part in ("query", "key", "value")
        ]
        mixed = attention(q, k, v, offsets, offsets, block_m=64)[0].reshape(M, hidden)
        x = norm(f"{name}.attention.output", linear(f"{name}.attention.output.dense", mixed, residual=x))
        wide = linear(f"{name}.intermediate.dense", x, activation=config["hidden_act"])
        x = norm(f"{name}.output", linear(f"{name}.output.dense", wide, residual=x))
    return mean_direction(x, offsets)
