import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ood_icu.data.cohort.builder import Chart, in_range
from ood_icu.data.cohort.features import Feature

READING = st.tuples(st.integers(0, 1), st.sampled_from([0, 59, 60, 61, 119]), st.integers(-2, 12))


@given(st.lists(READING, min_size=1, max_size=30), st.booleans(), st.integers(1, 4))
def test_a_chart_equals_the_rule_worked_by_hand_in_any_batches(readings, categorical, batches):
    chart = Chart(Feature("x", 1, 10, categorical=categorical), stays=2, hours=2)
    for batch in np.array_split(np.array(readings), batches):
        chart.add(*batch.T)

    expected = np.full((2, 2), np.nan, np.float32)
    for stay, hour in np.ndindex(2, 2):
        valid = [(m, v) for s, m, v in readings if (s, m // 60) == (stay, hour) and 1 <= v <= 10]
        if latest := [v for m, v in valid if m == max(valid)[0]]:
            expected[stay, hour] = min(latest) if categorical else np.mean(latest)
    np.testing.assert_array_equal(chart.values(), expected)
    assert chart.rejected.sum() == sum(not 1 <= value <= 10 for _, _, value in readings)


def test_a_value_on_the_limit_is_still_in_range_once_stored():
    assert in_range(Feature("x", 0.7, 1.1), np.float32([0.7, 1.1]).astype(np.float64)).all()
