"""Hands each piece to the reader of its format."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb
from msgspec.structs import replace

from mgprof_analyzer.errors import InputError
from mgprof_analyzer.model.options import Progress, no_progress
from mgprof_analyzer.readers.documents import DocumentReader
from mgprof_analyzer.readers.intake import Intake
from mgprof_analyzer.readers.json_text import Skipped, read_text
from mgprof_analyzer.readers.kineto.workers import Take, decoding_ahead
from mgprof_analyzer.readers.packing import Plain, open_plain
from mgprof_analyzer.readers.pieces import Piece, find_pieces, unreadable
from mgprof_analyzer.readers.recognition import Format, recognise
from mgprof_analyzer.readers.rows import background_inserts
from mgprof_analyzer.readers.writer import Tally, Writer
from mgprof_analyzer.store import Store

_CAUSES_SHOWN = 3


def load(paths: Sequence[str | Path], store: Store, progress: Progress = no_progress) -> Intake:
    """Fill the tables from `paths` and their companions. Raises InputError where that leaves nothing to analyse."""
    pieces, intake = find_pieces(paths, store.scratch)
    if pieces:
        intake += read_pieces(pieces, store, progress)
    require_usable(intake)
    return intake


def require_usable(intake: Intake) -> None:
    """Raise InputError where the sum of all pieces' intakes holds nothing to analyse."""
    if not intake.usable:
        more = len(intake.causes) - _CAUSES_SHOWN
        causes = "; ".join(intake.causes[:_CAUSES_SHOWN]) + (f"; and {more} more" if more > 0 else "")
        raise InputError(f"no spans to analyse: {causes or 'the input holds none'}")


def read_piece(piece: Piece, store: Store) -> Intake:
    return read_pieces([piece], store)


def read_pieces(pieces: Sequence[Piece], store: Store, progress: Progress = no_progress) -> Intake:
    """One or more pieces. They share their inserts, which makes many small files as quick as one large one."""
    try:
        forms = {piece: recognise(piece.path) if piece.is_whole else Format.OTEL_JSON for piece in pieces}
        profiles = [piece for piece, form in forms.items() if form is Format.KINETO]
        with decoding_ahead(profiles) as take, background_inserts(store) as insert:
            writer = Writer(insert, f"{pieces[0].path}:{pieces[0].start}")
            reading = _Reading(store, writer, take, progress, sum(piece.size for piece in pieces))
            intake = sum((reading.read(piece, forms[piece]) for piece in pieces), Intake())
            writer.finish()
    except OSError as error:
        raise unreadable(error) from error
    except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
        problem = str(error).partition("\n")[0]
        raise InputError(f"a value is too large, or the temporary folder is full: {problem}") from error
    return intake + Intake(formats=writer.sources)


class _Reading:
    def __init__(self, store: Store, writer: Writer, take: Take, progress: Progress, total_bytes: int) -> None:
        self._store = store
        self._writer = writer
        self._take = take
        self._documents = DocumentReader(writer)
        self._progress = progress
        self._total_bytes = total_bytes or 1
        self._done_bytes = 0

    def read(self, piece: Piece, form: Format) -> Intake:
        if piece.is_whole:
            with open_plain(piece.path, piece.name) as plain:
                intake = self._read_file(plain, piece, form)
                intake = _with_lost_end(intake, piece) if plain.is_damaged else intake
        else:
            intake = self._read_otel(piece.path, piece, form)
        self._done_bytes += piece.size
        self._report(0)
        return intake

    def _report(self, bytes_of_piece: float) -> None:
        self._progress("Reading", min(1.0, (self._done_bytes + bytes_of_piece) / self._total_bytes))

    def _read_file(self, plain: Plain, piece: Piece, form: Format) -> Intake:
        match form:
            case Format.EMPTY:
                return Intake(causes=(f"{piece.name} is empty",))
            case Format.KINETO:
                from mgprof_analyzer.readers.kineto import decoding, reader

                parts = self._take(piece) or decoding.decode(plain.stream, piece.name, joined=piece.is_in_depth)
                return reader.read(parts, piece.name, self._store)
            case Format.FLIGHT_RECORDER:
                from mgprof_analyzer.readers import flight_recorder

                return flight_recorder.read(plain.stream.read(), piece.name, self._store)
            case Format.PARQUET:
                from mgprof_analyzer.readers import parquet

                with self._as_file(plain, piece) as path:
                    return parquet.read(path, piece.name, self._store)
            case Format.UNKNOWN if b"\0" in (head := plain.stream.peek(1)) and head.strip(b"\0"):
                cause = "is a binary file of no format that mgprof reads; if it is an archive, unpack it"
                return _passed_over(piece, f"{piece.name} {cause}")
        with self._as_file(plain, piece) as path:
            intake = self._read_otel(path, piece, form)
        if form is Format.UNKNOWN and not intake.usable:  # a trace may start after a long log, so it was worth a try
            return _passed_over(piece, *intake.causes)
        return intake

    @contextmanager
    def _as_file(self, plain: Plain, piece: Piece) -> Iterator[Path]:
        """For readers that seek."""
        if not plain.layers:
            yield piece.path
            return
        with tempfile.TemporaryDirectory(dir=self._store.scratch) as folder:
            with Path(folder, "plain").open("wb") as copy:
                shutil.copyfileobj(plain.stream, copy, 1 << 20)
            yield Path(copy.name)

    def _read_otel(self, path: Path, piece: Piece, form: Format) -> Intake:
        packed_share = piece.size / (replace(piece, path=path).size or 1)

        def on_bytes(done: int) -> None:
            self._report(done * packed_share)

        if form is Format.OTEL_PROTOBUF:
            from mgprof_analyzer.readers.protobuf import read_messages

            skipped = read_messages(path, self._writer, self._documents.read, on_bytes)
        else:
            skipped = read_text(path, piece, self._documents.read, on_bytes)
        tally = self._writer.take_tally()
        return Intake(
            usable=tally.spans,
            skipped_lines=skipped.count,
            first_skipped=f"{piece.name}:{skipped.first_line}" if skipped.count else None,
            set_aside=tally.set_aside,
            causes=() if tally.spans else (_why_no_spans(piece.name, form, tally, skipped),),
        )


def _passed_over(piece: Piece, *causes: str) -> Intake:
    return Intake(notes=(f"Passed over what is not a trace: {piece.name}.",), causes=causes)


def _why_no_spans(name: str, form: Format, tally: Tally, skipped: Skipped) -> str:
    if tally.set_aside:
        return f"every span of {name} has an absurd value, such as no start, an end before it or a rank past the limit"
    if tally.metric_points:
        return f"{name} holds only metrics"
    if not skipped.count:
        return f"{name} is OpenTelemetry data without spans"
    problem = f"line {skipped.first_line}: {skipped.first_cause}"
    if form is Format.UNKNOWN:
        return f"{name} is not an OpenTelemetry, Jaeger, torch.profiler or Flight Recorder file ({problem})"
    return f"{name} cannot be read ({problem})"


def _with_lost_end(intake: Intake, piece: Piece) -> Intake:
    cause = f"{piece.name} is cut off or damaged inside its compression"
    if not intake.skipped_lines:  # it broke between two lines
        with open_plain(piece.path, piece.name) as plain:
            intake += Intake(skipped_lines=1, first_skipped=f"{piece.name}:{sum(1 for _ in plain.stream) + 1}")
    return replace(intake, notes=(*intake.notes, f"{cause}; the part before was read."), causes=(cause,))
