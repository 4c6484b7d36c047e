"""What the report calls things, and how it writes numbers and users' text."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pandas as pd

from ood_icu.errors import listing

MISSING = "\N{EN DASH}"
#: The `reason`s of a site that has only scores.
NO_OUTCOMES, NOT_FOLLOWED = "no outcomes yet", "too few patients followed to the horizon"


class Term(NamedTuple):
    label: str
    meaning: str


class Conclusion(NamedTuple):
    """Both parts are without their full stops."""

    headline: str
    detail: str

    def __str__(self) -> str:
        return ": ".join(filter(None, self)) + "."


class Outcome(NamedTuple):
    """What the model predicts, and the nouns for a stay that has it and for one that has not."""

    name: str | None
    event: str = "event"
    non_event: str = "non-event"

    @classmethod
    def of(cls, name: str | None) -> "Outcome":
        name = name and printable(name).replace("_", " ")
        if name and name.lower() in (
            "death",
            "mortality",
            "in-hospital death",
            "death in hospital",
        ):
            return cls(name, "death", "survivor")
        return cls(name)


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
        "The risks are too extreme (a slope under 1) or too timid (over 1), though their level is "
        "not flagged.",
    ),
}
FLAGS = UNFIT | DROPS | MISCALIBRATIONS
VERDICTS = {name: term.label for name, term in FLAGS.items()} | {
    "no_evidence": "No flag",
    "too_few_events": "Too small to judge",
}
#: The `concerns` that no question raises: what to do, and what was found.
SUSPICIONS = {
    "leak": Term(
        "Look for an input that gives the outcome away, such as one that is recorded after it. If "
        "there is none, audit it again with tolerance.max_auroc=1.",
        "The scores tell outcomes apart almost perfectly, which real predictions seldom do.",
    ),
    "classes": Term(
        "Export the model's risks and audit those. If it gives none, audit it with scale=points.",
        "Every score is 0 or 1, as if the model's yes or no had been exported for its risk.",
    ),
    "outcomes": Term(
        "Check that outcomes are recorded and coded here as at the other sites. If they are, the "
        "model does not describe these patients: leave it off here.",
        "Every patient here has the same outcome, which chance cannot explain.",
    ),
}
CAUSES = {"charting": "Charting", "case_mix": "Case mix", "relation": "Relation"}
#: Each one's meaning is the first line of a card.
USES = {
    "no": Term("Do not use", "Do not use it here."),
    "not_yet": Term("Not yet", "Do not use it here until this is looked into."),
    "unknown": Term("Cannot say", "There are too few patients to say."),
    "corrected": Term("Use with correction", "The evidence supports using it with a correction."),
    "provisional": Term(
        "Use as it is for now", "Use it as it is for now: no correction is likely to help."
    ),
    "ranking_only": Term("Use to rank only", "It orders patients, but its numbers are no risks."),
    "as_is": Term("Use as it is", "The evidence supports using it as it is."),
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
#: What the page sorts sites into, most urgent first. Earlier formats have only advice, or flags.
GROUPS = (
    USES
    | ADVICE
    | {
        "flagged": Term("Flagged", "By the rules of the release that ran this."),
        "not_flagged": Term("Not flagged", "That is no all-clear."),
        "failed": Term("Model failed", "The model that left this site out did not train."),
        "withheld": Term("Too small to show", "Its figures would describe single patients."),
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
SOURCES = {
    "synthetic": "Simulated cohort",
    "physionet2012": "PhysioNet 2012",
    "physionet2019": "PhysioNet 2019",
    "ist": "International Stroke Trial",
    "meds": "MEDS dataset",
    "eicu": "eICU",
    "eicu_demo": "eICU demo",
    "table": "Your own tables",
    "yaib": "YAIB cohort",
}
FEATURES = {
    "map": "MAP",
    "diastolic_bp": "diastolic BP",
    "systolic_bp": "systolic BP",
    "spo2": "SpO2",
    "fio2": "FiO2",
    "ph": "pH",
    **{
        name.lower(): name
        for name in ("SaO2", "PaO2", "PaCO2", "EtCO2", "WBC", "BUN", "AST", "PTT")
    },
    **{f"gcs_{part}": f"GCS {part}" for part in ("total", "eyes", "motor", "verbal")},
    # The International Stroke Trial's codes.
    "RSBP": "systolic BP",
    "RDELAY": "hours since the stroke",
    "RCONSC=F": "fully alert",
    "RCONSC=D": "drowsy",
    "RCONSC=U": "unconscious",
    "RCONSC": "consciousness",
    "RSLEEP": "stroke noted on waking",
    "RATRIAL": "atrial fibrillation",
    "RVISINF": "infarct visible on CT",
    "STYPE": "type of stroke",
    **{
        f"RDEF{number}": deficit
        for number, deficit in enumerate(
            (
                *("face deficit", "arm or hand deficit", "leg or foot deficit", "dysphasia"),
                *("hemianopia", "visuospatial disorder", "brainstem signs", "other deficit"),
            ),
            1,
        )
    },
}
LEVELS = {"Y": "yes", "N": "no"}


def number(value: Any, form: str) -> str:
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
    due = counted(expected, outcome.event) if expected >= 0.05 else f"next to no {outcome.event}s"
    return f"it predicted {due} and {events:,.0f} occurred"


def per_hundred(ratio: float) -> str:
    return f"{100 * ratio:,.0f}" if ratio < 100 else "over 10,000"


def percent(share: float) -> str:
    """A risk, with a decimal place where a whole number would say too little."""
    return f"{share:.0%}" if 0.095 <= share <= 0.985 else f"{share:.1%}".replace(".0%", "%")


def chance(share: float) -> str:
    """Never certain, and never rounded up to probable."""
    if not 0.01 <= share <= 0.99:
        return "under 1%" if share < 0.5 else "over 99%"
    return f"{math.floor(100 * share) if share > 0.5 else math.ceil(100 * share)}%"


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
    """As in "a, b and c"."""
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))


def places(names: Iterable[Any], most: int) -> str:
    """A list of sites. Bare numbers would read as counts, so they are called sites."""
    shown = [printable(str(name)) for name in names]
    noun = f"site{'s' * (len(shown) > 1)} " * any(name.isdigit() for name in shown[:most])
    return noun + (joined(shown) if len(shown) <= most else listing(shown, most))


def signed(text: str) -> str:
    """With true minus signs, at which no line breaks."""
    return re.sub(r"(?<=[ (])-(?=\d\.\d)", "\N{MINUS SIGN}", text)


def feature(name: str) -> str:
    """An input's name, or that of one of its levels, as in `gender=male`."""
    own, _, level = name.partition("=")
    if name in FEATURES or not level:
        return FEATURES.get(name, name.replace("_", " "))
    level = LEVELS.get(level, level)
    return f"{feature(own)}: {'cannot be assessed' if (own[:4], level) == ('RDEF', 'C') else level}"


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def shortened(name: str, most: int) -> str:
    """Cut in the middle, because long names often differ only at their ends."""
    tail = most // 3
    return name if len(name) <= most else f"{name[: most - tail - 1]}…{name[-tail:]}"


def printable(text: str) -> str:
    """Without the control characters that neither XML nor LaTeX can hold."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ufffe\uffff]", " ", text)
