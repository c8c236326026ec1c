"""Times wavetile's kernels on a GPU, beside PyTorch's own, cuBLAS, cuDNN and `torch.compile`.

Every candidate of a problem is checked on random data, and timed briefly. The fastest is then timed afresh,
in turns with its peers. All are replayed from graphs, so no time includes Python's. Several processes compile
side by side, and then take turns on the GPU.
"""

import argparse
import importlib
import json
import multiprocessing
import os
import re
import sys
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import report
import torch
from problem import Problem, Setup
from timing import graphed, seconds

TOLERANCE = 2e-2
# The longest that the processes wait for each other, which is how long a kernel that hangs holds them up.
PATIENCE_SECONDS = 300
MOST_PROCESSES = 14


def as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def check(setup: Setup, ours: Callable[[], Any]) -> None:
    expected = as_tuple((setup.expected or next(iter(setup.peers.values())))())
    # The next call's results take this memory.
    for result in as_tuple(ours()):
        if result is not None:
            result.view(torch.uint8).fill_(255)
    del result
    for found, wanted in zip(setup.view(*as_tuple(ours())), expected, strict=True):
        found, wanted = found.reshape(wanted.shape).float(), wanted.float()
        # The worst row counts, so that one wrong tile among thousands shows.
        scale = wanted.norm(dim=-1)
        error = ((found - wanted).norm(dim=-1) / scale.clamp(min=scale.mean() / 2)).max().item()
        if not error < TOLERANCE:
            raise ValueError(f"the result is wrong by {error:.1e}")


class Contest:
    """One problem, through the three steps that all processes take together."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def prepare(self, turn: Any) -> None:
        # cuDNN times its algorithms in the first call.
        with turn:
            self.setup = self.problem.setup()
            for peer in self.setup.peers.values():
                peer()
            torch.cuda.synchronize()

    def compile(self, _: Any) -> None:
        function, setup = self.problem.function, self.setup
        self.ours = [partial(function, **setup.arguments | each) for each in self.problem.candidates]
        self.peers = setup.peers | (
            {"torch.compile": torch.compile(setup.plain, dynamic=False)} if setup.plain else {}
        )
        for call in [*self.ours, *self.peers.values()]:
            call()
            torch.cuda.synchronize()

    def measure(self, turn: Any) -> None:
        with turn:
            for call in self.ours:
                check(self.setup, call)
            graphs = [graphed(call) for call in self.ours]
            tried = seconds(graphs, 2, 0.01) if len(graphs) > 1 else [0.0]
            best = tried.index(min(tried))
            ours, *theirs = seconds([graphs[best], *map(graphed, self.peers.values())], 4, 0.025)
            check(self.setup, self.ours[best])
        self.row = {name: getattr(self.problem, name) for name in ("family", "size", "operations")}
        self.row |= {
            "card": torch.cuda.get_device_name(),
            "seconds": ours,
            "peers": dict(zip(self.peers, theirs)),
        }
        self.row |= {"tried": list(zip(self.problem.candidates, tried))}


def work(share: dict[int, Problem], turn: Any, together: Any, rows: Any) -> None:
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    # A backward pass runs on the stream of its forward pass, and only a side stream can be captured.
    torch.cuda.set_stream(torch.cuda.Stream())
    contests = {place: Contest(problem) for place, problem in share.items()}
    for step in (Contest.prepare, Contest.compile, Contest.measure):
        for place, contest in list(contests.items()):
            try:
                step(contest, turn)
            except Exception:
                print(f"FAILED {contest.problem.family} {contest.problem.size}", file=sys.stderr)
                traceback.print_exc()
                del contests[place]
        torch.cuda.empty_cache()
        together.wait(PATIENCE_SECONDS)
    rows.update({place: contest.row for place, contest in contests.items()})


def run(problems: list[Problem]) -> list[report.Row]:
    """A row for each problem that did not fail."""
    context, count = (
        multiprocessing.get_context("fork"),
        min(len(problems), os.cpu_count() or 1, MOST_PROCESSES),
    )
    turn, together, rows = context.Lock(), context.Barrier(count), context.Manager().dict()
    shares = [dict(list(enumerate(problems))[first::count]) for first in range(count)]
    workers = [context.Process(target=work, args=(share, turn, together, rows)) for share in shares]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return [row for _, row in sorted(rows.items())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suite", choices=["expressions", "library", "loops", "scripted"], help="the last is only for Hopper"
    )
    parser.add_argument("--only", default="", help="a pattern for the problems to run")
    parser.add_argument("--output", type=Path, help="gets every time, as JSON")
    options = parser.parse_args()
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    offered = importlib.import_module(options.suite).problems()
    chosen = [problem for problem in offered if re.search(options.only, f"{problem.family} {problem.size}")]
    if not chosen:
        parser.error(f"no problem matches {options.only}")
    rows = run(chosen)
    if options.output:
        options.output.write_text(json.dumps(rows))
    report.table(rows)
    sys.exit(len(rows) < len(chosen))


if __name__ == "__main__":
    main()
