"""`tilelang.testing`: marks that skip a test, and the runner of performance regressions."""

import fnmatch
import functools
import importlib
import importlib.util
import json
import operator
import os
import random
import sys
from collections.abc import Callable
from typing import Any

from wavetile._profiler import torch_assert_close
from wavetile._target import Gpu
from wavetile.as_tilelang._device import get_cuda_device_properties
from wavetile.as_tilelang._settings import without_kernel_cache

#: What `process_func` has measured since `regression` began.
_results: list[dict[str, Any]] = []


def main() -> None:
    """Runs the calling file's tests."""
    sys.exit(importlib.import_module("pytest").main([sys._getframe(1).f_code.co_filename, *sys.argv[1:]]))


def set_random_seed(seed: int = 42) -> None:
    random.seed(seed)
    importlib.import_module("numpy").random.seed(seed)
    importlib.import_module("torch").manual_seed(seed)


class Requirement:
    """A decorator, with or without `()`, that skips a test unless a condition holds."""

    def __init__(self, what: str, is_met: Callable[[], bool]) -> None:
        self._what, self._is_met = what, is_met

    def marks(self, **options: Any) -> list[Any]:
        skipif = importlib.import_module("pytest").mark.skipif
        return [skipif(not self._is_met(), reason=f"needs {self._what}")]

    def __call__(self, test: Any = None, **options: Any) -> Any:
        return self if test is None else self.marks()[0](test)


def _has(*architectures: str) -> bool:
    """Whether PyTorch has a real GPU whose architecture's name starts with one of these."""
    return get_cuda_device_properties() is not None and Gpu.current().architecture.startswith(architectures)


def requires_cuda_compute_version(
    major_version: int, minor_version: int = 0, mode: str = "ge"
) -> Requirement:
    wanted, compare = (major_version, minor_version), getattr(operator, mode)

    def is_met() -> bool:
        gpu = get_cuda_device_properties()
        return _has("sm_") and compare((gpu.major, gpu.minor), wanted)

    return Requirement(f"a compute capability that is {mode} {wanted}", is_met)


def requires_package(*packages: str) -> Requirement:
    def is_met() -> bool:
        try:
            return all(importlib.util.find_spec(package) for package in packages)
        except ImportError:
            return False

    return Requirement(", ".join(packages), is_met)


def process_func(func: Callable[..., float], name: str | None = None, /, **kwargs: Any) -> None:
    """Records the latency that `func` returns, for `regression` to print."""
    name = (name or func.__module__).removeprefix("regression_")
    _results.append({"name": name, "latency": float(func(**kwargs))})


def _patterns() -> list[str]:
    """The cases that TL_PERF_REGRESSION_ONLY names, in JSON or between commas."""
    text = os.environ.get("TL_PERF_REGRESSION_ONLY", "").strip().lower()
    patterns = json.loads(text) if text.startswith("[") else text.strip('"').split(",")
    return [pattern.strip() for pattern in patterns if pattern.strip()] or ["*"]


def regression(prefixes: tuple[str, ...] = ("regression_",), verbose: bool = True) -> None:
    """Runs the calling module's functions whose names have these prefixes, and prints their latencies."""
    _results.clear()
    for name, function in sorted(sys._getframe(1).f_globals.items()):
        is_chosen = any(fnmatch.fnmatch(name.lower(), f"*{pattern}*") for pattern in _patterns())
        if name.startswith(tuple(prefixes)) and callable(function) and is_chosen:
            case, first = name.removeprefix("regression_"), len(_results)
            if verbose:
                print(f"running {case}", flush=True)
            function()
            for result in _results[first:]:
                result["case"] = case
    if os.environ.get("TL_PERF_REGRESSION_FORMAT", "").strip().lower() == "json":
        print(f"__TILELANG_PERF_RESULTS_JSON__={json.dumps(_results)}")
    else:
        print("".join(f"{result['name']}: {result['latency']}\n" for result in _results), end="")


MEMBERS: dict[str, Any] = {
    "main": main,
    "set_random_seed": set_random_seed,
    "torch_assert_close": torch_assert_close,
    "without_kernel_cache": without_kernel_cache,
    "process_func": process_func,
    "regression": regression,
    "default_target_is_cutedsl": lambda: False,
    "ascend_backend_compiled": lambda: False,
    "requires_package": requires_package,
    "requires_gpu": Requirement("a GPU", lambda: _has("")),
    "requires_cuda": Requirement("an NVIDIA GPU", lambda: _has("sm_")),
    "requires_rocm": Requirement("an AMD GPU", lambda: _has("gfx")),
    "requires_cdna": Requirement("a CDNA GPU", lambda: _has("gfx9")),
    "requires_cuda_or_cdna": Requirement("an NVIDIA or a CDNA GPU", lambda: _has("sm_", "gfx9")),
    "requires_gfx950": Requirement("a gfx950 GPU", lambda: _has("gfx950")),
    "requires_cuda_compute_version": requires_cuda_compute_version,
    **{
        f"requires_cuda_compute_version_{mode}": functools.partial(requires_cuda_compute_version, mode=mode)
        for mode in ("eq", "ge", "gt", "le", "lt")
    },
    **{
        f"requires_{name}": Requirement(f"TileLang's `{name}` back end, which wavetile lacks", lambda: False)
        for name in ("ascend", "cutedsl", "llvm", "metal")
    },
}
