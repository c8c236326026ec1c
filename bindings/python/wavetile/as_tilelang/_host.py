"""TileLang's ways to compile and to tune, other than its decorators."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from wavetile import _tuning, language
from wavetile._function import Kernel
from wavetile._introspection import compile_all


class _Key(str):
    """It reads like a member of an enum, whose value is its name."""

    name = value = property(str.__str__)


_key = functools.cache(_Key)


class _Keys:
    """Any name is a key, since all of `pass_configs` is ignored."""

    def __getattr__(self, name: str) -> str:
        if name.startswith("_"):
            raise AttributeError(name)
        return _key(name)


PassConfigKey = _Keys()


def compile(
    func: Any, out_idx: Any = None, execution_backend: Any = None, target: Any = None, *_: Any, **options: Any
) -> Kernel:
    """Compiles a `T.prim_func`."""
    return Kernel(func, out_idx, execution_backend, target, **options)


@dataclass
class CompiledArtifact:
    """What `lower` gives. It has none of TVM's modules."""

    params: list[Any]
    #: The PTX or the AMD assembly.
    kernel_source: str
    target: Any


def lower(func_or_mod: Any, target: Any = "auto", *_: Any, **options: Any) -> CompiledArtifact:
    kernel = compile(func_or_mod, target=target)
    return CompiledArtifact(kernel.params, kernel.kernel_source, kernel.target)


# For each type that has 2:4 sparsity, how many elements are kept of how many.
GROUP_CONFIG = {
    language.dtype(name): (1, 2) if name == "float32" else (2, 4)
    for name in ("float32", "float16", "bfloat16", "int8", "uint8", "float8_e4m3", "float8_e5m2")
}


def get_e_factor(a_dtype: Any, meta_dtype: Any) -> int:
    """How many elements of a sparse matrix one element of its metadata describes."""
    return int(language.dtype(meta_dtype).bits // 4 * GROUP_CONFIG[language.dtype(a_dtype)][1])


def apply_simplify(stmt: Any, inline_let: bool = False) -> Any:
    """The compiler simplifies every kernel, so this gives its argument."""
    return stmt


def simplify_prim_func(func: Any) -> Any:
    """The same function, since the compiler simplifies every kernel."""
    return func


def par_compile(
    funcs: Iterable[Any],
    *args: Any,
    num_workers: int | None = None,
    ignore_error: bool = False,
    **options: Any,
) -> list[Any]:
    return compile_all(lambda func: compile(func, *args, **options), funcs, num_workers, ignore_error)


@contextlib.contextmanager
def set_autotune_inputs(*inputs: Any) -> Iterator[None]:
    """Gives the arguments that kernels made in the block are tuned with, in place of random ones."""
    is_list = len(inputs) == 1 and isinstance(inputs[0], list | tuple)
    token = _tuning.EXAMPLE_INPUTS.set(tuple(inputs[0]) if is_list else inputs)
    try:
        yield
    finally:
        _tuning.EXAMPLE_INPUTS.reset(token)


def get_autotune_inputs() -> list[Any] | None:
    return list(_tuning.EXAMPLE_INPUTS.get()) or None


@dataclass(frozen=True)
class AutotuneResult:
    """What `AutoTuner.run` chose. The times are in milliseconds."""

    latency: float | None = None
    config: dict[str, Any] | None = None
    ref_latency: float | None = None
    libcode: str | None = None
    func: Any = None
    kernel: Any = None


class AutoTuner:
    """`@autotune`, as an object."""

    def __init__(self, fn: Any, configs: Any) -> None:
        self.fn, self.configs = fn, configs
        self._compile_args: dict[str, Any] = {}
        self._profile_args: dict[str, Any] = {}

    @classmethod
    def from_kernel(cls, kernel: Any, configs: Any) -> Self:
        return cls(kernel, configs)

    def set_compile_args(self, out_idx: Any = None, **options: Any) -> Self:
        self._compile_args = {"out_idx": out_idx, **options}
        return self

    def set_profile_args(self, **options: Any) -> Self:
        self._profile_args = options
        return self

    def run(self, *_: Any, **options: Any) -> AutotuneResult:
        """The options say how TileLang compiles and times, and cannot change a result."""
        tuned = language.autotune(self.configs, **self._profile_args)
        kernel = tuned(language.jit(self.fn, **self._compile_args)).compile()
        profiler, reference = kernel.get_profiler(), self._profile_args.get("ref_prog")
        ref_latency = profiler.do_bench(reference, input_tensors=kernel._supplied()) if reference else None
        kernel.ref_latency = ref_latency
        return AutotuneResult(
            kernel.latency, kernel.config, ref_latency, kernel.kernel_source, kernel.prim_func, kernel
        )

    __call__ = run
