"""Each operation's numbers, with awkward sizes. The targets take turns."""

import itertools
import os
import zlib

import pytest
import torch
from graphs import BF16, BINARY, FLOAT, HALF, MODES, NHWC, UNARY, Graph
from host import TARGETS

TYPES = [FLOAT, HALF, BF16]


@pytest.fixture(params=TARGETS if os.environ.get("WAVETILE_TEST_ALL_TARGETS") else [None])
def check(host, request):
    """Runs a graph, and requires that it is fused unless it is told how many launches to expect."""

    def run(graph, launches=1):
        report = host.check(
            graph, target=request.param or TARGETS[zlib.crc32(request.node.name.encode()) % 5]
        )
        assert report["launches"] == launches and (launches > 1 or report["workspace"] == 0)
        return report

    return run


def with_types(cases):
    return [(*case, dtype) for case, dtype in zip(cases, itertools.cycle(TYPES))]


@pytest.mark.parametrize(
    "a, b, a_layout, b_layout, dtype",
    with_types(
        [
            ((37, 50), (50, 19), {}, {}),
            ((70, 72), (72, 136), {"order": (1, 0)}, {"order": (1, 0), "gap": 3}),
            ((3, 5, 33), (1, 33, 40), {}, {}),
            ((2, 1, 9, 24), (1, 3, 24, 7), {"gap": 8}, {"order": (1, 0, 3, 2)}),
            ((6, 2, 17, 16), (2, 4, 16, 20), {"order": (2, 1, 0, 3)}, {}),
            ((1, 1), (1, 1), {}, {}),
            ((2, 45, 1), (2, 1, 3), {}, {}),
        ]
    ),
)
def test_matmul_with_bias_and_gelu(check, a, b, a_layout, b_layout, dtype):
    g = Graph(dtype)
    c = g.matmul(g.normal(*a, **a_layout), g.normal(*b, **b_layout))
    g.output(g.pointwise("GELU_FWD", g.pointwise("ADD", c, g.normal(b[-1], dtype=FLOAT))), **b_layout)
    check(g)


@pytest.mark.parametrize("kind", ["Forward", "DataGradient", "WeightGradient"])
@pytest.mark.parametrize(
    "x, w, order, settings, dtype",
    with_types(
        [
            (
                (2, 5, 9, 8),
                (7, 5, 3, 2),
                None,
                {"padding": [1, 0], "after": [2, 1], "stride": [2, 3], "mode": 1},
            ),
            ((2, 32, 7, 7), (40, 32, 3, 3), NHWC, {"padding": 1, "stride": 2}),
            ((1, 48, 9, 6), (36, 24, 2, 3), NHWC, {"padding": 2, "dilation": [3, 1]}),
            ((3, 10, 8, 7), (20, 1, 3, 3), NHWC, {"padding": 1, "stride": 2, "dilation": 2}),
            ((2, 12, 6, 11), (9, 4, 1, 5), None, {"padding": [0, 2], "mode": 1}),
            ((2, 40, 5, 5), (34, 20, 1, 1), None, {"stride": 2}),
            ((2, 6, 31), (8, 6, 4), None, {"padding": 3, "stride": 3}),
            (
                (2, 4, 1, 2),
                (3, 4, 1, 2),
                NHWC,
                {"padding": 1, "after": [0, 3], "stride": 4, "dilation": [1, 5]},
            ),
        ]
    ),
)
def test_convolution_with_an_epilogue(check, kind, x, w, order, settings, dtype):
    g = Graph(dtype)
    x = x if kind == "DataGradient" else g.normal(*x, order=order)
    w = w if kind == "WeightGradient" else g.normal(*w, order=order)
    y = g.convolution(kind, x, w, lambda *dims: g.normal(*dims, order=order), **settings)
    dims = y.values.shape
    y = g.pointwise("MUL", y, g.normal(dims[1], *[1] * len(dims[2:])))
    g.output(g.pointwise("ADD", y, g.normal(*dims)), order=order)
    check(g)


@pytest.mark.parametrize(
    "dims, order, has_variance, dtype",
    with_types(
        [
            ((3, 5, 7, 3), None, False),
            ((2, 24, 5, 9), NHWC, True),
            ((2, 3, 4, 5, 6), None, True),
            ((9, 4), None, False),
        ]
    ),
)
def test_batch_norm(check, dims, order, has_variance, dtype):
    g = Graph(dtype)
    numbers = [g.positive(1, dims[1], *[1] * len(dims[2:]), dtype=FLOAT) for _ in range(3)]
    epsilon = g.constant(0.25, torch.float64) if has_variance else None
    y = g.batch_norm(g.normal(*dims, order=order), *numbers, g.normal(dims[1]), epsilon)
    g.output(g.pointwise("RELU_FWD", y, high=1.5), order=order)
    check(g)


