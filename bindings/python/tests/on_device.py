"""Lets a test call a kernel on NumPy's arrays, and have it run on the GPU if there is one."""

import numpy as np
import pytest
import torch
import wavetile
import wavetile.language as T

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def on_device(function):
    def call(*arguments, **named):
        def moved(value):
            value = torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value
            return value.to(DEVICE) if isinstance(value, torch.Tensor) else value

        tensors = [moved(argument) for argument in arguments]
        result = function(*tensors, **named)
        for argument, tensor in zip(arguments, tensors, strict=True):
            if isinstance(argument, np.ndarray):
                argument[...] = tensor.cpu().numpy()
        if result is None or result.dtype == torch.float8_e5m2:
            return result if result is None else result.float().cpu().numpy()
        return result.cpu().numpy()

    return call


def kernel(function):
    return on_device(T.jit(function))


def refused(words):
    return pytest.raises(wavetile.CompileError, match=words)


def one_to(n, dtype=np.float32):
    return np.arange(1, n + 1, dtype=dtype)
