"""What a folder that `prepare` wrote says about its own tables."""

import json
from pathlib import Path

import pyarrow.parquet as pq

from ood_icu.data.cohort import Task
from ood_icu.data.cohort_files import FACTS_KEY
from ood_icu.data.features import Feature
from ood_icu.data.table.settings import Defaults
from ood_icu.data.tabular.formats import is_parquet
from ood_icu.errors import UserError


def prepared_defaults(description: Path, measurements: Path) -> Defaults | None:
    """From `cohort.json`, or else from its copy inside `hours.parquet`; None for other tables."""
    source = description if description.is_file() else measurements
    try:
        if source == description:
            facts = json.loads(description.read_bytes())
        elif is_parquet(measurements):
            metadata = pq.read_schema(measurements).metadata or {}
            facts = json.loads(metadata.get(FACTS_KEY, b"{}")).get("ood_icu")
        else:
            facts = None
        if facts is None:
            return None
        return Defaults(
            hourly=[Feature(**feature) for feature in facts["hourly"]],
            static=[Feature(**feature) for feature in facts["static"]],
            task=Task(facts["task"]),
            **{
                key: facts[key]
                for key in ("attributes", "hours", "simulated", "default_split", "truth")
            },
        )
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{source} cannot be read ({type(error).__name__}: {error}). Copy or write it again."
        ) from None
