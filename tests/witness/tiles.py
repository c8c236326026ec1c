"""Writes statements on tiles and tensors: parallel loops, stores by threads, copies, fills and atomics."""

import dataclasses

from witness import flow
from witness.expressions import element, number, uniform
from witness.writer import Buffer, Name, Scope, Writer


def allocate(w: Writer, kind: str, shape: tuple[int, ...], dtype: str) -> Buffer:
    if kind == "tensor":
        return w.output(shape, dtype)
    tile = Buffer(w.fresh(kind), kind, shape, dtype)
    w.line(f"{tile.text} = T.alloc_{kind}({shape}, T.{dtype})")
    return tile


def initialise(w: Writer, tile: Buffer) -> None:
    if tile.kind == "tensor":
        return
    if w.chance(0.25):
        w.line(f"T.fill({tile.text}, {w.between(-3, 3)})")
    elif len(tile.shape) == 2:
        w.line(f"T.copy(table[b, {w.between(0, 2)}], {tile.text})")
    else:
        w.line(f"T.copy({'w' if tile.is_float else 'x'}[{w.pick('0', 'b', 'b + 2')}], {tile.text})")


def declare(w: Writer, scope: Scope, shape: tuple[int, ...] | None = None) -> None:
    if scope.depth:
        return
    kind = w.pick("shared", "shared", "shared", "fragment", "fragment", "tensor", "tensor")
    dtype = w.pick("int32", "int32", "int32", "int64", "float32")
    ring = [allocate(w, kind, shape or (w.width,), dtype) for _ in range(1 if shape else w.pick(1, 1, 2))]
    for tile in ring:
        initialise(w, tile)
    if len(ring) > 1 and w.chance(0.4):
        pair = w.fresh("tiles")
        w.line(f"{pair} = [{ring[0].text}, {ring[1].text}]")
        ring = [dataclasses.replace(tile, text=f"{pair}[{n}]") for n, tile in enumerate(ring)]
    elif len(ring) > 1 and kind == "tensor":
        # The kernel's body becomes a function, in which to bind a parameter's name would hide it.
        old, new = w.fresh("old"), w.fresh("new")
        w.line(f"{old}, {new} = {ring[0].text}, {ring[1].text}")
        ring = [dataclasses.replace(tile, text=text) for tile, text in zip(ring, (old, new))]
    scope.buffers += ring
    scope.rings += [ring] if len(ring) > 1 else []


def swap(w: Writer, scope: Scope) -> None:
    ring = w.some(scope.rings)
    if ring and not scope.is_varying:
        w.line(f"{ring[0].text}, {ring[1].text} = {ring[1].text}, {ring[0].text}")


def show_all(w: Writer, scope: Scope) -> None:
    for tile in scope.buffers:
        if tile.kind in ("shared", "fragment"):
            w.line(f"T.copy({tile.text}, {w.output(tile.shape, tile.dtype).whole})")


def declare_local(w: Writer, scope: Scope) -> None:
    if scope.lane is None:
        return
    array, q = allocate(w, "local", (w.between(2, 4),), "int32"), Name(w.fresh("q"))
    with w.block(f"for {q.text} in {w.pick('range', 'T.unroll')}({array.shape[0]})"):
        w.line(f"{array.at(q.text)} = {number(w, scope.inner(names=[*scope.names, q]), depth=1)}")
    scope.buffers.append(array)
    scope.names.append(Name(element(w, scope, array), is_varying=True, is_mutable=True))


def parallel_scope(w: Writer, scope: Scope, extent: int) -> Scope:
    """What an iteration may use. It changes nothing from outside, and no thread's own values reach it."""
    outer = uniform(scope)
    names = [dataclasses.replace(it, is_mutable=False) for it in outer.names]
    inner = outer.inner(names=names, containers=[], procedures=[], rings=[], is_loop_varying=None)
    return inner.inner(
        lane=w.fresh("i"), lanes=extent, is_varying=True, is_parallel=True, depth=scope.depth + 1
    )


def hide(scope: Scope, buffer: Buffer) -> None:
    """Keeps iterations from reading what others write. A closure might read it too."""
    scope.buffers = [it for it in scope.buffers if it != buffer]
    scope.functions = []


def is_plain(name: Name) -> bool:
    """A variable that a parallel loop changes is each thread's own, which Python has no word for."""
    return not name.text.startswith("var_")


