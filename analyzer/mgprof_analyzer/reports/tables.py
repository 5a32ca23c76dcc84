"""The parts of a Report that are tables. Text, markdown and HTML all draw these."""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import asdict

from mgprof_analyzer import units
from mgprof_analyzer.model.report import Rank, Report
from mgprof_analyzer.reports import words
from mgprof_analyzer.reports.blocks import Meter, Table, tabulate
from mgprof_analyzer.units import number, rate, seconds, share, size
from otel_mgprof import schema

UNCOVERED = "(no span)"
LEAST_PHASE_SHARE = 0.0005  # a shortened table leaves out what would read 0.0%
PHASES_BY_RANK = 4


def figures(title: str, values: dict[str, float | str | bool | None]) -> Table:
    known = [figure for name, value in values.items() if (figure := units.figure(name, value))[1] is not None]
    return tabulate(title, known, {"Figure": lambda row: row[0], "Value": lambda row: row[1]}, text_columns=2)


def _shares(title: str, header: str, shares: dict[str, float], limit: int | None) -> Table:
    return tabulate(
        title,
        sorted(shares.items(), key=lambda row: -row[1]),
        {header: lambda row: row[0], "Share": lambda row: share(row[1]), "": lambda row: Meter(row[1])},
        limit=limit,
    )


def phases(report: Report, limit: int | None = None) -> Table:
    step_s = report.step.mean_s
    own = {**report.step.phases, UNCOVERED: report.step.uncovered_s or 0.0}
    rows = [(name, time, time / step_s) for name, time in own.items() if time and step_s]
    return tabulate(
        "Where the step goes",
        sorted((row for row in rows if limit is None or row[2] >= LEAST_PHASE_SHARE), key=lambda row: -row[1]),
        {
            "Phase": lambda row: row[0],
            "Per step": lambda row: seconds(row[1]),
            "Share": lambda row: share(row[2]),
            "": lambda row: Meter(row[2]),
        },
        limit=limit,
    )


def _telling_ranks(report: Report, limit: int | None) -> list[tuple[str, Rank]]:
    """All ranks. If only `limit` are shown: the blamed and the busiest, then the least busy one to compare with."""
    if limit is None or len(report.ranks) <= limit:
        return sorted(report.ranks.items(), key=lambda row: int(row[0]))
    blamed = {str(rank) for finding in report.findings if finding.severity != "info" for rank in finding.ranks}
    ordered = sorted(report.ranks.items(), key=lambda row: (row[0] not in blamed, -(row[1].busy_s or 0), int(row[0])))
    ordered.insert(limit - 1, ordered.pop())
    return ordered


def ranks(report: Report, limit: int | None = None) -> Table:
    def phase(name: str) -> Callable[[tuple[str, Rank]], str | None]:
        return lambda row: seconds(row[1].phases.get(name))

    waiting = (*schema.WAITS, *schema.COLLECTIVES)
    blamed = [finding.phase for finding in report.findings if finding.ranks and finding.phase in report.step.phases]
    working = [name for name in dict.fromkeys((*blamed, *report.step.phases)) if name and name not in waiting]
    has_hosts = len({rank.host for rank in report.ranks.values()}) > 1
    has_peers = len(report.ranks) > 1
    is_cut = limit is not None and len(report.ranks) > limit
    return tabulate(
        "Ranks: the busiest, and the least busy" if is_cut else "Ranks",
        _telling_ranks(report, limit) if report.run.steps else (),
        {
            "Rank": lambda row: row[0],
            "Host": lambda row: row[1].host if has_hosts else None,
            "Step": lambda row: seconds(row[1].measured_step_s),
            "Busy": lambda row: seconds(row[1].busy_s),
            "Blocked": lambda row: seconds(row[1].blocked_s),
            "Slowest": lambda row: share(row[1].late_share) if has_peers else None,
            **{units.clip(name, 16): phase(name) for name in working[:PHASES_BY_RANK]},
        },
        text_columns=2,
        limit=limit,
    )


def gpu_time(report: Report, limit: int | None = None) -> Table:
    return tabulate(
        "GPU time, over the whole trace",
        [(name, rank.gpu) for name, rank in _telling_ranks(report, limit) if rank.gpu.kernels],
        {
            "Rank": lambda row: row[0],
            "Span": lambda row: seconds(row[1].span_s),
            "Compute": lambda row: seconds(row[1].compute_s),
            "Communication": lambda row: seconds(row[1].comm_s),
            "Idle": lambda row: seconds(row[1].idle_s),
            "Overlap": lambda row: share(row[1].overlap_share),
            "Kernels": lambda row: number(row[1].kernels),
        },
        limit=limit,
    )


