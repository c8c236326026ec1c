"""The objects that `@T.jit` and its like make."""

import contextlib
import functools
import json
from types import MethodType
from typing import TYPE_CHECKING, Any, NoReturn

from wavetile import _frameworks, _native, _tuning
from wavetile._call import Parameter, PendingCall, Reach, parameters_of
from wavetile._errors import ArgumentError, CompileError
from wavetile._host import Host
from wavetile._introspection import FunctionAttributes, JITFunc, KernelAttributes, PrimFuncAttributes
from wavetile._reference import Checks
from wavetile._source import Source, source_of
from wavetile._symbolic import Spelled, Symbolic, leave_to_compiler
from wavetile._target import Gpu, Target
from wavetile._terms import Term, Terms, called
from wavetile._tuning import Tuning

if TYPE_CHECKING:
    from wavetile._profiler import Profiler


class Explanation:
    """What the compiler decides for each line. It prints as text, and a notebook draws it."""

    def __init__(self, text: str, html: str) -> None:
        self._text, self._html = text, html

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return self._html


class Macro(Spelled):
    """A function that kernels inline."""

    def __init__(self, function: Any) -> None:
        self._source = source_of(function)
        functools.update_wrapper(self, function)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        leave_to_compiler(f"the macro `{self._source.function.__name__}`")
        raise TypeError(f"`{self._source.function.__name__}` is a macro, so only a kernel can call it")

    def _term(self, terms: Terms) -> Term:
        return called("macro", terms.encode(self._source))


