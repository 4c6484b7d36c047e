"""Score a cohort, labelled or not, with a model from train, and write predictions.parquet.

  ood-icu predict run=DIR data=table data.root=NEW

With no data key, it scores the cohort that the model was trained from.
"""

from pathlib import Path

from omegaconf import DictConfig

from ood_icu.cli import app, terminal
from ood_icu.cli.arguments import is_given, keywords, required
from ood_icu.config import source
from ood_icu.config.keys import as_list


def run(config: DictConfig, out: Path) -> None:
    from ood_icu.workflows.predict import predict, training_source

    keys = keywords("predict", config)
    folder, data = required(keys, "run", "an output folder of train"), keys.pop("data")
    if not is_given("data", config):
        data = training_source(folder, as_list(keys["trust"]))
    with terminal.working("Scoring"):
        result = predict(folder, source(data), out, store=config.store, **keys)
    terminal.finish(result)


if __name__ == "__main__":
    app.main("predict", run, __doc__)
