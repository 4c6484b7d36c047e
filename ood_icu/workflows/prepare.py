"""Build a cohort and write it out."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ood_icu.config import OutcomeOptions, PrivacyOptions, StoreOptions, TaskOptions
from ood_icu.data.cohort.cohort import Source, save_cohort, source_config, stored_cohort
from ood_icu.results.result import Result
from ood_icu.store import files
from ood_icu.store.store import Store
from ood_icu.study.cohort_tables import describe_cohort


class _Options(TaskOptions, OutcomeOptions, PrivacyOptions, StoreOptions):
    pass


def prepare(data: Source, out: Path | str, **keys: Any) -> Result:
    """Build a cohort, and write it with its attrition and coverage.

    Args:
        data: Its source, such as `Tables(root=DIR)`.
        out: The folder to write.
        **keys: `task`, `outcome`, `privacy` and `store`.

    Example:
        >>> from ood_icu.data.synthetic import Synthetic
        >>> prepare(Synthetic(sites=4, stays=800), "cohort").facts["stays"]
        800
    """
    options = _Options.of(keys)
    task, outcome = options.task, options.outcome
    cohort, _, inputs = stored_cohort(Store(options.store), data, task)
    cohort = replace(cohort, outcome=outcome or cohort.outcome)
    config = {"data": source_config(data), "task": task, "outcome": outcome}

    def write_cohort(folder: Path) -> None:
        with files.atomic_files(folder) as draft:
            save_cohort(cohort, draft)

    result = Result.of("prepare", config, inputs).add(describe_cohort(cohort))
    stays = cohort.stays
    small = options.privacy.policy.small_groups(stays["patient_id"], stays["site"])
    return result.shareable(small).with_attachment(write_cohort).save(out)
