"""How long the plugin takes to answer applicability and to build a plan, for graphs of real sizes.

Nothing is executed. WAVETILE_BUILD names the folder with the libraries, such as target/release.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from graphs import BF16, FLOAT, HALF, NHWC, Graph, Tensor  # noqa: E402
from host import TARGETS, Host  # noqa: E402


def block(
    g: Graph, order: tuple | None, size: int, channels: int, filters: int, taps: int, groups: int = 1
) -> Tensor:
    x, w = (
        g.normal(32, channels, size, size, order=order),
        g.normal(filters, channels // groups, taps, taps, order=order),
    )
    y = g.convolution("Forward", x, w, padding=taps // 2, stride=2 if taps == 7 else 1)
    y = g.batch_norm(y, *(g.positive(1, filters, 1, 1, dtype=FLOAT) for _ in range(4)))
    return g.pointwise("RELU_FWD", y)


def gradient(g: Graph, order: tuple | None, kind: str) -> Tensor:
    x, w = (32, 128, 28, 28), (256, 128, 3, 3)
    x, w = (x, g.normal(*w, order=order)) if kind == "DataGradient" else (g.normal(*x, order=order), w)
    return g.convolution(kind, x, w, lambda *dims: g.normal(*dims, order=order), padding=1, stride=2)


def linear(g: Graph, rows: int) -> Tensor:
    product = g.matmul(g.normal(rows, 4096), g.normal(4096, 4096, order=(1, 0)))
    return g.pointwise("GELU_FWD", g.pointwise("ADD", product, g.normal(4096)))


def attention(g: Graph, size: int, has_mask: bool) -> Tensor:
    q, k, v = (g.normal(4, heads, 2048, size) for heads in (32, 8, 8))
    return g.attention(q, k, v, size**-0.5, g.normal(2048, 2048) if has_mask else None, right=-has_mask)[0]


def layer_norm(g: Graph) -> Tensor:
    return g.layer_norm(g.normal(8, 512, 4096), 1, g.normal(4096), g.normal(4096), g.constant(1e-5))[0]


def batch_norm(g: Graph, order: tuple | None) -> Tensor:
    numbers = (g.positive(1, 64, 1, 1, dtype=FLOAT) for _ in range(4))
    return g.pointwise("RELU_FWD", g.batch_norm(g.normal(32, 64, 56, 56, order=order), *numbers))


def graphs() -> dict[str, Graph]:
    made = {}

    def add(name, dtype, make, order=None):
        with torch.device("meta"):
            made[name] = g = Graph(dtype)
            g.output(make(g), order=order)

    for layout, order in [("NHWC", NHWC), ("NCHW", None)]:
        add(
            f"3x3 convolution, batch norm, ReLU, {layout}",
            HALF,
            lambda g: block(g, order, 28, 128, 256, 3),
            order,
        )
        add(f"7x7 of 3 channels, likewise, {layout}", HALF, lambda g: block(g, order, 224, 3, 64, 7), order)
        add(
            f"depthwise 3x3, likewise, {layout}", HALF, lambda g: block(g, order, 56, 144, 144, 3, 144), order
        )
        add(f"data gradient, {layout}", BF16, lambda g: gradient(g, order, "DataGradient"), order)
        add(f"weight gradient, {layout}", BF16, lambda g: gradient(g, order, "WeightGradient"), order)
        add(f"batch norm, ReLU, {layout}", HALF, lambda g: batch_norm(g, order), order)
    add("3x3 convolution, batch norm, ReLU, NCHW, float32", FLOAT, lambda g: block(g, None, 28, 128, 256, 3))
    for dtype in (BF16, FLOAT):
        add(f"matmul of 4096 rows, bias, GELU, {dtype}", dtype, lambda g: linear(g, 4096))
        add(f"causal attention, heads of 128, {dtype}", dtype, lambda g: attention(g, 128, False))
    add("matmul of 16 rows, bias, GELU", BF16, lambda g: linear(g, 16))
    add("attention with a mask, heads of 64", HALF, lambda g: attention(g, 64, True))
    add("layer norm", BF16, layer_norm)
    return made


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-t", "--target", choices=TARGETS, default=TARGETS[0])
    target = parser.parse_args().target
    print("applicability (us)  cold plan (s)  cached (s)  graph")
    with tempfile.TemporaryDirectory() as folder:
        host = Host(Path(folder))
        for name, graph in graphs().items():
            prepared, cold, cached = host.prepare(graph), [], []
            for _ in range(3):
                shutil.rmtree(host.folder / "cache", ignore_errors=True)
                for reports in (cold, cached):
                    reports += host.ask("plan", prepared, target=target)
                    assert "workspace" in reports[-1], reports[-1]
            asked = statistics.median(report["applicability_ns"] for report in cold + cached) / 1e3
            first, again = (
                statistics.median(report["plan_ns"] for report in each) / 1e9 for each in (cold, cached)
            )
            print(f"{asked:18.0f}  {first:13.2f}  {again:10.2f}  {name}", flush=True)
        host.stop()


if __name__ == "__main__":
    main()
