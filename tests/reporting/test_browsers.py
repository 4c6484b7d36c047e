"""Search, links, the keyboard, a phone and paper, in Chromium and in Firefox."""

import datetime
import shutil

import numpy as np
import pytest

from benchmarks.simulated import hourly
from benchmarks.simulated.sites import odds_times, simulate
from ood_icu import validate
from ood_icu.reporting.cards import site_cards
from ood_icu.reporting.page import Page
from ood_icu.store.contents import Section
from tests.reporting.browsers import NEXT_FRAMES, OFFLINE, Chromium, Firefox
from tests.reporting.reading import card_of

pytestmark = pytest.mark.slow
needs_pdftotext = pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
#: Hospitals by the stroke trial's codes for countries. The first three overstate the risk.
HOSPITALS = {
    "UK": ["20", "200", "201"],
    "ITAL": ["31", "32", "33"],
    "SWED": ["41", "42", "43", "44", "45", "46"],
}
NAMES = ".card.site h3 > span"


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    driver = pytest.importorskip("marionette_driver.marionette")
    if not (program := shutil.which("firefox-esr")):
        pytest.skip("needs firefox-esr on PATH")
    home = tmp_path_factory.mktemp("firefox")
    marionette = driver.Marionette(
        bin=program,
        app="fxdesktop",
        port=0,
        headless=True,
        prefs=OFFLINE,
        workspace=str(home),
        gecko_log=str(home / "gecko.log"),
    )
    marionette.start_session()
    yield Firefox(marionette)
    marionette.quit(in_app=False)
    marionette.cleanup()


@pytest.fixture(scope="module")
def chromium(browser):
    page = browser.new_page()
    yield Chromium(page)
    page.close()


@pytest.fixture(params=["chromium", "firefox"])
def tab(request):
    return request.getfixturevalue(request.param)


def page_in(folder, result):
    (folder / "report.html").write_text(Page.draw(result.findings).html(), "utf-8")
    return folder


@pytest.fixture(scope="module")
def trial():
    """Simulated hospitals that stand in for the stroke trial's."""
    countries = {site: country for country, sites in HOSPITALS.items() for site in sites}
    stays = simulate(0, odds_times(3), each=3, sizes=np.full(12, 1000)).predictions()
    names = dict(zip(sorted(set(stays["site"])), countries, strict=True))
    stays["site"] = stays["site"].astype(str).map(names)
    stays["country"] = stays["site"].map(countries)
    result = validate(stays, within="country")
    return result.add(Section({"source": "ist", "model": "Apollo", "outcome": "death"}, {}))


@pytest.fixture(scope="module")
def folder(trial, tmp_path_factory):
    return page_in(tmp_path_factory.mktemp("trial"), trial)


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    rows = hourly.hourly(np.random.default_rng(0), np.array([400, 300]))
    result = validate(rows, **hourly.KEYS, threshold=[0.1, 0.15, 0.2])
    return page_in(tmp_path_factory.mktemp("ward"), result)


def search(tab, text):
    tab.click("#search")
    tab.type(text)


def outlined(tab):
    styles = tab.of_each(".card", "[element.id, getComputedStyle(element).outlineStyle]")
    return [anchor for anchor, style in styles if style != "none"]


def test_a_search_after_a_link_to_another_card_shows_the_match_alone(tab, folder):
    tab.open(folder, "#site-46")
    assert outlined(tab) == ["site-46"]
    search(tab, "Hospital 20")
    assert tab.texts(".card h3 > span") == ["20"]
    assert outlined(tab) == []
    assert tab.texts("#count") == ["1 found"]


def test_a_country_is_found_by_its_name(tab, folder):
    tab.open(folder)
    search(tab, "italy")
    assert sorted(tab.texts(NAMES)) == HOSPITALS["ITAL"]
    assert tab.texts(".card.region h3 > span") == ["A new site in Italy"]
    assert tab.texts("#no-match") == []


