"""The store's spans and metrics as OTLP/JSON, in batches that any receiver takes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any

import msgspec
from msgspec import Struct

from mgprof_analyzer.readers.attributes import COLUMNS, Column
from mgprof_analyzer.readers.messages import wrapped_attributes
from mgprof_analyzer.readers.parquet import table_names
from mgprof_analyzer.store import Store, sql
from otel_mgprof import schema

MAX_BATCH_BYTES = 3 << 20  # of JSON, which is longer than protobuf; gRPC drops a message past 4 MiB
_POINTS_PER_LINE = 2048
_SPAN_TOPICS = {"recorder_entries": "otlp_recorder"}
_UNNAMED_SERVICE = "unknown_service"
_COUNTERS = (
    schema.GPU_PCIE_IO, schema.GPU_ENERGY, schema.GPU_NVLINK_IO, schema.ALLOCATOR_RETRIES, schema.PROCESS_CPU_TIME,
    schema.PROCESS_DISK_IO, schema.HOST_NETWORK_IO, schema.STEPS_DONE,
)  # fmt: skip
_LABEL_KEYS = {schema.PROCESS_DISK_IO: schema.DISK_DIRECTION, schema.GPU_THROTTLED: schema.THROTTLE_REASON}
_CUMULATIVE = 2

_RESOURCES = "SELECT run, rank, service, max(world_size), max(host), max(attributes) FROM resources GROUP BY ALL"
_POINTS = "SELECT DISTINCT run, rank, name, device, label, time_ns, value FROM metrics ORDER BY ALL"


class Batch(Struct, frozen=True):
    resource: dict[str, Any]
    spans: list[bytes]

    def line(self) -> bytes:
        return _line(b"Spans", self.resource, b'"spans":[%b]' % b",".join(self.spans))


def span_batches(store: Store) -> Iterator[Batch]:
    resources = _resources(store)
    topics = ["unrepeated_spans", *(_SPAN_TOPICS[table] for table in table_names(store) if table in _SPAN_TOPICS)]
    query = f"""
        WITH outgoing AS NOT MATERIALIZED ({" UNION ALL BY NAME ".join(f"({sql(topic)})" for topic in topics)})
        SELECT run, rank, service,
            encode(concat('{{"traceId":"', trace_id, '","spanId":"', span_id, '","parentSpanId":"' || parent_id,
                '","name":', to_json(name), ',"kind":1,"startTimeUnixNano":"', start_ns,
                '","endTimeUnixNano":"', end_ns, '","attributes":[')),
            encode(concat_ws(',', {", ".join(map(_attribute_json, COLUMNS))})),
            attributes
        FROM (FROM ({sql("otlp_ids")}) ORDER BY run, rank, service, start_ns, end_ns DESC)"""
    for process, rows in groupby(store.rows(query), itemgetter(0, 1, 2)):
        resource = resources.get(process) or resources.get(process[:2]) or _resource(*process)
        batch, size = Batch(resource, []), 0
        for *_, head, known, others in rows:
            span = b"%b%b]}" % (head, (known + _other_attributes(others)).lstrip(b","))
            if size + len(span) > MAX_BATCH_BYTES and batch.spans:
                yield batch
                batch, size = Batch(resource, []), 0
            batch.spans.append(span)
            size += len(span) + 1
        yield batch


def metric_lines(store: Store) -> Iterator[bytes]:
    resources = _resources(store)
    for (run, rank, name, device, label), rows in groupby(store.rows(_POINTS), itemgetter(0, 1, 2, 3, 4)):
        labels = {schema.HW_ID: device, _LABEL_KEYS.get(name, schema.DIRECTION): label}
        attributes = wrapped_attributes({key: value for key, value in labels.items() if value})
        points = [{"timeUnixNano": str(time), "asDouble": value, "attributes": attributes} for *_, time, value in rows]
        for start in range(0, len(points), _POINTS_PER_LINE):
            series = {"dataPoints": points[start : start + _POINTS_PER_LINE]}
            counter = {"sum": series | {"aggregationTemporality": _CUMULATIVE, "isMonotonic": True}}
            metric = msgspec.json.encode({"name": name} | (counter if name in _COUNTERS else {"gauge": series}))
            yield _line(b"Metrics", resources.get((run, rank)) or _resource(run, rank), b'"metrics":[%b]' % metric)


def _line(signal: bytes, resource: dict[str, Any], items: bytes) -> bytes:
    attributes = msgspec.json.encode(wrapped_attributes(resource))
    scope = b'{"scope":{"name":"%b"},%b}' % (schema.SCOPE.encode(), items)
    return b'{"resource%b":[{"resource":{"attributes":%b},"scope%b":[%b]}]}\n' % (signal, attributes, signal, scope)


def _attribute_json(column: Column) -> str:
    """SQL for the column as a KeyValue, or NULL."""
    value = {
        "integer": f"""'"intValue":"' || {column.name} || '"'""",
        "flag": f"""'"boolValue":' || {column.name}""",
        "text": f"""'"stringValue":' || to_json({column.name})""",
    }[column.kind]
    return f"""'{{"key":"{column.attribute}","value":{{' || {value} || '}}}}'"""


@lru_cache(maxsize=1024)
def _other_attributes(attributes: str | None) -> bytes:
    pairs = wrapped_attributes(msgspec.json.decode(attributes or "{}"))
    return b"".join(b"," + msgspec.json.encode(pair) for pair in pairs)


def _resources(store: Store) -> dict[tuple[Any, ...], dict[str, Any]]:
    """By run, rank and service, and by run and rank alone."""
    rows = store.db.execute(_RESOURCES).fetchall()
    return {key: _resource(*row) for row in rows for key in (row[:3], row[:2])}


def _resource(
    run: str,
    rank: int,
    service: str | None = None,
    world_size: int | None = None,
    host: str | None = None,
    others: str | None = None,
) -> dict[str, Any]:
    named = {
        schema.SERVICE_NAME: service or _UNNAMED_SERVICE,
        schema.HOST_NAME: host,
        schema.RUN_ID: run or None,
        schema.RANK: rank,
        schema.WORLD_SIZE: world_size,
    }
    return {key: value for key, value in named.items() if value is not None} | dict(msgspec.json.decode(others or "{}"))
