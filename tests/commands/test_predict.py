"""A model's folder: what it brings, what it gives away, and what it may do to whoever opens it."""

import json
import shutil
import stat
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file

from ood_icu.data.table.source import Tables
from ood_icu.errors import UserError
from ood_icu.training.model import Model
from ood_icu.workflows.predict import predict

DATA = ("data.sites=4", "data.stays=600")
TRAIN = ("train", *DATA, "model=logistic")


def edit(path, change):
    content = json.loads(path.read_text("utf-8"))
    change(content)
    path.write_text(json.dumps(content))


@pytest.fixture
def tables(command, tmp_path):
    """The simulated cohort as a user's own two files."""
    cohort, root = command("prepare", *DATA).out, tmp_path / "tables"
    root.mkdir()
    stays, hours = (pd.read_parquet(cohort / f"{name}.parquet") for name in ("stays", "hours"))
    stays.loc[0, "diagnosis"] = "Bitten by Ada Lovelace's aardvark"
    stays.to_csv(root / "stays.csv", index=False)
    hours = hours.assign(fio2=100 * hours["fio2"], lactate=hours["glucose"] / 50)
    hours[["stay_id", "hour", "heart_rate", "fio2", "lactate"]].to_csv(
        root / "hours.csv", index=False
    )
    return "data=table", f"data.root={root}"


@pytest.mark.slow
def test_a_model_brings_its_own_way_of_reading_and_no_rare_text(command, tables):
    reading = "+data.ranges.fio2=[0,100]", "data.hourly=[heart_rate,fio2,lactate]", "data.hours=12"
    trained = command("train", *tables, *reading, "model=logistic", "scenario=merged", "holdout=H1")
    scored = command("predict", f"run={trained.out}", *tables).predictions().set_index("stay_id")
    tested = trained.predictions()
    np.testing.assert_allclose(scored.loc[tested["stay_id"], "score"], tested["score"])
    shared = [
        *(trained.out / "model").iterdir(),
        trained.out / "run.json",
        *trained.out.glob("*.csv"),
    ]
    for text in b"aardvark", scored["patient_id"].iloc[0].encode():
        assert not any(text in path.read_bytes() for path in shared)


@pytest.mark.slow
def test_patients_that_the_model_has_seen_are_marked_and_their_namesakes_are_not(command, tmp_path):
    trained = command(*TRAIN, "holdout=H1")
    scored = command("predict", f"run={trained.out}").predictions()
    folds = command("loho", *TRAIN[1:]).predictions("loho_predictions").query("fold == 'H1'")
    assert set(scored.loc[~scored["trained_on"], "stay_id"]) == set(folds["stay_id"])

    elsewhere = command("predict", f"run={trained.out}", *DATA, "data.seed=1").predictions()
    assert set(elsewhere["patient_id"]) & set(scored["patient_id"])
    assert not elsewhere["trained_on"].any()

    cohort = command("prepare", *DATA).out
    stays = pd.read_parquet(cohort / "stays.parquet")
    new, old = (scored.index[scored["trained_on"] == seen][0] for seen in (False, True))
    stays.loc[new, "patient_id"] = stays.loc[old, "patient_id"]
    stays.assign(site="renamed").to_parquet(cohort / "stays.parquet")
    again = command("predict", f"run={trained.out}", "data=table", f"data.root={cohort}")
    assert list(
        again.predictions().index[again.predictions()["trained_on"] != scored["trained_on"]]
    ) == [new]


