"""TileLang's and TVM's modules, and what each of their names is in wavetile."""

from types import ModuleType
from typing import Any, NamedTuple

from wavetile import _function, _introspection, _profiler, _symbolic, language
from wavetile._errors import Error
from wavetile._target import Target
from wavetile.as_tilelang import _device, _host, _settings, _targets, _tensors, _testing, _versions
from wavetile.as_tilelang._lacking import (
    BACKEND,
    CARVER,
    DRIVER,
    EMITTER,
    LAYOUT,
    SOURCE,
    STORAGE,
    TIMER,
    TOOLKIT,
    TVM_IR,
)


class Lacks(NamedTuple):
    """A member that wavetile lacks. Under the name `*`, it is every other member and submodule."""

    reason: str
    #: Whether a name that `T` has means the same here.
    is_language: bool = False


def _from(module: ModuleType, names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split()}


def _lacks(reason: str, names: str = "*", is_language: bool = False) -> dict[str, Any]:
    return dict.fromkeys(names.split(), Lacks(reason, is_language))


def _each(package: str, names: str, members: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {f"{package}.{name}": members for name in names.split()}


_IR = _lacks(TVM_IR)
_OPERATIONS = _lacks(TVM_IR, is_language=True)
_MATH = _from(language, "cdiv next_power_of_2")
_CACHE = _from(_settings, "enable_cache disable_cache is_cache_enabled")
_KERNEL = {"JITKernel": _function.Kernel}
_COMPILE = _from(language, "jit lazy_jit") | _from(_host, "compile par_compile") | _KERNEL
_ADAPTERS = dict.fromkeys(
    ("BaseKernelAdapter", "TVMFFIKernelAdapter", "CythonKernelAdapter", "NVRTCKernelAdapter"),
    _introspection.KernelAdapter,
)
_TUNER = _from(language, "autotune") | _from(_host, "AutoTuner")
_CAPTURE = _from(_host, "set_autotune_inputs get_autotune_inputs")
_SUPPLY = _from(_profiler, "TensorSupplyType get_tensor_supply torch_assert_close")
_PARAM = _from(_profiler, "KernelParam")
_KEYS = _from(_host, "PassConfigKey")
_POSTPROC = _lacks(SOURCE, "register_cuda_postproc register_hip_postproc register_c_postproc")
_DETERMINE = _from(_device, "determine_target") | {"Target": Target}
_BUFFERS = """is_global is_shared is_shared_dynamic is_tensor_memory is_fragment is_local array_reduce
    retrieve_stride retrieve_shape retrive_ptr_from_buffer_region is_full_region to_buffer_region
    get_buffer_region_from_load get_prim_func_name side_effect"""
_DRIVER = _from(
    _device,
    """get_cuda_device_properties get_device_name get_num_sms get_shared_memory_per_block
    get_max_dynamic_shared_size_bytes""",
) | _lacks(DRIVER)
_DTYPES = {
    "dtype": language.dtype,
    "get_tvm_dtype": language.dtype,
    "AnyDType": Any,
    "_all_dtypes": [name for name in dir(language) if isinstance(getattr(language, name), language.dtype)],
    **dict.fromkeys(("is_float4", "is_float4_e2m1fn"), lambda value: language.dtype(value).is_float4()),
    **_lacks(TVM_IR, "is_float4_e2m1_unpacked is_f8f6f4_family validate_gemm_ab_dtypes"),
    "__getattr__": _tensors.dtypes_member,
}
_EXPRESSIONS = {"PrimExpr": _symbolic.Symbolic, "Var": _symbolic.Var, "PrimFunc": _function.PrimFunc}

#: The modules that are `T` itself.
DIALECTS = (
    "tilelang.language",
    "tilelang.language.common",
    "tilelang.cuda.language",
    "tilelang.rocm.language",
)

#: A member hides a module of the same name, as `jit` does.
TILELANG: dict[str, dict[str, Any]] = {
    "tilelang": {
        "__version__": _versions.VERSION,
        **_COMPILE,
        **_MATH,
        **_CACHE,
        **_KEYS,
        **_POSTPROC,
        **_from(language, "autotune DataType Layout Fragment make_swizzled_layout"),
        **_from(_host, "lower"),
        **_from(_profiler, "Profiler TensorSupplyType"),
        **_from(_settings, "env set_log_level"),
        **_from(_versions, "deprecated build_date"),
    },
    **_each("tilelang", "analysis autodd errors instrumentation ir libinfo tools _ffi_api _typing", _IR),
    **_each("tilelang", "ascend cpu metal webgpu", _lacks(BACKEND)),
    "tilelang.autotuner": _TUNER | _CAPTURE,
    "tilelang.autotuner.capture": _CAPTURE,
    **_each("tilelang.autotuner", "grouped_compile report", _IR),
    "tilelang.autotuner.param": _from(_host, "AutotuneResult") | _lacks(STORAGE),
    "tilelang.autotuner.tuner": {
        **_TUNER,
        **_CAPTURE,
        **_from(_host, "AutotuneResult"),
        "AutoTuneImpl": _function.TunedFunction,
        "JITImpl": _function.Function,
    },
    "tilelang.backend": _IR,
    "tilelang.backend.target": _DETERMINE | _lacks(BACKEND),
    "tilelang.cache": {"cached": _host.compile} | _lacks(STORAGE),
    "tilelang.carver": _lacks(CARVER),
    "tilelang.carver.arch": _lacks(CARVER),
    "tilelang.carver.arch.driver": _DRIVER,
    "tilelang.carver.arch.driver.cuda_driver": _DRIVER,
    "tilelang.contrib": _lacks(TOOLKIT),
    "tilelang.contrib.nvcc": _targets.NVCC | _lacks(TOOLKIT),
    "tilelang.contrib.rocm": {
        "parse_compute_version": _targets.parse_compute_version,
        "get_rocm_arch": lambda rocm_path=None: _targets.ROCM["target_get_mcpu"]("auto"),
        **_lacks(TOOLKIT),
    },
    **_each("tilelang", "cuda rocm", _IR),
    **_each("tilelang", "intrinsics cuda.intrinsics rocm.intrinsics", _lacks(EMITTER, is_language=True)),
    "tilelang.cuda.intrinsics.sparse_layout": _from(_host, "GROUP_CONFIG get_e_factor") | _lacks(EMITTER),
    **_each(
        "tilelang.cuda.language",
        """atomic cluster copy_op gemm_op intrinsics kernel loop math pdl prefetch print random reduce_op tir
        warpgroup""",
        _OPERATIONS,
    ),
    **_each("tilelang.rocm.language", "gemm_op intrinsics kernel tir", _OPERATIONS),
    "tilelang.cuda.target": _targets.CUDA | _lacks(BACKEND),
    "tilelang.rocm.target": _targets.ROCM | _lacks(BACKEND),
    **_each("tilelang", "dtypes language.dtypes", _DTYPES),
    "tilelang.engine": _from(_host, "lower") | _PARAM | _POSTPROC | _IR,
    "tilelang.engine.callback": _lacks(SOURCE),
    "tilelang.engine.lower": _from(_host, "lower") | _IR,
    "tilelang.engine.param": _PARAM | _from(_host, "CompiledArtifact") | _lacks(STORAGE),
    "tilelang.env": _from(_settings, "env Environment")
    | _CACHE
    | {"__getattr__": lambda name: getattr(_settings.env, name)},
    "tilelang.jit": _COMPILE | {"JITImpl": _function.Function},
    "tilelang.jit.adapter": _ADAPTERS | _lacks(SOURCE),
    **_each("tilelang.jit.adapter", "base tvm_ffi cython cython.adapter nvrtc", _ADAPTERS | _lacks(SOURCE)),
    **_each("tilelang.jit", "abi diagnostics exceptions param", _IR),
    "tilelang.jit.kernel": _KERNEL,
    **_each(
        "tilelang.language",
        """allocate annotations atomic builtin copy_op customize experimental fill_op frame gemm_op kernel
        logical loop math_intrinsics meta overrides proxy reduce_op scan_op symbolics tile_schedule tir utils
        warp_specialize""",
        _OPERATIONS,
    ),
    **_each(
        "tilelang.language",
        "eager eager.builder",
        {"JITFunc": _introspection.JITFunc, "PrimFunc": _function.PrimFunc} | _OPERATIONS,
    ),
    "tilelang.language.fp8": _from(_device, "determine_fp8_type determine_torch_fp8_type"),
    "tilelang.layout": _from(language, "Layout Fragment make_swizzled_layout") | _lacks(LAYOUT, "*", True),
    "tilelang.math": _MATH,
    "tilelang.profiler": _from(_profiler, "Profiler do_bench TensorSupplyType"),
    "tilelang.profiler.bench": _from(_profiler, "do_bench"),
    **_each("tilelang.profiler", "msprof torch_bench wall", _lacks(TIMER)),
    "tilelang.testing": _testing.MEMBERS,
    "tilelang.testing.ir": _IR,
    "tilelang.testing.perf_regression": _from(_testing, "process_func regression"),
    "tilelang.tileop": _OPERATIONS,
    **_each(
        "tilelang",
        "transform transform.simplify",
        _KEYS | _from(_host, "simplify_prim_func apply_simplify") | _IR,
    ),
    "tilelang.transform.pass_config": _KEYS,
    "tilelang.utils": _SUPPLY | _from(_versions, "deprecated build_date") | _lacks(TVM_IR, _BUFFERS),
    "tilelang.utils.deprecated": _from(_versions, "deprecated deprecated_warning"),
    "tilelang.utils.device": _from(
        _device, "get_current_device get_max_dynamic_shared_memory device_synchronize get_available_cpu_count"
    )
    | {"__getattr__": _device.flag},
    **_each("tilelang.utils", "language pass_diff pass_diff_hook", _IR),
    # Earlier releases kept all the questions about a target here.
    "tilelang.utils.target": _DETERMINE | _targets.CUDA | _targets.ROCM,
    "tilelang.utils.tensor": _SUPPLY | _from(_tensors, "is_float8_dtype fp8_remove_negative_zeros_"),
    "tilelang.utils.version": _from(_versions, "build_date"),
}

#: TileLang brings its own TVM, of which programs use the types, the targets and the arithmetic.
TVM: dict[str, dict[str, Any]] = {
    "tvm": _from(language, "DataType") | {"TVMError": Error} | _IR,
    "tvm.error": dict.fromkeys(("TVMError", "InternalError", "DiagnosticError"), Error),
    "tvm.ir": {"PrimExpr": _symbolic.Symbolic} | _IR,
    "tvm.runtime": _from(language, "DataType") | _IR,
    "tvm.script": _IR,
    "tvm.target": {"Target": Target} | _IR,
    "tvm.te": {"var": _symbolic.Var} | _IR,
    "tvm.testing": _testing.MEMBERS | _IR,
    **_each("tvm", "tir tir.expr tirx tirx.expr script.tir script.tirx", _EXPRESSIONS | _OPERATIONS),
}
