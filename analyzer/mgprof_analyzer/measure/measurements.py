"""All that was measured of one run: what detectors judge and the report is made from."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

import numpy as np
from msgspec import Struct

from mgprof_analyzer.measure.arrays import Array, ratio
from mgprof_analyzer.measure.facts import Facts
from mgprof_analyzer.measure.lateness import find_late
from mgprof_analyzer.measure.metrics import Metrics, Series
from mgprof_analyzer.measure.summary import BUSY, VARYING, StepTable, Summary
from mgprof_analyzer.measure.trends import Movement, movement
from mgprof_analyzer.measure.vocabulary import WAITING, Vocabulary
from mgprof_analyzer.model.hang import RankProgress
from mgprof_analyzer.model.kernels import RankKernels
from mgprof_analyzer.model.machine import Machine
from otel_mgprof import schema


class Steady(Struct, frozen=True, dict=True):
    """The measured steps. Ranks are indexes into `vocabulary.ranks`, and times are seconds per step."""

    facts: Facts
    vocabulary: Vocabulary
    summary: Summary
    metrics: Metrics
    kernels: list[RankKernels]
    machine: Machine | None

    @property
    def steps(self) -> StepTable:
        return self.summary.steps[0]

    @property
    def count(self) -> int:
        return len(self.steps.number)

    @cached_property
    def step_s(self) -> float:
        return float(self.steps.seconds.mean())

    @cached_property
    def own_s(self) -> Array:
        """[rank, name and BUSY]"""
        return ratio(self.summary.totals.own_s, self.summary.totals.steps[:, None])

    @cached_property
    def excess_s(self) -> Array:
        return ratio(self.summary.totals.excess_s, self.summary.totals.steps[:, None])

    @cached_property
    def is_late(self) -> Array:
        return find_late(self.summary.totals, self.summary.stage, self.step_s)[:, :BUSY]

    @cached_property
    def lateness(self) -> Array:
        """[rank, block of steps]: busy time beyond its peers'."""
        sums = np.column_stack([self.summary.lateness[block] for block in sorted(self.summary.lateness)])
        return ratio(sums, np.unique(self.steps.block, return_counts=True)[1])

    @cached_property
    def phases(self) -> dict[str, float]:
        """Own time by name, largest first, without the time that no span covers."""
        own = dict(zip(self.vocabulary.names[1:], self.steps.own.mean(axis=0)[1:].tolist(), strict=True))
        calls = dict(zip(self.vocabulary.names, self.summary.totals.calls, strict=True))
        return {name: own[name] for name in sorted(own, key=lambda name: -own[name]) if own[name] or calls[name]}

    @cached_property
    def step_movement(self) -> Movement | None:
        return movement(self.steps.seconds)

    @cached_property
    def groups(self) -> dict[str, tuple[int, ...]]:
        """The global ranks that were seen in each group."""
        members = defaultdict(list)
        for group, rank in sorted(self.summary.group_members.tolist()):
            members[self.group_name(group)].append(int(self.vocabulary.ranks[rank]))
        return {group: tuple(ranks) for group, ranks in members.items()}

    @cached_property
    def hides_waiting(self) -> bool:
        """Whether uncovered time shrinks just as a rank's compute grows: then it is a wait that no span shows."""
        covariance, compute = self.summary.totals.covariance, VARYING.index("compute")
        taken_up = -covariance[compute, VARYING.index("uncovered")]
        return (
            self.count >= 10
            and self.correlation("compute", "uncovered") < -0.5
            and taken_up > covariance[compute, compute] / 2
        )

    @cached_property
    def gpu_compute_share(self) -> Array:
        """[rank]; NaN where unknown."""
        share = np.full(len(self.vocabulary.ranks), np.nan)
        if utilization := self.metric(schema.GPU_UTILIZATION):
            # NVML counts a GPU that spins in an NCCL collective as busy. Under gloo it stands idle anyway.
            waiting = ratio(self.rank_s(*WAITING), self.own_s[:, :BUSY].sum(axis=1))
            spins = self.facts.backends != {"gloo"}
            share = np.clip(utilization.mean - waiting * spins, 0, 1 - waiting)
        place = {rank: index for index, rank in enumerate(self.vocabulary.ranks.tolist())}
        for kernels in self.kernels:
            if kernels.gpu_compute_share is not None and kernels.rank in place:
                index = place[kernels.rank]
                if not kernels.is_capture or np.isnan(share[index]):
                    share[index] = kernels.gpu_compute_share
        return share

    def rank_s(self, *names: str) -> Array:
        """[rank]: the own time of these names together."""
        seconds: Array = self.own_s[:, :BUSY][:, self.vocabulary.mask(*names)].sum(axis=1)
        return seconds

    def worst_s(self, *names: str) -> Array:
        """[step]: the same, on the ranks that have most."""
        seconds: Array = self.steps.worst_own[:, self.vocabulary.mask(*names)].sum(axis=1)
        return seconds

    def share(self, *names: str) -> float:
        return float(self.steps.own[:, self.vocabulary.mask(*names)].sum() / self.steps.seconds.sum())

    def per_rank_step(self, totals: Array) -> float:
        return float(totals.sum() / self.summary.totals.steps.sum())

    def calls_per_step(self, name: str) -> float:
        totals = self.summary.totals
        return self.per_rank_step(np.maximum(totals.calls, totals.members_seen)[self.vocabulary.mask(name)])

    def correlation(self, first: str, second: str) -> float:
        """Of two of VARYING: whether they rise together on the same rank in the same step."""
        covariance, one, other = self.summary.totals.covariance, VARYING.index(first), VARYING.index(second)
        return float(ratio(covariance[one, other], np.sqrt(covariance[one, one] * covariance[other, other])))

    def location(self, name: str) -> str | None:
        """The call site at which most of a name's own time is spent."""
        code = self.vocabulary.code(name)
        sites = [(seconds, site) for (own, site), seconds in self.summary.site_s.items() if own == code]
        return self.facts.sites.get(max(sites)[1]) if sites else None

    def metric(self, name: str, label: str = "") -> Series | None:
        return self.metrics.get((name, label))

    def group_name(self, code: int) -> str:
        return self.vocabulary.groups[code] if code >= 0 else ""

    def global_ranks(self, indexes: Array) -> tuple[int, ...]:
        return tuple(self.vocabulary.ranks[indexes].tolist())


class Measurements(Struct, frozen=True, dict=True):
    run: str
    ranks: tuple[int, ...]  # present
    world_size: int | None
    facts: Facts
    progress: list[RankProgress]
    kernels: list[RankKernels]
    steady: Steady | None  # None without steps

    @property
    def step_s(self) -> float | None:
        return self.steady.step_s if self.steady else None

    @property
    def phases(self) -> dict[str, float]:
        return self.steady.phases if self.steady else {}

    @cached_property
    def missing_ranks(self) -> tuple[int, ...]:
        return tuple(np.setdiff1d(np.arange(self.world_size or 0), self.ranks).tolist())
