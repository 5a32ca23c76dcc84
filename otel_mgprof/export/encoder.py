"""Spans as OTLP/JSON text. Built from cached fragments, because this runs for every span while holding the GIL."""

import hashlib
import time
import zlib
from collections.abc import Mapping
from itertools import count, groupby

from msgspec import Struct

from otel_mgprof import schema
from otel_mgprof.capture.run import Run
from otel_mgprof.capture.spans import Collective, Group, Site, Span, Step, Wait, now
from otel_mgprof.export.otlp_json import clean, fragment, to_json

MAX_TRACE_SPANS = 8000  # Jaeger's limit is 10,000
ASSUMED_STEP_SPANS = 500  # until a step has been counted
BLOCKED_NS = 200_000  # a shorter wait found its collective already over

_GOLDEN = 0x9E3779B97F4A7C15F39CC0605CEDC835
_OWN_NAMES = {name: to_json(name) for name in (*schema.PHASES, *schema.COLLECTIVES)}


def _integer(key: str) -> str:
    """The text before an integer attribute's digits; `_END` follows them."""
    return f',{{"key":"{key}","value":{{"intValue":"'


_END = '"}}'
_ITERATION, _SAMPLES, _TOKENS = map(_integer, (schema.ITERATION, schema.SAMPLES, schema.TOKENS))
_SEQ, _BYTES, _PEER = map(_integer, (schema.COMM_SEQ, schema.COMM_BYTES, schema.COMM_PEER))
_WAIT_SEQ, _THREAD = map(_integer, (schema.WAIT_SEQ, schema.THREAD_ID))
_ASYNC, _BOUND = fragment({schema.COMM_ASYNC: True}), fragment({schema.COMM_END_IS_BOUND: True})
_PROFILED, OPEN = fragment({schema.PROFILED: True}), fragment({schema.OPEN: True})
_FAILED = OPEN + fragment({schema.ERROR_TYPE: "collective_failed"})


class Label(Struct, gc=False):
    """What the spans of one step have in common."""

    number: int | None  # None outside steps
    trace: str
    root: str  # the id of the step's span
    iteration: str  # that attribute's text
    kept: bool = True
    spans: int = 0
    blocked: int = 0  # ns, on communication


