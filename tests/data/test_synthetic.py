from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from ood_icu.data.cohort.contents import Task
from ood_icu.data.synthetic import Difference, Synthetic


@settings(max_examples=15)
@given(st.integers(4, 40), st.integers(0, 300))
def test_sizes_and_plants(sites, spare):
    cohort = Synthetic(sites, 50 * sites + spare).read(Task.mortality, {})
    sizes = cohort.stays["site"].value_counts()
    assert (len(sizes), sizes.sum()) == (sites, 50 * sites + spare)
    assert sizes.min() >= 50
    plants = Counter(cohort.truth.values())
    assert plants["none"] >= sites / 2
    assert sites < 8 or set(Difference) < set(plants)


def test_the_default_split_is_the_changed_sites_at_any_shift():
    shifted, level = (Synthetic(10, 600, shift=s).read(Task.mortality, {}) for s in (1, 0))
    changed = [site for site, kind in shifted.truth.items() if kind == "changed_relation"]
    assert shifted.default_split == level.default_split == {"test": changed}
    assert set(level.truth.values()) == {"none"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Mean of empty slice")
def test_each_plant_does_what_it_says():
    cohort = Synthetic(8, 40_000).read(Task.mortality, {})
    kind, labels = cohort.stays["site"].map(cohort.truth).to_numpy(), cohort.labels
    means = np.c_[np.nanmean(cohort.hours, 1), cohort.stays["age"]]
    inputs = np.nan_to_num((means - np.nanmean(means, 0)) / np.nanstd(means, 0))
    scores = (
        LogisticRegression()
        .fit(inputs[kind == "none"], labels[kind == "none"])
        .predict_proba(inputs)[:, 1]
    )
    auroc = {k: roc_auc_score(labels[kind == k], scores[kind == k]) for k in set(kind)}
    observed = {k: labels[kind == k].mean() / scores[kind == k].mean() for k in set(kind)}

    assert labels[kind == "none"].mean() == pytest.approx(0.11, abs=0.01)
    assert auroc["none"] == pytest.approx(0.86, abs=0.02)
    assert auroc["none"] - auroc["changed_relation"] == pytest.approx(0.15, abs=0.03)
    assert auroc["narrow_case_mix"] < 0.76
    assert observed["narrow_case_mix"] == pytest.approx(1, abs=0.2)
    assert observed["other_base_rate"] < 0.7
    charted = cohort.measured()[kind == "absent_interface"].any()
    assert (charted["heart_rate"], charted["gcs_total"], charted["glucose"]) == (False, False, True)
