"""Score a cohort, labelled or not, with a model from train, and write predictions.parquet.

  ood-icu predict run=DIR data=table data.root=NEW

With no data key, it scores the cohort that the model was trained from.
"""

from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from ood_icu.cli import app, terminal
from ood_icu.cli.schema import Config, build, required, source


def run(config: DictConfig, out: Path) -> None:
    from ood_icu.analysis.settings import Privacy
    from ood_icu.cli import training
    from ood_icu.workflows.predict import predict, training_source

    top = build(Config, config)
    folder = required(top.run, "run=DIR", "an output folder of train").expanduser()
    overrides = HydraConfig.get().overrides.task
    named = any(key.lstrip("+").startswith(("data=", "data.")) for key in overrides)
    data = source(config.data if named else training_source(folder, top.trust))
    store, trainer = top.store.expanduser(), training.trainer(config)
    keys = {"accept": top.accept, "trust": top.trust}
    privacy = build(Privacy, config.privacy, "privacy")
    with terminal.working("Scoring"):
        result = predict(folder, data, out, top.unmeasured, store, trainer, privacy=privacy, **keys)
    terminal.finish(result)


if __name__ == "__main__":
    app.main("predict", run, __doc__)
