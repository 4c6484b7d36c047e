"""What both of the user's tables are checked for."""

from collections.abc import Iterable

from ood_icu.data.cohort import Step
from ood_icu.data.features import Feature
from ood_icu.data.tabular.names import column_key
from ood_icu.errors import UserError, listing

#: Fewer values than this cannot show that a whole column is wrong.
ENOUGH_VALUES = 10


def refuse_if_mostly_rejected(path: object, feature: Feature, valid: int, rejected: int) -> None:
    """A feature that loses most of its values is in another unit, or is no number at all."""
    if rejected <= valid or valid + rejected < ENOUGH_VALUES:
        return
    if feature.name == "gender":
        cause = "are not female, male, F or M. Spell them so, or leave it out of data.static."
    elif feature.low is None:
        cause = "are not numbers. Give levels as numbers, or list a static one in data.categorical."
    else:
        cause = (
            f"are not numbers from {feature.low:g} to {feature.high:g}. Convert their unit, or "
            f"set '+data.ranges.{feature.name}=[low,high]'."
        )
    raise UserError(
        f"{path}: {rejected:,} of {valid + rejected:,} values of {feature.name!r} {cause}"
    )


def unused_step(step: str, unit: str, names: Iterable[str], used: Iterable[str]) -> Step:
    """The line of `attrition.csv` that names the columns or features left unread."""
    spelled = {column_key(name): name for name in sorted(names) if name}
    unused = sorted(spelled.keys() - set(map(column_key, used)))
    note = f"not used: {listing((spelled[key] for key in unused), most=40)}" if unused else ""
    return Step(step, len(unused), len(spelled) - len(unused), unit, note)
