"""Times the way from a script to a loaded kernel, with every cache off, beside Triton's for a like kernel.

wavetile's time includes starting its command. Triton's leaves out its first kernel, which is slower.
"""

import argparse
import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
RUNS = 3


def seconds(run: Callable[[], Any]) -> float:
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main(folder: str) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wavetile", default="wavetile", help="the compiler")
    wavetile = parser.parse_args().wavetile
    os.environ.update(
        CUDA_CACHE_DISABLE="1", WAVETILE_NO_CACHE="1", TRITON_ALWAYS_COMPILE="1", TRITON_CACHE_DIR=folder
    )
    sys.path.append(str(HERE.parent / "peers"))
    import torch
    import triton_kernels as peers
    from bundle import driver

    def ours(function: str, *defines: str) -> None:
        path = f"{folder}/kernel.wtb"
        script = f"{HERE}/kernels.py:{function}"
        command = [
            wavetile,
            "compile",
            script,
            "-t",
            "nvidia/h100",
            *(f"-D{word}" for word in defines),
            "-o",
            path,
        ]
        subprocess.run(command, check=True, capture_output=True)
        with zipfile.ZipFile(path) as bundle:
            driver("cuModuleLoadData", ctypes.byref(ctypes.c_void_p()), bundle.read("sm_90a.ptx"))

    def theirs(kernel: Any, *arguments: Any, **options: Any) -> None:
        kernel.device_caches.clear()
        kernel.warmup(*arguments, grid=(1,), **options)._init_handles()

    x, n = torch.empty(16, dtype=torch.float16, device="cuda"), 4096
    theirs(peers.vector_add, x, x, x, n, 256)
    pairs = {
        "GEMM": (
            lambda: ours("gemm", "M=4096", "N=4096", "K=4096"),
            lambda: theirs(peers.gemm, x, x, x, n, n, n, n, 128, 256, 64, True, num_warps=8),
        ),
        "causal attention": (
            lambda: ours("attention", "H=128", "S=4096", "D=128", "causal=True"),
            lambda: theirs(peers.attention, x, x, x, x, n, 0.1, 128, 128, 128, num_warps=8),
        ),
        "softmax": (
            lambda: ours("softmax", "M=65536", "N=4096"),
            lambda: theirs(peers.softmax, x, x, n, n, num_warps=8),
        ),
    }
    print("| kernel | wavetile, s | Triton, s |\n|---|---|---|")
    for name, (a, b) in pairs.items():
        print(f"| {name} | {seconds(a):.2f} | {seconds(b):.2f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
