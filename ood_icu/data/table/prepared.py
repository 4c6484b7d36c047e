"""What a folder that `prepare` wrote says about its own tables."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.parquet as pq

from ood_icu.data.cohort_files import FACTS_KEY, parse_description
from ood_icu.data.table.settings import Defaults
from ood_icu.data.table.short_stays import ShortStays
from ood_icu.data.tabular.formats import is_parquet
from ood_icu.errors import UserError


class PreparedFolder(NamedTuple):
    defaults: Defaults
    #: What the user overrode in order to prepare it, which still holds.
    overrides: dict[str, Any]


def describe_prepared(paths: Mapping[str, Path]) -> PreparedFolder | None:
    """From `cohort.json`, or else from its copy inside `hours.parquet`; None for other tables."""
    source = paths["stays"].with_name("cohort.json")
    try:
        if source.is_file():
            saved = json.loads(source.read_bytes())
        else:
            source = paths.get("measurements", source)
            if not (source.is_file() and is_parquet(source)):
                return None
            metadata = pq.read_schema(source).metadata or {}
            if (saved := json.loads(metadata.get(FACTS_KEY, b"{}")).get("ood_icu")) is None:
                return None
        facts = parse_description(saved)
        reading = facts.pop("reading")
        overrides: dict[str, Any] = {"accept": list(reading.get("accept", []))}
        if reading.get("short_stays", ShortStays.refuse) != ShortStays.refuse:
            overrides["short_stays"] = ShortStays.keep
        del facts["source"]
        return PreparedFolder(Defaults(**facts), overrides)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(
            f"{source} is damaged ({type(error).__name__}: {error}). Copy or prepare it again."
        ) from None
