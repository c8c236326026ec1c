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


def is_fake(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return bool(
        torch
        and isinstance(value, torch.Tensor)
        and (value.is_meta or _frameworks.of_class(type(value)) is None)
    )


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


def _solve(size: dict[str, Any], value: Any, known: dict[int, Any]) -> None:
    """Finds the one unknown in a size such as `M`, `B + 1` or `2 * D`."""
    if "var" in size:
        known.setdefault(size["var"], value)
    elif "op" in size:
        name, *sides = size["op"]
        inverse = {"add": operator.sub, "sub": operator.add, "mul": operator.floordiv}.get(name)
        for unknown, other in [sides] if name == "sub" else [sides, sides[::-1]]:
            if inverse and (operand := evaluate(other, known)) is not None:
                _solve(unknown, inverse(value, operand), known)


def results(translation: _native.Translation, values: dict[str, Any]) -> Any:
    torch, plan = sys.modules["torch"], json.loads(translation.plan())
    known = {
        index: values[scalar["name"]]
        for index, scalar in enumerate(plan["scalars"])
        if scalar["name"] in values
    }
    pairs = []
    for tensor in plan["tensors"]:
        if tensor["storage"] == "argument":
            if tensor["name"] not in values:
                raise ArgumentError(f"`{plan['name']}` needs the argument `{tensor['name']}`")
            given = values[tensor["name"]]
            pairs += [
                *zip(tensor["shape"], _shape(given), strict=True),
                *zip(tensor["strides"] or (), given.stride(), strict=False),
            ]
    for size, value in sorted(pairs, key=lambda pair: "op" in pair[0]):
        _solve(size, value, known)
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
