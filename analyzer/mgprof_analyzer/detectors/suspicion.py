"""What a detector returns: a finding whose cost the replay has yet to settle."""

from __future__ import annotations

from msgspec import Struct

from mgprof_analyzer.model.report import Evidence, FixType, Severity
from mgprof_analyzer.model.scenario import Scenario

LEAST_SHARE = 0.02  # a smaller loss is not worth a finding


class Suspicion(Struct, frozen=True, kw_only=True):
    kind: str
    summary: str
    evidence: Evidence
    fix_type: FixType
    complexity: int
    actions: tuple[str, ...]
    ranks: tuple[int, ...] = ()
    phase: str | None = None
    location: str | None = None
    step: int | None = None  # a step that shows it
    fix: Scenario = ()  # the run without this one cause
    action_fixes: tuple[Scenario, ...] = ()  # for the actions, in order, that do only part of that; else empty
    given: Scenario = ()  # fixes of other causes, made first so that no time is counted twice
    lost_share: float | None = None  # stands in where there is no fix or no step to replay
    model: str | None = None  # names the model where the gain is a bound
    is_measured: bool = False  # although it has a model, the loss was seen, so it ranks with the replayed ones
    claims_phase: bool = False  # most of its phase is its doing, so other findings on all ranks leave that phase to it
    severity: Severity | None = None  # where lost time does not decide it
    least_share: float = LEAST_SHARE
    warning_share: float = 0.05
    critical_share: float = 0.2
    yields_to: tuple[str, ...] = ()  # kinds of which it may be a symptom, and which it therefore never outranks
    min_severity: Severity = "info"
    max_severity: Severity = "critical"
    confidence: float | None = None  # where the number and spread of steps do not decide it

    @property
    def is_estimate(self) -> bool:
        return self.model is not None and not self.is_measured
