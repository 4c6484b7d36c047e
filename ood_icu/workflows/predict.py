"""Score a cohort with a model from `train`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ood_icu.data.cohort import Source, Task
from ood_icu.errors import UserError
from ood_icu.results import files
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
    cohort, _, inputs = Store(Path(store)).cohort(data, Task(trained.facts["task"]), labelled=False)
    filled = Filled.of(model.encoder.conform(cohort, unmeasured))
    raw = log_odds(model, filled, np.arange(len(cohort)), trainer or TrainerSettings())

    stays = cohort.stays.reindex(columns=["stay_id", "site", "label"]).astype({"label": "Int8"})
    stays = stays.assign(score=model.probability(raw), patient_id=cohort.stays["patient_id"])
    identity = digest(model.weights, model.encoder, model.calibration)
    config = {"data": source_config(data), "unmeasured": list(unmeasured), "model": identity}
    folder = RunFolder.create(Path(out), "predict", config, inputs)
    files.write_parquet(folder.path / "predictions.parquet", stays)
    describe_cohort(folder, cohort)
    folder.update(trained_on_simulated=trained.facts["simulated"], finished=True)
    return folder


def trained_run(run: Path) -> RunFolder:
    folder = RunFolder.open(Path(run))
    if (command := folder.facts["command"]) != "train":
        raise UserError(
            f"{run} comes from {command}, which keeps no model. Give a folder of train."
        )
    return folder
