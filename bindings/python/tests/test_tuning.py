"""`@T.autotune`, and captured calls, which the command line takes."""

import json
import signal

import numpy as np
import pytest
import wavetile.language as T
from conftest import ROOT
from safetensors.numpy import save_file
from samples import line_of
from wavetile import kernels


@T.autotune(configs=lambda: [{"block": 64, "by": 2}, {"block": 1024, "by": 2}, {"block": 256, "by": 3}])
@T.jit
def double(x, block, by):
    n = T.dynamic("n")
    x: T.Tensor((n,), T.float32)
    with T.Kernel(T.ceildiv(n, block), threads=64) as b:
        for i in T.Parallel(block):
            x[b * block + i] *= by


def records(tmp_path):
    path = tmp_path / "cache/tuning.json"
    return json.loads(path.read_text())["records"] if path.exists() else []


def test_a_call_tunes_on_copies_once_for_each_power_of_two(compiles, tmp_path):
    def check(n, **given):
        double(x := np.arange(n, dtype=np.float32), **given)
        np.testing.assert_array_equal(x, 2 * np.arange(n))
        return len(records(tmp_path))

    assert [check(100, block=128, by=2), check(1000), check(600), check(2000)] == [0, 3, 3, 6]
    tuning = double.tune(np.ones(1000, np.float32))
    assert (tuning.tried, tuning.best["by"], "emulator" in tuning.basis) == (0, 2, True)
    assert "differ from the first" in tuning.candidates[-1].rejection
    # Its size is not known until it is called.
    double.compile()(x := np.ones(10, np.float32))
    assert (x == 2).all() and len(records(tmp_path)) == 9


def test_the_library_tunes_only_when_it_is_asked(compiles, tmp_path):
    x = np.ones((8, 64), np.float32)
    kernels.softmax(x, rows=2)
    assert not records(tmp_path)
    tuning = kernels.softmax.tune(x, rows=2)
    assert tuning.tried == len(records(tmp_path)) > 1
    assert kernels.softmax.compile(x, rows=2).config == tuning.best
    np.testing.assert_allclose(kernels.softmax(x, rows=2), 1 / 64)


SHIFT = 1.0


def root(value):
    found = T.sqrt(value - SHIFT)  # the first NaN
    return found * 2


@T.autotune(configs=[{"threads": 64}, {"threads": 128}])
@T.jit
def roots(x, by: T.float32, threads):
    x: T.Tensor((T.dynamic("n"),), T.float32)
    y = T.empty(x.shape)
    with T.Kernel(T.ceildiv(x.shape[0], 128), threads=threads) as b:
        for i in T.Parallel(128):
            if b * 128 + i < x.shape[0]:
                y[b * 128 + i] = root(x[b * 128 + i]) * by  # the load
    return y


@pytest.fixture
def command(python):
    return lambda *arguments, **options: python("-m", "wavetile", *arguments, **options)


def test_a_captured_call_is_run_profiled_and_tuned(command, compiles, tmp_path, monkeypatch):
    x = np.arange(300, 0, -1, dtype=np.float32) - 1
    monkeypatch.setenv("WAVETILE_CAPTURE", str(tmp_path / "calls"))
    y = roots(x, 0.5)
    assert "holds NaN, and `--device interpreter`" in command("run", "calls", "-o", "out").stderr
    np.testing.assert_array_equal(np.load(tmp_path / "out/y.npy"), y)
    note = command("run", "calls", "--device", "interpreter").stderr
    assert (
        f"the first NaN is written to `found`\n  --> {__file__}:{line_of('the first NaN')}:" in note
        and "workgroup (2, 0, 0)" in note
    )
    assert "roots" in command("profile", "calls").stdout
    assert len(json.loads(command("tune", "calls", "--json").stdout)["candidates"]) == 2

    x[7] = np.nan
    roots(x, 0.5)
    assert "holds 2 captured calls" in command("run", "calls", status=1).stderr
    note = command("run", "calls/001-roots", "--check", "-i", "by=2").stderr
    assert f"the first NaN is read from `x[7]`\n  --> {__file__}:{line_of('the load')}:" in note


def test_a_capture_names_its_slice_of_the_weights(command, tmp_path, monkeypatch):
    import wavetile

    @T.program
    def rows(weights: T.Params, x: T.Tensor((1,))):
        return weights["w"].astype(T.int32)

    save_file({"w": np.arange(6, dtype=np.float32).reshape(3, 2)}, tmp_path / "model.safetensors")
    monkeypatch.setenv("WAVETILE_CAPTURE", str(tmp_path / "calls"))
    assert rows(
        wavetile.Params(tmp_path, slice=lambda *_: (0, range(1, 2))), np.ones(1, np.float32)
    ).tolist() == [[2, 3]]
    assert "int32 (1, 2) [2, 3]" in command("run", "calls").stdout


@pytest.mark.parametrize("version", [1, 2])
def test_every_release_reads_each_version_of_a_capture(command, tmp_path, version):
    golden = ROOT / f"tests/golden/capture-v{version}"
    assert "y: float32 (3,) [0.0, 1.0, 2.0]" in command("run", golden).stdout
    (tmp_path / "call.json").write_text(
        (golden / "call.json").read_text().replace(f'"version": {version}', '"version": 3')
    )
    assert "version 3, and this wavetile reads" in command("run", ".", status=1).stderr


@pytest.mark.parametrize("fault", ["damaged", "newer", "unwritable"])
def test_a_fault_of_the_caches_records_costs_only_time(compiles, tmp_path, fault):
    path, text = tmp_path / "cache/tuning.json", '{"format":"wavetile-tuning","version":2,"records":[]}'
    (path if fault == "unwritable" else path.parent).mkdir(parents=True)
    if fault != "unwritable":
        path.write_text(text if fault == "newer" else text[:20])
    assert double.tune(np.ones(100, np.float32)).best["by"] == 2
    assert fault != "newer" or path.read_text() == text
    assert fault != "damaged" or len(records(tmp_path)) == 3


def test_an_interrupt_stops_tuning_and_the_next_run_goes_on(compiles, monkeypatch):
    def interrupt(name, done, count):
        if done == 1:
            signal.raise_signal(signal.SIGINT)

    # A process that is started in the background ignores SIGINT.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("wavetile._tuning._show", interrupt)
        double.tune(np.ones(100, np.float32))
    signal.signal(signal.SIGINT, before)
    assert double.tune(np.ones(100, np.float32)).tried == 2
