"""Step times of changed runs, by replay."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import NormalDist, fmean, median_low

import numpy as np
from msgspec import Struct

from mgprof_analyzer.model.scenario import Change, ScaleTime, Scenario, Selection, SetTransfer
from mgprof_analyzer.planning.links import Links, Message, recorded_bytes
from mgprof_analyzer.planning.recording import ONCE_A_STEP, REDUCTIONS, Kind, Recording
from mgprof_analyzer.planning.request import Caveats, Request
from otel_mgprof import schema

DDP_BUCKET_BYTES = 25 * 2**20


class Case(Struct, frozen=True):
    """The recorded run with more or fewer replicas of the model, and other changes as factors."""

    world_size: int
    batch: float = 1.0  # of each forward pass
    passes: float = 1.0  # forward and backward passes in a step; added ones exchange no gradients
    gradient_bytes: float = 1.0
    link_speed: float = 1.0
    changes: Scenario = ()  # applied last


class Predictor:
    def __init__(self, recording: Recording, request: Request, caveats: Caveats) -> None:
        self.recording, self.request, self.caveats = recording, request, caveats
        self.links = Links(recording, request, caveats)
        groups = recording.gradient_groups
        self.free_gradients: Scenario = (SetTransfer(ops=REDUCTIONS, groups=groups),) if groups else ()

    def step_s(self, cases: Sequence[Case]) -> list[float | None]:
        """All in one pass over the trace. None where replicas would exchange gradients over an unknown link."""
        wanted = [scenario for case in cases for scenario in self._scenarios(case)]
        replayed = self.replay(wanted)
        return [self._finish(case, [replayed[scenario] for scenario in self._scenarios(case)]) for case in cases]

    def replay(self, scenarios: Sequence[Scenario]) -> dict[Scenario, float]:
        """Scaled so that the unchanged replay is the recorded step, which takes out the replay's own error."""
        distinct = list(dict.fromkeys([(), *scenarios]))
        seconds = self.recording.replay(distinct)
        scale = self.recording.step_s / seconds[0] if seconds[0] else 1.0
        return {scenario: each * scale for scenario, each in zip(distinct, seconds, strict=True)}

    def samples_ratio(self, case: Case) -> float:
        return case.world_size / self.recording.world_size * case.batch * case.passes

    def speedup(self, case: Case, step_s: float | None) -> float | None:
        return self.samples_ratio(case) * self.recording.step_s / step_s if step_s else None

    def replicas(self, world_size: int) -> int:
        return world_size // self.recording.replica_size

    def _scenarios(self, case: Case) -> list[Scenario]:
        """The step, and where passes are added, the step without what they do not repeat."""
        step = (*self._work(case), *self._transfers(case), *case.changes)
        if case.passes == 1:
            return [step]
        return [step, (*step, ScaleTime(ONCE_A_STEP, 0.0), *self.free_gradients)]

    def _work(self, case: Case) -> Iterator[Change]:
        recording = self.recording
        if case.batch != 1:
            yield ScaleTime(recording.per_sample_names, case.batch)
        if recording.waits_for_loader:
            yield ScaleTime((schema.DATA,), 0.0)  # not work: the loader's pace is a floor under the step
        if recording.is_sharded and case.world_size != recording.world_size:
            yield ScaleTime((schema.OPTIMIZER,), recording.world_size / case.world_size)

    def _transfers(self, case: Case) -> Iterator[Change]:
        # Groups that do the same work get the same factor, and so one change: there may be thousands.
        alike: dict[tuple[str, tuple[int, int] | None, float], list[str]] = defaultdict(list)
        for kind in self.recording.kinds:
            if kind.transfer_s and (factor := round(self.transfer_s(kind, case) / kind.transfer_s, 3)) != 1:
                alike[kind.op, kind.byte_range, factor].append(kind.group)
        for (op, sizes, factor), groups in alike.items():
            low, high = sizes or (None, None)
            sized = () if sizes else (Selection(min_bytes=0),)
            yield SetTransfer(
                ops=(op,), groups=tuple(groups), min_bytes=low, max_bytes=high, outside=sized, factor=factor
            )

    def group_size(self, kind: Kind, world_size: int) -> int:
        if not kind.grows:
            return min(kind.group_size, world_size)
        return max(1, round(kind.group_size * world_size / self.recording.world_size))

    def transfer_s(self, kind: Kind, case: Case) -> float:
        size = recorded_bytes(kind) / case.link_speed
        size *= case.gradient_bytes if kind.is_gradient else 1 if kind.is_data or kind.grows else case.batch
        reach = case.world_size if kind.grows else kind.reach
        return self.links.moved_s(kind, size, self.group_size(kind, case.world_size), reach)

    def _finish(self, case: Case, replayed: list[float]) -> float | None:
        recording = self.recording
        added_s = self._unseen_exchange_s(case)
        if added_s is None:
            return None
        # The replay holds the waiting of the recorded ranks only.
        later_s = (self.lateness_s(case.world_size) - self.lateness_s(recording.world_size)) * case.batch
        seconds = replayed[0] + (case.passes - 1) * replayed[-1] + added_s + later_s * math.sqrt(case.passes)
        return max(seconds, self.input_floor_s(case))

    def input_floor_s(self, case: Case) -> float:
        recording = self.recording
        floors = [recording.step_s * case.batch * case.passes if recording.waits_for_loader else 0.0]
        if self.request.input_rate and recording.samples_per_step:
            floors.append(recording.samples_per_step * self.samples_ratio(case) / self.request.input_rate)
        return max(floors)

    def _unseen_exchange_s(self, case: Case) -> float | None:
        """What DDP would add to a job whose trace shows no exchange of gradients."""
        recording = self.recording
        if recording.gradient_groups or self.replicas(case.world_size) == 1 or case.world_size == recording.world_size:
            return 0.0
        if (size := recording.trained_bytes) is None:
            return None
        cases = (case, Case(recording.world_size))
        new_s, was_s = (self.exposed_s(each, size / recording.replica_size, DDP_BUCKET_BYTES) for each in cases)
        return None if new_s is None or was_s is None else new_s - was_s

    def exposed_s(self, case: Case, size: float, bucket: float) -> float | None:
        """How long the all-reduce of `size` bytes outlasts a backward pass that fills its buckets evenly."""
        full = math.ceil(size / bucket) - 1
        full_s, last_s = (
            self.links.time_s(Message(schema.ALL_REDUCE, each, self.replicas(case.world_size), case.world_size))
            for each in np.array([bucket, size - full * bucket]) * case.gradient_bytes / case.link_speed
        )
        if full_s is None or last_s is None:
            return None
        self.caveats.assume("Where buckets change or are new, gradients become ready evenly through the backward pass.")
        backward_s = self.recording.mean_s(schema.BACKWARD) * case.batch / self.recording.passes
        filling_s = backward_s * bucket / size
        full_done_s = max(filling_s + full * full_s, full * filling_s + full_s) if full else 0.0
        return float(max(0.0, full_done_s - backward_s) + last_s)

    def lateness_s(self, world_size: int) -> float:
        """How long after the mean recorded rank the last rank arrives. Added ranks are like the median one."""
        busy = sorted(self.recording.peer_busy_s, reverse=True)
        count = max(1, round(len(busy) * world_size / self.recording.world_size))
        deviation = max(self.recording.jitter_s, 1e-9)
        return _expected_latest(busy[:count], median_low(busy), count - len(busy), deviation) - fmean(busy)


def _expected_latest(means: list[float], added_mean: float, added: int, deviation: float) -> float:
    """The expected maximum of normal variables: one for each of `means`, and `added` more."""
    knots = np.linspace(-8, 8, 321)
    log_cdf = np.log([max(NormalDist().cdf(knot), 1e-300) for knot in knots])
    times = means[0] + deviation * knots
    logs = np.interp((times[:, None] - np.array(means)) / deviation, knots, log_cdf).sum(axis=1)
    logs += max(added, 0) * np.interp((times - added_mean) / deviation, knots, log_cdf)
    return float(np.diff(np.exp(logs)) @ (times[1:] + times[:-1]) / 2)
