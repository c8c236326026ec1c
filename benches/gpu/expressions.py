"""Kernels that are written with tile expressions, each beside the loops that they stand for, and PyTorch."""

import runpy
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from problem import Problem, Setup, normal
from torch.nn import functional

ROOT = Path(__file__).parents[2]
scripts = runpy.run_path(str(ROOT / "tests/scripts/expressions.py"))
linear_by_loops = runpy.run_path(str(ROOT / "examples/linear.py"))["linear"]


def halves(**shapes: tuple[int, ...]) -> dict[str, Any]:
    return {name: normal(*shape, dtype=torch.float16) for name, shape in shapes.items()}


def beside(arguments: dict[str, Any], loops: Callable[..., Any], peer: Callable[..., Any]) -> Setup:
    return Setup(arguments, {"PyTorch": partial(peer, **arguments), "loops": partial(loops, **arguments)})


def linear(size: int) -> Setup:
    arguments = halves(x=(size, size), w=(size, size)) | {"bias": normal(size, dtype=torch.float32)}
    bias = arguments["bias"].half()
    return beside(arguments, linear_by_loops, lambda x, w, **_: functional.linear(x, w, bias))


def attention(length: int, depth: int) -> Setup:
    def peer(q: Any, k: Any, v: Any) -> Any:
        return functional.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)[0]

    return beside(halves(**dict.fromkeys("qkv", (32, length, depth))), scripts["attention_by_loops"], peer)


def rows(function: Callable[..., Any], count: int, width: int) -> Setup:
    return beside(halves(x=(count, width)), partial(function, by_loops=True), lambda x: x.softmax(1))


def pairs(count: int) -> Setup:
    def peer(x: Any, cos: Any, sin: Any) -> Any:
        a, b = x[:, ::2], x[:, 1::2]
        return torch.stack([a * cos - b * sin, b * cos + a * sin], -1).flatten(1)

    return beside(
        halves(x=(count, 128), cos=(count, 64), sin=(count, 64)),
        partial(scripts["rotate"], by_loops=True),
        peer,
    )


def problems() -> Iterator[Problem]:
    for size in (1024, 4096):
        yield Problem("linear", str(size), scripts["linear"], partial(linear, size))
    for length, depth in ((1024, 64), (4096, 128)):
        yield Problem(
            "attention", f"{length}×{depth}", scripts["attention"], partial(attention, length, depth)
        )
    for family, function in (
        ("softmax", scripts["softmax"]),
        ("softmax, dynamic width", scripts["any_softmax"]),
    ):
        for count, width in ((512, 1000), (8192, 8192)):
            yield Problem(family, f"{count}×{width}", function, partial(rows, function, count, width))
    yield Problem("rotary", "262144×128", scripts["rotate"], partial(pairs, 262144))
