"""Weights on disk."""

import operator
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from wavetile import _frameworks, _native
from wavetile._call import site_of
from wavetile._errors import ArgumentError

#: From a weight's name and shape to an axis and the indices along it, or to None for the whole weight.
Slicer: TypeAlias = Callable[[str, tuple[int, ...]], tuple[int, range] | None]


class Params(_native.Weights):
    """A checkpoint, for a `T.Params`: a safetensors file, an index of shards, or a model's folder.

    Only the headers are read now. A weight is read to a device when a call there needs it, and stays until
    `budget` bytes force it out. With `slice`, only a part of each weight is seen and read.
    """

    def __new__(
        cls, path: str | os.PathLike[str], *, slice: Slicer | None = None, budget: int | None = None
    ) -> "Params":
        path, slices = os.path.abspath(path), {}
        if slice:
            whole = _native.Weights(path, {}, None)
            for name in whole.keys():
                if part := slice(name, whole.shape(name)):
                    axis, indices = operator.index(part[0]), part[1]
                    if (
                        not isinstance(indices, range)
                        or indices.step != 1
                        or min(axis, indices.start, indices.stop) < 0
                    ):
                        raise ArgumentError(
                            f"the slice of `{name}` must be an axis and a range of step 1, and is {part}"
                        )
                    slices[name] = axis, indices.start, indices.stop
        return super().__new__(cls, path, slices, budget)

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def tensor(self, name: str, device: Any = None) -> Any:
        """A weight as a tensor, which must not be written. On a GPU it is the very memory that calls use."""
        site = _site(device)
        return _frameworks.default_framework().adopt(self._array(site, name))

    def load(self, device: Any = None) -> None:
        """Reads every weight now."""
        self._load(_site(device))

    def report(self, device: Any = None) -> dict[str, Any]:
        """How many bytes have been read by each path, why any were staged, and how many are resident."""
        return self._report(_site(device))


def _site(device: Any) -> _native.Site:
    return site_of(_frameworks.default_location() if device is None else _frameworks.location_of(device))
