"""`host_bound` and `compute_bound`, as far as metrics and spans show them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mgprof_analyzer import units
from mgprof_analyzer.detectors.culprits import Culprits, all_fixed
from mgprof_analyzer.detectors.suspicion import Suspicion
from mgprof_analyzer.measure.lateness import lower_median
from mgprof_analyzer.measure.measurements import Steady
from mgprof_analyzer.measure.vocabulary import INPUT, STALLS, WAITING
from mgprof_analyzer.model.report import Evidence
from mgprof_analyzer.model.scenario import ScaleTime
from otel_mgprof import schema

_COMPUTE_BOUND = 0.95
_LOOP_S = 0.002  # any loop spends about this on `zero_grad`, the loss and itself
_NOTABLE_SHARE = 0.25  # NVML's samples are coarse, and uncovered time includes real work such as the loss


def detect(steady: Steady, culprits: list[Culprits]) -> Iterator[Suspicion]:
    if np.isnan(steady.gpu_compute_share).all():
        yield from _uncovered(steady, culprits)
    elif (share := float(np.nanmean(steady.gpu_compute_share))) >= _COMPUTE_BOUND:
        yield Suspicion(
            kind="compute_bound",
            summary=f"The GPU computes for {share:.0%} of the step, so only faster kernels can speed it up.",
            evidence={"gpu_compute_share": share},
            fix_type="compute",
            complexity=5,
            actions=(
                "Try `torch.compile`, bfloat16 autocast and a fused optimizer.",
                *(
                    []
                    if steady.kernels
                    else ["Capture a few steps in depth to see which kernels to fuse, cast or re-lay."]
                ),
            ),
            severity="info",
        )
    elif not any(each.gpu.kernels for each in steady.kernels):  # kernels show the launch gaps themselves
        yield from _idle_gpu(steady, share)


def _idle_gpu(steady: Steady, compute_share: float) -> Iterator[Suspicion]:
    idle = 1 - compute_share - steady.share(*INPUT, *STALLS, *WAITING, schema.DEVICE_SYNC)
    evidence: Evidence = {"gpu_compute_share": compute_share, "idle_share": idle}
    busy_host = ""
    if cpu := steady.metric(schema.PROCESS_CPU_TIME):
        evidence["cpu_cores"] = cores = round(float(np.nanmean(cpu.mean)), 2)
        busy_host = f" Each process keeps {cores:.1f} CPU cores busy."
    yield Suspicion(
        kind="host_bound",
        summary=f"The GPU stands idle for {idle:.0%} of the step while the host is still issuing work.{busy_host}",
        evidence=evidence,
        fix_type="batch_size",
        complexity=3,
        actions=(
            "Give each kernel more work with a larger batch.",
            'Launch fewer kernels: `torch.compile(mode="reduce-overhead")` or CUDA graphs, and a fused optimizer.',
        ),
        lost_share=idle,
        model="the GPU never idles between launches",
        is_measured=True,
        least_share=_NOTABLE_SHARE,
        critical_share=2 * _NOTABLE_SHARE,
        yields_to=("straggler", "throttling"),
    )


def _uncovered(steady: Steady, culprits: list[Culprits]) -> Iterator[Suspicion]:
    seconds = float(lower_median(steady.rank_s(schema.STEP)))
    is_notable = seconds >= max(_NOTABLE_SHARE * steady.step_s, _LOOP_S)
    has_phases = schema.FORWARD in steady.phases and schema.BACKWARD in steady.phases
    if has_phases and not steady.hides_waiting and not steady.kernels and is_notable:
        yield Suspicion(
            kind="host_bound",
            summary=f"{units.seconds(seconds)} of each step go to code outside data, forward, backward and optimizer.",
            evidence={"uncovered_s": seconds},
            fix_type="compute",
            complexity=4,
            actions=(
                "Look at what the loop does between those phases: making batches by hand, the loss, logging, metrics.",
                "Wrap suspects in `otel_mgprof.region(name)` to see them by name.",
            ),
            phase=schema.STEP,
            fix=(ScaleTime((schema.STEP,), 0.0),),
            given=all_fixed([each for each in culprits if schema.STEP in each.excess_s]),
            least_share=_NOTABLE_SHARE,
            critical_share=2 * _NOTABLE_SHARE,
        )
