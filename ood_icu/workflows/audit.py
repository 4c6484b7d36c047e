"""Judge sites from any model's predictions, with no training and no torch."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import pandas as pd

from ood_icu.analysis.audit import audit_predictions
from ood_icu.analysis.settings import Intervals, Privacy, RankingRule, Rules, Tolerance
from ood_icu.data.parsing.formats import parquet_files
from ood_icu.data.parsing.reading import Reading, Scale
from ood_icu.data.predictions import Columns, Predictions
from ood_icu.results.result import Result
from ood_icu.workflows.keywords import Keys, names_of, rules_of, typed
from ood_icu.workflows.sharing import for_sharing


def validate(
    frame: pd.DataFrame,
    *,
    columns: Columns | Keys = None,
    reference: Sequence[str] = (),
    threshold: float | None = None,
    by: Sequence[str] = (),
    bands: Mapping[str, Sequence[float]] | None = None,
    period: str | None = None,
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
    rules = rules_of(ranking, intervals, tolerance, privacy, threshold, bands, period)
    predictions, inputs, config = read_predictions(frame, columns, by, keys)
    return _audited(predictions, inputs, config, reference, outcome, rules)


def audit(
    predictions: Path,
    out: Path,
    *,
    columns: Columns | Keys = None,
    reference: Sequence[str] = (),
    threshold: float | None = None,
    by: Sequence[str] = (),
    bands: Mapping[str, Sequence[float]] | None = None,
    period: str | None = None,
    outcome: str | None = None,
    rule: RankingRule | Keys = None,
    intervals: Intervals | Keys = None,
    tolerance: Tolerance | Keys = None,
    privacy: Privacy | Keys = None,
    **keys: Any,
) -> Result:
    """Judge the sites in the file `predictions`, and write the tables and the report to `out`.

    The keywords are those of `validate`, with `rule` for `ranking`, and `site_table` too.
    """
    rules = rules_of(rule, intervals, tolerance, privacy, threshold, bands, period)
    read, inputs, config = read_predictions(Path(predictions), columns, by, keys)
    return _audited(read, inputs, config, reference, outcome, rules).save(out)


def read_predictions(
    source: Path | pd.DataFrame, columns: Columns | Keys, by: Sequence[str], keys: Mapping[str, Any]
) -> tuple[Predictions, dict[str, str], dict[str, Any]]:
    """The predictions, each input's SHA-256, and the config that says how they were read.

    `keys` may hold `site_table`, and any of the fields of `Columns` and of `Reading`.
    """
    keys = dict(keys)
    naming = {f.name: keys.pop(f.name) for f in fields(Columns) if f.name in keys}
    names = typed(Columns, vars(typed(Columns, columns, "columns")) | naming, "columns")
    site_table = keys.pop("site_table", None) if isinstance(source, Path) else None
    reading = typed(Reading, keys, "")
    if isinstance(source, Path):
        predictions = Predictions.read(source, names, reading, by, site_table)
        paths = parquet_files(source) if source.is_dir() else [source]
        inputs = {path.relative_to(source.parent).as_posix(): sha256(path) for path in paths}
        if site_table:
            inputs[f"{Path(site_table).name} (site_table)"] = sha256(Path(site_table))
    else:
        predictions = Predictions.from_frame(source, names, reading, by)
        read = pd.concat([predictions.stays, predictions.rivals, predictions.groups], axis=1)
        content = pd.util.hash_pandas_object(read, index=False).to_numpy()
        inputs = {"a DataFrame": hashlib.sha256(content.tobytes()).hexdigest()}
    config = {"columns": asdict(names), "reading": asdict(reading), "by": list(predictions.groups)}
    return predictions, inputs, config


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _audited(
    predictions: Predictions,
    inputs: Mapping[str, str],
    config: dict[str, Any],
    reference: Sequence[str],
    outcome: str | None,
    rules: Rules,
) -> Result:
    reference, points = names_of(reference), config["reading"]["scale"] == Scale.points
    ranking = audit_predictions(predictions, reference, rules, points)
    config = config | {"reference": reference, "outcome": outcome} | asdict(rules)
    model = Columns(**config["columns"]).scores[0]
    return for_sharing(
        Result.of("audit", config, inputs).add(ranking, outcome=outcome, model=model)
    )
