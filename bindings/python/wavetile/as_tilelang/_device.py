"""TileLang's questions about PyTorch's GPU. Inside a kernel, the compiler answers them from its target."""

import importlib
from typing import Any

from wavetile import _frameworks
from wavetile._call import site_of
from wavetile._symbolic import DType


def properties(device: Any = None) -> Any:
    return importlib.import_module("torch").cuda.get_device_properties(device)


def get_num_sms(device_id: int = 0) -> int:
    return int(properties(device_id).multi_processor_count)


def get_max_dynamic_shared_memory(device: Any = None) -> int:
    found = properties(device)
    return int(getattr(found, "shared_memory_per_block_optin", found.shared_memory_per_block))


def get_target_compute_version(target: Any = None) -> str:
    return f"{properties().major}.{properties().minor}"


def parse_compute_version(compute_version: str) -> tuple[int, int]:
    major, minor = compute_version.split(".")
    return int(major), int(minor)


def determine_fp8_type(fp8_format: str = "e4m3") -> DType:
    is_fnuz = site_of(_frameworks.default_location()).target.startswith(("gfx942", "amd/mi30", "amd/mi32"))
    return DType(("float8_e5m2" if "e5m2" in fp8_format else "float8_e4m3") + ("fnuz" if is_fnuz else ""))


def determine_torch_fp8_type(fp8_format: str = "e4m3") -> Any:
    return determine_fp8_type(fp8_format).as_torch()
