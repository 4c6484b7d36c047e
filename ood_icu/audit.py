"""Judge each site from any model's predictions, and write ranking.csv and report.html.

ood-icu audit predictions=scores.csv
ood-icu audit predictions=scores.csv columns.site=hospital reference=[A,B] threshold=0.2
"""

from pathlib import Path

from omegaconf import DictConfig

from ood_icu.cli import app, terminal
from ood_icu.cli.schema import Config, build, required


def run(config: DictConfig, out: Path) -> None:
    from ood_icu.analysis.settings import Intervals, Privacy, RankingRule, Tolerance
    from ood_icu.data.predictions import Columns
    from ood_icu.data.tabular.reading import Reading
    from ood_icu.workflows.audit import audit

    top = build(Config, config)
    with terminal.working("Auditing"):
        result = audit(
            required(top.predictions, "predictions=FILE", "the file to audit").expanduser(),
            out,
            columns=build(Columns, config.columns, "columns"),
            reading=Reading.of(top),
            site_table=top.site_table and top.site_table.expanduser(),
            reference=top.reference,
            threshold=top.threshold,
            by=top.by,
            outcome=top.outcome,
            tolerance=build(Tolerance, config.tolerance, "tolerance"),
            privacy=build(Privacy, config.privacy, "privacy"),
            rule=build(RankingRule, config.ranking, "ranking"),
            intervals=build(Intervals, config.intervals, "intervals"),
        )
    terminal.finish(result)


if __name__ == "__main__":
    app.main("audit", run, __doc__)
