"""ResNet-18's convolutions with their batch norms and ReLUs, from the checkpoint timm/resnet18.a1_in1k."""

from pathlib import Path

import torch
import torch.nn.functional as F
from graphs import FLOAT, Graph
from safetensors.torch import load_file


def convolutions(folder, dtype, order):
    """A name and a graph for each convolution. Its input is what the layers before make of a random image."""
    weights = load_file(Path(folder) / "model.safetensors")
    graphs = {}

    def layer(name, norm, x, stride, residual=None, has_relu=True):
        g, w = Graph(dtype), weights[f"{name}.weight"]
        x, padding = g.given(x, order=order), w.shape[2] // 2
        y = g.convolution("Forward", x, g.given(w, order=order), padding=padding, stride=stride)
        parts = ("running_mean", "running_var", "weight", "bias")
        numbers = (g.given(weights[f"{norm}.{part}"].view(1, -1, 1, 1), FLOAT) for part in parts)
        y = g.batch_norm(y, *numbers, g.constant(1e-5, torch.float64))
        y = y if residual is None else g.pointwise("ADD", y, g.given(residual, order=order))
        g.output(g.pointwise("RELU_FWD", y), order=order)
        graphs.setdefault((x.values.shape, w.shape, stride, residual is None), (name, g))
        return g.tensors[-1].values if has_relu else y.values

    image = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    x = F.max_pool2d(layer("conv1", "bn1", image, 2), 3, 2, 1)
    for block in [f"layer{stage}.{number}" for stage in (1, 2, 3, 4) for number in (0, 1)]:
        shrinks = f"{block}.downsample.0.weight" in weights
        y = layer(f"{block}.conv1", f"{block}.bn1", x, 1 + shrinks)
        if shrinks:
            x = layer(f"{block}.downsample.0", f"{block}.downsample.1", x, 2, has_relu=False)
        x = layer(f"{block}.conv2", f"{block}.bn2", y, 1, x)
    return graphs.values()
