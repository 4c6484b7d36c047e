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
    """A range or a level of one input."""

    name: str
    training_share: float
    #: 1 for a stay that is in it, 0 for one that is not, and NaN for one that cannot be placed.
    holds: pd.Series


def profile_of(cohort: Cohort, rows: NDArray, policy: DisclosureControl) -> Profile:
    """The profile of the training `rows`. No band, or difference of bands, has too few patients."""
    patients = pd.factorize(cohort.stays["patient_id"])[0][rows]
    profile = {}
    for name, values in cohort.stay_values().iloc[rows].items():
        known = values.notna().to_numpy()
        count = _count_distinct(patients[known])
        if not policy.allows(count):
            continue
        describe = _describe_number if values.dtype == float else _describe_category
        profile[str(name)] = describe(values[known], patients[known], policy) | {
            "patients": count - count % 10 ** (len(str(count)) - 1),  # only its first digit
            MISSING: 0.0 if policy.is_small_cell(patients[~known]) else _rounded(1 - known.mean()),
        }
    return profile


def _describe_number(
    values: pd.Series, patients: NDArray, policy: DisclosureControl
) -> dict[str, Any]:
    """The `mean`, and `cuts` near the quartiles, each with the share of values up to it."""
    deciles = np.unique([_rounded(value) for value in values.quantile(np.arange(10) / 10)])
    shares = np.sort(values).searchsorted(deciles, "right") / len(values)
    candidates = np.where(shares < 1, shares, np.inf)
    nearest = [abs(candidates - quartile).argmin() for quartile in (0.25, 0.5, 0.75)]
    cuts = []
    above_last_cut = np.ones(len(values), bool)
    for i in np.unique(nearest):
        above = (values > deciles[i]).to_numpy()
        bands = (above_last_cut & ~above, above)
        if all(policy.allows(_count_distinct(patients[band])) for band in bands):
            cuts.append([float(deciles[i]), _rounded(shares[i])])
            above_last_cut = above
    # With no cut, all but a few values may be alike, and the mean would tell of those few.
    return {"cuts": cuts, "mean": _rounded(values.mean()) if cuts else None}


def _describe_category(
    values: pd.Series, patients: NDArray, policy: DisclosureControl
) -> dict[str, Any]:
    """The share of each common level."""
    shares = values.value_counts(normalize=True)
    rare = policy.small_groups(patients, values)
    common = [level for level in shares.index[shares >= COMMON_LEVEL] if level not in rare]
    if policy.is_small_cell(patients[~values.isin(common)]):  # subtraction would count them
        shares = shares / shares[common].sum()
    return {"levels": {level: _rounded(shares[level]) for level in common}}


def profile_of_quartiles(quartiles: Mapping[str, Sequence[float]]) -> Profile:
    """The profile for an older model, which kept only quartiles.

    At most a quarter of the stays lay in each tail, once the quartiles are widened for rounding.
    """
    return {
        name: {
            "patients": ASSUMED_PATIENTS,
            "tails": [_rounded(low - 0.011 * abs(low)), _rounded(high + 0.011 * abs(high))],
        }
        for name, (low, _, high) in quartiles.items()
    }


def _count_distinct(patients: NDArray) -> int:
    return int(np.count_nonzero(np.bincount(patients)))


def _rounded(value: Any) -> float:
    return float(f"{value:.3g}")


class SitePatients:
    """The sites of a cohort, with the small ones pooled, and the patients at each."""

    def __init__(self, stays: pd.DataFrame, policy: DisclosureControl) -> None:
        patients, sites = stays["patient_id"], stays["site"]
        sites = sites.mask(sites.isin(policy.small_groups(patients, sites)), TOGETHER)
        self.of_stay, self.names = pd.factorize(sites, sort=True)
        # Someone who stayed at two sites is a patient of each.
        pairs = pd.factorize(patients)[0] * len(self.names) + self.of_stay
        self._patient_of_stay, distinct_pairs = pd.factorize(pairs)
        self._site_of_patient = distinct_pairs % len(self.names)

    def count(self, among: pd.Series) -> NDArray:
        """How many patients of each site have a stay in the mask `among`."""
        present = np.bincount(self._patient_of_stay, among) > 0
        return np.bincount(self._site_of_patient[present], minlength=len(self.names))


