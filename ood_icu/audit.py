"""Judge each site from any model's predictions, and write ranking.csv and report.html.

ood-icu audit predictions=scores.csv
ood-icu audit predictions=scores.csv columns.site=hospital reference=[A,B] threshold=0.2
ood-icu audit predictions=scores.csv 'columns.score=[new,old]' 'by=[sex,age]' columns.time=admitted
ood-icu audit summaries=DIR
"""

from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from ood_icu.cli import app, terminal
from ood_icu.cli.commands import check_with_summaries
from ood_icu.cli.schema import Config, build


def run(config: DictConfig, out: Path) -> None:
    from ood_icu.analysis.settings import RankingRule, Tolerance
    from ood_icu.cli.predictions import prediction_keys
    from ood_icu.workflows.audit import audit
    from ood_icu.workflows.summaries import audit_summaries

    top, tolerance = build(Config, config), build(Tolerance, config.tolerance, "tolerance")
    with terminal.working("Auditing"):
        if top.summaries:
            check_with_summaries(HydraConfig.get().overrides.task)
            result = audit_summaries(
                top.summaries, reference=top.reference, outcome=top.outcome, tolerance=tolerance
            ).save(out)
        else:
            rule = build(RankingRule, config.ranking, "ranking")
            keys = prediction_keys(config)
            result = audit(out=out, reference=top.reference, tolerance=tolerance, rule=rule, **keys)
    terminal.finish(result)


if __name__ == "__main__":
    app.main("audit", run, __doc__)
