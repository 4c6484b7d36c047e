"""Reading new tables as a model's own were read, wherever the user says nothing else."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from ood_icu.data.features import Feature
from ood_icu.data.table.columns import ROLES, ColumnMap
from ood_icu.data.table.settings import RECIPE_KEYS, Defaults, Settings
from ood_icu.data.tabular.names import column_key
from ood_icu.data.tabular.reading import Reading, as_list
from ood_icu.data.tabular.scan import read_header

AnySettings = TypeVar("AnySettings", bound=Settings)


def inherit(
    settings: AnySettings, defaults: Defaults, recipe: Mapping[str, Any], paths: Mapping[str, Path]
) -> tuple[AnySettings, Defaults]:
    """The model's features become the defaults, and its keys fill those that are not set."""
    hourly, static = ([Feature.from_json(f) for f in recipe[kind]] for kind in ("hourly", "static"))
    defaults = replace(defaults, hourly=hourly, static=static, hours=recipe["hours"] or None)
    keys, unset = recipe["keys"], Settings()
    inherited = {
        key: keys[key]
        for key in RECIPE_KEYS
        if key in keys and key != "columns" and getattr(settings, key) == getattr(unset, key)
    }
    names = {column_key(feature.name) for feature in hourly + static}
    for key in {"convert", "drop"} & inherited.keys():
        inherited[key] = [entry for entry in inherited[key] if column_key(entry[0]) in names]
    settings = replace(settings, **inherited)

    own = ColumnMap(settings, defaults, None)
    theirs = _columns_still_there(keys.get("columns", {}), own, paths)
    columns = {name: column for name, column in theirs.items() if not own.is_mapped(name)}
    trained_time = keys.get("columns", {}).get("time", own.defaults.columns.get("time", "hour"))
    if column_key(columns.get("time", own.column("time"))) != column_key(trained_time):
        # Another column of times has its own unit and origin.
        columns = {n: c for n, c in columns.items() if n not in ("admission", "discharge")}
        if "time_unit" in inherited:
            settings = replace(settings, time_unit=None)
    return replace(settings, columns=settings.columns | columns), defaults


def _columns_still_there(
    mapped: Mapping[str, Any], own: ColumnMap, paths: Mapping[str, Path]
) -> dict[str, Any]:
    """Those of the model's names that the new tables have. The usual names serve for the rest."""
    features = [wanted.name for wanted in (*own.hourly, *own.static)]
    mapped = {name: column for name, column in mapped.items() if name in (*ROLES, *features)}
    if not mapped:
        return {}
    likely = [str(name) for names in mapped.values() for name in as_list(names)]
    likely += [own.column(name) for name in (*ROLES, *features)]
    reading = Reading.of(own.settings)
    present = {column_key(n) for path in paths.values() for n in read_header(path, likely, reading)}

    def is_there(names: Any) -> bool:
        return all(column_key(str(name)) in present for name in as_list(names))

    is_long = is_there([mapped.get(role, own.column(role)) for role in ("feature", "value")])
    hourly = {wanted.name for wanted in own.hourly}
    return {n: c for n, c in mapped.items() if is_there(c) or (is_long and n in hourly)}
