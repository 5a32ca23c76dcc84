import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from rich.cells import cell_len

from mgprof_analyzer import units
from mgprof_analyzer.model.report import Input, Report, Run
from mgprof_analyzer.reports import html, markdown, text
from mgprof_analyzer.reports.blocks import Paragraph, tabulate
from tests.views.crowded import HOSTILE, crowded_report


def console(width):
    drawing = text.console()
    drawing.width = width
    return drawing


@pytest.mark.parametrize("width", [80, 100])
@pytest.mark.parametrize("ranks", [2, 4096])
def test_one_screen_at_any_size(ranks, width):
    lines = text.render(crowded_report(ranks), console(width)).splitlines()
    assert len(lines) <= text.SCREEN_LINES
    assert max(map(cell_len, lines)) <= width
    assert any(line.startswith("1 ") for line in lines), "the rank at fault has its row"


@pytest.mark.parametrize("width", [20, 40, 60])
def test_narrow_terminals_lose_columns_but_no_digits(width):
    drawn = text.render(crowded_report(4, rows=2), console(width), full=True)
    assert max(map(cell_len, drawn.splitlines())) <= width
    assert "400 ms" in drawn
    assert " m…" not in drawn


def test_hostile_names_stay_text_on_a_terminal():
    drawn = text.render(crowded_report(2, rows=2, name=lambda name: name + HOSTILE), console(400), full=True)
    assert drawn.replace("\n", "").isprintable()
    assert "\\x1b[2J" in drawn
    assert "[bold red]" in drawn


def test_hostile_names_stay_text_in_markdown():
    parser = pytest.importorskip("markdown_it").MarkdownIt("commonmark").enable(["table", "strikethrough"])
    tokens = parser.parse(markdown.render(crowded_report(2, rows=2, name=lambda name: name + HOSTILE), full=True))
    kinds = {each.type for token in tokens for each in (token, *(token.children or ()))}
    assert "table_open" in kinds
    assert not kinds & {"html_block", "html_inline", "link_open", "image"}


@given(st.text("ab_*`|\\[]()<>&#~!:/;- ", min_size=1, max_size=20).map(str.strip).filter(bool))
@example("all_reduce")
def test_markdown_cells_read_back_as_they_were(name):
    parser = pytest.importorskip("markdown_it").MarkdownIt("commonmark").enable(["table", "strikethrough"])
    tokens = parser.parse(markdown.draw([tabulate("", [name], {"Name": str, "Next": lambda _: "1"})]))
    cells = [token.children for token in tokens if token.type == "inline"]
    assert [[(part.type, part.content) for part in cell] for cell in cells[2:]] == [[("text", name)], [("text", "1")]]


@given(st.text())
def test_any_text_is_drawn_without_control_characters(name):
    drawn = text.draw([Paragraph(name), tabulate(name, [name], {name: str})], console(40))
    assert drawn.replace("\n", "").isprintable()


def test_a_report_with_nothing_known_renders_in_every_format():
    run = Run(id=None, world_size=None, ranks=(), steps=0, warmup_steps=0)
    report = Report(verdict="Nothing to say.", input=Input(spans=0), run=run)
    for drawn in (text.render(report, console(80), full=True), markdown.render(report, full=True), html.render(report)):
        assert "Nothing to say." in drawn
        assert ">None<" not in drawn and " None" not in drawn.partition("<script")[0]


def test_units():
    assert list(map(units.seconds, (0, 4.2e-5, 0.0009996, 0.1234, 0.99996, 75.0, 9000, None))) == [
        "0", "42.0 µs", "1.00 ms", "123 ms", "1.00 s", "75.0 s", "2.50 h", None,
    ]  # fmt: skip
    assert (units.size(4), units.size(25 << 20), units.rate(1.5e9)) == ("4 B", "25.0 MiB", "1.50 GB/s")
    assert units.ranks([9, 0, 1, 2, 5, 6]) == "ranks 0–2, 5, 6, 9"
    assert units.ranks(range(0, 100, 2), most=2) == "ranks 0, 2 and 48 more"
    assert units.figure("gpu_idle_share", 0.25) == ("GPU idle", "25%")