def ranges(ranks: list[int]) -> str:
    runs = ([rank for _, rank in run] for _, run in groupby(enumerate(ranks), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


class Encoder:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._salt = int.from_bytes(hashlib.blake2b(run.id.encode(), digest_size=16).digest(), "big")
        # Sixteen decimal digits are a valid hex id and print faster: six for the kind and the rank, ten for a count.
        rank = (self._salt + run.rank) % 300_000
        self._span_base, self._step_base, record_base = ((kind + rank) * 10**10 for kind in (100_000, 400_000, 700_000))
        self._record_ids = count(record_base)
        self.offset = time.time_ns() - now()
        self.records: list[str] = []  # for the writer to take
        self._sites: dict[Site, str] = {}
        self._groups: dict[Group, tuple[str, str]] = {}
        self._busiest = 0
        self._block = self._block_of(ASSUMED_STEP_SPANS)
        self.outside = Label(None, f"{self.trace_id(-1, self._block):032x}", "", "")

    def _block_of(self, step_spans: int) -> int:
        """Ranks share a trace in aligned blocks of a power of two. Returns a number unique to this rank's block."""
        size = 1 << max(0, (MAX_TRACE_SPANS // step_spans).bit_length() - 1)
        return 0 if size >= self._run.world_size else self._run.rank // size * size * 2 + size

    def trace_id(self, number: int, block: int = 0) -> int:
        return (self._salt + (number + (block << 40)) * _GOLDEN) % (1 << 128)

    def label(self, number: int) -> Label:
        trace = self.trace_id(number, self._block).to_bytes(16, "big").hex()
        return Label(number, trace, str(self._step_base + number), f"{_ITERATION}{number}{_END}")

    def forget_records(self) -> None:
        """A line was lost, so sites and groups are stated again at their next use."""
        self._sites.clear()
        self._groups.clear()

    def text(self, trace: str, own: object, parent: object, name: str, start: int, end: int, attributes: str) -> str:
        """`name` is JSON, and `attributes` a fragment."""
        offset = self.offset
        return (
            f'{{"traceId":"{trace}","spanId":"{own}","parentSpanId":"{parent}","name":{name},"kind":1,'
            f'"startTimeUnixNano":"{start + offset}","endTimeUnixNano":"{end + offset}",'
            f'"attributes":[{attributes[1:]}]}}'
        )

    def new_id(self) -> int:
        return next(self._record_ids)

    def record(self, name: str, attributes: Mapping[str, object]) -> None:
        time = now()
        self.records.append(
            self.text(self.outside.trace, self.new_id(), "", f'"{name}"', time, time, fragment(attributes))
        )

    def span(self, span: Span, label: Label, since: float, start: int, end: int, extra: str = "") -> str:
        """`since` is when the label's step began; a parent from before then lies in another trace."""
        name, parent = span.name, span.parent
        if site := span.site:
            extra += self._sites.get(site) or self._site(site)
        if span.attributes:
            extra += fragment(span.attributes)
        if type(span) is Collective:
            extra += self._collective(span, end, span.failed and OPEN not in extra)
        elif type(span) is Wait:
            extra += self._wait(span.target)
        return self.text(
            label.trace,
            self._span_base + span.id,
            self._span_base + parent.id if parent and parent.start >= since else label.root,
            _OWN_NAMES.get(name) or to_json(clean(name)),
            start,
            end,
            label.iteration + extra,
        )

    def step(self, step: Step, label: Label, thread: int, start: int, end: int, extra: str = "") -> str:
        if label.spans > self._busiest:
            self._busiest = label.spans
            self._block = self._block_of(label.spans + 1)
        if step.samples:
            extra += f"{_SAMPLES}{step.samples}{_END}"
        if step.tokens:
            extra += f"{_TOKENS}{step.tokens}{_END}"
        if step.profiled:
            extra += _PROFILED
        attributes = f"{label.iteration}{_THREAD}{thread}{_END}{extra}"
        return self.text(label.trace, label.root, "", f'"{schema.STEP}"', start, end, attributes)

    def _collective(self, span: Collective, end: int, failed: bool) -> str:
        text = (self._groups.get(span.group) or self._group(span.group))[0]
        if span.seq is not None:
            text += f"{_SEQ}{span.seq}{_END}"
        if span.bytes is not None:
            text += f"{_BYTES}{span.bytes}{_END}"
        if span.peer is not None:
            text += f"{_PEER}{span.peer}{_END}"
        if span.is_async:
            text += _ASYNC
            waited = span.waited_mark.time if span.waited_mark else span.waited_at
            if span.waited_at and not span.is_watched and end - waited < BLOCKED_NS:
                text += _BOUND
        # One that raised never completed, so it stays open: a peer had died or had not come.
        return text + _FAILED if failed else text

    def _wait(self, target: Collective) -> str:
        text = (self._groups.get(target.group) or self._group(target.group))[1]
        if target.seq is not None:
            text += f"{_WAIT_SEQ}{target.seq}{_END}"
        if target.name in (schema.SEND, schema.RECV) and target.peer is not None:
            text += fragment({schema.WAIT_OP: target.name, schema.WAIT_PEER: target.peer})
        return text

    def _group(self, group: Group) -> tuple[str, str]:
        named = {schema.COMM_GROUP: group.name}
        facts = {
            schema.GROUP_RANKS: ranges(group.ranks),
            schema.GROUP_BACKEND: group.backend,
            schema.GROUP_DESCRIPTION: group.description,
        }
        self.record(schema.GROUP_RECORD, named | {key: value for key, value in facts.items() if value})
        texts = fragment(named | {schema.COMM_GROUP_SIZE: group.size}), fragment({schema.WAIT_GROUP: group.name})
        self._groups[group] = texts
        return texts

    def _site(self, site: Site) -> str:
        file, line, function = site
        number = {schema.SITE: zlib.crc32(f"{file}:{line}".encode(errors="replace"))}
        place = {schema.CODE_FILE: file, schema.CODE_LINE: line, schema.CODE_FUNCTION: function}
        self.record(schema.SITE_RECORD, number | place)
        text = self._sites[site] = fragment(number)
        return text
