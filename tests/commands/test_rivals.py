import pytest
from pytest import approx
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from benchmarks.simulated.sites import simulate
from ood_icu import Cohort, UserError, leave_one_out

COHORT = "data.sites=4", "data.stays=2000"
TINY = *COHORT, "model=logistic"


@pytest.mark.slow
def test_a_rival_is_left_out_of_each_site_as_the_model_is_and_models_are_paired(command):
    study = command(
        *("study", *TINY, "study.seeds=[0]", "study.scenarios=[erm]", "study.rivals=[lightgbm]"),
        "study.models=[logistic,lightgbm]",
    )
    other = command("loho", *COHORT, "model=lightgbm", "rivals=[logistic]", "by=[Age]")
    rivals, turned = (each.csv("rivals").set_index("environment") for each in (study, other))
    for ours, theirs in (rivals, other), (turned, study):
        alone = theirs.csv("ranking").set_index("environment")["auroc"]
        assert dict(ours["rival_auroc"].drop("all")) == approx(dict(alone))
    gain = -rivals.at["all", "delta_auroc"]
    said = study.json("run")["rivals"]
    assert "Rival: lightgbm, AUROC against logistic: " in said
    assert f": {gain:+.3f}".replace("-", "\N{MINUS SIGN}") in said
    assert "Which model is better?" in study.stdout
    assert set(study.csv("subgroups")["by"]) == {"age", "gender"}
    assert set(other.csv("subgroups")["by"]) == {"age"}
    assert "Subgroups" in (other.out / "report.html").read_text("utf-8")

    each = study.csv("comparisons").set_index(["model", "sampling"])
    paired = study.csv("model_differences").set_index("sampling")
    for figure, difference in ("within_auroc", "within_delta"), ("brier", "brier_delta"):
        expected = each.loc["lightgbm", figure] - each.loc["logistic", figure]
        assert dict(paired[difference]) == approx(dict(expected), abs=1e-5)
    assert "Each model against logistic" in (study.out / "report.html").read_text("utf-8")


@pytest.mark.slow
def test_shards_train_the_rivals_too(command):
    for index in range(2):
        command("loho", *TINY, "rivals=[lightgbm]", "shard.count=2", f"shard.index={index}")
    assert list(command("loho", *TINY, "rivals=[lightgbm]").csv("models")["reused"]) == [True] * 8


def test_two_pipelines_are_compared_from_python():
    stays = simulate(0, sizes=[600] * 3).predictions().assign(x=lambda rows: logit(rows["score"]))
    cohort = Cohort.from_frames(stays[["site", "label", "x"]], static=["x"])
    stump = make_pipeline(DecisionTreeClassifier(max_depth=1))
    found = leave_one_out(cohort, make_pipeline(LogisticRegression()), rivals=stump, by="x")
    overall = found.table("rivals").iloc[-1]
    assert overall["rival"] == "Pipeline 2"
    assert overall["auroc"] > overall["rival_auroc"] + 0.05
    assert found.table("subgroups") is not None
    with pytest.raises(UserError, match=r"label cannot form subgroups.*: x"):
        leave_one_out(cohort, "logistic", by="label")


def test_a_rival_that_fails_leaves_each_site_one_row():
    stays = simulate(0, sizes=[600] * 3).predictions().assign(x=lambda rows: logit(rows["score"]))
    cohort = Cohort.from_frames(stays[["site", "label", "x"]], static=["x"])
    with pytest.warns(UserWarning, match="failed"):
        found = leave_one_out(cohort, "logistic", rivals=LogisticRegression(C=-1))
    assert len(found.sites) == found.sites["auroc"].count() == 3


@pytest.mark.parametrize(
    ("name", "key", "message"),
    [
        ("study", "study.rivals=[logistic]", "the model itself"),
        ("loho", "rivals=[small,small]", "small, twice"),
        ("loho", "study.rivals=[small]", "Use rivals"),
        ("study", "rivals=[small]", "Use study.rivals"),
    ],
)
def test_rivals_that_cannot_be_meant_are_refused(command, name, key, message):
    assert message in command(name, *TINY, key, status=1).stderr
