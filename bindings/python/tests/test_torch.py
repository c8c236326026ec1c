"""PyTorch's tensors, operators, compiler, streams and graphs, and Triton beside them."""

import re

import pytest
import torch
import wavetile
import wavetile.language as T
from conftest import ROOT
from safetensors.torch import save_file
from samples import apply, axpy, chain
from torch.testing import assert_close
from wavetile import kernels


def test_tensors_pass_in_place_and_results_are_pytorchs_own(device):
    for dtype in (torch.float32, torch.bfloat16, torch.float64):
        whole, x = torch.randn(1000, device=device, dtype=dtype), torch.randn(700, device=device, dtype=dtype)
        for start in (0, 3):
            expected = whole.clone()
            expected[start : start + 700] += 2 * x
            axpy(2.0, torch.nn.Parameter(x), whole[start : start + 700])
            assert_close(whole, expected)
    y = apply(torch.zeros(0, 4, device=device), T.exp)
    assert (y.shape, y.device.type) == ((0, 4), device)
    # Memory that PyTorch had only been lent could not grow.
    y.resize_(100)


def test_the_library_reads_types_and_sizes_from_its_tensors(device):
    a, b, bias = (
        torch.randn(shape, device=device, dtype=torch.bfloat16) for shape in [(70, 128), (96, 128), (96,)]
    )
    expected = torch.relu(a.double() @ b.double().T + bias)
    assert_close(
        kernels.gemm(a, b, bias, transpose_b=True, activation="relu").double(), expected, atol=0.01, rtol=0.01
    )
    assert_close(
        kernels.gemm(a, b, transpose_b=True, split_k=2).double(),
        a.double() @ b.double().T,
        atol=0.01,
        rtol=0.01,
    )
    shifted = torch.randn(70 * 128 + 1, device=device, dtype=torch.bfloat16)[1:].view(70, 128).copy_(a)
    assert_close(
        kernels.gemm(shifted, b, transpose_b=True).double(), a.double() @ b.double().T, atol=0.01, rtol=0.01
    )
    q, k, v = torch.randn(3, 1, 40, 2, 64, device=device, dtype=torch.float16)
    expected = torch.nn.functional.scaled_dot_product_attention(
        *(x.float().transpose(1, 2) for x in (q, k, v)), is_causal=True
    )
    assert_close(
        kernels.attention(q, k, v, causal=True)[0].float(), expected.transpose(1, 2), atol=0.005, rtol=0.005
    )


def test_a_programs_views(device):
    x = torch.randn(6, 8, device=device)[1:]
    half, transposed = chain(x)
    assert_close(half, (x * 8 + 7)[:, 4:])
    assert_close(transposed, x.T)


@wavetile.torch.custom_op("wavetile_tests::cube")
def cube(x: torch.Tensor) -> torch.Tensor:
    return apply(x.contiguous(), lambda value: value * value * value)


@wavetile.torch.custom_op("wavetile_tests::cube_slope")
def cube_slope(x: torch.Tensor) -> torch.Tensor:
    return apply(x.contiguous(), lambda value: 3 * value * value)


