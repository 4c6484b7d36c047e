"""The user's tables into a cohort, whether they are files or DataFrames."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.data.cohort.builder import CohortBuilder
from ood_icu.data.cohort.contents import AttritionStep, CohortData, Task, users_outcome
from ood_icu.data.cohort.features import HOURS
from ood_icu.data.cohort.from_tables.measurement_table import Measurements, all_feature_names
from ood_icu.data.cohort.from_tables.stay_tables import StayTables
from ood_icu.data.cohort.from_tables.table_keys import (
    RECIPE_KEYS,
    USUAL_NAMES,
    ColumnMap,
    Defaults,
    ShortStays,
    TableKeys,
)
from ood_icu.data.cohort.units import Converter, refuse_odd_values
from ood_icu.data.reading.follow_up import ENDING
from ood_icu.data.reading.formats import Frame
from ood_icu.data.reading.names import column_key
from ood_icu.data.reading.scan import TableSource
from ood_icu.errors import UserError, did_you_mean, listing

#: The AUROC of the last charted hour that is refused, if events end earlier and if they end later.
#: The second is higher, since sicker patients really are charted more often.
MOST_IF_EARLIER, MOST_IF_LATER = 0.6, 0.7
#: How many standard errors from 0.5 it must also lie.
STANDARD_ERRORS = 3


def assemble(
    tables: Mapping[str, TableSource],
    settings: TableKeys,
    defaults: Defaults,
    task: str | None,
    source: str = "table",
    *,
    inherited: bool = False,
) -> CohortData:
    """The cohort in these tables, checked.

    `inherited` settings come from a model, and may name sites that these tables lack.
    """
    columns = _column_map(tables, settings, defaults, task)
    stay_tables = StayTables(tables, columns, inherited=inherited)
    converter = Converter(settings.conversions(), stay_tables.stays["site"], strict=not inherited)
    builder = _builder_with_static(stay_tables, converter)
    steps: list[AttritionStep] = []
    unread: tuple[str, ...] = ()
    if builder.hourly:
        steps, unread = _add_measurements(tables["measurements"], stay_tables, builder, converter)
    elif not builder.static:
        raise UserError(
            f"{tables['stays']} has no measurements beside it, and none of the usual features. "
            f"List its predictors in data.static ({stay_tables.unused().note})."
        )
    if builder.hourly and not builder.is_measured().any():
        refuse_odd_values(builder, None, settings.accept)
        lost = listing(f"{s.dropped:,} at '{s.step}'" for s in steps[:-1] if s.dropped)
        raise UserError(
            f"{tables['measurements']} gives no stay a value; it lost {lost}. "
            "Check that its stay ids match the stays', and that its times count from admission."
        )
    steps.insert(0, stay_tables.unused())
    read_as = stay_tables.read_as()
    read_as = replace(read_as, unread=tuple(dict.fromkeys(read_as.unread + unread)))
    same_sites = not columns.is_mapped("site")
    cohort = builder.build(
        source,
        task,
        steps,
        stay_tables.attributes,
        horizon=columns.horizon,
        outcome=_outcome(columns),
        reading=_recipe_keys(columns),
        read_as=read_as,
        simulated=defaults.simulated or stay_tables.simulated,
        default_split=defaults.default_split if same_sites else {},
        truth=defaults.truth if same_sites else {},
    )
    refuse_odd_values(builder, cohort, settings.accept)
    # A model reads the labels of new stays apart, and most may not be known yet.
    if not (inherited and task):
        builder.attrition.refuse_dropping_most(tables["stays"], settings.max_dropped)
    if task and not inherited:
        names = [feature.name for feature in builder.static]
        stay_tables.refuse_repeats(None if builder.hourly else builder.stays[names])
    if task and cohort.hourly and settings.short_stays == ShortStays.refuse:
        refuse_revealing_ends(cohort)
    return cohort


def _column_map(
    tables: Mapping[str, TableSource], settings: TableKeys, defaults: Defaults, task: str | None
) -> ColumnMap:
    """The columns to read, with `features=all` resolved, and no hourly ones for a flat table."""
    if "measurements" not in tables:
        hourly_keys = {
            "hourly": settings.hourly,
            "hours": settings.hours,
            "features": settings.features == "all",
            "columns.discharge": settings.columns.get("discharge"),
        }
        keys = [key for key, value in hourly_keys.items() if value]
        if keys:
            raise UserError(
                f"data.{keys[0]} needs a table of measurements, and there is none. "
                "Name it with data.measurements."
            )
        settings = replace(settings, hourly=[])
    elif settings.hourly == []:
        raise UserError("data.hourly is empty. List a feature, or give no measurements.")
    elif settings.features == "all":
        usual = ColumnMap(settings, defaults, task)
        names = all_feature_names(tables["measurements"], usual, StayTables(tables, usual).stays)
        settings = replace(settings, features="paper", hourly=names or None)
    columns = ColumnMap(settings, defaults, task)
    names = [wanted.name for wanted in (*columns.hourly, *columns.static)]
    settings.check_names(names, "List it in data.hourly or data.static too.")
    return columns


def _builder_with_static(stay_tables: StayTables, converter: Converter) -> CohortBuilder:
    """A builder whose stays have their static values, converted."""
    columns, stays = stay_tables.columns, stay_tables.stays
    static, values, unreadable = [], {}, {}
    for name, (column,), asked in columns.static:
        if asked or column in stay_tables:
            feature, raw_values, is_unreadable = stay_tables.static(name)
            static.append(feature)
            values[name] = converter.static(feature, raw_values)
            unreadable[name] = is_unreadable & ~converter.is_dropped(feature, np.arange(len(stays)))
    hourly = [columns.feature(wanted.name) for wanted in columns.hourly]
    hours = (columns.settings.hours or columns.defaults.hours or HOURS) if hourly else 0
    builder = CohortBuilder(stays.assign(**values), stay_tables.attrition, hourly, static, hours)
    for name, is_unreadable in unreadable.items():
        builder.rejected[name] += is_unreadable
    return builder


def _add_measurements(
    source: TableSource, stay_tables: StayTables, builder: CohortBuilder, converter: Converter
) -> tuple[list[AttritionStep], tuple[str, ...]]:
    """Chart the table, and add the rule for short stays. Return attrition and unread columns."""
    columns = stay_tables.columns
    clock = stay_tables.clock()
    discharge = stay_tables.discharge_minutes(clock) if columns.is_named("discharge") else None
    measurements = Measurements(source, columns, builder, clock, converter)
    steps = measurements.read()
    if discharge is not None and columns.settings.short_stays != ShortStays.keep:
        note = "discharged then or later, or not yet"
        builder.keep(f"In the unit at {builder.hours} h", ~(discharge < 60 * builder.hours), note)
    elif columns.settings.short_stays == ShortStays.drop:
        is_whole = charted_to_the_end(builder.charted_hours(), measurements.last_minute)
        builder.keep("Charted to the end", is_whole)
    return steps, measurements.unread


def _outcome(columns: ColumnMap) -> str | None:
    """What the label means: as a prepared cohort says, unless another column is the label."""
    defaults = columns.defaults
    task = columns.task or defaults.task or Task.mortality
    is_prepared_label = task == defaults.task and columns.label in ("", "label", ENDING)
    return defaults.outcome if is_prepared_label else users_outcome(task)


def _recipe_keys(columns: ColumnMap) -> dict[str, Any]:
    """The keys that a model keeps, in order to read new tables alike."""
    keys = {key: getattr(columns.settings, key) for key in RECIPE_KEYS}
    keys["columns"] = {
        name: column
        for name, column in columns.settings.columns.items()
        if columns.is_mapped(name) or (name in ("admission", "discharge", "follow_up") and column)
    }
    keys["horizon"] = columns.horizon
    return {key: value for key, value in keys.items() if value}


def read_frames(
    stays: pd.DataFrame,
    measurements: pd.DataFrame | None = None,
    *,
    task: str | None = Task.mortality,
    outcome: str | None = None,
    **keys: Any,
) -> CohortData:
    """The contents for `Cohort.from_frames`, with the user's own columns of static features."""
    cohort = assemble(*frames_and_keys(stays, measurements, keys), Defaults(), task)
    columns = stays.items() if isinstance(stays, pd.DataFrame) else ()
    by_key = {column_key(str(name)): column for name, column in columns}
    originals = {}
    for feature in cohort.static:
        key = column_key(keys.get("columns", {}).get(feature.name, feature.name))
        if key in by_key:
            originals[feature.name] = by_key[key]
    return replace(cohort, outcome=outcome or cohort.outcome, user_columns=originals)


