"""The figures behind the HTML report's charts, cut to a size that no run can exceed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from mgprof_analyzer import units
from mgprof_analyzer.model.report import Report, Timeline
from mgprof_analyzer.reports import tables, words
from otel_mgprof import schema

MOST_PHASES = 10
MOST_NAMES = 60  # in the breakdown or a timeline; shorter ones share one name
MOST_POINTS = 300
MOST_METRICS = 40
MOST_CHANGES = 8
OTHER = "(other)"

_METRIC_TITLES = {
    schema.GPU_UTILIZATION: "GPU utilisation",
    schema.GPU_MEMORY_USAGE: "GPU memory",
    schema.GPU_MEMORY_BANDWIDTH: "GPU memory bandwidth",
    schema.GPU_POWER: "GPU power",
    schema.GPU_TEMPERATURE: "GPU temperature",
    schema.GPU_SM_CLOCK: "SM clock",
    schema.GPU_SM_ACTIVITY: "SM activity",
    schema.GPU_TENSOR_ACTIVITY: "Tensor core activity",
    schema.GPU_PCIE_IO: "PCIe",
    schema.GPU_NVLINK_IO: "NVLink",
    schema.ALLOCATOR_ALLOCATED: "Allocated by torch",
    schema.ALLOCATOR_RESERVED: "Reserved by torch",
    schema.PROCESS_CPU_TIME: "CPU",
    schema.PROCESS_MEMORY: "Resident memory",
    schema.PROCESS_DISK_IO: "Disk",
    schema.HOST_NETWORK_IO: "Network",
}

Chart = dict[str, Any]


def _name(text: str) -> str:
    return words.sentence(text, 80)


def _rounded(values: Iterable[float]) -> list[float]:
    return [float(f"{value:.5g}") for value in values]


def figures(report: Report) -> dict[str, Chart | list[Chart]]:
    """By chart. A chart with nothing to draw has an empty entry."""
    return {
        "breakdown": _breakdown(report),
        "lateness": _lateness(report),
        "series": _series(report),
        "timelines": [_timeline(timeline) for timeline in report.timelines if timeline.bars],
        "bandwidth": _bandwidth(report),
        "metrics": _metrics(report),
        "roofline": _roofline(report),
    }


def _breakdown(report: Report) -> list[Chart]:
    phases = list(report.step.phases.items())
    other_s = sum(seconds for _, seconds in phases[MOST_NAMES:])
    own = [*phases[:MOST_NAMES], (OTHER, other_s), (tables.UNCOVERED, report.step.uncovered_s)]
    return [{"name": _name(name), "seconds": seconds} for name, seconds in own if seconds]


def _lateness(report: Report) -> Chart:
    late = report.lateness
    if len(late.ranks) < 2 or not late.steps:
        return {}
    return {
        "ranks": late.ranks,
        "lastRank": max(report.run.ranks, default=late.ranks[-1]),
        "steps": late.steps,
        "seconds": [_rounded(row) for row in late.late_s],
        "stepSeconds": report.step.mean_s,
    }


def _series(report: Report) -> Chart:
    series = report.series
    if len(series.steps) < 2:
        return {}
    changes = [trend for trend in report.trends if trend.direction != "flat" and trend.since_step is not None]
    largest = sorted(series.phases.items(), key=lambda phase: -report.step.phases.get(phase[0], 0))[:MOST_PHASES]
    return {
        "steps": series.steps,
        "seconds": _rounded(series.step_s),
        "phases": [{"name": _name(name), "seconds": _rounded(values)} for name, values in largest],
        "changes": [{"step": trend.since_step, "label": words.trend(trend)} for trend in changes[:MOST_CHANGES]],
    }


def _timeline(timeline: Timeline) -> Chart:
    time_by_name: Counter[str] = Counter()
    for bar in timeline.bars:
        time_by_name[bar.name] += round(bar.duration_s * 1e9)
    index = {name: place for place, (name, _) in enumerate(time_by_name.most_common(MOST_NAMES))}
    return {
        "label": timeline.label,
        "step": timeline.step,
        "traceId": timeline.trace_id and _name(timeline.trace_id),
        "names": [*map(_name, index), OTHER],
        "bars": [
            (bar.rank, index.get(bar.name, len(index)), round(bar.start_s, 8), round(bar.duration_s, 8), bar.is_async)
            for bar in timeline.bars
        ],
    }


def _bandwidth(report: Report) -> list[Chart]:
    known = [row for row in report.bandwidth if row.bytes and row.busbw_bytes_per_s]
    return [
        {"op": _name(row.op), "group": _name(row.group), "bytes": row.bytes, "rate": row.busbw_bytes_per_s}
        | {"count": row.count, "seconds": row.transfer_s}
        for row in sorted(known, key=lambda row: -row.count * row.transfer_s)[:MOST_POINTS]
    ]


def _metric_title(name: str) -> str:
    """A name may be followed by its label, as in "hw.gpu.io (receive)"."""
    metric, space, label = name.partition(" ")
    return _METRIC_TITLES.get(metric, metric) + space + label


def _metrics(report: Report) -> list[Chart]:
    return [
        {
            "name": _name(_metric_title(metric.name)),
            "unit": _name(metric.unit),
            "time": _rounded(metric.time_s),
            "mean": _rounded(metric.mean),
            "low": _rounded(metric.low),
            "high": _rounded(metric.high),
        }
        for metric in report.metrics[:MOST_METRICS]
        if metric.time_s
    ]


def _roofline(report: Report) -> Chart:
    if report.kernels is None:
        return {}
    device = report.kernels.device
    known = [point for point in report.kernels.roofline if point.intensity > 0 and point.flops_per_s > 0]
    points = sorted(known, key=lambda point: -point.total_s)[:MOST_POINTS]
    if not points:
        return {}
    return {
        "bandwidth": device.memory_bytes_per_s,
        "peaks": device.peak_flops_per_s,
        "points": [
            {"name": _name(f"{point.name} {point.shapes}"), "dtype": _name(point.dtype), "seconds": point.total_s}
            | {"intensity": point.intensity, "rate": point.flops_per_s, "roof": units.share(point.roof_share)}
            for point in points
        ],
    }
