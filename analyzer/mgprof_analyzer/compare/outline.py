"""A Comparison as blocks."""

from __future__ import annotations

from collections.abc import Callable

from mgprof_analyzer.compare.comparison import Change, Comparison, Side
from mgprof_analyzer.reports import words
from mgprof_analyzer.reports.blocks import Block, Paragraph, Table, tabulate
from mgprof_analyzer.units import number, ratio, seconds, share, signed

ROWS = 6


def blocks(comparison: Comparison) -> list[Block]:
    per = "per step" if comparison.work_ratio == 1 else "for the samples of one step before"
    return [
        Paragraph(_verdict(comparison), "strong"),
        Paragraph(_interval(comparison)),
        _sides(comparison),
        _changes(f"Phases, {per}", "Phase", comparison.phases),
        _collectives(f"Collectives, {per}", comparison),
        _changes(f"Kernels, {per}", "Kernel", comparison.kernels),
        _findings(comparison),
    ]


def _verdict(comparison: Comparison) -> str:
    times = f"{seconds(comparison.before.mean_s)} → {seconds(comparison.after.mean_s / comparison.work_ratio)} "
    times += "per step" if comparison.work_ratio == 1 else "for as many samples"
    if comparison.outcome == "unclear":
        return f"No change beyond the noise: {times}." if comparison.interval else f"Too few steps to be sure: {times}."
    is_faster = comparison.outcome == "faster"
    head = (
        f"{ratio(comparison.throughput_speedup)} as fast" if is_faster else f"{share(comparison.slowdown_share)} slower"
    )
    sentences = [f"{head}: {times}."]
    if comparison.phases:
        name, change = (min if is_faster else max)(comparison.phases.items(), key=lambda item: item[1].change_s)
        by = f"{seconds(abs(change.change_s))} {'less' if is_faster else 'more'}"
        sentences.append(f"Above all, {words.sentence(name, 40)} takes {by}.")
    causes = comparison.findings.went if is_faster else comparison.findings.came
    if causes and causes[0].severity != "info":
        sentences.append(f"{'Gone' if is_faster else 'New'}: {words.finding_name(causes[0])}.")
    return " ".join(sentences)


def _interval(comparison: Comparison) -> str:
    speedup = f"Speed-up {ratio(comparison.throughput_speedup)}"
    if comparison.work_ratio != 1:
        speedup += f" by throughput, since a step now holds {ratio(comparison.work_ratio)} the samples"
    if comparison.throughput_interval is None:
        return f"{speedup}. A confidence interval needs two steps in each run."
    low, high = map(ratio, comparison.throughput_interval)
    return f"{speedup}; from {low} to {high} with {share(comparison.confidence)} confidence."


def _sides(comparison: Comparison) -> Table:
    def column(cell: Callable[[Side], str | None]) -> Callable[[tuple[str, Side]], str | None]:
        return lambda row: cell(row[1])

    return tabulate(
        "",
        (("Before", comparison.before), ("After", comparison.after)),
        {
            "Run": lambda row: row[0],
            "Mean step": column(lambda side: seconds(side.mean_s)),
            "p50": column(lambda side: seconds(side.p50_s)),
            "p99": column(lambda side: seconds(side.p99_s)),
            "Samples/s": column(lambda side: number(side.samples_per_s)),
            "Tokens/s": column(lambda side: number(side.tokens_per_s)),
            "Steps": column(lambda side: number(side.measured_steps)),
            "Ranks": column(lambda side: number(side.ranks)),
        },
    )


def _changes(title: str, header: str, changes: dict[str, Change]) -> Table:
    return tabulate(
        title,
        changes.items(),
        {
            header: lambda row: words.kernel(row[0]),
            "Before": lambda row: seconds(row[1].before_s or 0),
            "After": lambda row: seconds(row[1].after_s or 0),
            "Change": lambda row: signed(seconds(row[1].change_s)),
        },
        limit=ROWS,
    )


def _collectives(title: str, comparison: Comparison) -> Table:
    def both(change: Change) -> str:
        return f"{seconds(change.before_s or 0)} → {seconds(change.after_s or 0)}"

    return tabulate(
        title,
        comparison.collectives,
        {
            "Operation": lambda row: row.op,
            "Wait": lambda row: both(row.wait),
            "Transfer": lambda row: both(row.transfer),
            "Change": lambda row: signed(seconds(row.wait.change_s + row.transfer.change_s)),
            "Ranks": lambda row: number(row.group_size),
        },
        limit=ROWS,
    )


def _findings(comparison: Comparison) -> Table:
    found = comparison.findings
    fates = {"came": found.came, "went": found.went, "stayed": found.stayed}
    return tabulate(
        "Findings",
        [(fate, finding) for fate, findings in fates.items() for finding in findings],
        {
            "Change": lambda row: row[0],
            "Finding": lambda row: words.finding_name(row[1]),
            "Severity": lambda row: row[1].severity,
            "Costs": lambda row: share(row[1].lost_share),
        },
        text_columns=3,
        limit=2 * ROWS,
    )
