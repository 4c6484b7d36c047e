"""Score a cohort with a model from `train`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ood_icu.data.cohort import Source
from ood_icu.errors import UserError
from ood_icu.results.folder import RunFolder
from ood_icu.results.identity import digest
from ood_icu.results.store import DEFAULT_STORE, Store
from ood_icu.training.filled import Filled
from ood_icu.training.fitting import log_odds
from ood_icu.training.job import TrainerSettings
from ood_icu.training.model import Model
from ood_icu.workflows.prepare import describe_cohort, source_config


def predict(
    run: Path,
    data: Source,
    out: Path,
    unmeasured: Sequence[str] = (),
    store: Path = DEFAULT_STORE,
    trainer: TrainerSettings | None = None,
) -> RunFolder:
    """Write `predictions.parquet` for every stay of `data`, with a null label where it has none.

    `unmeasured` names features that the cohort is known to have no values of.
    """
    trained = trained_run(run)
    model = Model.load(trained.path / "model")
    task, cohorts = trained.facts["task"], Store(Path(store))
    cohort, _, inputs = cohorts.cohort(data, None)
    filled = Filled.of(model.encoder.conform(cohort, unmeasured))
    raw = log_odds(model, filled, np.arange(len(cohort)), trainer or TrainerSettings())

    # Labels are read apart, so that a stay whose outcome is unknown is scored all the same.
    try:
        labels, unlabelled = (
            cohorts.cohort(data, task).cohort.stays.set_index("stay_id")["label"],
            None,
        )
    except UserError as error:
        labels, unlabelled = pd.Series([], dtype="Int8"), str(error)
    stays = cohort.stays[["stay_id", "site"]].assign(
        label=cohort.stays["stay_id"].map(labels).astype("Int8"),
        score=model.probability(raw),
        patient_id=cohort.stays["patient_id"],
    )
    identity = digest(model.weights, model.encoder, model.calibration)
    config = {"data": source_config(data), "unmeasured": list(unmeasured), "model": identity}
    folder = RunFolder.create(Path(out), "predict", config, inputs)
    folder.add(describe_cohort(cohort))
    folder.write_predictions("predictions", stays)
    simulated = trained.facts["simulated"]
    folder.update(task=task, unlabelled=unlabelled, trained_on_simulated=simulated, finished=True)
    return folder


def trained_run(run: Path) -> RunFolder:
    folder = RunFolder.open(Path(run))
    if (command := folder.facts["command"]) != "train":
        raise UserError(
            f"{run} comes from {command}, which keeps no model. Give a folder of train."
        )
    return folder
