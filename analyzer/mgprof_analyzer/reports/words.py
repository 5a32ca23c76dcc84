"""The parts of a Report that are sentences."""

from __future__ import annotations

import re
from urllib.parse import quote

from mgprof_analyzer import units
from mgprof_analyzer.model.report import Finding, Report, Trend
from mgprof_analyzer.reports.blocks import LONGEST_CELL, Advice
from mgprof_analyzer.units import joined, labelled, plural

LONGEST_SENTENCE = 600


def sentence(text: str, length: int = LONGEST_SENTENCE) -> str:
    return units.clip(text, length)


def place(location: str | None) -> str | None:
    """A library's file is named from its package on."""
    return location and sentence(re.sub(r"^.*/(site|dist)-packages/", "", location, count=1))


def file_and_line(location: str | None) -> str | None:
    """Short enough for a table."""
    return location and location.rpartition("/")[2]


def kernel(name: str) -> str:
    """A C++ signature loses its return type and namespaces, which would fill a narrow column. Other names stay."""
    if not name.startswith("void "):
        return name
    return re.sub(r"^void |(\(anonymous namespace\)|\b\w+)::", "", name[:LONGEST_SENTENCE])


def run(report: Report) -> str:
    """What was analysed, and what of it is missing."""
    about, read = report.run, report.input
    present = len(about.ranks)
    is_partial = about.world_size is not None and about.world_size > present
    warmup = joined(f"{about.warmup_steps:,} warm-up", units.seconds(about.warmup_s or None), separator=", ")
    return joined(
        f"Run {sentence(about.id, 40)}" if about.id else None,
        f"{present:,} of {about.world_size:,} ranks" if is_partial else plural(present, "rank") if present else None,
        about.strategy,
        plural(about.steps, "step") + (f" ({warmup})" if about.warmup_steps else "") if about.steps else "no steps",
        plural(read.spans, "span"),
        labelled("missing {}", units.ranks(about.missing_ranks, most=3)),
        f"{plural(read.skipped_lines, 'line')} skipped" if read.skipped_lines else None,
        f"{read.set_aside:,} set aside" if read.set_aside else None,
        f"{read.dropped_spans:,} dropped in capture" if read.dropped_spans else None,
    )


def pace(report: Report) -> str:
    step = report.step
    return joined(
        labelled("Step time {}", units.seconds(step.mean_s)),
        labelled("p50 {}", units.seconds(step.p50_s)),
        labelled("p99 {}", units.seconds(step.p99_s)),
        *throughputs(report),
    )


def throughputs(report: Report) -> list[str]:
    rates = {"samples": report.step.samples_per_s, "tokens": report.step.tokens_per_s}
    return [f"{units.number(rate)} {unit}/s" for unit, rate in rates.items() if rate is not None]


def named_scores(report: Report) -> dict[str, float | None]:
    of = report.scores
    return {"overall": of.overall, "GPU": of.gpu, "communication": of.communication, "training": of.training}


def scores(report: Report) -> str:
    named = named_scores(report)
    if all(value is None for value in named.values()):
        return ""
    return "Scores of 100: " + joined(*(f"{name} {units.score(value) or 'unknown'}" for name, value in named.items()))


def what_if(report: Report) -> str:
    speedup, error = report.what_if.balanced_speedup, report.what_if.replay_error_share
    return joined(
        labelled("With all work evenly spread: {} as fast", units.ratio(speedup)),
        labelled("Replay error {}", units.share(error)),
    )


def trend_subject(trend: Trend) -> str:
    metric = units.figure(trend.metric, None)[0]
    return sentence(metric if trend.rank is None else f"{metric} of rank {trend.rank}")


def trend(moving: Trend) -> str:
    since = None if moving.since_step is None else f"{'at' if moving.is_sudden else 'since'} step {moving.since_step}"
    change = None if moving.change_share is None else units.share(abs(moving.change_share))
    return joined(trend_subject(moving), moving.direction, change, since, separator=" ")


def trends(report: Report, most: int = 2) -> str:
    moving = [each for each in report.trends if each.direction != "flat"]
    if any(each.metric == "step_time" for each in moving):  # throughput would only mirror it
        moving = [each for each in moving if each.metric != "throughput"]
    if not moving:
        return "Trends: flat" if report.trends else ""
    return "Trends: " + joined(*map(trend, moving[:most]), f"{len(moving) - most:,} more" if moving[most:] else None)


def trace_link(jaeger: str | None, trace_id: str | None) -> str | None:
    return f"{jaeger.rstrip('/')}/trace/{quote(trace_id[:64], safe='')}" if jaeger and trace_id else None


def finding_name(finding: Finding) -> str:
    ranks, phase = units.ranks(finding.ranks, most=2), finding.phase and sentence(finding.phase, 40)
    return joined(finding.kind, labelled("on {}", ranks), labelled("in {}", phase), separator=" ")


def gain(finding: Finding) -> str | None:
    """A replay predicts the gain; any other model bounds it."""
    fix = finding.recommendation
    if fix.expected_speedup is None:
        return None
    return f"{'' if fix.model in (None, 'replay') else 'up to '}{units.ratio(fix.expected_speedup)}"


def advice(number: int, finding: Finding, jaeger: str | None = None) -> Advice:
    fix = finding.recommendation
    figures = (units.figure(name, value) for name, value in finding.evidence.items())
    return Advice(
        number=number,
        severity=finding.severity,
        kind=finding.kind,
        subject=joined(units.ranks(finding.ranks, most=3), finding.phase and sentence(finding.phase, 40)),
        stakes=joined(
            labelled("costs {}", units.share(finding.lost_share or None)), labelled("{} if fixed", gain(finding))
        ),
        summary=sentence(finding.summary),
        evidence=tuple((sentence(label), sentence(value, LONGEST_CELL)) for label, value in figures if value),
        location=place(finding.location),
        actions=tuple(map(sentence, fix.actions)),
        details=joined(
            f"{fix.type.replace('_', ' ').capitalize()} fix",
            f"priority {fix.priority}/10",
            f"complexity {fix.complexity}/10",
            f"confidence {units.share(finding.confidence)}",
            f"{units.number(hours)} GPU-hours lost" if (hours := finding.gpu_hours_lost or 0) >= 0.1 else None,
            labelled("gain from: {}", fix.model and sentence(fix.model)),
            None if finding.step is None else f"see step {finding.step}",
        ),
        link=trace_link(jaeger, finding.trace_id),
    )
