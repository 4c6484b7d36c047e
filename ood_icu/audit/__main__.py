"""Judge each site from any model's predictions, and write ranking.csv and report.html.

ood-icu audit predictions=scores.csv
ood-icu audit predictions=scores.csv columns.site=hospital reference=[A,B] threshold=0.2
ood-icu audit predictions=scores.csv 'columns.score=[new,old]' 'by=[sex,age]' columns.time=admitted
ood-icu audit summaries=DIR
"""

from pathlib import Path

from omegaconf import DictConfig

from ood_icu.cli import app, terminal
from ood_icu.cli.arguments import keywords, required


def run(config: DictConfig, out: Path) -> None:
    from ood_icu.workflows.audit import audit
    from ood_icu.workflows.summaries import audit_summaries

    with terminal.working("Auditing"):
        if config.summaries:
            keys = keywords("audit summaries=DIR", config)
            result = audit_summaries(required(keys, "summaries", "a folder"), **keys).save(out)
        else:
            keys = keywords("audit", config)
            del keys["summaries"]
            result = audit(required(keys, "predictions", "the file", "FILE"), out, **keys)
    terminal.finish(result)


if __name__ == "__main__":
    app.main("audit", run, __doc__)
