"""Tile expressions mean what NumPy makes of the same text."""

import importlib.util
import os
import random
import textwrap
from pathlib import Path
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


# Each is a title and some statements, which leave their result in `r`.
TEXT = Path(__file__).with_name("tile_expressions.txt").read_text()
CASES = dict(case.removeprefix("# ").split("\n", 1) for case in TEXT.strip().split("\n\n"))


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
    """Random statements on tiles of 8 × 8 small integers, with shared names, loops and conditions."""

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
