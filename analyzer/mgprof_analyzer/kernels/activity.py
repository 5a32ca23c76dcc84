"""When the GPU computed, communicated and idled, and why it idled."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from mgprof_analyzer.kernels.recording import Recording
from mgprof_analyzer.model.kernels import Copies, GpuActivity, GpuTime
from mgprof_analyzer.model.timeline import COMM, KERNEL, MEMCPY, Array, GpuEvents, pick, union

_KERNEL_WAIT_NS = 30_000  # a longer gap before launched work is not the cost of starting it


class Stretches(Struct, frozen=True):
    """Sorted, and apart from one another."""

    start_ns: Array
    end_ns: Array

    @property
    def total_ns(self) -> int:
        return int((self.end_ns - self.start_ns).sum())

    def where(self, is_kept: Array) -> Stretches:
        return Stretches(self.start_ns[is_kept], self.end_ns[is_kept])

    def within(self, start_ns: Array, end_ns: Array) -> Array:
        """How much of each interval they cover."""
        covered: Array = self._before(end_ns) - self._before(start_ns)
        return covered

    def _before(self, time_ns: Array) -> Array:
        begun = np.searchsorted(self.start_ns, time_ns)
        whole = np.append(0, np.cumsum(self.end_ns - self.start_ns))[begun]
        covered: Array = whole - np.maximum(pick(self.end_ns, begun - 1, 0) - time_ns, 0)
        return covered


def busy(gpu: GpuEvents, is_counted: Array) -> Stretches:
    start = gpu.start_ns[is_counted]
    first, end = union(start, gpu.end_ns[is_counted])
    return Stretches(start[first], end)


def gaps(gpu: GpuEvents, is_counted: Array) -> tuple[Stretches, Array]:
    """The idle stretches between these events, and the row of the event that ends each."""
    rows = np.flatnonzero(is_counted)
    first, end = union(gpu.start_ns[rows], gpu.end_ns[rows])
    following = rows[first[1:]]
    return Stretches(end[:-1], gpu.start_ns[following]), following


def gpu_time(gpu: GpuEvents, top_kernel: str | None) -> GpuTime:
    is_kernel = gpu.kind <= COMM
    compute, comm, either, anything = (
        busy(gpu, is_counted).total_ns
        for is_counted in (gpu.kind == KERNEL, gpu.kind == COMM, is_kernel, gpu.kind >= 0)
    )
    span = int(gpu.end_ns.max() - gpu.start_ns[0]) if len(gpu.kind) else 0
    return GpuTime(
        span_s=span / 1e9,
        idle_s=(span - anything) / 1e9,
        compute_s=compute / 1e9,
        comm_s=comm / 1e9,
        overlap_share=(compute + comm - either) / comm if comm else None,
        kernels=int(is_kernel.sum()),
        top_kernel=top_kernel,
    )


def gpu_activity(recording: Recording) -> GpuActivity:
    gpu, segments = recording.gpu, recording.segments
    idle, following = gaps(gpu, gpu.kind >= 0)
    is_host_wait = gpu.launch_ns[following] > idle.start_ns
    is_short = idle.end_ns - idle.start_ns < _KERNEL_WAIT_NS
    is_launched = gpu.launch_ns >= 0
    launch, launched, start = gpu.launch_ns[is_launched], gpu.launched_ns[is_launched], gpu.start_ns[is_launched]
    delay = np.maximum(start - launched, 0)
    queue = np.arange(1, len(launch) + 1) - np.searchsorted(start, np.sort(launch))
    return GpuActivity(
        host_wait_s=idle.where(is_host_wait).total_ns / 1e9,
        kernel_wait_s=idle.where(~is_host_wait & is_short).total_ns / 1e9,
        other_wait_s=idle.where(~is_host_wait & ~is_short).total_ns / 1e9,
        idle_by_phase_s=recording.seconds_by_text(segments.phase, idle.within(segments.start_ns, segments.end_ns)),
        launches=len(launch),
        launch_call_s=float((launched - launch).mean()) / 1e9 if len(launch) else None,
        launch_delay_s=float(delay.mean()) / 1e9 if len(launch) else None,
        longest_launch_delay_s=int(delay.max()) / 1e9 if len(launch) else None,
        longest_queue=int(queue.max(initial=0)),
        copies=tuple(_copies(recording, name) for name in sorted(set(gpu.name[gpu.kind >= MEMCPY].tolist()))),
    )


def _copies(recording: Recording, name: int) -> Copies:
    gpu = recording.gpu
    rows = np.flatnonzero((gpu.name == name) & (gpu.kind >= MEMCPY))
    total_s = int((gpu.end_ns[rows] - gpu.start_ns[rows]).sum()) / 1e9
    size = int(gpu.bytes[rows].sum()) if (gpu.bytes[rows] >= 0).all() else None
    rate = size / total_s if size is not None and total_s else None
    return Copies(name=recording.texts[name], count=len(rows), total_s=total_s, bytes=size, bytes_per_s=rate)
