"""What every workflow returns: facts and tables in memory, which can be saved and opened again."""

import platform
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, cast

import pandas as pd

from ood_icu.privacy.policy import suppress_sites
from ood_icu.questions.findings import Findings
from ood_icu.reporting.overview import as_facts
from ood_icu.results.old_formats import open_old_folder
from ood_icu.store import files, folder
from ood_icu.store.contents import RunContents
from ood_icu.store.facts import Facts
from ood_icu.store.identity import library_versions


@dataclass(frozen=True, eq=False, repr=False)
class Result(RunContents):
    """What every call returns. `sites` has the judgement, and `save` writes the report.

    `facts` and `tables` are aggregates, and are all that a report or W&B may read.
    """

    @classmethod
    def of(cls, command: str, config: Mapping[str, Any], inputs: Mapping[str, str]) -> Self:
        """An empty result, to `add` to.

        `config` holds the settings that shape it, and `inputs` each input file's SHA-256.
        """
        return cls({}).add(
            format_version=folder.FORMAT_VERSION,
            finished=True,
            command=command,
            config=config,
            inputs=inputs,
            versions=library_versions() | {"python": platform.python_version()},
        )

    @classmethod
    def open(cls, path: Path | str) -> Self:
        """The facts and tables of a folder that any release has finished writing.

        Args:
            path: The folder.

        Example:
            >>> from ood_icu import Result
            >>> from ood_icu.workflows.sample import sample
            >>> Result.open(sample("tables").path).facts["command"]
            'sample'
        """
        path = Path(path).expanduser()
        facts = folder.read_facts(path)
        with files.reading(path / "run.json", folder.RESTORE):
            if facts["format_version"] == folder.FORMAT_VERSION:
                return cls(facts, folder.read_tables(path, facts["tables"]), path=path)
            converted = open_old_folder(path, facts)
        return cls(cast(Facts, converted.facts), dict(converted.tables), path=path)

    @property
    def figures(self) -> dict[str, Any]:
        """The report's figures by name. Each shows in a notebook, and gives its Vega-Lite spec."""
        from ood_icu.reporting.export import figures  # it takes a moment to load

        return figures(self.findings) if "ranking" in self.tables else {}

    @property
    def findings(self) -> Findings:
        """The facts and tables, as a report reads them."""
        return Findings(self.facts, self.tables)

    def correct(self, frame: pd.DataFrame, **keys: Any) -> pd.DataFrame:
        """A copy of `frame` with `corrected_score`: each row's risk as its site should use it.

        That is the corrected risk where the site has a correction, NaN where its `use` is `no` or
        `not_yet`, and otherwise the score. A site that this result does not know gets its region's
        decision, or else the common one.

        Args:
            frame: A row for each score. It needs no label.
            **keys: The keys of `ood-icu correct`, as in `site="hospital"`, where the frame
                differs from the table that this result read.

        Example:
            >>> from ood_icu import validate
            >>> from ood_icu.data.sample import sample_tables
            >>> stays = sample_tables()["scores"]
            >>> risks = validate(stays).correct(stays)["corrected_score"]
        """
        from ood_icu.results.correcting import correct_frame

        return correct_frame(self.findings, frame, keys)

    def shareable(self, small_sites: Collection[str] = ()) -> Self:
        """The result with its conclusions in words, and with no figure of a small site.

        Every workflow ends with this. `small_sites` are withheld besides the ranking's own.
        """
        hidden = {*small_sites, *self.findings.withheld}
        tables = {name: suppress_sites(table, hidden) for name, table in self.tables.items()}
        result = replace(self, tables=tables)
        return result.add(**as_facts(result.findings)) if "ranking" in self.facts else result

    def check_destination(self, path: Path) -> None:
        """Raise what `save` would, if `path` holds another run's results."""
        folder.refuse_other_results(path, self.facts)

    def save(self, path: Path | str, *, report: bool = True) -> Self:
        """Write the output folder, and return the result with its `path`.

        Args:
            path: A folder that holds no other run's results.
            report: Whether to draw `report.html` and `figures/`, if there is a ranking.

        Example:
            >>> from ood_icu import validate
            >>> from ood_icu.data.sample import sample_tables
            >>> validate(sample_tables()["scores"]).save("audit", report=False).path.name
            'audit'
        """
        path = Path(path).expanduser()
        facts = self.facts | {"tables": list(self.tables)}
        is_simulated = bool(self.facts.get("simulated"))
        with folder.writing(path, facts):
            for name, table in self.tables.items():
                folder.write_table(path, name, table, is_simulated)
            for name, stays in self.predictions.items():
                folder.write_predictions(path, name, stays, is_simulated)
            for write in self.attachments:
                write(path)
            if report and "ranking" in self.tables:
                from ood_icu.reporting.export import write_report

                # From the tables as they were stored, so that `report` draws the same page.
                stored = Findings(facts, folder.read_tables(path, self.tables))
                write_report(stored, path, is_own_folder=True)
        return replace(self, path=path)

    def __repr__(self) -> str:
        return f"<Result of {self.facts['command']}, with tables {', '.join(self.tables)}>"
