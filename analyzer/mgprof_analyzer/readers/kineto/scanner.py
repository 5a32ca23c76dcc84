"""Decodes a trace block by block, so that memory stays small and an invalid event costs only itself."""

from __future__ import annotations

import json
import re
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import BinaryIO

import msgspec
import numpy as np
from msgspec import Struct

from mgprof_analyzer.errors import InputError
from mgprof_analyzer.readers.kineto.events import Event

BLOCK_BYTES = 1 << 20
MAX_EVENT_BYTES = 64 << 20  # also for the text before and after the events
_BLOCKS_AHEAD = 3
_NEAR_BYTES = 1 << 13

_EVENTS_START = re.compile(rb'"traceEvents"\s*:\s*\[')
_BARE_START = re.compile(rb"(\xef\xbb\xbf)?\s*\[(?=\s*\{)")
# Inside a valid string the quotes would be escaped, so this matches only between two events.
_NEXT_EVENT = re.compile(rb'\}\s*,\s*(?=\{\s*"(?:ph|name|cat|args|pid|tid|ts|dur|bp)"\s*:)')
_EVENTS_END = re.compile(rb'(?:^|\})(?=\s*(?:,\s*)?\]\s*(?:,\s*"|\}|$))')
_NEXT_TRACE = re.compile(rb'\{\s*"schemaVersion"|(?<=\})\s*(?:\xef\xbb\xbf)?\{\s*(?:"|$)')
_NO_VALUE = re.compile(rb'"[^"\n]*"\s*:\s*(?:-?inf|-?nan|-?Infinity|NaN|null|)\s*(?=[,}])')
_DECODER = msgspec.json.Decoder(list[Event], strict=False)
_UNREADABLE = (msgspec.MsgspecError, UnicodeDecodeError, RecursionError)


class Block(Struct, frozen=True):
    events: list[Event]
    text: bytes  # those events as a JSON array


class Metadata(Struct, frozen=True):
    """The text around a trace's events. It follows their blocks."""

    text: str

    def get(self, key: str) -> object:
        """Each value is decoded alone, as torch.profiler writes users' metadata and the file's name unescaped."""
        if found := re.search(rf'"{key}"\s*:\s*', self.text):
            with suppress(ValueError, RecursionError):
                return json.JSONDecoder().raw_decode(self.text, found.end())[0]
        return None


class Scanner:
    """Iterates over the blocks and metadata of each trace in a file."""

    def __init__(self, stream: BinaryIO, name: str) -> None:
        self._stream, self._name = stream, name
        self._text = b""  # read, and yet to be decoded
        self._lines = 1  # of all that was read
        self.skipped = 0
        self.first_skipped: str | None = None

    def __iter__(self) -> Iterator[Block | Metadata]:
        head: bytes | None = None
        for more, lines in _read_ahead(self._stream):
            self._text += more
            self._lines += lines
            if head is None and (start := _BARE_START.match(self._text) or _EVENTS_START.search(self._text)):
                head, self._text = self._text[: start.start()], self._text[start.end() :]
            if head is not None and (cut := _last_border(self._text, len(more))):
                if block := _decoded(b"".join((b"[", memoryview(self._text)[: cut.start() + 1], b"]"))):
                    yield block
                    self._text = self._text[cut.end() :]
                else:
                    head = yield from self._concatenated(head)
                    if cut := _last_border(self._text, len(self._text)):
                        yield self._salvage(cut.start() + 1)
                        self._text = self._text[cut.end() :]
            if len(self._text) > MAX_EVENT_BYTES:
                raise InputError(f"{self._place(0)}: an event or the metadata is over {MAX_EVENT_BYTES >> 20} MB long")
        if head is not None:
            head = yield from self._concatenated(head)
            yield from self._finish(head, len(self._text))

    def _concatenated(self, head: bytes) -> Generator[Block | Metadata, None, bytes]:
        """Finishes each trace that another follows, and returns the head of the last."""
        while start := _EVENTS_START.search(self._text):
            head = yield from self._finish(head, start.start())
            self._text = self._text[start.end() :]
        return head

    def _finish(self, head: bytes, length: int) -> Generator[Block | Metadata, None, bytes]:
        """Decodes a trace's last events, and returns what follows the trace."""
        text = self._text[:length]
        cut = _last_border(text, length)
        end = _EVENTS_END.search(text, cut.end() if cut else 0)
        events = text[: end.end()] if end else text.rstrip(b", \t\r\n")
        block = _decoded(b"[" + events + b"]")
        yield block or self._salvage(len(events))
        if block and not end:  # cut off between two events
            self._skip(len(events))
        after = len(events) if end else cut.end() if cut else 0
        following = _NEXT_TRACE.search(text, after)
        next_start = following.start() if following else length
        yield Metadata((head + text[len(events) : next_start]).decode(errors="replace"))
        return text[next_start:]

    def _salvage(self, length: int) -> Block:
        borders = list(_NEXT_EVENT.finditer(self._text, 0, length))
        starts = [0, *(border.end() for border in borders)]
        ends = [*(border.start() + 1 for border in borders), length]
        blocks = []
        for start, end in zip(starts, ends, strict=True):
            event = b"[" + self._text[start:end] + b"]"
            # An argument written as inf, nan or nothing at all need not cost its event.
            if block := _decoded(event) or _decoded(_NO_VALUE.sub(b'"":0', event)):
                blocks.append(block)
            else:
                self._skip(start)
        return Block(
            [event for block in blocks for event in block.events],
            b"[" + b",".join(block.text[1:-1] for block in blocks if block.events) + b"]",
        )

    def _skip(self, offset: int) -> None:
        self.first_skipped = self.first_skipped or self._place(offset)
        self.skipped += 1

    def _place(self, offset: int) -> str:
        lines_after = self._text[offset:].lstrip().count(b"\n")
        return f"{self._name}:{self._lines - lines_after}"


def _read_ahead(stream: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Blocks and their numbers of lines. Inflating frees the GIL, so the next block comes while one is decoded."""

    def read() -> tuple[bytes, int]:
        block = stream.read(BLOCK_BYTES)
        return block, int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))

    with ThreadPoolExecutor(1) as thread:
        coming = deque(thread.submit(read) for _ in range(_BLOCKS_AHEAD))
        while (block := coming.popleft().result())[0]:
            coming.append(thread.submit(read))
            yield block


def _decoded(text: bytes) -> Block | None:
    try:
        return Block(_DECODER.decode(text), text)
    except _UNREADABLE:
        return None


def _last_border(text: bytes, new: int) -> re.Match[bytes] | None:
    """The last border between events, looked for near the end and then in the `new` last bytes."""
    for window in (_NEAR_BYTES, new + _NEAR_BYTES):
        if last := deque(_NEXT_EVENT.finditer(text, max(0, len(text) - window)), maxlen=1):
            return last[0]
    return None
