"""Finds the stretches in which a rank did nothing but wait for a collective."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from mgprof_analyzer.model.timeline import OPERATOR, SYNC, Array, pick
from mgprof_analyzer.readers.kineto.clock import DeviceClock
from mgprof_analyzer.readers.kineto.collectives import Collective
from mgprof_analyzer.readers.kineto.phases import Activity
from mgprof_analyzer.readers.kineto.trace import Trace

_NEVER = 1 << 60
_SHORTEST_NS = 20_000  # an idle GPU takes about half of this to start any kernel
_JITTER_NS = 2_000  # old traces round to microseconds
_DEVICE_RESUMES_NS = 100_000  # work that starts this soon after a collective's end was held up by it
_HOST_RESUMES_NS = 2_000_000
_RECORD_LAG_NS = 20_000_000


class Waits(Struct, frozen=True):
    """On the device's timeline; they do not overlap."""

    collective: Array
    start_ns: Array
    end_ns: Array


def find_waits(trace: Trace, collectives: list[Collective], activity: Activity, clock: DeviceClock) -> Waits:
    """Also moves the end of a collective on the host back to when its waiter went on."""
    gaps = _HostGaps(trace, activity)
    for each in collectives:
        if not each.is_kernel:
            each.end_ns = gaps.end_as_seen(each.start_ns, each.end_ns)
    start, end, is_kernel = np.array([(c.start_ns, c.end_ns, c.is_kernel) for c in collectives], int).reshape(-1, 3).T
    rows = np.argsort(end, kind="stable")
    start, end, is_kernel = start[rows], end[rows], is_kernel[rows] > 0
    since = np.full(len(rows), _NEVER)
    since[is_kernel] = _stream_idle_since(trace, activity, clock, end[is_kernel])
    since[~is_kernel] = clock(gaps.idle_since(end[~is_kernel]))
    is_wait = end - np.maximum(since, start) >= _SHORTEST_NS
    rows, start, end = rows[is_wait], np.maximum(since, start)[is_wait], end[is_wait]
    start[1:] = np.maximum(start[1:], end[:-1])
    return Waits(rows[start < end], start[start < end], end[start < end])


def _stream_idle_since(trace: Trace, activity: Activity, clock: DeviceClock, end: Array) -> Array:
    """Since when the compute stream had been held up at each of the sorted ends of communication kernels."""

    def is_released_at(time: Array) -> Array:
        released: Array = time - pick(end, np.searchsorted(end, time + _JITTER_NS) - 1, -_NEVER) < _DEVICE_RESUMES_NS
        return released

    following = np.searchsorted(clock.start_ns, end - _JITTER_NS)
    idle_since = pick(clock.done_ns, following - 1, 0)
    # Either the stream's next kernel had been launched, or the host was blocked and could launch none.
    launched = np.append(clock.launch_ns, _NEVER)[following]
    launched[~is_released_at(np.append(clock.start_ns, _NEVER)[following])] = _NEVER
    host = trace.host
    syncs = np.flatnonzero((host.kind == SYNC) & activity.is_training)
    syncs = syncs[np.argsort(host.start_ns[syncs], kind="stable")]
    sync = pick(syncs, np.searchsorted(host.start_ns[syncs], end) - 1)
    returned = pick(host.end_ns, sync)
    blocked = np.where((returned >= end - _JITTER_NS) & is_released_at(returned), pick(host.start_ns, sync), _NEVER)
    since: Array = np.maximum(idle_since, np.minimum(launched, blocked))
    return since


class _HostGaps:
    """Gap i is the time without an operator that ends when the i-th outermost one starts."""

    def __init__(self, trace: Trace, activity: Activity) -> None:
        host, rows = trace.host, activity.outermost
        is_operator = host.kind[rows] == OPERATOR
        done = np.maximum.accumulate(np.where(is_operator, host.end_ns[rows], host.start_ns[rows]))
        # The time after a marked phase starts is the phase's, as when the loader waits for a worker.
        self._start = np.append(_NEVER, np.where(is_operator, done, _NEVER))
        self._end = np.append(host.start_ns[rows], _NEVER)
        launches = np.sort(host.start_ns[trace.named("c10d::")])
        has_launch = np.searchsorted(launches, host.end_ns[rows]) > np.searchsorted(launches, host.start_ns[rows])
        self._follows_launch = np.append(False, has_launch)

    def end_as_seen(self, start_ns: int, end_ns: int) -> int:
        """gloo wakes the waiting thread first and closes its record later, on a busy host by milliseconds."""
        first, last = np.searchsorted(self._end, [max(start_ns, end_ns - _RECORD_LAG_NS), end_ns])
        if first == last:
            return end_ns
        lengths = self._end[first:last] - np.maximum(self._start[first:last], start_ns)
        resumed = int(self._end[first + lengths.argmax()])
        return resumed if lengths.max() > end_ns - resumed else end_ns

    def idle_since(self, end: Array) -> Array:
        """For sorted ends of collectives, in gaps that follow a launch or that close soon after one ends."""
        gap = np.searchsorted(self._end, end)
        last_end = pick(end, np.searchsorted(end, self._end[gap], "right") - 1)
        patience = np.maximum(_HOST_RESUMES_NS, (last_end - self._start[gap]) // 4)  # a busy host wakes threads late
        is_held = self._follows_launch[gap] | (self._end[gap] - last_end < patience)
        return np.where(is_held, self._start[gap], _NEVER)
