"""Draw the report of a finished folder, with no training and no torch."""

from pathlib import Path

from ood_icu.errors import UserError
from ood_icu.reporting.export import write_report
from ood_icu.results.result import Result


def report(run: Path, out: Path | None = None) -> Path:
    """Write `report.html` and `figures/` into `out`, or else into `run`. Gives the page's path."""
    result = Result.open(run := Path(run).expanduser())
    if "ranking" not in result.tables:
        raise UserError(
            f"{run} holds no ranking of sites, so there is nothing to report. Give the output "
            "folder of study, audit, or loho without shards."
        )
    out = Path(run if out is None else out).expanduser()
    return write_report(result.findings, out, out.resolve() == run.resolve())
