"""All that a report may draw on: a finished folder's facts and aggregate tables."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from ood_icu.reporting import words
from ood_icu.results.folder import RunFolder
from ood_icu.results.identity import digest
from ood_icu.results.result import Result


@dataclass(frozen=True)
class Findings:
    folder: RunFolder | Result

    @cached_property
    def facts(self) -> dict[str, Any]:
        return self.folder.facts

    def table(self, name: str) -> pd.DataFrame | None:
        """None if the run has no such table, or no row of it."""
        table = self.folder.table(name)
        return None if table is None or table.empty else table

    @cached_property
    def sites(self) -> pd.DataFrame:
        """The ranking, worst first, with a `name` fit to print, `flagged` and an `anchor`."""
        ranking = self.folder.table("ranking")
        if ranking is None:
            raise ValueError(f"{self.folder.path} has no ranking")
        return ranking.assign(
            name=ranking["environment"].map(words.printable),
            flagged=ranking["verdict"].isin(words.DROPS)
            | ranking["calibration"].isin(words.OFFSETS),
            anchor=[f"site-{place}" for place in range(1, len(ranking) + 1)],
        )

    @cached_property
    def traits(self) -> pd.DataFrame | None:
        """What each environment is like, by its name. An audit does not know."""
        table = self.table("environments")
        return None if table is None else table.set_index("environment")

    @property
    def summary(self) -> dict[str, Any]:
        return self.facts["ranking"]

    @property
    def identity(self) -> str:
        return digest([self.facts[key] for key in ("command", "config", "inputs")])

    @property
    def simulated(self) -> bool:
        return bool(self.facts.get("simulated"))

    @property
    def is_audit(self) -> bool:
        return self.facts["command"] == "audit"

    @property
    def measure(self) -> str:
        return words.MEASURES[self.summary["measure"]]

    @property
    def environment(self) -> str:
        """What stands in for a site, such as "age band"."""
        by = self.facts["config"].get("environment", {}).get("by")
        return words.ENVIRONMENTS.get(by, "site")

    @property
    def beside_paper(self) -> bool:
        """Whether this run asks the paper's question of data in eICU's layout."""
        asked = self.facts.get("source"), self.facts.get("task"), self.environment
        return asked == ("eicu", "mortality", "site")

    @property
    def site_splits(self) -> list[str]:
        """The splits of sites, the headline one first. Appendix D.3's are splits of patients."""
        splits = self.facts.get("splits", {})
        names = self.facts.get("main_split", "loho"), "appendix_a1"
        return [name for name in names if name in splits]

    def roles(self, split: str) -> dict[str, str]:
        """Whether each environment of a split is for training, validation or the test."""
        listed = self.facts["splits"][split]
        return {name: label for role, label in words.ROLES.items() for name in listed.get(role, ())}

    def scenarios(self, splits: list[str], table: str = "comparisons") -> pd.DataFrame | None:
        """The rows of these splits in the paper's order, with a name for each `method`."""
        rows = self.table(table)
        if rows is None or (rows := rows[rows["split"].isin(splits)]).empty:
            return None
        algorithm = rows["algorithm"].replace(words.ALGORITHMS)
        plain = rows["algorithm"] == "erm"
        rows["method"] = rows["scenario"].replace(words.SCENARIO_NAMES).where(plain, algorithm)
        orders = {key: list(rows[key].unique()) for key in ("model", "sampling", "algorithm")}
        orders = {"split": splits} | orders | {"scenario": list(words.SCENARIOS)}
        return rows.sort_values(
            list(orders),
            key=lambda column: column.map(orders[column.name].index),
            ignore_index=True,
        )
