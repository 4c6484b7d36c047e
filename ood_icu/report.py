"""Redraw report.html and figures/ from a finished folder of study, loho or audit.

  ood-icu report run=DIR
  ood-icu report run=DIR out=ELSEWHERE

It trains nothing. Without out, it redraws in the run's own folder.
"""

from pathlib import Path

from omegaconf import DictConfig

from ood_icu.cli import app, terminal
from ood_icu.cli.app import keywords, required


def run(config: DictConfig, out: Path) -> None:
    from ood_icu.workflows.report import report

    folder = required(keywords("report", config), "run", "an output folder of study, loho or audit")
    with terminal.working("Drawing"):
        page = report(folder, out if config.out else None)
    terminal.say(str(page))


if __name__ == "__main__":
    app.main("report", run, __doc__)
