"""The kernel library: GEMMs, attention, convolutions, norms and the rest. Each is a `wavetile.Function`."""

import ast

from wavetile import _library, _native
from wavetile._function import Function
from wavetile._symbolic import Symbolic

__all__ = _native.library_functions()
__path__: list[str] = []


def __getattr__(name: str) -> Function:
    if name not in __all__:
        raise AttributeError(f"the kernel library has no {name!r}; it has {', '.join(__all__)}")
    imported = _library.definitions("wavetile.kernels.__init__")[name]
    assert isinstance(imported, ast.ImportFrom) and imported.module
    written = _library.definitions(imported.module)[name]
    assert isinstance(written, ast.FunctionDef)
    function = Function(
        Symbolic._named(f"kernels.{name}"), name, f"{imported.module.replace('.', '/')}.py:{written.lineno}"
    )
    function.__module__ = __name__
    function.__doc__ = f"{name}({ast.unparse(written.args)})\n\n{ast.get_docstring(written) or ''}"
    globals()[name] = function
    return function


def __dir__() -> list[str]:
    return __all__
