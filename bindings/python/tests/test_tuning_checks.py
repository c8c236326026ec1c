"""No candidate runs where it was not checked, and `@T.autotune`'s options say how it is."""

import numpy as np
import pytest
import torch
import wavetile
import wavetile.language as T
from numpy.testing import assert_array_equal
from wavetile._profiler import TensorSupplyType

pytestmark = pytest.mark.usefixtures("compiles")
BLOCKS = [{"block": 8}, {"block": 1024}]
ROUND = 1 << 17


@T.jit
def by_size(x: T.Tensor((T.dynamic("n"),)), block):
    """Right only where `block` divides the size, as the next one is."""
    with T.Kernel(x.shape[0] // block) as b:
        for i in T.Parallel(block):
            x[b * block + i] *= 2


@T.jit
def by_scalar(x: T.Tensor((ROUND,)), count: T.int32, block):
    with T.Kernel(count // block) as b:
        for i in T.Parallel(block):
            x[b * block + i] *= 2


@pytest.mark.parametrize("way", ["function", "compiled", "scalar", "ref_prog"])
def test_a_choice_at_a_round_size_is_not_trusted_at_a_ragged_one(way):
    options = {"ref_prog": lambda x: x * 2} if way == "ref_prog" else {}
    function = T.autotune(BLOCKS, **options)(by_scalar if way == "scalar" else by_size)
    # Zeros would hide the fault, if they were all that candidates saw.
    x = np.ones(ROUND, np.float32) if options else np.zeros(ROUND, np.float32)
    assert function.tune(*((x, ROUND) if way == "scalar" else (x,))).best == {"block": 1024}
    function = function.compile(x) if way == "compiled" else function
    for count in (ROUND, ROUND - 8):
        for value in (1,) if options else (0, 1):
            x[:] = value
            function(*((x, count) if way == "scalar" else (x[:count],)))
            assert_array_equal(x[:count], 2 * value)


def test_a_capture_does_not_take_its_choice_to_other_sizes(python, tmp_path, monkeypatch):
    monkeypatch.setenv("WAVETILE_CAPTURE", str(tmp_path / "calls"))
    T.autotune(BLOCKS)(by_size)(np.ones(ROUND, np.float32))
    np.save(tmp_path / "ragged.npy", np.ones(ROUND - 8, np.float32))
    python("-m", "wavetile", "compile", "calls", "-t", "gfx942", "-o", "call.wtb")
    for source in ("calls", "call.wtb"):
        python("-m", "wavetile", "run", source, "--device", "emulator", "-i", "x=ragged.npy", "-o", "out")
        assert_array_equal(np.load(tmp_path / "out/x.npy"), 2)


def test_inputs_are_not_varied_against_an_assertion():
    @T.autotune([{"threads": 64}, {"threads": 128}])
    @T.jit
    def once(x: T.Tensor((256,)), threads):
        with T.Kernel(1, threads=threads):
            for i in T.Parallel(256):
                assert x[i] == 0
                x[i] = 1

    once(x := np.zeros(256, np.float32))
    assert_array_equal(x, 1)


def doubler(block=4, error=0.0):
    @T.prim_func
    def kernel(x: T.Tensor((64,)), y: T.Tensor((64,))):
        with T.Kernel(1):
            for i in T.Parallel(64):
                y[i] = x[i] * 2 + error if i < block else 0

    return kernel


def rejections(configs, **options):
    tuning = T.autotune(configs, **options)(T.jit(doubler, out_idx=[-1])).tune()
    return [next(it.rejection for it in tuning.candidates if it.config == config) for config in configs]


def test_candidates_are_checked_against_ref_prog(device):
    configs = [{"block": 4}, {"block": 64}]
    kernel = T.autotune(configs, ref_prog=lambda x: x * 2)(T.jit(doubler, out_idx=[-1]))()
    assert kernel.config == {"block": 64} and (kernel(torch.ones(64, device=device)) == 2).all()
    # What one reference has said is not held against a candidate under another, nor for it.
    first, second = rejections(configs, ref_prog=lambda x: torch.cat([x[:4] * 2, x[4:] * 0]))
    assert first is None and "elements of `y` differ from `ref_prog`'s" in second
    with pytest.raises(wavetile.CompileError, match="none of the 2 candidates is left"):
        rejections(configs, ref_prog=lambda x: x * 3)
    with pytest.raises(ZeroDivisionError):
        rejections(configs, ref_prog=lambda x: 1 / 0)
    with pytest.raises(wavetile.ArgumentError, match="returns 2 values"):
        rejections(configs, ref_prog=lambda x: (x, x))


def test_each_option_of_the_check_counts():
    def passes(**options):
        configs = [{"block": 64}, {"block": 64, "error": 0.005}, {"block": 63}]
        return [reason is None for reason in rejections(configs, supply_type=TensorSupplyType.One, **options)]

    def manual(found, expected):
        assert found[0][0] == expected[0][0]

    def twice(x):
        return x * 2

    assert passes(ref_prog=twice) == [True, True, False]
    assert passes(ref_prog=twice, rtol=1e-3, atol=0) == [True, False, False]
    assert passes(ref_prog=twice, max_mismatched_ratio=0.02) == [True, True, True]
    assert passes(ref_prog=twice, manual_check_prog=manual) == [True, False, True]
    assert passes(ref_prog=lambda x: 1 / 0, skip_check=True) == [True, True, True]
    assert passes(atol=0.1) == [True, True, False]
    assert passes() == [True, False, False]
    with pytest.raises(wavetile.ArgumentError, match="no option `reference`"):
        T.autotune(BLOCKS, reference=twice)


@pytest.mark.parametrize("is_supplied", [True, False])
def test_a_factory_with_integer_inputs_names_its_winner(is_supplied, device):
    x, rows = (
        torch.arange(512.0, device=device).reshape(8, 64),
        torch.tensor([7, 0, 3, 3], device=device).int(),
    )
    configs, shapes = [{"threads": 64}, {"threads": 128}], []

    def supply(params):
        shapes[:] = [param.shape for param in params]
        return [x, rows, 3]

    @T.autotune(configs, supply_prog=supply if is_supplied else None)
    @T.jit(out_idx=[-1])
    def gatherer(threads=64):
        @T.prim_func
        def kernel(x: T.Tensor((8, 64)), rows: T.Tensor((4,), T.int32), count: T.int32, y: T.Tensor((4, 64))):
            with T.Kernel(4, threads=threads) as b:
                for i in T.Parallel(64):
                    y[b, i] = x[rows[b], i] if b < count else 0.0

        return kernel

    kernel = gatherer()
    assert (kernel.config in configs, shapes) == ((True, [[8, 64], [4], []]) if is_supplied else (False, []))
    assert torch.equal(kernel(x, rows, 4), x[rows])
    assert kernel.config in configs
