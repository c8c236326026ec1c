"""Tunes the library's GEMM on a GPU: how long one shape takes, and how good the untimed choice is.

The estimate's constants were fitted on 512×4096×4096, which is not among these shapes.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

# For each N and K, the values of M. They share compiled code, so the first and largest takes longest.
SHAPES = {
    (4096, 14336): [4096, 1500, 300, 100, 24],
    (6144, 2048): [8192, 2000, 640, 200, 64],
    (768, 3072): [16384, 3000, 1000, 384, 32],
    (11008, 1024): [5000, 1200, 450, 128, 8],
}


def tune(m: int, n: int, k: int, benchmarking: int) -> list[dict[str, Any]]:
    """The candidates, best first."""
    defines = [f"-D{each}" for each in (f"N={n}", f"K={k}", "dtype=bfloat16", "transpose_b=True")]
    # Records would take the estimate's place.
    with tempfile.TemporaryDirectory() as folder:
        options = [
            "-i",
            f"M={m}",
            "-k",
            f"global.benchmarking={benchmarking}",
            "--records",
            f"{folder}/none.json",
        ]
        command = [
            sys.executable,
            "-m",
            "wavetile",
            "tune",
            "wavetile.kernels:gemm",
            "--json",
            *defines,
            *options,
        ]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return list(json.loads(done.stdout)["candidates"])


def main(caches: str) -> None:
    os.environ.update(WAVETILE_CACHE_DIR=f"{caches}/wavetile", CUDA_CACHE_PATH=f"{caches}/driver")
    print("| M×N×K | tuning, s | best, µs | untimed choice, µs | ratio |\n|---|---|---|---|---|")
    ratios = []
    for m, n, k in [(m, *sizes) for sizes, rows in SHAPES.items() for m in rows]:
        start = time.perf_counter()
        timed = tune(m, n, k, 1)
        took, chosen = time.perf_counter() - start, tune(m, n, k, 0)[0]["settings"]
        best, own = (
            timed[0]["nanoseconds"],
            next(each["nanoseconds"] for each in timed if each["settings"] == chosen),
        )
        ratios.append(best / own)
        print(
            f"| {m}×{n}×{k} | {took:.1f} | {best / 1e3:.1f} | {own / 1e3:.1f} | {ratios[-1]:.2f} |",
            flush=True,
        )
    print(f"| geometric mean | | | | **{statistics.geometric_mean(ratios):.2f}** |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
