"""Rank the environments by leaving each one out, and write ranking.csv and split.yaml.

ood-icu loho data=physionet2012
ood-icu loho -m +sweep=shards shard.count=4
"""

from pathlib import Path

from omegaconf import DictConfig

from ood_icu.cli import app
from ood_icu.cli.schema import build


def run(config: DictConfig, out: Path) -> None:
    from ood_icu.cli import training
    from ood_icu.workflows.loho import Shard, loho

    whole = config.shard.index is None and config.shard.count == 1
    shard = None if whole else build(Shard, config.shard, "shard")
    settings = training.settings(config)
    training.watch(config, out, lambda observers: loho(settings, out, observers, shard))


if __name__ == "__main__":
    app.main("loho", run, __doc__)
