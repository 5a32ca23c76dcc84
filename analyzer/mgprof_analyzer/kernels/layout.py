"""Time spent on moving data without changing it. At best all of it goes."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from mgprof_analyzer.kernels import classes
from mgprof_analyzer.kernels.work import Work
from mgprof_analyzer.model.kernels import Saving
from mgprof_analyzer.model.timeline import KERNEL, MEMCPY, Array


def strided_copies(work: Work) -> Array:
    """Copy kernels that make a tensor contiguous. A copy that is contiguous already is a memcpy, and a cast is none."""
    recording, gpu = work.recording, work.recording.gpu
    is_copy = recording.text_has(gpu.name, "copy_kernel", "copy_device_to_device")
    is_strided: Array = is_copy & work.under("aten::contiguous", "aten::clone", "aten::reshape")
    return is_strided


def layout_savings(work: Work, is_strided_copy: Array) -> Iterator[Saving | None]:
    recording, gpu = work.recording, work.recording.gpu
    is_conversion = recording.text_has(gpu.name, *classes.LAYOUT_CONVERSIONS)
    is_transpose = (gpu.kind == KERNEL) & (work.kind == classes.COPY) & recording.text_has(gpu.name, "ranspose")
    is_pageable = (gpu.kind == MEMCPY) & recording.text_has(gpu.name, "Pageable")
    traffic = work.cost_field("bytes", np.nan) * work.call_share
    yield work.saving("conversions", is_conversion, work.duration_ns)
    yield work.saving("transposes", is_transpose & ~is_conversion, work.duration_ns)
    yield work.saving("strided_copies", is_strided_copy, work.duration_ns, saved_bytes=traffic)
    # The driver first copies to a buffer of its own, which costs the GPU time where it has nothing else to do.
    idle_since = np.maximum(np.append(0, np.maximum.accumulate(gpu.end_ns)[:-1]), gpu.launch_ns)
    is_staged = recording.text_has(gpu.name, "HtoD") & (gpu.launch_ns >= 0)
    held_ns = work.duration_ns + np.maximum(gpu.start_ns - idle_since, 0) * is_staged
    yield replace(work, duration_ns=held_ns).saving("pageable", is_pageable, held_ns)
