"""A window's spans, and its lanes: one for each step of each rank, laid end to end on a single axis.

On that axis the spans of all ranks and steps are sorted, searched and summed at once, and no two clocks ever meet.
"""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from mgprof_analyzer.measure.arrays import Array, index_in, take
from mgprof_analyzer.measure.queries import columns
from mgprof_analyzer.measure.schedule import Window
from mgprof_analyzer.measure.vocabulary import OTHER_REGIONS, Vocabulary
from mgprof_analyzer.store import Store

STEP_CODE = 0


class Spans(Struct, frozen=True):
    """The columns of sql/window_spans.sql, with `name` and `group` as codes and `rank` as an index."""

    step: Array
    rank: Array
    name: Array
    start_ns: Array
    end_ns: Array
    thread: Array
    group: Array
    group_size: Array
    seq: Array
    peer: Array  # a global rank, since the peer may be missing
    bytes: Array
    site: Array
    samples: Array
    tokens: Array
    has_group: Array
    is_async: Array
    end_is_bound: Array
    waits_for_recv: Array


class Lanes(Struct, frozen=True):
    """The measured steps, by step and then by rank."""

    step: Array  # an index into Window.measured
    rank: Array
    start_ns: Array
    length: Array
    offset: Array  # its start on the axis
    thread: Array
    samples: Array
    tokens: Array

    def __len__(self) -> int:
        return len(self.step)

    def position(self, lane: Array, time_ns: Array) -> Array:
        """A time on the axis, held inside its lane."""
        position: Array = self.offset[lane] + np.minimum(
            np.maximum(time_ns - self.start_ns[lane], 0), self.length[lane]
        )
        return position


def fetch_spans(store: Store, vocabulary: Vocabulary, window: Window) -> Spans:
    found = columns(store, "window_spans", run=vocabulary.run_hash, first=window.first, last=window.last)
    key = found.pop("key")
    found["name"] = index_in(vocabulary.name_hashes, found["name"], vocabulary.code(OTHER_REGIONS))
    found["group"] = index_in(vocabulary.group_hashes, found["group"])
    found["rank"] = index_in(vocabulary.ranks, found["rank"])
    is_kept = found["rank"] >= 0
    if (np.diff(np.sort(key)) == 0).any():
        is_kept &= np.isin(np.arange(len(key)), np.unique(key, return_index=True)[1])
    return Spans(**found) if is_kept.all() else take(Spans(**found), is_kept)


def step_rows(spans: Spans, ranks: int) -> Array:
    """The `step` spans by step and rank; the longest, where a rank has several with one number."""
    rows = np.flatnonzero(spans.name == STEP_CODE)
    lane = (spans.step[rows] - spans.step.min()) * ranks + spans.rank[rows]
    order = np.lexsort((spans.start_ns[rows] - spans.end_ns[rows], lane))
    chosen: Array = rows[order[np.diff(lane[order], prepend=-1) > 0]]
    return chosen


def make_lanes(spans: Spans, steps: Array, measured: Array, ranks: int) -> tuple[Lanes, Array]:
    """The lanes of the `step` spans at the rows `steps`, and each span's lane or -1."""
    step = index_in(measured, spans.step)
    rows = steps[step[steps] >= 0]
    length = np.maximum(spans.end_ns[rows] - spans.start_ns[rows], 1)
    lanes = Lanes(
        step=step[rows],
        rank=spans.rank[rows],
        start_ns=spans.start_ns[rows],
        length=length,
        offset=np.cumsum(length + 1) - length - 1,
        thread=spans.thread[rows],
        samples=spans.samples[rows],
        tokens=spans.tokens[rows],
    )
    lane_at = np.full((len(measured) + 1, ranks), -1)  # the last row answers for step -1
    lane_at[lanes.step, lanes.rank] = np.arange(len(lanes))
    return lanes, lane_at[step, spans.rank]
