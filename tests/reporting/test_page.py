"""The page, in Chromium. `test_browsers.py` has what is tried in Firefox too."""

import re
from types import SimpleNamespace

import pytest

from ood_icu.reporting.page import Page
from ood_icu.workflows.audit import validate

pytestmark = pytest.mark.slow
FIGURES = {
    "audited": "funnel observed_expected forest calibration_curve decision_curve",
    "studied": """
        funnel observed_expected forest calibration_curve rivals subgroups remedies transfer
        local_curve
        paired_differences suppl1_correlations suppl2_test_set suppl3_groups suppl4_ranking
        suppl5_splits
    """,
}


@pytest.fixture
def opened(browser):
    """Opens a report, and fails its test on any console message or request for another file."""
    page, noise = browser.new_page(viewport={"width": 1366, "height": 768}), []
    page.on("console", lambda message: noise.append(message.text))
    page.on("pageerror", noise.append)
    page.on("request", lambda r: r.url.endswith("/report.html") or noise.append(r.url))

    def open_(folder):
        page.goto((folder.path / "report.html").as_uri())
        return page

    yield open_
    page.close()
    assert noise == []


@pytest.fixture(params=FIGURES)
def run(request):
    return request.param, request.getfixturevalue(request.param)


def column(page, heading):
    headings = page.locator("#sites-table thead th").all_text_contents()
    cells = page.locator(f"#sites-table tbody tr > :nth-child({headings.index(heading) + 1})")
    return cells.all_text_contents()


def unfold(page):
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")


def count_words(text):
    return len(re.findall(r"\S*\w\S*", text))


def test_every_chart_is_drawn(opened, run):
    kind, folder = run
    page = opened(folder)
    unfold(page)
    drawn = page.evaluate("""() => Object.fromEntries([...document.querySelectorAll("figure")].map(
        figure => [figure.id, [...figure.querySelectorAll(":not(.phone) > svg")].map(
            svg => [svg.clientWidth, svg.clientHeight, svg.querySelectorAll("path").length])]))""")
    assert list(drawn) == FIGURES[kind].split()
    for name, panels in drawn.items():
        assert panels, name
        assert all(width > 250 and height > 80 and paths > 8 for width, height, paths in panels)
    ranking = folder.table("ranking")
    assert page.locator("#funnel .wide path > title").count() == ranking["auroc"].count()
    assert page.locator(".card").count() == len(ranking)
    curves = (folder.table("calibration").groupby("environment").size() > 1).sum()
    assert page.locator(".card svg[aria-label='Calibration curve']").count() == curves > 0


def test_sorting_goes_by_value_both_ways(opened, run):
    page, ranking = opened(run[1]), run[1].table("ranking")
    unfold(page)
    assert column(page, "Site") == page.locator(".card.site h3 > span").all_text_contents()
    for descending in (False, True):
        page.locator("#sites-table").get_by_role("button", name="Stays").click()
        stays = [int(text.replace(",", "")) for text in column(page, "Stays")]
        assert stays == sorted(ranking["stays"], reverse=descending)
        by_site = dict(zip(ranking["environment"], ranking["stays"], strict=True))
        assert stays == [by_site[site] for site in column(page, "Site")]


def test_missing_values_sort_last_both_ways(opened, audited):
    page, unjudged = opened(audited), audited.sites["calibration_slope"].isna().sum()
    assert unjudged > 0
    unfold(page)
    for _ in range(2):
        page.locator("#sites-table").get_by_role("button", name="Slope").click()
        assert set(column(page, "Slope")[-unjudged:]) == {"\N{EN DASH}"}


def test_the_first_screen_counts_every_site_by_its_use_and_names_the_urgent(opened, audited):
    page = opened(audited)
    box = page.locator("#actions tbody tr").first.bounding_box()
    assert box["y"] + box["height"] < 768
    buttons = page.locator(".finder button").all()
    counts = {each.get_attribute("value"): int(each.locator("b").inner_text()) for each in buttons}
    assert counts == audited.sites["use"].value_counts().to_dict()
    assert sum(counts.values()) == 127
    actions = ["retrain", "check_inputs", "investigate", "recalibrate"]
    needy = set(audited.sites.loc[audited.sites["advice"].isin(actions), "environment"])
    named = page.locator("#actions tbody a").all_text_contents()
    assert named == [site for site in column(page, "Site") if site in needy][:8]
    assert f"{len(needy) - 8} more need action." in page.inner_text("main")
    for unsaid in ("does local data help", "simulated", "test set", "paper"):
        assert unsaid not in page.text_content("main").lower()


