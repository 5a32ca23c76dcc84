"""One trace, fetched from the store."""

from __future__ import annotations

from typing import TypeVar

import numpy as np
from msgspec import Struct

from mgprof_analyzer.model.options import Options
from mgprof_analyzer.model.timeline import Array, GpuEvents, HostEvents, Segments
from mgprof_analyzer.store import Store

Table = TypeVar("Table", GpuEvents, HostEvents, Segments)


class Recording(Struct, frozen=True):
    texts: list[str]
    gpu: GpuEvents
    host: HostEvents
    segments: Segments
    options: Options

    def is_measured(self, step: Array) -> Array:
        """Which of these steps count: those that the user chose, or everything in a trace without steps."""
        if not (self.segments.step >= 0).any():
            return np.ones(len(step), bool)
        first, end = self.options.first_step, self.options.end_step
        is_chosen: Array = step >= max(first or 0, 0)
        return is_chosen if end is None else is_chosen & (step < end)

    def text_in(self, ids: Array, *wanted: str) -> Array:
        return np.isin(ids, [self.texts.index(text) for text in wanted if text in self.texts])

    def text_has(self, ids: Array, *parts: str) -> Array:
        has = np.zeros(len(self.texts), bool)
        for each in np.flatnonzero(np.bincount(ids)).tolist():
            has[each] = any(map(self.texts[each].__contains__, parts))
        found: Array = has[ids]
        return found

    def seconds_by_text(self, ids: Array, nanoseconds: Array) -> dict[str, float]:
        sums = np.bincount(ids, nanoseconds)
        order = np.argsort(-sums, kind="stable")[: np.count_nonzero(sums > 0)]
        return {self.texts[each]: float(sums[each]) / 1e9 for each in order.tolist() if each}


def fetch(store: Store, trace: int, options: Options) -> Recording:
    texts = dict(store.db.execute(f"SELECT id, text FROM kineto_texts WHERE trace = {trace}").fetchall())
    return Recording(
        texts=[texts[each] or "" for each in range(len(texts))],
        gpu=_table(store, "kineto_gpu", trace, GpuEvents),
        host=_table(store, "kineto_ops", trace, HostEvents),
        segments=_table(store, "kineto_segments", trace, Segments),
        options=options,
    )


def _table(store: Store, name: str, trace: int, form: type[Table]) -> Table:
    columns = store.db.execute(f"SELECT * EXCLUDE (trace) FROM {name} WHERE trace = {trace}").fetchnumpy()
    ids = np.asarray(columns.pop("id"))
    # A trace that was read both from its file and from a Parquet export is there twice.
    rows = slice(None) if (np.diff(ids) == 1).all() else np.unique(ids, return_index=True)[1]
    return form(**{key: np.asarray(column)[rows] for key, column in columns.items()})
