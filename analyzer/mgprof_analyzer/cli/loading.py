"""The store behind the commands that hand out rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mgprof_analyzer import readers, selection
from mgprof_analyzer.cli import options, terminal
from mgprof_analyzer.store import Store, open_store
from mgprof_analyzer.units import plural


@contextmanager
def loaded(
    paths: Sequence[Path], run: str | None, steps: options.StepRange, *, one_run: bool
) -> Iterator[tuple[Store, readers.Intake]]:
    """Without `run`, `one_run` keeps the run that an analysis would take."""
    with open_store() as store:
        with terminal.progress_bar() as progress:
            intake = readers.load(paths, store, progress)
        notes = list(intake.notes)
        if intake.skipped_lines:
            notes.append(f"Skipped {plural(intake.skipped_lines, 'unreadable line')}, first {intake.first_skipped}.")
        if intake.set_aside:
            notes.append(f"Set aside {plural(intake.set_aside, 'span')} with absurd values.")
        if one_run or run is not None:
            notes += selection.keep_run(store, run)
        selection.keep_steps(store, *steps)
        for note in notes:
            terminal.note(note)
        yield store, intake
