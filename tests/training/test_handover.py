"""Recognising training stays in a table with no ids, where a stay's id is its row's number."""

import numpy as np
import pandas as pd
import pytest

from ood_icu import Cohort
from ood_icu.store import files
from ood_icu.training.handover import FINGERPRINTS, trained_on, write_fingerprints

#: From inputs that no two stays share, to inputs that every stay shares with others.
KINDS = {"fine": ["age", "lactate"], "middling": ["age", "score"], "coarse": ["score"]}


def table(seed, sites="ABC"):
    rng = np.random.default_rng(seed)
    inputs = {"age": rng.integers(20, 90, 1500), "score": rng.integers(0, 12, 1500)}
    inputs |= {"lactate": rng.lognormal(size=1500), "label": rng.integers(0, 2, 1500)}
    return pd.DataFrame({"site": rng.choice(list(sites), 1500), **inputs})


STAYS = table(0)
SEEN = (STAYS["site"] != "C") & (STAYS.index % 5 > 0)


@pytest.fixture
def marked(tmp_path, kind):
    def cohort(stays):
        return Cohort.from_frames(stays.reset_index(drop=True), static=KINDS[kind])

    write_fingerprints(tmp_path, cohort(STAYS), np.flatnonzero(SEEN))
    return lambda stays: trained_on(tmp_path, cohort(stays)).set_axis(stays.index).sort_index()


@pytest.mark.parametrize("kind", KINDS)
def test_every_training_stay_is_marked_in_a_resorted_table_and_no_held_out_one(marked, kind):
    assert marked(STAYS).equals(SEEN.rename("patient_id"))
    found = marked(STAYS.sample(frac=1, random_state=0))
    assert found[SEEN].all()
    assert found[STAYS["site"] == "C"].mean() < 0.1  # a row's number and inputs may match by chance
    if kind == "fine":
        assert list(found) == list(SEEN)


@pytest.mark.parametrize("kind", ["fine", "middling"])
def test_part_of_the_table_is_recognised_under_new_names_for_its_sites(marked):
    part = STAYS.sample(frac=0.6, random_state=0)
    assert marked(part)[SEEN[part.index].sort_index()].all()
    assert marked(STAYS[::-1].replace({"site": {"A": "North"}}))[SEEN].all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sites", ["ABC", "XYZ"])
def test_strangers_with_the_same_inputs_are_not_marked(marked, sites):
    assert marked(table(1, sites)).mean() < 0.1


@pytest.mark.parametrize("kind", ["fine"])
def test_fingerprints_by_id_alone_still_serve(marked, tmp_path):
    seen = np.unique(files.read_arrays(tmp_path / FINGERPRINTS)["seen"])
    files.write_arrays(tmp_path / FINGERPRINTS, {"seen": seen})
    assert list(marked(STAYS)) == list(SEEN)
