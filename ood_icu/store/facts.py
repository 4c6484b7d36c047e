"""The entries of `run.json`, as types, so that mypy checks every key that is read."""

from enum import StrEnum
from typing import Any, TypedDict


class Design(StrEnum):
    """What the rows of an audit are."""

    plain = "plain"  # a row for each stay
    weighted = "weighted"  # weighted for their sampling, or for loss to follow-up
    hourly = "hourly"  # many scores for each stay


class Totals(TypedDict, total=False):
    """The counts over all sites."""

    rows: int
    stays: int
    patients: int
    events: int
    expected_events: float | None
    includes_withheld: bool
    #: With a horizon, the stays that were lost before it, and those with a competing event.
    lost: int
    competing: int


class RankingFacts(TypedDict, total=False):
    """The entry `ranking`, which goes with ranking.csv, the table of sites from worst to best."""

    # The rules
    design: Design
    measure: str
    threshold: float
    tolerance: dict[str, float]
    min_stays: int
    probabilities: bool
    horizon: float | None
    reference: list[str]
    #: Only where each site was left out of its own model's training.
    selection: str

    # The numbers of sites, and of rows left out by their reason
    sites: int
    judged: int
    withheld: int
    totals: Totals
    left_out: dict[str, int]

    # The sites' names, by their flag for AUROC, their flag for calibration, whether they can use
    # the model, and what they should do next
    verdicts: dict[str, list[str]]
    calibration_verdicts: dict[str, list[str]]
    use: dict[str, list[str]]
    advice: dict[str, list[str]]

    # Over all sites
    typical: dict[str, Any]
    heterogeneity: dict[str, Any] | None
    random_effects: dict[str, float] | None
    #: The drop at the worst-ranked sites, beside what luck alone would give.
    chance: dict[str, float] | None
    #: For AUROC and the level of risk, the share of the sites' variance that goes by region.
    regional_share: dict[str, float]
    #: The questions that found a problem over all sites.
    shared_flags: list[str]
    #: For each site whose calibration curve no line can correct, its worst bin of scores.
    bent_curves: dict[str, dict[str, float]]
    constant_score: float
    sentence: str
    notes: list[str]

    # From the further questions
    alert_threshold: float | None
    alarms: dict[str, Any]
    #: For each site whose scores stopped varying, when that began.
    frozen_since: dict[str, str]
    monitored_months: int

    # Only in a folder of an earlier format. `results/old_formats.py` adds them.
    caveat: list[str]
    #: Whether the decisions say if they rest on a site's own stays.
    records_basis: bool
    can_rerun: bool
    calibration_against: str
    outdated_files: list[str]


class Facts(TypedDict, total=False):
    """The whole of `run.json`. Each question also adds its headline, under its own name."""

    # Every run
    format_version: int
    finished: bool
    command: str
    config: dict[str, Any]
    #: Each input file's SHA-256, and each library's version.
    inputs: dict[str, str]
    versions: dict[str, str]
    tables: list[str]
    simulated: bool
    outcome: str | None

    # A run that judges sites
    ranking: RankingFacts
    #: `Decisions` and an `InputRecord`, as JSON.
    decisions: dict[str, Any]
    read: dict[str, Any]
    model: str
    from_summaries: bool
    #: A warning, where an earlier release made corrections that are now known to be too high.
    outdated_corrections: str | None

    # A run on a cohort
    source: str
    task: str
    stays: int
    events: int | None
    hours: int
    attributes: list[str]
    #: The environments of each role: in train's one split, and in each of a study's.
    split: dict[str, list[str]]
    splits: dict[str, dict[str, list[str]]]
    main_split: str | None
    failures: dict[str, str]

    # A study's answers
    #: Whether correcting or retraining helped at the sites where they were tried, in words.
    remedies: str
    scenario_answers: dict[str, dict[str, Any]]
    conclusions: dict[str, str]
    #: How much a model gains as local stays are added: as figures, and in words.
    curve_answer: dict[str, Any]
    local_data: str
    correction_gain: dict[str, Any] | None

    # predict and correct
    input_shift: str
    trained_on: int | None
    trained_on_simulated: bool
    #: Why the scored stays have no labels, if they have none.
    unlabelled: str | None
    corrected: dict[str, dict[str, Any]]

    # summarise and sample
    #: The names of the sites that are in the summary, and of those too small for it.
    summarised: list[str]
    withheld: list[str]
    left_out: int
    files: list[str]
