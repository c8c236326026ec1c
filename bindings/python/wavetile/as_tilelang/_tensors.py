"""TileLang's functions of PyTorch's tensors and of element types."""

import contextlib
from typing import Any

from wavetile._errors import ArgumentError
from wavetile._symbolic import DType


def is_float8_dtype(dtype: Any) -> bool:
    return str(dtype).startswith(("torch.float8_e4m3", "torch.float8_e5m2"))


def fp8_remove_negative_zeros_(tensor: Any) -> None:
    import torch

    if not is_float8_dtype(tensor.dtype):
        raise ArgumentError(f"the tensor must hold 8-bit floats, and holds {tensor.dtype}")
    tensor.view(torch.uint8).masked_fill_(tensor.float() == 0, 0)


def dtypes_member(name: str) -> Any:
    """A member of `tilelang.language.dtypes`: a type, or a table that imports PyTorch when it is read."""
    if name not in ("_TORCH_DTYPE_TO_STR", "_STR_TO_TORCH_DTYPE"):
        with contextlib.suppress(ArgumentError):
            return DType(name)
        raise AttributeError(f"module 'tilelang.language.dtypes' has no attribute {name!r}")
    import torch

    names = {}
    for dtype in vars(torch).copy().values():
        if isinstance(dtype, torch.dtype):
            with contextlib.suppress(ArgumentError):
                names[dtype] = str(DType(dtype))
    return names if name == "_TORCH_DTYPE_TO_STR" else {text: dtype for dtype, text in names.items()}
