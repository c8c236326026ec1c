"""The attributes that TileLang's programs read from a function and from a compiled kernel, as mixins."""

import functools
import operator
import os
import re
from collections.abc import Callable, Iterable
from types import GenericAlias, SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from wavetile._errors import Error
from wavetile._symbolic import DType, Symbolic, Var

# These are imported where they are used, to keep `import wavetile` quick.
if TYPE_CHECKING:
    import inspect

    from wavetile._profiler import KernelParam

_NO_HOST_CODE = "wavetile launches kernels from its runtime, and generates no host code"


class Declared(NamedTuple):
    """A parameter of a function. A scalar has no shape."""

    name: str
    dtype: DType
    shape: list[Any] | None


def _extent(size: dict[str, Any], scalars: list[Var]) -> Any:
    """One of a plan's sizes: a number, or an expression of the dynamic sizes."""
    if "op" not in size:
        return size["const"] if "const" in size else scalars[size["var"]]
    name, *sides = size["op"]
    is_call = name in ("min", "max")
    combine = Symbolic._named(f"language.{name}") if is_call else getattr(operator, name, operator.floordiv)
    return combine(*(_extent(side, scalars) for side in sides))


def _declared(plan: dict[str, Any], out_idx: Any) -> tuple[list[Declared], list[int]]:
    """All the parameters, with those that a call allocates, and the positions of the results."""
    order = [pair for parameter in plan["parameters"] for pair in parameter.items()]
    results = [("tensor", index) for index in plan["results"]]
    allocated = [result for result in dict.fromkeys(results) if result not in order]
    count = len(order) + len(allocated)
    # What `T.empty` makes comes after the parameters.
    places = [out_idx] if isinstance(out_idx, int) else out_idx or range(len(order), count)
    for place, result in sorted(zip((place % count for place in places), allocated, strict=False)):
        order.insert(place, result)
    scalars = [Var(scalar["name"], scalar["dtype"]) for scalar in plan["scalars"]]

    def declare(kind: str, which: Any) -> Declared:
        if kind == "weights":
            return Declared(which, DType("uint8"), [None])
        found = plan[f"{kind}s"][which]
        shape = [_extent(size, scalars) for size in found["shape"]] if kind == "tensor" else None
        return Declared(found["name"], DType(found["dtype"]), shape)

    return [declare(*pair) for pair in order], [order.index(result) for result in results]


def _option(name: str) -> Any:
    return property(lambda self: self._options.get(name), doc=f"The `{name}` that `jit` was given.")


def _absent(name: str, reason: str) -> Any:
    def refuse(self: Any) -> NoReturn:
        raise AttributeError(f"there is no `{name}`: {reason}")

    return property(refuse)


def _refused(name: str, reason: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"wavetile has no `{name}`: {reason}")

    return refuse


def _write(path: Any, text: str) -> None:
    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
    with open(path, "w") as file:
        file.write(text)


def compile_all(
    compile: Callable[[Any], Any], items: Iterable[Any], num_workers: int | None, ignore_error: bool
) -> list[Any]:
    """Compiles on threads. With `ignore_error`, an item that fails is logged and gives None."""
    import logging
    from concurrent.futures import ThreadPoolExecutor

    def attempt(item: Any) -> Any:
        try:
            return compile(item)
        except Error as error:
            if not ignore_error:
                raise
            logging.getLogger("wavetile").warning("%s", error)
            return None

    with ThreadPoolExecutor(num_workers) as pool:
        return list(pool.map(attempt, items))


class _Options:
    """TileLang's options are kept for reading, though they have no effect."""

    __class_getitem__: Any = classmethod(GenericAlias)
    execution_backend = _option("execution_backend")
    target_host = _option("target_host")
    verbose = _option("verbose")
    pass_configs = _option("pass_configs")
    compile_flags = _option("compile_flags")


class JITFunc:
    """The function under a `@T.jit`. Calling it gives a `PrimFunc`, and compiles nothing."""

    def __init__(self, function: Any) -> None:
        self.orig_func = function.__wrapped__
        self.signature = function.signature
        self.arg_names = list(self.signature.parameters)
        self.get_tir = function.get_tir
        functools.update_wrapper(self, self.orig_func, updated=())
        for name in ("__code__", "__closure__", "__globals__"):
            setattr(self, name, getattr(self.orig_func, name))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.get_tir(*args, **kwargs)