cube.register_autograd(
    lambda context, gradient: gradient * cube_slope(*context.saved_tensors),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


@wavetile.torch.custom_op("wavetile_tests::accumulate", mutates_args=["y"])
def accumulate(a: float, x: torch.Tensor, y: torch.Tensor) -> None:
    axpy(a, x, y)


def test_custom_ops_pass_pytorchs_own_checks(device):
    x = torch.randn(5, 8, device=device, requires_grad=True)
    torch.library.opcheck(cube, (x,))
    torch.library.opcheck(
        accumulate,
        (2.0, *torch.randn(2, 16, device=device).clone().unbind()),
        test_utils=["test_schema", "test_faketensor"],
    )


def test_a_custom_op_trains_under_torch_compile(device):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        # On a CPU, Inductor would spend most of a minute in the C++ compiler.
        return torch._dynamo.lookup_backend("aot_eager" if device == "cpu" else "inductor")(graph, inputs)

    loss = torch.compile(lambda x: cube(x.sin()).sum(), fullgraph=True, dynamic=True, backend=backend)
    for rows, columns, count in [(5, 8, 1), (9, 8, 1), (9, 12, 2)]:
        x = torch.randn(rows, columns, device=device, requires_grad=True)
        assert_close(loss(x), (x.sin() ** 3).sum())
        assert_close(torch.autograd.grad(loss(x), x), torch.autograd.grad((x.sin() ** 3).sum(), x))
        # A dynamic size stays symbolic, and one that is compiled in does not.
        assert len(graphs) == count


def test_a_bare_kernel_breaks_the_graph_and_is_right(device):
    x = torch.randn(5, 8, device=device)
    assert_close(torch.compile(lambda x: apply(x + 1, T.abs) * 2, backend="eager")(x), 2 * abs(x + 1))


def test_meta_tensors_give_shapes():
    half, transposed = chain(torch.empty(5, 8, device="meta"))
    assert (half.shape, half.stride(), transposed.shape, half.is_meta) == ((5, 4), (8, 1), (8, 5), True)


def test_tensors_on_two_devices_are_refused(gpu):
    with pytest.raises(wavetile.ArgumentError, match="`x` is on GPU 0, but `y` is on the CPU"):
        axpy(1.0, torch.ones(4, device="cuda"), torch.ones(4))


def test_repeated_calls_follow_their_tensors(gpu):
    matrices = [torch.randint(-2, 3, (256 * 256 + 8,), device="cuda").half() for _ in range(3)]
    for start in (0, 8, 1):
        views = [matrix[start:][: 256 * 256].view(256, 256) for matrix in matrices]
        pairs = [(a, b) for a in views for b in views]
        products = [kernels.gemm(a, b, transpose_b=True, split_k=1) for a, b in pairs]
        assert_close(products, [a @ b.T for a, b in pairs], atol=1e-3, rtol=0)
    x, y = torch.ones(2, 1000, device="cuda")
    for _ in range(5):
        axpy(1.0, x, y)
    with pytest.raises(wavetile.ArgumentError, match="shares memory"):
        axpy(1.0, x.as_strided((1000,), (1,), 500), y)
    axpy(1.0, y, y)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        axpy(1.0, x, y)
    graph.replay(), graph.replay()
    assert (y == 14).all()


def test_work_goes_to_the_current_stream(gpu):
    x, side = torch.zeros(1 << 16, 8, device="cuda"), torch.cuda.Stream()
    chain(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        # On any other stream, the kernels would run during this wait, and read zeros.
        torch.cuda._sleep(200_000_000)
        x.fill_(1)
        half, _ = chain(x)
        assert not side.query()
        # Scratch that was given back too early would now be written over.
        for _ in range(4):
            torch.full_like(x, 99)
    side.synchronize()
    assert_close(half, torch.full_like(half, 15))


def test_graphs_replay_kernels_scratch_and_weights(gpu, tmp_path):
    w = torch.randn(256, 4096).half()
    save_file({"w": w.float()}, tmp_path / "model.safetensors")
    weights, x, a = (
        wavetile.Params(tmp_path),
        torch.zeros(300, 8, device="cuda"),
        torch.zeros(16, 4096, device="cuda").half(),
    )

    @T.program
    def project(a: T.Tensor((16, 4096), T.float16), weights: T.Params):
        return kernels.gemm(a, weights["w"].astype(T.float16), transpose_b=True, split_k=4)

    project(a, weights)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        # The first is even compiled here.
        half, y = chain(x, count=4)[0], project(a, weights)
    for _ in range(3):
        x.normal_(), a.normal_()
        others = [project(a + 1, weights), *chain(x + 1, count=4)]
        copies = [other.clone() for other in others]
        graph.replay()
        assert_close(half, (x * 16 + 15)[:, 4:], atol=1e-4, rtol=1e-5)
        assert_close(y.float(), a.float() @ w.cuda().float().T, atol=0.1, rtol=0.01)
        assert_close(others, copies)


def test_inductors_graphs(gpu):
    step = torch.compile(lambda x: cube(x + 1) * 2, mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        x = torch.randn(33, 8, device="cuda", requires_grad=True)
        step(x).sum().backward()
        assert_close(x.grad, 6 * (x + 1) ** 2)


def test_cupy_and_jax(gpu, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    for library in map(pytest.importorskip, ("cupy", "jax.numpy")):
        x = library.arange(-20, 20, dtype="float32").reshape(5, 8)
        y = apply(x, T.abs)
        assert type(y) is type(x) and (y == abs(x)).all()


TRITON = """
import {}, {}
import numpy as np, triton.language as tl
from triton.backends.compiler import GPUTarget

@triton.jit
def one(x):
    tl.store(x, 1.0)

for width in (5, 6):
    source = triton.compiler.ASTSource(one, {{"x": f"*fp{{2**width}}"}})
    assert triton.compile(source, target=GPUTarget("hip", "gfx942", 64)).asm["hsaco"]
    assert (wavetile.kernels.softmax(np.zeros((2, 2**width), np.float32)) == 2**-width).all()
"""


@pytest.mark.parametrize("order", [("triton", "wavetile"), ("wavetile", "triton")])
def test_triton_has_its_own_llvm_in_the_same_process(order, python, tmp_path):
    (tmp_path / "both.py").write_text(TRITON.format(*order))
    python("both.py", WAVETILE_NO_CACHE="1", TRITON_CACHE_DIR=str(tmp_path))


def test_two_ranks_split_the_weights_and_the_tuning(python, tmp_path):
    launcher = "-m torch.distributed.run --nproc-per-node 2 --local-addr 127.0.0.1"
    launcher += " --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    variables = {
        "WAVETILE_CACHE_DIR": str(tmp_path),
        "WAVETILE_NO_CACHE": "0",
        "GLOO_SOCKET_IFNAME": "lo",
        "CUDA_VISIBLE_DEVICES": "",
    }
    printed = python(*launcher.split(), ROOT / "examples/tensor_parallel.py", **variables).stdout
    reads, tried, choices = zip(
        *re.findall(r"read (\d+) bytes, tried (\d) of 6 candidates, chose (.*)", printed), strict=True
    )
    # Each has half of three matrices. Both may run the first candidate, which the others are checked against.
    assert reads == (str(3 * 160 * 96 * 2),) * 2 and choices[0] == choices[1]
    assert sum(map(int, tried)) in (6, 7) and max(tried) <= "4", printed
    assert len(list(tmp_path.glob("modules/" + "?" * 64))) == 6 + 1
    assert "the sum is within" in printed


def test_the_manuals_examples(python, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    (tmp_path / "manual.py").write_text("".join(blocks))
    assert "{'block': " in python("manual.py").stdout
