"""Other world sizes, and where more ranks stop paying."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct

from mgprof_analyzer.planning.predictor import Case, Predictor
from mgprof_analyzer.planning.request import missing
from mgprof_analyzer.planning.results import Limits, Scale

WORTHWHILE_GAIN = 1.5  # from a doubling: the added ranks do at least half as much as the others
FARTHEST_GROWTH = 1024
SHOWN_DOUBLINGS = 2  # beyond the target


class Scaling(Struct, frozen=True):
    recorded: Scale
    prediction: Scale
    growing_batch: tuple[Scale, ...]
    fixed_batch: tuple[Scale, ...]
    limits: Limits


def plan_scaling(predictor: Predictor, target: int) -> Scaling:
    recording = predictor.recording
    world = recording.world_size
    ladder = [world * 2**power for power in range(FARTHEST_GROWTH.bit_length())]
    fewer = [world >> power for power in range(1, world.bit_length()) if world % 2**power == 0]
    sizes = sorted({*ladder, target, *(size for size in fewer if size % recording.replica_size == 0)})
    # A replica cannot take less than one sample.
    most_fixed = (recording.samples_per_step or math.inf) * recording.replica_size
    growing = [Case(size) for size in sizes]
    fixed = [Case(size, batch=world / size) for size in sizes if size <= max(most_fixed, world)]
    cases = [*growing, *fixed]
    *seconds, serial_s = predictor.step_s([*cases, Case(world, batch=0.0)])
    rows = [_scale(predictor, case, step_s) for case, step_s in zip(cases, seconds, strict=True)]
    growing_rows, fixed_rows = rows[: len(growing)], rows[len(growing) :]
    shown = max(target, world) * 2**SHOWN_DOUBLINGS
    _state_assumptions(predictor, target)
    return Scaling(
        recorded=_scale(predictor, Case(world), recording.step_s),
        prediction=growing_rows[sizes.index(target)],
        growing_batch=tuple(row for row in growing_rows if row.world_size <= shown),
        fixed_batch=tuple(row for row in fixed_rows if row.world_size <= shown),
        limits=Limits(
            serial_share=None if serial_s is None else min(1.0, serial_s / recording.step_s),
            worthwhile_world_size=_last_worthwhile([row for row in growing_rows if row.world_size in ladder]),
            worthwhile_fixed_batch_world_size=_last_worthwhile([row for row in fixed_rows if row.world_size in ladder]),
            input_world_size=_input_limit(predictor),
            ranks_per_host=_host_limit(predictor),
        ),
    )


def _scale(predictor: Predictor, case: Case, step_s: float | None) -> Scale:
    recording, speedup = predictor.recording, predictor.speedup(case, step_s)
    step = recording.report.step
    return Scale(
        world_size=case.world_size,
        step_s=step_s,
        samples_per_s=speedup and step.samples_per_s and speedup * step.samples_per_s,
        tokens_per_s=speedup and step.tokens_per_s and speedup * step.tokens_per_s,
        speedup=speedup,
        efficiency=speedup and speedup * recording.world_size / case.world_size,
        extrapolated=not predictor.links.is_measured(case.world_size) or case.batch != 1,
    )


def _last_worthwhile(doublings: Sequence[Scale]) -> int | None:
    for row, doubled in pairwise(doublings):
        if row.speedup and doubled.speedup and doubled.speedup < WORTHWHILE_GAIN * row.speedup:
            return row.world_size
    return None


def _input_limit(predictor: Predictor) -> int | None:
    recording, rate, caveats = predictor.recording, predictor.request.input_rate, predictor.caveats
    if rate and (recorded := recording.report.step.samples_per_s):
        replicas = math.floor(recording.replicas * rate / recorded)
        return max(1, replicas) * recording.replica_size
    if recording.is_input_bound:
        caveats.assume(
            "The job already waits for its input. Each added rank brings a loader as fast as the recorded ones; if "
            "they share the slow disk or CPUs instead, more ranks add nothing."
        )
        return recording.world_size
    caveats.unknown["limits.input_world_size"] = (
        "the trace counts no samples" if rate else "the input kept up, so its limit does not show; give --input-rate"
    )
    return None


def _host_limit(predictor: Predictor) -> int | None:
    recording = predictor.recording
    if share := recording.report.usage.host_cpu_share:
        return max(recording.ranks_per_host, math.floor(recording.ranks_per_host / share))
    predictor.caveats.unknown["limits.ranks_per_host"] = "the trace has no host metrics for the measured steps"
    return None


def _state_assumptions(predictor: Predictor, target: int) -> None:
    recording, request, links, caveats = predictor.recording, predictor.request, predictor.links, predictor.caveats
    caveats.assume(
        "Added ranks hold further replicas, and are like the median recorded rank. Of fewer ranks, the slowest stay."
    )
    caveats.assume(
        "Forward, backward, input and uncovered time are proportional to the batch. Small batches use a GPU less "
        "well than that."
    )
    if not request.network_bandwidth and not links.is_measured(target):
        leaves_host = recording.full_host_ranks is None and target > links.gpus_per_node
        caveats.assume(
            f"Links between nodes are as fast as those inside the one recorded host, which they seldom are: for "
            f"{target} ranks give --network-bandwidth, or --machine from several nodes."
            if leaves_host and (request.machine is None or request.machine.hosts == 1)
            else "Links to added ranks are as fast as the measured ones."
        )
    if recording.report.run.missing_ranks:
        caveats.assume("Ranks are missing from the trace, so waiting for them counts as transfer time.")
    if not recording.gradient_groups and not (recording.trained_bytes and links.is_known):
        needs = {"--parameters": recording.trained_bytes, "--machine": links.is_known}
        caveats.unknown["scaling"] = f"the trace shows no exchange of gradients; give {missing(needs)}"
