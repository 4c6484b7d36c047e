"""What a model must know of its data in order to read new data alike, and to check it."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import MISSING, asdict, dataclass, field, fields, replace
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.config.keys import as_list
from ood_icu.data.cohort import units
from ood_icu.data.cohort.builder import in_range
from ood_icu.data.cohort.cohort import Cohort, Source
from ood_icu.data.cohort.contents import Task
from ood_icu.data.cohort.features import HOURLY, Feature
from ood_icu.data.cohort.input_shift import Profile, profile_of, profile_of_quartiles
from ood_icu.data.reading.names import column_key, level_key
from ood_icu.errors import UserError, listing
from ood_icu.privacy.policy import DisclosureControl

#: These fix their own units and spellings, so any difference between two of them is real.
BUILT_IN = {"synthetic", "eicu", "eicu_demo", "physionet2012", "physionet2019"}
#: The units of a new cohort as a whole are checked from this many stays on.
FEWEST_FOR_UNITS = 5
#: A category is spelled otherwise if its known levels are this much rarer than in training.
KNOWN_LEVELS_RATIO = 0.2


@dataclass(frozen=True)
class InputSchema:
    """A model's inputs, as plain data: no path, and nothing that too few patients share."""

    hours: int
    hourly: tuple[Feature, ...]
    static: tuple[Feature, ...]
    task: str = Task.mortality
    source: str = ""
    #: The settings with which that source was read: `Cohort.reading`.
    keys: Mapping[str, Any] = field(default_factory=dict)
    #: Of each number, the quartiles of the training stays' means.
    quartiles: Mapping[str, Sequence[float]] = field(default_factory=dict)
    #: Of each static category, its levels, and the share of known values that had one of them.
    levels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    level_shares: Mapping[str, float] = field(default_factory=dict)
    #: Features that no training stay had a value of.
    unmeasured: Sequence[str] = ()
    #: What the training stays were like. Earlier releases kept only the `quartiles`.
    profile: Profile = field(default_factory=dict)

    @classmethod
    def of(cls, cohort: Cohort, rows: NDArray, policy: DisclosureControl) -> Self:
        """The schema of a model that was trained on these `rows` of `cohort`."""
        stays = cohort.stays.iloc[rows]
        quartiles = {
            name: [float(f"{value:.3g}") for value in means.quantile([0.25, 0.5, 0.75])]
            for name, means in cohort.stay_means().iloc[rows].items()
            if policy.allows(stays["patient_id"][means.notna()].nunique())
        }
        levels, shares = {}, {}
        for name in (feature.name for feature in cohort.static if feature.categorical):
            patients = stays.groupby(name)["patient_id"].nunique()
            levels[name] = patients.index[policy.allows(patients)].tolist()
            is_known = stays[name].dropna().isin(levels[name])
            shares[name] = round(float(is_known.mean()), 2) if len(is_known) else 0.0
        measured = cohort.measured().iloc[rows].any()
        return cls(
            hours=cohort.hours.shape[1],
            hourly=cohort.hourly,
            static=cohort.static,
            task=cohort.task,
            source=cohort.source,
            keys=cohort.reading,
            quartiles=quartiles,
            levels=levels,
            level_shares=shares,
            unmeasured=measured.index[~measured].tolist(),
            profile=profile_of(cohort, rows, policy),
        )

    def to_json(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        features = {key: tuple(map(Feature.from_json, saved[key])) for key in ("hourly", "static")}
        fallback = {"profile": profile_of_quartiles(saved.get("quartiles", {}))}
        return cls(**{**fallback, **saved, **features})

    def recipe(self) -> dict[str, Any]:
        """What tables need in order to be read as the model's were."""
        saved = self.to_json()
        return {key: saved[key] for key in ("hours", "hourly", "static", "keys")}

    def configure_source(self, source: Source) -> Source:
        """`source`, with the model's own value for each key that the user left at its default."""
        defaults = {
            f.name: f.default_factory() if f.default_factory is not MISSING else f.default
            for f in fields(cast(Any, source))
        }
        if "recipe" in defaults:
            # A source of tables applies the recipe itself, once it has seen their headers.
            return replace(cast(Any, source), recipe=self.recipe())
        wanted: dict[str, Any] = {"hours": self.hours or None}
        if {feature.name for feature in self.hourly} - {feature.name for feature in HOURLY}:
            wanted["features"] = "all"
        if self.keys.keys() <= defaults.keys():  # it takes every setting of the model's source
            wanted |= self.keys
        unset = {key for key, value in defaults.items() if getattr(source, key) == value}
        return replace(cast(Any, source), **{key: wanted[key] for key in wanted.keys() & unset})

    def conform(
        self, cohort: Cohort, unmeasured: Collection[str] = (), accept: Collection[str] = ()
    ) -> Cohort:
        """Another cohort with the model's hours, features, ranges and spellings, or a refusal.

        `unmeasured` names features that it is known to have no values of, and `accept` those whose
        values are right however unlike the training stays' they are.
        """
        if self.hourly and 0 < cohort.hours.shape[1] < self.hours:
            raise UserError(
                f"The model reads {self.hours} hours and this cohort has {cohort.hours.shape[1]}. "
                "Prepare it with more hours, or train a model on fewer."
            )
        conformed = replace(
            cohort,
            stays=self._conformed_stays(cohort),
            hours=self._conformed_hours(cohort),
            hourly=self.hourly,
            static=self.static,
        )
        self._refuse_empty(cohort, conformed, {*self.unmeasured, *unmeasured})
        if not {cohort.source, self.source} <= BUILT_IN:
            accepted = set(map(column_key, [*as_list(accept), *self.keys.get("accept", ())]))
            self._refuse_other_units(conformed, accepted)
            self._refuse_other_spellings(conformed, accepted)
        return conformed

    def _conformed_hours(self, cohort: Cohort) -> NDArray[np.float32]:
        names = [feature.name for feature in cohort.hourly]
        hours = np.full((len(cohort), self.hours, len(self.hourly)), np.nan, np.float32)
        for i, feature in enumerate(self.hourly):
            if feature.name in names:
                values = cohort.hours[:, : self.hours, names.index(feature.name)]
                hours[:, :, i] = np.where(in_range(feature, values), values, np.nan)
        return hours

    def _conformed_stays(self, cohort: Cohort) -> pd.DataFrame:
        stays = cohort.stays.copy()
        kinds = {(feature.name, feature.categorical) for feature in cohort.static}
        for feature in self.static:
            name = feature.name
            if (name, feature.categorical) not in kinds:
                stays[name] = pd.Series(
                    np.nan, stays.index, "str" if feature.categorical else float
                )
            elif feature.categorical:
                stays[name] = _spelled_as(stays[name], set(self.levels.get(name, ())))
            else:
                stays[name] = stays[name].where(in_range(feature, stays[name].to_numpy()))
        return stays

    def _refuse_empty(self, original: Cohort, conformed: Cohort, excused: set[str]) -> None:
        """Stop if no stay has a value of some input, unless that input is `excused`."""
        measured = conformed.measured().any()
        empty = [name for name in measured.index[~measured] if name not in excused]
        if not empty:
            return
        present = {feature.name for feature in original.hourly + original.static}
        lacking = [name for name in empty if name not in present]
        problem = (
            "which this cohort lacks" if lacking else "of which this cohort has no valid value"
        )
        raise UserError(
            f"The model needs {listing(lacking or empty, 60)}, {problem}. Check names and units, "
            f"or score without them: unmeasured=[{','.join(empty)}]."
        )

    def _refuse_other_units(self, cohort: Cohort, accepted: set[str]) -> None:
        for name, means in cohort.stay_means().items():
            if name not in self.quartiles or column_key(name) in accepted:
                continue
            whole = units.site_quartiles(means, pd.Series("", means.index), FEWEST_FOR_UNITS)
            places = pd.concat([whole, units.site_quartiles(means, cohort.stays["site"])])
            usual = self.quartiles[name]
            for site, median in units.sites_in_another_unit(name, places, usual):
                where = f"at site {site}" if site else "here"
                raise UserError(
                    f"The median {name} is {median:.3g} {where} and was {usual[1]:.3g} in "
                    "training, which looks like another unit (a factor of about "
                    f"{usual[1] / median:.2g}). {units.unit_cures(name, site or None)}"
                )

    def _refuse_other_spellings(self, cohort: Cohort, accepted: set[str]) -> None:
        for name in (feature.name for feature in self.static if feature.categorical):
            values = cohort.stays[name].dropna()
            levels = self.levels.get(name)
            if not levels or len(values) < units.ENOUGH_STAYS or column_key(name) in accepted:
                continue
            share = values.isin(levels).mean()
            if share < KNOWN_LEVELS_RATIO * self.level_shares.get(name, 1):
                raise UserError(
                    f"Only {share:.0%} of the values of {name} are levels that the model knows, "
                    f"such as {listing(levels, 3)}. Spell them as in training, or if they really "
                    f"are others, set 'accept=[{name}]'."
                )


def _spelled_as(values: pd.Series, known: set[str]) -> pd.Series:
    """`values`, in the spelling of the `known` level where only case or spacing differs."""
    by_key = {level_key(level): level for level in sorted(known)}
    spelled = {
        level: level if level in known else by_key.get(level_key(level), level)
        for level in values.dropna().unique()
    }
    return values.map(spelled).astype("str")