def parallel(w: Writer, scope: Scope) -> None:
    if scope.is_varying or scope.depth > 2:
        return
    target = w.some(
        [it for it in scope.buffers if it.is_writable and it.kind != "local" and len(it.shape) == 1]
    )
    inner = parallel_scope(w, scope, w.pick(w.width, w.width, w.width - 1))
    # Only the first of CPython's threads runs the loop, so the others would miss what it does to names.
    if scope.lane is None and w.chance(0.08):
        inner.names += [dataclasses.replace(it, is_varying=True) for it in scope.names[-1:] if is_plain(it)]
    with w.block(f"for {inner.lane} in T.Parallel({w.pick(*[inner.lanes] * 7, f'min(m, {inner.lanes})')})"):
        if target and target.shape[0] >= inner.lanes and w.chance(0.8):
            hide(inner, target)
            place = w.pick(*[inner.lane] * 3, f"{inner.lanes - 1} - {inner.lane}")
            own = Name(target.at(place), target.is_float, is_varying=True, is_mutable=True)
            inner.names.append(own)
            w.statements(inner, w.between(0, 2))
            w.line(f"{own.text} {w.pick('=', '+=')} {flow.value_for(w, inner, own)}")
        else:
            flow.declare(w, inner)
            w.statements(inner, w.between(1, 3))
            flow.show_changes(w, inner, 2)


def parallel_in_two_dimensions(w: Writer, scope: Scope) -> None:
    """Fills a tile from a transposed one, a row and a column, and reduces it."""
    if scope.is_varying or scope.depth > 1:
        return
    rows, columns = w.pick(2, 4, 5, 8), w.pick(3, 8, 16)
    shapes = [(rows, columns), (columns, rows), (rows,), (columns,)]
    target, *sources = (allocate(w, w.pick("shared", "fragment", "fragment"), it, "int32") for it in shapes)
    for tile in sources:
        initialise(w, tile)
    inner, j = parallel_scope(w, scope, rows), w.fresh("j")
    operands = [sources[0].at(j, inner.lane), sources[1].at(inner.lane), sources[2].at(j), j]
    inner.names += [Name(it, is_varying=True) for it in operands]
    with w.block(f"for {inner.lane}, {j} in T.Parallel({rows}, {columns})"):
        w.line(f"{target.at(inner.lane, j)} = {w.pick(*operands)} + {number(w, inner)}")
    reduce(w, scope.inner(buffers=[target]))
    show_all(w, Scope(buffers=[target]))


def stream(w: Writer, scope: Scope) -> None:
    """A pipelined loop that loads a tile in each iteration, from where an index or a carried offset says."""
    tile = w.some([it for it in scope.buffers if it.kind == "shared" and len(it.shape) == 1])
    if tile is None or scope.is_varying or not w.may_nest(scope):
        return
    k, offset = Name(w.fresh("k")), Name(w.fresh("offset"))
    inner = scope.inner(is_loop_varying=False, names=[*scope.names, k, offset])
    sources = [it for it in scope.buffers if it.kind == "tensor" and len(it.shape) == 1]
    start = w.pick(f"{k.text} * {w.pick(1, 4, tile.shape[0])}", offset.text, f"ids[{k.text}]")
    w.line(f"{offset.text} = {w.pick('0', 'b', 'n')}")
    count = flow.trips(w, uniform(scope))
    with w.block(f"for {k.text} in T.Pipelined({count}, num_stages={w.between(2, 3)})"):
        w.statements(inner, w.pick(0, 0, 1))
        w.line(f"T.copy({w.pick(*sources).at(start)}, {tile.text})", f"{offset.text} += {w.pick(1, 4, 'm')}")
        each = parallel_scope(w, inner, tile.shape[0])
        with w.block(f"for {each.lane} in T.Parallel({each.lanes})"):
            flow.show(w, each, Name(element(w, each, tile), tile.is_float))
        w.statements(inner, w.between(0, 2))


def choose_tile(w: Writer, scope: Scope) -> None:
    """Reads one of two tiles, as a loop that alternates between them does."""
    ring, name = w.some(scope.rings), w.some([it for it in uniform(scope).names if not it.is_float])
    if ring and name and not scope.is_varying:
        first, second, tile = (
            ring[0].text,
            ring[1].text,
            dataclasses.replace(ring[0], text=w.fresh("current")),
        )
        forms = [f"{first} if {name.text} % 2 else {second}", f"({first}, {second})[{name.text} % 2]", first]
        w.line(f"{tile.text} = {w.pick(*forms)}")
        w.statements(scope, w.between(0, 1))
        w.line(f"T.copy({tile.whole}, {w.output(tile.shape, tile.dtype).whole})")


def store(w: Writer, scope: Scope) -> None:
    """Each thread stores an element of its own, or all store the same. Another may just have read it."""
    target = w.some([it for it in scope.buffers if it.is_writable and it.kind != "local"])
    if target is None or scope.is_parallel:
        return
    t, count = scope.lane, scope.lanes
    if t and target.shape == (count,) and w.chance(0.85):
        place = target.at(
            w.pick(t, t, f"{count - 1} - {t}", f"({t} + {w.pick(1, 32, 'n')}) % {count}", f"{t} ^ 1")
        )
        w.line(f"{place} {w.pick('=', '=', '+=')} {number(w, scope, target.is_float, w.between(0, 2))}")
    elif t:
        with w.block(f"if {t} == {w.pick(0, 0, count - 1, 'm')}"):
            w.line(f"{element(w, scope, target)} = {number(w, scope, target.is_float, 1)}")
    else:
        w.line(f"{element(w, scope, target)} {w.pick('=', '+=')} {number(w, scope, target.is_float, 1)}")


