import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from sklearn.metrics import roc_auc_score

from ood_icu.training.model import Model

TINY = ("data.sites=4", "data.stays=600", "trainer.max_epochs=2")
EXAMPLE = Path(__file__).parents[2] / "examples" / "own_network"


def test_train_writes_what_it_promises(command):
    done = command("train", *TINY, "holdout=H2")
    metrics, stays = done.json("metrics"), done.predictions()
    assert list(stays)[:4] == ["stay_id", "site", "label", "score"]
    assert set(stays["site"]) == {"H2"}
    assert metrics["auroc"] == pytest.approx(roc_auc_score(stays["label"], stays["score"]))
    assert metrics["auroc_low"] < metrics["auroc"] <= metrics["auroc_high"]
    assert (metrics["epochs"], metrics["simulated"]) == (2, True)
    assert done.stdout.splitlines()[-1] == str(done.out)
    assert "The data is simulated." in done.stdout
    assert [line.split()[0] for line in done.stderr.splitlines()] == ["Training"]

    model = Model.load(done.out / "model")
    network = model.spec.build(model.scaler.shape)
    network.load_state_dict(load_file(done.out / "model" / "weights.safetensors"))
    assert isinstance(network.gru, torch.nn.GRU)
    assert metrics["parameters"] == sum(p.numel() for p in network.parameters())


@pytest.mark.slow
def test_every_combination_of_the_papers_three_groups_in_one_multirun(command):
    groups = "scenario=erm,ermid,merged", "model=small,large", "sampling=imbalanced,resampled"
    done = command("train", "-m", *TINY, "trainer.max_epochs=1", *groups)
    runs = [done._replace(out=done.out / str(job)) for job in range(12)]
    assert len({tuple(run.predictions()["stay_id"]) for run in runs}) == 1
    sizes = (
        pd.concat(run.csv("models") for run in runs)
        .groupby(["sampling", "scenario"])["train_stays"]
        .max()
    )
    assert set(sizes["resampled"]) == {sizes["imbalanced", "ermid"]}
    assert (
        sizes["imbalanced", "merged"] == sizes["imbalanced", "erm"] + sizes["imbalanced", "ermid"]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "choices",
    [
        ("environment=region", "holdout=South"),
        ("task=long_stay",),
        ("scenario=finetune",),
        ("model=logistic", "scenario=recalibrate"),
        ("model=lightgbm",),
        ("model=sklearn", "+model.n_estimators=20", "+model.max_depth=4"),
        ("model=sklearn", "model._target_=xgboost.XGBClassifier", "model.masks=true"),
        ("model=sklearn", "model._target_=lightgbm.LGBMClassifier", "+model.verbosity=-1"),
        ("model.hidden=20",),
        ("model.masks=true",),
        *((f"algorithm={name}",) for name in ("irm", "vrex", "groupdro", "coral", "mldg")),
    ],
    ids=" ".join,
)
def test_other_choices_train_and_predict_again(command, choices):
    trained = command("train", *TINY, *choices)
    scored = command("predict", f"run={trained.out}").predictions().set_index("stay_id")
    tested = trained.predictions().set_index("stay_id")
    assert len(scored) == 600
    assert tested["score"].nunique() > 10
    np.testing.assert_allclose(scored.loc[tested.index, "score"], tested["score"], rtol=1e-5)
    assert list(scored.loc[tested.index, "label"]) == list(tested["label"])


@pytest.mark.slow
def test_an_algorithms_strength_is_chosen_on_validation(command):
    models = command("train", *TINY, "algorithm=coral", "split.test=[H1]", "split.val=[H2]").csv(
        "models"
    )
    assert (len(models), models["chosen"].sum(), models["auroc"].count()) == (3, 1, 1)
    assert models.loc[models["chosen"], "val_auroc"].item() == models["val_auroc"].max()


@pytest.mark.slow
def test_adapting_reuses_the_stored_erm_model(command):
    erm = command("train", *TINY).predictions()
    done = command("train", *TINY, "scenario=recalibrate")
    assert done.csv("models").set_index("scenario").loc["erm", "reused"]
    assert list(done.predictions()["score"].rank()) == list(erm["score"].rank())
    assert not np.allclose(done.predictions()["score"], erm["score"])


