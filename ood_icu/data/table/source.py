"""`data=table`: the user's own tables, or a folder that `prepare` wrote."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from ood_icu.data.attrition import Attrition
from ood_icu.data.charts import is_measured, rejected_by_site
from ood_icu.data.cohort import Cohort, Task
from ood_icu.data.table.hours import read_hours
from ood_icu.data.table.prepared import prepared_defaults
from ood_icu.data.table.settings import Defaults, Plan, Settings
from ood_icu.data.table.stays import read_stays
from ood_icu.errors import UserError, listing

SUFFIXES = (".parquet", ".csv", ".csv.gz", ".tsv")


@dataclass(frozen=True)
class Tables(Settings):
    name: ClassVar = "table"
    #: What each table is called in `root`, unless its own key names it.
    stems: ClassVar = {"stays": ("stays",), "measurements": ("hours", "measurements")}

    def files(self) -> list[Path]:
        paths = self.locate()
        description = paths["stays"].with_name("cohort.json")
        return [*paths.values(), *([description] if description.is_file() else [])]

    def read(self, task: Task | None, hashes: Mapping[Path, str]) -> Cohort:
        paths = self.locate()
        plan = Plan(self, self.defaults(paths))
        every = read_stays(paths, plan, task)
        attrition = Attrition("All stays", len(every.table))
        stays = attrition.keep("Known site", every.table, every.table["site"].notna())
        if task:
            stays = attrition.keep("Known outcome", stays, stays["label"].notna())
            stays = stays.astype({"label": np.int8})
        rejected = {name: counts[stays.index] for name, counts in every.rejected.items()}
        admission = every.admission
        if admission:
            admission = admission._replace(seconds=admission.seconds[stays.index])

        hours = read_hours(paths["measurements"], plan, stays["stay_id"], admission)
        measured = is_measured(hours.values)
        if not measured.any():
            dropped = listing(f"{s.dropped:,} at '{s.step}'" for s in hours.steps[:-1] if s.dropped)
            raise UserError(
                f"{paths['measurements']} gives no stay a value; it lost {dropped}. "
                "Check that its stay ids match the stays', and that its times count from admission."
            )
        same_sites = not plan.is_mapped("site")
        return Cohort(
            attrition.keep("Measured", stays, measured),
            hours.values if measured.all() else hours.values[measured],
            hours.features,
            every.static,
            source=self.name,
            task=task or plan.defaults.task or Task.mortality,
            attributes=every.attributes,
            attrition=(*attrition.steps, every.unused, *hours.steps),
            simulated=plan.defaults.simulated,
            rejected=rejected_by_site(stays["site"], hours.rejected | rejected),
            default_split=plan.defaults.default_split if same_sites else {},
            truth=plan.defaults.truth if same_sites else {},
        )

    def defaults(self, paths: Mapping[str, Path]) -> Defaults:
        description = paths["stays"].with_name("cohort.json")
        return prepared_defaults(description, paths["measurements"]) or Defaults()

    def locate(self) -> dict[str, Path]:
        """Each table's file. One that is named is looked for in `root`, then where it says."""
        if self.root and not self.root.expanduser().is_dir():
            raise UserError(f"data.root: {self.root} is not a folder. Name the tables' folder.")
        paths = {}
        for key in ("stays", "measurements", "site_table", "hospital_table"):
            if named := getattr(self, key):
                places = [(self.root or Path()).expanduser() / named, named.expanduser()]
                if not (found := [place for place in places if place.is_file()]):
                    raise UserError(f"data.{key}: {named} is not a file. Give a table's path.")
                paths[key] = found[0]
            elif key in self.stems:
                paths[key] = self._usual(key)
        return paths

    def in_root(self, stems: tuple[str, ...]) -> list[Path]:
        names = {stem + suffix for stem in stems for suffix in SUFFIXES}
        files = self.root.expanduser().iterdir() if self.root else ()
        return sorted(path for path in files if path.name.lower() in names)

    def _usual(self, key: str) -> Path:
        if self.root is None:
            raise UserError(f"Set data.root to the folder of tables, or data.{key} to a file.")
        found = self.in_root(self.stems[key])
        if len(found) == 1:
            return found[0]
        expected = " or ".join(f"{stem}.parquet or .csv" for stem in self.stems[key])
        holds = " and ".join(path.name for path in found) or f"no {expected}"
        raise UserError(f"{self.root} holds {holds}. Set data.{key} to the file to read.")
