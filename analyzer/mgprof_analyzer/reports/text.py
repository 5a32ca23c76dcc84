"""Blocks drawn for a terminal, and the Report on one screen."""

from __future__ import annotations

import io
import os
import shutil
from collections.abc import Iterable, Iterator

from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table as Grid
from rich.text import Text

from mgprof_analyzer import units
from mgprof_analyzer.model.report import Report
from mgprof_analyzer.reports import outline
from mgprof_analyzer.reports.blocks import Advice, Block, Cell, Meter, Paragraph, Table, present

WIDEST = 100
SCREEN_LINES = 48
METER_WIDTH = 20
SHORTEST_TEXT = 14  # a column of names is cut down to this before any column is dropped
GAP = 2

_STYLES = {"strong": "bold", "plain": "", "faint": "dim"}
_SEVERITY_STYLES = {"critical": "bold red", "warning": "bold yellow", "info": "bold cyan"}


def console(*, is_terminal: bool = False, widest: int = WIDEST) -> Console:
    """A console to draw on. Pipes, files and NO_COLOR get no escape sequences at all."""
    columns = shutil.get_terminal_size((widest, SCREEN_LINES)).columns
    is_styled = is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return Console(
        file=io.StringIO(),
        width=max(20, min(columns, widest)),
        height=SCREEN_LINES,
        color_system="standard" if is_styled else None,
        force_terminal=is_styled,
        force_jupyter=False,
        markup=False,
        emoji=False,
        highlight=False,
    )


def render(report: Report, on: Console, *, full: bool = False, jaeger: str | None = None) -> str:
    if full:
        return draw(outline.full(report, jaeger), on)
    return fit((outline.brief(report, room, jaeger) for room in outline.ROOMS), on, SCREEN_LINES)


def fit(versions: Iterable[Iterable[Block]], on: Console, lines: int) -> str:
    """The first version that takes at most `lines`, else the last."""
    drawn = ""
    for blocks in versions:
        drawn = draw(blocks, on)
        if drawn.count("\n") <= lines:
            break
    return drawn


def draw(blocks: Iterable[Block], on: Console) -> str:
    """The blocks, with an empty line between them."""
    parts = []
    for block in present(blocks):
        with on.capture() as capture:
            for renderable in _renderables(block, on.width):
                on.print(renderable)
        parts.append("".join(line.rstrip() + "\n" for line in capture.get().splitlines()))
    return "\n".join(parts)


def _renderables(block: Block, width: int) -> Iterator[RenderableType]:
    if isinstance(block, Paragraph):
        yield from (Text(line, _STYLES[block.style]) for line in block.lines)
    elif isinstance(block, Advice):
        yield _advice(block)
    else:
        if block.title:
            yield Text(units.printable(block.caption), "bold")
        yield _table(block, width)


def _advice(advice: Advice) -> Grid:
    grid = Grid.grid(padding=(0, 1))
    grid.add_column(justify="right", no_wrap=True)
    grid.add_column(overflow="fold")
    heading = Text.assemble(
        (advice.severity.upper(), _SEVERITY_STYLES[advice.severity]),
        " ",
        (units.joined(advice.kind, advice.subject, advice.stakes), "bold"),
    )
    grid.add_row(f"{advice.number}.", heading)
    grid.add_row("", Text(advice.summary))
    evidence = ", ".join(f"{label} {value}" for label, value in advice.evidence)
    for label, value in (("Evidence", evidence), ("Where", advice.location), ("Trace", advice.link)):
        if value:
            grid.add_row("", Text.assemble((f"{label}: ", "dim"), value))
    for action in advice.actions:
        grid.add_row(Text("→", "green"), Text(action))
    if advice.details:
        grid.add_row("", Text(advice.details, "dim"))
    return grid


def _table(table: Table, width: int) -> Grid:
    widths = _column_widths(table, width)
    grid = Grid(box=None, padding=(0, GAP, 0, 0), pad_edge=False, header_style="dim")
    for header, is_text, column_width in zip(table.headers, table.is_text, widths, strict=False):
        grid.add_column(Text(header), justify="left" if is_text else "right", width=column_width, no_wrap=True)
    for row in table.rows:
        grid.add_row(*map(_cell, row[: len(widths)]))
    return grid


def _column_widths(table: Table, width: int) -> list[int]:
    """Of the leading columns that fit. Names are cut and columns dropped, but a figure is never cut."""
    wanted = [
        max(METER_WIDTH if isinstance(cell, Meter) else cell_len(cell) for cell in column)
        for column in zip(table.headers, *table.rows, strict=True)
    ]
    widths = [min(want, SHORTEST_TEXT) if text else want for want, text in zip(wanted, table.is_text, strict=True)]
    while (spare := width - sum(widths) - GAP * (len(widths) - 1)) < 0 and len(widths) > 1:
        widths.pop()
    cut = sorted((column for column, given in enumerate(widths) if given < wanted[column]), key=wanted.__getitem__)
    for done, column in enumerate(cut):
        grown = min(wanted[column] - widths[column], spare // (len(cut) - done))
        widths[column] += grown
        spare -= grown
    return widths


def _cell(cell: Cell) -> Text:
    if isinstance(cell, str):
        return Text(cell)
    whole, eighths = divmod(round(min(max(cell.share, 0), 1) * METER_WIDTH * 8), 8)
    return Text("█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip(), "blue", justify="left")
