import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.metrics import recall_score, roc_auc_score

from benchmarks.simulated.sites import simulate
from ood_icu.audit.pipeline import rank_folds
from ood_icu.config import AuditOptions, Columns, IntervalMethod, Intervals, Measure, RankingRule
from ood_icu.data.predictions.predictions import Predictions
from ood_icu.errors import UserError
from ood_icu.questions.question import ask
from ood_icu.results.result import Result
from ood_icu.workflows.audit import audit, validate

STUDY = simulate(0, "degraded", sizes=np.full(4, 700), each=1)
NAMES = np.array(["007", "NA", "Hôpital Nord", "=1+1"])
DEGRADED = NAMES[STUDY.kind == "degraded"][0]
STAYS = pd.DataFrame(
    {"site": NAMES[STUDY.site], "label": STUDY.label.astype(int), "score": STUDY.score.round(6)}
)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Audit a table, or a file's text, and give the ranking by site and the summary."""
    monkeypatch.setattr("ood_icu.reporting.export.write_report", lambda *_, **__: None)

    def run(content, **options):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        folder.mkdir()
        text = content if isinstance(content, str) else content.to_csv(index=False)
        (folder / "scores.csv").write_bytes(text.encode())
        done = Result.open(audit(folder / "scores.csv", folder / "out", **options).path)
        return done.table("ranking").set_index("environment"), done.facts["ranking"]

    return run


def auroc(rows):
    return roc_auc_score(rows["label"], rows["score"])


def test_each_site_is_compared_with_all_the_others(run):
    table, summary = run(STAYS)
    assert summary["verdicts"]["worse_discrimination"] == [DEGRADED] == [table.index[0]]
    for name in NAMES:
        assert table.loc[name, "in_domain"] == approx(auroc(STAYS[STAYS["site"] != name]))
        assert table.loc[name, "out_of_domain"] == approx(auroc(STAYS[STAYS["site"] == name]))


def test_reference_sites_are_the_in_domain_sample_and_are_not_ranked(run):
    table, _ = run(STAYS, reference=["007", "NA"])
    assert set(table.index) == set(NAMES[2:])
    assert list(table["in_domain"]) == approx([auroc(STAYS[STUDY.site < 2])] * 2)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + STAYS.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n"),
        "Vendor export\n\n"
        + STAYS.rename(columns=str.upper).to_csv(index=False, sep="\t")
        + "\n\n",
        STAYS.sample(frac=1, random_state=0).to_csv(),
    ],
    ids=["spreadsheet", "titled", "shuffled"],
)
def test_the_way_the_file_is_saved_changes_nothing(run, text):
    percentile = Intervals(IntervalMethod.percentile)
    assert run(text, intervals=percentile)[0].equals(run(STAYS, intervals=percentile)[0])


def test_parquet_with_other_names_gives_the_same(run, tmp_path):
    STAYS.set_axis(["unit", "died", "risk"], axis=1).to_parquet(tmp_path / "scores.parquet")
    columns = Columns("unit", "died", "risk")
    folder = audit(tmp_path / "scores.parquet", tmp_path / "out", columns=columns)
    assert folder.table("ranking").set_index("environment").equals(run(STAYS)[0])


@pytest.mark.parametrize(
    ("name", "columns"), [("mrn", Columns(patient="mrn")), ("patient_id", Columns())]
)
def test_a_patients_repeated_stays_add_no_evidence(run, name, columns):
    once = run(STAYS)[0]
    thrice = run(pd.concat([STAYS.assign(**{name: STAYS.index % 700})] * 3), columns=columns)[0]
    for column in ("p_value", "calibration_p", "auroc_low"):
        assert list(thrice[column]) == approx(list(once[column]), 0.05)


def test_scores_that_are_not_probabilities_get_discrimination_only(run):
    table, summary = run(STAYS.assign(score=100 * STAYS["score"]), threshold=20, scale="points")
    tested = ["p_value", "expected", "verdict"]
    assert table[tested].equals(run(STAYS.assign(score=np.exp(9 * STAYS["score"])))[0][tested])
    assert list(table["verdict"]) == list(run(STAYS)[0]["verdict"])
    assert table[["brier", "oe_ratio", "calibration", "calibration_q"]].isna().all(axis=None)
    assert "sensitivity" in table and "net_benefit" not in table
    assert "not probabilities" in summary["notes"][0]


