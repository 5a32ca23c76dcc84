"""Finds the JSON documents in a text file: one a line, indented over many lines, or among lines of a log."""

from __future__ import annotations

import codecs
import mmap
import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec import Struct

from mgprof_analyzer.errors import InputError
from mgprof_analyzer.readers.limits import MAX_LINE_BYTES
from mgprof_analyzer.readers.pieces import Piece

ReadDocument = Callable[[bytes], str | None]

_BLOCK_BYTES = 1 << 20
_LINE_START = re.compile(
    rb'\{\s*(?:(?:"result"\s*:\s*\{\s*)?"resource_?(?:[Ss]pans|[Mm]etrics|[Ll]ogs)"|"data")\s*:\s*\['
)
_INDENTED_START = re.compile(rb'[^"]*(\{)|(\[|\{\s*"\w+"\s*:\s*\[\s*\{?)')  # perhaps after a log's prefix
_PADDING = b" \t\r\n\0\x1a\x1e"  # NUL fills what a crashed host never wrote; RS parts JSON text sequences


class Skipped(Struct):
    count: int = 0
    first_line: int = 0
    first_cause: str = ""

    def add(self, line: int, cause: str) -> None:
        if not self.count or line < self.first_line:
            self.first_line, self.first_cause = line, cause
        self.count += 1


def read_text(path: Path, piece: Piece, read: ReadDocument, on_bytes: Callable[[int], None]) -> Skipped:
    """Hand every document of `piece`, whose plain text is at `path`, to `read`."""
    skipped = Skipped()
    with path.open("rb", buffering=_BLOCK_BYTES) as file:
        if piece.is_whole and (document := _spread_document(file)):
            if cause := read(document):
                skipped.add(1, cause)
            return skipped
        untidy = _UntidyLines(read, skipped)
        for number, line in enumerate(_lines(file, piece, on_bytes), 1):
            if untidy.is_in_document or not line.startswith(b'{"') or read(line):
                untidy.add(number, line)
        untidy.close_document()
        if skipped.count:
            skipped.first_line += _lines_before(file, piece.start)
    return skipped


def _spread_document(file: BinaryIO) -> bytes | None:
    """The whole file, where it is one document on several lines."""
    if _tidy(file.readline(_BLOCK_BYTES)).endswith(b"}"):
        return None
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        start = len(codecs.BOM_UTF8) if text[:3] == codecs.BOM_UTF8 else 0
        if text.find(b"\n", 0, _BLOCK_BYTES) < 0:
            return None
        with memoryview(text)[start:] as view:
            try:
                return bytes(msgspec.json.decode(view, type=msgspec.Raw))
            except (msgspec.DecodeError, RecursionError):
                return None


def _lines(file: BinaryIO, piece: Piece, on_bytes: Callable[[int], None]) -> Iterator[bytes]:
    position = reported = file.seek(piece.start)
    while (piece.end is None or position < piece.end) and (line := file.readline(MAX_LINE_BYTES + 1)):
        if len(line) > MAX_LINE_BYTES:
            raise InputError(f"{piece.name} has a line longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
        position += len(line)
        if position - reported > _BLOCK_BYTES:
            on_bytes(position - piece.start)
            reported = position
        yield line


def _lines_before(file: BinaryIO, offset: int) -> int:
    file.seek(0)
    return sum(file.read(min(_BLOCK_BYTES, offset - at)).count(b"\n") for at in range(0, offset, _BLOCK_BYTES))


def _tidy(line: bytes) -> bytes:
    return line.strip(_PADDING).removeprefix(codecs.BOM_UTF8)


class _UntidyLines:
    """Takes every line that is not one whole document."""

    def __init__(self, read: ReadDocument, skipped: Skipped) -> None:
        self._read = read
        self._skipped = skipped
        self._document: list[bytes] = []  # an indented one, so far
        self._first_line = 0
        self.is_in_document = False

    def add(self, number: int, line: bytes) -> None:
        if self.is_in_document:
            if line.startswith((b" ", b"\t")):
                self._document.append(line)
                return
            if closing := re.match(rb"[}\]]+", line):
                self._document.append(closing[0])
                self.close_document()
                line = line[closing.end() :]
        line = _tidy(line)
        if not line:
            return
        opening = _INDENTED_START.fullmatch(line)
        if opening or line.startswith(b"{"):
            self.close_document()
        if opening:
            self._document, self._first_line, self.is_in_document = [opening[1] or opening[2]], number, True
        elif cause := self._read_parts(line):
            self._skipped.add(number, cause)

    def close_document(self) -> None:
        if self.is_in_document and (cause := self._read(b"".join(self._document))):
            self._skipped.add(self._first_line, cause)
        self._document, self.is_in_document = [], False

    def _read_parts(self, line: bytes) -> str | None:
        """Read a line on which documents stand beside a log's text, a torn document or each other."""
        starts = [start.start() for start in _LINE_START.finditer(line)]
        if not starts or re.match(rb"\[\s*\{", line):
            return self._read(line)
        parts = [line[start:end] for start, end in pairwise([0, *starts, None])]
        if b'"' not in parts[0]:  # a prefix such as "[rank0]:" is no loss
            del parts[0]
        causes = [self._read(part[: part.rfind(b"}") + 1] or part) for part in parts]
        return next(filter(None, causes), None)
