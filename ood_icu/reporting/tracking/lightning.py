"""Logging each model's learning curve to a Lightning logger, such as CSV or TensorBoard."""

import shutil
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import CSVLogger, TensorBoardLogger

from ood_icu.store.contents import RunContents
from ood_icu.training.lightning_fit import named_runs, run_name
from ood_icu.training.networks import build_part
from ood_icu.training.observer import ModelLabel, ModelRecord, Observer

#: What a run logs after its last epoch, and the fields of a `ModelRecord` that hold it.
RESULTS = {
    **{name: name for name in ("train_stays", "val_stays", "parameters", "best_epoch")},
    **{"held_out_auroc": "held_out_auroc", "test_auroc": "auroc"},
}


class LightningTracker(Observer):
    """Logs a run for each model as it ends, so stacked and stored models have one too.

    `config` names the logger's class by `_target_`. A `save_dir` of None is the output folder.
    """

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.config = config
        #: The output folder, if the runs go there.
        self._folder: Path | None = None

    def start(self, result: RunContents) -> None:
        if self.config.get("save_dir", "") is None:
            self._folder = result.path or Path()
            self.config = {**self.config, "save_dir": str(self._folder)}
        build_part("logger", self.config)  # so that a fault in its keys shows before any training

    def model(self, record: ModelRecord) -> None:
        logger = build_part("logger", self.config)
        label = ModelLabel(**{key.name: getattr(record, key.name) for key in fields(ModelLabel)})
        if self._folder and isinstance(logger, CSVLogger | TensorBoardLogger):
            # A command that is resumed logs each model again, in place of its earlier run.
            shutil.rmtree(self._folder / logger.name / run_name(label), ignore_errors=True)
        with named_runs([logger], label, run_name(label)):
            for epoch, point in enumerate(record.curve, 1):
                logger.log_metrics(_without_none({"epoch": epoch} | point), step=epoch)
            results = {name: getattr(record, field) for name, field in RESULTS.items()}
            logger.log_metrics(_without_none(results), step=len(record.curve))
            logger.finalize("failed" if record.failure else "success")


def _without_none(figures: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in figures.items() if value is not None}
