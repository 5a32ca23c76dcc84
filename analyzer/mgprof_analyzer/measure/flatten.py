"""Flattens each lane's nested spans into segments of own time, cut where a collective is launched or waited for."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from mgprof_analyzer.measure.arrays import Array, max_by, ratio, sum_by, take
from mgprof_analyzer.measure.joins import Placed, find_joins, is_launched_in
from mgprof_analyzer.measure.lanes import STEP_CODE, Lanes, Spans
from mgprof_analyzer.measure.matching import Matches, Members, match_collectives
from mgprof_analyzer.measure.nesting import innermost
from mgprof_analyzer.measure.vocabulary import Vocabulary
from otel_mgprof import schema

# On CUDA the backward pass runs on a thread of its own.
_ON_ANY_THREAD = (schema.BACKWARD, *schema.WAITS)
_LOCKSTEP_NS = 250_000


class Segments(Struct, frozen=True):
    """Segment i lies between cuts i and i + 1."""

    lane: Array
    name: Array
    site: Array
    duration_ns: Array
    span_share: Array  # of the own time of its span
    is_blocked: Array  # it lasts as long as some collective does, and so has no cost of its own
    is_waiting: Array  # exposed communication: blocked, or the rest of a span that only waits


class FlatWindow(Struct, frozen=True):
    lanes: Lanes
    cuts: Array
    segments: Segments
    lane_first_cut: Array
    lane_last_cut: Array
    timeline: Placed  # what the segments were cut from
    timeline_site: Array
    matches: Matches
    members: Members  # those of measured steps
    placed: Placed  # the same members
    is_blocking: Array
    is_in_forward: Array
    launch_cut: Array
    finish_cut: Array
    join_cut: Array  # -1 where the step does not wait for it


def flatten(spans: Spans, lanes: Lanes, lane: Array, steps: Array, vocabulary: Vocabulary) -> FlatWindow:
    """`lane` is each span's, and `steps` are the rows of the `step` spans."""
    members, matches = match_collectives(spans, vocabulary)
    is_on_thread = (lane >= 0) & (spans.name != STEP_CODE)
    is_on_thread[steps] = lane[steps] >= 0
    is_on_thread[members.row] = False
    training = lanes.thread[lane]
    is_on_thread &= (
        (spans.thread == training)
        | (spans.thread == -1)
        | (training == -1)
        | vocabulary.mask(*_ON_ANY_THREAD)[spans.name]
    )
    thread = _place(spans, lanes, lane, np.flatnonzero(is_on_thread))
    thread.end[thread.name == STEP_CODE] = (lanes.offset + lanes.length)[thread.lane[thread.name == STEP_CODE]]
    thread = take(thread, np.argsort(thread.start, kind="stable"))
    members = take(members, lane[members.row] >= 0)
    placed = _place(spans, lanes, lane, members.row)
    np.minimum(placed.start, (lanes.offset + lanes.length - 1)[placed.lane], out=placed.start)
    np.maximum(placed.end, placed.start + 1, out=placed.end)
    joins = find_joins(spans, lanes, thread, placed, vocabulary)

    cuts, cut = np.unique(np.concatenate([thread.start, thread.end, placed.start, placed.end]), return_inverse=True)
    start, end, launch, finish = np.split(cut, np.cumsum([len(thread.row), len(thread.row), len(placed.row)]))
    blocking = take(placed, joins.is_blocking)
    timeline = Placed(*(np.append(getattr(thread, key), getattr(blocking, key)) for key in Placed.__struct_fields__))
    is_collective = np.arange(len(timeline.row)) >= len(thread.row)
    owner = innermost(
        np.append(start, launch[joins.is_blocking]),
        np.append(end, finish[joins.is_blocking]),
        timeline.name + is_collective * len(vocabulary.names),
        len(cuts) - 1,
    )
    duration = np.where(owner >= 0, np.diff(cuts), 0).astype(float)  # the nanosecond between two lanes is nobody's
    name = np.where(owner >= 0, timeline.name[owner], STEP_CODE)

    awaited = joins.waiter >= 0
    blocked_until = max_by(joins.waiter[awaited], joins.position[awaited], len(timeline.row), -1)
    is_blocked = (is_collective[owner] | (cuts[:-1] < blocked_until[owner])) & (owner >= 0)
    if joins.is_implicit.any():
        running = np.bincount(launch[joins.is_implicit], minlength=len(cuts))
        running -= np.bincount(finish[joins.is_implicit], minlength=len(cuts))
        is_gap_wait = (name == STEP_CODE) & (np.cumsum(running)[:-1] > 0)
        name[is_gap_wait] = vocabulary.code(schema.COMM_WAIT)
        is_blocked |= is_gap_wait

    # Between two reads in quick succession the GPU is drained, and does nothing but feed the second.
    is_read = name == vocabulary.code(schema.DEVICE_SYNC)
    between = np.flatnonzero(is_read[:-2] & is_read[2:]) + 1
    between = between[(duration[between] < _LOCKSTEP_NS) & (name[between] == STEP_CODE)]
    name[between], owner[between] = name[between + 1], owner[between + 1]

    site = spans.site[timeline.row]
    segments = Segments(
        lane=np.where(owner >= 0, timeline.lane[owner], 0),
        name=name,
        site=site[owner],
        duration_ns=duration,
        span_share=ratio(duration, sum_by(owner + 1, duration, len(timeline.row) + 1)[owner + 1]),
        is_blocked=is_blocked,
        is_waiting=is_blocked | vocabulary.mask(*schema.WAITS)[name],
    )
    is_step = thread.name == STEP_CODE
    return FlatWindow(
        lanes=lanes,
        cuts=cuts,
        segments=segments,
        lane_first_cut=start[is_step],
        lane_last_cut=end[is_step],
        timeline=timeline,
        timeline_site=site,
        matches=matches,
        members=members,
        placed=placed,
        is_blocking=joins.is_blocking,
        is_in_forward=is_launched_in(vocabulary.code(schema.FORWARD), thread, placed),
        launch_cut=launch,
        finish_cut=finish,
        join_cut=np.where(joins.position >= 0, np.searchsorted(cuts, joins.position), -1),
    )


def _place(spans: Spans, lanes: Lanes, lane: Array, rows: Array) -> Placed:
    own = lane[rows]
    return Placed(
        rows, own, spans.name[rows], lanes.position(own, spans.start_ns[rows]), lanes.position(own, spans.end_ns[rows])
    )
