"""What `@T.autotune` is told of the inputs that candidates get, and of the outputs that they must give."""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from wavetile import _frameworks
from wavetile._call import PendingCall, parameters_of
from wavetile._errors import ArgumentError
from wavetile._source import signature

#: TileLang's options for how candidates are timed and kept. None can change a result.
_TIMING = {
    *("warmup", "rep", "timeout", "backend", "early_stop", "early_stop_factor"),
    *("cache_input_tensors", "do_not_specialize"),
}
#: TileLang's default for both tolerances, and for the share of the elements that may miss them.
_DEFAULT = 0.01


class Checks(NamedTuple):
    """The options of `@T.autotune`, by TileLang's names."""

    ref_prog: Callable[..., Any] | None = None
    manual_check_prog: Callable[[list[Any], list[Any]], Any] | None = None
    rtol: float | None = None
    atol: float | None = None
    max_mismatched_ratio: float | None = None
    skip_check: bool = False
    supply_prog: Callable[[list[Any]], Any] | None = None
    supply_type: Any = None

    @staticmethod
    def of(options: dict[str, Any]) -> "Checks":
        if unknown := options.keys() - _TIMING - {*Checks._fields}:
            raise ArgumentError(
                f"`autotune` has no option `{min(unknown)}`; it has {', '.join(Checks._fields)}"
            )
        return Checks(**{name: value for name, value in options.items() if name not in _TIMING})

    @property
    def is_judged(self) -> bool:
        """Whether Python says which candidates are right. Otherwise the tuner does, or nobody."""
        asked = self.ref_prog, self.manual_check_prog, self.rtol, self.atol, self.max_mismatched_ratio
        return not self.skip_check and any(option is not None for option in asked)

    @property
    def identity(self) -> str:
        """What the records of a run that Python judges are kept under."""

        def name(function: Any) -> Any:
            return (
                signature(function.__code__)[2:]
                if hasattr(function, "__code__")
                else getattr(function, "__name__", "")
            )

        tolerances = self.rtol, self.atol, self.max_mismatched_ratio
        return repr((self.skip_check, name(self.ref_prog), name(self.manual_check_prog), tolerances))


def examples(checks: Checks, call: PendingCall, plan: dict[str, Any]) -> tuple[Any, ...]:
    """The arguments to tune with in place of the call's own, if the options ask for any."""
    from wavetile._profiler import TensorSupplyType, get_tensor_supply, kernel_params

    params = kernel_params(plan, {name: layout.shape for name, layout in call.layouts.items()}, {})
    has_shapes = all(None not in param.shape for param in params)
    if checks.supply_prog:
        try:
            return tuple(checks.supply_prog(params))
        except TypeError:
            # It may need a dynamic size, which the first call brings.
            if has_shapes:
                raise
            return ()
    is_chosen = checks.supply_type not in (None, TensorSupplyType.Auto)
    if not has_shapes or not (
        is_chosen or (checks.is_judged and not call.layouts and "torch" in sys.modules)
    ):
        return ()
    supply, given, made = get_tensor_supply(checks.supply_type or TensorSupplyType.Auto), call.arguments, []
    for parameter, kind, param in zip(parameters_of(plan, {}), plan["parameters"], params, strict=True):
        # Integers are often indices, so they are made up only if that is asked for and the call has none.
        if "tensor" in kind and ("float" in param.dtype or (is_chosen and parameter.name not in given)):
            made.append(supply(param))
        elif parameter.name in given:
            made.append(given[parameter.name])
        else:
            return ()
    return tuple(made)


def _copy(value: Any) -> Any:
    return (
        value.detach().clone()
        if hasattr(value, "detach")
        else value.copy()
        if hasattr(value, "copy")
        else value
    )


def _widened(found: Any, expected: Any) -> tuple[Any, Any]:
    """Both in one library, and in a type that holds either."""
    if hasattr(found, "detach"):
        torch = sys.modules["torch"]
        wide = torch.float32 if found.is_floating_point() and found.element_size() < 8 else torch.float64
        return found.to(wide), torch.as_tensor(expected).detach().to(found.device, wide)
    if not hasattr(found, "astype"):
        raise ArgumentError(f"a result of {found.dtype} can be compared only as PyTorch's tensor")
    expected = expected if hasattr(expected, "astype") else sys.modules["numpy"].asarray(expected)
    return found.astype("float64"), expected.astype("float64")


