"""A search's result as paragraphs and tables."""

from __future__ import annotations

from mgprof_analyzer import units
from mgprof_analyzer.reports.blocks import Block, Paragraph, present, tabulate
from mgprof_analyzer.tuning.results import Tuning
from mgprof_analyzer.tuning.space import describe


def outline(tuning: Tuning) -> list[Block]:
    """All but the command, which must not be wrapped."""
    trials = sorted(tuning.trials, key=lambda trial: -(trial.throughput(tuning.metric) or 0))
    table = tabulate(
        f"{units.plural(len(trials), 'trial')} of {units.plural(tuning.settings, 'setting')}, and the reruns",
        [*trials, *tuning.reruns],
        {
            "Setting": lambda trial: describe(trial.params),
            f"{tuning.metric.capitalize()}/s": lambda trial: units.number(trial.throughput(tuning.metric)),
            "Failure": lambda trial: None if trial.status == "ok" else trial.status.replace("_", " "),
            "Step": lambda trial: units.seconds(trial.step_s),
            "Error": lambda trial: units.share(trial.error_share),
            "Chosen as": lambda trial: trial.source,
        },
        text_columns=("Setting", "Failure", "Chosen as"),
    )
    return present([table, Paragraph(tuning.verdict, "strong")])
