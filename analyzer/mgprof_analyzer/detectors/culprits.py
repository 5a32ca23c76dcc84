"""The ranks that hold the others up, grouped by the phase in which they fall behind."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from mgprof_analyzer.measure.arrays import Array, block_starts
from mgprof_analyzer.measure.measurements import Steady
from mgprof_analyzer.measure.summary import BUSY
from mgprof_analyzer.measure.trends import movement
from mgprof_analyzer.measure.vocabulary import STALLS, WAITING
from mgprof_analyzer.model.scenario import Equalise, ScaleTime, Scenario
from otel_mgprof import schema

_PERSISTENT_SHARE = 0.9
_MOST_SCALED = 16


class Culprits(Struct, frozen=True):
    indexes: Array  # worst first
    ranks: tuple[int, ...]
    phase: str
    excess_s: dict[str, float]  # of the worst of them, in each phase in which it is late
    late_share: float  # of its steps
    since_step: int | None  # where it was not late from the start
    fix: Scenario


def find_culprits(steady: Steady) -> list[Culprits]:
    """Stalls have findings of their own, and waiting is never a cause."""
    names = steady.vocabulary.names
    apart = (*WAITING, *STALLS, *([schema.STEP] if steady.hides_waiting else []))
    excess = steady.excess_s[:, :BUSY] * (steady.is_late & ~steady.vocabulary.mask(*apart))
    total = excess.sum(axis=1)
    # Time that only moved from one of a rank's phases to another holds nobody up.
    is_culprit = (total > 0) & (steady.hides_waiting | (steady.excess_s[:, BUSY] > total / 3))
    worst_phase = excess.argmax(axis=1)
    found = []
    for code in np.unique(worst_phase[is_culprit]):
        indexes = np.flatnonzero(is_culprit & (worst_phase == code))
        indexes = indexes[np.argsort(-total[indexes], kind="stable")]
        indexes = indexes[total[indexes] >= total[indexes[0]] / 4]
        worst, totals = indexes[0], steady.summary.totals
        late_share = float(totals.late_steps[worst, code] / totals.steps[worst])
        since_step = _since_step(steady, worst)
        is_even = late_share >= _PERSISTENT_SHARE and since_step is None and len(indexes) <= _MOST_SCALED
        found.append(
            Culprits(
                indexes=indexes,
                ranks=steady.global_ranks(np.sort(indexes)),
                phase=names[code],
                excess_s={
                    names[each]: float(excess[worst, each])
                    for each in np.argsort(-excess[worst])
                    if excess[worst, each]
                },
                late_share=late_share,
                since_step=since_step,
                fix=_scaled(steady, indexes, excess) if is_even else _levelled(steady, indexes, excess),
            )
        )
    return found


def all_fixed(culprits: list[Culprits]) -> Scenario:
    return tuple(change for each in culprits for change in each.fix)


def _scaled(steady: Steady, indexes: Array, excess: Array) -> Scenario:
    """Down to its peers on average, which keeps the noise that a healthy rank has too."""
    return tuple(
        ScaleTime(
            (steady.vocabulary.names[code],),
            float(1 - excess[index, code] / steady.own_s[index, code]),
            (int(steady.vocabulary.ranks[index]),),
        )
        for index in indexes
        for code in np.flatnonzero(excess[index])
    )


def _levelled(steady: Steady, indexes: Array, excess: Array) -> Scenario:
    return tuple(
        Equalise((steady.vocabulary.names[code],), "median", steady.global_ranks(indexes[excess[indexes, code] > 0]))
        for code in np.flatnonzero(excess[indexes].any(axis=0))
    )


def _since_step(steady: Steady, index: int) -> int | None:
    moved = movement(steady.lateness[index])
    if moved is None or not moved.is_real or moved.after <= 2 * max(moved.before, 0):
        return None
    return int(steady.steps.number[block_starts(steady.steps.block)[moved.since]])
