"""The page, driven in a real browser."""

import io
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from gapbench.reports import read_results, score
from gapbench.reports.display.page import render_page
from gapbench.reports.scores.zoo_scoring import scorecards

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")

RESULTS = Path(__file__).parents[3] / "docs/results"
CHOSEN = ["region_count", "margin", "frobenius_norm", "cdnv", "train_error", "noise", "path_norm", "mine", "*_norm/m"]
NAMES = ["a_b", "50%", "x|y&z=1", "<script>alert(1)</script>", "[σ] é 中"]


def with_plugin(results):
    """With a copy of one column as a user's measure."""
    column = results.manifest["measures"]["margin"] | {
        "name": "mine",
        "measure": "mine",
        "key": "k",
        "family": "plugins",
    }
    column |= {"title": "My measure", "definition": "Twice `margin`, as in arXiv 1912.02178."}
    manifest = results.manifest | {"measures": results.manifest["measures"] | {"mine": column}}
    return replace(results, table=results.table.assign(mine=2 * results.table.margin), manifest=manifest)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    mlp, resnet, trees, forests = (
        with_plugin(read_results(RESULTS / z)) for z in ("mlp", "resnet", "trees", "forests")
    )
    # A third of these networks no longer fit, which makes the zoo weak and leaves them out.
    mlp = replace(mlp, table=mlp.table.assign(train_error=np.where(np.arange(len(mlp.table)) % 3, 0, 0.2)))
    (folder / "zoos.html").write_text(render_page(scorecards([mlp, resnet, trees, forests], CHOSEN)), "utf-8")
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"gap": generator.random(24), "<i>$": ["</script>", "$x"] * 12, "lr": np.arange(24) // 4})
    values = {name: 1000 + (table.gap + i * generator.random(24)) / 100 for i, name in enumerate(NAMES)}
    (folder / "table.html").write_text(render_page([score(table.assign(**values), hparams=["<i>$", "lr"])]), "utf-8")
    return folder


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser, files):
    """Open a page, which may raise no error and fetch nothing."""
    events = []

    def open_page(name="zoos.html", fragment="", width=1300):
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.goto((files / name).as_uri() + fragment)
        for event in ("pageerror", "dialog", "request"):
            page.on(event, lambda happened: events.append(happened))
        return page

    yield open_page
    assert events == []


def names_in(table):
    return [text.split()[0] for text in table.locator("tbody tr:visible th").all_text_contents()]


def column_of(table, heading):
    place = table.locator("th[scope=col]").all_text_contents().index(heading) + 1
    texts = table.locator(f"tbody tr > :nth-child({place})").all_text_contents()
    return [float(text.lstrip("≈").replace("−", "-")) for text in texts if text != "–"]


def saved(page, button):
    with page.expect_download() as download:
        button.click()
    return Path(download.value.path()).read_text("utf-8")


def test_it_opens_with_the_answer_and_the_definitions(visit):
    page = visit()
    assert page.locator(".answer").text_content().startswith("On networks, ")
    assert page.locator("dfn").all_text_contents() == ["generalization gap", "measure", "zoo"]
    assert "Kendall τ:" in page.locator(".definitions dt").all_text_contents()
    assert page.locator(".summary tr.own th").all_text_contents()[-1] == "mine ↓"
    assert "too few models fit" in page.locator("#overview .health.weak").text_content()
    assert "Left out: 32 models" in page.locator("#overview").text_content()


