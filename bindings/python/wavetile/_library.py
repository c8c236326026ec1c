"""The scripts that are built into the compiler, as modules. Python runs none of them."""

import ast
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from wavetile import _native
from wavetile._symbolic import Symbolic


def members(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of the module that stands for a script."""

    def member(name: str) -> Any:
        if name.startswith("__") or name not in definitions(module):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return Symbolic._named(f"{module.removeprefix('wavetile.')}.{name}")

    return member


def text(module: str) -> str | None:
    return _native.library_text(module.replace(".", "/") + ".py")


def definitions(module: str) -> dict[str, ast.AST]:
    """What binds each name at the top of a script."""
    found: dict[str, ast.AST] = {}
    for statement in ast.parse(text(module) or "").body:
        if isinstance(statement, ast.FunctionDef):
            found[statement.name] = statement
        elif isinstance(statement, ast.ImportFrom):
            found |= {alias.asname or alias.name: statement for alias in statement.names}
        else:
            found |= {node.id: statement for node in ast.walk(statement) if isinstance(node, ast.Name)}
    return found


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Finds the scripts of the kernel library."""

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        is_ours = name.startswith("wavetile.kernels.") and text(name)
        return importlib.machinery.ModuleSpec(name, self) if is_ours else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = members(module.__name__)


sys.meta_path.append(_Finder())