def test_a_search_with_no_match_gives_a_hint(tab, folder):
    tab.open(folder)
    search(tab, "Atlantis")
    assert tab.texts(".card") == []
    (hint,) = tab.texts("#no-match")
    assert hint.startswith("No site matches. Try a part of its name, or its country, such as ")


def test_a_link_opens_its_card_and_back_returns_to_the_link(tab, folder, trial):
    tab.open(folder)
    last, link = site_cards(trial.findings)[-1], "#sites-table tbody tr:last-child a"
    assert last.name not in tab.texts(NAMES)
    tab.click("details:has(> #sites-table) > summary")
    tab.of_each(link, "element.scrollIntoView({block: 'center'})")
    before = tab.box(link)["top"]
    tab.click(link)
    assert tab.evaluate("location.hash") == f"#site-{last.name}"
    assert 0 <= tab.box(f"#{last.anchor}")["top"] < tab.evaluate("innerHeight")
    tab.go_back()
    tab.evaluate(NEXT_FRAMES)
    assert tab.evaluate("location.hash") == ""
    assert tab.box(link)["top"] == pytest.approx(before, abs=5)


def test_a_link_on_a_match_leaves_the_search(tab, folder):
    tab.open(folder)
    search(tab, "31")
    tab.click("#site-31 h3 a")
    assert outlined(tab) == ["region-ITAL"]
    assert tab.evaluate("document.getElementById('search').value") == ""


def test_the_search_is_the_first_tab_stop_and_the_counts_come_next(tab, folder, trial):
    tab.open(folder)
    tab.press("Tab")
    assert tab.evaluate("document.activeElement.id") == "search"
    tab.type("200")
    assert tab.texts(NAMES) == ["200"]
    tab.press("Tab")
    tab.press("Enter")
    corrected = trial.facts["ranking"]["use"]["corrected"]
    assert set(tab.texts(NAMES)) == set(corrected) >= set(HOSPITALS["UK"])


def test_a_phone_has_the_search_on_its_first_screen(tab, folder):
    tab.open(folder, width=360, height=640)
    assert 0 < tab.box("#search")["bottom"] < tab.evaluate("innerHeight")
    assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_site_and_the_threshold_stay_as_the_alarms_table_is_swiped(tab, ward):
    tab.open(ward, width=360, height=640)
    cells = [f"#alarms-table tbody tr > :nth-child({number})" for number in (1, 2, 3)]
    site, threshold, other = (tab.box(cell)["left"] for cell in cells)
    tab.of_each("#alarms-table .scroll", "element.scrollLeft = 10000")
    assert tab.texts("#alarms-table thead th")[:2] == ["Site", "Threshold"]
    assert tab.box(cells[0])["left"] == pytest.approx(site, abs=1)
    assert tab.box(cells[1])["left"] == pytest.approx(threshold, abs=1)
    assert tab.box(cells[2])["left"] < other - 100


@needs_pdftotext
def test_one_card_prints_alone_with_all_that_is_needed_to_act(tab, folder, trial):
    tab.open(folder)
    tab.evaluate("void (window.print = () => {})")
    tab.click("#site-200 .print")
    (sheet,) = tab.printed()
    assert "Can the model for death be used at each site?" in sheet
    assert "Apollo" in sheet
    assert "200 United Kingdom Use it with a correction." in sheet
    assert f"{datetime.date.today():%B %Y}" in sheet.partition("printed on")[2]
    assert card_of(trial, "200").formula.replace(" ", "") in sheet.replace(" ", "")
    assert "Own AUROC" in sheet
    assert sheet.count("Do next") == 1
    assert "Needs action" not in sheet


@needs_pdftotext
def test_after_a_search_only_the_matches_are_printed(tab, folder):
    tab.open(folder)
    search(tab, "Italy")
    paper = " ".join(tab.printed())
    for site in HOSPITALS["ITAL"]:
        assert f"{site} Italy" in paper
    assert paper.count("Do next") == len(HOSPITALS["ITAL"]) + 1  # and a new site's there
    assert "Sweden" not in paper
    assert "All sites" not in paper
