"""Build the cohort, and write stays.parquet, hours.parquet, attrition.csv and coverage.csv.

ood-icu prepare data=eicu data.root=DIR out=cohort
"""

from pathlib import Path

from omegaconf import DictConfig

from ood_icu.analysis.settings import Privacy
from ood_icu.cli import app, terminal
from ood_icu.cli.schema import Config, build, source
from ood_icu.workflows.prepare import prepare


def run(config: DictConfig, out: Path) -> None:
    top = build(Config, config)
    data, privacy = source(config.data), build(Privacy, config.privacy, "privacy")
    with terminal.working("Reading the cohort"):
        result = prepare(data, out, top.task, top.store.expanduser(), top.outcome, privacy)
    terminal.finish(result)


if __name__ == "__main__":
    app.main("prepare", run, __doc__)
