"""What `T`'s names are to Python, which meets them in signatures and outside kernels."""

from collections.abc import Callable
from typing import Any, NoReturn

from wavetile import _native
from wavetile._errors import ArgumentError


class Unpacked(str):
    """The one key that Python finds in `**value`, where only the compiler knows the keys."""


class Symbolic:
    """An expression that only the compiler can evaluate. Python keeps its text, in case a kernel uses it."""

    def __init__(self, template: str, *operands: Any) -> None:
        self._template = template
        self._operands = operands

    @staticmethod
    def _named(path: str) -> "Symbolic":
        """What a dotted name under `wavetile` is in a script."""
        return Symbolic(f"_wavetile_.{path}")

    def _text(self, spell: Callable[[Any], str]) -> str:
        return self._template.format(*map(spell, self._operands))

    def __repr__(self) -> str:
        return self._text(repr).replace("_wavetile_.language.", "T.").replace("_wavetile_.", "wavetile.")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not name.isidentifier():
            raise AttributeError(name)
        # It is kept, so that `T.a.b is T.a.b`.
        return vars(self).setdefault(name, Symbolic(f"{{}}.{name}", self))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        named = ["**{}" if isinstance(name, Unpacked) else name + "={}" for name in kwargs]
        return Symbolic(f"{{}}({', '.join(['{}'] * len(args) + named)})", self, *args, *kwargs.values())

    def keys(self) -> list[str]:
        return [Unpacked(f"**{self!r}")]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, Unpacked):
            return self

        def text(item: Any) -> Any:
            return Symbolic("{}:{}:{}", item.start, item.stop, item.step) if isinstance(item, slice) else item

        items = index if isinstance(index, tuple) else (index,)
        inside = "{}, " * len(items) if isinstance(index, tuple) else "{}"
        return Symbolic(f"{{}}[{inside}]", self, *map(text, items))

    def _refuse(self, *_: Any) -> NoReturn:
        raise TypeError(f"only the compiler knows `{self!r}`, so use it inside a `@T.jit` function")

    __bool__ = __index__ = __float__ = __iter__ = __enter__ = __exit__ = __setitem__ = _refuse
    __hash__ = object.__hash__


def _define_operators() -> None:
    def define(name: str, template: str) -> None:
        setattr(Symbolic, f"__{name}__", lambda *operands: Symbolic(template, *operands))

    arithmetic = "add + sub - mul * truediv / floordiv // mod % pow ** lshift << rshift >> and & or | xor ^"
    comparisons = "eq == ne != lt < le <= gt > ge >="
    words = f"{arithmetic} {comparisons}".split()
    for name, sign in zip(words[::2], words[1::2], strict=True):
        define(name, f"({{0}} {sign} {{1}})")
        if name not in comparisons.split():
            define(f"r{name}", f"({{1}} {sign} {{0}})")
    define("neg", "(-{})")
    define("invert", "(~{})")


_define_operators()


class Var(Symbolic):
    """A dynamic size, or a function's parameter."""

    def __init__(self, name: str, dtype: Any = "int32") -> None:
        given = (name,) if isinstance(dtype, str) and dtype == "int32" else (name, dtype)
        super().__init__("{}", Symbolic._named("language.dynamic")(*given))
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
    lanes = 1

    def __new__(cls, name: Any) -> "DType":
        if isinstance(name, type):
            name = {bool: "bool", int: "int32", float: "float32"}.get(name, name)
        known = _native.element_type(type_name(name) or str(name))
        if known is None:
            raise ArgumentError(f"unknown element type `{name}`")
        self = super().__new__(cls, known[0])
        self.bits = known[1]
        self.bytes = self.itemsize = -(-self.bits // 8)
        return _DTYPES.setdefault(known[0], self)

    def is_float4(self) -> bool:
        return self.startswith("float4")

    is_float4_e2m1fn = is_float4

    def __call__(self, value: Any) -> Any:
        return Symbolic._named(f"language.{self}")(value)

    def as_torch(self) -> Any:
        """PyTorch's type of a tensor that holds these. One of its elements is a pair of 4-bit ones."""
        import torch

        pairs = {"int4": "uint8", "uint4": "uint8", "float4_e2m1fn": "float4_e2m1fn_x2"}
        return getattr(torch, pairs.get(self, self))
