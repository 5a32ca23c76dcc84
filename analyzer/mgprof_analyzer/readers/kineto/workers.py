"""Decodes the ranks of a large job side by side, since decoding holds the GIL.

These are plain subprocesses: multiprocessing would either fork DuckDB's threads or run the caller's script again.
"""

from __future__ import annotations

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import cycle
from typing import IO, TYPE_CHECKING, cast

from msgspec.structs import replace

from mgprof_analyzer.readers.packing import open_plain
from mgprof_analyzer.readers.pieces import Piece
from mgprof_analyzer.store import THREADS

if TYPE_CHECKING:
    from mgprof_analyzer.readers.kineto.decoding import Part

WORTH_STARTING_BYTES = 100 << 20
AT_ONCE_BYTES = 2 << 30  # a trace takes half its size in memory
PACKED_RATIO = 16

_SERVE = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"

Take = Callable[[Piece], "list[Part] | None"]


@contextmanager
def decoding_ahead(pieces: Sequence[Piece]) -> Iterator[Take]:
    """Gives the function that waits for each piece, in order. On None the caller reads it, and says what is wrong."""
    count = _worker_count(pieces)
    with ExitStack() as running:
        results = [running.enter_context(_worker(pieces[first::count])) for first in range(count)]
        result_of = dict(zip(pieces, cycle(results)))
        yield lambda piece: _next_result(result_of[piece]) if piece in result_of else None


def _next_result(results: IO[bytes]) -> list[Part] | None:
    try:
        return cast("list[Part] | None", pickle.load(results))
    except Exception:  # the worker has died, or something in it has printed
        results.close()  # what follows could pass for another file's result
        return None


def _worker_count(pieces: Sequence[Piece]) -> int:
    sizes = [piece.size * (1 if piece.path.suffix == ".json" else PACKED_RATIO) for piece in pieces]
    count = min(THREADS, len(sizes), AT_ONCE_BYTES // max(sizes)) if sum(sizes) >= WORTH_STARTING_BYTES else 0
    return count if count > 1 else 0


@contextmanager
def _worker(pieces: Sequence[Piece]) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as task:
        # A path such as /dev/stdin would mean another file there.
        pickle.dump([replace(piece, path=piece.path.resolve()) for piece in pieces], task)
        task.seek(0)
        command = [sys.executable, "-c", _SERVE, *map(str, sys.path)]
        with subprocess.Popen(command, stdin=task, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            try:
                yield cast(IO[bytes], process.stdout)
            finally:
                process.kill()


def serve() -> None:
    for piece in pickle.load(sys.stdin.buffer):
        pickle.dump(_decoded(piece), sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
        sys.stdout.buffer.flush()


def _decoded(piece: Piece) -> list[Part] | None:
    from mgprof_analyzer.readers.kineto.decoding import Decoded, decode  # other formats never need it

    with open_plain(piece.path, piece.name) as plain:
        parts = list(decode(plain.stream, piece.name, joined=piece.is_in_depth))
    return parts if any(isinstance(part, Decoded) for part in parts) and not plain.is_damaged else None
