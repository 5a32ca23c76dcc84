from contextlib import contextmanager

import pytest
from msgspec.structs import replace

import mgprof_analyzer
from mgprof_analyzer.reports import html
from tests.views.crowded import HOSTILE, crowded_report


@contextmanager
def opened(browser, path, page_text, **settings):
    """The page, which must log no error and ask for nothing but itself."""
    path.write_text(page_text, encoding="utf-8")
    page = browser.new_page(offline=True, **settings)
    problems = []
    page.on("console", lambda message: message.type in ("error", "warning") and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))
    page.goto(path.as_uri())
    yield page
    page.close()
    assert not problems


def hover(page, chart, series, item):
    """The tooltip of one item of a chart."""
    return page.evaluate(
        """async ([name, seriesIndex, dataIndex]) => {
            const holder = document.querySelector(`[data-chart=${name}]`);
            echarts.getInstanceByDom(holder).dispatchAction({ type: "showTip", seriesIndex, dataIndex });
            await new Promise(requestAnimationFrame);
            return holder.querySelector(".tip").textContent;
        }""",
        [chart, series, item],
    )


def test_a_run_is_drawn_with_hover_values_and_links(browser, straggling, tmp_path):
    report = mgprof_analyzer.analyze(straggling)
    with opened(browser, tmp_path / "report.html", report.to_html(jaeger="https://jaeger.invalid/")) as page:
        assert page.inner_text("h1") == report.verdict.replace("`", "")
        assert page.locator(".chart:has(canvas)").count() == page.locator(".chart").count() >= 6

        page.click("#finding-1 >> text=Evidence")
        assert page.evaluate("document.querySelector(':target').id") == "ranks"
        link = page.get_attribute("#finding-1 >> text=Trace in Jaeger", "href")
        assert link == f"https://jaeger.invalid/trace/{report.findings[0].trace_id}"

        page.hover("[data-chart=breakdown]", position={"x": 30, "y": 32})
        assert "ms" in page.inner_text("[data-chart=breakdown] .tip")
        late = hover(page, "lateness", 0, 2 * len(report.lateness.steps))
        assert "Rank 2" in late and "ms" in late


def test_the_breakdown_of_very_many_phases_adds_up_to_the_step(browser, tmp_path):
    report = crowded_report(2, rows=2)
    step = replace(report.step, phases={f"layer{number}": 0.01 for number in range(100)}, uncovered_s=0.0)
    with opened(browser, tmp_path / "report.html", html.render(replace(report, step=step))) as page:
        assert hover(page, "breakdown", 0, 0) == "layer0Per step10 msShare1%"


def test_it_follows_the_colour_scheme_and_fits_a_phone(browser, tmp_path):
    def brightness():
        return page.evaluate("Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])")

    settings = {"color_scheme": "dark", "viewport": {"width": 390, "height": 800}}
    with opened(browser, tmp_path / "report.html", html.render(crowded_report(2, rows=2)), **settings) as page:
        assert brightness() < 50
        page.click("#theme")
        assert brightness() > 200
        assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_hostile_names_stay_text(browser, tmp_path):
    report = crowded_report(2, rows=2, name=lambda name: HOSTILE + name)
    with opened(browser, tmp_path / "report.html", html.render(report, jaeger="https://jaeger.invalid")) as page:
        for chart, series in {"breakdown": 0, "series": 1, "timelines": 0, "bandwidth": 0, "roofline": 2}.items():
            assert "<img src=x" in hover(page, chart, series, 0)
        assert "</script><img src=x" in page.inner_text("h1")
        assert page.locator("img").count() == 0
        assert page.evaluate("window.hacked") is None


@pytest.mark.parametrize("name", [str, lambda name: name + "<\x1b&" * 500], ids=["plain", "long names"])
def test_any_run_stays_under_3_mb(name):
    assert len(html.render(crowded_report(4096, rows=1000, name=name)).encode()) < 3_000_000


def test_a_notebook_shows_the_charts(browser, healthy, tmp_path):
    cell = mgprof_analyzer.analyze(healthy)._repr_html_()
    with opened(browser, tmp_path / "notebook.html", f'<meta charset="utf-8">{cell}') as page:
        page.frame_locator("iframe").locator("[data-chart=breakdown] canvas").wait_for()
        assert page.evaluate("typeof echarts") == "undefined"
