"""Redraw report.html and figures/ from a finished folder of study, loho or audit.

  ood-icu report run=DIR
  ood-icu report run=DIR out=ELSEWHERE
  ood-icu report run=SWEEP

It trains nothing. Without out, it redraws in the run's own folder. For a multirun's folder,
finished or not, it writes results.csv with its LaTeX and its figure.
"""

from pathlib import Path

from omegaconf import DictConfig

from ood_icu.cli import app, sweeps, terminal
from ood_icu.cli.arguments import keywords, required
from ood_icu.errors import UserError


def run(config: DictConfig, out: Path) -> None:
    from ood_icu.workflows.report import report
    from ood_icu.workflows.sweep import is_sweep

    folder = required(keywords("report", config), "run", "an output folder of study, loho or audit")
    if is_sweep(folder):
        if not sweeps.finish(folder, out if config.out else folder):
            raise UserError(f"No job in {folder} has finished training. Run the sweep again.")
        return
    with terminal.working("Drawing"):
        page = report(folder, out if config.out else None)
    terminal.say(str(page))


if __name__ == "__main__":
    app.main("report", run, __doc__)
