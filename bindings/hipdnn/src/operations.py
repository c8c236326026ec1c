"""What hipDNN's operations compute for one element, in `float32`. Every script starts with this."""

import math

import wavetile.language as T
from wavetile.kernels import convolution, flash, matmul, pointwise, rows  # noqa: F401
from wavetile.kernels.activations import activate


def given(setting, default=1.0):
    return default if setting is None else setting


def relu(x, low, high, slope):
    low, clipped = given(low, 0.0), x if high is None else T.Select(x >= high, high, x)
    return T.Select(x <= low, low + slope * (x - low) if slope else low, clipped)


def relu_gradient(dy, x, low, high, slope):
    clipped = dy if high is None else T.Select(x > high, 0.0, dy)
    return T.Select(x <= given(low, 0.0), dy * slope if slope else 0.0, clipped)


def sigmoid_slope(x):
    return T.sigmoid(x) * T.sigmoid(-x)


def gate_slope(x, gate, gate_slope):
    """The slope of `x * sigmoid(gate)`."""
    return T.sigmoid(gate) + x * gate_slope * sigmoid_slope(gate)


def gelu_slope(x):
    return 0.5 * (1 + T.erf(x * math.sqrt(0.5))) + x * T.exp(-0.5 * x * x) * (2 * math.pi) ** -0.5


def gelu_tanh_slope(x):
    square, scale = 0.044715 * x * x, math.sqrt(8 / math.pi)
    return gate_slope(x, x * (1 + square) * scale, (1 + 3 * square) * scale)


def softplus(x):
    return T.max(x, 0.0) + T.log1p(T.exp(-T.abs(x)))


def batch_norm(x, mean, spread, scale, bias, epsilon=None):
    return (x - mean) * (scale * (spread if epsilon is None else T.rsqrt(spread + epsilon))) + bias


# A gradient takes that of the output, and then the input of the forward operation.
FORMULAS = {
    "ABS": T.abs,
    "ADD": lambda x, y: x + y,
    "ADD_SQUARE": lambda x, y: x + y * y,
    "BATCH_NORM": batch_norm,
    "BINARY_SELECT": lambda x, y, mask: T.Select(mask != 0, x, y),
    "CEIL": T.ceil,
    "CMP_EQ": lambda x, y: x == y,
    "CMP_GE": lambda x, y: x >= y,
    "CMP_GT": lambda x, y: x > y,
    "CMP_LE": lambda x, y: x <= y,
    "CMP_LT": lambda x, y: x < y,
    "CMP_NEQ": lambda x, y: x != y,
    "DIV": lambda x, y: x / y,
    "ELU_BWD": lambda dy, x, alpha: T.Select(x > 0, dy, dy * given(alpha) * T.exp(x)),
    "ELU_FWD": lambda x, alpha: T.Select(x > 0, x, given(alpha) * (T.exp(x) - 1)),
    "ERF": T.erf,
    "EXP": T.exp,
    "FLOOR": T.floor,
    "GELU_APPROX_TANH_BWD": lambda dy, x: dy * gelu_tanh_slope(x),
    "GELU_APPROX_TANH_FWD": lambda x: activate("gelu_tanh", x),
    "GELU_BWD": lambda dy, x: dy * gelu_slope(x),
    "GELU_FWD": lambda x: activate("gelu", x),
    "IDENTITY": lambda x: x,
    "LOG": T.log,
    "LOGICAL_AND": lambda x, y: (x != 0) & (y != 0),
    "LOGICAL_NOT": lambda x: x == 0,
    "LOGICAL_OR": lambda x, y: (x != 0) | (y != 0),
    "MAX_OP": lambda x, y: T.Select((x > y) | T.isnan(x), x, y),
    "MIN_OP": lambda x, y: T.Select((x < y) | T.isnan(x), x, y),
    "MUL": lambda x, y: x * y,
    "NEG": lambda x: -x,
    "RECIPROCAL": lambda x: 1 / x,
    "RELU_BWD": relu_gradient,
    "RELU_FWD": relu,
    "RSQRT": T.rsqrt,
    "SIGMOID_BWD": lambda dy, x: dy * sigmoid_slope(x),
    "SIGMOID_FWD": T.sigmoid,
    "SIN": T.sin,
    "SOFTPLUS_BWD": lambda dy, x, beta: dy * T.sigmoid(given(beta) * x),
    "SOFTPLUS_FWD": lambda x, beta: softplus(given(beta) * x) / given(beta),
    "SQRT": T.sqrt,
    "SUB": lambda x, y: x - y,
    "SWISH_BWD": lambda dy, x, beta: dy * gate_slope(x, given(beta) * x, given(beta)),
    "SWISH_FWD": lambda x, beta: x * T.sigmoid(given(beta) * x),
    "TAN": T.tan,
    "TANH_BWD": lambda dy, x: dy * 4 * sigmoid_slope(2 * x),
    "TANH_FWD": T.tanh,
}


def elementwise(count, body, threads=256, each=8):
    pointwise.for_each(1, count, threads, each, body)
