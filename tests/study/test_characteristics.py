"""characteristics.csv against pandas, and before a reader who subtracts."""

import numpy as np
import pandas as pd
import pytest

from ood_icu import Cohort
from ood_icu.config import EnvironmentRule
from ood_icu.privacy.policy import DisclosureControl
from ood_icu.protocol.environments import assign_environments
from ood_icu.study.cohort_tables import environment_tables

pytestmark = pytest.mark.filterwarnings("error")
INPUTS = ["age", "gender", "x", "smoker", "kind"]


def draw(sizes):
    random, count = np.random.default_rng(0), sum(sizes)
    columns = {
        "stay_id": [f"{i:05}" for i in range(count)],
        "site": np.repeat([f"S{i}" for i in range(len(sizes))], sizes),
        "label": random.random(count) < 0.3,
        "age": random.uniform(20, 90, count),
        "gender": random.choice(["female", "male"], count),
        "x": np.where(random.random(count) < 0.3, np.nan, random.normal(size=count)),
        "smoker": 1.0 * (random.random(count) < 0.3),
        "kind": random.choice(["a", "b", "c"], count, p=[0.6, 0.3, 0.1]),
    }
    return pd.DataFrame(columns)


def tables(stays):
    cohort = Cohort.from_frames(stays, static=INPUTS)
    environments = assign_environments(
        cohort, EnvironmentRule(min_stays=1), 0, DisclosureControl(10)
    )
    return environment_tables(cohort, environments)


def test_the_figures_are_those_of_pandas_and_small_sites_count_over_all():
    stays = draw([400, 300, *[25] * 12, 6, 7, 8])
    table = tables(stays)["characteristics"]
    assert not {"S14", "S15"} & set(table["environment"])
    whole = table[~table["partial"]]
    assert {"age", "x", "kind"} <= set(whole.query("overall")["feature"])
    for row in whole.itertuples():
        own = (stays if row.overall else stays[stays["site"] == row.environment])[row.feature]
        wanted = {"stays": len(own), "missing": own.isna().mean()}
        if pd.isna(row.level):
            wanted |= {"mean": own.mean(), "sd": own.std()}
        else:
            wanted |= {"share": (own == row.level).mean()}
        for name, value in wanted.items():
            is_large = row.environment in ("all", "S0", "S1")
            if is_large or pd.notna(getattr(row, name)):
                assert getattr(row, name) == pytest.approx(value)
        counts = own.value_counts()
        assert pd.isna(row.share) or not 0 < counts.get(row.level, 0) < 10
        assert pd.isna(row.missing) or not 0 < own.isna().sum() < 10


def test_no_table_depends_on_a_few_patients_values():
    """If any sum or difference of figures gave them, changing them would change a figure."""
    found = []
    for few, value in (2, 1.5), (6, -2.5):
        stays = draw([400, 300, 200, 4])
        here, odd = stays["site"] == "S2", stays.index.isin(range(700, 700 + few))
        stays.loc[here, "x"] = np.where(stays.index[here] < 703, value, np.nan)
        stays.loc[here, ["smoker", "gender", "kind"]] = 0.0, "female", "a"
        stays.loc[700:749, "kind"] = "b"
        stays.loc[odd, ["smoker", "gender", "kind"]] = 1.0, "male", "c"
        stays.loc[900:, ["age", "x", "kind"]] = 50 + value, value, f"bitten {few}"
        found.append(tables(stays))
    for name, table in found[0].items():
        pd.testing.assert_frame_equal(table, found[1][name])
    overall = found[0]["characteristics"].query("overall").set_index("feature")
    assert list(overall.loc[["age", "x", "smoker"], "partial"]) == [False, True, True]
    assert list(overall.loc[["x", "smoker"], "mean"].isna()) == [False, True]
