"""Sorts one trace's columns into host and GPU events, and links each GPU event to what launched it."""

from __future__ import annotations

import re
from functools import cached_property
from itertools import compress

import numpy as np
from msgspec import Struct

from mgprof_analyzer.errors import InputError
from mgprof_analyzer.model import timeline
from mgprof_analyzer.model.timeline import Array, GpuEvents, HostEvents, pick
from mgprof_analyzer.readers.kineto import collector as raw
from mgprof_analyzer.readers.kineto.collector import Collector, Columns, number_in
from mgprof_analyzer.readers.kineto.events import Args
from mgprof_analyzer.readers.kineto.nccl import is_comm_kernel
from mgprof_analyzer.readers.kineto.nesting import MAX_THREADS, TIME_BITS, Nest, on_one_axis, outer_first
from mgprof_analyzer.readers.kineto.sources import allocated_bytes, call_sites
from mgprof_analyzer.readers.kineto.texts import Numbering

# Traces of 2021 file annotations among the operators.
_OLD_ANNOTATION = re.compile(r"ProfilerStep#|enumerate\(Data|Optimizer\.|(nccl|gloo):|DistributedDataParallel\.|## ")
_SYNCHRONIZE = re.compile(r"(cuda|cu|hip)(Device|Stream|Event|Ctx)Synchronize")


class Trace(Struct, dict=True):
    """Times count from `zero_ns`, and -1 is none."""

    zero_ns: int
    names: Numbering[str]
    details: Numbering[bytes]
    host: HostEvents
    gpu: GpuEvents
    host_collectives: dict[int, Args]  # by row
    gpu_collectives: dict[int, Args]
    set_aside: int

    def named(self, pattern: str) -> Array:
        """Which host events have a name that starts with the pattern."""
        texts, place = self._host_names
        is_match: Array = np.fromiter(map(re.compile(pattern).match, texts), bool)[place]
        return is_match

    @cached_property
    def _host_names(self) -> tuple[list[str], Array]:
        """Python frames bring far more names than operators do, since those of built-ins hold an address."""
        is_used = np.bincount(self.host.name) > 0
        return list(compress(self.names.keys(), is_used.tolist())), (np.cumsum(is_used) - 1)[self.host.name]


