"""Links what a program waits on, a Work or an output tensor, to its collective, while keeping neither alive."""

import weakref
from threading import get_ident

from otel_mgprof.capture.spans import Collective, now

HANDOVER_NS = 50_000_000
MAX_OUTPUTS = 4096


def give_up(span: Collective) -> None:
    """Nobody can wait for it any more, so its end will never be seen."""
    if not span.end and not span.is_watched:
        span.waited_at = span.end = now()


class Works:
    def __init__(self) -> None:
        # The launcher receives the same Python object for a Work only if ours is still alive at that moment.
        self._launched: dict[int, tuple[object, list[Collective]]] = {}  # by thread
        self._handed_over: dict[int, tuple[weakref.ref[object], list[Collective]]] = {}  # by id of the Work
        self._outputs: dict[int, Collective] = {}  # by storage
        self.aside: dict[int, Collective] = {}  # by side stream: the last one that ended on it
        self.last_watched: Collective | None = None  # the last whose end a thread of the backend's reports
        self.batch: list[Collective] | None = None  # being coalesced into one Work

    def link(self, work: object, spans: list[Collective]) -> None:
        thread = get_ident()
        if thread in self._launched:
            self._let_go(thread)
        self._launched[thread] = (work, spans)

    def _let_go(self, thread: int) -> None:
        if entry := self._launched.pop(thread, None):
            work, spans = entry
            key = id(work)

            def dropped(_: object) -> None:
                self._handed_over.pop(key, None)
                for span in spans:
                    give_up(span)

            self._handed_over[key] = (weakref.ref(work, dropped), spans)

    def let_go_of_old(self) -> None:
        for thread, (_, spans) in self._launched.copy().items():
            if now() - spans[-1].start > HANDOVER_NS and spans[-1].is_async:
                self._let_go(thread)

    def claim(self, work: object) -> list[Collective] | None:
        thread = get_ident()
        entry = self._launched.get(thread)
        if entry and entry[0] is work:
            self._launched.pop(thread, None)
            return entry[1]
        for other, (launched, _) in self._launched.copy().items():
            if launched is work:
                self._let_go(other)
        handed_over = self._handed_over.pop(id(work), None)
        return handed_over[1] if handed_over else None

    def link_output(self, storage: int, span: Collective) -> None:
        if len(self._outputs) >= MAX_OUTPUTS:
            give_up(self._outputs.pop(next(iter(self._outputs))))
        if earlier := self._outputs.get(storage):
            give_up(earlier)
        self._outputs[storage] = span

    def claim_output(self, storage: int) -> Collective | None:
        return self._outputs.pop(storage, None)
