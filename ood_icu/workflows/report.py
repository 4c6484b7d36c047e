"""Draw the report of a finished folder, with no training and no torch."""

from pathlib import Path

from ood_icu.errors import UserError, listing
from ood_icu.reporting.earlier_rules import OUTDATED_IN_AUDITS
from ood_icu.reporting.export import export, file_names
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.page import Page, signature
from ood_icu.results import files
from ood_icu.results.result import Result

PAGE, FIGURES = "report.html", "figures"


def report(run: Path, out: Path | None = None) -> Path:
    """Write `report.html` and `figures/` into `out`, or else into `run`. Gives the page's path."""
    result = Result.open(run)
    if result.table("ranking") is None:
        raise UserError(
            f"{run} holds no ranking of sites, so there is nothing to report. Give the output "
            "folder of study, audit, or loho without shards."
        )
    findings, out = Findings(result), Path(run if out is None else out).expanduser()
    page = Page.draw(findings)
    exhibits = list(page.exhibits())
    if out.resolve() != Path(run).expanduser().resolve():
        names = [f"{FIGURES}/{name}" for exhibit in exhibits for name in file_names(exhibit)]
        _refuse_to_overwrite(out, [PAGE, *names], signature(findings))
    if findings.predates_rules and findings.is_audit and _drawn_before(out, signature(findings)):
        for name in OUTDATED_IN_AUDITS:
            (out / FIGURES / name).unlink(missing_ok=True)
    # The page goes first: it is what marks the figures beside it as this run's.
    files.write_text(out / PAGE, page.html())
    export(exhibits, out / FIGURES, findings.simulated)
    return out / PAGE


def _drawn_before(out: Path, mark: str) -> bool:
    return (out / PAGE).is_file() and mark.encode() in (out / PAGE).read_bytes()


def _refuse_to_overwrite(out: Path, names: list[str], mark: str) -> None:
    cure = "Name another folder with out=DIR."
    if (out / "run.json").exists():
        raise UserError(f"{out} holds the results of another run. {cure}")
    taken = [name for name in names if (out / name).exists()]
    if taken and not _drawn_before(out, mark):
        raise UserError(f"{out} already holds {listing(taken, 3)}, and not of this run. {cure}")
