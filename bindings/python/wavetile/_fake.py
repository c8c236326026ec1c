"""Calls with PyTorch's fake and meta tensors, which give results of the right shapes and launch nothing."""

import importlib
import json
import operator
import sys
from typing import Any

from wavetile import _frameworks, _native
from wavetile._errors import ArgumentError
from wavetile._symbolic import DType

#: What stands for a size that depends on data.
_SOME_SIZE = 64
#: The variable that stands for an extent or a stride in a solver's rule.
_OBSERVED = 2**32 - 1


def is_fake(value: Any) -> bool:
    # Another thread may be part of the way through importing it.
    tensor: Any = getattr(sys.modules.get("torch"), "Tensor", ())
    return isinstance(value, tensor) and (value.is_meta or _frameworks.of_class(type(value)) is None)


def location(tensor: Any) -> _frameworks.Location:
    return (
        _frameworks.location_of(tensor.device)
        if sys.modules["torch"].cuda.is_available()
        else _frameworks.HOST
    )


def _hint(size: Any) -> int:
    """A symbolic size's value in this call. Unlike `int`, it does not tie the traced graph to that."""
    hint = size if isinstance(size, int) else size.node.hint
    return _SOME_SIZE if hint is None else int(hint)


def _shape(tensor: Any) -> list[Any]:
    shape = list(tensor.shape)
    return [*shape[:-1], shape[-1] * 2] if DType(tensor.dtype).bits == 4 else shape


def layout(tensor: Any) -> tuple[str, list[int], list[int] | None, bool]:
    strides = None if tensor.is_contiguous() else [_hint(stride) for stride in tensor.stride()]
    return DType(tensor.dtype), [_hint(extent) for extent in _shape(tensor)], strides, True


def evaluate(size: dict[str, Any], known: dict[int, Any]) -> Any:
    """One of a plan's sizes, or None if it needs a scalar that is not known."""
    if "op" not in size:
        return size["const"] if "const" in size else known.get(size["var"])
    name, a, b = size["op"][0], *(evaluate(side, known) for side in size["op"][1:])
    torch = importlib.import_module("torch")
    function = {"div": operator.floordiv, "min": torch.sym_min, "max": torch.sym_max}.get(name)
    return None if a is None or b is None else (function or getattr(operator, name))(a, b)


def _solve(rules: list[dict[str, Any]], given: dict[int, Any], known: dict[int, Any]) -> None:
    """Applies the runtime's rules for the dynamic sizes, to extents and strides that may be symbolic."""
    for rule in rules:
        if rule["size"] not in known and rule["tensor"] in given:
            tensor = given[rule["tensor"]]
            observed = (_shape(tensor) if rule["source"] == "extent" else tensor.stride())[rule["axis"]]
            if (value := evaluate(rule["formula"], known | {_OBSERVED: observed})) is not None:
                known[rule["size"]] = value
                return _solve(rules, given, known)


def results(translation: _native.Translation, values: dict[str, Any]) -> Any:
    torch, plan = sys.modules["torch"], json.loads(translation.plan())
    known = {
        index: values[scalar["name"]]
        for index, scalar in enumerate(plan["scalars"])
        if scalar["name"] in values
    }
    given, pairs = {}, []
    for index, tensor in enumerate(plan["tensors"]):
        if tensor["storage"] == "argument":
            if tensor["name"] not in values:
                raise ArgumentError(f"`{plan['name']}` needs the argument `{tensor['name']}`")
            given[index] = values[tensor["name"]]
            pairs += [
                *zip(tensor["shape"], _shape(given[index]), strict=True),
                *zip(tensor["strides"] or (), given[index].stride(), strict=False),
            ]
    _solve(json.loads(translation.solver())["rules"], given, known)
    for size, value in pairs:
        # The graph holds only for what was compiled in.
        if translation.has_peeked or "const" in size:
            torch._check(value == _hint(value))
    like = next(value for value in values.values() if is_fake(value))

    def result(tensor: dict[str, Any]) -> Any:
        if tensor["storage"] == "argument":
            return values[tensor["name"]]
        dtype, shape = DType(tensor["dtype"]), [evaluate(size, known) for size in tensor["shape"]]
        if dtype.bits == 4:
            return like.new_empty([*shape[:-1], shape[-1] // 2], dtype=dtype.as_torch())
        if tensor["strides"]:
            return like.new_empty_strided(
                shape, [evaluate(size, known) for size in tensor["strides"]], dtype=dtype.as_torch()
            )
        return like.new_empty(shape, dtype=dtype.as_torch())

    made = tuple(result(plan["tensors"][index]) for index in plan["results"])
    return made if len(made) > 1 else made[0] if made else None
