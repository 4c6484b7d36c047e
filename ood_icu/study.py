"""Rank the environments, compare the scenarios on the resulting split, and write report.html.

  python -m ood_icu.study
  python -m ood_icu.study data=physionet2012 study.scenarios=[erm,ermid,finetune,recalibrate]
  python -m ood_icu.study experiment=paper data=eicu data.root=DIR

Keys: data, data.*, task, environment, split.*, selection, ranking.*, model, study.*, experiment,
intervals.*, trainer.*, seed, logger, out, store
"""

from pathlib import Path

from omegaconf import DictConfig

from ood_icu.cli import app, training
from ood_icu.workflows.study import study


def run(config: DictConfig, out: Path) -> None:
    with training.watching(config, out) as observers:
        study(training.settings(config), out, training.grid(config), observers)


if __name__ == "__main__":
    app.main("study", run, __doc__)
