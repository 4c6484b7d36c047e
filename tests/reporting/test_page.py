"""The page, in a browser."""

import pytest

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


def test_every_chart_is_drawn(opened, run):
    kind, folder = run
    page = opened(folder)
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
    assert column(page, "Site") == page.locator(".card h4 > :first-child").all_text_contents()
    for descending in (False, True):
        page.locator("#sites-table").get_by_role("button", name="Stays").click()
        stays = [int(text.replace(",", "")) for text in column(page, "Stays")]
        assert stays == sorted(ranking["stays"], reverse=descending)
        by_site = dict(zip(ranking["environment"], ranking["stays"], strict=True))
        assert stays == [by_site[site] for site in column(page, "Site")]


def test_missing_values_sort_last_both_ways(opened, audited):
    page, unjudged = opened(audited), audited.sites["calibration_slope"].isna().sum()
    assert unjudged > 0
    for _ in range(2):
        page.locator("#sites-table").get_by_role("button", name="Slope").click()
        assert set(column(page, "Slope")[-unjudged:]) == {"\N{EN DASH}"}


def test_the_first_screen_has_every_site_under_its_use(opened, audited):
    page = opened(audited)
    box = page.locator("#answers .uses").bounding_box()
    assert box["y"] + box["height"] < 768
    for use, sites in audited.facts["ranking"]["use"].items():
        tiles = page.locator(f"#answers .tile.{use}")
        assert set(tiles.evaluate_all("tiles => tiles.map(tile => tile.title)")) == set(sites)
    for unsaid in ("does local data help", "simulated", "test set"):
        assert unsaid not in page.inner_text("body").lower()


def test_the_search_box_and_the_filter_choose_the_cards(opened, audited):
    page, sites = opened(audited), audited.facts["ranking"]["use"]["corrected"]
    names = page.locator(".card:visible h4 > :first-child")
    page.get_by_label("Filter by use").select_option("corrected")
    page.get_by_role("button", name="Show the other").click()
    assert set(names.all_text_contents()) == set(sites)
    page.get_by_role("searchbox").fill(f" hospital {sites[-1].upper()}")
    assert names.all_text_contents() == sites[-1:]


def test_the_uses_sort_by_urgency(opened, audited):
    page = opened(audited)
    urgent_first = column(page, "Use")
    for _ in range(2):
        page.locator("#sites-table").get_by_role("button", name="Use").click()
    assert column(page, "Use") == urgent_first[::-1] != sorted(urgent_first, reverse=True)


def test_a_hospital_of_the_stroke_trial_is_found_by_typing(opened, stroke_trial, tmp_path):
    page = opened(validate(stroke_trial, site="HOSPNUM", score="EXPDD").save(tmp_path))
    page.get_by_role("searchbox").press_sequentially("hospital 200")
    said = page.inner_text(".card:visible")
    assert said.startswith("200\nUse as it is for now")
    assert "It predicted 44 events and 44 occurred." in said


def test_a_simulated_study_says_so_first(opened, studied):
    page = opened(studied)
    assert page.locator("main > :first-child").inner_text().startswith("The data is simulated.")
    assert studied.facts["remedies"].split(".")[0] in page.inner_text("#answers")
    assert studied.facts["conclusions"]["loho"].split(":")[0] in page.inner_text("#paper")
    assert "expect Appendix A.1's split to score above" in page.inner_text("#table1-table")


def test_nothing_runs_off_a_phone_or_shrinks_on_it(opened, run):
    page = opened(run[1])
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    advice = page.locator("#sites-table .tag").first.bounding_box()
    assert advice["x"] + advice["width"] <= 360
    shrinking = "svg => svg.getBoundingClientRect().width / svg.viewBox.baseVal.width"
    assert min(svg.evaluate(shrinking) for svg in page.locator("svg:visible").all()) > 0.95


def test_an_address_opens_its_card_and_back_returns_to_the_link(opened, audited):
    page = opened(audited)
    link, card = page.locator("#sites-table a").last, page.locator(".card").last
    link.scroll_into_view_if_needed()
    assert not card.is_visible()
    before = link.bounding_box()["y"]
    link.click()
    assert 0 <= card.bounding_box()["y"] < 768
    assert page.url.endswith(f"#site-site_5f_{link.inner_text()[-4:]}")
    page.go_back()
    page.wait_for_function("!location.hash")
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    assert link.bounding_box()["y"] == pytest.approx(before, abs=5)


def test_one_card_prints_alone(opened, audited):
    page = opened(audited)
    page.evaluate("() => { window.print = () => {} }")
    page.get_by_role("button", name="Print").nth(1).click()
    page.emulate_media(media="print")
    assert page.locator(".card:visible").all_text_contents() == [
        page.locator(".card").nth(1).text_content()
    ]
    assert page.locator("figure:visible, #answers:visible").count() == 0


def test_print_holds_the_folded_parts_and_whole_tables(opened, run):
    page = opened(run[1])
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator(".card").last.is_visible()
    hidden = "box => box.scrollWidth - box.clientWidth + box.scrollHeight - box.clientHeight"
    assert max(box.evaluate(hidden) for box in page.locator(".scroll").all()) <= 1


def test_site_names_stay_text(opened, studied, odd_names):
    page = opened(studied)
    assert set(column(page, "Site")) == set(odd_names)
    assert set(page.locator(".card h4 > :first-child").all_text_contents()) == set(odd_names)
    tooltips = page.locator("#suppl2_test_set .wide path > title").all_text_contents()
    assert set(tooltips) == set(odd_names)
    assert page.locator("script").count() == 1
    assert page.locator("img").count() == 0