@pytest.mark.slow
def test_the_order_of_input_rows_does_not_matter_and_the_seed_does(command, tmp_path):
    cohort = command("prepare", *TINY[:2]).out
    expected = command("train", *TINY).predictions()
    for name in "stays.parquet", "hours.parquet":
        pd.read_parquet(cohort / name).sample(frac=1, random_state=0).to_parquet(cohort / name)
    shuffled = "data=table", f"data.root={cohort}", "trainer.max_epochs=2"
    pd.testing.assert_frame_equal(
        command("train", *shuffled).predictions(), expected, check_exact=True
    )
    other = command("train", *shuffled, "seed=1").predictions()
    assert list(other["stay_id"]) == list(expected["stay_id"])
    assert not np.allclose(other["score"], expected["score"])


@pytest.mark.slow
def test_predict_in_a_new_process_from_a_moved_folder(command, tmp_path):
    trained = command("train", *TINY)
    tested = trained.predictions()
    trained.out.rename(tmp_path / "moved")
    shutil.rmtree(tmp_path / "outputs")
    subprocess.run([sys.executable, "-m", "ood_icu.predict", "run=moved", "out=new"], check=True)
    scored = pd.read_parquet("new/predictions.parquet").set_index("stay_id")
    assert list(scored.loc[tested["stay_id"], "score"]) == list(tested["score"])


@pytest.mark.slow
def test_predict_on_a_new_cohort_without_labels_or_a_feature(command):
    run = f"run={command('train', *TINY).out}"
    cohort = command("prepare", *TINY[:2], "data.seed=1").out
    new = "data=table", f"data.root={cohort}"
    labelled = command("predict", run, *new).predictions()
    pd.read_parquet(cohort / "stays.parquet").drop(columns="label").to_parquet(
        cohort / "stays.parquet"
    )
    unlabelled = command("predict", run, *new).predictions()
    assert unlabelled["label"].isna().all()
    assert list(unlabelled["score"]) == list(labelled["score"])

    hours = pd.read_parquet(cohort / "hours.parquet")
    hours.assign(ph=np.nan).to_parquet(cohort / "hours.parquet")
    assert "unmeasured=[ph]" in command("predict", run, *new, status=1).stderr
    assert len(command("predict", run, *new, "unmeasured=[ph]").predictions()) == 600
    hours.drop(columns="spo2").to_parquet(cohort / "hours.parquet")
    assert "spo2" in command("predict", run, *new, status=1).stderr


@pytest.mark.slow
def test_the_example_network_goes_through_loho(command, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    data = "data.sites=4", "data.stays=2000", "data.shift=0"
    choices = f"--config-dir={EXAMPLE / 'conf'}", *data, "model=pooled"
    done = command("loho", *choices)
    assert done.csv("ranking")["out_of_domain"].min() > 0.7
    assert set(done.csv("models")["model"]) == {"pooled"}

    run = f"run={command('train', *choices).out}"
    assert "trust=[pooled]" in command("predict", run, status=1).stderr
    assert len(command("predict", run, "trust=[pooled]").predictions()) == 2000


@pytest.mark.slow
def test_odd_site_names_survive_a_sweep_over_the_data(command):
    names = ["007", "NA", "Hôpital Nord", "1.10", "St Mary's (a,b) ${x}"]
    cohort = command("prepare", "data.sites=5", "data.stays=800").out
    stays = pd.read_parquet(cohort / "stays.parquet")
    stays["site"] = stays["site"].map({f"H{i}": name for i, name in enumerate(names, 1)})
    stays.to_parquet(cohort / "stays.parquet")
    data = "data=table", f"data.root={cohort}", "trainer.max_epochs=1"

    sweep = command("train", "-m", "+sweep=loho", *data)
    tested = [sweep._replace(out=sweep.out / str(job)).predictions()["site"][0] for job in range(5)]
    assert tested == sorted(names)
    typed = command("train", "-m", "holdout=007,NA,'Hôpital Nord'", *data)
    configs = [json.loads((typed.out / str(job) / "run.json").read_text()) for job in range(3)]
    assert [facts["split"]["test"] for facts in configs] == [[name] for name in names[:3]]

    ranked = command("loho", *data)
    assert ranked.csv("models")["reused"].all()
    assert set(ranked.csv("ranking")["environment"]) == set(names)
    again = command("train", *data, f"split.file={ranked.out / 'split.yaml'}")
    assert set(again.predictions()["site"]) == {ranked.csv("ranking")["environment"][0]}
