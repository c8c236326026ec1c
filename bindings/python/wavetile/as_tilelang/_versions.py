"""The release of TileLang that wavetile stands in for, and TileLang's ways to mark old functions."""

import functools
import re
import warnings
from collections.abc import Callable
from typing import Any

VERSION = "0.1.16"


def build_date(version_str: str | None = None) -> int | None:
    """The date in a nightly build's version. A release has none."""
    found = re.search(r"[+.]d(\d{8})(\.|$)", version_str or VERSION)
    return int(found[1]) if found else None


def deprecated_warning(method_name: str, new_method_name: str, phaseout_version: str | None = None) -> None:
    end = f" and goes in {phaseout_version}" if phaseout_version else ""
    warnings.warn(
        f"{method_name} is deprecated{end}; use {new_method_name}", DeprecationWarning, stacklevel=3
    )


def deprecated(method_name: str, new_method_name: str, phaseout_version: str | None = None) -> Any:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def warn_and_call(*args: Any, **kwargs: Any) -> Any:
            deprecated_warning(method_name, new_method_name, phaseout_version)
            return function(*args, **kwargs)

        return warn_and_call

    return decorate
