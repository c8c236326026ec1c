"""Launches a bundle's function on PyTorch's tensors and stream, so that it can be timed beside PyTorch's own.

It takes only what the benchmarks need: tensors and their sizes, but no other scalars, views or weights.
"""

import ctypes
import functools
import json
import operator
import zipfile
from pathlib import Path
from typing import Any

import torch

Json = dict[str, Any]

# HIP's names for the calls that it shares with CUDA.
HIP_NAMES = {
    "cuModuleLoadData": "hipModuleLoadData",
    "cuModuleGetFunction": "hipModuleGetFunction",
    "cuLaunchKernel": "hipModuleLaunchKernel",
}
OPERATIONS: dict[str, Any] = {"div": operator.floordiv, "min": min, "max": max}
MAX_DYNAMIC_SHARED_BYTES = 8
PROMOTE_128_BYTES = 2
# The driver's numbers for a tensor map's element, by its bytes, and for its swizzle.
ELEMENTS = {1: 0, 2: 1, 4: 2}
SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}


@functools.cache
def library() -> ctypes.CDLL:
    """The driver that PyTorch uses. Its wheels for ROCm bring their own copy of HIP."""
    if not torch.version.hip:
        return ctypes.CDLL("libcuda.so.1")
    mapped = (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    return ctypes.CDLL(next(path for path in mapped if "libamdhip64" in path))


def driver(name: str, *arguments: Any) -> None:
    name = HIP_NAMES[name] if torch.version.hip else name
    if status := getattr(library(), name)(*arguments):
        raise RuntimeError(f"{name} failed with status {status}")


def size(value: Json, known: dict[int, Any]) -> int:
    if "op" not in value:
        return int(value["const"] if "const" in value else known[value["var"]])
    name, a, b = value["op"]
    return int((OPERATIONS.get(name) or getattr(operator, name))(size(a, known), size(b, known)))


def tensor_map(described: Json, operands: dict[int, Any]) -> Any:
    tensor = operands[described["index"]]
    memory = (ctypes.c_char * 256)()
    encoded = (ctypes.c_char * 128).from_buffer(memory, -ctypes.addressof(memory) % 128)
    wide, narrow = ctypes.c_uint64 * 5, ctypes.c_uint32 * 5
    driver(
        "cuTensorMapEncodeTiled",
        encoded,
        ELEMENTS[tensor.element_size()],
        len(described["tile"]),
        ctypes.c_void_p(tensor.data_ptr()),
        wide(*(size(each, operands) for each in described["extents"])),
        wide(*(size(each, operands) for each in described["strides"])),
        narrow(*described["tile"]),
        narrow(1, 1, 1, 1, 1),
        0,
        SWIZZLES[described["swizzle_bytes"]],
        PROMOTE_128_BYTES,
        0,
    )
    return encoded


def argument(described: Json, operands: dict[int, Any]) -> Any:
    if "pointer" in described:
        return ctypes.c_void_p(operands[described["pointer"]["index"]].data_ptr())
    if "scalar" in described:
        return ctypes.c_int32(operands[described["scalar"]["index"]])
    return tensor_map(described["tensor_map"], operands)


class Function:
    """A bundle's only function, bound to its arguments. Its result starts as NaNs."""

    def __init__(self, path: Path, arguments: list[torch.Tensor]) -> None:
        with zipfile.ZipFile(path) as bundle:
            manifest = json.loads(bundle.read("manifest.json"))
            plan, target = manifest["functions"][0], manifest["targets"][0]
            code = bundle.read(target["file"])
        if (assembled := path.with_suffix(".cubin")).exists():
            code = assembled.read_bytes()
        # HIP may read the code as late as the first launch.
        module, self.code = ctypes.c_void_p(), code
        driver("cuModuleLoadData", ctypes.byref(module), code)
        self.tensors = {parameter["tensor"]: given for parameter, given in zip(plan["parameters"], arguments)}
        sizes = {
            extent["var"]: found
            for index, given in self.tensors.items()
            for extent, found in zip(plan["tensors"][index]["shape"], given.shape)
            if "var" in extent
        }
        self.launches, self.values = [], []
        for step in plan["steps"]:
            if "allocate" in step:
                tensor = plan["tensors"][step["allocate"]]
                shape, dtype = (
                    [size(each, sizes) for each in tensor["shape"]],
                    getattr(torch, tensor["dtype"]),
                )
                self.tensors[step["allocate"]] = torch.full(shape, torch.nan, dtype=dtype, device="cuda")
                continue
            operands = {
                index: self.tensors[operand["tensor"]] if "tensor" in operand else sizes[operand["scalar"]]
                for index, operand in enumerate(step["launch"]["arguments"])
            }
            variants = target["kernels"][step["launch"]["kernel"]]
            entry = next(
                each for each in variants if all(size(need["holds"], operands) for need in each["requires"])
            )
            values = [argument(described, operands) for described in entry["arguments"]]
            self.values.append(values)
            kernel, shared = ctypes.c_void_p(), entry["dynamic_shared_bytes"]
            driver("cuModuleGetFunction", ctypes.byref(kernel), module, entry["symbol"].encode())
            if shared:
                driver("cuFuncSetAttribute", kernel, MAX_DYNAMIC_SHARED_BYTES, shared)
            pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
            grid = [size(each, operands) for each in entry["grid"]]
            self.launches.append((kernel, *grid, entry["threads"], 1, 1, shared, None, pointers, None))
        self.result = self.tensors[plan["results"][0]]

    def __call__(self) -> torch.Tensor:
        for launch in self.launches:
            driver("cuLaunchKernel", *launch)
        return self.result
