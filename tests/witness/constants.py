"""Runs random compile-time Python under CPython and in wavetile's evaluator, with its host and without.

The two must give the same `repr`. The evaluator must refuse what raises, and without a host may refuse more.
"""

import argparse
import os
import random
import re
import runpy
import sys
import tempfile
import textwrap
import warnings
from collections import Counter
from pathlib import Path

# The package is found from its parent, which must not hide any other.
sys.path.append(str(Path(__file__).resolve().parents[1]))

import wavetile  # noqa: E402
from wavetile import _native  # noqa: E402

from witness.grammar import Tree, derive  # noqa: E402
from witness.judge import AGREED, CRASHED, REFUSED, WRONG, Verdict  # noqa: E402
from witness.run import seed_range  # noqa: E402

PROGRAMS_PER_SEED = 3
HOST, COMMAND_LINE = "host", "command line"
#: What a program starts with, if it uses the name. Each comes after those that it needs.
LOCALS = {
    "log": "log = []",
    "fuel": "fuel = 6",
    "i": "i = -3",
    "j": "j = 4",
    "x": "x = 1.5",
    "s": "s = 'ab'",
    "t": "t = (2, -1)",
    "xs": "xs = [9, 1, -4]",
    "ys": "ys = xs",
    "rows": "rows = [xs, [7]]",
    "d": "d = {'a': 5, 1: 6}",
    "view": "view = d.values()",
    "it": "it = map(abs, (3, -8, 0, 2))",
    "box": "box = Box(2)",
    "note": "def note(v):\n    log.append(v)\n    return v",
    "f": "def f(a, b=2, *rest, k=0):\n    return a - b * k + len(rest)",
}
RESULTS = "log i j x s t xs ys rows d box".split()
GLOBALS = {
    **{name: f"import {name}" for name in "collections enum functools heapq itertools math types".split()},
    "np": "import numpy as np",
    "Mode": "Mode = enum.IntEnum('Mode', 'A B C')",
    "Pair": "Pair = collections.namedtuple('Pair', 'a b')",
    "squares": "def squares(n):\n    yield from (v * v for v in range(n))",
    "Box": """class Box:
    def __init__(self, value): self.value, self.items = value, []
    def __repr__(self): return f'Box({self.value}, {self.items})'
    def __add__(self, other): return Box(self.value + other)
    def __enter__(self): return self.bump(1)
    def __exit__(self, kind, *rest): return kind is ValueError
    @property
    def twice(self): return 2 * self.value
    def bump(self, by):
        self.value += by
        return self.value""",
}
#: The assertion's message carries the value out, so no code is generated.
KERNEL = """
import wavetile.language as T
@T.jit
def kernel(A: T.Tensor((1,), "int32")):
    found = repr(program())
    assert False, ("same " if found == {expected!r} else "other ") + found
    with T.Kernel(1, threads=1):
        A[0] = 0
"""


def with_definitions(text: str, definitions: dict[str, str]) -> str:
    for name, definition in reversed(definitions.items()):
        if re.search(rf"(?<![\w.]){name}\b(?!['{{])", text):
            text = f"{definition}\n{text}"
    return text


def source_of(tree: Tree) -> str:
    body = with_definitions(tree.text(), LOCALS)
    results = [name for name in RESULTS if LOCALS[name] in body.splitlines()]
    body += f"\nreturn [{', '.join(results)}]"
    return with_definitions(f"def program():\n{textwrap.indent(body, '    ')}\n", GLOBALS)


def meaning(source: str) -> str | None:
    """The result under CPython, or the exception there. It is `None` for what Python's syntax forbids."""
    names: dict = {}
    try:
        exec(source, names)
    except SyntaxError:
        return None
    try:
        return repr(names["program"]())
    except Exception as error:
        return f"raises {type(error).__name__}"


def message_with_host(path: Path) -> str:
    try:
        runpy.run_path(str(path))["kernel"].get_tir()
    except wavetile.CompileError as error:
        return str(error)
    return ""


def message_of_command_line(path: Path) -> str:
    # Rust writes to the descriptor, and not to `sys.stderr`.
    with tempfile.TemporaryFile() as errors:
        original = os.dup(2)
        os.dup2(errors.fileno(), 2)
        try:
            _native.command_line(["wavetile", "compile", str(path), "--emit", "ir", "-t", "sm_90a"])
        finally:
            os.dup2(original, 2)
            os.close(original)
        errors.seek(0)
        return errors.read().decode().removeprefix("error: ")


def judge(tree: Tree, way: str) -> Verdict | None:
    source = source_of(tree)
    if (expected := meaning(source)) is None:
        return None
    with tempfile.NamedTemporaryFile("w", suffix=".py", encoding="utf-8") as file:
        file.write(source + KERNEL.format(expected=expected))
        file.flush()
        try:
            message = (message_with_host if way == HOST else message_of_command_line)(Path(file.name))
        except Exception as error:
            return Verdict(CRASHED, repr(error))
    first = message.partition("\n")[0]
    outcome, _, found = first.removeprefix("this assertion fails: ").partition(" ")
    if outcome == "other":
        return Verdict(WRONG, f"CPython:  {expected}\nwavetile: {found}")
    if " --> " not in message:
        return Verdict(CRASHED, message)
    # The evaluator's numbers have no identity, which only a NaN shows.
    if first.startswith("whether two NaNs"):
        return None
    if outcome == "same" or expected.startswith("raises "):
        return Verdict(AGREED)
    return Verdict(REFUSED, f"{first}\nCPython: {expected}")


def shrunk(tree: Tree, way: str, verdict: Verdict) -> tuple[Tree, Verdict]:
    while True:
        for smaller in tree.smaller():
            if (other := judge(smaller, way)) and other.kind == verdict.kind:
                tree, verdict = smaller, other
                break
        else:
            return tree, verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=seed_range, default="0..200", help="A..B, without B; or one seed")
    parser.add_argument(
        "--shrink", type=int, default=10, help="how many failing programs to shrink and print"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    counts: Counter[tuple[str, str]] = Counter()
    failures = 0
    for seed in options.seeds:
        rng = random.Random(seed)
        for n in range(PROGRAMS_PER_SEED):
            tree = derive(rng, "program", rng.randint(2, 4), has_host=n == 0)
            for way in (HOST, COMMAND_LINE):
                if (verdict := judge(tree, way)) is None:
                    continue
                counts[way, verdict.kind] += 1
                if verdict.is_failure or (way, verdict.kind) == (HOST, REFUSED):
                    failures += 1
                    if failures <= options.shrink:
                        small, verdict = shrunk(tree, way, verdict)
                        notes = textwrap.indent(
                            f"seed {seed}, {way}: {verdict.kind}\n{verdict.details}", "# "
                        )
                        print(f"{notes}\n{source_of(small)}", flush=True)

    kinds = (AGREED, REFUSED, WRONG, CRASHED)
    print(f"{'':12}" + "".join(f"{kind:>9}" for kind in kinds))
    for way in (HOST, COMMAND_LINE):
        print(f"{way:12}" + "".join(f"{counts[way, kind]:9}" for kind in kinds))
    if failures:
        sys.exit(f"error: the evaluator differs from CPython {failures} times")


if __name__ == "__main__":
    main()
