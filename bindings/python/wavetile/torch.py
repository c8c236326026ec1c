"""Kernels as PyTorch's custom operators."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

__all__ = ["custom_op"]


def custom_op(
    name: str, *, mutates_args: Iterable[str] = (), **options: Any
) -> Callable[[Callable[..., Any]], torch.library.CustomOpDef]:
    """`torch.library.custom_op`, for a typed function that calls kernels.

    It needs no `register_fake`: given fake tensors, a kernel runs nothing and gives its results' shapes.
    """

    def decorate(function: Callable[..., Any]) -> torch.library.CustomOpDef:
        op: torch.library.CustomOpDef = torch.library.custom_op(
            name, function, mutates_args=mutates_args, **options
        )
        op.register_fake(function)
        return op

    return decorate
