"""What TileLang's tests use of `tilelang.testing`."""

import functools
import importlib
import operator
import random
import sys
from typing import Any

from wavetile.as_tilelang._device import properties

__all__ = ["main", "requires_cuda", "requires_cuda_compute_version", "requires_rocm", "set_random_seed"]


def main() -> None:
    """Runs the calling file's tests."""
    sys.exit(importlib.import_module("pytest").main([sys._getframe(1).f_code.co_filename, *sys.argv[1:]]))


def set_random_seed(seed: int = 42) -> None:
    random.seed(seed)
    importlib.import_module("numpy").random.seed(seed)
    importlib.import_module("torch").manual_seed(seed)


def _has(platform: str) -> bool:
    torch = importlib.import_module("torch")
    return bool(torch.cuda.is_available() and getattr(torch.version, platform))


def _requires(is_met: bool, what: str) -> Any:
    return importlib.import_module("pytest").mark.skipif(not is_met, reason=f"needs {what}")


def requires_cuda(test: Any) -> Any:
    return _requires(_has("cuda"), "an NVIDIA GPU")(test)


def requires_rocm(test: Any) -> Any:
    return _requires(_has("hip"), "an AMD GPU")(test)


def requires_cuda_compute_version(major_version: int, minor_version: int = 0, mode: str = "ge") -> Any:
    wanted = major_version, minor_version
    is_met = _has("cuda") and getattr(operator, mode)((properties().major, properties().minor), wanted)
    return _requires(is_met, f"a compute capability that is {mode} {wanted}")


for _mode in ("eq", "ge", "gt", "le", "lt"):
    __all__ += [f"requires_cuda_compute_version_{_mode}"]
    globals()[__all__[-1]] = functools.partial(requires_cuda_compute_version, mode=_mode)
