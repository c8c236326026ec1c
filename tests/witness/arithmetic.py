"""Numbers that come from data. NumPy's scalars do the arithmetic, in the types that the manual names.

Literals, sizes and indices stay Python's own numbers, and never pass through here until they meet data.
"""

import functools
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

Type = Any  # One of NumPy's scalar types.
Operation = Callable[[Any, Any], Any]

INTEGERS = (np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64)
FLOATS = (np.float16, np.float32, np.float64)
BITS = {dtype: np.dtype(dtype).itemsize * 8 for dtype in INTEGERS + FLOATS}
RANGE: dict[Type, range] = {dtype: range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1) for dtype in INTEGERS}

SHIFTS = (operator.lshift, operator.rshift)
BITWISE = (operator.and_, operator.or_, operator.xor, *SHIFTS)
# The low bits of these depend only on the low bits of their operands, so they can have upper bits to keep.
MODULAR = (operator.add, operator.sub, operator.mul, operator.lshift, *BITWISE[:3])


class Undefined(Exception):
    """The script has no one meaning, so it can prove nothing."""


class Rules:
    #: Whether no operation may wrap or round. A number that is carried or chosen has a type that "holds all
    #: its values", where Python's has the type of its latest value. The two agree while results are exact.
    exact = True


class Number:
    """A NumPy scalar, with what the manual's exceptions need to know of how it was computed."""

    __slots__ = ("value", "unwrapped", "is_rounded", "has_wrapped")

    def __init__(self, value: Any, unwrapped: int | None = None, is_rounded: bool = False) -> None:
        self.value = value
        #: An expression of 8 or 16 bits with its upper bits, if it has wrapped.
        self.unwrapped = unwrapped
        #: A GPU may fuse a product into the next sum, so a rounded result can only be output.
        self.is_rounded = is_rounded
        #: Whether it is an `int32` that has overflowed on its way here.
        self.has_wrapped = False

    def __bool__(self) -> bool:
        return bool(compare(operator.ne, self, 0))

    def __index__(self) -> int:
        return operator.index(self.value)

    def __neg__(self) -> Any:
        # A float's zero changes its sign too.
        return apply(operator.sub, Number(type(self.value)(-0.0)), self)

    def __invert__(self) -> Any:
        return apply(operator.xor, self, Number(~type(self.value)(0)))

    def __abs__(self) -> Any:
        if self.unwrapped is not None:
            raise Undefined("the magnitude of a narrow expression that has wrapped")
        return named(-self) if self < 0 else self

    def __lt__(self, other: Any) -> bool:
        return compare(operator.lt, self, other)

    def astype(self, dtype: Any) -> Any:
        return dtype(self)


def named(x: Any) -> Any:
    """What a name holds once it is given `x`: it drops a narrow expression's upper bits."""
    return Number(x.value) if type(x) is Number and x.unwrapped is not None else x


def wrap(n: int, dtype: Type) -> int:
    values = RANGE[dtype]
    return (n - values.start) % (values.stop - values.start) + values.start


def convert(x: Any, dtype: Type) -> Any:
    """`x` as a NumPy scalar, as a cast or a store makes it."""
    if type(x) is Number:
        if x.is_rounded:
            raise Undefined("a rounded result is used again")
        if type(x.value) is dtype:
            return x.value
        if x.unwrapped is not None and dtype in FLOATS:
            raise Undefined("the manual does not say whether becoming a float is widening")
        is_widened = x.unwrapped is not None and BITS[dtype] > BITS[type(x.value)]
        x = x.unwrapped if is_widened else x.value.item()
    elif isinstance(x, int) and not -(2**63) <= x < 2**64:
        raise Undefined("Python's numbers are promised 64 bits")
    if dtype in RANGE:
        if isinstance(x, float) and not (math.isfinite(x) and int(x) in RANGE[dtype]):
            raise Undefined("NumPy leaves a float outside an integer's range to the processor")
        return dtype(wrap(int(x), dtype))
    # Through an array, since a large integer would otherwise round twice.
    result = dtype(x) if abs(x) < 2**53 else np.array(x).astype(dtype)[()]
    if Rules.exact and float(result) != x:
        raise Undefined("a conversion rounds")
    return result


@functools.cache
def meet(a: Type, b: Type) -> Type:
    """The type in which data of two types meet."""
    if (a in FLOATS) != (b in FLOATS):
        # NumPy would go on to `float64`, where PyTorch and the manual stop at `float32`.
        real, integer = (a, b) if a in FLOATS else (b, a)
        return np.float32 if real is np.float16 and BITS[integer] > 8 else real
    dtype = np.promote_types(a, b).type
    return np.uint64 if a in INTEGERS and dtype is np.float64 else dtype


def beside(number: float, data: Type, is_bitwise: bool) -> Type:
    """The type that a Python number takes beside data."""
    if isinstance(number, float):
        return np.float64 if data is np.float64 else np.float32
    if data in FLOATS:
        return data if data is not np.float16 or float(data(number)) == number else np.float32
    if is_bitwise or data in (np.uint32, np.uint64):
        if operator.index(number) in RANGE[data]:
            return data
        if not Rules.exact and not is_bitwise:
            raise Undefined("NumPy refuses a Python integer that the unsigned type does not hold")
    return np.int32 if operator.index(number) in RANGE[np.int32] else np.int64


def common_type(a: Any, b: Any, is_bitwise: bool = False) -> Type:
    if type(a) is not Number:
        a, b = b, a
    data: Type = type(a.value)
    other: Type = type(b.value) if type(b) is Number else beside(b, data, is_bitwise)
    return meet(data, other)


