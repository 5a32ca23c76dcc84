"""`memory_growth`, `memory_fragmentation` and `memory_bound`. None of them costs time until it ends the job."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mgprof_analyzer import units
from mgprof_analyzer.detectors.culprits import Culprits
from mgprof_analyzer.detectors.suspicion import Suspicion
from mgprof_analyzer.measure.arrays import Array, sum_by
from mgprof_analyzer.measure.measurements import Steady
from mgprof_analyzer.measure.trends import LEAST_POINTS
from otel_mgprof import schema

FULL_SHARE = 0.9
_LEAST_GROWTH_BYTES = 32 * 2**20
_LEAST_GROWTH_SHARE = 0.02
_SCATTERS = 6
_SOON_S = 3600
_FRAGMENTED_SHARE = 0.25  # of reserved memory
_DEVICE_ACTIONS = (
    "Look for tensors kept from step to step: a loss stored without `.detach()` or `.item()`, or a growing list.",
    "`torch.cuda.memory._record_memory_history()` and a snapshot show who allocated what stays.",
)
_HOST_ACTIONS = (
    "Look for objects kept from step to step: a list of outputs or losses, or a cache without a limit.",
    "`tracemalloc` or memray shows who allocated what stays.",
)


def detect(steady: Steady, culprits: list[Culprits]) -> Iterator[Suspicion]:
    # A sample may catch the allocator anywhere in a step, so a leak may show only in its peak.
    in_tensors = [name for name in (schema.ALLOCATOR_ALLOCATED, schema.ALLOCATOR_PEAK) if steady.metric(name)]
    on_device = (
        _growth(steady, name, schema.GPU_MEMORY_USAGE, schema.GPU_MEMORY_LIMIT)
        for name in in_tensors or [schema.GPU_MEMORY_USAGE]
    )
    found = (
        next(filter(None, on_device), None),
        _growth(steady, schema.PROCESS_MEMORY, schema.HOST_MEMORY_USAGE, schema.HOST_MEMORY_LIMIT),
        _fragmentation(steady) or _fullness(steady),
    )
    return filter(None, found)


def _peak(steady: Steady, *names: str) -> Array:
    """[rank], of the first of these metrics that the run has; NaN where unknown."""
    series = next(filter(None, map(steady.metric, names)), None)
    return series.peak if series else np.full(len(steady.vocabulary.ranks), np.nan)


def _marked(steady: Steady, is_marked: Array) -> tuple[tuple[int, ...], str]:
    if is_marked.all():
        return (), "every rank" if len(is_marked) > 1 else "the job"
    ranks = steady.global_ranks(np.flatnonzero(is_marked))
    return ranks, units.ranks(ranks)


def _steady_growth(values: Array, is_high_water: bool) -> Array:
    """[rank]: the bytes gained over the run, or 0. Caches fill and level off; a leak climbs in every part of it."""
    place = np.arange(values.shape[1]) - (values.shape[1] - 1) / 2
    centred = values - values.mean(axis=1, keepdims=True)
    slope = (centred * place).sum(axis=1) / np.square(place).sum()
    scatter = np.sqrt(np.square(centred - slope[:, None] * place).sum(axis=1) / (len(place) - 2))
    parts = np.array_split(values, 3 if len(place) < 12 else 4, axis=1)
    rises = np.diff(np.column_stack([np.median(part, axis=1) for part in parts]), axis=1)
    growth = slope * len(place)
    is_growing = growth > np.maximum(_LEAST_GROWTH_BYTES, _LEAST_GROWTH_SHARE * values[:, 0])
    is_growing &= (growth > _SCATTERS * scatter) & (rises.min(axis=1) > 0.4 * rises.mean(axis=1))
    if is_high_water:  # batches of varying size set a new record now and then
        is_growing &= (np.diff(values, axis=1) > 0).mean(axis=1) > 0.6
    return np.where(is_growing, growth, 0.0)


def _growth(steady: Steady, name: str, usage: str, limit: str) -> Suspicion | None:
    series = steady.metric(name)
    if series is None or series.values.shape[1] < LEAST_POINTS:
        return None
    growth = _steady_growth(series.values, is_high_water=name == schema.ALLOCATOR_PEAK)
    if not (is_growing := growth > 0).any():
        return None
    per_step = growth / steady.count
    is_host = name == schema.PROCESS_MEMORY
    where, filling = "host" if is_host else "device", per_step
    if is_host:  # the ranks of a host share its memory
        host = np.unique(
            [steady.facts.hosts.get(rank, "") for rank in steady.vocabulary.ranks.tolist()], return_inverse=True
        )[1]
        filling = sum_by(host, per_step, len(host))[host]
    free = np.maximum(_peak(steady, limit) - _peak(steady, usage, name), 0)
    if not is_host and steady.metric(schema.ALLOCATOR_RESERVED):  # the allocator first fills what it has reserved
        free += np.nan_to_num(_peak(steady, schema.ALLOCATOR_RESERVED) - _peak(steady, schema.ALLOCATOR_PEAK, name))
    left = (free[is_growing] / filling[is_growing]).tolist()
    steps_left = min((int(each) for each in left if not np.isnan(each)), default=None)
    ranks, who = _marked(steady, is_growing)
    return Suspicion(
        kind="memory_growth",
        summary=(
            f"The {where} memory of {who} climbs steadily, by {units.size(per_step.max())} a step."
            + (
                f" At that rate it runs out in {steps_left:,} steps ({units.seconds(steps_left * steady.step_s)})."
                if steps_left is not None
                else ""
            )
        ),
        evidence={
            "memory": where,
            "growth_per_step_bytes": float(per_step.max()),
            "now_bytes": float(series.values[per_step.argmax(), -1]),
            "steps_left": steps_left,
        },
        fix_type="memory",
        complexity=4,
        actions=_HOST_ACTIONS if is_host else _DEVICE_ACTIONS,
        ranks=ranks,
        severity="critical" if steps_left is not None and steps_left * steady.step_s < _SOON_S else "warning",
        confidence=1 - 1.5 / series.values.shape[1],
    )


def _fragmentation(steady: Steady) -> Suspicion | None:
    reserved = _peak(steady, schema.ALLOCATOR_RESERVED)
    needed = _peak(steady, schema.ALLOCATOR_PEAK, schema.ALLOCATOR_ALLOCATED)
    rate = steady.metric(schema.ALLOCATOR_RETRIES)
    retries = np.nan_to_num(rate.mean) * steady.step_s * steady.count if rate else np.zeros(len(reserved))
    # A cache that is merely large does no harm while the device has room.
    is_pressed = (retries >= 1) | (reserved > FULL_SHARE * _peak(steady, schema.GPU_MEMORY_LIMIT))
    is_fragmented = is_pressed & (reserved - needed > _FRAGMENTED_SHARE * reserved)
    if not is_fragmented.any():
        return None
    worst = np.where(is_fragmented, reserved - needed, 0).argmax()
    ranks, who = _marked(steady, is_fragmented)
    return Suspicion(
        kind="memory_fragmentation",
        summary=(
            f"On {who} the allocator holds {units.size(reserved[worst])} "
            f"although tensors need at most {units.size(needed[worst])}"
            + (f", and it had to empty its cache and retry {retries[worst]:.0f} times." if retries[worst] >= 1 else ".")
        ),
        evidence={
            "reserved_bytes": float(reserved[worst]),
            "allocated_bytes": float(needed[worst]),
            "retries": round(retries[worst]),
        },
        fix_type="memory",
        complexity=1,
        actions=("Set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`.", "Pad batches to a few fixed shapes."),
        ranks=ranks,
        severity="warning",
        confidence=0.9 if retries[worst] >= 1 else 0.7,
    )


def _fullness(steady: Steady) -> Suspicion | None:
    used, limit = (
        _peak(steady, schema.GPU_MEMORY_USAGE, schema.ALLOCATOR_RESERVED),
        _peak(steady, schema.GPU_MEMORY_LIMIT),
    )
    is_full = (used > FULL_SHARE * limit) & (limit > 0)
    if not is_full.any():
        return None
    worst = np.flatnonzero(is_full)[(used[is_full] / limit[is_full]).argmax()]
    ranks, who = _marked(steady, is_full)
    return Suspicion(
        kind="memory_bound",
        summary=(
            f"The GPU of {who} is {used[worst] / limit[worst]:.0%} full ({units.size(used[worst])} of "
            f"{units.size(limit[worst])}), so one larger batch can end the job."
        ),
        evidence={"used_bytes": float(used[worst]), "limit_bytes": float(limit[worst])},
        fix_type="memory",
        complexity=3,
        actions=(
            "Recompute activations with `torch.utils.checkpoint`, or train in bfloat16.",
            "Shard parameters and optimizer state with FSDP, or use smaller micro-batches with accumulation.",
        ),
        ranks=ranks,
        severity="warning",
        confidence=0.95,
        yields_to=("memory_growth",),
    )
