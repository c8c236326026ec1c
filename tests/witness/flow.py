"""Writes Python's own statements: names, containers, closures, conditions and loops."""

import dataclasses

from witness.expressions import condition, number, view
from witness.writer import Container, Name, Scope, Writer


def new_name(w: Writer, scope: Scope, *stems: str) -> Name:
    is_varying = scope.is_varying or (scope.lane is not None and w.chance(0.7))
    return Name(w.fresh(*stems), w.chance(0.25), is_varying, is_mutable=True)


def value_for(w: Writer, scope: Scope, name: Name, depth: int = 2) -> str:
    return number(w, view(scope, name.is_varying), name.is_float, depth)


def first_value(w: Writer, scope: Scope, name: Name) -> str:
    if w.chance(0.5):
        return w.pick(
            "0", "0", "1", "-1", "0.0" if name.is_float else "False", "0.5" if name.is_float else "7"
        )
    return value_for(w, scope, name, 1)


def declare(w: Writer, scope: Scope) -> None:
    name = new_name(w, scope, "total", "count", "best", "offset", "value")
    value = first_value(w, scope, name)
    if w.chance(0.2):
        value = f"T.alloc_var(T.{'float32' if name.is_float else w.pick('int32', 'int64')}, init={value})"
        name = dataclasses.replace(name, text="var_" + name.text)
    w.line(f"{name.text} = {value}")
    scope.names.append(name)


def declare_container(w: Writer, scope: Scope) -> None:
    name, kind = new_name(w, scope, "state", "terms"), w.pick("list", "list", "dict", "tuple")
    keys = ["'low'", "'high'"] if kind == "dict" else ["0", "1", "2"][: w.between(2, 3)]
    values = [first_value(w, scope, name) for _ in keys]
    if kind == "dict":
        text = "{" + ", ".join(f"{key}: {value}" for key, value in zip(keys, values)) + "}"
    elif kind == "list":
        built = [f"[{values[0]}] * {len(keys)}", f"[{values[0]} + q for q in range({len(keys)})]"]
        text = w.pick(f"[{', '.join(values)}]", *built)
    else:
        text = f"({', '.join(values)})"
    w.line(f"{name.text} = {text}")
    # Through a second name for one container, a change is seen by both.
    aliases = [name.text] + [w.fresh("same")] * (kind != "tuple" and w.chance(0.25))
    for alias in aliases:
        items = [
            dataclasses.replace(name, text=f"{alias}[{key}]", is_mutable=kind != "tuple") for key in keys
        ]
        scope.containers.append(Container(alias, kind, tuple(items)))
        scope.names += items
    if len(aliases) > 1:
        w.line(f"{aliases[1]} = {name.text}")


def change(w: Writer, scope: Scope) -> None:
    names = [it for it in scope.names if scope.may_change(it)]
    name = w.some(names)
    if name is None:
        return
    text, value = name.text, value_for(w, scope, name, w.between(0, 2))
    other = w.some([it for it in names if (it.is_float, it.is_varying) == (name.is_float, name.is_varying)])
    if other and other != name and w.chance(0.2):
        w.line(f"{text}, {other.text} = {other.text}, {w.pick(text, f'{text} + {other.text}', value)}")
    elif "var_" in text and w.chance(0.3):
        macro = w.fresh("step")
        w.definitions.append(
            f"\n@T.macro\ndef {macro}(target: T.Ref, by):\n    target += by\n    target -= 2 * by\n"
        )
        w.line(f"{macro}({text}, {w.pick(value, text)})")
    else:
        scaled = (
            w.pick("*= 0.5", "/= 2", "*= 2")
            if name.is_float
            else w.pick("//= 2", "*= 3", "*= 1000", "^= 1", "<<= 1")
        )
        forms = [f"+= {value}"] * 3 + [f"-= {value}", f"= {value}", f"= {text} * 2 + {value}", "+= 1", scaled]
        w.line(f"{text} {w.pick(*forms, f'= max({text}, {value})', f'= {w.between(0, 5)}')}")


