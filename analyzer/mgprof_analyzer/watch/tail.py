"""Follows growing trace files into a store, reading only what is new."""

from __future__ import annotations

from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from mgprof_analyzer import readers
from mgprof_analyzer.readers.recognition import head_of, is_json_lines
from mgprof_analyzer.store import Store

MOST_BYTES = 32 << 20  # of one file at once; what a longer backlog holds is old by the time it is read
OPENING_BYTES = 1 << 20  # read in any case, since a run states its settings and call sites at its start


class Rewritten(Exception):
    """A file changed other than by growing, so the store no longer matches it."""


class _Place(Struct):
    head: bytes
    offset: int = 0


class Tail:
    def __init__(self, path: Path, store: Store) -> None:
        self.intake = readers.Intake()
        self.has_skipped = False  # in the last `advance`
        self._path = path
        self._store = store
        self._places: dict[Path, _Place] = {}

    def advance(self) -> bool:
        """Read what is new, and say whether anything was."""
        self.has_skipped = False
        pieces: list[readers.Piece] = []
        if self._path.exists():
            pieces, found = readers.find_pieces([self._path], self._store.scratch)
            self.intake += found
        try:
            parts = [part for piece in pieces for part in self._unread(piece)]
        except FileNotFoundError:
            raise Rewritten from None
        for part in parts:
            self.intake += readers.read_piece(part, self._store)
        return bool(parts)

    def _unread(self, piece: readers.Piece) -> list[readers.Piece]:
        size, head = piece.size, head_of(piece.path)
        place = self._places.setdefault(piece.path, _Place(head))
        if size < place.offset or not head.startswith(place.head):
            raise Rewritten
        place.head = head
        if size == place.offset:
            return []
        if is_json_lines(head):
            return self._whole_lines(piece, place, size)
        if place.offset:  # other formats are read whole, and this one was not complete yet
            raise Rewritten
        place.offset = size
        return [piece]

    def _whole_lines(self, piece: readers.Piece, place: _Place, size: int) -> list[readers.Piece]:
        """A line without its end is still being written, and waits for the next call."""
        start = place.offset
        recent = size - MOST_BYTES if size - start > OPENING_BYTES + MOST_BYTES else start
        with piece.path.open("rb") as file:
            file.seek(recent)
            text = file.read(size - recent)
        if b"\n" not in text:
            return []
        place.offset = recent + text.rindex(b"\n") + 1
        if recent == start:
            return [replace(piece, start=start, end=place.offset)]
        self.has_skipped = True
        opening = replace(piece, start=start, end=start + OPENING_BYTES)
        return [opening, replace(piece, start=recent + text.index(b"\n") + 1, end=place.offset)]
