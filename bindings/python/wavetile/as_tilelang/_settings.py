"""`tilelang.env`: TileLang's settings of the cache and the log, applied to wavetile's."""

import contextlib
import logging
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from wavetile import _native


def disable_cache() -> None:
    os.environ["WAVETILE_NO_CACHE"] = "1"


def enable_cache() -> None:
    os.environ.pop("WAVETILE_NO_CACHE", None)


def is_cache_enabled() -> bool:
    return os.environ.get("WAVETILE_NO_CACHE", "") in ("", "0")


@contextlib.contextmanager
def without_kernel_cache() -> Iterator[None]:
    restore = enable_cache if is_cache_enabled() else disable_cache
    disable_cache()
    try:
        yield
    finally:
        restore()


def set_log_level(level: int | str) -> None:
    logging.getLogger("wavetile").setLevel(level.upper() if isinstance(level, str) else level)


def _toolkit(variables: str, compiler: str) -> str:
    """The folder of a vendor's toolkit, for a program's own extensions. It is empty if there is none."""
    found = shutil.which(compiler)
    named = (os.environ[name] for name in variables.split() if os.environ.get(name))
    return next(named, str(Path(found).parents[1]) if found else "")


class Environment:
    """Any other of TileLang's variables can be read and set, and has no effect."""

    enable_cache = staticmethod(enable_cache)
    disable_cache = staticmethod(disable_cache)
    is_cache_enabled = staticmethod(is_cache_enabled)
    CUDA_HOME = _toolkit("CUDA_HOME CUDA_PATH", "nvcc")
    ROCM_HOME = _toolkit("ROCM_PATH ROCM_HOME", "hipcc")

    @property
    def TILELANG_CACHE_DIR(self) -> str:
        """The folder of wavetile's cache."""
        if records := _native.default_records():
            return str(records.parent)
        return os.environ.get("WAVETILE_CACHE_DIR") or os.path.expanduser("~/.cache/wavetile")

    @TILELANG_CACHE_DIR.setter
    def TILELANG_CACHE_DIR(self, folder: str) -> None:
        os.environ["WAVETILE_CACHE_DIR"] = os.path.abspath(folder)

    def get_default_target(self) -> str:
        """The tensors of a call choose its target."""
        return "auto"

    def __getattr__(self, name: str) -> str | None:
        if not name.startswith(("TILELANG_", "TL_")):
            raise AttributeError(f"wavetile's `tilelang.env` has no `{name}`")
        return os.environ.get(name)


env = Environment()