def change_container(w: Writer, scope: Scope) -> None:
    container = w.some([it for it in scope.containers if it.items[0].is_varying or not scope.is_varying])
    if container is None:
        return
    text, item = container.text, container.items[0]
    value = value_for(w, scope, item, 1)
    if container.kind == "tuple":
        w.line(f"{text} = ({', '.join(it.text for it in container.items[1:])}, {item.text} + {value})")
    elif container.kind == "dict":
        w.line(w.pick(f"{text}['late'] = {value}", f"{text}.update(low={value})"))
    else:
        forms = [f"{text}.append({value})", f"{text}.reverse()", f"{text}.append({text}.pop(0) + {value})"]
        w.line(w.pick(*forms, f"{text}[-1] += {value}"))


def show(w: Writer, scope: Scope, value: Name) -> None:
    """Stores a number in a tensor of its own. Adding to that shows every iteration, and not only the last."""
    is_each = scope.is_varying or value.is_varying
    dtype = w.pick("float32", "float64") if value.is_float else w.pick("int32", "int64")
    output = w.output((scope.lanes if is_each else 1,), dtype)
    w.line(
        f"{output.at(scope.lane if is_each else 0)} {w.pick('=', '+=') if scope.depth else '='} {value.text}"
    )


def observe(w: Writer, scope: Scope) -> None:
    name = new_name(w, scope, "")
    show(w, scope, dataclasses.replace(name, text=value_for(w, scope, name)))


def show_changes(w: Writer, scope: Scope, most: int) -> None:
    names = [it for it in scope.names if it.is_mutable]
    for container in scope.containers:
        values = container.text + ".values()" * (container.kind == "dict")
        names.append(
            dataclasses.replace(container.items[0], text=f"sum({values}) + {container.items[0].text}")
        )
    for name in w.rng.sample(names, min(most, len(names))):
        show(w, scope, name)


def body(w: Writer, scope: Scope, inner: Scope, leaks: float = 0) -> None:
    """Writes a block's statements. Its names may be used after it, as Python allows."""
    w.statements(inner, w.between(1, 3))
    scope.names += [it for it in inner.names if it not in scope.names and w.chance(leaks)]


def branch(w: Writer, scope: Scope) -> None:
    if not w.may_nest(scope):
        return
    is_varying = scope.is_varying or (scope.lane is not None and w.chance(0.7))
    headers = [
        f"{word} {condition(w, view(scope, is_varying))}" for word in ["if", "elif"][: w.pick(1, 1, 2)]
    ]
    has_else = w.chance(0.5)
    # A name that every side binds, and nothing before them.
    result = new_name(w, scope.inner(is_varying=is_varying), "chosen") if has_else and w.chance(0.5) else None
    for header in headers + ["else"] * has_else:
        with w.block(header):
            inner = scope.inner(is_varying=is_varying)
            body(w, scope, inner)
            if result:
                w.line(f"{result.text} = {first_value(w, inner, result)}")
    scope.names += [result] if result else []


def leave(w: Writer, scope: Scope) -> None:
    if scope.is_loop_varying is not None and (scope.is_loop_varying or not scope.is_varying):
        with w.block(f"if {condition(w, view(scope, scope.is_loop_varying))}"):
            if w.chance(0.4):
                change(w, scope.inner(is_varying=scope.is_loop_varying))
            w.line(w.pick("break", "continue"))


def trips(w: Writer, scope: Scope) -> str:
    if w.chance(0.5):
        return str(w.pick(0, 1, 2, 2, 3, 3, 4))
    return w.pick("n", "n", "m % 3", "n - 1", "b + 1", f"{number(w, scope, depth=1)} % {w.between(2, 4)}")


def loop_scope(w: Writer, scope: Scope) -> Scope:
    is_varying = scope.is_varying or (scope.lane is not None and w.chance(0.35))
    return scope.inner(is_varying=is_varying, is_loop_varying=is_varying)


