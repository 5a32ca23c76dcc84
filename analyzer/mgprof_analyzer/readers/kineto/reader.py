"""Reads a file of one or more torch.profiler traces into the store."""

from __future__ import annotations

import zlib
from collections.abc import Iterable

from mgprof_analyzer.errors import InputError
from mgprof_analyzer.readers.intake import Intake
from mgprof_analyzer.readers.kineto.decoding import Decoded, Part
from mgprof_analyzer.readers.kineto.header import Header
from mgprof_analyzer.readers.kineto.spans import Layout
from mgprof_analyzer.readers.kineto.tables import Identity, write_events, write_spans
from mgprof_analyzer.readers.kineto.trace import Trace
from mgprof_analyzer.readers.limits import MAX_TIME_NS
from mgprof_analyzer.readers.rows import sql_text
from mgprof_analyzer.store import Store, sql


def read(parts: Iterable[Part], name: str, store: Store) -> Intake:
    intake = sum((_read_trace(part, store, name) if isinstance(part, Decoded) else part for part in parts), Intake())
    if intake.formats or intake.causes:
        return intake
    cause = f"{name} holds no events of torch.profiler"
    if intake.skipped_lines:
        cause += f" that can be read (invalid JSON at {intake.first_skipped})"
    elif intake.set_aside:
        cause += " with a possible start and duration"
    return intake + Intake(notes=(f"Passed over: {cause}.",), causes=(cause,))


def _read_trace(decoded: Decoded, store: Store, name: str) -> Intake:
    """A capture in depth adds no spans, as its run has its own."""
    header, trace, layout = decoded.header, decoded.trace, decoded.layout
    # Traces that state no rank are of one job only if they are of one process.
    unnamed_run = f"pid {decoded.process}" if header.rank is None and decoded.process is not None else ""
    zero_ns = trace.zero_ns + header.base_ns
    who = Identity(
        trace=_digest(trace, header),
        file=name,
        run=header.run or unnamed_run,
        rank=header.rank or 0,
        is_capture=decoded.is_capture,
        zero_ns=zero_ns if zero_ns < MAX_TIME_NS else trace.zero_ns,
    )
    store.db.execute(sql("kineto"))
    if _is_repeat(store, who, layout):
        return Intake(formats=("kineto",))
    write_events(store, who, trace, header, layout, decoded.counters)
    spans = 0 if who.is_capture else write_spans(store, who, trace, header, layout)
    return Intake(usable=spans + len(trace.gpu.name), set_aside=trace.set_aside, formats=("kineto",))


def _digest(trace: Trace, header: Header) -> int:
    origin = zlib.crc32(f"{header.run} {header.rank} {trace.zero_ns} {len(trace.host.name)}".encode())
    times = zlib.crc32(trace.gpu.end_ns.data, zlib.crc32(trace.host.end_ns.data))
    return origin << 31 | times >> 1


def _is_repeat(store: Store, who: Identity, layout: Layout) -> bool:
    """Raises InputError where another trace of the same rank has some of the same steps, or the same time."""
    others = store.db.execute(
        "SELECT trace, file, first_step, last_step, start_ns, end_ns FROM kineto_traces "
        f"WHERE run = {sql_text(who.run)} AND rank = {who.rank} AND is_capture = {who.is_capture}"
    ).fetchall()
    if any(trace == who.trace for trace, *_ in others):
        return True
    middle_ns = who.zero_ns + int(layout.end_ns.max(initial=0)) // 2
    for _, file, first, last, start_ns, end_ns in others:
        shares_steps = first is not None and ((layout.step >= first) & (layout.step <= last)).any()
        if not who.is_capture and (shares_steps or start_ns < middle_ns < end_ns):
            raise InputError(
                f"{file} and {who.file} are different traces of the same steps of rank {who.rank}. "
                "Give the files of one job, or use `mgprof compare` for two."
            )
    return False
