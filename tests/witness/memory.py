"""Tensors, tiles and variables, and what indices and slices of them mean."""

import itertools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from witness.arithmetic import Number, Type, Undefined, convert
from witness.lockstep import workgroup

Place = tuple[int, ...]

#: How near to registers each kind of memory is.
NEARNESS = {"tensor": 0, "shared": 1, "reducer": 1, "fragment": 2, "local": 2}


class Negative(int):
    """An index that is written as negative, and so counts from the end."""


class Window:
    """A slice whose bounds move together. It runs over the zeros around a tensor."""

    def __init__(self, start: Any, stop: Any) -> None:
        self.start, self.stop = operator.index(start), operator.index(stop)


class Variable:
    def __init__(self, dtype: Type, value: Any) -> None:
        self._dtype = dtype
        self.value = value

    @property
    def value(self) -> Any:
        return self._value

    @value.setter
    def value(self, value: Any) -> None:
        self._value = Number(convert(value, self._dtype))


class Memory:
    """The elements of one tensor or tile."""

    def __init__(self, kind: str, array: np.ndarray) -> None:
        self.kind, self.array, self.dtype = kind, array, array.dtype.type
        self._ranges = [range(extent) for extent in array.shape]
        self._written: set[Place] = set()

    def holds(self, place: Place) -> bool:
        if all(map(operator.contains, self._ranges, place)):
            return True
        if self.kind != "tensor":
            raise Undefined("an index outside a tile")
        return False

    def get(self, place: Place) -> Number:
        if not self.holds(place):
            return Number(self.dtype(0))
        if self.kind != "tensor" and place not in self._written:
            raise Undefined("a read of an element that nothing has written")
        return Number(self.array[place])

    def put(self, place: Place, value: Any) -> None:
        if self.holds(place):
            self.array[place] = convert(value, self.dtype) if type(value) is Number else value
            self._written.add(place)

    def store(self, place: Place, value: Any) -> None:
        if self.kind == "tensor" and type(value) is Number and value.is_rounded:
            value = Number(value.value)
        if self.kind in ("local", "reducer"):
            # One is the thread's own, and threads combine into the other by turns.
            self.put(place, convert(value, self.dtype))
        else:
            workgroup.store(self, place, convert(value, self.dtype))


class Region:
    """A buffer or a part of one. Each axis of its memory has an index, or a range of them."""

    def __init__(self, memory: Memory, axes: list[Any] | None = None, is_cut: bool = False) -> None:
        self.memory = memory
        self._is_whole = axes is None
        self.axes: list[Any] = [range(extent) for extent in memory.array.shape] if axes is None else axes
        self.shape = tuple(len(axis) for axis in self.axes if type(axis) is range)
        #: Whether a slice says that it ends past the buffer's end, and Python has cut it short.
        self.is_cut = is_cut

    def part(self, key: Any) -> "Region":
        keys = list(key) if type(key) is tuple else [key]
        axes, is_cut = [], self.is_cut
        for axis in self.axes:
            if type(axis) is range and keys:
                key = keys.pop(0)
                is_cut |= type(key) is slice and key.stop is not None and key.stop > len(axis)
                axis = self._select(axis, key)
            axes.append(axis)
        return Region(self.memory, axes, is_cut)

    def _select(self, axis: range, key: Any) -> int | range:
        if type(key) is slice:
            return axis[key]
        if type(key) is Window:
            chosen: int | range = range(axis.start + key.start, axis.start + key.stop)
            is_within = 0 <= key.start and key.stop <= len(axis)
        else:
            index = key + len(axis) if type(key) is Negative and key < 0 else operator.index(key)
            chosen, is_within = axis.start + index, 0 <= index < len(axis)
        if not is_within and not (self._is_whole and self.memory.kind == "tensor"):
            raise Undefined("only a whole tensor has zeros around it")
        return chosen

    def _element(self, key: Any) -> Place | None:
        """The place of the element that a key names, if it names one. Most of a run is spent here."""
        keys = key if type(key) is tuple else (key,)
        if (
            len(keys) != len(self.shape)
            or type(keys[-1]) in (slice, Window)
            or type(keys[0]) in (slice, Window)
        ):
            return None
        if self._is_whole and Negative not in map(type, keys):
            return tuple(map(operator.index, keys))
        return tuple(self.part(key).axes)

    def __getitem__(self, key: Any) -> Any:
        place = self._element(key)
        return self.part(key) if place is None else self.memory.get(place)

    def __setitem__(self, key: Any, value: Any) -> None:
        place = self._element(key)
        if place is None:
            raise Undefined("a store to a slice")
        if self.memory.kind == "reducer":
            workgroup.require_each_thread()
        self.memory.store(place, value)

    def place(self, offsets: Place) -> Place | None:
        """Where the element at these offsets is, or `None` past the end of the slice."""
        if any(map(operator.ge, offsets, self.shape)):
            if self._is_whole and self.memory.kind != "tensor":
                raise Undefined("a copy runs past a tile")
            return None
        rest = iter(offsets)
        return tuple([axis[next(rest)] if type(axis) is range else axis for axis in self.axes])

    def places(self) -> Iterator[Place]:
        return itertools.product(*(axis if type(axis) is range else [axis] for axis in self.axes))

    def extended(self, shape: Place) -> "Region":
        """The region that starts at this element, with those extents on its last dimensions."""
        first = len(self.axes) - len(shape)
        ranges = [
            range(start, start + extent) for start, extent in zip(self.axes[first:], shape, strict=True)
        ]
        return Region(self.memory, self.axes[:first] + ranges)


def paired(source: Region, destination: Region) -> list[tuple[Place, Any]]:
    """Each place that a copy writes, with its value or else `None`. All are read before any is written."""
    has_start = not (source.shape and destination.shape)
    if not source.shape:
        source = source.extended(destination.shape)
    elif not destination.shape:
        destination = destination.extended(source.shape)
    if len(source.shape) != len(destination.shape):
        raise Undefined("the sides of a copy differ in rank")
    ones = [[extent == 1 for extent in side.shape] for side in (source, destination)]
    if ones[0] != ones[1] and all(map(any, ones)):
        raise Undefined("extents of 1 are dropped before the rest pair, but only if they are constants")
    is_nearer = NEARNESS[destination.memory.kind] > NEARNESS[source.memory.kind]
    leader, other = (destination, source) if is_nearer else (source, destination)
    if leader.is_cut and (has_start or leader.shape != other.shape):
        raise Undefined("such a slice may end where it says or where its tensor does")
    pairs = []
    for offsets in itertools.product(*map(range, leader.shape)):
        origin, place = source.place(offsets), destination.place(offsets)
        if place is not None:
            is_inside = origin is not None and source.memory.holds(origin)
            pairs.append((place, source.memory.get(origin) if origin is not None and is_inside else None))
    return pairs
