"""Kernels that need scratch memory, or more than one launch for their grid, with PyTorch's tensors."""

import runpy

import torch
from conftest import ROOT
from torch.testing import assert_close


def test_repeated_calls_get_scratch_memory_and_long_grids(device):
    reverse = runpy.run_path(str(ROOT / "tests/scripts/launch_arguments.py"))["reverse"]
    for length in (100, 100, 100, 66_000, 66_000, 66_000):
        x = torch.randint(100, (length,), device=device, dtype=torch.int32)
        assert_close(reverse(x), (x + torch.arange(length, device=device, dtype=torch.int32)).flip(0))


def test_a_repeated_call_of_one_kernel_launches_every_part_of_its_grid(device):
    long = runpy.run_path(str(ROOT / "tests/kernels/grids.py"))["long"]
    for _ in range(3):
        x = torch.randint(100, (66_000,), device=device, dtype=torch.int8)
        assert_close(long(x, 1), x + torch.arange(66_000, device=device, dtype=torch.int32))
