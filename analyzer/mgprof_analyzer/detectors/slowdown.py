"""`slowdown_trend`: steps get slower, gradually or from some step on."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mgprof_analyzer import units
from mgprof_analyzer.detectors import words
from mgprof_analyzer.detectors.culprits import Culprits
from mgprof_analyzer.detectors.suspicion import Suspicion
from mgprof_analyzer.measure.measurements import Steady
from mgprof_analyzer.measure.vocabulary import INPUT, WAITING
from otel_mgprof import schema

_LEAST_STEPS = 12
_EXPLAINS = 0.4  # of the growth


def detect(steady: Steady, culprits: list[Culprits]) -> Iterator[Suspicion]:
    moved = steady.step_movement
    if steady.count < _LEAST_STEPS or not (moved and moved.is_real and moved.after > moved.before > 0):
        return
    steps, names = steady.steps, steady.vocabulary.names
    quarter = (steady.count - moved.since) // 4 + 1
    early = slice(0, moved.since if moved.is_sudden else moved.since + quarter)
    late = slice(moved.since if moved.is_sudden else -quarter, None)
    is_waiting = steady.vocabulary.mask(*WAITING)
    own = np.where(is_waiting, steps.own, steps.worst_own)
    growth = np.median(own[late], axis=0) - np.median(own[early], axis=0)
    step_growth = np.median(steps.seconds[late]) - np.median(steps.seconds[early])
    # Waiting grows whenever any rank slows down, so it is the cause only if nothing else grew.
    is_work = growth[~is_waiting].clip(0).sum() >= _EXPLAINS * step_growth
    code = int(np.where(is_waiting != is_work, growth, -np.inf).argmax())
    phase, since = names[code], int(steps.number[moved.since])
    cause = next((each for each in culprits if phase in each.excess_s and each.since_step is not None), None)
    how = f"at step {since}" if moved.is_sudden else f"gradually since step {since}"
    yield Suspicion(
        kind="slowdown_trend",
        summary=(
            f"Steps slowed from {units.seconds(moved.before)} to {units.seconds(moved.after)}, {how}. "
            f"Most of it is in {words.phase(phase)}" + (f", on {units.ranks(cause.ranks)}." if cause else ".")
        ),
        evidence={
            "before_s": moved.before,
            "after_s": moved.after,
            "since_step": since,
            "is_sudden": moved.is_sudden,
            "phase_growth_s": float(growth[code]),
        },
        fix_type="input_pipeline" if phase in INPUT else "compute" if is_work else "communication",
        complexity=5,
        actions=(
            _advice(phase, moved.is_sudden, since, is_work),
            f"Compare `--steps :{since or int(steps.number[steady.count // 2])}` with the steps after it.",
        ),
        ranks=cause.ranks if cause else (),
        phase=phase,
        location=steady.location(phase),
        step=since,
        lost_share=None if cause else (moved.mean - moved.before) / steady.step_s,
        severity="info" if cause else None,  # the straggler's finding has the lost time
        model="every step as fast as the early ones",
        is_measured=True,
        claims_phase=bool(growth[code] > np.median(own[early, code])),
        yields_to=("throttling", "memory_fragmentation"),
    )


def _advice(phase: str, is_sudden: bool, since: int, is_work: bool) -> str:
    if phase in INPUT:
        return (
            "Check whether the dataset moved on to slower files or fell out of the page cache, or storage got busier."
        )
    if not is_work:
        return "Check the network for congestion or a link that dropped to a lower speed."
    if is_sudden:
        return (
            f"Find what changed at step {since}: a schedule, the sequence length, unfrozen layers, or another process."
        )
    if phase == schema.GC:
        return "The heap is growing: find which objects are kept from step to step."
    return (
        "Look for something that grows with each step: a list that is appended to, a kept graph, or hooks added again."
    )
