"""TileLang's questions about a target. `CUDA`, `ROCM` and `NVCC` are the members of its three modules.

A factory may call these, so they keep to the Python that the compiler reads.
"""

from collections.abc import Callable
from typing import Any

from wavetile.as_tilelang._device import determine_target


def _object(target: Any) -> Any:
    is_described = target is None or isinstance(target, str) or isinstance(target, dict)
    return determine_target(target or "auto", return_object=True) if is_described else target


def _arch(target: Any) -> str:
    attrs = _object(target).attrs
    return str(attrs.get("arch") or attrs.get("mcpu", "")).split(":")[0]


def _sm(target: Any) -> int:
    """90 for `sm_90a`, and 0 for a GPU that is not NVIDIA's."""
    arch = _arch(target)
    return int(arch[3:].replace("a", "").replace("f", "")) if arch.startswith("sm_") else 0


def _sm_in(least: int, limit: int = 1000) -> Callable[..., bool]:
    return lambda target: least <= _sm(target) < limit


def _starts_with(*prefixes: str) -> Callable[[Any], bool]:
    return lambda target: _arch(target).startswith(prefixes)


def _is_kind(kind: str) -> Callable[[Any], bool]:
    return lambda target: _object(target).kind.name == kind


def get_target_compute_version(target: Any = None) -> str:
    """Such as `9.0`. For an AMD GPU it is what PyTorch reports, such as `9.4` for gfx942."""
    arch = _arch(target)
    if not arch:
        raise ValueError("the target names no architecture, and there is no GPU of its kind here")
    version = _sm(target) or int(arch[3:-1])
    return f"{version // 10}.{version % 10}"


def parse_compute_version(compute_version: str) -> tuple[int, int]:
    major, minor, *_ = compute_version.split(".")
    return int(major), int(minor)


def get_target_arch(compute_version: str | tuple[int, int]) -> str:
    if isinstance(compute_version, str):
        compute_version = parse_compute_version(compute_version)
    major, minor = compute_version
    return f"{major}{minor}{'a' * (major >= 9)}"


def _since(*least: int) -> Callable[..., bool]:
    def has(compute_version: str | None = None, target: Any = None) -> bool:
        return parse_compute_version(compute_version or get_target_compute_version(target)) >= least

    return has


def _rdna_generation(target: Any) -> int:
    return int(_arch(target)[3:5]) if _arch(target).startswith(("gfx11", "gfx12")) else 0


CUDA: dict[str, Any] = {
    "check_cuda_availability": lambda: _sm(None) > 0,
    "target_is_cuda": _is_kind("cuda"),
    "target_is_volta": _sm_in(70, 75),
    "target_is_turing": _sm_in(75, 80),
    "target_is_ampere": _sm_in(80, 90),
    "target_is_hopper": _sm_in(90, 100),
    "target_is_sm120": _sm_in(120, 130),
    "target_has_async_copy": lambda target: _sm(target) >= 80 or _arch(target).startswith(("gfx94", "gfx95")),
    "target_has_ldmatrix": _sm_in(75),
    "target_has_stmatrix": lambda target, is_m16n8=False: _sm(target) >= (100 if is_m16n8 else 90),
    "target_has_bulk_copy": _sm_in(90),
}
ROCM: dict[str, Any] = {
    "check_hip_availability": lambda: _arch(None).startswith("gfx"),
    "target_is_hip": _is_kind("hip"),
    "target_is_cdna": _starts_with("gfx9"),
    "target_is_rdna": _starts_with("gfx11", "gfx12"),
    "target_is_gfx950": _starts_with("gfx950"),
    "target_get_mcpu": lambda target: _arch(target) if target and _arch(target).startswith("gfx") else None,
    "target_get_warp_size": lambda target: 64 if _arch(target).startswith("gfx9") else 32,
    "target_get_rdna_generation": _rdna_generation,
}
NVCC: dict[str, Any] = {
    "get_target_compute_version": get_target_compute_version,
    "parse_compute_version": parse_compute_version,
    "get_target_arch": get_target_arch,
    "have_fp16": _since(5, 3),
    "have_int8": _since(6),
    "have_tensorcore": _since(7),
    "have_bf16": _since(8),
    "have_fp8": _since(8, 9),
    "have_tma": _sm_in(90),
    "have_pdl": _sm_in(90),
    "have_mbarrier": _sm_in(90),
    "is_hopper": _sm_in(90, 91),
}
