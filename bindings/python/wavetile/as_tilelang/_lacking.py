"""Names that have no counterpart in wavetile. They import, and say why when they are used."""

from collections.abc import Callable
from typing import Any, NoReturn

from wavetile import _native, language

TVM_IR = "it works on TVM's IR, and wavetile has its own. `wavetile.explain` shows what the compiler decides"
SOURCE = "wavetile generates no C++. `get_kernel_source` gives a kernel's PTX or AMD assembly"
TOOLKIT = "wavetile needs no toolkit. For your own C++, use `torch.utils.cpp_extension`"
CARVER = "it is part of TileLang's search for tile sizes. List the candidates for `tilelang.autotune`"
EMITTER = "it builds matrix instructions in TVM's IR. Use `T.gemm`, `wavetile.cuda` or `wavetile.rocm`"
LAYOUT = "the compiler chooses layouts itself. Leave the annotation out, or use `T.Layout` or `T.Fragment`"
BACKEND = "wavetile compiles only for AMD's and NVIDIA's GPUs. `wavetile targets` lists them"
STORAGE = "wavetile keeps kernels and tuning records in its own cache, which WAVETILE_CACHE_DIR names"
TIMER = "wavetile times kernels in one way. Use `tilelang.profiler.do_bench`"
DRIVER = "it asks CUDA's runtime library. Use `torch.cuda.get_device_properties`"


class Lacking(type):
    """The type of a lacking name. That is a class, so that annotations, bases and `isinstance` accept it."""

    _refusal: str
    _reason: str

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"{cls._refusal}: {cls._reason}")

    def __getattr__(cls, name: str) -> Any:
        if name.startswith(("_", "pytest")):
            raise AttributeError(name)
        setattr(cls, name, lacking(f"{cls.__module__}.{cls.__name__}", name, cls._reason))
        return getattr(cls, name)

    def __getitem__(cls, parameters: Any) -> "Lacking":
        return cls

    def __iter__(cls) -> NoReturn:
        cls()


def lacking(module: str, name: str, reason: str) -> Lacking:
    refusal = f"wavetile has no `{module}.{name}`"
    return Lacking(name, (), {"__module__": module, "_refusal": refusal, "_reason": reason})


def any_name(module: str, reason: str, is_language: bool) -> Callable[[str], Any]:
    """A `__getattr__` for a module in which every name is lacking, unless `is_language` and `T` has it."""
    made: dict[str, Any] = {}

    def member(name: str) -> Any:
        if name.startswith(("__", "pytest")):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        if is_language and hasattr(language, name) and name not in _native.refused_names():
            return getattr(language, name)
        return made.setdefault(name, lacking(module, name, reason))

    return member
