"""What the report calls things, and how it writes numbers and users' text."""

import calendar
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ood_icu.errors import listing

MISSING = "\N{EN DASH}"
_NAMES_OF_DEATH = ("death", "mortality", "in-hospital death", "death in hospital")


class Term(NamedTuple):
    label: str
    meaning: str


class NextStep(NamedTuple):
    now: str
    #: What to do if that finds no cause.
    otherwise: str = ""


class Outcome(NamedTuple):
    """What the model predicts, and the nouns for a stay that has it and for one that has not."""

    name: str | None
    event: str = "event"
    non_event: str = "non-event"

    @classmethod
    def of(cls, name: str | None) -> "Outcome":
        name = name and printable(name).replace("_", " ")
        if name and name.lower() in _NAMES_OF_DEATH:
            return cls(name, "death", "survivor")
        return cls(name)

    @property
    def heading(self) -> str:
        """The heading of a column of events, such as "Deaths"."""
        return f"{self.event.capitalize()}s"


#: The verdicts that flag a site: against the minimum AUROC, a typical site's, and the truth.
UNFIT = {
    "reversed": Term("Reversed", "Higher scores go with fewer events, not more."),
    "poor_discrimination": Term("Ranks patients poorly", "AUROC is probably under the minimum."),
}
DROPS = {
    "worse_discrimination": Term(
        "Ranks patients worse",
        "AUROC is lower than at a typical site, because the same scores tell outcomes apart less.",
    ),
    "missing_inputs": Term(
        "Missing inputs",
        "AUROC is lower than at a typical site, and the site lacks inputs that the others chart.",
    ),
    "narrow_scores": Term(
        "Narrow scores",
        "AUROC is lower than at a typical site, but near what the site's scores allow: its "
        "patients are more alike, or an input is stuck.",
    ),
}
MISCALIBRATIONS = {
    "overpredicts": Term("Overstates risk", "Fewer events occur here than the model predicts."),
    "underpredicts": Term("Understates risk", "More events occur here than the model predicts."),
    "wrong_slope": Term(
        "Wrong slope",
        "The spread of the risks is too wide (a slope under 1) or too narrow (over 1), though "
        "their level is not flagged.",
    ),
}
FLAGS = UNFIT | DROPS | MISCALIBRATIONS
VERDICTS = {name: term.label for name, term in FLAGS.items()} | {
    "no_evidence": "No flag",
    "too_few_events": "Too small to judge",
}
SPREADS = {
    "extreme": Term("Too wide", "high risks overstated, low ones understated"),
    "timid": Term("Too narrow", "high risks understated, low ones overstated"),
}
#: The `concerns` that no question raises, as rows of a card.
SUSPICIONS = {
    "leak": Term(
        "Likely leak", "Scores tell outcomes apart almost perfectly, as real ones seldom do"
    ),
    "classes": Term(
        "Scores", "Every score is 0 or 1, as if the model's yes or no had been exported"
    ),
    "outcomes": Term("Outcomes", "Every patient has the same one, which chance cannot explain"),
}
STEPS_FOR_SUSPICIONS = {
    "leak": NextStep(
        "Look for an input that gives the outcome away, such as one that is recorded after it.",
        "Audit it again with tolerance.max_auroc=1.",
    ),
    "classes": NextStep(
        "Export the model's risks, and audit those.", "Audit it again with scale=points."
    ),
    "outcomes": NextStep(
        "Check that outcomes are recorded and coded here as at the other sites.",
        "The model does not describe these patients, so leave it off here.",
    ),
}
CAUSES = {"charting": "Charting", "case_mix": "Case mix", "relation": "Relation"}
#: What a site may do with the model. A term's `meaning` is the order at the top of the site's card.
USES = {
    "no": Term("Do not use", "Do not use it here."),
    "not_yet": Term("Not yet", "Do not use it here yet."),
    "unknown": Term("Cannot say", "It is too soon to say."),
    "corrected": Term("With a correction", "Use it with a correction."),
    "provisional": Term("As it is for now", "Use it as it is for now."),
    "ranking_only": Term("To rank only", "Use it only to rank patients."),
    "as_is": Term("As it is", "Use it as it is."),
}
USABLE = ("corrected", "provisional", "ranking_only", "as_is")
ADVICE = {
    "retrain": Term("Retrain", "The model ranks patients less well than it could here."),
    "check_inputs": Term("Check inputs", "The model does worse here, and the inputs may be why."),
    "investigate": Term("Investigate", "Something was found that a correction cannot mend."),
    "recalibrate": Term("Recalibrate", "The risks are off here, which a correction can mend."),
    "collect_more": Term("Collect more", "No problem was shown, and none was ruled out."),
    "holds": Term("Holds", "The site's own stays show the model to be within the tolerances."),
}
#: What the page sorts sites into, most urgent first. A result with no uses has advice, or flags.
GROUPS = (
    USES
    | ADVICE
    | {
        "flagged": Term("Flagged", "It was flagged here."),
        "not_flagged": Term("Not flagged", "It was not flagged, which is no all-clear."),
        "failed": Term("Model failed", "The model that left this site out did not train."),
        "withheld": Term("Too small to show", "It is too small to show."),
    }
)

