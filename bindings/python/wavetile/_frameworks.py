"""What DLPack leaves to each framework: its stream, its allocator, and its own kind of tensor."""

import functools
import importlib
import importlib.util
import os
import sys
from typing import Any, TypeAlias

from wavetile._native import Array
from wavetile._symbolic import DType

#: DLPack's type of device, and its number.
Location: TypeAlias = tuple[int, int]
CUDA, ROCM = 2, 10
HOST: Location = (1, 0)


class Framework:
    """Any library with DLPack. On a GPU, its calls run on the driver's default stream, and are waited for."""

    #: PyTorch's `wavetile._autograd.Hooks`.
    autograd: Any = None

    def __init__(self, package: str) -> None:
        self._package = package

    def export(self, tensor: Any) -> Any:
        try:
            return tensor.__dlpack__(max_version=(1, 1))
        except TypeError:
            return tensor.__dlpack__()

    def stream(self, ordinal: int) -> int:
        return 0

    def is_capturing(self) -> bool:
        """Whether work is being recorded in a graph, so that nothing may be waited for."""
        return False

    def allocator(self, dtype: str, ordinal: int | None) -> tuple[Any, Any] | None:
        """A function of a shape and strides that allocates in stream order, and any third argument."""
        return None

    def adopt(self, array: Array) -> Any:
        """Memory of ours as the library's own kind of tensor, if it has a way to take it."""
        name = {"jax": "jax.numpy", "jaxlib": "jax.numpy"}.get(self._package, self._package)
        return getattr(sys.modules.get(name), "from_dlpack", lambda array: array)(array)


class NumPy(Framework):
    def adopt(self, array: Array) -> Any:
        if array.dtype.startswith(("bfloat", "float8", "float4")) or not importlib.util.find_spec("numpy"):
            return array
        # Before version 2.2, what it takes is read-only.
        return importlib.import_module("numpy").from_dlpack(array).copy()


class CuPy(Framework):
    def export(self, tensor: Any) -> Any:
        return tensor.__dlpack__(stream=-1)

    def stream(self, ordinal: int) -> int:
        return int(sys.modules["cupy"].cuda.get_current_stream(ordinal).ptr)


def untraced(function: Any) -> Any:
    """A function that compiled code calls, and that `torch.compile` must not trace."""
    return sys.modules["torch"].compiler.disable(function) if "torch._dynamo" in sys.modules else function


class PyTorch(Framework):
    def __init__(self) -> None:
        from wavetile import _autograd

        self._torch = importlib.import_module("torch")
        self.autograd, self._end_gradient = _autograd.HOOKS, _autograd.end_gradient

    @property
    def end_gradient(self) -> Any:
        return untraced(self._end_gradient)

    def export(self, tensor: Any) -> Any:
        return self._torch.utils.dlpack.to_dlpack(tensor)

    def stream(self, ordinal: int) -> int:
        return int(self._torch.cuda.current_stream(ordinal).cuda_stream)

    def is_capturing(self) -> bool:
        return bool(self._torch.cuda.is_initialized() and self._torch.cuda.is_current_stream_capturing())

    def allocator(self, dtype: str, ordinal: int | None) -> tuple[Any, Any]:
        torch = self._torch
        device = torch.device("cpu") if ordinal is None else torch.device("cuda", ordinal)
        # What Inductor's own code calls takes a third of the time, but knows only the current GPU.
        quick = getattr(getattr(torch._C._dynamo, "guards", None), "_empty_strided_cuda", None)
        if quick and ordinal is not None and torch.cuda.device_count() == 1:
            return quick, DType(dtype).as_torch()
        return functools.partial(torch.empty_strided, dtype=DType(dtype).as_torch(), device=device), None

    def view(self, base: Any, offset: int, dtype: str, shape: list[int], strides: list[int]) -> Any:
        """The tensor that starts this many bytes into another."""
        view = base.new_empty(0, dtype=DType(dtype).as_torch())
        start = base.storage_offset() * base.element_size() + offset
        return view.set_(base.untyped_storage(), start // view.element_size(), shape, strides)

    def adopt(self, array: Array) -> Any:
        return self._torch.from_dlpack(array)


@functools.cache
def named(package: str) -> Framework:
    return (
        PyTorch() if package == "torch" else {"numpy": NumPy, "cupy": CuPy}.get(package, Framework)(package)
    )


def of_class(kind: type) -> Framework | None:
    """The framework of a class of tensors, unless they are PyTorch's stand-ins with no memory."""
    packages = [base.__module__.partition(".")[0] for base in kind.__mro__]
    if "torch" in packages and {"FakeTensor", "FunctionalTensor"} & {base.__name__ for base in kind.__mro__}:
        return None
    return named(
        next((package for package in packages if package in ("torch", "numpy", "cupy")), packages[0])
    )


def location_of(device: Any) -> Location:
    """Where a `torch.device`, or its name, is."""
    kind, _, index = str(device).partition(":")
    if kind != "cuda":
        return HOST
    torch = importlib.import_module("torch")
    return ROCM if torch.version.hip else CUDA, int(index) if index else torch.cuda.current_device()


def default_framework() -> Framework:
    """Whose tensors work with none gives: PyTorch's if it is in use or there is a GPU, or else NumPy's."""
    # PyTorch must load its own copy of HIP before we look for one.
    if any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd"))) and importlib.util.find_spec("torch"):
        importlib.import_module("torch")
    return named("torch" if "torch" in sys.modules else "numpy")


def default_location() -> Location:
    """Where work with no tensor goes: to PyTorch's current GPU, or else to the emulator."""
    if default_framework() is named("numpy"):
        return HOST
    return location_of("cuda" if sys.modules["torch"].cuda.is_available() else "cpu")
