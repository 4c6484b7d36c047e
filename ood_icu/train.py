"""Train and test one model, and write metrics.json, predictions.parquet and model/.

ood-icu train scenario=ermid model=small
ood-icu train -m holdout=H01,H02
ood-icu train -m +sweep=loho
"""

from pathlib import Path

from omegaconf import DictConfig

from ood_icu.cli import app, sweeps


def run(config: DictConfig, out: Path) -> None:
    from ood_icu.cli.watching import ProgressBars, settings_of, watch
    from ood_icu.workflows.train import train, train_every_holdout

    settings = settings_of("train", config)
    if sweeps.holds_out_each_in_turn() and settings.holdout:
        train_every_holdout(settings, ProgressBars())
    watch(config, out, lambda observers: train(settings, out, observers))


if __name__ == "__main__":
    app.main("train", run, __doc__)
