"""`mgprof export`."""

from __future__ import annotations

from pathlib import Path

import click

from mgprof_analyzer.cli import border, options, terminal
from mgprof_analyzer.errors import InputError
from mgprof_analyzer.units import plural, printable

ENDINGS = {"perfetto": ".perfetto.json", "parquet": ".parquet", "otlp": ".otlp.jsonl"}


@click.command(
    cls=border.Command,
    epilog=border.example(
        "mgprof export traces.jsonl --to perfetto --steps 10:20 -o timeline.json",
        "mgprof export traces.jsonl --to parquet -o run.parquet",
        "mgprof export traces.jsonl --to otlp -o http://localhost:4318",
    ),
)
@options.paths
@click.option("--to", "form", type=click.Choice(list(ENDINGS)), required=True, help="The format to write.")
@click.option(
    "-o",
    "--output",
    "target",
    metavar="FILE_OR_URL",
    help="A file, - for standard output, or for otlp a receiver: http(s)://HOST:4318 or grpc://HOST:4317. "
    "Default: a new file in the working folder, named after the input.",
)
@click.option("--run", metavar="ID", help="The run to take. Default: all, but for perfetto the last one with steps.")
@options.steps
def export(paths: tuple[Path, ...], form: str, target: str | None, run: str | None, steps: options.StepRange) -> None:
    """Convert a trace for Perfetto, to Parquet, or for Jaeger.

    \b
    perfetto  all ranks on one timeline, for https://ui.perfetto.dev
    parquet   a small archive that every mgprof command reads
    otlp      OTLP/JSON lines, or a replay into Jaeger or a Collector
    """
    from mgprof_analyzer.cli.loading import loaded

    target = target or _default_name(paths[0], form)
    is_url = "://" in target
    if is_url and form != "otlp":
        raise InputError(f"only --to otlp can send to an address; give {form} a file name")
    if target == "-" and form == "parquet":
        raise InputError("Parquet cannot go to standard output; give -o a file name")
    file = None if is_url or target == "-" else Path(target)
    terminal.check_output(file, paths)
    with loaded(paths, run, steps, one_run=form == "perfetto") as (store, intake), terminal.progress_bar() as progress:
        if form == "perfetto":
            from mgprof_analyzer.exports import perfetto

            terminal.write_parts(perfetto.parts(store, progress), file)
            done = f"Wrote {target}. Open it at https://ui.perfetto.dev."
        elif form == "parquet":
            from mgprof_analyzer.exports import parquet

            parquet.write(store, Path(target), intake)
            done = f"Wrote {target}."
        else:
            from mgprof_analyzer.exports import otlp

            spans = plural(otlp.write(store, target, progress), "span")
            done = f"Sent {spans}." if is_url else f"Wrote {spans} to {target}."
    if target != "-":
        click.echo(printable(done), err=True)


def _default_name(path: Path, form: str) -> str:
    stem = "" if path == Path("-") else path.resolve().name.partition(".")[0]
    name = (stem or "traces") + ENDINGS[form]
    if Path(name).exists():
        raise InputError(f"{name} exists; name the output with -o")
    return name
