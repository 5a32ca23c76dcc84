"""What a report is made of, before it is drawn as text, markdown or HTML."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Literal, NamedTuple, TypeVar

from mgprof_analyzer import units

Item = TypeVar("Item")

UNKNOWN = "–"
LONGEST_CELL = 200  # templated kernels have names of thousands of characters


class Paragraph(NamedTuple):
    """One or more lines, each wrapped on its own."""

    text: str | tuple[str, ...]
    style: Literal["strong", "plain", "faint"] = "plain"

    @property
    def lines(self) -> list[str]:
        return [units.printable(line) for line in ((self.text,) if isinstance(self.text, str) else self.text) if line]


class Meter(NamedTuple):
    """A cell drawn as a bar."""

    share: float


Cell = str | Meter


class Table(NamedTuple):
    title: str
    headers: tuple[str, ...]
    rows: tuple[tuple[Cell, ...], ...]
    is_text: tuple[bool, ...]  # by column; the others hold figures, and are aligned right
    omitted: int = 0

    @property
    def caption(self) -> str:
        shown = len(self.rows)
        return f"{self.title} ({shown:,} of {shown + self.omitted:,})" if self.omitted else self.title


class Advice(NamedTuple):
    """A finding, in words."""

    number: int
    severity: str
    kind: str
    subject: str  # the ranks and the phase
    stakes: str  # what it costs, and what a fix buys
    summary: str
    evidence: tuple[tuple[str, str], ...] = ()
    location: str | None = None
    actions: tuple[str, ...] = ()
    details: str = ""
    link: str | None = None


Block = Paragraph | Table | Advice


def tabulate(
    title: str,
    items: Iterable[Item],
    columns: Mapping[str, Callable[[Item], Cell | None]],
    *,
    text_columns: int | Iterable[str] = 1,
    limit: int | None = None,
) -> Table:
    """A row for each of the first `limit` items. Columns that are unknown in all rows are left out.

    `text_columns` counts the leading columns that hold words, or names them. Put the important columns first: narrow
    terminals lose the last ones.
    """
    listed = list(items)
    words = set(list(columns)[:text_columns] if isinstance(text_columns, int) else text_columns)
    cells = {header: [cell(item) for item in listed[:limit]] for header, cell in columns.items()}
    known = {header: column for header, column in cells.items() if any(cell is not None for cell in column)}
    rows = tuple(zip(*(map(_tidy, column) for column in known.values()), strict=True))
    headers = tuple(units.clip(header, LONGEST_CELL) for header in known)
    return Table(title, headers, rows, tuple(header in words for header in known), len(listed) - len(rows))


def _tidy(cell: Cell | None) -> Cell:
    if cell is None:
        return UNKNOWN
    return cell if isinstance(cell, Meter) else units.clip(cell, LONGEST_CELL)


def present(blocks: Iterable[Block]) -> list[Block]:
    """The blocks that have something to show."""
    return [
        block
        for block in blocks
        if (block.rows if isinstance(block, Table) else block.lines if isinstance(block, Paragraph) else True)
    ]
