"""When a rank makes no progress, writes what it is in and its Python stack. Nothing here calls into a backend."""

import statistics
import sys
import traceback
from collections import deque

from otel_mgprof import schema
from otel_mgprof.capture.recorder import recorder
from otel_mgprof.capture.sites import is_ours
from otel_mgprof.capture.spans import Collective, Span, Step, now
from otel_mgprof.export.encoder import OPEN, Encoder, Label
from otel_mgprof.export.otlp_json import fragment
from otel_mgprof.export.timeline import Timeline

USUAL_STEPS = 5  # a stall lasts at least this many
SETUP_PATIENCE = 3  # times the setting, before any step has finished
LONGEST_PATIENCE_NS = 300 * 10**9  # below the ten minutes after which NCCL's watchdog ends the process
MAX_FRAMES = 64


def _stack() -> str:
    """Without source lines, which can hold secrets."""
    frames = traceback.walk_stack(frame) if (frame := sys._current_frames().get(recorder.thread)) else ()
    lines = [
        f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}\n'
        for frame, line in frames
        if not is_ours(frame.f_code.co_filename)
    ]
    return fragment({schema.STACK: "".join(reversed(lines[:MAX_FRAMES]))})


def _start(span: Span | Step) -> int:
    """0 if the device has not come this far."""
    return span.start_mark.time if span.start_mark else span.start


def _is_open(span: Span) -> bool:
    return bool(_start(span)) and (not span.end or (span.end_mark is not None and not span.end_mark.time))


class Stalls:
    def __init__(self, encoder: Encoder, timeline: Timeline, seconds: float) -> None:
        self._encoder = encoder
        self._timeline = timeline
        self._shortest = round(seconds * 1e9)
        self.step_times: deque[int] = deque(maxlen=16)
        self._since = now()
        self._reported = 0  # how long the stall had lasted when it was last written
        self._outside: int | None = None  # the id of an open span outside steps
        self._step: tuple[Step, Label] | None = None  # the last step written as open

    def progress(self) -> list[str]:
        """Returns the finished form of an open span that has no other."""
        finished = [] if self._outside is None else [self._outside_span("")]
        self._since, self._reported, self._outside = now(), 0, None
        return finished

    def check(self, held: list[Span]) -> list[str]:
        """Writes again at ever longer intervals, so the file shows how long the stall has lasted."""
        stalled = now() - self._since
        if self._reported:
            due = self._reported + min(self._reported, LONGEST_PATIENCE_NS)
        elif self.step_times:
            usual = statistics.median_low(self.step_times)
            due = max(self._shortest, usual, min(USUAL_STEPS * usual, LONGEST_PATIENCE_NS))
        else:
            due = SETUP_PATIENCE * self._shortest
        if stalled < due:
            return []
        self._reported = stalled
        stack = _stack()
        spans = self.open_spans(held, stack)
        if any(map(_holds_up_training, filter(_is_open, held))):
            stack = ""
        if step := next((step for step in self._timeline.unwritten() if _start(step)), None):
            self._step = step, self._timeline.label(step.number)
            return [*spans, self._encoder.step(*self._step, recorder.native_thread, _start(step), now(), OPEN + stack)]
        if stack:
            self._outside = self._outside or self._encoder.new_id()
            spans.append(self._outside_span(OPEN + stack))
        return spans

    def open_spans(self, held: list[Span], stack: str = "") -> list[str]:
        spans = [span for span in held if _is_open(span)]
        innermost = next(filter(_holds_up_training, reversed(spans)), None)
        texts, time = [], now()
        for span in spans:
            since, _, label, _ = self._timeline.window(span.start)
            extra = OPEN + stack if span is innermost else OPEN
            texts.append(self._encoder.span(span, label, since, _start(span), time, extra))
        return texts

    def _outside_span(self, attributes: str) -> str:
        name = f'"{schema.OUTSIDE_STEPS}"'
        return self._encoder.text(self._encoder.outside.trace, self._outside, "", name, self._since, now(), attributes)

    def finish(self) -> list[str]:
        """At a clean exit, a step that never ended was only the program's tail."""
        spans = self.progress()
        if self._step and not self._step[0].end:
            step, label = self._step
            name = f'"{schema.OUTSIDE_STEPS}"'
            spans.append(self._encoder.text(label.trace, label.root, "", name, _start(step), now(), ""))
        return spans


def _holds_up_training(span: Span) -> bool:
    return not (isinstance(span, Collective) and span.is_async)
