"""A Frame as blocks."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence

from mgprof_analyzer import units
from mgprof_analyzer.model.report import Report
from mgprof_analyzer.reports import outline, tables, words
from mgprof_analyzer.reports.blocks import Block, Paragraph
from mgprof_analyzer.reports.outline import Room
from mgprof_analyzer.units import joined, labelled
from mgprof_analyzer.watch.frames import Frame

QUIET_S = 5.0
SPARKS = "▁▂▃▄▅▆▇█"
ROOMS = (Room(3, 2, 8, 8, 4), Room(2, 1, 5, 4, 2), Room(1, 1, 4, 3, 0), Room(1, 0, 3, 2, 0))


def versions(frame: Frame, width: int) -> Iterator[list[Block]]:
    """From the roomiest to the tightest."""
    report = frame.report
    if report is None:
        yield [Paragraph(f"Waiting: {frame.waiting_for}", "faint")]
        return
    for room in ROOMS:
        yield [
            Paragraph(words.sentence(report.verdict), "strong"),
            Paragraph(
                (_status(frame, report), words.pace(report), _sparkline(frame.step_history_s, width), _gpus(report))
            ),
            *outline.leading_findings(report, room),
            tables.phases(report, room.phases),
            tables.ranks(report, room.ranks),
            tables.collectives(report, room.rows),
            tables.gpu_scores(report, room.rows),
            Paragraph(_events(frame)[: max(room.rows, 1)], "faint"),
        ]


def _status(frame: Frame, report: Report) -> str:
    steps = report.series.steps
    state = f"No new span for {frame.quiet_s:.0f} s" if frame.quiet_s >= QUIET_S else "Live"
    return joined(
        "Ended" if frame.has_ended else state,
        f"steps {steps[0]}–{steps[-1] + report.series.counts[-1] - 1}" if steps else "no whole step yet",
        units.plural(len(report.run.ranks), "rank"),
        labelled("missing {}", units.ranks(report.run.missing_ranks, most=3)),
        labelled("score {}", units.score(report.scores.overall)),
        labelled("run {}", words.sentence(report.run.id, 40) if report.run.id else None),
    )


def _sparkline(history: Sequence[float], width: int) -> str:
    shown = history[-max(width - 20, 2) :]
    if len(shown) < 2:
        return ""
    return "Step time lately " + "".join(SPARKS[round((len(SPARKS) - 1) * each / max(shown))] for each in shown)


def _gpus(report: Report) -> str:
    usage = report.usage
    figures = joined(
        labelled("{} utilised", units.share(usage.gpu_utilization_share)),
        joined(units.size(usage.gpu_memory_bytes), units.size(usage.gpu_memory_limit_bytes), separator=" of "),
        labelled("{} W", units.number(usage.gpu_power_w)),
        labelled("{} °C", units.number(usage.gpu_temperature_c)),
    )
    return figures and f"GPUs {figures}"


def _events(frame: Frame) -> tuple[str, ...]:
    return tuple(
        f"{time.strftime('%H:%M:%S', time.localtime(event.time))} {event.change}: " + words.finding_name(event.finding)
        for event in reversed(frame.events)
    )
