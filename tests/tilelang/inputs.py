"""Makes a kernel's input files and reads its outputs, in types that NumPy lacks too."""

import json
import operator
import struct

import numpy as np

# Each type's name in a safetensors file, and the NumPy type that holds its bits.
STORED = {
    "bool": ("BOOL", "?"),
    "int8": ("I8", "i1"),
    "uint8": ("U8", "u1"),
    "int16": ("I16", "<i2"),
    "uint16": ("U16", "<u2"),
    "int32": ("I32", "<i4"),
    "uint32": ("U32", "<u4"),
    "int64": ("I64", "<i8"),
    "float16": ("F16", "<f2"),
    "bfloat16": ("BF16", "<u2"),
    "float32": ("F32", "<f4"),
}

SIZE_OPERATIONS = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.floordiv,
    "mod": operator.mod,
    "min": min,
    "max": max,
    "eq": operator.eq,
    "lt": operator.lt,
}


def size(expression, scalars):
    """The value of a size in IR JSON."""
    ((kind, body),) = expression.items()
    if kind == "op":
        return int(SIZE_OPERATIONS[body[0]](size(body[1], scalars), size(body[2], scalars)))
    return body if kind == "const" else scalars[body]


def make(recipe, shape, rng):
    """An array from a recipe. A number or a list is repeated to fill the shape."""
    names = {
        "normal": lambda: rng.normal(0, 0.25, shape),
        "below": lambda limit: rng.integers(0, limit, shape),
        "count": lambda: np.arange(np.prod(shape)),
        "tokens": lambda length: [(0, position) for position in range(length)],
    }
    return np.resize(eval(recipe, names), shape)


def save(path, dtype, values):
    """Writes one tensor to a safetensors file."""
    if dtype == "int4":
        values, dtype = values % 16 - 8, "int8"
    if dtype == "bfloat16":
        values = values.astype("<f4").view("<u4") >> 16
    name, storage = STORED[dtype]
    data = values.astype(storage).tobytes()
    entry = {"dtype": name, "shape": values.shape, "data_offsets": [0, len(data)]}
    header = json.dumps({path.stem: entry}).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header + data)


def load(path):
    """A result's values. A type of 8 bits or fewer, which saturates, gives its bits, and NaN for its NaN."""
    if path.suffix == ".npy":
        return np.load(path).astype("f8")
    data = path.read_bytes()
    (length,) = struct.unpack_from("<Q", data)
    (entry,) = (entry for entry in json.loads(data[8 : 8 + length]).values() if "dtype" in entry)
    if entry["dtype"] == "BF16":
        return (np.frombuffer(data[8 + length :], "<u2").astype("<u4") << 16).view("<f4")
    bits = np.frombuffer(data[8 + length :], "u1")
    if not entry["dtype"].startswith("F8"):
        return bits
    return np.where(bits == 0x80 if "FNUZ" in entry["dtype"] else bits & 0x7F == 0x7F, np.nan, bits)
