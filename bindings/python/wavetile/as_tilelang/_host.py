"""TileLang's ways to compile and to tune, other than its decorators."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any, Self

from wavetile import _tuning, language
from wavetile._function import Kernel


class _Keys:
    """Any name is a key, since all of `pass_configs` is ignored."""

    def __getattr__(self, name: str) -> str:
        if name.startswith("_"):
            raise AttributeError(name)
        return name


PassConfigKey = _Keys()


def compile(func: Any, out_idx: Any = None, *_: Any, **options: Any) -> Kernel:
    """Compiles a `T.prim_func`."""
    return language.jit(func, out_idx=out_idx, **options).compile()


def par_compile(funcs: Iterable[Any], *args: Any, **options: Any) -> list[Kernel]:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(options.get("num_workers")) as pool:
        return list(pool.map(lambda func: compile(func, *args, **options), funcs))


@contextlib.contextmanager
def set_autotune_inputs(*inputs: Any) -> Iterator[None]:
    """Gives the arguments that kernels made in the block are tuned with, in place of random ones."""
    is_list = len(inputs) == 1 and isinstance(inputs[0], list | tuple)
    token = _tuning.EXAMPLE_INPUTS.set(tuple(inputs[0]) if is_list else inputs)
    try:
        yield
    finally:
        _tuning.EXAMPLE_INPUTS.reset(token)


class AutoTuner:
    """`@autotune`, as an object."""

    def __init__(self, fn: Any, configs: Any) -> None:
        self._function, self._configs = fn, configs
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

    def run(self, *_: Any, **options: Any) -> Any:
        """The options say how TileLang compiles and times, and cannot change a result."""
        tuned = language.autotune(self._configs, **self._profile_args)
        kernel = tuned(language.jit(self._function, **self._compile_args)).compile()
        profiler, reference = kernel.get_profiler(), self._profile_args.get("ref_prog")
        ref_latency = profiler.do_bench(reference, input_tensors=kernel._supplied()) if reference else None
        return SimpleNamespace(
            kernel=kernel, config=kernel.config, latency=kernel.latency, ref_latency=ref_latency
        )


def disable_cache() -> None:
    os.environ["WAVETILE_NO_CACHE"] = "1"


def enable_cache() -> None:
    os.environ.pop("WAVETILE_NO_CACHE", None)


def set_log_level(level: Any) -> None:
    """wavetile keeps no log."""
