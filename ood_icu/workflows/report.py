"""Draw the report of a finished folder, with no training and no torch."""

from pathlib import Path

from ood_icu.errors import UserError
from ood_icu.reporting.export import write_report
from ood_icu.results.result import Result


def report(run: Path | str, out: Path | str | None = None) -> Path:
    """Draw `report.html` and `figures/` again, and give the page's path.

    Args:
        run: A finished folder of `study`, `loho` or `audit`.
        out: Where to write them, if not into `run`.

    Example:
        >>> from ood_icu import validate
        >>> from ood_icu.data.sample import sample_tables
        >>> run = validate(sample_tables()["scores"]).save("audit", report=False).path
        >>> report(run, "to_share").name
        'report.html'
    """
    run = Path(run).expanduser()
    result = Result.open(run)
    if "ranking" not in result.tables:
        raise UserError(
            f"{run} holds no ranking of sites, so there is nothing to report. Give the output "
            "folder of study, audit, or loho without shards."
        )
    out = Path(run if out is None else out).expanduser()
    return write_report(result.findings, out, out.resolve() == run.resolve())