def frames_and_keys(
    stays: pd.DataFrame, measurements: pd.DataFrame | None, keys: Mapping[str, Any]
) -> tuple[dict[str, Frame], TableKeys]:
    """The tables by their roles, with any that are among `keys`; and the rest of those keys."""
    keys = dict(keys)
    frames = {"stays": stays, "measurements": measurements}
    frames |= {role: keys.pop(role, None) for role in ("site_table", "hospital_table")}
    known = [field.name for field in fields(TableKeys) if field.name not in ("root", "encoding")]
    for key in sorted(keys.keys() - known):
        cure = f' Did you mean columns={{"{key}": ...}}?' if key in USUAL_NAMES else ""
        cure = cure or did_you_mean(key, known) or " It takes the keys of data=table."
        raise UserError(f"from_frames has no keyword {key}.{cure}")
    tables = {
        role: Frame(frame, f"The DataFrame `{role}`")
        for role, frame in frames.items()
        if frame is not None or role == "stays"
    }
    return tables, TableKeys(**keys)


def charted_to_the_end(charted: NDArray[np.bool_], last_minute: NDArray) -> NDArray[np.bool_]:
    """Whether each stay's charting stops less than a usual long gap before that of the others.

    `charted` is (stays, hours). `last_minute` is each stay's last reading, however late.
    """
    stay, hour = np.nonzero(charted)
    gaps = np.diff(hour)[np.diff(stay) == 0]
    long_gap = np.quantile(gaps, 0.9) if len(gaps) else 1
    last = np.minimum(last_minute // 60, charted.shape[1] - 1)
    return last > np.quantile(last, 0.95) - long_gap


def refuse_revealing_ends(cohort: CohortData) -> None:
    """Stop if the last charted hour alone predicts the label.

    Stays are compared within their site, since one site may chart less and also lose more patients.
    """
    charted = np.asarray(~np.isnan(cohort.hours).all(axis=2))
    silent_hours = pd.Series(charted[:, ::-1].argmax(axis=1))
    sites = cohort.stays["site"]
    labels = cohort.stays["label"].astype(float)
    ranks = silent_hours.groupby(sites).rank()
    stays, events = labels.groupby(sites).size(), labels.groupby(sites).sum()
    pairs = events * (stays - events)
    if not pairs.any():
        return
    # Mann-Whitney's U of each site, less what chance gives, weighted as van Elteren does.
    excess = (ranks * labels).groupby(sites).sum() - events * (stays + 1) / 2
    variance = pairs * ranks.groupby(sites).var().fillna(0) / stays
    weight = 1 / (stays + 1) / (pairs / (stays + 1)).sum()
    auroc = 0.5 + (weight * excess).sum()
    error = np.sqrt((weight**2 * variance).sum())
    is_large = auroc >= MOST_IF_EARLIER or 1 - auroc >= MOST_IF_LATER
    if is_large and abs(auroc - 0.5) > STANDARD_ERRORS * error:
        hours = cohort.hours.shape[1]
        raise UserError(
            f"The last charted hour alone predicts the label (AUROC {max(auroc, 1 - auroc):.2f}): "
            f"stays that end before hour {hours} give their outcome away. Name the times of "
            "discharge with data.columns.discharge, predict earlier with data.hours, or leave out "
            "those whose charting ends early with data.short_stays=drop. If every stay really "
            f"lasts {hours} hours, set data.short_stays=keep."
        )
