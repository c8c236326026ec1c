"""Launches a bundle's function on PyTorch's tensors and stream, so that it can be timed beside PyTorch's own.

It takes only what the benchmarks need: constant shapes, and no scalars, views or weights.
"""

import ctypes
import json
import operator
import zipfile
from pathlib import Path
from typing import Any

import torch

OPERATIONS: dict[str, Any] = {"div": operator.floordiv, "min": min, "max": max}
MAX_DYNAMIC_SHARED_BYTES = 8
PROMOTE_128_BYTES = 2
# The driver's numbers for a tensor map's element, by its bytes, and for its swizzle.
ELEMENTS = {1: 0, 2: 1, 4: 2}
SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}


def driver(name: str, *arguments: Any) -> None:
    if status := getattr(LIBRARY, name)(*arguments):
        raise RuntimeError(f"{name} failed with status {status}")


def size(value: dict[str, Any]) -> int:
    if "const" in value:
        return int(value["const"])
    name, a, b = value["op"]
    return int((OPERATIONS.get(name) or getattr(operator, name))(size(a), size(b)))


def tensor_map(tensor: torch.Tensor, described: dict[str, Any]) -> Any:
    memory = (ctypes.c_char * 256)()
    encoded = (ctypes.c_char * 128).from_buffer(memory, -ctypes.addressof(memory) % 128)
    wide, narrow = ctypes.c_uint64 * 5, ctypes.c_uint32 * 5
    driver(
        "cuTensorMapEncodeTiled",
        encoded,
        ELEMENTS[tensor.element_size()],
        len(described["tile"]),
        ctypes.c_void_p(tensor.data_ptr()),
        wide(*map(size, described["extents"])),
        wide(*map(size, described["strides"])),
        narrow(*described["tile"]),
        narrow(1, 1, 1, 1, 1),
        0,
        SWIZZLES[described["swizzle_bytes"]],
        PROMOTE_128_BYTES,
        0,
    )
    return encoded


LIBRARY = ctypes.CDLL("libcuda.so.1")


class Function:
    """A bundle's only function, bound to its arguments. Its result starts as NaNs."""

    def __init__(self, path: Path, arguments: list[torch.Tensor]) -> None:
        with zipfile.ZipFile(path) as bundle:
            manifest = json.loads(bundle.read("manifest.json"))
            plan, target = manifest["functions"][0], manifest["targets"][0]
            code = bundle.read(target["file"])
        if (assembled := path.with_suffix(".cubin")).exists():
            code = assembled.read_bytes()
        module = ctypes.c_void_p()
        driver("cuModuleLoadData", ctypes.byref(module), code)
        self.tensors = {parameter["tensor"]: given for parameter, given in zip(plan["parameters"], arguments)}
        self.launches, self.values = [], []
        for step in plan["steps"]:
            if "allocate" in step:
                tensor = plan["tensors"][step["allocate"]]
                shape, dtype = list(map(size, tensor["shape"])), getattr(torch, tensor["dtype"])
                self.tensors[step["allocate"]] = torch.full(shape, torch.nan, dtype=dtype, device="cuda")
                continue
            entry = target["kernels"][step["launch"]["kernel"]][0]
            operands = [self.tensors[operand["tensor"]] for operand in step["launch"]["arguments"]]
            values = [
                ctypes.c_void_p(operands[argument["pointer"]["index"]].data_ptr())
                if "pointer" in argument
                else tensor_map(operands[argument["tensor_map"]["index"]], argument["tensor_map"])
                for argument in entry["arguments"]
            ]
            self.values.append(values)
            kernel, shared = ctypes.c_void_p(), entry["dynamic_shared_bytes"]
            driver("cuModuleGetFunction", ctypes.byref(kernel), module, entry["symbol"].encode())
            driver("cuFuncSetAttribute", kernel, MAX_DYNAMIC_SHARED_BYTES, shared)
            pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
            grid = map(size, entry["grid"])
            self.launches.append((kernel, *grid, entry["threads"], 1, 1, shared, None, pointers, None))
        self.result = self.tensors[plan["results"][0]]

    def __call__(self) -> torch.Tensor:
        for launch in self.launches:
            driver("cuLaunchKernel", *launch)
        return self.result
