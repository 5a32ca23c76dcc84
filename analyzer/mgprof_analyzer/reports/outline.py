"""Which parts of a Report are shown, and in what order."""

from __future__ import annotations

from typing import NamedTuple

from mgprof_analyzer import units
from mgprof_analyzer.model.report import Report
from mgprof_analyzer.reports import kernel_tables, tables, words
from mgprof_analyzer.reports.blocks import Block, Paragraph

FULL_ROWS = 64  # the JSON report has all
FULL_KERNEL_ROWS = 16


class Room(NamedTuple):
    """How much of each part a brief report shows."""

    findings: int
    actions: int  # of the first finding; the others show one
    phases: int
    ranks: int
    rows: int  # of the other tables


ROOMS = (Room(3, 3, 8, 8, 5), Room(3, 3, 6, 4, 3), Room(2, 2, 5, 3, 2), Room(1, 2, 4, 2, 2))


def header(report: Report) -> list[Block]:
    return [
        Paragraph(words.sentence(report.verdict), "strong"),
        Paragraph((words.run(report), words.pace(report), words.scores(report), words.trends(report))),
    ]


def leading_findings(report: Report, room: Room, jaeger: str | None = None) -> list[Block]:
    blocks: list[Block] = []
    for number, finding in enumerate(report.findings[: room.findings], 1):
        advice = words.advice(number, finding, jaeger)
        actions = advice.actions[: room.actions if number == 1 else 1]
        blocks.append(advice._replace(actions=actions, evidence=(), details=""))  # the summary has the main figures
    if rest := report.findings[room.findings :]:
        kinds = list(dict.fromkeys(f"{finding.kind} ({finding.severity})" for finding in rest))
        blocks.append(Paragraph(f"Also: {', '.join(kinds[:3])}" + (f" and {len(kinds) - 3} more" if kinds[3:] else "")))
    return blocks


def brief(report: Report, room: Room, jaeger: str | None = None) -> list[Block]:
    blocks = [
        *header(report),
        *leading_findings(report, room, jaeger),
        tables.phases(report, room.phases),
        tables.ranks(report, room.ranks if len(report.ranks) > 1 else 0),
        tables.collectives(report, room.rows),
        tables.gpu_time(report, min(room.ranks, room.rows)),
    ]
    if not report.run.steps:
        blocks.append(tables.hotspots(report, room.rows * 4, is_detailed=False))
    elif report.kernels and report.kernels.operators and not any(rank.gpu.kernels for rank in report.ranks.values()):
        blocks.append(kernel_tables.operators(report.kernels, room.rows))
    elif any(hotspot.name not in report.step.phases for hotspot in report.hotspots[: room.rows]):
        blocks.append(tables.hotspots(report, room.rows, is_detailed=False))
    return [*blocks, Paragraph("More: --full, or --format html -o report.html", "faint")]


def unknowns(report: Report) -> tuple[str, ...]:
    """A line for each reason, with the fields that it leaves unknown."""
    of_kernels = {f"kernels.{name}": why for name, why in report.kernels.unknown.items()} if report.kernels else {}
    by_reason: dict[str, list[str]] = {}
    for path, reason in (report.unknown | of_kernels).items():
        by_reason.setdefault(reason, []).append(path)
    return tuple(
        words.sentence(f"{units.clip(', '.join(paths), 120)}: {reason}")
        for reason, paths in list(by_reason.items())[:FULL_ROWS]
    )


def full(report: Report, jaeger: str | None = None) -> list[Block]:
    return [
        *header(report),
        *(words.advice(number, finding, jaeger) for number, finding in enumerate(report.findings, 1)),
        tables.phases(report, FULL_ROWS),
        tables.critical_phases(report, FULL_ROWS),
        tables.critical_ranks(report, ROOMS[0].ranks),
        Paragraph(words.what_if(report)),
        tables.ranks(report, FULL_ROWS),
        tables.collectives(report, FULL_ROWS),
        tables.bandwidth(report, FULL_ROWS),
        tables.pairs(report, FULL_ROWS),
        tables.trends(report, FULL_ROWS),
        tables.hotspots(report, FULL_KERNEL_ROWS if report.kernels else FULL_ROWS),
        tables.gpu_time(report, FULL_ROWS),
        tables.gpu_scores(report, FULL_ROWS),
        *(() if report.kernels is None else kernel_tables.everything(report.kernels, FULL_KERNEL_ROWS)),
        tables.usage(report),
        tables.settings(report, FULL_ROWS),
        Paragraph(tuple(f"Unknown: {line}" for line in unknowns(report)), "faint"),
    ]
