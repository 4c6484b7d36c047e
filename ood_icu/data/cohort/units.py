"""Units: converting them, and refusing values that are in another or cannot be what they claim."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from ood_icu.data.cohort.builder import CohortBuilder, Readings
from ood_icu.data.cohort.contents import CohortData
from ood_icu.data.cohort.features import HOURLY, STATIC, Conversion, Feature
from ood_icu.data.reading.names import column_key, level_key
from ood_icu.data.reading.outcomes import PLACEHOLDERS
from ood_icu.errors import UserError, listing

HIGHEST_CELSIUS = 46
#: Databases hide an age over 89 by shifting the birth 300 years back.
HIDDEN_AGES = (300, 320)
#: Units are converted only towards these. A feature with another range is in the user's own unit.
STANDARD = {(feature.name, feature.low, feature.high) for feature in HOURLY + STATIC}

#: Fewer stays than this cannot show what unit a site uses.
ENOUGH_STAYS = 10
#: Patients differ, but not so much that the middle halves of two sites lie this factor apart.
UNIT_GAP = 2.25
#: Pounds are only 2.2 times kilograms, so for weight this factor between medians is enough.
WEIGHT_RATIO = 1.7
#: Fewer values than this, or the values of fewer stays, cannot show that a whole site is wrong.
FEWEST_VALUES, FEWEST_STAYS = 10, 5
#: A rarer placeholder is left to the scaler, which a few wild values cannot move.
SPIKE_SHARE = 0.01
#: At one site, a value far from the rest is a placeholder from the first share of its stays on, and
#: any value from the second. A feature with few levels is a scale, on which 0 is one.
SITE_SPIKE, WHOLE_SITE, MOST_LEVELS = 0.2, 0.9, 15
MOST_MESSAGES = 4


def in_standard_unit(feature: str, values: ArrayLike) -> NDArray[np.float64]:
    """Fahrenheit into Celsius, FiO2 from percent into a fraction, and a hidden age into 90."""
    values = np.asarray(values, np.float64)
    if feature == "temperature":
        return np.where(values > HIGHEST_CELSIUS, (values - 32) / 1.8, values)
    if feature == "fio2":
        return np.where(values > 1, values / 100, values)
    if feature == "age":
        return np.where((values >= HIDDEN_AGES[0] - 1) & (values < HIDDEN_AGES[1]), 90, values)
    return values


class Converter:
    """Brings a user's values into each feature's unit, before their range is checked."""

    def __init__(
        self, conversions: Sequence[Conversion], sites: pd.Series, *, strict: bool = True
    ) -> None:
        """Unless `strict`, a conversion may name a site that is not among `sites`."""
        #: By feature, each stay's factor, which is NaN where the value is dropped.
        self._factors: dict[str, NDArray] = {}
        codes, names = pd.factorize(sites)
        for feature, site, factor in conversions:
            applies = np.array([site is None or level_key(site) == level_key(n) for n in names])
            if strict and not applies.any():
                raise UserError(
                    f"data.convert or data.drop names the site {site!r}. "
                    f"The sites are: {listing(sorted(names))}."
                )
            factors = self._factors.setdefault(column_key(feature), np.ones(len(sites)))
            factors[applies[codes]] *= factor

    def is_dropped(self, feature: Feature, stay: NDArray) -> NDArray[np.bool_]:
        """Whether `data.drop` leaves out the feature for each of these stays."""
        factors = self._factors.get(column_key(feature.name))
        return np.zeros(len(stay), bool) if factors is None else np.isnan(factors[stay])

    def static(self, feature: Feature, values: pd.Series) -> pd.Series:
        """A static feature's converted values, one for each stay."""
        stays = np.arange(len(values))
        if pd.api.types.is_numeric_dtype(values):
            return pd.Series(self._convert(feature, stays, values.to_numpy(float)), values.index)
        return values.mask(self.is_dropped(feature, stays))

    def _convert(self, feature: Feature, stay: NDArray, values: NDArray) -> NDArray[np.float64]:
        factors = self._factors.get(column_key(feature.name))
        if factors is not None:
            values = values * factors[stay]
        is_standard = (feature.name, feature.low, feature.high) in STANDARD
        return in_standard_unit(feature.name, values) if is_standard else values

    def readings(self, hourly: Sequence[Feature], readings: Readings) -> Readings:
        """The readings converted, less those that `data.drop` leaves out."""
        values = readings.value.copy()
        dropped = np.zeros(len(values), bool)
        for i, feature in enumerate(hourly):
            if feature.name in ("temperature", "fio2") or column_key(feature.name) in self._factors:
                rows = np.flatnonzero(readings.feature == i)
                values[rows] = self._convert(feature, readings.stay[rows], values[rows])
                dropped[rows] = self.is_dropped(feature, readings.stay[rows])
        readings = readings._replace(value=values)
        return readings.take(~dropped) if dropped.any() else readings