class FunctionAttributes(_Options):
    """Those of TileLang's `JITImpl`."""

    out_idx = property(operator.attrgetter("_out_idx"))
    target = _option("target")
    debug_root_path = _option("debug_root_path")

    @property
    def func(self) -> JITFunc:
        return JITFunc(self)

    @property
    def signature(self: Any) -> "inspect.Signature":
        import inspect

        return inspect.signature(self.__wrapped__)

    @property
    def func_source(self: Any) -> str:
        import inspect

        return inspect.getsource(self.__wrapped__)

    def initialize_jit_mode(self: Any, *args: Any, **kwargs: Any) -> str:
        """`lazy` if a call with these arguments gives a kernel, and `eager` if it runs one."""
        return "lazy" if self._given(args, kwargs)[1] else "eager"

    @property
    def mode(self) -> str:
        """`lazy` for a factory and `eager` for a kernel, or `auto` if only the arguments can tell."""
        try:
            return self.initialize_jit_mode()
        except Error:
            return "auto"

    def is_lazy_mode(self) -> bool:
        return self.mode == "lazy"

    def par_compile(
        self: Any,
        configs: Iterable[dict[str, Any] | tuple[Any, ...]],
        num_workers: int | None = None,
        ignore_error: bool = False,
        executor: str = "thread",
    ) -> list[Any]:
        """A kernel for each tuple or dict of arguments."""

        def compile(config: Any) -> Any:
            return self.compile(**config) if isinstance(config, dict) else self.compile(*config)

        return compile_all(compile, configs, num_workers, ignore_error)


class PrimFuncAttributes:
    """Those of TVM's `PrimFunc` that describe its interface."""

    body = _absent("body", "wavetile has no TVM IR; `wavetile.explain` tells what a kernel does")

    def _declared(self: Any) -> list[Declared]:
        return _declared(self._given((), {})[0].plan(), self._out_idx)[0]

    @property
    def params(self) -> list[Var]:
        """A variable for each scalar, and a handle, which `buffer_map` describes, for each tensor."""
        made = [Var(it.name, it.dtype if it.shape is None else "handle") for it in self._declared()]
        # They are kept, since `buffer_map` finds a handle by its identity.
        return list(vars(self).setdefault("_handles", made))

    @property
    def buffer_map(self) -> dict[Var, Declared]:
        pairs = zip(self.params, self._declared(), strict=True)
        return {handle: tensor for handle, tensor in pairs if tensor.shape is not None}

    @property
    def attrs(self: Any) -> dict[str, Any]:
        return {"global_symbol": self.__name__, **self._attrs}

    def with_attr(self: Any, key: str | dict[str, Any], value: Any = None) -> Any:
        """A copy with more `attrs`. `global_symbol` renames the kernel, and the others have no effect."""
        attrs = self.attrs | (key if isinstance(key, dict) else {key: value})
        other = self._with(type(self), attrs=attrs)
        other.__name__ = str(attrs["global_symbol"])
        return other

    def script(self: Any, **options: Any) -> str:
        """The tile IR, as text."""
        return str(self._given((), {})[0].translate().text())

    def show(self, **options: Any) -> None:
        print(self.script())

    def __str__(self) -> str:
        return self.script()


class KernelAdapter:
    """What TileLang puts between PyTorch and a kernel. Here the kernel itself does that work."""

    def __init__(self, kernel: Any) -> None:
        self.func = kernel
        self.target = kernel.target
        self.params = kernel.params
        self.result_idx = kernel.out_idx
        self.get_kernel_source = kernel.get_kernel_source

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.func(*args, **kwargs)

    get_host_source = _refused("get_host_source", _NO_HOST_CODE)

    @staticmethod
    def get_current_stream_functor(device: Any = None) -> Callable[[], int]:
        import torch

        is_gpu = torch.cuda.is_available() and (device is None or device.type == "cuda")
        return lambda: torch.cuda.current_stream(device).cuda_stream if is_gpu else 0

    @staticmethod
    def get_current_device_functor() -> Callable[[], Any]:
        import torch

        is_gpu = torch.cuda.is_available()
        return lambda: torch.device("cuda", torch.cuda.current_device()) if is_gpu else torch.device("cpu")


