"""The events of one torch.profiler trace, column by column. sql/kineto.sql documents the columns."""

from __future__ import annotations

from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Array = NDArray[Any]

KERNEL, COMM, MEMCPY, MEMSET = range(4)
OPERATOR, ANNOTATION, SYNC = range(3)

# Bytes per element and our name, by the names of torch's C++ types and of its scalar types.
_DTYPES = {
    ("float32", 4): ("float", "Float"),
    ("float64", 8): ("double", "Double"),
    ("float16", 2): ("c10::Half", "Half"),
    ("bfloat16", 2): ("c10::BFloat16", "BFloat16"),
    ("float8", 1): tuple(
        f"{prefix}Float8_{form}" for prefix in ("", "c10::") for form in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz")
    ),
    ("int64", 8): ("long", "long int", "long long", "__int64", "Long"),
    ("int32", 4): ("int", "Int"),
    ("int16", 2): ("short", "short int", "Short"),
    ("int8", 1): ("signed char", "unsigned char", "Char", "Byte"),
    ("bool", 1): ("bool", "Bool"),
    ("complex64", 8): ("c10::complex<float>", "ComplexFloat"),
}
DTYPE_NAMES = {written: name for (name, _), forms in _DTYPES.items() for written in forms}
DTYPE_BYTES = {written: size for (_, size), forms in _DTYPES.items() for written in forms}


class GpuEvents(Struct):
    kind: Array
    name: Array
    device: Array
    stream: Array
    start_ns: Array
    end_ns: Array
    launch_ns: Array
    launched_ns: Array
    op: Array
    step: Array
    phase: Array
    bytes: Array
    config: Array

    def on_compute_stream(self) -> Array:
        """The rows, less communication, of the stream that computes longest."""
        is_work = self.kind != COMM
        if not is_work.any():
            return np.flatnonzero(is_work)
        _, stream = np.unique((self.device.astype(np.int64) << 40) + self.stream, return_inverse=True)
        busy = np.bincount(stream, (self.end_ns - self.start_ns) * (self.kind == KERNEL) + is_work)
        return np.flatnonzero(is_work & (stream == busy.argmax()))


class HostEvents(Struct):
    kind: Array
    name: Array
    parent: Array
    thread: Array
    start_ns: Array
    end_ns: Array
    step: Array
    phase: Array
    inputs: Array
    module: Array
    location: Array
    memory_bytes: Array

    def nearest(self, is_wanted: Array) -> Array:
        """For each row, itself or its closest ancestor that is wanted, or -1. One more entry maps -1 to -1."""
        return nearest(self.parent, is_wanted)


class Segments(Struct):
    start_ns: Array
    end_ns: Array
    step: Array
    phase: Array


def nearest(parent: Array, is_wanted: Array) -> Array:
    found = np.append(np.where(is_wanted, np.arange(len(parent)), parent), -1)
    while not np.array_equal(further := found[found], found):
        found = further
    return found


def pick(values: Array, rows: Array, otherwise: object = -1) -> Array:
    """`values[rows]`, with `otherwise` for row -1."""
    picked: Array = np.append(values, np.array([otherwise], values.dtype))[rows]
    return picked


def union(start: Array, end: Array) -> tuple[Array, Array]:
    """The rows at which stretches covered without a gap begin, and those stretches' ends. `start` is sorted."""
    if not len(start):
        return np.zeros(0, int), end
    reach = np.maximum.accumulate(end)
    first = np.flatnonzero(np.append(True, start[1:] > reach[:-1]))
    return first, reach[np.append(first[1:] - 1, -1)]
