"""Puts encoded spans into lines, sends each to the file and the exporters, and counts what is lost."""

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from otel_mgprof import schema
from otel_mgprof.capture.run import Run
from otel_mgprof.export.encoder import Encoder
from otel_mgprof.export.exporters import exporter_classes
from otel_mgprof.export.linefile import LineFile
from otel_mgprof.export.otlp_json import key_values, to_json
from otel_mgprof.guard import guard, warn_once

if TYPE_CHECKING:
    from otel_mgprof.export.forwarder import Forwarder

# Blanks among the first line's spans, which can take the count of what was lost to a disk that stayed full.
RESERVE = b" " * 640


class Output:
    def __init__(self, run: Run, encoder: Encoder, processor: Callable[[bool], Any]) -> None:
        self._run = run
        self._encoder = encoder
        self._file = LineFile(run.spans_path) if run.spans_path else None
        resource = to_json({"attributes": key_values(run.resource)})
        self._head = f'{{"resourceSpans":[{{"resource":{resource},"scopeSpans":[{{"scope":{{"name":"{schema.SCOPE}"}},'
        self._facts: object = None
        self._reserve: tuple[int, bytes] | None = None  # its offset, and the bytes before it
        self._processor = processor
        self._forwarder: Forwarder | None = None
        self.dropped: Counter[str] = Counter()  # by reason, and not yet stated in the file
        with guard():  # a bad exporter setting must not cost the file
            self._connect(exporter_classes("traces"))

    def _connect(self, classes: list[type]) -> None:
        if classes or self._processor(False):
            from otel_mgprof.export.forwarder import Forwarder

            self._forwarder = Forwarder(self._run, classes, lambda: self._processor(bool(classes)))

    def state(self, facts: dict[str, Any]) -> None:
        if facts is not self._facts:
            self._facts = facts
            self._encoder.record(schema.RUN_RECORD, facts)

    def write(self, own: list[str], others: list[dict[str, Any]], to_export: list[Any]) -> int:
        """Writes one line, with the records made meanwhile, and returns its size."""
        encoder = self._encoder
        if not self._forwarder and self._processor(False):  # the program has set up a provider since
            self._connect([])
        if self._forwarder:
            self.dropped["the collector did not take them"] += self._forwarder.take_dropped()
        stated, self.dropped = +self.dropped, Counter()
        for reason, count in stated.items():
            encoder.record(schema.DROPPED_RECORD, {schema.DROPPED_SPANS: count, schema.DROPPED_REASON: reason})
        spans, encoder.records = encoder.records + own, []
        if not spans and not others:
            return 0
        array = ",".join(spans).encode()
        if self._forwarder and (own or to_export or len(spans) > len(stated)):
            self._forwarder.offer(b"[%b]" % array, len(spans), to_export)
        scopes = "," + to_json(others)[1:-1] if others else ""
        tail = f"]}}{scopes}]}}]}}".encode()
        line = f'{self._head}"spans":['.encode(), array, tail  # joining would copy it all
        if self._file and not self._append(self._file, *line):
            self.dropped += stated
            self.dropped[f"the file could not be written: {self._file.error}"] += len(own) + len(others)
            self._facts = None
            encoder.forget_records()
        return sum(map(len, line))

    def _append(self, file: LineFile, head: bytes, array: bytes, tail: bytes) -> bool:
        if self._reserve or not array:
            return file.append(head, array, tail)
        if is_written := file.append(head, array, RESERVE, tail):
            last = array[-len(RESERVE) :]
            self._reserve = file.end - len(last + RESERVE + tail + b"\n"), last
        return is_written

    def close(self, deadline: float) -> None:
        if self._forwarder:
            self._forwarder.close(deadline)
        self.write([], [], [])
        if not (lost := self.dropped.total()):
            return
        warn_once("%d spans were dropped (%s)", lost, "; ".join(+self.dropped))
        if self._file and self._reserve:
            offset, last = self._reserve
            [(reason, _)] = self.dropped.most_common(1)
            self._encoder.record(schema.DROPPED_RECORD, {schema.DROPPED_SPANS: lost, schema.DROPPED_REASON: reason})
            self._file.overwrite(offset, last + RESERVE, last + b"," + self._encoder.records[-1].encode())
