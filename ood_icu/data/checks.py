"""Values in a user's data that cannot be what they claim to be."""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from ood_icu.data.builder import CohortBuilder
from ood_icu.data.cohort_data import CohortData
from ood_icu.data.features import Feature
from ood_icu.data.parsing.names import column_key
from ood_icu.data.parsing.outcomes import PLACEHOLDERS
from ood_icu.data.units import in_other_units, unit_cures
from ood_icu.errors import UserError

#: Fewer values than this, or the values of fewer stays, cannot show that a whole site is wrong.
ENOUGH_VALUES, ENOUGH_STAYS = 10, 5
#: A rarer placeholder is left to the scaler, which a few wild values cannot move.
SPIKE_SHARE = 0.01
MOST_MESSAGES = 4


def refuse_odd_values(
    builder: CohortBuilder, cohort: CohortData | None, accept: Collection[str]
) -> None:
    """Name every feature that is wrong, at once. `cohort` is None if no value was valid."""
    problems = dict(_mostly_rejected(builder))
    if cohort is not None:
        problems = dict(in_other_units(cohort)) | dict(_placeholders(cohort)) | problems
    accepted = set(map(column_key, accept))
    if messages := [text for name, text in problems.items() if column_key(name) not in accepted]:
        rest = len(messages) - MOST_MESSAGES
        more = [f"{rest} more features have such problems."] if rest > 0 else []
        raise UserError("\n".join(messages[:MOST_MESSAGES] + more))


def _mostly_rejected(builder: CohortBuilder) -> Iterator[tuple[str, str]]:
    """A feature that loses most of its values, even at one site, is in another unit or is text."""
    for feature in builder.hourly + builder.static:
        if feature.name not in builder.valid:
            continue
        rejected = builder.rejected[feature.name]
        given = builder.valid[feature.name] + rejected
        counts = pd.DataFrame({"rejected": rejected, "given": given, "stays": rejected > 0})
        sites = counts.groupby(builder.stays["site"]).sum()
        is_bad = sites["rejected"] > sites["given"] / 2
        is_clear = (sites["given"] >= ENOUGH_VALUES) & (sites["stays"] >= ENOUGH_STAYS)
        is_sound_elsewhere = (~is_bad & (sites["given"] > 0)).any()
        if is_sound_elsewhere and (is_bad & is_clear).any():
            site = (is_bad & is_clear).idxmax()
            yield feature.name, _rejected_message(feature, sites.loc[site], site)
        elif rejected.sum() > given.sum() / 2 and given.sum() >= ENOUGH_VALUES:
            yield feature.name, _rejected_message(feature, sites.sum(), None)


def _placeholders(cohort: CohortData) -> Iterator[tuple[str, str]]:
    """Many values of -1 or 9999, far from all others, stand for "not measured"."""
    columns = {f: cohort.hours[:, :, i] for i, f in enumerate(cohort.hourly)}
    columns |= {f: cohort.stays[f.name].to_numpy() for f in cohort.static}
    for feature, values in columns.items():
        if feature.categorical:
            continue
        values = values[~np.isnan(values)]
        for placeholder in PLACEHOLDERS:
            count = np.count_nonzero(values == placeholder)
            if count < max(ENOUGH_STAYS, SPIKE_SHARE * len(values)):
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


def _rejected_message(feature: Feature, counts: pd.Series, site: str | None) -> str:
    values = f"{counts['rejected']:,} of {counts['given']:,} values of {feature.name!r}"
    return f"{values}{f' at site {site}' if site else ''} {_cause(feature, site)}"


def _cause(feature: Feature, site: str | None) -> str:
    placeholder = "If they stand for no value, list them in missing=[..]."
    if feature.name == "gender":
        return "are not female, male, F or M. Spell them so, or leave it out of data.static."
    if feature.low is None:
        return (
            "are not numbers. Give levels as numbers, or list a static one in data.categorical. "
            f"{placeholder}"
        )
    limits = f"are not numbers from {feature.low:g} to {feature.high:g}"
    if site:
        return f"{limits}, which looks like another unit. {unit_cures(feature.name, site)}"
    return (
        f"{limits}. Convert their unit with 'data.convert=[[{feature.name},FACTOR]]', or set "
        f"'+data.ranges.{feature.name}=[low,high]'. {placeholder}"
    )
