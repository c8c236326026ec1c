"""A GPU in the form of TVM's `Target`, which is how TileLang's programs ask about one."""

import contextlib
import contextvars
import importlib
import json
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

from wavetile import _frameworks, _native
from wavetile._call import site_of

_ENTERED: contextvars.ContextVar[tuple["Target", ...]] = contextvars.ContextVar("targets", default=())


class Gpu(NamedTuple):
    """What the compiler knows of a target."""

    architecture: str
    wave_size: int
    compute_units: int
    shared_bytes: int

    @staticmethod
    def named(tag: str) -> "Gpu":
        return Gpu(*_native.target_facts(tag))

    @staticmethod
    def current() -> "Gpu":
        """PyTorch's current GPU, or else the emulated one."""
        # TileLang imports PyTorch, so its programs may ask before they have done so themselves.
        with contextlib.suppress(ImportError):
            importlib.import_module("torch")
        return Gpu.named(site_of(_frameworks.default_location()).target)

    @property
    def target(self) -> "Target":
        kind, key = ("hip", "mcpu") if self.architecture.startswith("gfx") else ("cuda", "arch")
        return Target({"kind": kind, key: self.architecture, "thread_warp_size": self.wave_size})


class Target:
    """A `kind` and its `attrs`, from a name, a dict, JSON, or a line such as `cuda -arch=sm_90`."""

    kind: SimpleNamespace
    attrs: dict[str, Any]

    def __init__(self, target: "str | Mapping[str, Any] | Target", host: Any = None) -> None:
        if isinstance(target, Target):
            attrs = target.export()
        elif not isinstance(target, str):
            attrs = dict(target)
        elif target.lstrip().startswith("{"):
            attrs = json.loads(target)
        else:
            kind, *flags = target.split()
            attrs = {"kind": kind} | dict(flag.lstrip("-").partition("=")[::2] for flag in flags)
        self.kind, self.attrs, self.host = SimpleNamespace(name=attrs.pop("kind")), attrs, host

    @staticmethod
    def current(allow_none: bool = True) -> "Target | None":
        """The target of the innermost `with`."""
        entered = _ENTERED.get()
        if not entered and not allow_none:
            raise ValueError("there is no current target outside `with Target(...)`")
        return entered[-1] if entered else None

    def __enter__(self) -> Self:
        _ENTERED.set((*_ENTERED.get(), self))
        return self

    def __exit__(self, *_: Any) -> None:
        _ENTERED.set(_ENTERED.get()[:-1])

    @property
    def arch(self) -> str:
        """Such as `sm_90a` or `gfx942`. It is empty if only the kind is known."""
        return str(self.attrs.get("arch") or self.attrs.get("mcpu", "")).partition(":")[0]

    @property
    def keys(self) -> list[str]:
        return [self.kind.name, "gpu" if self.kind.name in ("cuda", "hip") else "cpu"]

    def export(self) -> dict[str, Any]:
        return {"kind": self.kind.name, **self.attrs}

    def __repr__(self) -> str:
        return json.dumps(self.export())
