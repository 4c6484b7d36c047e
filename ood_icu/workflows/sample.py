"""Write the simulated tables that the guides use."""

from pathlib import Path

from ood_icu.data.sample import sample_tables
from ood_icu.results.result import Result
from ood_icu.store import files
from ood_icu.store.folder import marked


def sample(out: Path | str) -> Result:
    """Write simulated scores, hourly scores, follow-up, stays and measurements as CSV files.

    Args:
        out: The folder to write.

    Example:
        >>> scores = sample("tables").path / "scores.csv"
    """
    tables = sample_tables()

    def write(folder: Path) -> None:
        for name, table in tables.items():
            files.write_csv(folder / f"{name}.csv", marked(table, simulated=True))

    result = Result.of("sample", {}, {}).add(simulated=True, files=[f"{n}.csv" for n in tables])
    return result.with_attachment(write).save(out)
