"""What a Hydra and Lightning project is expected to have: sweepers, loggers and completion."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from ood_icu.__main__ import main
from ood_icu.data.sample import sample_tables

pytestmark = pytest.mark.slow
TINY = "data.sites=4", "data.stays=400", "data.hours=6", "trainer.max_epochs=2"
RATES = "model.learning_rate=tag(log,interval(0.0001,0.1))"


def test_an_optuna_sweep_finds_the_best_of_three_trials(command):
    done = command("train", "-m", "+sweep=optuna", "hydra.sweeper.n_trials=3", RATES, *TINY)
    jobs = done.csv("jobs")
    found = yaml.safe_load((done.out / "optimization_results.yaml").read_text())
    assert jobs["val_auroc"].nunique() == 3
    assert found["best_value"] == pytest.approx(jobs["val_auroc"].max())
    assert found["best_params"] == pytest.approx({"model.learning_rate": jobs.iloc[0, 1]})


def test_a_sweeper_that_would_minimise_auroc_is_refused(command):
    done = command("train", "-m", "hydra/sweeper=optuna", RATES, *TINY, status=1)
    assert "add hydra.sweeper.direction=maximize" in done.stderr
    assert not Path("outputs/store").exists()


def test_each_folds_curve_is_read_back_from_the_csv_logger(command):
    done = command("loho", *TINY, "logger=csv")
    assert "plain Lightning module" not in done.stderr
    curves = done.csv("learning_curves").groupby("name")
    assert len(curves) == 4
    for name, curve in curves:
        logged = pd.read_csv(done.out / "lightning_logs" / name / "version_0" / "metrics.csv")
        columns = curve.dropna(axis=1).columns.drop(["name", "simulated"])
        epochs = logged.dropna(subset="train_loss")  # the last row has the test figures
        np.testing.assert_allclose(epochs[columns], curve[columns], rtol=1e-4)


def test_tensorboard_gets_the_curve(command):
    done = command("train", *TINY, "logger=tensorboard", "holdout=H2")
    (events,) = done.out.glob("lightning_logs/H2 erm */version_0/events.*")
    assert events.read_bytes().count(b"val_loss") == 2


def test_a_sweep_over_held_out_sites_ends_with_each_ones_result(command):
    done = command("train", "-m", *TINY, "model=logistic", "holdout=H3,H1")
    jobs = done.csv("jobs")
    assert list(jobs["holdout"]) == ["H3", "H1"]
    for name in "auroc", "oe_ratio", "stays":
        own = [done.json(f"{job}/metrics")[name] for job in range(2)]
        np.testing.assert_allclose(jobs[name], np.array(own, float), rtol=1e-4)
    assert "best first" not in done.stdout

    done = command("train", "-m", *TINY, "model=logistic", "split.seed=0,1")
    results = done.csv("results")
    assert results["split.seed"].nunique() == 2
    assert results["difference"].isna().all()  # their test stays differ
    assert "auroc" not in done.csv("jobs")


def test_an_ensemble_is_stored_saved_and_predicts(command):
    arguments = *TINY, "model=tcn", "model.dropout=0.2"
    command("train", *arguments)
    done = command("train", *arguments, "model.ensemble=2")
    assert len(list(Path("outputs/store").glob("models/*/model"))) == 2  # the first is shared
    assert command("train", *arguments, "model.ensemble=2").csv("models")["reused"].all()
    tested = done.predictions().set_index("stay_id")["score"]
    predicted = command("predict", f"run={done.out}").predictions().set_index("stay_id")["score"]
    np.testing.assert_allclose(predicted[tested.index], tested, rtol=1e-4)


def test_a_config_folder_may_stand_between_overrides(command):
    Path("mine/model").mkdir(parents=True)
    Path("mine/model/own.yaml").write_text(
        "_target_: ood_icu.models.logistic.Logistic\npenalties: [1]"
    )
    done = command("train", *TINY, "--config-dir", "mine", "model=own")
    assert done.csv("models")["model"].item() == "own"


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("ood-icu s", "summarise study sample"),
        ("ood-icu loho model=t", "model=tcn model=transformer"),
        ("ood-icu train seed=1 trainer.max", "trainer.max_epochs="),
    ],
)
def test_tab_completion(monkeypatch, capsys, line, offered):
    monkeypatch.setenv("COMP_LINE", line)
    monkeypatch.setattr(sys, "argv", ["ood-icu", "-sc", "query=bash"])
    monkeypatch.setattr(sys, "path", sys.path[:])
    main()
    assert capsys.readouterr().out.strip() == offered


def test_reading_a_table_keeps_to_the_threads_that_are_allowed(command, monkeypatch):
    sizes = []

    def counting(threads):
        sizes.append(threads)
        return ThreadPoolExecutor(threads)

    monkeypatch.setattr("ood_icu.data.reading.scan.ThreadPoolExecutor", counting)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8))
    sample_tables()["scores"].to_csv("scores.csv", index=False)
    command("summarise", "predictions=scores.csv", "trainer.threads=3")
    assert set(sizes) == {3}
