"""The first pass: a small account of one piece of the input, which merges with those of the other pieces."""

from __future__ import annotations

from typing import Any, NamedTuple

from msgspec import Struct

from mgprof_analyzer import hangs
from mgprof_analyzer.measure.arrays import Array
from mgprof_analyzer.measure.metrics import MetricPoints, read_points
from mgprof_analyzer.measure.queries import columns, rows
from mgprof_analyzer.model.hang import RankProgress
from mgprof_analyzer.model.kernels import RankKernels
from mgprof_analyzer.model.options import Options
from mgprof_analyzer.readers import Intake
from mgprof_analyzer.store import Store, sql
from otel_mgprof import schema

KNOWN_NAMES = (schema.STEP, *schema.PHASES, *schema.COLLECTIVES)
_MOST_NAMES = 1000


class RankRow(NamedTuple):
    run: str
    run_hash: int
    rank: int
    first_step: int | None
    last_step: int | None
    latest_ns: int


class Resource(NamedTuple):
    run: str
    rank: int
    world_size: int | None
    host: str | None
    service: str | None


class Word(NamedTuple):
    run: str
    kind: str
    text: str
    hash: int
    total_ns: float


class Record(NamedTuple):
    run: str
    rank: int
    name: str
    start_ns: int
    key: int
    group: str | None
    site: int | None
    attributes: str | None


class Digest(Struct, frozen=True):
    ranks: list[RankRow]
    resources: list[Resource]
    steps: dict[str, Array]
    words: list[Word]
    records: list[Record]
    time_by_name: dict[str, list[tuple[Any, ...]]]  # of each run that has no step here
    metrics: MetricPoints
    progress: list[RankProgress]
    kernels: list[RankKernels]


def read_ranks(store: Store) -> list[RankRow]:
    return [RankRow(*row) for row in rows(store, "catalog_ranks")]


def digest(store: Store, intake: Intake, options: Options, is_part: bool = False) -> Digest:
    ranks = read_ranks(store)
    with_steps = {row.run for row in ranks if row.last_step is not None}
    stepless = {row.run: row.run_hash for row in ranks if not with_steps or row.run == options.run}
    if stepless := {run: run_hash for run, run_hash in stepless.items() if run not in with_steps}:
        store.db.execute(sql("unique_spans"))
    return Digest(
        ranks=ranks,
        resources=[Resource(*row) for row in rows(store, "catalog_resources")],
        steps=columns(store, "catalog_steps"),
        words=[Word(*row) for row in rows(store, "catalog_words", known=KNOWN_NAMES, most=_MOST_NAMES)],
        records=[Record(*row) for row in rows(store, "catalog_records", records=schema.RECORDS)],
        time_by_name={
            run: rows(store, "time_by_name", run=run_hash, records=schema.RECORDS) for run, run_hash in stepless.items()
        },
        metrics=read_points(store),
        progress=hangs.measure(store, is_part=is_part),
        kernels=_kernels(store, options) if "kineto" in intake.formats else [],
    )


def _kernels(store: Store, options: Options) -> list[RankKernels]:
    from mgprof_analyzer.kernels.measure import measure

    return measure(store, options)
