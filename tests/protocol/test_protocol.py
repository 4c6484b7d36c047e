from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ood_icu.config import EnvironmentRule, Experiment, Sampling, Scenario, SplitOptions
from ood_icu.data.cohort.contents import Task
from ood_icu.data.synthetic import Synthetic
from ood_icu.errors import UserError
from ood_icu.protocol.environments import Part, assign_environments, assign_parts
from ood_icu.protocol.splits import (
    Split,
    candidate_split,
    feature_splits,
    named_lists,
    named_split,
    resample,
    scenario_stays,
    source_split,
    thin,
)
from ood_icu.study.cohort_tables import describe_grouped

COHORT = Synthetic(sites=6, stays=2000).read(Task.mortality, {})
SITES = assign_environments(COHORT, EnvironmentRule(), 0)
SPLIT = named_split(SITES.names, {"test": ["H1"], "val": ["H3"]})


def stays(scenario, sampling=Sampling.imbalanced, split=SPLIT, environments=SITES):
    return scenario_stays(environments, split, scenario, sampling, seed=0)


def where(rows):
    return set(SITES.of(rows)), {Part(part) for part in SITES.parts[rows]}


def test_parts_are_70_10_20_and_depend_on_patient_and_seed_alone():
    ids = [str(i) for i in range(30_000)]
    parts = assign_parts(ids, 0)
    np.testing.assert_allclose(np.bincount(parts) / len(ids), [0.7, 0.1, 0.2], atol=0.01)
    assert (assign_parts(ids[::-7], 0) == parts[::-7]).all()
    assert (assign_parts(ids, 1) != parts).mean() > 0.4


@pytest.mark.parametrize(
    ("scenario", "train", "val"),
    [
        (Scenario.erm, {"H2", "H4", "H5", "H6"}, {"H3"}),
        (Scenario.ermid, {"H1"}, {"H1"}),
        (Scenario.finetune, {"H1"}, {"H1"}),
        (Scenario.merged, set(SITES.names), set(SITES.names)),
    ],
)
def test_who_trains_and_who_stops(scenario, train, val):
    assert where(stays(scenario).train) == (train, {Part.train})
    assert where(stays(scenario).val) == (val, {Part.val})


def test_without_a_validation_environment_erm_stops_on_the_training_ones():
    split = named_split(SITES.names, {"test": ["H1"]})
    assert where(stays(Scenario.erm, split=split).val) == (set(split.train), {Part.val})


@pytest.mark.parametrize("scenario", [each for each in Scenario if each != "final"])
def test_scenarios_share_one_test_set_and_resampled_sizes_equal_ermids(scenario):
    for sampling in Sampling:
        assert list(stays(scenario, sampling).test) == list(SITES.rows(["H1"], Part.test))
    assert len(stays(scenario, Sampling.resampled).train) == len(stays(Scenario.ermid).train)


def test_erm_never_trains_on_a_patient_of_a_test_environment():
    visitor, host = stays(Scenario.erm).train[0], SITES.rows(["H1"])[0]
    table = COHORT.stays.copy()
    table.loc[host, "patient_id"] = table.loc[visitor, "patient_id"]
    shared = assign_environments(replace(COHORT, stays=table), EnvironmentRule(), 0)
    assert list(stays(Scenario.erm, environments=shared).train) == list(
        stays(Scenario.erm).train[1:]
    )


@given(st.lists(st.integers(1, 200), min_size=1, max_size=12), st.integers(1, 600))
def test_resampling_is_exact_and_proportional_and_keeps_every_group(counts, size):
    groups = np.repeat(np.arange(len(counts)), counts)
    drawn = resample(np.arange(len(groups)), groups, size, seed=0)
    size = min(size, len(groups))
    assert len(set(drawn)) == len(drawn) == size
    kept, fair = (
        np.bincount(groups[drawn], minlength=len(counts)),
        np.array(counts) * size / len(groups),
    )
    assert kept.min() >= (size >= len(counts))
    assert np.abs(kept - fair).max() < 1 + (fair < 1).sum()


def test_smaller_local_samples_nest_in_larger_ones():
    small, large = (thin(stays(Scenario.ermid), size, seed=0) for size in (20, 40))
    assert len(small.train) == 20
    assert set(small.train) < set(large.train)
    assert set(small.val) <= set(large.val)


def test_the_largest_candidates_test_until_a_tenth_of_stays():
    sizes = {"big": 850, "a": 60, "b": 40, "c": 30, "d": 20}
    assert candidate_split(sizes, "dcba") == Split(("big",), ("c", "d"), ("a", "b"))
    assert candidate_split(sizes, ["big"]).test == ("big",)


def test_a_published_split_skips_the_absent_and_leaves_out_the_unlisted():
    lists = {"train": ["a", "x"], "val": ["y"], "test": ["b"]}
    assert source_split(["a", "b", "c"], lists) == Split(("a",), (), ("b",), absent=("x", "y"))
    with pytest.raises(UserError, match="no default split"):
        source_split(["a", "c"], lists)


def test_a_split_file_keeps_names_as_text(tmp_path):
    (tmp_path / "split.yaml").write_text("test: [007, 1.10, NA, no]")
    assert named_lists(SplitOptions(split={"file": tmp_path / "split.yaml"})) == {
        "test": ["007", "1.10", "NA", "no"]
    }


def test_small_environments_are_left_out_and_counted():
    large = assign_environments(COHORT, EnvironmentRule(min_stays=300), 0)
    small = sum(size for size in SITES.sizes().values() if size < 300)
    described = describe_grouped(COHORT, large, Experiment(environment={"min_stays": 300}))
    assert list(described.tables["attrition"].iloc[-1][["dropped", "left"]]) == [
        small,
        2000 - small,
    ]
    assert (large.codes < 0).sum() == small > 0


def test_appendix_d3s_test_sets():
    found = {
        name: COHORT.stays.iloc[e.rows(split.test)] for name, e, split in feature_splits(COHORT, 0)
    }
    ages = COHORT.stays["age"]
    assert len(found["oldest_deciles"]) == (ages >= found["oldest_deciles"]["age"].min()).sum()
    assert len(found["oldest_deciles"]) == pytest.approx(400, abs=45)
    assert len(found["youngest_decile"]) == (ages <= ages.quantile(0.1, "lower")).sum()
    assert {*found["young_women"]["gender"], *found["old_women"]["gender"]} == {"female"}
    assert found["young_women"]["age"].max() < 50 < 78 < found["old_women"]["age"].min()
