"""The work on one window of steps, wherever it runs."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from mgprof_analyzer.measure.arrays import Array, sum_by
from mgprof_analyzer.measure.flatten import FlatWindow, flatten
from mgprof_analyzer.measure.lanes import fetch_spans, make_lanes, step_rows
from mgprof_analyzer.measure.peers import pipeline_stages
from mgprof_analyzer.measure.queries import rows
from mgprof_analyzer.measure.schedule import Window
from mgprof_analyzer.measure.summary import Summary, summarise
from mgprof_analyzer.measure.timeline import bars_of
from mgprof_analyzer.measure.vocabulary import Vocabulary
from mgprof_analyzer.model.report import Bar
from mgprof_analyzer.replay.graph import Graph, build_graph
from mgprof_analyzer.store import Store


class Measured(Struct, frozen=True):
    all_steps: Array  # [rank], those that are not measured too
    all_steps_s: Array
    summary: Summary | None  # None where no step is measured

    def __add__(self, later: Measured) -> Measured:
        summary = self.summary + later.summary if self.summary and later.summary else self.summary or later.summary
        return Measured(self.all_steps + later.all_steps, self.all_steps_s + later.all_steps_s, summary)


def measure_window(store: Store, window: Window, vocabulary: Vocabulary) -> tuple[Measured, Graph | None]:
    """What travels back, and the graph, which stays where it is until it is replayed."""
    counts, seconds, flat = _flattened(store, window, vocabulary)
    if flat is None:
        return Measured(counts, seconds, None), None
    stage = pipeline_stages(flat, vocabulary)
    return Measured(counts, seconds, summarise(flat, stage, window, vocabulary)), build_graph(flat, stage, vocabulary)


def draw_step(store: Store, step: int, vocabulary: Vocabulary) -> tuple[Bar, ...]:
    flat = _flattened(store, Window(step, step, np.array([step]), np.zeros(1, int), 0.0), vocabulary)[2]
    return bars_of(flat, vocabulary) if flat else ()


def trace_of(store: Store, step: int, rank: int, run_hash: int) -> str | None:
    trace_id: str | None = rows(store, "step_trace", run=run_hash, step=step, rank=rank)[0][0]
    return trace_id


def _flattened(store: Store, window: Window, vocabulary: Vocabulary) -> tuple[Array, Array, FlatWindow | None]:
    ranks = len(vocabulary.ranks)
    spans = fetch_spans(store, vocabulary, window)
    steps = step_rows(spans, ranks)
    counts = np.bincount(spans.rank[steps], minlength=ranks)
    seconds = sum_by(spans.rank[steps], (spans.end_ns[steps] - spans.start_ns[steps]) / 1e9, ranks)
    lanes, lane = make_lanes(spans, steps, window.measured, ranks)
    return counts, seconds, flatten(spans, lanes, lane, steps, vocabulary) if len(lanes) else None