def assemble(collected: Collector) -> Trace:
    events = collected.table("events")
    kind, name = events["kind"], events["name"]
    # torch.profiler now and then stamps an event with time 0.
    middle = np.partition(events["start"], len(kind) // 2)[len(kind) // 2]
    reach = 1 << (TIME_BITS - 2)
    is_far = (events["start"] < middle - reach) | (events["end"] > middle + reach)
    kind[is_far] = raw.OTHER
    zero = int(events["start"].min(where=~is_far, initial=middle))
    events["start"] -= zero
    events["end"] -= zero

    thread_ids, thread_index = np.unique(collected.threads.table(_thread_id, np.int64), return_inverse=True)
    if len(thread_ids) > MAX_THREADS:
        raise InputError(f"more than {MAX_THREADS} threads and streams")
    events["thread"] = thread_index[events["thread"]]
    events["place"] = on_one_axis(events["thread"], events["start"])
    events["place_end"] = on_one_axis(events["thread"], events["end"])

    on_gpu = collected.table("gpu")
    order = np.flatnonzero(kind[on_gpu["row"]] != raw.OTHER)
    order = order[np.argsort(events["start"][on_gpu["row"][order]], kind="stable")]
    on_gpu = {key: column[order] for key, column in on_gpu.items()}
    gpu_rows = on_gpu["row"]
    launch = _launches(events, gpu_rows)

    is_sync = (kind == raw.CALL) & collected.names.table(_SYNCHRONIZE.match)[name]
    copies = np.flatnonzero((kind[gpu_rows] == raw.MEMCPY) & (launch >= 0))
    outlasts = events["end"][launch[copies]] >= events["end"][gpu_rows[copies]]
    crosses = collected.names.table(lambda text: "DtoD" not in text)[name[gpu_rows[copies]]]
    is_sync[launch[copies[outlasts & crosses]]] = True

    rows = np.flatnonzero((kind == raw.OP) | (kind == raw.REGION) | is_sync)
    rows = rows[outer_first(events["place"][rows], events["place_end"][rows])]
    nest = Nest(events["place"][rows], events["place_end"][rows])
    is_annotation = (kind[rows] == raw.REGION) | collected.names.table(_OLD_ANNOTATION.match)[name[rows]]
    allocations = collected.table("allocations")
    allocations["thread"] = thread_index[allocations["thread"]]
    allocations["time"] -= zero
    module, location = call_sites(collected, events, rows, nest.parent)
    host = HostEvents(
        kind=np.select([is_sync[rows], is_annotation], [timeline.SYNC, timeline.ANNOTATION]).astype(np.int8),
        name=name[rows],
        parent=nest.parent,
        thread=thread_ids[events["thread"][rows]],
        start_ns=events["start"][rows],
        end_ns=events["end"][rows],
        step=np.full(len(rows), -1),
        phase=np.zeros(len(rows), np.int32),
        inputs=events["detail"][rows],
        module=module,
        location=location,
        memory_bytes=allocated_bytes(allocations, events["place"][rows], events["place_end"][rows]),
    )

    gpu_kind = np.select(
        [
            kind[gpu_rows] == raw.MEMCPY,
            kind[gpu_rows] == raw.MEMSET,
            collected.names.table(is_comm_kernel)[name[gpu_rows]],
        ],
        [timeline.MEMCPY, timeline.MEMSET, timeline.COMM],
    )
    launcher = nest.around(pick(events["place"], launch))
    gpu = GpuEvents(
        kind=gpu_kind.astype(np.int8),
        name=name[gpu_rows],
        device=collected.streams.table(lambda key: number_in(*key[:2]), np.int32)[on_gpu["stream"]],
        stream=collected.streams.table(lambda key: number_in(*key[2:]), np.int64)[on_gpu["stream"]],
        start_ns=events["start"][gpu_rows],
        end_ns=events["end"][gpu_rows],
        launch_ns=pick(events["start"], launch),
        launched_ns=pick(events["end"], launch),
        op=np.where(pick(host.kind, launcher) == timeline.SYNC, pick(host.parent, launcher), launcher),
        step=np.full(len(gpu_rows), -1),
        phase=np.zeros(len(gpu_rows), np.int32),
        bytes=on_gpu["bytes"],
        config=events["detail"][gpu_rows],
    )
    return Trace(
        zero_ns=zero,
        names=collected.names,
        details=collected.details,
        host=host,
        gpu=gpu,
        host_collectives=_renumbered(collected.collectives, rows),
        gpu_collectives=_renumbered(collected.collectives, gpu_rows),
        set_aside=collected.set_aside + int(is_far.sum()),
    )


def _thread_id(written: object) -> int:
    return written if isinstance(written, int) and abs(written) < 1 << 63 else number_in(written)


def _launches(events: Columns, gpu_rows: Array) -> Array:
    """The call that has each GPU event's correlation id, or -1."""
    calls = np.flatnonzero((events["kind"] == raw.CALL) & (events["correlation"] >= 0))
    calls = calls[np.argsort(events["correlation"][calls], kind="stable")]
    wanted = events["correlation"][gpu_rows]
    found = np.append(calls, -1)[np.searchsorted(events["correlation"][calls], wanted)]
    return np.where((found >= 0) & (events["correlation"][found] == wanted), found, -1)


def _renumbered(by_event: dict[int, Args], rows: Array) -> dict[int, Args]:
    found = np.flatnonzero(np.isin(rows, np.fromiter(by_event, int)))
    return dict(zip(found.tolist(), map(by_event.__getitem__, rows[found].tolist()), strict=True))
