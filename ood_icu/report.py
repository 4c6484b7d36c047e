"""Redraw report.html and figures/ from a finished folder of study, loho or audit.

  ood-icu report run=DIR
  ood-icu report run=DIR out=ELSEWHERE

It trains nothing. Without out, it redraws in the run's own folder.
"""

from pathlib import Path

from omegaconf import DictConfig

from ood_icu.cli import app, terminal
from ood_icu.cli.schema import Config, build, required
from ood_icu.workflows.report import report


def run(config: DictConfig, out: Path) -> None:
    top = build(Config, config)
    folder = required(top.run, "run=DIR", "an output folder of study, loho or audit").expanduser()
    with terminal.working("Drawing"):
        page = report(folder, out if top.out else None)
    terminal.say(str(page))


if __name__ == "__main__":
    app.main("report", run, __doc__)
