"""From each site's evidence to its figures, verdicts and advice."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from ood_icu.analysis.settings import Tolerance
from ood_icu.stats.advice import advise
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.intervals import wald
from ood_icu.stats.tally import Array
from ood_icu.stats.typical import Typical
from ood_icu.stats.verdicts import DROPS, Tests, calibration, discrimination

#: What each site is compared with, if the sites in a mask have no say in that.
TypicalWithout = Callable[[Array], Typical]


def judge(
    sites: Evidence,
    typical_without: TypicalWithout,
    tolerance: Tolerance,
    lacks_inputs: Array | bool = False,
    calibration_errors: tuple[Array | float, Array | float] = (0.0, 0.0),
) -> pd.DataFrame:
    """A row per site. `calibration_errors` are those of a trained model's level and slope."""
    typical = typical_without(np.zeros(len(sites), bool))
    tests = Tests(sites, typical, tolerance.auroc, tolerance.odds, *calibration_errors)
    # Sites that are clearly worse are not typical. Left in, they would hide the less clear ones.
    worse = np.isin(discrimination(tests)["verdict"], DROPS)
    if 0 < worse.sum() < np.isfinite(tests.drop).sum() / 2:
        tests = replace(tests, typical=(typical := typical_without(worse)))
    columns = discrimination(tests, lacks_inputs) | calibration(tests)
    columns |= advise(tests, columns["verdict"], columns["calibration"])
    are_risks = ~np.isnan(sites.expected_events)
    slope = np.where(are_risks, sites.slope, np.nan)
    table = pd.DataFrame(
        columns
        | wald(sites.intercept, sites.intercept_error).columns("intercept")
        | wald(slope, sites.slope_error).columns("calibration_slope")
        | {
            "typical_auroc": typical.auroc,
            "expected": tests.expected,
            "expected_p": tests.separation_p,
            "detectable_drop": tests.detectable_drop,
        }
    )
    table["calibration"] = table["calibration"].where(are_risks)
    return table
