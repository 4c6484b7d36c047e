"""Rank the environments by leaving each one out, and write ranking.csv and report.html.

ood-icu loho data=physionet2012
ood-icu loho model=lightgbm 'rivals=[logistic]' 'by=[age,gender]'
ood-icu loho -m +sweep=shards shard.count=4
"""

from pathlib import Path

from omegaconf import DictConfig

from ood_icu.cli import app
from ood_icu.cli.arguments import keywords
from ood_icu.config import Shard
from ood_icu.config.keys import as_list


def run(config: DictConfig, out: Path) -> None:
    from ood_icu.cli.watching import choice, settings_of, watch
    from ood_icu.workflows.loho import loho

    settings, keys = settings_of("loho", config), keywords("loho", config)
    shard = Shard.of(keys["shard"])
    rivals = [choice(config, "model", name) for name in as_list(keys["rivals"])]
    watch(config, out, lambda observers: loho(settings, out, observers, shard, rivals))


if __name__ == "__main__":
    app.main("loho", run, __doc__)
