"""Small traces written span by span, with times in milliseconds."""

import itertools
import json

import msgspec
import pytest

from benchmarks.synthetic.writing import write
from mgprof_analyzer import pipeline
from mgprof_analyzer.model.options import Options

KEYS = {
    "group": "mgprof.comm.group",
    "size": "mgprof.comm.group_size",
    "seq": "mgprof.comm.seq",
    "peer": "mgprof.comm.peer",
    "bytes": "mgprof.comm.bytes",
    "is_async": "mgprof.comm.async",
    "end_is_bound": "mgprof.comm.end_is_bound",
    "wait_group": "mgprof.wait.group",
    "wait_seq": "mgprof.wait.seq",
    "step": "dl.iteration",
    "thread": "thread.id",
}


def attributes(values):
    kinds = {bool: "boolValue", int: "intValue", float: "doubleValue", str: "stringValue"}
    return [{"key": KEYS.get(key, key), "value": {kinds[type(value)]: value}} for key, value in values.items()]


class Trace:
    def __init__(self, path, world_size=2, run="run", epoch_ms=1e6):
        self.path, self.world_size, self.run, self.epoch_ms = path, world_size, run, epoch_ms
        self.ids = itertools.count(1)

    def span(self, rank, name, start, end, **values):
        span = {
            "traceId": "ab" * 16,
            "spanId": f"{next(self.ids):016x}",
            "name": name,
            "startTimeUnixNano": str(round((self.epoch_ms + start) * 1e6)),
            "endTimeUnixNano": str(round((self.epoch_ms + end) * 1e6)),
            "attributes": attributes(values),
        }
        self._write(rank, "resourceSpans", scopeSpans=[{"spans": [span]}])

    def gauge(self, rank, name, readings):
        points = [
            {"timeUnixNano": str(round((self.epoch_ms + time) * 1e6)), "asDouble": value}
            for time, value in readings.items()
        ]
        metric = {"name": name, "gauge": {"dataPoints": points}}
        self._write(rank, "resourceMetrics", scopeMetrics=[{"metrics": [metric]}])

    def _write(self, rank, signal, **scopes):
        resource = {"mgprof.run.id": self.run, "dl.rank": rank, "dl.world_size": self.world_size}
        with self.path.open("a") as file:
            print(json.dumps({signal: [{"resource": {"attributes": attributes(resource)}, **scopes}]}), file=file)

    def repeat(self, steps, length, spans_by_rank):
        """The same step again and again. A span is (name, start, end) or that and its attributes."""
        for step in range(steps):
            for rank, spans in spans_by_rank.items():
                for name, start, end, *more in [("step", 0, length), *spans]:
                    values = {"step": step, **(more[0] if more else {})}
                    values |= {key: values[key] + 100 * step for key in ("seq", "wait_seq") if key in values}
                    self.span(rank, name, step * length + start, step * length + end, **values)
        return self

    def report(self, **options):
        return pipeline.analyze([self.path], Options(**options))

    def replay_ms(self, *changes):
        with pipeline.open_analysis([self.path]) as analysis:
            return analysis.replay([changes])[0] * 1e3


def report_of(job, folder, **how):
    folder.mkdir(exist_ok=True)
    write(job, folder / "traces.jsonl", **how)
    return pipeline.analyze([folder / "traces.jsonl"])


def close_to(value):
    """Compares whole reports, or parts of them, with floats approximately."""
    value = msgspec.to_builtins(value)
    if isinstance(value, dict):
        return {key: close_to(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(close_to(each) for each in value)
    return pytest.approx(value, rel=1e-6, abs=1e-7) if isinstance(value, float) else value