def collectives(report: Report, limit: int | None = None) -> Table:
    """With members missing, the wait is a lower bound and the transfer an upper one."""
    steps = report.run.measured_steps
    divisor = steps or 1
    costliest = sorted(report.collectives, key=lambda row: -(row.wait_s + row.transfer_s))
    if limit is not None and len(costliest) > limit:  # one of each operation first, as its groups are much alike
        leading = {row.op: row for row in reversed(costliest)}
        costliest.sort(key=lambda row: row is not leading[row.op])
    return tabulate(
        "Collectives, per step" if steps else "Collectives",
        costliest,
        {
            "Operation": lambda row: row.op,
            "Group": lambda row: row.group,
            "Wait": lambda row: units.labelled("≥ {}" if row.is_bound else "{}", seconds(row.wait_s / divisor)),
            "Transfer": lambda row: units.labelled("≤ {}" if row.is_bound else "{}", seconds(row.transfer_s / divisor)),
            "Exposed": lambda row: seconds(row.exposed_s / divisor),
            "Calls": lambda row: number(row.count / divisor if row.count % divisor else row.count // divisor),
            "Bytes": lambda row: size(row.bytes and row.bytes / divisor),
            "Bus bandwidth": lambda row: rate(row.busbw_bytes_per_s),
            "Of link": lambda row: share(row.link_share),
        },
        text_columns=2,
        limit=limit,
    )


def hotspots(report: Report, limit: int | None = None, *, is_detailed: bool = True) -> Table:
    return tabulate(
        "Hotspots" if report.run.steps else "Time by name",
        report.hotspots,
        {
            "Name": lambda row: words.kernel(row.name),
            "Total": lambda row: seconds(row.total_s),
            "Share": lambda row: share(row.share),
            "Count": lambda row: number(row.count),
            "If halved": lambda row: units.ratio(row.speedup_if_halved),
            "Kind": lambda row: row.kind.replace("_", " ") if row.kind != "span" else None,
            "Where": lambda row: words.file_and_line(row.location or row.module) if is_detailed else None,
            "Memory": lambda row: size(row.memory_bytes) if is_detailed else None,
        },
        text_columns=("Name", "Kind", "Where"),
        limit=limit,
    )


def trends(report: Report, limit: int | None = None) -> Table:
    telling = [trend for trend in report.trends if trend.direction != "flat" or trend.rank is None]
    return tabulate(
        "Trends",
        sorted(telling, key=lambda row: row.direction == "flat"),
        {
            "Metric": words.trend_subject,
            "Direction": lambda row: row.direction + (", suddenly" if row.is_sudden else ""),
            "Change": lambda row: "within noise" if row.direction == "flat" else units.signed(share(row.change_share)),
            "Since step": lambda row: None if row.since_step is None else str(row.since_step),
        },
        text_columns=2,
        limit=limit,
    )


def critical_phases(report: Report, limit: int | None = None) -> Table:
    named = {UNCOVERED if name == schema.STEP else name: part for name, part in report.critical_path.phases.items()}
    return _shares("Critical path, by phase", "Phase", named, limit)


def critical_ranks(report: Report, limit: int | None = None) -> Table:
    return _shares("Critical path, by rank", "Rank", report.critical_path.ranks if len(report.ranks) > 1 else {}, limit)


def bandwidth(report: Report, limit: int | None = None) -> Table:
    return tabulate(
        "Bandwidth, by message size",
        report.bandwidth,
        {
            "Operation": lambda row: row.op,
            "Group": lambda row: row.group,
            "Message": lambda row: size(row.bytes),
            "Transfer": lambda row: seconds(row.transfer_s),
            "Bus bandwidth": lambda row: rate(row.busbw_bytes_per_s),
            "Of link": lambda row: share(row.link_share),
            "Count": lambda row: number(row.count),
            "Ranks": lambda row: number(row.group_size),
        },
        text_columns=2,
        limit=limit,
    )


def pairs(report: Report, limit: int | None = None) -> Table:
    return tabulate(
        "Send and receive, by pair",
        sorted(report.pairs, key=lambda row: -(row.wait_s + row.transfer_s)),
        {
            "Pair": lambda row: f"{row.sender} → {row.receiver}",
            "Wait": lambda row: seconds(row.wait_s),
            "Transfer": lambda row: seconds(row.transfer_s),
            "Count": lambda row: number(row.count),
            "Bytes": lambda row: size(row.bytes),
            "Bandwidth": lambda row: rate(row.bytes_per_s),
        },
        limit=limit,
    )


def gpu_scores(report: Report, limit: int | None = None) -> Table:
    known = [(rank, gpu) for rank, gpu in report.scores.per_gpu.items() if gpu.score is not None]
    return tabulate(
        "Scores by GPU, lowest first",
        sorted(known, key=lambda row: row[1].score or 0),
        {
            "Rank": lambda row: row[0],
            "Score": lambda row: units.score(row[1].score),
            "Compute": lambda row: units.score(row[1].compute),
            "Memory": lambda row: units.score(row[1].memory),
            "Thermal": lambda row: units.score(row[1].thermal),
        },
        limit=limit,
    )


def usage(report: Report) -> Table:
    return figures("Use of the machines", asdict(report.usage))


def settings(report: Report, limit: int | None = None) -> Table:
    return tabulate(
        "Settings of the run",
        report.run.settings.items(),
        {"Setting": lambda row: row[0].removeprefix("mgprof."), "Value": lambda row: str(row[1])},
        text_columns=2,
        limit=limit,
    )
