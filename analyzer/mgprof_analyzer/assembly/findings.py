"""Turns suspicions into findings: what each costs by replay, how severe that is, and in what order they stand."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import zip_longest

from msgspec import Struct
from msgspec.structs import replace

from mgprof_analyzer.detectors.suspicion import Suspicion
from mgprof_analyzer.measure.measurements import Measurements
from mgprof_analyzer.model.report import SEVERITIES, Finding, Recommendation, Severity
from mgprof_analyzer.model.scenario import Scenario

_PRIORITY_WITHOUT_GAIN = {"info": 2, "warning": 6, "critical": 10}
_MOST_LOST = 0.999


class _Weighed(Struct, frozen=True):
    suspicion: Suspicion
    lost_share: float | None
    speedup: float | None
    severity: Severity
    joint_speedup: float | None = None  # where other late ranks hide part of its cost


def questions(suspicions: Sequence[Suspicion]) -> list[Scenario]:
    """The scenarios that `make_findings` needs replayed."""
    asked = [scenario for each in suspicions if each.fix for scenario in (each.given, each.given + each.fix)]
    asked += [fix for each in suspicions for fix in each.action_fixes]
    if len(rivals := _rivals(suspicions)) > 1:
        asked += [_all_but(rivals, each) for each in (*rivals, None)]
    return asked


def make_findings(
    suspicions: Sequence[Suspicion], step_s: Mapping[Scenario, float], measurements: Measurements
) -> list[Finding]:
    """`step_s` has the replayed step of each scenario; it is empty for a run without steps."""
    rivals = _rivals(suspicions)
    weighed = [each for suspicion in suspicions if (each := _weigh(suspicion, rivals, step_s))]
    claimed = {each.suspicion.phase for each in weighed if each.suspicion.claims_phase and each.lost_share}
    weighed = [
        each
        for each in weighed
        if each.suspicion.claims_phase
        or each.suspicion.ranks
        or each.suspicion.is_estimate
        or each.suspicion.phase not in claimed
    ]
    if any(each.severity != "info" for each in weighed):
        weighed = [each for each in weighed if not _is_small_change(each)]
    return [_finding(each, step_s, measurements) for each in _in_order(weighed)]


def _is_small_change(weighed: _Weighed) -> bool:
    return weighed.severity == "info" and 0 < (weighed.lost_share or 0) < 0.4 * weighed.suspicion.warning_share


def _rivals(suspicions: Sequence[Suspicion]) -> list[Suspicion]:
    """Causes on particular ranks. A step waits only for the latest, so each may hide the others."""
    return [each for each in suspicions if each.ranks and each.fix and not each.given]


def _all_but(rivals: Sequence[Suspicion], left_out: Suspicion | None) -> Scenario:
    return tuple(change for each in rivals if each is not left_out for change in each.fix)


def _weigh(suspicion: Suspicion, rivals: Sequence[Suspicion], step_s: Mapping[Scenario, float]) -> _Weighed | None:
    alone = lost = suspicion.lost_share
    joint_speedup = None
    if suspicion.fix and step_s.get(()):
        alone = lost = (step_s[suspicion.given] - step_s[suspicion.given + suspicion.fix]) / step_s[()]
        if len(rivals) > 1 and any(suspicion is each for each in rivals):
            together = step_s[_all_but(rivals, None)]
            as_last = (step_s[_all_but(rivals, suspicion)] - together) / step_s[()]
            lost = (alone + as_last) / 2
            joint_speedup = step_s[()] / together if together and as_last > alone + 0.02 else None
    if lost is None or alone is None:
        return _Weighed(suspicion, None, None, suspicion.severity or suspicion.min_severity)
    if lost < suspicion.least_share and suspicion.least_share and not suspicion.severity:
        return None
    level = sum(round(lost, 9) >= share for share in (suspicion.warning_share, suspicion.critical_share))
    level = min(max(level, SEVERITIES.index(suspicion.min_severity)), SEVERITIES.index(suspicion.max_severity))
    lost, alone = (min(max(each, 0.0), _MOST_LOST) for each in (lost, alone))
    return _Weighed(suspicion, lost, 1 / (1 - alone), suspicion.severity or SEVERITIES[level], joint_speedup)


def _in_order(weighed: Sequence[_Weighed]) -> list[_Weighed]:
    def rank(each: _Weighed) -> tuple[bool, int, bool, float]:
        suspicion, lost = each.suspicion, each.lost_share or 0.0
        # Below a warning, what matters is how near it is to one: some communication is to be expected.
        weight = lost / suspicion.warning_share if each.severity == "info" else lost
        return suspicion.kind != "hang", -SEVERITIES.index(each.severity), suspicion.is_estimate, -weight

    ordered = sorted(weighed, key=rank)
    for symptom in [each for each in ordered if each.suspicion.yields_to]:
        place = next(place for place, each in enumerate(ordered) if each is symptom)
        for later in range(place + 1, len(ordered)):
            cause = ordered[later]
            if cause.suspicion.kind in symptom.suspicion.yields_to and (
                cause.severity != "info" or symptom.severity == "info"
            ):
                ordered[place : later + 1] = [
                    *ordered[place + 1 : later + 1],
                    replace(symptom, severity=cause.severity),
                ]
                break
    return ordered


def _finding(weighed: _Weighed, step_s: Mapping[Scenario, float], measurements: Measurements) -> Finding:
    suspicion, lost, steady = weighed.suspicion, weighed.lost_share, measurements.steady
    summary, evidence = suspicion.summary, suspicion.evidence
    if weighed.joint_speedup:
        summary += f" Other late ranks hide part of this; fixing them all gives {weighed.joint_speedup:.2f}×."
        evidence = evidence | {"speedup_with_other_ranks_fixed": round(weighed.joint_speedup, 3)}
    gpu_hours = None
    if steady and lost is not None:
        run_s = steady.step_s * steady.count + steady.facts.thinned_s
        gpu_hours = lost * run_s * (measurements.world_size or len(measurements.ranks)) / 3600
    return Finding(
        kind=suspicion.kind,
        severity=weighed.severity,
        ranks=suspicion.ranks,
        phase=suspicion.phase,
        lost_share=lost,
        confidence=round(suspicion.confidence or _confidence(lost, measurements), 2),
        summary=summary,
        evidence=evidence,
        location=suspicion.location,
        recommendation=Recommendation(
            type=suspicion.fix_type,
            priority=_priority(weighed),
            complexity=suspicion.complexity,
            expected_speedup=weighed.speedup,
            actions=tuple(
                f"{action.removesuffix('.')} (about {step_s[()] / step_s[fix]:.2f}×)." if fix else action
                for action, fix in zip_longest(suspicion.actions, suspicion.action_fixes)
            ),
            model=None if lost is None else suspicion.model or "replay",
        ),
        gpu_hours_lost=gpu_hours,
        step=suspicion.step,
    )


def _priority(weighed: _Weighed) -> int:
    if not weighed.lost_share:
        return _PRIORITY_WITHOUT_GAIN[weighed.severity]
    gain = min(math.sqrt(weighed.lost_share / 0.4), 1.0)
    return max(1, min(10, round(1 + 9 * gain - (weighed.suspicion.complexity - 3) / 2)))


def _confidence(lost: float | None, measurements: Measurements) -> float:
    """Few steps, steps that scatter by more than the loss, and missing ranks each lower it."""
    steady = measurements.steady
    coverage = len(measurements.ranks) / max(measurements.world_size or 0, len(measurements.ranks), 1)
    count = steady.count if steady else 1
    error = float(steady.steps.seconds.std()) / steady.step_s / math.sqrt(count) if steady else 0.0
    clearness = lost / math.hypot(lost, error) if lost else 1.0
    return (1 - 0.7 / math.pow(count + 1, 0.75)) * clearness * (0.5 + 0.5 * coverage)
