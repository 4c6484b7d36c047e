"""Rank sites from any model's predictions, with no training and no torch."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from ood_icu.analysis.audit import rank_predictions
from ood_icu.analysis.settings import Intervals, RankingRule
from ood_icu.data.predictions import Columns, Predictions
from ood_icu.data.tabular.formats import parquet_files
from ood_icu.data.tabular.reading import Reading
from ood_icu.results.folder import RunFolder
from ood_icu.workflows.report import report

_COLUMNS, _RULE, _INTERVALS = Columns(), RankingRule(), Intervals()


def audit(
    predictions: Path,
    out: Path,
    *,
    columns: Columns = _COLUMNS,
    reading: Reading | None = None,
    site_table: Path | None = None,
    reference: Sequence[str] = (),
    threshold: float | None = None,
    rule: RankingRule = _RULE,
    intervals: Intervals = _INTERVALS,
) -> RunFolder:
    """Write the ranking of the sites in the file `predictions` to the folder `out`.

    `reference` names the development sites; by default each site is compared with all the others.
    `threshold` is the score from which the model alerts.
    """
    predictions, reference = Path(predictions), sorted({str(name) for name in reference})
    stays = Predictions.read(predictions, columns, reading, (), site_table).stays
    ranking = rank_predictions(stays, reference, threshold, rule, intervals)
    config = {
        "columns": asdict(columns),
        "reading": asdict(reading or Reading()),
        "reference": reference,
        "threshold": threshold,
        "ranking": asdict(rule),
        "intervals": asdict(intervals),
    }
    inputs = {}
    for path in parquet_files(predictions) if predictions.is_dir() else [predictions]:
        with path.open("rb") as file:
            name = path.relative_to(predictions.parent).as_posix()
            inputs[name] = hashlib.file_digest(file, "sha256").hexdigest()
    folder = RunFolder.create(Path(out), "audit", config, inputs)
    ranking.write(folder)
    folder.update(finished=True)
    report(folder.path)
    return folder
