"""`mgprof compare`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mgprof_analyzer import units
from mgprof_analyzer.cli import border, options, terminal
from mgprof_analyzer.errors import InputError

if TYPE_CHECKING:
    from mgprof_analyzer.compare.comparison import Comparison
    from mgprof_analyzer.model.report import Report


@click.command(
    cls=border.Command,
    epilog=border.example(
        "mgprof compare before.jsonl after.jsonl",
        "mgprof compare before.jsonl after.jsonl --max-slowdown 5 --format markdown",
    ),
)
@click.argument("before", type=options.TRACE)
@click.argument("after", type=options.TRACE)
@click.option(
    "--max-slowdown",
    metavar="PERCENT",
    type=click.FloatRange(min=0),
    callback=options.finite,
    help="Exit with status 1 if the job is slower by more than this, and noise does not explain it.",
)
@options.output_format("text", "json", "markdown")
@options.output
@click.option("--before-run", metavar="ID", help="The run to take from BEFORE. Default: the last one with steps.")
@click.option("--after-run", metavar="ID", help="Likewise, from AFTER.")
@options.steps
def compare(
    before: Path,
    after: Path,
    max_slowdown: float | None,
    output_format: str,
    output: Path | None,
    before_run: str | None,
    after_run: str | None,
    steps: options.StepRange,
) -> None:
    """Say how much faster one run is than another, and why.

    BEFORE and AFTER are trace files or folders, in any of the formats that `mgprof analyze` reads.
    """
    from mgprof_analyzer.cli import beside

    if before == after == Path("-"):
        raise InputError("only one of the two traces can come from standard input")
    terminal.check_output(output, [before, after])
    with beside.analysis(before, before_run, steps) as report_before:
        from mgprof_analyzer import pipeline
        from mgprof_analyzer.compare import comparison, outline
        from mgprof_analyzer.model.options import Options
        from mgprof_analyzer.reports import json, markdown

        with terminal.progress_bar() as progress:
            asked = Options(run=after_run, first_step=steps[0], end_step=steps[1])
            report_after = pipeline.analyze([after], asked, progress)
        result = comparison.compare(_comparable(before, report_before()), _comparable(after, report_after))
    if output_format == "json":
        terminal.write(json.render(result), output)
    elif output_format == "markdown":
        terminal.write(markdown.draw(outline.blocks(result)), output)
    else:
        terminal.show(outline.blocks(result), output)
    if max_slowdown is not None and result.slowdown_share > max_slowdown / 100:
        _judge_slowdown(result, max_slowdown)


def _comparable(path: Path, report: Report) -> Report:
    for note in report.notes:
        terminal.note(f"{path}: {note}")
    if not report.step.mean_s:
        raise InputError(f"{path} has no whole training step to compare")
    return report


def _judge_slowdown(result: Comparison, limit: float) -> None:
    slower = f"the job is {units.share(result.slowdown_share)} slower"
    if result.interval is None:
        raise InputError(f"{slower}, but one step cannot tell that from noise; record more steps")
    if result.outcome == "slower":
        click.echo(f"Failed --max-slowdown {limit:g}: {slower}", err=True)
        sys.exit(border.GATE_FAILED)
    terminal.note(f"{slower}, which the noise of these runs can explain; record more steps to be sure")
