"""Rank the environments by leaving each one out, and write ranking.csv and split.yaml.

  python -m ood_icu.loho data=physionet2012
  python -m ood_icu.loho -m +sweep=shards shard.count=4

Keys: data, data.*, task, environment, split.seed, selection, ranking.*, model, algorithm,
intervals.*, shard.*, trainer.*, seed, logger, out, store
"""

from pathlib import Path

from omegaconf import DictConfig

from ood_icu.cli import app, training
from ood_icu.cli.schema import build
from ood_icu.workflows.loho import Shard, loho


def run(config: DictConfig, out: Path) -> None:
    whole = config.shard.index is None and config.shard.count == 1
    shard = None if whole else build(Shard, config.shard, "shard")
    with training.watching(config, out) as observers:
        loho(training.settings(config), out, observers, shard)


if __name__ == "__main__":
    app.main("loho", run, __doc__)
