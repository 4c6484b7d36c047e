"""Build a cohort and write it out."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

import pandas as pd

from ood_icu.analysis.privacy import small_groups
from ood_icu.analysis.settings import Privacy
from ood_icu.data.cohort import Cohort, Source, save_cohort
from ood_icu.data.cohort_data import AttritionStep, Task
from ood_icu.results import files
from ood_icu.results.result import Result, Section
from ood_icu.results.store import DEFAULT_STORE, Store
from ood_icu.workflows.sharing import for_sharing


def prepare(
    data: Source,
    out: Path,
    task: str = Task.mortality,
    store: Path = DEFAULT_STORE,
    outcome: str | None = None,
    privacy: Privacy | None = None,
) -> Result:
    """`outcome` says in words what the label is, in place of the task's name."""
    cohort, _, inputs = Store(Path(store)).cohort(data, task)
    cohort = replace(cohort, outcome=outcome or cohort.outcome)
    config = {"data": source_config(data), "task": task, "outcome": outcome}

    def write_cohort(folder: Path) -> None:
        with files.atomic_files(folder) as draft:
            save_cohort(cohort, draft)

    result = Result.of("prepare", config, inputs).add(describe_cohort(cohort))
    small = small_groups(cohort.stays["patient_id"], cohort.stays["site"], privacy or Privacy())
    return for_sharing(result, small).with_attachment(write_cohort).save(out)


def source_config(source: Source) -> dict[str, Any]:
    kind = type(source)
    return {"_target_": f"{kind.__module__}.{kind.__qualname__}", **asdict(cast(Any, source))}


def describe_cohort(cohort: Cohort, later: Sequence[AttritionStep] = ()) -> Section:
    """Where the stays came from. `later` are further steps of attrition."""
    steps = sorted([*cohort.attrition, *later], key=lambda step: step.unit != "stays")
    facts = {
        "source": cohort.source,
        "simulated": cohort.simulated,
        "task": cohort.task,
        "outcome": cohort.outcome,
        "stays": len(cohort),
        "events": int(cohort.labels.sum()) if "label" in cohort.stays else None,
        "hours": cohort.hours.shape[1],
        "attributes": cohort.attributes,
    }
    tables = {
        "attrition": pd.DataFrame(steps, columns=AttritionStep._fields),
        "coverage": cohort.coverage(),
    }
    if cohort.truth:
        tables["truth"] = pd.DataFrame(cohort.truth.items(), columns=["site", "planted"])
    return Section(facts, tables)