class _Callable(_native.Dispatcher, Spelled):
    """Calling it runs compiled code. Nothing in it can be changed, so a copy is itself."""

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], target: str | None = None) -> PendingCall:
        """A call with some arguments, and with its configuration if that is known already."""
        raise NotImplementedError

    def _tuned(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> "PendingCall | tuple[Kernel, PendingCall]":
        """A call with all its arguments and its configuration. That of a factory comes after its kernel."""
        raise NotImplementedError

    def _entry(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _native.Entry:
        raise NotImplementedError

    @property
    def _prepare(self) -> Any:
        """What the dispatcher calls."""
        leave_to_compiler("a call of a kernel")
        return _frameworks.untraced(self._entry)

    def __deepcopy__(self, memo: Any) -> Any:
        return self

    def get_kernel_source(self, *args: Any, **kwargs: Any) -> str:
        """The PTX or the AMD assembly that a call with these arguments runs."""
        return self._bind(args, kwargs).translate().assembly()

    def check(self, *args: Any, **kwargs: Any) -> str:
        """Runs a call on copies of its arguments, on their device and in the interpreter, and compares.

        It gives a line for each output, and raises `DeviceError` for a difference or a fault.
        """
        call = self._tuned(args, kwargs)
        if not isinstance(call, PendingCall):
            raise call[1].refusal("the result is a kernel, so check a call of that")
        return call.translate().check(call.site, call.arguments)


class Function(_Callable, FunctionAttributes):
    """A kernel, a factory of one, or a program. A call compiles it if no like call has."""

    def __init__(self, body: Source | Symbolic, name: str, place: str) -> None:
        self._body, self._place = body, place
        self.__name__ = self.__qualname__ = name
        self._role = "jit"
        self._out_idx = self._configs = None
        #: The options of its `@T.autotune`, if it has one in Python.
        self._checks: Checks | None = None
        self._target: str | None = None
        #: TileLang's options and attributes, which are only read back.
        self._options: dict[str, Any] = {}
        self._attrs: dict[str, Any] = {}
        #: The call that `get_tir` made it from, which fixes its arguments and its captured values.
        self._fixed: PendingCall | None = None

    @staticmethod
    def _of(function: Any, role: str, out_idx: Any = None, target: Any = None, **options: Any) -> "Function":
        if isinstance(function, JITFunc):
            function = function.orig_func
        if not isinstance(function, Function):
            source = source_of(function)
            made = Function(source, source.function.__name__, source.place)
            function = functools.update_wrapper(made, source.function)._with(role=role)  # type: ignore[attr-defined]
        # TileLang's own targets name only a vendor, which the tensors do.
        is_gpu = isinstance(target, str) and target.partition(" ")[0] not in (
            "auto",
            "cuda",
            "hip",
            "cutedsl",
        )
        changes = {"out_idx": out_idx, "target": target if is_gpu else None}
        changes["options"] = function._options | options | ({"target": target} if target else {})
        kind = PrimFunc if role == "prim_func" else TunedFunction if function._checks else Function
        return function._with(kind, **{name: value for name, value in changes.items() if value is not None})  # type: ignore[no-any-return]

    def _with(self, kind: "type[Function] | None" = None, /, **changes: Any) -> "Function":
        other = (kind or Function)(self._body, self.__name__, self._place)
        vars(other).update(vars(self), **{f"_{name}": value for name, value in changes.items()})
        return other

    def __repr__(self) -> str:
        return f"<wavetile.Function {self.__qualname__} at {self._place}>"

    @property
    def _symbol(self) -> str:
        return self.__name__ if self.__name__.isidentifier() else "kernel"

    def __reduce__(self) -> str:
        return self.__qualname__

    def _term(self, terms: Terms) -> Term:
        if self._fixed:
            raise CompileError(
                f"a program can call `{self.__name__}` itself, but not what `get_tir` gives\n"
                f" --> {self._place}"
            )
        term = terms.encode(self._body)
        if isinstance(self._body, Source):
            term = called(self._role, term)
        if self._out_idx is not None:
            term = called("jit", term, terms.encode(self._out_idx, is_copy=True))
        if self._configs is not None:
            term = called("autotune", term, terms.encode(self._configs, is_copy=True))
        return term

    def _given(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], target: str | None = None
    ) -> tuple[PendingCall, bool, bool]:
        """A call with these arguments, whether it makes a `Kernel`, and whether it has configurations."""
        if self._fixed:
            if args or kwargs:
                raise self._fixed.refusal(
                    "`get_tir` has fixed the arguments; compile it, and call the kernel"
                )
            function = self._fixed.function
            if self._out_idx is not None:
                function = called("jit", function, self._fixed.host.term(self._out_idx, is_copy=True))
            changes = {"name": self._symbol, "function": function, "origin": self._with()}
            return self._fixed.but(target=target or self._target, **changes), True, False
        host = Host()
        call = PendingCall(self._symbol, self._place, host, host.term(self), target or self._target)
        # A copy, since the collector cannot see a cycle that passes through the dispatcher's entries.
        call.origin = self._with()
        # Once the arguments have names, they are refused again.
        with contextlib.suppress(ArgumentError):
            call = call.located(dict(enumerate(args)) | kwargs)
        fields, is_factory, is_tuned = call.native().outline()
        parameters = [Parameter(*parameter) for parameter in fields]
        call = call.given(parameters, args, kwargs, takes_sizes=True, is_factory=is_factory)
        if not (is_factory or call.values or any(parameter.is_run_time for parameter in parameters)):
            # It may return a kernel that another function has made.
            is_factory = bool(call.plan()["parameters"])
        return call, is_factory, is_tuned

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], target: str | None = None) -> PendingCall:
        call, _, is_tuned = self._given(args, kwargs, target)
        return _tuning.recorded(call, self._checks) if is_tuned else call

    def _tuned(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> "PendingCall | tuple[Kernel, PendingCall]":
        call, is_factory, is_tuned = self._given(args, kwargs)
        if is_factory:
            return Kernel._of(call, is_tuned, self._checks), call
        return _tuning.tuned(call, self._checks) if is_tuned else call

    def _entry(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _native.Entry:
        call = self._tuned(args, kwargs)
        if isinstance(call, PendingCall):
            return call.entry(is_guarded=True)
        return _native.Entry(call[0], call[0]._guards)

    def compile(self, *args: Any, **kwargs: Any) -> "Kernel":
        """Compiles now. Arguments are as in a call, but sizes by name may stand for the tensors."""
        call, _, is_tuned = self._given(args, kwargs)
        return Kernel._of(call, is_tuned, self._checks)

    def get_tir(self, *args: Any, **kwargs: Any) -> "Function":
        """The `PrimFunc` that these arguments make, for `tilelang.compile`. No code is generated."""
        plain = self._with(out_idx=None, configs=None, checks=None)
        call = plain._given(args, kwargs)[0]
        call.translate()
        return plain._with(PrimFunc, fixed=call.but(values={}))

    def tune(self, *args: Any, group: Any = None, **kwargs: Any) -> Tuning:
        """Runs each configuration on copies of these arguments, and records the best for later calls.

        With a process `group` of `torch.distributed`, all its ranks call this, and each runs a share.
        """
        tuning = _tuning.tune(self._given(args, kwargs)[0], self._checks, group)
        self._forget()
        return tuning


class PrimFunc(PrimFuncAttributes, Function):
    """A kernel whose parameters are all passed at run time."""


class TunedFunction(Function):
    """A function under `@T.autotune`."""

    @property
    def configs(self) -> Any:
        return self._configs

    @property
    def jit_impl(self) -> Function:
        """The same function without its tuning."""
        return self._with(configs=None, checks=None)


class Kernel(_Callable, KernelAttributes):
    """A function whose compile-time arguments and captured values are fixed. It takes the rest."""

    #: TileLang's time of a reference program, which nothing here runs.
    ref_latency: float | None = None

    def __init__(
        self,
        func: Any,
        out_idx: Any = None,
        execution_backend: Any = None,
        target: Any = None,
        **options: Any,
    ) -> None:
        """Compiles a `T.prim_func`."""
        function = Function._of(func, "jit", out_idx, target, execution_backend=execution_backend, **options)
        call, _, is_tuned = function._given((), {})
        self._compile(call, is_tuned, function._checks)

    @staticmethod
    def _of(call: PendingCall, is_tuned: bool, checks: Checks | None) -> "Kernel":
        kernel = Kernel.__new__(Kernel)
        kernel._compile(call, is_tuned, checks)
        return kernel

    def _compile(self, call: PendingCall, is_tuned: bool, checks: Checks | None) -> None:
        self.__name__, self._checks = call.name, checks
        self._examples = _tuning.EXAMPLE_INPUTS.get() if is_tuned else ()
        self._latency: float | None = None
        #: The configuration that `update_tuner_result` was told of.
        self._reported: dict[str, Any] | None = None
        #: Whether a call chooses the configuration, since only it has the dynamic sizes or the integers.
        self._is_deferred = False
        if is_tuned:
            try:
                call = _tuning.tuned(call, checks, self._examples)
            except ArgumentError:
                self._is_deferred = True
        translation = call.translate()
        translation.compile()
        #: What shows that its factory would make the same again.
        self._guards = call.host.guards(translation)
        self._plan, self._config = json.loads(translation.plan()), call.tuned
        if call.reach is Reach.EXACT and any("float" not in it["dtype"] for it in self._plan["scalars"]):
            self._is_deferred = True
        weights = {name: value for name, value in call.values.items() if isinstance(value, _native.Weights)}
        self._call = call.but(values=weights, reach=Reach.ALL)

    def __repr__(self) -> str:
        names = ", ".join(parameter.name for parameter in parameters_of(self._plan, {}))
        return f"<wavetile.Kernel {self.__name__}({names}) at {self._call.place}>"

    def _term(self, terms: Terms) -> Term:
        raise CompileError(
            f"a program can call `{self.__name__}` itself, but not once compiled\n --> {self._call.place}"
        )

    def _given(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> PendingCall:
        return self._call.given(parameters_of(self._plan, self._call.defaults), args, kwargs)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], target: str | None = None) -> PendingCall:
        return self._given(args, kwargs) if args or kwargs else self._call

    def _tuned(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> PendingCall:
        call = self._given(args, kwargs)
        if self._is_deferred:
            call = _tuning.tuned(call.but(tuned={}), self._checks)
            self._config = call.tuned
        return call

    def _entry(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _native.Entry:
        return self._tuned(args, kwargs).entry(is_guarded=False)

    @property
    def config(self) -> dict[str, Any]:
        """The configuration that tuning chose last. It is empty while tuning waits for a call."""
        return self._reported or _tuning.values_of(self._config)

    @property
    def target(self) -> Target:
        """What it was compiled for, in TileLang's form: `kind.name` is `cuda` or `hip`."""
        return Gpu.named(self._call.site.target).target

    @property
    def prim_func(self) -> Function:
        """What it was compiled from."""
        return self._call.origin._with(PrimFunc, fixed=self._call, configs=None, checks=None)  # type: ignore[no-any-return]

    def get_kernel_source(self, *args: Any, kernel_only: bool = True, **kwargs: Any) -> str:
        """The PTX or the AMD assembly. There is no host code for `kernel_only` to leave out."""
        return super().get_kernel_source(*args, **kwargs)

    def _supplied(self) -> list[Any] | None:
        """The arguments that its tuning is given, if any."""
        values = _tuning.supplied(self._call, self._checks, self._examples).values
        return [*values.values()] if values.keys() - self._call.values.keys() else None

    @property
    def latency(self) -> float:
        """The milliseconds that a call takes, on supplied or random inputs, when this is first read."""
        if self._latency is None:
            self._latency = float(self.get_profiler().do_bench(input_tensors=self._supplied()))
        return self._latency

    def get_profiler(self, tensor_supply_type: Any = None) -> "Profiler":
        """TileLang's profiler, which checks and times the kernel on random PyTorch tensors."""
        from wavetile._profiler import Profiler

        return Profiler(self.params, self.out_idx, tensor_supply_type).with_default_adapter(self.adapter)


def explain(
    function: Function | Kernel, /, *args: Any, target: str | None = None, **kwargs: Any
) -> Explanation:
    """What the compiler decides for a call with these arguments, or for another `target` than the call's."""
    if not isinstance(function, _Callable):
        raise TypeError(f"`explain` takes a `@T.jit` function or its kernel, and this is {function!r}")
    return Explanation(*function._bind(args, kwargs, target).translate(target).explain())