@pytest.mark.parametrize("is_centred", [True, False])
@pytest.mark.parametrize(
    "dims, count, order, dtype",
    with_types(
        [((3, 4, 5, 6), 3, NHWC), ((2, 7, 200), 1, None), ((5, 3, 33), 1, (1, 2, 0)), ((1, 40001), 1, None)]
    ),
)
def test_norm_of_a_sum_with_statistics(check, is_centred, dims, count, order, dtype):
    g = Graph(dtype)
    x, row = g.pointwise("ADD", g.normal(*dims, order=order), g.constant(3.0)), dims[-count:]
    scale, bias = g.normal(*[1] * (len(dims) - count), *row), g.normal(*row, dtype=FLOAT)
    if is_centred:
        y, *statistics = g.layer_norm(x, count, scale, bias, g.by_value(0.5), statistics=True)
    else:
        y, *statistics = g.rms_norm(x, count, scale, g.positive(1), bias if order else None, statistics=True)
    g.output(g.pointwise("SWISH_FWD", y), order=order)
    for statistic in statistics:
        g.output(statistic, FLOAT)
    check(g)


@pytest.mark.parametrize(
    "queries, keys, depth, width, order, options, dtype",
    with_types(
        [
            (33, 70, 32, 32, None, {"right": 0}),
            (130, 75, 64, 64, (0, 2, 1, 3), {"right": 0, "at_end": 1, "left": -1}),
            (70, 40, 40, 24, None, {"causal": True}),
            (1, 9, 7, 5, (0, 1, 3, 2), {}),
            (20, 100, 128, 128, None, {"right": 5, "at_end": 1}),
            (65, 90, 16, 16, None, {"causal_at_end": True}),
        ]
    ),
)
def test_attention(check, queries, keys, depth, width, order, options, dtype):
    g = Graph(dtype)
    shapes = [(4, queries, depth), (2, keys, depth), (1, keys, width)]
    q, k, v = (g.normal(2, *shape, order=order) for shape in shapes)
    o, stats = g.attention(q, k, v, depth**-0.5, statistics=True, **options)
    g.output(g.pointwise("MUL", o, g.normal(4, 1, width)), order=order)
    g.output(stats, FLOAT)
    check(g)


@pytest.mark.parametrize("dtype", TYPES)
def test_attention_with_a_mask_and_a_scale_by_value(check, dtype):
    g = Graph(dtype)
    mask = torch.randn(2, 1, 37, 50, generator=g.generator)
    mask[mask > 1], mask[:, :, 3], mask[:, :, 5] = -torch.inf, -torch.inf, torch.finfo(FLOAT).min
    q, k, v = (g.normal(2, 3, tokens, 32) for tokens in (37, 50, 50))
    g.output(g.attention(q, k, v, g.by_value(-0.2), g.given(mask, FLOAT))[0])
    check(g)


SETTINGS = {
    "RELU": [{"low": -0.5, "high": 1.25}, {"low": 0.25, "slope": 0.125}],
    "ELU": [{"elu_alpha": 0.5}],
    "SWISH": [{"swish_beta": 1.75}],
    "SOFTPLUS": [{"softplus_beta": 3.0}],
}


@pytest.mark.parametrize("modes", [UNARY, BINARY], ids=["unary", "binary"])
def test_every_pointwise_mode(check, modes):
    g = Graph(FLOAT)
    values = torch.randn(2, 9, 31, generator=g.generator) * 2
    values[:, 0] = values[:, 0].round()
    x, y = g.given(values[0]), g.given(values[1], order=(1, 0))
    for mode in modes:
        for settings in [{}, *SETTINGS.get(mode.split("_")[0], [])]:
            result = g.pointwise(mode, *([x] if modes is UNARY else [y, x]), **settings)
            g.output(result, torch.bool if mode.startswith(("CMP", "LOGICAL")) else FLOAT)
    check(g)


def test_infinities_and_nans_go_as_in_pytorch(check):
    g = Graph(FLOAT)
    special = torch.tensor([torch.inf, -torch.inf, torch.nan, 0.0, -1.0, 200.0, -200.0])
    x, y = g.given(special), g.given(special[:, None])
    for (
        mode
    ) in "RELU_FWD SIGMOID_FWD TANH_FWD SOFTPLUS_FWD ELU_FWD LOG SQRT RECIPROCAL ERF ABS LOGICAL_NOT".split():
        g.output(g.pointwise(mode, x))
    for mode in "MAX_OP MIN_OP DIV CMP_NEQ CMP_GE".split():
        g.output(g.pointwise(mode, x, y))
    check(g, launches=2)


