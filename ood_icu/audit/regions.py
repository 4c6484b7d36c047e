"""Sites nested in regions, such as hospitals in countries, by the key `within`."""

import numpy as np
import pandas as pd

from ood_icu.audit.assessing import Judgement
from ood_icu.audit.posteriors import PROBABLE, SitePosteriors, as_auroc
from ood_icu.audit.sites import SiteSummaries, whole_numbers
from ood_icu.audit.verdicts import Verdict, first_that_holds
from ood_icu.errors import UserError, listing
from ood_icu.results.folder import Section
from ood_icu.stats.intervals import LEVEL
from ood_icu.stats.stays import ratio

_ENDS = {"new_low": (1 - LEVEL) / 2, "new_high": (1 + LEVEL) / 2}


def region_of_sites(site: pd.Series, region: pd.Series) -> dict[str, str]:
    """From each stay's. A site has none if all its stays' are blank."""
    pairs = pd.DataFrame({"site": site.array, "region": region.array}).dropna().drop_duplicates()
    if len(torn := pairs.loc[pairs["site"].duplicated(), "site"].unique()):
        raise UserError(
            f"within is {region.name}, which differs between the stays of {listing(torn, 3)}. "
            "Name a column that gives each site one region. For groups of patients, use by."
        )
    return dict(zip(map(str, pairs["site"]), map(str, pairs["region"]), strict=True))


def describe_regions(
    posteriors: SitePosteriors, judgement: Judgement, summaries: SiteSummaries
) -> Section:
    """regions.csv, and how much of the sites' differences is regional.

    The counts are sums over the sites that are shown. The rest is for a new site in the region.
    """
    if not posteriors.regions:
        return Section({}, {})
    risks, new = summaries.probabilities, slice(len(posteriors.sites), -1)
    own = pd.DataFrame({"region": [site.region for site in summaries.shown], "sites": 1})
    groups = own.join(summaries.counts).groupby("region")
    table = whole_numbers(groups.sum(min_count=1), int).loc[posteriors.regions]
    decisions, chances = judgement.decisions[new], judgement.chances[new]
    auroc = posteriors.arcsine_auroc[new]
    table = table.assign(
        use=[decision.use.value for decision in decisions],
        chance_ranks=chances["chance_ranks"].to_numpy(),
        chance_calibrated=chances["chance_calibrated"].to_numpy(),
        auroc=as_auroc(auroc.mean),
        **{f"auroc_{end}": as_auroc(auroc.quantile(share)) for end, share in _ENDS.items()},
    )
    shares = {"auroc": auroc.regional_share}
    if risks:
        most = np.log(posteriors.tolerance.odds)
        directions = {
            Verdict.overpredicts: posteriors.chance_intercept_below(-most)[new] >= PROBABLE,
            Verdict.underpredicts: posteriors.chance_intercept_below(most)[new] <= 1 - PROBABLE,
        }
        lines = np.array([decision.line or (np.nan, np.nan) for decision in decisions])
        table = table.assign(
            calibration=first_that_holds(directions, Verdict.no_evidence),
            oe_ratio=ratio(table["events"].to_numpy(), table["expected_events"].to_numpy()),
            **{f"oe_{end}": posteriors.oe_quantile(share, new) for end, share in _ENDS.items()},
            intercept=lines[:, 0],
            slope=lines[:, 1],
            chance_correction_helps=chances["chance_correction_helps"].to_numpy(),
        )
        shares["level"] = posteriors.level.regional_share
    # With one region, or one site in each, the two kinds of difference cannot be told apart.
    is_told = len(table) > 1 and table["sites"].max() > 1
    table = table.reset_index().sort_values("stays", ascending=False, kind="stable")
    return Section(
        {"regional_share": shares if is_told else None}, {"regions": table.reset_index(drop=True)}
    )
