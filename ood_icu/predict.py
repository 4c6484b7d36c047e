"""Score a cohort, labelled or not, with a model from train, and write predictions.parquet.

  python -m ood_icu.predict run=DIR data=table data.root=NEW

With no data key, it scores the cohort that the model was trained from.

Keys: run, data, data.*, unmeasured, trainer.accelerator, out, store
"""

from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from ood_icu.cli import app, terminal
from ood_icu.cli.schema import Config, build, required, source
from ood_icu.training.job import TrainerSettings
from ood_icu.workflows.predict import predict, trained_run


def run(config: DictConfig, out: Path) -> None:
    top = build(Config, config)
    folder = required(top.run, "run=DIR", "an output folder of train").expanduser()
    named = any(key.startswith(("data=", "data.")) for key in HydraConfig.get().overrides.task)
    data = source(config.data if named else trained_run(folder).facts["config"]["data"])
    trainer = build(TrainerSettings, config.trainer, "trainer")
    with terminal.working("Scoring"):
        predict(folder, data, out, top.unmeasured, top.store.expanduser(), trainer)
    terminal.finish(out)


if __name__ == "__main__":
    app.main("predict", run, __doc__)
