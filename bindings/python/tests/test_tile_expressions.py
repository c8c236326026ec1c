"""Tile expressions mean what NumPy makes of the same text."""

import importlib.util
import os
import random
import textwrap
from types import SimpleNamespace

import numpy as np
import pytest

import wavetile

NUMPY = SimpleNamespace(
    **{
        name: getattr(np, name)
        for name in ("exp", "sqrt", "abs", "where", "maximum", "minimum", "arange", "sum")
    },
    **{name: getattr(np, name) for name in ("zeros", "ones", "full", "zeros_like", "dot", "max", "argmax")},
    **{name: getattr(np, name) for name in ("float16", "float32", "int8", "int32", "int64")},
    clamp=np.clip,
    to_shared=np.copy,
    alloc_shared=np.empty,
    alloc_fragment=np.empty,
    alloc_local=np.empty,
    Parallel=lambda *extents: np.ndindex(*extents) if len(extents) > 1 else range(*extents),
    Pipelined=lambda count, num_stages: range(count),
)

KERNEL = """
import wavetile.language as T

@T.jit
def f(x, y, v, ids, n: T.int32, w):
    x: T.Tensor((16, 32), T.float32)
    y: T.Tensor((32, 16), T.float32)
    v: T.Tensor((32,), T.float32)
    ids: T.Tensor((16,), T.int32)
    w: T.Tensor((3, T.dynamic("N")), T.float32)
    out = T.empty({shape}, T.float64)
    with T.Kernel(1, threads=64):
{body}
        out[...] = r
    return out
"""


def inputs():
    rng = np.random.default_rng(0)
    x, y, v, w = (
        rng.integers(-4, 5, shape).astype(np.float32) for shape in [(16, 32), (32, 16), 32, (3, 700)]
    )
    return {"x": x, "y": y, "v": v, "ids": rng.permutation(16).astype(np.int32), "n": 3, "w": w}


def kernel(tmp_path, body, shape):
    path = tmp_path / f"k{len(list(tmp_path.iterdir()))}.py"
    path.write_text(KERNEL.format(shape=shape, body=textwrap.indent(body, " " * 8)))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.f


def agree(tmp_path, device, body):
    import torch

    names = inputs() | {"T": NUMPY}
    expected = dict(names)
    exec(body, names)
    given = {name: torch.tensor(it, device=device) if name != "n" else it for name, it in inputs().items()}
    found = kernel(tmp_path, body, np.shape(names["r"]) or (1,))(**given).cpu().numpy()
    np.testing.assert_allclose(found, np.reshape(names["r"], found.shape), rtol=2e-6, atol=1e-6, err_msg=body)
    for name in ("x", "y", "v", "w"):
        np.testing.assert_allclose(
            given[name].cpu().numpy(), expected[name], rtol=2e-6, atol=1e-6, err_msg=body
        )


