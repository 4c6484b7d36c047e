"""Rank the environments, compare the scenarios on the resulting split, and write report.html.

ood-icu study
ood-icu study data=physionet2012 study.scenarios=[erm,ermid,finetune,recalibrate]
ood-icu study experiment=paper data=eicu data.root=DIR
"""

from pathlib import Path

from omegaconf import DictConfig

from ood_icu.cli import app
from ood_icu.cli.arguments import keywords
from ood_icu.config.keys import as_list


def run(config: DictConfig, out: Path) -> None:
    from ood_icu.cli.watching import choice, settings_of, watch
    from ood_icu.workflows.grid import Grid
    from ood_icu.workflows.study import study

    settings = settings_of("study", config)
    keys = keywords("study", config)["study"]
    for name, group in ("models", "model"), ("rivals", "model"), ("algorithms", "algorithm"):
        keys[name] = [choice(config, group, option) for option in as_list(keys[name])]
    grid = Grid.of(keys)
    watch(config, out, lambda observers: study(settings, out, grid, observers))


if __name__ == "__main__":
    app.main("study", run, __doc__)
