"""Finds a trace's steps, on the host's timeline."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from mgprof_analyzer.model.timeline import ANNOTATION, OPERATOR, SYNC, Array, pick
from mgprof_analyzer.readers.kineto.clock import DeviceClock
from mgprof_analyzer.readers.kineto.trace import Trace

PROFILER_STEP = r"ProfilerStep#\d{1,12}$"
OPTIMIZER_STEP = r"Optimizer\.step#"
AUTOGRAD = r"autograd::engine::evaluate_function|torch::autograd::|\w+Backward\d*$"
_STUB_SHARE = 0.02  # of the median step


class Steps(Struct, frozen=True):
    """The steps that count in statistics, in order of time."""

    number: Array
    start_ns: Array
    end_ns: Array

    def on(self, clock: DeviceClock) -> Steps:
        return Steps(self.number, clock(self.start_ns), clock(self.end_ns))

    def at(self, time_ns: Array) -> Array:
        """The number of the step in progress, or -1."""
        row = np.searchsorted(self.start_ns, time_ns, "right") - 1
        return np.where(time_ns < pick(self.end_ns, row), pick(self.number, row), -1)


def training_thread(trace: Trace) -> int:
    """The thread that marks steps, else the one that steps the optimizer, else the busiest outside autograd."""
    host = trace.host
    is_autograd = host.nearest(trace.named(AUTOGRAD))[:-1] >= 0
    # In an on-demand trace a thread of the profiler's marks the steps.
    marks_steps = trace.named(PROFILER_STEP) & np.isin(host.thread, host.thread[host.kind == OPERATOR])
    for is_sign in (
        marks_steps,
        trace.named(OPTIMIZER_STEP),
        (host.kind == OPERATOR) & ~is_autograd,
        host.kind == ANNOTATION,
        host.kind == SYNC,
    ):
        if is_sign.any():
            threads, counts = np.unique(host.thread[is_sign], return_counts=True)
            return int(threads[counts.argmax()])
    return 0


def find_steps(trace: Trace, thread: int, first_number: int | None) -> Steps:
    host = trace.host
    rows = np.flatnonzero(trace.named(PROFILER_STEP))
    rows = rows[np.argsort(host.start_ns[rows], kind="stable")]
    if not len(rows):
        return _between_optimizer_steps(trace, thread, first_number or 0)
    names = trace.names.keys()
    number = np.array([int(names[name].partition("#")[2]) for name in host.name[rows].tolist()])
    is_new = np.append(True, number[1:] > np.maximum.accumulate(number)[:-1])
    rows, number = rows[is_new], number[is_new]
    start, end = host.start_ns[rows], host.end_ns[rows]
    # A step starts where the one before it ended.
    end[:-1] = np.minimum(end[:-1], start[1:])
    start[1:] = np.where(np.diff(number) == 1, end[:-1], start[1:])
    if first_number is not None:
        number += first_number - number[0]
    kept = slice(-1 if _ends_with_stub(trace, start, end) else None)
    return Steps(number[kept], start[kept], end[kept])


def _ends_with_stub(trace: Trace, start: Array, end: Array) -> bool:
    """The profiler opens one more step before it stops, and an on-demand trace ends in the middle of one."""
    if len(start) < 2:
        return False
    if end[-1] - start[-1] < _STUB_SHARE * np.sort(end[:-1] - start[:-1])[(len(start) - 1) // 2]:
        return True
    host = trace.host
    is_loading = host.nearest(trace.named(r"enumerate\(Data"))[:-1] >= 0
    for is_work in (trace.named(OPTIMIZER_STEP), trace.named(AUTOGRAD), (host.kind == OPERATOR) & ~is_loading):
        times = np.sort(host.start_ns[is_work])
        has_work = np.searchsorted(times, end) > np.searchsorted(times, start)
        if has_work[:-1].all() and not has_work[-1]:
            return True
    return False


def _between_optimizer_steps(trace: Trace, thread: int, first_number: int) -> Steps:
    """Without a schedule the profiler marks no steps. Then one ends with the last optimizer step after a backward."""
    host = trace.host
    ends = np.sort(host.end_ns[trace.named(OPTIMIZER_STEP) & (host.thread == thread) & (host.kind == ANNOTATION)])
    backwards_before = np.searchsorted(np.sort(host.start_ns[trace.named(AUTOGRAD)]), ends)
    ends = ends[(np.diff(backwards_before, append=-1) != 0) & (backwards_before > 0)]
    # What precedes the first end may be set-up or part of a step, so it is not one.
    number = np.arange(1, max(len(ends), 1)) + _steps_before(trace, ends, first_number)
    return Steps(number, ends[:-1], ends[1:])


def _steps_before(trace: Trace, ends: Array, otherwise: int) -> int:
    """Ranks that started tracing in different steps agree on torch's count of a group's collectives."""
    counted = [(row, args) for row, args in trace.host_collectives.items() if 0 <= args.seq < 1e12]
    counted = [(row, args) for row, args in counted if args.collective not in ("wait", "send", "recv")]
    if len(ends) < 2 or not counted:
        return otherwise
    group = max((args for _, args in counted), key=lambda args: (args.group_size, str(args.group))).group
    launches = sorted((trace.host.start_ns[row], int(args.seq)) for row, args in counted if args.group == group)
    times, seqs = np.array(launches).T
    last = pick(seqs, np.searchsorted(times, ends) - 1)
    per_step = last[-1] - last[-2]
    return int(last[-1] // per_step) - len(ends) + 1 if per_step > 0 and last[-2] >= 0 else otherwise
