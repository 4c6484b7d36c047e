"""A quick part of benchmarks/simulation.py, held to the same targets."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import simulated_chances, simulated_coverage, simulated_use, simulated_verdicts
from ood_icu.config import IntervalMethod
from ood_icu.stats.intervals import Interval, over_seeds

SMALL = IntervalMethod.small_sample


def missed(findings):
    gated = [found for found in findings if (found.least, found.most) != (None, None)]
    assert gated, "no finding with a target was chosen"
    return [str(finding) for finding in gated if not finding.met]


@pytest.mark.slow
def test_no_site_differing_rarely_raises_a_flag():
    assert not missed(simulated_verdicts.false_alarms("true risks", 200))


@pytest.mark.slow
def test_planted_sites_are_found():
    assert not missed(f for f in simulated_verdicts.power(20) if "together" in f.what)


@pytest.mark.slow
def test_uneven_sites_that_are_sound_are_not_flagged():
    """A few studies are too few for a rate of 2% in each world, so it is taken over them all."""
    findings = list(simulated_verdicts.uneven_sites(15))
    assert np.mean([finding.value for finding in findings if finding.most == 0.02]) <= 0.02
    assert not missed(finding for finding in findings if finding.most != 0.02)


@pytest.mark.slow
@pytest.mark.parametrize("world", ["alike", "intercepts of sd 0.15", "a tenth inflated"])
def test_use_can_be_believed(world):
    assert not missed(simulated_chances.trustworthy(world, 127, 20))


@pytest.mark.slow
def test_following_the_decisions_helps_in_worlds_drawn_at_random():
    """A few worlds are too few for each stratum's targets, or for the rate of false flags."""
    worlds = pd.DataFrame(map(simulated_use.followed, range(30)))
    over_all = [f for f in simulated_use.following(worlds) if f.what.startswith("all")]
    assert not missed(f for f in over_all if "any flag" not in f.what)


@pytest.mark.slow
def test_the_papers_selection_reports_bad_luck():
    paper, independent = simulated_verdicts.selection_bias(25)
    assert paper.met
    assert independent.value == pytest.approx(0.86, abs=0.02)


@pytest.mark.slow
def test_a_site_of_fifty_stays_is_covered():
    assert not missed(simulated_coverage.site(50, SMALL, 500))


@pytest.mark.slow
def test_scenarios_and_their_differences_are_covered():
    assert not missed(simulated_coverage.scenarios(300, 0.02, SMALL, 250))


@pytest.mark.slow
def test_a_new_hospital_is_covered():
    assert not missed(simulated_coverage.new_hospital(16, "normal", 120))


@pytest.mark.parametrize("seed_sd", [0.5, 4, 20])
def test_three_seeds_are_covered_whatever_their_share_of_the_error(seed_sd):
    random = np.random.default_rng(0)
    studies = random.normal(size=(3000, 1)) + random.normal(0, seed_sd, (3000, 3))
    ends = [
        over_seeds(Interval(*(seeds.mean() + np.array([0, -1.96, 1.96]))), seeds)
        for seeds in studies
    ]
    assert 0.925 <= np.mean([low <= 0 <= high for _, low, high in ends]) <= 0.98
