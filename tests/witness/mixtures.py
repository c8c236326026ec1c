"""Writes arithmetic that mixes types, over numbers that wrap and round.

A carried or chosen number has one type here, and in Python that of its value. So `min`, `max`, `and`, `or`
and `if` are cast before they are used, and what a loop carries keeps its type.
"""

import numpy as np

from witness.arithmetic import BITS, INTEGERS, RANGE
from witness.writer import Scope, Writer

COUNT = 6
INTEGER_TYPES = [dtype.__name__ for dtype in INTEGERS]
FLOAT_TYPES = ["float16", "float32", "float32", "float64"]


def values(w: Writer, dtype: str) -> np.ndarray:
    if "float" in dtype:
        scale = w.pick(0.25, 0.25, 1, 64 if dtype == "float16" else 2.0**24)
        reals = [w.pick(-1, 1, 1) * w.between(1, 40) * scale for _ in range(COUNT)]
        reals += [0.0, np.inf, -np.inf, np.nan] * w.chance(0.25)
        return np.array(w.rng.sample(reals, COUNT), dtype)
    full, bits = RANGE[np.dtype(dtype).type], BITS[np.dtype(dtype).type]
    edges = [full.start, full.stop - 1, full.stop // 2, 0, 1, max(full.start, -1)]
    choices = [w.between(max(full.start, -9), 12) for _ in range(COUNT)]
    if w.chance(0.7):
        choices += [
            *edges,
            *(w.between(full.start, full.stop - 1) >> w.pick(0, 0, bits // 2) for _ in range(9)),
        ]
    return np.array(w.rng.sample(choices, COUNT), dtype)


class Mixture:
    """The operands of one statement, which takes element `i` of each."""

    def __init__(self, w: Writer, i: str) -> None:
        self._w, self._i = w, i

    def load(self, dtype: str) -> str:
        return self._w.tensor(self._w.fresh(dtype), values(self._w, dtype)).at(self._i)

    def python_integer(self, depth: int) -> str:
        """An expression of literals, sizes and indices, which may be far beyond 32 bits."""
        w = self._w
        if depth == 0:
            return w.pick(
                self._i, f"({self._i} + 1)", "N", "N", "x.shape[0]", "(b + 2)", "70000", "1000003", "65536"
            )
        a, b = self.python_integer(depth - 1), self.python_integer(w.between(0, depth - 1))
        forms = [f"({a} * {b})"] * 4 + [f"({a} + {b})", f"({a} - {b})", f"({a} << {w.pick(9, 20, 31)})"]
        divided = f"({a} {w.pick('//', '%', '>>')} {w.pick('7', '3', '(b + 5)')})"
        return w.pick(
            *forms, divided, f"({a} ** 2)", f"max({a}, {b})", f"(2 ** ({self._i} + {w.pick(3, 29)}))"
        )

    def plain(self, is_float: bool, depth: int) -> str:
        """An operand that has no upper bits to keep or drop."""
        dtype = self._w.pick(*(FLOAT_TYPES if is_float else INTEGER_TYPES))
        if depth == 0 or self._w.chance(0.5):
            return self.load(dtype)
        inner = self.real(depth - 1) if is_float else self.integer(depth - 1)
        return self._w.pick(
            f"T.{dtype}({inner})", f"T.cast({inner}, T.{dtype})", f"({inner}).astype(T.{dtype})"
        )

    def choice(self, is_float: bool, depth: int) -> str:
        w = self._w
        a, b = (self.plain(is_float, depth) for _ in range(2))
        b = w.pick(b, b, b, "0.5" if is_float else "7", "-3")
        test = self.comparison(0)
        return w.pick(
            f"min({a}, {b})", f"max({a}, {b})", f"({a} or {b})", f"({a} and {b})", f"({a} if {test} else {b})"
        )

    def comparison(self, depth: int) -> str:
        w = self._w
        b = w.pick(self.integer(depth), str(w.pick(-1, 0, 5, 200, 70000, 2**31, 2**40)), f"{self._i} - 2")
        return f"{self.integer(depth)} {w.pick('<', '<=', '>', '>=', '==', '!=')} {b}"

    def integer(self, depth: int) -> str:
        w = self._w
        if depth == 0 or w.chance(0.15):
            return self.plain(False, depth)
        a, kind = self.integer(depth - 1), w.rng.random()
        if kind < 0.5:
            literal = str(w.pick(1, 2, 3, 7, 100, 255, 1000, -1, -7, 65537, 0x85EBCA6B, 2**40 + 1))
            b = w.pick(self.integer(depth - 1), self.integer(0), literal, f"({self._i} + 1)")
            a, b = (b, a) if w.chance(0.3) else (a, b)
            return f"({a} {w.pick('+', '-', '*', '*', '//', '%')} {b})"
        if kind < 0.62:
            b = w.pick(self.integer(depth - 1), str(w.pick(1, 15, 0x7F, 0xFF, 0xFFFF, 0xFFFFFFFF, -2)))
            return f"({a} {w.pick('&', '|', '^')} {b})"
        if kind < 0.8:
            count = w.pick(
                str(w.pick(1, 3, 4, 7, 8, 13, 20, 31)), f"({self.plain(False, 0)} & {w.pick(3, 7, 7, 63)})"
            )
            return f"({a} {w.pick('<<', '>>')} {count})"
        if kind < 0.86:
            return f"({a} ** {w.pick('2', '3', f'({self.plain(False, 0)} & 3)')})"
        if kind < 0.92:
            return w.pick(
                f"(-{a})", f"(~{a})", f"abs({a})", f"T.{w.pick('min', 'max')}({a}, {self.integer(0)})"
            )
        wide = w.pick(self.choice(False, depth - 1), self.python_integer(2), self.comparison(depth - 1))
        return f"T.int64({wide})"

    def real(self, depth: int) -> str:
        w = self._w
        if depth == 0:
            return self.plain(True, 0)
        a = self.real(w.between(0, depth - 1))
        if w.chance(0.15):
            # An integer's quotient is a `float64` in NumPy and a `float32` in PyTorch, so it is cast.
            quotient = f"T.float64({self.plain(False, 0)} / {w.pick('2', '8', '0.5')})"
            return w.pick(f"T.float64({self.choice(True, 0)})", f"(-{a})", f"({a} ** 2)", quotient)
        literal = str(w.pick(2, 3, 0.5, 0.1, 1.5, -3, 4097, 1e-3, 2**24 + 1))
        b = w.pick(self.real(depth - 1), self.plain(False, depth - 1), literal, f"({self._i} + 1)")
        a, b = (b, a) if w.chance(0.3) else (a, b)
        return f"({a} {w.pick('+', '-', '*', '*', '/', '%', '//')} {b})"

    def carried(self) -> str:
        """Writes a hash, or a sum that wraps, in a name or a variable of one type."""
        w = self._w
        dtype, h = w.pick(*INTEGER_TYPES), w.fresh("hash")
        start, other = self.load(dtype), self.load(dtype)
        is_variable = w.chance(0.4)
        w.line(f"{h} = T.alloc_var(T.{dtype}, init={start})" if is_variable else f"{h} = {start}")
        steps = [f"{h} += {other}", f"{h} ^= {h} >> 3", f"{h} = {h} * {other}", f"{h} = ({h} << 5) ^ {other}"]
        mixed = f"{h} * {w.pick(31, 0x01000193)} + {self.integer(1)}"
        steps.append(f"{h} = {mixed}" if is_variable else f"{h} = T.{dtype}({mixed})")
        with w.block(f"for _ in {w.pick('range(3)', 'range(n)', 'T.unroll(2)')}"):
            w.line(*w.rng.sample(steps, 2))
        return h

    def result(self) -> tuple[str, str]:
        """An expression, and the type to store it in."""
        w, kind = self._w, self._w.rng.random()
        if kind < 0.4:
            return self.integer(w.between(1, 3)), w.pick("int64", "int64", "int64", *INTEGER_TYPES)
        if kind < 0.5:
            name = w.fresh("value")
            w.line(f"{name} = {self.integer(w.between(1, 2))}")
            return w.pick(name, f"{name} >> 1", f"{name} + {self.integer(0)}"), "int64"
        if kind < 0.58:
            return self.carried(), "int64"
        if kind < 0.66:
            return w.pick(self.choice(False, 1), self.comparison(1)), "int64"
        if kind < 0.76:
            large = self.python_integer(w.between(1, 3))
            return w.pick(large, large, f"{large} + {self.load('int64')}"), w.pick(
                "int64", "int64", "float64"
            )
        if kind < 0.8:
            factor = w.pick(self.python_integer(2), f"(({self._i} + 1) / 3)", "(1 / N)", f"({self._i} * 0.1)")
            load, operation = self.load("float64"), w.pick("*", "+")
            # A GPU may fuse a product into a sum, and a Python float does not say that it was rounded.
            return f"{load} {'*' if '0.1' in factor else operation} {factor}", "float64"
        return self.real(w.between(1, 2)), w.pick("float64", "float64", *FLOAT_TYPES)


def mix(w: Writer, scope: Scope) -> None:
    """In a serial loop all threads agree on the operands, so a GPU may use its scalar unit."""
    i = w.fresh("i")
    with w.block(f"for {i} in {w.pick('T.Parallel', 'T.Parallel', 'T.serial')}({COUNT})"):
        value, dtype = Mixture(w, i).result()
        w.line(f"{w.output((COUNT,), dtype).at(i)} = {value}")
