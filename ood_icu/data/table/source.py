"""`data=table`: the user's own tables, or a folder that `prepare` wrote."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import pyarrow.parquet as pq

from ood_icu.config import ParseOptions
from ood_icu.config.keys import as_list
from ood_icu.data.cohort.cohort import FACTS_KEY, Cohort, parse_description
from ood_icu.data.cohort.features import Feature
from ood_icu.data.cohort.from_tables.assemble import assemble
from ood_icu.data.cohort.from_tables.table_keys import (
    RECIPE_KEYS,
    ROLES,
    ColumnMap,
    Defaults,
    ShortStays,
    TableKeys,
)
from ood_icu.data.open_data import cache_folder, download
from ood_icu.data.reading.formats import SPREADSHEETS, STATISTICAL, Frame, is_parquet, parquet_files
from ood_icu.data.reading.names import column_key
from ood_icu.data.reading.scan import read_header, read_table
from ood_icu.errors import UserError, listing

SUFFIXES = (".parquet", ".csv", ".csv.gz", ".tsv", ".tsv.gz", *SPREADSHEETS, *STATISTICAL)
TABLE_KEYS = ("stays", "measurements", "site_table", "hospital_table")

Keys = TypeVar("Keys", bound=TableKeys)


@dataclass(frozen=True)
class Tables(TableKeys):
    """The source, whose keys `conf/data/table.yaml` explains."""

    #: What results call the source.
    name: str = "table"
    #: With no `root`, the named tables are downloaded from this folder into `cache`.
    url: str | None = None
    cache: Path | None = None
    #: A model's features and keys, which `InputSchema.configure_source` sets.
    recipe: Any = None

    #: What each table is called in `root`, unless its own key names it.
    stems: ClassVar = {"stays": ("stays",), "measurements": ("hours", "measurements")}
    defaults: ClassVar = Defaults()

    def files(self) -> list[Path]:
        paths = self.locate()
        files = []
        for path in paths.values():
            files += parquet_files(path) if path.is_dir() else [path]
        description = paths["stays"].with_name("cohort.json")
        return [*files, description] if description.is_file() else files

    def read(self, task: str | None, hashes: Mapping[Path, str]) -> Cohort:
        paths = self.locate()
        settings, defaults = self, self.defaults
        facts = describe_prepared(paths)
        if facts:
            # Its values are converted and its columns renamed, so no model's keys apply.
            prepared_with = facts.pop("reading")
            defaults = Defaults(**facts)
            settings = self._as_prepared(prepared_with, defaults)
            if not defaults.hourly:
                paths.pop("measurements", None)
            elif "measurements" not in paths and self.hourly != []:
                raise UserError(f"{self.root} lacks its hours.parquet. Copy or prepare it again.")
        elif self.recipe:
            if not self.recipe["hourly"]:
                paths.pop("measurements", None)
            settings, defaults = inherit(self, defaults, self.recipe, paths)
        contents = assemble(paths, settings, defaults, task, self.name, inherited=bool(self.recipe))
        return Cohort.of(contents)

    def _as_prepared(self, keys: Mapping[str, Any], defaults: Defaults) -> Self:
        """These settings, with what the user overrode, in `keys`, to prepare the cohort."""
        settings = replace(self, accept=[*self.accept, *as_list(keys.get("accept"))])
        if not defaults.horizon and self.horizon == keys.get("horizon"):
            settings = replace(settings, horizon=None)  # it was the cut of long stays
        was_settled = keys.get("short_stays", ShortStays.refuse) != ShortStays.refuse
        if self.short_stays == ShortStays.refuse and was_settled:
            settings = replace(settings, short_stays=ShortStays.keep)
        return settings

    def locate(self) -> dict[str, Path]:
        """Each table's file. One that is named is looked for in `root`, then where it says."""
        if self.root and not self.root.expanduser().is_dir():
            raise UserError(f"data.root: {self.root} is not a folder. Name the tables' folder.")
        named = {key: getattr(self, key) for key in TABLE_KEYS}
        paths = {key: self._named(key, name) for key, name in named.items() if name}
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
        files = [path for path in paths if path.name.lower() in names]
        return files or [path for path in paths if path.name.lower() in stems and path.is_dir()]

    def _is_flat(self, used: list[Path]) -> bool:
        """Whether there are no measurements. A spare table may be them, so it casts doubt."""
        if self.hourly == []:
            return True
        if self.hourly or self.in_root(self.stems["measurements"]):
            return False
        is_meant = self.static is not None or self.stays is not None or self.recipe
        return bool(is_meant) or set(self.in_root()) <= set(used)

    def _named(self, key: str, name: Path) -> Path:
        """The file that `data.KEY` names, downloaded first if there is a `url` and no `root`."""
        if self.url and not self.root and not name.expanduser().is_absolute():
            path = cache_folder(self.cache, self.name, self.url) / name.name
            download(self.url, path, self._is_table)
            return path
        in_root = (self.root or Path()).expanduser() / name
        places = [in_root, in_root.with_name(f"{in_root.name}.gz"), name.expanduser()]
        for place in places:
            if place.exists():
                return place
        where = f" in {self.root}" if self.root else ""
        raise UserError(f"data.{key}: {name} is not a file{where}. Give a table's path.")

    def _is_table(self, draft: Path) -> bool:
        """Whether a download has the named columns in whole rows, unlike a login page."""
        columns = [str(name) for name in self.columns.values() if name]
        try:
            read_table(draft, (), [*columns, "stay_id"], ParseOptions.among(vars(self)))
        except UserError:
            return False
        return True

    def _usual(self, key: str) -> Path:
        """The one file in `root` with a usual name for this table."""
        if self.root is None:
            raise UserError(f"Set data.root to the folder of tables, or data.{key} to a file.")
        matches = self.in_root(self.stems[key])
        if len(matches) == 1:
            return matches[0]
        expected = " or ".join(f"{stem}.parquet or .csv" for stem in self.stems[key])
        holds = " and ".join(path.name for path in matches) or f"no {expected}"
        cure = f"Set data.{key} to the file to read"
        if key == "measurements" and not matches:
            names = listing(path.name for path in self.in_root())
            cure += f" (it holds {names}), or data.hourly=[] for none"
        raise UserError(f"{self.root} holds {holds}. {cure}.")


