"""Drains the recorder a few times a second, gives each span its step, and writes it."""

import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from otel_mgprof import schema
from otel_mgprof.capture.identity import Store
from otel_mgprof.capture.recorder import recorder
from otel_mgprof.capture.run import Run, StepTotals
from otel_mgprof.capture.spans import Collective, Span, now
from otel_mgprof.capture.works import give_up
from otel_mgprof.export.encoder import Encoder, Label
from otel_mgprof.export.output import Output
from otel_mgprof.export.stalls import Stalls
from otel_mgprof.export.thinning import Thinning
from otel_mgprof.export.timeline import Timeline, times

# The spans of the current step wait this long, since its borders and their names can change in hindsight.
HOLD_NS = 500_000_000
LINE_SPANS = 1000
MAX_STEP_SPANS = 1_000_000  # bounds the file where steps never end, as in serving
THINNED_EVERY_NS = 60 * 10**9
OVERFLOW = "they came faster than they could be written"

T = TypeVar("T")


def _drain(queue: deque[T]) -> list[T]:
    pop = queue.popleft
    return [pop() for _ in range(len(queue))]


def _is_progress(span: Span) -> bool:
    """Not what a stalled rank can go on doing: collecting garbage, polling the device, work on other threads."""
    return span.name not in (schema.GC, schema.DEVICE_SYNC) and not (type(span) is Collective and span.attributes)


