"""Builds a hipDNN graph, and alongside it PyTorch's answers in float64."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F

HALF, BF16, FLOAT = torch.float16, torch.bfloat16, torch.float32
NHWC = (0, 2, 3, 1)


def type_name(dtype):
    return "boolean" if dtype == torch.bool else str(dtype).removeprefix("torch.")


def strides_of(dims, order=None, gap=0):
    """With the axes in this order, and `gap` unused elements after each run of the last."""
    strides, reach = [0] * len(dims), 1
    for axis in reversed(order or range(len(dims))):
        strides[axis], reach, gap = reach, reach * dims[axis] + gap, 0
    return strides


def scalar(value):
    return torch.tensor([value], dtype=torch.float64, device="cpu")


@dataclass
class Tensor:
    values: torch.Tensor
    dtype: torch.dtype
    fields: dict
    # "device" or "host" for a tensor that has a buffer.
    place: str | None = None
    is_output: bool = False


def gradient(function):
    def of(dy, x, **settings):
        dy, x = (each.clone() for each in torch.broadcast_tensors(dy, x))
        return torch.autograd.grad(function(x.requires_grad_(), **settings), x, dy)[0]

    return of


def relu(x, low=0.0, high=torch.inf, slope=0.0):
    return (low + (F.leaky_relu(x - low, slope) if slope else F.relu(x - low))).clamp(max=high)


ACTIVATIONS = {
    "ELU": lambda x, elu_alpha=1.0: F.elu(x, elu_alpha),
    "GELU": F.gelu,
    "GELU_APPROX_TANH": lambda x: F.gelu(x, approximate="tanh"),
    "RELU": relu,
    "SIGMOID": torch.sigmoid,
    "SOFTPLUS": lambda x, softplus_beta=1.0: F.softplus(x, softplus_beta),
    "SWISH": lambda x, swish_beta=1.0: F.silu(swish_beta * x) / swish_beta,
    "TANH": torch.tanh,
}
UNARY = {
    **{name: getattr(torch, name.lower()) for name in "ABS CEIL ERF EXP FLOOR LOG LOGICAL_NOT NEG".split()},
    **{name: getattr(torch, name.lower()) for name in "RECIPROCAL RSQRT SIN SQRT TAN".split()},
    **{f"{name}_FWD": function for name, function in ACTIVATIONS.items()},
    "IDENTITY": torch.clone,
}
BINARY = {
    **{name: getattr(torch, name.lower()) for name in "ADD DIV LOGICAL_AND LOGICAL_OR MUL SUB".split()},
    **{f"CMP_{name}": getattr(torch, name[:2].lower()) for name in "EQ GE GT LE LT NEQ".split()},
    **{f"{name}_BWD": gradient(function) for name, function in ACTIVATIONS.items()},
    "ADD_SQUARE": lambda x, y: x + y.square(),
    "MAX_OP": torch.maximum,
    "MIN_OP": torch.minimum,
}
MODES = {
    **UNARY,
    **BINARY,
    "BINARY_SELECT": lambda x, y, mask: torch.where(mask != 0, x, y),
    "GEN_INDEX": lambda x, axis: torch.ones_like(x).cumsum(axis) - 1,
}


def correlate(x, w, before, after, stride, dilation, mode):
    spatial = list(range(2, x.ndim))
    padded = F.pad(x, [side for sides in reversed(list(zip(before, after))) for side in sides])
    function, w = getattr(F, f"conv{len(spatial)}d"), w.flip(spatial) if mode == 1 else w
    return function(padded, w, None, stride, 0, dilation, x.shape[1] // w.shape[1])


class Graph:
    """Each operation gives a virtual `float32` tensor, which `output` or `retype` may then change."""

    def __init__(self, dtype=HALF, seed=0):
        self.dtype, self.tensors, self.nodes, self.fields = dtype, [], [], {}
        self.generator = torch.Generator().manual_seed(seed)

    def json(self):
        tensors = [tensor.fields | {"type": type_name(tensor.dtype)} for tensor in self.tensors]
        return {"name": '"""); import os', "tensors": tensors, "nodes": self.nodes, **self.fields}

    def add(self, values, dtype, place=None, order=None, gap=0, **fields):
        # Uids are neither places nor in order, and one is 0.
        uid, dims = len(self.tensors) * (-7 if len(self.tensors) % 2 else 1 << 33), list(values.shape)
        usual = {"uid": uid, "name": "x\n]: '", "dims": dims, "strides": strides_of(dims, order, gap)}
        self.tensors.append(Tensor(values.to(dtype).double(), dtype, usual | fields, place))
        return self.tensors[-1]

    def given(self, values, dtype=None, **layout):
        return self.add(values, dtype or self.dtype, "device", **layout)

    def normal(self, *dims, times=1.0, **layout):
        return self.given(torch.randn(dims, generator=self.generator) * times, **layout)

    def positive(self, *dims, **layout):
        return self.given(torch.rand(dims, generator=self.generator) + 0.5, **layout)

    def constant(self, value, dtype=FLOAT):
        fields = {"value_type": f"of_{type_name(dtype)}", "value": {"value": value}}
        return self.add(scalar(value), dtype, **fields)

    def by_value(self, value, dtype=FLOAT):
        return self.add(scalar(value), dtype, "host", by_value=True)

    def retype(self, tensor, dtype):
        tensor.values, tensor.dtype = tensor.values.to(dtype).double(), dtype
        return tensor

    def output(self, tensor, dtype=None, **layout):
        tensor.fields |= {"virtual": False, "strides": strides_of(tensor.values.shape, **layout)}
        tensor.place, tensor.is_output = "device", True
        return self.retype(tensor, dtype or self.dtype)

    def result(self, values):
        return self.add(values, FLOAT, virtual=True)

    def node(self, kind, values, **fields):
        y = self.result(values)
        fields = {
            name: each.fields["uid"] if isinstance(each, Tensor) else each for name, each in fields.items()
        }
        operation = {name: each for name, each in fields.items() if each is not None} | {"y": y.fields["uid"]}
        self.nodes.append({"name": "#", "compute": "float32", "operation_type": kind, "operation": operation})
        return y

    def pointwise(self, mode, *inputs, **settings):
        values = MODES[mode](*(each.values for each in inputs), **settings)
        return self.node("Pointwise", values, mode=mode, **dict(zip("abc", inputs)), **settings)

    def matmul(self, a, b):
        left, right = a.values, b.values
        for axis, (ours, theirs) in enumerate(zip(left.shape[:-2], right.shape)):
            left = left.repeat_interleave(max(1, theirs // ours), axis)
            right = right.repeat_interleave(max(1, ours // theirs), axis)
        return self.node("Matmul", left @ right, a=a, b=b)

    def convolution(self, kind, x, w, dy=None, padding=0, after=None, stride=1, dilation=1, mode=2):
        """A gradient takes its dims from `x` or `w`, which is then a tuple."""
        x_values, w_values = (torch.zeros(t).double() if isinstance(t, tuple) else t.values for t in (x, w))
        settings = {"before": padding, "after": padding if after is None else after}
        settings |= {"stride": stride, "dilation": dilation}
        settings = {
            name: [n] * (x_values.ndim - 2) if isinstance(n, int) else n for name, n in settings.items()
        }
        inputs = [each.clone().requires_grad_() for each in (x_values, w_values)]
        y = correlate(*inputs, **settings, mode=mode)
        if kind == "Forward":
            return self.node(kind, y.detach(), a=x, b=w, **settings, mode=mode)
        dy = dy(*y.shape)
        dx, dw = torch.autograd.grad(y, inputs, dy.values)
        values, a, b = (dx, dy, w) if kind == "DataGradient" else (dw, x, dy)
        return self.node(kind, values, a=a, b=b, **settings, mode=mode)

    def batch_norm(self, x, mean, spread, scale, bias, epsilon=None):
        """Without an epsilon, `spread` is the inverse of the deviation."""
        variance = spread.values**-2 if epsilon is None else spread.values + epsilon.values
        numbers = (each.flatten() for each in (mean.values, variance, scale.values, bias.values))
        values, fields = (
            F.batch_norm(x.values, *numbers, eps=1e-30),
            {"x": x, "mean": mean, "scale": scale, "bias": bias},
        )
        if epsilon is None:
            return self.node("BatchNorm", values, inverse=spread, **fields)
        return self.node("BatchNormOfVariance", values, variance=spread, epsilon=epsilon, **fields)

    def layer_norm(self, x, count, scale, bias, epsilon, statistics=False):
        shape = x.values.shape[-count:]
        numbers = (scale.values.reshape(shape), bias.values.reshape(shape), epsilon.values.item())
        values, *more = torch.native_layer_norm(x.values, shape, *numbers)
        more = dict(zip(("mean", "inverse"), map(self.result, more if statistics else [])))
        fields = {"x": x, "count": count, "scale": scale, "bias": bias, "epsilon": epsilon}
        return self.node("LayerNorm", values, **fields, **more, phase=1 + statistics), *more.values()

    def rms_norm(self, x, count, scale, epsilon, bias=None, statistics=False):
        shape, axes = x.values.shape[-count:], list(range(-count, 0))
        values = F.rms_norm(x.values, shape, scale.values.reshape(shape), epsilon.values.item())
        inverse = (x.values.square().mean(axes, keepdim=True) + epsilon.values.item()).rsqrt()
        more = {"inverse": self.result(inverse)} if statistics else {}
        values += bias.values if bias else 0
        return self.node(
            "RmsNorm", values, x=x, scale=scale, epsilon=epsilon, bias=bias, **more
        ), *more.values()

    def attention(self, q, k, v, scale, mask=None, statistics=False, **fields):
        """`scale` is a tensor or a number."""
        (_, heads, queries, _), keys = q.values.shape, k.values.shape[2]
        k_values, v_values = (t.values.repeat_interleave(heads // t.values.shape[1], 1) for t in (k, v))
        added = torch.zeros(queries, keys).double() + (mask.values if mask else 0)
        right = 0 if fields.get("causal") or fields.get("causal_at_end") else fields.get("right", -1)
        if right >= 0:
            lead = right + (keys - queries if fields.get("at_end") or fields.get("causal_at_end") else 0)
            added = added.masked_fill(~torch.ones(queries, keys).tril(lead).bool(), -torch.inf)
        fields["scale" if isinstance(scale, Tensor) else "scale_value"] = scale
        scaled = q.values * (scale.values.item() if isinstance(scale, Tensor) else scale)
        values = F.scaled_dot_product_attention(scaled, k_values, v_values, added, scale=1.0)
        stats = (scaled @ k_values.mT + added).logsumexp(3, keepdim=True)
        more = {"stats": self.result(stats)} if statistics else {}
        return self.node("Attention", values, q=q, k=k, v=v, mask=mask, **fields, **more), *more.values()
