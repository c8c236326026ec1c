"""What a benchmark is made of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend

Calls = dict[str, Callable[[], Any]]
BACKENDS = {"FlashAttention 2": SDPBackend.FLASH_ATTENTION}
if not torch.version.hip:
    BACKENDS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, **BACKENDS}


@dataclass
class Setup:
    """The arguments of our function, and its peers."""

    arguments: dict[str, Any]
    peers: Calls
    # What `torch.compile` is given.
    plain: Callable[[], Any] | None = None
    # Brings our results to the form of the expected ones.
    view: Callable[..., Any] = field(default=lambda *results: results)
    # Gives the results that ours must match. By default the first peer does.
    expected: Callable[[], Any] | None = None


@dataclass
class Problem:
    family: str
    size: str
    function: Callable[..., Any]
    setup: Callable[[], Setup]
    # Compile-time arguments to try. The fastest counts.
    candidates: list[dict[str, Any]] = field(default_factory=lambda: [{}])
    # Floating-point operations, where a rate says more than a time.
    operations: int | None = None


def plainly(arguments: dict[str, Any], function: Callable[[], Any], **more: Callable[[], Any]) -> Setup:
    return Setup(arguments, {"eager": function, **more}, function)


def normal(*shape: int, scale: float = 1, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return (torch.randn(shape, device="cuda") * scale).to(dtype)
