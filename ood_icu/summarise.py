"""Write summary.json, which a hospital sends in place of its predictions.

ood-icu summarise predictions=scores.csv out=to_send
ood-icu summarise predictions=scores.csv threshold=0.2 'by=[sex,age]' columns.time=admitted
"""

from pathlib import Path

from omegaconf import DictConfig

from ood_icu.cli import app, terminal
from ood_icu.cli.arguments import keywords, required


def run(config: DictConfig, out: Path) -> None:
    from ood_icu.workflows.summaries import summarise

    keys = keywords("summarise", config)
    with terminal.working("Summarising"):
        result = summarise(required(keys, "predictions", "the file", "FILE"), out, **keys)
    terminal.finish(result)


if __name__ == "__main__":
    app.main("summarise", run, __doc__)
