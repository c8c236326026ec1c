"""Spellings of one GEMM, each beside the plain one."""

import runpy
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from problem import Problem, Setup, normal

gemm = runpy.run_path(str(Path(__file__).parents[2] / "tests/kernels/spellings.py"))["gemm"]
SIZE = 4096
SPELLINGS = [
    *("two_loops", "running_offset", "counter", "two_halves", "by_elements", "guarded_store", "residual"),
    *("block_sparse", "skipping", "early_exit", "paged", "scale_before", "scale_after"),
]


def run(**arguments: object) -> object:
    gemm(**arguments, M=SIZE, N=SIZE, K=SIZE)
    return arguments["y"]


def setup(spelling: str) -> Setup:
    x, w, y = (normal(SIZE, SIZE, dtype=torch.float16) for _ in range(3))
    steps = torch.arange(SIZE // 64, dtype=torch.int32, device="cuda")
    arguments = {"x": x, "w": w, "marks": steps, "y": y, "spelling": spelling}
    plain = partial(run, **arguments | {"y": torch.empty_like(y), "spelling": "plain"})
    # A scaled sum is negated at each step.
    later = len(steps) - steps - int(spelling == "scale_before")
    signs = (1 - later % 2 * 2).repeat_interleave(64) if spelling.startswith("scale") else 1
    rows = SIZE - 96 if spelling == "guarded_store" else SIZE

    def first_call(_: object) -> tuple[torch.Tensor]:
        # `residual` adds to its result, so the check starts from zero.
        fresh = torch.zeros_like(y)
        run(**arguments | {"y": fresh})
        return (fresh[:rows],)

    return Setup(
        arguments,
        {"plain": plain},
        view=first_call,
        expected=lambda: (x[:rows].float() * signs) @ w.float().T,
    )


def problems() -> Iterator[Problem]:
    for spelling in SPELLINGS:
        yield Problem("spellings", spelling, run, partial(setup, spelling))
