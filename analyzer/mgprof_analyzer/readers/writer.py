"""Writes decoded spans and metrics into the store, in batches."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from mgprof_analyzer.readers.attributes import ABSENT, ABSURD, COLUMNS
from mgprof_analyzer.readers.limits import MAX_TIME_NS
from mgprof_analyzer.readers.messages import Metric, Span, plain
from mgprof_analyzer.readers.origins import Origin, Origins
from mgprof_analyzer.readers.rows import Columns, Insert, objects, sql_text, text_columns
from mgprof_analyzer.readers.span_columns import blank, span_columns
from otel_mgprof import schema

_SPANS_AT_ONCE = 512  # few enough that their objects stay in the processor's cache
_ROWS_AT_ONCE = 61_440  # half of one of DuckDB's row groups
_LABELS = (schema.DIRECTION, schema.DISK_DIRECTION, schema.THROTTLE_REASON)

_OPTIONAL = {"service": "nullif(service, '')", "attributes": "nullif(attributes, '')"} | {
    column.name: {
        "text": f"nullif({column.name}, '')",
        "integer": f"nullif({column.name}, {ABSENT})",
        "flag": f"nullif({column.name}, {ABSENT}) > 0",
    }[column.kind]
    for column in COLUMNS
}


class Tally(Struct):
    spans: int = 0
    set_aside: int = 0
    metric_points: int = 0


class Writer:
    """`place` names the input, for the keys of spans that have no ids."""

    def __init__(self, insert: Insert, place: str) -> None:
        self.origins = Origins()
        self.tally = Tally()
        self._inserted = 0
        self._insert = insert
        self._place = sql_text(ascii(place))
        self._spans: list[Span] = []
        self._span_origins: list[Origin] = []
        self._batches: list[Columns] = []
        self._waiting_rows = 0
        self._writers: dict[Origin, None] = {}
        self._points: list[tuple[str, int, str, str, str, int, float]] = []

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(sorted({origin.source for origin in self._writers}))

    def add_spans(self, origin: Origin, spans: Sequence[Span]) -> None:
        self._spans += spans
        self._span_origins += [origin] * len(spans)
        if len(self._spans) >= _SPANS_AT_ONCE:
            self._make_batch()

    def add_metrics(self, origin: Origin, metrics: Iterable[Metric]) -> None:
        if origin.rank == ABSURD:
            return
        for metric in metrics:
            series = metric.gauge or metric.sum
            for point in series.data_points if series else ():
                value = point.as_int if point.as_double is None else point.as_double
                if value is None or not math.isfinite(value) or not 0 <= point.time_unix_nano <= MAX_TIME_NS:
                    continue
                device = label = ""
                for attribute in point.attributes or ():
                    if attribute.key == schema.HW_ID:
                        device = str(plain(attribute.value))
                    elif attribute.key in _LABELS:
                        label = str(plain(attribute.value))
                self._points.append((origin.run, origin.rank, metric.name, device, label, point.time_unix_nano, value))
                self.tally.metric_points += 1
        if len(self._points) >= _ROWS_AT_ONCE:
            self._insert_points()

    def take_tally(self) -> Tally:
        """Of what was added since the last call."""
        self._make_batch()
        tally, self.tally = self.tally, Tally()
        return tally

    def finish(self) -> None:
        self._make_batch()
        self._insert_spans()
        self._insert_points()
        if self._writers:
            self._insert("resources", text_columns([origin.row() for origin in self._writers]))

    def _make_batch(self) -> None:
        if not self._spans:
            return
        columns, carried = span_columns(self._spans)
        for row, attributes in carried.items():
            stated = self._span_origins[row]
            self._span_origins[row] = self.origins.of(stated.source, stated.attributes | attributes)
        origins = objects(self._span_origins, len(self._spans))
        self._spans, self._span_origins = [], []

        starts = np.flatnonzero(np.concatenate(([True], origins[1:] != origins[:-1])))
        lengths = np.diff(starts, append=len(origins))
        stretches = origins[starts].tolist()
        columns["run"] = objects(origin.run for origin in stretches).repeat(lengths)
        columns["service"] = objects(origin.service for origin in stretches).repeat(lengths)
        columns["rank"] = np.array([origin.rank for origin in stretches], np.int32).repeat(lengths)

        is_absurd = columns.pop("is_absurd") | (columns["rank"] == ABSURD)
        if is_absurd.any():
            self.tally.set_aside += int(is_absurd.sum())
            columns = {name: column[~is_absurd] for name, column in columns.items()}
            stretches = origins[~is_absurd].tolist()
        self._writers.update(dict.fromkeys(stretches))
        self._batches.append(columns)
        self.tally.spans += len(columns["name"])
        self._waiting_rows += len(columns["name"])
        if self._waiting_rows >= _ROWS_AT_ONCE:
            self._insert_spans()

    def _insert_spans(self) -> None:
        batches, count = self._batches, self._waiting_rows
        self._batches, self._waiting_rows = [], 0
        if not count:
            return
        dtypes: dict[str, np.dtype[Any]] = {name: column.dtype for batch in batches for name, column in batch.items()}
        columns = {
            name: np.concatenate([each[name] if name in each else blank(len(each["name"]), dtype) for each in batches])
            for name, dtype in dtypes.items()
        }
        columns["ordinal"] = np.arange(self._inserted, self._inserted + count)
        self._inserted += count
        optional = ", ".join(f"{value} AS {name}" for name, value in _OPTIONAL.items() if name in columns)
        self._insert(
            "spans",
            columns,
            "* EXCLUDE (place), span_key(trace_id, span_id, name, start_ns, end_ns, place) AS key",
            f"""(SELECT run, rank, name, start_ns, end_ns, {optional}, hash({self._place}, ordinal) AS place,
                hex_id(trace_id) AS trace_id, hex_id(span_id) AS span_id, hex_id(parent_id) AS parent_id
                FROM columns)""",
        )

    def _insert_points(self) -> None:
        if not self._points:
            return
        run, rank, name, device, label, time_ns, value = zip(*self._points, strict=True)
        columns: Columns = {
            "run": objects(run),
            "rank": np.array(rank, np.int32),
            "name": objects(name),
            "device": objects(device),
            "label": objects(label),
            "time_ns": np.array(time_ns, np.int64),
            "value": np.array(value, np.float64),
        }
        self._insert("metrics", columns)
        self._points = []
