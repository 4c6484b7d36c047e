"""Apply a run's corrections to a table of scores."""

from pathlib import Path
from typing import Any

from ood_icu.audit.decision import tally
from ood_icu.results.correcting import COLUMN, Corrector, ExtendedTable
from ood_icu.results.result import Result
from ood_icu.workflows.audit import hashes_of


def correct(predictions: Path | str, run: Path | str, out: Path | str, **keys: Any) -> Result:
    """Write a table of scores again, with the column `corrected_score`.

    Args:
        predictions: The table. Parquet and CSV stay as they are, and other formats become CSV.
        run: A finished folder of `audit`, or of `train scenario=final`.
        out: The folder to write.
        **keys: As for `Result.correct`.

    Example:
        >>> from ood_icu.workflows.audit import audit
        >>> from ood_icu.workflows.sample import sample
        >>> scores = sample("tables").path / "scores.csv"
        >>> result = correct(scores, audit(scores, "audit").path, "corrected")
    """
    source = Path(predictions).expanduser()
    earlier = Result.open(run)
    corrector = Corrector(earlier.findings, keys)
    table = ExtendedTable(source, corrector.columns, corrector.reading)
    read, corrections = corrector.apply(table.source)
    config = {"corrections_of": earlier.findings.identity} | dict(keys)
    result = Result.of("correct", config, hashes_of(source))
    result = result.add(outdated_corrections=earlier.facts.get("outdated_corrections"))
    result = result.with_attachment(table.writer(COLUMN, read, corrections[COLUMN].to_numpy()))
    return result.save(out).add(corrected=tally(corrections))
