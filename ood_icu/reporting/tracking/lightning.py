"""Logging each model's learning curve to a Lightning logger, such as CSV or TensorBoard."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from ood_icu.results.observer import ModelLabel, ModelRecord, Observer
from ood_icu.results.result import Result
from ood_icu.training.parts import build
from ood_icu.training.runs import own_runs, run_name


class LightningTracker(Observer):
    """A run for each model as it ends, so models on the stack or from the store have one too.

    `config` names the logger's class by `_target_`. A `save_dir` of None is the output folder.
    """

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.config = config

    def start(self, result: Result) -> None:
        if self.config.get("save_dir", "") is None:
            self.config = {**self.config, "save_dir": str(result.path or Path())}
        build("logger", self.config)  # so that a fault in its keys shows before any training

    def model(self, record: ModelRecord) -> None:
        logger = build("logger", self.config)
        label = ModelLabel(**{key.name: getattr(record, key.name) for key in fields(ModelLabel)})
        with own_runs([logger], label, run_name(label)):
            for epoch, point in enumerate(record.curve, 1):
                known = {name: value for name, value in point.items() if value is not None}
                logger.log_metrics({"epoch": epoch} | known, step=epoch)
            logger.finalize("failed" if record.failure else "success")
