"""Inputs far from the training stays' are named, and a fresh sample of those stays is not."""

import json

import numpy as np
import pandas as pd
import pytest

from ood_icu import Cohort
from ood_icu.data.cohort.input_schema import InputSchema
from ood_icu.data.cohort.input_shift import profile_of, shifted_inputs
from ood_icu.privacy.policy import DisclosureControl
from ood_icu.reporting.input_shift import input_shift_message

pytestmark = pytest.mark.filterwarnings("error")
INPUTS = ["age", "lactate", "smoker", "year", "state"]


def draw(seed, sizes):
    """With a long tail, gaps, a yes or no, a number that rounding flattens, and a rare level."""
    random, count = np.random.default_rng(seed), sum(sizes)
    columns = {
        "site": np.repeat([f"S{i}" for i in range(len(sizes))], sizes),
        "label": random.random(count) < 0.3,
        "age": random.normal(72, 10, count).clip(55, 100).round(),
        "lactate": np.where(random.random(count) < 0.4, np.nan, random.lognormal(0, 1.5, count)),
        "smoker": 1.0 * (random.random(count) < 0.6),
        "year": random.integers(2016, 2024, count),
        "state": random.choice(["alert", "drowsy", "unconscious"], count, p=[0.77, 0.22, 0.01]),
    }
    return pd.DataFrame(columns)


def cohort(stays):
    return Cohort.from_frames(stays, static=INPUTS)


@pytest.fixture(scope="module")
def profiles():
    """As this release keeps it, and as the last one did."""
    saved = InputSchema.of(
        cohort(draw(0, [2000])), np.arange(2000), DisclosureControl(10)
    ).to_json()
    earlier = {key: value for key, value in saved.items() if key != "profile"}
    return [InputSchema.from_json(each).profile for each in (saved, earlier)]


def test_a_fresh_sample_raises_nothing_at_any_of_300_sites(profiles):
    fresh = cohort(draw(1, [4, 10, 15, 30, 60, 300] * 50))
    for profile in profiles:
        assert shifted_inputs(profile, fresh, DisclosureControl(10)).empty


def test_each_kind_of_shift_is_found_at_its_own_site(profiles):
    stays = draw(2, [150] * 5 + [6, 7])
    stays.loc[stays["site"].isin(["S0", "S5", "S6"]), "age"] -= 45
    stays.loc[stays["site"] == "S0", "state"] = "unconscious"
    stays.loc[stays["site"] == "S1", "lactate"] = np.nan
    stays.loc[stays["site"] == "S2", "smoker"] = [1] * 147 + [0] * 3
    stays.loc[stays["site"] == "S3", "state"] = ["drowsy", "drowsy", "alert"] * 50
    table, earlier = (
        shifted_inputs(profile, cohort(stays), DisclosureControl(10)) for profile in profiles
    )
    shifts = table.set_index(["site", "feature"])
    assert set(shifts.index) == {
        *[("S0", "age"), ("S0", "state"), ("S1", "lactate"), ("S2", "smoker"), ("S3", "state")],
        ("the small sites together", "age"),
    }
    assert shifts.loc[("S2", "smoker"), ["share", "mean"]].isna().all()  # they would count three
    assert shifts.loc[("S0", "age"), "mean"] == pytest.approx(stays["age"][:150].mean())
    said = input_shift_message(table, [], len(INPUTS))
    assert "state is drowsy in 67% of stays, against 2" in said
    assert "state is unconscious in 100% of stays" in said
    assert ("S0", "age") in earlier.set_index(["site", "feature"]).index


def test_a_model_keeps_nothing_of_a_few_patients():
    stays, kept = draw(3, [200]).assign(smoker=0.0, state="alert"), []
    for few in 2, 7:
        stays.loc[: few - 1, ["smoker", "state", "age"]] = 1.0 + few, f"bitten {few}", np.nan
        stays["lactate"] = np.where(stays.index < few, few, np.nan)
        profile = profile_of(cohort(stays), np.arange(200), DisclosureControl(10))
        kept.append(json.dumps([profile["smoker"], profile["state"], profile["age"]["missing"]]))
        assert "lactate" not in profile
    assert kept[0] == kept[1]
