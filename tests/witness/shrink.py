"""Makes a failing script smaller, by deleting statements and operands for as long as it still fails."""

import ast
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from witness.language import Script
from witness.rewrite import callee


def is_update(node: ast.stmt) -> bool:
    """Whether it stores what it computes from the same place. Without that operand it might be a race."""
    return isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) in ast.unparse(node.value)


def edits(node: ast.AST) -> Iterator[None]:
    """Makes each edit in turn, and undoes it when asked for the next."""
    for field in ("body", "orelse"):
        block: Any = getattr(node, field, None)
        for n in reversed(range(len(block) if isinstance(block, list) else 0)):
            statement = block[n]
            # Without these a script is still Python, but no longer a kernel.
            if (
                isinstance(statement, ast.Import)
                or callee(getattr(statement, "value", node)) == "finalize_reducer"
            ):
                continue
            if len(block) > 1 or field == "orelse":
                setattr(node, field, block[:n] + block[n + 1 :])
                yield
            setattr(node, field, block)
    if isinstance(node, ast.Assign | ast.AugAssign | ast.Return) and node.value and not is_update(node):
        yield from operands(node, "value")
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield from edits(child)


def operands(parent: ast.AST, field: str) -> Iterator[None]:
    """Replaces an operation by an operand. Indices stay, since they keep the script free of races."""
    node = getattr(parent, field)
    if isinstance(node, ast.BinOp):
        for side in ("left", "right"):
            setattr(parent, field, getattr(node, side))
            yield
        setattr(parent, field, node)
        yield from operands(node, "left")
        yield from operands(node, "right")


def without_unused_arguments(script: Script) -> Script:
    tree = ast.parse(script.text)
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    # The first gives the call its device, and the dynamic size.
    arguments = {name: it for n, (name, it) in enumerate(script.arguments.items()) if n == 0 or name in used}
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and node.name == "kernel":
            node.args.args = [it for it in node.args.args if it.arg in arguments]
    return dataclasses.replace(script, text=ast.unparse(tree) + "\n", arguments=arguments)


def shrunk(script: Script, fails: Callable[[Script], bool]) -> Script:
    # An edit that did not help is seldom worth trying again, so each search starts where the last ended.
    start = 0
    while True:
        tree = ast.parse(script.text)
        for n, _ in enumerate(edits(tree)):
            if n >= start and fails(smaller := dataclasses.replace(script, text=ast.unparse(tree) + "\n")):
                script, start = smaller, n
                break
        else:
            if start == 0:
                break
            start = 0
    smaller = without_unused_arguments(script)
    return smaller if fails(smaller) else script
