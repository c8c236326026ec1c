"""What is timed: each problem's data, its peers, and the compile-time values to try for it."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

Peers = dict[str, Callable[[], Any]]
# The kernel's arguments, what it should give (in float32), and the peers.
Data = tuple[list[torch.Tensor], torch.Tensor, Peers]

HOPPER = ("nvidia/h100", "nvidia/h200", "sm_90a")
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


@dataclass
class Problem:
    family: str
    name: str
    # Operations, or with the unit GB/s bytes.
    work: int
    unit: str
    # Each is a function of `kernels.py` and its definitions, with spaces between them.
    candidates: list[str]
    data: Callable[[], Data]


def normal(*shape: int, scale: float = 1) -> torch.Tensor:
    return (torch.randn(shape, device="cuda") * scale).bfloat16()


def tiles(function: str, *choices: tuple[int, int, int, int, int]) -> list[str]:
    names = ["block_m", "block_n", "block_k", "stages", "threads"]
    return [" ".join([function, *(f"{name}={n}" for name, n in zip(names, choice))]) for choice in choices]


def gemm_tiles(m: int, n: int, k: int) -> list[str]:
    """`k` elements fill 128 bytes."""
    if m <= 64:
        return tiles(
            "gemm",
            (64, 224, k, 5, 128),
            (64, 112, k, 3, 128),
            (64, 224, 2 * k, 2, 128),
            (64, 112, 2 * k, 4, 128),
        )
    if m <= 128:
        return (
            tiles("gemm", (64, 64, 2 * k, 5, 128))
            + tiles("split_gemm parts=4", (128, 128, k, 5, 256), (128, 128, 2 * k, 2, 256))
            + tiles("split_gemm parts=2", (128, 64, k, 7, 256), (128, 64, 2 * k, 3, 256))
        )
    if m * n <= 1 << 20:
        return tiles(
            "gemm",
            (128, 64, k, 7, 256),
            (64, 128, k, 7, 128),
            (128, 64, 2 * k, 3, 256),
            (128, 128, k, 5, 256),
        )
    return tiles(
        "gemm", (128, 256, k, 3, 256), (128, 256, k, 2, 256), (256, 128, k, 3, 256), (128, 128, k, 5, 256)
    )


def gemm(m: int, n: int, k: int) -> Data:
    x, w = normal(m, k), normal(n, k)
    return [x, w], x.float() @ w.float().T, {"PyTorch" if torch.version.hip else "cuBLAS": lambda: x @ w.T}


def fp8_gemm(m: int, n: int, k: int, fast: bool) -> Data:
    x, w = (normal(rows, k).to(torch.float8_e4m3fn) for rows in (m, n))
    one = torch.ones((), device="cuda")
    peer = partial(torch._scaled_mm, x, w.T, one, one, out_dtype=torch.bfloat16, use_fast_accum=fast)
    return [x, w], x.float() @ w.float().T, {"cuBLAS": peer}


def fused(function: Callable[..., torch.Tensor], arguments: list[torch.Tensor]) -> Data:
    peers: Peers = {"eager": partial(function, *arguments)}
    peers["torch.compile"] = partial(torch.compile(function, dynamic=False), *arguments)
    return arguments, function(*(argument.float() for argument in arguments)), peers


def gelu(m: int, n: int, k: int, form: str) -> Data:
    arguments = [normal(m, k), normal(n, k, scale=k**-0.5), normal(n)]
    return fused(
        lambda x, w, bias: F.gelu(F.linear(x, w, bias), approximate="tanh" if form == "tanh" else "none"),
        arguments,
    )


def swiglu(m: int, n: int, k: int) -> Data:
    arguments = [normal(m, k), normal(n, k, scale=k**-0.5), normal(n, k, scale=k**-0.5)]
    return fused(lambda x, gate, up: F.silu(F.linear(x, gate)) * F.linear(x, up), arguments)


def attention(size: int, causal: bool) -> Data:
    q, k, v = (normal(4, 32, 4096, size) for _ in range(3))

    def by(backend: SDPBackend, *operands: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(*operands, is_causal=causal)

    if torch.version.hip:
        expected = [by(SDPBackend.MATH, *(part.float() for part in batch)) for batch in zip(q, k, v)]
        default = partial(F.scaled_dot_product_attention, q, k, v, is_causal=causal)
        return [q, k, v], torch.stack(expected), {"PyTorch": default}
    backends = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention 2": SDPBackend.FLASH_ATTENTION}
    peers: Peers = {name: partial(by, backend, q, k, v) for name, backend in backends.items()}
    return [q, k, v], by(SDPBackend.EFFICIENT_ATTENTION, q.float(), k.float(), v.float()), peers


def tokens_first(size: int, causal: bool) -> Data:
    """Attention as the library takes it. The peers keep the order that suits them."""
    arguments, expected, peers = attention(size, causal)
    return [each.transpose(1, 2).contiguous() for each in arguments], expected.transpose(1, 2), peers


def rows(name: str) -> Data:
    x, scale, shift = normal(65536, 4096), normal(4096), normal(4096)
    functions: dict[str, Callable[[Any, Any, Any], torch.Tensor]] = {
        "softmax": lambda x, _scale, _shift: F.softmax(x, -1),
        "RMSNorm": lambda x, scale, _: F.rms_norm(x, (4096,), scale, 1e-5),
        "layer norm": lambda x, scale, shift: F.layer_norm(x, (4096,), scale, shift),
    }
    peers: Peers = {"copy": partial(torch.empty_like(x).copy_, x)}
    if torch.version.hip:
        peers["PyTorch"] = partial(functions[name], x, scale, shift)
    return [x, scale, shift], functions[name](x.float(), scale.float(), shift.float()), peers


def attending(family: str, size: int, causal: bool, candidates: list[str], data: Any) -> Problem:
    name, work = f"head size {size}" + ", causal" * causal, 4 * 128 * 4096**2 * size // (2 if causal else 1)
    return Problem(family, name, work, "TFLOP/s", candidates, partial(data, size, causal))


def product(family: str, shape: tuple[int, ...], candidates: list[str], data: Any, count: int = 1) -> Problem:
    m, n, k = shape
    # The library's kernels keep M dynamic, but for the few rows of decoding.
    sized = [f"{each} N={n} K={k}" + f" M={m}" * (":" not in each or m <= 128) for each in candidates]
    return Problem(family, f"{m}×{n}×{k}", 2 * count * m * n * k, "TFLOP/s", sized, partial(data, *shape))


def row_wise(name: str, candidates: list[str]) -> Problem:
    return Problem("65536×4096 bf16", name, 4 * 65536 * 4096, "GB/s", candidates, partial(rows, name))


def for_hopper() -> Iterator[Problem]:
    for shape in SHAPES:
        yield product("bf16 GEMM", shape, gemm_tiles(*shape[:2], 64), gemm)
    for fast, shape in itertools.product([False, True], SHAPES):
        way = " dtype=float8_e4m3fn" + " dispatch=wgmma_fp8" + "_fast" * fast
        candidates = [candidate + way for candidate in gemm_tiles(*shape[:2], 128)]
        yield product("fp8 GEMM" + ", fast sums" * fast, shape, candidates, partial(fp8_gemm, fast=fast))
    for form, name in {"erf": "T.erf", "fit": "a polynomial", "tanh": "tanh form"}.items():
        candidates = tiles(f"gemm_gelu form='{form}'", (128, 256, 64, 3, 256), (256, 128, 64, 3, 256))
        yield product(f"bias and GELU ({name})", (4096, 16384, 4096), candidates, partial(gelu, form=form))
    yield product("SwiGLU", (4096, 14336, 4096), tiles("swiglu", (128, 128, 64, 3, 256)), swiglu, 2)
    for size, causal in itertools.product([64, 128], [False, True]):
        blocks = {
            64: [(192, 128, 384), (128, 128, 256), (256, 64, 512), (64, 128, 128)],
            128: [(128, 128, 256), (128, 176, 256)],
        }
        candidates = [
            f"attention block_m={m} block_n={n} threads={threads} H=128 S=4096 D={size} causal={causal}"
            for m, n, threads in blocks[size]
        ]
        yield attending("attention", size, causal, candidates, attention)
    for name, function in {"softmax": "softmax", "RMSNorm": "norm", "layer norm": "norm centre=True"}.items():
        yield row_wise(name, [f"{function} threads={threads} M=65536 N=4096" for threads in (128, 256, 512)])


def from_library(shapes: list[tuple[int, int, int]]) -> Iterator[Problem]:
    for shape in shapes:
        candidate = "wavetile.kernels:gemm dtype=bfloat16 transpose_b=True"
        yield product("library's GEMM, untuned", shape, [candidate], gemm)
    for size, causal in itertools.product([64, 128], [False, True]):
        candidate = f"wavetile.kernels:attention dtype=bfloat16 H=32 G=32 D={size} V={size} causal={causal}"
        yield attending("library's attention, untuned", size, causal, [candidate], tokens_first)


def problems(target: str) -> list[Problem]:
    """Hopper has scripts and tiles of its own. Any other GPU times the kernel library."""
    if target in HOPPER:
        return [*for_hopper(), *from_library(SHAPES[1:4])]
    functions = {"softmax": "softmax", "RMSNorm": "rms_norm", "layer norm": "layer_norm"}
    return [
        *from_library(SHAPES),
        *(
            row_wise(name, [f"wavetile.kernels:{each} dtype=bfloat16 N=4096"])
            for name, each in functions.items()
        ),
    ]
