"""`mgprof tune`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from mgprof_analyzer.cli import border, options, terminal
from mgprof_analyzer.cli.amounts import Amount
from mgprof_analyzer.units import printable

if TYPE_CHECKING:
    from mgprof_analyzer.tuning.results import Metric


@click.command(
    cls=border.Command,
    context_settings={"allow_interspersed_args": False},
    epilog=border.example(
        "mgprof tune --param W=0,2,4,8 --param B=32,64 -- python train.py --workers {W} --batch {B}",
        "mgprof tune --param OMP_NUM_THREADS=1:8 -- torchrun --nproc-per-node 2 train.py",
    ),
)
@click.option(
    "--param",
    "specs",
    metavar="NAME=VALUES",
    multiple=True,
    required=True,
    help="Choices A,B,C or a range FIRST:LAST[:STEP|:log]. The first value is the baseline. May be repeated.",
)
@click.option(
    "--trials",
    type=click.IntRange(1, 1000),
    help="Settings to try, with those in the history. Default: a third of all, from 8 to 30.",
)
@click.option(
    "--metric",
    type=click.Choice(["samples", "tokens", "steps"]),
    help="What to maximise per second. Default: the first of these that the trace counts.",
)
@click.option(
    "--history",
    type=click.Path(path_type=Path, dir_okay=False),
    default="mgprof-tune.sqlite",
    show_default=True,
    help="Where finished trials are kept.",
)
@click.option("--fresh", is_flag=True, help="Start again instead of resuming.")
@click.option(
    "--timeout",
    type=Amount(1, 1e6),
    default=300,
    metavar="S",
    help="Fail a trial after so many seconds without a step. Default: 300.",
)
@click.option("--warmup-steps", type=click.IntRange(1), default=5, help="Steps that never count. Default: 5.")
@click.option("--reruns", type=click.IntRange(1, 100), default=1, help="Of the best and the baseline. Default: 1.")
@options.output_format("text", "json")
@options.output
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def tune(
    specs: tuple[str, ...],
    trials: int | None,
    metric: Metric | None,
    history: Path,
    fresh: bool,
    timeout: float,
    warmup_steps: int,
    reruns: int,
    output_format: str,
    output: Path | None,
    command: tuple[str, ...],
) -> None:
    """Search for the settings that train fastest.

    Runs COMMAND many times, without a shell, and ends each run once its step time is known. {NAME} in COMMAND stands
    for a parameter's value; a parameter that COMMAND does not name is set as an environment variable.
    """
    from mgprof_analyzer.reports import json
    from mgprof_analyzer.tuning import search
    from mgprof_analyzer.tuning.outline import outline
    from mgprof_analyzer.tuning.space import Space

    space = Space.parse(specs, command)
    terminal.check_output(output, [history])
    if output and output.resolve() == history.resolve():
        raise click.UsageError("-o and --history name the same file")
    if space.variables:
        terminal.note(f"set as environment variables: {', '.join(space.variables)}")
    limits = search.Limits(trials, reruns, timeout, warmup_steps)
    tuning = search.tune(space, limits, metric, history, fresh, lambda text: click.echo(printable(text), err=True))
    if output_format == "json":
        terminal.write(json.render(tuning), output)
    else:
        from mgprof_analyzer.reports import text

        table = text.draw(outline(tuning), terminal.console(output))
        terminal.write(f"{table}\n{printable(tuning.best.command)}\n", output)