SCENARIOS = {
    "erm": Term("ERM", "trains on the other sites only."),
    "merged": Term("ERMMerged", "trains on the other sites and local stays together."),
    "ermid": Term("ERMID", "trains on local stays only."),
    "finetune": Term("Fine-tuning", "trains ERM's model further on local stays."),
    "recalibrate": Term("Recalibration", "refits the level of ERM's risks on local stays."),
}
SCENARIO_NAMES = {name: term.label for name, term in SCENARIOS.items()}
ALGORITHMS = {
    "erm": "ERM",
    "erm_matched": "ERM, same batches",
    "irm": "IRM",
    "vrex": "V-REx",
    "groupdro": "GroupDRO",
    "coral": "CORAL",
    "mldg": "MLDG",
}
FEATURE_SPLITS = {
    "oldest_deciles": "Two oldest deciles",
    "youngest_decile": "Youngest decile",
    "young_women": "Young women",
    "old_women": "Old women",
}
SPLITS = {"loho": "This ranking's", "given": "As given", "appendix_a1": "Appendix A.1"}
ROLES = {"train": "Training", "val": "Validation", "test": "Test"}
MEASURES = {"auroc": "AUROC", "auprc": "AUPRC", "brier": "Brier score"}
ENVIRONMENTS = {
    "site": "site",
    "region": "region",
    "age": "age band",
    "age_gender": "age and gender group",
}


def number(value: Any, form: str) -> str:
    """The value in a format of Python's, or in the form "p" for a p-value."""
    if pd.isna(value):
        return MISSING
    if form == "p":
        return "<0.001" if value < 0.001 else f"{value:.3f}"
    return format(value, form).replace("-", "\N{MINUS SIGN}")


def counted(count: float, noun: str) -> str:
    """A whole number, or a small one to one decimal place, with its noun."""
    digits = f"{count:,.0f}" if count >= 9.5 or count == round(count) else f"{count:.1f}"
    return f"{digits} {noun}{'' if digits == '1' else 's'}"


def predicted(expected: float, events: float, outcome: Outcome) -> str:
    """Events beside their prediction, as in "39 deaths, where 65 were predicted"."""
    predictions = f"{expected:,.0f}" if expected >= 9.5 else f"{expected:.1f}"
    return f"{counted(round(events), outcome.event)}, where {predictions} were predicted"


def per_hundred(ratio: float) -> str:
    return f"{100 * ratio:,.0f}" if ratio < 100 else "over 10,000"


def percent(share: float) -> str:
    """A risk, with a decimal place where a whole number would say too little."""
    return f"{share:.0%}" if 0.095 <= share <= 0.985 else f"{share:.1%}".replace(".0%", "%")


def chance(share: float) -> str:
    """A probability in words. It is never certain, and is rounded towards 50%."""
    if not 0.01 <= share <= 0.99:
        return "under 1%" if share < 0.5 else "over 99%"
    return f"{math.floor(100 * share) if share > 0.5 else math.ceil(100 * share)}%"


def month(period: str) -> str:
    """A month in words: "2025-01" becomes "January 2025"."""
    return f"{calendar.month_name[int(period[5:])]} {period[:4]}"


def listed(cell: Any) -> list[str]:
    """The names in a cell such as a site's `concerns`, which may be empty."""
    return cell.split(", ") if isinstance(cell, str) else []


def anchor(kind: str, name: str) -> str:
    """An address that holds from one run to the next. No two names share one."""
    return f"{kind}-" + re.sub(r"[^A-Za-z0-9-]", lambda sign: f"_{ord(sign[0]):x}_", name)


def interval(value: Any, low: Any, high: Any, form: str) -> str:
    ends = "" if pd.isna(low) else f" ({number(low, form)} to {number(high, form)})"
    return number(value, form) + ends


def joined(parts: Sequence[str]) -> str:
    """The parts as one phrase, as in "a, b and c"."""
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))


def places(names: Iterable[Any], most: int) -> str:
    """A list of sites. Bare numbers would read as counts, so they are called sites."""
    shown = [printable(str(name)) for name in names]
    text = joined(shown) if len(shown) <= most else listing(shown, most)
    if any(name.isdigit() for name in shown[:most]):
        return f"sites {text}" if len(shown) > 1 else f"site {text}"
    return text


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def shortened(name: str, most: int) -> str:
    """The name in `most` letters. Its middle goes, as long names often differ at their ends."""
    tail = most // 3
    return name if len(name) <= most else f"{name[: most - tail - 1]}…{name[-tail:]}"


def printable(text: str) -> str:
    """The text without the control characters that neither XML nor LaTeX can hold."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ufffe\uffff]", " ", text)


def corrected_threshold(threshold: float, factor: int = 1) -> str:
    """The threshold times `factor`, rounded down so that a score exactly at it still alerts."""
    step = 10 ** (math.floor(math.log10(threshold)) - 3)
    return four_digits(math.floor(threshold / step) * step * factor)


def four_digits(value: float) -> str:
    return np.format_float_positional(value, 4, fractional=False, trim="-")
