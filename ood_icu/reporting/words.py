"""What the report calls things, and how it writes numbers and users' text."""

import re
from typing import Any, NamedTuple

import pandas as pd

MISSING = "\N{EN DASH}"


class Term(NamedTuple):
    label: str
    meaning: str


#: The verdicts that flag a site for its AUROC, and those that flag it for its calibration.
DROPS = {
    "worse_discrimination": Term(
        "Ranks patients worse",
        "AUROC is lower than chance explains, and lower than the site's mix of scores explains.",
    ),
    "missing_inputs": Term(
        "Missing inputs",
        "AUROC is lower than chance explains, and the site lacks inputs that the others chart.",
    ),
    "narrow_scores": Term(
        "Narrow scores",
        "AUROC is lower than chance explains, but near what the site's scores allow: its patients "
        "are more alike, or an input is dead. It is no all-clear.",
    ),
}
OFFSETS = {
    "overpredicts": Term(
        "Overstates risk", "Fewer events occur here than the same scores bring elsewhere."
    ),
    "underpredicts": Term(
        "Understates risk", "More events occur here than the same scores bring elsewhere."
    ),
}
UNFLAGGED = {
    "no_evidence": Term(
        "Nothing shown", "No difference was shown. One smaller than the site can show may exist."
    ),
    "too_few_events": Term("Too few events", "The site is too small to be judged."),
}
VERDICTS = {name: term.label for name, term in (DROPS | OFFSETS | UNFLAGGED).items()}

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
ENVIRONMENTS = {"region": "region", "age": "age band", "age_gender": "age and gender group"}
SOURCES = {
    "synthetic": "Simulated cohort",
    "physionet2012": "PhysioNet 2012",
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
    **{f"gcs_{part}": f"GCS {part}" for part in ("total", "eyes", "motor", "verbal")},
}


def number(value: Any, form: str) -> str:
    if pd.isna(value):
        return MISSING
    if form == "p":
        return "<0.001" if value < 0.001 else f"{value:.3f}"
    return format(value, form).replace("-", "\N{MINUS SIGN}")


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
