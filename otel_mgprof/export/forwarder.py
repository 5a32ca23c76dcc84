"""Hands spans to the user's exporters on a thread of its own, so that a slow collector delays nothing else."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, TraceFlags

from otel_mgprof import schema
from otel_mgprof.capture.run import Run
from otel_mgprof.export.exporters import has_endpoint, make_exporters
from otel_mgprof.export.otlp_json import own_attributes
from otel_mgprof.guard import guard, warn_once

MAX_WAITING = 20_000  # spans
BATCH = 512  # far below gRPC's 4 MiB

_SCOPE = InstrumentationScope(schema.SCOPE)
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)


class _OneResource(Resource):
    """The OTLP encoder hashes the resource of every span, which the SDK does by way of JSON."""

    def __hash__(self) -> int:
        return id(self)


class Forwarder:
    """Sends to the exporters that the environment names, or else to the processors of a provider set up in code."""

    def __init__(self, run: Run, classes: list[type], processor: Callable[[], Any]) -> None:
        self._resource = _OneResource(run.resource)
        self._exporters = make_exporters(classes)
        self._processor = processor
        self._queue: queue.SimpleQueue[tuple[bytes, list[ReadableSpan], int] | None] = queue.SimpleQueue()
        self._offered = self._handled = self._failed = self._refused = self._reported = 0
        self._is_expected = has_endpoint("traces")  # a distro asks for OTLP even where there is no collector
        self._thread = threading.Thread(target=self._run, name="mgprof-forwarder", daemon=True)
        self._thread.start()

    def offer(self, own: bytes, own_count: int, others: list[ReadableSpan]) -> None:
        """`own` is a JSON array of our spans."""
        count = own_count + len(others)
        if self._offered - self._handled > MAX_WAITING:
            self._refused += count
        else:
            self._offered += count
            self._queue.put((own, others, count))

    def take_dropped(self) -> int:
        dropped = self._failed + self._refused - self._reported
        self._reported += dropped
        if not dropped or not self._is_expected:
            return 0
        warn_once("the collector is not taking spans; training goes on")
        return dropped

    def close(self, deadline: float) -> None:
        self._queue.put(None)
        self._thread.join(max(0.0, deadline - time.monotonic()))
        self._refused += self._offered - self._handled

    def _run(self) -> None:
        while item := self._queue.get():
            own, others, count = item
            sent = 0
            with guard():
                spans = [*map(self._own, msgspec.json.decode(own)), *map(self._adopt, others)]
                for at in range(0, count, BATCH):
                    batch = spans[at : at + BATCH]
                    sent += len(batch) * self._send(batch)
            self._failed += count - sent
            self._handled += count
        with guard():
            for exporter in self._exporters:
                exporter.shutdown()

    def _send(self, spans: Sequence[ReadableSpan]) -> bool:
        if processor := self._processor():
            for span in spans:
                if span.instrumentation_scope is _SCOPE:
                    processor.on_end(span)
        results = [exporter.export(spans) for exporter in self._exporters]
        succeeded = SpanExportResult.FAILURE not in results
        self._is_expected |= succeeded
        return succeeded

    def _own(self, span: dict[str, Any]) -> ReadableSpan:
        trace, parent = int(span["traceId"], 16), span["parentSpanId"]
        return ReadableSpan(
            span["name"],
            SpanContext(trace, int(span["spanId"], 16), False, _SAMPLED),
            SpanContext(trace, int(parent, 16), False, _SAMPLED) if parent else None,
            self._resource,
            own_attributes(span["attributes"]),
            start_time=int(span["startTimeUnixNano"]),
            end_time=int(span["endTimeUnixNano"]),
            instrumentation_scope=_SCOPE,
        )

    def _adopt(self, span: ReadableSpan) -> ReadableSpan:
        span._resource = self._resource
        return span