def _count_wrong(checks: Checks, found: Any, expected: Any) -> int:
    """How many elements are too far from the reference's, unless so few are let pass."""
    default = _DEFAULT if "float" in str(found.dtype) else 0
    rtol, atol = (default if given is None else given for given in (checks.rtol, checks.atol))
    a, b = (side.reshape(-1) for side in _widened(found, expected))
    differ = (a != b) & ((a == a) | (b == b))
    if not differ.any():
        return 0
    error, size = abs(a[differ] - b[differ]), abs(b[differ])
    is_finite = error < float("inf")
    wrong = int((~(is_finite & (error <= atol + rtol * size))).sum())
    if checks.max_mismatched_ratio is not None:
        return wrong if wrong > checks.max_mismatched_ratio * len(a) else 0
    # A ragged edge is well under one element in a hundred. So by default only sums that cancel are let pass.
    finite = b[abs(b) < float("inf")]
    typical = float((finite * finite).sum() / max(len(finite), 1)) ** 0.5
    is_near = is_finite & (error <= atol + 10 * rtol * (size + typical))
    return 0 if wrong <= _DEFAULT * len(a) and is_near.all() else wrong


def judge(
    checks: Checks, call: PendingCall, plan: dict[str, Any], first: Callable[..., Any]
) -> Callable[[list[Any]], str | None]:
    """A function that says what is wrong with a candidate's results and the arguments that it has written.

    `first` runs the first configuration, which is the reference if there is no `ref_prog`.
    """
    given, names = call.arguments, [parameter.name for parameter in parameters_of(plan, {})]
    if missing := [name for name in names if name not in given]:
        raise call.refusal(f"the candidates' check needs the argument `{missing[0]}`")
    tensors, whose = plan["tensors"], "`ref_prog`'s" if checks.ref_prog else "the first candidate's"
    results = [tensors[index]["name"] for index in plan["results"]]
    written = [
        tensors[index]["name"]
        for parameter in plan["parameters"]
        if (index := parameter.get("tensor")) is not None and tensors[index]["written"]
        if index not in plan["results"]
    ]
    framework = call.framework or _frameworks.default_framework()

    @functools.cache
    def expected() -> list[Any]:
        copies = {name: _copy(given[name]) for name in names}
        returned = (checks.ref_prog or first)(*copies.values())
        values = [] if returned is None else [*returned] if isinstance(returned, tuple | list) else [returned]
        if len(values) == len(results):
            # Beside results, an argument that the reference leaves alone is the kernel's workspace.
            is_output = {name: not results or bool((copies[name] != given[name]).any()) for name in written}
            values += [copies[name] if is_output[name] else None for name in written]
        if len(values) != len(results + written) and not checks.manual_check_prog:
            outputs = ", ".join(results + written)
            raise call.refusal(f"`ref_prog` returns {len(values)} values, and the outputs are ({outputs})")
        return values

    def verdict(arrays: list[Any]) -> str | None:
        found = [framework.adopt(array) for array in arrays[: len(results + written)]]
        if checks.manual_check_prog:
            count = len(results) or None
            try:
                answer = checks.manual_check_prog(found[:count], expected()[:count])
            except AssertionError as failure:
                return f"`manual_check_prog` refuses it: {failure}".partition("\n")[0]
            return None if answer is None or answer else "`manual_check_prog` refuses it"
        for name, own, other in zip(results + written, found, expected(), strict=True):
            if other is None:
                continue
            shape = tuple(getattr(other, "shape", ()))
            if [extent for extent in shape if extent != 1] != [extent for extent in own.shape if extent != 1]:
                return f"`{name}` has the shape {tuple(own.shape)}, and {whose} has {shape}"
            if wrong := _count_wrong(checks, own, other):
                return f"{wrong} elements of `{name}` differ from {whose}"
        return None

    return verdict
