"""What `predict` says of the inputs that lie far from the training stays'."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from ood_icu.drawing import names, words
from ood_icu.errors import listing

MOST_SITES, MOST_INPUTS = 5, 4


def input_shift_message(table: pd.DataFrame, unchecked: Sequence[str], inputs: int) -> str:
    """The message on input_shift.csv, for a model with this number of `inputs`.

    `unchecked` are the inputs whose training values the model did not keep.
    """
    lines = list(_site_lines(table)) if len(table) else []
    if not lines and len(unchecked) < inputs:
        lines = ["No input was found to lie far from the training stays'."]
    if unchecked:
        which = "any input" if len(unchecked) == inputs else listing(unchecked, 6)
        lines.append(f"The model kept too little of its training stays to check {which}.")
    return "\n".join(map(words.printable, lines))


def _site_lines(table: pd.DataFrame) -> Iterator[str]:
    sites = table.groupby("site", sort=False)
    yield (
        f"At {words.counted(len(sites), 'site')} the patients are unlike those that trained the "
        "model, so its risks may be wrong there. Check how these inputs are recorded, and audit "
        "it once outcomes are known."
    )
    for site, rows in list(sites)[:MOST_SITES]:
        yield f"  At {words.places([site], 1)}:"
        yield from (f"    {_describe_shift(row)}" for row in rows[:MOST_INPUTS].to_dict("records"))
        others = rows["feature"][MOST_INPUTS:]
        if len(others):
            yield f"    and {listing(others, 6)}"
    yield "All are in input_shift.csv."


def _describe_shift(row: Mapping[Any, Any]) -> str:
    level = names.LEVELS.get(f"{row['feature']}={row['band']}")
    text = f"{row['feature']} is {row['band']}"
    if level:
        text += f" ({level})"
    training_share = words.percent(row["training_share"])
    if pd.isna(row["share"]):
        return f"{text} far more often than in training ({training_share})"
    text += f" in {words.percent(row['share'])} of stays, against {training_share} in training"
    if pd.notna(row["mean"]) and pd.notna(row["training_mean"]):
        text += f" (mean {row['mean']:.3g} against {row['training_mean']:g})"
    return text
