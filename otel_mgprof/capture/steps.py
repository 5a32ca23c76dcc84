"""Decides where steps end. The rules use only the order of calls, so all ranks number their steps alike."""

import weakref
from collections import deque

from otel_mgprof.capture.run import Run
from otel_mgprof.capture.spans import Span, Step, now
from otel_mgprof.clock import Mark

MAX_QUEUED = 1 << 14
LOCATE_EVERY = 16
OPTIMIZER_PATIENCE = 32  # steps after which an idle optimizer is no longer expected


class Steps:
    """A step ends once every optimizer has stepped. If some have not, a new batch or a repeat ends it in hindsight."""

    def __init__(self) -> None:
        self.queue: deque[Step] = deque(maxlen=MAX_QUEUED)
        self.run: Run | None = None
        self.current: Step | None = None
        self.first_batch: Span | None = None  # where step 0 will start, unless more set-up follows
        self.locating = True  # whether the usual phases of this step note their call site
        self.explicit = False
        self.paused = False
        self.profiling = False
        self.has_optimizer = False
        self.ends_with_backward = False
        self.fetched = (0, 0)  # samples and tokens from loaders, for when forward does not show them
        self.undecided: tuple[int, Mark | None, int] | None = None  # the last optimizer's end, and its id
        self._last_seen: dict[int, int] = {}  # by optimizer id: the step in which it was made or last stepped
        self._stepped: set[int] = set()
        self._last_closer = 0
        self._counted = (0, 0)  # samples and tokens when the step became undecided

    @property
    def number(self) -> int:
        return self.current.number if self.current else 0

    def begin(self, start: int, mark: Mark | None) -> Step:
        """Starts step 0."""
        if self.first_batch:
            start, mark = self.first_batch.start, self.first_batch.start_mark
            self.first_batch = None
        step = self._open(0, start, mark)
        self._announce(0)
        return step

    def back_to_setup(self) -> None:
        """Disowns what looked like the start of step 0."""
        self.first_batch = None
        self.fetched = (0, 0)
        if self.current and not self.explicit:
            self.current.discarded = True
            self.current = None

    def restart(self) -> None:
        """The next step will be step 0 of another run."""
        self.undecided = self.first_batch = self.current = None
        self.locating = True
        self.queue.clear()
        self._stepped.clear()
        self._last_seen.update(dict.fromkeys(self._last_seen, 0))

    def end(self, time: int, mark: Mark | None) -> None:
        step = self.current
        if step is None:
            return
        if not step.samples:
            step.samples, step.tokens = self.fetched[0], step.tokens or self.fetched[1]
        self.fetched = (0, 0)
        if self._stepped:
            self.undecided = None
            self._stepped.clear()
        self._open(step.number + 1, time, mark)
        step.end_mark = mark
        step.end = time
        if self.run and self.run.on_step:
            self._announce(step.number + 1)

    def _open(self, number: int, start: int, mark: Mark | None) -> Step:
        step = self.current = Step(number, start, mark, self.profiling, self.paused)
        self.queue.append(step)
        self.locating = number < LOCATE_EVERY or not number % LOCATE_EVERY
        return step

    def _announce(self, number: int) -> None:
        if self.run and (callback := self.run.on_step):
            callback(number)

    def expect(self, optimizer: object) -> None:
        self.has_optimizer = True
        key = id(optimizer)
        if key not in self._last_seen:
            weakref.finalize(optimizer, self._last_seen.pop, key, None).atexit = False
        self._last_seen[key] = self.number

    def before_optimizer(self, optimizer: object) -> None:
        if id(optimizer) in self._stepped:
            self.decide()

    def note_optimizer(self, optimizer: object) -> None:
        self.expect(optimizer)
        self._stepped.add(id(optimizer))

    def after_optimizer(self, optimizer: object, time: int, mark: Mark | None) -> None:
        if self.explicit or self.current is None:
            return
        is_only = len(self._last_seen) == 1 and id(optimizer) in self._last_seen
        if is_only or self._is_last(optimizer, self.current, time, mark):
            self.end(time, mark)

    def _is_last(self, optimizer: object, step: Step, time: int, mark: Mark | None) -> bool:
        """Whether all optimizers have now stepped. If not, the step is undecided."""
        if self.undecided and self._counted[0]:
            step.samples, step.tokens = self._counted  # the same batch again, for another optimizer
        self.note_optimizer(optimizer)
        key, oldest = id(optimizer), step.number - OPTIMIZER_PATIENCE
        if any(seen >= oldest and other not in self._stepped for other, seen in self._last_seen.copy().items()):
            self.undecided = (time, mark, key)
            self._counted = step.samples, step.tokens
            step.likely_end = time if key == self._last_closer else 0
            return False
        self._last_closer = key
        return True

    def decide(self) -> None:
        """No further optimizer belongs to this step, so it ended with the last one."""
        if self.undecided and (step := self.current):
            time, mark, self._last_closer = self.undecided
            since = step.samples - self._counted[0], step.tokens - self._counted[1]
            step.samples, step.tokens = self._counted
            self.end(time, mark)
            self.current.samples, self.current.tokens = since

    def set_paused(self, paused: bool, mark: Mark | None) -> None:
        if paused == self.paused:
            return
        self.decide()
        self.paused = paused
        self.first_batch = None
        if self.current:
            self.current.discarded = True
            if not paused:
                self._open(self.current.number, now(), mark)

    def set_profiling(self, profiling: bool) -> None:
        self.profiling = profiling
        if self.current:
            self.current.profiled = True
