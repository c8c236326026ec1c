"""Prepares a script's syntax tree for CPython, where the manual goes by how a thing is written.

    with T.Kernel(2) as b:                  def _thread(b):
        v = T.alloc_var(T.int32)                yield (1,)
        v = x[-n]                               v = T.alloc_var(T.int32)
                                                yield (2,)
                                                v.value = x[_Negative(-n)]
                                            T.Kernel(2)(_thread)

Scopes, closures, containers and control flow stay Python's own.
"""

import ast
import itertools
from typing import Any

from witness import arithmetic, lockstep, memory

#: The names that the rewritten text uses.
SUPPORT = {
    "_named": arithmetic.named,
    "_inside": lockstep.inside,
    "_Negative": memory.Negative,
    "_Window": memory.Window,
    "_part": lambda base, key: base.part(key) if isinstance(base, memory.Region) else base[key],
    "_slice": slice,
}


def call(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


def callee(node: ast.AST) -> str:
    """The name of the function that a node calls, without `T.`."""
    function = getattr(node, "func", None)
    return getattr(function, "attr", None) or getattr(function, "id", "")


def without_constant(node: ast.expr) -> ast.expr:
    match node:
        case ast.BinOp(left, ast.Add() | ast.Sub(), ast.Constant()):
            return without_constant(left)
    return node


def is_written_negative(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub):
        return is_written_negative(node.left)
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)


def key_of(node: ast.expr) -> ast.expr:
    if isinstance(node, ast.Tuple):
        return ast.Tuple([key_of(item) for item in node.elts], ast.Load())
    if not isinstance(node, ast.Slice):
        return call("_Negative", node) if is_written_negative(node) else node
    if node.lower and node.upper:
        start, stop = without_constant(node.lower), without_constant(node.upper)
        if ast.dump(start) == ast.dump(stop) and not isinstance(start, ast.Constant | ast.UnaryOp):
            return call("_Window", node.lower, node.upper)
    return call("_slice", *(bound or ast.Constant(None) for bound in (node.lower, node.upper, node.step)))


class Spellings(ast.NodeTransformer):
    """Marks variables, negative indices, windows, and elements that stand for where a region starts."""

    def __init__(self, tree: ast.Module) -> None:
        self._variables: set[str] = set()
        self._references: dict[str, list[bool]] = {}
        for node in ast.walk(tree):
            if isinstance(node, ast.Assign) and callee(node.value) == "alloc_var":
                self._variables.add(ast.unparse(node.targets[0]))
            elif isinstance(node, ast.FunctionDef):
                are_references = [getattr(it.annotation, "attr", "") == "Ref" for it in node.args.args]
                self._references[node.name] = are_references
                self._variables.update(it.arg for it in itertools.compress(node.args.args, are_references))

    def visit_Import(self, node: ast.Import) -> None:
        return None

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self._variables:
            return ast.Attribute(ast.Name(node.id, ast.Load()), "value", node.ctx)
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        if callee(node.value) == "alloc_var":
            node.value = self.visit(node.value)
            return node
        self.generic_visit(node)
        if isinstance(node.targets[0], ast.Name):
            node.value = call("_named", node.value)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        self.generic_visit(node)
        if not isinstance(node.target, ast.Name):
            return node
        return [node, ast.Assign([node.target], call("_named", ast.Name(node.target.id, ast.Load())))]

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        node.slice = key_of(node.slice)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name, given = callee(node), list(node.args)
        self.generic_visit(node)
        for n, is_reference in enumerate(self._references.get(name, [])):
            if is_reference:
                node.args[n] = given[n]
        regions = 2 if name == "copy" else 1 if name.startswith("atomic_") else 0
        for n, argument in enumerate(node.args[:regions]):
            if isinstance(argument, ast.Subscript):
                node.args[n] = call("_part", argument.value, argument.slice)
        return node


def returns_value(node: ast.AST) -> bool:
    """Whether a statement gives its function a result. A function inside it has its own."""
    if isinstance(node, ast.Return):
        return node.value is not None
    return not isinstance(node, ast.FunctionDef) and any(map(returns_value, ast.iter_child_nodes(node)))


class Steps:
    """Makes generators of each kernel's body, and of each function that returns nothing."""

    def __init__(self) -> None:
        self._positions = itertools.count()

    def outside(self, body: list[ast.stmt]) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        for node in body:
            if isinstance(node, ast.With):
                indices = node.items[0].optional_vars
                thread: Any = ast.parse(
                    f"def _thread({ast.unparse(indices).strip('()') if indices else '_'}): 0"
                )
                thread.body[0].body = self._block(node.body, [])
                launch = ast.Call(node.items[0].context_expr, [ast.Name("_thread", ast.Load())], [])
                result += [thread.body[0], ast.Expr(launch)]
                continue
            if isinstance(node, ast.FunctionDef):
                self._function(node)
            result.append(node)
        return result

    def _function(self, node: ast.FunctionDef) -> None:
        if any(isinstance(it, ast.With) for it in node.body):
            node.body = self.outside(node.body)
        elif not any(map(returns_value, node.body)):
            node.body = self._block(node.body, [])

    def _next(self) -> Any:
        return (next(self._positions),)

    def _block(self, body: list[ast.stmt], latches: list[ast.Constant]) -> list[ast.stmt]:
        """`latches` gathers the yields where threads wait for each other before a loop's next iteration."""
        result: list[ast.stmt] = []
        for node in body:
            position = ast.Constant(self._next())
            result += [ast.Expr(ast.Yield(position)), node]
            if isinstance(node, ast.Continue):
                latches.append(position)
            elif isinstance(node, ast.If):
                node.body, node.orelse = self._block(node.body, latches), self._block(node.orelse, latches)
            elif isinstance(node, ast.For | ast.While):
                own = [ast.Constant(None)]
                node.body = [*self._block(node.body, own), ast.Expr(ast.Yield(own[0]))]
                end = self._next()
                for latch in own:
                    latch.value = end
                node.orelse = self._block(node.orelse, latches)
            elif isinstance(node, ast.FunctionDef):
                self._function(node)
            elif isinstance(node, ast.Expr) and isinstance(getattr(node.value, "func", None), ast.Name):
                node.value = ast.YieldFrom(call("_inside", position, node.value))
            elif isinstance(node, ast.Assign) and callee(node.value) == "_named":
                arguments = node.value.args  # type: ignore[attr-defined]
                if callee(arguments[0]).startswith("shfl_"):
                    arguments[0] = ast.YieldFrom(call("_inside", position, arguments[0]))
        return result


def rewritten(text: str) -> ast.Module:
    tree = ast.parse(text)
    tree = Spellings(tree).visit(tree)
    tree.body = Steps().outside(tree.body)
    return ast.fix_missing_locations(tree)
