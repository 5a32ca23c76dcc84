"""Where each rank launches a collective, and where it stops to wait for it."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from mgprof_analyzer.measure.arrays import Array, combined, index_in, max_by
from mgprof_analyzer.measure.lanes import Lanes, Spans
from mgprof_analyzer.measure.vocabulary import Vocabulary
from otel_mgprof import schema

TOLERANCE_NS = 100_000
_MAY_INTERRUPT = (schema.GC, schema.DEVICE_SYNC, schema.COMM_WAIT)  # these also occur inside a blocking collective


class Placed(Struct, frozen=True):
    """Spans on the axis."""

    row: Array  # in Spans
    lane: Array
    name: Array
    start: Array
    end: Array


class Joins(Struct, frozen=True):
    """For each member of a collective."""

    is_blocking: Array  # its own span is the wait
    is_implicit: Array  # it ran beside compute, and no span waits for it: the rank waits in what no span covers
    waiter: Array  # the `comm_wait` or `grad_sync` among the training thread's spans, or -1
    position: Array  # where the rank needs its result, or -1


def find_joins(spans: Spans, lanes: Lanes, thread: Placed, members: Placed, vocabulary: Vocabulary) -> Joins:
    """`thread` holds the spans of the training thread, other than collectives, in order of their start."""
    row, lane = members.row, members.lane
    slack = np.minimum(TOLERANCE_NS, (members.end - members.start) // 10)
    borders = ~vocabulary.mask(*_MAY_INTERRUPT)[thread.name]
    border = np.sort(np.concatenate([thread.start[borders], thread.end[borders]]))
    next_border = border[np.searchsorted(border, members.start + TOLERANCE_NS).clip(max=len(border) - 1)]
    crosses = (next_border >= members.start + TOLERANCE_NS) & (next_border < members.end - TOLERANCE_NS)

    waiter = _named_waiter(spans, thread, members, vocabulary)
    is_async = spans.is_async[row] | (waiter >= 0)
    grad_sync, is_bucket = _grad_sync_of(spans, thread, members, vocabulary)
    is_async |= is_bucket | (
        _is_elsewhere(spans, lanes, members) & ~is_launched_in(vocabulary.code(schema.BACKWARD), thread, members)
    )
    waiter = np.where((waiter < 0) & (is_async | crosses), grad_sync, waiter)
    is_blocking = ~is_async & ~crosses
    is_implicit = ~is_async & crosses & (waiter < 0)

    lane_end = lanes.offset[lane] + lanes.length[lane]
    position = np.where(spans.end_ns[row] <= lanes.start_ns[lane] + lanes.length[lane], lane_end, -1)
    position = np.where(is_blocking, members.end - slack, position)
    after_end = border[np.searchsorted(border, members.end - slack).clip(max=len(border) - 1)]
    position = np.where(is_implicit, after_end, position)
    position = np.where(waiter >= 0, np.clip(members.end, thread.start[waiter], thread.end[waiter]), position)
    return Joins(is_blocking, is_implicit, waiter, np.where(position < 0, -1, np.maximum(position, members.start + 1)))


def _named_waiter(spans: Spans, thread: Placed, members: Placed, vocabulary: Vocabulary) -> Array:
    waits = np.flatnonzero((thread.name == vocabulary.code(schema.COMM_WAIT)) & (spans.group[thread.row] >= 0))
    if not len(waits):
        return np.full(len(members.row), -1)
    wait, own = thread.row[waits], members.row
    is_pair = vocabulary.mask(schema.SEND, schema.RECV)[members.name]
    is_recv = members.name == vocabulary.code(schema.RECV)
    names_peer = spans.peer[wait] >= 0
    wanted = combined(thread.lane[waits], spans.group[wait], spans.seq[wait])
    wanted, first = np.unique(
        np.where(names_peer, combined(wanted, spans.peer[wait], spans.waits_for_recv[wait]), wanted), return_index=True
    )
    key = combined(members.lane, spans.group[own], spans.seq[own])
    found = index_in(wanted, combined(key, spans.peer[own], is_recv)) if is_pair.any() else np.full(len(own), -1)
    found = np.where(found >= 0, found, index_in(wanted, key))
    waiter = waits[first][found]
    return np.where((found >= 0) & (thread.end[waiter] > members.start), waiter, -1)


def _grad_sync_of(spans: Spans, thread: Placed, members: Placed, vocabulary: Vocabulary) -> tuple[Array, Array]:
    """The `grad_sync` that would wait for each member, and whether it is a gradient bucket even if not marked async."""
    syncs = np.flatnonzero(thread.name == vocabulary.code(schema.GRAD_SYNC))
    if not len(syncs):
        return np.full(len(members.row), -1), np.zeros(len(members.row), bool)
    syncs = syncs[np.argsort(thread.end[syncs], kind="stable")]
    sync = syncs[np.searchsorted(thread.end[syncs], members.start, "right").clip(max=len(syncs) - 1)]
    is_before = (thread.lane[sync] == members.lane) & (members.start < thread.end[sync])
    overlaps = is_before & (members.end > thread.start[sync])
    kind = (spans.group[members.row] + 1) * len(vocabulary.names) + members.name
    is_bucket_kind = max_by(kind, overlaps, int(kind.max(initial=0)) + 1, False)[kind]
    is_bucket = overlaps | (
        is_before & is_bucket_kind & is_launched_in(vocabulary.code(schema.BACKWARD), thread, members)
    )
    # A completion callback may run after the wait has returned, so a bucket need not end inside its `grad_sync`.
    is_awaited = is_before & (is_bucket | (members.end <= thread.end[sync]))
    return np.where(is_awaited, sync, -1), is_bucket


def is_launched_in(name: int, thread: Placed, members: Placed) -> Array:
    phase = thread.name == name
    covered_until = np.append(np.maximum.accumulate(thread.end[phase]), -1)
    inside: Array = covered_until[np.searchsorted(thread.start[phase], members.start, "right") - 1] > members.start
    return inside


def _is_elsewhere(spans: Spans, lanes: Lanes, members: Placed) -> Array:
    own, training = spans.thread[members.row], lanes.thread[members.lane]
    elsewhere: Array = (own != -1) & (training != -1) & (own != training)
    return elsewhere
