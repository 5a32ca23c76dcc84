"""`input_bound`: most ranks wait for their data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from mgprof_analyzer import units
from mgprof_analyzer.detectors.culprits import Culprits, all_fixed
from mgprof_analyzer.detectors.suspicion import LEAST_SHARE, Suspicion
from mgprof_analyzer.measure.facts import Setting
from mgprof_analyzer.measure.measurements import Steady
from mgprof_analyzer.measure.vocabulary import INPUT
from mgprof_analyzer.model.report import Evidence
from mgprof_analyzer.model.scenario import ScaleTime
from otel_mgprof import schema

_SETTINGS = {
    "num_workers": schema.LOADER_WORKERS,
    "batch_size": schema.LOADER_BATCH_SIZE,
    "pin_memory": schema.LOADER_PIN_MEMORY,
    "prefetch_factor": schema.LOADER_PREFETCH,
    "persistent_workers": schema.LOADER_PERSISTENT,
}
_LARGE_COPY_SHARE = 0.15
_BURSTY = 3  # the mean wait over the median


def detect(steady: Steady, culprits: list[Culprits]) -> Iterator[Suspicion]:
    worst = steady.worst_s(*INPUT)
    if worst.mean() < LEAST_SHARE * steady.step_s:
        return
    late = [each for each in culprits if each.excess_s.keys() & set(INPUT)]
    is_usual = np.ones(len(steady.vocabulary.ranks), bool)
    for each in late:
        is_usual[each.indexes] = False
    waits = steady.rank_s(*INPUT)
    is_usual &= waits > 0  # only a pipeline's outer stages load data
    if not is_usual.any():
        return
    phase = max(INPUT, key=lambda name: steady.rank_s(name)[is_usual].mean())
    wait_s = float(waits[is_usual].mean())
    is_only_copying = steady.worst_s(schema.DATA).mean() < LEAST_SHARE * steady.step_s
    if steady.kernels and is_only_copying and wait_s < _LARGE_COPY_SHARE * steady.step_s:
        return  # a modest copy is the business of the kernel-level `layout`, which knows how it was made
    is_bursty = bool(worst.mean() > _BURSTY * np.median(worst))
    settings = steady.facts.settings
    quoted: Evidence = {name: settings[key] for name, key in _SETTINGS.items() if key in settings}
    loader = ", ".join(f"{name}={quoted[name]}" for name in ("num_workers", "pin_memory") if name in quoted)
    what = "waits for its next batch" if phase == schema.DATA else "copies its batch to the device"
    yield Suspicion(
        kind="input_bound",
        summary=(
            f"{'The job' if len(waits) == 1 else 'A typical rank'} {what} for {units.seconds(wait_s)} a step, "
            f"{wait_s / steady.step_s:.0%} of it"
            + (f", in bursts of up to {units.seconds(worst.max())}" if is_bursty else "")
            + (f". The loader has `{loader}`." if loader else ".")
        ),
        evidence={
            **{f"{name}_s": float(steady.rank_s(name)[is_usual].mean()) for name in INPUT if name in steady.phases},
            "longest_wait_s": float(worst.max()),
            **quoted,
        },
        fix_type="input_pipeline",
        complexity=2,
        actions=_copy_actions(settings) if phase == schema.H2D else loader_actions(settings, wait_s, steady, is_bursty),
        phase=phase,
        location=steady.location(phase),
        step=int(steady.steps.number[worst.argmax()]),
        fix=(ScaleTime(INPUT, 0.0),),
        given=all_fixed(late),
    )


def loader_actions(
    settings: Mapping[str, Setting], wait_s: float = 0.0, steady: Steady | None = None, is_bursty: bool = False
) -> tuple[str, ...]:
    workers = settings.get(schema.LOADER_WORKERS)
    cheaper = "Make a sample cheaper to load: decode or tokenise ahead of time, and keep the files on a local disk."
    if not isinstance(workers, int):
        return ("Load in the background: give the DataLoader more `num_workers`, and `pin_memory=True`.", cheaper)
    wanted = max(2 * workers, 2)
    if steady and steady.step_s > wait_s:
        # A batch takes one worker the whole wait without workers, and all of them a step with some.
        work_s = steady.step_s * workers if workers else wait_s
        wanted = max(int(np.ceil(1.25 * work_s / (steady.step_s - wait_s))), workers + 1, 2)
    actions = [f"Raise the DataLoader's `num_workers` from {workers} to {wanted}, if the host has the cores."]
    if is_bursty and workers:
        actions.insert(0, "Raise `prefetch_factor`, so that a slow batch is hidden behind the ones before it.")
        if not settings.get(schema.LOADER_PERSISTENT):
            actions.insert(0, "Set `persistent_workers=True`, so that workers do not restart with each epoch.")
    if schema.DEVICE_NAME in settings and settings.get(schema.LOADER_PIN_MEMORY) is False:
        actions += _copy_actions(settings)[:1]
    return (*actions, cheaper)


def _copy_actions(settings: Mapping[str, Setting]) -> tuple[str, ...]:
    pin = "" if settings.get(schema.LOADER_PIN_MEMORY) else "Set `pin_memory=True` on the DataLoader. "
    return (
        f"{pin}Copy with `.to(device, non_blocking=True)`.",
        "Copy fewer bytes: send `uint8` or half precision, and convert on the device.",
    )