CASES = {
    "softmax": "m = x.max(1)\np = T.exp(x - m[:, None])\nr = p / p.sum(1, keepdims=True)",
    "row broadcast": "r = x * v + 1",
    "outer": "r = v[:, None] * ids[None, :]",
    "where": "r = T.where(T.arange(16)[:, None] >= T.arange(32), x, -1.5)",
    "masks": "r = T.where((x > 0) & ~(x == 2) | (v < -3), 1, 0)",
    "steps": "r = x[::2, 1::3] + x[1::2, :-1:3]",
    "backwards": "r = x[::-1, 20:3:-4]",
    "view of a view": "r = x[2:14, 4:][::3, ::-2][1:, None, 2]",
    "ellipsis": "r = x[..., None, 3] + v[:5]",
    "transpose": "r = x.T - y",
    "transposed tile": "t = x * 2\nr = t.T + y",
    "slice past a tile": "t = x * 2\nr = t[:, 24:100] + 1",
    "reductions": "r = x.sum(0) + x.min(axis=0) * x.mean(0) + T.max(y, axis=1) + T.sum(y, 1)",
    "to a number": "r = x.sum() + v.max() * x[3, :].min()",
    "two dimensions": "r = (x[:, None, :] * v[:4, None]).sum((0, 2))",
    "any and all": "r = T.where((x > 3).any(1), 1, 0) + T.where((x > -4).all(1), 2, 0)",
    "count": "r = (x > 0).sum(1)",
    "narrow sum": "r = (x * 30).astype(T.int8).sum(1)",
    "narrow wraps": "b = (x * 30).astype(T.int8)\nr = (b + b).astype(T.int32)",
    "argmax": "r = x.argmax(1) + T.argmax(-y, axis=0)",
    "scan": "r = x.cumsum(1)",
    "number from a tile": "t = x + 1\nr = v * t[2, 3]",
    "elements in a loop": "t = x + 1\nk = T.arange(32) * 2\nr = T.zeros((16, 32))\n"
    "for i, j in T.Parallel(16, 32):\n    r[i, j] = t[i, j] * k[j]",
    "a tile is a snapshot": "s = T.alloc_shared((16, 32), T.float32)\ns[:, :] = x\nt = s * 2\ns[:, :] = 1\nr = t + s",
    "so is one with no name": "s = x.copy()\ndef g(t):\n    s[:, :] = 1\n    return t + s\nr = g(s * 2)",
    "a view is not": "s = x.copy()\nt = s[::2]\ns += 1\nr = t",
    "write through a view": "r = x.copy()\nr[::2, ::-1] = v\nr.T[3, :] = 7",
    "reverse in place": "x[:, :] = x[::-1, :] + 1\nr = x",
    "subtract own row": "x -= x[0:1, :]\nr = x",
    "transpose in place": "r = x[:, :16].copy()\nr[:, :] = r.T",
    "broadcast store": "r = T.zeros((16, 32))\nr[:, :] = v\nr[4:8, :] = ids[:4, None]",
    "gather": "r = x[ids, :] + x[:, ids].sum(1)[:, None]",
    "gather pairs": "r = x[ids[:, None], T.arange(0, 32, 2)[None, :]]",
    "gather from a tile": "t = x * 2\nr = t[ids, 3]",
    "scatter": "x[ids, :] = y.T * 2\nr = x",
    "product": "r = x @ y",
    "product of transposes": "r = y.T @ x.T + 1",
    "product of halves": "r = T.dot(x.astype(T.float16), y.astype(T.float16)) * 2",
    "accumulated product": "r = T.zeros((16, 16), T.float32)\nfor k in T.Pipelined(2, num_stages=2):\n"
    "    r += x[:, k * 16 : k * 16 + 16] @ y[k * 16 : k * 16 + 16, :]",
    "product into its operand": "r = x[:, :16].copy()\nr += r @ r",
    "carried": "r = T.zeros((32,))\nfor k in range(n):\n    r = r * 2 + x[k, :]",
    "carried from a number": "r = 0\nfor k in range(n):\n    r = r + x[k, :]",
    "carried and widened": "r = ids * 1\nfor k in range(n):\n    r = r / 2",
    "carried old and new": "m = T.full((32,), -9.0)\nr = T.zeros((32,))\nfor k in range(n):\n    old = m\n"
    "    m = T.maximum(m, x[k, :])\n    r += m - old * 2",
    "swapped": "a, b = v * 1, v * v\nfor k in range(n):\n    a, b = b, a + b\nr = a - b * 3",
    "loop that does not run": "r = v * 2\nfor k in range(n - 3):\n    r = x[k, :] + 1",
    "last iteration": "r = v * 2\nfor k in range(n):\n    r = x[k, :] + 1",
    "break": "r = v * 1\nfor k in range(10):\n    r = r + 1\n    if k == n:\n        break\n    r = r * 2",
    "while": "r = T.abs(v) + 1\nwhile r.max() < 100:\n    r = r * 3",
    "condition": "r = x * 1\nfor k in range(n):\n    if k == 1:\n        r = T.where(r > 0, r, 0)\n    r = r - 1",
    "both sides": "if n > 2:\n    r = x + 1\nelse:\n    r = x - 1",
    "running indices": "at = T.arange(8)\nr = T.zeros((8,))\nfor k in range(n):\n    r += v[at]\n    at += 8",
    "made before a loop": "s = v.copy()\nr = T.zeros((32,))\ndef g(t):\n    for k in range(n):\n        r[:] += t\n"
    "        s[:] += 1\ng(s * 2)",
    "dynamic rows": "w[0, :] = w[1, :] * 2 + w[2, :]\nr = w.sum(1) + w[0, :].max()",
    "dynamic softmax": "e = T.exp(w[0, :] - w[0, :].max())\nw[1, :] = e / e.sum()\nr = w[1, :8]",
    "each thread's own": "r = T.zeros((16,))\nfor i in T.Parallel(16):\n    r[i] = (x[i, :] * v).sum()",
    "a long chain": "r = v * 1\ndef g(t):\n    return t + 1\nfor k in [0] * 300:\n    r = g(g(r))",
}


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_numpy(tmp_path, device, name):
    agree(tmp_path, device, CASES[name])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("r = x + y", r"shapes \(16, 32\) and \(32, 16\) cannot be broadcast"),
        ("v[:] = x * 2\nr = 0", r"shape \(16, 32\) cannot be stored in one of shape \(32,\)"),
        ("r = 1 if x > 0 else 2", "`T.where` chooses"),
        ("r = x[x > 0]", "must hold integers"),
        ("t = ids * 1\nt += 0.5\nr = 0", "cannot replace int32 in place"),
        ("r = x.sum(2)", "no dimension 2"),
        ("r = x @ x", "M×K and K×N"),
        ("t = w[0, :] * 2\nw[0, :] = 1\nw[1, :] = t\nr = 0", "is not constant"),
        ("a = v * 1\nb = a\nif n > 5:\n    a = a + 1\na += 1\nr = b.sum()", "changed in place"),
    ],
)
def test_what_has_no_meaning_is_refused(tmp_path, body, message):
    with pytest.raises(wavetile.CompileError, match=message):
        kernel(tmp_path, body, (1,))(**inputs())