class Writer:
    def __init__(self, run: Run, store: Store | None, processor: Callable[[bool], Any]) -> None:
        self._run = run
        self._encoder = Encoder(run)
        self._output = Output(run, self._encoder, processor)
        self._thinning = Thinning(run, store, self._encoder.trace_id)
        self._timeline = Timeline(self._encoder, self._thinning.keeps)
        self._stalls = Stalls(self._encoder, self._timeline, run.settings.stall_seconds)
        self._held: list[Span] = []
        self._held_user_spans: list[Any] = []
        self._texts: list[str] = []
        self._last_id = 0
        self._thinned = StepTotals()
        self._thinned_at = now()

    def flush(self) -> None:
        fresh = self._collect()
        held_before = len(self._held)
        progressed = self._write_ready(fresh, now() - HOLD_NS)
        if progressed or any(map(_is_progress, fresh)) or len(self._held) < held_before or recorder.steps.paused:
            self._texts += self._stalls.progress()
        else:
            self._texts += self._stalls.check(self._held)
        if now() - self._thinned_at > THINNED_EVERY_NS:
            self._state_thinned()
        self._end_line()
        self._timeline.forget_old()
        recorder.works.let_go_of_old()

    def finish(self, error: str | None, patience: float) -> None:
        """Writes all that is left, after giving the device and unfinished collectives `patience` seconds."""
        self._held += self._collect()
        for span in self._held:
            if type(span) is Collective and span.is_async and not error:
                give_up(span)
        deadline = time.monotonic() + patience
        while any(map(self._may_yet_end, self._held)) and time.monotonic() < deadline:
            time.sleep(0.005)
            self._held += self._collect()
        if not error:
            self._disown_tail()
            self._texts += self._stalls.finish()
        self._write_ready([], math.inf)
        still_open = self._stalls.open_spans(self._held)
        self._texts += still_open
        self._output.dropped["the GPU had not reached them at exit"] += len(self._held) - len(still_open)
        self._state_thinned()
        self._encoder.record(schema.END_RECORD, {schema.ERROR_TYPE: error} if error else {})
        self._end_line()

    def close(self, deadline: float) -> None:
        self._output.close(deadline)

    @staticmethod
    def _may_yet_end(span: Span) -> bool:
        return times(span) is None and bool(span.end or (type(span) is Collective and span.is_watched))

    def _disown_tail(self) -> None:
        step = recorder.steps.current
        trained = (schema.FORWARD, schema.BACKWARD)
        if step and not any(span.name in trained and span.start >= step.start for span in self._held):
            step.discarded = True

    def _collect(self) -> list[Span]:
        overflowed = len(recorder.queue) == recorder.queue.maxlen
        fresh = _drain(recorder.queue)
        if fresh:
            if overflowed:
                self._output.dropped[OVERFLOW] += max(0, fresh[0].id - self._last_id - 1)
            self._last_id = fresh[-1].id
        self._timeline.extend(_drain(recorder.steps.queue))  # after the spans, so that each finds its step
        if recorder.device:
            recorder.device.read()
        self._output.state(recorder.facts)
        return fresh

    def _write_ready(self, fresh: list[Span], settled_before: float) -> bool:
        """Returns whether a step was finished."""
        spans, self._held = self._held + fresh, []
        hold, encode, window = self._held.append, self._encoder.span, self._timeline.window
        since, until, label, unsettled = math.inf, math.inf, self._encoder.outside, False
        for span in spans:
            start, end = span.start, span.end
            if not since <= start < until:
                since, until, label, unsettled = window(start)
            if not end or (unsettled and end > settled_before):
                hold(span)
                continue
            own_label = label
            if type(span) is Collective:
                if not span.name:
                    continue
                if 0 < span.latest < end:
                    end = span.latest
                blocks = not span.is_async
            else:
                if end > until and label.number is not None:
                    own_label = self._cut(span, label, until, spans)
                    end = span.end
                blocks = span.name in schema.WAITS
            if span.start_mark or span.end_mark:
                if (interval := times(span)) is None:
                    hold(span)
                    continue
                start, end = interval
            if blocks:
                own_label.blocked += end - start
            if not label.kept:
                continue
            label.spans += 1
            if label.spans > MAX_STEP_SPANS:
                self._output.dropped["one step had over a million spans"] += 1
                continue
            self._texts.append(encode(span, own_label, since, start, end))
            if len(self._texts) >= LINE_SPANS:
                self._write_steps(start)
                self._end_line()
        self.write_user_spans(settled_before)
        return self._write_steps(math.inf)

    def _cut(self, region: Span, label: Label, border: float, spans: list[Span]) -> Label:
        """Splits a region around an optimizer step between its two steps. A longer one belongs to none."""
        step = self._timeline.step_at(border)
        if step is None or region.end > self._timeline.window(step.start)[1]:
            return Label(None, label.trace, "", "")
        rest = Span(next(recorder.ids), region.name, None, region.site, step.start, step.start_mark)
        rest.end, rest.end_mark, rest.attributes = region.end, region.end_mark, region.attributes
        region.end, region.end_mark = step.start, step.start_mark
        spans.append(rest)
        return label

    def _write_steps(self, before: float) -> bool:
        steps = time_spent = blocked = samples = tokens = 0
        for step, start, end in self._timeline.take_finished(before):
            label = self._timeline.label(step.number)
            steps += 1
            time_spent += end - start
            blocked += label.blocked
            samples += step.samples
            tokens += step.tokens
            if label.kept:
                self._texts.append(self._encoder.step(step, label, recorder.native_thread, start, end))
            else:
                self._thinned = _add(self._thinned, 1, end - start, 0, step.samples, 0)
        if steps:
            self._stalls.step_times.append(time_spent // steps)
            self._run.totals = _add(self._run.totals, steps, time_spent, blocked, samples, tokens)
        return steps > 0

    def _state_thinned(self) -> None:
        totals, self._thinned, self._thinned_at = self._thinned, StepTotals(), now()
        if totals.steps:
            self._encoder.record(
                schema.THINNED_RECORD,
                {
                    schema.THINNED_STEPS: totals.steps,
                    schema.THINNED_SECONDS: totals.seconds,
                    schema.THINNED_SAMPLES: totals.samples,
                },
            )

    def _end_line(self) -> None:
        texts, self._texts = self._texts, []
        self._thinning.wrote(self._output.write(texts, [], []), self._run.totals.steps)

    def write_user_spans(self, settled_before: float) -> None:
        queued, self._held_user_spans = self._held_user_spans + _drain(recorder.user_spans), []
        if not queued:
            return
        from otel_mgprof.export.listener import to_otlp

        self._output.dropped[OVERFLOW] += recorder.user_spans_lost
        recorder.user_spans_lost = 0
        offset = time.time_ns() - now()
        for at in range(0, len(queued), LINE_SPANS):
            encoded, to_export = [], []
            for item in queued[at : at + LINE_SPANS]:
                start, end = item.span.start_time, item.span.end_time
                _, until, label, unsettled = self._timeline.window(start - offset)
                marks = (item.start_mark.time, item.end_mark.time) if item.start_mark and item.end_mark else ()
                if (unsettled and end - offset > settled_before) or (0 in marks and settled_before < math.inf):
                    self._held_user_spans.append(item)
                    continue
                added = {schema.THREAD_ID: item.thread}
                in_step = label.number is not None and end - offset <= until
                if in_step and label.number is not None:
                    added[schema.ITERATION] = label.number
                if marks and 0 not in marks:
                    start, end = (mark + self._encoder.offset for mark in marks)
                label.spans += 1
                if (label.kept or not in_step) and label.spans <= MAX_STEP_SPANS:
                    encoded.append(to_otlp(item.span, start, end, added))
                if item.has_no_exporter:
                    to_export.append(item.span)
            self._thinning.wrote(self._output.write([], encoded, to_export), self._run.totals.steps)


def _add(totals: StepTotals, steps: int, time_ns: int, blocked_ns: int, samples: int, tokens: int) -> StepTotals:
    return StepTotals(
        totals.steps + steps,
        totals.seconds + time_ns / 1e9,
        totals.busy_seconds + max(0, time_ns - blocked_ns) / 1e9,
        totals.samples + samples,
        totals.tokens + tokens,
    )