def test_a_threshold_adds_the_figures_of_an_alert(run):
    site, found = STAYS[STAYS["site"] == "NA"], run(STAYS, threshold=0.2)[0].loc["NA"]
    assert found["sensitivity"] == approx(recall_score(site["label"], site["score"] >= 0.2))
    assert found["net_benefit_all"] == approx((site["label"].mean() - 0.2) / 0.8)


def test_one_site_gets_its_figures_and_only_its_calibration_is_judged(run):
    site = STAYS[STAYS["site"] == "007"]
    found = run(site)[0].loc["007"]
    assert found["auroc_low"] < found["out_of_domain"] == approx(auroc(site))
    assert found[["in_domain", "p_value", "verdict"]].isna().all()
    assert found["reason"].startswith("no other sites")
    assert run(site.assign(score=site["score"] / 3))[0]["advice"].item() == "recalibrate"


def test_a_constant_score_is_noted_once(run):
    assert sum("Every score is" in text for text in run(STAYS.assign(score=0.1))[1]["notes"]) == 1


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("site,label,score\na,0,0.1\na,1,inf\n", {}, "'score', row 3"),
        ("site,label,score\na,0,0.1\na,2,0.5\n", {}, "'label', row 3.*not 0 or 1"),
        ("site,label,risk\na,0,0.1\n", {}, "score"),
        (STAYS, {"columns": Columns(patient="mrn")}, "mrn"),
        (STAYS, {"reference": ["7"]}, "reference names 7.*007"),
        (STAYS, {"reference": NAMES}, "every site"),
        (
            STAYS.assign(label=STAYS["label"] & (STAYS["site"] != "007")),
            {"reference": ["007"]},
            "reference sites have fewer than 5",
        ),
        (STAYS, {"threshold": 20}, "between 0 and 1"),
        (STAYS.assign(score=STAYS.index), {"threshold": -1}, "scale of the scores"),
        (STAYS.assign(score=200), {"ranking": RankingRule(Measure.brier)}, "needs probabilities"),
        (pd.DataFrame({"site": range(10_001), "label": 0, "score": 1e-5}), {}, "limit is 10,000"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_bad_input_is_named_and_nothing_is_written(run, tmp_path, content, options, message):
    with pytest.raises(UserError, match=message):
        run(content, **options)
    assert not list(tmp_path.glob("*/out"))


@pytest.mark.slow
def test_a_frame_gives_what_its_file_does_and_writes_nothing(run, tmp_path, monkeypatch):
    expected = run(STAYS, tolerance={"odds": 1.1})[0]
    (empty := tmp_path / "empty").mkdir()
    monkeypatch.chdir(empty)
    frame = STAYS.set_axis(["unit", "died", "risk"], axis=1)
    found = validate(
        frame, columns={"site": "unit"}, label="died", score="risk", tolerance={"odds": 1.1}
    )
    pd.testing.assert_frame_equal(found.sites.set_index("environment"), expected)
    assert found.figures["funnel"].spec["layer"]
    assert found.figures["forest"]._repr_svg_().startswith("<svg")
    assert not list(empty.iterdir())


@pytest.mark.parametrize("keys", [{"lable": "died"}, {"tolerance": {"auc": 0.1}}, {"privacy": 5}])
def test_a_wrong_keyword_is_named(keys):
    with pytest.raises(UserError, match=next(iter(keys))):
        validate(STAYS, **keys)


def test_rows_that_cannot_be_judged_are_counted_by_site_and_noted():
    frame = STAYS.assign(trained_on=STAYS["site"] == "007")
    frame.loc[frame.index[frame["site"] == "NA"][:70], "label"] = np.nan
    found = validate(frame)
    shares = found.table("left_out").set_index("environment")["share"]
    assert (shares["007"], shares["NA"], shares["=1+1"]) == (1, 0.1, 0)
    assert set(found.sites["environment"]) == set(NAMES[1:])
    assert found.facts["ranking"]["notes"] == [
        "Left out: 700 rows that the model was trained on and 70 rows with no label."
    ]


def test_the_folds_of_loho_get_its_own_answer():
    folds = STUDY.folds().reset_index(drop=True)
    folds["score"] *= 1 - folds["fold"].cat.codes / 10
    expected = rank_folds(Predictions.of(folds), AuditOptions(), ask()).table
    pd.testing.assert_frame_equal(validate(folds.assign(site=folds["environment"])).sites, expected)


def test_one_column_cannot_play_two_roles():
    with pytest.raises(UserError, match=r"columns\.label and columns\.score"):
        validate(STAYS, score="Label")


@pytest.mark.slow
def test_an_audit_does_not_import_torch():
    code = "import sys, ood_icu.workflows.audit; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
