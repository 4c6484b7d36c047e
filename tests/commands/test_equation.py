"""A reader with coefficients.csv alone works out the risks that `predict` gives."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from ood_icu import Cohort, leave_one_out

pytestmark = pytest.mark.slow


def risks(equation, stays):
    """As the caption says to, one row of the file at a time."""
    total = 0
    for term in equation.itertuples():
        name, is_level, level = term.feature.partition("=")
        if name == "intercept":
            value = 1
        elif is_level:
            value = stays[name] == level
        else:
            value = stays[name].mask(
                (stays[name] < term.valid_low) | (stays[name] > term.valid_high)
            )
            value = value.fillna(term.imputed).clip(term.clip_low, term.clip_high)
        total = total + term.coefficient * value
    return expit(total)


def draw(seed, count=900):
    random = np.random.default_rng(seed)
    stays = pd.DataFrame({"stay_id": [f"{seed}-{i:04}" for i in range(count)]})
    stays["site"], stays["ward"] = random.choice([*"ABC"], count), random.choice([*"xyz"], count)
    stays["age"], stays["weight"], stays["crp"] = random.normal((65, 80, 5), 9, (count, 3)).T
    signal = (
        (stays["age"] + stays["crp"] - 70) / 9 + (stays["ward"] == "x") + (stays["site"] == "C")
    )
    stays["label"] = 1 * (random.random(count) < expit(signal - 1))
    for name in "age", "weight", "crp", "ward":
        stays[name] = stays[name].mask(random.random(count) < 0.1)
    return stays


@pytest.mark.parametrize("scenario", [("scenario=final",), ("scenario=recalibrate", "holdout=C")])
def test_the_equation_gives_the_scores(command, tmp_path, scenario):
    new = draw(1)
    new.loc[:3, "crp"], new.loc[4:6, "age"], new.loc[7:9, "ward"] = [900, -900] * 2, 400, "unseen"
    for name, stays in {"old": draw(0), "new": new}.items():
        (tmp_path / name).mkdir()
        stays.to_csv(tmp_path / name / "stays.csv", index=False)
    inputs = "data.static=[age,weight,crp,ward]"
    trained = command("train", "data=table", "data.root=old", inputs, "model=logistic", *scenario)
    scored = command("predict", f"run={trained.out}", "data=table", "data.root=new")
    for file in "coefficients", "figures/coefficients":
        found = risks(trained.csv(file), new)
        np.testing.assert_allclose(found, scored.predictions()["score"], atol=1e-6)
    assert "No input was found to lie far" in scored.stdout


def test_the_equation_of_hourly_inputs_gives_the_scores(command):
    data = "data.sites=4", "data.stays=400"
    trained = command("train", *data, "model=logistic", "holdout=H1")
    folder = command("prepare", *data).out
    stays, hours = (pd.read_parquet(folder / f"{name}.parquet") for name in ("stays", "hours"))
    every_hour = pd.MultiIndex.from_product([stays["stay_id"], range(48)])
    filled = hours.set_index(["stay_id", "hour"]).reindex(every_hour).groupby(level=0).ffill()
    summaries = filled.groupby(level=0).agg(["min", "max", "mean", "last"])
    stays = stays.join(summaries.set_axis(summaries.columns.map("_".join), axis=1), on="stay_id")
    scores = command("predict", f"run={trained.out}").predictions()["score"]
    np.testing.assert_allclose(risks(trained.csv("coefficients"), stays), scores, atol=1e-5)


def test_the_equation_gives_the_scores_of_the_stroke_trial(command, real_data):
    trained = command("train", "data=ist", f"data.root={real_data / 'ist'}", "scenario=final")
    scored = command("predict", f"run={trained.out}").predictions()
    trial = pd.read_csv(real_data / "ist" / "IST_corrected.csv.gz", low_memory=False)
    trial = trial.assign(age=trial["AGE"], gender=trial["SEX"].map({"F": "female", "M": "male"}))
    found = risks(trained.csv("coefficients"), trial)
    np.testing.assert_allclose(np.sort(found), np.sort(scored["score"]), atol=1e-6)


def test_the_equation_shows_no_patients_value():
    stays = draw(0).assign(rare=np.nan)
    stays.loc[:2, "rare"] = 7.5, 8.5, 9.5
    result = leave_one_out(Cohort.from_frames(stays, static=["crp", "rare"]), "logistic")
    table = result.table("coefficients").set_index("feature")
    assert list(table.loc["rare", ["coefficient", "imputed"]]) == [0, 0]
    assert (3 * table.loc["crp", ["clip_low", "clip_high"]] % 10).round(6).isin([0, 10]).all()