class Writer:
    """Random statements on tiles of 8 × 8 small integers, with names that share them, loops and conditions."""

    NAMES = ["a", "b", "c", "s"]

    def __init__(self, seed):
        self.rng, self.loops = random.Random(seed), 0

    def view(self):
        name = self.rng.choice(self.NAMES)
        return name + self.rng.choice(["", "", "", "[:, :]", ".T", "[::-1, :]", "[:, ::-1]"])

    def term(self, depth):
        a, b = (self.term(depth - 1) if depth and self.rng.random() < 0.5 else self.view() for _ in range(2))
        forms = [f"({a} + {b})", f"({a} * 3 - {b})", f"T.where({a} > {b}, {a}, 2)", f"T.maximum({a}, {b})"]
        forms += [f"({a} + {b}.max(1)[:, None])", f"({a} - {b}[2, :])", f"({a} + {b}[1::2, :].min(0))"]
        return self.rng.choice([*forms, f"({a} + T.arange(8))", f"({a} + {b}[5, 1])", f"({a} + n)"])

    def block(self, depth, in_loop):
        lines = []
        for _ in range(self.rng.randint(1, 3)):
            name, other, value = *self.rng.choices(self.NAMES[:3], k=2), f"{self.term(1)} % 11"
            kind = self.rng.choice(
                ["new"] * 4 + ["store", "update", "same", "jump"] + ["if", "for", "for"] * (depth > 0)
            )
            test = self.rng.choice(
                ["n > 2", "n < 2", f"{name}[1, 1] > 4", f"(k{self.loops} + n) % 2 == 0"][: 3 + in_loop]
            )
            if kind == "if":
                lines += [f"if {test}:", *self.inner(depth, in_loop)]
                lines += ["else:", *self.inner(depth, in_loop)] * self.rng.randint(0, 1)
            elif kind == "for":
                self.loops += 1
                lines += [
                    f"for k{self.loops} in range({self.rng.choice(['n', '2', 'n - 3'])}):",
                    *self.inner(depth, True),
                ]
                self.loops -= 1
            elif kind == "jump" and in_loop:
                lines += [f"if {test}:", "    " + self.rng.choice(["break", "continue"])]
            else:
                forms = {
                    "store": f"{self.view()}[...] = {value}",
                    "update": f"{name} ^= {value}",
                    "same": f"{name} = {other}",
                }
                lines.append(forms.get(kind, f"{name} = {value}"))
        return lines

    def inner(self, depth, in_loop):
        return ["    " + line for line in self.block(depth - 1, in_loop)]

    def body(self):
        first = [
            f"{name} = x[:8, {8 * k}:{8 * k + 8}].astype(T.int32)" for k, name in enumerate(self.NAMES[:3])
        ]
        first += ["s = T.alloc_shared((8, 8), T.int32)", "s[...] = x[8:, :8]"]
        return "\n".join(
            [*first, *self.block(2, False), *self.block(2, False), "r = ((a * 32 + b) * 32 + c) * 32 + s"]
        )


def test_random_statements_agree_with_numpy_or_are_refused(tmp_path, device):
    seeds = range(*map(int, os.environ.get("WAVETILE_SEEDS", "0..60").split("..")))
    refused = []
    for seed in seeds:
        try:
            agree(tmp_path, device, Writer(seed).body())
        except wavetile.CompileError as error:
            assert "changed in place" in str(error), f"{error}\n{Writer(seed).body()}"
            refused.append(seed)
    assert len(refused) < len(seeds) / 5, refused
