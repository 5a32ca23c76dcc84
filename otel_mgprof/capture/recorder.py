"""The training thread's timeline: a stack of open phases, and the queues that the writer drains."""

import threading
from collections import deque
from collections.abc import Callable
from itertools import count
from typing import Any

from otel_mgprof import schema
from otel_mgprof.capture.batches import Batches
from otel_mgprof.capture.spans import Attributes, Collective, Group, Site, Span, Wait, now
from otel_mgprof.capture.steps import Steps
from otel_mgprof.capture.works import Works
from otel_mgprof.clock import DeviceClock, Mark

MAX_QUEUED = 1 << 16
REOPEN_NS = 100_000_000  # well within the time for which the writer holds spans back


def _ignore(*_: object) -> None:
    pass


class Recorder:
    def __init__(self) -> None:
        self.on_work: Callable[[], None] = _ignore  # each is called once, on the thread that does it
        self.on_training: Callable[[], None] = _ignore
        self.forget()

    def forget(self) -> None:
        self.facts: Attributes = {}
        self.steps = Steps()
        self.reset()

    def reset(self) -> None:
        """Forgets all but the facts and the optimizers, which a forked child shares."""
        self.steps.restart()
        self.steps.run = None
        self.thread = 0  # the training thread; 0 turns the phase hooks off
        self.native_thread = 0
        self.top: Span | None = None
        self.recent: Span | None = None  # the last span to start
        self.opaque = False  # inside a phase whose module calls and fetches are only its parts
        self.backward: Span | None = None
        self.backward_site: Site | None = None  # the last one noted, for collectives launched from C++
        self.optimizing = False
        self.optimizer_ran = False
        self.forwards = 0  # since the last backward or batch
        self.has_worked = False
        self.has_trained = False
        self.has_marked = False  # through the API
        self.device: DeviceClock | None = None
        self.ids = count(1)
        self.queue: deque[Span] = deque(maxlen=MAX_QUEUED)
        self.user_spans: deque[Any] = deque(maxlen=MAX_QUEUED // 4)
        self.user_spans_lost = 0
        self.put: Callable[[Span], None] = self.queue.append
        self.batches = Batches()
        self.works = Works()
        self.groups: dict[str, Group] = {}
        self.own_groups: dict[str, Group] = {}  # named through the API
        self.buckets: list[Collective] = []  # launched in this backward pass, and left for DDP to wait on
        self.known_buckets: dict[int, tuple[Group, int, object]] = {}  # by tensor id: group, bytes, weak reference
        self.uses_ddp = False
        self.largest = dict.fromkeys(schema.COLLECTIVES, 0)  # bytes, of the message whose dtype is stated
        self.models: dict[int, bool] = {}  # by id: whether it is being trained
        self.loader_facts: Attributes = {}

    def take_thread(self) -> None:
        self.thread, self.native_thread = threading.get_ident(), threading.get_native_id()

    def offer_thread(self) -> bool:
        """Training seems to be on this thread. Moves there, unless it is under way on another."""
        if not self.thread or self.top:
            return False
        if self.has_trained and any(thread.ident == self.thread for thread in threading.enumerate()):
            return False
        self.take_thread()
        return True

    def enter(self, name: str, site: Site | None = None, opaque: bool = True) -> Span:
        device = self.device
        mark = None if device is None else device.border()
        span = self.top = self.recent = Span(next(self.ids), name, self.top, site, now(), mark, self.opaque)
        if opaque:
            self.opaque = True
        self.put(span)
        return span

    def leave(self, span: Span, _result: object = None) -> None:
        if self.device is not None:
            span.end_mark = self.device.border()
        span.end = now()
        self.top = span.parent
        self.opaque = span.in_opaque

    def reopen(self, name: str) -> Span | None:
        """Continues the last span, if it has this name and has only just ended."""
        span = self.recent
        if not span or span.name != name or span.parent is not self.top or now() - span.end > REOPEN_NS:
            return None
        span.end = 0
        self.top = span
        self.opaque = True
        return span

    def add(
        self,
        name: str,
        start: int,
        end: int,
        start_mark: Mark | None,
        end_mark: Mark | None,
        attributes: Attributes | None = None,
    ) -> Span:
        """Records a span that is already over."""
        span = Span(next(self.ids), name, self.top, None, start, start_mark, False, end, end_mark, attributes)
        self.put(span)
        return span

    def begin_wait(self, target: Collective, site: Site | None, start: int, mark: Mark | None) -> Wait:
        wait = self.recent = Wait(next(self.ids), schema.COMM_WAIT, self.top, site, start, mark, target=target)
        self.put(wait)
        return wait

    def put_user_span(self, span: object) -> None:
        if not self.steps.paused:
            self.user_spans_lost += len(self.user_spans) == self.user_spans.maxlen
            self.user_spans.append(span)

    def border(self) -> Mark | None:
        return self.device.border() if self.device else None

    def note_work(self) -> None:
        if not self.has_worked:
            self.has_worked = True
            self.on_work()

    def note_training(self) -> None:
        if not self.has_trained:
            self.has_trained = self.has_worked = True
            self.on_training()

    def state(self, facts: Attributes) -> None:
        """Facts are replaced, not changed, so the writer sees news by identity."""
        if any(self.facts.get(key) != value for key, value in facts.items()):
            self.facts = self.facts | facts

    def set_paused(self, paused: bool) -> None:
        """Steps and collectives are still counted, so that ranks agree afterwards."""
        self.put = _ignore if paused else self.queue.append
        self.recent = None
        self.steps.set_paused(paused, self.border())


recorder = Recorder()
# Python 3.11 binds a method anew at each call if its object was imported.
enter, leave = recorder.enter, recorder.leave
