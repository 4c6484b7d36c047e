"""Create a ready dashboard in your W&B project, and print its address.

  ood-icu dashboard
  ood-icu dashboard logger.project=NAME logger.entity=TEAM

It calls the W&B server, whatever logger.mode is, and sends it the layout alone. Run `wandb login`
first.
"""

from pathlib import Path

from omegaconf import DictConfig

from ood_icu.cli import app, terminal
from ood_icu.reporting.tracking.session import WandbSettings
from ood_icu.reporting.tracking.workspace import create_dashboard


def run(config: DictConfig, out: Path) -> None:
    settings = WandbSettings.of(dict(config.logger))
    with terminal.working("Saving the dashboard"):
        address = create_dashboard(settings)
    terminal.say(address)


if __name__ == "__main__":
    app.main("dashboard", run, __doc__)
