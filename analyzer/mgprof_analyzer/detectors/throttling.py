"""`throttling`: NVML says that a GPU lowered its clocks."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mgprof_analyzer import units
from mgprof_analyzer.detectors.culprits import Culprits, all_fixed
from mgprof_analyzer.detectors.suspicion import Suspicion
from mgprof_analyzer.measure.arrays import Array
from mgprof_analyzer.measure.measurements import Steady
from mgprof_analyzer.model.report import Evidence
from mgprof_analyzer.model.scenario import ScaleTime
from otel_mgprof import schema

_POWER_CAP = "power_cap"
_REASONS = {
    "thermal": ("heat", "Check the fans, the airflow and the inlet temperature of the host."),
    "power_brake": ("the power brake", "Check the host's power supplies and cables."),
    "hw_slowdown": ("a hardware slowdown", "Check the host's cooling and power, and `dmesg` for Xid errors."),
    _POWER_CAP: ("the power cap", "Compare `nvidia-smi -q -d POWER` with the default limit, and raise it with `-pl`."),
}
_THROTTLED_SHARE = 0.2  # of the time
_LOWER_CLOCK = 0.95  # of the other GPUs'


def is_explained_by_throttling(steady: Steady, late: Culprits) -> bool:
    throttled, _ = _throttled(steady)
    return late.phase in steady.vocabulary.compute_names and not throttled.all() and bool(throttled[late.indexes].all())


def detect(steady: Steady, culprits: list[Culprits]) -> Iterator[Suspicion]:
    throttled, shares = _throttled(steady)
    if not throttled.any():
        return
    reason = next(reason for reason, share in shares.items() if (share[throttled] >= _THROTTLED_SHARE).any())
    cause, action = _REASONS[reason]
    ranks = () if throttled.all() and len(throttled) > 1 else steady.global_ranks(np.flatnonzero(throttled))
    clock, limit = (_mean(steady, name, throttled) for name in (schema.GPU_SM_CLOCK, schema.GPU_SM_CLOCK_LIMIT))
    temperature = _mean(steady, schema.GPU_TEMPERATURE, throttled)
    evidence: Evidence = {
        "reason": reason,
        "throttled_share": float(shares[reason][throttled].max()),
        "sm_clock_mhz": clock and round(clock / 1e6),
        "sm_clock_limit_mhz": limit and round(limit / 1e6),
        "temperature_c": temperature and round(temperature),
        "power_limit_w": _mean(steady, schema.GPU_POWER_LIMIT, throttled),
    }
    late = [each for each in culprits if is_explained_by_throttling(steady, each)]
    fix, model, cost = all_fixed(late), None, ""
    if late:
        cost = f" That costs {units.seconds(sum(late[0].excess_s.values()))} a step, which the other ranks wait for."
    elif throttled.all() and clock and limit:
        fix = (ScaleTime(steady.vocabulary.compute_names, min(clock / limit, 1)),)
        model = "compute time falls as the SM clock rises"
    # A well-fed GPU runs at its power cap by design.
    is_by_design = reason == _POWER_CAP and not late
    yield Suspicion(
        kind="throttling",
        summary=(
            f"{f'The GPU of {units.ranks(ranks)}' if ranks else 'Every GPU'} is held back by {cause} "
            f"{evidence['throttled_share']:.0%} of the time"
            + (f", at {clock / 1e6:.0f} of {limit / 1e6:.0f} MHz" if clock and limit else "")
            + (f" and {temperature:.0f} °C" if temperature else "")
            + f".{cost}"
        ),
        evidence={name: value for name, value in evidence.items() if value is not None},
        fix_type="hardware",
        complexity=4,
        actions=(action, *(["Until then, leave that host out of the job."] if late else [])),
        ranks=ranks,
        phase=late[0].phase if late else None,
        fix=fix,
        model=model,
        least_share=0.0,
        min_severity="info" if reason == _POWER_CAP else "warning",
        max_severity="info" if is_by_design else "critical",
    )


def _throttled(steady: Steady) -> tuple[Array, dict[str, Array]]:
    """Which ranks are throttled, and by reason each rank's share of the time."""
    shares = {
        reason: np.nan_to_num(series.mean)
        for reason in _REASONS
        if (series := steady.metric(schema.GPU_THROTTLED, reason))
    }
    throttled = np.zeros(len(steady.vocabulary.ranks), bool)
    for share in shares.values():
        throttled |= share >= _THROTTLED_SHARE
    if throttled.all():  # where all sit at their power cap, the ones that matter have a worse reason or a lower clock
        worse = np.zeros_like(throttled)
        for reason in shares.keys() - {_POWER_CAP}:
            worse |= shares[reason] >= _THROTTLED_SHARE
        if (clock := steady.metric(schema.GPU_SM_CLOCK)) and (worse.all() or not worse.any()):
            worse = clock.mean < _LOWER_CLOCK * np.nanmedian(clock.mean)
        throttled = worse if worse.any() else throttled
    return throttled, shares


def _mean(steady: Steady, name: str, ranks: Array) -> float | None:
    series = steady.metric(name)
    return float(np.nanmean(series.mean[ranks])) if series and not np.isnan(series.mean[ranks]).all() else None
