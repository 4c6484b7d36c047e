"""Rank sites from any model's predictions, and write ranking.csv and report.html.

ood-icu audit predictions=scores.csv
ood-icu audit predictions=scores.csv columns.site=hospital reference=[A,B] threshold=0.2
"""

from pathlib import Path

from omegaconf import DictConfig

from ood_icu.analysis.settings import Intervals, RankingRule
from ood_icu.cli import app, terminal
from ood_icu.cli.schema import Config, build, required
from ood_icu.data.predictions import Columns
from ood_icu.data.tabular.reading import Reading
from ood_icu.results.result import Result
from ood_icu.workflows.audit import audit


def run(config: DictConfig, out: Path) -> None:
    top = build(Config, config)
    with terminal.working("Auditing"):
        audit(
            required(top.predictions, "predictions=FILE", "the file to audit").expanduser(),
            out,
            columns=build(Columns, config.columns, "columns"),
            reading=Reading.of(top),
            site_table=top.site_table and top.site_table.expanduser(),
            reference=top.reference,
            threshold=top.threshold,
            rule=build(RankingRule, config.ranking, "ranking"),
            intervals=build(Intervals, config.intervals, "intervals"),
        )
    terminal.finish(Result.open(out))


if __name__ == "__main__":
    app.main("audit", run, __doc__)