def for_loop(w: Writer, scope: Scope) -> None:
    if not w.may_nest(scope):
        return
    inner = loop_scope(w, scope)
    k, count = Name(w.fresh("k"), is_varying=inner.is_varying), trips(w, view(scope, inner.is_varying))
    names, source = k.text, f"{w.pick('range', 'range', 'T.serial', 'T.unroll')}({count})"
    if w.chance(0.4):
        source = w.pick(
            f"range(1, {count})",
            f"range({count}, 0, -1)",
            f"range({count} - 1, 5, {w.pick('2', '3', 'm + 2')})",
            f"T.Pipelined({count}, num_stages={w.between(1, 3)})" if not inner.is_varying else source,
            f"({w.between(0, 3)}, {w.between(-2, 9)})",
            f"reversed(range({w.between(1, 3)}))",
        )
    elif w.chance(0.15):
        second = Name(w.fresh("j"), is_varying=inner.is_varying)
        names += ", " + second.text
        source = w.pick(f"T.grid(2, {count})", "enumerate([4, 1, 3])", "zip((1, 2), [n, m])")
        inner.names.append(second)
    inner.names.append(k)
    is_sure_to_run = count.isdigit() and int(count) > 1
    if not is_sure_to_run and w.chance(0.15):
        w.line(f"{k.text} = -1")
        scope.names.append(k)
    if not source.startswith(("range", "T.")) and w.chance(0.9):
        # A loop over a tuple is written out, and refuses a `break` that depends on data.
        inner.is_loop_varying = None
    with w.block(f"for {names} in {source}"):
        body(w, scope, inner, 0.25 if is_sure_to_run else 0.02)
    if w.chance(0.01):
        with w.block("else"):
            change(w, scope.inner(is_varying=inner.is_varying))


def while_loop(w: Writer, scope: Scope) -> None:
    if not w.may_nest(scope):
        return
    inner = loop_scope(w, scope)
    k, seen = Name(w.fresh("left", "step"), is_varying=inner.is_varying), view(scope, inner.is_varying)
    start, test, step = w.pick(
        ("0", f"{k.text} < {w.pick('n', '3', 'm % 4')}", "+= 1"),
        (trips(w, seen), f"{k.text} > 0", "-= 1"),
        (w.pick("8", "m + 1"), k.text, w.pick("//= 2", ">>= 1")),
        ("1", f"{k.text} < 9 and {condition(w, seen)}", "*= 2"),
    )
    w.line(f"{k.text} = {start}")
    scope.names.append(k)
    inner.names.append(k)
    is_endless, steps_last = w.chance(0.2), w.chance(0.4)
    with w.block(f"while {'True' if is_endless else test}"):
        if is_endless:
            w.line(f"if not ({test}):", "    break")
        if steps_last:
            # A `continue` would skip the step.
            inner.is_loop_varying = None
        else:
            w.line(f"{k.text} {step}")
        body(w, scope, inner)
        if steps_last:
            w.line(f"{k.text} {step}")


def define_function(w: Writer, scope: Scope) -> None:
    """A closure that gives a number. It sees the names around it as they are when it is called."""
    function = new_name(w, scope, "f")
    argument = Name(w.fresh("a"), is_varying=function.is_varying)
    inner = view(scope, function.is_varying).inner()
    inner.names.append(argument)
    a, b = (number(w, inner, function.is_float) for _ in range(2))
    if w.chance(0.4):
        w.line(f"{function.text} = lambda {argument.text}: {a}")
    else:
        with w.block(f"def {function.text}({argument.text})"):
            if w.chance(0.3):
                w.line(f"if {condition(w, inner)}:", f"    return {b}")
            elif w.chance(0.5):
                w.line(f"for q in range({trips(w, inner)}):", f"    {argument.text} += q + 1")
            w.line(f"return {a}")
    scope.functions.append(function)


def define_procedure(w: Writer, scope: Scope) -> None:
    """A closure or a macro that changes what is around it."""
    if not w.may_nest(scope):
        return
    procedure = new_name(w, scope, "update")
    argument = Name(w.fresh("a"), is_varying=procedure.is_varying, is_mutable=True)
    inner = scope.inner(is_varying=procedure.is_varying, is_loop_varying=None, rings=[])
    inner.containers = [it for it in scope.containers if it.kind != "tuple"]
    outer = [it.text for it in scope.names if it.text.isidentifier() and inner.may_change(it)]
    inner.names.append(argument)
    if w.chance(0.4):
        w.line("@T.macro")
    with w.block(f"def {procedure.text}({argument.text})"):
        if outer:
            w.line(f"nonlocal {', '.join(outer)}")
        if w.chance(0.04):
            w.line(f"if {condition(w, view(inner, inner.is_varying))}:", "    return")
        body(w, scope, inner)
    scope.procedures.append(procedure)
    if w.chance(0.5):
        call_procedure(w, scope)


def call_procedure(w: Writer, scope: Scope) -> None:
    procedure = w.some([it for it in scope.procedures if scope.may_change(it)])
    if procedure:
        w.line(f"{procedure.text}({number(w, view(scope, procedure.is_varying), depth=1)})")