def shifted_inputs(profile: Profile, cohort: Cohort, policy: DisclosureControl) -> pd.DataFrame:
    """For each site and input that has shifted, the band that has grown most. The furthest first.

    A `share` that would count a few patients is left out, and the `mean` with it.
    """
    sites = SitePatients(cohort.stays, policy)
    comparisons = [
        comparison
        for name, values in cohort.stay_values().filter(list(profile)).items()
        for comparison in _compare_bands(values, profile[str(name)], sites, policy)
    ]
    far = pd.concat(comparisons).query("cohens_h >= @FAR") if comparisons else pd.DataFrame()
    if far.empty:
        return pd.DataFrame(columns=COLUMNS)
    from scipy.stats import hypergeom  # it takes half a second to load

    # Fisher's exact test, with each patient counted once, and Bonferroni's correction.
    p_value = hypergeom.sf(far["inside"] - 1, far["both"], far["both_inside"], far["patients"])
    far = far[p_value * sum(map(len, comparisons)) <= FALSE_ALARMS]
    far = far.sort_values("cohens_h", ascending=False, kind="stable")
    return far.drop_duplicates(["site", "feature"], ignore_index=True)[COLUMNS]


def _compare_bands(
    values: pd.Series, training: Mapping[str, Any], sites: SitePatients, policy: DisclosureControl
) -> Iterator[pd.DataFrame]:
    """For each band of one input, a row for each site that has enough patients to compare."""
    mean = values.groupby(sites.of_stay).mean() if values.dtype == float else np.nan
    for band, training_share, holds in _bands(values, training):
        patients = sites.count(holds.notna())
        share = holds.groupby(sites.of_stay).mean().where(policy.allows(patients))
        inside = np.floor(share * patients + 1e-9)
        few_inside = policy.is_small_count(sites.count(holds == 1))
        is_safe = ~(few_inside | policy.is_small_count(sites.count(holds == 0)))
        columns = {
            "site": sites.names,
            "feature": values.name,
            "band": band,
            "training_share": training_share,
            "share": share.where(is_safe),
            "training_mean": np.nan if training.get("mean") is None else training["mean"],
            "mean": pd.Series(mean, share.index).where(is_safe & (band != MISSING)),
            "cohens_h": 2 * (np.arcsin(share**0.5) - np.arcsin(training_share**0.5)),
            # The site's patients and those in the band; then both with the training ones added.
            "patients": patients,
            "inside": inside,
            "both": patients + training["patients"],
            "both_inside": inside + np.ceil(training_share * training["patients"]),
        }
        yield pd.DataFrame(columns).dropna(subset="cohens_h")


def _bands(values: pd.Series, training: Mapping[str, Any]) -> Iterator[Band]:
    """The bands of an input that its `training` profile describes."""

    def band(name: str, share: float, holds: pd.Series) -> Band:
        return Band(name, max(_rounded(share), 0), holds.astype(float).where(values.notna()))

    for cut, share in training.get("cuts", ()):
        yield band(f"{cut:g} or under", share, values <= cut)
        yield band(f"over {cut:g}", 1 - share, values > cut)
    if "tails" in training:
        low, high = training["tails"]
        yield band(f"under {low:g}", 0.25, values < low)
        yield band(f"over {high:g}", 0.25, values > high)
    levels = training.get("levels")
    if levels:
        yield from (band(level, share, values == level) for level, share in levels.items())
        yield band("a rare or new level", 1 - sum(levels.values()), ~values.isin(levels))
    if MISSING in training:
        yield Band(MISSING, training[MISSING], values.isna().astype(float))
