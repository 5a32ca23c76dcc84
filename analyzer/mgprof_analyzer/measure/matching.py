"""Matches the members of each collective, and splits their time into wait and transfer. It uses durations only."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from mgprof_analyzer.measure.arrays import Array, grouped, max_by, min_by, quantile_by, sum_by, take
from mgprof_analyzer.measure.lanes import Spans
from mgprof_analyzer.measure.vocabulary import Vocabulary
from otel_mgprof import schema

ROOTED = (schema.BROADCAST, schema.REDUCE, schema.GATHER, schema.SCATTER)
_CONCURRENT = 2  # gloo runs this many of a group's collectives at once
_UNHINDERED_QUANTILE = 0.1
_OFFSET_NEIGHBOURS = 4  # on each side


class Matches(Struct, frozen=True):
    """One row for each collective; a send and its receive are one, named `send`."""

    op: Array
    group: Array
    size: Array  # members that it should have
    present: Array
    bytes: Array
    sender: Array  # global ranks; -1 but for `send`
    receiver: Array
    site: Array
    seq: Array
    step: Array  # the latest of its members' steps
    crosses_steps: Array
    transfer_ns: Array
    is_partial: Array  # members are missing
    is_bound: Array  # the transfer may have been shorter

    def __len__(self) -> int:
        return len(self.op)


class Members(Struct, frozen=True):
    """One row for each collective on each rank."""

    row: Array  # in Spans
    match: Array
    after: Array  # the match before it on its stream, or -1
    duration_ns: Array  # without the time queued behind that one
    end_is_bound: Array
    tail_ns: Array  # from the last member's arrival to this one's end


def match_collectives(spans: Spans, vocabulary: Vocabulary) -> tuple[Members, Matches]:
    rows = np.flatnonzero(spans.has_group | vocabulary.mask(*schema.COLLECTIVES)[spans.name])
    rows = rows[np.lexsort((spans.seq[rows], _stream(spans, vocabulary)[rows]))]
    own = take(spans, rows)
    is_send, is_recv = own.name == vocabulary.code(schema.SEND), own.name == vocabulary.code(schema.RECV)
    is_pair = is_send | is_recv
    rank = vocabulary.ranks[own.rank]
    sender = np.where(is_send, rank, np.where(is_recv, own.peer, -1))
    receiver = np.where(is_recv, rank, np.where(is_send, own.peer, -1))
    is_alone = (own.group < 0) | (own.seq < 0) | (is_pair & (own.peer < 0))
    example, match = grouped(own.group, own.seq, sender, receiver, np.where(is_alone, rows, -1))
    count = len(example)

    stream = np.where(is_pair | is_alone, -1 - rows, _stream(own, vocabulary))
    ahead = _ahead_on_stream(stream, own.end_ns)
    duration = own.end_ns - np.where(ahead >= 0, np.maximum(own.start_ns, own.end_ns[ahead]), own.start_ns)
    present = np.bincount(match, minlength=count)
    size = np.where(is_pair[example], 2, max_by(match, own.group_size, count, -1))
    op = min_by(match, own.name, count, len(vocabulary.names))  # `send` stands before `recv`
    bytes_ = max_by(match, own.bytes, count, -1)
    transfer = np.maximum(min_by(match, duration, count, np.iinfo(np.int64).max), 1).astype(float)
    saw_end_late = max_by(match, own.end_is_bound, count, False)
    if saw_end_late.any():
        # The member that came last may be one whose end was seen late, so the shortest may still hold waiting.
        kinds, kind = grouped(op, size, bytes_)
        unhindered = quantile_by(kind, transfer, len(kinds), _UNHINDERED_QUANTILE)[kind]
        transfer = np.where(saw_end_late, np.minimum(transfer, unhindered), transfer)
    step = max_by(match, own.step, count, -1)
    is_partial = (present < size) | ((size < 0) & (present == 1))
    matches = Matches(
        op=op,
        group=own.group[example],
        size=size,
        present=present,
        bytes=bytes_,
        sender=sender[example],
        receiver=receiver[example],
        site=max_by(match, own.site, count, -1),
        seq=own.seq[example],
        step=step,
        crosses_steps=min_by(match, own.step, count, np.iinfo(np.int64).max) != step,
        transfer_ns=transfer,
        is_partial=is_partial,
        is_bound=is_partial | min_by(match, own.end_is_bound, count, True),
    )
    ends_together = (~saw_end_late & (present > 1) & ~vocabulary.mask(*ROOTED)[op])[match] & ~is_pair
    tail = transfer[match]
    tail[ends_together] = _tails(
        stream[ends_together], match[ends_together], own.end_ns[ends_together], duration[ends_together], count
    )
    return Members(rows, match, np.where(ahead >= 0, match[ahead], -1), duration, own.end_is_bound, tail), matches


def _stream(spans: Spans, vocabulary: Vocabulary) -> Array:
    is_pair = vocabulary.mask(schema.SEND, schema.RECV)[spans.name]
    stream: Array = (spans.rank * (len(vocabulary.groups) + 1) + spans.group + 1) * 2 + is_pair
    return stream


def _ahead_on_stream(stream: Array, end_ns: Array) -> Array:
    """The earlier row of the same stream that ended last before this one did, or -1."""
    ahead = np.full(len(stream), -1)
    for lag in range(1, _CONCURRENT + 1):
        row = np.flatnonzero((stream[lag:] == stream[:-lag]) & (end_ns[:-lag] <= end_ns[lag:])) + lag
        row = row[(ahead[row] < 0) | (end_ns[row - lag] > end_ns[ahead[row]])]
        ahead[row] = row - lag
    return ahead


def _tails(stream: Array, match: Array, end_ns: Array, duration_ns: Array, matches: int) -> Array:
    """Members leave a collective at slightly different times, and one that leaves late is late for the next.

    How much later a member's end is stamped than the others' is its clock's offset plus that lag. The offset is
    the median over the neighbouring collectives of its stream, so clocks may differ and drift.
    """
    if not len(stream):
        return np.zeros(0)
    later = (end_ns - min_by(match, end_ns, matches, np.iinfo(np.int64).max)[match]).astype(float)
    later -= (sum_by(match, later, matches) / np.maximum(np.bincount(match, minlength=matches), 1))[match]
    first, end = np.searchsorted(stream, stream, "left"), np.searchsorted(stream, stream, "right")
    width = 2 * _OFFSET_NEIGHBOURS + 1
    start = np.maximum(np.minimum(np.arange(len(stream)) - _OFFSET_NEIGHBOURS, end - width), first)
    neighbours = start[:, None] + np.arange(width) * np.minimum(end - first, width)[:, None] // width
    lag = later - np.sort(later[neighbours])[:, _OFFSET_NEIGHBOURS]
    last_arrival = max_by(match, lag - duration_ns, matches, -np.inf)
    tails: Array = np.maximum(lag - last_arrival[match], 0)
    return tails