def describe_prepared(paths: Mapping[str, Path]) -> dict[str, Any] | None:
    """A prepared cohort's `cohort.json`, or its copy in `hours.parquet`. None for other tables."""
    source = paths["stays"].with_name("cohort.json")
    try:
        if source.is_file():
            saved = json.loads(source.read_bytes())
        else:
            source = paths.get("measurements", source)
            if not (source.is_file() and is_parquet(source)):
                return None
            metadata = pq.read_schema(source).metadata or {}
            saved = json.loads(metadata.get(FACTS_KEY, b"{}")).get("ood_icu")
            if saved is None:
                return None
        return {key: fact for key, fact in parse_description(saved).items() if key != "source"}
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(
            f"{source} is damaged ({type(error).__name__}: {error}). Copy or prepare it again."
        ) from None


def inherit(
    settings: Keys, defaults: Defaults, recipe: Mapping[str, Any], paths: Mapping[str, Path | Frame]
) -> tuple[Keys, Defaults]:
    """Settings and defaults for reading new tables as a model's `recipe` says.

    The model's features become the defaults, and its keys fill those that are not set.
    """
    hourly, static = ([Feature.from_json(f) for f in recipe[kind]] for kind in ("hourly", "static"))
    defaults = replace(defaults, hourly=hourly, static=static, hours=recipe["hours"] or None)
    keys = recipe["keys"]
    unset = TableKeys()
    inherited = {
        key: keys[key]
        for key in RECIPE_KEYS
        if key in keys and key != "columns" and getattr(settings, key) == getattr(unset, key)
    }
    names = {column_key(feature.name) for feature in hourly + static}
    for key in {"convert", "drop"} & inherited.keys():
        inherited[key] = [entry for entry in inherited[key] if column_key(entry[0]) in names]
    settings = replace(settings, **inherited)

    current = ColumnMap(settings, defaults, None)
    trained = _columns_still_there(keys.get("columns", {}), current, paths)
    columns = {name: column for name, column in trained.items() if not current.is_mapped(name)}
    trained_time = keys.get("columns", {}).get("time", defaults.columns.get("time", "hour"))
    if column_key(columns.get("time", current.column("time"))) != column_key(trained_time):
        # Another column of times has its own unit and origin.
        columns = {n: c for n, c in columns.items() if n not in ("admission", "discharge")}
        if "time_unit" in inherited:
            settings = replace(settings, time_unit=None)
    return replace(settings, columns=settings.columns | columns), defaults


def _columns_still_there(
    mapped: Mapping[str, Any], current: ColumnMap, paths: Mapping[str, Path | Frame]
) -> dict[str, Any]:
    """The model's `mapped` columns that the new tables have. Usual names serve for the rest."""
    features = [wanted.name for wanted in (*current.hourly, *current.static)]
    mapped = {name: column for name, column in mapped.items() if name in (*ROLES, *features)}
    if not mapped:
        return {}
    likely = [str(name) for names in mapped.values() for name in as_list(names)]
    likely += [current.column(name) for name in (*ROLES, *features)]
    reading = current.reading
    present = {column_key(n) for path in paths.values() for n in read_header(path, likely, reading)}

    def is_there(names: Any) -> bool:
        return all(column_key(str(name)) in present for name in as_list(names))

    is_long = is_there([mapped.get(role, current.column(role)) for role in ("feature", "value")])
    hourly = {wanted.name for wanted in current.hourly}
    return {n: c for n, c in mapped.items() if is_there(c) or (is_long and n in hourly)}
