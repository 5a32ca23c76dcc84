"""What the report cannot say, and why."""

from __future__ import annotations

from collections.abc import Iterator

from mgprof_analyzer import units
from mgprof_analyzer.measure.measurements import Measurements
from mgprof_analyzer.model.report import Report
from otel_mgprof import schema

_POOR_REPLAY = 0.1
_NO_GPU = "the run has no GPU metrics: it used no GPU, NVML was absent, or the metrics file is not beside the trace"


def notes(measurements: Measurements, report: Report, profiled_steps: int) -> Iterator[str]:
    facts, steady = measurements.facts, measurements.steady
    if steady is None and report.input.spans:
        yield "No steps were found, so there is only a table of time by name."
    if steady and (missing := measurements.missing_ranks):
        yield (
            f"{units.ranks(missing).capitalize()} of {measurements.world_size} {'is' if len(missing) == 1 else 'are'} "
            "missing. Waiting for a missing rank looks like transfer, so transfers are upper bounds, and a straggler "
            "among the missing cannot be named."
        )
    if facts.dropped_spans:
        yield f"The capture dropped {facts.dropped_spans:,} spans ({', '.join(sorted(facts.drop_reasons))})."
    if facts.thinned_steps:
        yield (
            f"Past the trace's size limit, {facts.thinned_steps:,} steps were kept as totals only (mean "
            f"{units.seconds(facts.thinned_s / facts.thinned_steps)}). The statistics are those of the whole steps."
        )
    if profiled_steps:
        yield f"{profiled_steps} steps ran under torch.profiler, and are left out of the statistics."
    if not_captured := facts.settings.get(schema.NOT_CAPTURED):
        yield f"Not captured with this torch: {not_captured}."
    if steady and steady.hides_waiting:
        yield "Time that no span covers shrinks where a rank computes longer, so it is taken as waiting."
    if (error := report.what_if.replay_error_share) and error > _POOR_REPLAY:
        yield f"The replay is {error:.0%} off the recorded step, so expected speed-ups are rough."
    yield from dict.fromkeys(note for kernels in measurements.kernels for note in kernels.notes)


def unknowns(measurements: Measurements, report: Report) -> dict[str, str]:
    kernels = {f"kernels.{key}": why for key, why in report.kernels.unknown.items()} if report.kernels else {}
    if measurements.steady is None:
        return kernels | dict.fromkeys(("step", "scores", "what_if"), "the input has no finished `step` spans")
    reasons = {
        "scores.gpu": (report.scores.gpu, f"{_NO_GPU}; the overall score leaves it out"),
        "step.samples_per_s": (
            report.step.samples_per_s,
            "steps carry no sample count; give one with an explicit step mark",
        ),
        "ranks.gpu": (
            measurements.kernels or None,
            "it needs kernels: capture a few steps in depth, or give a torch.profiler trace",
        ),
        "usage.gpu_utilization_share": (report.usage.gpu_utilization_share, _NO_GPU),
        "usage.energy_per_step_j": (report.usage.energy_per_step_j, "the run has no GPU power or energy metrics"),
        "usage.cpu_cores": (report.usage.cpu_cores, "the run has no host metrics"),
        "run.strategy": (report.run.strategy, "no group carries gradients, parameters or activations"),
        "what_if.balanced_speedup": (report.what_if.balanced_speedup, "it needs several ranks with phases"),
        "trends": (report.trends or None, "there are too few steps"),
    }
    unknown = {path: reason for path, (value, reason) in reasons.items() if value is None}
    if any(each.bytes is None and each.op != schema.BARRIER for each in report.collectives):
        unknown["collectives.bytes"] = "message sizes were not recorded, so bandwidth is unknown too"
    return unknown | kernels
