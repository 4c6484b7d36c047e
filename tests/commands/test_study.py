import pandas as pd
import pytest
import yaml

pytestmark = pytest.mark.slow
SMALL = ("data.sites=6", "data.stays=1500", "trainer.max_epochs=2")
RANKING = """environment stays events in_domain out_of_domain p_rank candidate p_value q_value
expected verdict oe_ratio calibration_q calibration"""
SCENARIOS = (
    "scenario sampling model seed train_stays auroc auroc_low auroc_high delta delta_low delta_high"
)
QUICK = ("study.seeds=[0]", "study.samplings=[imbalanced]")


def test_the_default_grid(command):
    done = command("study", *SMALL)
    ranking, scenarios = done.csv("ranking"), done.csv("scenarios")
    assert list(ranking)[:14] == RANKING.split()
    assert list(scenarios)[:11] == SCENARIOS.split()
    assert ranking["p_rank"].is_monotonic_decreasing
    assert len(scenarios) == 3 * 2 * 3
    split = yaml.safe_load((done.out / "split.yaml").read_text())
    assert {*split["test"], *split["val"]} == set(ranking.loc[ranking["candidate"], "environment"])
    assert set(done.predictions("scenario_predictions")["site"]) == set(split["test"])
    assert len(done.csv("truth")) == 6
    assert all(pd.read_csv(path)["simulated"].all() for path in done.out.glob("*.csv"))
    assert done.predictions("loho_predictions")["simulated"].all()
    assert "simulated" in (done.out / "report.html").read_text("utf-8")
    assert done.stdout.splitlines()[-1] == str(done.out)


def test_remedies_algorithms_and_baselines_on_a_given_split(command):
    given = "split.test=[H1]", "split.val=[H2]", *SMALL, *QUICK
    done = command(
        "study", *given, "study.scenarios=[erm,finetune,recalibrate]", "study.algorithms=[erm,vrex]"
    )
    baselines = done.csv("scenarios").set_index(["scenario", "algorithm"])["baseline"].dropna()
    assert baselines.to_dict() == {
        ("finetune", "erm"): "erm",
        ("recalibrate", "erm"): "erm",
        ("erm", "erm_matched"): "erm",
        ("erm", "vrex"): "erm_matched",
    }
    curve = done.csv("local_data")
    assert set(curve["scenario"]) == {"erm", "recalibrate", "finetune", "ermid"}
    assert 50 in set(curve["local_stays"])

    choices = (
        "model=logistic",
        "study.models=[logistic,lightgbm]",
        "task=long_stay",
        "study.local_curve=true",
    )
    done = command("study", *given, *choices)
    assert list(done.csv("scenarios")["model"].value_counts()) == [3, 3]
    assert done.csv("ranking")["in_domain"].min() > 0.6
    assert done.json("run")["events"] > 0.17 * 1500  # long stays are commoner than deaths


def test_an_environment_without_events_is_left_out_and_the_study_finishes(command):
    cohort = command("prepare", *SMALL[:2]).out
    stays = pd.read_parquet(cohort / "stays.parquet")
    stays.assign(label=stays["label"].where(stays["site"] != "H4", 0)).to_parquet(
        cohort / "stays.parquet"
    )
    done = command("study", "data=table", f"data.root={cohort}", "trainer.max_epochs=1", *QUICK)
    last = done.csv("ranking").iloc[-1]
    assert (last["environment"], last["candidate"], last["verdict"]) == (
        "H4",
        False,
        "too_few_events",
    )
    assert pd.isna(last["out_of_domain"])
    assert "H4" not in (done.out / "split.yaml").read_text()


def test_the_papers_experiment(command):
    done = command(
        "study",
        "experiment=paper",
        "data.sites=5",
        "data.stays=1800",  # so that a decile of women has ten patients to test on
        "trainer.max_epochs=2",
        "study.seeds=[0,1]",
    )
    splits = {"loho", "oldest_deciles", "youngest_decile", "young_women", "old_women"}
    assert set(done.csv("scenarios")["split"]) == splits
    ranking = done.csv("ranking")
    assert ranking["p_rank"].equals(ranking["p_rank_paper"])
    for table in "table1", "table2", "seed_runs", "appendix_d3":
        assert len(done.csv(f"figures/{table}")) >= 3


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(s, marks=pytest.mark.simulation) for s in (1, 2))]
)
def test_planted_sites_are_found_in_the_default_cohort(command, seed):
    done = command("loho", f"data.seed={seed}")
    planted = done.csv("truth").set_index("site")["planted"]
    ranking = done.csv("ranking").assign(planted=lambda table: table["environment"].map(planted))
    assert ranking.query("planted == 'changed_relation'").index.max() < len(ranking) / 3
    assert ranking.query("planted == 'absent_interface'")["verdict"].item() == "missing_inputs"


def test_physionet_2012(command, real_data):
    done = command(
        "study", "data=physionet2012", f"data.root={real_data / 'physionet2012'}", *QUICK
    )
    ranking = done.csv("ranking").set_index("environment")
    assert ranking["in_domain"].between(0.77, 0.89).all()
    assert "medical" in ranking.index[:2]
    assert ranking.loc["cardiac_surgery", "calibration"] == "overpredicts"
    assert ranking.loc["cardiac_surgery", "oe_ratio"] < 0.5
