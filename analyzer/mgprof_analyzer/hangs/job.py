"""The state of a job at the end of its input, merged from what each piece showed of each rank."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

from msgspec import Struct

from mgprof_analyzer.model import rank_lists
from mgprof_analyzer.model.hang import Channel, Group, Pending, Place, RankProgress
from mgprof_analyzer.readers.limits import MAX_RANKS

_DEFAULT_GROUP = "default_pg"


class RankState(Struct, frozen=True):
    host: str | None
    entered: dict[Channel, int]
    completed: dict[Channel, int]
    pending: tuple[Pending, ...]  # the one that holds the rank up comes first
    place: Place | None
    has_exited: bool
    error: str | None

    @property
    def has_told(self) -> bool:
        """Whether it wrote how it ended or where it stalled, rather than just falling silent."""
        return self.has_exited or (self.place is not None and self.place.is_stall)


class Job:
    def __init__(self, progress: Sequence[RankProgress], world_size: int | None) -> None:
        self.is_from_dumps = progress[0].source == "dump"
        pieces: defaultdict[int, list[RankProgress]] = defaultdict(list)
        self._descriptions: defaultdict[str, list[Group]] = defaultdict(list)
        self._seen_in: defaultdict[str, set[int]] = defaultdict(set)
        for piece in progress:
            if not piece.is_unreadable:
                pieces[piece.rank].append(piece)
            for name, group in piece.groups.items():
                self._descriptions[name].append(group)
            for name, _, _ in piece.entered:
                self._seen_in[name].add(piece.rank)
        self.ranks = {rank: _merged(pieces[rank]) for rank in sorted(pieces)}
        self.unreadable = {piece.rank for piece in progress} - self.ranks.keys()
        self._world = frozenset(range(max(world_size or 0, 1 + max(piece.rank for piece in progress))))
        self.members = cache(self._members)

    def description(self, group: str) -> str | None:
        stated = (each.description for each in self._descriptions[group] if each.description != "undefined")
        return max(filter(None, stated), default=None)

    def _members(self, group: str) -> frozenset[int]:
        described = self._descriptions[group]
        if stated := max((each.ranks for each in described), default=""):
            return frozenset(rank_lists.parse(stated, MAX_RANKS))
        size = max((each.size or 0 for each in described), default=0)
        if size == len(self._world) or self.description(group) == _DEFAULT_GROUP:
            return self._world
        seen = frozenset(self._seen_in[group])
        silent = self._world - self.ranks.keys()
        return seen | silent if len(seen) + len(silent) == size else seen


def _merged(pieces: Sequence[RankProgress]) -> RankState:
    has_exited = any(piece.has_exited for piece in pieces)
    error = next(filter(None, (piece.error for piece in pieces)), None)
    completed = _highest(piece.completed for piece in pieces)
    place = max((place for piece in pieces for place in piece.places), key=_recency, default=None)
    has_moved_on = place is None or not place.is_stall

    def lasts(operation: Pending) -> bool:
        if pieces[0].source == "dump":
            return True
        if operation.outcome == "failed":  # unless the program caught the error and trained on
            has_trained_on = has_moved_on and place is not None and place.step not in (None, operation.step)
            return not has_trained_on and (
                operation.seq is None or completed.get(operation.channel, -1) <= operation.seq
            )
        if has_exited and error is None:
            return False
        if operation.seq is None or completed.get(operation.channel, -1) < operation.seq:
            return operation.is_waited_for or not has_moved_on
        return operation.outcome == "unknown" and not has_moved_on

    pending = sorted(
        (operation for piece in pieces for operation in piece.pending if lasts(operation)),
        key=lambda each: (each.outcome == "unknown", not each.is_waited_for, each.order, -(each.waited_s or 0)),
    )
    return RankState(
        host=next(filter(None, (piece.host for piece in pieces)), None),
        entered=_highest(piece.entered for piece in pieces),
        completed=completed,
        pending=tuple(pending),
        place=place,
        has_exited=has_exited,
        error=error,
    )


def _recency(place: Place) -> tuple[int, bool]:
    return place.time_ns, place.is_stall


def _highest(counts: Iterable[dict[Channel, int]]) -> dict[Channel, int]:
    highest: dict[Channel, int] = {}
    for count in counts:
        for channel, seq in count.items():
            highest[channel] = max(seq, highest.get(channel, seq))
    return highest
