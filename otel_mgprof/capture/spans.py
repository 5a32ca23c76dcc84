"""The records of the training thread. Each is queued as it starts, and finished in place.

They are not tracked by the garbage collector, so recording brings no collection forward. They must form no cycle.
Times are nanoseconds of `now`; an `end` of 0 means still open.
"""

from time import perf_counter_ns as now

from msgspec import Struct

from otel_mgprof.clock import Mark

__all__ = ["Attributes", "Collective", "Group", "Site", "Span", "Step", "Wait", "now"]

Attributes = dict[str, str | int | float | bool]
Site = tuple[str, int, str]  # file, line, function


class Span(Struct, gc=False, eq=False):
    id: int
    name: str
    parent: "Span | None"
    site: Site | None
    start: int
    start_mark: Mark | None = None
    in_opaque: bool = False  # the recorder's state outside this span
    end: int = 0
    end_mark: Mark | None = None
    attributes: Attributes | None = None


class Group(Struct, gc=False, eq=False):
    name: str
    size: int
    ranks: list[int]  # global, by group rank; empty where torch does not know them
    backend: str
    description: str
    counts: dict[object, int] = {}  # the next `seq`: under None for collectives, under (op, peer) for messages

    @property
    def blocks_host(self) -> bool:
        """Whether a wait for GPU tensors stops the caller, and not only its stream."""
        return self.backend == "gloo" or "cuda:gloo" in self.backend

    def take_seq(self, key: object) -> int:
        seq = self.counts.get(key, 0)
        self.counts[key] = seq + 1
        return seq

    def global_rank(self, group_rank: int) -> int:
        return self.ranks[group_rank] if self.ranks else group_rank


class Collective(Span, gc=False, eq=False):
    group: Group = None  # type: ignore[assignment]  # always given, but by position, which is faster than by keyword
    seq: int | None = None  # None for a receive from any source, until it ends
    bytes: int | None = None
    is_async: bool = False
    by_reducer: bool = False  # a bucket that DDP has launched itself, with no comm hook in Python
    peer: int | None = None
    is_watched: bool = False  # its completion is observed, whether or not anyone waits
    waited_at: int = 0  # when the wait that revealed its end began
    waited_mark: Mark | None = None
    latest: int = 0  # it was over by then, though the report of that may come later
    failed: bool = False
    is_awaited: bool = False  # the training stream has been told to wait for it


class Wait(Span, kw_only=True, gc=False, eq=False):
    target: Collective


class Step(Struct, gc=False, eq=False):
    number: int
    start: int
    start_mark: Mark | None
    profiled: bool
    discarded: bool  # touched by a pause, or set-up after all
    end: int = 0
    end_mark: Mark | None = None
    likely_end: int = 0  # where it probably ended, while a further optimizer might still follow
    samples: int = 0
    tokens: int = 0
