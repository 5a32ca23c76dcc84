"""The Report as one HTML file that needs no network."""

from __future__ import annotations

import re
from pathlib import Path

import jinja2
import msgspec
from markupsafe import Markup, escape

from mgprof_analyzer import units
from mgprof_analyzer.model.report import Finding, Report
from mgprof_analyzer.reports import charts, kernel_tables, outline, tables, words

WEB = Path(__file__).parent / "web"
MOST_BYTES = 3_000_000
ROWS = (100, 20, 5)  # of each table and list; fewer only where long names would make the file too large

# The sections that bear each kind of finding out, best first. Every finding falls back on the breakdown.
_EVIDENCE = {
    "straggler": ("ranks",),
    "load_imbalance": ("ranks",),
    "pipeline_bubble": ("timelines",),
    "gc_pause": ("timelines",),
    "checkpoint_stall": ("timelines",),
    "recompilation": ("timelines",),
    "communication_bound": ("communication",),
    "small_collectives": ("communication",),
    "slow_link": ("communication",),
    "synchronization_bound": ("hotspots",),
    "host_bound": ("machines", "hotspots"),
    "compute_bound": ("hotspots",),
    "fusion": ("hotspots",),
    "layout": ("hotspots",),
    "occupancy": ("hotspots",),
    "precision": ("roofline", "hotspots"),
    "slowdown_trend": ("trends",),
    "memory_growth": ("machines", "trends"),
    "memory_bound": ("machines",),
    "memory_fragmentation": ("machines",),
    "throttling": ("machines",),
    "hang": ("ranks",),
}


def render(report: Report, *, jaeger: str | None = None) -> str:
    for rows in ROWS:
        page = _page(report, jaeger, rows)
        if len(page.encode()) < MOST_BYTES:
            break
    return page


def _page(report: Report, jaeger: str | None, rows: int) -> str:
    figures = charts.figures(report)
    sections = _sections(report, figures)

    def evidence(finding: Finding) -> str | None:
        return next((name for name in (*_EVIDENCE.get(finding.kind, ()), "breakdown") if name in sections), None)

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(WEB), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters["prose"] = _prose
    return environment.get_template("report.html").render(
        report=report,
        findings=[
            (finding, words.advice(number, finding, jaeger), evidence(finding))
            for number, finding in enumerate(report.findings[:rows], 1)
        ],
        sections=sections,
        figures=figures,
        # No "<" may stand in a script element. In JSON it occurs only in strings, where it has an escape.
        figures_json=Markup(msgspec.json.encode(figures).decode().replace("<", "\\u003c")),
        unknowns=outline.unknowns(report),
        jaeger=jaeger,
        rows=rows,
        inline=lambda name: Markup((WEB / name).read_text(encoding="utf-8")),
        kernel_tables=kernel_tables,
        tables=tables,
        units=units,
        words=words,
    )


def _sections(report: Report, figures: dict[str, charts.Chart | list[charts.Chart]]) -> dict[str, str]:
    """The titles of the sections that have something to show, by anchor."""
    sections = {
        ("breakdown", "Breakdown"): figures["breakdown"],
        ("ranks", "Ranks"): report.run.steps and report.ranks,
        ("trends", "Trends"): figures["series"] or report.trends,
        ("timelines", "Timelines"): figures["timelines"],
        ("communication", "Communication"): report.collectives or report.pairs,
        ("machines", "GPUs and hosts"): figures["metrics"]
        or any(
            table.rows for table in (tables.gpu_time(report, 1), tables.gpu_scores(report, 1), tables.usage(report))
        ),
        ("hotspots", "Hotspots"): report.hotspots or (report.kernels and report.kernels.operators),
        ("roofline", "Roofline"): figures["roofline"],
    }
    return dict(section for section, content in sections.items() if content)


def _prose(text: str) -> Markup:
    """Escaped text, with what stood in backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))
