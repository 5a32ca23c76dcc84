"""One run in Chrome's trace format, which Perfetto opens: a process for each rank, on one clock."""

from __future__ import annotations

import heapq
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np

from mgprof_analyzer.errors import InputError
from mgprof_analyzer.model.options import Progress, no_progress
from mgprof_analyzer.store import Store, sql

# The readers know the file by its first key, and pass it over.
_OPENING = '{"mgprof_export":"perfetto","displayTimeUnit":"ms","traceEvents":[\n'
_UNNESTED_TRACK = "collectives"  # one that runs inside another's time is no part of it
_STAGE = "Writing"

Event = dict[str, Any]


def parts(store: Store, progress: Progress = no_progress) -> Iterator[str]:
    """The file's text. `selection` must have cut the store down to one run."""
    db = store.db
    progress(_STAGE, 0.0)
    for topic in ("kineto", "unique_spans", "members", "perfetto"):
        db.execute(sql(topic))
    starts = dict(db.sql("SELECT rank, min(start_ns) FROM slices GROUP BY rank ORDER BY rank").fetchall())
    if not starts:
        raise InputError("the input has no spans to draw")
    ahead = clock_offsets(db.sql("FROM clock_links").fetchall())
    first_ns = min(start_ns - ahead[rank] for rank, start_ns in starts.items())
    zeros = [first_ns + ahead[rank] for rank in starts]
    db.register("clocks", {"rank": np.array(list(starts)), "zero_ns": np.array(zeros)})

    tids, thread_names = _place(store.rows("SELECT rank, track, start_ns, end_ns FROM slices ORDER BY id"))
    db.register("lanes", {"id": np.arange(len(tids)), "tid": np.asarray(tids)})
    hosts = dict(db.sql("SELECT rank, min(host) FROM resources GROUP BY rank").fetchall())
    process_names = [event for rank in starts for event in _label("process", rank, 0, _process_name(rank, hosts))]

    yield _OPENING + b",\n".join(map(msgspec.json.encode, process_names + thread_names)).decode()
    written = 0
    for batch in store.batches(sql("perfetto_events")):
        yield "".join([",\n" + event for (event,) in batch])
        written += len(batch)
        progress(_STAGE, min(1.0, written / (2 * len(tids))))  # arrows about double the events
    yield "\n]}\n"


def clock_offsets(links: Iterable[tuple[int, int, int]]) -> defaultdict[int, int]:
    """How far each rank's clock is ahead of that of the lowest rank that it is linked to, directly or not.

    A link is (rank, other, how far rank is ahead of other). Earlier links are preferred.
    """
    neighbours: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
    for preference, (rank, other, ahead_ns) in enumerate(links):
        neighbours[other].append((preference, rank, ahead_ns))
        neighbours[rank].append((preference, other, -ahead_ns))
    ahead: defaultdict[int, int] = defaultdict(int)
    for root in sorted(neighbours):
        frontier = [(0, root, 0)]
        while frontier:
            _, rank, ahead_ns = heapq.heappop(frontier)
            if rank not in ahead:
                ahead[rank] = ahead_ns
                for preference, other, further_ns in neighbours[rank]:
                    heapq.heappush(frontier, (preference, other, ahead_ns + further_ns))
    return ahead


def _place(slices: Iterable[tuple[Any, ...]]) -> tuple[array[int], list[Event]]:
    """A thread id for each slice, and the events that name those threads.

    Perfetto drops a slice that overlaps another on its thread without nesting in it, so a track gets further lanes.
    """
    tids = array("i")
    names: list[Event] = []
    first_tid = 1 << 21  # above every pid, since Perfetto takes a thread with its process's id for the main one
    for (rank, track), bars in groupby(slices, itemgetter(0, 1)):
        lanes: list[list[int]] = []  # of each, the ends of the slices that are open
        for _, _, start_ns, end_ns in bars:
            tids.append(first_tid + _take_lane(lanes, start_ns, end_ns, may_nest=track != _UNNESTED_TRACK))
        for lane in range(len(lanes)):
            names += _label("thread", rank, first_tid + lane, f"{track} ({lane + 1})" if lane else track)
        first_tid += len(lanes)
    return tids, names


def _take_lane(lanes: list[list[int]], start_ns: int, end_ns: int, *, may_nest: bool) -> int:
    for lane, open_ends in enumerate(lanes):
        while open_ends and open_ends[-1] <= start_ns:
            open_ends.pop()
        if not open_ends or (may_nest and end_ns <= open_ends[-1]):
            open_ends.append(end_ns)
            return lane
    lanes.append([end_ns])
    return len(lanes) - 1


def _process_name(rank: int, hosts: dict[int, str | None]) -> str:
    return f"rank {rank} on {hosts[rank]}" if hosts.get(rank) else f"rank {rank}"


def _label(what: str, rank: int, tid: int, name: str) -> list[Event]:
    place = {"ph": "M", "pid": rank + 1, "tid": tid}  # to Perfetto, process 0 is the kernel's idle task
    return [
        place | {"name": f"{what}_name", "args": {"name": name}},
        place | {"name": f"{what}_sort_index", "args": {"sort_index": tid or rank}},
    ]