class KernelAttributes(_Options):
    """Those of TileLang's `JITKernel`."""

    #: TileLang too has none for a kernel that comes from its cache.
    artifact = None
    host_source = _absent("host_source", _NO_HOST_CODE)
    get_host_source = _refused("get_host_source", _NO_HOST_CODE)
    export_library = _refused("export_library", "`wavetile compile` writes a bundle that C and Rust can load")
    show_sass = _refused("show_sass", "the driver makes the SASS; give `export_ptx`'s file to `ptxas`")
    export_sass = _refused("export_sass", "the driver makes the SASS; give `export_ptx`'s file to `ptxas`")

    @property
    def _options(self: Any) -> Any:
        return self._call.origin._options

    @classmethod
    def from_tilelang_function(cls: Any, tilelang_func: Any, **options: Any) -> Any:
        return cls(tilelang_func, **options)

    @property
    def params(self: Any) -> list["KernelParam"]:
        """The type and the shape of each parameter, with those that a call allocates."""
        from wavetile._profiler import KernelParam

        declared, _ = _declared(self._plan, self._call.origin._out_idx)
        return [KernelParam(it.dtype, it.shape or []) for it in declared]

    @property
    def out_idx(self: Any) -> list[int]:
        """Which of `params` a call returns."""
        return _declared(self._plan, self._call.origin._out_idx)[1]

    @property
    def adapter(self) -> KernelAdapter:
        return KernelAdapter(self)

    @property
    def torch_function(self) -> Any:
        return self

    @property
    def kernel_source(self: Any) -> str:
        return str(self.get_kernel_source())

    def show_source(self: Any, which: str = "kernel") -> None:
        print(self.kernel_source if which == "kernel" else self.get_host_source())

    def export_sources(self, kernel_path: Any = None, host_path: Any = None) -> None:
        if kernel_path is None and host_path is None:
            raise ValueError("`export_sources` needs a `kernel_path`")
        if kernel_path is not None:
            _write(kernel_path, self.kernel_source)
        if host_path is not None:
            self.get_host_source()

    def _ptx(self: Any) -> str:
        if self.target.kind.name != "cuda":
            raise ValueError(f"a kernel for {self.target.arch} has no PTX; read its `kernel_source`")
        return str(self.kernel_source)

    def show_ptx(self) -> None:
        print(self._ptx())

    def export_ptx(self, path: Any) -> None:
        _write(path, self._ptx())

    @property
    def resource_usage(self) -> dict[str, Any]:
        """Each kernel's registers and spills, from the metadata of AMD's assembly. PTX has none."""
        usage = {}
        metadata = self.kernel_source.partition("amdhsa.kernels:")[2].partition("amdhsa.target:")[0]
        for entry in metadata.split("\n  - ")[1:]:
            fields = dict(re.findall(r"(?m)^    \.(\w+): +(\S+)$", entry))
            usage[fields["name"]] = SimpleNamespace(
                n_regs=int(fields["vgpr_count"]),
                n_spills=int(fields["vgpr_spill_count"]),
                n_max_threads=int(fields["max_flat_workgroup_size"]),
                scratch_bytes=int(fields["private_segment_fixed_size"]),
            )
        return usage

    def _usage(self, name: str) -> int | None:
        return next((getattr(usage, name) for usage in self.resource_usage.values()), None)

    n_regs = property(lambda self: self._usage("n_regs"))
    n_spills = property(lambda self: self._usage("n_spills"))
    n_max_threads = property(lambda self: self._usage("n_max_threads"))

    def run_once(self: Any, func: Callable[..., Any] | None = None) -> Any:
        return self.get_profiler().run_once(func)

    def get_tuner_result(self: Any) -> dict[str, Any]:
        if not self.config:
            raise ValueError(f"`{self.__name__}` has not been tuned")
        return {"latency": self.latency, "config": self.config, "ref_latency": self.ref_latency}

    def update_tuner_result(
        self: Any, latency: float | None, config: dict[str, Any] | None, ref_latency: Any
    ) -> Any:
        """Records what another tuner found. The code stays as it is."""
        self._latency, self._reported, self.ref_latency = latency, config, ref_latency
        return self
