"""`data=table`: the user's own tables, or a folder that `prepare` wrote."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from ood_icu.data.cohort import Cohort
from ood_icu.data.download import cache_folder, download
from ood_icu.data.table.assemble import assemble
from ood_icu.data.table.inherited import inherit
from ood_icu.data.table.prepared import describe_prepared
from ood_icu.data.table.settings import Defaults, Settings
from ood_icu.data.table.short_stays import ShortStays
from ood_icu.data.tabular.formats import SPREADSHEETS, STATISTICAL, parquet_files
from ood_icu.data.tabular.reading import Reading
from ood_icu.data.tabular.scan import read_table
from ood_icu.errors import UserError, listing

SUFFIXES = (".parquet", ".csv", ".csv.gz", ".tsv", ".tsv.gz", *SPREADSHEETS, *STATISTICAL)
ROLES = ("stays", "measurements", "site_table", "hospital_table")


@dataclass(frozen=True)
class Tables(Settings):
    #: What results call the source.
    name: str = "table"
    #: With no `root`, the named tables are downloaded from this folder into `cache`.
    url: str | None = None
    cache: Path | None = None
    #: A model's features and keys, which `Recipe.reading` sets.
    recipe: Any = None

    #: What each table is called in `root`, unless its own key names it.
    stems: ClassVar = {"stays": ("stays",), "measurements": ("hours", "measurements")}

    def files(self) -> list[Path]:
        paths = self.locate()
        description = paths["stays"].with_name("cohort.json")
        files = [f for p in paths.values() for f in (parquet_files(p) if p.is_dir() else [p])]
        return [*files, *([description] if description.is_file() else [])]

    def read(self, task: str | None, hashes: Mapping[Path, str]) -> Cohort:
        paths, settings, defaults = self.locate(), self, self.defaults()
        if prepared := describe_prepared(paths):
            # Its values are converted and its columns renamed, so no model's keys apply.
            defaults, overrides = prepared
            if not defaults.hourly:
                paths.pop("measurements", None)
            elif "measurements" not in paths and self.hourly != []:
                raise UserError(f"{self.root} lacks its hours.parquet. Copy or prepare it again.")
            settings = replace(settings, accept=[*self.accept, *overrides["accept"]])
            if self.short_stays == ShortStays.refuse and "short_stays" in overrides:
                settings = replace(settings, short_stays=overrides["short_stays"])
        elif self.recipe:
            if not self.recipe["hourly"]:
                paths.pop("measurements", None)
            settings, defaults = inherit(self, defaults, self.recipe, paths)
        return assemble(paths, settings, defaults, task, self.name, inherited=bool(self.recipe))

    def defaults(self) -> Defaults:
        return Defaults()

    def locate(self) -> dict[str, Path]:
        """Each table's file. One that is named is looked for in `root`, then where it says."""
        if self.root and not self.root.expanduser().is_dir():
            raise UserError(f"data.root: {self.root} is not a folder. Name the tables' folder.")
        paths = {key: self._named(key, name) for key in ROLES if (name := getattr(self, key))}
        if "stays" not in paths:
            paths = {"stays": self._usual("stays"), **paths}
        if "measurements" not in paths and not self._is_flat(list(paths.values())):
            paths["measurements"] = self._usual("measurements")
        return paths

    def in_root(self, stems: tuple[str, ...] | None = None) -> list[Path]:
        """The tables in `root` with one of these names, or all. A folder of shards is a table."""
        paths = sorted(self.root.expanduser().iterdir()) if self.root else []
        if stems is None:
            return [path for path in paths if path.name.lower().endswith(SUFFIXES)]
        names = {stem + suffix for stem in stems for suffix in SUFFIXES}
        found = [path for path in paths if path.name.lower() in names]
        return found or [path for path in paths if path.name.lower() in stems and path.is_dir()]

    def _is_flat(self, used: list[Path]) -> bool:
        """Measurements under another name must not pass for none, so a spare table casts doubt."""
        if self.hourly == []:
            return True
        if self.hourly or self.in_root(self.stems["measurements"]):
            return False
        is_meant = self.static is not None or self.stays is not None or self.recipe
        return bool(is_meant) or set(self.in_root()) <= set(used)

    def _named(self, key: str, name: Path) -> Path:
        if self.url and not self.root and not name.expanduser().is_absolute():
            path = cache_folder(self.cache, self.name, self.url) / name.name
            download(self.url, path, self._is_table)
            return path
        in_root = (self.root or Path()).expanduser() / name
        places = [in_root, in_root.with_name(f"{in_root.name}.gz"), name.expanduser()]
        if not (found := [place for place in places if place.exists()]):
            where = f" in {self.root}" if self.root else ""
            raise UserError(f"data.{key}: {name} is not a file{where}. Give a table's path.")
        return found[0]

    def _is_table(self, draft: Path) -> bool:
        """A login page or half a file has not the named columns in whole rows."""
        columns = [str(name) for name in self.columns.values() if name]
        try:
            read_table(draft, (), [*columns, "stay_id"], Reading.of(self))
        except UserError:
            return False
        return True

    def _usual(self, key: str) -> Path:
        if self.root is None:
            raise UserError(f"Set data.root to the folder of tables, or data.{key} to a file.")
        found = self.in_root(self.stems[key])
        if len(found) == 1:
            return found[0]
        expected = " or ".join(f"{stem}.parquet or .csv" for stem in self.stems[key])
        holds = " and ".join(path.name for path in found) or f"no {expected}"
        cure = f"Set data.{key} to the file to read"
        if key == "measurements" and not found:
            cure += (
                f" (it holds {listing(p.name for p in self.in_root())}), or data.hourly=[] for none"
            )
        raise UserError(f"{self.root} holds {holds}. {cure}.")
