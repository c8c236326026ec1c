"""`import tilelang`, and TileLang's own examples, from the folder that WAVETILE_TILELANG_EXAMPLES names."""

import os
from pathlib import Path

import pytest

SCRIPT = """
import wavetile.as_tilelang
import tilelang
import tilelang.language as T
import tilelang.testing
import torch
from tilelang.autotuner import *
from tilelang.profiler import do_bench

def add(N, block=64, dtype="float16"):
    @T.prim_func
    def main(A: T.Tensor((N,), dtype), B: T.Tensor[(N,), dtype], C: T.Tensor((N,), dtype)):
        with T.Kernel(tilelang.cdiv(N, block), threads=64) as b:
            for i in T.Parallel(block):
                C[b * block + i] = A[b * block + i] + B[b * block + i]
    return main

kernel = tilelang.compile(add(100, dtype=torch.float32), out_idx=-1, target="cuda", verbose=True)
assert isinstance(kernel, tilelang.JITKernel) and "main_kernel" in kernel.get_kernel_source()
profiler = kernel.get_profiler(tilelang.TensorSupplyType.Randn)
profiler.assert_allclose(torch.add, atol=0, rtol=0, max_mismatched_ratio=0)
try:
    profiler.assert_allclose(torch.sub)
except AssertionError as error:
    print(error)
assert profiler.do_bench() > 0 and len(do_bench(profiler.run_once, quantiles=[0.2, 0.8])) == 2

configs = [{"block": 64}, {"block": 256}]
options = {"out_idx": [2], "pass_configs": {tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True}}
best = autotune(configs=configs, warmup=1)(tilelang.jit(**options)(add))(1000)
assert best.config in configs and best.latency > 0
tuner = AutoTuner.from_kernel(lambda block: add(1000, block), configs).set_compile_args(out_idx=[2])
assert tuner.set_profile_args(ref_prog=torch.add).run().config in configs
"""


def test_the_host_interface(python, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    assert "of 100 elements differ" in python("script.py").stdout


@pytest.mark.parametrize(
    ("example", "printed"),
    [
        ("quickstart.py", "Kernel output matches PyTorch reference"),
        ("flash_attention/example_mha_fwd_bshd.py", "All checks pass"),
        ("flash_attention/example_mha_fwd_bshd.py --tune --batch 1", "Best config"),
        ("flash_attention/example_mha_fwd_bhsd.py", "All checks pass"),
        ("flash_attention/example_mha_fwd_varlen.py", "All checks pass"),
        ("flash_attention/example_mha_bwd_bshd.py", "tilelang:"),
        ("flash_attention/example_gqa_fwd_bshd.py", "All checks pass"),
        ("flash_attention/example_gqa_bwd.py", "All checks pass"),
        ("fusedmoe/example_fusedmoe_tilelang.py", "Tilelang and Torch match"),
    ],
)
def test_an_example_runs_whole(example, printed, gpu, python):
    if "WAVETILE_TILELANG_EXAMPLES" not in os.environ:
        pytest.skip("needs WAVETILE_TILELANG_EXAMPLES")
    script, *arguments = example.split()
    done = python(
        "-m", "wavetile.as_tilelang", Path(os.environ["WAVETILE_TILELANG_EXAMPLES"], script), *arguments
    )
    print(done.stdout[-400:])
    assert printed in done.stdout
