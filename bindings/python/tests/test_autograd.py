"""What PyTorch is told of a kernel. Calls are repeated, since a repeated one takes a quicker way."""

import pytest
import torch
import wavetile
import wavetile.language as T
from samples import apply, axpy, chain
from torch.autograd import forward_ad

REPEATS = 4


def test_a_backward_pass_through_a_kernel_raises(device):
    x = torch.ones(2, 8, device=device)
    for _ in range(REPEATS):
        assert not apply(x, T.abs).requires_grad
    x.requires_grad_()
    for y in (apply(x, T.abs), *chain(x)):
        with pytest.raises(wavetile.GradientError, match="a kernel has no derivative"):
            (x.sum() + y.sum()).backward()
    for _ in range(REPEATS):
        with torch.no_grad():
            y = apply(x, T.abs)
    x.grad = None
    (x * y).sum().backward()
    assert (x.grad == 1).all() and apply(x, T.abs).requires_grad


@pytest.mark.parametrize("written", ["plain", "view", "computed", "leaf"])
def test_a_backward_pass_through_what_a_kernel_wrote_raises(written, device):
    x, y = torch.ones(4, device=device, requires_grad=True), torch.ones(8, device=device)
    y = {"plain": y[:4].clone(), "view": y[4:], "computed": x * 1, "leaf": y[:4].clone().requires_grad_()}[
        written
    ]
    axpy(2.0, x.detach() if written == "computed" else x, y)
    assert (y == 3).all()
    with pytest.raises(wavetile.GradientError):
        (x * y).sum().backward()


def test_a_tensor_that_is_written_is_marked(device):
    w, x, y = torch.ones(4, device=device, requires_grad=True), *(torch.ones(4, device=device) for _ in "xy")
    for call in [lambda: axpy(1.0, x, y), lambda: axpy(1.0, y=y, x=x)] * REPEATS:
        read, written = (w * x).sum(), (w * y).sum()
        call()
        read.backward()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            written.backward()
    # An optimiser's step, and tensors that keep no version.
    axpy(1.0, w.grad, w)
    (w * w).sum().backward()
    with torch.inference_mode():
        axpy(1.0, x, z := torch.ones(4, device=device))
    assert (z == 2).all()


def test_a_function_can_give_a_kernel_its_derivative(device):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return apply(x, lambda value: value * value)

        @staticmethod
        def backward(ctx, gradient):
            return gradient * apply(*ctx.saved_tensors, lambda value: 2 * value)

    x = torch.full((2, 8), 3.0, device=device, requires_grad=True)
    Square.apply(x).sum().backward()
    assert (x.grad == 6).all()


def test_a_tangent_is_not_dropped(device):
    x = torch.ones(2, 8, device=device)
    with forward_ad.dual_level():
        for _ in range(REPEATS):
            apply(x, T.abs)
        with pytest.raises(wavetile.GradientError):
            apply(forward_ad.make_dual(x, x), T.abs)


def test_a_view_that_is_negated_lazily_is_refused(device):
    x = torch.ones(1, 1, device=device)
    for _ in range(REPEATS):
        apply(x, T.exp)
    for view in (torch._neg_view(x), torch.complex(x, x).conj().imag):
        with pytest.raises(wavetile.ArgumentError, match=r"argument `x` cannot be passed.*resolve_neg"):
            apply(view, T.exp)
        assert apply(view.resolve_neg(), T.exp) < 1
