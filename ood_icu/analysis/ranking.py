"""Algorithm 1's ranking, with the statistics that tell a shifted site from an unlucky one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.analysis import site_summary
from ood_icu.analysis.settings import Intervals, RankingRule, Selection
from ood_icu.analysis.site_table import Site, p_rank, ranked, site_table
from ood_icu.results.files import as_json
from ood_icu.results.folder import RunFolder
from ood_icu.stats.calibration import Bin, calibration_curve
from ood_icu.stats.chance import FUNNEL, funnel
from ood_icu.stats.heterogeneity import pooled_sites
from ood_icu.stats.sample import Sample
from ood_icu.stats.verdicts import Contrast

_PAPER_NOTE = (
    "Sites are ranked on the stays that the scenarios are tested on (selection=paper). That "
    "selects bad luck, so the scenarios' AUROCs are too low."
)


@dataclass(frozen=True)
class Ranking:
    """Aggregates only. `site_table` and `site_summary` describe `table` and `summary`.

    `calibration` has a row per environment and bin of score, of at least 10 ranked stays:
    `environment, stays, events`, the mean score `predicted`, and the event rate `observed` with
    `observed_low, observed_high`. It is empty where scores are not probabilities.

    `funnel` has a row per number of ranked `events`: the mean `in_domain` AUROC, the band `low` to
    `high` that holds 95% of sites that do not differ, and the AUROC below which a site is flagged
    even if no other is, `flag`. It is empty where no site can be judged.
    """

    table: pd.DataFrame
    summary: dict[str, Any]
    calibration: pd.DataFrame
    funnel: pd.DataFrame

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {"ranking": self.table, "calibration": self.calibration, "funnel": self.funnel}

    @property
    def facts(self) -> dict[str, Any]:
        return {"ranking": self.summary}

    def write(self, folder: RunFolder) -> None:
        for name, table in self.tables.items():
            folder.write_table(name, table)
        folder.update(**self.facts)


def rank_folds(
    predictions: pd.DataFrame,
    selection: Selection,
    rule: RankingRule,
    intervals: Intervals,
    missing_inputs: Mapping[str, Sequence[str]],
) -> Ranking:
    """Rank the held-out environments, each by its own fold's model.

    `predictions` has `fold, patient_id, environment, part, label, score`: per fold, every stay of
    the held-out environment and the test stays of the others.
    """
    sites, models = [], []
    for name, in_domain, held_out in _folds(predictions):
        inside = getattr(in_domain, rule.measure)
        columns = {
            "stays": sum(sample.stays for sample in held_out.values()),
            "events": sum(sample.events for sample in held_out.values()),
            **{f"p_rank_{how}": p_rank(inside, held_out[how], rule.measure) for how in Selection},
        }
        lacking = missing_inputs.get(name, ())
        sites.append(Site(name, held_out[selection], in_domain, lacking, columns))
        models.append(in_domain)
    ranking = rank_sites(sites, models, rule, intervals, probabilities=True)
    ranking.summary["selection"] = str(selection)
    if selection == Selection.paper:
        ranking.summary["notes"].append(_PAPER_NOTE)
    return ranking


def rank_sites(
    sites: Sequence[Site],
    models: Sequence[Sample],
    rule: RankingRule,
    intervals: Intervals,
    probabilities: bool,
) -> Ranking:
    """`models` holds the stays on which each model's overall calibration is reported."""
    contrast = Contrast([site.ranked for site in sites], [site.in_domain for site in sites])
    table = site_table(sites, contrast, rule, intervals, probabilities)
    effects, table["shrunken"] = pooled_sites(contrast)
    chance = site_summary.chance(contrast, table["p_rank"], rule)
    table = ranked(table, rule)
    test = site_summary.heterogeneity(contrast)
    overall = site_summary.overall_calibration(models) if probabilities else {}
    summary = {
        "measure": rule.measure,
        "threshold": rule.threshold,
        "probabilities": probabilities,
        "sites": len(table),
        "judged": table["p_value"].count(),
        "verdicts": site_summary.names_by(table, "verdict"),
        "calibration_verdicts": site_summary.names_by(table, "calibration"),
        "heterogeneity": test,
        "random_effects": effects and vars(effects),
        "chance": chance,
        "calibration": overall or None,
        "sentence": site_summary.sentence(table, test),
        "notes": site_summary.notes(table, probabilities, overall),
    }
    curves = [
        (site.name, *point)
        for site in (sites if probabilities else ())
        for point in calibration_curve(site.ranked)
    ]
    return Ranking(
        table,
        as_json(summary),
        pd.DataFrame(curves, columns=["environment", *Bin._fields]),
        pd.DataFrame(funnel(contrast), columns=FUNNEL),
    )


def _folds(predictions: pd.DataFrame) -> Iterator[tuple[str, Sample, dict[Selection, Sample]]]:
    """Per fold: its name, its in-domain stays, and the stays that each selection rule ranks on."""
    label, score = predictions["label"].to_numpy(), predictions["score"].to_numpy()
    patient = pd.factorize(predictions["patient_id"], sort=True)[0]
    environment, names = pd.factorize(predictions["environment"])
    code = {str(name): index for index, name in enumerate(names)}
    tested = (predictions["part"] == "test").to_numpy()

    def sample(rows: np.ndarray) -> Sample:
        return Sample.of(label[rows], score[rows], patient[rows])

    folds = {str(fold): rows for fold, rows in predictions.groupby("fold").indices.items()}
    for name, rows in sorted(folds.items()):
        own, test = environment[rows] == code[name], tested[rows]
        held_out = {Selection.independent: rows[own & ~test], Selection.paper: rows[own & test]}
        yield name, sample(rows[~own & test]), {how: sample(r) for how, r in held_out.items()}
