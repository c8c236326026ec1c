"""Importing this makes `import tilelang` mean wavetile, in this process.

`python -m wavetile.as_tilelang SCRIPT [ARGUMENT]...` does the same for a script that is not to be edited.
"""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from wavetile import _profiler, language
from wavetile._function import Kernel
from wavetile._symbolic import Symbolic
from wavetile.as_tilelang import _device, _host, _testing


def _from(module: ModuleType, names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split()}


def _in_kernels(names: str) -> dict[str, Any]:
    return {name: Symbolic._named(f"language.{name}") for name in names.split()}


def _lacking(names: str) -> dict[str, Any]:
    """Names that a script may import for a path that it does not take."""

    def stand_in(name: str) -> Any:
        def refuse(*args: Any, **kwargs: Any) -> None:
            raise NotImplementedError(f"wavetile has no `{name}`")

        return refuse

    return {name: stand_in(name) for name in names.split()}


_MATH = _from(language, "cdiv next_power_of_2")
_JIT = _from(language, "jit lazy_jit") | _from(_host, "compile par_compile") | {"JITKernel": Kernel}
_TENSORS = _from(_profiler, "TensorSupplyType get_tensor_supply torch_assert_close")
_LAYOUTS = _in_kernels("Layout Fragment make_swizzled_layout")
_CALLBACKS = _lacking("register_cuda_postproc_callback register_hip_postproc_callback")
_TARGET = _in_kernels("determine_target")
_TOP = _from(_host, "PassConfigKey disable_cache enable_cache set_log_level") | _from(
    _profiler, "Profiler TensorSupplyType"
)
#: A package comes before its modules.
_MODULES: dict[str, dict[str, Any]] = {
    "": _TOP | _JIT | _MATH | _LAYOUTS | _from(language, "autotune DataType") | {"__version__": "0.1.16"},
    ".autotuner": _from(language, "autotune") | _from(_host, "AutoTuner set_autotune_inputs"),
    ".backend": {},
    ".backend.target": _TARGET,
    ".carver": {},
    ".carver.arch": _lacking("CUDA CDNA get_arch"),
    ".carver.arch.driver": _from(_device, "get_num_sms"),
    ".carver.roller": {},
    ".carver.roller.rasterization": _lacking("NoRasterization"),
    ".carver.template": _lacking("MatmulTemplate"),
    ".contrib": {},
    ".contrib.nvcc": _from(_device, "get_target_compute_version parse_compute_version"),
    ".cuda": {},
    ".cuda.intrinsics": _in_kernels("make_mma_swizzle_layout"),
    ".engine": {},
    ".engine.callback": _CALLBACKS,
    ".intrinsics": _in_kernels("make_mma_swizzle_layout"),
    ".jit": _JIT,
    ".language.fp8": _from(_device, "determine_fp8_type determine_torch_fp8_type"),
    ".layout": _LAYOUTS,
    ".math": _MATH,
    ".profiler": _from(_profiler, "Profiler do_bench"),
    ".profiler.bench": _from(_profiler, "do_bench"),
    ".testing": {name: getattr(_testing, name) for name in _testing.__all__}
    | _from(_profiler, "torch_assert_close"),
    ".tools": _lacking("Analyzer"),
    ".transform": _from(_host, "PassConfigKey"),
    ".utils": _TENSORS,
    ".utils.device": _from(_device, "get_max_dynamic_shared_memory"),
    ".utils.target": _TARGET,
    ".utils.tensor": _TENSORS,
}


def _add(name: str, members: dict[str, Any]) -> ModuleType:
    module = sys.modules[name] = importlib.util.module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update(members)
    parent, _, last = name.rpartition(".")
    # `tilelang.jit` stays the decorator.
    if parent and sys.modules[parent] is not language:
        vars(sys.modules[parent]).setdefault(last, module)
    return module


if "tilelang" in sys.modules:
    raise ImportError("`import wavetile.as_tilelang` must come before `import tilelang`")
sys.modules["tilelang.language"] = _MODULES[""]["language"] = language
for _name, _members in _MODULES.items():
    _add(f"tilelang{_name}", _members)
# TileLang brings its own TVM, of which kernels use the types and the arithmetic.
if importlib.util.find_spec("tvm") is None:
    vars(sys.modules["tilelang"])["tvm"] = _add("tvm", {"DataType": language.dtype})
    for _name in ("tvm.tir", "tvm.tirx"):
        _add(_name, {"__getattr__": Symbolic._named("language").__getattr__})