def compare(operation: Operation, a: Number, b: Any) -> bool:
    other = b.value if type(b) is Number else b
    if type(a.value) in RANGE and isinstance(other, int | np.integer):
        if a.unwrapped is None and getattr(b, "unwrapped", None) is None:
            return bool(operation(a.value, other))
        if type(b) is not Number:
            raise Undefined("a literal widens in arithmetic, and the manual does not say so of comparisons")
    dtype = common_type(a, b)
    if dtype is np.uint64 and type(b) is Number:
        # No type holds both, and NumPy compares the numbers.
        return bool(operation(upper_bits(a), upper_bits(b)))
    return bool(operation(convert(a, dtype), convert(b, dtype)))


def apply(operation: Operation, a: Any, b: Any) -> Number:
    dtype = common_type(a, b, operation in BITWISE)
    if (
        dtype is np.int64
        and type(a) is not type(b)
        and any(getattr(it, "has_wrapped", False) for it in (a, b))
    ):
        raise Undefined("NumPy refuses a literal past 32 bits here, and the manual keeps the upper bits")
    if dtype in FLOATS or operation is operator.truediv:
        return on_floats(operation, a, b, dtype)
    if operation in SHIFTS:
        if getattr(b, "unwrapped", None) is not None or operator.index(b) < 0:
            raise Undefined("a shift by a negative or wrapped count")
        if type(a) is Number and (type(b) is not Number or BITS[type(b.value)] <= BITS[type(a.value)]):
            dtype = type(a.value)
        elif dtype is np.uint64 and a < 0:
            dtype = np.int64
    elif (
        operation is operator.pow
        and dtype is np.uint64
        and isinstance(getattr(a, "value", 0), np.signedinteger)
    ):
        # NumPy goes on to `float64`, which keeps the sign.
        dtype = np.int64
    elif operation in (operator.or_, operator.xor) and type(a) is not type(b):
        data, literal = (a, b) if type(a) is Number else (b, a)
        if literal not in RANGE[type(data.value)]:
            raise Undefined("NumPy refuses a literal that the type does not hold, and PyTorch takes its bits")
    x, y = convert(a, dtype), convert(b, dtype)
    if operation is operator.pow and y < 0:
        # NumPy raises, and the manual rounds towards zero.
        return Number(dtype(int(int(x) ** int(y)) if x else 0))
    result = operation(x, y)
    if operation in (operator.pow, operator.lshift) and y > 64:
        raise Undefined("a power too large to check")
    if operation not in MODULAR:
        if y and (Rules.exact or BITS[dtype] < 32) and operation(int(x), int(y)) != int(result):
            raise Undefined("a power or a quotient wraps, and may have upper bits or not")
        return Number(result)
    whole = operation(upper_bits(a), upper_bits(b))
    wraps = whole != int(result)
    if wraps and Rules.exact:
        raise Undefined("an integer wraps")
    number = Number(result, whole if wraps and BITS[dtype] < 32 else None)
    number.has_wrapped = dtype is np.int32 and (
        wraps or any(getattr(it, "has_wrapped", False) for it in (a, b))
    )
    return number


def upper_bits(x: Any) -> int:
    return x.unwrapped if getattr(x, "unwrapped", None) is not None else operator.index(x)


def on_floats(operation: Operation, a: Any, b: Any, dtype: Type) -> Number:
    # An integer's quotient is a `float64` in NumPy and a `float32` in PyTorch.
    # Whether a `float16` "holds" an index depends on how much the compiler knows of its range.
    data = [type(it.value) for it in (a, b) if type(it) is Number]
    is_quotient = operation is operator.truediv and all(it in RANGE for it in data)
    is_type_open = is_quotient or (dtype is np.float16 and len(data) == 1)
    if is_quotient:
        dtype = np.float32
        if any(float(convert(it, dtype)) != float(convert(it, np.float64)) for it in (a, b)):
            raise Undefined("a quotient of integers that `float32` does not hold")
    x, y = convert(a, dtype), convert(b, dtype)
    result = operation(x, y)
    if not (math.isfinite(result) and math.isfinite(x) and math.isfinite(y)):
        if Rules.exact or (is_type_open and y and math.isfinite(x) and math.isfinite(y)):
            raise Undefined("a float overflows")
        # An overflow is a rounding too.
        return Number(result, is_rounded=bool(y) and math.isfinite(x) and math.isfinite(y))
    precise: Any = Fraction if dtype is np.float64 or not Rules.exact else float
    is_rounded = operation(precise(float(x)), precise(float(y))) != float(result)
    if is_rounded and (Rules.exact or is_type_open or operation in (operator.pow, operator.floordiv)):
        raise Undefined("a float rounds")
    return Number(result, is_rounded=is_rounded)


def choose(is_first: bool, a: Any, b: Any) -> Any:
    """One of two numbers, in the type in which they meet."""
    chosen = a if is_first else b
    if type(a) is not Number and type(b) is not Number:
        return chosen
    return Number(convert(chosen, common_type(a, b)))


def define_operators() -> None:
    for name in "add sub mul truediv floordiv mod pow lshift rshift and or xor".split():
        operation = getattr(operator, f"__{name}__")
        setattr(Number, f"__{name}__", lambda a, b, operation=operation: apply(operation, a, b))
        setattr(Number, f"__r{name}__", lambda b, a, operation=operation: apply(operation, a, b))
    for name in "le gt ge eq ne".split():
        operation = getattr(operator, name)
        setattr(Number, f"__{name}__", lambda a, b, operation=operation: compare(operation, a, b))


define_operators()
