"""Apply a run's corrections to a table of scores."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from ood_icu.audit.applying import tally
from ood_icu.data.parsing.formats import is_parquet
from ood_icu.data.parsing.input_table import InputTable
from ood_icu.data.parsing.names import column_key
from ood_icu.results import files
from ood_icu.results.correcting import COLUMN, applied
from ood_icu.results.result import Result
from ood_icu.workflows.audit import hashes_of


def correct(predictions: Path | str, run: Path | str, out: Path | str, **keys: Any) -> Result:
    """Write a table of scores again, with the column `corrected_score`.

    Args:
        predictions: The table. Parquet stays Parquet, and any other format becomes CSV.
        run: A finished folder of `audit`, or of `train scenario=final`.
        out: The folder to write.
        **keys: As for `Result.correct`.

    Example:
        >>> from ood_icu.workflows.audit import audit
        >>> from ood_icu.workflows.sample import sample
        >>> scores = sample("tables").path / "scores.csv"
        >>> result = correct(scores, audit(scores, "audit").path, "corrected")
    """
    source, learnt = Path(predictions).expanduser(), Result.open(run)
    table, found = applied(learnt.findings, source, keys, whole=True)
    config = {"corrections_of": learnt.findings.identity} | dict(keys)
    result = Result.of("correct", config, hashes_of(source))
    if source.is_dir() or is_parquet(source):
        stays = pa.table({name: table.column(name) for name in table.header}).to_pandas()
        result = result.with_predictions(predictions=stays.assign(**{COLUMN: found[COLUMN]}))
    else:
        cells = {name: _as_written(table, name) for name in table.header if name}
        stays = pd.DataFrame(cells).assign(**{COLUMN: found[COLUMN]})
        result = result.with_attachment(partial(_write_csv, stays))
    result = result.add(outdated_corrections=learnt.facts.get("outdated_corrections"))
    return result.save(out).add(corrected=tally(found))


def _as_written(table: InputTable, name: str) -> pd.Series:
    if column_key(name) in table.value_labels:
        return table.text(name, allow_missing=True)
    codes, values = table.distinct(name)
    return values.take(codes).reset_index(drop=True)


def _write_csv(stays: pd.DataFrame, folder: Path) -> None:
    files.write_csv(folder / "predictions.csv", stays, private=True)
