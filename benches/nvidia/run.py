"""Times wavetile's kernels beside PyTorch's on a GPU, and prints a table.

Every candidate of a problem is checked against float32 on random data, and timed briefly. The fastest is
then timed afresh, in turns with its peers. A time is the median between two events, each run after a write
that empties the L2 cache.
"""

import argparse
import json
import multiprocessing
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
from bundle import Function
from problems import HOPPER, Problem, problems

KERNELS = Path(__file__).with_name("kernels.py")
FLUSH_BYTES = 256 << 20
TOLERANCE = 2e-2
# A kernel that hangs ends its process after this long, and the next problem gets a new one.
PATIENCE_SECONDS = 5


def build(wavetile: str, target: str, candidate: str, path: Path) -> None:
    function, *words = candidate.split()
    defines = [f"-D{word}" for word in words]
    command = [
        wavetile,
        "compile",
        function if ":" in function else f"{KERNELS}:{function}",
        "-t",
        target,
        *defines,
        "-o",
        str(path),
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        print(f"{candidate}: {done.stderr[:300]}", file=sys.stderr)
    # The driver would assemble them one at a time.
    elif target in HOPPER and shutil.which("ptxas"):
        with zipfile.ZipFile(path) as bundle:
            path.with_suffix(".ptx").write_bytes(bundle.read("sm_90a.ptx"))
        subprocess.run(
            ["ptxas", "-arch=sm_90a", path.with_suffix(".ptx"), "-o", path.with_suffix(".cubin")],
            stderr=subprocess.DEVNULL,
        )


def seconds(contenders: list[Callable[[], Any]], turns: int, turn_seconds: float) -> list[float]:
    """Each runs for a whole turn, since the clock follows the power that a kernel draws."""
    flush = torch.empty(FLUSH_BYTES, dtype=torch.uint8, device="cuda")

    def times(run: Callable[[], Any], count: int) -> list[float]:
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
        # This lets the host get ahead, so that no time includes its work.
        torch.cuda._sleep(1_000_000)
        for start, end in events:
            flush.zero_()
            start.record()
            run()
            end.record()
        torch.cuda.synchronize()
        return [start.elapsed_time(end) / 1e3 for start, end in events]

    counts = [max(4, int(turn_seconds / (min(times(run, 2)) + 1e-4))) for run in contenders]
    found: list[list[float]] = [[] for _ in contenders]
    for turn in range(turns):
        for index in range(len(contenders))[:: -1 if turn % 2 else 1]:
            found[index] += times(contenders[index], counts[index])
    return [statistics.median(each) for each in found]


def measure(problem: Problem, paths: dict[str, Path], turn_seconds: float) -> dict[str, Any]:
    signal.alarm(20 * PATIENCE_SECONDS)
    arguments, expected, peers = problem.data()
    for peer in peers.values():
        peer()
    right = {}
    for candidate in (candidate for candidate in problem.candidates if paths[candidate].exists()):
        signal.alarm(PATIENCE_SECONDS)
        function = Function(paths[candidate], arguments)
        gap = function().view(expected.shape).float() - expected
        # The worst row counts, so that one wrong tile among thousands shows.
        error = (gap.norm(dim=-1) / expected.norm(dim=-1)).max().item()
        if error < TOLERANCE:
            right[candidate] = function
        else:
            print(f"WRONG by {error:.1e}: {candidate}", file=sys.stderr)
    signal.alarm(4 * PATIENCE_SECONDS)
    scale = problem.work / {"TFLOP/s": 1e12, "GB/s": 1e9}[problem.unit]
    tried = {
        name: scale / time for name, time in zip(right, seconds(list(right.values()), 2, turn_seconds / 2))
    }
    best = max(tried, key=tried.__getitem__)
    first = right[best].result.clone()
    ours, *theirs = (scale / time for time in seconds([right[best], *peers.values()], 4, turn_seconds))
    if not torch.equal(first, right[best].result):
        raise RuntimeError(f"the result changes from run to run: {best}")
    row = {
        "family": problem.family,
        "name": problem.name,
        "unit": problem.unit,
        "card": torch.cuda.get_device_name(),
    }
    return row | {"wavetile": ours, "peers": dict(zip(peers, theirs)), "best": best, "tried": tried}


def work(chosen: list[Problem], started: Any, paths: dict[str, Path], options: argparse.Namespace) -> None:
    torch.backends.cuda.matmul.allow_tf32 = True
    for problem in chosen[started.value :]:
        started.value += 1
        row = measure(problem, paths, options.turn / 1e3)
        peers = "; ".join(
            f"{name} {rate:.0f} | {row['wavetile'] / rate:.2f}" for name, rate in row["peers"].items()
        )
        print(
            f"| {problem.family} | {problem.name} | {row['wavetile']:.0f} {problem.unit} | {peers} |",
            flush=True,
        )
        with options.output.open("a") as file:
            print(json.dumps(row), file=file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wavetile", default="wavetile", help="the compiler")
    parser.add_argument("--target", default="nvidia/h100", help="the GPU's tag or architecture")
    parser.add_argument("--only", default="", help="a pattern for the problems to run")
    parser.add_argument("--turn", type=float, default=40, help="the milliseconds of one turn")
    parser.add_argument(
        "--output", type=Path, default=Path("results.jsonl"), help="gets a line for each problem"
    )
    options = parser.parse_args()
    offered = problems(options.target)
    chosen = [problem for problem in offered if re.search(options.only, f"{problem.family} {problem.name}")]
    options.output.write_text("")
    with tempfile.TemporaryDirectory() as folder:
        candidates = [candidate for problem in chosen for candidate in problem.candidates]
        paths = {candidate: Path(folder, f"{number}.wtb") for number, candidate in enumerate(candidates)}
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(partial(build, options.wavetile, options.target), paths, paths.values()))
        context = multiprocessing.get_context("fork")
        started, failed = context.Value("i", 0), False
        while started.value < len(chosen):
            worker = context.Process(target=work, args=(chosen, started, paths, options))
            worker.start()
            worker.join()
            if worker.exitcode:
                problem, failed = chosen[started.value - 1], True
                print(f"FAILED: {problem.family} {problem.name}", file=sys.stderr)
                if started.value == 0:
                    break
    sys.exit(failed)


if __name__ == "__main__":
    main()
