"""Lays steps, phases and waits out on the device's timeline, properly nested."""

from __future__ import annotations

import heapq

import numpy as np
from msgspec import Struct

from mgprof_analyzer.model.timeline import Array, Segments, pick
from mgprof_analyzer.readers.kineto.clock import DeviceClock
from mgprof_analyzer.readers.kineto.collectives import Collective, find_collectives
from mgprof_analyzer.readers.kineto.header import Header
from mgprof_analyzer.readers.kineto.nesting import Nest, outer_first
from mgprof_analyzer.readers.kineto.phases import find_activity, find_phases
from mgprof_analyzer.readers.kineto.steps import find_steps, training_thread
from mgprof_analyzer.readers.kineto.trace import Trace
from mgprof_analyzer.readers.kineto.waits import find_waits
from otel_mgprof import schema

WHOLE_TRACE = "trace"  # the one outermost span of a trace without steps
_MAX_PIECES_EACH = 8  # intervals that all cross would otherwise give a square number


class Layout(Struct, frozen=True):
    name: Array
    step: Array
    start_ns: Array
    end_ns: Array
    awaited: Array  # the row in `collectives`, or -1
    collectives: list[Collective]
    segments: Segments


def lay_out(trace: Trace, header: Header, *, regions: bool) -> Layout:
    """Also gives the trace's events their steps and phases."""
    host, gpu, names = trace.host, trace.gpu, trace.names
    thread = training_thread(trace)
    steps = find_steps(trace, thread, header.first_step)
    activity = find_activity(trace, thread)
    clock = DeviceClock(gpu)
    phases = find_phases(trace, thread, activity, np.sort(np.append(steps.start_ns, steps.end_ns)), regions=regions)
    collectives = find_collectives(trace, header, steps, clock)
    waits = find_waits(trace, collectives, activity, clock)

    on_device = steps.on(clock)
    if len(steps.number):
        outer = np.full(len(steps.number), names.id(schema.STEP)), on_device.start_ns, on_device.end_ns
        # A region around whole steps, such as an epoch, is no part of any.
        next_end = np.append(steps.end_ns, np.iinfo(np.int64).max)[np.searchsorted(steps.start_ns, phases.start_ns)]
        inner = np.flatnonzero(phases.end_ns < next_end)
    else:
        last = max(host.end_ns.max(initial=1), gpu.end_ns.max(initial=1))
        outer = np.array([names.id(WHOLE_TRACE)]), np.array([0]), np.array([last])
        inner = np.arange(len(phases.name))
    name = np.concatenate([outer[0], phases.name[inner], np.full(len(waits.end_ns), names.id(schema.COMM_WAIT))])
    awaited = np.append(np.full(len(name) - len(waits.collective), -1), waits.collective)
    rows, start, end = _nested(
        np.concatenate([outer[1], clock(phases.start_ns[inner]), waits.start_ns]),
        np.concatenate([outer[2], clock(phases.end_ns[inner]), waits.end_ns]),
        len(outer[0]),
    )
    # The user's label and the operators may both show a phase.
    is_new = name[rows] != pick(name[rows], Nest(start, end).parent)
    name, awaited, start, end = name[rows][is_new], awaited[rows][is_new], start[is_new], end[is_new]

    nest = Nest(start, end)
    cuts = np.unique(np.append(start, end))
    segments = Segments(cuts[:-1], cuts[1:], on_device.at(cuts[:-1]), nest.value_at(name, cuts[:-1], 0))
    order = inner[outer_first(phases.start_ns[inner], phases.end_ns[inner])]
    host.step = steps.at(host.start_ns)
    host.phase = Nest(phases.start_ns[order], phases.end_ns[order]).value_at(phases.name[order], host.start_ns, 0)
    gpu.step = np.where(gpu.launch_ns >= 0, steps.at(gpu.launch_ns), on_device.at(gpu.start_ns))
    gpu.phase = pick(np.append(segments.phase, 0), np.searchsorted(cuts, gpu.start_ns, "right") - 1, 0)
    return Layout(name, on_device.at(start), start, end, awaited, collectives, segments)


def _nested(start: Array, end: Array, whole: int) -> tuple[Array, Array, Array]:
    """The rows and times of pieces that nest. An interval is cut where one around its start ends.

    The first `whole` intervals do not overlap, and are never cut: others are cut at their starts too.
    """
    walls = np.append(start[:whole], np.iinfo(np.int64).max)
    wall = walls[np.searchsorted(walls, start, "right")]
    rows = np.flatnonzero(end > start)
    # Whole intervals sort before the others that start with them.
    queue = list(zip(start[rows].tolist(), (rows >= whole).tolist(), (-end[rows]).tolist(), rows.tolist(), strict=True))
    heapq.heapify(queue)
    limits = wall.tolist()
    pieces: list[tuple[int, int, int]] = []
    open_ends: list[int] = []
    while queue:
        begins, _, negative_end, row = heapq.heappop(queue)
        while open_ends and open_ends[-1] <= begins:
            open_ends.pop()
        ends = min(-negative_end, *open_ends[-1:], limits[row] if limits[row] > begins else -negative_end)
        if ends < -negative_end and len(pieces) < _MAX_PIECES_EACH * len(rows):
            heapq.heappush(queue, (ends, True, negative_end, row))
        open_ends.append(ends)
        pieces.append((row, begins, ends))
    row_of, starts, ends_ = np.array(pieces, np.int64).reshape(-1, 3).T
    return row_of, starts, ends_
