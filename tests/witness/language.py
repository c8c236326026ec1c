"""A small `T` over NumPy, with which CPython runs a script."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from witness import arithmetic, lockstep, rewrite
from witness.arithmetic import Number, Undefined, choose, convert
from witness.lockstep import Thread, workgroup
from witness.memory import Memory, Region, Variable, paired


@dataclass(frozen=True)
class Script:
    """A text that defines `kernel`, and what to call that with."""

    text: str
    arguments: dict[str, Any]
    sizes: dict[str, int]
    theme: str
    #: See `Rules.exact`.
    is_exact: bool


class ElementType:
    def __init__(self, dtype: arithmetic.Type) -> None:
        self.numpy = dtype

    def __call__(self, x: Any) -> Number:
        return Number(convert(x, self.numpy))


def maximum(a: Any, b: Any) -> Any:
    return choose(a > b, a, b)


def minimum(a: Any, b: Any) -> Any:
    return choose(a < b, a, b)


def allocate(kind: str, shape: tuple[int, ...], dtype: ElementType, op: str = "sum") -> Any:
    def new() -> Region:
        return Region(Memory(kind, np.zeros(shape, dtype.numpy)))

    return new() if kind == "local" else workgroup.once(new)


def by_owners(action: Callable[[], None], *regions: Region) -> None:
    """Each thread works on its own local arrays, and the workgroup on any other buffer."""
    if any(region.memory.kind == "local" for region in regions):
        action()
    else:
        workgroup.once(action)


def copy(source: Region, destination: Region) -> None:
    def action() -> None:
        for place, value in paired(source, destination):
            destination.memory.store(place, 0 if value is None else value)

    by_owners(action, source, destination)


def fill(region: Region, value: Any) -> None:
    def action() -> None:
        for place in region.places():
            region.memory.store(place, value)

    by_owners(action, region)


def atomic(combine: arithmetic.Operation, destination: Region, value: Any) -> None:
    memory = destination.memory

    def update(pairs: list[tuple[Any, Any]]) -> None:
        for place, operand in pairs:
            if operand is not None:
                memory.put(place, combine(memory.get(place), Number(convert(operand, memory.dtype))))

    if isinstance(value, Region):
        workgroup.once(lambda: update(paired(value, destination)))
    else:
        workgroup.require_each_thread()
        update([(tuple(destination.axes), value)])


def lines(region: Region, dim: int) -> list[list[Any]]:
    """The places of a region, in lines along one dimension."""
    places = list(region.places())
    if not places:
        raise Undefined("NumPy refuses the maximum of nothing")
    order = np.moveaxis(np.arange(len(places)).reshape(region.shape), dim, -1)
    return [[places[n] for n in line] for line in order.reshape(-1, region.shape[dim])]


def reduce(
    combine: arithmetic.Operation, source: Region, out: Region, dim: int = -1, clear: bool = True
) -> None:
    def action() -> None:
        for line, place in zip(lines(source, dim), out.places(), strict=True):
            values = [Number(convert(source.memory.get(it), out.memory.dtype)) for it in line]
            out.memory.store(
                place, functools.reduce(combine, values if clear else [out.memory.get(place), *values])
            )

    workgroup.once(action)


def scan(
    combine: arithmetic.Operation,
    source: Region,
    out: Region | None = None,
    dim: int = 0,
    reverse: bool = False,
) -> None:
    target, step = out or source, -1 if reverse else 1

    def action() -> None:
        for line, places in zip(lines(source, dim), lines(target, dim), strict=True):
            totals = itertools.accumulate(map(source.memory.get, line[::step]), combine)
            for place, total in zip(places[::step], totals):
                target.memory.store(place, total)

    workgroup.once(action)


def finalize_reducer(reducer: Region) -> None:
    """The updates are combined already, but each element must have been set."""
    workgroup.once(lambda: [reducer.memory.get(place) for place in reducer.places()])


def shuffle(source_of: arithmetic.Operation, value: Any, operand: Any, width: int = 32) -> Thread:
    """A thread whose source is outside its group keeps its own value."""
    lane = workgroup.thread % width
    source = source_of(lane, operator.index(operand))
    return workgroup.exchange(value, workgroup.thread + (source - lane if 0 <= source < width else 0))


def indices(*extents: Any) -> Iterator[Any]:
    return iter(range(extents[0])) if len(extents) == 1 else itertools.product(*map(range, extents))


class Language:
    """The object that a script knows as `T`."""

    def __init__(self, script: Script) -> None:
        self._script = script
        names = vars(self)
        names.update({dtype.__name__: ElementType(dtype) for dtype in arithmetic.BITS})
        for kind in ("shared", "fragment", "local", "reducer"):
            names[f"alloc_{kind}"] = functools.partial(allocate, kind)
        for name, combine in {"add": operator.add, "max": maximum, "min": minimum}.items():
            names[f"atomic_{name}"] = functools.partial(atomic, combine)
            names[f"reduce_{name.replace('add', 'sum')}"] = functools.partial(reduce, combine)
            names[f"cum{name.replace('add', 'sum')}"] = functools.partial(scan, combine)
        sources = {
            "xor": operator.xor,
            "up": operator.sub,
            "down": operator.add,
            "sync": lambda _, lane: lane,
        }
        for name, source_of in sources.items():
            names[f"shfl_{name}"] = functools.partial(shuffle, source_of)
        # None of these changes what a script means.
        for name in ("Tensor", "Fragment", "Ref", "annotate_layout", "sync_threads"):
            names[name] = lambda *_, **__: None
        names.update(
            jit=lambda function: function,
            macro=lambda function: function,
            dynamic=lambda name, dtype=None: script.sizes[name],
            serial=range,
            unroll=range,
            Pipelined=lambda *bounds, num_stages: range(*bounds),
            grid=indices,
            Parallel=lambda *extents: workgroup.parallel(indices(*extents)),
            get_thread_binding=lambda: workgroup.thread,
            alloc_var=lambda dtype, init=0: Variable(dtype.numpy, init),
            copy=copy,
            fill=fill,
            clear=lambda region: fill(region, 0),
            finalize_reducer=finalize_reducer,
            cast=lambda x, dtype: dtype(x),
            max=maximum,
            min=minimum,
            abs=abs,
            clamp=lambda x, low, high: minimum(maximum(x, low), high),
            if_then_else=lambda condition, a, b: choose(bool(condition), a, b),
            ceildiv=lambda a, b: -(-a // b),
        )

    def Kernel(self, *grid: int, threads: int) -> Callable[[Callable[..., Thread]], None]:
        count = threads if "get_thread_binding" in self._script.text else 1

        def launch(thread: Callable[..., Thread]) -> None:
            workgroup.steps_left = lockstep.MOST_STEPS
            for index in itertools.product(*map(range, grid)):
                workgroup.run([thread(*index) for _ in range(count)])

        return launch


def meaning(script: Script) -> dict[str, np.ndarray]:
    """The tensors after CPython has run a script. It raises `Undefined` if the script has no meaning."""
    arithmetic.Rules.exact = script.is_exact
    tensors = {name: it.copy() for name, it in script.arguments.items() if isinstance(it, np.ndarray)}
    arguments = {
        name: Region(Memory("tensor", tensors[name])) if name in tensors else Number(value)
        for name, value in script.arguments.items()
    }
    names: dict[str, Any] = {"T": Language(script), **rewrite.SUPPORT}
    try:
        with np.errstate(all="ignore"):
            exec(compile(rewrite.rewritten(script.text), "<script>", "exec"), names)
            names["kernel"](**arguments)
    except (NameError, LookupError, ArithmeticError, SyntaxError) as error:
        raise Undefined(f"Python raises {type(error).__name__}") from error
    return tensors
