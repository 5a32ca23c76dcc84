"""Metrics over the measured steps, on one grid of time for all ranks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from mgprof_analyzer.measure.arrays import Array, grouped, index_in, max_by, min_by, stack, take
from mgprof_analyzer.measure.queries import columns, rows
from mgprof_analyzer.store import Store
from otel_mgprof import schema

COUNTERS = (
    schema.GPU_PCIE_IO,
    schema.GPU_ENERGY,
    schema.GPU_NVLINK_IO,
    schema.ALLOCATOR_RETRIES,
    schema.PROCESS_CPU_TIME,
    schema.PROCESS_DISK_IO,
    schema.HOST_NETWORK_IO,
    schema.STEPS_DONE,
)
_CONSTANTS = (schema.GPU_MEMORY_LIMIT, schema.GPU_POWER_LIMIT, schema.GPU_SM_CLOCK_LIMIT, schema.HOST_MEMORY_LIMIT)
_MOST_POINTS = 64
_LAGGING = (schema.GPU_UTILIZATION, schema.GPU_MEMORY_BANDWIDTH)  # NVML's means over the last second at most
_LAG_NS = 1e9


class Points(Struct, frozen=True):
    """The columns of sql/metric_points.sql."""

    run: Array
    name: Array
    label: Array
    rank: Array
    device: Array
    time_ns: Array
    mean: Array
    peak: Array


class MetricPoints(Struct, frozen=True):
    points: Points
    words: dict[int, str]  # by hash


class Series(Struct, frozen=True):
    """One metric on every rank; NaN where a rank has none. A counter is given as its rate per second."""

    values: Array  # [rank, point], from the rank's first measured step to its last
    peak: Array  # [rank]

    @property
    def mean(self) -> Array:
        by_rank: Array = self.values.mean(axis=1)
        return by_rank


Metrics = dict[tuple[str, str], Series]
"""By name and label."""


def read_points(store: Store) -> MetricPoints:
    words = dict(rows(store, "metric_words"))
    if not words:
        return MetricPoints(Points(*(np.zeros(0, np.uint64) for _ in Points.__struct_fields__)), {})
    return MetricPoints(Points(**columns(store, "metric_points")), words)


def resample(pieces: Sequence[MetricPoints], run_hash: int, ranks: Array, start_ns: Array, end_ns: Array) -> Metrics:
    """Each rank's series between its own `start_ns` and `end_ns`, so that no clock is held against another."""
    if not (pieces := [piece for piece in pieces if piece.words]):
        return {}
    words = {key: word for piece in pieces for key, word in piece.words.items()}
    points = stack([piece.points for piece in pieces])
    points = take(points, (points.run == run_hash) & np.isin(points.rank, ranks[end_ns > start_ns]))
    metrics: Metrics = {}
    examples, kind = grouped(points.name, points.label)
    for index, example in enumerate(examples):
        name, own = words[int(points.name[example])], take(points, kind == index)
        rank = index_in(ranks, own.rank)
        series = _on_grid(
            name, own, rank, (own.time_ns - start_ns[rank]) / (end_ns - start_ns)[rank], end_ns - start_ns
        )
        if series is not None:
            metrics[name, words[int(points.label[example])]] = series
    return dict(sorted(metrics.items()))


def _on_grid(name: str, points: Points, rank: Array, when: Array, length_ns: Array) -> Series | None:
    """`when` runs from 0 to 1 over the measured steps."""
    is_inside = (when >= 0) & (when <= 1)
    if name in _LAGGING:
        is_inside &= ~_tells_of_warm_up(rank, when, length_ns)
    # A gauge read before or after the steps says nothing of them, but a counter is pinned by such readings.
    is_used = is_inside | (name in COUNTERS) | (name in _CONSTANTS)
    is_used &= points.device == _busiest_device(points, rank, len(length_ns))[rank]
    if not is_used.any():
        return None
    inside = np.bincount(rank[is_inside & is_used])
    count = int(np.clip(np.median(inside[inside > 0]), 1, _MOST_POINTS)) if inside.any() else 1
    used = np.flatnonzero(is_used)
    used = used[np.lexsort((when[used], rank[used]))]
    values = np.full((len(length_ns), count), np.nan)
    for own in np.split(used, np.flatnonzero(np.diff(rank[used])) + 1):
        times, readings, row = when[own], points.mean[own], rank[own[0]]
        if name not in COUNTERS:
            values[row] = np.interp(np.linspace(times[0], times[-1], count), times, readings)
        elif (first := max(times[0], 0)) < (last := min(times[-1], 1)):
            totals = np.interp(np.linspace(first, last, count + 1), times, readings)
            values[row] = np.maximum(np.diff(totals), 0) * count / ((last - first) * length_ns[row] / 1e9)
    if np.isnan(values).all():
        return None
    is_known = ~np.isnan(values[:, 0])
    peak = max_by(rank[used], points.peak[used], len(length_ns), -np.inf)
    return Series(values, np.where(is_known, peak, np.nan))


def _tells_of_warm_up(rank: Array, when: Array, length_ns: Array) -> Array:
    """The first reading in the measured steps, if it came early and the one before it lies outside them."""
    first = min_by(rank[when >= 0], when[when >= 0], len(length_ns), np.inf)
    has_earlier = max_by(rank, when < 0, len(length_ns), False)
    is_early: Array = (when == first[rank]) & has_earlier[rank] & (when * length_ns[rank] < _LAG_NS)
    return is_early


def _busiest_device(points: Points, rank: Array, ranks: int) -> Array:
    """Of a rank that reports several GPUs, the one with the highest readings stands for it."""
    example, series = grouped(rank, points.device)
    example = example[np.argsort(np.bincount(series, points.mean) / np.bincount(series), kind="stable")]
    device = np.zeros(ranks, np.uint64)
    device[rank[example]] = points.device[example]
    return device
