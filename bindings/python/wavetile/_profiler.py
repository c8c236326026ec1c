"""TileLang's profiler: random inputs, a check against a reference, and a timer. It needs PyTorch."""

import enum
import functools
import importlib
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from wavetile import _fake
from wavetile._errors import ArgumentError
from wavetile._symbolic import DType


class TensorSupplyType(enum.Enum):
    """What random inputs hold. Integer tensors get small integers unless zeros or ones are asked for."""

    Integer = 1
    Uniform = 2
    Normal = 3
    Randn = 4
    Zero = 5
    One = 6
    Auto = 7


class KernelParam(NamedTuple):
    """The element type and the shape of a tensor, or the type of a scalar."""

    dtype: DType
    #: A scalar has no extents. A dynamic one is symbolic, or None in what `supply_prog` gets.
    shape: list[Any]

    @classmethod
    def from_buffer(cls, buffer: Any) -> Self:
        return cls(DType(buffer.dtype), list(buffer.shape))

    @classmethod
    def from_var(cls, var: Any) -> Self:
        return cls(DType(var.dtype), [])

    def tilelang_dtype(self) -> DType:
        return DType(self.dtype)

    def torch_dtype(self) -> Any:
        return self.tilelang_dtype().as_torch()

    def is_scalar(self) -> bool:
        return not self.shape

    def is_unsigned(self) -> bool:
        return self.tilelang_dtype().startswith("uint")

    def is_float8(self) -> bool:
        return self.tilelang_dtype().startswith("float8")

    def is_float4(self) -> bool:
        return self.tilelang_dtype().is_float4()

    def is_boolean(self) -> bool:
        return self.tilelang_dtype() == "bool"


def kernel_params(
    plan: dict[str, Any], shapes: dict[str, list[int]], sizes: dict[str, int]
) -> list[KernelParam]:
    """A function's parameters, given the shapes of some tensors and some dynamic sizes."""
    known = {index: sizes[it["name"]] for index, it in enumerate(plan["scalars"]) if it["name"] in sizes}

    def param(kind: str, which: Any) -> KernelParam:
        if kind == "weights":
            return KernelParam(DType("uint8"), [None])
        declared = plan[f"{kind}s"][which]
        shape = shapes.get(declared["name"]) or [
            _fake.evaluate(size, known) for size in declared.get("shape", ())
        ]
        return KernelParam(DType(declared["dtype"]), shape)

    return [param(*pair) for parameter in plan["parameters"] for pair in parameter.items()]


def _torch() -> Any:
    return importlib.import_module("torch")


def get_tensor_supply(
    supply_type: TensorSupplyType = TensorSupplyType.Integer,
) -> Callable[[KernelParam], Any]:
    """A function that makes a tensor for a parameter, on PyTorch's current GPU if it has one."""

    def make(param: KernelParam) -> Any:
        torch, dtype = _torch(), DType(param.dtype)
        values = torch.empty(param.shape, device="cuda" if torch.cuda.is_available() else "cpu")
        if dtype.bits == 4:
            return values[..., ::2].random_(256).to(torch.uint8).view(dtype.as_torch())
        if supply_type in (TensorSupplyType.Zero, TensorSupplyType.One):
            values.fill_(supply_type is TensorSupplyType.One)
        elif supply_type is TensorSupplyType.Integer or "float" not in dtype:
            values.random_(0 if dtype.startswith(("uint", "bool")) else -2, 2 if dtype == "bool" else 3)
        elif supply_type in (TensorSupplyType.Normal, TensorSupplyType.Randn):
            values.normal_()
        else:
            values.uniform_(-1, 1)
        return values.to(dtype.as_torch())

    return make


def torch_assert_close(
    tensor_a: Any,
    tensor_b: Any,
    rtol: float = 1e-2,
    atol: float = 1e-3,
    max_mismatched_ratio: float = 1e-3,
    **options: Any,
) -> bool:
    """Fails if the shapes differ, or more than this share of the elements do."""
    if tensor_a.shape != tensor_b.shape:
        raise AssertionError(f"the shapes differ: {tuple(tensor_a.shape)} and {tuple(tensor_b.shape)}")
    wide = (
        _torch().float32 if tensor_a.element_size() < 8 and tensor_a.is_floating_point() else _torch().float64
    )
    a, b = tensor_a.to(wide), tensor_b.to(tensor_a.device, wide)
    wrong = ~a.isclose(b, rtol, atol, options.get("equal_nan", True))
    if (count := int(wrong.sum())) > a.numel() * max_mismatched_ratio:
        first = tuple(wrong.nonzero()[0].tolist())
        raise AssertionError(
            f"{count} of {a.numel()} elements differ, first at {first}: {a[first]:g} and {b[first]:g}"
        )
    return True


