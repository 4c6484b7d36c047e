"""The corrections that a run hands over: to each of its sites, and to a site that it never saw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from ood_icu.audit.outlook import Outlook
from ood_icu.audit.regions import as_names
from ood_icu.data.parsing.names import level_key
from ood_icu.stats.stays import Array

#: An intercept and a slope. None where the model is not fit for use, which no correction mends.
Correction = Sequence[float] | None


def corrected(risk: Array | float, intercept: Array | float, slope: Array | float) -> Array:
    return expit(intercept + slope * logit(risk))


@dataclass(frozen=True)
class Corrections:
    """As `corrections` in run.json."""

    sites: Mapping[str, Correction]
    #: For a new site: in each region, and in none of them.
    regions: Mapping[str, Correction]
    common: Correction

    @classmethod
    def of(cls, outlook: Outlook, names: Sequence[str], withheld: Mapping[str, str | None]) -> Self:
        """`names` are the outlook's sites. `withheld` has the region of each site that was too
        small to show, which gets what a new site would."""
        places = zip(outlook.unfit, outlook.lines.tolist(), strict=True)
        lines = [None if unfit else line for unfit, line in places]
        regions = dict(zip(outlook.regions, lines[len(names) : -1], strict=True))
        small = {name: regions.get(region or "", lines[-1]) for name, region in withheld.items()}
        return cls(dict(zip(names, lines, strict=False)) | small, regions, lines[-1])

    def table(self) -> pd.DataFrame:
        """recalibration.csv."""
        rows = [(name, *(line or (None, None))) for name, line in self.sites.items()]
        kinds = {"environment": "str", "intercept": float, "slope": float}
        return pd.DataFrame(rows, columns=list(kinds)).astype(kinds)

    def apply(self, risk: Array, site: pd.Series, region: pd.Series | None = None) -> pd.DataFrame:
        """Each row's `corrected_score`, `site`, and `basis`: site, region, common or none."""
        region = None if region is None else as_names(region)
        lines, basis = np.empty((len(risk), 2)), np.full(len(risk), "common", object)
        lines[:] = self.common or np.nan
        for kind, names, known in ("region", region, self.regions), ("site", site, self.sites):
            if names is None or not known:
                continue
            codes, spellings = pd.factorize(names)
            place = {level_key(name): place for place, name in enumerate(known)}
            places = np.array([*(place.get(level_key(str(s)), -1) for s in spellings), -1])[codes]
            own = np.array([line or (np.nan, np.nan) for line in known.values()])
            lines[places >= 0], basis[places >= 0] = own[places[places >= 0]], kind
        basis[np.isnan(lines[:, 0])] = "none"
        score = corrected(risk, *lines.T)
        return pd.DataFrame({"corrected_score": score, "site": site.to_numpy(), "basis": basis})


def tally(applied: pd.DataFrame) -> dict[str, dict[str, object]]:
    """For each basis, its `rows` and `sites`. They have not passed the door, so it is not saved."""
    return {
        str(basis): {"rows": len(sites), "sites": sorted(sites.fillna("(blank)").unique())}
        for basis, sites in applied.groupby("basis", sort=False)["site"]
    }
