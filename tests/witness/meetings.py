"""Writes updates in which parallel iterations, or threads, meet in one element."""

from witness import tiles
from witness.expressions import condition, number
from witness.writer import Buffer, Name, Scope, Writer


def combined(w: Writer, op: str, place: str, value: str) -> str:
    if op == "sum":
        return w.pick(f"{place} += {value}", f"{place} = {place} + {value}", f"{place} = {value} + {place}")
    return f"{place} = {w.pick('T.', 'T.', 'T.', '')}{op}({w.pick(f'{place}, {value}', f'{value}, {place}')})"


def update(w: Writer, scope: Scope, target: Buffer, op: str, slot: str) -> None:
    if w.chance(0.25):
        name = w.fresh("slot")
        w.line(f"{name} = {slot}")
        slot = name
    place, value, old = target.at(slot), number(w, scope, target.is_float, 1), w.fresh("old")
    lines = [combined(w, op, place, value)]
    if op == "other":
        forms = [
            [f"{place} = ({place} * 3 + {value}) % 101"],
            [f"{place} -= {value}"],
            [f"{place} = {value} - {place}"],
            [f"{old} = {place}", f"{place} = {old} + {value}"],
            [f"{place} += {value}", f"{place} = min({place}, 20)"],
            [f"if {value} > {place}:", f"    {place} = {value}"],
            [f"{place} *= 1 - 2 * ({value} > 0)"],
        ]
        lines = w.pick(*forms, *[[f"{place} {w.pick('^', '|', '&')}= {value}"]] * (not target.is_float))
    elif target.kind != "reducer" and (
        not scope.is_parallel or (target.kind != "fragment" and w.chance(0.25))
    ):
        lines = [f"T.atomic_{op.replace('sum', 'add')}({place}, {value})"]
    if w.chance(0.35):
        header = w.pick(*[f"if {condition(w, scope)}:"] * 2, f"for _ in range({w.pick('2', 'n')}):")
        lines = [header, *("    " + line for line in lines)]
    w.line(*lines)


def slot_of(w: Writer, indices: list[str], slots: int) -> str:
    i, j = w.pick(*indices), w.pick(*indices)
    forms = [
        i,
        i,
        f"{i} // {w.pick(2, 4, 16)}",
        f"ids[{i}]",
        f"ids[{i}]",
        f"({i} + {j})",
        f"({i} + n)",
        f"{i} * 2",
    ]
    return w.pick(str(w.between(0, slots - 1)), *[f"{w.pick(*forms)} % {slots}"] * 5)


def meet(w: Writer, scope: Scope) -> None:
    if scope.is_varying or scope.depth > 1:
        return
    is_by_threads = scope.lane is not None and w.chance(0.7)
    kind = w.pick("reducer", "reducer", "shared", "tensor", "shared" if is_by_threads else "fragment")
    op = w.pick("sum", "sum", "max", "min", *["other"] * 3 * (kind != "reducer" and not is_by_threads))
    extents = w.pick(
        (w.width,), (w.width,), (w.pick(2, 4, 6), w.pick(3, 8, 32)), (w.pick(8, 33), w.pick(2, 4))
    )
    slots, dtype = w.pick(1, 2, 5, 8, *extents), w.pick("int32", "int32", "float32", "int64")
    if kind == "reducer":
        target = Buffer(w.fresh("reducer"), kind, (slots,), dtype)
        w.line(f"{target.text} = T.alloc_reducer(({slots},), T.{dtype}, op='{op}')")
        w.line(f"T.fill({target.text}, {0 if op == 'sum' else w.pick(0, -100, 100)})")
    else:
        target = tiles.allocate(w, kind, (slots,), dtype)
        tiles.initialise(w, target)
    if is_by_threads:
        update(w, scope, target, op, slot_of(w, [str(scope.lane)], slots))
    else:
        inner = tiles.parallel_scope(w, scope, extents[0])
        indices = [str(inner.lane)] + [w.fresh("j") for _ in extents[1:]]
        inner.names += [Name(it, is_varying=True) for it in indices]
        if w.chance(0.4):
            inner.names.append(Name(operand(w, extents).at(*indices), is_varying=True))
        with w.block(f"for {', '.join(indices)} in T.Parallel({', '.join(map(str, extents))})"):
            for _ in range(w.pick(1, 1, 1, 2)):
                plain = [it for it, extent in zip(indices, extents) if extent == slots]
                update(w, inner, target, op, w.pick(slot_of(w, indices, slots), *plain * 2))
    if kind == "reducer":
        w.line(f"T.finalize_reducer({target.text})")
    if kind != "tensor":
        w.line(f"T.copy({target.text}, {w.output((slots,), dtype).whole})")


def operand(w: Writer, extents: tuple[int, ...]) -> Buffer:
    """A fragment for the loop to read, whose layout may decide which thread runs an iteration."""
    tile = tiles.allocate(w, "fragment", extents, "int32")
    if len(extents) == 2 and w.chance(0.6):
        rows, columns = extents
        layouts = ["j, i", "i, j", f"i % 2 * {columns} + j, i // 2"]
        layout = w.pick(*layouts[: 2 + (2 * columns <= w.threads)]) if rows <= w.threads else layouts[0]
        fragment = f"T.Fragment({extents}, forward_fn=lambda i, j: ({layout}))"
        w.line(f"T.annotate_layout({{{tile.text}: {fragment}}})")
    tiles.initialise(w, tile)
    return tile


def partial_sums(w: Writer, scope: Scope) -> None:
    """A variable that a parallel loop changes holds each thread's own result, which an atomic combines."""
    if scope.is_varying or scope.lane is None:
        return
    total, inner = w.fresh("partial"), tiles.parallel_scope(w, scope, w.pick(7, 100, 200))
    w.line(f"{total} = T.alloc_var(T.int32)")
    with w.block(f"for {inner.lane} in T.Parallel({inner.lanes})"):
        w.line(f"{total} += {number(w, inner, depth=1)}")
    w.line(f"T.atomic_add({w.output((1,), 'int32').at(0)}, {total})")
