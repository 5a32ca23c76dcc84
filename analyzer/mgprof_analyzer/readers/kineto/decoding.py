"""The part of reading a torch.profiler file that needs no store, and takes most of the time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO

from msgspec import Struct

from mgprof_analyzer.errors import InputError
from mgprof_analyzer.readers.intake import Intake
from mgprof_analyzer.readers.kineto.collector import Collector
from mgprof_analyzer.readers.kineto.header import Header, read_header
from mgprof_analyzer.readers.kineto.scanner import Block, Scanner
from mgprof_analyzer.readers.kineto.spans import Layout, lay_out
from mgprof_analyzer.readers.kineto.trace import Trace, assemble
from mgprof_analyzer.readers.limits import MAX_RANKS


class Decoded(Struct, frozen=True):
    header: Header
    trace: Trace
    layout: Layout
    counters: dict[tuple[str, str], list[float]]
    process: object
    is_capture: bool


Part = Decoded | Intake


def decode(stream: BinaryIO, name: str, *, joined: bool = False) -> Iterator[Part]:
    """Each trace of the file, and what was unusable. A capture in depth may be `joined` to the spans of its run."""
    scanner = Scanner(stream, name)
    collector = Collector()
    for part in scanner:
        if isinstance(part, Block):
            collector.add(part)
        else:
            yield _finish(collector, read_header(part), name, joined)
            collector = Collector()
    yield Intake(skipped_lines=scanner.skipped, first_skipped=scanner.first_skipped)


def _finish(collector: Collector, header: Header, name: str, joined: bool) -> Part:
    if header.has_absurd_rank:
        cause = f"{name} states a rank outside 0 to {MAX_RANKS - 1}"
        return Intake(set_aside=collector.rows + collector.set_aside, notes=(f"Set aside: {cause}.",), causes=(cause,))
    if not collector.rows:
        return Intake(set_aside=collector.set_aside)
    is_capture = joined and header.run is not None
    try:
        trace = assemble(collector)
        layout = lay_out(trace, header, regions=not is_capture)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    if not len(trace.host.name) and not len(trace.gpu.name):
        return Intake(set_aside=trace.set_aside)
    return Decoded(header, trace, layout, collector.counters, collector.process, is_capture)