def test_indices_selections_and_scalars_of_each_type(check):
    g = Graph()
    c = g.matmul(g.normal(2, 21, 16), g.normal(1, 16, 19))
    row, column = (g.retype(g.pointwise("GEN_INDEX", c, axis=axis), torch.int32) for axis in (1, 2))
    seen = g.retype(g.pointwise("CMP_GE", row, column), torch.bool)
    seen = g.retype(g.pointwise("LOGICAL_AND", seen, g.given(torch.arange(19) % 3, torch.bool)), torch.bool)
    for dtype in (HALF, BF16, torch.float64, torch.int32, torch.int64, torch.bool):
        c = g.pointwise("SUB", g.pointwise("MUL", c, g.by_value(-1, dtype)), g.constant(1, dtype))
    g.output(g.pointwise("BINARY_SELECT", c, g.constant(-100.0), seen))
    g.output(
        g.pointwise("ADD", g.output(c), g.given(torch.arange(21)[:, None], torch.int8)),
        FLOAT,
        order=(2, 0, 1),
    )
    check(g)


def test_int32_keeps_its_bits_where_it_is_moved_or_selected(check):
    g = Graph(FLOAT)
    large = torch.tensor([2**24 + 1, -(2**24) - 1, 2**31 - 1, -(2**31) + 1, 123456789, 7])
    x, y = g.given(large, torch.int32), g.given(large.roll(1) // 2 * 2 + 1, torch.int32)
    mask = g.given(torch.arange(6) % 2, torch.bool)

    def exact(mode, *inputs):
        result = g.pointwise(mode, *inputs)
        result.values = MODES[mode](*(each.values for each in inputs))
        return g.retype(result, torch.int32)

    moved = exact("IDENTITY", x)
    for other in y, g.constant(2**30 + 1, torch.int32), g.by_value(2**30 + 3, torch.int32), g.constant(-2.0):
        g.output(exact("BINARY_SELECT", moved, other, mask), torch.int32)
    for mode in "MAX_OP", "MIN_OP":
        g.output(exact(mode, moved, y), torch.int32)
    report = check(g)
    for tensor in [tensor for tensor in g.tensors if tensor.is_output]:
        found = (report["folder"] / f"{tensor.fields['uid']}.bin").read_bytes()
        assert found == tensor.values.int().numpy().tobytes()


def test_a_virtual_tensor_is_rounded_to_its_type(check):
    g = Graph(FLOAT)
    g.output(g.pointwise("NEG", g.retype(g.pointwise("IDENTITY", g.normal(100)), BF16)))
    check(g)


def test_the_longest_chain(check):
    g = Graph(FLOAT)
    x = y = g.normal(5, 8)
    for _ in range(32):
        x = g.pointwise("GELU_APPROX_TANH_BWD", g.pointwise("TANH_FWD", y), x)
    g.output(x)
    check(g)


def test_a_tensor_may_be_several_operands_and_repeat_by_its_strides(check):
    g = Graph()
    x = g.normal(1, 2, 24, 24)
    repeated = g.given(torch.randn(24, generator=g.generator).expand(1, 2, 24, 24), strides=[0, 0, 0, 1])
    g.output(g.pointwise("ADD", g.attention(x, x, x, 0.2)[0], repeated))
    g.output(g.pointwise("MUL", g.matmul(x, x), x))
    g.output(g.matmul(repeated, repeated))
    g.output(g.convolution("Forward", repeated, x, padding=1))
    check(g, launches=4)


def test_producers_in_a_row_pass_tensors_through_the_workspace(check):
    g = Graph()
    x = g.retype(g.pointwise("TANH_FWD", g.normal(24, 40)), HALF)
    hidden = g.retype(g.pointwise("RELU_FWD", g.matmul(x, g.normal(40, 64))), HALF)
    summed = g.pointwise("ADD", g.matmul(hidden, g.normal(64, 40)), x)
    y, mean, _ = g.layer_norm(summed, 1, g.normal(40), g.normal(40), g.constant(1e-5), statistics=True)
    g.output(g.pointwise("ADD", g.pointwise("MUL", y, g.normal(3, 1, 1)), mean))
    assert check(g, launches=5)["workspace"] == 2048 + 3072 + 3840 + 3840 + 256
