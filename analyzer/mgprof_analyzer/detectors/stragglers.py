"""`straggler`: the same few ranks arrive last."""

from __future__ import annotations

from collections.abc import Iterator

from mgprof_analyzer import units
from mgprof_analyzer.detectors import words
from mgprof_analyzer.detectors.culprits import Culprits
from mgprof_analyzer.detectors.input import loader_actions
from mgprof_analyzer.detectors.suspicion import Suspicion
from mgprof_analyzer.detectors.throttling import is_explained_by_throttling
from mgprof_analyzer.measure.arrays import block_starts, ratio
from mgprof_analyzer.measure.lateness import LEAST_STEPS, lower_median
from mgprof_analyzer.measure.measurements import Steady
from mgprof_analyzer.measure.vocabulary import INPUT
from mgprof_analyzer.model.report import Evidence, FixType
from otel_mgprof import schema

_LARGER_BATCH = 1.05


def detect(steady: Steady, culprits: list[Culprits]) -> Iterator[Suspicion]:
    for late in culprits:
        if not is_explained_by_throttling(steady, late):
            yield _straggler(steady, late)


def _straggler(steady: Steady, late: Culprits) -> Suspicion:
    worst, phase = late.indexes[0], late.phase
    rank = int(steady.vocabulary.ranks[worst])
    own_s = float(steady.rank_s(phase)[worst])
    peers_s = own_s - late.excess_s[phase]
    hosts = sorted({steady.facts.hosts[each] for each in late.ranks if each in steady.facts.hosts})
    settings = steady.facts.rank_settings.get(rank, {})
    samples = ratio(steady.summary.totals.samples, steady.summary.totals.steps)
    batch_ratio = float(ratio(samples[worst], lower_median(samples)))

    on_host = f" (on {hosts[0]})" if len(hosts) == 1 and len(set(steady.facts.hosts.values())) > 1 else ""
    up_to = "up to " if len(late.ranks) > 1 else ""
    others = [f"{units.seconds(seconds)} in {words.phase(name)}" for name, seconds in late.excess_s.items()][1:3]
    when = f"in {late.late_share:.0%} of steps" if late.since_step is None else f"since step {late.since_step}"
    summary = (
        f"{units.ranks(late.ranks).capitalize()}{on_host} {words.verb(late.ranks, 'spend')} {up_to}"
        f"{units.seconds(own_s)} a step in {words.phase(phase)}, against {units.seconds(peers_s)} on the other ranks"
        + (f", and an extra {' and '.join(others)}" if others else "")
        + f". They wait for {'it' if len(late.ranks) == 1 else 'these'} {when}."
    )
    longest = steady.worst_s(phase)
    if steady.count > LEAST_STEPS and longest.max() - peers_s > late.excess_s[phase] * steady.count / 2:
        step = steady.steps.number[longest.argmax()]
        summary += f" Most of that mean is one pause of {units.seconds(longest.max())} in step {step}."
    evidence: Evidence = {
        "phase_s": own_s,
        "peers_s": peers_s,
        "late_steps_share": late.late_share,
        "since_step": late.since_step,
        "host": ", ".join(hosts[:3]) or None,
        "gpu": settings.get(schema.DEVICE_NAME),
        "gpu_id": settings.get(schema.DEVICE_ID),
        "batch_over_peers": batch_ratio if batch_ratio > _LARGER_BATCH else None,
    }
    fix_type, actions = _advice(steady, late, rank, batch_ratio)
    return Suspicion(
        kind="straggler",
        summary=summary,
        evidence={name: value for name, value in evidence.items() if value is not None},
        fix_type=fix_type,
        complexity=3,
        actions=actions,
        ranks=late.ranks,
        phase=phase,
        location=steady.location(phase),
        step=int(steady.steps.number[block_starts(steady.steps.block)[steady.lateness[worst].argmax()]]),
        fix=late.fix,
        least_share=0.005,  # noise on the other ranks hides much of a small excess
        max_severity="critical" if steady.count >= LEAST_STEPS else "info",
    )


def _advice(steady: Steady, late: Culprits, rank: int, batch_ratio: float) -> tuple[FixType, tuple[str, ...]]:
    who = units.ranks(late.ranks)
    if late.phase in INPUT:
        return "input_pipeline", (
            f"Compare the data shard, the storage and the free CPU cores of {who} with those of the others.",
            *loader_actions(steady.facts.rank_settings.get(rank, steady.facts.settings))[:1],
        )
    if late.phase == schema.EVAL:
        return "load_balancing", (f"Split evaluation across all ranks, not just {who}, or run it less often.",)
    if late.phase in (schema.STEP, schema.DEVICE_SYNC):
        return "load_balancing", (
            f"Look for work that falls to {who} alone, such as logging or metrics, and "
            "move it to a thread or do it less often.",
            "Wrap suspects in `otel_mgprof.region(name)` to see them by name.",
        )
    if batch_ratio > _LARGER_BATCH:
        return "load_balancing", (
            f"Even out the batches: {who} {words.verb(late.ranks, 'get')} {batch_ratio:.2f}× the samples.",
        )
    return "hardware", (
        f"Check the device and host of {who} for other processes, low clocks and errors (`nvidia-smi -q`, `top`).",
        "Swap it with another rank's device: if the slowness follows the rank, its code path or its data differs.",
    )
