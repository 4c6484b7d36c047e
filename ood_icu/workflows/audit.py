"""Judge sites from any model's predictions, with no training and no torch."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.analysis.audit import audit_predictions
from ood_icu.analysis.settings import Intervals, Privacy, RankingRule, Rules, Tolerance
from ood_icu.data.predictions import Columns, Predictions
from ood_icu.data.tabular.formats import parquet_files
from ood_icu.data.tabular.reading import Reading, Scale
from ood_icu.results.result import Result
from ood_icu.workflows.keywords import Keys, typed
from ood_icu.workflows.sharing import for_sharing


def validate(
    frame: pd.DataFrame,
    *,
    columns: Columns | Keys = None,
    reference: Sequence[str] = (),
    threshold: float | None = None,
    by: Sequence[str] = (),
    outcome: str | None = None,
    ranking: RankingRule | Keys = None,
    intervals: Intervals | Keys = None,
    tolerance: Tolerance | Keys = None,
    privacy: Privacy | Keys = None,
    **keys: Any,
) -> Result:
    """Judge each site in a DataFrame of predictions, with a row for each stay. It writes nothing.

        result = validate(frame, site="hospital", label="died", score="risk", outcome="death")
        result.sites[["environment", "advice"]]

    The keywords are the keys of `audit`. A group is a dict, as in `tolerance={"auroc": 0.03}`.
    The keys under `columns`, and those that say how to read a table, can be given directly.
    """
    naming = {f.name: keys.pop(f.name) for f in fields(Columns) if f.name in keys}
    names = typed(Columns, vars(typed(Columns, columns, "columns")) | naming, "columns")
    reading = typed(Reading, keys, "")
    rules = Rules(
        typed(RankingRule, ranking, "ranking"),
        typed(Intervals, intervals, "intervals"),
        typed(Tolerance, tolerance, "tolerance"),
        typed(Privacy, privacy, "privacy"),
        threshold=threshold,
    )
    predictions = Predictions.from_frame(frame, names, reading, by)
    content = pd.util.hash_pandas_object(predictions.stays, index=False).to_numpy().tobytes()
    inputs = {"a DataFrame": hashlib.sha256(content).hexdigest()}
    return _audited(predictions, inputs, names, reading, reference, outcome, rules)


def audit(
    predictions: Path,
    out: Path,
    *,
    columns: Columns | Keys = None,
    reading: Reading | Keys = None,
    site_table: Path | None = None,
    reference: Sequence[str] = (),
    threshold: float | None = None,
    by: Sequence[str] = (),
    outcome: str | None = None,
    rule: RankingRule | Keys = None,
    intervals: Intervals | Keys = None,
    tolerance: Tolerance | Keys = None,
    privacy: Privacy | Keys = None,
) -> Result:
    """Judge the sites in the file `predictions`, and write the tables and the report to `out`.

    `reference` names the development sites; by default each site is compared with the others.
    `threshold` is the score from which the model alerts.
    """
    path = Path(predictions)
    names, reading = typed(Columns, columns, "columns"), typed(Reading, reading, "reading")
    rules = Rules(
        typed(RankingRule, rule, "ranking"),
        typed(Intervals, intervals, "intervals"),
        typed(Tolerance, tolerance, "tolerance"),
        typed(Privacy, privacy, "privacy"),
        threshold=threshold,
    )
    read = Predictions.read(path, names, reading, by, site_table)
    sources = parquet_files(path) if path.is_dir() else [path]
    inputs = {file.relative_to(path.parent).as_posix(): _sha256(file) for file in sources}
    if site_table:
        inputs[f"{Path(site_table).name} (site_table)"] = _sha256(Path(site_table))
    return _audited(read, inputs, names, reading, reference, outcome, rules).save(out)


def _audited(
    predictions: Predictions,
    inputs: Mapping[str, str],
    columns: Columns,
    reading: Reading,
    reference: Sequence[str],
    outcome: str | None,
    rules: Rules,
) -> Result:
    reference = sorted(
        {str(name) for name in ([reference] if np.isscalar(reference) else reference)}
    )
    config = {
        "columns": asdict(columns),
        "reading": asdict(reading),
        "by": list(predictions.groups),
        "reference": reference,
        "outcome": outcome,
        **asdict(rules),
    }
    ranking = audit_predictions(predictions, reference, rules, reading.scale == Scale.points)
    return for_sharing(Result.of("audit", config, inputs).add(ranking, outcome=outcome))


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