def _in_other_units(cohort: CohortData) -> Iterator[tuple[str, str]]:
    """Each feature whose values at a site are a multiple of the typical site's, with a message."""
    for name, means in cohort.stay_means().items():
        quartiles = site_quartiles(means, cohort.stays["site"]).sort_values("median")
        if len(quartiles) < 2:
            continue
        middle = quartiles["stays"].cumsum().searchsorted(quartiles["stays"].sum() / 2)
        typical = quartiles.iloc[middle]
        for site, median in sites_in_another_unit(name, quartiles, typical.iloc[:3].tolist()):
            factor = typical["median"] / median
            message = (
                f"The median {name} is {median:.3g} at site {site} and {typical['median']:.3g} at "
                f"site {typical.name}, which looks like another unit (a factor of about "
                f"{factor:.2g}). {unit_cures(name, site)}"
            )
            yield name, message


def site_quartiles(values: pd.Series, sites: pd.Series, least: int = ENOUGH_STAYS) -> pd.DataFrame:
    """`low`, `median`, `high` and `stays` for each site with at least `least` values."""
    grouped = values.groupby(sites)
    counts = grouped.count()
    quartiles = grouped.quantile(np.array([0.25, 0.5, 0.75])).to_numpy()
    table = pd.DataFrame(quartiles.reshape(-1, 3), counts.index, ["low", "median", "high"])
    return table.assign(stays=counts).loc[lambda rows: rows["stays"] >= least]


def sites_in_another_unit(
    feature: str, quartiles: pd.DataFrame, usual: Sequence[float]
) -> Iterator[tuple[str, float]]:
    """Each site whose quartiles are a multiple of the three `usual` ones, with its median."""
    usual_low, usual_median, usual_high = usual
    # Ratios mean nothing around 0, and a children's hospital really has other ages.
    if not 0 < usual_low < usual_high or feature == "age":
        return
    for site, low, median, high, _ in quartiles.itertuples():
        if 0 < low < high:
            is_apart = max(low / usual_high, usual_low / high) >= UNIT_GAP
            ratio = max(median / usual_median, usual_median / median)
            if is_apart or ("weight" in feature.lower() and ratio >= WEIGHT_RATIO):
                yield site, median


def unit_cures(feature: str, site: str | None) -> str:
    """The keys that deal with a feature's odd values, at one site or at all."""
    name = _quoted(feature)
    if site is None:
        cures = f'Convert them with "data.convert=[[{name},FACTOR]]"'
    else:
        cures = (
            f'Convert them with "data.convert=[[{name},{_quoted(site)},FACTOR]]", leave them out '
            f'with "data.drop=[[{name},{_quoted(site)}]]"'
        )
    return f'{cures}, or if they are right, set "accept=[{name}]".'


def _quoted(name: str) -> str:
    """A name as it must be written in a list on the command line."""
    return name if name.isascii() and name.isidentifier() else f"'{name}'"


def refuse_odd_values(
    builder: CohortBuilder, cohort: CohortData | None, accept: Collection[str]
) -> None:
    """Stop, naming all features whose values look wrong. `cohort` is None if none was valid."""
    problems: dict[str, str] = {}  # a later check's message replaces an earlier one's
    if cohort is not None:
        problems.update(_in_other_units(cohort))
        problems.update(_site_placeholders(cohort))
        problems.update(_placeholders(cohort))
    problems.update(_mostly_rejected(builder))
    accepted = set(map(column_key, accept))
    messages = [text for name, text in problems.items() if column_key(name) not in accepted]
    if len(messages) > MOST_MESSAGES:
        rest = len(messages) - MOST_MESSAGES
        messages[MOST_MESSAGES:] = [f"{rest} more features have such problems."]
    if messages:
        raise UserError("\n".join(messages))


def _mostly_rejected(builder: CohortBuilder) -> Iterator[tuple[str, str]]:
    """Each feature that loses most values, even at one site: it is text, or in another unit."""
    for feature in builder.hourly + builder.static:
        if feature.name not in builder.valid:
            continue
        rejected = builder.rejected[feature.name]
        total = builder.valid[feature.name] + rejected
        counts = pd.DataFrame({"rejected": rejected, "total": total, "stays": rejected > 0})
        sites = counts.groupby(builder.stays["site"]).sum()
        is_bad = sites["rejected"] > sites["total"] / 2
        is_clear = (sites["total"] >= FEWEST_VALUES) & (sites["stays"] >= FEWEST_STAYS)
        is_sound_elsewhere = (~is_bad & (sites["total"] > 0)).any()
        if is_sound_elsewhere and (is_bad & is_clear).any():
            site = (is_bad & is_clear).idxmax()
            yield feature.name, _rejected_message(feature, sites.loc[site], site)
        elif rejected.sum() > total.sum() / 2 and total.sum() >= FEWEST_VALUES:
            yield feature.name, _rejected_message(feature, sites.sum(), None)


