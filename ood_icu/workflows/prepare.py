"""Build a cohort and write it out."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import pandas as pd

from ood_icu.data.cohort import Cohort, Source, Step, Task
from ood_icu.data.cohort_files import save_cohort
from ood_icu.results import files
from ood_icu.results.folder import RunFolder
from ood_icu.results.store import DEFAULT_STORE, Store


def prepare(
    data: Source, out: Path, task: Task = Task.mortality, store: Path = DEFAULT_STORE
) -> RunFolder:
    cohort, _, inputs = Store(Path(store)).cohort(data, task)
    config = {"data": source_config(data), "task": task}
    folder = RunFolder.create(Path(out), "prepare", config, inputs)
    with files.atomic_files(folder.path) as draft:
        save_cohort(cohort, draft)
    describe_cohort(folder, cohort)
    folder.update(finished=True)
    return folder


def source_config(source: Source) -> dict[str, Any]:
    kind = type(source)
    return {"_target_": f"{kind.__module__}.{kind.__qualname__}", **asdict(cast(Any, source))}


def describe_cohort(folder: RunFolder, cohort: Cohort, later: Sequence[Step] = ()) -> None:
    """Write where the stays came from. `later` are further steps of attrition."""
    steps = sorted([*cohort.attrition, *later], key=lambda step: step.unit != "stays")
    folder.update(
        source=cohort.source,
        simulated=cohort.simulated,
        task=cohort.task,
        stays=len(cohort),
        events=int(cohort.labels.sum()) if "label" in cohort.stays else None,
        hours=cohort.hours.shape[1],
        attributes=cohort.attributes,
    )
    folder.write_table("attrition", pd.DataFrame(steps, columns=Step._fields))
    folder.write_table("coverage", cohort.coverage())
    if cohort.truth:
        folder.write_table("truth", pd.DataFrame(cohort.truth.items(), columns=["site", "planted"]))
