"""Build the cohort, and write stays.parquet, hours.parquet, attrition.csv and coverage.csv.

  python -m ood_icu.prepare data=eicu data.root=DIR out=cohort

Keys: data, data.*, task, out, store
"""

from pathlib import Path

from omegaconf import DictConfig

from ood_icu.cli import app, terminal
from ood_icu.cli.schema import Config, build, source
from ood_icu.workflows.prepare import prepare


def run(config: DictConfig, out: Path) -> None:
    top = build(Config, config)
    with terminal.working("Reading the cohort"):
        prepare(source(config.data), out, top.task, top.store.expanduser())
    terminal.finish(out)


if __name__ == "__main__":
    app.main("prepare", run, __doc__)
