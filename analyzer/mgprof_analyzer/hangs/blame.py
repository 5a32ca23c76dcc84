"""Follows who waits for whom, to the ranks that hold the others up while waiting for nobody."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from mgprof_analyzer.hangs.job import Job, RankState
from mgprof_analyzer.model.hang import Channel, Pending, channel_of
from otel_mgprof import schema

_ROOTED = (schema.BROADCAST, schema.SCATTER, schema.REDUCE, schema.GATHER)  # may end before every member arrives
_FLUSH_S = 2.0  # a rank that is killed loses the spans of less than this
_OPPOSITE = {schema.SEND: schema.RECV, schema.RECV: schema.SEND}


class Blockage(Struct, frozen=True):
    """One collective or message, and where each of its members stands."""

    operation: Pending
    waiting: frozenset[int]
    missing: frozenset[int]  # known not to have entered it
    silent: frozenset[int]  # nothing is known of them
    queued: frozenset[int]  # launched it, but behind something else that has not completed
    is_done_elsewhere: bool

    @property
    def awaited(self) -> frozenset[int]:
        return self.missing | self.silent | self.queued


class Hang(Struct, frozen=True):
    # "transport": every member entered it. "death": it failed at once, and any of several ranks may have died first.
    cause: Literal["absence", "deadlock", "transport", "death"]
    blockage: Blockage
    culprits: frozenset[int]
    victims: frozenset[int]
    unknown: frozenset[int] = frozenset()  # silent, but the culprits explain the hang without them


def find_hang(job: Job) -> Hang | None:
    blockages = _blockages(job)
    # A rank whose collective has completed on all other members is not waiting: it is stuck by itself.
    blocked = [each for each in blockages if each.awaited or not each.is_done_elsewhere]
    waiting = _union([each.waiting for each in blocked])
    absent = _union([each.missing | each.queued for each in blocked]) - waiting
    silent = _union([each.silent for each in blocked])
    if absent and all(_has_failed_at_once(each.operation) for each in blocked):
        # The launcher then kills the other ranks, and what they last did is lost.
        absent = frozenset(rank for rank in absent if job.ranks[rank].has_told) or absent
        if len(absent) > 1 and not job.ranks[min(absent)].has_told:
            return Hang("death", _main(blocked, absent), frozenset(), waiting, absent)
    if absent and not silent and all(_is_at_work(job.ranks[rank], _main(blocked, absent).operation) for rank in absent):
        return None
    if absent or silent:
        culprits = absent | _silent_culprits(job, blocked, absent)
        return Hang("absence", _main(blocked, culprits), culprits, waiting, silent - culprits)
    entered_by_all = [each for each in blocked if not each.awaited and not _has_failed_at_once(each.operation)]
    if stuck := [each for each in entered_by_all if each.operation.is_waited_for]:
        return Hang("transport", max(stuck, key=lambda each: len(each.waiting)), frozenset(), waiting)
    if circle := _in_circles([each for each in blocked if each.awaited]):
        return _deadlock(job, circle, waiting)
    return None


def _union(sets: Sequence[frozenset[int]]) -> frozenset[int]:
    return frozenset().union(*sets)


def _has_failed_at_once(operation: Pending) -> bool:
    return operation.outcome == "failed" and (operation.waited_s or 0) < _FLUSH_S


def _is_at_work(state: RankState, awaited_in: Pending) -> bool:
    """Whether a rank was still starting spans when the wait for it was last written, as in a long evaluation."""
    waited_s = awaited_in.waited_s or 0
    if state.has_told or not state.place or awaited_in.outcome != "open" or waited_s < 2 * _FLUSH_S:
        return False
    return -_FLUSH_S < (state.place.time_ns - (awaited_in.seen_ns or 0)) / 1e9 < waited_s + _FLUSH_S


def _silent_culprits(job: Job, blocked: Sequence[Blockage], absent: frozenset[int]) -> frozenset[int]:
    """Silence is evidence, unless others explain the hang and the silence looks like files that were left out.

    A rank writes spans all along, so one without any is a missing file. It writes a dump only if it still can.
    """
    if not absent:
        silent = _union([each.silent for each in blocked])
        return silent - job.unreadable or silent
    if not job.is_from_dumps:
        return frozenset()
    few = [each.silent for each in blocked if 2 * len(each.silent) < len(job.members(each.operation.group))]
    return _union(few) - job.unreadable if 2 * len(_union(few)) < len(job.ranks) else frozenset()


def _main(blocked: Sequence[Blockage], culprits: frozenset[int]) -> Blockage:
    return max(blocked, key=lambda each: (len(each.awaited & culprits), len(each.waiting)))


def _in_circles(blocked: list[Blockage]) -> list[Blockage]:
    """Without those that merely wait for a circle: nobody waits for them in turn."""
    while True:
        awaited = _union([each.awaited for each in blocked])
        needed = [each for each in blocked if each.waiting & awaited]
        if len(needed) == len(blocked):
            return blocked
        blocked = needed


def _deadlock(job: Job, circle: Sequence[Blockage], waiting: frozenset[int]) -> Hang | None:
    awaited = _union([each.awaited for each in circle])
    involved = _union([each.waiting for each in circle]) & awaited
    busy = frozenset(rank for rank in involved if not job.ranks[rank].pending[0].is_waited_for)
    if busy and busy != involved:  # they launched something, but it is their own code that holds them
        return Hang("absence", _main(circle, busy), busy, waiting - busy)
    widest = max(circle, key=lambda each: len(each.waiting) - len(each.awaited))
    is_minority = len(widest.awaited) < len(widest.waiting)
    culprits = widest.awaited if is_minority else involved
    return Hang("deadlock", widest, culprits, waiting - culprits) if culprits else None


def _blockages(job: Job) -> list[Blockage]:
    """What each rank is held up by, each collective once."""
    longest: defaultdict[object, float] = defaultdict(float)
    for operation in (state.pending[0] for state in job.ranks.values() if state.pending):
        if operation.outcome == "failed":
            key = (operation.channel, operation.seq)
            longest[key] = max(longest[key], operation.waited_s or 0)
    waiting: defaultdict[tuple[object, ...], list[int]] = defaultdict(list)
    for rank, state in job.ranks.items():
        if state.pending and not _came_too_late(state.pending[0], longest):
            first = state.pending[0]
            waiting[first.channel, first.seq, first.op, rank if first.op in _OPPOSITE else None].append(rank)
    blockages = (_blockage(job, ranks) for ranks in waiting.values())
    return [each for each in blockages if each is not None]


def _came_too_late(operation: Pending, longest: defaultdict[object, float]) -> bool:
    """It failed at once, because the other members had waited and given up."""
    return _has_failed_at_once(operation) and longest[operation.channel, operation.seq] > 2 * _FLUSH_S


def _blockage(job: Job, waiting: Sequence[int]) -> Blockage | None:
    operations = [job.ranks[rank].pending[0] for rank in waiting]
    operation = max(operations, key=lambda each: (each.outcome == "open", each.is_waited_for, each.waited_s or 0))
    members, channel = job.members(operation.group), operation.channel
    if operation.op in _OPPOSITE:
        members = members if operation.peer is None else frozenset([operation.peer])
        channel = channel_of(operation.group, _OPPOSITE[operation.op], waiting[0])
    standing: defaultdict[str, set[int]] = defaultdict(set)
    for member in members.difference(waiting):
        standing[_standing(job, member, operation, channel)].add(member)
    if operation.outcome == "unknown" and not _looks_timed_out(job, operation, channel, standing["missing"]):
        return None
    if standing["done"] and operation.op not in _ROOTED:
        standing["silent"].clear()  # it could not have completed without them
    has_ended_here = any(each.outcome == "unknown" for each in operations)
    return Blockage(
        operation,
        waiting=frozenset(waiting),
        missing=frozenset(standing["missing"]),
        silent=frozenset(standing["silent"]),
        queued=frozenset(standing["queued"]),
        is_done_elsewhere=bool(standing["done"] or standing["ended"]) or has_ended_here,
    )


def _standing(job: Job, member: int, operation: Pending, channel: Channel) -> str:
    """One of "silent", "missing", "queued", "waiting", "done", or "ended" in a way that is not known to be success."""
    if (state := job.ranks.get(member)) is None:
        return "silent"
    for position, other in enumerate(state.pending):
        if other.channel == channel and other.seq == operation.seq:
            is_late = (
                _has_failed_at_once(other) and operation.outcome == "failed" and not _has_failed_at_once(operation)
            )
            if is_late or _is_another_collective(operation, other):
                return "missing"
            return "ended" if other.outcome == "unknown" else "queued" if position else "waiting"
    if operation.seq is None or state.entered.get(channel, -1) < operation.seq:
        return "missing"
    return "done" if job.is_from_dumps or state.completed.get(channel, -1) >= operation.seq else "ended"


def _is_another_collective(one: Pending, other: Pending) -> bool:
    named = set(schema.COLLECTIVES) - _OPPOSITE.keys()
    return one.op != other.op and one.op in named and other.op in named


def _looks_timed_out(job: Job, operation: Pending, channel: Channel, missing: set[int]) -> bool:
    """An operation that ended although a member stands right before it; dumps taken at other times differ by more."""
    if operation.seq is None or operation.op in (*_ROOTED, schema.SEND):
        return False
    return bool(missing) and all(job.ranks[rank].entered.get(channel, 0) >= operation.seq - 1 for rank in missing)
