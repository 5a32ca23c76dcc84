"""Turns the paths that a user gave into pieces that can be read independently."""

from __future__ import annotations

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct
from msgspec.structs import replace

from mgprof_analyzer.errors import InputError
from mgprof_analyzer.readers.intake import Intake
from mgprof_analyzer.readers.limits import MAX_LINE_BYTES
from mgprof_analyzer.readers.recognition import Format, head_of, is_json_lines, recognise
from otel_mgprof import schema

STANDARD_INPUT = "-"
_MAX_FOLDER_DEPTH = 4
_NAMES_SHOWN = 3
_PACKED = r"(?:\.(?:gz|zst|zstd|bz2|xz))?"
_NAME = re.compile(rf"(?s)^(.*?)(\.[^.]*)??{_PACKED}$")


class Piece(Struct, frozen=True):
    """A file, or the lines of a plain file that start at a byte from `start` up to `end`."""

    path: Path
    name: str  # as the user knows it
    start: int = 0  # the start of a line
    end: int | None = None
    is_in_depth: bool = False  # a torch.profiler trace that belongs to a run whose spans are read too

    @property
    def is_whole(self) -> bool:
        return self.start == 0 and self.end is None

    @property
    def size(self) -> int:
        return (self.path.stat().st_size if self.end is None else self.end) - self.start


def find_pieces(paths: Sequence[str | Path], scratch: Path, max_bytes: int | None = None) -> tuple[list[Piece], Intake]:
    """Every file of `paths` and their companions, once. Plain JSON lines past `max_bytes` are split into ranges."""
    files: dict[Path, Piece] = {}
    passed_over: list[Path] = []
    causes = []
    try:
        for given in dict.fromkeys(map(str, paths)):
            path = Path(given)
            if given == STANDARD_INPUT:
                found = [Piece(_spooled(sys.stdin.buffer, scratch), "standard input")]
            elif path.is_dir():
                found = _whole(_traces_under(path, passed_over))
                causes += [] if found else [f"the folder {given} holds no trace"]
            elif path.is_file():
                found = _whole([path, *_companions(path)])
            else:  # a pipe, as from <(...)
                with path.open("rb") as pipe:
                    found = [Piece(_spooled(pipe, scratch), given)]
            for piece in found:
                files.setdefault(piece.path.resolve(), piece)
        pieces = [part for piece in _marked_in_depth(files) for part in _split(piece, max_bytes)]
    except OSError as error:
        raise unreadable(error) from error
    return pieces, Intake(notes=_passed_over_note(passed_over), causes=tuple(causes))


def unreadable(error: OSError) -> InputError:
    return InputError(f"cannot read {error.filename or 'the input'}: {error.strerror or error}")


def _companions(path: Path) -> list[Path]:
    """The files that a run writes beside `path`: metrics, other nodes' files, and captures in depth."""
    stem, extension = _stem(path), _NAME.sub(r"\2", path.name)
    names = os.listdir(path.parent) if os.access(path.parent, os.R_OK) else []
    rests = sorted(name.removeprefix(stem) for name in names if name.startswith(stem + "."))
    pattern = rf"(\.node\d+(\.metrics)?|\.metrics){re.escape(extension)}{_PACKED}"
    files = [path.parent / (stem + rest) for rest in rests if re.fullmatch(pattern, rest)]
    profiles = _profiles_of(path)
    return [*filter(Path.is_file, files), *(_traces_among(_entries(profiles), []) if profiles.is_dir() else [])]


def _stem(path: Path) -> str:
    return _NAME.sub(r"\1", path.name)


def _profiles_of(path: Path) -> Path:
    return path.parent / (_stem(path) + schema.PROFILES_SUFFIX)


def _marked_in_depth(files: dict[Path, Piece]) -> list[Piece]:
    folders = {_profiles_of(piece.path).resolve() for piece in files.values()}
    return [replace(piece, is_in_depth=piece.path.parent.resolve() in folders) for piece in files.values()]


def _whole(paths: Iterable[Path]) -> list[Piece]:
    return [Piece(path.absolute(), os.fsencode(path).decode(errors="replace")) for path in paths]


def _entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))


def _traces_under(folder: Path, passed_over: list[Path]) -> list[Path]:
    """The traces nearest to the top: deeper ones are more often other jobs than other ranks."""
    entries = _entries(folder)
    for _ in range(_MAX_FOLDER_DEPTH):
        folders = [entry for entry in entries if entry.is_dir() and os.access(entry, os.R_OK | os.X_OK)]
        if traces := _traces_among(entries, passed_over):
            profiles = [each for each in folders if each.name.endswith(schema.PROFILES_SUFFIX)]
            passed_over += [each for each in folders if each not in profiles]
            return traces + [trace for each in profiles for trace in _traces_among(_entries(each), passed_over)]
        entries = [entry for each in folders for entry in _entries(each)]
    return []


def _traces_among(entries: Iterable[Path], passed_over: list[Path]) -> list[Path]:
    traces: list[Path] = []
    for entry in entries:
        if entry.is_file() and entry.suffix != schema.PROFILE_REQUEST_SUFFIX:
            is_trace = os.access(entry, os.R_OK) and recognise(entry) not in (Format.UNKNOWN, Format.EMPTY)
            (traces if is_trace else passed_over).append(entry)
    return traces


def _passed_over_note(paths: Sequence[Path]) -> tuple[str, ...]:
    if not paths:
        return ()
    names = ", ".join(Path(piece.name).name for piece in _whole(paths[:_NAMES_SHOWN]))
    more = f" and {len(paths) - _NAMES_SHOWN} more" if len(paths) > _NAMES_SHOWN else ""
    return (f"Passed over what is not a trace: {names}{more}.",)


def _spooled(stream: BinaryIO, scratch: Path) -> Path:
    with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as copy:
        shutil.copyfileobj(stream, copy)
    return Path(copy.name)


def _split(piece: Piece, max_bytes: int | None) -> Iterator[Piece]:
    size = piece.size
    if max_bytes is None or size <= max_bytes or not is_json_lines(head_of(piece.path)):
        yield piece
        return
    borders = [0]
    with piece.path.open("rb") as file:
        while borders[-1] < size:
            file.seek(borders[-1] + max_bytes - 1)
            file.readline(MAX_LINE_BYTES)
            borders.append(min(file.tell(), size))
    for start, end in pairwise(borders):
        yield replace(piece, start=start, end=end)
