"""Train and test one model."""

from collections.abc import Sequence
from pathlib import Path

import yaml

from ood_icu.analysis.metrics import describe
from ood_icu.data.attrition import AttritionStep
from ood_icu.errors import UserError
from ood_icu.protocol.environments import Environments
from ood_icu.protocol.splits import Split, named_split, source_split
from ood_icu.results import files
from ood_icu.results.folder import RunFolder
from ood_icu.results.observer import Observer
from ood_icu.workflows.lab import Lab
from ood_icu.workflows.prepare import describe_cohort
from ood_icu.workflows.settings import Settings
from ood_icu.workflows.trial import Trial, check_pair


def train(settings: Settings, out: Path, observers: Sequence[Observer] = ()) -> RunFolder:
    """Write `metrics.json`, `predictions.parquet` and `model/`."""
    s = settings
    check_pair(s.model, s.scenario, s.algorithm)
    named = s.split.lists(s.holdout)
    lab = Lab(s, observers)
    names = lab.environments.names
    split = named_split(names, named) if named else source_split(names, lab.cohort.default_split)
    trial = Trial(
        "train", lab.environments, split, s.model, s.seed, s.scenario, s.sampling, s.algorithm
    )

    with lab.writing("train", out, s.config("selection", "ranking")) as folder:
        results = lab.runner.run("Training", [trial])
        if not results:
            raise UserError(lab.failure_message())
        record, stays = results[0].record, lab.predictions(results)
        metrics = describe(stays["label"], stays["score"], stays["patient_id"], s.intervals)
        for name in ("train_stays", "epochs", "parameters", "best_epoch", "stopped_on", "strength"):
            metrics[name] = getattr(record, name)
        predictions = stays.astype(dict.fromkeys(stays.select_dtypes("category"), str))
        folder.write_predictions("predictions", predictions.drop(columns="part"))
        lab.runner.model(results[0]).save(folder.path / "model")
        files.write_json(
            folder.path / "metrics.json", metrics | {"simulated": lab.cohort.simulated}
        )
        write_split(folder, split, lab.cohort.simulated)
        folder.update(split=split_facts(lab.environments, split))
        later = [*lab.environments.attrition, _unlisted_step(lab.environments, split)]
        folder.add(describe_cohort(lab.cohort, later))
    return folder


def write_split(folder: RunFolder, split: Split, simulated: bool) -> None:
    text = yaml.safe_dump(split.as_lists(), sort_keys=False, allow_unicode=True)
    files.write_text(folder.path / "split.yaml", "# The data is simulated.\n" * simulated + text)


def split_facts(environments: Environments, split: Split) -> dict[str, list[str]]:
    """The roles, with the listed environments that are `absent` and the present ones `unlisted`."""
    listed = {*split.train, *split.val, *split.test}
    unlisted = [name for name in environments.names if name not in listed]
    return split.as_lists() | {"absent": list(split.absent), "unlisted": unlisted}


def _unlisted_step(environments: Environments, split: Split) -> AttritionStep:
    unlisted = split_facts(environments, split)["unlisted"]
    dropped = len(environments.rows(unlisted))
    note = f"{len(unlisted)} environments are not listed; {len(split.absent)} listed are absent"
    left = sum(environments.sizes().values()) - dropped
    return AttritionStep(
        "In the split", dropped, left, note=note if unlisted or split.absent else ""
    )
