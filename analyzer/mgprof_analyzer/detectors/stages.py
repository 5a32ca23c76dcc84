"""A pipeline's own losses: a stage that is heavier than the others, and the bubble."""

from __future__ import annotations

import numpy as np

from mgprof_analyzer import units
from mgprof_analyzer.detectors import words
from mgprof_analyzer.detectors.suspicion import LEAST_SHARE, Suspicion
from mgprof_analyzer.measure.lateness import lower_median
from mgprof_analyzer.measure.measurements import Steady
from mgprof_analyzer.measure.peers import stage_members
from mgprof_analyzer.model.scenario import Remove, ScaleTime, Scenario, SetTransfer
from otel_mgprof import schema


def heavy_stage(steady: Steady, given: Scenario) -> Suspicion | None:
    stages = stage_members(steady.summary.stage)
    compute = tuple(name for name in steady.vocabulary.compute_names if name in steady.phases)
    if len(stages) < 2 or not compute:
        return None
    by_rank = np.column_stack([steady.rank_s(name) for name in compute])
    by_name = np.array([lower_median(by_rank[members]) for members in stages])
    seconds = by_name.sum(axis=1)
    mean_s, heaviest = float(seconds.mean()), int(seconds.argmax())
    if seconds[heaviest] - mean_s < LEAST_SHARE * steady.step_s / 2:
        return None
    heavy = np.flatnonzero(seconds - mean_s >= (seconds[heaviest] - mean_s) / 2)
    ranks = steady.global_ranks(np.sort(np.concatenate([stages[each] for each in heavy])))
    named = f"Stage {heaviest}" if len(heavy) == 1 else f"Stages {', '.join(map(str, heavy[:8]))}"
    return Suspicion(
        kind="load_imbalance",
        summary=(
            f"{named} of the pipeline ({units.ranks(ranks)}) {words.verb(heavy, 'compute')} for "
            f"{units.seconds(seconds[heaviest])} a step, against a mean of {units.seconds(mean_s)} over its "
            f"{len(stages)} stages, and so {words.verb(heavy, 'set')} the pace."
        ),
        evidence={
            "stage": heaviest,
            "stages": len(stages),
            "stage_compute_s": float(seconds[heaviest]),
            "mean_s": mean_s,
        },
        fix_type="load_balancing",
        complexity=4,
        actions=(
            f"Move about {1 - mean_s / seconds[heaviest]:.0%} of the work of stage {heaviest} to the lighter stages, "
            f"of which stage {seconds.argmin()} has most room.",
            "Count the embedding, the output layer and the loss as layers when splitting.",
        ),
        ranks=ranks,
        phase=compute[int((by_name[heaviest] - by_name.mean(axis=0)).argmax())],
        fix=tuple(
            ScaleTime(compute, mean_s / own, steady.global_ranks(members))
            for members, own in zip(stages, seconds.tolist(), strict=True)
            if own
        ),
        given=given,
    )


def bubble(steady: Steady, given: Scenario) -> Suspicion | None:
    stages = int(steady.summary.stage.max()) + 1
    if stages < 2:
        return None
    micro_batches = round(steady.calls_per_step(schema.FORWARD)) or None
    counted = f" with {micro_batches} micro-batches a step" if micro_batches else ""
    return Suspicion(
        kind="pipeline_bubble",
        summary=f"Even if equally loaded, the {stages} stages idle while the pipeline fills and drains{counted}.",
        evidence={"stages": stages, "micro_batches": micro_batches},
        fix_type="parallelism",
        complexity=3,
        actions=(
            "Split the batch into more micro-batches"
            + (
                f": {2 * micro_batches} instead of {micro_batches} win about half of this back."
                if micro_batches
                else "."
            ),
            "Use an interleaved or zero-bubble schedule, such as `ScheduleInterleaved1F1B`.",
        ),
        phase=schema.RECV,
        fix=(Remove(ops=(schema.SEND,)),),
        given=(*given, SetTransfer(ops=(schema.SEND,))),
        warning_share=0.15,  # every pipeline has some
        critical_share=0.3,
        yields_to=("load_imbalance", "straggler", "throttling"),
    )
