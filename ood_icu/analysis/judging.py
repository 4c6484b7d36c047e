"""From each site's evidence to its figures, verdicts and advice."""

import numpy as np
import pandas as pd

from ood_icu.analysis.settings import Tolerance
from ood_icu.stats.advice import advise
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.intervals import wald
from ood_icu.stats.tally import Array
from ood_icu.stats.typical import Typical
from ood_icu.stats.verdicts import Tests, calibration, discrimination


def judge(
    sites: Evidence,
    typical: Typical,
    tolerance: Tolerance,
    lacks_inputs: Array | bool = False,
    calibration_errors: tuple[Array | float, Array | float] = (0.0, 0.0),
) -> pd.DataFrame:
    """A row per site. `calibration_errors` are those of a trained model's level and slope."""
    tests = Tests(sites, typical, tolerance.auroc, tolerance.odds, *calibration_errors)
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
