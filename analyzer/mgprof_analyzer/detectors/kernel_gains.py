"""Turns the savings that the kernel level measured into a suspicion, for the replay to scale to the step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from mgprof_analyzer import units
from mgprof_analyzer.detectors.suspicion import LEAST_SHARE, Suspicion
from mgprof_analyzer.kernels import merging
from mgprof_analyzer.measure.measurements import Measurements
from mgprof_analyzer.model.kernels import RankKernels, Saving
from mgprof_analyzer.model.report import Evidence
from mgprof_analyzer.model.scenario import ScaleTime, Scenario

_LEAST_CAUSE_SHARE = 0.01
_NAME_LENGTH = 80


class Advice(Struct, frozen=True):
    subject: str  # what takes the time, in the plural
    actions: tuple[str, ...]
    complexity: int


class Scale(Struct, frozen=True):
    """Turns sums over the ranks that have kernels into figures for one step of one rank."""

    ranks: Sequence[RankKernels]
    measurements: Measurements

    @property
    def has_steps(self) -> bool:
        return any(rank.measured_steps for rank in self.ranks)

    @property
    def is_capture(self) -> bool:
        return all(rank.is_capture for rank in self.ranks)

    @property
    def count(self) -> int:
        return sum(rank.measured_steps for rank in self.ranks) or len(self.ranks)

    @property
    def whole_s(self) -> float:
        """A step. The profiler slows the steps of a capture, so the run's own stand in for them."""
        if self.is_capture and self.measurements.step_s:
            return self.measurements.step_s
        return sum(rank.measured_s for rank in self.ranks) / self.count

    @property
    def per(self) -> str:
        return "a step" if self.has_steps else "in the trace"

    def fix(self, saved_s: Mapping[str, float], ranks: tuple[int, ...] = ()) -> Scenario:
        """`saved_s` are sums by phase."""
        if not self.has_steps or not self.measurements.step_s:
            return ()
        own_s = {name: total / self.count for name, total in merging.phases(self.ranks).items()}
        if self.is_capture:
            own_s |= self.measurements.phases
        return tuple(
            ScaleTime((name,), max(0.0, 1 - saved / self.count / own_s[name]), ranks)
            for name, saved in saved_s.items()
            if own_s.get(name)
        )


def with_kernels(measurements: Measurements) -> list[RankKernels]:
    return [rank for rank in measurements.kernels if rank.gpu.kernels and rank.measured_s]


def shortened(name: str) -> str:
    name = name.removeprefix("void ")
    return name if len(name) <= _NAME_LENGTH else f"{name[: _NAME_LENGTH - 1]}…"


def opportunity(measurements: Measurements, kind: str, model: str, advice: Mapping[str, Advice]) -> Iterator[Suspicion]:
    """One finding for all causes that have advice. It is `info`, since a bound on a gain shows no fault."""
    if not (ranks := with_kernels(measurements)):
        return
    scale = Scale(ranks, measurements)

    def share(saving: Saving) -> float:
        return (saving.time_s if saving.saving_s is None else saving.saving_s) / scale.count / scale.whole_s

    savings = [each for each in merging.savings(ranks) if each.cause in advice and share(each) >= _LEAST_CAUSE_SHARE]
    if sum(map(share, savings)) < LEAST_SHARE:
        return
    savings.sort(key=share, reverse=True)
    first = savings[0]
    by_phase: Counter[str] = Counter()
    evidence: Evidence = {}
    for each in savings:
        by_phase.update(each.by_phase_s)
        evidence[f"{each.cause}_s"] = each.time_s / scale.count
        evidence[f"{each.cause}_saving_s"] = None if each.saving_s is None else each.saving_s / scale.count
        evidence[f"{each.cause}_launches"] = round(each.launches / scale.count)
        if each.bytes:
            evidence[f"{each.cause}_traffic_bytes"] = round(each.bytes / scale.count)
    evidence["costliest_kernel"] = first.example
    saving_s = sum(each.saving_s or 0 for each in savings) / scale.count
    costs = ", and ".join(
        f"{advice[each.cause].subject} take {units.seconds(each.time_s / scale.count)}" for each in savings[:2]
    )
    gain = f"At most {units.seconds(saving_s)} can be saved" if saving_s else "The gain needs the device's peaks"
    yield Suspicion(
        kind=kind,
        summary=f"{costs[0].upper()}{costs[1:]} {scale.per}. {gain}{' in all' if len(savings) > 1 else ''}.",
        evidence=evidence,
        fix_type="compute",
        complexity=advice[first.cause].complexity,
        actions=tuple(dict.fromkeys(action for each in savings for action in advice[each.cause].actions)),
        phase=by_phase.most_common(1)[0][0] if by_phase and scale.has_steps else None,
        location=first.location,
        fix=scale.fix(by_phase),
        lost_share=min(saving_s / scale.whole_s, 1.0) if saving_s else None,
        model=model,
        max_severity="info",
    )
