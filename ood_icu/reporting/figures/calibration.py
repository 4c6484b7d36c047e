"""A small calibration curve for each site.

They come from a template: Vega takes some 50 ms a chart, which is too long for hundreds of sites.
"""

import numpy as np
import pandas as pd

from ood_icu.reporting.drawing import vega
from ood_icu.reporting.templating import render

SIDE = 120
TOPS = (0.04, 0.08, 0.2, 0.4, 0.6, 0.8)


def calibration_curve(bins: pd.DataFrame, title: str = "") -> str:
    """`bins` are one site's rows of the calibration table."""
    largest = max(bins["predicted"].max(), bins["observed"].max())
    top = next((top for top in TOPS if top >= largest), 1.0)
    columns = bins[["predicted", "observed", "observed_low", "observed_high"]].to_numpy(float)
    # On a linear scale most bins, which are of low risk, would crowd into the corner.
    pixels = (SIDE * np.sqrt(columns / top).clip(0, 1)).round(1)
    return render(
        "calibration.svg", bins=pixels.tolist(), top=top, side=SIDE, title=title, vega=vega
    )
