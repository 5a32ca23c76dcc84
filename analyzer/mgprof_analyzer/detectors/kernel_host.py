"""`host_bound`, from kernels: the GPU has nothing to compute because the host has not launched it yet."""

from __future__ import annotations

from collections.abc import Iterator

from mgprof_analyzer import units
from mgprof_analyzer.detectors.kernel_gains import Scale, shortened, with_kernels
from mgprof_analyzer.detectors.suspicion import Suspicion
from mgprof_analyzer.kernels import merging
from mgprof_analyzer.kernels.starvation import CAUSE, EXPLAINED
from mgprof_analyzer.measure.measurements import Measurements
from mgprof_analyzer.model.kernels import IdleSite, RankKernels
from mgprof_analyzer.model.report import Evidence
from otel_mgprof import schema

_LEAST_SHARE = 0.05
_WARNING_SHARE = 0.15  # the profiler's own work on the host opens gaps up to about this
_SYNC_SHARE = 0.2  # of the idle time
_SITES_SHOWN = 3


def detect(measurements: Measurements) -> Iterator[Suspicion]:
    everyone = with_kernels(measurements)
    starved = [rank for rank in everyone if _idle_s(rank) >= _LEAST_SHARE * rank.measured_s]
    if not starved:
        return
    is_general = 2 * len(starved) > len(everyone)
    ranks = everyone if is_general else starved
    scale = Scale(ranks, measurements)
    saving = next(each for each in merging.savings(ranks) if each.cause == CAUSE)
    idle_s = saving.time_s / scale.count
    if scale.is_capture and measurements.step_s:
        # The profiler slows the host but not the kernels, so only what the run's own steps leave over can be idle.
        explained_s = sum(
            measurements.phases.get(name, 0) for name in (*EXPLAINED, schema.GRAD_SYNC, *schema.COLLECTIVES)
        )
        idle_s = min(idle_s, scale.whole_s - sum(rank.computing_s for rank in ranks) / scale.count - explained_s)
    if (share := idle_s / scale.whole_s) < _LEAST_SHARE:
        return
    kept = idle_s / saving.time_s  # turns a sum into a figure for one step
    sites = merging.idle_sites(ranks)
    after_sync_s = sum(site.total_s for site in sites if site.is_sync) * kept
    evidence: Evidence = {
        "idle_s": idle_s,
        "idle_after_sync_s": after_sync_s,
        "launches": round(saving.launches / scale.count),
    }
    for place, site in enumerate(sites[:_SITES_SHOWN], 1):
        evidence |= {f"site_{place}": _spelled(site), f"site_{place}_s": site.total_s * kept}
    culprits = () if is_general else tuple(rank.rank for rank in ranks)
    phase = next(iter(saving.by_phase_s), None) if scale.has_steps else None
    yield Suspicion(
        kind="host_bound",
        summary=(
            f"The GPU{f' of {units.ranks(culprits)}' if culprits else ''} waits for the host to launch work for "
            f"{units.seconds(idle_s)} {scale.per}, {share:.0%} of it, most of all {_spelled(sites[0])}."
        ),
        evidence=evidence,
        fix_type="compute",
        complexity=4,
        actions=_actions(sites, after_sync_s >= _SYNC_SHARE * idle_s, phase),
        ranks=culprits,
        phase=phase,
        location=sites[0].location,
        fix=scale.fix({name: total * kept * scale.count for name, total in saving.by_phase_s.items()}, culprits),
        lost_share=min(share, 1.0),
        model="no gaps between launches",
        is_measured=True,
        warning_share=_WARNING_SHARE,
        critical_share=2 * _WARNING_SHARE,
        max_severity="critical" if scale.has_steps else "info",  # a trace without steps may be mostly set-up
    )


def _idle_s(rank: RankKernels) -> float:
    return sum(each.time_s for each in rank.savings if each.cause == CAUSE)


def _spelled(site: IdleSite) -> str:
    where = f" at {site.location}" if site.location else ""
    return f"{'after the sync in' if site.is_sync else 'before'} `{shortened(site.name)}`{where}"


def _actions(sites: tuple[IdleSite, ...], has_syncs: bool, phase: str | None) -> tuple[str, ...]:
    actions = [
        'Launch fewer kernels: `torch.compile(mode="reduce-overhead")` or CUDA graphs.',
        "Give each kernel more work with a larger batch.",
    ]
    if phase == schema.OPTIMIZER:
        actions.insert(0, "Pass `fused=True` or `foreach=True` to the optimizer.")
    if has_syncs and (sync := next((site for site in sites if site.is_sync), None)):
        actions.insert(
            0,
            f"The GPU runs dry {_spelled(sync)}. Read values from it less often, and copy from pinned memory with "
            "`non_blocking=True`.",
        )
    return tuple(actions)
