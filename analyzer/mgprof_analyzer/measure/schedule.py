"""Which steps count, and how they are cut into windows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from mgprof_analyzer.errors import InputError
from mgprof_analyzer.measure.arrays import Array, block_starts, blocks_of, max_by, sum_by
from mgprof_analyzer.measure.digest import RankRow
from mgprof_analyzer.measure.warmup import warmup_steps
from mgprof_analyzer.model.options import Options

WINDOW_SPANS = 130_000
LATENESS_BLOCKS = 128


class Window(Struct, frozen=True):
    first: int
    last: int
    measured: Array  # the steps of it that count in the statistics
    blocks: Array  # for each of those, its column in the run's map of lateness
    usual_step_s: float  # of the whole run


class Schedule(Struct, frozen=True):
    steps: int
    warmup: int
    warmup_s: float
    profiled: int
    windows: list[Window]


def make_schedule(
    pieces: Sequence[dict[str, Array]], ranks: Sequence[RankRow], unique_share: float, options: Options
) -> Schedule:
    """`unique_share` of the rows are no repeats, so that a file given twice is cut as if given once."""
    rows = {key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]}
    rows = {key: column[rows["run"] == ranks[0].run_hash] for key, column in rows.items()}
    numbers, step = np.unique(rows["step"], return_inverse=True)
    spans = sum_by(step, rows["spans"], len(numbers)) * unique_share
    seconds = max_by(step, rows["longest_ns"], len(numbers), -1) / 1e9
    is_profiled = max_by(step, rows["is_profiled"], len(numbers), False)
    has_ended = seconds >= 0
    numbers, spans, seconds, is_profiled = (
        numbers[has_ended],
        spans[has_ended],
        seconds[has_ended],
        is_profiled[has_ended],
    )

    is_warmup = np.arange(len(numbers)) < (warmup_steps(seconds) if numbers[0] <= 1 else 0)
    is_asked = _asked(numbers, options)
    is_measured = is_asked
    for wanted in (~is_warmup, ~is_profiled, _is_on_all_ranks(numbers, ranks)):
        if (is_measured & wanted).any():
            is_measured = is_measured & wanted

    usual_s = float(np.median(seconds[is_measured]))
    block = np.zeros(len(numbers), int)
    block[is_measured] = blocks_of(int(is_measured.sum()), LATENESS_BLOCKS)
    asked = np.flatnonzero(is_asked)
    # Tables of steps by ranks are dense, so a step weighs at least one row for each rank.
    before = np.cumsum(weight := np.maximum(spans[asked], len({row.rank for row in ranks}))) - weight
    size = weight.sum() / np.ceil(weight.sum() / WINDOW_SPANS)
    windows = []
    for part in np.split(asked, block_starts(before // size)[1:]):
        counted = part[is_measured[part]]
        windows.append(Window(int(numbers[part[0]]), int(numbers[part[-1]]), numbers[counted], block[counted], usual_s))
    left_out = is_asked & ~is_measured
    warmup = seconds[left_out & is_warmup]
    return Schedule(len(asked), len(warmup), float(warmup.sum()), int((left_out & is_profiled).sum()), windows)


def _asked(numbers: Array, options: Options) -> Array:
    is_asked = np.ones(len(numbers), bool)
    if options.first_step is not None:
        is_asked &= numbers >= options.first_step
    if options.end_step is not None:
        is_asked &= numbers < options.end_step
    if not is_asked.any():
        raise InputError(f"--steps selects no step: this run has steps {numbers[0]} to {numbers[-1]}")
    return is_asked


def _is_on_all_ranks(numbers: Array, ranks: Sequence[RankRow]) -> Array:
    """Leaves out the ragged end of a killed run, but not most of a run for the sake of one short file."""
    last: dict[int, int] = {}
    for row in ranks:
        last[row.rank] = max(last.get(row.rank, 0), row.last_step or 0)
    is_whole: Array = numbers <= min(last.values())
    return is_whole if is_whole.mean() >= 0.5 else np.ones(len(numbers), bool)
