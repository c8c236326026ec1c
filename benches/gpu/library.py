"""Each function of the kernel library at the sizes of real models, with PyTorch's ways to do the same."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from problem import BACKENDS, Calls, Problem, Setup, normal, plainly
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from wavetile import kernels

BLAS = "PyTorch" if torch.version.hip else "cuBLAS"


def positive(*shape: int) -> Tensor:
    return torch.rand(shape, device="cuda") + 0.5


def integers(low: int, high: int, *shape: int, dtype: torch.dtype = torch.int32) -> Tensor:
    return torch.randint(low, high, shape, device="cuda", dtype=dtype)


def gemm(m: int, n: int, k: int) -> Setup:
    a, b = normal(m, k), normal(n, k)
    sizes = {"M": m} if m <= 128 else {}
    return Setup({"a": a, "b": b, "transpose_b": True, **sizes}, {BLAS: lambda: a @ b.T})


def fused_gemm(m: int, n: int, k: int) -> Setup:
    a, b, bias, residual = normal(m, k), normal(n, k, scale=k**-0.5), normal(n), normal(m, n)
    arguments = dict(a=a, b=b, bias=bias, residual=residual, transpose_b=True, activation="gelu")
    return plainly(arguments, lambda: F.gelu(F.linear(a, b, bias)) + residual)


def batched_gemm(count: int, size: int) -> Setup:
    a, b = normal(count, size, size), normal(count, size, size)
    return Setup({"a": a, "b": b}, {BLAS: lambda: a @ b})


def gemv(n: int, k: int) -> Setup:
    x, w = normal(1, k), normal(n, k)
    return plainly({"x": x, "w": w}, lambda: F.linear(x, w))


def gemm_fp8(m: int, n: int, k: int) -> Setup:
    a, b = (normal(rows, k, dtype=torch.float8_e4m3fn) for rows in (m, n))
    a_scale, b_scale = positive(m, k // 128), positive(n // 128, k // 128)
    scales = a_scale.T.contiguous().T, b_scale.T
    peer = partial(torch._scaled_mm, a, b.T, *scales, out_dtype=torch.bfloat16)
    return Setup({"a": a, "b": b, "a_scale": a_scale, "b_scale": b_scale}, {BLAS: peer})


def nibbles(packed: Tensor) -> Tensor:
    return torch.stack([packed & 15, packed >> 4], -1).flatten(1)


def gemm_mxfp4(m: int, n: int, k: int) -> Setup:
    a, b = (integers(0, 256, rows, k // 2, dtype=torch.uint8) for rows in (m, n))
    a_scale, b_scale = (integers(124, 131, rows, k // 32, dtype=torch.uint8) for rows in (m, n))
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device="cuda")
    values = torch.cat([values, -values])

    def widened(packed: Tensor, scale: Tensor) -> Tensor:
        blocks = values[nibbles(packed).int()].unflatten(1, (-1, 32))
        return (blocks * torch.exp2(scale[..., None] - 127.0)).flatten(1).bfloat16()

    arguments = {"a": a.view(torch.float4_e2m1fn_x2), "b": b.view(torch.float4_e2m1fn_x2)}
    arguments |= {"a_scale": a_scale, "b_scale": b_scale}
    return plainly(arguments, lambda: widened(a, a_scale) @ widened(b, b_scale).T)


def gemm_int4(m: int, n: int, k: int) -> Setup:
    a, b = normal(m, k), integers(0, 256, n, k // 2, dtype=torch.uint8)
    scales = positive(n, k // 128).bfloat16()
    shuffled = torch._convert_weight_to_int4pack(b << 4 | b >> 4, 8)
    with_zeros = torch.stack([scales.T, torch.zeros_like(scales.T)], -1).contiguous()

    def plain() -> Tensor:
        return a @ ((nibbles(b).bfloat16() - 8).unflatten(1, (-1, 128)) * scales[..., None]).flatten(1).T

    arguments = {"a": a, "b": b, "scales": scales} | ({"M": m} if m <= 128 else {})
    return plainly(
        arguments, plain, int4pack=partial(torch._weight_int4pack_mm, a, shuffled, 128, with_zeros)
    )


def top_k_routing(tokens: int, experts: int, top_k: int) -> Setup:
    logits = normal(tokens, experts, dtype=torch.float32)

    def plain() -> tuple[Tensor, Tensor]:
        largest, chosen = logits.topk(top_k)
        return largest.softmax(-1), chosen

    # `topk` puts equal logits in any order, and among so many there often are two.
    def stable() -> tuple[Tensor, Tensor]:
        return plain()[0], logits.argsort(descending=True, stable=True)[:, :top_k]

    return Setup({"logits": logits, "top_k": top_k}, {"eager": plain}, plain, expected=stable)


def routed(tokens: int, experts: int, top_k: int) -> tuple[Tensor, Callable[[], tuple[Tensor, Tensor]]]:
    chosen = positive(tokens, experts).topk(top_k).indices.int()
    bounds = torch.arange(experts + 1, device="cuda", dtype=torch.int32)

    def sort() -> tuple[Tensor, Tensor]:
        ordered, order = chosen.flatten().sort(stable=True)
        return order, torch.searchsorted(ordered, bounds, out_int32=True)

    return chosen, sort


def sort_by_expert(tokens: int, experts: int, top_k: int) -> Setup:
    chosen, sort = routed(tokens, experts, top_k)
    return plainly({"experts": chosen, "E": experts}, sort)


def grouped_gemm(tokens: int, experts: int, size: int, gathers: bool) -> Setup:
    order, offsets = routed(tokens, experts, 2)[1]()
    a, b, back = normal(tokens * (1 if gathers else 2), size), normal(experts, size, size), order.argsort()
    arguments, ends = {"a": a, "b": b, "offsets": offsets}, offsets[1:].clone()
    if not gathers:
        return Setup(arguments, {"eager": lambda: torch._grouped_mm(a, b.mT, ends)})
    return plainly(
        arguments | {"order": order.int(), "top_k": 2},
        lambda: torch._grouped_mm(a[order // 2], b.mT, ends)[back],
    )


def combine_experts(tokens: int, top_k: int, n: int) -> Setup:
    x, weights = normal(tokens * top_k, n), positive(tokens, top_k)
    return plainly(
        {"x": x, "weights": weights},
        lambda: (x.view(tokens, top_k, n) * weights[..., None]).sum(1).bfloat16(),
    )


def attend(backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    with sdpa_kernel(backend):
        operands = (each.transpose(1, 2) for each in (q, k, v))
        found = F.scaled_dot_product_attention(
            *operands, is_causal=causal, enable_gqa=q.shape[2] > k.shape[2]
        )
    return found.transpose(1, 2)


def attention(size: int, causal: bool) -> Setup:
    q, k, v = (normal(4, 4096, 32, size) for _ in range(3))
    peers: Calls = {name: partial(attend, backend, q, k, v, causal) for name, backend in BACKENDS.items()}
    return Setup({"q": q, "k": k, "v": v, "causal": causal}, peers, view=lambda o, _lse: [o])


def attention_backward(size: int, causal: bool) -> Setup:
    q, k, v, do = (normal(4, 4096, 32, size) for _ in range(4))
    leaves = [each.detach().requires_grad_() for each in (q, k, v)]
    forward = {
        name: attend(backend, leaves[0], leaves[1], leaves[2], causal) for name, backend in BACKENDS.items()
    }
    peers: Calls = {
        name: partial(torch.autograd.grad, o, leaves, do, retain_graph=True) for name, o in forward.items()
    }
    operands = (each.transpose(1, 2) for each in (q, k, v))
    o, lse, *_ = torch.ops.aten._scaled_dot_product_flash_attention(*operands, is_causal=causal)
    return Setup(dict(q=q, k=k, v=v, o=o.transpose(1, 2).contiguous(), lse=lse, do=do, causal=causal), peers)


def paged(page: int, **whole: Tensor) -> dict[str, Tensor]:
    """The same tokens, in shuffled pages. The peers are spared the paging."""
    batch, length = next(iter(whole.values())).shape[:2]
    table = torch.randperm(batch * length // page, device="cuda")
    caches = {name: each.view(-1, page, *each.shape[2:])[table.argsort()] for name, each in whole.items()}
    return caches | {"table": table.view(batch, -1).int(), "lengths": integers(length, length + 1, batch)}


def paged_attention(batch: int, length: int) -> Setup:
    q, k, v = normal(batch, 1, 32, 128), normal(batch, length, 8, 128), normal(batch, length, 8, 128)
    peers: Calls = {name: partial(attend, backend, q, k, v) for name, backend in BACKENDS.items()}
    return Setup({"q": q[:, 0], **paged(16, k_cache=k, v_cache=v)}, peers)


def mla_decode(batch: int, heads: int, length: int) -> Setup:
    q, cache = normal(batch, heads, 576), normal(batch, length, 576)
    return plainly(
        {"q": q, "scale": 0.04, **paged(64, cache=cache)},
        lambda: (q @ cache.mT * 0.04).softmax(-1) @ cache[..., :512],
    )


def store_in_cache(tokens: int) -> Setup:
    k, v, slots = normal(tokens, 8, 128), normal(tokens, 8, 128), torch.randperm(4 * tokens, device="cuda")
    ours, theirs = (torch.zeros(2, 4 * tokens, 8, 128, device="cuda", dtype=k.dtype) for _ in range(2))
    slots = slots[:tokens]

    def plain() -> Tensor:
        theirs[0].index_copy_(0, slots, k)
        theirs[1].index_copy_(0, slots, v)
        return theirs

    k_cache, v_cache = ours.view(2, -1, 16, 8, 128)
    arguments = dict(k=k, v=v, k_cache=k_cache, v_cache=v_cache, slots=slots.int())
    return Setup(arguments, {"eager": plain}, plain, lambda *_: [ours])


def convolution(kind: str, size: int, channels: int, filters: int, taps: int, stride: int) -> Setup:
    x, w, padding = normal(128, size, size, channels), normal(filters, taps, taps, channels), taps // 2
    dy = normal(128, *[(size + 2 * padding - taps) // stride + 1] * 2, filters)
    images, weights, slopes = (each.permute(0, 3, 1, 2) for each in (x, w, dy))

    def peer() -> Tensor:
        if kind == "forward":
            return F.conv2d(images, weights, None, stride, padding).permute(0, 2, 3, 1)
        wanted = [kind == "data", kind == "weight", False]
        settings = [stride] * 2, [padding] * 2, [1, 1], False, [0, 0], 1
        found = torch.ops.aten.convolution_backward(slopes, images, weights, None, *settings, wanted)
        return found[wanted.index(True)].permute(0, 2, 3, 1)

    arguments: dict[str, dict[str, Any]] = {
        "forward": {"x": x, "w": w},
        "data": {"dy": dy, "w": w, "H": size, "W": size},
        "weight": {"x": x, "dy": dy, "R": taps, "S": taps},
    }
    return Setup(
        arguments[kind] | {"stride": stride, "padding": padding},
        {"MIOpen" if torch.version.hip else "cuDNN": peer},
    )


def softmax(m: int, n: int) -> Setup:
    x = normal(m, n)
    return plainly({"x": x}, lambda: x.softmax(-1))


def rms_norm(m: int, n: int) -> Setup:
    x, weight = normal(m, n), normal(n)
    return plainly({"x": x, "weight": weight}, lambda: F.rms_norm(x, (n,), weight, 1e-6))


def layer_norm(m: int, n: int) -> Setup:
    x, weight, bias = normal(m, n), normal(n), normal(n)
    return plainly({"x": x, "weight": weight, "bias": bias}, lambda: F.layer_norm(x, (n,), weight, bias))


def cross_entropy(m: int, n: int) -> Setup:
    logits, labels = normal(m, n), integers(0, n, m, dtype=torch.int64)
    return plainly(
        {"logits": logits, "labels": labels.int()}, lambda: F.cross_entropy(logits, labels, reduction="none")
    )


def argmax(m: int, n: int) -> Setup:
    x = normal(m, n)
    return plainly({"x": x}, lambda: x.argmax(-1))


def batch_norm(size: int, channels: int) -> Setup:
    x = normal(128, size, size, channels)
    statistics = {name: positive(channels) for name in ("mean", "variance", "weight", "bias")}
    return plainly(
        {"x": x.flatten(0, 2), **statistics, "activation": "relu"},
        lambda: F.batch_norm(x.permute(0, 3, 1, 2), *statistics.values()).relu().permute(0, 2, 3, 1),
    )


def embedding(m: int, n: int) -> Setup:
    table, ids = normal(128256, n), integers(0, 128256, m)
    return plainly({"table": table, "ids": ids}, lambda: F.embedding(ids, table))


def swiglu(m: int, n: int) -> Setup:
    x, up = normal(m, n), normal(m, n)
    return plainly({"x": x, "up": up}, lambda: F.silu(x) * up)


def rotary(m: int) -> Setup:
    x, positions, angles = normal(m, 32, 128), integers(0, 8192, m), 7 * positive(8192, 64)
    cos, sin = angles.cos(), angles.sin()

    def plain() -> Tensor:
        (a, b), c, s = x.chunk(2, -1), cos[positions, None], sin[positions, None]
        return torch.cat([a * c - b * s, b * c + a * s], -1).bfloat16()

    return plainly({"x": x, "positions": positions, "cos": cos, "sin": sin}, plain)


def sized() -> Iterator[tuple[str, str, Callable[[], Setup]]]:
    """A function's name, the sizes, and what makes their data."""
    for shape in [(4096, 4096, 4096), (16, 28672, 4096), (128, 4096, 14336)]:
        yield "gemm", "{}×{}×{}".format(*shape), partial(gemm, *shape)
    yield "gemm", "4096×16384×4096, bias, GELU, residual", partial(fused_gemm, 4096, 16384, 4096)
    yield "batched_gemm", "32 of 1024³", partial(batched_gemm, 32, 1024)
    for n, k in [(14336, 4096), (2048, 8192)]:
        yield "gemv", f"{n}×{k}", partial(gemv, n, k)
    # PyTorch has block scales only for NVIDIA's GPUs.
    if not torch.version.hip:
        yield "gemm_fp8", "4096×4096×7168", partial(gemm_fp8, 4096, 4096, 7168)
    yield "gemm_mxfp4", "4096×4096×4096", partial(gemm_mxfp4, 4096, 4096, 4096)
    for m in (16, 4096):
        yield "gemm_int4", f"{m}×14336×4096", partial(gemm_int4, m, 14336, 4096)
    yield "top_k_routing", "8192 tokens, 8 of 256", partial(top_k_routing, 8192, 256, 8)
    yield "sort_by_expert", "8192 tokens, 8 of 64", partial(sort_by_expert, 8192, 64, 8)
    for gathers in (False, True):
        label = "8 experts of 4096², 16384 rows" + ", gathered" * gathers
        yield "grouped_gemm", label, partial(grouped_gemm, 8192, 8, 4096, gathers)
    yield "combine_experts", "8192×2×4096", partial(combine_experts, 8192, 2, 4096)
    for function in (attention, attention_backward):
        for size, causal in [(64, False), (128, False), (128, True)]:
            yield (
                function.__name__,
                f"head size {size}" + ", causal" * causal,
                partial(function, size, causal),
            )
    for batch, length in [(64, 4096), (1, 32768)]:
        yield "paged_attention", f"{batch} of {length} tokens", partial(paged_attention, batch, length)
    for heads in (16, 128):
        yield "mla_decode", f"64 of 4096 tokens, {heads} heads", partial(mla_decode, 64, heads, 4096)
    yield "store_in_cache", "16384 tokens", partial(store_in_cache, 16384)
    for kind in ("forward", "data", "weight"):
        name = "conv2d" if kind == "forward" else f"conv2d_{kind}_gradient"
        for layer in [(56, 64, 64, 3, 1), (14, 256, 256, 3, 1), (28, 128, 256, 3, 2), (28, 512, 128, 1, 1)]:
            label = "{}², {} to {}, {}² taps, stride {}".format(*layer)
            yield name, label, partial(convolution, kind, *layer)
    rows: list[tuple[Any, int, int]] = [
        (softmax, 16384, 4096),
        (softmax, 1024, 128256),
        (rms_norm, 16384, 4096),
        (layer_norm, 65536, 768),
        (cross_entropy, 2048, 128256),
        (argmax, 2048, 128256),
        (argmax, 1, 128256),
        (embedding, 16384, 4096),
        (swiglu, 4096, 14336),
    ]
    for function, m, n in rows:
        yield function.__name__, f"{m}×{n}", partial(function, m, n)
    yield "batch_norm", "128×56×56×256, ReLU", partial(batch_norm, 56, 256)
    yield "rotary", "16384×32×128", partial(rotary, 16384)


def problems() -> Iterator[Problem]:
    return (Problem(name, size, getattr(kernels, name), setup) for name, size, setup in sized())
