"""How the benchmarks time work on a GPU."""

import statistics
from collections.abc import Callable
from typing import Any

import torch

FLUSH_BYTES = 256 << 20


def graphed(call: Callable[[], Any]) -> Callable[[], Any]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        call()
    return graph.replay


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
