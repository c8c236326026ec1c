"""A tile compiler for AMD and NVIDIA GPUs. Kernels are written with `wavetile.language`."""

import importlib
from typing import TYPE_CHECKING, Any

from wavetile import _native, language
from wavetile._errors import ArgumentError, CompileError, DeviceError, Error, GradientError
from wavetile._function import Explanation, Function, Kernel, explain
from wavetile._native import Array, check_assertions
from wavetile._params import Params
from wavetile._tuning import Candidate, Tuning

if TYPE_CHECKING:
    from wavetile import cuda as cuda
    from wavetile import kernels as kernels
    from wavetile import rocm as rocm
    from wavetile import schedulers as schedulers
    from wavetile import torch as torch

__all__ = [
    "ArgumentError",
    "Array",
    "Candidate",
    "CompileError",
    "DeviceError",
    "Error",
    "Explanation",
    "Function",
    "GradientError",
    "Kernel",
    "Params",
    "Tuning",
    "check_assertions",
    "explain",
    "language",
    "packed",
]
__version__ = _native.VERSION


def packed(tensor: Any, dtype: str) -> Any:
    """A tensor of bytes as an argument of a 4-bit type: each byte is two elements, the low half first."""
    return _native.Packed(tensor, dtype)


def __getattr__(name: str) -> Any:
    if name in ("cuda", "kernels", "rocm", "schedulers", "torch"):
        return importlib.import_module(f"wavetile.{name}")
    raise AttributeError(f"module 'wavetile' has no attribute {name!r}")
