"""The kernel library at its edges: any finite score, padding, indices past their tables, and wide types."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import wavetile
import wavetile.language as T
from torch.testing import assert_close
from wavetile import kernels

HALF, BRAIN, SINGLE = torch.float16, torch.bfloat16, torch.float32
TOLERANCE = {HALF: 2**-8, BRAIN: 2**-5, SINGLE: 1e-4}


@pytest.fixture(autouse=True)
def on_the_device(device):
    torch.manual_seed(0)
    with torch.device(device):
        yield


def int32(values):
    return torch.tensor(values, dtype=torch.int32)


def reported(call, *args, **options):
    """Makes a call, and raises what its kernels found."""
    result = call(*args, **options)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
        wavetile.check_assertions()
    return result


def near(found, expected):
    """Within the type's rounding of the largest element."""
    error = TOLERANCE[found.dtype] * expected.abs().max().item()
    assert_close(found.double(), expected.double(), atol=error, rtol=0)


def softmax_attention(q, k, v, scale, causal=False):
    """In float64, with the logarithm of each row's sum. The tensors are (batch, tokens, heads, size)."""
    k, v = (x.double().repeat_interleave(q.shape[2] // x.shape[2], 2) for x in (k, v))
    scores = torch.einsum("bihd,bjhd->bhij", q.double(), k) * scale
    if causal:
        seen = torch.ones(scores.shape[2:], dtype=torch.bool).tril(k.shape[1] - q.shape[1])
        scores = scores.masked_fill(~seen, -torch.inf)
    return torch.einsum("bhij,bjhd->bihd", scores.softmax(3), v), scores.logsumexp(3)


def levels(dtype):
    """Factors of `q` that take the scores from near 1 to near the largest that the type can make."""
    return [
        2.0**power for power in ((-14, -6, 0, 4, 8, 11, 14) if dtype == HALF else (-14, 0, 9, 12, 40, 100))
    ]


def tied(dtype, queries, keys, heads=1, size=32):
    """Queries of every level, whose scores are exact in float32, and whose largest are often equal."""
    factors = torch.tensor(levels(dtype))[torch.randint(len(levels(dtype)), (1, queries, heads, 1))]
    q = torch.randint(-1, 2, (1, queries, heads, size)) * factors
    k = torch.randint(-1, 2, (1, keys, 1, size)) * 3 * 2.0**12
    return q.to(dtype), k.to(dtype), torch.randn(1, keys, 1, size).to(dtype)


@pytest.mark.parametrize("dtype, scale", [(HALF, 0.3), (BRAIN, 0.125), (BRAIN, 3.0), (SINGLE, 0.3)])
def test_attention_is_right_at_any_finite_score(dtype, scale):
    q, k, v = tied(dtype, 64, 150)
    # All of a row's scores are far below zero, and all of another's are equal.
    k[..., 0], k[..., 1], q[0, :2] = -(2.0**15), 2.0**15, 0
    q[0, 0, 0, 0], q[0, 1, 0, 1] = levels(dtype)[-1], levels(dtype)[-1] * 1.5
    (o, lse), (expected, logarithms) = (
        kernels.attention(q, k, v, scale=scale),
        softmax_attention(q, k, v, scale),
    )
    near(o, expected)
    assert_close(lse.double(), logarithms, atol=1e-3, rtol=1e-6)


@pytest.mark.parametrize("dtype, packed", [(HALF, False), (BRAIN, True), (SINGLE, False)])
def test_the_gradients_of_attention_are_right_at_any_finite_score(dtype, packed):
    q, k, v = tied(dtype, 40, 70, heads=2, size=64 if dtype == HALF else 32)
    do, options = torch.randn_like(q), {"scale": 0.3, "causal": dtype == HALF}
    parts = [(slice(0, 40), slice(0, 70))]
    if packed:
        options |= {"q_offsets": int32([1, 20, 38]), "k_offsets": int32([2, 45, 69])}
        parts = [(slice(1, 20), slice(2, 45)), (slice(20, 38), slice(45, 69))]
    o, lse = kernels.attention(q, k, v, **options)
    dq, dk, dv = kernels.attention_backward(q, k, v, o, lse, do, **options)

    wide, expected = (
        [x.double().requires_grad_() for x in (q, k, v)],
        torch.zeros(o.shape, dtype=torch.float64),
    )
    for rows, keys in parts:
        sides = wide[0][:, rows], wide[1][:, keys], wide[2][:, keys]
        expected[:, rows] = softmax_attention(*sides, 0.3, options["causal"])[0]
    expected.backward(do.double())
    for found, wanted in zip((o, dq, dk, dv), (expected.detach(), *(x.grad for x in wide))):
        near(found, wanted)


@pytest.mark.parametrize("splits", [1, 3])
def test_decoding_is_right_at_any_finite_score(splits):
    q, k, v = tied(BRAIN, 1, 112, heads=16)
    k[..., 0], q[0, 0, 0] = -(2.0**20), 0
    q[0, 0, 0, 0] = 2.0**100
    pages = torch.arange(7, dtype=torch.int32)[None], int32([100])
    found = kernels.paged_attention(q[0], k.view(7, 16, 1, 32), v.view(7, 16, 1, 32), *pages, splits=splits)
    near(found, softmax_attention(q, k[:, :100], v[:, :100], 32**-0.5)[0][0])
    found = kernels.mla_decode(q[0], k.view(7, 16, 32), *pages, scale=0.3, latent=16, splits=splits)
    near(found, softmax_attention(q, k[:, :100], k[:, :100, :, :16], 0.3)[0][0])


def test_rows_are_right_at_any_finite_score():
    top = torch.finfo(SINGLE).max
    x = torch.tensor(
        [[top, -top, top, 0], [-top] * 4, [1e9, 1e9 + 64, 1e9 + 64, 0], [-torch.inf, -top, -top, -top]]
    )
    near(kernels.softmax(x), x.double().softmax(1))
    loss, slopes = kernels.cross_entropy(x, int32([2, 1, 0, 3]), gradient=True)
    near(loss, torch.tensor([2, 4, 2 * np.exp(64), 3], dtype=torch.float64).log())
    near(slopes, x.double().softmax(1) - F.one_hot(torch.tensor([2, 1, 0, 3])))
    weights, experts = kernels.top_k_routing(x, normalize=False)
    assert experts.tolist() == [[0, 2], [0, 1], [1, 2], [1, 2]]
    near(weights, x.double().softmax(1).gather(1, experts.long()))
    x[0, 1], x[1] = torch.nan, -torch.inf
    weights, experts = kernels.top_k_routing(x, normalize=False)
    assert weights[0].isnan().all() and weights[1].tolist() == [0, 0] and experts[1].tolist() == [0, 1]


def test_padding_among_experts_adds_nothing():
    experts = torch.randint(-2, 3, (300, 2), dtype=torch.int32)
    order, offsets = reported(kernels.sort_by_expert, experts, 3, chunk=256)
    assert torch.equal(order.long(), experts.clamp(min=-1).flatten().argsort(stable=True))
    a, b, weights = torch.randn(300, 32).half(), torch.randn(3, 16, 32).half(), torch.rand(300, 2)
    expected = torch.einsum("tk,tenk->ten", a.double(), b.double()[experts.clamp(min=0).long()])
    expected[experts < 0] = 0
    rows = reported(kernels.grouped_gemm, a, b, offsets, order, top_k=2)
    near(rows, expected.view(600, 16))

    # What `order` holds for padding may be anything, and so may a row of weight zero.
    order[: offsets[0]] = order[-1].item()
    rows = reported(kernels.grouped_gemm, a, b, offsets, order, top_k=2)
    rows[experts.flatten() < 0] = torch.nan
    near(kernels.combine_experts(rows, weights * (experts >= 0)), (expected * weights[..., None]).sum(1))

    rows = reported(kernels.grouped_gemm, a, b, int32([7, 9, 9, 20]))
    assert not rows[:7].any() and not rows[20:].any() and rows[7:20].all()


def paged(table, length):
    cache = torch.ones(2, 16, 1, 16).half()
    return kernels.paged_attention(torch.ones(1, 1, 16).half(), cache, cache, int32([table]), int32([length]))


def latent(table, length):
    q, cache = torch.ones(1, 1, 32).half(), torch.ones(2, 16, 32).half()
    return kernels.mla_decode(q, cache, int32([table]), int32([length]), scale=1.0, latent=16)


def stored(slot):
    new, caches = torch.ones(1, 1, 8).half(), torch.zeros(2, 2, 4, 1, 8).half()
    kernels.store_in_cache(new, new, *caches, int32([slot]))
    assert caches.sum() == 16 * (0 <= slot < 8)


def grouped(offsets, order):
    a, b = torch.ones(2, 32).half(), torch.ones(3, 16, 32).half()
    return kernels.grouped_gemm(a, b, int32(offsets), int32(order), top_k=2)


def packed(backward, q_offsets, k_offsets):
    x = torch.ones(1, 8, 1, 32).bfloat16()
    options = {"q_offsets": int32(q_offsets), "k_offsets": int32(k_offsets), "scale": 0.3, "causal": False}
    if backward:
        return kernels.attention_backward(x, x, x, x, torch.ones(1, 1, 8), x, **options)
    return kernels.attention(x, x, x, **options)


def embedded(index):
    return kernels.embedding(torch.ones(4, 2), torch.tensor([0, index]))


def labelled(label):
    return kernels.cross_entropy(torch.ones(2, 4), torch.tensor([0, label]))


def turned(position):
    return kernels.rotary(torch.ones(2, 1, 4), int32([0, position]), torch.ones(4, 2), torch.zeros(4, 2))


OFFSETS = [0, 3, 8]
# A call, arguments that just pass, and arguments that fail with a part of their message.
INDICES = {
    "id": (embedded, [(3,), (-1,)], [((4,), "is 4, and the table has 4"), ((1 << 32,), "4294967296")]),
    "label": (labelled, [(3,), (-100,)], [((4,), "row 1 has the label 4"), ((1 << 32,), "4294967296")]),
    "position": (turned, [(3,)], [((4,), "token 1 has the position 4"), ((-1,), "position -1")]),
    "slot": (stored, [(7,), (-1,)], [((8,), "has slot 8")]),
    "expert": (lambda e: kernels.sort_by_expert(int32([[0, e]]), 3), [(2,), (-1,)], [((3,), "1 of those")]),
    "order": (
        grouped,
        [([1, 2, 2, 4], [-1, 0, 1, 3])],
        [
            (([0, 2, 2, 4], [0, 1, 2, 4]), r"order\[3\]` is 4"),
            (([0, 2, 2, 4], [-1, 1, 2, 3]), r"order\[0\]` is -1"),
            (([0, 2, 2, 5], [0, 1, 2, 3]), "part 2 is from 2 to 5"),
            (([0, 3, 2, 4], [0, 1, 2, 3]), "part 1 is from 3 to 2"),
        ],
    ),
}
for name, call in [("page", paged), ("latent page", latent)]:
    INDICES[name] = (
        call,
        [(([1, 0]), 32), ([1, -1], 16), ([9, 9], 0)],
        [
            (([1, 0], 33), "length of 33"),
            (([1, 0], 2**31 - 1), "holds 32 tokens"),
            (([1, 0], -1), "length of -1"),
            (([1, 2], 17), r"table\[0, 1\]` is 2"),
            (([-1, 0], 1), "is -1"),
        ],
    )
for name, backward in [("offsets", False), ("offsets of gradients", True)]:
    INDICES[name] = (
        packed,
        [(backward, OFFSETS, OFFSETS)],
        [
            ((backward, [0, 3, 9], OFFSETS), "from 3 to 9"),
            ((backward, OFFSETS, [0, 3, 2**31 - 1]), "within the 8 rows"),
            ((backward, OFFSETS, [-(2**31), 3, 8]), "part 0"),
            ((backward, [0, 5, 4], OFFSETS), "from 5 to 4"),
        ],
    )


@pytest.mark.parametrize("kind", INDICES)
def test_an_index_past_its_table_is_an_error(kind):
    call, right, wrong = INDICES[kind]
    for arguments, message in wrong:
        with pytest.raises(wavetile.DeviceError, match=message):
            reported(call, *arguments)
    for arguments in right:
        reported(call, *arguments)


def test_a_failure_on_a_gpu_is_raised_by_the_next_call_and_by_a_replay(gpu):
    table, ids = torch.ones(4, 8), int32([3])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernels.embedding(table, ids)
    for fail in (graph.replay, lambda: kernels.embedding(table, ids)):
        for _ in range(3):
            reported(fail)
        ids.fill_(4)
        fail()
        torch.cuda.synchronize()
        ids.fill_(3)
        with pytest.raises(wavetile.DeviceError, match="in an earlier call.*is 4"):
            kernels.embedding(table, ids)


def test_float64_is_right_or_refused():
    x, one = torch.randn(4, 16, dtype=torch.float64), torch.rand(16) + 1
    image, taps = x.view(1, 4, 4, 4), torch.randn(4, 2, 2, 1, dtype=torch.float64)
    planar = image.permute(0, 3, 1, 2), taps.permute(0, 3, 1, 2)
    for found, expected in [
        (kernels.swiglu(x, x, activation="gelu"), F.gelu(x) * x),
        (kernels.batch_norm(x, one, one, one, one), F.batch_norm(x, *[one.double()] * 4)),
        (kernels.gemv(x, x, activation="silu"), F.silu(x @ x.T)),
        (kernels.combine_experts(x, one[:4].view(1, 4)), one[:4].double()[None] @ x),
        (kernels.conv2d(image, taps, groups=4), F.conv2d(*planar, groups=4).permute(0, 2, 3, 1)),
        (
            kernels.conv2d_data_gradient(image, taps, 5, 5, groups=4),
            F.conv_transpose2d(*planar, groups=4).permute(0, 2, 3, 1),
        ),
    ]:
        assert_close(found, expected, atol=1e-13, rtol=1e-13)
    heads, pages, whole = x.view(1, 4, 1, 16), (int32([[0]]), int32([4])), x.int()
    for refused in [
        lambda: kernels.attention(heads, heads, heads),
        lambda: kernels.attention_backward(heads, heads, heads, heads, torch.ones(1, 1, 4), heads),
        lambda: kernels.paged_attention(heads[0, :1], heads, heads, *pages),
        lambda: kernels.mla_decode(heads[0, :1], x[None], *pages, scale=1.0, latent=8),
        lambda: kernels.top_k_routing(x),
        lambda: kernels.gemm_fp8(x, x, torch.ones(4, 1), torch.ones(1, 1)),
        lambda: kernels.gemm(whole, whole, transpose_b=True),
        lambda: kernels.swiglu(whole),
        lambda: kernels.gemm(x.char(), x.char(), transpose_b=True, activation="gelu"),
        lambda: kernels.cross_entropy(x.float(), torch.ones(4)),
    ]:
        with pytest.raises(wavetile.CompileError, match="float64|int32|float32"):
            refused()


def test_an_epilogue_is_called_once_for_each_element_and_for_no_other():
    @T.program
    def counted(x: T.Tensor((1, 5, 5, 6), T.float16), w: T.Tensor((6, 2, 2, 3), T.float16), counts):
        counts: T.Tensor((6,), T.int32)

        def count(which):
            return lambda value, *at: T.atomic_add(counts[which], 1)

        matrix, pair = x.reshape(25, 6), x.reshape(2, 25, 3)
        kernels.gemm(matrix, matrix, transpose_b=True, epilogue=count(0))
        kernels.gemm(matrix, matrix, transpose_a=True, split_k=2, epilogue=count(1))
        kernels.batched_gemm(pair, pair, transpose_a=True, epilogue=count(2))
        options = {"groups": 2, "stride": 2, "padding": 2}
        kernels.conv2d(x, w, epilogue=count(3), **options)
        kernels.conv2d_data_gradient(x[:, :4, :4], w, 5, 5, epilogue=count(4), **options)
        kernels.conv2d_weight_gradient(x, x[:, :4, :4], 2, 2, epilogue=count(5), **options)

    counts = torch.zeros(6, dtype=torch.int32)
    counted(torch.ones(1, 5, 5, 6).half(), torch.ones(6, 2, 2, 3).half(), counts)
    assert counts.tolist() == [25 * 25, 6 * 6, 2 * 3 * 3, 4 * 4 * 6, 5 * 5 * 6, 6 * 2 * 2 * 3]
