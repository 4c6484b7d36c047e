"""New data is read as a model's own was, and refused if it cannot be."""

import json

import numpy as np
import pandas as pd
import pytest

from ood_icu.data.cohort.cohort import save_cohort
from ood_icu.data.cohort.input_schema import InputSchema
from ood_icu.data.eicu.source import Eicu
from ood_icu.data.physionet2012 import PhysioNet2012
from ood_icu.data.table.source import Tables
from ood_icu.errors import UserError
from ood_icu.privacy.policy import DisclosureControl

RNG = np.random.default_rng(0)
STAYS = pd.DataFrame(
    {
        "stay_id": range(60),
        "hospital": ["A", "B"] * 30,
        "label": [0, 0, 1] * 20,
        "diagnosis": ["Sepsis"] * 30 + ["Trauma"] * 29 + ["Kuru"],
    }
)
ROWS = pd.DataFrame(
    {
        "stay_id": range(60),
        "at": 90,
        "FiO2": RNG.integers(21, 100, 60),
        "crea": np.where(np.arange(60) < 9, -1, RNG.lognormal(0, 0.4, 60).round(2)),
    }
)
KEYS = {
    "hourly": ["fio2", "creatinine"],
    "columns": {"site": "hospital", "time": "at", "creatinine": "crea"},
    "ranges": {"fio2": [0, 100]},
    "time_unit": "minutes",
    "missing": [-1],
    "hours": 6,
}


def write(folder, stays=STAYS, rows=ROWS):
    folder.mkdir(exist_ok=True)
    stays.to_csv(folder / "stays.csv", index=False)
    rows.to_csv(folder / "measurements.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    cohort = Tables(write(tmp_path_factory.mktemp("own")), **KEYS).read("mortality", {})
    saved = json.dumps(InputSchema.of(cohort, np.arange(60), DisclosureControl(10)).to_json())
    return cohort, InputSchema.from_json(json.loads(saved))


@pytest.fixture
def new(trained, tmp_path):
    def read(stays=STAYS, rows=ROWS, unmeasured=(), accept=(), **keys):
        source = trained[1].configure_source(Tables(write(tmp_path, stays, rows), **keys))
        return trained[1].conform(source.read(None, {}), unmeasured, accept)

    return read


def assert_same_inputs(got, expected):
    np.testing.assert_allclose(got.hours, expected.hours, rtol=1e-6)
    assert list(got.stays["diagnosis"]) == list(expected.stays["diagnosis"])


def test_the_same_files_need_no_key_again(trained, new):
    assert_same_inputs(new(), trained[0])


def test_the_usual_names_and_the_users_own_keys_serve_too(trained, new):
    stays = STAYS.rename(columns={"hospital": "site"})
    rows = ROWS.rename(columns={"crea": "creatinine", "at": "hour"}).assign(hour=1.5)
    assert_same_inputs(new(stays, rows), trained[0])
    assert_same_inputs(
        new(rows=ROWS.rename(columns={"crea": "cr"}), columns={"creatinine": "cr"}), trained[0]
    )


def test_a_prepared_folder_is_not_converted_twice(trained, tmp_path):
    cohort, recipe = trained
    save_cohort(cohort, tmp_path)
    assert_same_inputs(
        recipe.conform(recipe.configure_source(Tables(tmp_path)).read(None, {})), cohort
    )


def test_another_unit_is_refused_until_it_is_converted_or_accepted(trained, new):
    rows = ROWS.assign(crea=ROWS["crea"].where(ROWS["crea"] < 0, 88.4 * ROWS["crea"]))
    with pytest.raises(UserError, match=r"creatinine.*in training.*\[\[creatinine,FACTOR"):
        new(rows=rows)
    assert_same_inputs(new(rows=rows, convert=[["creatinine", 1 / 88.4]]), trained[0])
    assert np.nanmin(new(rows=rows, accept=["creatinine"]).hours[:, :, 1]) > 20


def test_letter_case_is_folded_and_other_spellings_are_refused(new):
    shouted = new(STAYS.assign(diagnosis=STAYS["diagnosis"].str.upper()))
    assert set(shouted.stays["diagnosis"]) == {"Sepsis", "Trauma", "KURU"}
    with pytest.raises(UserError, match=r"0% of the values of diagnosis.*accept=\[diagnosis\]"):
        new(STAYS.assign(diagnosis="A41.9"))


def test_a_lacking_feature_must_be_named(new):
    with pytest.raises(UserError, match=r"needs creatinine, which this cohort lacks.*unmeasured="):
        new(rows=ROWS.drop(columns="crea"))
    assert np.isnan(
        new(rows=ROWS.drop(columns="crea"), unmeasured=["creatinine"]).hours[..., 1]
    ).all()


def test_a_recipe_holds_only_what_its_own_stays_share(trained):
    cohort, recipe = trained
    assert recipe.levels == {"diagnosis": ["Sepsis", "Trauma"]}
    sepsis = np.flatnonzero(cohort.stays["diagnosis"] == "Sepsis")
    assert InputSchema.of(cohort, sepsis, DisclosureControl(10)).levels == {"diagnosis": ["Sepsis"]}
    assert not InputSchema.of(cohort, sepsis[:9], DisclosureControl(10)).quartiles


def test_built_in_sources_follow_the_model_where_the_user_is_silent(trained):
    recipe = trained[1]
    assert recipe.configure_source(PhysioNet2012()) == PhysioNet2012(hours=6, features="all")
    assert recipe.configure_source(PhysioNet2012(hours=24)).hours == 24
    from_eicu = InputSchema(48, recipe.hourly[:1], (), keys={"tables": ["lab"]})
    assert from_eicu.configure_source(Eicu()) == Eicu(tables=["lab"], hours=48)
