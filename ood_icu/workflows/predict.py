"""Score a cohort with a model from `train`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ood_icu.audit.decision import tally
from ood_icu.config import PredictOptions, SourceDefaults, StoreOptions, TrainerSettings
from ood_icu.config.keys import key
from ood_icu.data.cohort.cohort import Cohort, Source, source_config, stored_cohort
from ood_icu.data.cohort.input_schema import InputSchema
from ood_icu.data.cohort.input_shift import shifted_inputs
from ood_icu.privacy.policy import DisclosureControl
from ood_icu.reporting.input_shift import input_shift_message
from ood_icu.results.result import Result
from ood_icu.store import files
from ood_icu.store.contents import Section
from ood_icu.store.identity import digest
from ood_icu.store.store import Store
from ood_icu.study.cohort_tables import describe_cohort
from ood_icu.training.handover import check_source
from ood_icu.training.model import RESTORE
from ood_icu.workflows.trained_model import load_model, training_facts


class _Options(PredictOptions, StoreOptions, SourceDefaults):
    trainer: TrainerSettings = key()


def predict(run: Path | str, data: Source, out: Path | str, **keys: Any) -> Result:
    """Score every stay of a cohort, and write `predictions.parquet` and `input_shift.csv`.

    Args:
        run: A folder of `train`.
        data: The source of the cohort. A stay needs no label.
        out: The folder to write.
        **keys: `unmeasured`, `accept`, `trust`, `privacy`, `trainer` and `store`.

    Example:
        >>> from ood_icu.workflows.train import train
        >>> from ood_icu.data.synthetic import Synthetic
        >>> from ood_icu.workflows.settings import Settings
        >>> settings = Settings(data=Synthetic(sites=4, stays=800), model="logistic")
        >>> trained = train(settings, "trained").path
        >>> result = predict(trained, Synthetic(sites=4, stays=400, seed=1), "scored")
    """
    options = _Options.of(keys)
    trained = load_model(run, options.trust)
    store = Store(options.store)
    data = trained.schema.configure_source(trained.at_its_horizon(data))
    unlabelled, _, inputs = stored_cohort(store, data, None)
    scores = trained.score(
        lambda task: stored_cohort(store, data, task).cohort if task else unlabelled,
        options.unmeasured,
        options.accept,
        options.trainer,
    )
    stays, model = scores.stays, trained.model
    with trained.reading():
        shift = _input_shift(trained.schema, scores.conformed, options.privacy.policy)

    config = {
        "data": source_config(data),
        "unmeasured": list(options.unmeasured),
        "model": digest(dict(model.weights), model.scaler, model.calibration),
    }
    result = Result.of("predict", config, inputs).add(
        describe_cohort(scores.cohort),
        shift,
        hours=trained.schema.hours,
        task=trained.facts["task"],
        outcome=trained.facts.get("outcome"),
        # The reader's own message may quote a cell, so it is shown and not saved.
        unlabelled=scores.why_unlabelled and "The cohort's labels could not be read.",
        trained_on=int(stays["trained_on"].sum()) if "trained_on" in stays else None,
        outdated_corrections=trained.facts.get("outdated_corrections"),
        trained_on_simulated=trained.facts["simulated"],
    )
    small = options.privacy.policy.small_groups(stays["patient_id"], stays["site"])
    result = result.shareable(small).with_predictions(predictions=stays).save(out)
    if scores.corrections is not None:
        result = result.add(corrected=tally(scores.corrections))
    return result.add(unlabelled=scores.why_unlabelled)


def _input_shift(schema: InputSchema, cohort: Cohort, policy: DisclosureControl) -> Section:
    table = shifted_inputs(schema.profile, cohort, policy)
    names = [f.name for f in schema.hourly + schema.static if f.name not in schema.unmeasured]
    unchecked = [name for name in names if name not in schema.profile]
    sentence = input_shift_message(table, unchecked, len(names))
    return Section({"input_shift": sentence}, {"input_shift": table})


def training_source(run: Path, trust: Sequence[str] = ()) -> dict[str, Any]:
    """The config of the source that a folder's model was trained from."""
    facts = training_facts(run)
    with files.reading(run / "run.json", RESTORE):
        check_source(facts["config"]["data"], trust)
    return facts["config"]["data"]
