"""The report's first sentence."""

from __future__ import annotations

from collections.abc import Sequence

from mgprof_analyzer import units
from mgprof_analyzer.detectors import words
from mgprof_analyzer.measure.measurements import Measurements
from mgprof_analyzer.model.report import Finding

_HEADLINES = {
    "hang": "The job hangs",
    "input_bound": "The job waits for its input",
    "load_imbalance": "Work is spread unevenly over the ranks",
    "pipeline_bubble": "Pipeline stages stand idle",
    "communication_bound": "Communication holds the job back",
    "small_collectives": "Many small collectives hold the job back",
    "slow_link": "A slow link holds the job back",
    "synchronization_bound": "Needless synchronisation holds the job back",
    "host_bound": "The host holds the job back",
    "gc_pause": "Garbage collection stalls the job",
    "checkpoint_stall": "Checkpoints stall the job",
    "recompilation": "Recompilation stalls the job",
    "slowdown_trend": "Steps have become slower",
    "memory_growth": "Memory keeps growing",
    "memory_bound": "GPU memory is nearly full",
    "memory_fragmentation": "GPU memory is fragmented",
    "throttling": "GPU throttling holds the job back",
}


def verdict(findings: Sequence[Finding], measurements: Measurements) -> str:
    if not findings or findings[0].severity == "info":
        if measurements.steady is None:
            return "No training steps were found."
        scope = " on the ranks present" if measurements.missing_ranks else ""
        return f"No serious bottleneck{scope}." if findings else f"No bottleneck found{scope}."
    first = findings[0]
    if first.kind == "straggler":
        be = "is" if len(first.ranks) == 1 else "are"
        headline = f"{units.ranks(first.ranks).capitalize()} {be} slow in {words.phase(first.phase or '')}"
    elif first.kind == "hang" and first.severity != "critical":
        headline = f"The job was last seen waiting for {units.ranks(first.ranks)}"
    else:
        headline = _HEADLINES.get(first.kind, f"The kernels' {first.kind} holds the job back")
        headline += f" ({units.ranks(first.ranks)})" if first.ranks else ""
    speedup = first.recommendation.expected_speedup
    if speedup is None or speedup < 1.02:
        return f"{headline}."
    bound = "" if first.recommendation.model == "replay" else "up to "
    return f"{headline}; without that, steps would be {bound}{speedup:.2f}× as fast."
