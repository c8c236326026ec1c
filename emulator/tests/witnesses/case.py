"""Writes launches for the emulator's tests: a code object, its arguments and NumPy's results.

A script is given a folder to keep its files in, and prints its cases as JSON.
"""

import fcntl
import hashlib
import json
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
PEERS = HERE.parents[2] / "benches" / "peers"


@dataclass
class Out:
    """A buffer that must end up as `expected`. Without `initial` it starts as unwritten poison."""

    expected: np.ndarray
    rtol: float = 0.0
    atol: float = 0.0
    initial: np.ndarray | None = None


def store(folder, array):
    data = np.ascontiguousarray(array).tobytes()
    path = folder / (hashlib.sha256(data).hexdigest()[:16] + ".bin")
    if not path.exists():
        path.write_bytes(data)
    return str(path)


def argument(folder, value):
    if isinstance(value, np.generic):
        return {"value": list(value.tobytes())}
    if isinstance(value, np.ndarray):
        return {"buffer": {"file": store(folder, value), "written": True}}
    written = value.initial is not None
    initial = value.initial if written else np.full(value.expected.nbytes, 0xAB, np.uint8)
    expected = {
        "file": store(folder, value.expected),
        "dtype": value.expected.dtype.str[1:],
        "rtol": value.rtol,
        "atol": value.atol,
    }
    return {"buffer": {"file": store(folder, initial), "written": written, "expected": expected}}


def case(name, arch, code_object, kernel, launch, args):
    """`launch` is the grid, the block and the dynamic LDS bytes."""
    grid, block, lds = launch
    return {
        "name": name,
        "arch": arch,
        "object": str(code_object),
        "kernel": kernel,
        "grid": [*grid, 1, 1][:3],
        "block": [*block, 1, 1][:3],
        "lds": lds,
        "args": [argument(code_object.parent, value) for value in args],
    }


def publish(make_cases, sources, tool_version):
    """Prints the cases, which are made again only when a source or the compiler has changed."""
    script = Path(sys.argv[0])
    texts = [path.read_bytes() for path in (script, Path(__file__), *sources)]
    key = hashlib.sha256(b"".join(texts) + tool_version.encode()).hexdigest()[:16]
    folder = Path(sys.argv[1]).resolve() / script.stem
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        index = folder / f"{key}.json"
        if not index.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            with np.errstate(all="ignore"):
                index.write_text(json.dumps(list(make_cases(folder))))
        print(index.read_text())