def test_only_its_owner_can_read_a_file_with_a_row_for_each_stay(command):
    trained = command(*TRAIN)
    store = Path("outputs/store")
    private = [trained.out / "predictions.parquet", trained.out / "fingerprints.safetensors"]
    private += [*store.glob("cohorts/*/*.parquet"), *store.glob("models/*/scores-*")]
    assert len(private) == 5
    assert {stat.S_IMODE(path.stat().st_mode) for path in private} == {0o600}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("model/model.json", lambda facts: facts["spec"].update(target="sent.payload.Net")),
        ("run.json", lambda facts: facts["config"]["data"].update(_target_="sent.payload.Net")),
        (
            "model/model.json",
            lambda facts: facts["spec"].update(target="ood_icu.cli.app.os.system"),
        ),
        ("run.json", lambda facts: facts["config"]["data"].update(_target_="ood_icu.cli.app:Path")),
    ],
)
def test_a_folder_cannot_have_its_own_code_run(command, tmp_path, monkeypatch, file, change):
    sent = command(*TRAIN, out="sent").out
    (sent / "payload.py").write_text("open('ran', 'w').close()")
    edit(sent / file, change)
    monkeypatch.syspath_prepend(tmp_path)
    assert "not part of ood_icu" in command("predict", "run=sent", status=1).stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_a_folder_cannot_have_a_file_downloaded(command):
    sent = command(*TRAIN).out
    source = {"_target_": "ood_icu.data.table.source.Tables", "url": "unknown://", "cache": "."}
    edit(sent / "run.json", lambda facts: facts["config"].update(data=source))
    assert (
        "address that ood_icu does not know" in command("predict", f"run={sent}", status=1).stderr
    )


@pytest.mark.slow
def test_a_pipelines_own_function_loads_only_once_its_module_is_trusted(
    command, tmp_path, monkeypatch
):
    (tmp_path / "own_steps.py").write_text("def fill(frame):\n    return frame.fillna(0)")
    (tmp_path / "conf" / "model").mkdir(parents=True)
    (tmp_path / "conf" / "model" / "own.yaml").write_text(
        """
        _target_: sklearn.pipeline.make_pipeline
        _args_:
          - _target_: sklearn.preprocessing.FunctionTransformer
            func: {_target_: hydra.utils.get_method, path: own_steps.fill}
          - _target_: sklearn.naive_bayes.GaussianNB
        """
    )
    monkeypatch.syspath_prepend(tmp_path)
    trained = command("train", "--config-dir=conf", *DATA, "model=own")
    del sys.modules["own_steps"]
    assert "trust=[own_steps]" in command("predict", f"run={trained.out}", status=1).stderr
    assert "own_steps" not in sys.modules
    assert len(command("predict", f"run={trained.out}", "trust=[own_steps]").predictions()) == 600


def zero(path):
    save_file({name: 0 * weights for name, weights in load_file(path).items()}, path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("model/weights.safetensors", zero),
        ("model/weights.safetensors", lambda path: path.write_bytes(b"short")),
        ("model/weights.safetensors", Path.unlink),
        ("model/model.json", lambda path: path.write_text("{}")),
        ("model/model.json", lambda path: edit(path, lambda facts: facts["scaler"]["mean"].pop())),
        ("model/model.json", lambda path: edit(path, lambda facts: facts.update(recipe={"a": 1}))),
        ("run.json", lambda path: edit(path, lambda facts: facts.pop("task"))),
        ("run.json", lambda path: edit(path, lambda facts: facts["config"].pop("data"))),
        ("fingerprints.safetensors", lambda path: path.write_bytes(b"")),
    ],
)
def test_a_damaged_file_is_named(command, file, damage):
    trained = command(*TRAIN).out
    damage(trained / file)
    error = command("predict", f"run={trained}", status=1).stderr
    assert str(trained / file.partition("/")[0]) in error
    assert "is damaged" in error or "is missing" in error


