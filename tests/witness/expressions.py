"""Writes expressions over small numbers, whose results seldom wrap or round."""

from witness.writer import Buffer, Scope, Writer


def uniform(scope: Scope) -> Scope:
    """The part of a scope on which all threads agree."""
    return scope.inner(
        lane=None,
        names=[it for it in scope.names if not it.is_varying],
        containers=[it for it in scope.containers if not it.items[0].is_varying],
        functions=[it for it in scope.functions if not it.is_varying],
        buffers=[it for it in scope.buffers if it.kind != "local"],
    )


def view(scope: Scope, is_varying: bool) -> Scope:
    return scope if is_varying else uniform(scope)


def index(w: Writer, scope: Scope, extent: int, has_zeros_around: bool = False) -> str:
    lane = scope.lane
    if has_zeros_around and w.chance(0.3):
        # A computed index before the start reads zero unless it is a constant, so these never are.
        base = lane or w.pick("n", "m", "ids[b]")
        return w.pick(
            f"{base} - {w.between(1, 5)}", f"{base} + {w.between(1, 9)}", f"-1 - {base}", "-n", base
        )
    if lane and w.chance(0.75):
        if scope.lanes <= extent and w.chance(0.6):
            return w.pick(lane, lane, f"{extent - 1} - {lane}", f"{lane} // 2", f"-1 - {lane}")
        return f"({lane} {w.pick('+', '-', '^', '*')} {w.pick(1, 3, 7, 32, 33, 64, 'n')}) % {extent}"
    name = w.some([it for it in scope.names if not it.is_float])
    if name and w.chance(0.6):
        return f"{name.text} % {extent}"
    return str(w.between(-min(extent, 2), extent - 1))


def element(w: Writer, scope: Scope, buffer: Buffer) -> str:
    return buffer.at(*(index(w, scope, extent, buffer.kind == "tensor") for extent in buffer.shape))


def leaf(w: Writer, scope: Scope, is_float: bool) -> str:
    name = w.some([it for it in scope.names if it.is_float == is_float])
    buffer = w.some([it for it in scope.buffers if it.is_float == is_float])
    container = w.some([it for it in scope.containers if it.items[0].is_float == is_float])
    function = w.some([it for it in scope.functions if it.is_float == is_float])
    if function and w.chance(0.25):
        return f"{function.text}({leaf(w, scope.inner(functions=[]), False)})"
    if container and w.chance(0.2):
        values = container.text + ".values()" * (container.kind == "dict")
        last = f"{container.text}[-1]" if container.kind != "dict" else f"{container.text}.get('late', 5)"
        return w.pick(f"sum({values})", f"max({values})", f"len({container.text})", last)
    if name and w.chance(0.5):
        return name.text
    if buffer and w.chance(0.75):
        return element(w, scope, buffer)
    if is_float:
        return str(w.pick(0.0, 0.5, 1.0, 1.5, 2.0, -0.25, 3))
    return scope.lane if scope.lane and w.chance(0.4) else str(w.between(-2, 7))


def number(w: Writer, scope: Scope, is_float: bool = False, depth: int = 2) -> str:
    if depth == 0 or w.chance(0.3):
        return leaf(w, scope, is_float)
    a = number(w, scope, is_float, depth - 1)
    b = number(w, scope, is_float and w.chance(0.7), depth - 1)
    kind = w.rng.random()
    if kind < 0.45:
        return f"({a} {w.pick('+', '+', '-', '*')} {b})"
    if kind < 0.6:
        return f"({a} {w.pick('//', '%')} {w.pick(2, 3, 4, 7, -3, 1.5 if is_float else 16)})"
    if kind < 0.68:
        return f"{w.pick('min', 'max', 'T.min', 'T.max')}({a}, {b})"
    if kind < 0.78:
        test = condition(w, scope, 0)
        return w.pick(f"({a} if {test} else {b})", f"T.if_then_else({test}, {a}, {b})")
    if kind < 0.86:
        return w.pick(f"({a} or {b})", f"({a} and {b})", f"abs({a})", f"(-{a})", f"T.clamp({a}, -3, 5)")
    if is_float:
        whole = number(w, scope, False, depth - 1)
        return w.pick(
            f"({a} / {w.pick(2, 4.0, 0.5)})", f"({whole} / 4)", f"({whole} * 0.5)", f"T.float32({whole})"
        )
    return w.pick(
        f"({a} {w.pick('&', '|', '^')} {b})",
        f"({a} {w.pick('<<', '>>')} {w.pick('1', '2', f'({b} & 3)')})",
        f"({a} + ({condition(w, scope, 0)}))",
        f"T.int32({leaf(w, scope, True)})",
        f"(({a}) ** 2)",
        f"T.ceildiv({a}, {w.pick(2, 3, 8)})",
    )


def condition(w: Writer, scope: Scope, depth: int = 1) -> str:
    if depth and w.chance(0.25):
        a, b = condition(w, scope, depth - 1), condition(w, scope, depth - 1)
        return w.pick(f"({a} and {b})", f"({a} or {b})", f"(not {a})")
    if scope.lane and w.chance(0.5):
        lane, bound = scope.lane, w.pick(1, 5, 32, 64, scope.lanes // 2, scope.lanes - 1)
        return w.pick(f"{lane} < {bound}", f"{lane} >= {bound}", f"{lane} % 2 == 0", f"{lane} // 32 != 1")
    a = number(w, scope, w.chance(0.2), depth)
    return w.pick(
        f"{a} {w.pick('<', '>', '<=', '>=', '!=')} {w.pick(leaf(w, scope, False), str(w.between(0, 3)))}",
        f"{a} > {w.between(-1, 3)}",
        f"{a} % 2 == {w.between(0, 1)}",
        f"{w.between(-4, 0)} <= {a} < {w.between(1, 6)}",
        f"{a} {w.pick('in', 'not in')} (0, 1, 3)" if w.chance(0.2) else f"{a} % 3 != 0",
    )
