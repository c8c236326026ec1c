"""Puts the modules of `_modules` where `import` finds them."""

import importlib
import importlib.abc
import importlib.util
import logging
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from wavetile import language
from wavetile.as_tilelang._lacking import any_name, lacking
from wavetile.as_tilelang._modules import DIALECTS, TILELANG, TVM, Lacks


class _Submodules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Makes any submodule of a package that has a `*`, when it is imported."""

    def __init__(self) -> None:
        self.packages: dict[str, Lacks] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_ours = name.rpartition(".")[0] in self.packages
        return ModuleSpec(name, self, is_package=True) if is_ours else None

    def exec_module(self, module: ModuleType) -> None:
        self.fill(module, {"*": self.packages[module.__name__.rpartition(".")[0]]})

    def fill(self, module: ModuleType, members: dict[str, Any]) -> None:
        path = module.__name__
        for name, value in members.items():
            if name == "*":
                self.packages[path] = value
                vars(module)["__getattr__"] = any_name(path, value.reason, value.is_language)
            else:
                setattr(
                    module, name, lacking(path, name, value.reason) if isinstance(value, Lacks) else value
                )


def _installed_tilelang() -> str | None:
    """The file of a real TileLang. That is a package, and the `tilelang.py` of our second wheel is not."""
    on_path = [PathFinder.find_spec("tilelang", [folder]) for folder in sys.path]
    editable = [
        finder.find_spec("tilelang", None) for finder in sys.meta_path if hasattr(finder, "find_spec")
    ]
    packages = (spec for spec in on_path + editable if spec and spec.submodule_search_locations)
    return next((spec.origin for spec in packages if spec.origin), None)


def install() -> None:
    if "tilelang" in sys.modules:
        raise ImportError("`import wavetile.as_tilelang` must come before `import tilelang`")
    if hidden := _installed_tilelang():
        logging.getLogger("wavetile").warning(
            "wavetile: in this process `import tilelang` means wavetile, and not the TileLang at %s", hidden
        )
    has_tvm = "tvm" in sys.modules or importlib.util.find_spec("tvm") is not None
    submodules = _Submodules()
    modules = dict.fromkeys(DIALECTS, language)
    for name, members in (TILELANG if has_tvm else TILELANG | TVM).items():
        modules[name] = importlib.util.module_from_spec(ModuleSpec(name, None, is_package=True))
        submodules.fill(modules[name], members)
    for name, module in modules.items():
        parent, _, last = name.rpartition(".")
        # A vendor's dialect is `T` too, and its modules must not hide names such as `T.print`.
        is_of_dialect = parent in DIALECTS and (parent != "tilelang.language" or hasattr(language, last))
        if parent and not is_of_dialect:
            vars(modules[parent]).setdefault(last, module)

    def member(name: str) -> ModuleType:
        if name != "tvm":
            raise AttributeError(f"module 'tilelang' has no attribute {name!r}")
        return importlib.import_module("tvm")

    vars(modules["tilelang"]).update(__getattr__=member, __file__=sys.modules[__package__].__file__)
    sys.modules.update(modules)
    sys.meta_path.append(submodules)
