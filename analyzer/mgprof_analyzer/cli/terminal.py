"""Results to standard output or a file; notes and progress to standard error."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mgprof_analyzer.errors import InputError
from mgprof_analyzer.units import printable

if TYPE_CHECKING:
    from collections.abc import Callable

    from rich.console import Console

    from mgprof_analyzer.model.options import Progress
    from mgprof_analyzer.reports.blocks import Block

PATIENCE_S = 0.5  # work that ends sooner shows no progress bar


def note(text: str) -> None:
    click.echo(f"Note: {printable(text)}", err=True)


def check_output(output: Path | None, inputs: Sequence[Path]) -> None:
    """Refuse, before the work starts, an output that cannot be written or would destroy an input."""
    if output is None:
        return
    if not os.path.isdir(output.parent):
        raise InputError(f"cannot write {output}: there is no folder {output.parent}")
    if os.path.isdir(output):
        raise InputError(f"cannot write {output}: it is a folder")
    if os.path.isfile(output) and any(map(output.samefile, _files_behind(inputs))):
        raise InputError(f"{output} is one of the inputs; give -o another name")


def _files_behind(inputs: Sequence[Path]) -> list[Path]:
    """With companions, the traces in folders, and the file that standard input comes from."""
    from mgprof_analyzer.readers import find_pieces

    stored = [path for path in inputs if os.path.isfile(path) or os.path.isdir(path)]
    pieces, _ = find_pieces(stored, Path())  # only pipes need the scratch folder
    redirected = [Path("/dev/stdin")] if Path("-") in inputs and os.path.isfile("/dev/stdin") else []
    return [piece.path for piece in pieces] + redirected


def write(text: str, output: Path | None = None) -> None:
    write_parts([text], output)


def write_parts(parts: Iterable[str], output: Path | None = None) -> None:
    """Write UTF-8, whatever the locale. A failure before the first part leaves an existing file as it was."""
    encoded = (part.encode(errors="replace") for part in parts)
    first = next(encoded, b"")
    try:
        with click.open_file(output or "-", "wb") as file:
            file.writelines(chain([first], encoded))
            file.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write {output or 'the output'}: {error.strerror}") from None


def console(output: Path | None = None) -> Console:
    """The width and colours that suit where the text goes."""
    from mgprof_analyzer.reports import text

    return text.console(is_terminal=output is None and sys.stdout.isatty())


def show(blocks: Sequence[Block], output: Path | None = None) -> None:
    from mgprof_analyzer.reports import text

    write(text.draw(blocks, console(output)), output)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar that appears on a terminal once the work turns out to be long, and leaves nothing behind."""
    started = time.monotonic()
    with ExitStack() as stack:

        @cache
        def start() -> Callable[[str, float], None]:
            from rich import progress
            from rich.console import Console

            bar = progress.Progress(
                progress.SpinnerColumn(),
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            task = stack.enter_context(bar).add_task("", total=1.0)
            return lambda stage, share: bar.update(task, description=printable(stage), completed=share)

        def report(stage: str, share: float) -> None:
            if sys.stderr.isatty() and time.monotonic() - started > PATIENCE_S:
                start()(stage, share)

        yield report
