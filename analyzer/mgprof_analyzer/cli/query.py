"""`mgprof query`."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from mgprof_analyzer.cli import border, options, terminal
from mgprof_analyzer.units import printable


@click.command(
    cls=border.Command,
    epilog=border.example(
        'mgprof query traces.jsonl "SELECT rank, avg(duration_s) FROM steps GROUP BY rank ORDER BY rank"',
        'mgprof query traces.jsonl "SELECT * FROM collectives WHERE wait_s > 0.01" -o waits.csv',
        'mgprof query traces.jsonl "DESCRIBE spans"',
    ),
)
@options.paths
@click.argument("sql")
@options.output_format("table", "csv", "json")
@options.output
@options.selection
@click.option("--all-runs", is_flag=True, help="Keep every run of the input. The column `run` tells them apart.")
def query(
    paths: tuple[Path, ...],
    sql: str,
    output_format: str,
    output: Path | None,
    run: str | None,
    steps: options.StepRange,
    all_runs: bool,
) -> None:
    """Run SQL over a trace.

    The dialect is DuckDB's. The tables are spans, steps, collectives, sites, metrics and resources, and for
    torch.profiler traces gpu_events, operators and kernel_counters. The SQL can neither read nor write files.
    """
    from mgprof_analyzer.cli.loading import loaded
    from mgprof_analyzer.query import TABLE_ROWS, Result

    if all_runs and run is not None:
        raise click.UsageError("give --run or --all-runs, not both")
    terminal.check_output(output, paths)
    with loaded(paths, run, steps, one_run=not all_runs) as (store, _):
        result = Result(store, sql)
        if output_format == "json":
            terminal.write_parts(result.json(), output)
        elif output_format == "csv":
            parts = result.csv()
            if output is None and sys.stdout.isatty():
                parts = ("\n".join(map(printable, part.split("\n"))) for part in parts)
            terminal.write_parts(parts, output)
        else:
            table, has_more = result.table()
            terminal.write(table, output)
            if has_more:
                terminal.note(f"These are the first {TABLE_ROWS:,} rows; --format csv and json give all.")