def test_a_study_opens_with_under_3000_words(opened, studied):
    assert 500 < count_words(opened(studied).inner_text("body")) < 3000


def cards_in_view(page):
    if page.locator("#more").is_visible():
        page.locator("#more").click()
    return page.locator(".card:visible").all_inner_texts()


def test_a_card_has_under_80_words_and_figures_in_view(opened, studied):
    cards = cards_in_view(opened(studied))
    assert len(cards) == len(studied.sites)
    assert max(map(count_words, cards)) < 80


def test_a_card_with_alerts_has_under_80_words_beside_its_figures(opened, audited):
    cards = [re.sub(r"\S*\d\S*", "", card) for card in cards_in_view(opened(audited))]
    assert len(cards) == 127
    assert max(map(count_words, cards)) < 80


def test_the_search_box_and_the_counts_choose_the_cards(opened, audited):
    page, sites = opened(audited), audited.facts["ranking"]["use"]["corrected"]
    names = page.locator(".card:visible h3 > span")
    page.get_by_role("button", name="with a correction").click()
    page.get_by_role("button", name="Show the other").click()
    assert set(names.all_text_contents()) == set(sites)
    page.get_by_role("searchbox").fill(f" hospital {sites[-1].upper()}")
    assert names.all_text_contents() == sites[-1:]


def test_the_uses_sort_by_urgency(opened, audited):
    page = opened(audited)
    unfold(page)
    urgent_first = column(page, "Use")
    for _ in range(2):
        page.locator("#sites-table").get_by_role("button", name="Use").click()
    assert column(page, "Use") == urgent_first[::-1] != sorted(urgent_first, reverse=True)


def test_a_hospital_of_the_stroke_trial_is_found_by_typing(opened, stroke_trial, tmp_path):
    result = validate(stroke_trial, site="HOSPNUM", score="EXPDD")
    (tmp_path / "report.html").write_text(Page.draw(result.findings).html(), "utf-8")
    page = opened(SimpleNamespace(path=tmp_path))
    page.get_by_role("searchbox").press_sequentially("hospital 200")
    assert page.inner_text(".card:visible h3 > span") == "200"
    assert page.inner_text(".card:visible .order") == "Use it as it is for now."
    assert "44 events, where 44 were predicted" in page.inner_text(".card:visible")


def test_a_simulated_study_says_so_first(opened, studied):
    page = opened(studied)
    assert page.locator("main > :first-child").inner_text().startswith("The data is simulated.")
    assert studied.facts["remedies"].split(".")[0] in page.inner_text("#answers")
    assert not page.locator("#paper .answer").is_visible()
    unfold(page)
    assert studied.facts["conclusions"]["loho"].split(".")[0] in page.inner_text("#paper")
    assert "expect Appendix A.1's split to score above" in page.inner_text("#table1-table")


def test_nothing_runs_off_a_phone_or_shrinks_on_it(opened, run):
    page = opened(run[1])
    page.set_viewport_size({"width": 360, "height": 740})
    unfold(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    advice = page.locator("#sites-table .tag").first.bounding_box()
    assert advice["x"] + advice["width"] <= 360
    shrinking = "svg => svg.getBoundingClientRect().width / svg.viewBox.baseVal.width"
    assert min(svg.evaluate(shrinking) for svg in page.locator("svg:visible").all()) > 0.95


def test_print_holds_every_card_and_whole_tables(opened, run):
    page = opened(run[1])
    unfold(page)
    page.emulate_media(media="print")
    assert page.locator(".card:visible").count() == len(run[1].sites)
    hidden = "box => box.scrollWidth - box.clientWidth + box.scrollHeight - box.clientHeight"
    assert max(box.evaluate(hidden) for box in page.locator(".scroll").all()) <= 1


def test_print_opens_the_formulas_and_leaves_out_what_else_is_folded(opened, audited):
    page = opened(audited)
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    corrected = (audited.sites["use"] == "corrected").sum()
    assert page.locator(".formula > code:visible").count() == corrected > 0
    assert page.locator(".card svg:visible, #provenance:visible").count() == 0


def test_site_names_stay_text(opened, studied, odd_names):
    page = opened(studied)
    assert set(column(page, "Site")) == set(odd_names)
    assert set(page.locator(".card.site h3 > span").all_text_contents()) == set(odd_names)
    tooltips = page.locator("#suppl2_test_set .wide path > title").all_text_contents()
    assert set(tooltips) == set(odd_names)
    assert page.locator("script").count() == 1
    assert page.locator("img").count() == 0
