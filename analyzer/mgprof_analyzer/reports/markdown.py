"""Blocks as GitHub-flavoured markdown, for a pull request."""

from __future__ import annotations

import re
from collections.abc import Iterable
from urllib.parse import quote

from mgprof_analyzer import units
from mgprof_analyzer.model.report import Report
from mgprof_analyzer.reports import outline, words
from mgprof_analyzer.reports.blocks import Advice, Block, Meter, Paragraph, Table, present

# An underscore inside a word marks nothing, and `all_reduce` should stay easy to find.
_SPECIAL = re.compile(r"[\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_CODE = re.compile(r"(?<!`)(`[^`<]+`)(?!`)")


def render(report: Report, *, full: bool = False, jaeger: str | None = None) -> str:
    blocks = outline.full(report, jaeger) if full else outline.brief(report, outline.ROOMS[0], jaeger)
    return draw([*blocks, Paragraph(tuple(map(words.sentence, report.notes)), "faint")])


def draw(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_block, present(blocks))) + "\n"


def _escape(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", text).translate(_ENTITIES)


def _prose(text: str) -> str:
    """Escaped but for code spans, in which everything is literal."""
    parts = _CODE.split(text.strip())
    parts[::2] = map(_escape, parts[::2])
    return "".join(parts)


def _block(block: Block) -> str:
    if isinstance(block, Table):
        return _table(block)
    if isinstance(block, Advice):
        return _advice(block)
    template = {"strong": "## {}", "plain": "{}", "faint": "*{}*"}[block.style]
    return "  \n".join(template.format(_prose(line)) for line in block.lines)


def _advice(advice: Advice) -> str:
    evidence = ", ".join(f"{label} {value}" for label, value in advice.evidence)
    lines = (
        _prose(advice.summary),
        evidence and f"Evidence: {_escape(evidence)}",
        advice.location and f"Where: {_escape(advice.location)}",
        advice.link and f"[Open its trace in Jaeger]({quote(advice.link, safe=':/%')})",
    )
    return units.joined(
        f"### {advice.number}. {advice.severity.capitalize()}: "
        + _escape(units.joined(advice.kind, advice.subject, advice.stakes)),
        units.joined(*lines, separator="  \n"),
        "\n".join(f"- {_prose(action)}" for action in advice.actions),
        advice.details and f"*{_escape(advice.details)}*",
        separator="\n\n",
    )


def _table(table: Table) -> str:
    shown = [column for column, cell in enumerate(table.rows[0]) if not isinstance(cell, Meter)]
    rows = [
        [_escape(table.headers[column]) for column in shown],
        [":--" if table.is_text[column] else "--:" for column in shown],
        *([_escape(str(row[column])) for column in shown] for row in table.rows),
    ]
    grid = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return units.joined(table.title and f"### {_escape(table.caption)}", grid, separator="\n\n")
