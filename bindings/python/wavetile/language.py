"""The script language, which is imported as `T`.

Python only applies the decorators. The compiler reads each function's text, so it alone knows what the
other names mean: here they keep their spelling, for a kernel that uses a value made from them.
"""

import builtins as _builtins
import re as _re
from collections.abc import Callable
from functools import cache as _cache
from typing import TYPE_CHECKING, Any, overload

from wavetile import _native
from wavetile._function import Function, Macro, TunedFunction
from wavetile._function import PrimFunc as PrimFunc
from wavetile._introspection import JITFunc as JITFunc
from wavetile._reference import Checks
from wavetile._symbolic import DType, Symbolic, Var

if TYPE_CHECKING:
    from wavetile._names import *  # noqa: F403

dtype = DType


@overload
def jit(function: Callable[..., Any], /, **options: Any) -> Function: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], Function]: ...
def jit(function: Any = None, /, *, out_idx: Any = None, target: Any = None, **options: Any) -> Any:
    """Makes a function a kernel, or a factory of one, which is compiled when it is first called.

    `out_idx` names the parameters of a factory's `T.prim_func` that a call allocates and returns.
    `target` names the GPU to emulate. TileLang's other options cannot change a result, and are ignored.
    """

    def decorate(function: Callable[..., Any]) -> Function:
        return Function._of(function, "jit", out_idx, target, **options)

    return decorate if function is None else decorate(function)


def program(function: Callable[..., Any]) -> Function:
    """Makes a function a program: one call that launches several kernels, and may take weights."""
    return Function._of(function, "program")


def prim_func(function: Callable[..., Any]) -> Function:
    """Makes a function a kernel whose parameters are all passed at run time."""
    return Function._of(function, "prim_func")


def macro(function: Callable[..., Any]) -> Macro:
    """Makes a function one that kernels inline."""
    return Macro(function)


def autotune(configs: Any, **options: Any) -> Callable[[Callable[..., Any]], Function]:
    """Lets a call choose the best of `configs`: dicts of compile-time arguments, or a function for them.

    The options are TileLang's, such as `ref_prog`, `rtol`, `atol`, `supply_prog` and `skip_check`.
    """
    checks = Checks.of(options)
    return lambda function: jit(function)._with(TunedFunction, configs=configs, checks=checks)


def _sizes(kind: str, names: Any, *args: Any, **kwargs: Any) -> Any:
    make = Var if kind == "dynamic" else Symbolic._named(f"language.{kind}")
    if not isinstance(names, str) or names.isidentifier():
        return make(names, *args, **kwargs)
    return tuple(make(name, *args, **kwargs) for name in names.replace(",", " ").split())


def dynamic(names: str, *args: Any, **kwargs: Any) -> Any:
    """Sizes that are read at each call."""
    return _sizes("dynamic", names, *args, **kwargs)


def const(names: Any, *args: Any, **kwargs: Any) -> Any:
    """Sizes that are read from the tensors, and compiled in."""
    return _sizes("const", names, *args, **kwargs)


def ceildiv(a: Any, b: Any) -> Any:
    """The quotient, rounded up."""
    return (a + b - 1) // b


def next_power_of_2(x: Any) -> Any:
    """The least power of two that is no smaller."""
    return (
        Symbolic._named("language.next_power_of_2")(x)
        if isinstance(x, Symbolic)
        else 1 << int(x - 1).bit_length()
    )


def meta_class(cls: type) -> type:
    """TileLang's mark for a class whose methods build parts of a kernel. Here any class's may."""
    return cls


def is_float4(value: Any) -> _builtins.bool:
    """Whether an element type is a 4-bit float."""
    return DType(value).is_float4()


AnyDType, PrimExpr, get_tvm_dtype, is_float4_e2m1fn = Any, Symbolic, DType, is_float4
lazy_jit, inline, symbolic, cdiv, DataType = jit, macro, dynamic, ceildiv, DType


@_cache
def __getattr__(name: str) -> Any:
    if name == "__all__":
        # `import *` must leave Python its own `print` and `max`, which a kernel can use too.
        return [name for name in __dir__() if not hasattr(_builtins, name)]
    if _native.element_type(name):
        return DType(name)
    if name in ("BaseTileScheduler", "PersistentTileScheduler"):
        from wavetile import _schedulers

        return getattr(_schedulers, name)
    is_refused = _re.sub(r"x\d+$", "", name) in _native.refused_names() or name in _native.refused_names()
    if is_refused or name in _native.language_names():
        return Symbolic._named(f"language.{name}")
    raise AttributeError(f"module 'wavetile.language' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(set(_native.language_names()))
