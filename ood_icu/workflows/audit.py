"""Judge sites from any model's predictions, with no training and no torch."""

import hashlib
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ood_icu.audit.pipeline import rank_folds, rank_predictions
from ood_icu.commands import check_keys
from ood_icu.config import (
    AuditOptions,
    Columns,
    ParseOptions,
    PredictionOptions,
    ReferenceOptions,
    Scale,
    Selection,
    SummaryOptions,
)
from ood_icu.data.predictions.predictions import Predictions
from ood_icu.data.predictions.reader import read_predictions
from ood_icu.data.reading.follow_up import EARLY_ENDINGS
from ood_icu.data.reading.formats import parquet_files
from ood_icu.data.reading.ledger import InputRecord, months_of
from ood_icu.errors import UserError
from ood_icu.privacy.policy import DisclosureControl
from ood_icu.questions.question import Question, ask
from ood_icu.results.result import Result
from ood_icu.store import files
from ood_icu.store.facts import Design, RankingFacts


def validate(frame: pd.DataFrame, **keys: Any) -> Result:
    """Judge each site in a table of predictions. It writes nothing, and imports no torch.

    Args:
        frame: A row for each stay, with `site`, `label` and `score`.
        **keys: Those of `ood-icu audit`. A group is a dict, as in `tolerance={"auroc": 0.03}`.
            Those under `columns` can also be given directly, as in `site="hospital"`.

    Example:
        >>> from ood_icu.data.sample import sample_tables
        >>> result = validate(sample_tables()["scores"], outcome="death", threshold=0.2)
        >>> result.sites.set_index("environment").at["South", "use"]
        'corrected'
    """
    return _audited(frame, keys)


def audit(predictions: Path | str, out: Path | str, **keys: Any) -> Result:
    """Judge the sites in a file of predictions, and write the tables and the report.

    Args:
        predictions: The file, or a folder of Parquet files.
        out: The folder to write.
        **keys: As for `validate`.

    Example:
        >>> from ood_icu.workflows.sample import sample
        >>> result = audit(sample("tables").path / "scores.csv", "audit", by=["gender"])
    """
    return _audited(predictions, keys).save(out)


class Request(NamedTuple):
    """A table of predictions, and what is asked of it."""

    predictions: Predictions
    questions: list[Question]
    #: Whether the scores only rank.
    points: bool
    #: Each input's SHA-256, and the config that says how they were read.
    inputs: dict[str, str]
    config: dict[str, Any]


def checked_keys(command: str, keys: Mapping[str, Any]) -> dict[str, Any]:
    """A call's keywords as the command's keys. Those of `columns` may have been given directly."""
    naming = {each.name: keys[each.name] for each in fields(Columns) if each.name in keys}
    keys = {name: value for name, value in keys.items() if name not in naming}
    check_keys(command, keys.items())
    for name in keys.keys() & {"predictions", "summaries"}:
        raise UserError(f"{name} is no keyword here. Give the table as the first argument.")
    return keys | {"columns": replace(Columns.of(keys.get("columns")), **naming)}


def read_request(source: Path | str | pd.DataFrame, keys: Mapping[str, Any]) -> Request:
    """Read the predictions that an audit or a summary is of, with the columns of its questions."""
    options, summary = PredictionOptions.among(keys), SummaryOptions.among(keys)
    questions = ask(keys)
    further_columns = [*dict.fromkeys(name for question in questions for name in question.reads)]
    source = Path(source).expanduser() if isinstance(source, str | Path) else source
    read = read_predictions(source, options, further_columns, summary.within)
    inputs = hashes_of(source) if isinstance(source, Path) else {"a DataFrame": _frame_hash(read)}
    for question in questions:
        read = question.select(read, summary.privacy.policy)
    for name in "site_table", "events":
        if path := getattr(options, name):
            inputs[f"{path.name} ({name})"] = files.sha256(path)
    config = {"columns": options.columns, "reading": ParseOptions.among(vars(options))}
    config |= {name: getattr(options, name) for name in ("horizon", "competing", "prevalence")}
    return Request(read, questions, options.scale == Scale.points, inputs, config)


def _frame_hash(read: Predictions) -> str:
    """The SHA-256 of the columns that were read from a DataFrame."""
    tables = [pd.concat([read.stays, read.rivals, read.groups], axis=1)]
    if read.unlabelled:
        tables.append(read.unlabelled.stays)
    row_hashes = [pd.util.hash_pandas_object(table, index=False) for table in tables]
    return hashlib.sha256(np.concatenate(row_hashes).tobytes()).hexdigest()


def hashes_of(source: Path) -> dict[str, str]:
    """The SHA-256 of a file, or of each Parquet file in a folder, by its name."""
    paths = parquet_files(source) if source.is_dir() else [source]
    return {path.relative_to(source.parent).as_posix(): files.sha256(path) for path in paths}


def _audited(source: Path | str | pd.DataFrame, keys: Mapping[str, Any]) -> Result:
    keys = checked_keys("audit", keys)
    options = AuditOptions.among(keys)
    reference = sorted(set(ReferenceOptions.among(keys).reference))
    read, questions, points, inputs, config = read_request(source, keys)
    if "fold" in read.stays:
        if reference:
            raise UserError("These are the folds of loho, each with its own model. Drop reference.")
        ranking = rank_folds(read, options, questions)
    elif options.selection is not Selection.independent:
        raise UserError("selection is about the folds of loho, which these are not. Leave it out.")
    else:
        ranking = rank_predictions(read, points, reference, options, questions)
    asked = {key: value for question in questions for key, value in vars(question.options).items()}
    result = Result.of("audit", config | {"reference": reference} | vars(options) | asked, inputs)
    model = config["columns"].scores[0]
    result = result.add(simulated=read.simulated)
    record = _shareable_record(read, ranking.summary, options.privacy.policy)
    return result.add(ranking, outcome=options.outcome, model=model, read=record).shareable()


def _shareable_record(
    read: Predictions, summary: RankingFacts, policy: DisclosureControl
) -> InputRecord:
    """The record of what was read, less anything that would reveal a withheld site.

    Its counts are the ranking's totals, and its months are those of the sites that are shown.
    """
    record, stays = read.record, read.stays
    if "time" in stays:
        patients = stays.get("patient", stays.index.to_series())
        shown = ~stays["site"].isin(policy.small_groups(patients, stays["site"]))
        record = replace(record, **months_of(stays["time"].to_numpy()[shown]))
    totals = summary["totals"]
    rows = totals["rows"] + sum(summary.get("left_out", {}).values()) + (record.no_site or 0)
    counts: dict[str, Any] = {"stays": totals["stays"], "patients": totals["patients"]}
    if summary["design"] == Design.weighted:  # its totals are sums of weights, less the censored
        counts = {"stays": totals["rows"], "patients": None}
    counts |= {name: totals.get(name) for name in EARLY_ENDINGS}
    return replace(record, rows=None if "selection" in summary else rows, **counts)
