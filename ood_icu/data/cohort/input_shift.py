"""Which of a new cohort's inputs lie far from the training stays', site by site.

A model keeps the shares of its training stays in a few bands of each input. An input has shifted
where some band is much fuller than that. Shares need no distribution, and no wild value moves them.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.data.cohort.cohort import Cohort
from ood_icu.privacy.policy import TOGETHER, DisclosureControl

#: A share has shifted if Cohen's h is this large, as from 25% to 50%, or from 1% to 12%.
FAR = 0.5
#: The most chance that anything is said of a fresh sample of the training population.
FALSE_ALARMS = 0.01
#: Rarer levels share one band.
COMMON_LEVEL = 0.005
#: A model that kept only quartiles did not say how many patients they are of.
ASSUMED_PATIENTS = 30
MISSING = "missing"
COLUMNS = ["site", "feature", "band", "training_share", "share", "training_mean", "mean"]

#: By input: its `patients`, the share `missing`, and any `mean`, `cuts` or `levels`.
Profile = Mapping[str, Mapping[str, Any]]


class Band(NamedTuple):
    name: str
    training_share: float
    #: 1 for a stay that is in it, 0 for one that is not, and NaN for one that cannot be placed.
    holds: pd.Series


def profile_of(cohort: Cohort, rows: NDArray, policy: DisclosureControl) -> Profile:
    """Of the training `rows`. No band, and no difference of bands, has too few patients."""
    patients, found = pd.factorize(cohort.stays["patient_id"])[0][rows], {}
    for name, values in cohort.stay_values().iloc[rows].items():
        known = values.notna().to_numpy()
        count = _distinct(patients[known])
        if not policy.allows(count):
            continue
        describe = _of_number if values.dtype == float else _of_category
        found[str(name)] = describe(values[known], patients[known], policy) | {
            "patients": int(str(count)[0].ljust(len(str(count)), "0")),
            MISSING: 0.0 if policy.are_few(patients[~known]) else _rounded(1 - known.mean()),
        }
    return found


def _of_number(values: pd.Series, patients: NDArray, policy: DisclosureControl) -> dict[str, Any]:
    """`cuts` lie near the quartiles, each with the share of values up to it."""
    deciles = np.unique([_rounded(value) for value in values.quantile(np.arange(10) / 10)])
    shares = np.sort(values).searchsorted(deciles, "right") / len(values)
    nearest = abs(np.where(shares < 1, shares, np.inf) - np.c_[[0.25, 0.5, 0.75]]).argmin(axis=1)
    cuts, left = [], np.ones(len(values), bool)
    for i in np.unique(nearest):
        above = (values > deciles[i]).to_numpy()
        if all(policy.allows(_distinct(patients[part])) for part in (left & ~above, above)):
            cuts.append([float(deciles[i]), _rounded(shares[i])])
            left = above
    # With no cut, all but a few values may be alike, and the mean would tell of those few.
    return {"cuts": cuts, "mean": _rounded(values.mean()) if cuts else None}


def _of_category(values: pd.Series, patients: NDArray, policy: DisclosureControl) -> dict[str, Any]:
    shares, rare = values.value_counts(normalize=True), policy.small_groups(patients, values)
    common = [level for level in shares.index[shares >= COMMON_LEVEL] if level not in rare]
    if policy.are_few(patients[~values.isin(common)]):  # subtraction would count them
        shares = shares / shares[common].sum()
    return {"levels": {level: _rounded(shares[level]) for level in common}}


def profile_of_quartiles(quartiles: Mapping[str, Sequence[float]]) -> Profile:
    """For a model that kept no more: at most a quarter lay beyond each, allowing for rounding."""
    return {
        name: {
            "patients": ASSUMED_PATIENTS,
            "tails": [_rounded(low - 0.011 * abs(low)), _rounded(high + 0.011 * abs(high))],
        }
        for name, (low, _, high) in quartiles.items()
    }


def _distinct(patients: NDArray) -> int:
    return int(np.count_nonzero(np.bincount(patients)))


def _rounded(value: Any) -> float:
    return float(f"{value:.3g}")


def shifted_inputs(profile: Profile, cohort: Cohort, policy: DisclosureControl) -> pd.DataFrame:
    """For each site and input that has shifted, the band that has grown most. The furthest first.

    A `share` that would count a few patients is left out, and the `mean` with it.
    """
    patients, sites = cohort.stays["patient_id"], cohort.stays["site"]
    sites = sites.mask(sites.isin(policy.small_groups(patients, sites)), TOGETHER)
    site, names = pd.factorize(sites, sort=True)
    patient, pairs = pd.factorize(pd.factorize(patients)[0] * len(names) + site)
    site_of_patient = pairs % len(names)

    def count_patients(among: pd.Series) -> NDArray:
        present = np.bincount(patient, among, len(pairs)) > 0
        return np.bincount(site_of_patient[present], minlength=len(names))

    tests = []
    for name, values in cohort.stay_values().filter(list(profile)).items():
        usual = profile[str(name)]
        mean = values.groupby(site).mean() if values.dtype == float else np.nan
        for band, training_share, holds in _bands(values, usual):
            here, inside, outside = map(count_patients, (holds.notna(), holds == 1, holds == 0))
            share, there = holds.groupby(site).mean().where(policy.allows(here)), usual["patients"]
            # Fisher's exact test, with each patient counted once.
            events = np.floor(share.fillna(0) * here + 1e-9)
            everyone = events + np.ceil(training_share * there)
            is_safe = ~(policy.is_small_cell(inside) | policy.is_small_cell(outside))
            columns = {
                "site": names,
                "feature": name,
                "band": band,
                "training_share": training_share,
                "share": share.where(is_safe),
                "training_mean": np.nan if usual.get("mean") is None else usual["mean"],
                "mean": pd.Series(mean, share.index).where(is_safe & (band != MISSING)),
                "size": 2 * (np.arcsin(share**0.5) - np.arcsin(training_share**0.5)),
                "test": [*zip(events - 1, here + there, everyone, here, strict=True)],
            }
            tests.append(pd.DataFrame(columns).dropna(subset="size"))
    if not tests or (far := pd.concat(tests).query("size >= @FAR")).empty:
        return pd.DataFrame(columns=COLUMNS)
    from scipy.stats import hypergeom  # it takes half a second to load

    p_value = hypergeom.sf(*np.array(far["test"].tolist()).T)
    far = far[p_value * sum(map(len, tests)) <= FALSE_ALARMS]
    far = far.sort_values("size", ascending=False, kind="stable")
    return far.drop_duplicates(["site", "feature"], ignore_index=True)[COLUMNS]


def _bands(values: pd.Series, usual: Mapping[str, Any]) -> Iterator[Band]:
    def band(name: str, share: float, holds: pd.Series) -> Band:
        return Band(name, max(_rounded(share), 0), holds.astype(float).where(values.notna()))

    for cut, share in usual.get("cuts", ()):
        yield band(f"{cut:g} or under", share, values <= cut)
        yield band(f"over {cut:g}", 1 - share, values > cut)
    if "tails" in usual:
        low, high = usual["tails"]
        yield band(f"under {low:g}", 0.25, values < low)
        yield band(f"over {high:g}", 0.25, values > high)
    if levels := usual.get("levels"):
        yield from (band(level, share, values == level) for level, share in levels.items())
        yield band("a rare or new level", 1 - sum(levels.values()), ~values.isin(levels))
    if MISSING in usual:
        yield Band(MISSING, usual[MISSING], values.isna().astype(float))