def do_bench(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    _n_warmup: int = 0,
    _n_repeat: int = 0,
    quantiles: list[float] | None = None,
    *,
    return_mode: str = "mean",
    **options: Any,
) -> Any:
    """The milliseconds that `fn` takes between two events, from a cold L2 cache, whatever the `backend`.

    It is run for about `warmup` milliseconds, and then timed for about `rep`.
    """
    torch = _torch()
    fn()
    if not torch.cuda.is_available():
        warnings.warn(
            "there is no GPU, so this is the emulator's time, which says nothing of one", stacklevel=2
        )
        start = time.perf_counter()
        fn()
        times = [(time.perf_counter() - start) * 1e3]
    else:
        cache = torch.empty(256 << 20, dtype=torch.int8, device="cuda")

        def measure(count: int) -> list[Any]:
            pairs = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
            for before, after in pairs:
                cache.zero_()
                before.record()
                fn()
                after.record()
            torch.cuda.synchronize()
            return pairs

        rounds = measure(5)
        each = rounds[0][0].elapsed_time(rounds[-1][1]) / len(rounds)
        measure(_n_warmup or max(1, int(warmup / each)))
        times = [
            before.elapsed_time(after) for before, after in measure(_n_repeat or max(1, int(rep / each)))
        ]
    if quantiles:
        found = torch.tensor(times).quantile(torch.tensor(quantiles, dtype=torch.float32)).tolist()
        return found if len(found) > 1 else found[0]
    summaries: dict[str, Any] = {"min": min, "max": max, "mean": statistics.mean, "median": statistics.median}
    return summaries[return_mode](times)


def _listed(results: Any) -> list[Any]:
    return [] if results is None else list(results) if isinstance(results, tuple | list) else [results]


class Profiler:
    """Checks and times one kernel."""

    def __init__(
        self,
        params: list[KernelParam],
        result_idx: int | list[int] | None,
        supply_type: TensorSupplyType | None = None,
        adapter: Any = None,
    ) -> None:
        self.params, self.adapter = params, adapter
        listed = [result_idx] if isinstance(result_idx, int) else result_idx or []
        self.result_idx = [index % len(params) for index in listed]
        self.supply_type = supply_type or TensorSupplyType.Auto
        self.supply = get_tensor_supply(self.supply_type)

    def with_default_adapter(self, adapter: Any) -> Self:
        self.adapter = adapter
        return self

    @property
    def func(self) -> Any:
        """The kernel."""
        return getattr(self.adapter, "func", self.adapter)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.func(*args, **kwargs)

    def _get_inputs(
        self, with_output: bool = False, dynamic_symbolic_constraints: dict[str, int] | None = None
    ) -> list[Any]:
        plan = self.func._plan
        params = kernel_params(plan, {}, dynamic_symbolic_constraints or {})
        if any("tensor" not in kind for kind in plan["parameters"]) or any(None in it.shape for it in params):
            raise ArgumentError(
                f"`{plan['name']}` has a scalar, a dynamic size or weights: give `input_tensors`"
            )
        inputs = [self.supply(param) for param in params]
        if with_output and len(inputs) < len(self.params):
            for index in sorted(self.result_idx):
                inputs.insert(index, self.supply(self.params[index]))
        return inputs

    def _both(self, reference: Callable[..., Any], inputs: list[Any] | None) -> tuple[list[Any], list[Any]]:
        inputs = self._get_inputs() if inputs is None else inputs
        expected, found = _listed(reference(*inputs)), _listed(self.func(*inputs))
        if len(found) != len(expected):
            raise AssertionError(
                f"the kernel returns {len(found)} tensors, and the reference {len(expected)}"
            )
        return found, expected

    def assert_allclose(
        self,
        reference_program: Callable[..., Any],
        input_tensors: list[Any] | None = None,
        atol: float = 1e-2,
        rtol: float = 1e-2,
        max_mismatched_ratio: float = 0.01,
    ) -> None:
        for found, expected in zip(*self._both(reference_program, input_tensors), strict=True):
            if expected is not None:
                torch_assert_close(found, expected, rtol, atol, max_mismatched_ratio)

    def manual_assert_close(
        self,
        reference_program: Callable[..., Any],
        input_tensors: list[Any] | None = None,
        *,
        manual_check_prog: Callable[..., Any],
    ) -> None:
        manual_check_prog(*self._both(reference_program, input_tensors))

    def assert_consistent(self, repeat: int = 10) -> None:
        inputs = self._get_inputs()
        first = self.func(*inputs)
        for _ in range(repeat):
            self.assert_allclose(lambda *_: first, inputs, 1e-8, 1e-5, 0)

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        return (func or self.func)(*self._get_inputs())

    def do_bench(
        self,
        func: Callable[..., Any] | None = None,
        warmup: float = 25,
        rep: float = 100,
        n_warmup: int = 0,
        n_repeat: int = 0,
        input_tensors: list[Any] | None = None,
        dynamic_symbolic_constraints: dict[str, int] | None = None,
        **options: Any,
    ) -> Any:
        """The milliseconds that the kernel, or `func`, takes on these inputs or on random ones."""
        inputs = (
            self._get_inputs(False, dynamic_symbolic_constraints) if input_tensors is None else input_tensors
        )
        return do_bench(
            functools.partial(func or self.func, *inputs), warmup, rep, n_warmup, n_repeat, **options
        )
