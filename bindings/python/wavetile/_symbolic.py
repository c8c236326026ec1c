"""What `T`'s names are to Python, which meets them in signatures and outside kernels."""

import contextlib
import contextvars
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from wavetile import _native
from wavetile._errors import ArgumentError

if TYPE_CHECKING:
    from wavetile._terms import Term, Terms

_IS_ASKED = contextvars.ContextVar("is_asked", default=False)
#: The names in `T` whose calls do nothing but give a value, whenever they are evaluated.
_PURE = """Tensor Buffer StridedTensor SharedBuffer FragmentBuffer LocalBuffer Layout Fragment const dynamic
    ceildiv min max next_power_of_2"""
_SIGNS = """add + sub - mul * truediv / floordiv // mod % pow ** lshift << rshift >> and_ & or_ | xor ^
    eq == ne != lt < le <= gt > ge >=""".split()
_OPERATORS = dict(zip(_SIGNS[::2], _SIGNS[1::2], strict=True))


class CompilerOnly(BaseException):
    """Python runs something for the compiler, and meets what only the compiler can do."""


@contextlib.contextmanager
def on_behalf_of_compiler() -> Iterator[None]:
    token = _IS_ASKED.set(True)
    try:
        yield
    finally:
        _IS_ASKED.reset(token)


def leave_to_compiler(what: Any) -> None:
    """Stops Python, if it runs on the compiler's behalf."""
    if _IS_ASKED.get():
        raise CompilerOnly(f"Python cannot evaluate {what}")


class Spelled:
    """Something of ours that stands for an expression of the compiler's."""

    def _term(self, terms: "Terms") -> "Term":
        raise NotImplementedError


class Unpacked(str):
    """The one key that Python finds in `**value`, where only the compiler knows the keys."""


class Symbolic:
    """An expression that only the compiler can evaluate. Python keeps it, in case a kernel uses it."""

    def __init__(self, operation: str, *operands: Any) -> None:
        self._operation = operation
        self._operands = operands

    @staticmethod
    def _named(path: str) -> "Symbolic":
        """What a dotted name under `wavetile` is in a script."""
        return Symbolic("path", f"wavetile.{path}")

    @staticmethod
    def _call(callee: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> "Symbolic":
        return Symbolic("call", callee, args, tuple(kwargs.items()))

    @staticmethod
    def _merged(mappings: Iterable[Any]) -> Any:
        merged: Any = {}
        for mapping in mappings:
            merged = Symbolic("or_", merged, mapping)
        return merged

    def _parts(self) -> tuple[Any, ...]:
        return self._operation, *self._operands

    def __repr__(self) -> str:
        match self._parts():
            case "path", path:
                return str(path.replace("wavetile.language.", "T."))
            case "call", callee, args, kwargs:
                return f"{callee!r}({', '.join([*map(repr, args), *(f'{a}={b!r}' for a, b in kwargs)])})"
            case "getattr", owner, name:
                return f"{owner!r}.{name}"
            case "getitem", owner, index:
                return f"{owner!r}[{index!r}]"
            case name, left, right:
                return f"({left!r} {_OPERATORS[name]} {right!r})"
        return {"neg": "(-{!r})", "invert": "(~{!r})"}.get(self._operation, "{!r}").format(self._operands[0])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not name.isidentifier():
            raise AttributeError(name)
        # It is kept, so that `T.a.b is T.a.b`.
        return vars(self).setdefault(name, Symbolic("getattr", self, name))

    def _is_pure(self) -> bool:
        name = self._operands[0].removeprefix("wavetile.language.") if self._operation == "path" else ""
        return name in _PURE.split() or _native.element_type(name) is not None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self._is_pure():
            leave_to_compiler(f"a call of `{self!r}`")
        return Symbolic._call(self, args, kwargs)

    def keys(self) -> list[str]:
        return [Unpacked(f"**{self!r}")]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, Unpacked):
            return self
        if not self._is_pure():
            leave_to_compiler(f"an element of `{self!r}`")
        return Symbolic("getitem", self, index)

    def _operate(self, operation: str, *operands: Any) -> "Symbolic":
        if any(isinstance(operand, Lent) and not operand._key[1] for operand in operands):
            leave_to_compiler("arithmetic on a tile or a variable")
        return Symbolic(operation, *operands)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        leave_to_compiler(f"`{self!r}`")
        raise TypeError(f"only the compiler knows `{self!r}`, so use it inside a `@T.jit` function")

    __bool__ = __index__ = __float__ = __iter__ = __enter__ = __exit__ = __setitem__ = __array__ = _refuse
    __hash__ = object.__hash__


def _define_operators() -> None:
    def define(method: str, name: str, order: int = 1) -> None:
        setattr(Symbolic, method, lambda *operands: operands[0]._operate(name, *operands[::order]))

    for name in [*_OPERATORS, "neg", "invert"]:
        define(f"__{name.strip('_')}__", name)
    for name in list(_OPERATORS)[: list(_OPERATORS).index("eq")]:
        define(f"__r{name.strip('_')}__", name, -1)


_define_operators()


class Lent(Symbolic):
    """A value of the compiler's that Python has been handed. It can keep it, or do arithmetic on a number."""

    def __init__(self, number: int, is_number: bool) -> None:
        super().__init__("lent", number)
        self._key = number, is_number

    def __repr__(self) -> str:
        return "<a run-time value>" if self._key[1] else "<a value of the compiler's>"


class Var(Symbolic):
    """A dynamic size, or a function's parameter."""

    def __init__(self, name: str, dtype: Any = "int32") -> None:
        given = (name,) if isinstance(dtype, str) and dtype == "int32" else (name, dtype)
        super().__init__(*Symbolic._named("language.dynamic")(*given)._parts())
        self.name, self.dtype = name, dtype

    def __str__(self) -> str:
        return self.name


def type_name(value: Any) -> str | None:
    """The name of one of NumPy's or PyTorch's element types."""
    if isinstance(value, type):
        is_scalar = value.__module__ in ("numpy", "ml_dtypes") and hasattr(value, "itemsize")
        return value.__name__.rstrip("_") if is_scalar else None
    if type(value).__module__ in ("numpy.dtypes", "torch") and type(value).__name__.lower().endswith("dtype"):
        return str(value).removeprefix("torch.").removesuffix("_x2")
    return None


_DTYPES: dict[str, "DType"] = {}


class DType(str):
    """An element type, which is also its name. It is made from a name, or from NumPy's or PyTorch's type."""

    bits: int
    bytes: int
    itemsize: int
    lanes: int

    def __new__(cls, name: Any) -> "DType":
        if isinstance(name, type):
            name = {bool: "bool", int: "int32", float: "float32"}.get(name, name)
        known = _native.element_type(type_name(name) or str(name))
        if known is None:
            raise ArgumentError(f"unknown element type `{name}`")
        element, bits, lanes = known
        self = super().__new__(cls, element if lanes == 1 else f"{element}x{lanes}")
        self.bits, self.lanes = bits, lanes
        self.bytes = self.itemsize = -(-bits * lanes // 8)
        return _DTYPES.setdefault(str(self), self)

    def is_float4(self) -> bool:
        return self.startswith("float4")

    is_float4_e2m1fn = is_float4

    def __call__(self, *values: Any) -> Any:
        return Symbolic._named(f"language.{self}")(*values)

    def as_torch(self) -> Any:
        """PyTorch's type of a tensor that holds these. One of its elements is a pair of 4-bit ones."""
        import torch

        pairs = {"int4": "uint8", "uint4": "uint8", "float4_e2m1fn": "float4_e2m1fn_x2"}
        return getattr(torch, pairs.get(self, self))
