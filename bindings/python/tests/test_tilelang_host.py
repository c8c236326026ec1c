"""The modules, classes and attributes that TileLang's programs import and read."""

import importlib
import inspect
import os
from pathlib import Path

import numpy as np
import pytest
import torch
import wavetile
import wavetile.as_tilelang
import wavetile.language as T

# isort: split
import tilelang
import tvm
from tilelang.backend.target import determine_target
from tvm.tirx import PrimExpr, Var

SECOND_WHEEL = Path(__file__).resolve().parents[2] / "tilelang"
STEP = 1
ROWS = Var("rows", "int32")


@tilelang.jit(out_idx=[1], pass_configs={tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def make_add(width=8, block=8):
    rows = T.dynamic("rows")

    @T.prim_func
    def add(x: T.Tensor((rows, width)), y: T.Tensor((rows, width)), by: T.int32):
        with T.Kernel(rows, T.ceildiv(width, block)) as (row, b):
            for i in T.Parallel(block):
                y[row, b * block + i] = x[row, b * block + i] + by * STEP

    return add


def make_double(block=8):
    @T.prim_func
    def double(x: T.Tensor((16,)), y: T.Tensor((16,))):
        with T.Kernel(16 // block) as b:
            for i in T.Parallel(block):
                y[b * block + i] = 2 * x[b * block + i]

    return double


@T.jit
def first_column(x: T.Tensor((ROWS, 4))):
    y = T.empty((ROWS,))
    with T.Kernel(ROWS) as row:
        y[row] = x[row, 0]
    return y


def test_a_factory_describes_itself():
    from tilelang.jit import JITImpl

    assert isinstance(make_add, JITImpl) and JITImpl[..., int]
    assert list(make_add.signature.parameters) == ["width", "block"]
    assert inspect.signature(make_add.func) == make_add.signature
    assert "def make_add" in make_add.func_source and make_add.func.__code__.co_name == "make_add"
    assert make_add.out_idx == [1] and make_add.pass_configs == {"TL_ENABLE_FAST_MATH": True}
    assert (make_add.mode, first_column.mode) == ("lazy", "eager")
    assert not hasattr(make_add, "jit_impl") and not isinstance(make_add, tvm.tirx.PrimFunc)


def test_get_tir_fixes_arguments_and_captured_values(monkeypatch):
    program = make_add.get_tir(4)
    monkeypatch.setitem(globals(), "STEP", 10)
    assert isinstance(program, tvm.tirx.PrimFunc) and [it.name for it in program.params] == ["x", "y", "by"]
    assert [buffer.shape[1] for buffer in program.buffer_map.values()] == [4, 4]
    assert len({program.script(), make_add.func(4).script(), make_add.get_tir(5).script()}) == 3
    x, y = np.ones((2, 2, 4), np.float32)
    tilelang.compile(program)(x, y, 2)
    assert (y == 3).all()
    renamed = tilelang.JITKernel(program.with_attr("global_symbol", "other"), out_idx=-2)
    assert (renamed(x, 3) == 4).all() and "other_kernel" in renamed.kernel_source
    assert (tilelang.compile(renamed.prim_func, [1])(x, 4) == 5).all()
    with pytest.raises(wavetile.ArgumentError, match="fixed the arguments"):
        program(x, y, 2)
    with pytest.raises(AttributeError, match="no TVM IR"):
        program.body


def test_a_kernel_lists_its_parameters_with_its_results():
    kernel = make_add()
    x, y, by = kernel.params
    assert kernel.out_idx == kernel.adapter.result_idx == [1] and kernel.pass_configs == make_add.pass_configs
    assert by.is_scalar() and by.dtype is T.int32 and y.torch_dtype() is torch.float32
    assert isinstance(x.shape[0], Var) and [*map(str, x.shape)] == ["rows", "8"]
    assert (kernel.adapter(np.zeros((1, 8), np.float32), 2) == 2).all()
    eager = first_column.compile()
    assert eager.out_idx == [1] and [len(param.shape) for param in eager.params] == [2, 1]


def test_a_kernel_gives_its_code(tmp_path):
    amd, nvidia = (tilelang.compile(make_double(), target=tag) for tag in ("amd/mi300x", "nvidia/h100"))
    assert (amd.target.attrs["mcpu"], nvidia.target.attrs["arch"]) == ("gfx942", "sm_90a")
    assert amd.n_regs > 0 and amd.n_spills == 0 and nvidia.n_regs is None
    nvidia.export_ptx(tmp_path / "new/double.ptx")
    assert (tmp_path / "new/double.ptx").read_text() == nvidia.get_kernel_source(kernel_only=True)
    assert tilelang.lower(make_double(), "amd/mi300x").kernel_source == amd.kernel_source
    with pytest.raises(ValueError, match="has no PTX"):
        amd.show_ptx()
    with pytest.raises(NotImplementedError, match="no host code"):
        amd.get_host_source()


def test_par_compile_can_go_on_after_an_error():
    good, bad = make_add.par_compile([(4,), {"width": "wide"}], ignore_error=True)
    assert good.params[0].shape[1] == 4 and bad is None
    with pytest.raises(wavetile.Error):
        make_add.par_compile([{"width": "wide"}])


@pytest.mark.filterwarnings("ignore:there is no GPU")
def test_the_tuners_classes():
    from tilelang.autotuner.tuner import AutoTuneImpl, AutoTuner

    configs, factory = [{"block": 4}, {"block": 8}], tilelang.jit(make_double, out_idx=-1)
    tuned = tilelang.autotune(configs=configs)(factory)
    assert isinstance(tuned, AutoTuneImpl) and not isinstance(tuned.jit_impl, AutoTuneImpl)
    assert tuned.configs == configs and tuned.jit_impl().config == {}
    result = AutoTuner(factory.func, configs).set_compile_args(out_idx=-1)()
    assert result.kernel.get_tuner_result()["config"] == result.config in configs
    assert len(result.kernel.get_profiler()._get_inputs(with_output=True)) == len(result.func.params) == 2


def test_a_name_is_one_object():
    assert all(getattr(T, name) is getattr(T, name) for name in dir(T))
    assert T.GemmWarpPolicy.FullRow is tilelang.tileop.GemmWarpPolicy.FullRow
    assert T.dtype(torch.float32) is T.dtype(float) is tvm.DataType("float32") is tilelang.dtypes.float32
    assert tilelang.Layout is T.Layout and tvm.tirx.exp is T.exp and tilelang.tvm is tvm
    assert importlib.import_module("tilelang.rocm.language") is T
    assert importlib.import_module("tilelang.cuda.language.print").print is T.print
    assert T.dtypes.float16 is T.float16
    assert "Kernel" in T.__all__ and "print" not in T.__all__
    assert tilelang.dtypes._TORCH_DTYPE_TO_STR[torch.bfloat16] == "bfloat16"


def test_tvms_names_can_annotate_a_helper():
    def twice(value: PrimExpr, scale: tvm.tirx.IntImm | None = None) -> PrimExpr:
        return tvm.tirx.const(2, "float32") * value

    @T.jit
    def double(x: T.Tensor((1,))):
        with T.Kernel(1):
            x[0] = twice(x[0]) + determine_target("auto", return_object=True).attrs["thread_warp_size"]

    x = np.ones(1, np.float32)
    double(x)
    assert x[0] == 66


def test_questions_about_a_target():
    from tilelang.contrib import nvcc

    hopper = tvm.target.Target({"kind": "cuda", "arch": "sm_90a"})
    assert tilelang.cuda.target.target_is_hopper(hopper) and nvcc.have_tma(hopper)
    assert not tilelang.rocm.target.target_is_cdna(hopper) and not nvcc.have_fp8("8.6")
    assert tilelang.rocm.target.target_get_warp_size("hip -mcpu=gfx1201") == 32
    with hopper:
        assert determine_target() is hopper and nvcc.get_target_compute_version() == "9.0"
    assert determine_target().kind.name in ("cuda", "hip") and tvm.target.Target.current() is None
    assert tilelang.carver.arch.driver.get_num_sms() > 0


def test_a_factory_asks_about_the_target_that_it_is_compiled_for():
    from tilelang.contrib.nvcc import get_target_compute_version, parse_compute_version
    from tilelang.cuda.target import target_is_hopper
    from tilelang.rocm.target import target_is_cdna

    def factory():
        target = determine_target("auto", return_object=True)
        major, minor = parse_compute_version(get_target_compute_version(target))

        @T.prim_func
        def nothing(
            x: T.Tensor((1 + target_is_hopper(target), 1 + target_is_cdna(target), major, 1 + minor)),
        ):
            with T.Kernel(1):
                x[0, 0, 0, 0] = 0

        return nothing

    for tag, shape in {"nvidia/h100": [2, 1, 9, 1], "amd/mi300x": [1, 2, 9, 5]}.items():
        assert tilelang.jit(factory, target=tag)().params[0].shape == shape


def test_the_settings_are_wavetiles(compiles, tmp_path):
    assert tilelang.env.TILELANG_CACHE_DIR == str(tmp_path / "cache")
    with tilelang.testing.without_kernel_cache():
        tilelang.compile(make_double(2))
    assert compiles() == 0 and tilelang.is_cache_enabled()


def test_regressions_are_run_and_printed(capsys):
    script = (
        "def regression_a(): testing.process_func(lambda n: n, 'a', n=2)\ntesting.regression(verbose=False)"
    )
    exec(script, {"testing": tilelang.testing})
    assert capsys.readouterr().out == "a: 2.0\n"
    assert tilelang.testing.requires_metal()(make_double().__wrapped__).pytestmark[0].args == (True,)


@pytest.mark.parametrize(
    ("module", "name", "advice"),
    [
        ("tvm.tirx.stmt_functor", "post_order_visit", "wavetile.explain"),
        ("tilelang.engine.callback", "register_cuda_postproc_callback", "get_kernel_source"),
        ("tilelang.cuda.intrinsics.macro.mma_macro_generator", "TensorCoreIntrinEmitter", "T.gemm"),
        ("tilelang.carver.template", "MatmulTemplate", "tilelang.autotune"),
    ],
)
def test_what_is_lacking_imports_and_says_why(module, name, advice):
    lacking = getattr(importlib.import_module(module), name)

    class Derived(lacking):
        pass

    assert not isinstance(1, lacking | None)
    for use in (lacking, Derived, lacking.method):
        with pytest.raises(NotImplementedError, match=f"no `{module}.{name}.*{advice}"):
            use()


def test_a_name_that_tilelang_lacks_too_is_missing():
    assert not hasattr(tilelang, "nothing") and not hasattr(tilelang.utils.tensor, "nothing")
    with pytest.raises(ImportError):
        importlib.import_module("tilelang.nothing")


WORKERS = """
import multiprocessing
import tilelang.language as T
import numpy as np

@T.prim_func
def bump(x: T.Tensor((1,))):
    with T.Kernel(1):
        x[0] += 1

def work(value):
    x = np.full(1, value, np.float32)
    bump(x)
    return x.item()

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(work, [1, 2]))
"""


def path(*folders):
    return os.pathsep.join([*map(str, folders), os.environ.get("PYTHONPATH", "")])


def test_the_second_wheel_serves_spawned_workers(python, tmp_path):
    (tmp_path / "script.py").write_text(WORKERS)
    assert python("script.py", PYTHONPATH=path(SECOND_WHEEL)).stdout == "[2.0, 3.0]\n"


def test_an_installed_tilelang_is_never_hidden_silently(python, tmp_path):
    site = tmp_path / "site"
    (site / "tilelang").mkdir(parents=True)
    (site / "tilelang/__init__.py").write_text("__version__ = 'real'")
    ask = "import tilelang; print(tilelang.__version__)"
    for done in (
        python("-c", ask, PYTHONPATH=path(SECOND_WHEEL, site)),
        python("-c", f"import wavetile.as_tilelang; {ask}", PYTHONPATH=path(site)),
    ):
        assert done.stdout == "0.1.16\n" and f"not the TileLang at {site}" in done.stderr
    (site / "tilelang.py").write_text((SECOND_WHEEL / "tilelang.py").read_text())
    assert python("-c", ask, PYTHONPATH=path(site)).stdout == "real\n"