def shuffle(w: Writer, scope: Scope) -> None:
    if scope.lane is None or scope.is_varying:
        return
    name = Name(w.fresh("other"), w.chance(0.3), is_varying=True, is_mutable=True)
    kind, width = w.pick("xor", "up", "down", "sync"), w.pick("", "", ", width=8", ", width=16")
    w.line(f"{name.text} = T.shfl_{kind}({flow.value_for(w, scope, name, 1)}, {w.pick(1, 2, 4, 'n')}{width})")
    scope.names.append(name)


def synchronise(w: Writer, scope: Scope) -> None:
    if not scope.is_varying:
        w.line("T.sync_threads()")


def bounds(w: Writer, extent: int, has_zeros_around: bool) -> str:
    """A slice along one axis."""
    low, high = sorted(w.between(0, extent) for _ in range(2))
    high, short = max(high, low + 1), w.between(1, max(1, extent // 2))
    a, c = (w.pick("n", "m", "m", "ids[b]", "2 * n", "b + n", f"ids[{w.between(0, 3)}]") for _ in range(2))
    forms = [":", f"{low}:{high}", f"{low}:", f":{high}", f"-{short}:", f":-{short}", f"{low}:-1"]
    if has_zeros_around:
        forms += [f"{a}:", f":{a}", f"-({a}):", f":-({a})", f"{low}:{a}", f"{a}:{c} + {short}", f":{a} - 3"]
        forms += [f"{a}:{a} + {short}", f"{a} - {w.between(1, 4)}:{a} + {short}", f"{a}:{a} + m"]
    elif w.chance(0.4):
        start = f"({a}) % {extent - short + 1}"
        forms = [f"{start}:{start} + {short}", f":{a}", f"{a}:", f"-({a}):"]
    return f"::{w.pick(2, -1)}" if w.chance(0.005) else w.pick(*forms)


def region(w: Writer, buffer: Buffer) -> str:
    if w.chance(0.2 if buffer.kind == "tensor" else 0.5):
        return buffer.whole
    if w.chance(0.15):
        # Only a whole tensor has zeros around it, so a slice of a slice is no window.
        first, second = ([bounds(w, extent, False) for extent in buffer.shape] for _ in range(2))
        return f"{buffer.at(*first)}[{', '.join(second)}]"
    return buffer.at(*(bounds(w, extent, buffer.kind == "tensor") for extent in buffer.shape))


def transfer(w: Writer, scope: Scope) -> None:
    """A copy, a fill or an atomic on regions, which may be of one buffer and overlap."""
    buffers = [it for it in scope.buffers if it.kind != "local"]
    target = w.some([it for it in buffers if it.is_writable])
    if target is None or scope.is_varying:
        return
    if w.chance(0.2):
        value = number(w, uniform(scope), target.is_float, 1)
        w.line(w.pick(*[f"T.fill({region(w, target)}, {value})"] * 3, f"T.clear({region(w, target)})"))
        return
    source = w.pick(target, *[it for it in buffers if len(it.shape) == len(target.shape)])
    sides, buffers = [region(w, source), region(w, target)], [source, target]
    is_atomic = target.kind in ("tensor", "shared") and source != target and w.chance(0.3)
    # An element that is given to an atomic is a number, and not where a region starts.
    n = 1 if is_atomic else w.between(0, 1)
    name = w.some([it for it in uniform(scope).names if not it.is_float])
    starts = ["0", "n", "m - 2", "b + 1", "3", *[f"{name.text} % 4 * 2" if name else "1"] * 3]
    if buffers[n].kind == "tensor" and w.chance(0.3):
        sides[n] = buffers[n].at(*(w.pick(*starts) for _ in target.shape))
    if is_atomic:
        w.line(f"T.atomic_{w.pick('add', 'add', 'max', 'min')}({sides[1]}, {sides[0]})")
    else:
        w.line(f"T.copy({sides[0]}, {sides[1]})")


def reduce(w: Writer, scope: Scope) -> None:
    source = w.some([it for it in scope.buffers if it.kind in ("shared", "fragment")])
    if source is None or scope.is_varying:
        return
    kind, dim = w.pick("sum", "sum", "max", "min"), w.between(0, len(source.shape) - 1)
    if w.chance(0.35):
        w.line(f"T.cum{kind}({source.text}, dim={dim}{w.pick('', ', reverse=True')})")
        return
    shape = source.shape[:dim] + source.shape[dim + 1 :] or (1,)
    out, keeps = allocate(w, w.pick("shared", "fragment"), shape, source.dtype), w.chance(0.3)
    if keeps:
        initialise(w, out)
    part = (
        source.at(bounds(w, source.shape[0], False))
        if len(source.shape) == 1 and w.chance(0.3)
        else source.text
    )
    w.line(f"T.reduce_{kind}({part}, {out.text}, dim={dim}{', clear=False' * keeps})")
    w.line(f"T.copy({out.text}, {w.output(shape, out.dtype).whole})")
    scope.names.append(Name(out.at(0), out.is_float))