def test_filter_search_and_sort_and_back_undoes_each(visit):
    page = visit()
    board = page.locator("[data-key='leaderboard networks']")
    everything = names_in(board)
    page.get_by_label("Family").first.select_option("Norms")
    norms = names_in(board)
    assert set(norms) == {"frobenius_norm", "frobenius_norm/m", "path_norm", "path_norm/m"}
    page.get_by_label("Search").first.fill("Path norm")
    assert set(names_in(board)) == {"path_norm", "path_norm/m"}
    board.get_by_role("button", name="mlp").click()
    assert column_of(board, "mlp") == sorted(column_of(board, "mlp"), reverse=True)
    assert names_in(
        visit(fragment=page.url[page.url.index("#") :]).locator("[data-key='leaderboard networks']")
    ) == names_in(board)
    for expected in (None, norms, everything):
        page.go_back()
        assert expected in (None, names_in(board))
    assert page.get_by_label("Search").first.input_value() == "" and not board.locator("[aria-sort]").count()


def test_sorting_puts_the_least_regret_first(visit):
    table = visit(fragment="#zoo=trees").locator("[data-zoo-page=trees] .table")
    table.get_by_role("button", name="regret").click()
    assert column_of(table, "regret") == sorted(column_of(table, "regret"))


def test_a_measure_by_keyboard_with_its_definition_and_plots(visit):
    page = visit()
    page.locator(".summary").get_by_role("link", name="mine").last.focus()
    page.keyboard.press("Enter")
    section = page.locator("section:visible")
    assert page.url.endswith("#measure=mine") and page.evaluate("document.activeElement.textContent") == "My measure"
    assert section.get_by_role("link", name="arXiv").get_attribute("href").endswith("/1912.02178")
    assert section.locator("svg").count() == 4 and "max_depth" in section.locator("table").text_content()
    for plot in section.locator("svg").all():
        assert plot.locator(".title").all_text_contents() == ["gap", "mine"]
        assert min(plot.locator(".x.tick").count(), plot.locator(".y.tick").count()) >= 2
    section.get_by_label("Colour by").select_option("criterion")
    assert section.locator(".legend").last.text_content() == "criterion: ●entropy ●gini"
    assert (
        len(ElementTree.fromstring(saved(page, section.get_by_role("button", name="SVG").first)).findall("{*}circle"))
        == 64
    )
    page.go_back()
    page.go_back()
    assert page.locator("#overview").is_visible()


def test_a_dash_gives_its_reason_and_a_table_is_saved(visit):
    page = visit()
    page.locator(".summary .why").first.click()
    assert "applies to networks only" in page.get_by_role("status").text_content()
    board = page.locator("[data-key='leaderboard trees']")
    data = pd.read_csv(io.StringIO(saved(page, board.get_by_role("button", name="CSV"))))
    assert data.measure[0] == "train_error" and data["mean"][0] == pytest.approx(
        -column_of(board, "mean")[0], abs=0.005
    )
    assert r"\label{tab:gapbench-leaderboard-trees}" in saved(page, board.get_by_role("button", name="LaTeX"))


def test_on_a_phone_the_names_stay_pinned(visit):
    page = visit(width=380)
    board = page.locator("[data-key='leaderboard all zoos']")
    board.locator(".scroll").evaluate("box => box.scrollLeft = 1000")
    assert 0 <= board.locator("tbody th").first.bounding_box()["x"] < 30
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
def test_in_print_nothing_is_cut_off(visit, tmp_path):
    visit().pdf(path=tmp_path / "page.pdf")
    text = subprocess.check_output(["pdftotext", tmp_path / "page.pdf", "-"], text=True)
    assert "Leaderboard, all zoos" in text and "forests" in text and "Save as" not in text


def test_a_table_from_elsewhere_keeps_its_names_as_text(visit):
    page = visit("table.html")
    table = page.locator("[data-filtered]").last
    assert {text.removesuffix(" ↑") for text in table.locator("tbody th").all_text_contents()} == set(NAMES)
    assert page.locator(".plots circle").count() == 24 * len(NAMES)
    assert all(len(set(plot.locator(".x.tick").all_text_contents())) >= 2 for plot in page.locator("svg").all())
    for name in NAMES:
        table.get_by_role("link", name=name).click()
        assert page.locator("h1:visible").text_content() == name
        page.go_back()
