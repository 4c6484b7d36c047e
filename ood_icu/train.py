"""Train and test one model, and write metrics.json, predictions.parquet and model/.

  python -m ood_icu.train scenario=ermid model=small
  python -m ood_icu.train -m holdout=H01,H02
  python -m ood_icu.train -m +sweep=loho

Keys: data, data.*, task, environment, holdout, split.*, scenario, sampling, model, algorithm,
intervals.*, trainer.*, seed, logger, out, store
"""

from pathlib import Path

from omegaconf import DictConfig

from ood_icu.cli import app, training
from ood_icu.workflows.train import train


def run(config: DictConfig, out: Path) -> None:
    with training.watching(config, out) as observers:
        train(training.settings(config), out, observers)


if __name__ == "__main__":
    app.main("train", run, __doc__)
