"""A kernel has no derivative, so a backward pass that reaches one raises, rather than leave its part out."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import torch
from torch.autograd import forward_ad

from wavetile._errors import GradientError


def _increment_version() -> Callable[[tuple[Any, ...]], Any]:
    """PyTorch's quickest way to count a write in several tensors. An old one takes them one at a time."""
    try:
        torch._C._increment_version(())
    except (AttributeError, TypeError):
        return lambda tensors: [torch.autograd.graph.increment_version(tensor) for tensor in tensors]
    return torch._C._increment_version  # type: ignore[no-any-return]


class Hooks(NamedTuple):
    """What the compiled part of the package calls."""

    is_grad_enabled: Callable[[], bool]
    increment_version: Callable[[tuple[Any, ...]], Any]
    forward_ad: Any


HOOKS = Hooks(torch.is_grad_enabled, _increment_version(), forward_ad)


def _refuse(function: tuple[str, str]) -> NoReturn:
    raise GradientError(
        f"a gradient must pass through `{function[0]}`, and a kernel has no derivative\n --> {function[1]}\n"
        "  = help: give it one with `wavetile.torch.custom_op` or a `torch.autograd.Function`; "
        "if none is wanted, call it under `torch.no_grad()` or on detached tensors"
    )


class KernelCall(torch.autograd.Function):
    """Makes itself the history of one tensor. That is a result in a list, or else the first of the inputs."""

    @staticmethod
    def forward(ctx: Any, function: tuple[str, str], result: list[Any], *inputs: Any) -> Any:
        ctx.function = function
        if result:
            return result[0]
        ctx.mark_dirty(inputs[0])
        return inputs[0]

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> NoReturn:
        _refuse(ctx.function)


def _owner(tensor: Any) -> Any:
    return tensor if tensor._base is None else tensor._base


def end_gradient(
    function: tuple[str, str], inputs: list[Any], written: list[Any], results: list[Any]
) -> None:
    """Ties what a call has written and returned to those of its inputs that need a gradient."""
    if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in inputs):
        _refuse(function)
    inputs = [tensor for tensor in inputs if tensor.requires_grad and torch.is_grad_enabled()]
    if not inputs:
        return
    for result in results:
        is_new = isinstance(result, torch.Tensor) and all(result is not tensor for tensor in written)
        if is_new and not result.requires_grad:
            KernelCall.apply(function, [result], *inputs)
    # A view follows its base, and PyTorch lets few views be given a history of their own.
    for tensor in map(_owner, written):
        others = [other for other in inputs if _owner(other) is not tensor]
        if not (tensor.is_leaf and tensor.requires_grad):
            if tensor.is_floating_point() and not tensor.is_inference():
                KernelCall.apply(function, [], tensor, *others)
        elif others:
            # A leaf can have no history, and its gradient would never reach the others.
            tensor.register_hook(lambda _: _refuse(function))
