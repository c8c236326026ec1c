"""Turns a seed into a script. Each theme draws on the same statements, with its own weights."""

import random
import re

import numpy as np

from witness import flow, meetings, mixtures, tiles
from witness.arithmetic import Undefined
from witness.language import Script, meaning
from witness.writer import Name, Scope, Statement, Writer

PYTHON: dict[Statement, float] = {
    flow.declare: 2,
    flow.declare_container: 1,
    flow.change: 9,
    flow.change_container: 1,
    flow.observe: 2,
    flow.branch: 4,
    flow.leave: 4,
    flow.for_loop: 5,
    flow.while_loop: 1.5,
    flow.define_function: 0.7,
    flow.define_procedure: 1,
    flow.call_procedure: 4,
}
SOME_PYTHON = {statement: weight / 3 for statement, weight in PYTHON.items()}

THEMES: dict[str, dict[Statement, float]] = {
    "names": PYTHON | {tiles.parallel: 2, tiles.declare_local: 0.5},
    "tiles": SOME_PYTHON
    | {
        flow.for_loop: 5,
        tiles.parallel: 5,
        tiles.swap: 4,
        tiles.transfer: 2,
        tiles.reduce: 1,
        tiles.store: 1,
        tiles.choose_tile: 0.7,
        tiles.parallel_in_two_dimensions: 1,
    },
    "pipelines": SOME_PYTHON
    | {tiles.stream: 8, tiles.parallel: 3, tiles.transfer: 2, tiles.store: 2, tiles.swap: 0.5},
    "threads": SOME_PYTHON
    | {flow.branch: 4, flow.for_loop: 3, flow.observe: 2, tiles.store: 9, tiles.shuffle: 1, tiles.swap: 0.5}
    | {tiles.parallel: 0.7, tiles.transfer: 0.7, tiles.reduce: 0.4, tiles.declare_local: 0.4}
    | {tiles.synchronise: 0.3, meetings.meet: 0.7, meetings.partial_sums: 0.3},
    "slices": {tiles.transfer: 12, flow.for_loop: 1, flow.branch: 1, tiles.store: 1, tiles.reduce: 0.7},
    "meetings": {meetings.meet: 8, flow.for_loop: 1, flow.branch: 0.5},
    "arithmetic": {mixtures.mix: 1},
}
#: The fewest and the most statements of a theme, not counting those that declare and show.
LENGTHS = {
    "names": (6, 18),
    "tiles": (4, 10),
    "threads": (4, 12),
    "pipelines": (2, 5),
    "slices": (1, 4),
    "meetings": (1, 2),
}


def inputs(w: Writer, length: int) -> Scope:
    w.definitions.append(
        f"N = T.dynamic('N'{w.pick('', '', ', T.int64')})" if w.chance(0.6) else f"N = {length}"
    )
    narrow = w.pick("int8", "uint8", "int16", "uint16", "int64")
    buffers = [
        w.tensor("x", w.small_numbers((length,), "int32"), "(N,)"),
        w.tensor("w", w.small_numbers((w.width + 2,), w.pick("float32", "float32", "float16"))),
        w.tensor("ids", w.small_numbers((max(w.width, 40),), "int32", 0, 7)),
        w.tensor("table", w.small_numbers((9, 20), "int32")),
        w.tensor("codes", w.small_numbers((w.width,), narrow)),
    ]
    w.rng.shuffle(buffers)
    names = [
        Name("N"),
        Name("b"),
        w.scalar("n", w.pick(0, 1, 2, 2, 3, 3, 4)),
        w.scalar("m", w.between(0, 11)),
    ]
    return Scope(names=names, buffers=buffers)


def draft(rng: random.Random, theme: str) -> Script:
    w = Writer(rng, THEMES[theme])
    has_threads = theme == "threads" or (theme in ("names", "pipelines") and w.chance(0.15))
    if has_threads:
        # CPython runs every thread, so there are fewer workgroups.
        w.width, w.groups = w.threads, w.pick(1, 1, 1, 2)
    elif theme in ("names", "tiles"):
        w.width = min(w.width, w.pick(8, 33, 136))
    elif theme == "slices" and w.chance(0.12):
        # Each thread then moves several elements, so an overlapping copy can overtake itself.
        w.width, w.groups = w.pick(512, 700), 1
    length = w.width + w.pick(-1, 0, 0, 3, 40)
    scope = inputs(w, length)
    if has_threads:
        w.line("t = T.get_thread_binding()")
        scope.lane, scope.lanes = "t", w.threads
    if theme == "slices":
        is_flat = w.chance(0.7)
        for _ in range(w.between(1, 3)):
            tiles.declare(
                w, scope, (w.pick(w.width, w.width, 8),) if is_flat else (w.pick(4, 6), w.pick(8, 16))
            )
    elif theme in ("tiles", "pipelines", "threads"):
        for _ in range(w.between(1, 2)):
            tiles.declare(w, scope)
    if theme in ("names", "tiles", "pipelines", "threads"):
        for _ in range(w.between(1, 3) if theme == "names" else 1):
            w.pick(flow.declare, flow.declare, flow.declare_container)(w, scope)
    w.budget = w.between(*LENGTHS.get(theme, (1, 2)))
    w.statements(scope, w.budget)
    flow.show_changes(w, scope, 3 if has_threads else 6)
    tiles.show_all(w, scope)
    used = {"x", *re.findall(r"\w+", "\n".join(w.lines))}
    w.annotations = {name: it for name, it in w.annotations.items() if name in used}
    arguments = {name: w.arguments[name] for name in w.annotations}
    return Script(w.text(), arguments, {"N": length}, theme, is_exact=theme != "arithmetic")


def script_of(seed: int) -> tuple[Script, dict[str, np.ndarray]]:
    """A seed's first draft that has a meaning, and that meaning."""
    rng = random.Random(seed)
    theme = rng.choice([*THEMES, "names", "threads", "arithmetic"])
    for _ in range(1000):
        script = draft(rng, theme)
        try:
            return script, meaning(script)
        except Undefined:
            continue
    raise AssertionError(f"no draft of seed {seed} has a meaning")