def _placeholders(cohort: CohortData) -> Iterator[tuple[str, str]]:
    """Each feature with many values such as -1 or 9999, which stand for "not measured"."""
    columns = {f: cohort.hours[:, :, i] for i, f in enumerate(cohort.hourly)}
    columns |= {f: cohort.stays[f.name].to_numpy() for f in cohort.static}
    for feature, values in columns.items():
        if feature.categorical:
            continue
        values = values[~np.isnan(values)]
        for placeholder in PLACEHOLDERS:
            count = np.count_nonzero(values == placeholder)
            if count < max(FEWEST_STAYS, SPIKE_SHARE * len(values)):
                continue
            rest = values[~np.isin(values, PLACEHOLDERS)]
            low, high = np.quantile(rest, [0.01, 0.99]) if len(rest) else (0, 0)
            # Beside a few whole numbers, -1 may be a level of a scale.
            is_sign_wrong = placeholder < 0 <= low and (high > 5 or (rest % 1).any())
            if is_sign_wrong or abs(placeholder) > 3 * max(-low, high, 1):
                message = (
                    f"{count:,} of {len(values):,} values of {feature.name!r} are {placeholder}, "
                    f"far from the others. If that means not measured, set "
                    f"'missing=[{placeholder}]'. If they are right, set 'accept=[{feature.name}]'."
                )
                yield feature.name, message


def _site_placeholders(cohort: CohortData) -> Iterator[tuple[str, str]]:
    """Each feature that is often 0, or the like, at one site and hardly ever at the others."""
    codes, sites = pd.factorize(cohort.stays["site"])
    for name, means in cohort.stay_means().drop(columns="age", errors="ignore").items():
        known = means.notna().to_numpy()
        values, site_of_value = means.to_numpy()[known], codes[known]
        for placeholder in (0, *PLACEHOLDERS):
            spike = _spike(placeholder, values, site_of_value)
            if spike:
                site, share = spike
                where = f"[{_quoted(name)},{_quoted(sites[site])}]"
                message = (
                    f"{share:.0%} of the stays at site {sites[site]} have a {name} of "
                    f"{placeholder}, which other sites hardly have. If that means not measured, "
                    f'set "data.drop=[{where}]", or give data.ranges a range without it. If the '
                    f'values are right, set "accept=[{_quoted(name)}]".'
                )
                yield name, message


def _spike(placeholder: float, values: NDArray, site: NDArray) -> tuple[int, float] | None:
    """The site where `placeholder` is suspiciously common, and its share there, if there is one."""
    stays = np.bincount(site)
    counts = np.bincount(site[values == placeholder], minlength=len(stays))
    if counts.max(initial=0) < ENOUGH_STAYS:
        return None
    shares = counts / stays.clip(1)
    worst = int(np.argmax(np.where(counts >= ENOUGH_STAYS, shares, 0)))
    elsewhere = shares[(stays >= ENOUGH_STAYS) & (shares < SITE_SPIKE)]
    is_rare = len(elsewhere) and np.median(elsewhere) < SPIKE_SHARE
    rest = values[values != placeholder]
    if not is_rare or shares[worst] < SITE_SPIKE or len(np.unique(rest)) <= MOST_LEVELS:
        return None
    lowest, low, high, highest = np.quantile(rest, [0.01, 0.25, 0.75, 0.99])
    is_far = max(lowest - placeholder, placeholder - highest) > (high - low) / 2
    return (worst, shares[worst]) if is_far or shares[worst] > WHOLE_SITE else None


def _rejected_message(feature: Feature, counts: pd.Series, site: str | None) -> str:
    values = f"{counts['rejected']:,} of {counts['total']:,} values of {feature.name!r}"
    values += f" at site {site}" if site else ""
    placeholder = "If they stand for no value, list them in missing=[..]."
    if feature.name == "gender":
        cure = "Spell them so, or leave it out of data.static."
        return f"{values} are not female, male, F or M. {cure}"
    if feature.low is None:
        return (
            f"{values} are not numbers. Give levels as numbers, or list a static one in "
            f"data.categorical. {placeholder}"
        )
    limits = f"{values} are not numbers from {feature.low:g} to {feature.high:g}"
    if site:
        return f"{limits}, which looks like another unit. {unit_cures(feature.name, site)}"
    return (
        f"{limits}. Convert their unit with 'data.convert=[[{feature.name},FACTOR]]', or set "
        f"'+data.ranges.{feature.name}=[low,high]'. {placeholder}"
    )
