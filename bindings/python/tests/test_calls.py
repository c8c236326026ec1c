"""Arguments and results, with NumPy's arrays on the emulator."""

import importlib.util
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import wavetile
import wavetile.language as T
from conftest import ROOT
from safetensors.numpy import load_file, save_file
from samples import apply, axpy, chain, line_of
from wavetile import kernels

RNG = np.random.default_rng(1)


def normal(*shape, dtype=np.float32):
    return RNG.standard_normal(shape).astype(dtype)


def load(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_the_readmes_kernel():
    x, w, bias = normal(77, 72, dtype=np.float16), normal(40, 72, dtype=np.float16), normal(40)
    y = load(ROOT / "examples/linear.py").linear(x, bias=bias, w=w, block_m=64)
    assert (type(y), y.dtype, y.flags.writeable) == (np.ndarray, np.float16, True)
    np.testing.assert_allclose(y, x.astype(float) @ w.T + bias, atol=0.02)


def test_scripts_import_and_the_library_runs_from_its_files(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/kernels")
    scripts = [*ROOT.glob("examples/**/*.py"), *ROOT.glob("tests/kernels/*.py"), *ROOT.glob("kernels/*.py")]
    # That one asks for the target's properties, which only the compiler can answer with no GPU.
    modules = {f"{path.parent.name}/{path.stem}": load(path) for path in scripts if path.name != "tiling.py"}
    x = normal(3, 50)
    expected = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    np.testing.assert_allclose(modules["kernels/rows"].softmax(x, threads=64, rows=1), expected, rtol=1e-5)
    np.testing.assert_allclose(modules["kernels/norms"].softmax(x), expected, rtol=1e-5)
    assert "wgmma" in str(
        wavetile.explain(modules["examples/by_hand"].hopper, M=256, N=256, K=64, target="nvidia/h100")
    )


def test_only_what_is_compiled_in_compiles_again(compiles, monkeypatch):
    prepared, prepare = [], axpy._entry
    monkeypatch.setattr(axpy, "_entry", lambda *given: prepared.append(1) or prepare(*given))

    def check(n, a, dtype=np.float32, **options):
        x, y = normal(n, dtype=dtype), normal(n, dtype=dtype)
        expected = y + np.float32(a) * x
        assert axpy(a, x, y, block=320, **options) is None
        np.testing.assert_allclose(y, expected, atol=0.01 if dtype == np.float16 else 1e-6)
        return compiles(), len(prepared)

    assert [check(n, a) for n, a in [(1000, 0.5), (7, 2.0), (0, 1.0), (321, np.float32(3))]] == [(1, 1)] * 4
    assert check(9, 2) == (1, 2)
    assert check(9, 1.5, np.float16) == (2, 3)


def test_sizes_that_are_read_before_the_annotation_are_not_stale(compiles):
    @T.jit
    def count(x):
        rows, columns = x.shape
        x: T.Tensor((T.dynamic("M"), columns), T.float32)
        with T.Kernel(1):
            x[0, 0] = rows

    for rows in (2, 3):
        count(x := normal(rows, 4))
        assert x[0, 0] == rows


def test_a_tensor_with_no_annotation_is_taken_as_it_is():
    @T.jit
    def copy(x):
        y = T.empty(x.shape, x.dtype)
        with T.Kernel(1):
            T.copy(x, y)
        return y

    whole = normal(6, 6)
    for x in (whole, whole.T, whole[::2], whole[1:, 1:], whole.astype(np.int16), whole > 0):
        np.testing.assert_array_equal(copy(x), x, strict=True)


def test_strides_and_alignments_are_found():
    @T.jit
    def negate(x):
        M, N, across, along = T.dynamic("M, N, across, along")
        x: T.StridedTensor((M, N), (across, along), T.float32)
        with T.Kernel(M, T.ceildiv(N, 256), threads=64) as (i, b):
            for j in T.Parallel(256):
                x[i, b * 256 + j] = -x[i, b * 256 + j]

    for part, vector in [(np.s_[:, :8], 4), (np.s_[:, 1:9], 1), (np.s_[:, ::2], 1), (np.s_[1:, 4:11], 4)]:
        whole = normal(3, 16)
        expected = whole.copy()
        expected[part] *= -1
        negate(whole[part])
        np.testing.assert_array_equal(whole, expected)
        assert ("vector of 4" in str(wavetile.explain(negate, whole[part]))) == (vector == 4)
    a, b = (normal(64 * 64 + 1, dtype=np.float16)[1:].reshape(64, 64) for _ in range(2))
    np.testing.assert_allclose(kernels.gemm(a, b), a.astype(float) @ b, atol=0.02)
    assert "cp.async" not in kernels.gemm._bind((a, b), {}, "sm_90a").translate("sm_90a").assembly()


def test_programs_factories_and_defaults():
    x = normal(5, 8)
    half, transposed = chain(x)
    np.testing.assert_allclose(half, (x * 8 + 7)[:, 4:], atol=1e-5)
    np.testing.assert_array_equal(transposed, x.T)

    @T.jit(out_idx=[0, -1])
    def factory(n, dtype="int32"):
        @T.prim_func
        def count(up: T.Tensor((n,), dtype), first: T.int32, down: T.Tensor((n,), dtype)):
            with T.Kernel(1):
                for i in T.Parallel(n):
                    up[i], down[i] = first + i, first - i

        return count

    assert factory(3) is factory(3) and isinstance(factory(3), wavetile.Kernel)
    assert [y.tolist() for y in factory(3, np.int64)(10)] == [[10, 11, 12], [10, 9, 8]]

    @T.jit
    def add(x, bias=None, *, by: T.float32 = 1.5):
        x: T.Tensor((5, 8))
        if bias is not None:
            bias: T.Tensor((8,))
        with T.Kernel(5) as i:
            for j in T.Parallel(8):
                x[i, j] += by + (0 if bias is None else bias[j])
        return x

    y, bias = x.copy(), normal(8)
    assert add(add(add(y), None, by=2), bias) is add.compile(bias=True)(y, bias) is y
    np.testing.assert_allclose(y, x + 6.5 + 2 * bias, atol=1e-5)


def test_four_bit_types_come_in_pairs():
    @T.jit
    def widen(x):
        N = T.const("N")
        x: T.Tensor((N,), T.int4)
        wide, again = T.empty((N,), T.int8), T.empty((N,), T.int4)
        with T.Kernel(1):
            T.copy(x, wide)
            T.copy(x, again)
        return wide, again

    wide, again = widen(wavetile.packed(np.array([0x21, 0x7F], np.uint8), "int4"))
    assert (wide.tolist(), again.tolist()) == ([1, 2, -1, 7], [0x21, 0x7F])


def test_bad_arguments_are_named():
    x, y, frozen, both = normal(8), normal(8), normal(8), normal(12)
    frozen.flags.writeable = False
    for arguments, named, message in [
        ((1.0, x), {}, "needs the argument `y`"),
        ((1.0, x, y, "float32", 64, 0), {}, "there are 6 arguments"),
        ((1.0, x, y), {"x": x}, "`x` is given twice"),
        ((1.0, x, y[:4]), {}, r"`y` must have shape \(n,\) with n = 8"),
        ((1.0, x, y.astype(np.float16)), {}, "`y` must hold float32, but holds float16"),
        ((1.0, x, normal(16)[::2]), {}, "`y` must be contiguous"),
        ((1.0, x, y[::-1]), {}, "`y` cannot be passed: .* negative stride"),
        ((1.0, x, y.astype(complex)), {}, "`y` cannot be passed"),
        ((1.0, x, [1.0] * 8), {}, "`y` must be a tensor"),
        (("one", x, y), {}, "`a` must be a number"),
        ((x, x, y), {}, "`a` must be a number"),
        ((1.0, x, frozen), {}, "`y` is written, but is read-only"),
        ((1.0, both[:8], both[4:]), {}, "`y` is written, but shares memory"),
    ]:
        for _ in range(2):
            with pytest.raises(wavetile.ArgumentError, match=message) as raised:
                axpy(*arguments, **named)
            assert raised.value.filename.endswith("samples.py"), message
    with pytest.raises(wavetile.Error, match="did you mean `block`"):
        axpy(1.0, x, y, blok=64)
    with pytest.raises(wavetile.CompileError, match=r"give it with `N=\.\.\.`"):
        apply.compile(function=T.abs)


def test_a_kernels_failure_names_its_line_and_the_next_call_works():
    @T.jit
    def checked(x: T.Tensor((4,))):
        with T.Kernel(1):
            for i in T.Parallel(4):
                assert x[i] > 0, "not positive"  # the assert
                x[i] = T.log(x[i])

    with pytest.raises(wavetile.DeviceError, match=f"test_calls.py:{line_of('the assert')}"):
        checked(-np.ones(4, np.float32))
    checked(x := np.ones(4, np.float32))
    assert not x.any()


def test_notes_are_logged_once(caplog):
    @T.jit(target="amd/mi300x")
    def deep(x: T.Tensor((128, 1024), T.float16)):
        y = T.empty((128, 128))
        with T.Kernel(1, threads=64):
            tile, total = T.alloc_shared((128, 128), T.float16), T.alloc_fragment((128, 128))
            T.clear(total)
            for k in T.Pipelined(8, num_stages=40):
                T.copy(x[0, k * 128], tile)
                T.gemm(tile, tile, total)
            T.copy(total, y)
        return y

    for _ in range(2):
        deep.compile()
        assert [record.name for record in caplog.records if "rather than registers" in record.message] == [
            "wavetile"
        ]


def test_a_forked_child_has_its_own_emulator(python):
    script = "import os, numpy as np, wavetile.kernels as k; x = np.zeros((9, 8), np.float32)"
    script += "; k.softmax(x, rows=1); child = os.fork(); y = k.softmax(x, rows=1)"
    script += "; child and os.wait(); print(y[8, 0])"
    assert python("-c", script).stdout.split() == ["0.125"] * 2


def test_any_producer_of_dlpack_will_do():
    class Old:
        def __init__(self, array):
            self.array = array

        def __dlpack__(self, stream=None):
            return self.array.__dlpack__()

    x = normal(2, 3)
    y = apply(Old(x), T.abs)
    assert (type(y), y.shape, y.dtype) == (wavetile.Array, (2, 3), "float32")
    np.testing.assert_array_equal(np.from_dlpack(apply(y, lambda value: -value)), -abs(x))


def test_other_threads_run_while_it_compiles(compiles):
    a = normal(200, 328, dtype=np.float16)
    translation = kernels.gemm._bind((a, a.T.copy()), {}).translate()
    is_compiling, ticks = threading.Event(), 0

    def compile():
        is_compiling.set()
        translation.compile()

    thread = threading.Thread(target=compile)
    thread.start()
    is_compiling.wait()
    while thread.is_alive() and not compiles():
        ticks += 1
        time.sleep(0.001)
    thread.join()
    assert ticks > 1


def test_threads_share_a_function():
    def check(n):
        x = np.arange(n * 3, dtype=np.float32).reshape(n, 3)
        return (apply(x, lambda value: value + n % 2) == x + n % 2).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(check, range(1, 17)))


def test_weights_are_loaded_sliced_and_stored(tmp_path):
    w, x = normal(16, 24, dtype=np.float16), normal(3, 16, dtype=np.float16)
    save_file({"w": w}, tmp_path / "model.safetensors")

    @T.program
    def project(x: T.Tensor((T.dynamic("M"), 16), T.float16), weights: T.Params, keep=False):
        y = kernels.gemm(x, weights["w"])
        if keep:
            T.io.store(y, "y")
        return y

    whole = wavetile.Params(tmp_path)
    part = wavetile.Params(tmp_path, slice=lambda name, shape: (1, range(8, shape[1])), budget=1 << 20)
    assert (list(part), part.shape("w"), part.dtype("w")) == (["w"], (16, 16), "float16")
    for weights, columns in [(whole, w), (part, w[:, 8:])] * 2:
        np.testing.assert_allclose(project(x, weights), x.astype(float) @ columns, atol=0.01)
    np.testing.assert_array_equal(part.tensor("w", "cpu"), w[:, 8:])
    assert part.report("cpu")["resident_bytes"] == 16 * 16 * 2
    y = project(x, whole, keep=True, store_in=tmp_path / "kept")
    np.testing.assert_array_equal(load_file(tmp_path / "kept")["y"], y)
    with pytest.raises(wavetile.Error, match="no weight `v`; the nearest is `w`"):
        whole.shape("v")


def test_explain_is_text_and_a_drawing():
    explanation = wavetile.explain(kernels.gemm, M=64, N=64, K=64, target="amd/mi355x")
    assert "on amd/mi355x" in str(explanation) and "mfma" in str(explanation)
    html = explanation._repr_html_()
    assert html.startswith("<div") and "<svg" in html and ":root" not in html and "\nbody" not in html


def test_the_package_is_light_and_has_the_command(python):
    loaded = python("-c", "import sys, wavetile.kernels; print(*sys.modules)").stdout.split()
    assert not {"numpy", "torch"} & set(loaded)
    assert "amd/mi300x" in python("-m", "wavetile", "targets").stdout
    assert "FILE is required" in python("-m", "wavetile", "compile", status=2).stderr


def test_rocms_tensors_take_hip_and_their_frameworks_allocator(python):
    if "WAVETILE_EMULATED_HIP" not in os.environ:
        pytest.skip("needs WAVETILE_EMULATED_HIP")
    python(Path(__file__).with_name("on_rocm.py"), WAVETILE_HIP_LIBRARY=os.environ["WAVETILE_EMULATED_HIP"])
