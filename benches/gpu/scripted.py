"""The plain scripts of `scripts.py` on Hopper: their data, their peers, and the tiles to try."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import scripts
import torch
import torch.nn.functional as F
from problem import BACKENDS, Calls, Problem, Setup, normal, plainly
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

Candidates = list[dict[str, Any]]
SHAPES = [
    (1024, 1024, 1024),
    (2048, 2048, 2048),
    (4096, 4096, 4096),
    (8192, 8192, 8192),
    (4096, 6144, 4096),
    (4096, 28672, 4096),
    (4096, 4096, 14336),
    (16, 28672, 4096),
    (128, 4096, 14336),
]


def tiles(*choices: tuple[int, int, int, int, int], **more: Any) -> Candidates:
    names = ["block_m", "block_n", "block_k", "stages", "threads"]
    return [dict(zip(names, choice)) | more for choice in choices]


def gemm_tiles(m: int, n: int, k: int) -> tuple[Any, Candidates]:
    """`k` elements fill 128 bytes."""
    if m <= 64:
        return scripts.gemm, tiles(
            (64, 224, k, 5, 128), (64, 112, k, 3, 128), (64, 224, 2 * k, 2, 128), (64, 112, 2 * k, 4, 128)
        )
    if m <= 128:
        quarters = tiles((128, 128, k, 5, 256), (128, 128, 2 * k, 2, 256), parts=4)
        return scripts.split_gemm, quarters + tiles((128, 64, k, 7, 256), (128, 64, 2 * k, 3, 256), parts=2)
    if m * n <= 1 << 20:
        return scripts.gemm, tiles((128, 64, k, 7, 256), (64, 128, k, 7, 128), (128, 64, 2 * k, 3, 256))
    return scripts.gemm, tiles((128, 256, k, 3, 256), (256, 128, k, 3, 256), (128, 128, k, 5, 256))


def gemm(m: int, n: int, k: int) -> Setup:
    x, w = normal(m, k), normal(n, k)
    return Setup({"x": x, "w": w}, {"cuBLAS": lambda: x @ w.T}, expected=lambda: x.float() @ w.float().T)


def fp8_gemm(m: int, n: int, k: int, fast: bool) -> Setup:
    x, w = (normal(rows, k, dtype=torch.float8_e4m3fn) for rows in (m, n))
    one = torch.ones((), device="cuda")
    peer = partial(torch._scaled_mm, x, w.T, one, one, out_dtype=torch.bfloat16, use_fast_accum=fast)
    arguments = {"x": x, "w": w, "dispatch": "wgmma_fp8_fast" if fast else "wgmma_fp8"}
    return Setup(arguments, {"cuBLAS": peer}, expected=lambda: x.float() @ w.float().T)


def fused(function: Callable[..., Tensor], tensors: dict[str, Tensor], **options: Any) -> Setup:
    setup = plainly(tensors | options, lambda: function(*tensors.values()))
    return replace(setup, expected=lambda: function(*(each.float() for each in tensors.values())))


def gelu(m: int, n: int, k: int, form: str) -> Setup:
    tensors = {"x": normal(m, k), "w": normal(n, k, scale=k**-0.5), "bias": normal(n)}
    way = "tanh" if form == "tanh" else "none"
    return fused(lambda x, w, bias: F.gelu(F.linear(x, w, bias), approximate=way), tensors, form=form)


def swiglu(m: int, n: int, k: int) -> Setup:
    tensors = {"x": normal(m, k), "gate": normal(n, k, scale=k**-0.5), "up": normal(n, k, scale=k**-0.5)}
    return fused(lambda x, gate, up: F.silu(F.linear(x, gate)) * F.linear(x, up), tensors)


def attention(size: int, causal: bool) -> Setup:
    q, k, v = (normal(4, 32, 4096, size) for _ in range(3))

    def by(backend: SDPBackend, dtype: torch.dtype = torch.bfloat16) -> Tensor:
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(q.to(dtype), k.to(dtype), v.to(dtype), is_causal=causal)

    arguments = {"q": q.flatten(0, 1), "k": k.flatten(0, 1), "v": v.flatten(0, 1), "causal": causal}
    peers: Calls = {name: partial(by, backend) for name, backend in BACKENDS.items()}
    return Setup(arguments, peers, expected=partial(by, SDPBackend.EFFICIENT_ATTENTION, torch.float32))


def rows(name: str) -> Setup:
    x, scale, shift = normal(65536, 4096), normal(4096), normal(4096)
    forms: dict[str, tuple[dict[str, Any], Callable[[], Tensor]]] = {
        "softmax": ({}, lambda: F.softmax(x.float(), -1)),
        "RMSNorm": (
            {"scale": scale, "shift": shift},
            lambda: F.rms_norm(x.float(), (4096,), scale.float(), 1e-5),
        ),
        "layer norm": (
            {"scale": scale, "shift": shift, "centre": True},
            lambda: F.layer_norm(x.float(), (4096,), scale.float(), shift.float()),
        ),
    }
    arguments, expected = forms[name]
    # In a graph, `copy_` goes to a copy engine, which is slower than this kernel.
    copy = partial(torch.add, x, 0, out=torch.empty_like(x))
    return Setup({"x": x, **arguments}, {"copy": copy}, expected=expected)


def product(
    family: str, shape: tuple[int, int, int], way: tuple[Any, Candidates], data: Any, count: int = 1
) -> Problem:
    m, n, k = shape
    return Problem(family, f"{m}×{n}×{k}", way[0], partial(data, *shape), way[1], 2 * count * m * n * k)


def problems() -> Iterator[Problem]:
    for shape in SHAPES:
        yield product("bf16 GEMM", shape, gemm_tiles(*shape[:2], 64), gemm)
    for fast, shape in itertools.product([False, True], SHAPES):
        yield product(
            "fp8 GEMM" + ", fast sums" * fast,
            shape,
            gemm_tiles(*shape[:2], 128),
            partial(fp8_gemm, fast=fast),
        )
    way = scripts.gemm_gelu, tiles((128, 256, 64, 3, 256), (256, 128, 64, 3, 256))
    for form, name in {"erf": "T.erf", "fit": "a polynomial", "tanh": "tanh form"}.items():
        yield product(f"bias and GELU ({name})", (4096, 16384, 4096), way, partial(gelu, form=form))
    yield product("SwiGLU", (4096, 14336, 4096), (scripts.swiglu, [{}]), swiglu, 2)
    blocks = {64: [(192, 128, 384), (128, 128, 256), (256, 64, 512)], 128: [(128, 128, 256), (128, 176, 256)]}
    for size, causal in itertools.product(blocks, [False, True]):
        candidates = [dict(zip(["block_m", "block_n", "threads"], block)) for block in blocks[size]]
        label, operations = (
            f"head size {size}" + ", causal" * causal,
            4 * 128 * 4096**2 * size // (1 + causal),
        )
        yield Problem(
            "attention", label, scripts.attention, partial(attention, size, causal), candidates, operations
        )
    for name, function in {
        "softmax": scripts.softmax,
        "RMSNorm": scripts.norm,
        "layer norm": scripts.norm,
    }.items():
        yield Problem(
            "65536×4096 bf16", name, function, partial(rows, name), [{"threads": n} for n in (128, 256, 512)]
        )
