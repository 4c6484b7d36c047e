"""Rank the environments by leaving each one out, and write ranking.csv and split.yaml.

ood-icu loho data=physionet2012
ood-icu loho -m +sweep=shards shard.count=4
"""

from pathlib import Path

from omegaconf import DictConfig

from ood_icu.cli import app
from ood_icu.cli.app import keywords
from ood_icu.config import Shard


def run(config: DictConfig, out: Path) -> None:
    from ood_icu.cli.watching import settings_of, watch
    from ood_icu.workflows.loho import loho

    settings, shard = settings_of("loho", config), Shard.of(keywords("loho", config)["shard"])
    watch(config, out, lambda observers: loho(settings, out, observers, shard))


if __name__ == "__main__":
    app.main("loho", run, __doc__)
