"""The small tables that stand for a window of steps. Those of all windows add up to those of the run."""

from __future__ import annotations

from collections import Counter

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from mgprof_analyzer.measure.arrays import Array, block_starts, grouped, max_by, min_by, ratio, stack, sum_by
from mgprof_analyzer.measure.flatten import FlatWindow
from mgprof_analyzer.measure.peers import peer_values
from mgprof_analyzer.measure.schedule import Window
from mgprof_analyzer.measure.traffic import KEYS, Traffic, UsualTransfers, measure_traffic, merge_usual
from mgprof_analyzer.measure.vocabulary import Vocabulary
from otel_mgprof import schema

LATE_SHARE = 0.02  # of the usual step: a smaller excess over its peers does not make a rank late
BUSY = -1  # the column, after those of the names, for all time in which a rank is not waiting
VARYING = ("forward", "backward", "compute", "uncovered", "batch")
_STEPS_FOR_A_MEAN = 4


class StepTable(Struct, frozen=True):
    """One row for each measured step. Times are seconds, and means over the ranks."""

    number: Array
    block: Array  # its column in the map of lateness
    seconds: Array
    own: Array  # [step, name]
    worst_own: Array  # [step, name], on the rank that has most
    samples: Array  # over all ranks; NaN where unknown
    tokens: Array


class Totals(Struct, frozen=True):
    """Sums over the measured steps, by rank first where there are two axes."""

    steps: Array
    own_s: Array  # [rank, name and BUSY]
    excess_s: Array  # over its peers in the same step
    excess_squares: Array
    late_steps: Array
    busiest_steps: Array
    samples: Array
    once_s: Array  # what a step takes however many batches it has
    calls: Array  # [name]
    varying: Array  # [rank, VARYING], the excess in those
    varying_products: Array  # [VARYING, VARYING]
    spread: Array  # of the excess in compute: each step's largest, and its median size
    members_seen: Array  # [name], collectives on ranks

    @property
    def covariance(self) -> Array:
        """[VARYING, VARYING], summed over lanes, around each rank's own mean."""
        of_means = np.einsum("ra,rb->ab", self.varying, ratio(self.varying, self.steps[:, None]))
        covariance: Array = self.varying_products - of_means
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0))
        return np.where(np.abs(covariance) > 1e-9 * np.abs(of_means), covariance, 0)  # the rest is rounding

    def __add__(self, other: Totals) -> Totals:
        return Totals(*(getattr(self, name) + getattr(other, name) for name in self.__struct_fields__))


class Summary(Struct, frozen=True):
    steps: list[StepTable]
    totals: Totals
    lateness: dict[int, Array]  # block -> each rank's summed excess of busy time
    stage: Array
    start_ns: Array  # of each rank's first measured step, on its own clock
    end_ns: Array
    traffic: Traffic
    usual: list[UsualTransfers]
    group_members: Array  # rows of (group, rank)
    site_s: Counter[tuple[int, int]]  # (name, site) -> own time on all ranks
    site_calls: Counter[tuple[int, int]]

    def __add__(self, later: Summary) -> Summary:
        blocks = {block: excess + self.lateness.get(block, 0) for block, excess in later.lateness.items()}
        members = np.concatenate([self.group_members, later.group_members])
        return Summary(
            steps=self.steps + later.steps,
            totals=self.totals + later.totals,
            lateness=self.lateness | blocks,
            stage=self.stage,
            start_ns=np.where(self.totals.steps > 0, self.start_ns, later.start_ns),
            end_ns=np.maximum(self.end_ns, later.end_ns),
            traffic=stack([self.traffic, later.traffic]).by(*KEYS),
            usual=self.usual + later.usual,
            group_members=members[grouped(*members.T)[0]],
            site_s=self.site_s + later.site_s,
            site_calls=self.site_calls + later.site_calls,
        )

    def joined(self) -> Summary:
        """With one table of steps and one of usual transfers."""
        return replace(self, steps=[stack(self.steps)], usual=[merge_usual(self.usual)])


