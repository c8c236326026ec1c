"""Runs the programs of examples/models on small random checkpoints, and compares them with NumPy.

usage: models.py WAVETILE [OPTION OF `wavetile run`]...
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import references as numpy_kernels
from run import ROOT, call, compare
from safetensors.numpy import save_file

HIDDEN, WIDE, WORDS, LAYERS = 96, 160, 50, 2
SIZES = {"hidden_size": HIDDEN, "num_attention_heads": 3, "num_hidden_layers": LAYERS}
rng = np.random.default_rng(1)


def checkpoint(folder, config, shapes, dtype):
    def draw(name, shape):
        values = rng.standard_normal(shape)
        if len(shape) == 1:
            return values / 4 + name.endswith("weight")
        return values if "embed" in name else values / shape[1] ** 0.5

    weights = {name: draw(name, shape).astype(dtype) for name, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(SIZES | config))
    return {name: values.astype(float) for name, values in weights.items()}


def run(folder, function, **inputs):
    flags = [ROOT / "examples/models" / function, "--params", folder, "-o", folder / "out", "--json"]
    for name, values in inputs.items():
        np.save(folder / f"{name}.npy", values)
        flags += ["-i", f"{name}={folder / name}.npy"]
    report = json.loads(call(sys.argv[1], "run", *flags, *(sys.argv[2:] or ["--device", "emulator"])).stdout)
    return [np.load(output["path"]) for output in report["outputs"]]


def bert(folder):
    layers = {"embeddings.LayerNorm": (HIDDEN,)}
    for n in range(LAYERS):
        square = ["self.query", "self.key", "self.value", "output.dense"]
        parts = {f"attention.{name}": (HIDDEN, HIDDEN) for name in square}
        parts |= {"intermediate.dense": (WIDE, HIDDEN), "output.dense": (HIDDEN, WIDE)}
        parts |= {"attention.output.LayerNorm": (HIDDEN,), "output.LayerNorm": (HIDDEN,)}
        layers |= {f"encoder.layer.{n}.{name}": shape for name, shape in parts.items()}
    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    tables = [f"embeddings.{name}_embeddings.weight" for name in ("word", "position", "token_type")]
    config = {"model_type": "bert", "layer_norm_eps": 1e-12, "hidden_act": "gelu"}
    w = checkpoint(folder, config, shapes | dict.fromkeys(tables, (WORDS, HIDDEN)), np.float32)

    def linear(name, x):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def norm(name, x):
        return numpy_kernels.layer_norm(
            x, w[f"{name}.LayerNorm.weight"], w[f"{name}.LayerNorm.bias"], epsilon=0
        )

    def embed(tokens):
        x = norm("embeddings", w[tables[0]][tokens] + w[tables[1]][: len(tokens)] + w[tables[2]][0])
        for name in (f"encoder.layer.{n}" for n in range(LAYERS)):
            parts = [linear(f"{name}.attention.self.{part}", x) for part in ("query", "key", "value")]
            mixed = numpy_kernels.attention(*(part.reshape(1, len(x), 3, -1) for part in parts))[0]
            x = x + linear(f"{name}.attention.output.dense", mixed.reshape(x.shape))
            x = norm(f"{name}.attention.output", x)
            wide = numpy_kernels.ACTIVATIONS["gelu"](linear(f"{name}.intermediate.dense", x))
            x = norm(f"{name}.output", x + linear(f"{name}.output.dense", wide))
        return x.sum(0) / np.linalg.norm(x.sum(0))

    sentences = [rng.integers(0, WORDS, length, np.int32) for length in (7, 49, 20)]
    positions = np.concatenate([np.arange(len(tokens), dtype=np.int32) for tokens in sentences])
    inputs = {
        "tokens": np.concatenate(sentences),
        "positions": positions,
        "offsets": np.int32([0, 7, 56, 76]),
    }
    compare("vectors", *run(folder, "bert.py:embed", **inputs), np.array(list(map(embed, sentences))), 0.005)


def llama(folder):
    parts = {"input_layernorm": (HIDDEN,), "post_attention_layernorm": (HIDDEN,)}
    parts |= {f"self_attn.{part}_proj": (HIDDEN if part in "qo" else 32, HIDDEN) for part in "qkvo"}
    parts |= {"mlp.gate_proj": (WIDE, HIDDEN), "mlp.up_proj": (WIDE, HIDDEN), "mlp.down_proj": (HIDDEN, WIDE)}
    shapes = {
        f"model.layers.{n}.{name}.weight": shape for name, shape in parts.items() for n in range(LAYERS)
    }
    shapes |= {"model.norm.weight": (HIDDEN,)}
    shapes |= dict.fromkeys(["model.embed_tokens.weight", "lm_head.weight"], (WORDS, HIDDEN))
    config = {"model_type": "llama", "num_key_value_heads": 1, "rms_norm_eps": 1e-6, "hidden_act": "silu"}
    w = checkpoint(folder, config | {"rope_theta": 500}, shapes, np.float16)

    tokens = rng.integers(0, WORDS, 71, np.int32)
    x, angles = w["model.embed_tokens.weight"][tokens], np.outer(range(71), 500 ** (-np.arange(16) / 16))
    for n in range(LAYERS):
        first, second, *qkv, out, gate, up, down = (w[f"model.layers.{n}.{name}.weight"] for name in parts)
        q, k, v = ((numpy_kernels.rms_norm(x, first) @ matrix.T).reshape(71, -1, 32) for matrix in qkv)
        q, k = (numpy_kernels.rotary(part, np.arange(71), np.cos(angles), np.sin(angles)) for part in (q, k))
        x = x + numpy_kernels.attention(q[None], k[None], v[None], causal=True)[0].reshape(x.shape) @ out.T
        normed = numpy_kernels.rms_norm(x, second)
        x = x + numpy_kernels.swiglu(normed @ gate.T, normed @ up.T) @ down.T
    expected = numpy_kernels.rms_norm(x, w["model.norm.weight"]) @ w["lm_head.weight"].T

    cache = np.full((LAYERS, 2, 64, 1, 32), np.nan, np.float16)
    caches = {"k_cache": cache, "v_cache": cache}
    steps = {"prefill": {"tokens": tokens[:70]}, "decode": {"token": tokens[70:], "position": np.int32(70)}}
    for (function, inputs), wanted in zip(steps.items(), expected[69:]):
        token, logits, *written = run(folder, f"llama.py:{function}", **inputs, **caches)
        caches = dict(zip(caches, written))
        compare(function, logits[0], wanted, 0.005)
        compare("token", token, logits.argmax(1), 0)


if __name__ == "__main__":
    for model in (bert, llama):
        with tempfile.TemporaryDirectory() as folder:
            model(Path(folder))
