"""What a run has found so far: its facts and tables, to which each step adds a section."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import pandas as pd

from ood_icu.errors import UserError
from ood_icu.store import files
from ood_icu.store.facts import Facts


class Section(NamedTuple):
    """One step's share of a result."""

    facts: Mapping[str, Any]
    tables: Mapping[str, pd.DataFrame]


class HasResults(Protocol):
    """One step's share of a result, such as a ranking."""

    @property
    def facts(self) -> Mapping[str, Any]: ...

    @property
    def tables(self) -> Mapping[str, pd.DataFrame]: ...


@dataclass(frozen=True, eq=False, repr=False)
class RunContents:
    """All that an output folder holds. `Result` adds saving, opening and drawing."""

    facts: Facts
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    #: Tables with a row for each stay. They are left on disk when a folder is opened.
    predictions: dict[str, pd.DataFrame] = field(default_factory=dict)
    #: Functions that write further files, such as a model, into the folder that they are given.
    attachments: tuple[Callable[[Path], None], ...] = ()
    #: The folder that it was saved to or opened from.
    path: Path | None = None

    def add(self, *sections: HasResults, **facts: Any) -> Self:
        """A copy with these sections' facts and tables, and these facts, as well."""
        new: dict[str, Any] = {}
        tables = dict(self.tables)
        for section in sections:
            new.update(section.facts)
            tables.update(section.tables)
        return replace(self, facts=self.facts | files.as_json(new | facts), tables=tables)

    def with_predictions(self, **predictions: pd.DataFrame) -> Self:
        return replace(self, predictions=self.predictions | predictions)

    def with_attachment(self, write: Callable[[Path], None]) -> Self:
        return replace(self, attachments=(*self.attachments, write))

    def table(self, name: str) -> pd.DataFrame | None:
        """A copy of one of `tables`, or None if there is no such table.

        Args:
            name: That of its CSV file, less the suffix.

        Example:
            >>> from ood_icu import validate
            >>> from ood_icu.data.sample import sample_tables
            >>> len(validate(sample_tables()["scores"]).table("recalibration"))
            8
        """
        return self.tables[name].copy() if name in self.tables else None

    @property
    def sites(self) -> pd.DataFrame:
        """The ranking, with a row for each site."""
        if (ranking := self.table("ranking")) is None:
            raise UserError(f"This result of {self.facts['command']} holds no ranking of sites.")
        return ranking


#: For a step that is given a `Result`, and returns it with more in it.
Contents = TypeVar("Contents", bound=RunContents)
