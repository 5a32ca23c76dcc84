"""A plan as paragraphs and tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from mgprof_analyzer import units
from mgprof_analyzer.planning.results import Layout, Limits, Plan, Scale, WhatIf
from mgprof_analyzer.reports.blocks import Block, Paragraph, Table, present, tabulate

MOST_HYBRIDS = 5
MOST_RANKS = 16
WORTH_SHOWING = 1.02
_FOR_OTHER_JOBS = ("balance", "split", "what_if.accumulation", "what_if.bucket_mb")  # no option supplies these
_CHANGES = {
    "bucket_mb": "Buckets of {:g} MiB",
    "accumulation": "{:g} passes for each exchange of gradients",
    "compression": "Gradients compressed {:g}×",
    "link_speedup": "Links {:g}× as fast",
}


def outline(plan: Plan) -> list[Block]:
    ranks = units.plural(plan.prediction.world_size, "rank")
    return present(
        [
            Paragraph(plan.verdict, "strong"),
            Paragraph(tuple(_limits(plan.limits))),
            _scaling("Each rank keeps its batch (* extrapolated)", plan.scaling),
            _scaling("The global batch stays", plan.fixed_batch_scaling),
            _layouts(f"Layouts on {ranks}, best first", plan.layouts),
            _changes(f"Changes on {ranks}", plan.what_if),
            *_rebalancing(plan),
            Paragraph(("Assumptions", *(f"- {text}" for text in plan.assumptions)), "faint"),
            Paragraph(
                tuple(f"Unknown, {name}: {why}" for name, why in plan.unknown.items() if name not in _FOR_OTHER_JOBS),
                "faint",
            ),
        ]
    )


def _limits(limits: Limits) -> Iterator[str]:
    if limits.serial_share is not None:
        yield f"{units.share(limits.serial_share)} of the recorded step would remain with no samples to process."
    for size, when in (
        (limits.worthwhile_world_size, "Where each rank keeps its batch"),
        (limits.worthwhile_fixed_batch_world_size, "Where the global batch stays"),
    ):
        if size:
            yield f"{when}, more ranks stop paying at {size:,}: twice as many give under 1.5×."
    if limits.input_world_size:
        yield f"The input pipeline is the limit from {units.plural(limits.input_world_size, 'rank')}."
    if limits.ranks_per_host:
        yield f"At the recorded load, a host's CPUs can serve about {units.plural(limits.ranks_per_host, 'rank')}."


def _scaling(title: str, rows: Sequence[Scale]) -> Table:
    return tabulate(
        title,
        rows,
        {
            "Ranks": lambda row: f"{row.world_size:,}{' *' if row.extrapolated else ''}",
            "Step": lambda row: units.seconds(row.step_s),
            "Samples/s": lambda row: units.number(row.samples_per_s),
            "Speed-up": lambda row: units.ratio(row.speedup),
            "Efficiency": lambda row: units.share(row.efficiency),
            "Tokens/s": lambda row: units.number(row.tokens_per_s),
        },
    )


def _layouts(title: str, layouts: Sequence[Layout]) -> Table:
    hybrids = [layout for layout in layouts if layout.kind == "hybrid"]
    shown = [
        layout for layout in layouts if (layout.step_s or layout.state_bytes) and layout not in hybrids[MOST_HYBRIDS:]
    ]
    table = tabulate(
        title,
        shown,
        {
            "Layout": lambda row: row.name + (" *" if row.extrapolated else ""),
            "Step": lambda row: units.seconds(row.step_s),
            "Speed-up": lambda row: units.ratio(row.speedup),
            "Memory": lambda row: units.size(row.memory_bytes) or units.labelled("> {}", units.size(row.state_bytes)),
            "Traffic": lambda row: units.size(row.traffic_bytes),
            "Ruled out": lambda row: row.ruled_out and ("memory" if row.fits is False else "too few layers"),
        },
        text_columns=("Layout", "Ruled out"),
    )
    return table._replace(omitted=len(layouts) - len(shown))


def _changes(title: str, rows: Sequence[WhatIf]) -> Table:
    return tabulate(
        title,
        rows,
        {
            "Change": lambda row: _CHANGES[row.change].format(row.value),
            "Step": lambda row: units.seconds(row.step_s),
            "Speed-up": lambda row: units.ratio(row.speedup),
        },
    )


def _rebalancing(plan: Plan) -> Iterator[Block]:
    if (balance := plan.balance) and balance.speedup >= WORTH_SHOWING:
        yield tabulate(
            f"Batches for unequal ranks: {units.seconds(balance.step_s)} a step, {units.ratio(balance.speedup)}",
            balance.ranks if len(balance.ranks) <= MOST_RANKS else sorted(balance.ranks, key=lambda row: row.fraction),
            {
                "Rank": lambda row: str(row.rank),
                "Fraction": lambda row: f"{row.fraction:.1%}",
                "Samples": lambda row: units.number(row.samples),
                "Recorded": lambda row: units.number(row.recorded_samples and round(row.recorded_samples)),
            },
            limit=MOST_RANKS,
        )
    elif balance:
        yield Paragraph("Unequal batches would gain nothing.")
    if (split := plan.split) and split.speedup < WORTH_SHOWING:
        yield Paragraph("Another split of the pipeline's stages would gain nothing.")
    elif split:
        yield tabulate(
            f"A better split of the stages: {units.seconds(split.step_s)} a step, {units.ratio(split.speedup)}",
            split.stages,
            {
                "Stage": lambda row: f"{row.stage} ({units.ranks(row.ranks, 2)})",
                "Compute": lambda row: units.seconds(row.compute_s),
                "Planned": lambda row: units.seconds(row.planned_compute_s),
                "Layers": lambda row: units.number(row.layers),
            },
        )
    if batch := plan.largest_batch:
        yield Paragraph(
            f"The largest batch that fits is {batch.samples:,} for each pass on a rank (recorded: "
            f"{batch.recorded_samples:,.0f}), in {units.size(batch.memory_bytes)}"
            + (f", for {units.ratio(batch.speedup)} the throughput." if batch.speedup else ".")
        )
