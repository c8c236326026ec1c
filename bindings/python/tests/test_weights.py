"""Checkpoints: their configurations, and what must not happen to their files."""

import json

import numpy as np
import pytest
import wavetile
import wavetile.language as T
from safetensors.numpy import load_file, save_file

SCRIPT = """
import wavetile.language as T

@T.program
def scaled(weights: T.Params):
    config, y = weights.config, T.empty((1,), T.float32)
    w = weights["w"]
    by = config["rope"]["theta"] + config.get("shift", 0) + list(config["labels"].values())[2]
    with T.Kernel(1):
        y[0] = w[()] * by
    T.io.store(y, "kept")
    return y
"""
CONFIG = {"rope": {"theta": 100.0, "other": 1}, "labels": {str(n): n for n in range(12)}, "name": "base"}


def model(folder, config):
    folder.mkdir(exist_ok=True)
    save_file({"w": np.array(3, np.float32)}, folder / "model.safetensors")
    if config:
        (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_a_bundle_checks_the_values_of_the_configuration_that_it_has_compiled_in(python, tmp_path):
    def run(name, config, status=0):
        folder = model(tmp_path / name, config)
        return python(
            "-m", "wavetile", "run", "s.wtb", "--params", folder, "--device=emulator", status=status
        )

    (tmp_path / "s.py").write_text(SCRIPT)
    python("-m", "wavetile", "compile", "s.py", "-t", "gfx942", "--params", model(tmp_path / "base", CONFIG))
    assert "[306.0]" in run("tuned", CONFIG | {"name": "tuned", "rope": {"theta": 100}}).stdout
    assert "[306.0]" in run("bare", None).stdout
    assert "`rope/theta` was compiled as 100, but" in run("far", CONFIG | {"rope": {"theta": 5e5}}, 1).stderr
    assert "`shift` was compiled as null" in run("shifted", CONFIG | {"shift": 1}, 1).stderr


@T.program
def copied(weights: T.Params):
    w, y = weights["w"], T.empty((), T.float32)
    by = weights.config["rope"]["theta"]
    with T.Kernel(1):
        y[()] = w[...] * by
    T.io.store(y, "model")
    return y


def test_open_weights_keep_their_configuration_and_no_output_replaces_them(python, tmp_path):
    weights, path = wavetile.Params(model(tmp_path, CONFIG)), tmp_path / "model.safetensors"
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | {"rope": {"theta": 1}}))
    assert float(copied(weights, store_in=tmp_path / "kept")) == 300
    with pytest.raises(wavetile.ArgumentError, match="holds the weights"):
        copied(weights, store_in=path)
    (tmp_path / "s.py").write_text(SCRIPT)
    done = python("-m", "wavetile", "compile", "s.py", "-t", "gfx942", "--params", ".", "-o", path, status=1)
    assert "holds the weights" in done.stderr and load_file(path)["w"] == 3


def test_forked_children_open_weights_while_the_parents_readers_sleep(python, tmp_path):
    script = """
import os, signal, wavetile
held = wavetile.Params(".")
held.tensor("w", "cpu")
for _ in range(20):
    if not os.fork():
        signal.alarm(60)
        os._exit(int(wavetile.Params(".").tensor("w", "cpu")))
    print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    model(tmp_path, None)
    done = python("-c", script)
    assert done.stdout.split() == ["3"] * 20, done.stderr
