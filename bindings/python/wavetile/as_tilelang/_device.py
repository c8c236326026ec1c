"""TileLang's questions about PyTorch's GPU. Without one, the emulated GPU answers those that it can."""

import importlib
import os
from typing import Any

from wavetile._symbolic import DType
from wavetile._target import Gpu, Target

_UNITS = {"bytes": 1, "kb": 1 << 10, "mb": 1 << 20}


def _cuda() -> Any:
    return importlib.import_module("torch").cuda


def get_cuda_device_properties(device_id: Any = None) -> Any:
    return _cuda().get_device_properties(device_id) if _cuda().is_available() else None


def _property(device: Any, name: str, otherwise: str) -> int:
    """PyTorch's answer, or the compiler's if PyTorch has none."""
    found = getattr(get_cuda_device_properties(device), name, None)
    return int(found or getattr(Gpu.current(), otherwise))


def get_current_device() -> int | None:
    return int(_cuda().current_device()) if _cuda().is_available() else None


def get_device_name(device_id: int = 0) -> str | None:
    return getattr(get_cuda_device_properties(device_id), "name", None)


def device_synchronize(device: Any = None) -> None:
    """Waits for the GPU. An emulated call has ended when it returns."""
    if _cuda().is_available():
        _cuda().synchronize(device)


def get_available_cpu_count() -> int:
    return len(os.sched_getaffinity(0))


def get_num_sms(device_id: int = 0) -> int:
    return _property(device_id, "multi_processor_count", "compute_units")


def get_max_dynamic_shared_memory(device: Any = None) -> int:
    return _property(device, "shared_memory_per_block_optin", "shared_bytes")


def get_shared_memory_per_block(device_id: int = 0, format: str = "bytes") -> int:
    return _property(device_id, "shared_memory_per_block", "shared_bytes") // _UNITS[format]


def get_max_dynamic_shared_size_bytes(device_id: int = 0, format: str = "bytes") -> int:
    """Despite its name, the shared memory of a whole compute unit."""
    return _property(device_id, "shared_memory_per_multiprocessor", "shared_bytes") // _UNITS[format]


def determine_target(target: Any = "auto", return_object: bool = False) -> Any:
    """`auto` is the target of the innermost `with`, or else the current GPU, or else the emulated one."""
    if target == "auto":
        return Target.current() or Gpu.current().target
    if not return_object:
        return target
    given, current = Target(target), Gpu.current().target
    return current if not given.arch and given.kind == current.kind else given


def determine_fp8_type(fp8_format: str = "e4m3", device: Any = None) -> DType:
    is_fnuz = Gpu.current().architecture == "gfx942"
    return DType(("float8_e5m2" if "e5m2" in fp8_format else "float8_e4m3") + ("fnuz" if is_fnuz else ""))


def determine_torch_fp8_type(fp8_format: str = "e4m3", device: Any = None) -> Any:
    return determine_fp8_type(fp8_format, device).as_torch()


def flag(name: str) -> Any:
    """The constants of `tilelang.utils.device`, which import PyTorch only when they are read."""
    if name not in ("IS_CUDA", "IS_NPU", "IS_MPS", "Event"):
        raise AttributeError(f"module 'tilelang.utils.device' has no attribute {name!r}")
    if name == "Event":
        return _cuda().Event if _cuda().is_available() else None
    return name == "IS_CUDA" and _cuda().is_available()
