"""Build the cohort, and write stays.parquet, hours.parquet, attrition.csv and coverage.csv.

ood-icu prepare data=eicu data.root=DIR out=cohort
"""

from pathlib import Path

from omegaconf import DictConfig

from ood_icu.cli import app, terminal
from ood_icu.cli.arguments import keywords
from ood_icu.config import source


def run(config: DictConfig, out: Path) -> None:
    from ood_icu.workflows.prepare import prepare

    keys = keywords("prepare", config)
    options = {name: keys[name] for name in ("task", "outcome", "privacy")}
    with terminal.working("Reading the cohort"):
        result = prepare(source(keys["data"]), out, store=config.store, **options)
    terminal.finish(result)


if __name__ == "__main__":
    app.main("prepare", run, __doc__)
