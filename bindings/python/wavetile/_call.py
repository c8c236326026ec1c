"""A call that has not been seen before: from its arguments to compiled code."""

import ast
import copy
import enum
import itertools
import json
import os
import sys
from typing import Any, NamedTuple

from wavetile import _fake, _frameworks, _native
from wavetile._errors import ArgumentError
from wavetile._frameworks import HOST, Framework, Location
from wavetile._host import Host
from wavetile._symbolic import DType, Symbolic, type_name
from wavetile._terms import Term, literal

DEFAULT_TARGET = "amd/mi300x"
#: A process saves no more calls than this.
MAX_CAPTURES = 100
_captures = itertools.count()


class Layout(NamedTuple):
    """What the compiler is told of a tensor."""

    dtype: str
    shape: list[int]
    #: None is contiguous.
    strides: list[int] | None
    is_aligned: bool


class Parameter(NamedTuple):
    name: str
    is_run_time: bool = True
    #: Whether it must be given by name.
    is_named: bool = False
    #: A run-time parameter's default, as a literal.
    default: str | None = None


class Reach(enum.IntEnum):
    """The dynamic sizes and integer scalars for which a choice of configuration holds."""

    ALL = 0
    #: The sizes that round up to the same power of two.
    BUCKET = 1
    #: Only those at which it was checked.
    EXACT = 2


def parameters_of(plan: dict[str, Any], defaults: dict[str, Any]) -> list[Parameter]:
    def name(parameter: dict[str, Any]) -> str:
        ((kind, which),) = parameter.items()
        return str(which if kind == "weights" else plan[f"{kind}s"][which]["name"])

    names = map(name, plan["parameters"])
    return [Parameter(name, default=repr(defaults[name]) if name in defaults else None) for name in names]


class Options(NamedTuple):
    """What a `_native.Launch` is told."""

    #: The name of each argument, and then of each default.
    names: list[str]
    defaults: list[Any]
    framework: Framework
    #: The function's line, for errors.
    place: str
    reach: Reach
    may_wait: bool
    store_in: Any


def site_of(location: Location, target: str | None = None) -> _native.Site:
    return _native.Site(location, target or os.environ.get("WAVETILE_EMULATOR") or DEFAULT_TARGET)


