"""Times the way from a script to a loaded kernel, with every cache off, beside Triton's for a like kernel.

wavetile's time is that of a first call. Triton's leaves out its first kernel, which is slower.
"""

import itertools
import os
import statistics
import sys
import tempfile
import time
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
    os.environ.update(
        CUDA_CACHE_DISABLE="1", WAVETILE_NO_CACHE="1", TRITON_ALWAYS_COMPILE="1", TRITON_CACHE_DIR=folder
    )
    sys.path.append(str(HERE.parent / "peers"))
    import scripts
    import torch
    import triton_kernels as peers

    def ours(name: str, *shapes: tuple[int, ...], **options: Any) -> None:
        tensors = [torch.empty(shape, dtype=torch.bfloat16, device="cuda") for shape in shapes]
        getattr(scripts, name)(*tensors, **options)

    def theirs(kernel: Any, *arguments: Any, **options: Any) -> None:
        kernel.device_caches.clear()
        kernel.warmup(*arguments, grid=(1,), **options)._init_handles()

    x, n = torch.empty(16, dtype=torch.float16, device="cuda"), 4096
    theirs(peers.vector_add, x, x, x, n, 256)
    # A process keeps what it has compiled, so each of our runs has a new size.
    fresh = itertools.count(n, 256)
    pairs = {
        "GEMM": (
            lambda: ours("gemm", (next(fresh), n), (n, n)),
            lambda: theirs(peers.gemm, x, x, x, n, n, n, n, 128, 256, 64, True, num_warps=8),
        ),
        "causal attention": (
            lambda: ours("attention", *[(32, next(fresh), 128)] * 3, causal=True),
            lambda: theirs(peers.attention, x, x, x, x, n, 0.1, 128, 128, 128, num_warps=8),
        ),
        "softmax": (
            lambda: ours("softmax", (next(fresh), n)),
            lambda: theirs(peers.softmax, x, x, n, n, num_warps=8),
        ),
    }
    print("| kernel | wavetile, s | Triton, s |\n|---|---|---|")
    for name, (a, b) in pairs.items():
        print(f"| {name} | {seconds(a):.2f} | {seconds(b):.2f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
