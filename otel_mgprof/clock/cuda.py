"""Device times from pooled CUDA events."""

import os
import threading
from collections import deque
from time import perf_counter_ns as now
from typing import Any

import torch

from otel_mgprof.clock import Mark

MAX_UNREAD = 1 << 16
REANCHOR_NS = 1_000_000_000  # elapsed times are float32 milliseconds, so long distances lose precision


class CudaClock:
    """Maps events onto the host's clock without synchronizing.

    An event runs after it was queued and before it was seen done. Each time is measured from an earlier event, the
    anchor, and held within those bounds. The first bound is tight whenever the device idles, which aligns the clocks.
    """

    def __init__(self, device: int, synchronize: bool) -> None:
        self._device = device
        self._synchronize = synchronize
        # The methods of torch's C classes, which are faster than their wrappers and which no hook of ours sees.
        self._event_type: Any = torch._C._CudaEventBase
        self._stream_type: Any = torch._C._CudaStreamBase
        self._pool: list[Any] = []
        self._unread: deque[Mark] = deque()
        self._waiting: list[Mark] = []
        self._anchor: Mark | None = None
        self._streams: dict[int, Any] = {}
        self.training_stream = self.current_stream()
        self._observer_stream: Any = None
        # With one hardware queue, a stream that waits for a collective would hold up the compute behind it.
        self._may_observe = os.environ.get("CUDA_DEVICE_MAX_CONNECTIONS") != "1"
        # Querying an event from any thread invalidates a graph capture.
        self._reading = threading.Lock()
        self._captures = 0

    def current_stream(self) -> int:
        # `current_stream` builds a Python object each time, which costs more than the event.
        handle: int = torch._C._cuda_getCurrentRawStream(self._device)
        if handle not in self._streams:
            self._streams[handle] = torch.cuda.current_stream(self._device)
        return handle

    def _record(self, stream: int) -> Mark | None:
        if self.is_capturing() or len(self._unread) > MAX_UNREAD:
            return None
        try:
            event = self._pool.pop()
        except IndexError:
            event = self._event_type(enable_timing=True)
        mark = Mark(event, stream, now())
        event.record(self._streams[stream])
        self._unread.append(mark)
        return mark

    def follow(self) -> None:
        if not self.is_capturing():
            self.training_stream = self.current_stream()

    def border(self) -> Mark | None:
        if self._synchronize and not self.is_capturing():
            self.synchronize()
        return self._record(self.training_stream)

    def synchronize(self) -> None:
        self._stream_type.synchronize(self._streams[self.training_stream])

    def mark(self) -> Mark | None:
        return self._record(self.current_stream())

    def mark_after(self, future: Any) -> Mark | None:
        # Setting a stream also sets its device.
        if not self._may_observe or torch.cuda.current_device() != self._device:
            return None
        if self._observer_stream is None:
            self._observer_stream = torch.cuda.Stream(self._device)
        before = self._streams[self.current_stream()]
        torch.cuda.set_stream(self._observer_stream)  # `with torch.cuda.stream` costs more than the event
        try:
            future.wait()  # makes only this stream wait
            return self.mark()
        finally:
            torch.cuda.set_stream(before)

    def on_side_stream(self) -> bool:
        return self.current_stream() != self.training_stream

    def is_capturing(self) -> bool:
        return self._captures > 0

    def begin_capture(self) -> None:
        with self._reading:
            self._captures += 1

    def end_capture(self) -> None:
        self._captures = max(0, self._captures - 1)

    def read(self) -> None:
        with self._reading:
            if self._captures:
                return
            torch.cuda.set_device(self._device)  # or this thread would create a context on device 0
            marks = self._waiting + [self._unread.popleft() for _ in range(len(self._unread))]
            self._waiting = []
            busy: set[int] = set()
            for mark in marks:
                if mark.stream not in busy and mark.event.query():
                    self._place(mark)
                else:
                    busy.add(mark.stream)
                    self._waiting.append(mark)

    def _place(self, mark: Mark) -> None:
        anchor = self._anchor
        if anchor is None:
            mark.time = mark.queued
            self._anchor = mark
            return
        measured = anchor.time + round(anchor.event.elapsed_time(mark.event) * 1e6)
        mark.time = min(max(measured, mark.queued), now())
        spent = mark
        if mark.time != measured or measured - anchor.time > REANCHOR_NS:
            self._anchor, spent = mark, anchor
        self._pool.append(spent.event)
        spent.event = None
