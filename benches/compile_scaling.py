"""Shows how the compiler's time and memory grow with the length of a kernel.

    python benches/compile_scaling.py [--wavetile PROGRAM] [--target TAG] [--lengths 1 10 ...]

A layer is a pipelined GEMM, a softmax of its rows and a store, which is about the length of a usual
kernel. Each longer kernel is more layers, with tensors and tiles of their own.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SCRIPT = """
import wavetile.language as T

@T.jit
def layers(x, w, count):
    M = T.dynamic("M")
    x: T.Tensor((M, 512), T.float16)
    w: T.Tensor((100, 64, 512), T.float16)
    results = [T.empty((M, 64), T.float16) for _ in range(count)]
    with T.Kernel(T.ceildiv(M, 128), threads=256) as block:
        for n, y in enumerate(results):
            xs, ws = T.alloc_shared((128, 64), T.float16), T.alloc_shared((64, 64), T.float16)
            acc = T.alloc_fragment((128, 64), T.float32)
            top, total = T.alloc_fragment((128,), T.float32), T.alloc_fragment((128,), T.float32)
            T.clear(acc)
            for k in T.Pipelined(8, num_stages=2):
                T.copy(x[block * 128, k * 64], xs)
                T.copy(w[n, 0, k * 64], ws)
                T.gemm(xs, ws, acc, transpose_B=True)
            T.reduce_max(acc, top)
            for i, j in T.Parallel(128, 64):
                acc[i, j] = T.exp(acc[i, j] - top[i])
            T.reduce_sum(acc, total)
            for i, j in T.Parallel(128, 64):
                y[block * 128 + i, j] = acc[i, j] / total[i]
    return results
"""


def measure(command: list[str]) -> tuple[float, float]:
    """The least processor time in seconds, and peak memory in MiB, of three runs."""
    runs = []
    for _ in range(3):
        process = subprocess.Popen(
            command, env=os.environ | {"WAVETILE_NO_CACHE": "1"}, stderr=subprocess.PIPE
        )
        assert process.stderr
        complaint = process.stderr.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(complaint)
        runs.append((usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024))
    return min(time for time, _ in runs), min(memory for _, memory in runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--wavetile", default=str(ROOT / "target/release/wavetile"))
    parser.add_argument("--target", default="amd/mi300x")
    parser.add_argument("--lengths", type=int, nargs="+", default=[1, 3, 10])
    options = parser.parse_args()
    print("layers  seconds  for each  peak MiB")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "layers.py").write_text(SCRIPT)
        for count in options.lengths:
            arguments = [
                f"{folder}/layers.py",
                f"-Dcount={count}",
                "-t",
                options.target,
                "-o",
                f"{folder}/out",
            ]
            time, memory = measure([options.wavetile, "compile", *arguments])
            print(f"{count:6}  {time:7.2f}  {time / count:8.2f}  {memory:8.0f}", flush=True)


if __name__ == "__main__":
    main()