def summarise(flat: FlatWindow, stage: Array, window: Window, vocabulary: Vocabulary) -> Summary:
    lanes, segments = flat.lanes, flat.segments
    steps, ranks, names = len(window.measured), len(vocabulary.ranks), len(vocabulary.names)

    def table(values: Array) -> Array:
        """From lanes to [step, rank, ...], with NaN where a rank lacks a step."""
        cells = np.full((steps, ranks, *values.shape[1:]), np.nan)
        cells[lanes.step, lanes.rank] = values
        return cells

    seconds = segments.duration_ns / 1e9
    by_name = sum_by(segments.lane * names + segments.name, seconds, len(lanes) * names).reshape(-1, names)
    busy = sum_by(segments.lane, seconds * ~segments.is_waiting, len(lanes))
    samples, tokens = (table(np.where(each >= 0, each, np.nan)) for each in (lanes.samples, lanes.tokens))
    own = table(np.column_stack([by_name, busy]))
    is_present = ~np.isnan(own[:, :, BUSY])
    present = is_present.sum(axis=1)
    excess = np.nan_to_num(own - peer_values(own, stage, "median"), copy=False)
    own = np.nan_to_num(own, copy=False)
    batch = tokens if (lanes.tokens >= 0).any() else samples
    varying = _varying(excess, np.nan_to_num(batch - peer_values(batch, stage, "mean")), vocabulary)

    rank_start, rank_end = np.zeros(ranks, np.int64), np.zeros(ranks, np.int64)
    rank_start[lanes.rank[::-1]] = lanes.start_ns[::-1]
    rank_end[lanes.rank] = lanes.start_ns + lanes.length
    traffic, usual = measure_traffic(flat, window.measured)
    members = np.column_stack([flat.matches.group[flat.members.match], lanes.rank[flat.placed.lane]])
    starts = block_starts(window.blocks)
    return Summary(
        steps=[
            StepTable(
                number=window.measured,
                block=window.blocks,
                seconds=ratio(sum_by(lanes.step, lanes.length / 1e9, steps), present),
                own=ratio(own[:, :, :BUSY].sum(axis=1), present[:, None]),
                worst_own=own[:, :, :BUSY].max(axis=1),
                samples=_sum_over_ranks(samples),
                tokens=_sum_over_ranks(tokens),
            )
        ],
        totals=Totals(
            steps=is_present.sum(axis=0),
            own_s=own.sum(axis=0),
            excess_s=excess.sum(axis=0),
            excess_squares=np.square(excess).sum(axis=0),
            late_steps=(excess > LATE_SHARE * window.usual_step_s).sum(axis=0),
            busiest_steps=np.bincount(own[:, :, BUSY].argmax(axis=1), minlength=ranks),
            samples=np.nansum(samples, axis=0),
            once_s=sum_by(lanes.rank[segments.lane], seconds * _is_once_a_step(flat, vocabulary), ranks),
            calls=np.bincount(flat.timeline.name, minlength=names),
            varying=varying.sum(axis=0),
            varying_products=np.einsum("sra,srb->ab", varying, varying),
            spread=_spread(varying[:, :, VARYING.index("compute")]),
            members_seen=np.bincount(flat.placed.name, minlength=names),
        ),
        lateness=dict(zip(window.blocks[starts].tolist(), np.add.reduceat(excess[:, :, BUSY], starts), strict=True)),
        stage=stage,
        start_ns=rank_start,
        end_ns=rank_end,
        traffic=traffic,
        usual=[usual],
        group_members=members[grouped(*members.T)[0]],
        site_s=_by_site(segments.name, segments.site, seconds),
        site_calls=_by_site(flat.timeline.name, flat.timeline_site, np.ones(len(flat.timeline_site))),
    )


def _is_once_a_step(flat: FlatWindow, vocabulary: Vocabulary) -> Array:
    """The segments before the first batch is fetched and after the last backward, and the wait for gradients."""
    lane, name = flat.segments.lane, flat.segments.name
    place = np.arange(len(lane))
    data, backward = (np.flatnonzero(name == vocabulary.code(each)) for each in (schema.DATA, schema.BACKWARD))
    first = min_by(lane[data], data, len(flat.lanes), len(lane))
    last = max_by(lane[backward], backward, len(flat.lanes), -1)
    first[first > last] = 0  # batches that are made by hand cannot be told from the rest
    last[last < 0] = len(lane)
    is_once: Array = (place < first[lane]) | (place > last[lane]) | (name == vocabulary.code(schema.GRAD_SYNC))
    return is_once


def _sum_over_ranks(values: Array) -> Array:
    return np.where(np.isnan(values).all(axis=1), np.nan, np.nansum(values, axis=1))


def _varying(excess: Array, batch: Array, vocabulary: Vocabulary) -> Array:
    """[step, rank, VARYING]"""
    parts = ((schema.FORWARD,), (schema.BACKWARD,), vocabulary.compute_names, (schema.STEP,))
    return np.dstack([*(excess[:, :, :BUSY][:, :, vocabulary.mask(*names)].sum(axis=2) for names in parts), batch])


def _spread(compute: Array) -> Array:
    if len(compute) >= _STEPS_FOR_A_MEAN:  # what a rank has in every step is a straggler's, not spread
        compute = compute - compute.mean(axis=0)
    return np.array([compute.max(axis=1).sum(), np.median(np.abs(compute), axis=1).sum()])


def _by_site(name: Array, site: Array, values: Array) -> Counter[tuple[int, int]]:
    known = np.flatnonzero(site >= 0)
    example, group = grouped(name[known], site[known])
    keys = zip(name[known][example].tolist(), site[known][example].tolist(), strict=True)
    return Counter(dict(zip(keys, sum_by(group, values[known], len(example)).tolist(), strict=True)))
