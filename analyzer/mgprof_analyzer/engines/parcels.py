"""What cluster workers do with the input: read a piece, and hand its spans on to the workers of their windows."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from msgspec import Struct

from mgprof_analyzer import readers
from mgprof_analyzer.engines.engine import Result, added_up
from mgprof_analyzer.engines.jobs import Measured, measure_window
from mgprof_analyzer.measure.arrays import Array
from mgprof_analyzer.measure.digest import Digest, digest
from mgprof_analyzer.measure.queries import columns
from mgprof_analyzer.measure.schedule import Window
from mgprof_analyzer.measure.vocabulary import Vocabulary
from mgprof_analyzer.model.options import Options
from mgprof_analyzer.readers.rows import sql_text
from mgprof_analyzer.replay.answers import Answers
from mgprof_analyzer.replay.graph import Graph
from mgprof_analyzer.store import Store, open_store

Parcel = bytes
"""Rows of `spans`, as Parquet."""

_NEEDED = "* EXCLUDE (span_id, parent_id, service, attributes) REPLACE (if(name = 'step', trace_id, NULL) AS trace_id)"


class ReadPiece(Struct, frozen=True):
    intake: readers.Intake
    digest: Digest
    spans: Parcel
    key_steps: Array  # in order; -1 outside steps
    keys: Array


def read(piece: readers.Piece, options: Options) -> ReadPiece:
    with open_store() as store:
        intake = readers.read_piece(piece, store)
        keys = columns(store, "cluster_keys")
        spans = _packed(store, _NEEDED, "step IS NOT NULL")
        return ReadPiece(intake, digest(store, intake, options, is_part=True), spans, keys["step"], keys["key"])


def account(piece: ReadPiece) -> tuple[readers.Intake, Digest, int]:
    """The little of a piece that goes back to the client."""
    return piece.intake, piece.digest, len(piece.keys)


def keys_between(piece: ReadPiece, first: int, last: int) -> Array:
    return piece.keys[np.searchsorted(piece.key_steps, first) : np.searchsorted(piece.key_steps, last, "right")]


def count_unique(keys: Sequence[Array]) -> int:
    ordered = np.sort(np.concatenate([np.zeros(0, np.uint64), *keys]))
    return len(ordered) - int((ordered[1:] == ordered[:-1]).sum())


def split(piece: ReadPiece, ranges: Sequence[tuple[int, int]]) -> list[Parcel]:
    return on_parcels(
        [piece.spans], lambda store: [_packed(store, "*", f"step BETWEEN {first} AND {last}") for first, last in ranges]
    )


def on_parcels(parcels: Sequence[Parcel], job: Callable[[Store], Result]) -> Result:
    with open_store() as store:
        for number, parcel in enumerate(parcels):
            (store.scratch / f"parcel-{number}.parquet").write_bytes(parcel)
        if parcels:
            store.db.execute(f"INSERT INTO spans BY NAME FROM read_parquet({sql_text(store.scratch / 'parcel-*')})")
        return job(store)


def measure_stretch(store: Store, windows: Sequence[Window], vocabulary: Vocabulary) -> tuple[Measured, list[Graph]]:
    results = [measure_window(store, window, vocabulary) for window in windows]
    return added_up(measured for measured, _ in results), [graph for _, graph in results if graph]


def replay_stretch(graphs: Sequence[Graph], job: Callable[[Graph], Answers]) -> Answers:
    return added_up(map(job, graphs))


def _packed(store: Store, select: str, condition: str) -> Parcel:
    path = store.scratch / "packed.parquet"
    store.db.execute(f"COPY (SELECT {select} FROM spans WHERE {condition}) TO {sql_text(path)} (COMPRESSION zstd)")
    return path.read_bytes()
