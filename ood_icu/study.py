"""Rank the environments, compare the scenarios on the resulting split, and write report.html.

ood-icu study
ood-icu study data=physionet2012 study.scenarios=[erm,ermid,finetune,recalibrate]
ood-icu study experiment=paper data=eicu data.root=DIR
"""

from pathlib import Path

from omegaconf import DictConfig

from ood_icu.cli import app


def run(config: DictConfig, out: Path) -> None:
    from ood_icu.cli import training
    from ood_icu.workflows.study import study

    settings, grid = training.settings(config), training.grid(config)
    training.watch(config, out, lambda observers: study(settings, out, grid, observers))


if __name__ == "__main__":
    app.main("study", run, __doc__)
