"""The Python package's tests. With a GPU, PyTorch's tensors are on it, and otherwise on the emulator."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]


@pytest.fixture(scope="session")
def device():
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture
def gpu(device):
    if device == "cpu":
        pytest.skip("needs a GPU")


@pytest.fixture
def python(tmp_path):
    """Runs Python in an empty folder, with more variables, and gives what it did."""

    def run(*arguments, status=0, **variables):
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """Counts the modules that are compiled from now on, by the entries of a new cache."""
    monkeypatch.delenv("WAVETILE_NO_CACHE", raising=False)
    monkeypatch.setenv("WAVETILE_CACHE_DIR", str(tmp_path / "cache"))
    return lambda: len(list((tmp_path / "cache").glob("modules/" + "?" * 64)))