class PendingCall:
    """A function with its captured values as they were when this was made, and its arguments so far."""

    def __init__(self, name: str, place: str, host: Host, function: Term, target: str | None) -> None:
        self.name, self.place, self.host, self.function, self.target = name, place, host, function, target
        #: The `Function` that is called.
        self.origin: Any = None
        #: Compile-time arguments and sizes, as literals: those that were given, and those that tuning chose.
        self.defines: dict[str, str] = {}
        self.tuned: dict[str, str] = {}
        self.reach = Reach.ALL
        #: The compile-time arguments that are no literals.
        self.objects: dict[str, Term] = {}
        #: The name of each argument in order, and the values of those that are passed at run time.
        self.names: list[str] = []
        self.values: dict[str, Any] = {}
        self.defaults: dict[str, Any] = {}
        self.layouts: dict[str, Layout] = {}
        self.store_in: Any = None
        self.location: Location | None = None
        self.framework: Framework | None = None
        self.is_fake = False

    def but(self, **changes: Any) -> "PendingCall":
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    def refusal(self, message: str) -> ArgumentError:
        return ArgumentError(f"in the call of `{self.name}`, {message}\n --> {self.place}")

    @property
    def arguments(self) -> dict[str, Any]:
        """All that is passed at run time."""
        return self.values | self.defaults

    @property
    def site(self) -> _native.Site:
        return site_of(
            self.location or (HOST if self.target else _frameworks.default_location()), self.target
        )

    def native(self, target: str | None = None) -> _native.Compilable:
        objects = [part for name, term in self.objects.items() for part in ({"str": name}, term)]
        source = self.name, json.dumps([self.function, {"dict": [None, objects]}]), self.host
        weights = next((value for value in self.values.values() if isinstance(value, _native.Weights)), None)
        return _native.Compilable(
            source, target or self.site.target, self.defines, self.tuned, self.layouts, weights
        )

    def _describe(self, name: str, value: Any) -> tuple[Layout, Location, Framework | None] | None:
        """A tensor's layout, location and framework. A fake one has no framework."""
        if _fake.is_fake(value):
            return Layout(*_fake.layout(value)), _fake.location(value), None
        try:
            described = _native.describe(value)
        except (ArgumentError, BufferError, RuntimeError, TypeError) as error:
            reason = str(error).partition("\n")[0]
            raise self.refusal(f"argument `{name}` cannot be passed: {reason}") from None
        return described and (Layout(*described[0]), *described[1:3])

    def located(self, values: dict[Any, Any]) -> "PendingCall":
        """The same where these values' tensors are."""
        tensors = {name: found for name, value in values.items() if (found := self._describe(name, value))}
        if not tensors:
            return self
        first, (_, location, framework) = next(iter(tensors.items()))
        for name, (_, other, _) in tensors.items():
            if other != location:
                places = [_place(location), _place(other)]
                raise self.refusal(f"argument `{first}` is on {places[0]}, but `{name}` is on {places[1]}")
        is_fake = any(framework is None for _, _, framework in tensors.values())
        return self.but(location=location, framework=framework, is_fake=is_fake)

    def given(
        self,
        parameters: list[Parameter],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        takes_sizes: bool = False,
        is_factory: bool = False,
    ) -> "PendingCall":
        """The same with these arguments."""
        in_order = [parameter.name for parameter in parameters if not parameter.is_named]
        if len(args) > len(in_order):
            raise self.refusal(f"there are {len(args)} arguments, and it takes ({', '.join(in_order)})")
        values = dict(zip(in_order, args, strict=False))
        if twice := values.keys() & kwargs.keys():
            raise self.refusal(f"argument `{min(twice)}` is given twice")
        values |= kwargs
        call = self.located(values).but(names=list(values), values={}, layouts={}, defines=dict(self.defines))
        call.objects = dict(self.objects)
        known = {parameter.name: parameter for parameter in parameters}
        for name, value in values.items():
            call._take(name, value, known.get(name), takes_sizes, is_factory)
        call.defaults = {
            parameter.name: _number(parameter.default)
            for parameter in parameters
            if parameter.default not in (None, "None") and parameter.name not in values
        }
        call._unpack()
        call._find_aliases(list(known))
        return call

    def _unpack(self) -> None:
        """Takes a tensor of bytes for pairs of 4-bit elements, where the function declares those."""
        of_bytes = [name for name, layout in self.layouts.items() if layout.dtype in ("int8", "uint8")]
        packed = self.native().packed_parameters() if of_bytes and not self.is_fake else {}
        for name in packed.keys() & of_bytes & self.values.keys():
            self._take(name, _native.Packed(self.values[name], packed[name]), Parameter(name), False, False)

    def _find_aliases(self, order: list[str]) -> None:
        """Makes two parameters one, if they have the same tensor and the function writes either."""
        first: dict[str, str] = {}
        for name in [
            name for name in order if name in self.layouts.keys() & self.values and not self.is_fake
        ]:
            described = _native.describe(self.values[name])
            other = first.setdefault(repr(described and (described[0], described[3])), name)
            if other == name or 0 in self.layouts[name].shape:
                continue
            if any(it["written"] and it["name"] in (name, other) for it in self.plan()["tensors"]):
                self.defines[f"{name} is"] = repr(other)
                del self.values[name], self.layouts[name]

    def _take(
        self, name: str, value: Any, parameter: Parameter | None, takes_sizes: bool, is_factory: bool
    ) -> None:
        described = self._describe(name, value)
        if parameter is None and name == "store_in":
            self.store_in = value
        elif parameter is None:
            text = literal(type_name(value) or value)
            if not takes_sizes or text is None:
                raise self.refusal(f"there is no parameter `{name}`")
            self.defines[name] = text
        elif described and not is_factory:
            self.values[name], self.layouts[name] = value, described[0]
            self.defines.pop(name, None)
        elif not is_factory and (layout := _annotated(value)):
            self.layouts[name] = layout
        elif not parameter.is_run_time:
            if text := literal(value):
                self.defines[name] = text
            else:
                self.objects[name] = self.host.term(value)
        elif parameter.default == "None" and (value is None or value is True):
            # An optional tensor, which `compile` is told of with True.
            self.defines |= {name: "True"} if value else {}
        elif value is None:
            self.defines[f"{name} is"] = "None"
        else:
            self.values[name] = value

    def plan(self) -> dict[str, Any]:
        return dict(json.loads(self.translate().plan()))

    def translate(self, target: str | None = None) -> _native.Translation:
        """The tile IR. A dynamic stride that is 1 here is compiled in, which allows vectors."""
        translation = self.native(target).translate()
        plan = json.loads(translation.plan())
        units = {}
        for tensor in plan["tensors"]:
            layout = self.layouts.get(tensor["name"]) if tensor["storage"] == "argument" else None
            if layout and tensor["strides"]:
                strides = layout.strides or [0] * (len(layout.shape) - 1) + [1]
                for size, stride, extent in zip(tensor["strides"], strides, layout.shape, strict=True):
                    if (
                        "var" in size
                        and stride == 1
                        and extent > 1
                        and {"scalar": size["var"]} not in plan["parameters"]
                    ):
                        units[plan["scalars"][size["var"]]["name"]] = "1"
        return (
            self.but(tuned=self.tuned | units).native(target).translate()
            if units and not self.is_fake
            else translation
        )

    def entry(self, is_guarded: bool) -> _native.Entry:
        """What runs this call, and those like it."""
        translation = self.translate()
        if self.is_fake:
            return _native.Entry(_fake.results(translation, self.arguments), None)
        framework = self.framework or _frameworks.default_framework()
        may_wait = not framework.is_capturing()
        folder = os.environ.get("WAVETILE_CAPTURE")
        if folder and may_wait and (count := next(_captures)) < MAX_CAPTURES:
            path = self.native().capture(self.arguments, folder)
            last = "; no later call will be" if count + 1 == MAX_CAPTURES else ""
            print(f"wavetile: saved the call as {path}{last}", file=sys.stderr)
        else:
            folder = None
        names = [*self.names, *self.defaults]
        options = Options(
            names, [*self.defaults.values()], framework, self.place, self.reach, may_wait, self.store_in
        )
        # With no tensor, nothing in the arguments says where the next call is to run.
        is_kept = self.location and not folder and self.store_in is None and (may_wait or not self.reach)
        guards = self.host.guards(translation) if is_guarded else []
        return _native.Entry(_native.Launch(translation, self.site, options), guards if is_kept else None)


def _annotated(value: Any) -> Layout | None:
    """What a `T.Tensor(shape, dtype)` of constant sizes says, where it stands for a tensor."""
    match value._parts() if isinstance(value, Symbolic) else ():
        case "call", callee, ([*shape], *rest), kwargs if repr(callee) == "T.Tensor" and literal(shape):
            return Layout(DType(dict(kwargs).get("dtype", [*rest, "float32"][0])), shape, None, True)
    return None


def _place(location: Location) -> str:
    return "the CPU" if location == HOST else f"GPU {location[1]}"


def _number(text: Any) -> Any:
    return float(text) if text in ("inf", "-inf", "nan", "NaN") else ast.literal_eval(text)
