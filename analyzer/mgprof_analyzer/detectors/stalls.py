"""Recurring stalls that the other ranks wait for: garbage collection, checkpoints, compilation and device syncs."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from mgprof_analyzer import units
from mgprof_analyzer.detectors.culprits import Culprits, all_fixed
from mgprof_analyzer.detectors.suspicion import LEAST_SHARE, Suspicion
from mgprof_analyzer.measure.lateness import lower_median
from mgprof_analyzer.measure.measurements import Steady
from mgprof_analyzer.model.report import FixType, Severity
from mgprof_analyzer.model.scenario import ScaleTime
from otel_mgprof import schema

_FAR_MORE = 4


class Stall(Struct, frozen=True):
    name: str
    kind: str
    what: str
    fix_type: FixType
    complexity: int
    if_once: Severity  # the most that a single one can be
    actions: tuple[str, ...]


_STALLS = (
    Stall(
        schema.GC,
        "gc_pause",
        "Python's garbage collector",
        "compute",
        2,
        "info",
        (
            "Call `gc.freeze()` after set-up, so that collections skip the objects that stay.",
            "Or call `gc.disable()`, and `gc.collect()` on all ranks in the same step every few hundred steps.",
        ),
    ),
    Stall(
        schema.CHECKPOINT,
        "checkpoint_stall",
        "Saving a checkpoint",
        "input_pipeline",
        3,
        "warning",
        (
            "Save in the background with `torch.distributed.checkpoint.async_save`.",
            "Or save less often, or to a local disk first.",
        ),
    ),
    Stall(
        schema.COMPILE,
        "recompilation",
        "Compiling again after warm-up",
        "compute",
        3,
        "info",
        (
            "Run with `TORCH_LOGS=recompiles` to see which guard fails.",
            "If shapes vary, pass `dynamic=True` to `torch.compile`, or pad to a few fixed sizes.",
        ),
    ),
    Stall(
        schema.DEVICE_SYNC,
        "synchronization_bound",
        "Synchronising with the device (`.item()`, `.cpu()`, `synchronize`)",
        "compute",
        2,
        "info",
        (
            "Keep losses and metrics on the device, and read them only in the steps that log them.",
            "Copy results with `non_blocking=True`, and look at them a step later.",
        ),
    ),
)


def detect(steady: Steady, culprits: list[Culprits]) -> Iterator[Suspicion]:
    for stall in _STALLS:
        worst = steady.worst_s(stall.name)
        if worst.mean() < LEAST_SHARE * steady.step_s:
            continue
        by_rank = steady.rank_s(stall.name)
        is_stalled = worst >= min(worst.max() / 10, LEAST_SHARE * steady.step_s)
        count = int(is_stalled.sum())
        is_marked = (by_rank > _FAR_MORE * lower_median(by_rank)) & (by_rank > by_rank.max() / _FAR_MORE)
        # Stalls that strike ranks at random mark a few by chance, but then no rank has most of them.
        ranks = steady.global_ranks(np.flatnonzero(is_marked)) if by_rank.max() > worst.mean() / 2 else ()
        where = units.ranks(ranks) if ranks else "the job" if len(by_rank) == 1 else "the ranks"
        each_s = float(worst[is_stalled].mean())
        yield Suspicion(
            kind=stall.kind,
            summary=(
                f"{stall.what} stops {where} in {count} of {steady.count} steps, for {units.seconds(each_s)} each"
                + (", and the other ranks wait." if ranks else ".")
            ),
            evidence={"stalled_steps": count, "mean_stall_s": each_s, "longest_stall_s": float(worst.max())},
            fix_type=stall.fix_type,
            complexity=stall.complexity,
            actions=stall.actions,
            ranks=ranks,
            phase=stall.name,
            location=steady.location(stall.name),
            step=int(steady.steps.number[worst.argmax()]),
            fix=(ScaleTime((stall.name,), 0.0),),
            given=all_fixed([each for each in culprits if stall.name in each.excess_s]),
            max_severity="critical" if count > 1 else stall.if_once,
        )
