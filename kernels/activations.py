"""The functions that an `activation` argument can name."""

import math

import wavetile.language as T
from wavetile.kernels.tiling import is_float

ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: T.Select(x < 0, 0, x),
    "silu": lambda x: x * T.sigmoid(x),
    "gelu": lambda x: 0.5 * x * (1 + T.erf(x * math.sqrt(0.5))),
    "gelu_tanh": lambda x: x * T.sigmoid(x * (1 + 0.044715 * x * x) * math.sqrt(8 / math.pi)),
}


def activate(name, x):
    assert name in ACTIVATIONS, f"`activation` is None, relu, silu, gelu or gelu_tanh, and not {name}"
    return ACTIVATIONS[name](x)


def check_activation(name, result):
    """`result` is a tensor, or None where an epilogue takes the values."""
    assert name in (None, "relu") or result is None or is_float(result.dtype), (
        f"{name} gives fractions, which a result of {result.dtype} would lose"
    )
