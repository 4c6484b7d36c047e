"""The figures that Spathis and Hyland (ML4H 2022, arXiv:2205.13398) published for eICU."""

from ood_icu.reporting.findings import Findings

#: AUROC and its 95% interval, by model, sampling and scenario: Tables 1 and 2.
AUROC = {
    ("large", "imbalanced"): {
        "erm": (0.71, 0.63, 0.79),
        "merged": (0.72, 0.64, 0.79),
        "ermid": (0.71, 0.64, 0.78),
    },
    ("large", "resampled"): {
        "erm": (0.68, 0.60, 0.76),
        "merged": (0.69, 0.61, 0.77),
        "ermid": (0.67, 0.59, 0.74),
    },
    ("small", "resampled"): {
        "erm": (0.73, 0.66, 0.80),
        "merged": (0.72, 0.64, 0.79),
        "ermid": (0.70, 0.63, 0.78),
    },
}
#: AUROC's mean and standard deviation over seeds: Section 3.1.
SEED_RUNS = {"erm": (0.62, 0.01), "merged": (0.61, 0.04), "ermid": (0.58, 0.05)}
#: Appendix D.3 gives numbers for one of its test sets.
FEATURE_SPLITS = {
    "oldest_deciles": "ERMID below ERM and ERMMerged",
    "youngest_decile": "Much as for the oldest",
    "young_women": "ERM 0.81 (0.77 to 0.85), ERMMerged 0.81 (0.77 to 0.86), "
    "ERMID 0.82 (0.78 to 0.86)",
    "old_women": "No sign of a shift",
}
#: Table Suppl. 4: the mean and standard deviation over hospitals, and Appendix A.1's counts.
SPLIT_COLUMNS = "role sites stays stays_sd age age_sd male_share male_share_sd"
SPLIT = (
    ("Training", 104, 261.07, 244.06, 64.17, 3.03, 0.54, 0.05),
    ("Validation", 8, 153.62, 99.22, 66.01, 1.38, 0.54, 0.08),
    ("Test", 12, 180.91, 114.43, 65.27, 4.01, 0.55, 0.04),
)


def caveat(findings: Findings) -> str:
    """What a caption adds where published figures stand beside this run's."""
    if not findings.beside_paper:
        return ""
    if findings.simulated:
        return " Ours are from simulated data, so the published figures are no check on them."
    return " Published figures are from Spathis and Hyland (2022)."


def selection_remark(findings: Findings) -> str:
    if not (findings.beside_paper and "appendix_a1" in findings.site_splits):
        return ""
    return (
        " On the real eICU, expect Appendix A.1's split to score above the published 0.71. The "
        "paper chose those hospitals for doing badly on the very stays that it then tested on, "
        "which selects bad luck; here their test stays are drawn anew."
    )
