"""What one window's replays come to. The answers of all windows add up."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from mgprof_analyzer.measure.arrays import Array, ratio
from mgprof_analyzer.measure.traffic import UsualTransfers
from mgprof_analyzer.measure.vocabulary import Vocabulary
from mgprof_analyzer.model.scenario import Scenario
from mgprof_analyzer.replay.costs import Costs, balanced_costs, costs_under, gapless_costs
from mgprof_analyzer.replay.graph import Graph
from mgprof_analyzer.replay.simulate import Replay, critical_path, simulate


class Baseline(Struct, frozen=True):
    """Seconds, summed over the steps."""

    recorded_s: float  # replayed with the recorded costs
    gapless_s: float
    balanced_s: float
    critical_by_name: Array
    critical_by_rank: Array

    def __add__(self, other: Baseline) -> Baseline:
        return Baseline(*(getattr(self, name) + getattr(other, name) for name in self.__struct_fields__))


class Answers(Struct, frozen=True):
    seconds: Array  # [scenario], summed over the steps
    baseline: Baseline | None

    def __add__(self, other: Answers) -> Answers:
        return Answers(
            self.seconds + other.seconds, self.baseline and other.baseline and self.baseline + other.baseline
        )


def replay_window(
    graph: Graph, vocabulary: Vocabulary, scenarios: Sequence[Scenario], means: tuple[Array, UsualTransfers] | None
) -> Answers:
    """The baseline is replayed only if the run's means are given."""

    def all_costs() -> Iterator[Costs]:
        if means:
            yield costs_under((), graph, vocabulary)
            yield gapless_costs(graph, vocabulary)
            yield balanced_costs(graph, vocabulary, *means)
        yield from (costs_under(scenario, graph, vocabulary) for scenario in scenarios)

    replays, baseline = simulate(graph, all_costs()), None
    if means:
        recorded = next(replays)
        by_name, by_rank = critical_path(graph, recorded, len(vocabulary.names))
        gapless_s, balanced_s = (_total_s(graph, next(replays)) for _ in range(2))
        baseline = Baseline(_total_s(graph, recorded), gapless_s, balanced_s, by_name / 1e9, by_rank / 1e9)
    return Answers(np.array([_total_s(graph, replay) for replay in replays]), baseline)


def _total_s(graph: Graph, replay: Replay) -> float:
    return float(ratio(np.bincount(graph.lane_step, replay.lane_ns), np.bincount(graph.lane_step)).sum()) / 1e9