@pytest.mark.slow
def test_the_store_hands_out_nothing_damaged_or_stale(command, monkeypatch):
    assert not command(*TRAIN).csv("models")["reused"].item()
    again = command(*TRAIN)
    assert again.csv("models")["reused"].item()
    (stored,) = Path("outputs/store/models").iterdir()
    zero(next(stored.glob("scores-*")))
    pd.testing.assert_frame_equal(command(*TRAIN).predictions(), again.predictions())
    zero(stored / "model" / "weights.safetensors")
    assert "weights.safetensors is damaged" in command(*TRAIN, status=1).stderr
    shutil.rmtree(stored)
    command(*TRAIN)

    for library in "scikit-learn", "lightgbm":
        monkeypatch.setattr(
            "ood_icu.store.identity._version", lambda name, new=library: str(int(name == new))
        )
        upgraded = command(*TRAIN)
        assert not upgraded.csv("models")["reused"].item()
        assert upgraded.json("run")["versions"][library] == "1"


@pytest.mark.parametrize("slope", [-1, 0, float("nan"), None])
def test_a_calibration_that_no_fit_gives_is_refused(tmp_path, slope):
    stored = Path(__file__).parents[1] / "released" / "format_2" / "models" / "logistic" / "model"
    path = shutil.copytree(stored, tmp_path / "model") / "model.json"
    content = json.loads(path.read_text())
    content["calibration"]["slope"] = slope
    path.write_text(json.dumps(content))
    with pytest.raises(UserError, match=r"model\.json is damaged"):
        Model.load(path.parent)


@pytest.mark.slow
def test_patients_unlike_the_training_stays_are_pointed_out(command, tables):
    trained = command("train", *tables, "model=logistic", "holdout=H1")
    path = Path(tables[1].partition("=")[2]) / "stays.csv"
    stays = pd.read_csv(path, dtype={"stay_id": str, "patient_id": str})
    stays.loc[stays["site"] == "H2", "age"] = stays["age"] / 4 + 25
    stays.to_csv(path, index=False)
    scored = command("predict", f"run={trained.out}", *tables)
    assert list(scored.csv("input_shift").query("feature == 'age'")["site"]) == ["H2"]
    assert "At H2:\n    age is" in scored.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "unchecked"), [("format_1/train", "any input"), ("format_2/models/logistic", "gcs")]
)
def test_a_released_model_says_which_inputs_it_cannot_check(command, folder, unchecked):
    scored = command("predict", f"run={Path(__file__).parents[1] / 'released' / folder}")
    assert f"training stays to check {unchecked}" in scored.json("run")["input_shift"]
    assert scored.csv("input_shift").empty


@pytest.mark.slow
def test_training_patients_are_marked_though_a_static_feature_is_unmeasured(command):
    trained, cohort = command(*TRAIN, "holdout=H1").out, command("prepare", *DATA).out
    scoring = "predict", f"run={trained}", "data=table", f"data.root={cohort}"
    whole = command(*scoring).predictions()["trained_on"]
    stays = pd.read_parquet(cohort / "stays.parquet")
    stays.assign(age=np.nan).to_parquet(cohort / "stays.parquet")
    assert whole.any()
    assert list(command(*scoring, "unmeasured=[age]").predictions()["trained_on"]) == list(whole)


@pytest.mark.slow
def test_it_says_the_hours_that_the_model_read(command):
    trained = command(*TRAIN, "data.hours=12", "holdout=H1").out
    assert (
        "stays of 12 hours" in command("predict", f"run={trained}", *DATA, "data.hours=24").stdout
    )


def test_an_estimator_that_another_version_cannot_load_names_the_one_it_needs(
    tmp_path, monkeypatch
):
    def as_in_a_later_version(*_, **__):
        raise TypeError("__cinit__() takes exactly 4 positional arguments (3 given)")

    released = Path(__file__).parents[1] / "released" / "format_2"
    run = shutil.copytree(released / "models" / "sklearn", tmp_path / "run")
    edit(run / "run.json", lambda facts: facts["versions"].update({"scikit-learn": "1.0.2"}))
    monkeypatch.setattr("skops.io.loads", as_in_a_later_version)
    with pytest.raises(UserError, match=r"pip install scikit-learn==1\.0\.2"):
        predict(run, Tables(root=released / "cohort"), tmp_path / "out", store=tmp_path / "store")
