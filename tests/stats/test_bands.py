import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ood_icu.stats.bands import bands
from ood_icu.stats.sample import Sample


@given(st.lists(st.integers(0, 40), min_size=12, max_size=12), st.integers(1, 3))
def test_no_band_between_any_two_cuts_has_under_ten_patients(ties, stays_each):
    score = np.linspace(0.01, 0.9, 12).repeat(np.add(ties, 3))
    label, patient = np.arange(len(score)) % 3 == 0, np.arange(len(score)) // stays_each
    bins, alerts = bands(Sample.of(label, score, patient), 10, [0.33])
    assert sum(point.stays for point in bins) == len(score)
    assert sum(point.events for point in bins) == label.sum()
    for threshold, raised, right in alerts:
        assert (raised, right) == ((score >= threshold).sum(), label[score >= threshold].sum())
    cuts = {
        0,
        *np.cumsum([point.stays for point in bins]),
        *(len(score) - a.alerts for a in alerts),
    }
    assert all(len(set(band)) >= 10 for band in np.split(patient, sorted(cuts)[1:-1]))
