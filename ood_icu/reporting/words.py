"""What the report calls things, and how it writes numbers and users' text."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

MISSING = "\N{EN DASH}"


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


#: The verdicts that flag a site for its AUROC, and those that flag it for its calibration.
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
FLAGS = DROPS | MISCALIBRATIONS
VERDICTS = {name: term.label for name, term in FLAGS.items()} | {
    "no_evidence": "No flag",
    "too_few_events": "Too small to judge",
}
CAUSES = {"charting": "Charting", "case_mix": "Case mix", "relation": "Relation"}
ADVICE = {
    "retrain": Term("Retrain", "The model ranks patients worse here."),
    "check_inputs": Term("Check inputs", "AUROC is lower here, and the inputs may be why."),
    "recalibrate": Term("Recalibrate", "The risks are off here, which a correction can mend."),
    "collect_more": Term("Collect more", "No problem was shown, and none was ruled out."),
    "holds": Term("Holds", "The site's own stays show the model to be within the tolerances."),
}
#: What the page sorts sites into, most urgent first. Results of format version 1 have no advice.
GROUPS = ADVICE | {
    "flagged": Term("Flagged", "By the rules of the release that ran this."),
    "not_flagged": Term("Not flagged", "That is no all-clear."),
    "failed": Term("Model failed", "The model that left this site out did not train."),
    "withheld": Term("Too small to show", "Its figures would describe single patients."),
}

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
}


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


def interval(value: Any, low: Any, high: Any, form: str) -> str:
    ends = "" if pd.isna(low) else f" ({number(low, form)} to {number(high, form)})"
    return number(value, form) + ends


def joined(parts: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))


def signed(text: str) -> str:
    """With true minus signs, at which no line breaks."""
    return re.sub(r"(?<=[ (])-(?=\d\.\d)", "\N{MINUS SIGN}", text)


def feature(name: str) -> str:
    return FEATURES.get(name, name.replace("_", " "))


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def shortened(name: str, most: int) -> str:
    """Cut in the middle, because long names often differ only at their ends."""
    tail = most // 3
    return name if len(name) <= most else f"{name[: most - tail - 1]}…{name[-tail:]}"


def printable(text: str) -> str:
    """Without the control characters that neither XML nor LaTeX can hold."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ufffe\uffff]", " ", text)
