"""Charts with a labelled row for each thing, as a forest plot has."""

from collections.abc import Sequence

import pandas as pd

from ood_icu.reporting.drawing.vega import Axis, Spec, marks


def labelled_rows(labels: Sequence[str], rows: int | None = None) -> tuple[Axis, Spec]:
    """An axis on which row 0 is the top one, and the layer of its labels.

    Rows go by number, so that two labels may be cut short to the same text.
    """
    axis = Axis(None, (rows or len(labels)) - 0.4, -0.6)
    table = pd.DataFrame({"row": range(len(labels)), "label": list(labels)})
    style = {"align": "right", "dx": -8}
    return axis, marks("text", table, style, x={"value": 0}, y=axis("row"), text="label")
